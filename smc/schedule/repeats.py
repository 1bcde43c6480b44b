"""Schedules a live feed's commonest row quickly: one that differs from an earlier row only in its time and its values.

Such a row has the earlier one's events, so its numbers are written over that one's. They are those that `schedule`
would give, without the cost of its array operations.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from smc.schedule.clock import NUMBER, Time
from smc.schedule.cursor import Cursor
from smc.schedule.records import Record, RecordRows
from smc.schedule.rows import in_radians
from smc.schedule.rules import EVERY_ROW, TRANSITION, Rules
from smc.schedule.scheduler import Events

_NUMBERS = frozenset([float, int, np.float64])
_HUGE = 1e300


def may_repeat(rules: Rules) -> bool:
    """Return whether a row's events follow from its columns alone, once it is known to come at a new time."""
    has_memory = rules.covariates or rules.accumulators or rules.has_grouped_sensor
    return not (has_memory or rules.by_row or rules.max_dt is not None)


def likeness(rules: Rules, cursor: Cursor, record: Record, now: Time) -> tuple[Hashable, list[float]]:
    """Return a key that is equal for rows with the same events, and the row's readings. It is None for a rare row."""
    latest = cursor.latest
    readings = [record.get(name, math.nan) for name in rules.columns]
    if not latest or now.kind != cursor.kind or now.tick <= latest[EVERY_ROW] or cursor.weighed_apart:
        return None, readings
    if not _NUMBERS.issuperset(map(type, readings)) or any(abs(reading) > _HUGE for reading in readings):
        return None, readings
    return (now.kind, latest[TRANSITION] == latest[EVERY_ROW], *record, *map(math.isnan, readings)), readings


class RepeatedRow:
    """One row and its events, which are rewritten for each later row that is like it. No sensor may get it in parts."""

    def __init__(self, rules: Rules, rows: RecordRows, events: Events) -> None:
        self.rows = rows
        self.events = events
        self.pattern = events.pattern()
        self._rules = rules
        self._counts = rows.clocks(rules).counts
        self._n_moves = events.n_sub_steps.item()
        self._unit = 1.0 if rows.times.kind == NUMBER else rules.unit or 1.0
        self._is_on_every_clock = all(self._counts)
        self._readings = rows.readings[:, 0]
        self._gaps = events.gaps[:, 0]
        self._own_columns = [name for name in rules.columns if name in rows.records[0]]

    @property
    def is_whole(self) -> bool:
        """Whether the row is the transition's own, and has a reading in each observed column that it has."""
        return bool(self._counts[TRANSITION]) and self.rows.empty_cells.count(False) == len(self._own_columns)

    def whole_readings(self, record: Record) -> list[float] | None:
        """Return the readings of a row with the same columns, or None unless all that it has are finite numbers."""
        own = [record[name] for name in self._own_columns]
        try:
            if not (_NUMBERS.issuperset(map(type, own)) and math.hypot(*own) < _HUGE):
                return None
        except OverflowError:  # An integer may be too large for a float.
            return None
        return own if self._is_on_every_clock else [record.get(name, math.nan) for name in self._rules.columns]

    def take(self, cursor: Cursor, record: Record, readings: list[float], time: Any, tick: float) -> Cursor:
        """Become the row that follows a cursor, and return the cursor after it."""
        rows, unit, gaps = self.rows, self._unit, self._gaps
        kind, origin, latest, counts, n_moves, _, _, _, _ = cursor
        rows.records = (record,)
        rows.time = time
        rows.times.ticks[0] = tick
        self._readings[:] = readings
        if self._rules.degrees:
            in_radians(rows.readings, self._rules)
        if latest.count(latest[0]) == len(latest):
            gaps.fill(float(tick - latest[0]) / unit)
        else:
            gaps[:] = [float(tick - start) / unit for start in latest]
        self.events.t[0] = float(tick - origin) / unit
        if self._is_on_every_clock:
            latest = (tick,) * len(latest)
        else:
            latest = tuple([tick if count else start for start, count in zip(latest, self._counts, strict=True)])
        return Cursor(kind, origin, latest, tuple(map(operator.add, counts, self._counts)), n_moves + self._n_moves)
