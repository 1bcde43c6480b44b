"""Which part of a model is called at which row, and in what order. Every algorithm follows one schedule."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from smc.data.clock import ROW, Clock, is_uneven
from smc.data.frames import as_frames
from smc.data.merging import MergedTimeline, timeline_of
from smc.data.timeline import COVARIATE, DT, Steps, Timeline
from smc.errors import ModelError, warn
from smc.kernels.philox import MAX_SUB_STEPS
from smc.results.provenance import Evidence
from smc.ssm import laws
from smc.ssm.blame import blame
from smc.ssm.habits import withholding
from smc.ssm.layout import Layout
from smc.ssm.sensor_calls import Purpose, sensor_calls
from smc.ssm.specification import Specification
from smc.ssm.timing import Timing, find_timing
from smc.ssm.views import States, Step

MAX_MOVES = 100_000_000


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
    role: Literal["start", "reset", "move", "sensor"]
    partial: bool = False
    derived: bool = False
    early: bool = False

    @property
    def moves(self) -> bool:
        return self.role != "sensor"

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

    An algorithm may `revise` the parts, and may give each row two stages, with resampling between them.
    """

    def __init__(
        self, model: Specification, timeline: Timeline, purpose: Purpose, timing: Timing | None = None
    ) -> None:
        self.model, self.timeline, self.layout, self.n_stages = model, timeline, model.layout, 1
        self.timing = timing = timing or find_timing(model, timeline)
        self._moves = _moves(model, timeline, timing.moves)
        parts = [
            Part(
                model.transition,
                functools.partial(laws.reset, name),
                Steps.at_rows(timeline, rows, 0),
                self.layout,
                "reset",
            )
            for name, rows in timing.resets.items()
        ]
        move = laws.move if purpose == "linear" else laws.move_and_wrap
        parts.append(Part(model.transition, move, self._moves, self.layout, "move"))
        for place, (sensor, turns) in enumerate(zip(model.sensors, timing.sensors, strict=True), MAX_SUB_STEPS + 1):
            due = Steps.at_rows(timeline, turns.rows, place, turns.clock)
            for law, steps, partial in sensor_calls(sensor, due, purpose, self.layout.angles):
                parts.append(Part(sensor, withholding(turns.withheld, law), steps, self.layout, "sensor", partial))
        self.parts = [part for part in parts if len(part.steps)]
        self.weighed = np.zeros(len(timeline), bool)  # the rows in which some sensor is called
        for part in self.parts:
            self.weighed[part.steps.rows] |= not part.moves
        self.unweighed = np.flatnonzero(~self.weighed)

    @classmethod
    def on_data(cls, model: Specification, data: Any, purpose: Purpose) -> Schedule:
        """For whatever a user passed as data."""
        timeline = timeline_of(as_frames(data, model.columns), model.columns, model.time_unit, model.t0)
        timeline.take_as_degrees(model.degrees)
        return cls(model, timeline, purpose)

    def revise(self, parts: Sequence[Part], layout: Layout | None = None, n_stages: int = 1) -> Schedule:
        twin = copy.copy(self)
        twin.parts = [part for part in parts if len(part.steps)]
        twin.layout, twin.n_stages = layout or self.layout, n_stages
        return twin

    def unwrapped(self) -> Schedule:
        """With moves that leave angles as they fall, so that a linear law stays linear."""
        return self.revise([replace(part, law=laws.move) if part.role == "move" else part for part in self.parts])

    def placement(self) -> dict[str, Any]:
        """The fields that place an estimate in time."""
        return {
            "_index": self.timeline.index.copy(),
            "_past": self.timeline.so_far.copy(),
            "_ending": self.timing.ending,
            "_evidence": self.evidence(),
        }

    def evidence(self) -> Evidence:
        timeline = self.timeline
        readings = {
            name: (np.degrees if name in timeline.degrees else np.copy)(v) for name, v in timeline.readings.items()
        }
        read = {key[1] for part in self.parts for key in part.steps.read if key[0] == COVARIATE}
        columns = {name: timeline.covariate(name) for name in sorted(read, key=str)}
        covariates = {name: np.where(missing, np.nan, values) for name, (values, missing) in columns.items()}
        n_diffuse = sum(len(self.layout.columns[name]) for name in self.model.diffuse)
        return Evidence(timeline.index.copy(), readings, covariates, n_diffuse)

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

    @property
    def ignores_time(self) -> bool:
        """Whether the transition has moved without asking how far, and has not said that it means to."""
        meant = getattr(self.model.transition, "divisible", None) is False or self.model.max_dt is not None
        return len(self._moves) > 0 and DT not in self._moves.read and not meant

    def review_time(self) -> None:
        """Call it after the transition has been run or traced."""
        name, split = type(self.model.transition).__name__, self.timing.split
        unsure = split is False and DT in self._moves.read and not hasattr(self.model.transition, "divisible")
        if (split and self.ignores_time) or (unsure and self.model.time_unit != ROW):
            raise ModelError(
                f"{name} reads step.dt only in some rows, or never, so it is not clear whether the rows of other "
                "frames may cut its moves in two. Read step.dt in every move, or say divisible = False."
            )
        if split is False and isinstance(self.timeline, MergedTimeline):
            for kind, column in self._moves.read:
                if kind == COVARIATE and self.timeline.home(column) != self.timing.home:
                    raise ModelError(
                        f"{name} reads {column!r} only in some rows, so it was not seen to move on that column's "
                        f"frame. Read step[{column!r}] in every move, and keep all that it reads in one frame."
                    )
        if self.ignores_time and self.model.time_unit != ROW and is_uneven(self.timing.index):
            warn(ignored_time(name))


def ignored_time(name: str) -> str:
    return (
        f"The rows are unevenly spaced in time, but {name} never reads step.dt, so every gap counts as one step. "
        "Use step.dt, or pass time_unit='row' if that is meant."
    )


def count_sub_steps(max_dt: float | None, dt: Any, rounding: Any) -> Any:
    """For each gap. Rounding in the times does not add one."""
    return 1.0 * (dt > 0) if max_dt is None else np.maximum(np.ceil((dt - rounding) / max_dt * (1 - 1e-9)), dt > 0)


def _moves(model: Specification, timeline: Timeline, clock: Clock) -> Steps:
    if model.max_dt is not None and clock.unreadable is not None:
        raise clock.unreadable
    needed = count_sub_steps(model.max_dt, clock.dt, clock.rounding)
    if needed.max() > MAX_SUB_STEPS or needed.sum() > MAX_MOVES:
        raise ModelError(
            f"max_dt={model.max_dt} asks for {needed.sum():,.0f} sub-steps, {needed.max():,.0f} of them before "
            f"{timeline.label(int(needed.argmax()))}. The limits are {MAX_MOVES:,} in all and {MAX_SUB_STEPS:,} in "
            "one gap. Check time_unit, or raise max_dt."
        )
    counts = needed.astype(np.int64)
    rows = np.repeat(np.arange(len(counts)), counts)
    to_come = np.cumsum(counts)[rows] - np.arange(len(rows)) - 1
    return Steps(timeline, clock, rows, counts[rows] - to_come, counts[rows], to_come)
