"""The costly parts of a step, done as whole matrices for a large model: the product F L, and its triangular factor.

Both are several times quicker than the careful loops in `step` and `rotations`, but less exact where sums cancel. So
each result is checked, and is left to those loops if it has lost too many digits.
"""

from __future__ import annotations

import math

import numpy as np

from smc.gaussian import blas
from smc.gaussian.cholesky import cholesky, multiply_by_transpose
from smc.gaussian.rotations import clear, column_of, copy, is_lower_triangular, sum_squares
from smc.gaussian.workspace import HAS_MOVED, N_COLUMNS, N_KEPT, N_STATES, Workspace
from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, fma, load, spread, store

# A smaller factor, or a smaller matrix, is dealt with in less time than the calls would take.
FEWEST_ROWS = 12
FEWEST_ENTRIES = 400
_LEAST_SHARE = 1e-4  # With this share of its terms left, a sum has lost four of its sixteen digits.
_LEAST_VARIANCE = 1e-280
_LARGEST_CONDITION = 1e3  # A factor with this condition number gives variances with ten good digits.


@routine
def try_product(g: Workspace, matrix: Pointer, n_outputs: int) -> bool:
    """Write the outputs' rows of the factor, as a matrix times the states' rows. Returns whether none cancelled."""
    d, top, n_columns, stride = g.sizes[N_STATES], g.sizes[N_KEPT], g.sizes[N_COLUMNS], g.factor.shape[0]
    states, outputs = (at(g.factor, 0), stride), (at(g.factor, top), stride)
    if n_columns == d and is_lower_triangular(g.factor, d):
        for j in range(d):
            copy(at(column_of(g.factor, j), top), at(matrix, j * n_outputs), n_outputs)
        blas.multiply_by_triangle(g.blas, outputs, states, n_outputs, d)
    else:
        blas.multiply(g.blas, (matrix, n_outputs), states, outputs, n_outputs, d, n_columns)

    stds = g.variances
    sum_squares(g.factor, top + n_outputs, n_columns, at(stds, 0))
    for i in range(top + n_outputs):
        stds[i] = math.sqrt(stds[i])
    for i in range(0, n_outputs, LANES):
        size = spread(0.0)
        for j in range(d):
            size = fma(abs(load(matrix, j * n_outputs + i)), stds[j], size)
        store(at(g.output_scales, 0), i, size)
    is_accurate = True
    for i in range(n_outputs):
        is_accurate &= stds[top + i] >= _LEAST_SHARE * g.output_scales[i]
    return is_accurate


@inlined
def try_cholesky(g: Workspace, readings: Pointer, n_outputs: int) -> None:
    """Triangularise the outputs that have readings, and then the kept rows, if that is both worthwhile and safe.

    It takes the Cholesky factor of their covariance, if that is well conditioned. `update` takes each reading's
    variable from the end, so the outputs' columns go there, in reverse. With outputs a and b, and states x and y:

        x   * . * *
        y   * * * *
        a   . . . *
        b   . . * *
    """
    if g.sizes[HAS_MOVED] and g.sizes[N_COLUMNS] > g.sizes[N_KEPT] and g.sizes[N_KEPT] >= FEWEST_ROWS:
        g.sizes[HAS_MOVED] = False
        _try_cholesky(g, readings, n_outputs)


@routine
def _try_cholesky(g: Workspace, readings: Pointer, n_outputs: int) -> None:
    covariance, root, order = g.covariance, g.root, g.order
    n_kept = g.sizes[N_KEPT]
    multiply_by_transpose(g.blas, g.factor, n_kept + n_outputs, g.sizes[N_COLUMNS], covariance)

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
    # From this place on, the rows lie side by side, and a column can be copied at once.
    first_in_order = n_observed if size == n_observed + n_kept else size

    for j in range(size):
        if j >= first_in_order:
            copy(at(column_of(root, j), j), at(column_of(covariance, order[j]), order[j]), size - j)
        else:
            for i in range(j, size):
                root[i, j] = covariance[max(order[i], order[j]), min(order[i], order[j])]
    if not cholesky(g.blas, root, size) or not _is_well_conditioned(g, size):
        return

    for j in range(size):
        column = column_of(g.factor, size - 1 - j if j < n_observed else j - n_observed)
        clear(column, n_kept + n_outputs)
        if j >= first_in_order:
            copy(at(column, order[j]), at(column_of(root, j), j), size - j)
        else:
            for i in range(j, size):
                column[order[i]] = root[i, j]
    g.sizes[N_COLUMNS] = size


@inlined
def _is_well_conditioned(g: Workspace, size: int) -> bool:
    """Estimate the condition number of the Cholesky factor, with each row scaled to unit length, as LINPACK does.

    It solves the triangle for a vector of signs, each of which is chosen to make the solution large. A test of each
    pivot alone would not do, since the errors of several small pivots multiply.
    """
    sums = column_of(g.root, size)
    clear(sums, size)
    for j in range(size):
        variance = g.covariance[g.order[j], g.order[j]]
        solution = -(math.copysign(math.sqrt(variance), sums[j]) + sums[j]) / g.root[j, j]
        if not (abs(solution) <= _LARGEST_CONDITION and variance >= _LEAST_VARIANCE):
            return False
        for i in range(j + 1, size, LANES):
            store(sums, i, fma(load(column_of(g.root, j), i), solution, load(sums, i)))
    return True
