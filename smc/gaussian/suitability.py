"""Refuses the models that no Gaussian filter can stand for, and warns of those that it would partly ignore."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from smc.distributions import Distribution
from smc.engine.preparation import PreparedModel
from smc.errors import ModelError, warn
from smc.ssm.bound import Component
from smc.ssm.dry_run import DryRun, dry_run
from smc.ssm.evaluation import evaluate
from smc.ssm.gaussians import GaussianReading
from smc.ssm.inputs import Inputs
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification
from smc.ssm.views import States
from smc.tracing.checks import unchecked
from smc.tracing.ufuncs import BOOL, FLOAT

ADVICE = "Use smc.particle_filter, with method='rao_blackwell' if some states are linear."


def require_distributions(model: Specification) -> None:
    """Raise `ModelError` unless each sensor has a mean."""
    for sensor in model.sensors:
        if not sensor.has_distribution:
            raise ModelError(f"{sensor.name} has only log_likelihood, so its mean is not known. {ADVICE}")


def refuse_whole_numbers(schedule: Schedule) -> None:
    trial = functools.cache(lambda: dry_run(schedule))
    for factor in schedule.model.initial_distribution(1).factors:
        is_drawn = getattr(factor.distribution, "discrete", False)
        is_given = factor.distribution is None and factor.value.dtype.kind != "f"
        for name in factor.names:
            if is_drawn or (is_given and trial().dtypes[name] != FLOAT and _stays_whole(schedule, trial(), name)):
                raise ModelError(f"The state {name!r} is a whole number, which a Gaussian cannot stand for. {ADVICE}")


def _stays_whole(schedule: Schedule, trial: DryRun, name: str) -> bool:
    """Return whether the transition makes it one, as opposed to passing on a start that was written without a point."""
    given = trial.states | {name: trial.states[name].astype(FLOAT)}
    try:
        moves = (moved for part in schedule.parts if part.role == "move" for moved in trial.results(part, states=given))
        return trial.dtypes[name] == BOOL or any(moved[name].dtype != FLOAT for moved in filter(None, moves))
    except (IndexError, TypeError):
        return True


def warn_of_blind_sensors(prepared: PreparedModel) -> None:
    """A Gaussian filter learns only from a reading's mean, so it ignores a state that sets only its spread."""

    def moments(sensor: Component, x: States, inputs: Inputs, rng: Any) -> Any:
        return [GaussianReading.of(factor, x).gaussian for factor in evaluate(sensor, x, inputs).observed()]

    trial = prepared.trial
    others = {name: 1.5 * value + 0.7 if value.dtype == FLOAT else value for name, value in trial.states.items()}
    for part in (part for part in prepared.schedule.parts if not part.moves):
        with unchecked():
            first, second = (trial.results(part, moments, states=states) for states in (trial.states, others))
        if None not in first + second and any(map(_is_blind, zip(*first, strict=False), zip(*second, strict=False))):
            warn(
                f"The states set only the spread of a reading of {part.component.name}, not its mean, so "
                f"this filter learns nothing from it. {ADVICE}"
            )
            return


def _is_blind(first: Sequence[Distribution], second: Sequence[Distribution]) -> bool:
    """Return whether a reading's distributions at some steps differ, between two sets of states, in spread alone."""
    pairs = list(zip(first, second, strict=False))
    if not all(np.array_equal(one.mean, other.mean) for one, other in pairs):
        return False
    return any(not np.allclose(one.std, other.std, atol=0) for one, other in pairs)
