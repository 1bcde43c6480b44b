"""An independent proposal that follows a polynomial fit to the log-posterior.

A random walk needs many steps to forget where it was, and a proposal that is nearly the posterior needs one or two.
Student's t is reweighted towards the fit, by rejection. The weights are bounded on both sides, so the tails stay heavy
and a poor fit can only cost time. The acceptance step corrects for any proposal.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from smc.inference.proposals import MixtureProposal

_HIGHEST_DEGREE = 6
_MOST_TERMS = 300
_POINTS_PER_TERM = 10
_DEPTH = 12.0  # Points count in the fit down to this far below the peak, and one further for each parameter.
_WORST_ERROR = 1.0
_SHARE = 0.9
_RANGE = 3.0  # of the log-weights
_RANGE_OUTSIDE = 0.7  # A polynomial says little beyond its points, and a chain would stick where it is too low.
_BATCH = 16


class SurrogateProposal(MixtureProposal):
    """A `MixtureProposal` for one point at a time, whose independent draws are fitted to some noisy log-posteriors.

    If the points are too few or the fit is poor, it is the plain one.
    """

    def __init__(
        self, centre: np.ndarray, cov: np.ndarray, share: float, points: np.ndarray, log_posteriors: np.ndarray
    ) -> None:
        super().__init__(centre, cov, share)
        self._coefficients: np.ndarray | None = None
        n_parameters = len(centre)
        heights = log_posteriors - log_posteriors.max(initial=-1e300)
        is_near = heights > -(_DEPTH + n_parameters)
        most_terms = min(np.count_nonzero(is_near) / _POINTS_PER_TERM, _MOST_TERMS)
        degrees = [k for k in range(2, _HIGHEST_DEGREE + 1) if math.comb(n_parameters + k, k) <= most_terms]
        if not degrees or not self._share:
            return
        points, heights = (points[is_near] - centre) @ self._whitener, heights[is_near]
        self._terms = np.array(list(itertools.combinations_with_replacement(range(n_parameters + 1), degrees[-1])))
        monomials = self._monomials(points)
        coefficients = np.linalg.lstsq(monomials, heights, rcond=None)[0]
        fitted = monomials @ coefficients
        if np.std(heights - fitted) < _WORST_ERROR:
            self._coefficients = coefficients
            self._share = _SHARE
            self._squared_reach = np.quantile((points * points).sum(axis=-1), 0.99)
            self._highest = np.quantile(fitted - super()._log_density(points), 0.99)

    def _draw(self, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self._coefficients is None:
            return super()._draw(noise, rng)
        while True:
            candidates = super()._draw(rng.standard_normal((_BATCH, len(noise))), rng)
            is_kept = self._log_weights(candidates) > -rng.standard_exponential(_BATCH)
            if is_kept.any():
                return candidates[is_kept.argmax()]

    def _log_density(self, points: np.ndarray) -> np.ndarray:
        plain = super()._log_density(points)
        return plain if self._coefficients is None else plain + self._log_weights(points)

    def _log_weights(self, points: np.ndarray) -> np.ndarray:
        excess = self._monomials(points) @ self._coefficients - super()._log_density(points) - self._highest
        is_outside = (points * points).sum(axis=-1) > self._squared_reach
        return np.fmin(np.fmax(excess, np.where(is_outside, -_RANGE_OUTSIDE, -_RANGE)), 0.0)

    def _monomials(self, points: np.ndarray) -> np.ndarray:
        with_ones = np.concatenate([np.ones((*points.shape[:-1], 1)), points], axis=-1)
        return with_ones[..., self._terms].prod(axis=-1)
