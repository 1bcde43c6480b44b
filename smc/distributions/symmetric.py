"""Symmetric distributions on the whole line. A scale of zero is a point mass."""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np
from scipy import special

from smc.distributions.base import Distribution, Shape
from smc.distributions.special import LOG_ROOT_TWO_PI, log_rising, wrapped_normal_logpdf
from smc.tracing.algebra import log_of_scale
from smc.tracing.checks import FINITE, LOCATION, NOT_NEGATIVE, POSITIVE, require
from smc.tracing.graph import Rule
from smc.typing import Array

EXACT_SENSOR = (
    "A reading without noise has no density, so no particle can be weighed by it: add noise, or use smc.kalman_filter"
)
NOISY = POSITIVE._replace(words=f"positive. {EXACT_SENSOR}")
# A particle far out may overflow its own scale. That is a density of zero for it, and no fault of the model.
_PARTICLE_SCALE = Rule(0.0, math.inf, "a number that is not negative")
_SCALARS = int, float, np.generic


class LocationScale(Distribution):
    """The distribution of ``loc + scale * z``, where a subclass gives that of z."""

    def __init__(self, loc: Array, scale: Array) -> None:
        self.loc = self._parameter("loc", loc, FINITE if isinstance(loc, _SCALARS) else LOCATION)
        self.scale = self._parameter("scale", scale, NOT_NEGATIVE if isinstance(scale, _SCALARS) else _PARTICLE_SCALE)

    @abstractmethod
    def _standard_sample(self, rng: np.random.Generator, shape: Shape) -> Array: ...

    @abstractmethod
    def _log_kernel(self, z: Array) -> Array: ...

    @abstractmethod
    def _log_normalizer(self) -> Array: ...

    @abstractmethod
    def _standard_cdf(self, z: Array) -> Array: ...

    @abstractmethod
    def _standard_icdf(self, q: Array) -> Array: ...

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self.loc + self.scale * self._standard_sample(rng, shape)

    def _logpdf(self, x: Array) -> Array:
        z = (x - self.loc) / self.scale if self.scale.ndim else (x - self.loc) * (1 / self.scale)
        return self._log_kernel(z) - (log_of_scale(self.scale) + self._log_normalizer())

    def _cdf(self, x: Array) -> Array:
        return self._standard_cdf(np.where((x == self.loc) & (self.scale == 0), np.inf, (x - self.loc) / self.scale))

    def _icdf(self, q: Array) -> Array:
        return self.loc + self.scale * self._standard_icdf(q)

    def _mean(self) -> Array:
        return self.loc

    def _centre(self) -> Array:
        return self.loc

    def _score(self, reading: Array, seen: Array, angular: np.ndarray) -> Array:
        if self.scale.ndim <= reading.ndim:  # The scale is the same for every particle.
            self._noisy_scale(seen)
        return super()._score(reading, seen, angular)

    def _noisy_scale(self, seen: Array) -> Array:
        """Return the scale of each cell, or 1 for a cell that is not `seen`. Refuse a scale that is not positive."""
        scale = self.scale if seen is None else np.where(seen, self.scale, 1.0)
        require(scale, NOISY, "the scale of a sensor")
        return scale


class Normal(LocationScale):
    """The normal distribution with mean `loc` and standard deviation `scale`.

    Examples
    --------
    >>> smc.Normal([0.0, 10.0], 2.0).cdf(10.0).round(3)
    array([1. , 0.5])
    """

    def _standard_sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.standard_normal(shape)

    def _log_kernel(self, z: Array) -> Array:
        return -0.5 * (z * z)

    def _log_normalizer(self) -> Array:
        return LOG_ROOT_TWO_PI

    def _standard_cdf(self, z: Array) -> Array:
        return special.ndtr(z)

    def _standard_icdf(self, q: Array) -> Array:
        return special.ndtri(q)

    def _std(self) -> Array:
        return self.scale

    def _wrapped_logpdf(self, value: Array, angular: np.ndarray) -> Array:
        if not angular.any():
            return self._logpdf(value)
        require(self.scale, POSITIVE, "the scale of a distribution that needs a density")
        return np.where(angular, wrapped_normal_logpdf(value - self.loc, self.scale), self._logpdf(value))

    def _custom_gaussian(self) -> Distribution:
        return self


def gaussian_approximation(distribution: Distribution) -> Distribution:
    """Return the Gaussian that stands in for a distribution. By default it has the same mean and variance."""
    custom = distribution._custom_gaussian()
    return Normal(distribution.mean, distribution.std) if custom is None else custom


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`."""

    def __init__(self, df: Array, loc: Array, scale: Array) -> None:
        self.df = self._parameter("df", df, POSITIVE)
        super().__init__(loc, scale)

    def _standard_sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.standard_t(self.df, shape)

    def _log_kernel(self, z: Array) -> Array:
        return -(self.df + 1) / 2 * np.log1p(z * z / self.df)

    def _log_normalizer(self) -> Array:
        return 0.5 * np.log(math.pi * self.df) - log_rising(self.df / 2, 0.5)

    def _standard_cdf(self, z: Array) -> Array:
        return special.stdtr(self.df, z)

    def _standard_icdf(self, q: Array) -> Array:
        return special.stdtrit(self.df, q)

    def _mean(self) -> Array:
        return np.where(self.df > 1, self.loc, np.nan)

    def _std(self) -> Array:
        heavy = np.where(self.df > 1, np.inf, np.nan)
        return np.where(self.df > 2, self.scale * np.sqrt(self.df / (self.df - 2)), heavy)

    def _custom_gaussian(self) -> Distribution:
        """Match the moments with at least three degrees of freedom, since the variance diverges at two."""
        df = np.maximum(self.df, 3.0)
        return Normal(self.loc + np.zeros(self.shape), self.scale * np.sqrt(df / (df - 2)))


class Laplace(LocationScale):
    """The distribution with density ``exp(-abs(x - loc) / scale) / (2 scale)``."""

    def _standard_sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.laplace(size=shape)

    def _log_kernel(self, z: Array) -> Array:
        return -np.abs(z)

    def _log_normalizer(self) -> Array:
        return math.log(2)

    def _standard_cdf(self, z: Array) -> Array:
        tail = 0.5 * np.exp(-np.abs(z))
        return np.where(z < 0, tail, 1 - tail)

    def _standard_icdf(self, q: Array) -> Array:
        return np.where(q < 0.5, 1.0, -1.0) * np.log(2 * np.where(q < 0.5, q, 1 - q))

    def _std(self) -> Array:
        return math.sqrt(2) * self.scale
