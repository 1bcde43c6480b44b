"""Follows the clocks of a live feed, and finds or makes the schedule for each time's rows.

A schedule is traced once for each pattern of rows, and is then used again with new values.
"""

from __future__ import annotations

import collections
import difflib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.data.clock import ROW, Clock, needs_a_unit, rounding_of, unit_length
from smc.data.moments import NUMBER, Moment, Row, Time, kind_of, read_time
from smc.data.timeline import DT
from smc.errors import DataError, suggest, warn
from smc.results.estimate import Ending
from smc.ssm.habits import find_habits
from smc.ssm.linear_gaussian import has_independent_noise
from smc.ssm.schedule import Schedule, count_sub_steps
from smc.ssm.sensor_calls import Purpose
from smc.ssm.specification import Specification
from smc.ssm.timing import Timing, Turns

_MOST_PATTERNS, _MOST_VARIANTS = 128, 16
_MOST_UNMOVED = 100  # rows of other sources before the first of a transition that says it is not divisible


class Position(NamedTuple):
    """Where a feed has got to. Times are the values of a `Time`. Checkpoints store these fields."""

    kind: str
    origin: int | float  # the time from which the rest are counted
    lead: float  # how long before that the model starts
    latest: int | float
    heard: tuple[int | float | None, ...]  # the latest time of the transition's own source, and of each sensor's
    due: tuple[str, ...]  # the accumulators to zero at the next move
    n_rows: int
    n_moves: int


class Feed:
    def __init__(self, model: Specification, purpose: Purpose, make: Callable[[Schedule], Any]) -> None:
        self.model, self._purpose, self._make = model, purpose, make
        self._habits = find_habits(model, lambda _: np.int64(1))
        self._unit = None if model.time_unit in (None, ROW) else unit_length(model.time_unit)
        # The columns that tell a row of the transition's source, if it has one, and of each sensor's.
        own = [] if self._habits.divisible else self._habits.covariates
        self._sources = [own, *(list(sensor.columns) for sensor in model.sensors)]
        self._workers: collections.OrderedDict[Hashable, list[Any]] = collections.OrderedDict()
        self._warned = False

    def trial(self) -> Schedule:
        """A move and a reading by every sensor, with made-up values."""
        moment = Moment(1, self.model.columns, (), lenient=True)
        moment.load([dict.fromkeys(self.model.columns, 1.0)], "made up")
        moment.clock.dt[:] = moment.clock.t[:] = self.model.max_dt or 1.0
        sensors = [Turns(moment.clock, np.ones(1, bool))] * len(self.model.sensors)
        return Schedule(
            self.model, moment, self._purpose, Timing(moment.clock, pd.Index([]), None, {}, sensors, Ending())
        )

    def prepare(
        self, before: Position | None, rows: list[Row], time: Any, now: Time, forgotten: Hashable | None
    ) -> tuple[Any, Position]:
        """The worker for some rows at one time, and the position after them. Nothing is changed but the cache.

        `forgotten` is a column of dates beside a time that was only counted.
        """
        start = self._begin(now, time) if before is None else before
        self._check(start, now, rows, time)
        present = [not columns or any(name in rows[0] for name in columns) for columns in self._sources]
        t, gaps = self._gaps(start, now, present)
        for sensor, last, there in zip(self.model.sensors, start.heard[1:], present[1:], strict=True):
            if there and last == now.value and getattr(sensor, "grouped", False) and self.model.time_unit != ROW:
                raise DataError(
                    f"{type(sensor).__name__} has had its returns for {time}. Pass all of a time's in one frame."
                )
        self._check_joint_laws(start, now, rows[0], time)
        if not self._warned and (doubt := self._doubt(start, now, present, gaps[0] > 0)):
            self._warned = True
            warn(f"At row {time}, {type(self.model.transition).__name__} {doubt}")
        rounding = 0.0
        if self.model.max_dt is not None and isinstance(now.value, float):
            rounding = rounding_of(*np.array([time, start.latest], np.asarray(time).dtype))
        resets = start.due if gaps[0] > 0 else ()
        cells = tuple((name, kind_of(cell)) for row in rows for name, cell in row.items())
        withheld = tuple(self._withheld(place, start, present, rows[0]) for place in range(len(self.model.sensors)))
        n_sub_steps = float(count_sub_steps(self.model.max_dt, gaps[0], rounding))
        pattern = n_sub_steps, resets, withheld, len(rows), cells, forgotten

        def load(timing: Timing, moment: Any) -> None:
            moment.load(rows, time)
            for clock, gap in zip([timing.moves, *(turns.clock for turns in timing.sensors)], gaps, strict=True):
                clock.dt[0] = gap
                clock.t.fill(t)

        def schedule() -> Schedule:
            self._check_spelling(rows[0], time)
            n, unreadable = len(rows), self._unreadable(now, forgotten)
            moves, *clocks = (Clock(np.zeros(n), np.zeros(n), rounding, unreadable) for _ in gaps)
            sensors = [*map(Turns, clocks, (np.full(n, there) for there in present[1:]), withheld)]
            zeroed = dict.fromkeys(resets, np.arange(n) == 0)
            timing = Timing(moves, pd.Index([]), None, zeroed, sensors, Ending())
            load(timing, moment := Moment(n, self.model.columns, self.model.degrees))
            return Schedule(self.model, moment, self._purpose, timing)

        heard = tuple(now.value if there else last for there, last in zip(present, start.heard, strict=True))
        due = tuple(
            name
            for name in self.model.accumulators
            if present[self._keeper(name)] or (name in start.due and not resets)
        )
        counts = start.n_rows + len(rows), start.n_moves + (gaps[0] > 0)
        after = Position(start.kind, start.origin, start.lead, now.value, heard, due, *counts)
        return self._worker(pattern, load, schedule), after

    def _worker(self, pattern: Hashable, load: Callable[[Timing, Any], None], schedule: Callable[[], Schedule]) -> Any:
        """Code that needs real values from `step` has a variant for each."""
        variants = self._workers.setdefault(pattern, [])
        self._workers.move_to_end(pattern)
        if len(self._workers) > _MOST_PATTERNS:
            self._workers.popitem(last=False)
        for worker in variants:
            load(worker.schedule.timing, worker.schedule.timeline)
            if worker.refresh():
                return worker
        variants[:] = [self._make(schedule()), *variants[: _MOST_VARIANTS - 1]]
        return variants[0]

    def _begin(self, now: Time, time: Any) -> Position:
        origin, lead, t0 = now.value, 0.0, self.model.t0
        if t0 is not None and self.model.time_unit != ROW:
            start = read_time(t0)
            if start.kind != now.kind or start.value > now.value:
                raise DataError(f"t0={t0!r} must be a time like that of the first row, {time}, and no later.")
            origin, lead = (now.value, float(now.value - start.value)) if now.kind == NUMBER else (start.value, 0.0)
        return Position(now.kind, origin, lead, now.value, (None,) * len(self._sources), (), 0, 0)

    def _check(self, position: Position, now: Time, rows: list[Row], time: Any) -> None:
        if now.kind != position.kind:
            raise DataError(f"The time {time} is {now.kind}, but each earlier one was {position.kind}.")
        if now.value < position.latest:
            raise DataError(f"Row {time} is late: time goes backwards, as the filter has taken a later one. Drop it.")
        known = {*self.model.columns, *self._habits.covariates}
        if rows[0] and known.isdisjoint(rows[0]):
            name = next(iter(rows[0]))
            raise DataError(f"Row {time} has {list(rows[0])}, and none of the model's columns. {suggest(name, known)}")

    def _check_joint_laws(self, position: Position, now: Time, row: Row, time: Any) -> None:
        for columns in self._habits.joint:
            if 0 < sum(name in row for name in columns) < len(columns):
                place = next(k for k, sensor in enumerate(self.model.sensors) if columns[0] in sensor.columns)
                if position.heard[1 + place] == now.value and not has_independent_noise(self.model.sensors[place]):
                    raise DataError(
                        f"The columns {columns} have one joint law, but their readings for {time} come in different "
                        "rows. Pass them in one; or, if this is a further reading, give the others as NaN."
                    )

    def _check_spelling(self, row: Row, time: Any) -> None:
        """A column that is left out counts as another source's, so a misspelt one would lose its readings."""
        known = {*self.model.columns, *self._habits.covariates}
        others = {str(name).strip().lower(): name for name in row if name not in known}
        for columns in self._sources:
            cutoff = 0.8 if any(name in row for name in columns) else 1.0
            for name in (name for name in columns if name not in row):
                for near in difflib.get_close_matches(str(name).strip().lower(), others, 1, cutoff):
                    raise DataError(
                        f"Row {time} has {others[near]!r}, and lacks the model's column {name!r}. Rename it; or give "
                        f"{name!r} as NaN, if that cell is empty."
                    )

    def _doubt(self, position: Position, now: Time, present: list[bool], moves: bool) -> str | None:
        """Where rows from several sources may move the states otherwise than they would as frames."""
        if not (own := self._sources[0]):
            if moves and not self._habits.divisible and not present[1] and any(present[2:]):
                return (
                    f"takes a whole step for a row without {self._sources[1]}, as in one frame; among several, "
                    "it moves only on the first. If that step is meant, give those cells as NaN."
                )
        elif moves and position.n_rows and now.value == position.latest != position.heard[0]:
            return f"moves after the readings of that time have been weighed. Pass the row with {own} before them."
        elif not present[0] and position.heard[0] is None and now.value > position.latest:
            patience = _MOST_UNMOVED if hasattr(self.model.transition, "divisible") else 1
            if position.n_rows >= patience:
                return f"has not moved yet, since it moves only on rows that have {own}, and none has come."
        return None

    def _unreadable(self, now: Time, forgotten: Hashable | None) -> ValueError | None:
        if forgotten is not None and self.model.time_unit != ROW:
            return DataError(
                f"The model reads time, but the rows are only counted. If column {forgotten!r} is the time, pass "
                f"time=row[{forgotten!r}]. If not, pass the number as time=."
            )
        return needs_a_unit() if now.kind != NUMBER and self.model.time_unit is None else None

    def _gaps(self, position: Position, now: Time, present: list[bool]) -> tuple[float, list[float]]:
        """The time since the start, and since the previous row of each source that is present."""
        if self.model.time_unit == ROW:
            begun = self.model.t0 is not None or now.value > position.origin
            steps = [
                float(there and (begun or last is not None))
                for there, last in zip(present, position.heard, strict=True)
            ]
            return position.n_moves + steps[0], steps
        t = self._elapsed(position, now.value - position.origin) + position.lead
        gaps = (t if last is None else self._elapsed(position, now.value - last) for last in position.heard)
        return t, [gap if there else 0.0 for gap, there in zip(gaps, present, strict=True)]

    def _elapsed(self, position: Position, difference: float) -> float:
        return float(difference) if position.kind == NUMBER else float(difference) / (self._unit or 1.0)

    def _keeper(self, accumulator: str) -> int:
        """The source after whose rows an accumulator is zeroed: that of its first reader, or else the transition's."""
        return 1 + min(self._habits.readers[accumulator], default=-1)

    def _withheld(self, place: int, position: Position, present: list[bool], row: Row) -> tuple[Any, ...]:
        """From a sensor: accumulators whose keepers have not come and gone with it; and `DT`, if it comes in parts."""
        turn = present[1 + place], position.heard[1 + place]
        withheld: list[Any] = [] if all(name in row for name in self._sources[1 + place]) else [DT]
        for name in self.model.accumulators:
            keeper = self._keeper(name)
            if (present[keeper], position.heard[keeper]) != turn and place not in self._habits.bystanders[name]:
                withheld.append(name)
        return tuple(withheld)
