"""Turns the scheduler's events into the parts that an algorithm calls, and puts their calls in order."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import DataError, warn
from smc.results.estimate import ResumePoint
from smc.results.provenance import Evidence
from smc.schedule.cells import as_frames, cell_key
from smc.schedule.clock import is_uneven
from smc.schedule.cursor import Cursor
from smc.schedule.frames import FrameRows
from smc.schedule.rules import Rules
from smc.schedule.scheduler import schedule
from smc.schedule.series import SeriesRows, SeriesTimeline
from smc.schedule.splitting import split_series
from smc.schedule.steps import COVARIATE, DT, Key, Steps
from smc.schedule.timeline import Timeline
from smc.ssm import operations
from smc.ssm.assumptions import UNCLEAR_DIVISIBILITY
from smc.ssm.bound import Component
from smc.ssm.dependencies import examples_from, rules_of
from smc.ssm.layout import Layout
from smc.ssm.meaning import MeaningReview
from smc.ssm.parts import Operation, Part
from smc.ssm.sensor_calls import Purpose, sensor_parts
from smc.ssm.specification import Specification
from smc.ssm.start import Start
from smc.typing import Data

LONG_FIRST_GAP = 1.5  # A gap from t0 that is this many times the others cannot pass for one of them.
_UNWRAPPED = {operations.move: operations.move_unwrapped, operations.observe: operations.observe_unwrapped}


def rules_for(model: Specification, frames: Sequence[pd.DataFrame]) -> Rules:
    return rules_of(model, examples_from(frames) if len(frames) > 1 else None)


def timeline_of(rules: Rules, frames: Sequence[pd.DataFrame], *, observed: bool) -> Timeline:
    """Schedule some frames from the start."""
    rows = FrameRows(frames, rules, observed=observed)
    rows.require_columns(list(rules.covariates))
    return Timeline(rules, rows, *schedule(rules, Cursor(), rows))


def series_of(model: Specification, data: Data, by: Hashable) -> dict[Hashable, list[pd.DataFrame]]:
    """Return the frames of each series in some data."""
    return split_series(
        as_frames(data, model.columns), by, rules_of(model, None) if model.covariates else None, model
    ).frames


def observed_timeline(model: Specification, rules: Rules, frames: Sequence[pd.DataFrame], by: Hashable) -> Timeline:
    """Schedule some data. If `by` names a column or a level of the index, each series in it starts afresh."""
    if by is None:
        return timeline_of(rules, frames, observed=True)
    pieces = {}
    for name, own in series_of(model, list(frames), by).items():
        try:
            pieces[name] = timeline_of(rules, own, observed=True)
        except DataError as error:
            error.args = (f"In the series {name!r}: {error}",)
            raise
    return SeriesTimeline(by, pieces)


def timeline_of_data(model: Specification, data: Data, by: Hashable = None) -> Timeline:
    frames = as_frames(data, model.columns)
    return observed_timeline(model, rules_for(model, frames), frames, by)


class Schedule:
    """A model bound to a timeline.

    Within a row, accumulators are zeroed, then come the sub-steps, then the sensors. To "filter", sensors weigh
    the row's readings. To "simulate", they draw readings in every row. For a "linear" analysis they draw in the rows
    that have readings, and angles are left unwrapped.

    An algorithm may `revise` the parts, and may give each row two stages, with resampling between them.
    Only `with_folding` makes one that `folds` its sub-steps.

    Attributes
    ----------
    moves : Steps
        The transition's sub-steps.
    weighed : array of shape (rows,)
        Whether some sensor is called in each row. `unweighed` lists the other rows.
    window : tuple of str
        The last names in the layout, if calls may keep their values in slots (see `Replay`).
    past : pandas.Index or None
        For a forecast, the earlier times of the rows on which the transition moves.
    """

    def __init__(
        self,
        model: Specification,
        timeline: Timeline,
        purpose: Purpose,
        past: pd.Index | None = None,
        folds: bool = False,
    ) -> None:
        self.model = model
        self.timeline = timeline
        self.layout = model.layout
        self.n_stages = 1
        self.window: tuple[str, ...] = ()
        self.past = past
        self.moves = (Steps.of_gaps if folds else Steps.of_moves)(timeline, _withheld_from_moves(timeline))
        move = operations.move_unwrapped if purpose == "linear" else operations.move
        parts = [drawing_the_start(self, move)] if timeline.pieces else []
        for component in model.components if timeline.pieces else ():
            component.why_stateless = component.why_stateless or "each of several series must start afresh"
        for name, rows in zip(model.accumulators, timeline.events.resets, strict=True):
            reset = functools.partial(operations.reset, name)
            parts.append(Part(model.transition, reset, Steps.at_rows(timeline, rows, 0), self.layout, "reset"))
        parts.append(Part(model.transition, move, self.moves, self.layout, "move"))
        for place, sensor in enumerate(model.sensors):
            parts += sensor_parts(sensor, place, timeline, purpose)
        self.parts = [part for part in parts if len(part.steps)]
        self.weighed = np.zeros(len(timeline), bool)
        for part in self.parts:
            self.weighed[part.steps.rows] |= not part.moves
        self.unweighed = np.flatnonzero(~self.weighed)

    @classmethod
    def on_data(cls, model: Specification, data: Data, purpose: Purpose, by: Hashable = None) -> Schedule:
        """Schedule whatever a user passed as data."""
        return cls(model, timeline_of_data(model, data, by), purpose)

    def revise(
        self, parts: Sequence[Part], layout: Layout | None = None, n_stages: int = 1, window: tuple[str, ...] = ()
    ) -> Schedule:
        """Return a copy with other parts, and perhaps another layout, number of stages in a row, or window."""
        revised = copy.copy(self)
        revised.parts = [part for part in parts if len(part.steps)]
        revised.layout = layout or self.layout
        revised.n_stages = n_stages
        revised.window = window
        return revised

    def unwrapped(self) -> Schedule:
        """Return a schedule whose draws leave angles unwrapped, so that a linear model stays linear."""
        parts = [replace(part, operation=_UNWRAPPED.get(part.operation, part.operation)) for part in self.parts]
        return self.revise(parts)

    @property
    def index(self) -> pd.Index:
        """The index of a result. A live filter's schedule has none."""
        assert isinstance(self.timeline.rows, FrameRows | SeriesRows)
        return self.timeline.rows.index

    @property
    def n_window(self) -> int:
        """How many columns the window has."""
        return sum(len(self.layout.columns[name]) for name in self.window)

    @property
    def moved(self) -> np.ndarray:
        """Whether some part moves the states in each row."""
        has_moved = np.zeros(len(self.timeline), bool)
        for part in self.parts:
            has_moved[part.steps.rows] |= part.moves
        return has_moved

    @property
    def has_start_part(self) -> bool:
        """Whether a part draws the initial states, so that their parameters are inputs of its trace."""
        return any(part.role == "start" for part in self.parts)

    def placement(self) -> dict[str, Any]:
        """Return the fields that place an estimate in time."""
        return {
            "_index": self.index.copy(),
            "_past": self._times_of_moves().copy(),
            "_ending": ending_of(self.model, self.timeline.rules, self.timeline.cursor),
            "_evidence": self.evidence(),
        }

    def evidence(self) -> Evidence:
        """Return the readings and covariates on which a result's log-likelihood rests."""
        timeline = self.timeline
        readings, covariates = {}, {}
        if timeline.rows.observed:
            for name in self.model.columns:
                cells = timeline.readings(name)
                readings[name] = np.degrees(cells) if name in self.model.degrees else np.copy(cells)
        for name in sorted({key[1] for part in self.parts for key in part.steps.read if key[0] == COVARIATE}, key=str):
            values, missing = timeline.covariate(name)
            if values.dtype == object:
                values = np.fromiter(map(cell_key, values), object, len(values))
            covariates[name] = np.where(missing, np.nan, values)
        n_diffuse = sum(len(self.layout.columns[name]) for name in self.model.diffuse)
        return Evidence(self.index.copy(), readings, covariates, n_diffuse)

    def sequence(self, parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
        """Return the order in which the steps of some parts, laid end to end, are taken; and each stage's start."""
        nothing = [np.zeros(0, np.int64)]
        n_stages = self.n_stages
        stages = np.concatenate(
            nothing + [part.steps.called_rows * n_stages + (n_stages - 1) * (not part.early) for part in parts]
        )
        order = np.lexsort((np.concatenate(nothing + [part.steps.called_places for part in parts]), stages))
        return order, np.searchsorted(stages[order], np.arange(len(self.timeline) * n_stages + 1))

    def calls(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, for each call in turn, its part's place and which of its steps it is; and where each stage begins."""
        assert not self.moves.are_folded, "its callers make each call once"
        order, first_call = self.sequence(self.parts)
        starts = np.cumsum([0] + [len(part.steps) for part in self.parts])
        owners = np.searchsorted(starts, order, side="right") - 1
        return owners, order - starts[owners], first_call

    def stages(self) -> Iterator[list[tuple[Part, int]]]:
        """Yield each stage's calls in order, as pairs of a part and the index of one of its steps."""
        owners, members, first_call = self.calls()
        for first, stop in itertools.pairwise(first_call):
            yield [(self.parts[owners[call]], members[call]) for call in range(first, stop)]

    @property
    def motion_without_dt(self) -> str | None:
        """The name of a transition, or of a motion in it, that has moved without reading ``step.dt``; or else None."""
        if not len(self.moves):
            return None
        transition = self.model.transition
        return transition.behaviour.whole_row_motion if DT in self.moves.read else transition.name

    @property
    def counts_gaps_as_steps(self) -> bool:
        """Whether each gap is one step, however long it is, although the model has not said that it means that."""
        is_meant = self.model.divisible is False or self.model.max_dt is not None or self.timeline.rules.by_row
        return not is_meant and self.motion_without_dt is not None

    def review_time(self) -> None:
        """Warn of moves that the model cannot have meant. Call it after the transition has been run or traced."""
        message = self.doubt_about_pieces()
        if message is None and self.counts_gaps_as_steps:
            is_irregular = self._is_irregular()
            message = ignored_time(self.motion_without_dt) if is_irregular else None
        if message is not None:
            warn(message)
        MeaningReview(self.model).review(self.moves)
        if isinstance(self.timeline.rows, FrameRows) and not self.timeline.rules.has_grouped_sensor:
            read = {key[1] for part in self.parts for key in part.steps.read if key[0] == COVARIATE}
            self.timeline.rows.review_labels({*read, *self.model.columns})

    def doubt_about_pieces(self) -> str | None:
        """Return a warning if a gap has been cut into pieces, which something that ignores dt has taken for steps."""
        name = self.motion_without_dt
        events = self.timeline.events
        max_dt = self.model.max_dt
        if name is None:
            return None
        if DT in self.moves.read:
            if events.n_sub_steps.max() > 1 or events.rests_on_guess.any():
                return (
                    f"{name} never reads step.dt, so it takes a whole step in each piece of a gap that sub-steps or "
                    "the rows of another frame have cut. Use step.dt in it, or say divisible = True if that is meant."
                )
        elif max_dt is not None and events.n_sub_steps.max() > 1:
            lengths = events.gaps[self.timeline.rules.move_clock] / max_dt
            if (is_extra := events.n_sub_steps > np.maximum(np.rint(lengths), 1)).any():
                row = int(is_extra.argmax())
                return (
                    f"{name} never reads step.dt, and takes {events.n_sub_steps[row]} whole steps to cross the "
                    f"{lengths[row]:.4g} times max_dt before {self.timeline.label(row)}. Use step.dt, raise max_dt a "
                    "little, or index the rows by whole numbers."
                )
        return None

    def _is_irregular(self) -> bool:
        timeline = self.timeline
        if not timeline.pieces:
            return is_uneven(self._times_of_moves()) or self._is_t0_uneven()
        gaps = timeline.events.gaps[timeline.rules.move_clock, self.moves.rows]
        if np.ptp(gaps) <= 1e-9 * gaps.max():
            return False
        are_unlike = gaps.max() > LONG_FIRST_GAP * gaps.min()  # Months differ by less.
        return are_unlike or any(Schedule(self.model, piece, "filter")._is_irregular() for piece in timeline.pieces)

    def _is_t0_uneven(self) -> bool:
        """Return whether the gap from `t0` is clearly longer than all those between the rows."""
        if self.model.t0 is None or self.past is not None:
            return False
        gaps = self.timeline.events.gaps[self.timeline.rules.move_clock, self.moves.rows]
        return self.timeline.moves_first and len(gaps) > 1 and gaps[0] > LONG_FIRST_GAP * gaps[1:].max()

    def _times_of_moves(self) -> pd.Index:
        timeline = self.timeline
        is_own = timeline.rows.clocks(timeline.rules).present[timeline.rules.move_clock]
        own = self.index if is_own.all() else self.index[is_own]
        return own if self.past is None or not len(self.past) else self.past.append(own)


def ending_of(model: Specification, rules: Rules, cursor: Cursor) -> ResumePoint:
    """Return what a forecast needs, to go on from a run that has reached a cursor."""
    behaviour = [((component.kind, component.name), component.behaviour) for component in model.components]
    states = {key: own.state for key, own in behaviour if own.state}
    counters = {key: own.change for key, own in behaviour if own.change and own.builds_up and not own.state}
    return ResumePoint(rules, cursor, states, counters)


def ignored_time(name: str | None) -> str:
    """Return the warning for a transition that ignores the lengths of uneven gaps."""
    return (
        f"The rows are unevenly spaced in time, but {name} never reads step.dt, so every gap counts as one step. "
        "Use step.dt, or pass time_unit='row' if that is meant."
    )


def _withheld_from_moves(timeline: Timeline) -> dict[Key, str]:
    """Return each key that a transition may not read, with the reason: its moves were scheduled without it."""
    withheld: dict[Key, str] = {
        (COVARIATE, name): (
            f"It reads {name!r} only in some rows, so it was not seen to move on that column's frame. Read "
            f"step[{name!r}] in every move, and keep all that it reads in one frame."
        )
        for name in timeline.rows.foreign_columns(timeline.rules)
    }
    if not timeline.rules.dependencies.divisible and timeline.events.rests_on_guess.any():
        withheld[DT] = UNCLEAR_DIVISIBILITY
    return withheld


def drawing_the_start(schedule: Schedule, operation: Operation = operations.move) -> Part:
    """Return a move, ahead of all others in its series, that draws the start."""
    model, timeline = schedule.model, schedule.timeline
    start = Component.of(Start(model.initial), model.layout)
    start.resolve = model.resolve_start
    is_first = np.diff(timeline.series, prepend=-1) != 0
    return Part(start, operation, Steps.at_rows(timeline, is_first, 0), schedule.layout, "start")


def with_start_part(schedule: Schedule, operation: Operation = operations.move) -> Schedule:
    """Return a schedule in which a part draws the start, if none does yet."""
    if schedule.has_start_part:
        return schedule
    return schedule.revise([drawing_the_start(schedule, operation), *schedule.parts])
