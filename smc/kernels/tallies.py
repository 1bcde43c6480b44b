"""Adds up the particles' weights by their value, for the states that are small whole numbers."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, entry, floats, integers, routine
from smc.kernels.intrinsics import at

LEAST, N_VALUES = -8, 72
_MOST_BYTES = 2**30  # Only the pages of the values that occur are ever touched.


class Tallies(NamedTuple):
    """For some `columns`, the weight of each value at each row. A column that has left the range becomes -1."""

    columns: np.ndarray
    table: np.ndarray  # (columns, values, rows)

    @classmethod
    def of(cls, dtypes: list[np.dtype], n_rows: int) -> Tallies:
        """Return empty tallies for each column whose type is not float."""
        columns = [column for column, dtype in enumerate(dtypes) if dtype.kind != "f"]
        columns = columns[: _MOST_BYTES // (8 * N_VALUES * n_rows + 1)]
        return cls(np.array(columns, np.int64), np.zeros((len(columns), N_VALUES, n_rows)))

    def frequencies(self, labels: list[Any], dtypes: list[np.dtype]) -> dict[Any, tuple[np.ndarray, np.ndarray]]:
        """Return for each label the values that occur, and their weights with shape (rows, values)."""
        found = {}
        for column, table in zip(self.columns, self.table, strict=True):
            if column >= 0:
                used = np.flatnonzero(table.any(axis=1))
                found[labels[column]] = (used + LEAST).astype(dtypes[column]), table[used].T
        return found


TALLIES = types.NamedTuple([integers(), floats(3)], Tallies)


@routine
def tally(tallies: Tallies, place: int, row: int, x: Pointer, weights: Pointer, n: int, scale: float) -> None:
    """Add the weights of some particles, times a scale, to the tally at some place."""
    n_rows = tallies.table.shape[2]
    out = at(tallies.table, place * N_VALUES * n_rows + row)
    for i in range(n):
        if LEAST <= x[i] < LEAST + N_VALUES and x[i] == math.floor(x[i]):
            out[(int(x[i]) - LEAST) * n_rows] += weights[i] * scale
        elif weights[i] * scale > 0.0:
            tallies.columns[place] = -1
            return


@entry(TALLIES, types.int64, floats(3), floats(2))
def tally_rows(tallies: Tallies, first_row: int, particles: np.ndarray, weights: np.ndarray) -> None:
    """Tally some rows from `first_row` on. `particles` has shape (rows, columns, n)."""
    for t in range(len(particles)):
        for place in range(len(tallies.columns)):
            if tallies.columns[place] >= 0:
                x = at(particles[t, tallies.columns[place]], 0)
                tally(tallies, place, first_row + t, x, at(weights[t], 0), weights.shape[1], 1.0)
