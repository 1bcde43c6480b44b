"""Tests whether the readings have pulled the posterior further than the cloud can follow.

Reweighting N draws reaches about sqrt(2 log N) standard deviations (Chatterjee and Diaconis, 2018). So the pulls on
each state's mean are added up, and fade as noise renews the cloud. They do not fade in a run of surprising readings,
since a cloud that is being left behind narrows, and so only seems to be renewed.
"""

from __future__ import annotations

import math

from smc.engine.health import (
    HAS_VARIED,
    LATEST_PULL,
    PRIOR_WEIGHTS,
    SUMMED_PULL,
    USUAL_LOG_LIKELIHOOD,
    VARIANCES,
    WAS_SURPRISED,
    WEIGHTS,
    Health,
    items_of,
    present_values,
    previous_values,
    sample_row,
)
from smc.kernels import subsample
from smc.kernels.compiler import Pointer, inlined
from smc.kernels.intrinsics import at
from smc.kernels.weights import weighted_sum

_MOST_SQUARED_PULL = 1.6  # times the logarithm of the number of particles
_LARGEST_PULL = 0.5  # The weights show whether one large pull was too much, so it counts for no more than this.
_LARGEST_SURPRISING_PULL = 1.5
_SLIGHT_PULL = 0.05
_SURPRISE = 3.0  # Readings are surprising if their log-likelihood is this far below the usual one.


@inlined
def pull_risk(
    health: Health, particles: Pointer, n: int, log_likelihood: float, is_pending: bool
) -> tuple[float, int, float]:
    """Return the risk, the state that runs it, and the largest share of an earlier error that any state keeps.

    This leaves in the sample each state's deviations from its predicted mean, and from its previous one. If the stage
    `is_pending`, its moves may be made again, and so it renews nothing.
    """
    record, m, weights = health.record, health.places.shape[1], sample_row(health, WEIGHTS)
    typical = 0
    while typical < m - 1 and not weights[typical] * m >= 0.99:
        typical += 1
    usual = record[USUAL_LOG_LIKELIHOOD] or log_likelihood
    has_readings = abs(log_likelihood) > 1e-9
    is_surprised = has_readings and log_likelihood < usual - _SURPRISE

    squared_pull, pulled, memory = 0.0, 0, 0.0
    chief_pull, is_reversed = _SLIGHT_PULL, False
    for state in range(len(health.angular)):
        own = items_of(health, state)
        pull, fading, own_memory = _follow(health, state, particles, n, typical)
        if is_pending:
            pull, fading, own_memory = 0.0, 1.0, 1.0
        memory = max(memory, own_memory)
        if abs(pull) > chief_pull:
            chief_pull, is_reversed = abs(pull), pull * own[LATEST_PULL] < 0
        _add_pull(own, pull, fading, is_surprised, record[WAS_SURPRISED] != 0)
        if own[SUMMED_PULL] ** 2 > squared_pull:
            squared_pull, pulled = own[SUMMED_PULL] ** 2, state

    if is_surprised and record[WAS_SURPRISED] and is_reversed:  # The readings are only noisier, or more in number.
        record[USUAL_LOG_LIKELIHOOD] = log_likelihood
        record[WAS_SURPRISED] = False
    elif has_readings:
        record[USUAL_LOG_LIKELIHOOD] = usual if is_surprised else usual + (log_likelihood - usual) / 5
        record[WAS_SURPRISED] = is_surprised
    return squared_pull / (_MOST_SQUARED_PULL * math.log(n)), pulled, memory


@inlined
def pull_discount(risk: float, n: int) -> float:
    """Return how much less error a risk leaves among `n` particles than among a thousand.

    A pull of z costs a factor of exp(z² / 2) in particles. So at a given risk, those that count are a power of `n`.
    """
    return min(1000 / n, 1.0) ** (0.5 - 0.25 * _MOST_SQUARED_PULL * min(risk, 1.0))


@inlined
def _add_pull(own: Pointer, pull: float, fading: float, is_surprised: bool, was_surprised: bool) -> None:
    """Add a stage's pull to a state's items in the record."""
    largest = _LARGEST_SURPRISING_PULL if is_surprised else _LARGEST_PULL
    if is_surprised and was_surprised and pull * own[LATEST_PULL] > 0:
        fading = 1.0 if pull * own[SUMMED_PULL] > 0 else 0.0
    own[SUMMED_PULL] = own[SUMMED_PULL] * fading + min(max(pull, -largest), largest)
    if abs(pull) > _SLIGHT_PULL:
        own[LATEST_PULL] = pull


@inlined
def _follow(health: Health, state: int, particles: Pointer, n: int, typical: int) -> tuple[float, float, float]:
    """Return the pull on a state, and the shares that the stage leaves of its earlier pulls and of an earlier error.

    The pull is in predicted standard deviations. `typical` is a member of the subsample that has some weight.
    """
    own, m = items_of(health, state), health.places.shape[1]
    places, is_angle = at(health.places, 0), health.angular[state] != 0
    prior_weights, weights = sample_row(health, PRIOR_WEIGHTS), sample_row(health, WEIGHTS)
    x, previous = present_values(health, state), previous_values(health, state)
    subsample.gather(x, at(particles, state * n), places, m)
    rounding = (1e-12 * x[typical]) ** 2
    subsample.centre(x, prior_weights, m, x[typical], is_angle)
    subsample.centre(previous, prior_weights, m, previous[typical], is_angle)
    earlier = subsample.weighted_product(prior_weights, previous, previous, m)
    predicted = subsample.weighted_product(prior_weights, x, x, m)
    within = 0.0
    if health.variance_columns[state] >= 0:
        subsample.gather(sample_row(health, VARIANCES), at(particles, health.variance_columns[state] * n), places, m)
        within = weighted_sum(weights, sample_row(health, VARIANCES), m, 0.0)
    health.variances[state, 0] = predicted if predicted > rounding else 0.0
    health.variances[state, 1] = within

    # A state that has lost its spread keeps any error, unless the transition itself has made it certain.
    own[HAS_VARIED] = predicted > rounding or (own[HAS_VARIED] != 0 and not earlier > rounding)
    if not predicted > rounding:
        return 0.0, 1.0, own[HAS_VARIED]
    shift = weighted_sum(weights, x, m, 0.0)
    kept = abs(subsample.weighted_product(weights, x, x, m) - shift**2 + within) / (predicted + within)
    covariance = abs(subsample.weighted_product(prior_weights, x, previous, m))
    correlation = covariance / math.sqrt(earlier) / math.sqrt(predicted) if earlier > rounding else 0.0
    if not kept + correlation < math.inf:  # The subsample has no weight.
        return 0.0, 1.0, 1.0
    # The correlation across the move and the root of the share of variance kept both say how little is renewed.
    fading = math.sqrt(correlation * math.sqrt(min(kept, 1.2)))
    memory = min(covariance / earlier * kept, 1.0) if earlier > rounding else 1.0
    return shift / math.sqrt(predicted + within), fading, memory
