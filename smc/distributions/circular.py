"""Laws on the circle, in radians.

Draws lie in [-pi, pi], and densities repeat every turn. `cdf` and `icdf` cover the turn from ``loc - pi`` to
``loc + pi``, and `std` is the root mean square of the wrapped deviation from `loc`.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import special

from smc.angles import wrap
from smc.distributions.base import Distribution, Shape
from smc.distributions.special import LOG_ROOT_TWO_PI, integrate, invert
from smc.distributions.symmetric import Normal
from smc.tracing.checks import FINITE, NOT_NEGATIVE, POSITIVE


class _Circular(Distribution):
    loc: Any
    _circular = True

    @abstractmethod
    def _log_density(self, deviation: Any) -> Any: ...

    @abstractmethod
    def _reach(self) -> Any:
        """The deviation beyond which there is no mass to speak of."""

    @property
    def support(self) -> tuple[Any, Any]:
        return self.loc - math.pi, self.loc + math.pi

    def _logpdf(self, x: Any) -> Any:
        return self._log_density(wrap(x - self.loc))

    def _wound_logpdf(self, value: Any, angular: np.ndarray) -> Any:
        # A state that is not declared an angle is not wrapped, so a proposal may put it where no draw of ours lies.
        return np.where(angular | (np.abs(value) <= math.pi), self._logpdf(value), -np.inf)

    def _cdf(self, x: Any) -> Any:
        deviation = wrap(x - self.loc)
        tail = self._tail(np.abs(deviation))
        return np.where(deviation < 0, tail, 1 - tail)

    def _tail(self, deviation: Any) -> Any:
        reach = self._reach()
        return integrate(lambda d: np.exp(self._log_density(d)), np.minimum(deviation, reach), reach, self.shape)

    def _icdf(self, q: Any) -> Any:
        lower = invert(lambda d: self._tail(np.maximum(-d, 0.0)) + (d >= 0), np.minimum(q, 1 - q), self.shape)
        return self.loc + np.where(q < 0.5, lower, -lower)

    def _mean(self) -> Any:
        return wrap(self.loc)

    def _std(self) -> Any:
        return np.sqrt(2 * integrate(lambda d: d * d * np.exp(self._log_density(d)), 0.0, self._reach(), self.shape))

    def _resultant(self) -> Any:
        """The mean of ``exp(1j * x)``."""
        half = integrate(lambda d: np.cos(d) * np.exp(self._log_density(d)), 0.0, self._reach(), self.shape)
        return 2 * half * np.exp(1j * self.loc)

    def _mean_square(self, direction: Any) -> Any:
        """Of the wrapped deviation from a direction; in two parts, since it has a corner on the far side."""
        reach, offset = self._reach(), self.loc - direction
        corner = np.clip(wrap(math.pi - offset), -reach, reach)
        return sum(
            integrate(lambda d: wrap(d + offset) ** 2 * np.exp(self._log_density(d)), low, high, self.shape)
            for low, high in ((-reach, corner), (corner, reach))
        )


class WrappedNormal(_Circular):
    """``Normal(loc, scale)`` wound around the circle."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc = self._parameter("loc", loc, FINITE)
        self.scale = self._parameter("scale", scale, POSITIVE)

    def _sample(self, rng: Any, shape: Shape) -> Any:
        return wrap(self.loc + self.scale * rng.standard_normal(shape))

    def _log_density(self, deviation: Any) -> Any:
        return wrapped_normal_logpdf(deviation, self.scale)

    def _reach(self) -> Any:
        return np.minimum(12 * self.scale, math.pi)

    def _gaussian(self) -> Distribution:
        return Normal(self.loc, self.scale)


class VonMises(_Circular):
    """The law with density proportional to ``exp(kappa * cos(x - loc))``."""

    def __init__(self, loc: Any, kappa: Any) -> None:
        self.loc = self._parameter("loc", loc, FINITE)
        self.kappa = self._parameter("kappa", kappa, NOT_NEGATIVE)

    def _sample(self, rng: Any, shape: Shape) -> Any:
        return rng.vonmises(self.loc, self.kappa, shape)

    def _log_density(self, deviation: Any) -> Any:
        return -2 * self.kappa * np.sin(deviation / 2) ** 2 - np.log(math.tau * special.i0e(self.kappa))

    def _reach(self) -> Any:
        return 2 * np.arcsin(np.minimum(6 / np.sqrt(self.kappa), 1.0))

    def _gaussian(self) -> Distribution:
        """The normal law that, once wrapped, has the same mean resultant length."""
        resultant = np.maximum(special.i1e(self.kappa) / special.i0e(self.kappa), 1e-3)
        return Normal(self.loc, np.sqrt(np.where(self.kappa > 1e6, 1 / self.kappa, -2 * np.log(resultant))))


def wrapped_normal_logpdf(deviation: Any, scale: Any) -> Any:
    """The log of a normal density, summed over every turn."""
    # The sum over windings converges fast for a small scale, and its Fourier series for a large one.
    deviation, variance = wrap(deviation), scale**2
    windings = sum(np.exp(-math.tau * k * (deviation + math.pi * k) / variance) for k in (-2, -1, 1, 2))
    narrow = np.log1p(windings) - deviation**2 / (2 * variance) - (np.log(scale) + LOG_ROOT_TWO_PI)
    waves = sum(2 * np.exp(-k * k * variance / 2) * np.cos(k * deviation) for k in (1, 2, 3))
    return np.where(scale < 2, narrow, np.log1p(waves) - math.log(math.tau))
