"""Sums over weighted particles.

Each sum is taken over fixed blocks, and the blocks are combined in order, so that the result does not depend on
which thread took which block. A row of `blocks` holds one block's summary: its largest log-weight, the sum and
the sum of squares of its weights relative to that, then a mean and a sum of squared deviations for each column.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, entry, floats, inlined, reduction, routine
from smc.kernels.elementary import exp_of_nonpositive, sine, wrap
from smc.kernels.intrinsics import at, bits_of, float_of

BLOCK = 256
TOP, TOTAL, SQUARES, MOMENTS = range(4)


@inlined
def _ordered(bits: np.int64) -> np.int64:
    """Maps a float's bits to an integer of the same rank, and back. Integer maxima vectorise."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@reduction
def _sums(weights: Pointer, n: int) -> tuple[float, float]:
    total = squares = 0.0
    for i in range(n):
        total += weights[i]
        squares += weights[i] * weights[i]
    return total, squares


@reduction
def weighted_sum(weights: Pointer, x: Pointer, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += weights[i] * x[i]
    return total


@routine
def weigh_block(log_weights: Pointer, weights: Pointer, n: int, summary: Pointer) -> None:
    """Write a block's weights, relative to its largest, and their sums."""
    best = _ordered(np.int64(bits_of(-math.inf)))
    for i in range(n):
        best = max(best, _ordered(np.int64(bits_of(log_weights[i]))))
    top = float_of(np.uint64(_ordered(best)))
    for i in range(n):
        weights[i] = exp_of_nonpositive(log_weights[i] - top)
    summary[TOP] = top
    summary[TOTAL], summary[SQUARES] = _sums(weights, n)


@inlined
def _difference(a: float, b: float) -> float:
    """Compiled apart from the reductions, whose licence to regroup must not reach it."""
    return a - b


@reduction
def block_moments(weights: Pointer, x: Pointer, n: int, total: float) -> tuple[float, float]:
    """The mean and the sum of squared deviations, in two passes so that a distant origin costs nothing."""
    if total == 0.0:
        return 0.0, 0.0
    centre, first, second = weighted_sum(weights, x, n) / total, 0.0, 0.0
    for i in range(n):
        deviation = _difference(x[i], centre)
        weighted = weights[i] * deviation
        first += weighted
        second += weighted * deviation
    return centre + first / total, max(second - first * (first / total), 0.0)


@routine
def combine_weights(blocks: np.ndarray, scales: np.ndarray) -> tuple[float, float, float]:
    """The largest log-weight, the total relative to it, and the ESS. Writes what normalises each block."""
    top, total, squares = -math.inf, 0.0, 0.0
    for b in range(len(blocks)):
        top = max(top, blocks[b, TOP])
    for b in range(len(blocks)):
        scales[b] = exp_of_nonpositive(blocks[b, TOP] - top)
        total += scales[b] * blocks[b, TOTAL]
        squares += scales[b] * scales[b] * blocks[b, SQUARES]
    for b in range(len(blocks)):
        scales[b] /= total
    return top, total, total * total / squares


@routine
def combine_moments(blocks: np.ndarray, scales: np.ndarray, column: int) -> tuple[float, float]:
    """The mean and standard deviation of a column, by the pairwise update of Chan, Golub and LeVeque."""
    mass = mean = spread = 0.0
    for b in range(len(blocks)):
        share = scales[b] * blocks[b, TOTAL]
        if share > 0.0:
            gap = blocks[b, MOMENTS + 2 * column] - mean
            spread += scales[b] * blocks[b, MOMENTS + 2 * column + 1] + mass * share / (mass + share) * gap * gap
            mass += share
            mean += gap * (share / mass)
    return mean, math.sqrt(spread / mass)


@routine
def rescale(weights: Pointer, n: int, scales: np.ndarray) -> None:
    """Turn the blocks' own weights into weights that sum to one."""
    for b in range(len(scales)):
        block, scale = at(weights, b * BLOCK), scales[b]
        for i in range(min(BLOCK, n - b * BLOCK)):
            block[i] *= scale


@reduction
def circular_moments(weights: Pointer, x: Pointer, n: int, deviations: Pointer) -> tuple[float, float]:
    """The mean direction, and the root mean square of the wrapped deviations from it, which are written out."""
    north = east = total = second = 0.0
    for i in range(n):
        north += weights[i] * sine(x[i], 0)
        east += weights[i] * sine(x[i], 1)
    mean = math.atan2(north, east)
    for i in range(n):
        deviation = wrap(_difference(x[i], mean))
        deviations[i] = deviation
        total += weights[i]
        second += weights[i] * deviation * deviation
    return mean, math.sqrt(second / total)


@entry(floats(readonly=True), floats(), floats(2), floats())
def normalize(
    log_weights: np.ndarray, weights: np.ndarray, blocks: np.ndarray, scales: np.ndarray
) -> tuple[float, float]:
    """Write weights that sum to one. Returns the logarithm of their former sum, and the ESS."""
    n = len(weights)
    for b in range(len(blocks)):
        first = b * BLOCK
        weigh_block(at(log_weights, first), at(weights, first), min(BLOCK, n - first), at(blocks[b], 0))
    top, total, ess = combine_weights(blocks, scales)
    rescale(at(weights, 0), n, scales)
    return top + math.log(total), ess


@entry(floats(readonly=True), floats(readonly=True), types.boolean, floats())
def moments(weights: np.ndarray, x: np.ndarray, angular: bool, deviations: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation under weights that sum to one."""
    if angular:
        return circular_moments(at(weights, 0), at(x, 0), len(x), at(deviations, 0))
    mean, spread = block_moments(at(weights, 0), at(x, 0), len(x), _sums(at(weights, 0), len(x))[0])
    return mean, math.sqrt(spread)
