"""Climbs an exact likelihood, and reads standard errors from its curvature at the top."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from smc.errors import ConvergenceWarning, InvalidValueError, warn
from smc.inference.likelihood import Likelihood
from smc.inference.priors import Bounds

_DROP = 1e-3  # of the log-likelihood over a difference's step: far above rounding, and well within the quadratic part
_STRAIGHT = 0.02  # a step in z over which a bounded value is nearly linear


def minimise(loss: Callable[[np.ndarray], float], z: np.ndarray, scales: np.ndarray, **options: float) -> np.ndarray:
    """By quasi-Newton steps, the first of which is as long as `scales`."""
    from scipy import optimize  # slow to load

    level = loss(z)

    def scaled(u: np.ndarray) -> float:
        return min(loss(z + scales * u) - level, 1e10)

    return z + scales * optimize.minimize(scaled, np.zeros(len(z)), method="BFGS", jac="3-point", options=options).x


class Climb:
    def __init__(self, likelihood: Likelihood, bounds: Bounds, scales: np.ndarray) -> None:
        self._likelihood, self._bounds, self._scales = likelihood, bounds, scales

    def __call__(self, start: np.ndarray, _: np.random.Generator) -> np.ndarray:
        """A simplex goes first: from far off, a gradient's long step may land on the plateau beside a bound."""
        from scipy import optimize

        z, d = start, len(start)
        for _attempt in range(10):
            before, simplex = self._loss(z), z + np.vstack([np.zeros(d), 0.5 * np.diag(self._scales)])
            if before == math.inf:
                break
            options = {"initial_simplex": simplex, "adaptive": d > 2, "xatol": math.inf, "fatol": 1e-3}
            z = optimize.minimize(self._loss, z, method="Nelder-Mead", options=options).x
            z = self._off_the_plateau(minimise(self._loss, z, self._scales), start)
            if self._loss(z) > before - 1e-6:
                break
        return np.array([start, z])

    def covariance(self, z: np.ndarray) -> np.ndarray:
        """Of the values themselves: the inverse of the observed information. NaN where the likelihood is flat."""
        with np.errstate(all="ignore"):
            lengths = np.array([self._step(z, k) for k in range(len(z))])
            (curved,) = np.nonzero(lengths)
            bounded = np.isfinite(self._bounds.low) | np.isfinite(self._bounds.high)
            shares = np.where(bounded, np.minimum(_STRAIGHT / lengths, 1.0), 1.0)
            steps = np.diag(lengths * shares)
            # Richardson's extrapolation: the error of one length alone would make a bent ridge look like a peak.
            fine, coarse = (self._differences(z, part * steps[curved]) / part**2 for part in (0.5, 1.0))
            hessian = (4 * fine - coarse) / 3 / np.outer(shares[curved], shares[curved])
            slopes = ((self._bounds.values(z + steps) - self._bounds.values(z - steps)).diagonal() / shares)[curved] / 2
        labels, cov = np.array(self._bounds.labels), np.full((len(z),) * 2, np.nan)
        flat = np.delete(labels, curved).tolist()
        if len(curved) and np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 1e-4 * _DROP:
            cov[np.ix_(curved, curved)] = np.linalg.inv(hessian) * np.outer(slopes, slopes)
        else:
            flat = labels.tolist()
        if flat:
            warn(
                f"The likelihood has no peak in {flat}, so there are no standard errors for them. The estimate lies at "
                "a bound, as a variance of zero does, or the data cannot tell some parameters apart.",
                ConvergenceWarning,
            )
        return cov

    def _differences(self, z: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The Hessian of the loss, in units of some steps."""
        top, hessian = self._loss(z), np.empty((len(steps),) * 2)
        for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(steps), 2):
            corners = [self._loss(z + s * a + t * b) - top for s in (1, -1) for t in (1, -1)]
            hessian[i, j] = hessian[j, i] = (corners[0] - corners[1] - corners[2] + corners[3]) / 4
        return hessian

    def _loss(self, z: np.ndarray) -> float:
        values = self._bounds.values(z)
        return -self._likelihood._total(values) if self._bounds.contain(values) else math.inf

    def _off_the_plateau(self, z: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Near a bound, the likelihood is flat in z even where it rises away from it. So look along each axis."""
        for k, axis in enumerate(np.eye(len(z))):
            if np.isfinite([self._bounds.low[k], self._bounds.high[k]]).any():
                places = [z[k], *(origin + np.arange(-16.0, 17, 2) for origin in (z[k], start[k]))]
                z = min((z + axis * (place - z[k]) for place in np.hstack(places)), key=self._loss_if_valid)
        return z

    def _loss_if_valid(self, z: np.ndarray) -> float:
        """For looks so far afield that the model may well refuse them."""
        try:
            return self._loss(z)
        except InvalidValueError:
            return math.inf

    def _step(self, z: np.ndarray, k: int) -> float:
        """One along an axis over which the log-likelihood falls by about `_DROP` on both sides; or zero."""
        top, step, axis = self._loss(z), 1e-3 * self._scales[k], np.eye(len(z))[k]
        longest = 1.0 if np.isfinite([self._bounds.low[k], self._bounds.high[k]]).any() else 1e6 * self._scales[k]
        for _ in range(60):
            falls = [self._loss(z + sign * step * axis) - top for sign in (1, -1)]
            if _DROP / 4 < sum(falls) / 2 < 4 * _DROP:
                return step if min(falls) > 0 else 0.0
            step *= 2.0 if sum(falls) / 2 < _DROP else 0.3
            if step > longest:
                break
        return 0.0
