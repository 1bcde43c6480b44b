"""Matrix products for a large model, one tile of sixteen rows and eight columns at a time.

The step's matrices are made of triangles, identities and zeros, side by side. A tile leaves out the terms that lie
beyond its rows' envelope, which is the range of columns in which they are not zero.
"""

from __future__ import annotations

import math

import numpy as np
from numba import config
from numba.core.codegen import get_host_cpu_features

from smc.gaussian.rotations import column_of, sum_squares
from smc.gaussian.workspace import N_COLUMNS, N_KEPT, N_STATES, TILE_WIDTH, Workspace
from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import at, lowest_bit
from smc.kernels.lanes import LANES, Floats, flags_of, fma, load, load_up_to, spread, store

_LEAST_SHARE = 1e-4  # With this share of its terms left, a sum has lost four of its sixteen digits.
# A whole tile fits in the registers of AVX-512. Other processors make two columns at a time, with the same result.
_HAS_WIDE_REGISTERS = "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features())


@inlined
def tile(a: Pointer, a_stride: int, b: Pointer, b_strides: tuple[int, int], first: int, stop: int) -> Floats:
    """Return the eight columns of a tile of `a` times `b`, summed over the terms from `first` to `stop`.

    `a_stride` says how far apart the columns of `a` lie. `b_strides` says so of the rows and the columns of `b`.
    """
    row_stride, stride = b_strides
    if not _HAS_WIDE_REGISTERS:
        left = _two_columns(a, a_stride, b, b_strides, first, stop)
        left_of_middle = _two_columns(a, a_stride, at(b, 2 * stride), b_strides, first, stop)
        right_of_middle = _two_columns(a, a_stride, at(b, 4 * stride), b_strides, first, stop)
        right = _two_columns(a, a_stride, at(b, 6 * stride), b_strides, first, stop)
        return left + left_of_middle + right_of_middle + right
    c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = spread(0.0)
    for term in range(first, stop):
        column = load(a, term * a_stride)
        row = at(b, term * row_stride)
        c0 = fma(column, row[0], c0)
        c1 = fma(column, row[stride], c1)
        c2 = fma(column, row[2 * stride], c2)
        c3 = fma(column, row[3 * stride], c3)
        c4 = fma(column, row[4 * stride], c4)
        c5 = fma(column, row[5 * stride], c5)
        c6 = fma(column, row[6 * stride], c6)
        c7 = fma(column, row[7 * stride], c7)
    return c0, c1, c2, c3, c4, c5, c6, c7


@inlined
def _two_columns(a: Pointer, a_stride: int, b: Pointer, b_strides: tuple[int, int], first: int, stop: int) -> Floats:
    c0 = c1 = spread(0.0)
    row_stride, stride = b_strides
    for term in range(first, stop):
        column = load(a, term * a_stride)
        row = at(b, term * row_stride)
        c0 = fma(column, row[0], c0)
        c1 = fma(column, row[stride], c1)
    return c0, c1


@inlined
def find_envelope(a: Pointer, stride: int, n_rows: int, first: int, stop: int) -> tuple[int, int]:
    """Narrow a range of columns to those in which a matrix's first sixteen rows, or its `n_rows`, are not all zero."""
    while first < stop and not _nonzeros(at(a, (stop - 1) * stride), n_rows):
        stop -= 1
    while first < stop and not _nonzeros(at(a, first * stride), n_rows):
        first += 1
    return first, stop


@routine
def try_product(g: Workspace, matrix: Pointer, n_outputs: int) -> bool:
    """Write the outputs' rows of the factor, as a matrix times the states' rows. Returns whether none cancelled.

    This is several times quicker than the careful product in `step`, but would leave rounding in place of a zero.
    """
    d, top, n_columns = g.sizes[N_STATES], g.sizes[N_KEPT], g.sizes[N_COLUMNS]
    stds = g.variances
    sum_squares(g.factor, d, n_columns, at(stds, 0))
    for j in range(d):
        stds[j] = math.sqrt(stds[j])
    first_rows = at(g.envelopes, 0)
    for panel in range(0, n_columns, TILE_WIDTH):
        first_rows[panel // TILE_WIDTH] = _first_row(g.factor, d, panel, min(panel + TILE_WIDTH, n_columns))

    strip = at(g.root, 0)  # Sixteen rows of the matrix are copied side by side, so that they stay in the cache.
    for i in range(0, n_outputs, LANES):
        size = variance = spread(0.0)
        for j in range(d):
            coefficients = load(matrix, j * n_outputs + i)
            store(strip, j * LANES, coefficients)
            size = fma(abs(coefficients), stds[j], size)
        first, stop = find_envelope(strip, LANES, n_outputs - i, np.int64(0), d)
        for panel in range(0, n_columns, TILE_WIDTH):
            first_term = max(first, first_rows[panel // TILE_WIDTH])
            columns = tile(strip, LANES, column_of(g.factor, panel), (1, len(g.factor)), first_term, stop)
            for c in range(TILE_WIDTH):
                if panel + c < n_columns:
                    store(column_of(g.factor, panel + c), top + i, columns[c])
                    variance = fma(columns[c], columns[c], variance)
        store(at(g.output_scales, 0), i, size)
        store(at(g.variances, top), i, variance)

    is_accurate = True
    for i in range(n_outputs):
        is_accurate &= math.sqrt(g.variances[top + i]) >= _LEAST_SHARE * g.output_scales[i]
    return is_accurate


@inlined
def _first_row(matrix: np.ndarray, n_rows: int, first: int, stop: int) -> int:
    """Return the first row in which some columns are not all zero, or else `n_rows`."""
    for i in range(0, n_rows, LANES):
        flags = 0
        for j in range(first, stop):
            flags |= _nonzeros(at(column_of(matrix, j), i), n_rows - i)
        if flags:
            return i + lowest_bit(flags)
    return n_rows


@inlined
def _nonzeros(column: Pointer, n_rows: int) -> int:
    return flags_of(load_up_to(column, 0, n_rows, 0.0) != 0.0)
