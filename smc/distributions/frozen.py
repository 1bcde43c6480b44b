"""Lets a frozen SciPy distribution stand wherever one of ours does."""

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


def as_distribution(value: Any) -> Distribution | None:
    """The value as a distribution, or None if it is no such thing.

    SciPy's normal and von Mises laws become ours, so that they compile, and wrap or suit the Kalman routines.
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
        return Normal(**_by_name(value))
    if value.dist.name == "vonmises":
        given = _by_name(value)
        if np.any(given.pop("scale") != 1):
            raise ModelError("With a scale, scipy.stats.vonmises is no law on the circle. Set its spread by kappa.")
        return VonMises(**given)
    return _Frozen(value)


def _by_name(law: Any) -> dict[str, Any]:
    names = [*(law.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    return {"loc": 0.0, "scale": 1.0} | dict(zip(names, law.args, strict=False)) | law.kwds


class _Frozen(Distribution):
    def __init__(self, law: Any) -> None:
        self._law, self.discrete = law, hasattr(law, "logpmf") and hasattr(law.dist, "logpmf")
        parameters = [*law.args, *law.kwds.values()]
        self._refuse_tracing(*parameters)
        self.shape = np.broadcast_shapes(*map(np.shape, parameters))
        if np.isnan(law.support()).any():
            raise InvalidValueError(f"{self!r} has parameters outside their range: {parameters!r:.200}.")
        if self.discrete and any(np.any(np.mod(v, 1)) for v in (_by_name(law)["loc"], getattr(law.dist, "xk", 0))):
            raise ModelError(f"{self!r} has values that are not whole, which SciPy's own draws lose. Use Categorical.")

    def __repr__(self) -> str:
        return f"scipy.stats.{getattr(getattr(self._law, 'dist', None), 'name', type(self._law).__name__)}"

    @property
    def support(self) -> tuple[Any, Any]:
        return self._law.support()

    def _refuse_tracing(self, *values: Any, rng: Any = None) -> None:
        if graph_of(*values) or not isinstance(rng, np.random.Generator | np.random.RandomState | None):
            raise UntraceableError(f"the frozen distribution {self!r}")

    def _sample(self, rng: Any, shape: Shape) -> Any:
        self._refuse_tracing(rng=rng)
        return self._law.rvs(size=shape, random_state=rng)

    def _logpdf(self, x: Any) -> Any:
        self._refuse_tracing(x)
        return self._law.logpmf(x) if self.discrete else self._law.logpdf(x)

    def _cdf(self, x: Any) -> Any:
        return self._law.cdf(x)

    def _icdf(self, q: Any) -> Any:
        return self._law.ppf(q)

    def _centre(self) -> Any:
        return self._law.median()

    def _mean(self) -> Any:
        loc, scale, shapes = self._standardised()
        return loc + scale * self._law.dist.mean(**shapes)

    def _std(self) -> Any:
        _, scale, shapes = self._standardised()
        return scale * self._law.dist.std(**shapes)

    def _standardised(self) -> tuple[Any, Any, dict[str, Any]]:
        """Where SciPy finds a moment by quadrature, it would do so again for each particle's location."""
        if not hasattr(self._law, "dist"):
            raise ModelError(f"The moments of {self!r} are not available. Use the methods of SciPy's own object.")
        shapes = _by_name(self._law)
        return np.asarray(shapes.pop("loc")), np.asarray(shapes.pop("scale")), shapes


class _JointFrozen(_Frozen):
    """A law of vectors, such as ``multivariate_t`` or ``dirichlet``."""

    event_ndim = 1

    def __init__(self, law: Any) -> None:
        self._law, self.discrete = law, hasattr(law, "logpmf")
        draw = law.rvs(random_state=0)
        self.shape, self._apart = (np.size(draw),), isinstance(draw, tuple)  # as normal_inverse_gamma's components are

    def _sample(self, rng: Any, shape: Shape) -> Any:
        self._refuse_tracing(rng=rng)
        draws = self._law.rvs(size=math.prod(shape[:-1]), random_state=rng)
        return np.reshape(np.stack(draws, axis=-1) if self._apart else draws, shape)

    def _logpdf(self, x: Any) -> Any:
        if self._apart:
            self._refuse_tracing(x)
            return self._law.logpdf(*np.moveaxis(x, -1, 0))
        components_first = type(self._law).__name__ == "dirichlet_frozen"
        return super()._logpdf(x.T if components_first else x)

    def _centre(self) -> Any:
        return self._law.loc

    def _gaussian(self) -> Distribution:
        raise ModelError(f"{self!r} cannot be replaced by a Gaussian. Use the bootstrap particle filter.")

    def _score(self, reading: Any, seen: Any, angular: np.ndarray) -> Any:
        if seen is not None and not seen.any():
            return 0.0
        if seen is not None and not seen.all():
            raise DataError(f"The row is partly missing, and cells cannot be left out of {self!r}. Fill or empty it.")
        return super()._score(reading, None, angular)
