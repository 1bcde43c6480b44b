"""Notices when a particle filter has lost the posterior, and says for how long its errors cannot be trusted.

Weights can only choose among the values that the cloud has. Those may be too few (see `impoverishment`), or the
readings may have left them behind (see `pulls`). If one reading does that, the weights have a heavy tail.

Each of these three tests gives a risk, which is one at its limit. Near that limit, the errors that batches of relatives
show are too small, and a doubt is added to them. Beyond it the filter has failed. So it has if the weights collapse or
are rounded. A failure leaves a far larger doubt, and the filter is lost until that has fallen to the doubt at the
limit. Doubt fades only as fast as the exact filter would forget an error in its mean.

The constants were chosen on the design models of ``benchmarks/calibration.py``, and on level shifts of other sizes.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.engine import health as h
from smc.engine.health import AUTOCORRELATION_RISK, DOUBT, DRIFT, HAS_FAILED, LONGEST_MEMORY, Health
from smc.engine.impoverishment import LARGE_CLOUD, impoverishment_risk
from smc.engine.pulls import pull_discount, pull_risk
from smc.kernels import subsample
from smc.kernels import weights as sums
from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.intrinsics import at, on_stack

_LARGEST_TAIL_INDEX = 1.4  # Its risk is the index itself. That is estimated from so few weights that it gets a margin.
_LARGEST_LOG_WEIGHT = 1e12
_HARMLESS_RISK = 0.4
_DOUBT_AT_THE_LIMIT = 0.7
_LEAST_DOUBT_OF_A_FAILURE = 3.0
_summary = on_stack(types.float64, sums.MOMENTS)


@routine
def before_stage(
    health: Health, particles: Pointer, log_weights: np.ndarray, ancestors: np.ndarray, resampled: bool
) -> None:
    """Note the states and the weights from which the subsample starts a stage."""
    m, n = health.places.shape[1], len(log_weights)
    places, weights = at(health.places, 0), h.sample_row(health, h.PRIOR_WEIGHTS)
    if resampled:
        for j in range(m):
            places[m + j] = ancestors[places[j]]
            weights[j] = 1 / m
        places = at(places, m)
    else:
        _take_weights(weights, at(log_weights, 0), places, m)
    for state in range(len(health.angular)):
        subsample.gather(h.previous_values(health, state), at(particles, state * n), places, m)


@routine
def after_stage(
    health: Health,
    row: int,
    particles: Pointer,
    log_weights: np.ndarray,
    resampled: bool,
    ess: float,
    log_likelihood: float,
) -> None:
    """Judge a stage of a row. `resampled` says whether it began so, and `log_likelihood` is the row's so far."""
    record, n = health.record, len(log_weights)
    risk, cause, state, memory = 0.0, h.OUTRUN, 0, 0.0
    tail_index = doubt = longest_memory = 0.0
    if len(health.angular):
        _take_weights(h.sample_row(health, h.WEIGHTS), at(log_weights, 0), at(health.places, 0), health.places.shape[1])
        is_pending = health.origins[row] < 0
        risk, state, memory = pull_risk(health, particles, n, log_likelihood, is_pending)
        doubt = _doubt(risk) * pull_discount(risk, n)
        if resampled:
            found = impoverishment_risk(health, particles, n, _HARMLESS_RISK)
            record[AUTOCORRELATION_RISK], other_cause, other_state, record[LONGEST_MEMORY] = found
            if record[AUTOCORRELATION_RISK] > risk:
                risk, cause, state = record[AUTOCORRELATION_RISK], other_cause, other_state
        # Some combination of the states may keep an error for ever, as a conserved total does, and yet be too narrow
        # to matter. So a large cloud forgets a near failure as the states themselves do.
        longest_memory = max(memory, record[LONGEST_MEMORY])
        memory = longest_memory if record[HAS_FAILED] or n < LARGE_CLOUD else memory
        if ess < min(n / 10, 100):  # Otherwise the largest weights matter too little.
            tail_index = sums.tail_index(at(log_weights, 0), n)

    record[DOUBT] = max(record[DOUBT] * memory, doubt, _doubt(max(tail_index, record[AUTOCORRELATION_RISK])))
    record[DRIFT] = (record[DRIFT] + health.drift * resampled) * longest_memory**2
    if ess < health.least_ess:
        cause = h.COLLAPSED
    elif abs(log_likelihood) > _LARGEST_LOG_WEIGHT:
        cause = h.ROUNDED
    elif tail_index > _LARGEST_TAIL_INDEX:
        cause = h.HEAVY_TAILED
    elif not risk > 1:
        cause = h.NONE
    if cause != h.NONE or record[AUTOCORRELATION_RISK] > 1:
        # A reading with the log-density -L may lie sqrt(2 L) standard deviations out, and pull the posterior as far.
        record[DOUBT] = max(record[DOUBT], _LEAST_DOUBT_OF_A_FAILURE, math.sqrt(2 * abs(log_likelihood)))
        record[HAS_FAILED] = True
        if health.findings[row, h.CAUSE] == h.NONE:
            health.findings[row, h.CAUSE] = cause
            health.findings[row, h.STATE] = state
    health.findings[row, h.IS_LOST] = record[DOUBT] > _DOUBT_AT_THE_LIMIT


@inlined
def _doubt(risk: float) -> float:
    """Return the error that a near failure may leave, in standard deviations. It is negative for a harmless risk."""
    return _DOUBT_AT_THE_LIMIT * (min(risk, 1.0) - _HARMLESS_RISK) / (1 - _HARMLESS_RISK)


@inlined
def widened(record: np.ndarray, error: float, std: float) -> float:
    """Return a mean's Monte Carlo standard error, given the one that its batches show."""
    if record[DOUBT] > _DOUBT_AT_THE_LIMIT:
        return math.inf
    hidden = record[DOUBT] ** 2 + record[DRIFT]
    return math.sqrt(error**2 + hidden * std**2) if hidden > 0 else error


@routine
def _take_weights(weights: Pointer, log_weights: Pointer, places: Pointer, m: int) -> None:
    """Write the subsample's weights, which sum to one. They are NaN if it has none."""
    summary = _summary()
    subsample.gather(weights, log_weights, places, m)
    sums.weigh_block(weights, weights, m, summary)
    scale = 1 / summary[sums.TOTAL]
    for j in range(m):
        weights[j] *= scale
