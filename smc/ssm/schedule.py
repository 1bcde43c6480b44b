"""Which part of a model is called at which row, and in what order. Every algorithm follows one schedule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from smc.data.clock import is_uneven
from smc.data.frames import as_frame
from smc.data.timeline import DT, Steps, Timeline
from smc.errors import DataError, ModelError, warn
from smc.kernels.philox import MAX_SUB_STEPS
from smc.ssm import laws
from smc.ssm.blame import blame
from smc.ssm.components import Observation, Transition, defines
from smc.ssm.specification import Specification
from smc.ssm.views import States, Step

MAX_MOVES = 100_000_000
Purpose = Literal["filter", "simulate", "linear"]


@dataclass(frozen=True)
class Part:
    """A component, what is done with it (a function of `laws`), and the steps at which that is done."""

    component: Any
    law: Callable[[Any, States, Step, Any], dict[Any, Any]]
    steps: Steps

    @property
    def moves(self) -> bool:
        """Whether the results are the next states."""
        return isinstance(self.component, Transition)

    def run(self, member: int, states: dict[str, Any], rng: Any) -> dict[Any, Any]:
        """One step, on real arrays."""
        x = States(states, len(next(iter(states.values()))))
        with blame(self.component, lambda: self.steps.label(member)):
            return self.law(self.component, x, Step(lambda key: self.steps.values(key, member)), rng)


class Schedule:
    """A model bound to a timeline.

    Within a row, accumulators are zeroed, then come the sub-steps, then the sensors. To "filter", sensors weigh
    the row's readings. To "simulate", they draw readings in every row. For a "linear" analysis they draw in the rows
    that have readings, and angles are left unwrapped.
    """

    def __init__(self, model: Specification, timeline: Timeline, purpose: Purpose) -> None:
        self.model, self.timeline = model, timeline
        self._moves = _moves(model, timeline)
        after_a_row = (timeline.clock.dt > 0) & (np.arange(len(timeline)) > 0) & bool(model.accumulators)
        uses: list[tuple[Any, Any, Steps]] = [
            (model.transition, laws.reset, Steps.at_rows(timeline, after_a_row, 0)),
            (model.transition, laws.move if purpose == "linear" else laws.move_and_wrap, self._moves),
        ]
        for place, sensor in enumerate(model.sensors, MAX_SUB_STEPS + 1):
            for law, rows in _sensor_rows(sensor, timeline, purpose):
                uses.append((sensor, law, Steps.at_rows(timeline, rows, place)))
        self.parts = [Part(who, functools.partial(law, model.layout), steps) for who, law, steps in uses if len(steps)]

    @classmethod
    def on_data(cls, model: Specification, data: Any, purpose: Purpose) -> Schedule:
        """For whatever a user passed as data."""
        return cls(model, Timeline(as_frame(data, model.columns), model.columns, model.time_unit, model.t0), purpose)

    def rows(self) -> Iterator[list[tuple[Part, int]]]:
        """For each row, its calls: a part, and which of that part's steps."""
        order, first_call = sequence([part.steps for part in self.parts], len(self.timeline))
        starts = np.cumsum([0] + [len(part.steps) for part in self.parts])
        owners = np.searchsorted(starts, order, side="right") - 1
        members = order - starts[owners]
        for row in range(len(self.timeline)):
            yield [(self.parts[owners[call]], members[call]) for call in range(first_call[row], first_call[row + 1])]

    def warn_if_time_was_ignored(self) -> None:
        """Call it after the transition has been run or traced."""
        ignored = DT not in self._moves.read and self.model.max_dt is None
        if ignored and is_uneven(self.timeline.index, self.timeline.clock):
            warn(
                f"The rows are unevenly spaced in time, but {type(self.model.transition).__name__} never reads "
                "step.dt, so every gap counts as one step. Use step.dt, or pass time_unit='row' if that is meant."
            )


def sequence(steps: Sequence[Steps], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The order in which several sets of steps, laid end to end, are taken; and where each row begins in it."""
    nothing = [np.zeros(0, np.int64)]
    rows = np.concatenate(nothing + [some.rows for some in steps])
    order = np.lexsort((np.concatenate(nothing + [some.places for some in steps]), rows))
    return order, np.searchsorted(rows[order], np.arange(n_rows + 1))


def _moves(model: Specification, timeline: Timeline) -> Steps:
    clock = timeline.clock
    if model.max_dt is None:
        return Steps.at_rows(timeline, clock.dt > 0, 1)
    if clock.unreadable is not None:
        raise clock.unreadable
    needed = np.maximum(np.ceil((clock.dt - clock.rounding) / model.max_dt * (1 - 1e-9)), clock.dt > 0)
    if needed.max() > MAX_SUB_STEPS or needed.sum() > MAX_MOVES:
        raise ModelError(
            f"max_dt={model.max_dt} asks for {needed.sum():,.0f} sub-steps, {needed.max():,.0f} of them before "
            f"{timeline.label(int(needed.argmax()))}. The limits are {MAX_MOVES:,} in all and {MAX_SUB_STEPS:,} in "
            "one gap. Check time_unit, or raise max_dt."
        )
    counts = needed.astype(np.int64)
    rows = np.repeat(np.arange(len(counts)), counts)
    to_come = np.cumsum(counts)[rows] - np.arange(len(rows)) - 1
    dt = clock.dt[rows] / counts[rows]
    return Steps(timeline, rows, counts[rows] - to_come, dt, clock.t[rows] - to_come * dt)


def _sensor_rows(sensor: Observation, timeline: Timeline, purpose: Purpose) -> list[tuple[Any, Any]]:
    if purpose == "simulate":
        return [(laws.observe, np.ones(len(timeline), bool))]
    seen = timeline.seen(sensor.columns)
    whole, partial = seen.all(axis=0), seen.any(axis=0) & ~seen.all(axis=0)
    if purpose == "linear":
        return [(laws.observe, whole), (laws.observe, partial)]
    if partial.any() and not defines(sensor, "distribution") and not getattr(sensor, "handles_missing", False):
        row = int(partial.argmax())
        empty = [column for column, present in zip(sensor.columns, seen[:, row], strict=True) if not present]
        raise DataError(
            f"The cells {empty} are missing in {timeline.label(row)}, and the log_likelihood method of "
            f"{type(sensor).__name__} cannot leave them out. Define distribution instead, or say "
            "handles_missing = True and take the NaN."
        )
    return [(functools.partial(laws.weigh, partial=flag), rows) for flag, rows in ((False, whole), (True, partial))]
