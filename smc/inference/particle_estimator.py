"""One run of a particle filter that can be repeated with new parameters, under the rule for overflow."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from smc.engine.backend import Backend
from smc.engine.calling import Caller
from smc.engine.history import History
from smc.engine.loop import Run
from smc.errors import ZeroLikelihoodError
from smc.inference.estimators import drawing_parametric_start
from smc.inference.overflow import OverflowRule
from smc.particle.backward_sampling import ancestry, draw_paths
from smc.particle.jumps import find_jump
from smc.particle.options import Options
from smc.particle.running import Filter
from smc.particle.score import ParticleScore
from smc.ssm.schedule import Schedule


class ParticleEstimator:
    """A particle filter, whose likelihood is unbiased."""

    def __init__(self, options: Options, schedule: Schedule, engine: str) -> None:
        self._filter = Filter(drawing_parametric_start(schedule), dataclasses.replace(options, engine=engine))
        self._schedule = self._filter.backend.schedule
        self._settings = options.settings(None)
        self._rule = OverflowRule(self._filter.backend)
        self._runs: dict[int, Run] = {}  # These and the scores are kept by the identity of their back end.
        self._scores: dict[int, ParticleScore] = {}
        self._n_particles = 0
        self._passed: list[float] | None = None  # the parameters of the latest fit, if it has passed its review
        self.reason = self._filter.backend.reason

    @property
    def has_overflowed(self) -> bool:
        return self._rule.has_overflowed

    def take_parameters(self) -> None:
        self._filter.take_parameters()

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        def advance(backend: Backend) -> np.ndarray:
            if (run := self._runs.get(id(backend))) is None or len(run.cloud.log_weights) != n_particles:
                run = self._runs[id(backend)] = Run.start(backend, n_particles, key, self._settings)
            else:
                run.restart(key)
            try:
                run.advance(n_rows)
            except ZeroLikelihoodError:
                run.results.log_likelihoods[run.n_done :] = -math.inf
            return run.results.log_likelihoods[:n_rows]

        self._n_particles = n_particles
        return self._rule(advance)

    def score(self, n_particles: int, key: int, alpha: float, n_stretches: int) -> tuple[float, np.ndarray]:
        """Return the log-likelihood, and the shares of its gradient that some stretches of the rows have."""

        def differentiate(backend: Backend) -> tuple[float, np.ndarray]:
            if id(backend) not in self._scores:
                self._scores[id(backend)] = ParticleScore(backend, self._settings)
            gradients = np.zeros((n_stretches, len(self._schedule.timeline.parameters)))
            return self._scores[id(backend)](n_particles, key, alpha, gradients), gradients

        self._n_particles = n_particles
        return self._rule(differentiate)

    @functools.cached_property
    def jump(self) -> str | None:
        """Words for an operation whose jump the gradient omits, if there is one."""
        prepared = self._filter.prepared
        return find_jump(prepared.traces or [], prepared.schedule.layout.join(prepared.trial.states).astype(float))

    def path(self, n_particles: int, key: int, rng: np.random.Generator) -> np.ndarray:
        """The path is that of one last particle's ancestors, in the run with that key."""
        history = History.empty(len(self._schedule.timeline), len(self._schedule.model.layout.labels), n_particles)
        self._rule(lambda backend: Run.start(backend, n_particles, key, self._settings, history).advance())
        return draw_paths(self._ancestry, history, rng.choice(n_particles, 1, p=history.weights[-1]), key, 1)[..., 0]

    def review(self) -> bool:
        """Review a twisted filter's fit, unless it has just passed. What that misses does not show as noise."""
        twist, parameters = self._filter.twist, self._schedule.timeline.parameters.tolist()
        if twist is None or not self._n_particles or parameters == self._passed:
            return False
        has_failed = self._filter.review_fit(self._n_particles) or twist.obstacle is not None
        self._passed = None if has_failed else parameters
        return has_failed

    @functools.cached_property
    def _ancestry(self) -> Caller:
        return ancestry(self._filter.prepared)
