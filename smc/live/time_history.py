"""Notices, one row at a time, the mistakes with time that a batch run finds in a whole index."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple

import pandas as pd

from smc.schedule.cells import named_times
from smc.schedule.clock import is_uneven, read_time
from smc.schedule.records import Record, date_in
from smc.ssm.schedule import LONG_FIRST_GAP, Schedule, ignored_time

_TIMES_JUDGED = 8  # A calendar's frequency is inferred from this many.


class TimeHistory(NamedTuple):
    """What a live filter remembers of its times. It is immutable, so that a failed update leaves it as it was.

    Attributes
    ----------
    recent : tuple
        The first time, and then those of the latest moves.
    counted : tuple of triples
        For the latest row whose time was only counted, each column that is named as a time, its cell, and the count.
    warning : str or None
        The first doubt that the times have raised.
    """

    recent: tuple[Any, ...] = ()
    counted: tuple[tuple[Hashable, float, int], ...] = ()
    warning: str | None = None

    def take_counted(self, record: Record, count: int) -> tuple[TimeHistory, Hashable | None]:
        """Return the history after a row whose time was only counted, and any column that seems to be its time."""
        counted = tuple((name, cell, count) for name, cell in named_times(record))
        for (name, cell, _), (earlier_name, earlier_cell, earlier_count) in zip(counted, self.counted, strict=False):
            if name == earlier_name and 0 < cell - earlier_cell != count - earlier_count:
                return self._replace(counted=counted), name
        history = self if counted == self.counted else self._replace(counted=counted)
        return history, date_in(record)

    def judge(self, schedule: Schedule, time: Any) -> TimeHistory:
        """Return the history after rows at some time. It has a warning if unequal steps have counted alike."""
        if self.warning or (self.recent and schedule.motion_without_dt is None):
            return self
        recent = (*self.recent[1 - _TIMES_JUDGED :], time)
        message = schedule.doubt_about_pieces()
        if message is None and schedule.counts_gaps_as_steps and _is_uneven(recent, schedule.model.t0):
            message = ignored_time(schedule.motion_without_dt)
        return TimeHistory(recent, self.counted, message)


def _is_uneven(times: tuple[Any, ...], t0: Any) -> bool:
    """Return whether times are uneven. An index is slow to make, so one is made only if the last two gaps differ."""
    if len(times) == 2 and isinstance(t0, numbers.Real) and isinstance(times[0], numbers.Real):
        return bool(times[0] - t0 > LONG_FIRST_GAP * (times[1] - times[0]))
    if len(times) < 3:
        return False
    first, second, third = (read_time(time).tick for time in times[-3:])
    return not math.isclose(second - first, third - second, rel_tol=1e-3) and is_uneven(pd.Index(times))
