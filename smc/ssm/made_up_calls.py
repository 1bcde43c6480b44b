"""Calls a model on values that the data may never give it, to learn what it depends on. No result rests on them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from smc.errors import DataError, collected_warnings
from smc.schedule.steps import COVARIATE, DT, TIME, Key
from smc.schedule.timeline import Timeline
from smc.ssm.bound import Component, ObservedBehaviour
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Conditional
from smc.ssm.inputs import Inputs, Read
from smc.ssm.outer_state import undoing_writes
from smc.ssm.specification import Specification
from smc.ssm.views import States

Arrays = dict[Any, np.ndarray]
N_PARTICLES = 131


def made_up_call(
    component: Component, states: Arrays, inputs: Inputs, then: Callable[[Conditional], Any] = lambda given: given
) -> Any:
    """Return `then` of what a copy of a component gives; or None if that fails, which is left for the run to report."""
    copied = component.copy()
    copied.behaviour = ObservedBehaviour()  # What it does with made-up values says nothing of the run.
    with (
        contextlib.suppress(Exception),
        collected_warnings(quiet=True),
        np.errstate(all="ignore"),
        undoing_writes([component.outer_state]),
    ):
        return then(evaluate(copied, States(states, N_PARTICLES), inputs, np.random.default_rng(0)))
    return None


class Experiment:
    """The model at one row, with chosen inputs changed. Every call has the same noise, so only a change shows.

    Attributes
    ----------
    start : dict
        Particles from the initial distribution.
    dt : float
        The length of the row's moves, or a typical one if it has none.
    """

    def __init__(self, model: Specification, timeline: Timeline, row: int) -> None:
        self._model = model
        self._timeline = timeline
        self._row = row
        with collected_warnings(quiet=True):
            self.start = model.start(N_PARTICLES, np.random.default_rng(0))
        events = timeline.events
        n_sub_steps = events.n_sub_steps[row]
        gap = events.gaps[timeline.rules.move_clock, row]
        self.dt = gap / n_sub_steps if n_sub_steps else np.float64(model.max_dt or 1.0)

    def outcome(self, component: Component, states: Arrays, changes: Mapping[Key, Any]) -> Arrays | None:
        """Return a component's draws, or its own log-likelihood; or None if the call fails."""

        def result(conditional: Conditional) -> Arrays:
            if conditional.own_log_likelihood is not None:
                return {None: conditional.own_log_likelihood}
            return conditional.sample(np.random.default_rng(0))

        return made_up_call(component, states, Inputs(None, None, self._reader(changes)), result)

    def move(self, states: Arrays | None, changes: Mapping[Key, Any]) -> Arrays | None:
        """Return the states after one move, or None if this call or an earlier one has failed."""
        return None if states is None else self.outcome(self._model.transition, states, changes)

    def _reader(self, changes: Mapping[Key, Any]) -> Read:
        def read(key: Key) -> Any:
            if key in changes:
                return changes[key]
            if key[0] == TIME:
                return self.dt if key == DT else self._timeline.events.t[self._row]
            if key[0] == COVARIATE:
                with contextlib.suppress(DataError):  # A live filter's row may lack the column.
                    values, missing = self._timeline.covariate(key[1])
                    if not missing.all():
                        return values[missing.argmin() if missing[self._row] else self._row]
                return np.int64(1)
            return np.float64(1.0)

        return read
