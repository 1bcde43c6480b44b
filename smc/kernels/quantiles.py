"""Weighted quantiles in linear time, with no sorting.

One vectorised pass weighs what lies below a narrow range where the quantile is expected, and keeps the few values
inside it. If the quantile is not there, the range moves on in growing strides. Narrowing histograms do the rest.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, entry, floats, inlined, routine
from smc.kernels.intrinsics import at, lowest_bit
from smc.kernels.lanes import LANES, flags_of, load_up_to, select, spread, sum_of

BINS = 256
_FIRST_STRIDE = 0.3  # in standard deviations


def workspace_size(n: int) -> int:
    """Return how many floats of working memory `weighted_quantiles` needs for `n` values."""
    return 2 * n + BINS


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
    """Return the first occupied bin at which the mass reaches `target` (or the last), and the mass needed from it."""
    chosen, left = 0, target
    for b in range(n_bins):
        if masses[b] > 0.0:
            chosen, left = b, target
            if masses[b] >= target:
                break
            target -= masses[b]
    return chosen, left


@routine
def _sift(
    weights: Pointer, x: Pointer, n: int, low: float, high: float, kept_weights: Pointer, kept: Pointer
) -> tuple[float, float, float, int]:
    """Copy out the values inside a range. Return the mass below, inside and above it, and how many were kept."""
    below, above = spread(0.0), spread(0.0)
    inside, count = 0.0, 0
    for first in range(0, n, 64):  # A mask marks 64 values, so that the mispredicted end of its loop is rare.
        mask = 0
        for i in range(first, min(first + 64, n), LANES):
            values, lane_weights = load_up_to(x, i, n, math.nan), load_up_to(weights, i, n, 0.0)
            below += select(values < low, lane_weights, 0.0)
            above += select(values >= high, lane_weights, 0.0)
            mask |= flags_of((values >= low) & (values < high)) << (i - first)
        while mask:
            i = first + lowest_bit(mask)
            mask &= mask - 1
            kept_weights[count], kept[count] = weights[i], x[i]
            inside += weights[i]
            count += weights[i] > 0.0
    return sum_of(below), inside, sum_of(above), count


@routine
def _narrow(weights: Pointer, x: Pointer, n: int, target: float, masses: Pointer) -> float:
    """Return the least x whose cumulative weight reaches `target`. Both `weights` and `x` are overwritten."""
    while True:
        least, most = math.inf, -math.inf
        for i in range(n):
            least, most = select(x[i] < least, x[i], least), select(x[i] > most, x[i], most)
        if not least < most:
            return least
        # The least and the most fall in different bins, so each round keeps fewer values.
        width = min(most - least, 1e308)
        n_bins = min(BINS, n // 2 + 2)
        n_kept = 0
        _count(weights, x, n, least, width, n_bins, masses)
        chosen, target = _locate(masses, n_bins, target)
        for i in range(n):
            if _bin(x[i], least, width, n_bins) == chosen:
                weights[n_kept], x[n_kept] = weights[i], x[i]
                n_kept += 1
        n = n_kept


@routine
def weighted_quantiles(
    weights: Pointer, x: Pointer, n: int, mean: float, std: float, levels: np.ndarray, out: Pointer, work: Pointer
) -> None:
    """Write the least x whose cumulative weight reaches each level. `mean` and `std` only say where to look first."""
    kept_weights, kept = at(work, BINS), at(work, BINS + n)
    for q in range(len(levels)):
        target = levels[q] * (1.0 - 1e-13)  # Eight weights of 0.1 must reach 0.8, despite rounding.
        score = 4.91 * (levels[q] ** 0.14 - (1.0 - levels[q]) ** 0.14)  # Tukey's approximate normal quantile
        stride = max(_FIRST_STRIDE * std, 1e-15 * abs(mean), 1e-300)
        direction = 0
        low, high = mean + score * std - stride / 2, mean + score * std + stride / 2
        if not math.isfinite(high - low):
            low, high = -math.inf, math.inf
        while True:
            below, inside, above, count = _sift(weights, x, n, low, high, kept_weights, kept)
            if direction <= 0 and below > 0.0 and (below >= target or (count == 0 and above == 0.0)):
                low, high, direction = low - stride, low, -1
            elif direction >= 0 and above > 0.0 and (count == 0 or below + inside < target):
                low, high, direction = high, high + stride, 1
            else:
                break
            stride *= 3.0
        out[q] = _narrow(kept_weights, kept, count, target - below, work)


@entry(floats(readonly=True), floats(readonly=True), types.float64, types.float64, floats(), floats(), floats())
def quantiles(
    weights: np.ndarray, x: np.ndarray, mean: float, std: float, levels: np.ndarray, out: np.ndarray, work: np.ndarray
) -> None:
    """Call `weighted_quantiles` from Python."""
    weighted_quantiles(at(weights, 0), at(x, 0), len(x), mean, std, levels, at(out, 0), at(work, 0))
