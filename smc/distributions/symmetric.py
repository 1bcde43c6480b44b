"""Symmetric laws on the whole line. A scale of zero is a point mass."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import special

from smc.distributions.base import Distribution, Shape
from smc.distributions.special import LOG_ROOT_TWO_PI, log_rising
from smc.tracing.algebra import log_of_scale
from smc.tracing.checks import FINITE, LOCATION, NOT_NEGATIVE, POSITIVE, require
from smc.tracing.graph import Rule

EXACT_SENSOR = (
    "A reading without noise has no density, so no particle can be weighed by it: add noise, or use smc.kalman_filter"
)
NOISY = POSITIVE._replace(words=f"positive. {EXACT_SENSOR}")
# A particle far out may overflow its own scale. That is a density of zero for it, and no fault of the model.
_PARTICLE_SCALE = Rule(0.0, math.inf, "a number that is not negative")
_SCALARS = int, float, np.generic


class LocationScale(Distribution):
    """``loc + scale * z``, where a subclass gives the law of z."""

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc = self._parameter("loc", loc, FINITE if isinstance(loc, _SCALARS) else LOCATION)
        self.scale = self._parameter("scale", scale, NOT_NEGATIVE if isinstance(scale, _SCALARS) else _PARTICLE_SCALE)

    @abstractmethod
    def _standard_sample(self, rng: Any, shape: Shape) -> Any: ...

    @abstractmethod
    def _log_kernel(self, z: Any) -> Any: ...

    @abstractmethod
    def _log_normalizer(self) -> Any: ...

    @abstractmethod
    def _standard_cdf(self, z: Any) -> Any: ...

    @abstractmethod
    def _standard_icdf(self, q: Any) -> Any: ...

    def _sample(self, rng: Any, shape: Shape) -> Any:
        return self.loc + self.scale * self._standard_sample(rng, shape)

    def _logpdf(self, x: Any) -> Any:
        z = (x - self.loc) / self.scale if self.scale.ndim else (x - self.loc) * (1 / self.scale)
        return self._log_kernel(z) - (log_of_scale(self.scale) + self._log_normalizer())

    def _cdf(self, x: Any) -> Any:
        return self._standard_cdf(np.where((x == self.loc) & (self.scale == 0), np.inf, (x - self.loc) / self.scale))

    def _icdf(self, q: Any) -> Any:
        return self.loc + self.scale * self._standard_icdf(q)

    def _mean(self) -> Any:
        return self.loc

    def _centre(self) -> Any:
        return self.loc

    def _score(self, reading: Any, seen: Any, angular: np.ndarray) -> Any:
        if self.scale.ndim <= reading.ndim:  # the same for every particle
            self._noisy_scale(seen)
        return super()._score(reading, seen, angular)

    def _noisy_scale(self, seen: Any) -> Any:
        """The scale of each cell, which is 1 where it is not `seen`."""
        scale = self.scale if seen is None else np.where(seen, self.scale, 1.0)
        require(scale, NOISY, "the scale of a sensor")
        return scale


class Normal(LocationScale):
    """The normal law with mean `loc` and standard deviation `scale`.

    Examples
    --------
    >>> smc.Normal([0.0, 10.0], 2.0).cdf(10.0).round(3)
    array([1. , 0.5])
    """

    def _standard_sample(self, rng: Any, shape: Shape) -> Any:
        return rng.standard_normal(shape)

    def _log_kernel(self, z: Any) -> Any:
        return -0.5 * (z * z)

    def _log_normalizer(self) -> Any:
        return LOG_ROOT_TWO_PI

    def _standard_cdf(self, z: Any) -> Any:
        return special.ndtr(z)

    def _standard_icdf(self, q: Any) -> Any:
        return special.ndtri(q)

    def _std(self) -> Any:
        return self.scale

    def _wound_logpdf(self, value: Any, angular: np.ndarray) -> Any:
        from smc.distributions.circular import wrapped_normal_logpdf  # which imports this module

        if not angular.any():
            return self._logpdf(value)
        require(self.scale, POSITIVE, "the scale of a law that needs a density")
        return np.where(angular, wrapped_normal_logpdf(value - self.loc, self.scale), self._logpdf(value))

    def _gaussian(self) -> Distribution:
        return self


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`."""

    def __init__(self, df: Any, loc: Any, scale: Any) -> None:
        self.df = self._parameter("df", df, POSITIVE)
        super().__init__(loc, scale)

    def _standard_sample(self, rng: Any, shape: Shape) -> Any:
        return rng.standard_t(self.df, shape)

    def _log_kernel(self, z: Any) -> Any:
        return -(self.df + 1) / 2 * np.log1p(z * z / self.df)

    def _log_normalizer(self) -> Any:
        return 0.5 * np.log(math.pi * self.df) - log_rising(self.df / 2, 0.5)

    def _standard_cdf(self, z: Any) -> Any:
        return special.stdtr(self.df, z)

    def _standard_icdf(self, q: Any) -> Any:
        return special.stdtrit(self.df, q)

    def _mean(self) -> Any:
        return np.where(self.df > 1, self.loc, np.nan)

    def _std(self) -> Any:
        heavy = np.where(self.df > 1, np.inf, np.nan)
        return np.where(self.df > 2, self.scale * np.sqrt(self.df / (self.df - 2)), heavy)

    def _gaussian(self) -> Distribution:
        """Below three degrees of freedom the variance explodes, so that of three is used."""
        df = np.maximum(self.df, 3.0)
        return Normal(self.loc + np.zeros(self.shape), self.scale * np.sqrt(df / (df - 2)))


class Laplace(LocationScale):
    """The law with density ``exp(-abs(x - loc) / scale) / (2 scale)``."""

    def _standard_sample(self, rng: Any, shape: Shape) -> Any:
        return rng.laplace(size=shape)

    def _log_kernel(self, z: Any) -> Any:
        return -np.abs(z)

    def _log_normalizer(self) -> Any:
        return math.log(2)

    def _standard_cdf(self, z: Any) -> Any:
        tail = 0.5 * np.exp(-np.abs(z))
        return np.where(z < 0, tail, 1 - tail)

    def _standard_icdf(self, q: Any) -> Any:
        return laplace_icdf(q)

    def _std(self) -> Any:
        return math.sqrt(2) * self.scale


def laplace_icdf(q: Any) -> Any:
    return np.where(q < 0.5, 1.0, -1.0) * np.log(2 * np.where(q < 0.5, q, 1 - q))
