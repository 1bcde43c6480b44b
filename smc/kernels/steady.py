"""Lets the Kalman filter skip its covariance once that has settled, as it does when rows are alike.

A factor that a row has changed only by rounding is put back as it was. The next like row would then repeat the same
sums, so its gains are taken from a memo. The memo changes no bit of any result, and live filters need not keep it.
"""

from __future__ import annotations

import math

import numpy as np

from smc.kernels.compiler import routine

_ROUNDING = 2.0**-50


@routine
def put_back(W: np.ndarray, before: np.ndarray) -> bool:
    """Whether the states' factor has settled. An entry is judged beside its row's diagonal, so units do not matter."""
    d = len(before)
    for i in range(d):
        for j in range(d):
            if not abs(W[i, j] - before[i, j]) <= _ROUNDING * max(abs(before[i, j]), abs(before[i, i])):
                return False
    for i in range(d):
        for j in range(d):
            W[i, j] = before[i, j]
    return True


@routine
def like_the_last(maps: np.ndarray, first_map: np.ndarray, readings: np.ndarray, t: int) -> bool:
    """Whether row t has the maps and the missing cells of the row before."""
    n_maps = first_map[t + 1] - first_map[t]
    alike = n_maps == first_map[t] - first_map[t - 1]
    for call in range(first_map[t], first_map[t + 1] if alike else 0):
        for k in range(maps.shape[1]):
            alike &= maps[call, k] == maps[call - n_maps, k]
    for column in range(readings.shape[1]):
        alike &= math.isnan(readings[t, column]) == math.isnan(readings[t - 1, column])
    return alike


@routine
def note(W: np.ndarray, row: int, column: int, n_rows: int, memo: np.ndarray, slot: int) -> None:
    """Keep a reading's gain on each row, then its deviation and the logarithm of that."""
    for i in range(n_rows):
        memo[slot, i] = 0.0 if i == row else W[i, column] / W[row, column]
    memo[slot, -2], memo[slot, -1] = abs(W[row, column]), math.log(abs(W[row, column]))


@routine
def recall(mean: np.ndarray, peaks: np.ndarray, row: int, n_rows: int, memo: np.ndarray, slot: int) -> float:
    """Take in that `row` is zero. Returns its log-density, but for the constant."""
    miss = mean[row]
    for i in range(n_rows):
        if memo[slot, i] != 0.0:
            peaks[i] = max(peaks[i], abs(mean[i]) + abs(memo[slot, i] * miss))
            mean[i] -= memo[slot, i] * miss
    misfit = miss / memo[slot, -2]
    return -0.5 * misfit * misfit - memo[slot, -1]
