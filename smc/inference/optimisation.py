"""Maximises an exact likelihood, and reads standard errors from its curvature at the maximum."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from smc.errors import ConvergenceWarning, InvalidValueError, warn
from smc.inference.likelihood import Likelihood
from smc.inference.priors import Bounds

# Over a finite-difference step, the log-likelihood should fall by this: far above rounding, yet still quadratically.
_DROP = 1e-3
_LINEAR_STEP = 0.02  # A bounded value is nearly linear over this step in z.


def minimise(loss: Callable[[np.ndarray], float], z: np.ndarray, scales: np.ndarray, **options: float) -> np.ndarray:
    """Return the minimiser of a loss, by BFGS from `z`. The first step is about as long as `scales`."""
    from scipy import optimize  # It is slow to load.

    at_start = loss(z)

    def scaled(u: np.ndarray) -> float:
        return min(loss(z + scales * u) - at_start, 1e10)

    return z + scales * optimize.minimize(scaled, np.zeros(len(z)), method="BFGS", jac="3-point", options=options).x


class ExactSearch:
    """A search for the maximum of the Kalman likelihood, which alternates Nelder-Mead and BFGS."""

    def __init__(self, likelihood: Likelihood, bounds: Bounds, scales: np.ndarray) -> None:
        self._likelihood = likelihood
        self._bounds = bounds
        self._scales = scales
        self._is_bounded = np.isfinite(bounds.low) | np.isfinite(bounds.high)

    def __call__(self, start: np.ndarray, _: np.random.Generator) -> np.ndarray:
        """Return the start and the estimate, as points z.

        The simplex goes first: from far off, a gradient's long step may land on the plateau beside a bound.
        """
        from scipy import optimize

        z = start
        for _attempt in range(10):
            before = self._loss(z)
            if before == math.inf:
                break
            simplex = z + np.vstack([np.zeros(len(z)), 0.5 * np.diag(self._scales)])
            options = {"initial_simplex": simplex, "adaptive": len(z) > 2, "xatol": math.inf, "fatol": 1e-3}
            z = optimize.minimize(self._loss, z, method="Nelder-Mead", options=options).x
            z = self._off_the_plateau(minimise(self._loss, z, self._scales), start)
            if self._loss(z) > before - 1e-6:
                break
        return np.array([start, z])

    def covariance(self, z: np.ndarray) -> np.ndarray:
        """Return the values' covariance, the inverse of the observed information. It is NaN where there is no peak."""
        with np.errstate(all="ignore"):
            lengths = np.array([self._step_length(z, k) for k in range(len(z))])
            (curved,) = np.nonzero(lengths)
            shares = np.where(self._is_bounded, np.minimum(_LINEAR_STEP / lengths, 1.0), 1.0)
            steps = np.diag(lengths * shares)
            # Richardson's extrapolation: the error of one length alone would make a bent ridge look like a peak.
            fine, coarse = (self._hessian(z, part * steps[curved]) / part**2 for part in (0.5, 1.0))
            hessian = (4 * fine - coarse) / 3 / np.outer(shares[curved], shares[curved])
            rises = (self._bounds.constrain(z + steps) - self._bounds.constrain(z - steps)).diagonal()
            slopes = (rises / shares)[curved] / 2
        labels = np.array(self._bounds.labels)
        cov = np.full((len(z), len(z)), np.nan)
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

    def _hessian(self, z: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the Hessian of the loss by central differences, in units of some steps."""
        minimum = self._loss(z)
        hessian = np.empty((len(steps), len(steps)))
        for (i, a), (j, b) in itertools.combinations_with_replacement(enumerate(steps), 2):
            corners = [self._loss(z + s * a + t * b) - minimum for s in (1, -1) for t in (1, -1)]
            hessian[i, j] = hessian[j, i] = (corners[0] - corners[1] - corners[2] + corners[3]) / 4
        return hessian

    def _loss(self, z: np.ndarray) -> float:
        values = self._bounds.constrain(z)
        return -self._likelihood._total(values) if self._bounds.contains(values) else math.inf

    def _off_the_plateau(self, z: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return the best point on a grid along each bounded axis in turn.

        Near a bound, the likelihood is flat in z even where it rises away from the bound.
        """
        for k, axis in enumerate(np.eye(len(z))):
            if self._is_bounded[k]:
                places = [z[k], *(origin + np.arange(-16.0, 17, 2) for origin in (z[k], start[k]))]
                z = min((z + axis * (place - z[k]) for place in np.hstack(places)), key=self._loss_if_valid)
        return z

    def _loss_if_valid(self, z: np.ndarray) -> float:
        """Return the loss, or infinity at a point so far afield that the model refuses it."""
        try:
            return self._loss(z)
        except InvalidValueError:
            return math.inf

    def _step_length(self, z: np.ndarray, k: int) -> float:
        """Return a step along axis `k` over which the log-likelihood falls by about `_DROP` on both sides, or zero."""
        minimum = self._loss(z)
        axis = np.eye(len(z))[k]
        step = 1e-3 * self._scales[k]
        longest = 1.0 if self._is_bounded[k] else 1e6 * self._scales[k]
        for _ in range(60):
            falls = [self._loss(z + sign * step * axis) - minimum for sign in (1, -1)]
            if _DROP / 4 < sum(falls) / 2 < 4 * _DROP:
                return step if min(falls) > 0 else 0.0
            step *= 2.0 if sum(falls) / 2 < _DROP else 0.3
            if step > longest:
                break
        return 0.0
