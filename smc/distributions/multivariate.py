"""The multivariate normal distribution."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from smc.distributions.base import Distribution, Shape, nearby_turns
from smc.distributions.covariance import Factors, factorize, from_triangle, transform
from smc.distributions.parameters import matrix, numeric
from smc.distributions.special import LOG_ROOT_TWO_PI, log_sum_exp, wrapped_normal_logpdf
from smc.distributions.symmetric import EXACT_SENSOR
from smc.errors import ModelError
from smc.tracing.checks import FINITE, LOCATION, require
from smc.tracing.graph import Rule
from smc.typing import Array

_FULL_RANK = Rule(0.0, 0.0, f"zero for a density to exist. {EXACT_SENSOR}")
_ZERO = Rule(0.0, 0.0, "zero")
_COV = "cov of MultivariateNormal"


class MultivariateNormal(Distribution):
    """The joint normal distribution.

    Parameters
    ----------
    mean : array of shape (..., d), or a list of the d components
    cov : array of shape (..., d, d), or a list of its rows
        A symmetric, positive semi-definite matrix. A singular one can be sampled, but has no density.
    factor : array of shape (..., d, d), or a list of its rows
        In place of `cov`, a lower-triangular matrix L with ``cov = L @ L.T``. It spares a factorisation.

    Examples
    --------
    >>> position, speed = np.zeros(1000), np.ones(1000)
    >>> smc.MultivariateNormal([position + speed, speed], [[0.25, 0.5], [0.5, 1.0]]).sample(rng=0).shape
    (1000, 2)
    """

    event_ndim = 1
    _cov_as_factored: np.ndarray | None = None

    def __init__(self, mean: Array, cov: Array = None, *, factor: Array = None) -> None:
        if (cov is None) == (factor is None):
            raise ModelError("MultivariateNormal needs a cov, or else a factor.")
        self._loc = numeric(mean, "mean of MultivariateNormal").astype(float)
        if factor is None:
            self._set_covariance("cov", cov)
        else:
            self._set_covariance("factor", factor)

    @classmethod
    def _for_sampling(cls, mean: Array, root: Array) -> MultivariateNormal:
        """Return a distribution that can only be sampled. `root` is any square root of the covariance, unchecked."""
        distribution = cls.__new__(cls)
        vars(distribution).update(_loc=mean, shape=mean.shape, _stored_root=root)
        return distribution

    @property
    def cov(self) -> Array:
        """The covariance matrix."""
        if isinstance(self._cov, np.ndarray) and self._cov_as_factored is None:
            self._cov_as_factored = self._cov.copy()
        return self._cov

    @cov.setter
    def cov(self, cov: Array) -> None:
        if self._given:  # A subclass may set it before this class's constructor runs.
            self._set_covariance("cov", cov)
        else:
            vars(self)["_cov"] = cov

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "factor" and type(self) is MultivariateNormal:
            self._set_covariance(name, value)
        super().__setattr__(name, value)

    @property
    def _root(self) -> Array:
        self._refactor_if_edited()
        return self._stored_root

    @property
    def _factors(self) -> Factors:
        self._refactor_if_edited()
        return self._stored_factors

    def _refactor_if_edited(self) -> None:
        """Factor the covariance again, if it has been handed out and edited in place."""
        if self._cov_as_factored is not None and not np.array_equal(self._cov, self._cov_as_factored):
            cov = self._cov
            self._set_covariance("cov", cov)
            vars(self).update(_cov=cov, _cov_as_factored=cov.copy())

    def _set_covariance(self, name: str, given: Array) -> None:
        """Check and store the covariance or its factor, as `name` is "cov" or "factor"."""
        subject = f"{name} of MultivariateNormal"
        square = matrix(given, subject).astype(float)
        if not self._loc.ndim or square.shape[-2:] != self._loc.shape[-1:] * 2:
            raise ModelError(
                f"MultivariateNormal needs a mean of shape (..., d) and a {name} of shape (..., d, d), "
                f"got {self._loc.shape} and {square.shape}."
            )
        require(self._loc, LOCATION, "mean of MultivariateNormal")
        self.shape = self._loc.shape
        self._broadcast_shape(square.shape[:-1], subject)
        if name == "cov":
            factors = factorize(square, _COV)
            vars(self).update(_cov=square, _stored_factors=factors, _stored_root=factors.root)
        else:
            require(square, FINITE, f"each entry of {subject}")
            above = np.triu(np.ones(square.shape[-2:], bool), 1)
            require(np.where(above, square, 0.0), _ZERO, f"each entry above the diagonal of {subject}")
            vars(self).pop("_cov", None)
            vars(self).pop("_stored_factors", None)
            self._stored_root = square
        vars(self).update(_given=(("mean", self._loc), (name, square)), _cov_as_factored=None)

    @functools.cached_property
    def _cov(self) -> Array:
        return self._stored_root @ np.swapaxes(self._stored_root, -1, -2)

    @functools.cached_property
    def _stored_factors(self) -> Factors:
        return from_triangle(self._stored_root)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self._loc + transform(self._root, rng.standard_normal(shape))

    def _logpdf(self, x: Array) -> Array:
        if x.shape[-1:] != self.shape[-1:]:
            raise ModelError(f"MultivariateNormal of shape {self.shape} cannot weigh values of shape {x.shape}.")
        density = _log_density(x - self._loc, self._observed_factors(None), self.shape[-1])
        return np.where(np.any(np.isinf(x), axis=-1), -np.inf, density)

    def _score(self, reading: Array, seen: Array, angular: np.ndarray) -> Array:
        residual = self._unwrapped(reading, angular) - self._loc
        if seen is None:
            return _log_density(residual, self._observed_factors(seen), self.shape[-1])
        return _log_density(np.where(seen, residual, 0.0), self._observed_factors(seen), np.sum(seen))

    def _wrapped_logpdf(self, value: Array, angular: np.ndarray) -> Array:
        """Sum over nearby turns of all angles but the last, which is exactly wrapped normal given the rest."""
        if not angular.any():
            return self._logpdf(value)
        factors = self._observed_factors(None)
        last = np.arange(len(angular)) == np.flatnonzero(angular)[-1]
        slope = factors.whitener[..., int(last.argmax())]
        scale = 1 / np.sqrt(np.sum(slope * slope, axis=-1))
        terms = []
        for turn in nearby_turns(angular & ~last):
            residual = self._unwrapped(value, angular) + turn - self._loc
            deviation = np.sum(transform(factors.whitener, residual) * slope, axis=-1) * scale**2
            others = _log_density(residual - deviation[..., None] * last, factors, len(angular) - 1) + np.log(scale)
            terms.append(others + wrapped_normal_logpdf(deviation, scale))
        return log_sum_exp(terms)

    def _observed_factors(self, seen: Array) -> Factors:
        """Return the factors, which must have full rank. A cell not `seen` becomes an independent standard normal."""
        factors = self._factors
        d = self.shape[-1]
        if seen is not None:
            factors = factorize(np.where(seen[:, None] & seen[None, :], self._cov, np.eye(d)), _COV)
        require(d - factors.rank, _FULL_RANK, "the number of directions in which a covariance is singular")
        return factors

    def _custom_gaussian(self) -> Distribution:
        return self

    def _mean(self) -> Array:
        return self._loc

    def _std(self) -> Array:
        return np.sqrt(np.diagonal(self._cov, axis1=-2, axis2=-1))


def _log_density(residual: Array, factors: Factors, n_seen: Array) -> Array:
    whitened = transform(factors.whitener, residual)
    return -0.5 * np.sum(whitened * whitened, axis=-1) - (0.5 * factors.log_det + n_seen * LOG_ROOT_TWO_PI)
