"""Checks each call of a component against the schedule's assumptions, so that a wrong guess is an error."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from smc.errors import InvalidValueError, ModelError
from smc.schedule.steps import COVARIATE, DT, Key, Steps
from smc.ssm.bound import Component
from smc.ssm.factors import Conditional
from smc.ssm.inputs import Inputs
from smc.ssm.linear_gaussian import has_independent_noise
from smc.typing import Array

# A function that calls the component once more, without these checks.
RepeatCall = Callable[[dict[str, Array], Inputs, np.random.Generator | None], Conditional]
_FAILURES_AT_A_PLACEHOLDER = InvalidValueError, KeyError, TypeError
_EXTREMES = -1e9, 1e-9, 1e9
UNCLEAR_DIVISIBILITY = (
    "It reads step.dt only in some rows, or never, so it is not clear whether the rows of other frames may cut its "
    "moves in two. Read step.dt in every move, or say divisible = True or False."
)


def check_reads(steps: Steps, reads: Collection[Key]) -> None:
    """Refuse a call that has read a withheld key. This is done afterwards, so the user's code cannot catch it."""
    for key, reason in steps.withheld.items():
        if key in reads:
            raise ModelError(reason)


def check_joint_readings(steps: Steps, component: Component, conditional: Conditional) -> None:
    """Refuse columns with a joint distribution whose readings of one time would be weighed apart."""
    if component.kind != "sensor" or steps.timeline.events.weighed_apart is None:
        return
    if not component.has_distribution:
        steps.require_together(component.columns)
    elif not has_independent_noise(component.definition):
        for factor in conditional.factors:
            if factor.distribution is not None and factor.distribution.event_ndim:
                steps.require_together(factor.names)


def explain_failure(error: Exception, inputs: Inputs, reads: Collection[Key]) -> None:
    """Raise a clearer error, if a call failed on something that it should not have been given."""
    if inputs.steps is None or inputs.member is None:
        return
    check_reads(inputs.steps, reads)
    if isinstance(error, _FAILURES_AT_A_PLACEHOLDER) and (missing := _missing_covariates(inputs, reads)):
        raise inputs.steps.missing_error(missing[0], inputs.steps.rows[inputs.member]) from error


def check_placeholders(
    inputs: Inputs, reads: Collection[Key], arrays: dict[str, Array], call_again: RepeatCall
) -> None:
    """Let a covariate be missing with the cell that it belongs to, such as a reading's reported accuracy.

    The call was given a placeholder for it. The likelihood of the other cells must be the same with any other value.
    """
    steps = inputs.steps
    assert steps is not None

    def log_likelihood(changed: Key, value: Any) -> Array:
        given = inputs.reading_by(lambda key: value if key == changed else inputs.read(key))
        return call_again(arrays, given, None).log_likelihood()

    for key in _missing_covariates(inputs, reads):
        error = steps.missing_error(key, int(steps.rows[inputs.member]))
        placeholders = steps.placeholders(key)
        try:
            first, *others = (log_likelihood(key, value) for value in placeholders)
        except _FAILURES_AT_A_PLACEHOLDER as failure:
            raise error from failure
        # A threshold may lie beyond all the column's values. The model may refuse such a value, which shows nothing.
        if isinstance(placeholders[0], float | np.integer):
            for value in _EXTREMES:
                with contextlib.suppress(Exception):
                    far = log_likelihood(key, type(placeholders[0])(value))
                    others += [] if np.isnan(far).any() else [far]
        if not all(np.allclose(first, other, rtol=1e-10, atol=0, equal_nan=True) for other in others):
            raise error


def is_cut_by_guess(steps: Steps) -> np.ndarray:
    """Return which steps are pieces of a move that was cut only because the transition seemed to read ``step.dt``."""
    if steps.are_moves and steps.timeline.rules.dependencies.divisible:
        return steps.timeline.events.rests_on_guess[steps.rows]
    return np.zeros(len(steps), bool)


def check_cut_move(
    component: Component, inputs: Inputs, reads: Collection[Key], arrays: dict[str, Array], call_again: RepeatCall
) -> None:
    """Refuse a piece of a cut move that ignores its length, unless moving twice is the same as moving once."""
    steps = inputs.steps
    assert steps is not None
    if component.kind != "transition" or DT in reads or not steps.are_moves:
        return
    timeline = steps.timeline
    if not (timeline.rules.dependencies.divisible and timeline.events.rests_on_guess[steps.rows[inputs.member]]):
        return
    rng = np.random.default_rng(0)
    once = call_again(arrays, inputs, rng).draw(rng)
    rng = np.random.default_rng(0)
    twice = call_again(once, inputs, rng).draw(rng)
    if not all(np.array_equal(once[name], twice[name]) for name in once):
        raise ModelError(UNCLEAR_DIVISIBILITY)


def _missing_covariates(inputs: Inputs, reads: Collection[Key]) -> list[Key]:
    steps, member = inputs.steps, inputs.member
    if steps is None or member is None or not steps.partial:
        return []
    read = (key for key in reads if key[0] == COVARIATE and key in steps.read)
    return sorted((key for key in read if steps.column(key, member)[1]), key=repr)
