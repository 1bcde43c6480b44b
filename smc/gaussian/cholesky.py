"""Triangularises a large factor by Cholesky's method, which is several times quicker than rotations.

It forms the covariance, and so squares the condition number. The result is kept only if that is small.
"""

from __future__ import annotations

import math

from smc.gaussian.rotations import clear, column_of, copy
from smc.gaussian.tiles import find_envelope, tile
from smc.gaussian.workspace import HAS_MOVED, N_COLUMNS, N_KEPT, TILE_WIDTH, Workspace
from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, fma, load, spread, store

FEWEST_ROWS = 12  # A smaller factor is as quick to rotate.
_BLOCK = 64  # So many columns at a time stay in the cache, while each tile takes its terms from them.
_LEAST_VARIANCE = 1e-280
_LARGEST_CONDITION = 1e3  # A factor with this condition number gives variances with ten good digits.


@inlined
def try_cholesky(g: Workspace, readings: Pointer, n_outputs: int) -> None:
    """Triangularise the outputs that have readings, and then the kept rows, if that is both worthwhile and safe.

    `update` takes each reading's variable from the end, so the outputs' columns go there, in reverse. With outputs a
    and b, and states x and y:

        x   * . * *
        y   * * * *
        a   . . . *
        b   . . * *
    """
    if g.sizes[HAS_MOVED] and g.sizes[N_COLUMNS] > g.sizes[N_KEPT] and g.sizes[N_KEPT] >= FEWEST_ROWS:
        g.sizes[HAS_MOVED] = False
        if _factorise(g, readings, n_outputs):
            _replace_factor(g, n_outputs)


@inlined
def _place(g: Workspace, n_outputs: int, j: int) -> tuple[int, int, int]:
    """Return the pivot of column j of `g.root`, and the range of rows that the column needs.

    `g.root` has the rows of `g.factor`. The outputs' columns come first, in whole panels of eight.
    """
    n_kept, first_kept = g.sizes[N_KEPT], _whole_panels(n_outputs)
    if j < first_kept:
        return n_kept + j, 0, n_kept + n_outputs
    pivot = j - first_kept
    return pivot, pivot - pivot % LANES, n_kept


@inlined
def _whole_panels(n_columns: int) -> int:
    return -(-n_columns // TILE_WIDTH) * TILE_WIDTH


@routine
def _factorise(g: Workspace, readings: Pointer, n_outputs: int) -> bool:
    """Write the Cholesky factor in `g.root`, and return whether it is well conditioned.

    A column is zero if its reading is missing, or if its kept row has no variance.
    """
    n_rows, first_kept = g.sizes[N_KEPT] + n_outputs, _whole_panels(n_outputs)
    size = first_kept + _whole_panels(g.sizes[N_KEPT])
    _write_covariance(g, n_outputs, size)
    clear(at(g.condition_sums, 0), n_rows)
    for panel in range(0, size, TILE_WIDTH):
        for j in range(panel, panel + TILE_WIDTH):
            pivot, top, bottom = _place(g, n_outputs, j)
            if pivot >= bottom or (math.isnan(readings[j]) if j < first_kept else g.variances[pivot] == 0.0):
                clear(column_of(g.root, j), n_rows)
            elif not _finish_column(g, panel, j, pivot, top, bottom):
                return False
        # The next panel is conditioned on this block's columns so far. Once the block is whole, all the rest are.
        done = panel + TILE_WIDTH
        stop = size if done % _BLOCK == 0 else min(done + TILE_WIDTH, size)
        _subtract_covariance(g, n_outputs, (panel - panel % _BLOCK, done), done, stop)
    return True


@inlined
def _write_covariance(g: Workspace, n_outputs: int, size: int) -> None:
    """Write the factor times its transpose in `g.root`, and the diagonal of that in `g.variances` too."""
    n_rows, n_columns, stride = g.sizes[N_KEPT] + n_outputs, g.sizes[N_COLUMNS], len(g.factor)
    factor, envelopes = at(g.factor, 0), g.envelopes
    for block in range(0, n_columns, _BLOCK):
        for i in range(0, n_rows, LANES):
            envelope = find_envelope(at(factor, i), stride, n_rows - i, block, min(block + _BLOCK, n_columns))
            envelopes[i // LANES, 0], envelopes[i // LANES, 1] = envelope
        for panel in range(0, size, TILE_WIDTH):
            pivot, top, bottom = _place(g, n_outputs, panel)
            upper, lower = pivot // LANES, (min(pivot + TILE_WIDTH, bottom) - 1) // LANES
            for i in range(top, bottom, LANES):
                first = max(envelopes[i // LANES, 0], min(envelopes[upper, 0], envelopes[lower, 0]))
                stop = min(envelopes[i // LANES, 1], max(envelopes[upper, 1], envelopes[lower, 1]))
                if first < stop or block == 0:
                    sums = tile(at(factor, i), stride, at(factor, pivot), (stride, 1), first, stop)
                    for c in range(TILE_WIDTH):
                        column = column_of(g.root, panel + c)
                        store(column, i, sums[c] + (load(column, i) if block else spread(0.0)))
    for j in range(size):
        pivot, _, bottom = _place(g, n_outputs, j)
        if pivot < bottom:
            g.variances[pivot] = g.root[pivot, j]


@inlined
def _subtract_covariance(g: Workspace, n_outputs: int, finished: tuple[int, int], first: int, stop: int) -> None:
    """Take what a range of finished columns of `g.root` explains from its columns from `first` to `stop`."""
    root, stride = at(g.root, 0), len(g.root)
    for panel in range(first, stop, TILE_WIDTH):
        pivot, top, bottom = _place(g, n_outputs, panel)
        for i in range(top, bottom, LANES):
            sums = tile(at(root, i), stride, at(root, pivot), (stride, 1), *finished)
            for c in range(TILE_WIDTH):
                column = column_of(g.root, panel + c)
                store(column, i, load(column, i) - sums[c])


@inlined
def _finish_column(g: Workspace, panel: int, j: int, pivot: int, top: int, bottom: int) -> bool:
    """Turn column j of a panel into that of the Cholesky factor. Returns whether that is still well conditioned.

    The condition number is estimated as in LINPACK, with each row scaled to unit length. The triangle is solved for a
    vector of signs, each of which is chosen to make the solution large. A test of each pivot alone would not do, since
    the errors of several small pivots multiply.
    """
    column, sums = column_of(g.root, j), at(g.condition_sums, 0)
    remaining = column[pivot]
    for earlier in range(panel, j):
        remaining = fma(g.root[pivot, earlier], -g.root[pivot, earlier], remaining)
    scale = 1 / math.sqrt(remaining)
    variance = g.variances[pivot]
    solution = -(math.copysign(math.sqrt(variance), sums[pivot]) + sums[pivot]) * scale
    if not (abs(solution) <= _LARGEST_CONDITION and variance >= _LEAST_VARIANCE):
        return False
    for i in range(top, bottom, LANES):
        rest = load(column, i)
        for earlier in range(panel, j):
            rest = fma(load(column_of(g.root, earlier), i), -g.root[pivot, earlier], rest)
        store(column, i, rest * scale)
        store(sums, i, fma(rest * scale, solution, load(sums, i)))
    return True


@routine
def _replace_factor(g: Workspace, n_outputs: int) -> None:
    """Copy the columns of `g.root` that are not zero, without what lies above their pivots."""
    n_kept = g.sizes[N_KEPT]
    n_rows = n_kept + n_outputs
    n_columns = 0
    for place in range(n_rows):
        is_output = place >= n_kept
        j = n_rows - 1 - place if is_output else _whole_panels(n_outputs) + place
        pivot, _, bottom = _place(g, n_outputs, j)
        source, target = column_of(g.root, j), column_of(g.factor, n_columns)
        if source[pivot] == 0.0:
            continue
        clear(target, n_rows)
        copy(at(target, pivot), at(source, pivot), bottom - pivot)
        if is_output:
            copy(target, source, n_kept)
        n_columns += 1
    g.sizes[N_COLUMNS] = n_columns
