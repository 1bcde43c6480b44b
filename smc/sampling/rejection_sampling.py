"""Exact draws by rejection."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smc.distributions.base import brief
from smc.errors import ModelError, check_count
from smc.mcmc.hull import Hull
from smc.results.expectation import values_of
from smc.sampling.sample import Sample
from smc.sampling.targets import draw, log_densities, log_ratios, require_distribution
from smc.typing import Seed

_MAX_BATCH_VALUES = 2_000_000


def rejection(
    log_target: Callable[[np.ndarray], ArrayLike],
    proposal: Any,
    *,
    log_bound: float,
    n_samples: int = 10_000,
    max_proposals: int = 100_000_000,
    rng: Seed = None,
) -> Sample:
    """Draw exactly from a target known up to a constant, keeping a proposal x with probability p(x) / (M q(x)).

    Parameters
    ----------
    log_target, proposal, n_samples, rng
        As for `importance`.
    log_bound : float
        log M, where ``log_target - proposal.logpdf`` never exceeds it.
    max_proposals : int
        The number of proposals after which to give up.

    Raises
    ------
    ValueError
        If a proposal breaks the bound, or the budget runs out.

    Examples
    --------
    >>> sample = smc.sampling.rejection(lambda x: np.log(1 - x**2), smc.Uniform(-1, 1), log_bound=np.log(2), rng=0)
    >>> round(sample.acceptance_rate, 1)
    0.7
    """
    distribution = require_distribution(proposal, "The proposal")
    if not math.isfinite(log_bound):
        raise ValueError(f"log_bound must be finite, got {log_bound!r}.")

    def propose(n: int, generator: np.random.Generator) -> np.ndarray:
        draws = draw(distribution, n, generator)
        excess = log_ratios(log_target, distribution, draws) - log_bound
        if excess.max() > 1e-9 * (1 + abs(log_bound)):
            raise ModelError(
                f"log_bound={log_bound:.8g} is too low: log_target - proposal.logpdf is {log_bound + excess.max():.8g} "
                f"at {brief(draws[excess.argmax()])}. Raise it, or use a proposal with heavier tails."
            )
        return draws[-generator.standard_exponential(n) < excess]

    draws, fields = keep_accepted(propose, math.prod(distribution.shape), n_samples, max_proposals, rng, log_bound)
    return Sample(draws, **fields)


def keep_accepted(
    propose: Callable[[int, np.random.Generator], np.ndarray],
    width: int,
    n_samples: int,
    max_proposals: int,
    rng: Seed,
    log_bound: float = 0.0,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return `n_samples` accepted draws, and the fields of their `Sample`.

    ``propose(n, rng)`` makes n proposals, of `width` numbers each, and returns those that it accepts.
    """
    n_samples = check_count("n_samples", n_samples)
    budget = check_count("max_proposals", max_proposals, 2**53)
    generator = np.random.default_rng(rng)
    batches = []
    n_accepted = n_proposed = 0
    while n_accepted < n_samples:
        if n_proposed == budget:
            raise ValueError(
                f"The budget of max_proposals={budget:,} ran out with {n_accepted:,} of {n_samples:,} draws accepted. "
                "Raise it, or use a method that wastes less: a closer proposal, importance weights or MCMC."
            )
        expected = math.ceil(1.1 * (n_samples - n_accepted) * (n_proposed + 1) / (n_accepted + 1))
        size = min(max(expected, 1000), max(_MAX_BATCH_VALUES // width, 1), budget - n_proposed)
        batches.append(propose(size, generator))
        n_accepted += len(batches[-1])
        n_proposed += size
    rate = n_accepted / n_proposed
    mass = {"log_normalizer": log_bound + math.log(rate), "log_normalizer_se": math.sqrt((1 - rate) / n_accepted)}
    return np.concatenate(batches)[:n_samples], {"acceptance_rate": rate, **mass}


def adaptive_rejection(
    log_target: Callable[[np.ndarray], ArrayLike],
    *,
    domain: tuple[float, float] = (-math.inf, math.inf),
    derivative: Callable[[np.ndarray], ArrayLike] | None = None,
    n_samples: int = 10_000,
    rng: Seed = None,
) -> Sample:
    """Draw exactly from a log-concave density of one variable, under an envelope that tightens itself.

    The sampler finds its own starting points, and the `derivative` of `log_target` is optional. The result's
    `log_normalizer` lies midway between the log-integrals of the envelope and of the chords under the density, and
    its `log_normalizer_se` is half their difference: a bound on the error.

    Raises
    ------
    ModelError
        If the target is seen not to be log-concave. A second mode where no point falls cannot be seen.

    Examples
    --------
    >>> sample = smc.sampling.adaptive_rejection(lambda x: 2 * np.log(x) - x, domain=(0, np.inf), rng=0)
    >>> print(sample.expectation().value.round(1), round(np.exp(sample.log_normalizer), 1))
    3.0 2.0
    """
    slopes = None if derivative is None else lambda x: values_of(derivative, x)
    hull = Hull(lambda x: log_densities(log_target, x), domain, slopes)
    draws = hull.draw(check_count("n_samples", n_samples), np.random.default_rng(rng))
    lower, upper = hull.log_mass()
    rate = hull.n_accepted / hull.n_proposed
    return Sample(
        draws, acceptance_rate=rate, log_normalizer=(lower + upper) / 2, log_normalizer_se=(upper - lower) / 2
    )
