"""One run of a filter that can be repeated with new parameters. `Reusable` makes these, and `Likelihood` runs them."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Protocol

import numpy as np

from smc.engine.calling import Caller
from smc.engine.history import History
from smc.engine.loop import Run
from smc.errors import StateOverflowError, ZeroLikelihoodError
from smc.gaussian.imm import InteractingFilters
from smc.gaussian.laplace import LaplaceApproximation
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.nonlinear import ApproximateRecursion, Approximation, require_means
from smc.gaussian.recursion import Recursion
from smc.gaussian.state import State
from smc.hmm.chain import FiniteChain
from smc.hmm.filtering import ForwardPass
from smc.inference.family import ParametricModel, start_part
from smc.inference.reusable import Parametric
from smc.particle.backward_sampling import ancestry, draw_paths
from smc.particle.options import Options
from smc.particle.running import Filter
from smc.ssm import operations
from smc.ssm.schedule import Schedule


class Estimator(Parametric, Protocol):
    """A filter on one timeline. A `key` fixes its random numbers. A Gaussian filter has none, and no particles."""

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        """Return the log-likelihood increments of the first `n_rows` rows, which the next call will overwrite.

        They are -inf from a row that cannot be explained.
        """

    def review(self) -> bool:
        """Warn if the latest likelihood is not what its method promises, and return whether that is so."""


class GaussianEstimator:
    """The exact Kalman filter, or with an `approximation` the extended or the unscented one."""

    def __init__(self, approximation: Approximation | None, schedule: Schedule, engine: str) -> None:
        model = schedule.model
        if isinstance(model, ParametricModel):
            schedule = schedule.revise([start_part(schedule, operations.move_unwrapped), *schedule.parts])
        self._run: Recursion
        if approximation is None:
            self._start = linear_start(model)
            if isinstance(model, ParametricModel):
                self._start = _only_diffuse(self._start)
            self._run = Recursion(LinearSystem(schedule), self._start, keeps="likelihood")
        else:
            require_means(model)
            self._run = ApproximateRecursion(approximation, schedule, engine, keeps="likelihood")
            self._start = self._run.start
        self.reason = self._run.linearisation.reason

    def take_parameters(self) -> None:
        self._run.linearisation.take_parameters()

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        run = self._run
        run.restart(self._start)
        try:
            run.filter(n_rows)
        except (ZeroLikelihoodError, StateOverflowError):  # A prediction of boundless spread gives no density either.
            run.records.log_likelihoods[run.n_done :] = -math.inf
        if run.n_done == len(run.records.log_likelihoods):
            run.require_determined()
        return run.records.log_likelihoods[:n_rows]

    def path(self, n_particles: int, key: int, rng: np.random.Generator) -> np.ndarray:
        """Draw a path of the states given all the rows, with shape (rows, states)."""
        run = Recursion(self._run.linearisation, self._start, keeps="links")
        run.filter()
        run.smooth(1, rng)
        assert run.paths is not None
        return run.paths[:, 0].T

    def review(self) -> bool:
        return self._run.n_done == len(self._run.records.log_likelihoods) and self._run.review_angles()


def _only_diffuse(start: State) -> State:
    """Return a start with no mean and no noise, for a schedule whose first part draws those."""
    W = start.W.copy()
    W[:, len(start.flat) :] = 0.0
    return State(W, np.zeros_like(start.mean), np.zeros_like(start.peaks), start.flat)


class LaplaceEstimator:
    """The Laplace approximation. Each search starts afresh, so its answer depends on the parameters alone."""

    reason: str | None = None

    def __init__(self, schedule: Schedule, engine: str) -> None:
        self._approximation = LaplaceApproximation(_drawing_parametric_start(schedule))

    def take_parameters(self) -> None:
        self._approximation.search.expansions.take_parameters()

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        return self._approximation.run()

    def review(self) -> bool:
        return self._approximation.review()


class InteractingEstimator:
    """The interacting multiple model filter."""

    def __init__(self, schedule: Schedule, engine: str) -> None:
        self._run = InteractingFilters(_drawing_parametric_start(schedule), engine, keeps_mixtures=False)
        self.reason = self._run.linearisation.reason

    def take_parameters(self) -> None:
        self._run.linearisation.take_parameters()

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        run = self._run
        try:
            run.filter(n_rows)
        except (ZeroLikelihoodError, StateOverflowError):
            run.kept.log_likelihoods[run.n_done :] = -math.inf
        return run.kept.log_likelihoods[:n_rows]

    def review(self) -> bool:
        return self._run.review_angles()


class FiniteEstimator:
    """The exact filter of a hidden Markov model."""

    def __init__(self, schedule: Schedule, engine: str) -> None:
        self._chain = FiniteChain(_drawing_parametric_start(schedule), engine)
        self.reason = self._chain.reason

    def take_parameters(self) -> None:
        """The chain reads them from its timeline in each pass."""

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        return ForwardPass(self._chain).log_likelihoods[:n_rows]

    def review(self) -> bool:
        return False


class ParticleEstimator:
    """A particle filter, whose likelihood is unbiased."""

    def __init__(self, options: Options, schedule: Schedule, engine: str) -> None:
        self._filter = Filter(_drawing_parametric_start(schedule), dataclasses.replace(options, engine=engine))
        self._backend = self._filter.backend
        self._settings = options.settings(None)
        self._run: Run | None = None
        self._passed: list[float] | None = None  # the parameters of the latest fit, if it has passed its review
        self.reason = self._backend.reason

    def take_parameters(self) -> None:
        self._filter.take_parameters()

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        if (run := self._run) is None or len(run.cloud.log_weights) != n_particles:
            run = self._run = Run.start(self._backend, n_particles, key, self._settings)
        else:
            run.restart(key)
        try:
            run.advance(n_rows)
        except ZeroLikelihoodError:
            run.results.log_likelihoods[run.n_done :] = -math.inf
        return run.results.log_likelihoods[:n_rows]

    def path(self, n_particles: int, key: int, rng: np.random.Generator) -> np.ndarray:
        """The path is that of one last particle's ancestors, in the run with that key."""
        schedule = self._backend.schedule
        history = History.empty(len(schedule.timeline), len(schedule.model.layout.labels), n_particles)
        Run.start(self._backend, n_particles, key, self._settings, history).advance()
        return draw_paths(self._ancestry, history, rng.choice(n_particles, 1, p=history.weights[-1]), key, 1)[..., 0]

    def review(self) -> bool:
        """Review a twisted filter's fit, unless it has just passed. What that misses does not show as noise."""
        twist, parameters = self._filter.twist, self._backend.schedule.timeline.parameters.tolist()
        if twist is None or self._run is None or parameters == self._passed:
            return False
        has_failed = self._filter.review_fit(len(self._run.cloud.log_weights)) or twist.obstacle is not None
        self._passed = None if has_failed else parameters
        return has_failed

    @functools.cached_property
    def _ancestry(self) -> Caller:
        return ancestry(self._filter.prepared)


def _drawing_parametric_start(schedule: Schedule) -> Schedule:
    if isinstance(schedule.model, ParametricModel):
        return schedule.revise([start_part(schedule), *schedule.parts])
    return schedule
