"""Draws whole paths from a filter's history: by backward sampling, or along the genealogy."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from smc.engine import backward
from smc.engine.calling import Caller
from smc.engine.history import History
from smc.engine.plan import Planner, Recipe
from smc.errors import InvalidValueError
from smc.ssm import laws
from smc.ssm.components import Transition, defines
from smc.ssm.laws import NoDensityError
from smc.ssm.layout import Layout
from smc.ssm.views import States, Step, only

_PAIRS_PER_CHUNK = 5_000_000  # compiled code hears Ctrl-C only when it returns


def pair_scorer(planner: Planner) -> Caller:
    """Calls that give the log-density of each row's move. Raises `NoDensityError`, with the reason, if it has none."""
    schedule, layout = planner.schedule, planner.schedule.layout
    later = {name: f"{name} after the move" for name in layout.shapes}
    pairs = layout.extended({later[name]: shape for name, shape in layout.shapes.items()})

    def density(_: Layout, transition: Transition, x: States, step: Step, rng: Any) -> dict[str, Any]:
        moved = {name: x[later[name]] for name in layout.shapes}
        return {laws.DENSITY: laws.state_density(layout, transition.distribution(only(later, x), step), moved, len(x))}

    parts = []
    for part in schedule.parts:
        if part.law is laws.move_and_wrap:
            if not defines(part.component, "distribution"):
                raise NoDensityError("it defines only sample")
            if not np.diff(part.steps.rows).all():
                raise NoDensityError("it crosses a gap in several sub-steps")
            parts.append(dataclasses.replace(part, law=density, layout=pairs, derived=True))
        elif part.moves:
            parts.append(part)
    try:
        return Caller(planner.plan(Recipe(schedule.revise(parts, pairs), schedule.model.start)))
    except InvalidValueError as error:  # the same parameters have passed the checks of a draw
        raise NoDensityError("its noise is singular") from error


def backward_places(caller: Caller, history: History, last: np.ndarray, key: int, n_steps: int | None) -> np.ndarray:
    """Each path's place among each row's particles, with shape (rows, paths). With no `n_steps`, choices are exact."""
    n_rows, n = history.weights.shape
    places = np.empty((n_rows, len(last)), np.int64)
    places[-1] = last
    kernel, pairs = (
        (backward.exact, n * len(last)) if n_steps is None else (backward.metropolis, n + n_steps * len(last))
    )
    size = max(1, _PAIRS_PER_CHUNK // pairs)
    for stop in range(n_rows, 1, -size):
        row = kernel(
            caller.arguments, caller.first_call, *history, places, key, n_steps or 0, max(1, stop - size), stop
        )
        if row >= 0 and (error := caller.failure(row)) is not None:
            if isinstance(error, InvalidValueError):
                raise NoDensityError(f"its noise is singular at {caller.plan.schedule.timeline.label(row)}") from error
            raise error
    return places


def ancestral_places(history: History, last: np.ndarray) -> np.ndarray:
    """As `backward_places`, with each path following its own ancestors."""
    places = np.empty((len(history.weights), len(last)), np.int64)
    places[-1] = last
    for row in range(len(places) - 1, 0, -1):
        places[row - 1] = history.parents[row, places[row]]
    return places
