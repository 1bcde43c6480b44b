"""Several series, each scheduled from its own start, and laid end to end as one timeline."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smc.schedule.cells import Column
from smc.schedule.covariates import Curve
from smc.schedule.rows import Clocks, Rows
from smc.schedule.rules import Rules
from smc.schedule.scheduler import Events
from smc.schedule.timeline import Timeline


class SeriesTimeline(Timeline):
    """The rows of the timelines of some named series, in turn. A model starts afresh in each of the `first_rows`."""

    def __init__(self, by: Hashable, pieces: Mapping[Hashable, Timeline]) -> None:
        self.pieces = list(pieces.values())
        lengths = [len(piece) for piece in self.pieces]
        self.first_rows = np.cumsum([0, *lengths[:-1]])
        self._series = np.repeat(np.arange(len(lengths)), lengths)
        events = [piece.events for piece in self.pieces]
        curves = {name: _SeriesCurve(self, [own.curves[name] for own in events]) for name in events[0].curves}
        errors = (own.time_error for own in events if own.time_error is not None)
        fields: dict[str, Any] = {"curves": curves, "time_error": next(errors, None)}
        for name in Events._fields:
            if name not in fields:
                fields[name] = _side_by_side([getattr(own, name) for own in events], lengths)
        rows = SeriesRows(by, {name: piece.rows for name, piece in pieces.items()})
        super().__init__(self.pieces[0].rules, rows, Events(**fields), self.pieces[-1].cursor)

    @property
    def series(self) -> np.ndarray:
        return self._series


class SeriesRows(Rows):
    """The rows of some named series, in turn. Unlike those of other `Rows`, their times may go back."""

    def __init__(self, by: Hashable, pieces: Mapping[Hashable, Any]) -> None:
        self._by = by
        self._names, self._pieces = list(pieces), list(pieces.values())
        self._stops = np.cumsum([len(piece) for piece in self._pieces])
        self._covariates: dict[Hashable, Column] = {}
        ticks = np.concatenate([piece.times.ticks for piece in self._pieces])
        self.times = self._pieces[0].times._replace(ticks=ticks)
        self.readings = np.hstack([piece.readings for piece in self._pieces])

    @functools.cached_property
    def index(self) -> pd.Index:
        """Each row's series, and then its time."""
        times = self._pieces[0].index.append([piece.index for piece in self._pieces[1:]])
        names = pd.Index(self._names, tupleize_cols=False).repeat(np.diff(self._stops, prepend=0))
        return pd.MultiIndex.from_arrays([names, times], names=[self._by, times.name])

    def label(self, row: int) -> str:
        place = int(self._stops.searchsorted(row, side="right"))
        piece = self._pieces[place]
        return f"{piece.label(row - self._stops[place] + len(piece))} of the series {self._names[place]!r}"

    def has(self, name: Hashable) -> np.ndarray:
        return np.concatenate([piece.has(name) for piece in self._pieces])

    def cells(self, name: Hashable) -> Column:
        return _in_turn(piece.cells(name) for piece in self._pieces)

    def covariate(self, name: Hashable) -> Column:
        if name not in self._covariates:
            self._covariates[name] = _in_turn(piece.covariate(name) for piece in self._pieces)
        return self._covariates[name]

    def clocks(self, rules: Rules) -> Clocks:
        clocks = [piece.clocks(rules) for piece in self._pieces]
        return Clocks(np.hstack([own.present for own in clocks]), np.hstack([own.in_parts for own in clocks]))

    def foreign_columns(self, rules: Rules) -> list[Hashable]:
        return self._pieces[0].foreign_columns(rules)


class _SeriesCurve:
    """A held or linear covariate, which each series reads from its own `Curve`."""

    def __init__(self, timeline: SeriesTimeline, curves: Sequence[Curve]) -> None:
        self._series, self._first_rows = timeline.series, timeline.first_rows
        self._curves = curves

    def at_rows(self, rows: Any) -> Column:
        return self._read(lambda curve, own, _: curve.at_rows(own), rows, 0.0)

    def in_moves(self, rows: Any, fractions: Any) -> Column:
        return self._read(Curve.in_moves, rows, fractions)

    def _read(self, read: Callable[[Curve, Any, Any], Column], rows: Any, fractions: Any) -> Column:
        rows = np.arange(len(self._series))[rows] if isinstance(rows, slice) else rows
        series = self._series[rows]
        own = rows - self._first_rows[series]
        if not np.ndim(rows):
            return read(self._curves[series], own, fractions)
        cuts = np.flatnonzero(np.diff(series)) + 1
        runs = zip(*(np.split(array, cuts) for array in np.broadcast_arrays(series, own, fractions)), strict=True)
        return _in_turn(read(self._curves[places[0] if len(places) else 0], *rest) for places, *rest in runs)


def _in_turn(columns: Iterable[Column]) -> Column:
    values, missing = zip(*columns, strict=True)
    return Column(np.concatenate(values), np.concatenate(missing))


def _side_by_side(arrays: list[np.ndarray | None], lengths: list[int]) -> np.ndarray | None:
    """Join arrays along their last axis, that of the rows. One that is None is all false."""
    example = next((array for array in arrays if array is not None), None)
    if example is None or not example.size:
        return example
    pairs = zip(arrays, lengths, strict=True)
    return np.concatenate([np.zeros((*example.shape[:-1], n), bool) if own is None else own for own, n in pairs], -1)
