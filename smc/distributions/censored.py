"""Readings from an instrument that has limits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from smc.distributions.base import Distribution, Shape
from smc.distributions.frozen import as_distribution
from smc.distributions.positive import LogNormal
from smc.distributions.special import integrate
from smc.distributions.symmetric import LocationScale, Normal
from smc.errors import ModelError
from smc.tracing.checks import NUMBER, require
from smc.tracing.graph import Rule
from smc.typing import Array

_APART = Rule(math.ulp(0.0), math.inf, "positive")


class Censored(Distribution):
    """A draw from another distribution, which is reported as `low` or as `high` if it lies at or beyond that limit.

    A reading at a limit has the probability of the whole tail there. One beyond a limit is impossible, so write a
    reading that is below the limit of detection as that limit.

    Parameters
    ----------
    distribution : Distribution
        It must have a `cdf`, and not be one on the circle.
    low, high : array, optional

    Examples
    --------
    >>> gauge = smc.Censored(smc.Normal(1, 1), low=0)
    >>> np.exp(gauge.logpdf([0, 1])).round(4).tolist()
    [0.1587, 0.3989]
    """

    def __init__(self, distribution: Any, low: Array = None, high: Array = None) -> None:
        inner = as_distribution(distribution)
        if inner is None or inner.event_ndim or inner._circular or isinstance(inner, Censored):
            raise ModelError(f"Censored needs a plain distribution of single numbers, got {distribution!r:.80}.")
        self.distribution, self.shape, self.discrete = inner, inner.shape, inner.discrete
        self._given = (("distribution", inner),)
        self._has_limits = low is not None, high is not None
        self.low = -math.inf if low is None else self._parameter("low", low, NUMBER)
        self.high = math.inf if high is None else self._parameter("high", high, NUMBER)
        require(self.high - self.low, _APART, "high - low of Censored")
        if self.discrete:
            for limit in self.low, self.high:
                require(1.0 * (np.floor(limit) != limit), Rule(0.0, 0.0, "zero"), "the fraction in a limit of a count")

    @property
    def support(self) -> tuple[Array, Array]:
        low, high = self.distribution.support
        return self._clipped(low), self._clipped(high)

    def _clipped(self, values: Array) -> Array:
        return np.minimum(np.maximum(values, self.low), self.high)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        draws = self.distribution._sample(rng, shape)
        return self._clipped(draws).astype(draws.dtype)

    def _logpdf(self, x: Array) -> Array:
        density = self.distribution._logpdf(x)
        if self._has_limits[0]:
            density = np.where(x < self.low, -np.inf, np.where(x == self.low, self._log_tail(x, 1), density))
        if self._has_limits[1]:
            density = np.where(x > self.high, -np.inf, np.where(x == self.high, self._log_tail(x, -1), density))
        return density

    def _log_tail(self, limit: Array, side: int) -> Array:
        """Return the log-probability of a draw that is at most the limit, or for a `side` of -1 at least it."""
        inner: Any = self.distribution
        if isinstance(inner, Normal):
            return special.log_ndtr(side * (limit - inner.loc) / inner.scale)
        if isinstance(inner, LogNormal):
            return special.log_ndtr(side * (np.log(np.maximum(limit, 0.0)) - inner.mu) / inner.sigma)
        if isinstance(inner, LocationScale):  # These are symmetric, so neither tail need be found from the other.
            return np.log(inner._standard_cdf(side * (limit - inner.loc) / inner.scale))
        return np.log(inner._cdf(limit)) if side > 0 else np.log1p(-inner._cdf(limit - self.discrete))

    def _cdf(self, x: Array) -> Array:
        return np.where(x < self.low, 0.0, np.where(x >= self.high, 1.0, self.distribution._cdf(x)))

    def _icdf(self, q: Array) -> Array:
        return self._clipped(self.distribution._icdf(q))

    def _mean(self) -> Array:
        return self._expectation(lambda x: x)

    def _std(self) -> Array:
        mean = self._mean()
        return np.sqrt(self._expectation(lambda x: (x - mean) ** 2))

    def _expectation(self, function: Any) -> Array:
        """Add the limits' shares to an integral over the normal scores between them. For counts it is only rough."""
        inner = self.distribution
        below, above = inner.cdf(self.low), 1 - inner.cdf(self.high)

        def at_score(z: Array) -> Array:
            return function(self._icdf(special.ndtr(z))) * np.exp(-z * z / 2) / math.sqrt(math.tau)

        first, last = np.clip(special.ndtri(below), -7, 7), np.clip(-special.ndtri(above), -7, 7)
        tails = (
            np.where(share > 0, share * function(end), 0.0) for share, end in ((below, self.low), (above, self.high))
        )
        return sum(tails, integrate(at_score, first, last, self.shape))
