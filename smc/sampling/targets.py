"""Checked calls of the distributions and vectorised densities that users give to samplers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smc.distributions import Distribution
from smc.distributions.base import brief
from smc.distributions.frozen import as_distribution
from smc.errors import InvalidValueError, ModelError
from smc.tracing.checks import FINITE, require


def require_distribution(value: Any, subject: str) -> Distribution:
    """Convert `value` to a distribution of numbers or of vectors, or refuse it in the name of `subject`."""
    distribution = as_distribution(value)
    if distribution is None or len(distribution.shape) > 1:
        raise ModelError(f"{subject} must be a distribution of numbers or of vectors, got {value!r:.80}.")
    return distribution


def draw(distribution: Distribution, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return read-only draws of shape (n,) or (n, k)."""
    size = (n, *distribution.shape)[: 1 + len(distribution.shape) - distribution.event_ndim]
    draws: np.ndarray = distribution.sample(size, rng)
    draws.flags.writeable = False
    return draws


def joint_logpdf(distribution: Distribution, draws: np.ndarray) -> np.ndarray:
    return np.reshape(distribution.logpdf(draws), (len(draws), -1)).sum(axis=1)


def log_densities(
    function: Callable[[np.ndarray], ArrayLike], draws: np.ndarray, subject: str = "log_target"
) -> np.ndarray:
    """Call `function`, and check that it returns a log-density for each draw: possibly -inf, but not NaN or +inf."""
    with np.errstate(all="ignore"):
        values = np.asarray(function(draws), dtype=float)
    if values.shape != (len(draws),):
        raise ModelError(
            f"{subject} must return shape {(len(draws),)} for draws of shape {draws.shape}, got {values.shape}."
        )
    bad = np.flatnonzero(~(values < np.inf))
    if len(bad):
        raise InvalidValueError(
            f"{subject} is NaN or +inf at {len(bad):,} of {len(draws):,} draws, such as {brief(draws[bad[0]])}. "
            "Return -inf where the density is zero."
        )
    return values


def log_ratios(log_target: Callable[[np.ndarray], ArrayLike], proposal: Distribution, draws: np.ndarray) -> np.ndarray:
    """Return ``log p - log q`` at draws from the proposal q, where p is the target."""
    log_proposal = joint_logpdf(proposal, draws)
    require(log_proposal, FINITE, "The proposal's log-density at its own draws")
    return log_densities(log_target, draws) - log_proposal
