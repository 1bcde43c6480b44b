"""Adapters that let a frozen SciPy distribution stand wherever a `Distribution` does."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from smc.distributions.base import Distribution, Shape
from smc.distributions.circular import VonMises
from smc.distributions.multivariate import MultivariateNormal
from smc.distributions.symmetric import Normal
from smc.errors import DataError, InvalidValueError, ModelError
from smc.tracing.graph import UntraceableError
from smc.tracing.symbol import graph_of
from smc.typing import Array


def as_distribution(value: Any) -> Distribution | None:
    """Return the value as a `Distribution`, or None if it is not a distribution.

    SciPy's normal and von Mises distributions are converted to this library's, so that they compile. The normal ones
    then suit the Kalman routines, and the von Mises one wraps.
    """
    if isinstance(value, np.ndarray):
        return None
    if isinstance(value, Distribution):
        return value
    if not type(value).__module__.startswith("scipy.stats"):
        return None
    if hasattr(value, "icdf"):
        raise ModelError(
            f"{type(value).__name__} is one of SciPy's random variables, which are not accepted. Use a distribution of "
            "smc, or a frozen one such as scipy.stats.norm(0, 1)."
        )
    if not hasattr(value, "rvs"):
        return None
    if callable(value):
        raise ModelError("A SciPy distribution must be frozen, as in scipy.stats.gamma(2.0).")
    if type(value).__name__ == "multivariate_normal_frozen":
        return MultivariateNormal(value.mean, value.cov)
    if not hasattr(value, "dist"):
        return _JointFrozen(value)
    if value.dist.name == "norm":
        return Normal(**_named_parameters(value))
    if value.dist.name == "vonmises":
        given = _named_parameters(value)
        if np.any(given.pop("scale") != 1):
            raise ModelError(
                "With a scale, scipy.stats.vonmises is not a distribution on the circle. Set its spread by kappa."
            )
        return VonMises(**given)
    return _Frozen(value)


def _named_parameters(frozen: Any) -> dict[str, Any]:
    names = [*(frozen.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    return {"loc": 0.0, "scale": 1.0} | dict(zip(names, frozen.args, strict=False)) | frozen.kwds


class _Frozen(Distribution):
    def __init__(self, frozen: Any) -> None:
        self._law = frozen
        self.discrete = hasattr(frozen, "logpmf") and hasattr(frozen.dist, "logpmf")
        parameters = [*frozen.args, *frozen.kwds.values()]
        self._refuse_tracing(*parameters)
        self.shape = np.broadcast_shapes(*map(np.shape, parameters))
        if np.isnan(frozen.support()).any():
            raise InvalidValueError(f"{self!r} has parameters outside their range: {parameters!r:.200}.")
        if self.discrete and any(
            np.any(np.mod(v, 1)) for v in (_named_parameters(frozen)["loc"], getattr(frozen.dist, "xk", 0))
        ):
            raise ModelError(f"{self!r} has values that are not whole, which SciPy's own draws lose. Use Categorical.")

    def __repr__(self) -> str:
        return f"scipy.stats.{getattr(getattr(self._law, 'dist', None), 'name', type(self._law).__name__)}"

    @property
    def support(self) -> tuple[Array, Array]:
        return self._law.support()

    def _refuse_tracing(self, *values: Any, rng: Any = None) -> None:
        if graph_of(*values) or not isinstance(rng, np.random.Generator | np.random.RandomState | None):
            raise UntraceableError(f"the frozen distribution {self!r}")

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        self._refuse_tracing(rng=rng)
        return self._law.rvs(size=shape, random_state=rng)

    def _logpdf(self, x: Array) -> Array:
        self._refuse_tracing(x)
        return self._law.logpmf(x) if self.discrete else self._law.logpdf(x)

    def _cdf(self, x: Array) -> Array:
        return self._law.cdf(x)

    def _icdf(self, q: Array) -> Array:
        return self._law.ppf(q)

    def _centre(self) -> Array:
        return self._law.median()

    def _mean(self) -> Array:
        loc, scale, shapes = self._standardised()
        return loc + scale * self._law.dist.mean(**shapes)

    def _std(self) -> Array:
        _, scale, shapes = self._standardised()
        return scale * self._law.dist.std(**shapes)

    def _standardised(self) -> tuple[Array, Array, dict[str, Any]]:
        """Return the location, the scale and the shape parameters.

        Moments are taken from the shapes alone, or SciPy would repeat any quadrature for each particle's location.
        """
        if not hasattr(self._law, "dist"):
            raise ModelError(f"The moments of {self!r} are not available. Use the methods of SciPy's own object.")
        shapes = _named_parameters(self._law)
        return np.asarray(shapes.pop("loc")), np.asarray(shapes.pop("scale")), shapes


class _JointFrozen(_Frozen):
    """A distribution of vectors, such as ``multivariate_t`` or ``dirichlet``."""

    event_ndim = 1

    def __init__(self, frozen: Any) -> None:
        self._law = frozen
        self.discrete = hasattr(frozen, "logpmf")
        draw = frozen.rvs(random_state=0)
        self.shape = (np.size(draw),)
        self._apart = isinstance(draw, tuple)  # normal_inverse_gamma, for one, returns its components separately.

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        self._refuse_tracing(rng=rng)
        draws = self._law.rvs(size=math.prod(shape[:-1]), random_state=rng)
        return np.reshape(np.stack(draws, axis=-1) if self._apart else draws, shape)

    def _logpdf(self, x: Array) -> Array:
        if self._apart:
            self._refuse_tracing(x)
            return self._law.logpdf(*np.moveaxis(x, -1, 0))
        components_first = type(self._law).__name__ == "dirichlet_frozen"
        return super()._logpdf(x.T if components_first else x)

    def _centre(self) -> Array:
        return self._law.loc

    def _custom_gaussian(self) -> Distribution:
        raise ModelError(f"{self!r} cannot be replaced by a Gaussian. Use the bootstrap particle filter.")

    def _score(self, reading: Array, seen: Array, angular: np.ndarray) -> Array:
        if seen is not None and not seen.any():
            return 0.0
        if seen is not None and not seen.all():
            raise DataError(f"The row is partly missing, and cells cannot be left out of {self!r}. Fill or empty it.")
        return super()._score(reading, None, angular)
