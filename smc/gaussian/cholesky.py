"""A factor's covariance, and the Cholesky factor of that. Matrices are stored by columns, with room for whole lanes.

BLAS and LAPACK spend more time in setting up a matrix of some dozens of rows than in working on it. So they get only
the larger ones.
"""

from __future__ import annotations

import math

import numpy as np

from smc.gaussian import blas
from smc.gaussian.rotations import column_of
from smc.kernels.compiler import routine
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, fma, load, spread, store

_FEWEST_ROWS_FOR_BLAS = 160


@routine
def multiply_by_transpose(
    routines: np.ndarray, factor: np.ndarray, n_rows: int, n_columns: int, out: np.ndarray
) -> None:
    """Write the lower triangle of the covariance of a factor's first rows. What lies above it is left undefined."""
    if n_rows >= _FEWEST_ROWS_FOR_BLAS:
        blas.multiply_by_transpose(routines, (at(factor, 0), len(factor)), (at(out, 0), len(out)), n_rows, n_columns)
        return
    for j in range(0, n_rows, 4):
        for i in range(j, n_rows, LANES):
            first = second = third = fourth = spread(0.0)
            for c in range(n_columns):
                column = column_of(factor, c)
                entries = load(column, i)
                first = fma(entries, column[j], first)
                second = fma(entries, column[j + 1], second)
                third = fma(entries, column[j + 2], third)
                fourth = fma(entries, column[j + 3], fourth)
            store(column_of(out, j), i, first)
            store(column_of(out, j + 1), i, second)
            store(column_of(out, j + 2), i, third)
            store(column_of(out, j + 3), i, fourth)


@routine
def cholesky(routines: np.ndarray, matrix: np.ndarray, n: int) -> bool:
    """Overwrite the lower triangle of a matrix with its Cholesky factor. Returns whether it is positive definite."""
    if n >= _FEWEST_ROWS_FOR_BLAS:
        return blas.cholesky(routines, (at(matrix, 0), len(matrix)), n)
    for j in range(n):
        column = column_of(matrix, j)
        for i in range(j, n, LANES):
            rest = load(column, i)
            for earlier in range(j):
                rest = fma(load(column_of(matrix, earlier), i), -column_of(matrix, earlier)[j], rest)
            store(column, i, rest)
        if not column[j] > 0.0:
            return False
        scale = 1 / math.sqrt(column[j])
        for i in range(j, n, LANES):
            store(column, i, load(column, i) * scale)
    return True
