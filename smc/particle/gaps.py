"""Finds the gaps between readings that take several moves to cross, whether those are sub-steps or empty rows.

A row's place in a gap depends only on the rows before it, so a live filter finds the gaps that a batch run does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smc.kernels.philox import MAX_SUB_STEPS
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule

MOST_PENDING_ROWS = 250  # After so many empty rows, their moves stand, and a new gap begins.
MOST_STEPS = 500  # Of a gap's moves and resets, only the last so many are guided.
_MOST_SLOPES = 400  # With more in a matrix that each particle carries, only the last move is guided.


class GapSteps(NamedTuple):
    """The place of each step of a move or a reset in the gaps that are guided as a whole.

    Attributes
    ----------
    reading_rows : array
        The row whose readings end the step's gap, or -1 if the step is in no such gap.
    positions, lengths : array
        How many steps of its gap come before it, and how many the gap has.
    """

    part: Part
    reading_rows: np.ndarray
    positions: np.ndarray
    lengths: np.ndarray

    @property
    def is_replaced(self) -> np.ndarray:
        """Whether each step is in the reading's own row. In an earlier row, it is first made unguided."""
        return self.reading_rows == self.part.steps.rows


def find_gaps(schedule: Schedule, sensors: Sequence[Part], may_redraw: bool) -> list[GapSteps]:
    """Return the steps of the resets and the moves, if any gap needs more than a guide for its last move."""
    n_sub_steps = schedule.timeline.events.n_sub_steps
    if n_sub_steps.max() <= 1 and not (may_redraw and len(schedule.unweighed)):
        return []
    n_states = len(schedule.layout.labels)
    n_readings = np.zeros(len(n_sub_steps), np.int64)
    for sensor in sensors:
        n_readings[sensor.steps.rows] += len(sensor.component.columns)
    can_guide = (n_readings > 0) & (np.maximum(n_readings, n_states) * n_states <= _MOST_SLOPES)
    can_guide &= n_sub_steps < MAX_SUB_STEPS - 4 * MOST_STEPS  # Each further call needs a place of its own in the row.
    ends = _reading_rows(schedule.weighed, n_sub_steps > 0, may_redraw)
    ends[~can_guide[ends]] = -1
    moves_in_gap = np.bincount(ends + 1, n_sub_steps, len(ends) + 1)[1:]
    is_plain = moves_in_gap == np.minimum(n_sub_steps, 1)
    ends[is_plain[ends]] = -1
    if (ends < 0).all():
        return []

    parts = [part for part in schedule.parts if part.role in ("reset", "move")]
    order, _ = schedule.sequence(parts)
    rows = ends[np.concatenate([part.steps.rows for part in parts])[order]]
    is_move = np.concatenate([np.full(len(part.steps), part.role == "move") for part in parts])[order]
    firsts = np.flatnonzero(np.diff(rows, prepend=-2))
    stops = np.append(firsts[1:], len(rows))
    moves = np.flatnonzero(is_move)  # A gap that is cut short begins with one of these, after all its row's resets.
    starts = np.where(stops - firsts > MOST_STEPS, moves[np.searchsorted(moves, stops - MOST_STEPS)], firsts)
    lengths = np.repeat(stops - starts, stops - firsts)
    positions = np.arange(len(rows)) - np.repeat(starts, stops - firsts)
    table = np.array([np.where(positions < 0, -1, rows), positions, lengths])[:, np.argsort(order)]
    pieces = np.split(table, np.cumsum([len(part.steps) for part in parts])[:-1], axis=1)
    return [GapSteps(part, *piece) for part, piece in zip(parts, pieces, strict=True)]


def _reading_rows(is_weighed: np.ndarray, moves: np.ndarray, may_redraw: bool) -> np.ndarray:
    """Return the row whose readings may guide each row's moves, or -1. A gap opens at an empty row that moves."""
    ends = np.where(is_weighed, np.arange(len(moves)), -1)
    first = None
    for row, (weighs, has_moves) in enumerate(zip(is_weighed.tolist(), moves.tolist(), strict=True)):
        if weighs:
            if first is not None:
                ends[first:row] = row
            first = None
        elif first is None and has_moves and may_redraw:
            first = row
        elif first is not None and row - first + 1 == MOST_PENDING_ROWS:
            first = None
    return ends
