"""Continuous distributions on the positive half-line."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from smc.distributions.base import Distribution, Shape
from smc.distributions.special import LOG_ROOT_TWO_PI
from smc.errors import ModelError, options_by_name
from smc.tracing.checks import FINITE, NOT_NEGATIVE, POSITIVE
from smc.typing import Array


class _Positive(Distribution):
    @property
    def support(self) -> tuple[Array, Array]:
        return 0.0, math.inf


class LogNormal(_Positive):
    """The distribution of ``exp(z)``, where z is normal with mean `mu` and standard deviation `sigma`."""

    def __init__(self, mu: Array, sigma: Array) -> None:
        self.mu = self._parameter("mu", mu, FINITE)
        self.sigma = self._parameter("sigma", sigma, NOT_NEGATIVE)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.lognormal(self.mu, self.sigma, shape)

    def _logpdf(self, x: Array) -> Array:
        z = (np.log(x) - self.mu) / self.sigma
        return np.where(x <= 0, -np.inf, -0.5 * (z * z) - (np.log(x) + np.log(self.sigma) + LOG_ROOT_TWO_PI))

    def _cdf(self, x: Array) -> Array:
        return special.ndtr((np.log(np.maximum(x, 0)) - self.mu) / self.sigma)

    def _icdf(self, q: Array) -> Array:
        return np.exp(self.mu + self.sigma * special.ndtri(q))

    def _mean(self) -> Array:
        return np.exp(self.mu + self.sigma**2 / 2)

    def _std(self) -> Array:
        return self._mean() * np.sqrt(np.expm1(self.sigma**2))


class HalfNormal(_Positive):
    """The distribution of ``abs(z)``, where z is normal with mean zero and standard deviation `scale`."""

    def __init__(self, scale: Array) -> None:
        self.scale = self._parameter("scale", scale, POSITIVE)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.scale * np.abs(rng.standard_normal(shape))

    def _logpdf(self, x: Array) -> Array:
        return np.where(x < 0, -np.inf, -0.5 * (x / self.scale) ** 2 - (np.log(self.scale / 2) + LOG_ROOT_TWO_PI))

    def _cdf(self, x: Array) -> Array:
        return special.erf(np.maximum(x, 0) / (self.scale * math.sqrt(2)))

    def _icdf(self, q: Array) -> Array:
        return self.scale * math.sqrt(2) * special.erfinv(q)

    def _mean(self) -> Array:
        return self.scale * math.sqrt(2 / math.pi)

    def _std(self) -> Array:
        return self.scale * math.sqrt(1 - 2 / math.pi)


class Exponential(_Positive):
    """The exponential distribution with mean ``1 / rate``. The rate must be named, as other libraries take a scale."""

    @options_by_name
    def __init__(self, *, rate: Array) -> None:
        self.rate = self._parameter("rate", rate, POSITIVE)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.standard_exponential(shape) / self.rate

    def _logpdf(self, x: Array) -> Array:
        return np.where(x < 0, -np.inf, np.log(self.rate) - self.rate * x)

    def _cdf(self, x: Array) -> Array:
        return -np.expm1(-self.rate * np.maximum(x, 0))

    def _icdf(self, q: Array) -> Array:
        return -np.log1p(-q) / self.rate

    def _mean(self) -> Array:
        return 1 / self.rate

    def _std(self) -> Array:
        return 1 / self.rate


class Gamma(_Positive):
    """The gamma distribution with mean ``shape / rate`` or ``shape * scale``. Name exactly one of the two.

    The shape parameter is kept as `concentration`, since `shape` is the shape of the draws.
    """

    @options_by_name
    def __init__(self, shape: Array, *, rate: Array = None, scale: Array = None) -> None:
        if (rate is None) == (scale is None):
            raise ModelError("Gamma takes exactly one of rate= and scale=.")
        self.concentration = self._parameter("shape", shape, POSITIVE)
        if scale is None:
            self.rate = self._parameter("rate", rate, POSITIVE)
        else:
            self.scale = self._parameter("scale", scale, POSITIVE)

    def __setattr__(self, name: str, value: Any) -> None:
        """Keep `rate` and `scale` the inverses of each other."""
        super().__setattr__(name, value)
        if name in ("rate", "scale"):
            vars(self)["rate" if name == "scale" else "scale"] = 1 / getattr(self, name)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.scale * rng.standard_gamma(self.concentration, shape)

    def _logpdf(self, x: Array) -> Array:
        z = x / self.scale
        a = self.concentration
        density = special.xlogy(a - 1, z) - z - (special.gammaln(a) + np.log(self.scale))
        return np.where((z < 0) | (z == np.inf), -np.inf, density)

    def _cdf(self, x: Array) -> Array:
        return special.gammainc(self.concentration, np.maximum(x, 0) / self.scale)

    def _icdf(self, q: Array) -> Array:
        return self.scale * special.gammaincinv(self.concentration, q)

    def _mean(self) -> Array:
        return self.concentration * self.scale

    def _std(self) -> Array:
        return np.sqrt(self.concentration) * self.scale


class InverseGamma(_Positive):
    """The distribution of ``scale / g``, where g is ``Gamma(shape, scale=1)``. `shape` is kept as `concentration`."""

    @options_by_name
    def __init__(self, shape: Array, *, scale: Array) -> None:
        self.concentration = self._parameter("shape", shape, POSITIVE)
        self.scale = self._parameter("scale", scale, POSITIVE)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.scale / rng.standard_gamma(self.concentration, shape)

    def _logpdf(self, x: Array) -> Array:
        z = self.scale / x
        a = self.concentration
        density = (a + 1) * np.log(z) - z - (special.gammaln(a) + np.log(self.scale))
        return np.where((x <= 0) | (z == np.inf), -np.inf, density)

    def _cdf(self, x: Array) -> Array:
        return np.where(x <= 0, 0.0, special.gammaincc(self.concentration, self.scale / x))

    def _icdf(self, q: Array) -> Array:
        return self.scale / special.gammainccinv(self.concentration, q)

    def _mean(self) -> Array:
        return self.scale / np.maximum(self.concentration - 1, 0)

    def _std(self) -> Array:
        return self._mean() / np.sqrt(np.maximum(self.concentration - 2, 0))
