"""Sums over weighted particles.

Each sum is taken over fixed blocks, and the blocks are combined in order, so that the result does not depend on
which thread took which block. A row of `blocks` holds one block's summary: its largest log-weight, the sum and
the sum of squares of its weights relative to that, then a mean and a sum of squared deviations for each column.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, entry, floats, routine
from smc.kernels.elementary import exp_of_nonpositive, larger, sine, wrap
from smc.kernels.intrinsics import at, lowest_bit, on_stack
from smc.kernels.lanes import LANES, flags_of, fma, largest_of, load_up_to, spread, store_up_to, sum_of

BLOCK = 256
TOP, TOTAL, SQUARES, MOMENTS = range(4)
_TAIL = 20
_largest = on_stack(types.float64, _TAIL + 1)


@routine
def mass(weights: Pointer, n: int) -> float:
    total = spread(0.0)
    for i in range(0, n, LANES):
        total += load_up_to(weights, i, n, 0.0)
    return sum_of(total)


@routine
def weighted_sum(weights: Pointer, x: Pointer, n: int, origin: float) -> float:
    total = spread(0.0)
    for i in range(0, n, LANES):
        total = fma(load_up_to(weights, i, n, 0.0), load_up_to(x, i, n, origin) - origin, total)
    return sum_of(total)


@routine
def weigh_block(log_weights: Pointer, weights: Pointer, n: int, summary: Pointer) -> None:
    """Write a block's weights, relative to its largest, and their sums."""
    best = spread(-math.inf)
    total, squares = spread(0.0), spread(0.0)
    for i in range(0, n, LANES):
        best = larger(load_up_to(log_weights, i, n, -math.inf), best)
    top = largest_of(best)
    for i in range(0, n, LANES):
        store_up_to(weights, i, n, exp_of_nonpositive(load_up_to(log_weights, i, n, -math.inf) - top))
    for i in range(0, n, LANES):
        lane_weights = load_up_to(weights, i, n, 0.0)
        total += lane_weights
        squares = fma(lane_weights, lane_weights, squares)
    summary[TOP], summary[TOTAL], summary[SQUARES] = top, sum_of(total), sum_of(squares)


@routine
def heavy_particle(weights: Pointer, n: int) -> int:
    """Return the first particle of a block that has at least half its largest weight, or 0 if none has any weight."""
    for i in range(0, n, LANES):
        heavy = flags_of(load_up_to(weights, i, n, 0.0) >= 0.5)
        if heavy:
            return i + lowest_bit(heavy)
    return 0


@routine
def block_moments(weights: Pointer, x: Pointer, n: int, total: float, centre: float) -> tuple[float, float]:
    """Return the weighted mean and the weighted sum of squared deviations from it.

    They are taken about a `centre`, so that a distant origin costs no precision. A heavy particle of a block will do:
    it lies within 23 standard deviations of the block's mean, so at most 9 bits cancel.
    """
    if total == 0.0:
        return 0.0, 0.0
    firsts, seconds = spread(0.0), spread(0.0)
    for i in range(0, n, LANES):
        deviation = load_up_to(x, i, n, centre) - centre
        weighted = load_up_to(weights, i, n, 0.0) * deviation
        firsts += weighted
        seconds = fma(weighted, deviation, seconds)
    first = sum_of(firsts)
    return centre + first / total, max(sum_of(seconds) - first * (first / total), 0.0)


@routine
def plain_moments(weights: Pointer, x: Pointer, n: int) -> tuple[float, float]:
    """Return the mean and standard deviation under weights that sum to one, computed in two passes."""
    total = mass(weights, n)
    mean, squares = block_moments(weights, x, n, total, weighted_sum(weights, x, n, 0.0) / total)
    return mean, math.sqrt(squares)


@routine
def combine_weights(blocks: np.ndarray, scales: np.ndarray) -> tuple[float, float, float]:
    """Return the largest log-weight, the total relative to it, and the ESS. Write each block's normalising scale."""
    n_blocks = len(blocks)
    top, total, squares = -math.inf, 0.0, 0.0
    for b in range(n_blocks):
        top = max(top, blocks[b, TOP])
        scales[b] = blocks[b, TOP]
    if n_blocks == 1:
        scales[0] = 1.0
    for b in range(0, n_blocks if n_blocks > 1 else 0, LANES):
        store_up_to(at(scales, 0), b, n_blocks, exp_of_nonpositive(load_up_to(at(scales, 0), b, n_blocks, top) - top))
    for b in range(n_blocks):
        total += scales[b] * blocks[b, TOTAL]
        squares += scales[b] * scales[b] * blocks[b, SQUARES]
    for b in range(n_blocks):
        scales[b] /= total
    return top, total, total * total / squares


@routine
def combine_moments(blocks: np.ndarray, scales: np.ndarray, column: int) -> tuple[float, float]:
    """Return the mean and standard deviation of a column, from the variances within and between the blocks."""
    place = MOMENTS + 2 * column
    heaviest, shift, variance = 0, 0.0, 0.0
    for b in range(len(blocks)):
        heaviest = b if scales[b] > scales[heaviest] else heaviest
    for b in range(len(blocks)):
        shift += scales[b] * blocks[b, TOTAL] * (blocks[b, place] - blocks[heaviest, place])
    mean = blocks[heaviest, place] + shift
    for b in range(len(blocks)):
        gap = blocks[b, place] - mean
        if scales[b] > 0.0:  # Particles with no weight may have run so far that their spread is infinite.
            variance += scales[b] * blocks[b, TOTAL] * gap * gap + scales[b] * blocks[b, place + 1]
    return mean, math.sqrt(variance)


@routine
def tail_index(log_weights: Pointer, n: int) -> float:
    """Estimate the Pareto index of the weights from the largest few (Hill, 1975). From one up, they have no mean."""
    largest = _largest()  # in ascending order
    for k in range(_TAIL + 1):
        largest[k] = -math.inf
    for i in range(n):
        if log_weights[i] > largest[0]:
            k = 0
            while k < _TAIL and largest[k + 1] < log_weights[i]:
                largest[k] = largest[k + 1]
                k += 1
            largest[k] = log_weights[i]
    excess = 0.0
    for k in range(1, _TAIL + 1):
        excess += largest[k] - largest[0]
    return excess / _TAIL if excess < math.inf else 0.0  # Too few particles may have any weight to make a tail.


@routine
def rescale(weights: Pointer, n: int, scales: np.ndarray, first_block: int, stop_block: int) -> None:
    """Turn the blocks' own weights into weights that sum to one."""
    for b in range(first_block, stop_block):
        for i in range(b * BLOCK, min((b + 1) * BLOCK, n), LANES):
            store_up_to(weights, i, n, load_up_to(weights, i, n, 0.0) * scales[b])


@routine
def circular_moments(weights: Pointer, x: Pointer, n: int, deviations: Pointer) -> tuple[float, float]:
    """Return the mean direction and the root mean square of the wrapped `deviations` from it, which are written too."""
    sines, cosines, second = spread(0.0), spread(0.0), spread(0.0)
    for i in range(0, n, LANES):
        lane_weights, angles = load_up_to(weights, i, n, 0.0), load_up_to(x, i, n, 0.0)
        sines, cosines = fma(lane_weights, sine(angles, 0), sines), fma(lane_weights, sine(angles, 1), cosines)
    mean = math.atan2(sum_of(sines), sum_of(cosines))
    for i in range(0, n, LANES):
        deviation = wrap(load_up_to(x, i, n, 0.0) - mean)
        store_up_to(deviations, i, n, deviation)
        second += load_up_to(weights, i, n, 0.0) * deviation * deviation
    return mean, math.sqrt(sum_of(second) / mass(weights, n))


@entry(floats(readonly=True), floats(), floats(2), floats())
def normalize(
    log_weights: np.ndarray, weights: np.ndarray, blocks: np.ndarray, scales: np.ndarray
) -> tuple[float, float]:
    """Write weights that sum to one. Return the logarithm of the unnormalised sum, and the ESS."""
    n = len(weights)
    for b in range(len(blocks)):
        first = b * BLOCK
        weigh_block(at(log_weights, first), at(weights, first), min(BLOCK, n - first), at(blocks[b], 0))
    top, total, ess = combine_weights(blocks, scales)
    rescale(at(weights, 0), n, scales, np.int64(0), len(blocks))
    return top + math.log(total), ess


@entry(floats(readonly=True), floats(readonly=True), types.boolean, floats())
def moments(weights: np.ndarray, x: np.ndarray, angular: bool, deviations: np.ndarray) -> tuple[float, float]:
    """Return the mean and standard deviation under weights that sum to one."""
    if angular:
        return circular_moments(at(weights, 0), at(x, 0), len(x), at(deviations, 0))
    return plain_moments(at(weights, 0), at(x, 0), len(x))
