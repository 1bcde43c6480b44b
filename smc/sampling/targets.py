"""Checked calls of the distributions and vectorised densities that users give to samplers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from smc.distributions import Distribution
from smc.distributions.base import brief
from smc.distributions.frozen import as_distribution
from smc.errors import InvalidValueError, ModelError
from smc.tracing.checks import FINITE, require


def as_law(value: Any, subject: str) -> Distribution:
    law = as_distribution(value)
    if law is None or len(law.shape) > 1:
        raise ModelError(f"{subject} must be a distribution of numbers or of vectors, got {value!r:.80}.")
    return law


def draw(law: Distribution, n: int, rng: np.random.Generator) -> np.ndarray:
    """Read-only draws of shape (n,) or (n, k)."""
    draws: np.ndarray = law.sample((n, *law.shape)[: 1 + len(law.shape) - law.event_ndim], rng)
    draws.flags.writeable = False
    return draws


def joint_logpdf(law: Distribution, draws: np.ndarray) -> np.ndarray:
    return np.reshape(law.logpdf(draws), (len(draws), -1)).sum(axis=1)


def log_densities(function: Callable[[np.ndarray], Any], draws: np.ndarray, subject: str = "log_target") -> np.ndarray:
    """One for each draw. They may be -inf, but neither NaN nor +inf."""
    with np.errstate(all="ignore"):
        values = np.asarray(function(draws), dtype=float)
    if values.shape != (len(draws),):
        raise ModelError(
            f"{subject} must return shape {(len(draws),)} for draws of shape {draws.shape}, got {values.shape}."
        )
    if len(bad := np.flatnonzero(~(values < np.inf))):
        raise InvalidValueError(
            f"{subject} is NaN or +inf at {len(bad):,} of {len(draws):,} draws, such as {brief(draws[bad[0]])}. "
            "Return -inf where the density is zero."
        )
    return values


def log_ratios(log_target: Callable[[np.ndarray], Any], proposal: Distribution, draws: np.ndarray) -> np.ndarray:
    """``log p - log q`` at draws from q."""
    log_proposal = joint_logpdf(proposal, draws)
    require(log_proposal, FINITE, "The proposal's log-density at its own draws")
    return log_densities(log_target, draws) - log_proposal
