"""Tests whether a cloud has only a few distinct values along some direction, after it has been resampled and moved.

It has if that direction is autocorrelated from one part of the cloud to the next (see `kernels.subsample`).
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.engine.health import (
    ENTANGLED,
    IMPOVERISHED,
    PRIOR_WEIGHTS,
    Health,
    present_values,
    previous_values,
    sample_row,
)
from smc.kernels import subsample
from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import at, on_stack
from smc.kernels.subsample import LAGS, MOST_DIRECTIONS, WIDTH

_MOST_AUTOCORRELATION = 0.45
LARGE_CLOUD, _MORE_LOOKS = 4096, 3
_states = on_stack(types.int64, MOST_DIRECTIONS)


@inlined
def impoverishment_risk(health: Health, particles: Pointer, n: int, harmless: float) -> tuple[float, int, int, float]:
    """Return the risk, its cause and its state; and the largest share of an earlier error that any direction keeps.

    The sample must hold the states' deviations. A subsample is as noisy in a large cloud as in a small one, and its
    chance highs would put a floor under the error bars. So there, a risk that is not `harmless` is measured afresh.
    """
    risk, cause, state, memory = _risk_in_the_sample(health)
    if not risk > harmless or n < LARGE_CLOUD:
        return risk, cause, state, memory
    total = 0.0
    for look in range(1, _MORE_LOOKS + 1):
        _take_sample(health, at(particles, look * (n // health.places.shape[1]) // (_MORE_LOOKS + 1)), n)
        total += _risk_in_the_sample(health)[0]
    return total / _MORE_LOOKS, cause, state, memory


@routine
def _take_sample(health: Health, particles: Pointer, n: int) -> None:
    """Put in the sample the deviations of other particles, for each state that varies."""
    m, weights = health.places.shape[1], sample_row(health, PRIOR_WEIGHTS)
    for state in range(len(health.angular)):
        if health.variances[state, 0] > 0:
            x = present_values(health, state)
            subsample.gather(x, at(particles, state * n), at(health.places, 0), m)
            subsample.centre(x, weights, m, x[0], health.angular[state] != 0)
            health.variances[state, 0] = subsample.weighted_product(weights, x, x, m)


@routine
def _risk_in_the_sample(health: Health) -> tuple[float, int, int, float]:
    """States that a Rao-Blackwellised filter integrates out join no combination."""
    n_states, m = len(health.angular), health.places.shape[1]
    whitened = present_values(health, n_states)
    whitened_previous = at(whitened, min(n_states, MOST_DIRECTIONS) * WIDTH)
    directions, n_directions = _states(), np.int64(0)
    worst, cause, poorest, memory = 0.0, IMPOVERISHED, 0, 0.0
    for state in range(n_states):
        x, between, within = present_values(health, state), health.variances[state, 0], health.variances[state, 1]
        if between > 0:
            autocorrelation = subsample.mean_product(x, subsample.further_on(x, m), m) / (between + within)
            if autocorrelation > worst:
                worst, poorest = autocorrelation, state
            may_join = not within and 8 * n_states <= m
            previous = previous_values(health, state)
            if may_join and subsample.whiten(whitened, whitened_previous, n_directions, x, previous, m):
                directions[n_directions] = state
                n_directions += 1

    if n_directions > 1:
        longest, _ = subsample.largest_covariance(whitened, whitened_previous, n_directions, m)
        memory = longest if longest < 1 else 1.0
        largest, chief = subsample.largest_covariance(whitened, at(whitened, m // LAGS), n_directions, m)
        by_chance = 1.4 * math.sqrt((n_directions - 1) / m)  # the worst of so many directions, in independent draws
        excess = (largest - by_chance) / (1 - by_chance)
        if worst <= _MOST_AUTOCORRELATION and excess > worst:
            worst, cause, poorest = excess, ENTANGLED, directions[chief]
    return worst / _MOST_AUTOCORRELATION, cause, poorest, memory
