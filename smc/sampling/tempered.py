"""Adaptive tempered SMC, in its waste-free form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smc import resampling, weights
from smc.distributions import Distribution
from smc.distributions.covariance import factorize
from smc.errors import DegeneracyWarning, ModelError, ZeroLikelihoodError, check_count, warn
from smc.sampling.sample import Sample
from smc.sampling.targets import draw, joint_logpdf, log_densities, require_distribution
from smc.typing import Seed

_MAX_STAGES = 2000
_MIN_POSSIBLE = 10  # draws of positive likelihood per dimension, since chains never leave the span of their starts
_MAX_CORRELATION = 0.25  # of the log-likelihood between a chain's two ends, beyond its sampling error


def tempered_smc(
    log_likelihood: Callable[[np.ndarray], ArrayLike],
    prior: Any,
    *,
    n_samples: int = 20_000,
    chain_length: int = 100,
    ess_threshold: float = 0.5,
    rng: Seed = None,
) -> Sample:
    """Return a weighted sample from ``prior * likelihood``, with the evidence as its `log_normalizer`.

    The likelihood's exponent rises from 0 to 1, each time by as much as leaves the `ess_threshold` share of the
    sample effective. Then a few draws are resampled, each starts a Metropolis chain, and all the chains' states
    make the next sample.

    Parameters
    ----------
    log_likelihood : function
        Takes draws of shape (n,) or (n, k), all inside the prior's support, and returns shape (n,).
    prior : continuous distribution of numbers or vectors
    n_samples : int
        The sample size, rounded up to a whole number of chains, of which there must be at least 20.
    chain_length : int
        The states in each chain. Make it several times the autocorrelation time, which grows with the dimension.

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
    prior = require_distribution(prior, "The prior")
    generator = np.random.default_rng(rng)
    length = check_count("chain_length", chain_length)
    n_chains = -(-check_count("n_samples", n_samples) // length)
    if prior.discrete or n_chains < 20 or length < 2 or not 0 < ess_threshold < 1:
        raise ValueError(
            "tempered_smc needs a continuous prior, a chain_length of at least 2, n_samples of at least 20 times that, "
            "and an ess_threshold strictly between 0 and 1."
        )
    x = draw(prior, n_chains * length, generator)
    log_likelihoods = log_densities(log_likelihood, x, "log_likelihood")
    if log_likelihoods.max() == -np.inf:
        raise ZeroLikelihoodError(f"The likelihood is zero at all {len(x):,} draws from the prior.")
    n_possible = np.count_nonzero(log_likelihoods > -np.inf)
    n_dims = math.prod(prior.shape)
    chains = founders = np.arange(len(x))  # each draw's latest chain, and its ancestor among the draws from the prior
    power = log_evidence = variance = correlation = 0.0
    scale = 2.38 / math.sqrt(n_dims)
    for _ in range(_MAX_STAGES):
        increment = next_exponent_increment(log_likelihoods, 1 - power, ess_threshold)
        normalized, log_total, _ = weights.normalize(increment * log_likelihoods)
        log_evidence += log_total - math.log(len(x))
        by_chain = np.bincount(chains, normalized)  # Whole chains are nearly independent, though their states are not.
        variance += len(by_chain) * by_chain.var(ddof=1)
        if increment == 1 - power:
            break
        power += increment
        cov = np.atleast_2d(np.cov(x.T, aweights=normalized, ddof=0))
        ancestors = resampling.systematic(normalized, n_chains, generator)
        factor = scale * factorize(cov, "the sample's covariance").root
        x, log_likelihoods, acceptance_rate = _metropolis_chains(
            log_likelihood, prior, power, x[ancestors], log_likelihoods[ancestors], factor, length, generator
        )
        chains = np.tile(np.arange(n_chains), length)
        founders = np.tile(founders[ancestors], length)
        scale *= math.exp(3 * (acceptance_rate - 0.3))
        first, last = log_likelihoods[:n_chains], log_likelihoods[-n_chains:]
        correlation = max(correlation, _correlation(first, last) - 3 / math.sqrt(n_chains) if acceptance_rate else 1)
    else:
        raise ModelError(f"The exponent reached only {power:.3g} in {_MAX_STAGES} stages. Is the posterior proper?")
    if n_possible < min(_MIN_POSSIBLE * n_dims, len(x)):
        message = f"The likelihood is zero at all but {n_possible} draws from the prior, so the result may be far off."
        warn(f"{message} Raise n_samples, or narrow the prior.", DegeneracyWarning)
    elif correlation > _MAX_CORRELATION:
        message = "The chains did not forget their starts, so the evidence and its error may be far off."
        warn(f"{message} Raise chain_length, and n_samples with it.", DegeneracyWarning)
    return Sample(
        x, normalized, log_normalizer=log_evidence, log_normalizer_se=math.sqrt(variance), _families=(chains, founders)
    )


def next_exponent_increment(
    log_likelihoods: np.ndarray, limit: float, ess_share: float, log_weights: np.ndarray | float = 0.0
) -> float:
    """Return the largest increment of the exponent, up to `limit`, that keeps the ESS at `ess_share` of the draws.

    Draws of zero likelihood or weight are lost at any exponent, so they do not count.
    """
    possible = log_likelihoods + log_weights > -np.inf
    log_likelihoods = log_likelihoods[possible]
    log_weights = np.broadcast_to(log_weights, possible.shape)[possible]

    def fits(increment: float) -> bool:
        return weights.ess(log_weights + increment * log_likelihoods) >= ess_share * len(log_likelihoods)

    if fits(limit):
        return limit
    low, high = -700.0, math.log(limit)  # Bisect on the logarithm of the increment.
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if fits(math.exp(middle)) else (low, middle)
    return math.exp(low)


def _metropolis_chains(
    log_likelihood: Callable[[np.ndarray], ArrayLike],
    prior: Distribution,
    power: float,
    x: np.ndarray,
    log_likelihoods: np.ndarray,
    factor: np.ndarray,
    length: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Run a random-walk Metropolis chain from each row of `x`, targeting ``prior * likelihood ** power``.

    Return all the states, ordered by step and then by chain, with their log-likelihoods and the acceptance rate.
    """
    states, all_log_likelihoods = [x], [log_likelihoods]
    total_rate = 0.0
    log_target = joint_logpdf(prior, x) + power * log_likelihoods
    for _ in range(length - 1):
        candidate = x + (rng.standard_normal((len(x), len(factor))) @ factor.T).reshape(x.shape)
        log_prior = joint_logpdf(prior, candidate)
        inside = log_prior > -np.inf
        new_log_likelihoods = np.full(len(x), -np.inf)
        if inside.any():
            new_log_likelihoods[inside] = log_densities(log_likelihood, candidate[inside], "log_likelihood")
        proposed = log_prior + power * new_log_likelihoods
        accept = log_target - rng.standard_exponential(len(x)) < proposed
        x = np.where(accept, candidate.T, x.T).T
        log_likelihoods = np.where(accept, new_log_likelihoods, log_likelihoods)
        log_target = np.where(accept, proposed, log_target)
        states.append(x)
        all_log_likelihoods.append(log_likelihoods)
        total_rate += accept.mean()
    return np.concatenate(states), np.concatenate(all_log_likelihoods), total_rate / (length - 1)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) > 0 and np.ptp(b) > 0 else 0.0
