"""The data as a model sees them: a timeline of rows, and the steps at which each of its parts is called."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from smc.data.clock import Clock, read_clock
from smc.data.frames import Column, date_column, read_column, read_numbers, row_label
from smc.errors import DataError
from smc.tracing.graph import PARAMETER

# What a model may read at a step: (TIME, "dt"), (TIME, "t"), (COVARIATE, column) or (READING, column).
# A model that is rebuilt from static parameters reads them by (PARAMETER, its place in `Timeline.parameters`).
# A part that calls several components reads for the others by (PEER, (its place among the peers, key)).
Key: TypeAlias = tuple[str, Any]
TIME, COVARIATE, READING, PEER = "time", "covariate", "reading", "peer"
DT: Key = (TIME, "dt")


class Timeline:
    """A frame with its clock. Covariates are parsed when the model first reads them.

    `past` is the index of the rows that came before, if there were any.
    """

    reusable = False  # whether its values will be replaced, so that no trace may take one for a constant
    degrees: Sequence[Hashable] = ()
    parameters = np.zeros(0)

    def __init__(
        self, frame: pd.DataFrame, observed: Sequence[Hashable], time_unit: Any, t0: Any, past: pd.Index | None = None
    ) -> None:
        self.index = frame.index
        whole, first = (frame.index, 0) if past is None else (past.append(frame.index), len(past))
        self.so_far = whole
        dt, t, rounding, unreadable = read_clock(whole, time_unit, t0, date_column(frame))
        self.clock = Clock(dt[first:], t[first:], np.broadcast_to(rounding, len(whole))[first:], unreadable)
        self.readings = {name: read_numbers(frame, name) for name in observed}
        self._frame = frame
        self._covariates: dict[Hashable, Column] = {}

    def __len__(self) -> int:
        return len(self.index)

    def label(self, row: int) -> str:
        return row_label(self.index, row)

    def covariate(self, name: Hashable) -> Column:
        if name not in self._covariates:
            self._covariates[name] = read_column(self._frame, name)
        return self._covariates[name]

    def take_as_degrees(self, columns: Sequence[Hashable]) -> None:
        """Turn some readings into radians."""
        self.degrees = columns
        self.readings.update({name: np.radians(self.readings[name]) for name in columns})

    def log_units(self) -> Any:
        """What each row adds to a log-likelihood, to make it that of the readings in their own units."""
        return math.log(math.pi / 180) * self.seen(self.degrees).sum(axis=0) if self.degrees else 0.0

    def seen(self, columns: Iterable[Hashable]) -> Any:
        """Which cells hold a reading, with shape (columns, rows)."""
        return np.array([~np.isnan(self.readings[name]) for name in columns])


@dataclass(frozen=True)
class Steps:
    """The calls of one part of a model. `places` orders them within a row, and `read` collects what it has read."""

    timeline: Timeline
    clock: Clock
    rows: np.ndarray
    places: np.ndarray
    counts: np.ndarray  # of the sub-steps that share each one's gap
    to_come: np.ndarray  # how many of those follow it
    read: set[Key] = field(default_factory=set)
    stand_ins: dict[Key, Any] = field(default_factory=dict)  # for missing covariates that are read but not needed
    peers: tuple[Steps, ...] = ()  # the steps of other components, one to each of these

    @classmethod
    def at_rows(cls, timeline: Timeline, chosen: np.ndarray, place: int, clock: Clock | None = None) -> Steps:
        """One call in each chosen row."""
        rows = np.flatnonzero(chosen)
        places, counts, to_come = (np.full(len(rows), value) for value in (place, 1, 0))
        return cls(timeline, clock or timeline.clock, rows, places, counts, to_come)

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def _is_whole(self) -> bool:
        """Whether there is one step to each row, so that the timeline's arrays need no gathering."""
        return np.array_equal(self.rows, np.arange(len(self.timeline))) and bool(np.all(self.counts == 1))

    def take(self, members: np.ndarray) -> Steps:
        if len(members) == len(self):
            return self
        chosen = {name: getattr(self, name)[members] for name in ("rows", "places", "counts", "to_come")}
        return replace(self, **chosen, peers=tuple(peer.take(members) for peer in self.peers))

    def label(self, member: int) -> str:
        return self.timeline.label(self.rows[member])

    def values(self, key: Key, members: int | slice = slice(None)) -> Any:
        """What the model gets for `key` at some of the steps."""
        if key[0] == PEER:
            return self.peers[key[1][0]].values(key[1][1], members)
        if self._is_whole and members == slice(None) and key[0] == READING:
            return self.timeline.readings[key[1]]
        if self._is_whole and members == slice(None) and key == DT and self.clock.unreadable is None:
            self.read.add(key)
            return self.clock.dt
        values, missing = self._column(key, members)
        self.read.add(key)
        if missing is not False and missing.any():
            if key not in self.stand_ins:
                raise self.missing_error(key, np.ravel(self.rows[members])[np.argmax(missing)])
            return np.where(missing, self.stand_ins[key], values)[()]
        return values

    def missing_error(self, key: Key, row: int) -> DataError:
        return DataError(
            f"Column {key[1]!r} is missing in {self.timeline.label(row)}, where the model needs it. "
            "Fill it in, with data.ffill() for instance, or add a later row to its frame if it has its own: covariates "
            "are never interpolated unasked."
        )

    def groups(self, keys: Collection[Key]) -> tuple[np.ndarray, np.ndarray]:
        """Number the distinct values of some keys. Returns each group's first step, and each step's group."""
        groups = np.zeros(len(self), np.int64)
        if not keys:
            return groups[:1], groups
        for key in keys:
            values, missing = self._column(key, slice(None))
            codes = np.where(missing, -2, pd.factorize(values)[0]) + 2
            groups = pd.factorize(groups * (codes.max() + 1) + codes)[0]
        return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1)), groups

    def _column(self, key: Key, members: int | slice) -> tuple[Any, Any]:
        kind, name = key
        if kind == PEER:
            return self.peers[name[0]]._column(name[1], members)
        if kind == TIME:
            if self.clock.unreadable is not None:
                raise self.clock.unreadable
            dt = self.clock.dt[self.rows[members]] / self.counts[members]
            return (dt if key == DT else self.clock.t[self.rows[members]] - self.to_come[members] * dt), False
        if kind == PARAMETER:
            return np.broadcast_to(self.timeline.parameters[name], len(self))[members], False
        if kind == READING:
            return self.timeline.readings[name][self.rows[members]], False
        values, missing = self.timeline.covariate(name)
        return values[self.rows[members]], missing[self.rows[members]]
