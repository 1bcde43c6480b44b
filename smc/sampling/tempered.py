"""Adaptive tempered SMC, in its waste-free form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from smc import resampling, weights
from smc.distributions import Distribution
from smc.distributions.covariance import factorize
from smc.errors import DegeneracyWarning, ModelError, ZeroLikelihoodError, check_count, warn
from smc.sampling.sample import Sample
from smc.sampling.targets import as_law, draw, joint_logpdf, log_densities

_MOST_STAGES = 2000
_LEAST_ALIVE = 10  # for each dimension; chains never leave the span of the draws that they start from
_MOST_MEMORY = 0.25  # the correlation of the log-likelihood between a chain's ends, beyond its sampling error


def tempered_smc(
    log_likelihood: Callable[[np.ndarray], Any],
    prior: Any,
    *,
    n_samples: int = 20_000,
    chain_length: int = 100,
    ess_threshold: float = 0.5,
    rng: Any = None,
) -> Sample:
    """A weighted sample from ``prior * likelihood``, and the evidence as its `log_normalizer`.

    The likelihood's exponent rises from 0 to 1, each time by as much as leaves the `ess_threshold` share of the
    sample effective. Then a few draws are resampled, each starts a Metropolis chain, and all the chains' states
    make the next sample.

    Parameters
    ----------
    log_likelihood : function
        Takes draws of shape (n,) or (n, k), all inside the prior's support, and returns shape (n,).
    prior : continuous distribution of numbers or vectors
    n_samples : int
        Rounded up to a whole number of chains, of which there must be at least 20.
    chain_length : int
        It should be several times the chains' autocorrelation time, which grows with the dimension.

    Warns
    -----
    DegeneracyWarning
        If the chains are too short to forget their starts, or the likelihood is zero at nearly all the first draws.

    References
    ----------
    Dau and Chopin (2022), Waste-free sequential Monte Carlo.

    Examples
    --------
    >>> sample = smc.sampling.tempered_smc(lambda x: smc.Normal(x, 0.1).logpdf(2.0), smc.Normal(0, 1), rng=0)
    >>> print(sample.expectation().value.round(1), round(sample.log_normalizer))
    2.0 -3
    """
    law, generator = as_law(prior, "The prior"), np.random.default_rng(rng)
    length = check_count("chain_length", chain_length)
    n_chains = -(-check_count("n_samples", n_samples) // length)
    if law.discrete or n_chains < 20 or length < 2 or not 0 < ess_threshold < 1:
        raise ValueError(
            "tempered_smc needs a continuous prior, a chain_length of at least 2, n_samples of at least 20 times that, "
            "and an ess_threshold strictly between 0 and 1."
        )
    x = draw(law, n_chains * length, generator)
    scores = log_densities(log_likelihood, x, "log_likelihood")
    if scores.max() == -np.inf:
        raise ZeroLikelihoodError(f"The likelihood is zero at all {len(x):,} draws from the prior.")
    n_alive = np.count_nonzero(scores > -np.inf)
    chains = founders = np.arange(len(x))
    power = log_evidence = variance = memory = 0.0
    scale = 2.38 / math.sqrt(math.prod(law.shape))
    for _ in range(_MOST_STAGES):
        rise = next_rise(scores, 1 - power, ess_threshold)
        shares, log_total, _ = weights.normalize(rise * scores)
        log_evidence += log_total - math.log(len(x))
        by_chain = np.bincount(chains, shares)  # whole chains are nearly independent, where their states are not
        variance += len(by_chain) * by_chain.var(ddof=1)
        if rise == 1 - power:
            break
        power += rise
        cov = np.atleast_2d(np.cov(x.T, aweights=shares, ddof=0))
        starts = resampling.systematic(shares, n_chains, generator)
        factor = scale * factorize(cov, "the sample's covariance").root
        x, scores, rate = _walk(log_likelihood, law, power, x[starts], scores[starts], factor, length, generator)
        chains, founders = np.tile(np.arange(n_chains), length), np.tile(founders[starts], length)
        scale *= math.exp(3 * (rate - 0.3))
        memory = max(
            memory, _correlation(scores[:n_chains], scores[-n_chains:]) - 3 / math.sqrt(n_chains) if rate else 1
        )
    else:
        raise ModelError(f"The exponent reached only {power:.3g} in {_MOST_STAGES} stages. Is the posterior proper?")
    if n_alive < min(_LEAST_ALIVE * math.prod(law.shape), len(x)):
        message = f"The likelihood is zero at all but {n_alive} draws from the prior, so the result may be far off."
        warn(f"{message} Raise n_samples, or narrow the prior.", DegeneracyWarning)
    elif memory > _MOST_MEMORY:
        message = "The chains did not forget their starts, so the evidence and its error may be far off."
        warn(f"{message} Raise chain_length, and n_samples with it.", DegeneracyWarning)
    return Sample(
        x, shares, log_normalizer=log_evidence, log_normalizer_se=math.sqrt(variance), _families=(chains, founders)
    )


def next_rise(scores: np.ndarray, most: float, share: float, log_weights: Any = 0.0) -> float:
    """The largest exponent of some likelihoods, up to `most`, that leaves a `share` of the draws effective.

    Draws of zero likelihood are lost at any exponent, so they do not count.
    """
    alive = scores + log_weights > -np.inf
    gains, held = scores[alive], np.broadcast_to(log_weights, alive.shape)[alive]

    def fits(rise: float) -> bool:
        return weights.ess(held + rise * gains) >= share * len(gains)

    if fits(most):
        return most
    low, high = -700.0, math.log(most)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if fits(math.exp(middle)) else (low, middle)
    return math.exp(low)


def _walk(
    log_likelihood: Callable[[np.ndarray], Any],
    prior: Distribution,
    power: float,
    x: np.ndarray,
    scores: np.ndarray,
    factor: np.ndarray,
    length: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Metropolis chains side by side. Returns all their states, a step at a time, with scores and acceptance rate."""
    states, all_scores, accepted = [x], [scores], 0.0
    density = joint_logpdf(prior, x) + power * scores
    for _ in range(length - 1):
        candidate = x + (rng.standard_normal((len(x), len(factor))) @ factor.T).reshape(x.shape)
        log_prior, new_scores = joint_logpdf(prior, candidate), np.full(len(x), -np.inf)
        if (inside := log_prior > -np.inf).any():
            new_scores[inside] = log_densities(log_likelihood, candidate[inside], "log_likelihood")
        proposed = log_prior + power * new_scores
        accept = density - rng.standard_exponential(len(x)) < proposed
        x = np.where(accept, candidate.T, x.T).T
        scores, density = np.where(accept, new_scores, scores), np.where(accept, proposed, density)
        states.append(x)
        all_scores.append(scores)
        accepted += accept.mean()
    return np.concatenate(states), np.concatenate(all_scores), accepted / (length - 1)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) > 0 and np.ptp(b) > 0 else 0.0
