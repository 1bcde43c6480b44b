"""Chooses the Gaussian fit by which a twisted filter is steered.

The choice is made afresh for each set of parameters, and its pilot runs have fixed seeds. So the proposal is a function
of the parameters and the data alone, as PMMH requires.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from smc.engine.calling import Caller
from smc.engine.history import History
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.engine.sweeper import Settings
from smc.errors import InvalidValueError, ZeroLikelihoodError
from smc.gaussian.path_search import NoPathError, PathSearch
from smc.kernels.resampling import SYSTEMATIC
from smc.particle.backward_sampling import ancestry, draw_paths
from smc.particle.twisted import TwistedTapes

_TOLERANCE = 0.05  # Nearer than this to the peak, in log-density, a further step hardly changes the fit.
_TOLERANCE_PER_ROW = 5e-4  # It serves a long series, if what is left to gain cannot be another peak.
_WIDEST = 2.0  # A fit that is all but flat in some draw would scatter the particles.
_PILOT_PARTICLES = 64
_PILOT = Settings(SYSTEMATIC, 0.5, None, 1)
_N_RESTARTS = 4
_MARGIN = 3.0  # By Markov's inequality, at most one unbiased estimate in twenty is this far above the log-likelihood.
_ROUGH = 0.01  # A fit is rough if the weights gain this much variance in each row that has readings.
_NARROWNESS = 0.5  # A rough fit keeps this share of its sensors' curvature.
# A rough fit may hide errors that the bootstrap filter would show. So it is used only if it cuts the variance by the
# first of these, or raises a pilot run's log-likelihood by the second.
_LEAST_GAIN, _FAR_BETTER = 10.0, 10.0
_NO_FIT = "No Gaussian fits the posterior well, as when it has several peaks."


class Pilot(NamedTuple):
    """A small run's log-likelihood, and the variances of its weights, summed over its resamplings."""

    log_likelihood: float
    variance: float


_FAILED = Pilot(-math.inf, math.inf)


class Twist:
    """The twisted filter of a compiled model that has a start part, with the best fit that was found.

    Attributes
    ----------
    search : PathSearch
    backend : Backend
    obstacle : str or None
        Why there is no fit, if there is none. The filter is then the bootstrap filter.
    narrowness : float
        The factor by which the sensors' Hessians have been scaled.
    """

    def __init__(self, prepared: PreparedModel) -> None:
        self._prepared = prepared
        self.search = PathSearch(prepared, _TOLERANCE, _WIDEST)
        if self.search.expansions.is_log_concave:
            self.search.tolerance = max(_TOLERANCE, _TOLERANCE_PER_ROW * len(prepared.schedule.timeline))
        self._tapes = TwistedTapes(prepared, self.search)
        self.backend = self._tapes.backend
        self.obstacle: str | None = None
        self.narrowness = 1.0
        self.fit()

    def take_parameters(self) -> None:
        self.search.expansions.take_parameters()
        self.fit()

    def fit(self) -> None:
        """Fit the peak that the search finds. Unless that must be the only one, let pilot runs judge the fit."""
        search, tapes = self.search, self._tapes
        self.narrowness = 1.0
        is_at_peak = self._fit_from(None) and search.has_converged
        if is_at_peak and search.expansions.is_log_concave:
            return
        twisted = self.pilot(0) if is_at_peak else _FAILED
        tapes.untwist()
        untwisted = self.pilot(0)
        if not twisted.log_likelihood > untwisted.log_likelihood - _MARGIN:
            twisted = self._fit_again()
        is_rough = twisted.variance > _ROUGH * np.count_nonzero(search.schedule.weighed)
        is_needed = twisted.log_likelihood > untwisted.log_likelihood + _FAR_BETTER
        if self.obstacle is None and is_rough and not is_needed and _LEAST_GAIN * twisted.variance > untwisted.variance:
            self.obstacle = _NO_FIT
        if self.obstacle is not None:
            tapes.untwist()
        elif is_rough:
            self._widen(_LEAST_GAIN * twisted.variance)
        else:
            tapes.take_fit()

    def pilot(self, key: int) -> Pilot:
        """Make a small run of the filter as it stands."""
        self._pilot_run.restart(key)
        return _finish(self._pilot_run)

    def untwist(self) -> None:
        """Make this the bootstrap filter, until the next `fit`."""
        self._tapes.untwist()

    def log_likelihoods(self, n_particles: int, n_runs: int) -> np.ndarray:
        """Return those of some runs of the filter as it stands."""
        runs = (Run.start(self.backend, n_particles, key, _PILOT) for key in range(n_runs))
        return np.array([_finish(run).log_likelihood for run in runs])

    def bootstrap_paths(self, n_runs: int) -> Iterator[tuple[float, np.ndarray]]:
        """Untwist the filter. Yield the log-likelihood of each small run that succeeds, with one of its paths."""
        self._tapes.untwist()
        history = self._new_history()
        for key in range(n_runs):
            if (pilot := _finish(Run.start(self.backend, _PILOT_PARTICLES, key, _PILOT, history))) is not _FAILED:
                heaviest = history.weights[-1].argmax(keepdims=True)
                yield pilot.log_likelihood, draw_paths(self._ancestry, history, heaviest, key, 1)[..., 0]

    def prior_paths(self, n_states: int) -> list[np.ndarray]:
        """Untwist the filter. Of some paths that ignore the readings, return the extremes in the first few states."""
        self._tapes.untwist()
        history = self._new_history()
        never_resampling = _PILOT._replace(ess_threshold=0.0)
        if _finish(Run.start(self.backend, _PILOT_PARTICLES, 0, never_resampling, history)) is _FAILED:
            return []
        means = history.particles.mean(axis=0)[self.search.expansions.smooth_columns[:n_states]]
        return [history.particles[:, :, k] for k in np.union1d(means.argmin(axis=1), means.argmax(axis=1))]

    def _fit_again(self) -> Pilot:
        """Search from the paths of small bootstrap runs too. Keep the fit with the best pilot run, and return that."""
        untwisted = list(self.bootstrap_paths(_N_RESTARTS))
        guesses = [None, *(path for _, path in untwisted)]
        pilots = [self.pilot(0) if self._fit_from(guess) else _FAILED for guess in guesses]
        best = max(pilots)
        is_found = self._fit_from(guesses[pilots.index(best)])
        if is_found and any(best.log_likelihood < rival - _MARGIN for rival, _ in untwisted):
            self.obstacle = _NO_FIT
        return best

    def _widen(self, most_variance: float) -> None:
        """Widen the fit, so that it covers heavier tails, unless that makes the weights vary too much."""
        self.search.scale_hessians(_NARROWNESS)
        self._tapes.take_fit()
        if self.pilot(0).variance <= most_variance:
            self.narrowness = _NARROWNESS
        else:
            self.search.scale_hessians(1 / _NARROWNESS)
            self._tapes.take_fit()

    def _fit_from(self, guess: np.ndarray | None) -> bool:
        """Search from a guess at the states, or else from the usual start. Return whether that gave a fit."""
        try:
            self.search.run(guess)
        except NoPathError as error:
            self.obstacle = str(error)
            return False
        self.obstacle = None
        self._tapes.take_fit()
        return True

    def _new_history(self) -> History:
        n_rows, n_states = self.search.policy.slopes.shape
        return History.empty(n_rows, n_states, _PILOT_PARTICLES)

    @functools.cached_property
    def _pilot_run(self) -> Run:
        return Run.start(self.backend, _PILOT_PARTICLES, 0, _PILOT)

    @functools.cached_property
    def _ancestry(self) -> Caller:
        return ancestry(self._prepared)


def _finish(run: Run) -> Pilot:
    """Finish a pilot run. It may fail, but only the user's own run may raise."""
    try:
        results = run.advance()
    except (InvalidValueError, ZeroLikelihoodError):
        return _FAILED
    n_particles = len(run.cloud.log_weights)
    variances = n_particles / results.ess - 1  # of the weights, since the latest resampling
    is_resampled = results.ess[:-1] < _PILOT.ess_threshold * n_particles
    return Pilot(float(results.log_likelihoods.sum()), float(variances[:-1] @ is_resampled + variances[-1]))
