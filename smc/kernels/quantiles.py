"""Weighted quantiles in linear time, by narrowing histograms instead of sorting."""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, entry, floats, inlined, routine
from smc.kernels.intrinsics import at, select

BINS = 256


def workspace_size(n: int) -> int:
    """The floats that `weighted_quantiles` needs for `n` values."""
    return 2 * (n + BINS)


@inlined
def _bin(x: float, low: float, width: float, n_bins: int) -> int:
    position = (x - low) / width * n_bins
    return int(select(position > 0.0, select(position < n_bins - 1.0, position, n_bins - 1.0), 0.0))


@routine
def _count(weights: Pointer, x: Pointer, n: int, low: float, width: float, n_bins: int, masses: Pointer) -> None:
    for b in range(n_bins):
        masses[b] = 0.0
    for i in range(n):
        masses[_bin(x[i], low, width, n_bins)] += weights[i]


@routine
def _locate(masses: Pointer, n_bins: int, target: float) -> tuple[int, float]:
    """The first occupied bin at which the mass reaches `target` (else the last), and what is left to reach."""
    chosen, left = 0, target
    for b in range(n_bins):
        if masses[b] > 0.0:
            chosen, left = b, target
            if masses[b] >= target:
                break
            target -= masses[b]
    return chosen, left


@routine
def weighted_quantiles(
    weights: Pointer, x: Pointer, n: int, mean: float, std: float, levels: np.ndarray, out: Pointer, work: Pointer
) -> None:
    """For each level, the least x whose cumulative weight reaches it. `mean` and `std` only place the bins."""
    coarse, fine = work, at(work, BINS)
    kept_weights, kept = at(work, 2 * BINS), at(work, 2 * BINS + n)
    coarse_bins = min(BINS, n + 1)
    _count(weights, x, n, mean - 3.0 * std, 6.0 * std, coarse_bins, coarse)
    for q in range(len(levels)):
        from_weights, values, count = weights, x, n
        masses, low, width, n_bins = coarse, mean - 3.0 * std, 6.0 * std, coarse_bins
        target = levels[q] * (1.0 - 1e-13)  # ten weights of 0.1 reach 0.8 at the eighth, despite rounding
        while True:
            chosen, target = _locate(masses, n_bins, target)
            n_kept, least, most = 0, math.inf, -math.inf
            for i in range(count):
                if _bin(values[i], low, width, n_bins) == chosen and from_weights[i] > 0.0:
                    least, most = min(least, values[i]), max(most, values[i])
                    kept_weights[n_kept], kept[n_kept] = from_weights[i], values[i]
                    n_kept += 1
            if not least < most:
                break
            from_weights, values, count = kept_weights, kept, n_kept
            # The least and the most fall in different bins, so each round keeps fewer values.
            masses, low, width, n_bins = fine, least, min(most - least, 1e308), min(BINS, count + 1)
            _count(from_weights, values, count, low, width, n_bins, fine)
        out[q] = least


@entry(floats(readonly=True), floats(readonly=True), types.float64, types.float64, floats(), floats(), floats())
def quantiles(
    weights: np.ndarray, x: np.ndarray, mean: float, std: float, levels: np.ndarray, out: np.ndarray, work: np.ndarray
) -> None:
    """`weighted_quantiles`, for Python."""
    weighted_quantiles(at(weights, 0), at(x, 0), len(x), mean, std, levels, at(out, 0), at(work, 0))
