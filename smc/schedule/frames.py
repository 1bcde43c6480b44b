"""The rows of one frame, or of several on their own clocks."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence

import numpy as np
import pandas as pd

from smc.errors import DataError, ModelError, NoColumnError, suggest
from smc.memory import require_rows
from smc.schedule.cells import Column, date_column, read_column, read_numbers, row_label
from smc.schedule.clock import PLURALS, advise_set_index, as_times, kind_of_times, read_times
from smc.schedule.rows import Clocks, Rows, in_radians
from smc.schedule.rules import FIRST_SENSOR, LINEAR, TRANSITION, Rules
from smc.series_columns import warn_of_tracks


class FrameRows(Rows):
    """One row for each row of each frame, in time order, with ties in the order of the frames.

    A frame that is a look-up table adds no rows, unless it is all that there is. Without `observed`, as in a forecast,
    the frames need not have the sensors' columns, and every reading is missing.

    Attributes
    ----------
    index : pandas.Index
    sources : array
        For each row, the place of its frame.
    """

    def __init__(self, frames: Sequence[pd.DataFrame], rules: Rules, *, observed: bool) -> None:
        self._frames = frames
        self.observed = observed
        self._covariates: dict[Hashable, Column] = {}
        self._places = [place for place, frame in enumerate(frames) if not rules.is_table(frame.columns)]
        self._places = self._places or list(range(len(frames)))
        if not any(len(frames[place]) for place in self._places):
            raise DataError("The data have no rows, apart from those of a look-up table.")
        if len(frames) > 1:
            _require_comparable([frame for frame in frames if len(frame)])
        tables = (frame for place, frame in enumerate(frames) if place not in self._places and len(frame))
        self.tables = [FrameRows([table], rules, observed=False) for table in tables]
        if len(self._places) == 1:
            self._take_one(frames[self._places[0]], rules.by_row)
        else:
            self._merge()
        require_rows(len(self), 3 * len(rules.columns))
        self.readings = np.full((len(rules.columns), len(self)), np.nan)
        if observed:
            for cells, name in zip(self.readings, rules.columns, strict=False):
                source = self._frame_with(name)
                cells[self.sources == source if self.is_merged else ...] = read_numbers(frames[source], name)
        in_radians(self.readings, rules)
        for name in filter(self._exists, rules.covariates):
            self._frame_with(name)  # This refuses a covariate that is in several frames.

    @property
    def is_merged(self) -> bool:
        return len(self._places) > 1

    def label(self, row: int) -> str:
        if not self.is_merged:
            return row_label(self.index, row)
        source = self.sources[row]
        position = int(np.sum(self.sources[:row] == source))
        return f"{row_label(self._frames[source].index, position)} of frame {source}"

    def has(self, name: Hashable) -> np.ndarray:
        return np.array([name in frame.columns for frame in self._frames])[self.sources]

    def cells(self, name: Hashable) -> Column:
        source = self._frame_with(name)
        if source not in self._places:
            raise DataError(
                f"Column {name!r} is in frame {source}, which is taken for a look-up table, since all else that the "
                f"model reads there is linear. List it as {LINEAR!r} too, or move it to another frame."
            )
        own = read_column(self._frames[source], name)
        if not self.is_merged:
            return own
        is_own = self.sources == source
        return _take(own, np.where(is_own, np.cumsum(is_own) - 1, -1))

    def covariate(self, name: Hashable) -> Column:
        if name not in self._covariates:
            column = self.cells(name)
            if self.is_merged:  # other frames' rows see the next row of the column's own frame, or one of their time
                is_own = self.has(name)
                ticks = self.times.ticks
                following = np.append(np.flatnonzero(is_own), -1)[np.searchsorted(ticks[is_own], ticks)]
                column = _take(column, np.where(is_own, np.arange(len(self)), following))
            self._covariates[name] = column
        return self._covariates[name]

    def clocks(self, rules: Rules) -> Clocks:
        present = np.ones((FIRST_SENSOR + len(rules.sensors), len(self)), bool)
        in_parts = np.zeros((len(rules.sensors), len(self)), bool)
        if self.is_merged:
            present[TRANSITION] = np.isin(self.sources, self._frames_of_moves(rules))
            for place, sensor in enumerate(rules.sensors):
                sources = self._frames_with(sensor.columns)
                present[FIRST_SENSOR + place] = np.isin(self.sources, sources or self._reporting_frames(rules))
                in_parts[place] = present[FIRST_SENSOR + place] & (len(sources) > 1)
        return Clocks(present, in_parts)

    def foreign_columns(self, rules: Rules) -> list[Hashable]:
        if not self.is_merged or rules.dependencies.divisible:
            return []
        deciding = {None, *(rules.covariates.get(name) for name in rules.move_columns or rules.covariates)} - {LINEAR}
        others = (self._frames[place] for place in self._places if place not in self._frames_of_moves(rules))
        return [name for frame in others for name in frame.columns if rules.covariates.get(name) in deciding]

    def review_labels(self, read: Container[Hashable]) -> None:
        """Warn if a column that the model has not `read` seems to name several tracks."""
        frame = self._frames[self._places[0]]
        if self.is_merged or not self.observed or frame.shape[1] <= len(self.readings) or frame.columns.nlevels > 1:
            return
        is_unused = [name not in read and dtype.kind != "f" for name, dtype in frame.dtypes.items()]
        if any(is_unused):
            warn_of_tracks(frame.loc[:, is_unused], pd.DataFrame(self.readings.T), is_strict=True)

    def require_columns(self, names: Sequence[Hashable]) -> None:
        """Raise `NoColumnError` for the first of some names that no frame has."""
        for name in names:
            if not self._exists(name):
                self.cells(name)

    def _take_one(self, frame: pd.DataFrame, by_row: bool) -> None:
        time_column = date_column(frame)
        self.index = frame.index
        self.sources = np.full(len(frame), self._places[0])
        self.times = read_times(frame.index, by_row, time_column, frame)
        if time_column is not None:
            advice = f"{advise_set_index(time_column)} If not, name the index."
            self.time_error = DataError(f"The model reads time, but the data have a default index. {advice}")

    def _merge(self) -> None:
        frames = [self._frames[place] for place in self._places]
        indexes: list[pd.Index] = [as_times(frame.index) for frame in frames if len(frame)]
        zone = getattr(indexes[0], "tz", None)
        joined = indexes[0].append([index if zone is None else index.tz_convert(zone) for index in indexes[1:]])
        sources = np.repeat(self._places, [len(frame) for frame in frames])
        if joined.dtype.kind == "f":
            joined = pd.Index(_tied_by_rounding(joined.to_numpy(), sources))
        order = joined.argsort(kind="stable")
        self.index = joined.take(order).rename(_index_name(frames))
        self.sources = sources[order]
        self.times = read_times(self.index)

    def _exists(self, name: Hashable) -> bool:
        return any(name in frame.columns for frame in self._frames)

    def _frame_with(self, name: Hashable) -> int:
        """Return the place of the one frame that has a column."""
        if len(self._frames) == 1:  # `read_column` reports a column that a lone frame lacks.
            return 0
        sources = [place for place, frame in enumerate(self._frames) if name in frame.columns]
        if not sources:
            known = [column for frame in self._frames for column in frame.columns]
            raise NoColumnError(f"None of the frames has a column {name!r}. {suggest(name, known)}", name)
        if len(sources) > 1:
            raise DataError(
                f"The model reads column {name!r}, which is in frames {sources}. Rename it in all but one, and give "
                "each its own sensor; or, if they come from one source, join them with pd.concat."
            )
        return sources[0]

    def _frames_with(self, names: Sequence[Hashable]) -> list[int]:
        return sorted({self._frame_with(name) for name in names if self._exists(name)})

    def _reporting_frames(self, rules: Rules) -> list[int]:
        """Return where a sensor with no frame of its own reports, in a forecast: not where a covariate only changes."""
        columns = {place: set(self._frames[place].columns) for place in self._places}
        return [place for place, own in columns.items() if not own or own - rules.covariates.keys()] or self._places

    def _frames_of_moves(self, rules: Rules) -> list[int]:
        sources = self._frames_with(rules.move_columns)
        if len(sources) > 1 and not rules.dependencies.divisible:
            raise ModelError(
                f"The transition cannot be cut in two, so it moves on one frame, but it reads the columns "
                f"{rules.move_columns}, from the frames {sources}. Put those in one frame."
            )
        return sources or self._places[:1]


def _tied_by_rounding(times: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return the times, with those of two frames made equal where only rounding parts them, as 0.3 and 3 * 0.1."""
    order = np.argsort(times, kind="stable")
    distinct, firsts, places = np.unique(times[order], return_index=True, return_inverse=True)
    gaps = np.diff(distinct)
    if not len(gaps):
        return times
    own_gaps = np.diff(times)[np.diff(sources) == 0]
    tolerance = np.maximum(2 * np.abs(np.spacing(distinct[1:])), 1e-9 * own_gaps[own_gaps > 0].min(initial=gaps.max()))
    is_tied = (gaps <= tolerance) & (np.diff(sources[order][firsts]) != 0)
    earliest = np.maximum.accumulate(np.where(np.append(False, is_tied), 0, np.arange(len(distinct))))
    tied = np.empty_like(times)
    tied[order] = distinct[earliest][places]
    return tied


def _take(column: Column, places: np.ndarray) -> Column:
    """Return some cells of a column. A place of -1 gives a missing one."""
    values = np.concatenate([column.values, np.zeros(1, column.values.dtype)])
    return Column(values[places], np.append(column.missing, True)[places])


def _index_name(frames: Sequence[pd.DataFrame]) -> Hashable:
    return next((frame.index.name for frame in frames if len(frame) and frame.index.name is not None), None)


def _require_comparable(frames: Sequence[pd.DataFrame]) -> None:
    name = _index_name(frames)
    for frame in frames:
        unset = frame.index.name is None and frame.index.dtype.kind == "i" and name in frame.columns
        time_column = name if unset else date_column(frame)
        if time_column is not None:
            raise DataError(
                f"Frames are merged by their index. If {time_column!r} is the time, use set_index({time_column!r})."
            )
        read_times(frame.index, frame=frame)
    kinds = [PLURALS[kind_of_times(as_times(frame.index))] for frame in frames]
    if len(set(kinds)) > 1:
        raise DataError(
            f"The frames' times cannot be compared: they are {', and '.join(kinds)}. Convert them to one kind."
        )
