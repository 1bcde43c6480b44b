"""Chooses the Gaussian fit by which a twisted filter is steered.

The choice is made afresh for each set of parameters, and its pilot runs have fixed seeds. So the proposal is a function
of the parameters and the data alone, as PMMH requires.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator

import numpy as np

from smc.engine.calling import Caller
from smc.engine.history import History
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.engine.sweeper import Settings
from smc.errors import InvalidValueError, ModelError, ZeroLikelihoodError
from smc.gaussian.path_search import NoPathError, PathSearch
from smc.kernels.resampling import SYSTEMATIC
from smc.particle.backward_sampling import ancestry, draw_paths
from smc.particle.twisted import TwistedTapes
from smc.tracing.graph import UntraceableError

_TOLERANCE = 0.05  # Nearer than this to the peak, in log-density, a further step hardly changes the fit.
_PILOT_PARTICLES = 64
_PILOT = Settings(SYSTEMATIC, 0.5, None, 1)
_N_RESTARTS = 4
_MARGIN = 3.0  # By Markov's inequality, at most one unbiased estimate in twenty is this far above the log-likelihood.


class Twist:
    """The twisted filter of a compiled model that has a start part, with the best fit that was found.

    Attributes
    ----------
    search : PathSearch
    backend : Backend
    obstacle : str or None
        Why there is no fit, if there is none. The filter is then the bootstrap filter.
    """

    def __init__(self, prepared: PreparedModel) -> None:
        self._prepared = prepared
        self.search = PathSearch(prepared, _TOLERANCE)
        try:
            self._tapes = TwistedTapes(prepared, self.search)
        except UntraceableError as error:
            raise ModelError(f"The twisted filter of this model needs {error}. Use another method.") from error
        self.backend = self._tapes.backend
        self.obstacle: str | None = None
        self.fit()

    def take_parameters(self) -> None:
        self.search.expansions.take_parameters()
        self.fit()

    def fit(self) -> None:
        """Fit the peak that the search finds. If there may be a better one, search from the paths of pilot runs too."""
        is_found = self._fit_from(None)
        if is_found and self.search.has_converged:
            if self.search.expansions.is_log_concave:
                return
            score = self.pilot(0)
            self._tapes.untwist()
            if score > self.pilot(0) - _MARGIN:
                self._tapes.take_fit()
                return
        pilots = list(self.bootstrap_paths(_N_RESTARTS))
        guesses = [None, *(path for _, path in pilots)]
        scores = [self.pilot(0) if self._fit_from(guess) else -math.inf for guess in guesses]
        is_found = self._fit_from(guesses[np.argmax(scores)])
        if is_found and max(scores) < max((score for score, _ in pilots), default=-math.inf) - _MARGIN:
            self.obstacle = "No Gaussian fits the posterior, which may have several peaks."
        if self.obstacle is not None:
            self._tapes.untwist()

    def pilot(self, key: int) -> float:
        """Return the log-likelihood of a small run of the filter as it stands."""
        self._pilot_run.restart(key)
        return _total(self._pilot_run)

    def bootstrap_paths(self, n_runs: int) -> Iterator[tuple[float, np.ndarray]]:
        """Untwist the filter. Yield the log-likelihood of each small run that succeeds, with one of its paths."""
        self._tapes.untwist()
        history = History.empty(*self.search.policy.slopes.shape, _PILOT_PARTICLES)
        for key in range(n_runs):
            if (total := _total(Run.start(self.backend, _PILOT_PARTICLES, key, _PILOT, history))) > -math.inf:
                heaviest = history.weights[-1].argmax(keepdims=True)
                yield total, draw_paths(self._ancestry, history, heaviest, key, 1)[..., 0]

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

    @functools.cached_property
    def _pilot_run(self) -> Run:
        return Run.start(self.backend, _PILOT_PARTICLES, 0, _PILOT)

    @functools.cached_property
    def _ancestry(self) -> Caller:
        return ancestry(self._prepared)


def _total(run: Run) -> float:
    """Finish a pilot run, and return its log-likelihood. That is -inf if it fails, as only the user's run may raise."""
    with contextlib.suppress(InvalidValueError, ZeroLikelihoodError):
        return float(run.advance().log_likelihoods.sum())
    return -math.inf
