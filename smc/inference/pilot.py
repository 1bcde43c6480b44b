"""Finds roughly where the posterior lies before any chain starts, by tempering a small population from the prior.

Far from the posterior a particle filter is so noisy that a chain which started there would stick. Tempering scales
that noise down. Nothing here needs to be exact: it only chooses starts, a proposal and a count of particles.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from smc.errors import ZeroLikelihoodError
from smc.inference import tuning
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.mode import find_mode
from smc.inference.population import Population, Totals
from smc.inference.priors import Prior
from smc.mcmc.parameters import show
from smc.mcmc.runner import progress_bar
from smc.particle.options import TWISTED

_FEWEST_FOR_CURVATURE = 4  # With fewer parameters, a tempered population gives a good covariance, and finds more peaks.
_N_POINTS = 256
_MOST_STAGES = 200
_MOST_PARTICLES = 20_000
_CHAIN_LENGTH = 8
_OVERDISPERSION = 1.5  # The starts are spread this much wider than the posterior.


class PilotRun(NamedTuple):
    """Points z near the posterior, and their covariance. Checkpoints store these fields."""

    z: np.ndarray
    cov: np.ndarray
    n_particles: int
    log_likelihood_std: float

    def start(self, rng: np.random.Generator, attempt: int) -> np.ndarray:
        """Draw an overdispersed start for a chain. After ten failed attempts, draw one of the points themselves."""
        centre = self.z.mean(axis=0)
        return centre + (_OVERDISPERSION if attempt < 10 else 1.0) * (self.z[rng.integers(len(self.z))] - centre)


def run_pilot(
    prior: Prior,
    likelihood: Likelihood,
    n_particles: int | None,
    known: list[np.ndarray],
    rng: np.random.Generator,
    progress: bool | None,
    *,
    tunes: bool = True,
) -> PilotRun:
    """Find the posterior: by its curvature at the mode if the parameters are many, and otherwise by tempering.

    If `n_particles` is None, the count grows until the likelihood is precise enough. If `tunes`, further runs at the
    posterior's centre then refine that count, and measure the noise of the log-likelihood.
    """
    is_fixed = likelihood._is_exact or n_particles is not None
    first = tuning.FEWEST_TWISTED if likelihood.method == TWISTED else tuning.FIRST
    count = 0 if likelihood._is_exact else n_particles or first
    if len(prior.centre) >= _FEWEST_FOR_CURVATURE and (peak := find_mode(prior, likelihood, known, rng)) is not None:
        centre, cov = peak
        z = centre + rng.standard_normal((_N_POINTS, len(centre))) @ np.linalg.cholesky(cov).T
    else:
        population, count = _temper(prior, likelihood, count, is_fixed, known, rng, progress)
        z, cov, centre = population.z, population.cov, population.central_member()
    if likelihood._is_exact or not tunes:
        return PilotRun(z, cov, count, 0.0)
    estimate = functools.partial(likelihood._total, prior.bounds.constrain(centre))
    if is_fixed:
        return PilotRun(z, cov, count, tuning.noise(estimate, count, 100, rng))
    return PilotRun(z, cov, *tuning.tune(estimate, count, rng, likelihood.method))


def _temper(
    prior: Prior,
    likelihood: Likelihood,
    count: int,
    is_fixed: bool,
    known: list[np.ndarray],
    rng: np.random.Generator,
    progress: bool | None,
) -> tuple[Population, int]:
    """Temper a population, with the user's `known` starts, from the prior to the posterior. Return it and the count."""
    size = 96 + 32 * len(prior.centre)
    with progress_bar(None, "Pilot run", " runs", progress) as bar, np.errstate(all="ignore"):

        def totals(values: np.ndarray, key: int) -> np.ndarray:
            """Treat all the data as one row, and use the latest count of particles."""
            bar.update()
            return np.array([likelihood._total(values, count, key)])

        for attempts_left in range(8, -1, -1):
            population = Population.from_prior(np.vstack([*known, prior.draw(size, rng)]), prior, rng)
            population.evaluate(prior, totals)
            if np.count_nonzero(population.increments() > -math.inf) > (4 if attempts_left else 0):
                break
            if not is_fixed:
                count = min(2 * count, _MOST_PARTICLES)
        else:
            raise ZeroLikelihoodError(
                f"The likelihood is zero at all {9 * size:,} draws from the prior. At its median, "
                f"{show(prior.space.unflatten(prior.centre))}, nothing explains "
                f"{likelihood._impossible_row(prior.centre, count)}. Check that row, narrow the prior, or pass a start."
            )
        mean_log_posterior = -math.inf
        for _ in range(_MOST_STAGES):
            if not population.row:
                population.reweight()
            population.move(prior, totals, size // _CHAIN_LENGTH, rng)
            upper_quartile = prior.bounds.constrain(population.z[np.argsort(population.totals[:, 1])[-size // 4]])
            if not is_fixed and count < _MOST_PARTICLES:
                std = tuning.noise(functools.partial(likelihood._total, upper_quartile), count, 10, rng)
                ratio = std * (population.power or 1.0) / tuning.TARGET_STD
                if ratio > 1.4:
                    count = tuning.rescaled(count, ratio, _MOST_PARTICLES)
                    mean_log_posterior = -math.inf
                    _refresh(population, prior, totals)
                    continue
            if population.row:  # A small population may lag behind a distant posterior, so go on while it improves.
                previous = mean_log_posterior
                mean_log_posterior = np.mean(prior(population.z)[1] + population.totals[:, 1])
                if mean_log_posterior < previous + 0.5:
                    break
    return population, count


def _refresh(population: Population, prior: Prior, totals: Totals) -> None:
    """Estimate the likelihoods again. A member whose new estimate is zero keeps its old one."""
    old = population.totals
    population.evaluate(prior, totals)
    population.totals = np.where(population.totals > -math.inf, population.totals, old)


def find_start(
    prior: Prior, likelihood: Likelihood, pilot: PilotRun, given: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, int, float]:
    """Return a chain's start z, a key with which its likelihood is not zero, and that log-likelihood."""
    for attempt in range(1 if likelihood._is_exact and given is not None else 200):
        z = pilot.start(rng, attempt) if given is None else given
        key = storable_key(rng)
        with np.errstate(all="ignore"):
            values, log_prior = prior(z)
        if log_prior > -math.inf:
            log_likelihood = likelihood._total(values, pilot.n_particles, key)
            if log_likelihood > -math.inf:
                return z, key, log_likelihood
    advice = "Use more particles." if given is None else "Leave out start."
    raise ZeroLikelihoodError(
        f"The likelihood is zero at the start, {show(prior.space.unflatten(values))}: nothing explains "
        f"{likelihood._impossible_row(values, pilot.n_particles)}. {advice}"
    )
