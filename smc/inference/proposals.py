"""Metropolis proposals for parameters, shaped by a guess at the posterior's centre and covariance."""

from __future__ import annotations

from typing import Any

import numpy as np

from smc.distributions.covariance import factorize

_DEGREES = 4.0


class Jumps:
    """A mixture of a random walk and, in a `share` of the steps, independent draws from a heavy-tailed law.

    No length is tuned to an acceptance rate, since noise in the likelihood would drive it to zero. The walk's is 2.2
    over the root of the dimension, which Schmon, Deligiannidis, Doucet and Pitt (2021) find best under such noise, and
    which is near the best without. One step in five is shorter, for a posterior that is narrower than the guess.
    """

    def __init__(self, centre: np.ndarray, cov: np.ndarray, share: float) -> None:
        factors = factorize(cov, "the proposal")
        self._centre, self._root, self._whitener = centre, factors.root.T.copy(), factors.whitener.T.copy()
        self._share, self._length = share if factors.rank == len(cov) else 0.0, 2.2 / len(cov) ** 0.5

    def __call__(self, z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Any, bool]:
        """For points of shape (..., d): candidates, log q(back) - log q(forth), and whether they are independent."""
        noise, choice = rng.standard_normal(z.shape), rng.random()
        if choice >= self._share:
            place = (choice - self._share) / (1 - self._share)
            length = self._length * (1.0 if place < 0.8 else 0.3 if place < 0.95 else 0.05)
            return z + length * (noise @ self._root), 0.0, False
        new = (noise.T * np.sqrt(_DEGREES / rng.chisquare(_DEGREES, z.shape[:-1] or None))).T
        old = (z - self._centre) @ self._whitener
        ratio = (_DEGREES + (new * new).sum(axis=-1)) / (_DEGREES + (old * old).sum(axis=-1))
        return self._centre + new @ self._root, (_DEGREES + z.shape[-1]) / 2 * np.log(ratio), True
