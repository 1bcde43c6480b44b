"""The curvature of a noisy log-likelihood, from a quadratic that is fitted to runs around its peak.

The runs lie on an ellipsoid over which the log-likelihood falls by far more than its noise. Each fit gives the next a
better ellipsoid. Values are regressed if the parameters are few. Otherwise gradients are, as each gives an equation for
every parameter.
"""

from __future__ import annotations

import math

import numpy as np

from smc.inference.likelihood import storable_key
from smc.inference.objective import Objective

MOST_FOR_VALUES = 6
_LEAST_FALL, _FALL_PER_NOISE = 1.0, 3.0
_FLAT, _STEEP = 0.3, 3.0  # An ellipsoid fits if the eigenvalues of the curvature on it lie between these.
_LONGEST_BOUNDED_STEP = 3.0


class Surface:
    """The fit around a point z. One run of `n_particles` has a standard deviation of `noise` there.

    Attributes
    ----------
    cov : array
        The inverse of the curvature in z. It is NaN where there is no peak, and zero where z is held.
    newton_step : array
        It leads to the fit's own peak, but no further than the runs reach.
    """

    def __init__(
        self, objective: Objective, z: np.ndarray, n_particles: int, noise: float, rng: np.random.Generator
    ) -> None:
        self._objective, self._z, self._n_particles, self._rng = objective, z, n_particles, rng
        self._fall = max(_LEAST_FALL, _FALL_PER_NOISE * noise)
        self.cov, self.newton_step = np.zeros((len(z), len(z))), np.zeros(len(z))
        with np.errstate(all="ignore"):
            self._top = float(np.median([self._value(0.0) for _ in range(15)]))
            is_usable = math.isfinite(self._top + self._fall)
            stds = np.array([self._axis_std(k) if is_usable and objective.scales[k] else 0.0 for k in range(len(z))])
            is_flat = (stds == 0) & (objective.scales > 0)
            if stds.any():
                is_flat |= self._fit(np.diag(stds)[:, stds > 0])
        self.cov[is_flat] = self.cov[:, is_flat] = np.nan

    def _fit(self, root: np.ndarray) -> np.ndarray:
        """Fit on ellipsoids in turn, from one with the axes `root`. Return which components are found to be flat."""
        uses_gradients = root.shape[1] > MOST_FOR_VALUES and self._objective.has_gradient(self._z)
        regress = self._regress_gradients if uses_gradients else self._regress_values
        for _ in range(1 if uses_gradients else 4):
            eigenvalues, vectors = np.linalg.eigh(regress(root, False)[1])
            root = root @ vectors / np.sqrt(np.clip(eigenvalues, 0.1, 100))
            if eigenvalues[0] > _FLAT and eigenvalues[-1] < _STEEP:
                break
        slope, curvature = regress(root, True)
        eigenvalues, vectors = np.linalg.eigh(curvature)
        is_flat = eigenvalues < _FLAT / 3
        axes = root @ vectors / np.sqrt(np.maximum(eigenvalues, _FLAT / 3))
        self.cov = axes @ axes.T
        step = slope @ vectors / np.maximum(eigenvalues, _FLAT)
        self.newton_step = root @ vectors @ step / max(np.linalg.norm(step) / math.sqrt(2 * self._fall), 1.0)
        return np.sum(axes[:, is_flat] ** 2, axis=1) > 0.1 * self.cov.diagonal()

    def _value(self, offset: np.ndarray | float) -> float:
        return self._objective.value_if_valid(self._z + offset, storable_key(self._rng), self._n_particles)

    def _axis_std(self, k: int) -> float:
        """Return the standard deviation along an axis, with the others held; or zero if one side never falls."""
        objective, axis = self._objective, np.arange(len(self._z)) == k
        step = 0.1 * objective.scales[k]
        longest = _LONGEST_BOUNDED_STEP if objective.bounds.is_bounded[k] else 1e3 * objective.scales[k]
        for _ in range(25):
            falls = [self._top - self._value(sign * step * axis) for sign in (1, -1)]
            if self._fall / 2 < (fall := sum(falls) / 2) < 3 * self._fall:
                gentle = 1 if falls[0] < falls[1] else -1
                if self._top - self._value(4 * gentle * step * axis) > self._fall / 2:
                    return step / math.sqrt(2 * fall)
                fall = 0.0  # Either noise made that fall, or this side is a plateau.
            step *= min(max(math.sqrt(self._fall / fall), 0.05), 3.0) if fall > 0 else 3.0
            if step > longest:
                break
        return 0.0

    def _points(self, n_points: int, n_axes: int, radius: float) -> np.ndarray:
        """Return points on a sphere, in orthogonal sets."""
        sets = [np.linalg.qr(self._rng.standard_normal((n_axes, n_axes)))[0] for _ in range(-(-n_points // n_axes))]
        return radius * np.vstack(sets) * self._rng.choice([-1, 1], (len(sets) * n_axes, 1))

    def _regress_values(self, root: np.ndarray, is_last: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope and the negative Hessian, in the coordinates u for which the offset is ``root @ u``."""
        p = root.shape[1]
        i, j = np.triu_indices(p)
        u = self._points(5 * len(i) + 20 if is_last else 2 * len(i) + 4, p, math.sqrt(2 * self._fall))
        ahead, behind = (np.array([self._value(sign * root @ point) for point in u]) for sign in (1, -1))
        ahead, behind = (np.maximum(values - self._top, -100 * self._fall) for values in (ahead, behind))
        curvature = np.zeros((p, p))
        curvature[i, j] = np.linalg.lstsq(u[:, i] * u[:, j], -(ahead + behind) / 2, rcond=None)[0]
        return np.linalg.lstsq(u, (ahead - behind) / 2, rcond=None)[0], curvature + curvature.T

    def _regress_gradients(self, root: np.ndarray, is_last: bool) -> tuple[np.ndarray, np.ndarray]:
        p = root.shape[1]
        u = self._points((3 if is_last else 2) * p, p, math.sqrt(p))
        scores = [self._objective.score(self._z + root @ point, storable_key(self._rng))[1][0] for point in u]
        gradients = np.where(root.any(axis=1), scores, 0.0) @ root
        is_known = np.isfinite(gradients).all(axis=1)
        fitted = np.linalg.lstsq(np.column_stack([np.ones(len(u)), u])[is_known], gradients[is_known], rcond=None)[0]
        return fitted[0], -(fitted[1:] + fitted[1:].T) / 2
