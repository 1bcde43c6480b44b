"""Corrects the maximum of the Laplace approximation by the twisted filter (compare Durbin and Koopman, 1997).

The two log-likelihoods differ by a term that changes slowly. It is measured one standard error either way along each
axis of the peak, and a quadratic through those points is added to the approximation.
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from smc.inference.likelihood import storable_key
from smc.inference.objective import Objective
from smc.inference.optimisation import climb, covariance

_N_KEYS = 4
_MOST_ROUNDS = 4
_SETTLED = 0.5  # A correction that moves the peak by fewer standard errors needs no other.


def correct(
    laplace: Objective, twisted: Objective, z: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the corrected peak and its covariance in z, given the approximation's own peak."""
    cov = covariance(laplace, z)
    for _ in range(_MOST_ROUNDS):
        (curved,) = np.nonzero(cov.diagonal() > 0)
        if not len(curved):
            break
        root = np.zeros((len(z), len(curved)))
        root[curved] = np.linalg.cholesky(cov[np.ix_(curved, curved)])
        root /= np.maximum(np.abs(root[laplace.bounds.is_bounded]).max(axis=0, initial=0), 1.0)
        whitener, points = np.linalg.pinv(root), z + np.vstack([0 * z, root.T, -root.T])
        keys = [storable_key(rng) for _ in range(_N_KEYS)]
        with np.errstate(invalid="ignore"):
            excess = np.array([[twisted.value_if_valid(point, key) for point in points] for key in keys])
            excess -= [laplace.value_if_valid(point) for point in points]
            ahead, behind = np.split(np.nan_to_num(excess[:, 1:] - excess[:, :1], posinf=0.0, neginf=0.0), 2, axis=1)
        bends = ahead + behind
        is_clear = np.abs(bends.mean(axis=0)) > 2 * bends.std(axis=0, ddof=1)  # Otherwise it would only add noise.
        terms = (ahead - behind).mean(axis=0) / 2, np.minimum(bends.mean(axis=0), 0.5) * is_clear
        corrected = dataclasses.replace(laplace, addend=functools.partial(_quadratic, z, whitener, *terms))
        earlier, z = z, climb(corrected, z)
        cov = covariance(corrected, z)
        if np.linalg.norm(whitener @ (z - earlier)) < _SETTLED:
            break
    return z, cov


def _quadratic(
    centre: np.ndarray, whitener: np.ndarray, slopes: np.ndarray, bends: np.ndarray, z: np.ndarray
) -> tuple[float, np.ndarray]:
    """It goes no further than three standard errors, and is level beyond them."""
    offsets = whitener @ (z - centre)
    u = np.clip(offsets, -3, 3)
    return float((slopes + bends * u / 2) @ u), ((slopes + bends * u) * (u == offsets)) @ whitener
