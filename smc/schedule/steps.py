"""The events at which one part of a model is called, and the values that it reads at each."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from smc.errors import DataError
from smc.memory import require_memory
from smc.schedule.cells import Column, cell_key
from smc.schedule.rules import EVERY_ROW, HOLD
from smc.schedule.timeline import Timeline
from smc.tracing.graph import PARAMETER

# What a model may read at a step: (TIME, "dt"), (TIME, "t"), (COVARIATE, column) or (READING, column).
# A model that is rebuilt from static parameters reads them by (PARAMETER, its place in `Timeline.parameters`).
# A part that calls several components reads for the others by (PEER, (its place among the peers, key)).
# A state that a component may not read is withheld as (STATE, its name).
Key: TypeAlias = tuple[str, Any]
TIME, COVARIATE, READING, PEER, STATE = "time", "covariate", "reading", "peer", "state"
WHOLE_ROW = "whole row"  # This is no value. By (WHOLE_ROW, its name), a component reports a motion that ignores dt.
DT: Key = (TIME, "dt")
NOW: Key = (TIME, "t")
Members: TypeAlias = int | slice
_ALL = slice(None)
_MOST_PLACEHOLDERS = 8
_BYTES_FOR_A_MOVE = 200  # with the tables of calls and inputs that an algorithm makes of it


class Replay(NamedTuple):
    """Where some steps are called, if not in their own rows and places. They still read the values of their own.

    A call with a slot, from zero up, is given the schedule's window as the stage's last call with that slot left it.
    """

    rows: np.ndarray
    places: np.ndarray
    slots: np.ndarray


@dataclass(frozen=True)
class Steps:
    """The calls of one part of a model. A `member` is the index of one call among them.

    Attributes
    ----------
    clock : int
        The clock whose gaps the part reads as ``step.dt``.
    rows, places : array
        The row of each call, and what orders the calls within a row.
    counts, to_come : array
        How many sub-steps share each call's gap, and how many of those follow it.
    are_moves, are_folded : bool
        A folded move is the first of its gap, and stands for all of them. That holds unless they `vary_within_gaps`.
    partial : bool
        Whether some of a sensor's cells are missing at these steps.
    withheld : mapping
        What the schedule assumed that the part does not read, each with the reason why it may not.
    read, real : set
        The keys that the part has read so far, and those that it cannot be given as symbols. All the steps that are
        taken from these share the two sets.
    peers : tuple of Steps
        The steps of other components that the part calls, one to each of these.
    replay : Replay, optional
    """

    timeline: Timeline
    clock: int
    rows: np.ndarray
    places: np.ndarray
    counts: np.ndarray
    to_come: np.ndarray
    are_moves: bool = False
    partial: bool = False
    withheld: Mapping[Key, str] = field(default_factory=dict)
    read: set[Key] = field(default_factory=set)
    real: set[Key] = field(default_factory=set)
    peers: tuple[Steps, ...] = ()
    replay: Replay | None = None
    are_folded: bool = False

    @classmethod
    def at_rows(cls, timeline: Timeline, chosen: np.ndarray, place: int, clock: int = EVERY_ROW) -> Steps:
        """Return one call in each chosen row."""
        rows = np.flatnonzero(chosen)
        places, counts, to_come = (np.full(len(rows), value) for value in (place, 1, 0))
        return cls(timeline, clock, rows, places, counts, to_come)

    @classmethod
    def of_moves(cls, timeline: Timeline, withheld: Mapping[Key, str]) -> Steps:
        """Return one call for each sub-step."""
        counts = timeline.events.n_sub_steps
        n_moves = int(counts.sum())
        require_memory(_BYTES_FOR_A_MOVE * n_moves, f"{n_moves:,} sub-steps", "Raise max_dt, or use fewer rows.")
        rows = np.repeat(np.arange(len(counts)), counts)
        to_come = np.cumsum(counts)[rows] - np.arange(len(rows)) - 1
        places = counts[rows] - to_come
        clock = timeline.rules.move_clock
        return cls(timeline, clock, rows, places, counts[rows], to_come, are_moves=True, withheld=withheld)

    @classmethod
    def of_gaps(cls, timeline: Timeline, withheld: Mapping[Key, str]) -> Steps:
        """Return one folded call for each gap, however many sub-steps it has."""
        first = cls.at_rows(timeline, timeline.events.n_sub_steps > 0, 1, timeline.rules.move_clock)
        counts = timeline.events.n_sub_steps[first.rows]
        return replace(first, counts=counts, to_come=counts - 1, are_moves=True, withheld=withheld, are_folded=True)

    @property
    def repeats(self) -> np.ndarray | int:
        """How many times each call is made, in consecutive places."""
        return self.counts if self.are_folded else 1

    @property
    def vary_within_gaps(self) -> bool:
        """Whether the part has read a value that may differ between the sub-steps of one gap."""
        curves = self.timeline.events.curves
        return NOW in self.read or any(kind == COVARIATE and name in curves for kind, name in self.read)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def called_rows(self) -> np.ndarray:
        return self.rows if self.replay is None else self.replay.rows

    @property
    def called_places(self) -> np.ndarray:
        return self.places if self.replay is None else self.replay.places

    def take(self, members: np.ndarray) -> Steps:
        """Return some of the steps. `members` must be distinct and in order."""
        if len(members) == len(self):
            return self
        chosen = {name: getattr(self, name)[members] for name in ("rows", "places", "counts", "to_come")}
        replay = None if self.replay is None else Replay(*(array[members] for array in self.replay))
        return replace(self, **chosen, replay=replay, peers=tuple(peer.take(members) for peer in self.peers))

    def label(self, member: int) -> str:
        return self.timeline.label(self.rows[member])

    def values(self, key: Key, members: Members = _ALL) -> Any:
        """Return what the model gets for `key` at some of the steps.

        A missing covariate is an error, except beside a missing reading, to which it may belong. There it gets a
        placeholder, and `evaluate` makes sure that the observed cells do not depend on it.
        """
        if key[0] == PEER:
            return self.peers[key[1][0]].values(key[1][1], members)
        values, missing = self.column(key, members)
        self.read.add(key)
        if missing is False or not missing.any():
            return values
        if not self.partial:
            raise self.missing_error(key, np.ravel(self.rows[members])[np.argmax(missing)])
        placeholder = self.placeholders(key)[0]
        if isinstance(members, slice):
            return np.where(missing, _boxed(placeholder, values.dtype), values)
        return placeholder

    def column(self, key: Key, members: Members = _ALL) -> tuple[Any, Any]:
        """Return the values of a key as the data give them, and where they are missing; that is False if nowhere."""
        kind, name = key
        timeline = self.timeline
        rows = members if self._is_whole else self.rows[members]
        if kind == READING:
            return timeline.readings(name)[rows], False
        if kind == TIME:
            if timeline.events.time_error is not None:
                raise timeline.events.time_error
            dt = timeline.events.gaps[self.clock, rows]
            if not self._has_sub_steps:
                return dt if key == DT else timeline.events.t[rows], False
            dt = dt / self.counts[members]
            return dt if key == DT else timeline.events.t[rows] - self.to_come[members] * dt, False
        if kind == PEER:
            return self.peers[name[0]].column(name[1], members)
        if kind == PARAMETER:
            return np.broadcast_to(timeline.parameters[self.parameter_places(key)], len(self))[members], False
        if (curve := timeline.events.curves.get(name)) is None:
            values, missing = timeline.rows.covariate(name)
            return values[rows], missing[rows]
        if self.are_moves:
            return curve.in_moves(rows, (self.places[members] - 1) / self.counts[members])
        return curve.at_rows(rows)

    def parameter_places(self, key: Key) -> Any:
        """Return where a parameter lies among the timeline's: one place, or one for each step."""
        if not isinstance(key[1], tuple):
            return key[1]
        first, stride = key[1]
        return first + stride * self.timeline.series[self.rows]

    def placeholders(self, key: Key) -> list[Any]:
        """Return different values to try for a missing covariate, from the column itself where it has them."""
        if key not in self._placeholders or self.timeline.reusable:
            self._placeholders[key] = _some_values(self.timeline.covariate(key[1]))
        return self._placeholders[key]

    def missing_error(self, key: Key, row: int) -> DataError:
        rule = self.timeline.rules.covariates.get(key[1])
        if rule is None:
            advice = (
                "Fill it in, or add a later row to its frame if it has its own. It is never interpolated unasked: for "
                f"that, give the model covariates={{{key[1]!r}: 'hold'}} or 'linear'."
            )
        elif rule == HOLD:
            advice = "A held value counts from its own row on, so give one no later than the start of that move or row."
        else:
            advice = "It is interpolated, and never extrapolated, so give it a value on each side of every such time."
        return DataError(
            f"Column {key[1]!r} is missing in {self.timeline.label(row)}, where the model needs it. {advice}"
        )

    def groups(self, keys: Collection[Key]) -> tuple[np.ndarray, np.ndarray]:
        """Group the steps by the values of some keys, and return each group's first step and each step's group."""
        groups = np.zeros(len(self), np.int64)
        if not keys or len(self) == 1:
            return groups[:1], groups
        for key in keys:
            values, missing = self.column(key)
            if values.dtype == object:
                values = np.fromiter(map(cell_key, values), object, len(values))
            codes = np.where(missing, -2, pd.factorize(values)[0]) + 2
            groups = pd.factorize(groups * (codes.max() + 1) + codes)[0]
        return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1)), groups

    def real_keys(self) -> set[Key]:
        """Return the keys that must be given as real values, those of the peers included."""
        theirs = ((PEER, (place, key)) for place, peer in enumerate(self.peers) for key in peer.real_keys())
        return self.real.union(theirs)

    def keep_real(self, key: Key) -> None:
        """Note that a key must be given as a real value, for every part that is derived from this one too."""
        if key[0] == PEER:
            self.peers[key[1][0]].keep_real(key[1][1])
        else:
            self.real.add(key)

    def require_together(self, columns: Sequence[Hashable]) -> None:
        """Refuse readings of one time that have a joint distribution, but would be weighed in different rows."""
        timeline = self.timeline
        if timeline.events.weighed_apart is None:
            return
        seen = timeline.seen(columns).any(axis=0)
        apart = seen & timeline.events.weighed_apart[timeline.places(columns)].any(axis=0)
        if apart.any():
            earlier = np.flatnonzero(seen[: apart.argmax()])
            raise DataError(
                f"The columns {list(columns)} have one joint distribution, but their readings at "
                f"{timeline.label(earlier[-1] if len(earlier) else 0)} come in different frames or rows. Join those, "
                "with pd.concat(axis=1); or, if the noises are independent, give each column its own sensor."
            )

    @functools.cached_property
    def _has_sub_steps(self) -> bool:
        return bool(np.any(self.counts > 1))

    @functools.cached_property
    def _is_whole(self) -> bool:
        """Whether there is one step to each row, so that the timeline's arrays need no gathering."""
        return len(self) == len(self.timeline) and not self._has_sub_steps

    @functools.cached_property
    def _placeholders(self) -> dict[Key, list[Any]]:
        return {}


def _boxed(value: Any, dtype: np.dtype) -> np.ndarray:
    """Return an array of one item, which may itself be an array."""
    return np.fromiter([value], dtype, 1)


def _some_values(column: Column) -> list[Any]:
    """Return a column's first value, and others from all over its range. If it has under two, the rest are made up."""
    present = column.values[~column.missing]
    first = present[0] if len(present) else np.float64(1.0)
    distinct: Any = np.unique(present) if present.dtype != object else [*{cell_key(c): c for c in present}.values()]
    if len(distinct) > 1:
        places = np.linspace(0, len(distinct) - 1, min(len(distinct), _MOST_PLACEHOLDERS)).round().astype(int)
        return [first, *(distinct[place] for place in places if cell_key(distinct[place]) != cell_key(first))]
    if isinstance(first, float | np.ndarray):
        return [first, first / 2 + 0.5 * (first == 0)]
    return [first, None if column.values.dtype == object else int(not first)]
