"""Covariates that are functions of time: those that hold from their own row on, and those that are interpolated."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from smc.errors import DataError
from smc.schedule.cells import Column, cell_key, to_numbers
from smc.schedule.cursor import Cursor, Knots
from smc.schedule.rows import Rows
from smc.schedule.rules import EVERY_ROW, HOLD, LINEAR

_NO_KNOTS = Knots(np.zeros(0, np.int64), np.zeros(0, bool))  # These types give way to any other in a concatenation.


class Curve(NamedTuple):
    """A covariate over some rows. Its times are in ticks since the origin.

    Attributes
    ----------
    knot_times, values : array of shape (knots,)
    row_times, gap_starts : array of shape (rows,)
        The time of each row, and that from which a move to it starts.
    n_before, n_usable : array of shape (rows,)
        How many of the knots a move to each row may use, and how many an observation there may. Among rows of one
        time, these keep a row from seeing a later row of its own source.
    slack : float
        How far the rounding of float times may put a row outside the knots.
    """

    rule: str
    knot_times: np.ndarray
    values: np.ndarray
    row_times: np.ndarray
    gap_starts: np.ndarray
    n_before: np.ndarray
    n_usable: np.ndarray
    slack: float

    def at_rows(self, rows: Any) -> Column:
        """Return what an observation reads at some rows."""
        return self._at(self.row_times[rows], self.n_usable[rows])

    def in_moves(self, rows: Any, fractions: Any) -> Column:
        """Return what sub-steps read, if they start at some `fractions` of the gaps before some rows."""
        return self._at(self.starts_of_moves(rows, fractions), self.n_before[rows])

    def starts_of_moves(self, rows: Any, fractions: Any) -> Any:
        """Return the times at which those sub-steps read the covariate."""
        starts = self.gap_starts[rows]
        return starts + fractions * (self.row_times[rows] - starts) if self.rule == LINEAR else starts

    def knots_around(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the two values between which each time is interpolated. At a knot, both are its own."""
        before = np.maximum(np.searchsorted(self.knot_times, times, side="right") - 1, 0)
        after = np.minimum(before + (times > self.knot_times[before] + self.slack), len(self.values) - 1)
        return self.values[before], self.values[after]

    def _at(self, times: Any, n_usable: Any) -> Column:
        knots, values = self.knot_times, self.values
        if not len(knots):
            return Column(np.zeros(np.shape(times))[()], np.ones(np.shape(times), bool)[()])
        left = np.minimum(np.searchsorted(knots, times, side="right"), n_usable) - 1
        if self.rule == HOLD:
            return Column(values[np.maximum(left, 0)], left < 0)
        left, right = np.maximum(left, 0), np.minimum(left + 1, len(knots) - 1)
        width = knots[right] - knots[left]
        share = np.where(width > 0, times - knots[left], 0.0) / np.where(width > 0, width, 1.0)
        inside = (times >= knots[0] - self.slack) & (times <= knots[-1] + self.slack)
        return Column(values[left] + share * (values[right] - values[left]), ~inside)


def add_knots(cursor: Cursor, name: Hashable, rule: str, rows: Rows) -> tuple[Knots, np.ndarray]:
    """Return the cursor's knots followed by those of some rows; and whether each row brought one.

    An empty cell brings none. Old knots that lie later than the first new one give way, if the rows supersede them.
    """
    old = cursor.knots.get(name, _NO_KNOTS)
    has_knot = rows.has(name)
    if not has_knot.any():
        return old, has_knot
    column = rows.cells(name)
    has_knot = ~column.missing
    if not has_knot.any():
        return old, has_knot
    ticks = rows.times.ticks[has_knot]
    values = (to_numbers(column, name, rows.label) if rule == LINEAR else column.values)[has_knot]
    n_kept = np.searchsorted(old.ticks, ticks[0], side="right")
    if name in cursor.borrowed and ticks[0] == cursor.latest[EVERY_ROW] and n_kept:
        _require_unchanged(name, old.values[n_kept - 1], values[ticks == ticks[0]], rows)
    later = slice(len(old.ticks) if rows.supersede_knots else np.searchsorted(old.ticks, ticks[-1], side="right"), None)
    pieces = zip(old, (ticks, values), strict=True)
    return Knots(*(np.concatenate([own[:n_kept], new, own[later]]) for own, new in pieces)), has_knot


def with_live_table(cursor: Cursor, name: Hashable, rows: Rows) -> tuple[Knots, bool]:
    """Return the cursor's knots among those of a live feed's table, which replace only any at their own times.

    Also return whether that changes, or may change, a value that the rows before the cursor have used.
    """
    old = cursor.knots.get(name, _NO_KNOTS)
    new, _ = add_knots(Cursor(), name, LINEAR, rows)
    is_kept = ~np.isin(old.ticks, new.ticks)
    ticks, values = (np.concatenate([own[is_kept], given]) for own, given in zip(old, new, strict=True))
    order = ticks.argsort(kind="stable")
    knots = Knots(ticks[order], values[order].astype(float))
    if not (cursor.n_rows and len(old.ticks) and len(new.ticks)) or old.ticks[0] > cursor.latest[EVERY_ROW]:
        return knots, False
    used = np.array([old.ticks[0], min(cursor.latest[EVERY_ROW], old.ticks[-1])], object)
    times = [(own - cursor.origin).astype(float) for own in (used, old.ticks, knots.ticks)]
    before, after = np.interp(times[0], times[1], old.values), np.interp(times[0], times[2], knots.values)
    return knots, new.ticks[-1] < old.ticks[0] or not np.allclose(before, after, rtol=1e-12, atol=0)


def follow(
    cursor: Cursor, name: Hashable, rule: str, rows: Rows, gap_starts: np.ndarray, next_start: int | float
) -> tuple[Curve, Knots]:
    """Return a covariate's curve over some rows, and the knots that a move from the tick `next_start` on may need."""
    knots, has_knot = add_knots(cursor, name, rule, rows)
    n_knots = len(knots.ticks)
    n_so_far = n_knots - has_knot.sum() + np.cumsum(has_knot)
    n_usable = np.where(rows.has(name), n_so_far, n_knots)
    knot_times, row_times = ((ticks - cursor.origin).astype(float) for ticks in (knots.ticks, rows.times.ticks))
    slack = float(np.max(rows.times.rounding(rows.times.ticks)))
    curve = Curve(rule, knot_times, knots.values, row_times, gap_starts, n_so_far - has_knot, n_usable, slack)
    first = max(int(np.searchsorted(knots.ticks, next_start, side="right")) - 1, 0)
    kept = [first, n_knots - 1] if rule == HOLD and first < n_knots - 1 else slice(first, None)
    return curve, Knots(knots.ticks[kept], knots.values[kept])


def _require_unchanged(name: Hashable, used: Any, values: np.ndarray, rows: Rows) -> None:
    if any(cell_key(value) != cell_key(used) for value in values):
        raise DataError(
            f"Column {name!r} changes in {rows.label(0)}, after a reading of that time was weighed with its old value. "
            "A live filter cannot look ahead, so pass this row before the readings of its time, or together with them."
        )
