"""One run of a filter that can be repeated with new parameters. `Reusable` makes these, and `Likelihood` runs them."""

from __future__ import annotations

import functools
import math
from typing import Protocol

import numpy as np

from smc.errors import StateOverflowError, ZeroLikelihoodError
from smc.gaussian.imm import InteractingFilters
from smc.gaussian.laplace import LaplaceApproximation
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.nonlinear import ApproximateRecursion, Approximation, require_means
from smc.gaussian.recursion import Recursion
from smc.gaussian.score import KalmanScore
from smc.hmm.chain import FiniteChain
from smc.hmm.filtering import ForwardPass
from smc.hmm.score import finite_score
from smc.inference.family import ParametricModel
from smc.inference.reusable import Parametric
from smc.ssm import operations
from smc.ssm.schedule import Schedule, with_start_part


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
            schedule = with_start_part(schedule, operations.move_unwrapped)
        self._run: Recursion
        if approximation is None:
            self._start = linear_start(model)
            if schedule.has_start_part:
                self._start = self._start.only_diffuse()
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

    def score(self) -> tuple[float, np.ndarray | None]:
        """Return the exact filter's log-likelihood and gradient. That is None if rounding or an angle has spoilt it."""
        if not len(self._start.flat):
            return self._score(np.zeros(0))
        total = float(np.add.reduce(self.increments(0, 0, len(self._run.records.log_likelihoods))))
        if total == -math.inf:
            return total, None
        again, gradient = self._score(self._run.innovation_stds)
        return total, gradient if abs(again - total) < 1e-7 * (1 + abs(total)) else None

    def _score(self, stds: np.ndarray) -> tuple[float, np.ndarray]:
        score = self._kalman_score
        if score.system is not self._run.linearisation:
            score.system.take_parameters()
        return score(stds)

    @functools.cached_property
    def _kalman_score(self) -> KalmanScore:
        system, model = self._run.linearisation, self._run.schedule.model
        assert isinstance(system, LinearSystem)
        if any(maps.form.products for maps in system.maps):
            system = LinearSystem(system.schedule, keeps_matrices=False)
        diffuse = [column for name in model.diffuse for column in model.layout.columns[name]]
        return KalmanScore(system, np.array(diffuse, np.int64))

    def path(self, n_particles: int, key: int, rng: np.random.Generator) -> np.ndarray:
        """Draw a path of the states given all the rows, with shape (rows, states)."""
        run = Recursion(self._run.linearisation, self._start, keeps="links")
        run.filter()
        run.smooth(1, rng)
        assert run.paths is not None
        return run.paths[:, 0].T

    def review(self) -> bool:
        return self._run.n_done == len(self._run.records.log_likelihoods) and self._run.review_angles()


class LaplaceEstimator:
    """The Laplace approximation. Each search starts afresh, so its answer depends on the parameters alone."""

    reason: str | None = None

    def __init__(self, schedule: Schedule, engine: str) -> None:
        self._approximation = LaplaceApproximation(drawing_parametric_start(schedule))

    def take_parameters(self) -> None:
        self._approximation.search.expansions.take_parameters()

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        return self._approximation.run()

    def review(self) -> bool:
        return self._approximation.review()


class InteractingEstimator:
    """The interacting multiple model filter."""

    def __init__(self, schedule: Schedule, engine: str) -> None:
        self._run = InteractingFilters(with_start_part(schedule), engine, keeps_mixtures=False)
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
        self._chain = FiniteChain(drawing_parametric_start(schedule), engine)
        self.reason = self._chain.reason

    def take_parameters(self) -> None:
        """The chain reads them from its timeline in each pass."""

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        return ForwardPass(self._chain).log_likelihoods[:n_rows]

    def score(self) -> tuple[float, np.ndarray | None]:
        """Return the log-likelihood and its gradient. That is None if underflow has spoilt it."""
        run = ForwardPass(self._chain)
        return float(np.add.reduce(run.log_likelihoods)), finite_score(run) if run.failed_row is None else None

    def path(self, n_particles: int, key: int, rng: np.random.Generator) -> np.ndarray:
        return self._chain.states[ForwardPass(self._chain).draw_paths(1, rng)[:, 0]]

    def review(self) -> bool:
        return False


def drawing_parametric_start(schedule: Schedule) -> Schedule:
    return with_start_part(schedule) if isinstance(schedule.model, ParametricModel) else schedule
