"""Givens rotations of a factor's columns, which leave its covariance as it is.

No variance is ever subtracted from another. So singular noise, exact sensors and vague starts need no special care, as
long as a sum that has cancelled down to rounding is taken to be exactly zero.
"""

from __future__ import annotations

import math

import numpy as np

from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, Floats, flags_of, fma, load, load_up_to, select, spread, store, store_up_to

CANCELLED = 1e-13  # A sum this much smaller than its terms is rounding.
_UNDERFLOW = 2.0**-1022  # Entries that decay stop here, because subnormal arithmetic is slow.


@inlined
def column_of(matrix: np.ndarray, column: int) -> Pointer:
    """Return a pointer to a column of a matrix that is stored by columns."""
    return at(matrix, column * matrix.shape[0])


@inlined
def copy(target: Pointer, source: Pointer, n: int) -> None:
    """Copy exactly `n` numbers. The target may overlap the source, if it comes first."""
    if n < LANES:
        store_up_to(target, 0, n, load_up_to(source, 0, n, 0.0))
        return
    last = load(source, n - LANES)  # Some numbers are copied twice, since a masked store is slow.
    for i in range(0, n - LANES, LANES):
        store(target, i, load(source, i))
    store(target, n - LANES, last)


@inlined
def clear(column: Pointer, n: int) -> None:
    """Zero the first `n` numbers of a column, and perhaps some of the next fifteen."""
    for i in range(0, n, LANES):
        store(column, i, spread(0.0))


@routine
def sum_squares(matrix: np.ndarray, n_rows: int, n_columns: int, out: Pointer) -> None:
    """Write the sum of the squares in each row of a factor, which is that row's variance."""
    clear(out, n_rows)
    for j in range(n_columns):
        for i in range(0, n_rows, LANES):
            entries = load(column_of(matrix, j), i)
            store(out, i, fma(entries, entries, load(out, i)))


@inlined
def significant(total: Floats, size: Floats) -> Floats:
    """Return a sum, or exactly zero if its terms, whose sizes add up to `size`, have cancelled down to rounding."""
    return select(abs(total) < size * CANCELLED + _UNDERFLOW, 0.0, total)


@inlined
def significant_sum(a: Floats, b: Floats) -> Floats:
    return significant(a + b, abs(a) + abs(b))


@inlined
def givens(p: float, q: float) -> tuple[float, float, float]:
    """Return the length of (p, q), without overflow or underflow, and the cosine and the sine of its angle."""
    length = math.sqrt(p * p + q * q)
    if not 1e-150 < length < 1e150:
        length = math.hypot(p, q)
    return length, p / length, q / length


@routine
def gather(matrix: np.ndarray, row: int, into: int, first: int, stop: int, top: int, bottom: int) -> None:
    """Rotate the columns from `first` to `stop` with the column `into`, until `row` is zero in all of them.

    Only the rows from `top` to `bottom` need to be rotated. The last column goes first, which keeps a triangle one.
    """
    target, length = column_of(matrix, into), matrix[row, into]
    for column in range(stop - 1, first - 1, -1):
        if matrix[row, column] != 0.0:
            length, cos, sin = givens(length, matrix[row, column])
            source = column_of(matrix, column)
            for i in range(top - top % LANES, bottom, LANES):
                a, b = load(target, i), load(source, i)
                store(target, i, significant_sum(a * cos, b * sin))
                store(source, i, significant_sum(b * cos, a * -sin))
            matrix[row, column] = 0.0
    matrix[row, into] = length


@routine
def is_lower_triangular(matrix: np.ndarray, n_columns: int) -> bool:
    for j in range(n_columns):
        for i in range(0, j, LANES):
            if flags_of(load_up_to(column_of(matrix, j), i, j, 0.0) != 0.0):
                return False
    return True


@routine
def triangularise(matrix: np.ndarray, n_triangular: int, n_rows: int, n_columns: int) -> None:
    """Make the first `n_triangular` of a matrix's `n_rows` rows lower triangular."""
    if n_columns <= n_rows and is_lower_triangular(matrix, n_columns):
        return
    for row in range(min(n_triangular, n_columns)):
        gather(matrix, row, row, row + 1, n_columns, row, n_rows)
