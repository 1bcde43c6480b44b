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

Function = Callable[[Any], Any]


def inverse_cdf(
    *,
    icdf: Function | None = None,
    cdf: Function | None = None,
    domain: tuple[float, float] = (-math.inf, math.inf),
    n_samples: int = 10_000,
    rng: Any = None,
) -> Sample:
    """Exact draws ``icdf(u)`` for uniform u. Give `icdf`, or else a `cdf` on `domain` for SciPy to invert.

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
    from scipy.optimize import elementwise  # slow to load

    def excess(x: np.ndarray, level: np.ndarray) -> np.ndarray:
        return cdf(x) - level

    with np.errstate(all="ignore"):
        for end, level in ((low, 0.0), (high, 1.0)):
            if abs((value := np.ravel(cdf(np.array([end])))[0]) - level) > 1e-9:
                raise ModelError(f"cdf must be {level:g} at {end}, got {value:.6g}. Check it, and domain=.")
        left = low if low > -math.inf else min(high, 0.0) - max(1.0, abs(min(high, 0.0)))
        right = high if high < math.inf else max(low, 0.0) + max(1.0, low)
        bracket = elementwise.bracket_root(excess, left, right, xmin=low, xmax=high, args=(u,))
        roots = elementwise.find_root(excess, bracket.bracket, args=(u,))
    if not np.all(roots.success) or np.any(np.diff(roots.x[np.argsort(u)]) < -1e-9 * np.ptp(roots.x)):
        raise ModelError(f"cdf must rise from 0 to 1 on the domain {(low, high)}, and be NaN nowhere in it.")
    whole = np.round(roots.x)  # a count's cdf jumps there, and the search ends a few floats to either side
    with np.errstate(all="ignore"):
        jumps = (excess(np.nextafter(whole, low).clip(low, high), u) < 0) & (excess(whole.clip(low, high), u) >= 0)
    return np.where(jumps, whole, roots.x)


def box_muller(u: ArrayLike, v: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Two independent standard normals from each pair of independent uniforms on [0, 1)."""
    first, second = np.broadcast_arrays(np.asarray(u, dtype=float), np.asarray(v, dtype=float))
    require(first, Rule(0.0, 1 - 2.0**-53, "from 0 to below 1"), "u")
    require(second, PROBABILITY, "v")
    radius = np.sqrt(-2 * np.log1p(-first))
    return radius * np.cos(math.tau * second), radius * np.sin(math.tau * second)


def gaussian(mean: ArrayLike, *, factor: ArrayLike, n_samples: int = 10_000, rng: Any = None) -> Sample:
    """Draws ``mean + factor @ z`` for standard normal z. Their covariance is ``factor @ factor.T``.

    `factor` has shape (d, m), for any m. To start from a covariance, use `smc.MultivariateNormal`.
    """
    centre, root = np.asarray(mean, dtype=float), np.asarray(factor, dtype=float)
    if root.ndim != 2 or centre.shape != root.shape[:1]:
        raise ModelError(f"mean and factor must have shapes (d,) and (d, m), got {centre.shape} and {root.shape}.")
    require(np.append(centre, root), FINITE, "Each entry of mean and factor")
    z = np.random.default_rng(rng).standard_normal((check_count("n_samples", n_samples), root.shape[1]))
    return Sample(centre + z @ root.T)


class Transformed(Distribution):
    """The law of ``y = forward(x)``, for x from a continuous `base` and a one-to-one function.

    Parameters
    ----------
    base : distribution
    forward, inverse : functions
        Elementwise; or of whole vectors, if `base` is a joint law.
    log_jacobian : function
        Of y: ``log |dx/dy|``, the log of the absolute determinant for vectors. When `base` is one law, not one for
        each particle, it and `inverse` are checked against `forward` at a few points.

    Examples
    --------
    >>> law = smc.sampling.Transformed(smc.Normal(0, 1), np.exp, np.log, lambda y: -np.log(y))
    >>> np.allclose(law.logpdf([-1, 2]), smc.LogNormal(0, 1).logpdf([-1, 2]))
    True
    """

    def __init__(self, base: Any, forward: Function, inverse: Function, log_jacobian: Function) -> None:
        law = as_distribution(base)
        if law is None or law.discrete:
            raise ModelError(f"The base of Transformed must be a continuous distribution, got {base!r:.80}.")
        self.base, self.forward, self.inverse, self.log_jacobian = law, forward, inverse, log_jacobian
        self.shape, self.event_ndim, self._given = law.shape, law.event_ndim, (("base", law), ("forward", forward))
        if len(law.shape) == law.event_ndim:
            self._check()

    @property
    def support(self) -> tuple[Any, Any]:
        if self.event_ndim:
            return super().support
        with np.errstate(all="ignore"):
            ends = [self.forward(end + np.zeros(self.shape)) for end in self.base.support]
        low, high = np.where(self._rises(), ends, ends[::-1])
        return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)

    def _sample(self, rng: Any, shape: Shape) -> Any:
        return self.forward(self.base._sample(rng, shape))

    def _logpdf(self, x: Any) -> Any:
        source = self.inverse(x)
        density = self.base._logpdf(source) + self.log_jacobian(x)
        # `inverse` may also answer outside the range of `forward`, as a square does for a square root.
        back = self.forward(source)
        reached = np.abs(back - x) <= 1e-9 * np.abs(x) + np.abs(self.forward(source * (1 + 1e-9) + 1e-15) - back)
        missing = np.isnan(x)
        if self.event_ndim:
            reached, missing = np.all(reached, axis=-1), np.any(missing, axis=-1)
        return np.where(missing, np.nan, np.where(reached & (self.base._logpdf(source) > -np.inf), density, -np.inf))

    def _cdf(self, x: Any) -> Any:
        low, high = self.support
        below = self.base._cdf(self.inverse(x))
        return np.where(x <= low, 0.0, np.where(x >= high, 1.0, np.where(self._rises(), below, 1 - below)))

    def _icdf(self, q: Any) -> Any:
        return self.forward(self.base._icdf(np.where(self._rises(), q, 1 - q)))

    def _rises(self) -> Any:
        return self.forward(self.base.icdf(0.75)) > self.forward(self.base.icdf(0.25))

    def _centre(self) -> Any:
        return self.forward(self.base._centre())

    def _score(self, reading: Any, seen: Any, angular: np.ndarray) -> Any:
        if self.event_ndim and seen is not None:
            raise ModelError("Missing cells cannot be left out of a Transformed joint law.")
        return super()._score(reading, seen, angular)

    def _mean(self) -> Any:
        raise ModelError("Transformed has no moments in closed form. Estimate them with smc.sampling.monte_carlo.")

    _std = _mean

    def _check(self) -> None:
        x = self.base.sample(25, 0)
        if not isinstance(x, np.ndarray):  # being traced; a dry run has checked it on real values
            return
        with np.errstate(all="ignore"):
            if not self.event_ndim:
                rises = np.diff(self.forward(self.base.icdf(special.expit(np.linspace(-16, 16, 129)))))
                if np.any(rises > 0) and np.any(rises < 0):
                    raise ModelError("forward must be one-to-one and continuous wherever base has mass, but it turns.")
            y, spread = self.forward(x), np.median(np.abs(x - np.median(x, axis=0)), axis=0)
            if not np.all(np.quantile(np.abs(self.inverse(y) - x) / spread, 0.8, axis=0, method="lower") < 1e-4):
                raise ModelError("inverse does not undo forward, or forward is not one-to-one.")
            steps = 1e-5 * np.diag(np.atleast_1d(spread))
            slopes = [
                (self.forward(x + step) - self.forward(x - step)).reshape(25, -1) / (2 * step.sum()) for step in steps
            ]
            gap = np.nanmedian(np.abs(np.linalg.slogdet(np.stack(slopes, axis=-1))[1] + self.log_jacobian(y)))
        if gap > 1e-2:
            raise ModelError(f"log_jacobian must be log |dx/dy| as a function of y, but it is off by about {gap:.3g}.")
