"""Finds roughly where the posterior lies before any chain starts, by tempering a small population from the prior.

Far from the posterior a particle filter is so noisy that a chain which started there would stick. Tempering scales
that noise down. Nothing here needs to be exact: it only chooses starts, a proposal and a count of particles.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from smc.errors import ZeroLikelihoodError
from smc.inference import tuning
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.population import Population, Totals
from smc.inference.priors import Prior
from smc.mcmc.parameters import show
from smc.mcmc.runner import progress_bar

_MOST_STAGES, _MOST_PARTICLES, _CHAIN_LENGTH = 200, 20_000, 8
_APART = 1.5  # how much wider than the posterior the starts are spread


class PilotRun(NamedTuple):
    """Points z near the posterior, and their covariance. Checkpoints store these fields."""

    z: np.ndarray
    cov: np.ndarray
    n_particles: int
    log_likelihood_std: float

    def start(self, rng: np.random.Generator, attempt: int) -> np.ndarray:
        """After some attempts have failed, it is a point itself."""
        centre = self.z.mean(axis=0)
        return centre + (_APART if attempt < 10 else 1.0) * (self.z[rng.integers(len(self.z))] - centre)


def survey(
    prior: Prior,
    likelihood: Likelihood,
    n_particles: int | None,
    known: list[np.ndarray],
    rng: np.random.Generator,
    progress: bool | None,
    *,
    tunes: bool = True,
) -> PilotRun:
    """`known` lists the user's own starts. With no `n_particles`, it finds a count; if it `tunes`, with care."""
    fixed, size = likelihood._is_exact or n_particles is not None, 96 + 32 * len(prior.centre)
    n = 0 if likelihood._is_exact else n_particles or tuning.FIRST
    with progress_bar(None, "Pilot run", " runs", progress) as bar, np.errstate(all="ignore"):

        def totals(values: np.ndarray, key: int) -> np.ndarray:
            bar.update()
            return np.array([likelihood._total(values, n, key)])

        for attempt in range(8, -1, -1):
            crowd = Population.at(np.vstack([*known, prior.draw(size, rng)]), prior, rng)
            crowd.evaluate(prior, totals)
            if np.count_nonzero(crowd.gains() > -math.inf) > (4 if attempt else 0):
                break
            n = n if fixed else min(2 * n, _MOST_PARTICLES)
        else:
            raise ZeroLikelihoodError(
                f"The likelihood is zero at all {9 * size:,} draws from the prior. At its median, "
                f"{show(prior.space.unflatten(prior.centre))}, nothing explains "
                f"{likelihood._impossible_row(prior.centre, n)}. Check that row, narrow the prior, or pass a start."
            )
        level = -math.inf
        for _ in range(_MOST_STAGES):
            if not crowd.row:
                crowd.absorb()
            crowd.move(prior, totals, size // _CHAIN_LENGTH, rng)
            best = prior.bounds.values(crowd.z[np.argsort(crowd.totals[:, 1])[-size // 4]])
            if not fixed and n < _MOST_PARTICLES:
                std = tuning.noise(lambda n, key, at=best: likelihood._total(at, n, key), n, 10, rng)  # type: ignore[misc]
                if (ratio := std * (crowd.power or 1.0) / tuning.TARGET_STD) > 1.4:
                    n, level = tuning.rescaled(n, ratio, _MOST_PARTICLES), -math.inf
                    _refresh(crowd, prior, totals)
                    continue
            if crowd.row:  # a small population may lag behind a distant posterior, so go on while it climbs
                level, last = np.mean(prior(crowd.z)[1] + crowd.totals[:, 1]), level
                if level < last + 0.5:
                    break
    if likelihood._is_exact or not tunes:
        return PilotRun(crowd.z, crowd.cov, n, 0.0)
    centre = prior.bounds.values(crowd.middle())

    def estimate(n: int, key: int) -> float:
        return likelihood._total(centre, n, key)

    advice = (n, tuning.noise(estimate, n, 100, rng)) if fixed else tuning.tune(estimate, n, rng)
    return PilotRun(crowd.z, crowd.cov, *advice)


def _refresh(crowd: Population, prior: Prior, totals: Totals) -> None:
    """New estimates, by more particles. A member whose new run finds no fit keeps its old one."""
    old = crowd.totals
    crowd.evaluate(prior, totals)
    crowd.totals = np.where(crowd.totals > -math.inf, crowd.totals, old)


def first_fit(
    prior: Prior, likelihood: Likelihood, found: PilotRun, given: np.ndarray | None, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, int, float]:
    """A chain's start, and a key with which its likelihood is not zero, and that likelihood."""
    for attempt in range(1 if likelihood._is_exact and given is not None else 200):
        z, key = found.start(rng, attempt) if given is None else given, storable_key(rng)
        with np.errstate(all="ignore"):
            values, log_prior = prior(z)
        if log_prior > -math.inf and (score := likelihood._total(values, n, key)) > -math.inf:
            return z, key, score
    raise ZeroLikelihoodError(
        f"The likelihood is zero at the start, {show(prior.space.unflatten(values))}: nothing explains "
        f"{likelihood._impossible_row(values, n)}. " + ("Use more particles." if given is None else "Leave out start.")
    )
