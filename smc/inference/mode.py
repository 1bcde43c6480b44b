"""The posterior's mode and its curvature there, from which a sampler with many parameters starts."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from smc.errors import ModelError, ZeroLikelihoodError
from smc.inference.likelihood import Likelihood
from smc.inference.objective import Objective
from smc.inference.optimisation import climb, covariance
from smc.inference.priors import Prior
from smc.inference.routes import is_smooth, laplace_objective

_N_STARTS = 8
_NEGLIGIBLE = 12.0  # Another peak that is this much lower, in log-density, does not count.


def find_mode(
    prior: Prior, likelihood: Likelihood, known: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the mode in z, and the inverse of the curvature. A particle likelihood is replaced by Laplace's.

    The searches start from the user's `known` points, the prior's median and draws from it. The result is None if
    they find several peaks that matter, or none.
    """
    centre = prior.bounds.unconstrain(prior.centre)
    with contextlib.suppress(ModelError, ZeroLikelihoodError), np.errstate(all="ignore"):
        draws = np.nan_to_num(prior.draw(100, rng))
        scales = np.where(prior.bounds.is_bounded, 1.0, np.median(np.abs(draws - centre), axis=0))
        objective = Objective(likelihood, prior.bounds, scales, addend=prior.score)
        if likelihood._is_random:
            if not is_smooth(likelihood):
                return None
            objective = laplace_objective(objective)
        if not objective.is_trusted(centre):
            return None
        starts = [z for z in (*known, centre, *draws[:_N_STARTS]) if objective.value_if_valid(z) > -math.inf]
        peaks = sorted((climb(objective, z) for z in starts), key=objective.value, reverse=True)
        if len(peaks) < _N_STARTS / 2 or not objective.is_trusted(peaks[0]):
            return None
        mode, cov = peaks[0], covariance(objective, peaks[0])
        rivals = [z - mode for z in peaks if objective.value(z) > objective.value(mode) - _NEGLIGIBLE]
        if np.isfinite(cov).all() and all(offset @ np.linalg.solve(cov, offset) < 1 for offset in rivals):
            return mode, cov
    return None
