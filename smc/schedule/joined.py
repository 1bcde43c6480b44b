"""The rows of several updates of a live filter, to be scheduled again as one."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from smc.schedule.cells import Column
from smc.schedule.records import RecordRows, column_of
from smc.schedule.rows import Clocks, Rows
from smc.schedule.rules import Rules


class JoinedRows(Rows):
    """Consecutive `RecordRows`. Each has been scheduled on its own, so none lacks a covariate that it needs."""

    supersede_knots = False

    def __init__(self, pieces: Sequence[RecordRows]) -> None:
        self._pieces = pieces
        self.times = pieces[-1].times._replace(ticks=np.concatenate([piece.times.ticks for piece in pieces]))
        self.readings = np.concatenate([piece.readings for piece in pieces], axis=1)
        self.empty_cells = tuple(piece.empty_cells for piece in pieces)
        self.time_error = pieces[-1].time_error

    def label(self, row: int) -> str:
        labels = ((piece, own) for piece in self._pieces for own in range(len(piece)))
        piece, own = next(itertools.islice(labels, row, None))
        return piece.label(own)

    def has(self, name: Hashable) -> np.ndarray:
        return np.concatenate([piece.has(name) for piece in self._pieces])

    def kinds(self, name: Hashable) -> Hashable:
        return tuple(piece.kinds(name) for piece in self._pieces)

    def cells(self, name: Hashable) -> Column:
        return column_of([record.get(name) for piece in self._pieces for record in piece.records])

    def covariate(self, name: Hashable) -> Column:
        return self.cells(name)

    def clocks(self, rules: Rules) -> Clocks:
        clocks = [piece.clocks(rules) for piece in self._pieces]
        return Clocks(np.hstack([own.present for own in clocks]), np.hstack([own.in_parts for own in clocks]))
