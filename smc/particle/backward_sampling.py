"""Draws whole paths from a filter's history: by backward sampling, or along the genealogy."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np

from smc.engine import backward
from smc.engine.calling import Caller
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.history import History
from smc.engine.preparation import PreparedModel
from smc.errors import InvalidValueError
from smc.particle.twisted import LOOK_AHEAD
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import NoDensityError
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule
from smc.ssm.statefulness import require_stateless
from smc.ssm.views import States

_PAIRS_PER_CHUNK = 5_000_000  # The work is split up, since compiled code hears Ctrl-C only when it returns.


def later_names(layout: Layout) -> dict[str, str]:
    """Return, for each state, the name under which a layout of pairs holds its value after a move."""
    return {name: f"{name} after the move" for name in layout.shapes}


def pair_parts(schedule: Schedule, is_twisted: bool = False) -> tuple[list[Part], Layout]:
    """Return parts that give the log-density of each row's move, and their layout: the states before it, and after.

    A twisted filter's particles carry a look-ahead, which is in their weights too. The density takes it off again.
    Raises `NoDensityError`, with the reason, if the transition has no density.
    """
    layout = schedule.layout.extended({LOOK_AHEAD: ()}) if is_twisted else schedule.layout
    later = later_names(layout)
    pairs = layout.extended({later[name]: shape for name, shape in layout.shapes.items()})

    def density(transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        moved = {name: x[later[name]] for name in layout.shapes}
        log_density = evaluate(transition, x, inputs).log_density(moved)
        return {DENSITY: log_density - x[LOOK_AHEAD] if is_twisted else log_density}

    parts, timeline = [], schedule.timeline
    if timeline.pieces and timeline.events.n_sub_steps[timeline.first_rows].any():
        raise NoDensityError("a move comes before the first row of one of several series")
    for part in schedule.parts:
        if part.role == "move" or (part.role == "start" and timeline.pieces):
            if not part.component.has_distribution:
                raise NoDensityError("it defines only sample")
            if not np.diff(part.steps.rows).all():
                raise NoDensityError("it crosses a gap in several sub-steps")
            require_stateless([part.component])
            parts.append(dataclasses.replace(part, operation=density, layout=pairs, derived=True))
        elif part.moves:
            parts.append(part)
    return parts, pairs


def transition_density_caller(prepared: PreparedModel, is_twisted: bool = False) -> Caller:
    """Return a caller that gives the transition's log-density between pairs of particles, for backward sampling."""
    schedule = prepared.schedule
    parts, pairs = pair_parts(schedule, is_twisted)
    try:
        return Caller(prepared.backend(FeynmanKac(schedule.revise(parts, pairs))))
    except InvalidValueError as error:  # The same parameters have passed the checks of a draw.
        raise NoDensityError("its noise is singular") from error


def ancestry(prepared: PreparedModel) -> Caller:
    """Return a caller that makes no calls, so that each path follows its own ancestors."""
    return Caller(prepared.backend(FeynmanKac(prepared.schedule.revise([]))))


def draw_paths(caller: Caller, history: History, last: np.ndarray, key: int, n_steps: int) -> np.ndarray:
    """Draw paths of shape (rows, states, paths) backwards, from the indices `last` of their final particles.

    Each ancestor is chosen by `n_steps` Metropolis steps, or exactly if that is zero. The history's weights become
    those that the paths give its particles.
    """
    n_rows, n_states, n_particles = history.particles.shape
    indices = last.copy()
    paths = np.empty((n_rows, n_states, len(last)))
    size = max(1, _PAIRS_PER_CHUNK // (n_particles + (n_steps or n_particles) * len(last)))
    width = len(last) if n_steps else max(1, _PAIRS_PER_CHUNK // n_particles)
    for stop, first in itertools.product(range(n_rows, 0, -size), range(0, len(last), width)):
        spans = max(0, stop - size), stop, first, min(first + width, len(last))
        row = backward.sample_backward(
            caller.arguments, caller.first_call, *history, indices, paths, key, n_steps, *spans
        )
        if row >= 0 and (error := caller.failure(row)) is not None:
            if isinstance(error, InvalidValueError):
                label = caller.backend.schedule.timeline.label(row)
                raise NoDensityError(f"its noise is singular at {label}") from error
            raise error
    return paths
