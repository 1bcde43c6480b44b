"""Distributions on the circle, in radians.

Draws lie in [-pi, pi], and densities repeat every turn. `cdf` and `icdf` cover the turn from ``loc - pi`` to
``loc + pi``, and `std` is the root mean square of the wrapped deviation from `loc`.
"""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np
from scipy import special

from smc.angles import wrap
from smc.distributions.base import Distribution, Shape
from smc.distributions.special import integrate, invert, wrapped_normal_logpdf
from smc.distributions.symmetric import Normal
from smc.tracing.checks import FINITE, NOT_NEGATIVE, POSITIVE
from smc.typing import Array


class _Circular(Distribution):
    loc: Array
    _circular = True

    @abstractmethod
    def _log_density(self, deviation: Array) -> Array: ...

    @abstractmethod
    def _reach(self) -> Array:
        """Return the distance from `loc` beyond which the mass is negligible."""

    @property
    def support(self) -> tuple[Array, Array]:
        return self.loc - math.pi, self.loc + math.pi

    def _logpdf(self, x: Array) -> Array:
        return self._log_density(wrap(x - self.loc))

    def _wrapped_logpdf(self, value: Array, angular: np.ndarray) -> Array:
        # A state that is not declared an angle is not wrapped, so a proposal may put it outside [-pi, pi].
        return np.where(angular | (np.abs(value) <= math.pi), self._logpdf(value), -np.inf)

    def _cdf(self, x: Array) -> Array:
        deviation = wrap(x - self.loc)
        tail = self._tail(np.abs(deviation))
        return np.where(deviation < 0, tail, 1 - tail)

    def _tail(self, deviation: Array) -> Array:
        reach = self._reach()
        return integrate(lambda d: np.exp(self._log_density(d)), np.minimum(deviation, reach), reach, self.shape)

    def _icdf(self, q: Array) -> Array:
        lower = invert(lambda d: self._tail(np.maximum(-d, 0.0)) + (d >= 0), np.minimum(q, 1 - q), self.shape)
        return self.loc + np.where(q < 0.5, lower, -lower)

    def _mean(self) -> Array:
        return wrap(self.loc)

    def _std(self) -> Array:
        return np.sqrt(2 * integrate(lambda d: d * d * np.exp(self._log_density(d)), 0.0, self._reach(), self.shape))

    def _resultant(self) -> Array:
        """Return the mean resultant, which is the mean of ``exp(1j * x)``."""
        half = integrate(lambda d: np.cos(d) * np.exp(self._log_density(d)), 0.0, self._reach(), self.shape)
        return 2 * half * np.exp(1j * self.loc)

    def _mean_square(self, direction: Array) -> Array:
        """Return the mean square of the wrapped deviation from a direction."""
        reach = self._reach()
        offset = self.loc - direction
        # The integrand has a corner opposite the direction, so the integral is split there.
        corner = np.clip(wrap(math.pi - offset), -reach, reach)
        return sum(
            integrate(lambda d: wrap(d + offset) ** 2 * np.exp(self._log_density(d)), low, high, self.shape)
            for low, high in ((-reach, corner), (corner, reach))
        )


class WrappedNormal(_Circular):
    """``Normal(loc, scale)`` wrapped around the circle."""

    def __init__(self, loc: Array, scale: Array) -> None:
        self.loc = self._parameter("loc", loc, FINITE)
        self.scale = self._parameter("scale", scale, POSITIVE)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return wrap(self.loc + self.scale * rng.standard_normal(shape))

    def _log_density(self, deviation: Array) -> Array:
        return wrapped_normal_logpdf(deviation, self.scale)

    def _reach(self) -> Array:
        return np.minimum(12 * self.scale, math.pi)

    def _custom_gaussian(self) -> Distribution:
        return Normal(self.loc, self.scale)


class VonMises(_Circular):
    """The distribution with density proportional to ``exp(kappa * cos(x - loc))``."""

    def __init__(self, loc: Array, kappa: Array) -> None:
        self.loc = self._parameter("loc", loc, FINITE)
        self.kappa = self._parameter("kappa", kappa, NOT_NEGATIVE)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.vonmises(self.loc, self.kappa, shape)

    def _log_density(self, deviation: Array) -> Array:
        return -2 * self.kappa * np.sin(deviation / 2) ** 2 - np.log(math.tau * special.i0e(self.kappa))

    def _reach(self) -> Array:
        return 2 * np.arcsin(np.minimum(6 / np.sqrt(self.kappa), 1.0))

    def _custom_gaussian(self) -> Distribution:
        """Return the normal distribution that, once wrapped, has the same mean resultant length."""
        resultant = np.maximum(special.i1e(self.kappa) / special.i0e(self.kappa), 1e-3)
        return Normal(self.loc, np.sqrt(np.where(self.kappa > 1e6, 1 / self.kappa, -2 * np.log(resultant))))
