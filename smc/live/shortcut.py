"""Takes a Kalman filter's commonest row with as little Python as it can: one like an earlier row, at a later time.

A step of a small model takes a few microseconds, and finding its worker and reviewing it take ten times that. For such
a row, both would come out as they did for the earlier one. Any row that is not plainly so goes the long way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from smc.live.progress import RECENT_MOVES, Progress
from smc.schedule.clock import Time
from smc.schedule.records import Record
from smc.schedule.repeats import RepeatedRow
from smc.schedule.rules import EVERY_ROW, TRANSITION
from smc.ssm.schedule import Schedule
from smc.ssm.sensor_calls import LARGEST_RADIANS


class Shortcut(NamedTuple):
    """A row that moves the states and has no empty cell, with the worker that has taken it.

    Attributes
    ----------
    advance : function
        It returns a belief after the row and the row's log-likelihood; or None, if anything is out of the ordinary.
    angles : list
        The columns whose readings would get a warning if they were too large for radians.
    judges_time : bool
        Whether the transition ignores the length of a gap, so that uneven ones get a warning.
    """

    repeat: RepeatedRow
    schedule: Schedule
    advance: Callable[[Any], tuple[Any, float] | None]
    angles: list[Any]
    judges_time: bool

    def take(self, progress: Progress, record: Record, time: Any, now: Time) -> Progress | None:
        """Return the progress after a row that has the same columns, or None if it must go the long way."""
        repeat, schedule, advance, angles, judges_time = self
        belief, rejections, cursor, log_likelihood, _, recent_moves, zone, time_history, review = progress
        tick, kind = now
        latest = cursor.latest
        if kind != cursor.kind or not latest or not latest[TRANSITION] == latest[EVERY_ROW] < tick:
            return None
        if schedule.timeline.events is not repeat.events or cursor.weighed_apart or kind != repeat.rows.times.kind:
            return None
        if (readings := repeat.whole_readings(record)) is None:
            return None
        for name in angles:
            if abs(record[name]) > LARGEST_RADIANS:
                return None
        cursor = repeat.take(cursor, record, readings, time, tick)
        if (advanced := advance(belief)) is None:
            return None
        if judges_time and not time_history.warning and (time_history := time_history.judge(schedule, time)).warning:
            return None
        belief, increment = advanced
        recent_moves = (*recent_moves[1 - RECENT_MOVES :], tick)
        return Progress(
            belief, rejections, cursor, log_likelihood + increment, (), recent_moves, zone, time_history, review
        )
