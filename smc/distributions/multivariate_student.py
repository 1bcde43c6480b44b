"""The multivariate Student distribution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from smc.distributions.base import Distribution, Shape
from smc.distributions.covariance import transform
from smc.distributions.multivariate import MultivariateNormal
from smc.distributions.special import log_rising
from smc.distributions.symmetric import StudentT
from smc.errors import ModelError
from smc.tracing.checks import POSITIVE
from smc.typing import Array


class MultivariateStudentT(Distribution):
    """The joint Student distribution: a normal vector, all of whose items are stretched by one random factor.

    So a reading is an outlier in all its items at once, as a bad fix is. Separate `StudentT` items stray one by one.

    Parameters
    ----------
    df : array of shape (...)
        The degrees of freedom.
    loc : array of shape (..., d), or a list of the d components
    scale_matrix : array of shape (..., d, d), or a list of its rows
        The covariance of the normal vector. Its diagonal holds the squares of the items' scales.
    factor : array of shape (..., d, d), or a list of its rows
        In place of `scale_matrix`, a lower-triangular matrix L with ``scale_matrix = L @ L.T``.

    Examples
    --------
    >>> smc.MultivariateStudentT(4, [0, 0], [[2, 1], [1, 8]]).std.round(6).tolist()
    [2.0, 4.0]
    """

    event_ndim = 1
    df: Array
    loc: Array
    _normal: MultivariateNormal

    def __init__(self, df: Array, loc: Array, scale_matrix: Array = None, *, factor: Array = None) -> None:
        if (scale_matrix is None) == (factor is None):
            raise ModelError("MultivariateStudentT needs a scale_matrix, or else a factor.")
        try:
            normal = MultivariateNormal(loc, scale_matrix, factor=factor)
        except ModelError as error:
            message = str(error).replace("MultivariateNormal", "MultivariateStudentT")
            raise type(error)(message.replace("mean ", "loc ").replace("cov ", "scale_matrix ")) from None
        vars(self).update(_normal=normal, _given=(), shape=(), loc=normal._loc)
        vars(self)["df"] = self._parameter("df", df, POSITIVE)
        self.shape = (*self.shape, 1)
        self._broadcast_shape(normal.shape, "loc of MultivariateStudentT")
        self._given += (("loc", self.loc), ("scale_matrix" if factor is None else "factor", normal._given[1][1]))

    @property
    def scale_matrix(self) -> Array:
        """The covariance of the normal vector."""
        return self._normal.cov

    def __setattr__(self, name: str, value: Any) -> None:
        """Build the distribution again when a parameter is set."""
        if name in ("scale_matrix", "factor"):
            MultivariateStudentT.__init__(self, self.df, self.loc, **{name: value})
        elif name in ("df", "loc") and self._given:
            MultivariateStudentT.__init__(self, **dict(self._given) | {name: value})
        else:
            super().__setattr__(name, value)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        stretch = np.sqrt(self.df / rng.chisquare(self.df, shape[:-1]))
        return self.loc + transform(self._normal._root, rng.standard_normal(shape)) * np.expand_dims(stretch, -1)

    def _logpdf(self, x: Array) -> Array:
        if x.shape[-1:] != self.shape[-1:]:
            raise ModelError(f"MultivariateStudentT of shape {self.shape} cannot weigh values of shape {x.shape}.")
        return np.where(np.any(np.isinf(x), axis=-1), -np.inf, self._log_density(x - self.loc, None))

    def _score(self, reading: Array, seen: Array, angular: np.ndarray) -> Array:
        return self._log_density(self._unwrapped(reading, angular) - self.loc, seen)

    def _log_density(self, residual: Array, seen: Array) -> Array:
        """Return the log-density of the cells that are `seen`. They are a Student vector with the same `df`."""
        factors = self._normal._observed_factors(seen)
        half_size = (self.shape[-1] if seen is None else np.sum(seen)) / 2
        whitened = transform(factors.whitener, residual if seen is None else np.where(seen, residual, 0.0))
        log_constant = log_rising(self.df / 2, half_size) - half_size * np.log(math.pi * self.df) - factors.log_det / 2
        return log_constant - (self.df / 2 + half_size) * np.log1p(np.sum(whitened * whitened, axis=-1) / self.df)

    def _items(self) -> StudentT:
        """Return the marginal distribution of each item."""
        return StudentT(np.expand_dims(self.df, -1), self.loc, self._normal._std())

    def _mean(self) -> Array:
        return self._items()._mean()

    def _std(self) -> Array:
        return self._items()._std()

    def _centre(self) -> Array:
        return self.loc

    def _custom_gaussian(self) -> Distribution:
        """Match the moments with at least three degrees of freedom, as `StudentT` does."""
        df = np.expand_dims(np.maximum(self.df, 3.0), (-2, -1))
        if "factor" in dict(self._given):
            return MultivariateNormal(self.loc, factor=self._normal._root * np.sqrt(df / (df - 2)))
        return MultivariateNormal(self.loc, self._normal._cov * (df / (df - 2)))
