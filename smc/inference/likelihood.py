"""The likelihood as a function of the parameters: exact by Kalman, or an unbiased estimate by particles."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from typing import Any

import numpy as np

from smc.engine import jobs
from smc.engine.cloud import Cloud
from smc.engine.history import History
from smc.engine.loop import Run
from smc.errors import ModelError, StateOverflowError, ZeroLikelihoodError
from smc.gaussian.kalman import go_forward
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.recursion import Recursion, State
from smc.inference.family import Family, Variable, start_part
from smc.inference.reusable import Reusable
from smc.particle.backward_sampling import ancestry, draw_paths
from smc.particle.running import Filter, Options
from smc.ssm import operations
from smc.ssm.schedule import Schedule

KEYS = 2.0**53  # a key is stored beside the draws, so a float must hold it


def storable_key(rng: np.random.Generator) -> int:
    return int(rng.random() * KEYS)


class _KalmanPass:
    reason = None

    def __init__(self, schedule: Schedule, _: str) -> None:
        start = linear_start(schedule.model)
        if isinstance(schedule.model, Variable):
            schedule = schedule.revise([start_part(schedule, operations.move_unwrapped), *schedule.parts])
            start[:, 0] = start[:, -len(start) :] = 0.0
        self._system, self._start = LinearSystem(schedule), State.at(start)
        self._run = Recursion(schedule, self._start, self._system.room, keep_links=False)

    def take_parameters(self) -> None:
        self._system.take_parameters()

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        run = self._run
        run.restart(self._start)
        try:
            go_forward(self._system, run, n_rows)
        except (ZeroLikelihoodError, StateOverflowError):  # a prediction of boundless spread gives no density either
            run.log_likelihoods[run.done :] = -math.inf
        if run.done == len(run.means):
            run.require_determined()
        return run.log_likelihoods[:n_rows]

    def review(self) -> None:
        self.increments(0, 0, len(self._run.means))
        self._run.review_angles()

    def path(self, n_particles: int, key: int, rng: np.random.Generator) -> np.ndarray:
        run = Recursion(self._system.schedule, self._start, self._system.room, keep_links=True)
        go_forward(self._system, run)
        run.smooth(1, rng)
        assert run.paths is not None
        return run.paths[:, 0].T


class _FilterPass:
    def __init__(self, options: Options, schedule: Schedule, engine: str) -> None:
        if isinstance(schedule.model, Variable) and options.method == "bootstrap":
            schedule = schedule.revise([start_part(schedule), *schedule.parts])
        self._filter, self._settings = (
            Filter(schedule, dataclasses.replace(options, engine=engine)),
            options.settings(None),
        )
        self._plan, self.reason = self._filter.plan, self._filter.plan.reason
        self._run: Run | None = None

    def take_parameters(self) -> None:
        self._plan.program.take_parameters()

    def increments(self, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        if (run := self._run) is None or len(run.cloud.log_weights) != n_particles:
            run = self._run = Run(Cloud.start(self._plan, n_particles, key), self._plan, self._settings)
        else:
            run.restart(key)
        try:
            run.advance(n_rows)
        except ZeroLikelihoodError:
            run.out[run.done :, jobs.LOG_LIKELIHOOD] = -math.inf
        return run.out[:n_rows, jobs.LOG_LIKELIHOOD]

    def path(self, n_particles: int, key: int, rng: np.random.Generator) -> np.ndarray:
        schedule = self._plan.schedule
        history = History.empty(len(schedule.timeline), len(schedule.model.layout.labels), n_particles)
        Run(Cloud.start(self._plan, n_particles, key), self._plan, self._settings, history).advance()
        return draw_paths(self._ancestry, history, rng.choice(n_particles, 1, p=history.weights[-1]), key, 1)[..., 0]

    @functools.cached_property
    def _ancestry(self) -> Any:
        return ancestry(self._filter.planner)


class Likelihood:
    """By the Kalman filter, unless a particle filter's `options` are given. A `key` fixes a run's random numbers."""

    def __init__(self, family: Family, options: Options | None) -> None:
        self.family, self.is_exact = family, options is None
        self.passes: Reusable[Any] = (
            Reusable(family, "linear", _KalmanPass, "compiled")
            if options is None
            else Reusable(family, "filter", functools.partial(_FilterPass, options), options.engine)
        )
        self.n_rows = len(self.passes.plain.timeline)

    def __call__(self, values: np.ndarray, n_particles: int = 0, key: int = 0) -> float:
        return float(self.increments(values, n_particles, key, self.n_rows).sum())

    def increments(self, values: np.ndarray, n_particles: int, key: int, n_rows: int) -> np.ndarray:
        """Those of the first rows. They are -inf from a row that cannot be explained."""
        try:
            return self.passes.at(values).increments(n_particles, key, n_rows).copy()
        except ZeroLikelihoodError:
            return np.full(n_rows, -math.inf)
        except ModelError as error:
            raise self.explained(error, values) from None

    def path(self, values: np.ndarray, n_particles: int, key: int, rng: np.random.Generator) -> np.ndarray:
        """Of shape (rows, states): exact, or the ancestors of one last particle of the run with that key."""
        return self.passes.at(values).path(n_particles, key, rng)

    def review(self, values: np.ndarray) -> None:
        """Warn if the Kalman filter is not exact at the parameters that were found."""
        if self.is_exact and self.passes.plain.layout.angles:
            with contextlib.suppress(ValueError):  # they may be a summary of draws, at which the model does not hold
                self.passes.at(values).review()

    def explained(self, error: ModelError, values: np.ndarray) -> ModelError:
        """If `build` itself refuses these parameters, its own words are the clearest."""
        try:
            self.family.model(values)
        except ModelError as plain:
            error = plain
        return self.family.blamed(error, values)

    def impossible(self, values: np.ndarray, n_particles: int) -> str:
        """Words for the row that stops a run."""
        row = np.argmax(self.increments(values, n_particles, 0, self.n_rows) == -math.inf)
        return self.passes.plain.timeline.label(int(row))
