"""The multivariate normal law."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from smc.distributions.base import Distribution, Shape, nearby_turns
from smc.distributions.circular import wrapped_normal_logpdf
from smc.distributions.covariance import Factors, factorize, from_triangle, transform
from smc.distributions.parameters import matrix, numeric
from smc.distributions.special import LOG_ROOT_TWO_PI, log_sum_exp
from smc.distributions.symmetric import EXACT_SENSOR
from smc.errors import ModelError
from smc.tracing.checks import FINITE, LOCATION, require
from smc.tracing.graph import Rule

_FULL_RANK = Rule(0.0, 0.0, f"zero for a density to exist. {EXACT_SENSOR}")
_ZERO = Rule(0.0, 0.0, "zero")
_COV = "cov of MultivariateNormal"


class MultivariateNormal(Distribution):
    """The joint normal law.

    Parameters
    ----------
    mean : array of shape (..., d), or a list of the d components
    cov : array of shape (..., d, d), or a list of its rows
        Symmetric and positive semi-definite. A singular one can be sampled, but has no density.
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

    def __init__(self, mean: Any, cov: Any = None, *, factor: Any = None) -> None:
        if (cov is None) == (factor is None):
            raise ModelError("MultivariateNormal needs a cov, or else a factor.")
        self._loc = numeric(mean, "mean of MultivariateNormal").astype(float)
        self._set_spread(*(("cov", cov) if factor is None else ("factor", factor)))

    @classmethod
    def _to_draw_from(cls, mean: Any, root: Any) -> MultivariateNormal:
        """Return one that can only be sampled. `root` is any square root of the covariance, and is not looked into."""
        distribution = cls.__new__(cls)
        vars(distribution).update(_loc=mean, shape=mean.shape, _stored_root=root)
        return distribution

    @property
    def cov(self) -> Any:
        """The covariance matrix."""
        if isinstance(self._cov, np.ndarray) and self._cov_as_factored is None:
            self._cov_as_factored = self._cov.copy()
        return self._cov

    @cov.setter
    def cov(self, cov: Any) -> None:
        if self._given:  # a subclass may set it before this class's constructor runs
            self._set_spread("cov", cov)
        else:
            vars(self)["_cov"] = cov

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "factor" and type(self) is MultivariateNormal:
            self._set_spread(name, value)
        super().__setattr__(name, value)

    @property
    def _root(self) -> Any:
        self._follow_cov()
        return self._stored_root

    @property
    def _factors(self) -> Factors:
        self._follow_cov()
        return self._stored_factors

    def _follow_cov(self) -> None:
        """Factor the covariance again, if it has been handed out and edited in place."""
        if self._cov_as_factored is not None and not np.array_equal(cov := self._cov, self._cov_as_factored):
            self._set_spread("cov", cov)
            vars(self).update(_cov=cov, _cov_as_factored=cov.copy())

    def _set_spread(self, name: str, given: Any) -> None:
        """Take a "cov" or a "factor"."""
        subject = f"{name} of MultivariateNormal"
        square = matrix(given, subject).astype(float)
        if not self._loc.ndim or square.shape[-2:] != self._loc.shape[-1:] * 2:
            raise ModelError(
                f"MultivariateNormal needs a mean of shape (..., d) and a {name} of shape (..., d, d), "
                f"got {self._loc.shape} and {square.shape}."
            )
        require(self._loc, LOCATION, "mean of MultivariateNormal")
        self.shape = self._loc.shape
        self._widen(square.shape[:-1], subject)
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
    def _cov(self) -> Any:
        return self._stored_root @ np.swapaxes(self._stored_root, -1, -2)

    @functools.cached_property
    def _stored_factors(self) -> Factors:
        return from_triangle(self._stored_root)

    def _sample(self, rng: Any, shape: Shape) -> Any:
        return self._loc + transform(self._root, rng.standard_normal(shape))

    def _logpdf(self, x: Any) -> Any:
        if x.shape[-1:] != self.shape[-1:]:
            raise ModelError(f"MultivariateNormal of shape {self.shape} cannot weigh values of shape {x.shape}.")
        density = _log_density(x - self._loc, self._seen_factors(None), self.shape[-1])
        return np.where(np.any(np.isinf(x), axis=-1), -np.inf, density)

    def _score(self, reading: Any, seen: Any, angular: np.ndarray) -> Any:
        residual = self._unwrapped(reading, angular) - self._loc
        if seen is None:
            return _log_density(residual, self._seen_factors(seen), self.shape[-1])
        return _log_density(np.where(seen, residual, 0.0), self._seen_factors(seen), np.sum(seen))

    def _wound_logpdf(self, value: Any, angular: np.ndarray) -> Any:
        """Given the other components, the last angle has a wrapped normal law, however wide."""
        if not angular.any():
            return self._logpdf(value)
        factors, last = self._seen_factors(None), np.arange(len(angular)) == np.flatnonzero(angular)[-1]
        slope = factors.whitener[..., int(last.argmax())]
        scale, terms = 1 / np.sqrt(np.sum(slope * slope, axis=-1)), []
        for turn in nearby_turns(angular & ~last):
            residual = self._unwrapped(value, angular) + turn - self._loc
            deviation = np.sum(transform(factors.whitener, residual) * slope, axis=-1) * scale**2
            others = _log_density(residual - deviation[..., None] * last, factors, len(angular) - 1) + np.log(scale)
            terms.append(others + wrapped_normal_logpdf(deviation, scale))
        return log_sum_exp(terms)

    def _seen_factors(self, seen: Any) -> Factors:
        """Factors of full rank. A cell that is not `seen` becomes an independent unit normal."""
        factors, d = self._factors, self.shape[-1]
        if seen is not None:
            factors = factorize(np.where(seen[:, None] & seen[None, :], self._cov, np.eye(d)), _COV)
        require(d - factors.rank, _FULL_RANK, "the number of directions in which a covariance is singular")
        return factors

    def _gaussian(self) -> Distribution:
        return self

    def _mean(self) -> Any:
        return self._loc

    def _std(self) -> Any:
        return np.sqrt(np.diagonal(self._cov, axis1=-2, axis2=-1))


def _log_density(residual: Any, factors: Factors, n_seen: Any) -> Any:
    white = transform(factors.whitener, residual)
    return -0.5 * np.sum(white * white, axis=-1) - (0.5 * factors.log_det + n_seen * LOG_ROOT_TWO_PI)
