"""Continuous distributions on an interval."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from smc.distributions.base import Distribution, Shape
from smc.distributions.special import LOG_ROOT_TWO_PI, integrate, log_beta
from smc.distributions.symmetric import Normal
from smc.tracing.checks import FINITE, NUMBER, POSITIVE, require
from smc.typing import Array

_WIDTH = POSITIVE._replace(high=math.inf, words="positive")


class Uniform(Distribution):
    """The uniform distribution from `low` to `high`, both included."""

    def __init__(self, low: Array, high: Array) -> None:
        self.low = self._parameter("low", low, FINITE)
        self.high = self._parameter("high", high, FINITE)
        require(self.high - self.low, POSITIVE, "high - low of Uniform")

    @property
    def support(self) -> tuple[Array, Array]:
        return self.low, self.high

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self._icdf(rng.random(shape))

    def _logpdf(self, x: Array) -> Array:
        inside = np.where(np.isnan(x), np.nan, -np.log(self.high - self.low))
        return np.where((x < self.low) | (x > self.high), -np.inf, inside)

    def _cdf(self, x: Array) -> Array:
        return np.clip((x - self.low) / (self.high - self.low), 0.0, 1.0)

    def _icdf(self, q: Array) -> Array:
        return self.low + (self.high - self.low) * q

    def _mean(self) -> Array:
        return (self.low + self.high) / 2

    def _std(self) -> Array:
        return (self.high - self.low) / math.sqrt(12)


class Beta(Distribution):
    """The distribution on [0, 1] with density proportional to ``x**(a - 1) * (1 - x)**(b - 1)``."""

    def __init__(self, a: Array, b: Array) -> None:
        self.a = self._parameter("a", a, POSITIVE)
        self.b = self._parameter("b", b, POSITIVE)

    @property
    def support(self) -> tuple[Array, Array]:
        return 0.0, 1.0

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.beta(self.a, self.b, shape)

    def _logpdf(self, x: Array) -> Array:
        density = special.xlogy(self.a - 1, x) + special.xlog1py(self.b - 1, -x) - log_beta(self.a, self.b)
        return np.where((x < 0) | (x > 1), -np.inf, density)

    def _cdf(self, x: Array) -> Array:
        return special.betainc(self.a, self.b, np.clip(x, 0.0, 1.0))

    def _icdf(self, q: Array) -> Array:
        return special.betaincinv(self.a, self.b, q)

    def _mean(self) -> Array:
        return self.a / (self.a + self.b)

    def _std(self) -> Array:
        return np.sqrt(self.a * self.b / (self.a + self.b + 1)) / (self.a + self.b)


class TruncatedNormal(Distribution):
    """``Normal(loc, scale)`` given that it lies from `low` to `high`.

    The bounds are values, not numbers of standard deviations. Either may be infinite, or far in a tail.
    """

    def __init__(self, loc: Array, scale: Array, low: Array, high: Array) -> None:
        self.loc = self._parameter("loc", loc, FINITE)
        self.scale = self._parameter("scale", scale, POSITIVE)
        self.low = self._parameter("low", low, NUMBER)
        self.high = self._parameter("high", high, NUMBER)
        with np.errstate(invalid="ignore"):
            require(self.high - self.low, _WIDTH, "high - low of TruncatedNormal")

    @property
    def _a(self) -> Array:
        """The lower bound, in standard deviations from `loc`."""
        return (self.low - self.loc) / self.scale

    @property
    def _b(self) -> Array:
        return (self.high - self.loc) / self.scale

    @property
    def support(self) -> tuple[Array, Array]:
        return self.low, self.high

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self._icdf(rng.random(shape))

    def _logpdf(self, x: Array) -> Array:
        z = (x - self.loc) / self.scale
        density = -0.5 * (z * z) - (np.log(self.scale) + LOG_ROOT_TWO_PI) - _log_mass(self._a, self._b)
        return np.where((x < self.low) | (x > self.high), -np.inf, density)

    def _cdf(self, x: Array) -> Array:
        z = np.clip((x - self.loc) / self.scale, self._a, self._b)
        return np.where(z == self._a, 0.0, np.exp(_log_mass(self._a, z) - _log_mass(self._a, self._b)))

    def _icdf(self, q: Array) -> Array:
        mirrored = self._a > 0
        log_below = special.log_ndtr(np.where(mirrored, -self._b, self._a))
        log_share = np.where(mirrored, np.log1p(-q), np.log(q)) + _log_mass(self._a, self._b)
        z = special.ndtri_exp(np.minimum(np.logaddexp(log_below, log_share), 0.0))
        return np.clip(self.loc + self.scale * np.where(mirrored, -z, z), self.low, self.high)

    def _centre(self) -> Array:
        return np.clip(self.loc, self.low, self.high)

    def _mean(self) -> Array:
        return self._centre() + self.scale * self._moment(1)

    def _std(self) -> Array:
        return self.scale * np.sqrt(self._moment(2) - self._moment(1) ** 2)

    def _custom_gaussian(self) -> Distribution:
        """Match the moments by their closed forms, which can be traced.

        Those cancel far in a tail and on a narrow interval, where the exponential or the uniform limit is used instead.
        """
        a, b = np.clip(self._a, -1e100, 1e100), np.clip(self._b, -1e100, 1e100)
        at_a, at_b = (np.exp(-0.5 * z * z - LOG_ROOT_TWO_PI - _log_mass(self._a, self._b)) for z in (a, b))
        mean = at_a - at_b
        variance = 1 + a * at_a - b * at_b - (at_a - at_b) ** 2
        mode = np.clip(0.0, a, b)
        reach = np.minimum(1 / np.maximum(np.abs(mode), 1e-100), (b - a) / 2)
        limit_mean = mode + reach * np.sign(mode)
        limit_variance = reach**2 * np.where(reach < (b - a) / 2, 1.0, 1 / 3)
        cancels = (np.abs(mode) > 100) | (b - a < 1e-3)
        mean = np.where(cancels, limit_mean, mean)
        variance = np.where(cancels, limit_variance, variance)
        return Normal(self.loc + self.scale * mean, self.scale * np.sqrt(np.abs(variance)))

    def _moment(self, power: int) -> Array:
        """Return a moment about the mode, in units of `scale`, by quadrature since the closed forms can cancel."""
        mode = np.clip(0.0, self._a, self._b)
        reach = 90 / (np.sqrt(mode**2 + 90) + np.abs(mode))  # where the density has fallen by exp(-45)
        low, high = np.maximum(self._a - mode, -reach), np.minimum(self._b - mode, reach)

        def total(k: int) -> Array:
            return integrate(lambda d: d**k * np.exp(-d * (mode + d / 2)), low, high, self.shape)

        return total(power) / total(0)


def _log_mass(a: Array, b: Array) -> Array:
    """Return the log-probability that a standard normal lies from a to b. The left tail is used, as it is accurate."""
    log_upper = special.log_ndtr(np.where(a > 0, -a, b))
    wide = log_upper + np.log(-np.expm1(special.log_ndtr(np.where(a > 0, -b, a)) - log_upper))
    # Over a narrow interval the two cdfs cancel, but the midpoint rule with its first correction is accurate.
    cancels = b - a < 1e-3 / (1 + np.abs(a))
    width = np.where(cancels, b - a, 1.0)
    middle = np.where(cancels, a, 0.0) + width / 2
    narrow = np.log(width) - middle * middle / 2 - LOG_ROOT_TWO_PI + width * width * (middle * middle - 1) / 24
    return np.where(cancels, narrow, wide)
