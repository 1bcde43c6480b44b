"""Importance sampling: draw from a proposal q, and weigh each draw by p / q."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smc import weights
from smc.diagnostics import pareto_k
from smc.errors import DegeneracyWarning, ModelError, ZeroLikelihoodError, check_count, warn
from smc.results.expectation import MOST_PARETO_K
from smc.sampling.sample import Sample
from smc.sampling.targets import draw, log_ratios, require_distribution
from smc.typing import Seed


def importance(
    log_target: Callable[[np.ndarray], ArrayLike],
    proposal: Any,
    *,
    n_samples: int = 10_000,
    normalized: bool = False,
    rng: Seed = None,
) -> Sample:
    """Return a weighted sample from a target that is known only by its density.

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
        If the weights' Pareto k is over 0.7, or the weight falls on only a few draws.

    Examples
    --------
    >>> sample = smc.sampling.importance(lambda x: -(x**4), smc.Normal(0, 1), n_samples=100_000, rng=0)
    >>> print(sample.expectation(np.square).value.round(2))
    0.34
    """
    distribution = require_distribution(proposal, "The proposal")
    draws = draw(distribution, check_count("n_samples", n_samples), np.random.default_rng(rng))
    advice = "Use a proposal that is closer to the target, with heavier tails."
    log_weights = log_ratios(log_target, distribution, draws)
    sample = Sample(draws, normalized=normalized, **importance_fields(log_weights, advice))
    # An integral under one proves nothing: a proposal for a rare event rightly misses most of the target.
    if normalized and sample.log_normalizer > 6 * sample.log_normalizer_se + 20 / len(draws):
        raise ModelError(
            f"normalized=True, but the log of the target's integral is about {sample.log_normalizer:.3g}, not 0."
        )
    return sample


def importance_fields(log_weights: np.ndarray, advice: str) -> dict[str, Any]:
    """Return the fields of a `Sample` with these importance weights, and warn if they cannot be trusted."""
    n = len(log_weights)
    if log_weights.max() == -np.inf:
        raise ZeroLikelihoodError(f"The target is zero at all {n:,} draws. {advice}")
    normalized, log_total, ess = weights.normalize(log_weights)
    k = pareto_k(log_weights)
    if k > MOST_PARETO_K or ess < weights.collapse_threshold(n):
        warn(
            f"The weights have a Pareto k of {k:.2f} (up to {MOST_PARETO_K} is safe) and fall on {ess:,.1f} effective "
            f"draws of {n:,}, so the estimates and their errors may be far off. {advice}",
            DegeneracyWarning,
        )
    se = math.sqrt(max(n / ess - 1, 0) / (n - 1)) if n > 1 else math.inf
    return {"_weights": normalized, "log_normalizer": log_total - math.log(n), "log_normalizer_se": se, "pareto_k": k}
