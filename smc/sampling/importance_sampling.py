"""Importance sampling: draw from a proposal q, and weigh each draw by p / q."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from smc import weights
from smc.distributions.frozen import as_distribution
from smc.errors import DegeneracyWarning, ModelError, ZeroLikelihoodError, check_count, warn
from smc.results.sample import Sample
from smc.tracing.checks import FINITE, LOG_DENSITY, require


def importance(
    log_target: Callable[[np.ndarray], Any],
    proposal: Any,
    *,
    n_samples: int = 10_000,
    normalized: bool = False,
    rng: Any = None,
) -> Sample:
    """A weighted sample from a target that is known only by its density.

    Parameters
    ----------
    log_target : function
        Takes all the draws, with shape (n,) or (n, k), and returns their log-densities, with shape (n,).
    proposal : distribution
        One of ours or a frozen one of SciPy's. Its tails should be heavier than the target's.
    n_samples : int
    normalized : bool
        True if the target integrates to one. Expectations are then unbiased, instead of self-normalised.
    rng : seed or numpy.random.Generator, optional

    Warns
    -----
    DegeneracyWarning
        If the weight falls on only a few draws.

    Examples
    --------
    >>> sample = smc.sampling.importance(lambda x: -(x**4), smc.Normal(0, 1), n_samples=100_000, rng=0)
    >>> print(sample.expectation(np.square).value.round(2))
    0.34
    """
    n, law = check_count("n_samples", n_samples), as_distribution(proposal)
    if law is None or len(law.shape) > 1:
        raise ModelError(f"The proposal must be a distribution of numbers or of vectors, got {proposal!r:.80}.")
    draws = law.sample((n, *law.shape)[: 1 + len(law.shape) - law.event_ndim], np.random.default_rng(rng))
    draws.flags.writeable = False
    log_proposal = law.logpdf(draws).reshape(n, -1).sum(axis=1)
    require(log_proposal, FINITE, "The proposal's log-density at its own draws")
    log_density = np.asarray(log_target(draws), dtype=float)
    if log_density.shape != (n,):
        raise ModelError(
            f"log_target must return shape {(n,)} for draws of shape {draws.shape}, got {log_density.shape}."
        )
    require(log_density, LOG_DENSITY, "log_target")
    if log_density.max() == -np.inf:
        raise ZeroLikelihoodError(f"The target is zero at all {n:,} draws. Use a proposal that covers it.")
    shares, log_total, ess = weights.normalize(log_density - log_proposal)
    if ess < weights.collapse_threshold(n):
        message = (
            f"The weight falls on {ess:.1f} effective draws of {n:,}, so the estimates and their errors may be far off."
        )
        warn(f"{message} Use a proposal that is closer to the target, with heavier tails.", DegeneracyWarning)
    return Sample(ess, log_total - math.log(n), normalized, draws, shares)
