"""Gives the scheduler a live feed's rows, and finds or makes the worker for their events.

A worker is traced once for each pattern of events, and is then used again with new values.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from smc.errors import warn
from smc.live.messages import Message
from smc.live.shortcut import Shortcut
from smc.live.spelling import Spelling
from smc.schedule.clock import NUMBER, Time
from smc.schedule.cursor import Cursor
from smc.schedule.joined import JoinedRows
from smc.schedule.records import Record, RecordRows
from smc.schedule.repeats import RepeatedRow, likeness, may_repeat
from smc.schedule.rules import EVERY_ROW, TRANSITION
from smc.schedule.scheduler import Events, schedule
from smc.schedule.steps import COVARIATE
from smc.schedule.timeline import Timeline
from smc.ssm.dependencies import rules_of
from smc.ssm.meaning import MeaningReview
from smc.ssm.schedule import Schedule
from smc.ssm.sensor_calls import LARGEST_RADIANS, Purpose, review_units
from smc.ssm.specification import Specification

_MOST_PATTERNS = 128
_MOST_VARIANTS = 16
_MOST_UNMOVED = 100  # rows of other sources before the first of a transition that says it is not divisible


class Worker(Protocol):
    """A filter that has been prepared for one pattern of events."""

    @property
    def schedule(self) -> Schedule: ...

    def take_rows(self) -> bool:
        """Take in the timeline's new values, and return whether the worker still holds for them."""


W = TypeVar("W", bound=Worker)


class Scheduled(NamedTuple):
    """Some rows and their events, between two cursors. The next `Feed.read` may write over the rows and the events."""

    before: Cursor
    rows: RecordRows | JoinedRows
    events: Events
    after: Cursor
    pattern: Hashable
    repeat: RepeatedRow | None = None


class _MadeUp(dict[Hashable, Any]):
    """A row that has every column."""

    def __contains__(self, name: object) -> bool:
        return True

    def get(self, name: Hashable, default: Any = None) -> Any:
        return 1


class Feed:
    """A live filter's scheduler, with a cache of workers by their patterns of events."""

    def __init__(self, model: Specification, purpose: Purpose) -> None:
        self.model = model
        self._purpose = purpose
        self.rules = rules_of(model, lambda _: np.int64(1))
        self.spelling = Spelling(self.rules)
        self._workers: collections.OrderedDict[Hashable, list[Worker]] = collections.OrderedDict()
        self._repeats: dict[Hashable, RepeatedRow] = {}
        self.shortcuts: dict[Hashable, Shortcut] = {}  # by the columns of their rows
        self._may_repeat = may_repeat(self.rules)
        self._covariates: list[Hashable] = []  # those that any worker has read
        self._sensed: set[Hashable] = set()  # those that any sensor has read
        # The sensor of each observed angle that may turn out to be in degrees, by the place of its column.
        in_radians = model.layout.angles.difference(model.degrees)
        self._in_radians = {
            model.columns.index(name): sensor
            for sensor in model.sensors
            for name in sensor.columns
            if name in in_radians
        }

    def __getstate__(self) -> dict[str, Any]:
        """Leave the workers out of a copy. Their arrays are views of one another, which copying would pull apart."""
        return vars(self) | {"_workers": collections.OrderedDict(), "_repeats": {}, "shortcuts": {}}

    def trial(self) -> Schedule:
        """Return the schedule of a move and of a reading by every sensor, with made-up values."""
        return self._made_up(self.model, _MadeUp(), t0=0)

    def empty(self, model: Specification) -> Schedule:
        """Return a model's schedule for a row in which nothing happens."""
        return self._made_up(model, {}, t0=None)

    def read(self, cursor: Cursor, message: Message, time_column: Hashable | None = None) -> Scheduled:
        """Schedule a message's rows. If its time was only counted, a `time_column` may seem to hold the real one."""
        rules = self.rules
        records, time, now, _, _ = message
        key = None
        if self._may_repeat and time_column is None and len(records) == 1:
            key, readings = likeness(rules, cursor, records[0], now)
            if (repeat := self._repeats.get(key)) is not None:
                after = repeat.take(cursor, records[0], readings, time, now.tick)
                return Scheduled(cursor, repeat.rows, repeat.events, after, repeat.pattern, repeat)
        self.spelling.check(records[0], time)
        rows = RecordRows(records, time, now, rules, time_column)
        events, after = schedule(rules, cursor, rows)
        if key is not None and not rows.clocks(rules).has_parts:
            if len(self._repeats) > _MOST_PATTERNS:
                self._repeats.clear()
                self.shortcuts.clear()
            self._repeats[key] = RepeatedRow(rules, rows, events)
        return Scheduled(cursor, rows, events, after, events.pattern())

    def read_together(self, cursor: Cursor, pieces: Sequence[RecordRows]) -> Scheduled:
        """Schedule as one the rows of several messages, each of which has been read on its own."""
        rows = JoinedRows(pieces)
        events, after = schedule(self.rules, cursor, rows)
        return Scheduled(cursor, rows, events, after, events.pattern())

    def worker(self, scheduled: Scheduled, task: Hashable, make: Callable[[Schedule], W]) -> W:
        """Return a cached worker that does some task on the rows, or else `make` one.

        Code that needs real values from `step` has a separate worker for each of those values.
        """
        _, rows, events, after, *_ = scheduled
        key = self._key(scheduled, task)
        for cached in self._workers.get(key, ()):
            cached.schedule.timeline.load(rows, events, after)
            if cached.take_rows():
                self._workers.move_to_end(key)
                return cached  # type: ignore[return-value]
        worker = make(Schedule(self.model, Timeline(self.rules, rows, events, after, reusable=True), self._purpose))
        read = {key[1] for part in worker.schedule.parts for key in part.steps.read if key[0] == COVARIATE}
        self._sensed |= _read_by_sensors(worker.schedule)
        if new := read.difference(self._covariates):
            self._covariates += new
            self._workers.clear()
            key = self._key(scheduled, task)
        self._workers[key] = [worker, *self._workers.pop(key, [])[: _MOST_VARIANTS - 1]]
        if len(self._workers) > _MOST_PATTERNS:
            self._workers.popitem(last=False)
        return worker

    def review(self, scheduled: Scheduled, meaning: MeaningReview) -> None:
        """Warn once of moves that frames of the rows would not make, and once a sensor of angles that seem degrees."""
        before, rows, events, after, *_ = scheduled
        doubt = None if self.rules.dependencies.divisible else self._warning_about_moves(before, events, after)
        if doubt and meaning.is_new("moves"):
            warn(f"At {rows.label(0)}, {self.model.transition.name} {doubt}")
        for place, sensor in self._in_radians.items():
            is_large = any(abs(reading) > LARGEST_RADIANS for reading in rows.readings[place].tolist())
            if is_large and meaning.is_new("units", sensor.columns):
                review_units(sensor, Timeline(self.rules, rows, events, after))

    def offer_shortcut(self, scheduled: Scheduled, taken: Schedule, advance: Callable[[Any], Any]) -> None:
        """Let later rows like one that has just been taken go straight to `advance`, if they will need no review."""
        repeat, cursor = scheduled.repeat, scheduled.before
        if repeat is None or not repeat.is_whole or cursor.latest[TRANSITION] != cursor.latest[EVERY_ROW]:
            return
        if self._covariates or self.rules.dependencies.covariates:
            return
        record = repeat.rows.records[0]
        angles = [name for place in self._in_radians if (name := self.model.columns[place]) in record]
        self.shortcuts[tuple(record)] = Shortcut(repeat, taken, advance, angles, taken.motion_without_dt is not None)

    def needed_columns(self) -> list[Hashable]:
        """Return the columns that the model is known to have a use for."""
        return list(dict.fromkeys([*self.rules.known_columns, *self._covariates]))

    def kept(self, rows: RecordRows) -> RecordRows:
        """Return a copy of some rows that have been prepared, with only the columns that the model has a use for."""
        rules, names = self.rules, self.needed_columns()
        records = [{name: copy.copy(record[name]) for name in names if name in record} for record in rows.records]
        return RecordRows(records, rows.time, Time(rows.times.ticks[0], rows.times.kind), rules)

    def forget_workers(self) -> None:
        self._workers.clear()
        self.shortcuts.clear()

    def note_borrowed(self, taken: Schedule, record: Record, cursor: Cursor, has_rejected: bool) -> Cursor:
        """Return the cursor, with the covariates that the sensors have just taken from other rows.

        A later row of the same time may not change those. A sensor that the gate has rejected has read them too.
        """
        read = self._sensed if has_rejected else _read_by_sensors(taken)
        names = self.rules.covariates
        return cursor._replace(
            borrowed=tuple(n for n in names if n in cursor.borrowed or (n in read and n not in record))
        )

    def _made_up(self, model: Specification, record: Record, t0: int | None) -> Schedule:
        rules = dataclasses.replace(self.rules, t0=t0, covariates={})
        rows = RecordRows([record], "made up", Time(self.model.max_dt or 1.0, NUMBER), rules)
        events, cursor = schedule(rules, Cursor(), rows)
        return Schedule(model, Timeline(rules, rows, events, cursor, reusable=True), self._purpose)

    def _key(self, scheduled: Scheduled, task: Hashable) -> Hashable:
        """Return all that a worker may rest on, apart from the real values that it was given."""
        _, rows, events, _, pattern, _ = scheduled
        kinds: list[Hashable] = []
        for name in self._covariates:
            if (curve := events.curves.get(name)) is None:
                kinds.append(rows.kinds(name))
            else:
                kinds.append((curve.values.dtype, curve.at_rows(slice(None)).missing.tobytes()))
        return task, pattern, rows.empty_cells, events.time_error is None, *kinds

    def _warning_about_moves(self, before: Cursor, events: Events, after: Cursor) -> str | None:
        """Return a warning if the rows may move an indivisible transition otherwise than frames of them would."""
        own = self.rules.move_columns
        moves = events.n_sub_steps.item(0)
        if not own:
            if moves and not events.observes.item(0) and events.observes.any():
                return (
                    f"takes a whole step for a row without {list(self.rules.sensors[0].columns)}, as in one frame; "
                    "among several, it moves only on the first. If that step is meant, give those cells as NaN."
                )
            return None
        if not before.n_rows:
            return None
        now = after.latest[EVERY_ROW]
        if _is_same_time(now, before.latest[EVERY_ROW]):
            if moves and (not before.counts[TRANSITION] or not _is_same_time(before.latest[TRANSITION], now)):
                return f"moves after the readings of that time have been weighed. Pass the row with {own} before them."
        elif not after.counts[TRANSITION] and (self.model.divisible is None or before.n_rows >= _MOST_UNMOVED):
            return f"has not moved yet, since it moves only on rows that have {own}, and none has come."
        return None


def _read_by_sensors(taken: Schedule) -> set[Hashable]:
    return {key[1] for part in taken.parts if not part.moves for key in part.steps.read if key[0] == COVARIATE}


def _is_same_time(first: float, second: float) -> bool:
    """Return whether two ticks are equal, or are floats that only rounding parts."""
    return first == second or (isinstance(first, float) and abs(first - second) <= 4 * math.ulp(first))
