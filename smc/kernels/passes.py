"""The Kalman filter's pass over the rows, and the smoother's pass back. `gaussian` says what the arrays hold."""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.kernels import steady
from smc.kernels.compiler import entry, floats, inlined, integers, routine
from smc.kernels.elementary import wrap
from smc.kernels.gaussian import (
    COLUMN,
    CONSISTENT,
    DETERMINED,
    FIXED,
    LOG_ROOT_TWO_PI,
    MOVE,
    NOISES,
    OPEN,
    OUTPUTS,
    START,
    apply_output,
    begin_row,
    close_columns,
    condition,
    drop_residue,
    end_row,
    gather_columns,
    integrate,
    is_resolved,
    is_untouched,
    log_volume,
    mean_of,
    triangularise,
)


@inlined
def _repeat_row(
    pool: np.ndarray,
    maps: np.ndarray,
    calls: tuple[int, int],
    readings: np.ndarray,
    mean: np.ndarray,
    peaks: np.ndarray,
    d: int,
    memo: np.ndarray,
) -> float:
    """What `forward` does to the means in a row, with the gains of the last. Returns the log-likelihood."""
    total, slot = 0.0, np.int64(0)
    for call in range(calls[0], calls[1]):
        k, width, first_column = maps[call, OUTPUTS], 1 + d + maps[call, NOISES], maps[call, COLUMN]
        for j in range(k):
            mean[d + j] = mean_of(pool, maps[call, START] + j * width, mean, d)
        for j in range(k):
            if first_column == MOVE:
                mean[j], peaks[j] = mean[d + j], max(peaks[j], abs(mean[d + j]))
            elif not math.isnan(readings[first_column + j]):
                mean[d + j] -= readings[first_column + j]
                total += steady.recall(mean, peaks, d + j, d + k, memo, slot) - LOG_ROOT_TWO_PI
                slot += 1
    return total


@routine
def _left_out(W: np.ndarray, row: int, first: int, stop: int, miss: float) -> float:
    """What an angle's log-density would gain from the two turns beside the nearest."""
    variance = 0.0
    for column in range(first, stop):
        variance += W[row, column] ** 2
    if not variance > 0.0:
        return 0.0
    return math.log1p(
        math.exp(-math.tau * (math.pi - miss) / variance) + math.exp(-math.tau * (math.pi + miss) / variance)
    )


@entry(
    *(floats(), integers(2), integers(), floats(2), integers()),
    *(floats(2), floats(), floats(), integers()),
    *(floats(), floats(), floats(2), floats(3), floats(3), types.int64, types.int64),
    allocates=True,
)
def forward(
    # The model and the data
    pool: np.ndarray,
    maps: np.ndarray,
    first_map: np.ndarray,
    readings: np.ndarray,
    angular: np.ndarray,
    # The state. `peaks` holds the largest size that each mean has had, which is the scale of its rounding.
    W: np.ndarray,
    mean: np.ndarray,
    peaks: np.ndarray,
    flat: np.ndarray,
    # Results for each row. If `links` has room, a backward pass is to follow, and delta is not integrated out.
    left_out: np.ndarray,
    log_likelihoods: np.ndarray,
    means: np.ndarray,
    factors: np.ndarray,
    links: np.ndarray,
    first_row: int,
    stop_row: int,
) -> int:
    """Filter some rows. Returns the row of a reading that contradicts what is known exactly, or -1."""
    d, p, r = means.shape[1], len(flat), links.shape[1]
    top, n = d + r, d + r + p
    before, memo, settled = np.empty((d, d)), np.empty((readings.shape[1], len(W) + 2)), False
    for t in range(first_row, stop_row):
        stop, total, volume, slot = p + d, 0.0, log_volume(W, top, p), np.int64(0)
        if settled and steady.like_the_last(maps, first_map, readings, t):
            calls = first_map[t], first_map[t + 1]
            log_likelihoods[t] = _repeat_row(pool, maps, calls, readings[t], mean, peaks, d, memo)
            for i in range(d):
                means[t, i] = mean[i]
                for column in range(d):
                    factors[t, i, column] = before[i, column]
            continue
        settled = p == 0 and r == 0
        for i in range(d if settled else 0):
            for column in range(d):
                before[i, column] = W[i, column]
        begin_row(W, mean, d, r, stop)
        for call in range(first_map[t], first_map[t + 1]):
            k, m, first_column = maps[call, OUTPUTS], maps[call, NOISES], maps[call, COLUMN]
            for i in range(n):
                for column in range(stop, stop + m):
                    W[i, column] = 0.0
            for j in range(k):
                size = apply_output(pool, maps[call, START] + j * (1 + d + m), m, W, mean, n + j, (d, p, stop))
                if first_column != MOVE:
                    drop_residue(W, n + j, p, stop, m, size)
            stop += m
            for j in range(k):
                if first_column == MOVE:
                    mean[j], peaks[j] = mean[n + j], max(peaks[j], abs(mean[n + j]))
                    for column in range(stop):
                        W[j, column] = W[n + j, column]
                elif not math.isnan(readings[t, first_column + j]):
                    mean[n + j] -= readings[t, first_column + j]
                    if angular[first_column + j]:
                        miss = integrate(W, mean, n + j, top, p, factors[t, 0])
                        if not math.isnan(miss):
                            mean[n + j] += wrap(miss) - miss
                            left_out[t] += _left_out(W, n + j, p, stop, wrap(miss))
                        settled = False
                    settled = settled and stop > 0 and bool(slot < len(memo))
                    if settled:
                        gather_columns(W, n + j, stop - 1, p, stop, np.int64(0), n + k)
                        steady.note(W, n + j, stop - 1, n + k, memo, slot)
                        slot += 1
                    density, stop = condition(W, mean, peaks, flat, n + j, top, n + k, stop)
                    if math.isnan(density):
                        settled = False
                        at = maps[call, START] + j * (1 + d + m)
                        size = abs(readings[t, first_column + j]) + abs(pool[at])
                        for i in range(d):
                            size += abs(pool[at + 1 + i]) * peaks[i]
                        if abs(mean[n + j]) > CONSISTENT * size:
                            return t
                    else:
                        total += density
            if first_column == MOVE and is_untouched(W, flat, top):
                triangularise(W, top, np.int64(0), p)  # or a long gap would turn A's columns parallel
            if stop > p + top:
                stop = triangularise(W, top, p, stop)
        close_columns(W, top, p, stop)
        settled = settled and steady.put_back(W, before)
        for j in range(p):
            flat[j] = FIXED if flat[j] == FIXED else DETERMINED if is_resolved(W, top, j) else OPEN
        log_likelihoods[t] = total + (log_volume(W, top, p) - volume)
        end_row(W, mean, d, factors[t], links[t])
        for i in range(d):
            means[t, i] = mean[i] if r else integrate(W, mean, i, top, p, factors[t, i])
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
        triangularise(U, r, np.int64(1), 1 + 2 * r)


@entry(floats(3, readonly=True), floats(3))
def covariances(factors: np.ndarray, out: np.ndarray) -> None:
    """Each factor times its transpose. NumPy's product is slow on a long stack of small matrices."""
    for t in range(len(factors)):
        for i in range(factors.shape[1]):
            for j in range(i + 1):
                total = 0.0
                for k in range(factors.shape[2]):
                    total += factors[t, i, k] * factors[t, j, k]
                out[t, i, j] = out[t, j, i] = total
