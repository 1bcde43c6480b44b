"""Monte Carlo standard errors from one run, estimated from how far batches of related particles differ.

Ancestors are drawn in ascending order, so relatives stay next to each other. A batch of neighbours therefore holds
whole families, but for the two at its ends, and the batches are nearly independent. That gives the variance of a mean
with no labels to carry and no lag to choose: it is the estimator of Chan and Lai (2013), at the lag where families
grow to the size of a batch.

For the likelihood, the edges of some batches are followed through each resampling. Their shares of the weight drift
apart, and -log(1 - sum of squared shares) grows by the variance that the log-likelihood gains (Lee and Whiteley, 2018).
What resampling itself adds is left out. Two sets of batches are staggered, and the older is always the one that is
read, so that it has seen the noise that still matters; it is dropped before too few of its batches survive.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import at, on_stack
from smc.kernels.weights import mass, weighted_sum

BATCHES = 32
# A record holds these four numbers, the edges of the older and of the younger batches, and for each state a countdown
# until its standard error is trusted again. Checkpoints store it.
VARIANCE, BASE, N_RESAMPLINGS, LEAST_ESS, OLDER = range(5)
YOUNGER, WAITS = OLDER + BATCHES + 1, OLDER + 2 * (BATCHES + 1)

_RENEWAL = 0.15  # the variance that the younger batches have gained when they become the older
_COLLAPSE = 1.2  # the variance that the older batches have gained when little more than one of them is left
# If the variance exceeds both limits, in total and per resampling, batches die out before the noise fades.
_MOST_VARIANCE, _MOST_GAIN = 1.5, 0.015
_FEWEST_FAMILIES = 6.0
_RECOVERY = 5.0  # resamplings after a collapse, before a state's batches are trusted again
_batches = on_stack(types.float64, BATCHES)


def new_record(n_particles: int, n_states: int, least_ess: float) -> np.ndarray:
    """Return the record of a new filter, which is taken to have collapsed if its ESS falls below `least_ess`."""
    record = np.zeros(WAITS + n_states)
    record[LEAST_ESS] = least_ess
    edges = np.arange(BATCHES + 1) * n_particles // BATCHES
    record[OLDER:YOUNGER] = record[YOUNGER:WAITS] = edges
    record[BASE] = -math.log(max(1 - np.sum((np.diff(edges) / n_particles) ** 2), 1e-9))
    return record


def likelihood_error(variance: float, record: np.ndarray) -> float:
    """Return the standard error of the log-likelihood, or infinity if too few lineages survive to tell."""
    if variance > max(_MOST_VARIANCE, _MOST_GAIN * record[N_RESAMPLINGS]):
        return math.inf
    return 0.0 if variance < 0 else math.sqrt(variance)


@inlined
def _drift(squares: float) -> float:
    return -math.log(max(1.0 - squares, 1e-9))


@routine
def likelihood_variance(record: Pointer, weights: Pointer, ess: float) -> float:
    """Estimate the variance of the log-likelihood so far, from weights that sum to one."""
    squares = 0.0
    for b in range(OLDER, OLDER + BATCHES):
        squares += mass(at(weights, int(record[b])), int(record[b + 1] - record[b])) ** 2
    if ess < record[LEAST_ESS] or _drift(squares) > _COLLAPSE:
        return math.inf
    return record[VARIANCE] + _drift(squares) - record[BASE]


@routine
def _follow(edges: Pointer, weights: Pointer, ancestors: Pointer, n: int) -> float:
    """Move each edge to the first child of the particles after it. Return the drift of the batches' new sizes."""
    position, before, squares = 0.0, 0, 0.0
    for b in range(1, BATCHES + 1):
        edge = int(edges[b])
        position += n * mass(at(weights, before), edge - before)
        before = edge
        child = min(int(position), n)  # This guess is within a step or two, except in multinomial resampling.
        while child > 0 and ancestors[child - 1] >= edge:
            child -= 1
        while child < n and ancestors[child] < edge:
            child += 1
        edges[b] = child
        squares += ((child - edges[b - 1]) / n) ** 2
    return _drift(squares)


@routine
def resampled(record: Pointer, variance: float, weights: Pointer, ancestors: Pointer, n: int, n_states: int) -> None:
    """Update the record after a resampling, given the `variance` of the log-likelihood before it."""
    record[VARIANCE] = variance
    record[BASE] = _follow(at(record, OLDER), weights, ancestors, n)
    record[N_RESAMPLINGS] += 1.0
    younger = _follow(at(record, YOUNGER), weights, ancestors, n)
    if younger > _RENEWAL + 1.0 / BATCHES:
        record[BASE] = younger
        for b in range(BATCHES + 1):
            record[OLDER + b], record[YOUNGER + b] = record[YOUNGER + b], b * n // BATCHES
    for state in range(WAITS, WAITS + n_states):
        record[state] = max(record[state] - 1.0, min(record[state], 1.0))


@routine
def batch_squares(weights: Pointer, n: int, squares: Pointer) -> None:
    """Write the sum of the batches' squared weights into `squares`, for 32, 16 and 8 batches."""
    shares = _batches()
    for b in range(BATCHES):
        first = b * n // BATCHES
        shares[b] = mass(at(weights, first), (b + 1) * n // BATCHES - first)
    for level in range(3):
        squares[level] = _merge(shares, BATCHES >> level)


@routine
def _merge(sums: Pointer, count: int) -> float:
    """Return the sum of the squares of `sums`, and merge neighbouring pairs of them in place."""
    squares = 0.0
    for b in range(count // 2):
        squares += sums[2 * b] ** 2 + sums[2 * b + 1] ** 2
        sums[b] = sums[2 * b] + sums[2 * b + 1]
    return squares


@routine
def mean_error(weights: Pointer, x: Pointer, n: int, mean: float, std: float, squares: Pointer, wait: Pointer) -> float:
    """Return the standard error of a weighted mean. `squares` is the output of `batch_squares`.

    Wider batches cut fewer families, so the largest estimate of the three widths is taken. The error is infinite if a
    few families hold all the weight or all the spread, and until new ones have grown apart.
    """
    sums = _batches()
    variance, largest, finest = 0.0, 0.0, 0.0
    for b in range(BATCHES):
        first = b * n // BATCHES
        sums[b] = weighted_sum(at(weights, first), at(x, first), (b + 1) * n // BATCHES - first, mean)
        largest = max(largest, sums[b] ** 2)
        finest += sums[b] ** 2
    for level in range(3):
        variance = max(variance, _merge(sums, BATCHES >> level) / max(1.0 - squares[level], 0.25))
    varies = std > 1e-14 * abs(mean)
    if squares[0] * _FEWEST_FAMILIES > 1.5 or (varies and variance * _FEWEST_FAMILIES > std * std):
        wait[0] = _RECOVERY
    elif wait[0] == 1.0 and varies and largest < 0.5 * finest:
        wait[0] = 0.0
    # A variance from B effective batches is itself uncertain, and Student's 95% point is about 2 (1 + 1.25 / B).
    return math.inf if wait[0] else math.sqrt(variance) * (1.0 + 1.25 * squares[0])
