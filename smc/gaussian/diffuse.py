"""The exact diffuse start (de Jong, 1991).

What the readings say of the diffuse variables delta is gathered apart, as a triangular least-squares problem. Each of
its equations is a row of the workspace, and says that the row's value is standard normal. Fixing delta from the first
few readings instead would divide by tiny pivots whenever those barely tell its components apart, as with yearly
harmonics of daily data.

A reading with the standard deviation s, given delta, leaves a residual r once it has been rotated into the equations.
It adds -r²/2 - log(s √(2π)) to the log-likelihood. Each row then adds the change in `log_volume`, which integrates
delta out.
"""

from __future__ import annotations

import math

import numpy as np

from smc.distributions.special import LOG_ROOT_TWO_PI
from smc.gaussian.rotations import clear, column_of, copy, gather, givens, significant_sum, triangularise
from smc.gaussian.workspace import DETERMINED, FIXED, N_COLUMNS, N_DIFFUSE, N_KEPT, N_STATES, OPEN, Workspace
from smc.kernels.compiler import inlined, routine
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, load, select, spread, store

_RESOLVED = 1e-10  # A diffuse variable is determined once this share of its column lies outside the earlier columns.


@routine
def add_reading(g: Workspace, row: int, slot: int, n_rows: int) -> float:
    """Take in what a noisy reading says of delta. Returns -r²/2, for the residual r that is left."""
    p, spare, std = g.sizes[N_DIFFUSE], g.first_equation + g.sizes[N_DIFFUSE], g.innovation_stds[slot]
    gain = column_of(g.gains, slot)
    g.mean[spare] = -g.innovations[slot] / std
    for j in range(p):
        loading, column = g.diffuse[row, j], column_of(g.diffuse, j)
        g.diffuse[spare, j] = loading / std
        if loading != 0.0:
            for i in range(0, n_rows, LANES):
                store(column, i, significant_sum(load(column, i), load(gain, i) * -loading))
    return _add_equation(g.diffuse, g.mean, spare, g.first_equation, p)


@routine
def add_exact_reading(g: Workspace, row: int, n_rows: int) -> float:
    """Let a reading without noise fix one diffuse variable. Returns its log-density, or NaN if it involves none."""
    p, top = g.sizes[N_DIFFUSE], g.first_equation
    for column in range(p):
        if g.diffuse[row, column] != 0.0:
            gather(g.diffuse, row, column, column + 1, p, np.int64(0), top + p)
            pivot, error = g.diffuse[row, column], g.mean[row]
            g.status[column] = FIXED
            for i in range(top + p):
                if i < n_rows or i >= top:
                    shift = g.diffuse[i, column] / pivot * error
                    g.peaks[i] = max(g.peaks[i], abs(g.mean[i]) + abs(shift))
                    g.mean[i] -= shift
                    g.diffuse[i, column] = 0.0
            return _restore_triangle(g.diffuse, g.mean, top, p) - math.log(abs(pivot))
    return math.nan


@routine
def _restore_triangle(diffuse: np.ndarray, mean: np.ndarray, top: int, p: int) -> float:
    """Take the equations out, and add them again. Returns the sum of -r²/2 over their residuals."""
    for row in range(top, top + p):
        mean[row + p], mean[row] = mean[row], 0.0
        for j in range(p):
            diffuse[row + p, j], diffuse[row, j] = diffuse[row, j], 0.0
    log_density = 0.0
    for row in range(top + p, top + 2 * p):
        log_density += _add_equation(diffuse, mean, row, top, p)
    return log_density


@routine
def _add_equation(diffuse: np.ndarray, mean: np.ndarray, row: int, top: int, p: int) -> float:
    """Rotate a row into the triangle of equations, which empties it. Returns -r²/2, for its residual r."""
    for j in range(p):
        if diffuse[row, j] != 0.0:
            equation = top + j
            length, cos, sin = givens(diffuse[equation, j], diffuse[row, j])
            for column in range(j + 1, p):
                a, b = diffuse[equation, column], diffuse[row, column]
                diffuse[equation, column] = significant_sum(cos * a, sin * b)
                diffuse[row, column] = significant_sum(cos * b, -sin * a)
            a, b = mean[equation], mean[row]
            mean[equation], mean[row] = cos * a + sin * b, cos * b - sin * a
            diffuse[equation, j], diffuse[row, j] = length, 0.0
    return -0.5 * mean[row] ** 2


@routine
def log_volume(g: Workspace) -> float:
    """Return the log of the equations' integral over the diffuse variables that they involve."""
    total = 0.0
    for j in range(g.sizes[N_DIFFUSE]):
        if g.diffuse[g.first_equation + j, j] != 0.0:
            total += LOG_ROOT_TWO_PI - math.log(abs(g.diffuse[g.first_equation + j, j]))
    return total


@routine
def keep_apart(g: Workspace) -> None:
    """Until a reading involves delta, keep its columns triangular. A long gap would otherwise turn them parallel."""
    for j in range(g.sizes[N_DIFFUSE]):
        if g.status[j] == FIXED or g.diffuse[g.first_equation + j, j] != 0.0:
            return
    triangularise(g.diffuse, g.sizes[N_KEPT], g.sizes[N_KEPT], g.sizes[N_DIFFUSE])


@inlined
def _is_resolved(diffuse: np.ndarray, top: int, j: int) -> bool:
    largest = 0.0
    for i in range(j + 1):
        largest = max(largest, abs(diffuse[top + i, j]))
    return abs(diffuse[top + j, j]) > _RESOLVED * largest


@routine
def integrate(g: Workspace, first_row: int, stop_row: int) -> None:
    """Integrate delta out of some rows, into `g.integrated`. The mean is NaN where the equations leave a row open."""
    top = g.first_equation
    for i in range(first_row - first_row % LANES, stop_row, LANES):
        mean = load(at(g.mean, 0), i)
        for j in range(g.sizes[N_DIFFUSE]):
            rest = load(column_of(g.diffuse, j), i)
            size = abs(rest)
            for earlier in range(j):
                term = load(column_of(g.integrated, 1 + earlier), i) * g.diffuse[top + earlier, j]
                rest, size = rest - term, size + abs(term)
            loading = spread(0.0)
            if _is_resolved(g.diffuse, top, j):
                loading = rest / g.diffuse[top + j, j]
                mean = mean - loading * g.mean[top + j]
            else:
                mean = select(abs(rest) > size * _RESOLVED, math.nan, mean)
            store(column_of(g.integrated, 1 + j), i, loading)
        store(column_of(g.integrated, 0), i, mean)


@routine
def try_to_collapse(g: Workspace) -> bool:
    """Turn delta into ordinary variables, once it adds less to each state's variance than the others do.

    From then on nothing is lost by that, and the filter costs no more than one with a proper start. Returns whether it
    has been done. The states' `variances` must be up to date.
    """
    p, n_kept = g.sizes[N_DIFFUSE], g.sizes[N_KEPT]
    is_determined = True
    for j in range(p):
        if g.status[j] != FIXED:
            g.status[j] = DETERMINED if _is_resolved(g.diffuse, g.first_equation, j) else OPEN
            is_determined &= g.status[j] == DETERMINED
    if not is_determined:
        return False
    integrate(g, np.int64(0), g.sizes[N_STATES])
    for i in range(g.sizes[N_STATES]):
        added = 0.0
        for j in range(p):
            added += g.integrated[i, 1 + j] ** 2
        if not added <= g.variances[i]:
            return False

    integrate(g, np.int64(0), n_kept)
    for i in range(n_kept):
        g.mean[i] = g.integrated[i, 0]
        g.peaks[i] = max(g.peaks[i], abs(g.mean[i]))
    for j in range(p):
        copy(column_of(g.factor, g.sizes[N_COLUMNS] + j), column_of(g.integrated, 1 + j), n_kept)
        clear(column_of(g.diffuse, j), g.first_equation + p)
        g.mean[g.first_equation + j] = 0.0
        g.status[j] = FIXED
    g.sizes[N_COLUMNS] += p
    g.sizes[N_DIFFUSE] = 0
    return True
