"""The log-likelihood as a search sees it: a function of an unconstrained point z."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from smc.errors import ModelError, collected_warnings
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.priors import Bounds
from smc.tracing.reverse import NoDerivativeError

N_FRESH_RUNS = 10


class Measure(NamedTuple):
    """A log-likelihood, and its Monte Carlo standard error."""

    log_likelihood: float
    error: float


@dataclass
class Objective:
    """A likelihood within some bounds.

    Attributes
    ----------
    scales : array
        A rough length in each component of z. It is zero in one that is held fixed.
    addend : function of z, optional
        It returns a further term and its gradient, as of a prior. Only a likelihood without particles may have one.
    """

    likelihood: Likelihood
    bounds: Bounds
    scales: np.ndarray
    n_particles: int = 0
    addend: Callable[[np.ndarray], tuple[float, np.ndarray]] | None = None
    _has_gradient: bool | None = None

    @property
    def free(self) -> np.ndarray:
        return np.flatnonzero(self.scales)

    def has_gradient(self, z: np.ndarray) -> bool:
        """Return whether one pass back gives the gradient. That is found out at the first point that is asked about."""
        if self._has_gradient is None:
            self._has_gradient = self.likelihood._is_exact or self.likelihood._is_random
            try:
                if self._has_gradient:
                    self.likelihood._score(self.bounds.constrain(z), min(self.n_particles, 50))
            except NoDerivativeError:
                self._has_gradient = False
        return self._has_gradient

    def value(self, z: np.ndarray, key: int = 0, n_particles: int = 0) -> float:
        values, _ = self.bounds.values_and_slopes(z)
        if not self.bounds.contains(values):
            return -math.inf
        total = self.likelihood._total(values, n_particles or self.n_particles, key)
        return total if self.addend is None else total + self.addend(z)[0]

    def value_if_valid(self, z: np.ndarray, key: int = 0, n_particles: int = 0) -> float:
        """Return the value, or -inf at a point so far afield that the model refuses it."""
        try:
            return self.value(z, key, n_particles)
        except ModelError:
            return -math.inf

    def score(self, z: np.ndarray, key: int = 0, n_stretches: int = 1) -> tuple[float, np.ndarray]:
        """Return the value and the gradient in z, which has a row for each stretch of the data."""
        values, slopes = self.bounds.values_and_slopes(z)
        if not self.bounds.contains(values):
            return -math.inf, np.full((n_stretches, len(z)), np.nan)
        if self.has_gradient(z):
            total, gradients = self.likelihood._score(values, self.n_particles, key, n_stretches)
        else:
            total = self.likelihood._total(values)
            gradients = self.likelihood._differences(values, total)[None]
        if self.addend is None:
            return total, gradients * slopes
        term, gradient = self.addend(z)
        return total + term, gradients * slopes + gradient

    def measure(self, z: np.ndarray, n_particles: int, rng: np.random.Generator, n_runs: int = N_FRESH_RUNS) -> Measure:
        """Return the log of the mean of some fresh runs' likelihoods, and its standard error by the jackknife."""
        values = self.bounds.constrain(z)
        if not self.likelihood._is_random:
            return Measure(self.likelihood._total(values), 0.0)
        runs = np.array([self.likelihood._total(values, n_particles, storable_key(rng)) for _ in range(n_runs)])
        with np.errstate(all="ignore"):
            leave_one_out = special.logsumexp(np.where(np.eye(n_runs), -np.inf, runs), axis=1)
            error = float(leave_one_out.std() * math.sqrt(n_runs - 1))
            return Measure(float(special.logsumexp(runs) - math.log(n_runs)), error)

    def is_trusted(self, z: np.ndarray) -> bool:
        """Return whether the likelihood's own review, as of a Gaussian fit, finds nothing wrong at a point."""
        with collected_warnings(quiet=True) as notes:
            total = self.likelihood._total(self.bounds.constrain(z), self.n_particles, reviews=True)
        return total > -math.inf and not notes
