"""Metropolis proposals for parameters, shaped by a guess at the posterior's centre and covariance."""

from __future__ import annotations

import numpy as np

from smc.distributions.covariance import factorize

_DEGREES = 4.0  # The independent draws follow Student's t with this many degrees of freedom.


class MixtureProposal:
    """A mixture of a random walk and, in a `share` of the steps, independent draws from a heavy-tailed distribution.

    No step length is tuned to an acceptance rate, since noise in the likelihood would drive it to zero. The walk's is
    2.2 over the root of the dimension, which Schmon, Deligiannidis, Doucet and Pitt (2021) find best under such noise,
    and which is near the best without. One step in five is shorter, for a posterior that is narrower than the guess.
    """

    def __init__(self, centre: np.ndarray, cov: np.ndarray, share: float) -> None:
        factors = factorize(cov, "the proposal")
        self._centre = centre
        self._root, self._whitener = factors.root.T.copy(), factors.whitener.T.copy()
        self._share = share if factors.rank == len(cov) else 0.0
        self._length = 2.2 / len(cov) ** 0.5

    def __call__(self, z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | float, bool]:
        """Return candidates z' for points (..., d), log q(z | z') - log q(z' | z), and whether they are independent."""
        noise = rng.standard_normal(z.shape)
        choice = rng.random()
        if choice >= self._share:
            length = self._length * _shortening((choice - self._share) / (1 - self._share))
            return z + length * (noise @ self._root), 0.0, False
        new = self._draw(noise, rng)
        log_ratio = self._log_density((z - self._centre) @ self._whitener) - self._log_density(new)
        return self._centre + new @ self._root, log_ratio, True

    def _draw(self, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Turn standard normal noise into independent draws. Like `_log_density`, it works on whitened points."""
        return (noise.T * np.sqrt(_DEGREES / rng.chisquare(_DEGREES, noise.shape[:-1] or None))).T

    def _log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log-density of the independent draws, but for a constant."""
        return -(_DEGREES + points.shape[-1]) / 2 * np.log(_DEGREES + (points * points).sum(axis=-1))


def _shortening(uniform: float) -> float:
    if uniform < 0.8:
        return 1.0
    return 0.3 if uniform < 0.95 else 0.05
