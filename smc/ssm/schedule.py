"""Which part of a model is called at which row, and in what order. Every algorithm follows one schedule."""

from __future__ import annotations

import copy
import functools
import itertools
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
from smc.ssm.layout import Layout
from smc.ssm.specification import Specification
from smc.ssm.views import States, Step

MAX_MOVES = 100_000_000
Purpose = Literal["filter", "simulate", "linear"]


@dataclass(frozen=True, eq=False)
class Part:
    """A component, what is done with it, and the steps at which that is done.

    Attributes
    ----------
    law : function
        Takes the layout, the component, the states, the step and a generator, like those in `laws`. What it returns
        replaces the first columns, in order, except for a `laws.DENSITY`, which is added to the log-weight.
    layout : Layout
        The columns that the law is given.
    partial : bool
        For a sensor, whether its rows lack some of its cells.
    derived : bool
        The law takes Jacobians of parts that are checked on their own, so its trace is not compared with real arrays.
    early : bool
        In a schedule of two stages, it belongs to the first.
    """

    component: Any
    law: Callable[..., dict[Any, Any]]
    steps: Steps
    layout: Layout
    partial: bool = False
    derived: bool = False
    early: bool = False

    @property
    def moves(self) -> bool:
        return isinstance(self.component, Transition)

    def call(self, states: dict[str, Any], step: Step, rng: Any) -> dict[Any, Any]:
        x = States({name: states[name] for name in self.layout.shapes}, len(next(iter(states.values()))))
        return self.law(self.layout, self.component, x, step, rng)

    def run(self, member: int, states: dict[str, Any], rng: Any) -> dict[Any, Any]:
        """One step, on real arrays."""
        with blame(self.component, lambda: self.steps.label(member)):
            return self.call(states, Step(lambda key: self.steps.values(key, member)), rng)


class Schedule:
    """A model bound to a timeline.

    Within a row, accumulators are zeroed, then come the sub-steps, then the sensors. To "filter", sensors weigh
    the row's readings. To "simulate", they draw readings in every row. For a "linear" analysis they draw in the rows
    that have readings, and angles are left unwrapped.

    An algorithm may `revise` the parts. If some are early, each row has two stages, with resampling between them.
    """

    def __init__(self, model: Specification, timeline: Timeline, purpose: Purpose) -> None:
        self.model, self.timeline, self.layout = model, timeline, model.layout
        self._moves = _moves(model, timeline)
        after_a_row = (timeline.clock.dt > 0) & (np.arange(len(timeline)) > 0) & bool(model.accumulators)
        parts = [
            Part(model.transition, laws.reset, Steps.at_rows(timeline, after_a_row, 0), self.layout),
            Part(model.transition, laws.move if purpose == "linear" else laws.move_and_wrap, self._moves, self.layout),
        ]
        for place, sensor in enumerate(model.sensors, MAX_SUB_STEPS + 1):
            for partial, (law, rows) in enumerate(_sensor_rows(sensor, timeline, purpose)):
                parts.append(Part(sensor, law, Steps.at_rows(timeline, rows, place), self.layout, bool(partial)))
        self.parts = [part for part in parts if len(part.steps)]

    @classmethod
    def on_data(cls, model: Specification, data: Any, purpose: Purpose) -> Schedule:
        """For whatever a user passed as data."""
        return cls(model, Timeline(as_frame(data, model.columns), model.columns, model.time_unit, model.t0), purpose)

    def revise(self, parts: Sequence[Part], layout: Layout | None = None) -> Schedule:
        twin = copy.copy(self)
        twin.parts, twin.layout = [part for part in parts if len(part.steps)], layout or self.layout
        return twin

    @property
    def n_stages(self) -> int:
        return 1 + any(part.early for part in self.parts)

    def sequence(self, parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
        """The order in which the steps of some parts, laid end to end, are taken; and where each stage begins in it."""
        nothing, n_stages = [np.zeros(0, np.int64)], self.n_stages
        stages = np.concatenate(nothing + [(part.steps.rows + 1) * n_stages - 1 - part.early for part in parts])
        order = np.lexsort((np.concatenate(nothing + [part.steps.places for part in parts]), stages))
        return order, np.searchsorted(stages[order], np.arange(len(self.timeline) * n_stages + 1))

    def calls(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each call in turn, its part's place and which of that part's steps it is; and where each stage begins."""
        order, first_call = self.sequence(self.parts)
        starts = np.cumsum([0] + [len(part.steps) for part in self.parts])
        owners = np.searchsorted(starts, order, side="right") - 1
        return owners, order - starts[owners], first_call

    def stages(self) -> Iterator[list[tuple[Part, int]]]:
        """The same calls, stage by stage."""
        owners, members, first_call = self.calls()
        for first, stop in itertools.pairwise(first_call):
            yield [(self.parts[owners[call]], members[call]) for call in range(first, stop)]

    def warn_if_time_was_ignored(self) -> None:
        """Call it after the transition has been run or traced."""
        ignored = DT not in self._moves.read and self.model.max_dt is None
        if ignored and is_uneven(self.timeline.index, self.timeline.clock):
            warn(
                f"The rows are unevenly spaced in time, but {type(self.model.transition).__name__} never reads "
                "step.dt, so every gap counts as one step. Use step.dt, or pass time_unit='row' if that is meant."
            )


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
