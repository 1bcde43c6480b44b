"""Draws made by transforming other draws."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smc.distributions import Distribution
from smc.distributions.base import Shape
from smc.distributions.frozen import as_distribution
from smc.errors import ModelError, check_count
from smc.mcmc.hull import check_domain
from smc.results.expectation import values_of
from smc.sampling.sample import Sample
from smc.tracing.checks import FINITE, PROBABILITY, require
from smc.tracing.graph import Rule
from smc.typing import Array, Seed

Function = Callable[[Array], Array]


def inverse_cdf(
    *,
    icdf: Function | None = None,
    cdf: Function | None = None,
    domain: tuple[float, float] = (-math.inf, math.inf),
    n_samples: int = 10_000,
    rng: Seed = None,
) -> Sample:
    """Return exact draws ``icdf(u)`` for uniform u. Give `icdf`, or else a `cdf` on `domain` for SciPy to invert.

    Examples
    --------
    >>> sample = smc.sampling.inverse_cdf(cdf=lambda x: x**3, domain=(0, 1), rng=0)
    >>> print(sample.expectation().value.round(2))
    0.75
    """
    u = (np.random.default_rng(rng).integers(2**52, size=check_count("n_samples", n_samples)) + 0.5) / 2**52
    if icdf is not None and cdf is None:
        return Sample(values_of(icdf, u))
    if cdf is None or icdf is not None:
        raise ValueError("Give exactly one of icdf= and cdf=.")
    return Sample(_invert(cdf, u, *check_domain(domain)))


def _invert(cdf: Function, u: np.ndarray, low: float, high: float) -> np.ndarray:
    """Solve ``cdf(x) = u`` for each u, with x between `low` and `high`."""
    from scipy.optimize import elementwise  # slow to load

    def excess(x: np.ndarray, level: np.ndarray) -> np.ndarray:
        return cdf(x) - level

    with np.errstate(all="ignore"):
        for end, level in ((low, 0.0), (high, 1.0)):
            value = np.ravel(cdf(np.array([end])))[0]
            if abs(value - level) > 1e-9:
                raise ModelError(f"cdf must be {level:g} at {end}, got {value:.6g}. Check it, and domain=.")
        left = low if low > -math.inf else min(high, 0.0) - max(1.0, abs(min(high, 0.0)))
        right = high if high < math.inf else max(low, 0.0) + max(1.0, low)
        bracket = elementwise.bracket_root(excess, left, right, xmin=low, xmax=high, args=(u,))
        roots = elementwise.find_root(excess, bracket.bracket, args=(u,))
    if not np.all(roots.success) or np.any(np.diff(roots.x[np.argsort(u)]) < -1e-9 * np.ptp(roots.x)):
        raise ModelError(f"cdf must rise from 0 to 1 on the domain {(low, high)}, and be NaN nowhere in it.")
    whole = np.round(roots.x)  # A count's cdf jumps at whole numbers, which the search misses by a few floats.
    with np.errstate(all="ignore"):
        jumps = (excess(np.nextafter(whole, low).clip(low, high), u) < 0) & (excess(whole.clip(low, high), u) >= 0)
    return np.where(jumps, whole, roots.x)


def box_muller(u: ArrayLike, v: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return two independent standard normals from each pair of independent uniforms on [0, 1)."""
    first, second = np.broadcast_arrays(np.asarray(u, dtype=float), np.asarray(v, dtype=float))
    require(first, Rule(0.0, 1 - 2.0**-53, "from 0 to below 1"), "u")
    require(second, PROBABILITY, "v")
    radius = np.sqrt(-2 * np.log1p(-first))
    return radius * np.cos(math.tau * second), radius * np.sin(math.tau * second)


def gaussian(mean: ArrayLike, *, factor: ArrayLike, n_samples: int = 10_000, rng: Seed = None) -> Sample:
    """Return draws ``mean + factor @ z`` for standard normal z. Their covariance is ``factor @ factor.T``.

    `factor` has shape (d, m), for any m. To start from a covariance, use `smc.MultivariateNormal`.
    """
    centre, root = np.asarray(mean, dtype=float), np.asarray(factor, dtype=float)
    if root.ndim != 2 or centre.shape != root.shape[:1]:
        raise ModelError(f"mean and factor must have shapes (d,) and (d, m), got {centre.shape} and {root.shape}.")
    require(np.append(centre, root), FINITE, "Each entry of mean and factor")
    z = np.random.default_rng(rng).standard_normal((check_count("n_samples", n_samples), root.shape[1]))
    return Sample(centre + z @ root.T)


class Transformed(Distribution):
    """The distribution of ``y = forward(x)``, for x from a continuous `base` and a one-to-one function.

    Parameters
    ----------
    base : distribution
    forward, inverse : functions
        Elementwise functions, or functions of whole vectors if `base` is a joint distribution.
    log_jacobian : function
        ``log |dx/dy|`` as a function of y: the log of the absolute determinant for vectors. Unless `base` has
        per-particle parameters, it and `inverse` are checked against `forward` at a few points.

    Examples
    --------
    >>> log_normal = smc.sampling.Transformed(smc.Normal(0, 1), np.exp, np.log, lambda y: -np.log(y))
    >>> np.allclose(log_normal.logpdf([-1, 2]), smc.LogNormal(0, 1).logpdf([-1, 2]))
    True
    """

    def __init__(self, base: Any, forward: Function, inverse: Function, log_jacobian: Function) -> None:
        distribution = as_distribution(base)
        if distribution is None or distribution.discrete:
            raise ModelError(f"The base of Transformed must be a continuous distribution, got {base!r:.80}.")
        self.base = distribution
        self.forward = forward
        self.inverse = inverse
        self.log_jacobian = log_jacobian
        self.shape = distribution.shape
        self.event_ndim = distribution.event_ndim
        self._given = (("base", distribution), ("forward", forward))
        if len(distribution.shape) == distribution.event_ndim:
            self._check_functions()

    @property
    def support(self) -> tuple[Array, Array]:
        if self.event_ndim:
            return super().support
        with np.errstate(all="ignore"):
            ends = [self.forward(end + np.zeros(self.shape)) for end in self.base.support]
        low, high = np.where(self._is_increasing(), ends, ends[::-1])
        return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)

    def _sample(self, rng: Any, shape: Shape) -> Array:
        return self.forward(self.base._sample(rng, shape))

    def _logpdf(self, x: Array) -> Array:
        source = self.inverse(x)
        log_density = self.base._logpdf(source) + self.log_jacobian(x)
        # `inverse` may also answer outside the range of `forward`, as a square does for a square root.
        back = self.forward(source)
        reached = np.abs(back - x) <= 1e-9 * np.abs(x) + np.abs(self.forward(source * (1 + 1e-9) + 1e-15) - back)
        missing = np.isnan(x)
        if self.event_ndim:
            reached, missing = np.all(reached, axis=-1), np.any(missing, axis=-1)
        in_support = reached & (self.base._logpdf(source) > -np.inf)
        return np.where(missing, np.nan, np.where(in_support, log_density, -np.inf))

    def _cdf(self, x: Array) -> Array:
        low, high = self.support
        below = self.base._cdf(self.inverse(x))
        return np.where(x <= low, 0.0, np.where(x >= high, 1.0, np.where(self._is_increasing(), below, 1 - below)))

    def _icdf(self, q: Array) -> Array:
        return self.forward(self.base._icdf(np.where(self._is_increasing(), q, 1 - q)))

    def _is_increasing(self) -> Array:
        return self.forward(self.base.icdf(0.75)) > self.forward(self.base.icdf(0.25))

    def _centre(self) -> Array:
        return self.forward(self.base._centre())

    def _score(self, reading: Array, seen: Array, angular: np.ndarray) -> Array:
        if self.event_ndim and seen is not None:
            raise ModelError("Missing cells cannot be left out of a Transformed joint distribution.")
        return super()._score(reading, seen, angular)

    def _mean(self) -> Array:
        raise ModelError("Transformed has no moments in closed form. Estimate them with smc.sampling.monte_carlo.")

    _std = _mean

    def _check_functions(self) -> None:
        """Check at a few points that `forward` is one-to-one, and that `inverse` and `log_jacobian` agree with it."""
        x = self.base.sample(25, 0)
        if not isinstance(x, np.ndarray):  # The model is being traced, and its dry run has checked real values.
            return
        with np.errstate(all="ignore"):
            if not self.event_ndim:
                rises = np.diff(self.forward(self.base.icdf(special.expit(np.linspace(-16, 16, 129)))))
                if np.any(rises > 0) and np.any(rises < 0):
                    raise ModelError("forward must be one-to-one and continuous wherever base has mass, but it turns.")
            y = self.forward(x)
            spread = np.median(np.abs(x - np.median(x, axis=0)), axis=0)
            if not np.all(np.quantile(np.abs(self.inverse(y) - x) / spread, 0.8, axis=0, method="lower") < 1e-4):
                raise ModelError("inverse does not undo forward, or forward is not one-to-one.")
            steps = 1e-5 * np.diag(np.atleast_1d(spread))
            slopes = [
                (self.forward(x + step) - self.forward(x - step)).reshape(25, -1) / (2 * step.sum()) for step in steps
            ]
            gap = np.nanmedian(np.abs(np.linalg.slogdet(np.stack(slopes, axis=-1))[1] + self.log_jacobian(y)))
        if gap > 1e-2:
            raise ModelError(f"log_jacobian must be log |dx/dy| as a function of y, but it is off by about {gap:.3g}.")
