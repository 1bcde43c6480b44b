"""The one scheduler. A batch run gives it all the rows, a live filter a few at a time, and a forecast resumes a cursor.

Any split of the rows gives the same events, unless a row needs one that has not come yet.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from smc.errors import DataError, ModelError
from smc.kernels.philox import MAX_SUB_STEPS
from smc.schedule import covariates
from smc.schedule.clock import NUMBER, as_ticks, read_t0
from smc.schedule.cursor import Cursor
from smc.schedule.rows import Clocks, Rows
from smc.schedule.rules import EVERY_ROW, FIRST_SENSOR, LINEAR, TRANSITION, Rules

MAX_MOVES = 100_000_000
_NO_RESETS = np.zeros((0, 0), bool)


class Events(NamedTuple):
    """What happens at each row, in order: accumulators are reset, the states move, and sensors observe.

    The last axis of every array is that of the rows.

    Attributes
    ----------
    resets : array of shape (accumulators, rows)
    n_sub_steps : array of shape (rows,)
        How many moves cross the gap before each row; zero where the states do not move.
    observes : array of shape (sensors, rows)
    t : array of shape (rows,)
        The time since the start, in the model's unit.
    gaps : array of shape (clocks, rows)
        The time since the previous row of each clock.
    curves : mapping
        The held and linear covariates.
    rests_on_guess : array of shape (rows,)
        The moves that would have been others if the transition's divisibility had been guessed the other way.
    in_parts : array of shape (sensors, rows)
        Where a sensor gets some of its columns, and the rest come from another source.
    weighed_apart : array of shape (observed columns, rows), or None
        The columns that another source has already brought at the time of a row. It is None if there are none.
    off_clock : array of shape (sensors, accumulators, rows), or None
        Where an accumulator has not run for just the sensor's own gap. It is None if there are no accumulators.
    time_error : ValueError or None
        What to raise if the model reads the times.
    """

    resets: np.ndarray
    n_sub_steps: np.ndarray
    observes: np.ndarray
    t: np.ndarray
    gaps: np.ndarray
    curves: Mapping[Hashable, covariates.Curve]
    rests_on_guess: np.ndarray
    in_parts: np.ndarray
    weighed_apart: np.ndarray | None
    off_clock: np.ndarray | None
    time_error: ValueError | None

    def pattern(self) -> Hashable:
        """Return a key that is equal for events which differ only in their times and their covariates' values."""
        return (
            self.resets.tobytes(),
            self.n_sub_steps.tobytes(),
            self.observes.tobytes(),
            self.rests_on_guess.tobytes(),
            self.in_parts.tobytes(),
            self.weighed_apart is not None and self.weighed_apart.tobytes(),
            self.off_clock is not None and self.off_clock.tobytes(),
        )

    def with_every_sensor(self) -> Events:
        """Return a forecast's events, in which each sensor draws at every row what it would have reported then."""
        first_of_time = np.searchsorted(self.t, self.t)
        gaps = self.gaps.copy()
        gaps[FIRST_SENSOR:] = np.where(self.observes, gaps[FIRST_SENSOR:], gaps[FIRST_SENSOR:, first_of_time])
        return self._replace(observes=np.ones_like(self.observes), gaps=gaps)


def schedule(rules: Rules, cursor: Cursor, rows: Rows) -> tuple[Events, Cursor]:
    """Return the events of some rows that follow a cursor, and the cursor after them."""
    for table in rows.tables:
        cursor = add_table(rules, cursor, table)
    _check_kind(cursor, rows)
    if not cursor.n_rows:
        cursor = _start(rules, cursor, rows)
    elif rows.times.ticks.item(0) < cursor.latest[EVERY_ROW]:
        raise DataError(f"Time goes backwards at {rows.label(0)}: it is late, as a later row has been taken. Drop it.")
    ticks = rows.times.ticks
    clocks = rows.clocks(rules)
    clock = rules.move_clock
    present = clocks.present
    if rules.has_grouped_sensor:
        _require_whole_scans(rules, cursor, rows, present)

    starts = _gap_starts(cursor, ticks, present)
    spans = (ticks - starts).astype(float)
    is_own_clock = clocks.counts[TRANSITION] == len(ticks) and cursor.latest[TRANSITION] == cursor.latest[EVERY_ROW]
    own_turns = clocks.own_rows if is_own_clock else _own_turns(clocks.own_rows, spans[EVERY_ROW])
    if rules.has_unclear_moves:
        _require_clear_moves(rules, rows, own_turns, spans[EVERY_ROW])
    if rules.by_row:
        is_first = np.cumsum(present, axis=1) - present + np.array(cursor.counts)[:, None] == 0
        gaps = 1.0 - (is_first & (spans == 0) & (rules.t0 is None))
        moves = own_turns & (gaps[clock] > 0)
        t = cursor.n_moves + np.cumsum(moves, dtype=float)
        gap_is_timed = ~is_first[clock] | (spans[clock] > 0)
    else:
        unit = 1.0 if rows.times.kind == NUMBER else rules.unit or 1.0
        gaps = spans / unit
        moves = gaps[clock].astype(bool) if clock == EVERY_ROW else own_turns & (gaps[clock] > 0)
        t = (ticks - cursor.origin).astype(float) / unit
        gap_is_timed = True

    time_error = _time_error(rules, rows)
    if rules.max_dt is None:
        n_sub_steps = moves.astype(np.int64)
    elif time_error is None:
        rounding = 0.0 if rules.by_row else rows.times.rounding(starts[clock])
        n_sub_steps = _count_sub_steps(rules.max_dt, gaps[clock] * moves, rounding, rows)
    else:
        raise time_error
    rests_on_guess = np.zeros(len(ticks), bool)
    if rules.dependencies.is_guessed and not is_own_clock:
        rests_on_guess = moves & (~own_turns | (spans[TRANSITION] != spans[EVERY_ROW]))
    resets = _NO_RESETS
    off_clock = None
    due: tuple[str, ...] = ()
    if rules.accumulators:
        resets, due = _resets(rules, cursor, present, moves)
        off_clock = _off_clock(rules, present, clocks.in_parts, spans)
    is_split = clocks.has_parts or cursor.weighed_apart
    weighed_apart, still_apart = _weighed_apart(rules, cursor, rows, clocks, spans) if is_split else (None, ())

    ends = zip(cursor.latest, clocks.counts, clocks.last_rows, strict=True)
    latest = tuple([ticks.item(row) if count else tick for tick, count, row in ends])
    curves, knots = {}, {}
    for name, rule in rules.covariates.items():
        move_starts = np.where(gap_is_timed, (starts[clock] - cursor.origin).astype(float), -np.inf)
        curves[name], knots[name] = covariates.follow(cursor, name, rule, rows, move_starts, latest[clock])
    events = Events(
        resets,
        n_sub_steps,
        clocks.observes,
        t,
        gaps,
        curves,
        rests_on_guess,
        clocks.in_parts,
        weighed_apart,
        off_clock,
        time_error,
    )
    counts = tuple(map(operator.add, cursor.counts, clocks.counts))
    n_moves = cursor.n_moves + moves.tobytes().count(1)  # for one row, far quicker than a sum
    borrowed = cursor.borrowed if latest[EVERY_ROW] == cursor.latest[EVERY_ROW] else ()
    return events, Cursor(cursor.kind, cursor.origin, latest, counts, n_moves, due, knots, still_apart, borrowed)


def add_table(rules: Rules, cursor: Cursor, table: Rows) -> Cursor:
    """Return the cursor with the knots of a look-up table, which makes no events and may reach far ahead."""
    _check_kind(cursor, table)
    linear = [name for name, rule in rules.covariates.items() if rule == LINEAR]
    knots = {name: covariates.add_knots(cursor, name, LINEAR, table)[0] for name in linear}
    return cursor._replace(kind=table.times.kind, knots={**cursor.knots, **knots})


def add_live_table(rules: Rules, cursor: Cursor, table: Rows) -> tuple[Cursor, list[Hashable]]:
    """Return the cursor with a live feed's table among its knots, and the covariates whose used values that changes."""
    _check_kind(cursor, table)
    linear = [name for name, rule in rules.covariates.items() if rule == LINEAR]
    merged = {name: covariates.with_live_table(cursor, name, table) for name in linear}
    knots = {**cursor.knots, **{name: own for name, (own, _) in merged.items()}}
    return cursor._replace(kind=table.times.kind, knots=knots), [name for name in linear if merged[name][1]]


def _start(rules: Rules, cursor: Cursor, rows: Rows) -> Cursor:
    """Return the cursor before the first row. Every clock starts at `t0`, or else at that row."""
    origin = first = rows.times.ticks.item(0)
    if rules.t0 is not None:
        t0 = read_t0(rules.t0, rows.times.kind)
        if t0 is not None and t0 <= first:
            origin = t0
        elif rules.by_row:
            pass  # then t0 only says that a move comes first
        elif t0 is None:
            raise DataError(f"t0={rules.t0!r} is not a time like that of the first {rows.label(0)} (zones count).")
        else:
            raise DataError(f"t0={rules.t0!r} must be a time no later than that of the first {rows.label(0)}.")
    n_clocks = FIRST_SENSOR + len(rules.sensors)
    return cursor._replace(kind=rows.times.kind, origin=origin, latest=(origin,) * n_clocks, counts=(0,) * n_clocks)


def _check_kind(cursor: Cursor, rows: Rows) -> None:
    if cursor.kind not in (None, rows.times.kind):
        raise DataError(f"The time of {rows.label(0)} is {rows.times.kind}, but each earlier one was {cursor.kind}.")


def _require_whole_scans(rules: Rules, cursor: Cursor, rows: Rows, present: np.ndarray) -> None:
    """Refuse further returns for a time whose scan a grouped sensor has already weighed."""
    for clock, sensor in enumerate(rules.sensors, FIRST_SENSOR):
        has_had_scans = sensor.grouped and cursor.counts[clock] and rows.observed and not rules.by_row
        if has_had_scans and (present[clock] & (rows.times.ticks == cursor.latest[clock])).any():
            raise DataError(
                f"{sensor.name} has had its returns for {rows.label(0)}. Pass all of a time's in one frame."
            )


def _require_clear_moves(rules: Rules, rows: Rows, own_turns: np.ndarray, spans: np.ndarray) -> None:
    """Refuse a row at a new time that lacks the held columns which mark an indivisible transition's moves."""
    is_skipped = ~own_turns & (spans > 0)
    if is_skipped.any():
        raise ModelError(
            f"The transition moves in whole steps, and it is not clear whether {rows.label(int(is_skipped.argmax()))} "
            f"is one, since it lacks the held {rules.move_columns}. If it is, give it those columns, with NaN for no "
            "change. If the transition moves only on the rows that have them, let it say divisible = False."
        )


def _time_error(rules: Rules, rows: Rows) -> ValueError | None:
    if rules.by_row:
        return None
    if rows.times.kind != NUMBER and rules.unit is None:
        return ModelError(
            "The model reads time, and the index holds dates or durations, so it needs a unit: "
            "pass time_unit='1s', '1h' or the like to StateSpaceModel, or 'row' for one step a row."
        )
    return rows.time_error


def _gap_starts(cursor: Cursor, ticks: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return the tick of each clock's latest row before each of some rows, with shape (clocks, rows)."""
    before = np.array(cursor.latest, object) if ticks.dtype == object else as_ticks(cursor.latest)
    before = before[:, None]
    if len(ticks) == 1:
        return before
    own_ticks = np.where(present[:, :-1], ticks[:-1], before)
    return np.maximum.accumulate(np.concatenate([before, own_ticks], axis=1), axis=1)


def _own_turns(is_own: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the rows at which an indivisible transition moves.

    They are those of its own source, except that rows at one time see one state. So the first own row of a time
    gives its turn to the first row of that time.
    """
    if len(is_own) == 1 or is_own.all():
        return is_own
    instants = np.cumsum(spans > 0)
    own_rows = np.flatnonzero(is_own)
    firsts = own_rows[np.diff(instants[own_rows], prepend=-1) > 0]
    turns = is_own.copy()
    turns[firsts] = False
    turns[np.searchsorted(instants, instants[firsts])] = True
    return turns


def _count_sub_steps(max_dt: float, gaps: np.ndarray, rounding: np.ndarray | float, rows: Rows) -> np.ndarray:
    """Return how many sub-steps cross each gap. Rounding in the times does not add one."""
    needed = np.maximum(np.ceil((gaps - rounding) / max_dt * (1 - 1e-9)), gaps > 0)
    if needed.max() > MAX_SUB_STEPS or needed.sum() > MAX_MOVES:
        raise ModelError(
            f"max_dt={max_dt} asks for {needed.sum():,.0f} sub-steps, {needed.max():,.0f} of them before "
            f"{rows.label(int(needed.argmax()))}. The limits are {MAX_MOVES:,} in all and {MAX_SUB_STEPS:,} in "
            "one gap. Check time_unit, or raise max_dt."
        )
    return needed.astype(np.int64)


def _resets(rules: Rules, cursor: Cursor, present: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return where each accumulator is zeroed, and which are still due after the last row.

    An accumulator is zeroed just before the first move that follows a row of its clock.
    """
    resets = np.zeros((len(rules.accumulators), len(moves)), bool)
    due = []
    for place, name in enumerate(rules.accumulators):
        n_rows_before = np.cumsum(np.concatenate([[name in cursor.due], present[rules.reset_clock(name)]]))
        at_moves = np.concatenate([[0], n_rows_before[:-1][moves], n_rows_before[-1:]])
        has_had_a_row = at_moves[1:] > at_moves[:-1]
        resets[place, moves] = has_had_a_row[:-1]
        if has_had_a_row[-1]:
            due.append(name)
    return resets, tuple(due)


def _off_clock(rules: Rules, present: np.ndarray, in_parts: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return where an accumulator has not run for just a sensor's own gap, as in `Events.off_clock`."""
    off_clock = np.zeros((len(rules.sensors), len(rules.accumulators), present.shape[1]), bool)
    for place, name in enumerate(rules.accumulators):
        clock = rules.reset_clock(name)
        in_step = present[clock] & (spans[FIRST_SENSOR:] == spans[clock]) & ~in_parts
        off_clock[:, place] = present[FIRST_SENSOR:] & ~in_step
        for sensor in rules.dependencies.ignorers.get(name, ()):
            off_clock[sensor, place] = False
    return off_clock


def _weighed_apart(
    rules: Rules, cursor: Cursor, rows: Rows, clocks: Clocks, spans: np.ndarray
) -> tuple[np.ndarray | None, tuple[int, ...]]:
    """Return `Events.weighed_apart`, and `Cursor.weighed_apart` after the last row."""
    split = np.repeat(clocks.in_parts, [len(sensor.columns) for sensor in rules.sensors], axis=0)
    instants = np.cumsum(spans[EVERY_ROW] > 0)  # the cursor's own time is instant 0
    weighed = np.where(split & ~np.isnan(rows.readings), instants, -1)
    before = [[0 if place in cursor.weighed_apart else -1] for place in range(len(weighed))]
    last_weighed = np.maximum.accumulate(np.concatenate([before, weighed], axis=1), axis=1)
    lacks = ~np.array([rows.has(name) for name in rules.columns])
    apart = split & lacks & (last_weighed[:, :-1] == instants)
    return apart if apart.any() else None, tuple(np.flatnonzero(last_weighed[:, -1] == instants[-1]).tolist())
