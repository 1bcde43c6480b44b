"""How many particles a likelihood needs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from smc.errors import DegeneracyWarning, warn
from smc.inference.family import Family
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.series_space import SeriesSpace
from smc.particle.options import TWISTED, Options
from smc.ssm.model import StateSpaceModel, specify
from smc.typing import Data, Seed

TARGET_STD = 1.2
FEWEST, FIRST, MOST = 10, 100, 200_000  # The count of particles starts at FIRST, and stays between the other two.
FEWEST_TWISTED = 16  # The search for a fit costs as much as these, so fewer would save little.
Estimator = Callable[[int, int], float]  # It takes a count of particles and a key, and returns a log-likelihood.


class ParticleCount(NamedTuple):
    """A count of particles, and the standard deviation of the log-likelihood that was measured with it."""

    n_particles: int
    log_likelihood_std: float


def choose_n_particles(
    model: StateSpaceModel, data: Data, *, target_std: float = TARGET_STD, rng: Seed = None, **options: Any
) -> ParticleCount:
    """Find the count of particles, from 10 to 200,000, at which the log-likelihood has a given standard deviation.

    The twisted filter gets at least 16. Particle MCMC makes the most of its time near the default. The answer is
    confirmed by 100 runs, so the standard deviation is known to about 7%.

    Parameters
    ----------
    **options
        `method`, `proposal`, `linear_states`, `resampling`, `ess_threshold`, `engine` and `n_threads`, as for
        `particle_filter`.

    References
    ----------
    Doucet, Pitt, Deligiannidis and Kohn (2015), Efficient implementation of Markov chain Monte Carlo when using an
    unbiased likelihood estimator.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.LocalLevel(38)], 123, column="volume", initial={"level": 1120.0})
    >>> 30 < smc.choose_n_particles(model, smc.datasets.load("nile"), rng=0).n_particles < 200
    True
    """
    if not 0 < target_std < math.inf:
        raise ValueError(f"target_std must be positive, got {target_std!r}.")
    specify(model)
    family = Family(lambda: model, SeriesSpace({}, "example", data), np.zeros(0), data, "example")
    filtering = Options(FIRST, **options)
    likelihood = Likelihood._of(family, [filtering.method], filtering)
    estimate = functools.partial(likelihood._total, family.reference)
    count = tune(estimate, FIRST, np.random.default_rng(rng), filtering.method, target_std)
    likelihood._review_fits(family.reference[None], count.n_particles)
    return count


def noise(estimate: Estimator, n_particles: int, n_runs: int, rng: np.random.Generator) -> float:
    """Return the standard deviation of the log-likelihood over some runs.

    Runs whose likelihood is zero add the relative variance that such zeros would cause.
    """
    values = np.array([estimate(n_particles, storable_key(rng)) for _ in range(n_runs)])
    finite = values[values > -math.inf]
    return math.sqrt(finite.var(ddof=1) + n_runs / len(finite) - 1) if len(finite) > n_runs / 4 else math.inf


def rescaled(n_particles: int, ratio: float, most: int = MOST) -> int:
    """Return the count, to two significant digits, that would divide the standard deviation by about `ratio`."""
    factor = min(max(ratio**2, 0.25), 10)  # The variance is inversely proportional to the count only so far.
    rounded = int(float(f"{n_particles * factor:.2g}"))
    return min(max(rounded, FEWEST), most)


def tune(
    estimate: Estimator, n_particles: int, rng: np.random.Generator, method: str, target: float = TARGET_STD
) -> ParticleCount:
    """Adjust the count by small batches of runs until it is near the target, and then by large ones to confirm it."""
    near = False
    for attempts_left in range(20, -1, -1):
        std = noise(estimate, n_particles, 100 if near else 12, rng)
        wanted = max(rescaled(n_particles, std / target), FEWEST_TWISTED if method == TWISTED else FEWEST)
        settled = wanted == n_particles or 0.85 < std / target < 1.15
        if not attempts_left or (settled and (near or n_particles == MOST)):
            break
        if not settled:
            n_particles = wanted
        near = settled or 0.6 < std / target < 1.6
    if std > 1.5 * target:
        warn(
            f"Even with {n_particles:,} particles the log-likelihood has a standard deviation of {std:.3g}. Look for "
            "outliers, or noise that is too small in the model; or try the guided or the Rao-Blackwellised filter.",
            DegeneracyWarning,
        )
    return ParticleCount(n_particles, std)
