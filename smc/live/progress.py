"""What a live filter knows after some row. It is immutable, so that copying, failing and rewinding need no undoing."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from smc.live.messages import Entry
from smc.live.time_history import TimeHistory
from smc.schedule.cursor import Cursor
from smc.schedule.records import Record
from smc.schedule.rules import EVERY_ROW

RECENT_MOVES = 8  # A calendar's frequency is inferred from so many.


class Rejections(NamedTuple):
    """What the gate has rejected.

    Attributes
    ----------
    total : int
    streaks : tuple of int
        For each sensor, how many of its latest readings in a row.
    n_losses : int
        How many streaks have grown long since the start, or since a reset. `warning` describes the latest.
    """

    total: int
    streaks: tuple[int, ...]
    n_losses: int = 0
    warning: str = ""


class Review(NamedTuple):
    """What a `MeaningReview` remembers of one filter's rows, and the warnings that they have raised."""

    latest: Mapping[Hashable, Any] = {}
    asked: frozenset[Hashable] = frozenset()
    warnings: tuple[str, ...] = ()


class Progress(NamedTuple):
    """All that passes from one row to the next.

    Attributes
    ----------
    belief
        The distribution of the states, in the form that the filter's `Method` keeps.
    ids : tuple of str
        Digests of the ids that have been seen at the latest time.
    recent_moves : tuple
        The ticks of the latest moves, from which a forecast takes its spacing.
    zone : tzinfo or None
        That of the first row. Estimates are dated in it, and a forecast counts days in it.
    """

    belief: Any
    rejections: Rejections
    cursor: Cursor = Cursor()
    log_likelihood: float = 0.0
    ids: tuple[str, ...] = ()
    recent_moves: tuple[float, ...] = ()
    zone: Any = None
    time_history: TimeHistory = TimeHistory()
    review: Review = Review()

    @property
    def tick(self) -> float:
        """The time of the latest row, or minus infinity before the first."""
        return self.cursor.latest[EVERY_ROW] if self.cursor.latest else -math.inf


class Update(NamedTuple):
    """An entry and the progress after it. For a message, `taken` holds its rows less what the gate has rejected."""

    entry: Entry
    progress: Progress
    taken: Sequence[Record] = ()
    log_likelihoods: Sequence[float] = ()
