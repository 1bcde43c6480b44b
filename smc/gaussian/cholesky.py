"""Makes a large factor triangular by BLAS and LAPACK: it forms the covariance, and takes its Cholesky factor.

That is several times quicker than rotations, but it squares the condition number. So the result is taken only if each
variable keeps a fair share of its variance, given those before it. Otherwise the factor is left for the rotations.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.gaussian.rotations import clear, column_of
from smc.gaussian.workspace import HAS_MOVED, N_COLUMNS, N_KEPT, Workspace
from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import at, call_address, on_stack

FEWEST_ROWS = 12  # A smaller factor is rotated in less time than the calls would take.
_LEAST_SHARE = 1e-4  # With this share of a variance left, it has lost four of its sixteen digits.
_LEAST_VARIANCE = 1e-280
_LOWER, _NOT_TRANSPOSED = ord("L"), ord("N")
_integers, _letters, _numbers = on_stack(types.int32, 4), on_stack(types.uint8, 2), on_stack(types.float64, 2)


@inlined
def try_cholesky(g: Workspace, readings: Pointer, n_outputs: int) -> None:
    """Triangularise the outputs that have readings, and then the kept rows, if that is both worthwhile and safe.

    The first of those outputs gets the last column, the second the one before it, and so on, as `update` takes them.
    """
    if g.sizes[HAS_MOVED] and g.sizes[N_COLUMNS] > g.sizes[N_KEPT] and g.sizes[N_KEPT] >= FEWEST_ROWS:
        g.sizes[HAS_MOVED] = False
        _try_cholesky(g, readings, n_outputs)


@routine
def _try_cholesky(g: Workspace, readings: Pointer, n_outputs: int) -> None:
    n_kept, n_rows = g.sizes[N_KEPT], g.sizes[N_KEPT] + n_outputs
    covariance, root, order = (
        g.squares[0],
        g.squares[1],
        g.order,
    )  # Each holds a lower triangle by columns: [column, row].
    _multiply_by_transpose(g, n_rows, covariance)

    size = np.int64(0)
    for output in range(n_outputs):
        if not math.isnan(readings[output]):
            order[size] = n_kept + output
            size += 1
    n_observed = size
    for row in range(n_kept):
        if covariance[row, row] != 0.0:
            order[size] = row
            size += 1
    if size > g.sizes[N_COLUMNS]:
        return

    for j in range(size):
        for i in range(j, size):
            root[j, i] = covariance[min(order[i], order[j]), max(order[i], order[j])]
    if not _factorise(g, size, root):
        return
    for j in range(size):
        if not root[j, j] ** 2 >= max(_LEAST_SHARE * covariance[order[j], order[j]], _LEAST_VARIANCE):
            return

    for j in range(size):
        column = column_of(g.factor, size - 1 - j if j < n_observed else j - n_observed)
        clear(column, n_rows)
        for i in range(j, size):
            column[order[i]] = root[j, i]
    g.sizes[N_COLUMNS] = size


@inlined
def _multiply_by_transpose(g: Workspace, n_rows: int, out: np.ndarray) -> None:
    """Call dsyrk on the first rows of the factor. Fortran takes each argument by its address."""
    letters, sizes, weights = _letters(), _integers(), _numbers()
    letters[0], letters[1] = _LOWER, _NOT_TRANSPOSED
    sizes[0], sizes[1], sizes[2], sizes[3] = n_rows, g.sizes[N_COLUMNS], g.factor.shape[0], len(out)
    weights[0], weights[1] = 1.0, 0.0
    shape = letters, at(letters, 1), sizes, at(sizes, 1)
    call_address(g.dsyrk, (*shape, weights, at(g.factor, 0), at(sizes, 2), at(weights, 1), at(out, 0), at(sizes, 3)))


@inlined
def _factorise(g: Workspace, size: int, matrix: np.ndarray) -> bool:
    """Call dpotrf, which overwrites a matrix with its Cholesky factor. Returns whether it is positive definite."""
    letters, sizes = _letters(), _integers()
    letters[0] = _LOWER
    sizes[0], sizes[1] = size, len(matrix)
    call_address(g.dpotrf, (letters, sizes, at(matrix, 0), at(sizes, 1), at(sizes, 2)))
    return sizes[2] == 0
