"""Distributions on the whole numbers from zero."""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np
from scipy import special

from smc.distributions.base import Distribution, Shape
from smc.distributions.parameters import numeric
from smc.distributions.special import log_beta, log_rising
from smc.errors import ModelError, options_by_name
from smc.tracing.checks import NOT_NEGATIVE, POSITIVE, PROBABILITY, require, require_whole
from smc.tracing.graph import Rule
from smc.typing import Array

_ONE = Rule(1 - 1e-6, 1 + 1e-6, "1")
_ROUNDED_PROBABILITY = PROBABILITY._replace(high=_ONE.high)


class _Counts(Distribution):
    """A distribution of counts. A subclass's formulas need only hold at whole numbers inside the support."""

    discrete = True

    @abstractmethod
    def _log_probability(self, k: Array) -> Array: ...

    @abstractmethod
    def _at_most(self, k: Array) -> Array: ...

    @property
    def support(self) -> tuple[Array, Array]:
        return 0.0, math.inf

    def _logpdf(self, x: Array) -> Array:
        outside = (x < 0) | (np.floor(x) < x) | (x == np.inf) | (x > self.support[1])
        return np.where(outside, -np.inf, np.where(np.isnan(x), np.nan, self._log_probability(x)))

    def _cdf(self, x: Array) -> Array:
        inside = np.where(np.isnan(x), np.nan, self._at_most(np.floor(x)))
        return np.where(x < 0, 0.0, np.where(x >= self.support[1], 1.0, inside))


class Bernoulli(_Counts):
    """A draw that is 1 with probability `p`, and otherwise 0."""

    def __init__(self, p: Array) -> None:
        self.p = self._parameter("p", p, PROBABILITY)

    @property
    def support(self) -> tuple[Array, Array]:
        return 0.0, 1.0

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return (rng.random(shape) < self.p).astype(np.int64)

    def _log_probability(self, k: Array) -> Array:
        return np.where(k == 1, np.log(self.p), np.log1p(-self.p))

    def _at_most(self, k: Array) -> Array:
        return 1 - self.p

    def _mean(self) -> Array:
        return self.p

    def _std(self) -> Array:
        return np.sqrt(self.p * (1 - self.p))


class Binomial(_Counts):
    """The number of successes in `n` trials, each with probability `p`."""

    def __init__(self, n: Array, p: Array) -> None:
        require_whole(numeric(n, "n of Binomial"), "n of Binomial")
        self.n = self._parameter("n", n, NOT_NEGATIVE)
        self.p = self._parameter("p", p, PROBABILITY)

    @property
    def support(self) -> tuple[Array, Array]:
        return 0.0, self.n

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.binomial(self.n.astype(np.int64), self.p, shape)

    def _log_probability(self, k: Array) -> Array:
        log_choose = -np.log1p(self.n) - log_beta(k + 1, self.n - k + 1)
        return log_choose + special.xlogy(k, self.p) + special.xlog1py(self.n - k, -self.p)

    def _at_most(self, k: Array) -> Array:
        return special.betaincc(k + 1, self.n - k, self.p)

    def _mean(self) -> Array:
        return self.n * self.p

    def _std(self) -> Array:
        return np.sqrt(self.n * self.p * (1 - self.p))


class Poisson(_Counts):
    """The Poisson distribution with mean `rate`, which may be zero."""

    def __init__(self, rate: Array) -> None:
        self.rate = self._parameter("rate", rate, NOT_NEGATIVE)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.poisson(self.rate, shape)

    def _log_probability(self, k: Array) -> Array:
        return special.xlogy(k, self.rate) - self.rate - special.gammaln(k + 1)

    def _at_most(self, k: Array) -> Array:
        return special.gammaincc(k + 1, self.rate)

    def _mean(self) -> Array:
        return self.rate

    def _std(self) -> Array:
        return np.sqrt(self.rate)


class NegativeBinomial(_Counts):
    """Counts with this `mean`, and variance ``mean + mean**2 / size``."""

    @options_by_name
    def __init__(self, *, mean: Array, size: Array) -> None:
        self._mu = self._parameter("mean", mean, NOT_NEGATIVE)
        self.size = self._parameter("size", size, POSITIVE)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.poisson(rng.standard_gamma(self.size, shape) * (self._mu / self.size), shape)

    def _log_probability(self, k: Array) -> Array:
        mean, size = self._mu, self.size
        log_choose = log_rising(size, k) - special.gammaln(k + 1)
        return log_choose - size * np.log1p(mean / size) + special.xlogy(k, mean / (mean + size))

    def _at_most(self, k: Array) -> Array:
        return special.betaincc(k + 1, self.size, self._mu / (self._mu + self.size))

    def _mean(self) -> Array:
        return self._mu

    def _std(self) -> Array:
        return np.sqrt(self._mu + self._mu**2 / self.size)


class Categorical(_Counts):
    """The numbers 0, 1, ... with `probabilities`, which lie along the last axis and sum to one.

    Examples
    --------
    >>> switching = [[0.9, 0.1], [0.2, 0.8]]
    >>> smc.Categorical(smc.lookup(switching, np.array([0, 1]))).mean
    array([0.1, 0.8])
    """

    def __init__(self, probabilities: Array) -> None:
        self._set_probabilities(probabilities)

    @property
    def probabilities(self) -> Array:
        """The probability of each category."""
        return self._probabilities

    @probabilities.setter
    def probabilities(self, probabilities: Array) -> None:
        if self._given:  # A subclass may set them before this class's constructor runs.
            self._set_probabilities(probabilities)
        else:
            self._probabilities = probabilities

    def _set_probabilities(self, probabilities: Array) -> None:
        subject = "probabilities of Categorical"
        values = numeric(probabilities, subject).astype(float)
        if not values.ndim or not values.shape[-1]:
            raise ModelError(f"{subject} need an axis of categories, got shape {values.shape}.")
        require(values, _ROUNDED_PROBABILITY, subject)
        total = np.sum(values, axis=-1, keepdims=True)
        require(total, _ONE, f"the sum of the {subject}")
        self._probabilities = values / total
        self.shape = values.shape[:-1]
        self._given = (("probabilities", values),)
        self._categories = np.arange(values.shape[-1])

    @property
    def support(self) -> tuple[Array, Array]:
        return 0.0, len(self._categories) - 1.0

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        cumulative = np.cumsum(self.probabilities, axis=-1)
        # Scaling by the total keeps the point below it, however it was rounded.
        point = np.expand_dims(rng.random(shape), -1) * cumulative[..., -1:]
        return np.sum(cumulative <= point, axis=-1)

    def _log_probability(self, k: Array) -> Array:
        return np.log(np.sum(np.where(self._categories == k[..., None], self.probabilities, 0.0), axis=-1))

    def _at_most(self, k: Array) -> Array:
        return np.sum(np.where(self._categories <= k[..., None], self.probabilities, 0.0), axis=-1)

    def _mean(self) -> Array:
        return self.probabilities @ self._categories

    def _std(self) -> Array:
        return np.sqrt(np.sum(self.probabilities * (self._categories - self._mean()[..., None]) ** 2, axis=-1))
