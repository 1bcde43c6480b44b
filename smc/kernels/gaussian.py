"""The square-root Kalman filter and smoother, with an exact diffuse start.

The state is held as ``mean + A delta + L xi``: delta is flat, xi is standard normal, and `W` is ``[A | L]``.
Rotating the columns of A, or of L, changes nothing. So a reading is rotated until it depends on one variable
alone; it then fixes that variable, whose column is dropped. No matrix is inverted and no variances are
subtracted, so singular noise, exact sensors and vague starts need no special care.

For smoothing, the previous row's variables ride along as extra rows of `W`. At the end of a row these say how
they depend on the new variables, and the backward pass only multiplies those links together.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.kernels.compiler import entry, floats, inlined, integers, routine
from smc.kernels.elementary import wrap

# A row of `maps` is one affine map [constant | gain | noise factor]: where it starts in the pool of numbers, its
# outputs, its noise variables, and the first column of the readings that it predicts (or MOVE).
START, OUTPUTS, NOISES, COLUMN = range(4)
MOVE = -1

_CANCELLED = 1e-12
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@inlined
def _significant(total: float, size: float) -> float:
    """A sum, or exactly zero if its terms, whose sizes add up to `size`, cancelled down to rounding."""
    return 0.0 if abs(total) < _CANCELLED * size else total


@inlined
def _sum(a: float, b: float) -> float:
    return _significant(a + b, abs(a) + abs(b))


@routine
def _gather(W: np.ndarray, row: int, into: int, first: int, stop: int, top: int, bottom: int) -> None:
    """Rotate columns `first` to `stop`, over rows `top` to `bottom`, until `row` is zero in all but `into`."""
    for column in range(first, stop):
        p, q = W[row, into], W[row, column]
        if q == 0.0 or column == into:
            continue
        larger = max(abs(p), abs(q))
        length = larger * math.sqrt(1.0 + (min(abs(p), abs(q)) / larger) ** 2)
        cos, sin = p / length, q / length
        for i in range(top, bottom):
            a, b = W[i, into], W[i, column]
            W[i, into], W[i, column] = _sum(cos * a, sin * b), _sum(cos * b, -sin * a)
        W[row, into], W[row, column] = length, 0.0


@routine
def _triangularise(W: np.ndarray, n_rows: int, first: int, stop: int) -> int:
    """Make columns `first` to `stop` lower triangular. Returns where the columns that are not zero now stop."""
    for row in range(min(n_rows, stop - first)):
        _gather(W, row, first + row, first + row, stop, row, n_rows)
    return min(stop, first + n_rows)


@routine
def _apply(
    pool: np.ndarray, start: int, k: int, m: int, W: np.ndarray, mean: np.ndarray, d: int, n: int, stop: int
) -> None:
    """Write the `k` outputs of a map in the rows from `n` on, with its `m` noises in new columns from `stop` on."""
    for i in range(n):
        for column in range(stop, stop + m):
            W[i, column] = 0.0
    for j in range(k):
        at = start + j * (1 + d + m)
        mean[n + j] = pool[at]
        for i in range(d):
            mean[n + j] += pool[at + 1 + i] * mean[i]
        for column in range(stop):
            total = size = 0.0
            for i in range(d):
                term = pool[at + 1 + i] * W[i, column]
                total, size = total + term, size + abs(term)
            W[n + j, column] = _significant(total, size)
        for column in range(m):
            W[n + j, stop + column] = pool[at + 1 + d + column]


@routine
def _size(pool: np.ndarray, at: int, mean: np.ndarray, d: int) -> float:
    """The sizes of the terms of one output's mean, added up: the scale of its rounding."""
    size = abs(pool[at])
    for i in range(d):
        size += abs(pool[at + 1 + i] * mean[i])
    return size


@routine
def _fix(W: np.ndarray, mean: np.ndarray, row: int, column: int, residual: float, n_rows: int, stop: int) -> None:
    """Solve a reading's equation for the variable of `column`, and substitute it into all other rows."""
    for i in range(n_rows):
        if i != row and W[i, column] != 0.0:
            gain = W[i, column] / W[row, column]
            updated = mean[i] + gain * residual
            mean[i] = 0.0 if abs(updated) < 1e-15 * abs(mean[i]) else updated  # an exact zero stays exact
            for other in range(stop):
                W[i, other] = 0.0 if other == column else _sum(W[i, other], -gain * W[row, other])
    for other in range(stop):
        W[row, other] = 0.0


@routine
def _condition(
    W: np.ndarray, mean: np.ndarray, flat: np.ndarray, row: int, residual: float, n_rows: int, stop: int
) -> tuple[float, int]:
    """Take in one reading. Returns its log-density (NaN if it had no variance), and where the columns now stop."""
    p = len(flat)
    for column in range(p):
        if W[row, column] != 0.0:
            _gather(W, row, column, column, p, 0, n_rows)
            density = -math.log(abs(W[row, column]))
            _fix(W, mean, row, column, residual, n_rows, stop)
            flat[column] = 0
            return density, stop
    if stop > p:
        _gather(W, row, stop - 1, p, stop, 0, n_rows)
        deviation = abs(W[row, stop - 1])
        if deviation > 0.0:
            _fix(W, mean, row, stop - 1, residual, n_rows, stop)
            return -0.5 * (residual / deviation) ** 2 - math.log(deviation) - _LOG_ROOT_TWO_PI, stop - 1
    return math.nan, stop


@entry(
    *(floats(), integers(2), integers(), floats(2), integers(), integers()),
    *(floats(2), floats(), integers()),
    *(floats(), floats(2), floats(3), floats(3), types.int64, types.int64),
)
def forward(
    # The model and the data
    pool: np.ndarray,
    maps: np.ndarray,
    first_map: np.ndarray,
    readings: np.ndarray,
    angular_readings: np.ndarray,
    angular_states: np.ndarray,
    # The state: `flat` marks the diffuse variables that no reading has fixed yet
    W: np.ndarray,
    mean: np.ndarray,
    flat: np.ndarray,
    # Results for each row; `links` has no rows of its own unless a backward pass is to follow
    log_likelihoods: np.ndarray,
    means: np.ndarray,
    factors: np.ndarray,
    links: np.ndarray,
    first_row: int,
    stop_row: int,
) -> int:
    """Filter some rows. Returns the row of a reading that contradicts what is known exactly, or -1."""
    d, p, r = means.shape[1], len(flat), links.shape[1]
    n = d + r
    for t in range(first_row, stop_row):
        stop, total = p + d, 0.0
        for i in range(r):
            mean[d + i] = 0.0
            for column in range(stop):
                W[d + i, column] = 1.0 if column == i else 0.0
        for call in range(first_map[t], first_map[t + 1]):
            k, m, first_column = maps[call, OUTPUTS], maps[call, NOISES], maps[call, COLUMN]
            _apply(pool, maps[call, START], k, m, W, mean, d, n, stop)
            stop += m
            for j in range(k):
                if first_column == MOVE:
                    mean[j] = mean[n + j]
                    for column in range(stop):
                        W[j, column] = W[n + j, column]
                elif not math.isnan(readings[t, first_column + j]):
                    residual = readings[t, first_column + j] - mean[n + j]
                    residual = wrap(residual) if angular_readings[first_column + j] else residual
                    density, stop = _condition(W, mean, flat, n + j, residual, n + k, stop)
                    if not math.isnan(density):
                        total += density
                    elif abs(residual) > _CANCELLED * _size(pool, maps[call, START] + j * (1 + d + m), mean, d):
                        return t
            for i in range(d):
                mean[i] = wrap(mean[i]) if angular_states[i] else mean[i]
            if stop > p + n:
                stop = _triangularise(W, n, p, stop)
        if r:
            stop = _triangularise(W, n, p, stop)
        for i in range(n):
            for column in range(stop, p + n):
                W[i, column] = 0.0
        log_likelihoods[t] = total
        for i in range(d):
            means[t, i] = mean[i]
            for column in range(p + d):
                factors[t, i, column] = W[i, column]
        for i in range(r):
            links[t, i, 0] = mean[d + i]
            for column in range(2 * r):
                links[t, i, 1 + column] = W[d + i, column]
    return -1


@entry(floats(2), floats(3), floats(3), floats(2), floats(2), types.int64, types.int64)
def backward(
    means: np.ndarray,
    factors: np.ndarray,
    links: np.ndarray,
    U: np.ndarray,
    V: np.ndarray,
    first_row: int,
    stop_row: int,
) -> None:
    """Smooth some rows in place, last first. `U` is [mean | factor] of the row's variables, given all the data."""
    d, r = means.shape[1], links.shape[1]
    for t in range(stop_row - 1, first_row - 1, -1):
        for i in range(d + r):
            for column in range(1 + r):
                total = 0.0
                for j in range(r):
                    total += (factors[t, i, j] if i < d else links[t, i - d, 1 + j]) * U[j, column]
                V[i, column] = total
        for i in range(d):
            means[t, i] += V[i, 0]
            for column in range(r):
                factors[t, i, column] = V[i, 1 + column]
        for i in range(r):
            U[i, 0] = links[t, i, 0] + V[d + i, 0]
            for column in range(1, 1 + r):
                U[i, column], U[i, r + column] = V[d + i, column], links[t, i, r + column]
        _triangularise(U, r, np.int64(1), 1 + 2 * r)
