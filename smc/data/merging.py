"""Several frames on their own clocks, as one timeline."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smc.data.clock import ROW, Clock, as_times, kind_of_times, read_clock
from smc.data.frames import Column, date_column, read_column, read_numbers, row_label
from smc.data.timeline import Timeline
from smc.errors import DataError, NoColumnError, suggest


def timeline_of(
    frames: Sequence[pd.DataFrame], observed: Sequence[Hashable], time_unit: Any, t0: Any, past: pd.Index | None = None
) -> Timeline:
    if len(frames) == 1:
        return Timeline(frames[0], observed, time_unit, t0, past)
    return MergedTimeline(frames, observed, time_unit, t0, past)


class MergedTimeline(Timeline):
    """One row for each row of each frame, in time order, with ties in the order of the frames."""

    def __init__(
        self,
        frames: Sequence[pd.DataFrame],
        observed: Sequence[Hashable],
        time_unit: Any,
        t0: Any,
        past: pd.Index | None,
    ) -> None:
        self.frames, self.by_row = frames, time_unit == ROW
        self._time_unit, self._t0, self._past = "1s" if self.by_row else time_unit, t0, past
        t0 = None if self.by_row else t0  # by rows, it only says that a move comes first
        joined = _join([frame for frame in frames if len(frame)], self._time_unit)
        order = joined.argsort(kind="stable")
        self.sources = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])[order]
        super().__init__(pd.DataFrame(index=joined.take(order)), (), self._time_unit, t0, past)
        self.instants = np.cumsum(self.clock.dt > 0)  # equal for rows at one time
        for name in observed:
            self.readings[name] = np.full(len(self), np.nan)
            self.readings[name][self.sources == self.home(name)] = read_numbers(frames[self.home(name)], name)

    def label(self, row: int) -> str:
        source = self.sources[row]
        position = int(np.sum(self.sources[:row] == source))
        return f"{row_label(self.frames[source].index, position)} of frame {source}"

    def has(self, name: Hashable) -> bool:
        return any(name in frame.columns for frame in self.frames)

    def home(self, name: Hashable) -> int:
        """The place of the one frame that has a column."""
        homes = [place for place, frame in enumerate(self.frames) if name in frame.columns]
        if not homes:
            known = [column for frame in self.frames for column in frame.columns]
            raise NoColumnError(f"None of the frames has a column {name!r}. {suggest(name, known)}", name)
        if len(homes) > 1:
            raise DataError(
                f"The model reads column {name!r}, which is in frames {homes}. Rename it in all but one, and give each "
                "its own sensor; or, if they come from one source, join them with pd.concat."
            )
        return homes[0]

    def covariate(self, name: Hashable) -> Column:
        """A value holds over the gap before its own row, so other frames' rows in that gap see it too."""
        if name not in self._covariates:
            own = self.sources == self.home(name)
            values, missing = read_column(self.frames[self.home(name)], name)
            places = np.where(own, np.cumsum(own) - 1, np.searchsorted(self.instants[own], self.instants))
            spare = np.zeros(1, values.dtype)  # for the rows after that frame's last
            self._covariates[name] = Column(np.concatenate([values, spare])[places], np.append(missing, True)[places])
        return self._covariates[name]

    def clock_of(self, source: int, *, early: bool = False) -> Clock:
        """The clock of one frame: `dt` is its own gap at each of its rows, and zero at the others.

        If `early`, a gap ends at the first row of any frame at that time, since rows at one time see one state.
        """
        own, dt = np.flatnonzero(self.sources == source), np.zeros(len(self))
        if self.by_row:
            leads, n_past = self._t0 is not None, 0 if self._past is None else len(self._past)
            dt[own] = (np.arange(len(own)) > 0) | (self.clock.t[own] > 0) | (leads or n_past > 0)
            if early:  # each row is a step of its own, so only the first of a time is brought forward
                firsts = own[np.diff(self.instants[own], prepend=-1) > 0]
                steps, dt[firsts] = dt[firsts], 0.0
                dt[np.searchsorted(self.instants, self.instants[firsts])] = steps
            return self.clock._replace(dt=dt, t=np.cumsum(dt) + (n_past and n_past - 1 + leads))
        before = self.index[:1] if self._past is None else self._past[-1:]
        t0 = self._t0 if self._past is None else None
        dt[own] = read_clock(before.append(self.index[own]), self._time_unit, None, None).dt[1:]
        if t0 is not None and len(own):
            dt[own[0]] = self.clock.t[own[0]]
        if early:
            dt[:] = np.bincount(np.searchsorted(self.instants, self.instants), dt, len(self))
        return self.clock._replace(dt=dt)

    def continue_from(self, source: int) -> bool:
        """Keep as `so_far` only the rows of the frame that a model moves on, for a forecast to follow.

        Returns whether another frame's row is kept before them, to mark the start.
        """
        own = self.sources == source
        borrows = self._past is None and self._t0 is None and not own[self.instants == self.instants[0]].any()
        own[0] |= borrows
        self.so_far = self.index[own] if self._past is None else self._past.append(self.index[own])
        return borrows


def _join(frames: list[pd.DataFrame], time_unit: Any) -> pd.Index:
    indexes: list[Any] = []
    name = next((frame.index.name for frame in frames if frame.index.name is not None), None)
    for frame in frames:
        unset = frame.index.name is None and frame.index.dtype.kind == "i" and name in frame.columns
        if (forgotten := name if unset else date_column(frame)) is not None:
            raise DataError(
                f"Frames are merged by their index. If {forgotten!r} is the time, use set_index({forgotten!r})."
            )
        read_clock(frame.index, time_unit, None, None)
        indexes.append(as_times(frame.index))
    kinds = [kind_of_times(index) for index in indexes]
    if len(set(kinds)) > 1:
        raise DataError(
            f"The frames' times cannot be compared: they are {', and '.join(kinds)}. Convert them to one kind."
        )
    zone = getattr(indexes[0], "tz", None)
    joined = indexes[0].append([index if zone is None else index.tz_convert(zone) for index in indexes[1:]])
    return joined.rename(name)
