"""Draws a model's paths and gives their density, for any parameters: what particle Gibbs and EM alternate between.

A table of paths has shape (1 + rows, states, paths). It begins with the states at the start, which are those of the
first row unless a move comes between.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from smc.distributions.frozen import as_distribution
from smc.engine.backend import Backend
from smc.engine.backward import sample_backward, score_paths
from smc.engine.calling import Caller
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.history import History
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.errors import InvalidValueError
from smc.inference.family import Family
from smc.inference.overflow import OverflowRule
from smc.inference.reusable import Reusable
from smc.particle.backward_sampling import ancestry, later_names, pair_parts, transition_density_caller
from smc.particle.options import Options
from smc.particle.running import Filter
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import NoDensityError
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout, names_in
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule, drawing_the_start
from smc.ssm.specification import Specification
from smc.ssm.statefulness import require_stateless
from smc.ssm.views import States
from smc.tracing.checks import require
from smc.tracing.graph import Rule

_UNCHANGED = Rule(0.0, 0.0, "zero: a parameter that sets the first row's state cannot move while the path is held")


class PathSampler:
    """A bootstrap filter and a pass back over it: by backward sampling if `backward`, or else along the genealogy."""

    def __init__(self, options: Options, backward: bool, schedule: Schedule, engine: str) -> None:
        forward = Filter(schedule, dataclasses.replace(options, engine=engine))
        self._backend = forward.backend
        self._options = options
        self._caller = transition_density_caller(forward.prepared) if backward else ancestry(forward.prepared)
        self.reason = self._backend.reason or self._caller.backend.reason
        self.dtypes = self._backend.dtypes
        shape = len(schedule.timeline), len(schedule.layout.labels)
        self._history = History.empty(*shape, options.n_particles)
        self._pinned = np.zeros(shape)
        self._rule = OverflowRule(self._backend)
        self._runs: dict[tuple[int, bool], Run] = {}  # by their back end, and by whether they are unconditional

    def take_parameters(self) -> None:
        self._backend.take_parameters()
        self._caller.backend.take_parameters()

    def __call__(self, key: int, n_paths: int, n_steps: int, held: np.ndarray | None = None) -> np.ndarray:
        """Return a table of new paths. Given a table of one `held` path, the filter is conditional on it.

        Raises `ZeroLikelihoodError` if no particle can explain some row.
        """
        run, start = self._rule(functools.partial(self._filter, key, held))
        caller = self._caller
        n_rows, n_states = self._pinned.shape
        indices = run.cloud.rng.choice(self._options.n_particles, n_paths, p=self._history.weights[-1])
        paths = np.empty((1 + n_rows, n_states, n_paths))
        spans = 0, n_rows, 0, n_paths
        row = sample_backward(
            caller.arguments, caller.first_call, *self._history, indices, paths[1:], key, n_steps, *spans
        )
        _raise_if_stopped(caller, row)
        paths[0] = start[:, indices]
        return paths

    def _filter(self, key: int, held: np.ndarray | None, backend: Backend) -> tuple[Run, np.ndarray]:
        """Return a finished run, and the particles from which it started."""
        if (run := self._runs.get((id(backend), held is None))) is None:
            options, pinned = self._options, None if held is None else self._pinned
            run = Run.start(backend, options.n_particles, key, options.settings(None), self._history, pinned)
            self._runs[id(backend), held is None] = run
        else:
            run.restart(key)
        if held is not None:
            run.cloud.current[:, 0] = held[0, :, 0]
            self._pinned[:] = held[1:, :, 0]
        start = run.cloud.current.copy()
        run.advance()
        return run, start


class PathDensity:
    """The joint density of a path and the readings. Raises `NoDensityError` if there is none."""

    def __init__(self, constants: set[str], schedule: Schedule, engine: str) -> None:
        if _constant_starts(schedule.model) != constants:  # The densities would be of different dimensions.
            raise NoDensityError("the parameters decide which states start from a constant")
        prepared = PreparedModel(schedule, engine, 1)
        require_stateless(schedule.model.components)
        parts, pairs = pair_parts(schedule)
        self._moves_first = schedule.timeline.moves_first
        sensors = [_on_later(part, pairs) for part in schedule.parts if not part.moves]
        if not schedule.has_start_part:  # That of several series has one, which is scored as a move.
            parts.insert(0, dataclasses.replace(drawing_the_start(schedule, self._start), layout=pairs, derived=True))
        try:
            self._caller = Caller(prepared.backend(FeynmanKac(schedule.revise([*parts, *sensors], pairs))))
        except InvalidValueError as error:
            raise NoDensityError("its noise is singular") from error
        self.reason = self._caller.backend.reason

    def take_parameters(self) -> None:
        self._caller.backend.take_parameters()

    def __call__(self, paths: np.ndarray) -> np.ndarray:
        """Return the joint log-density of each path in a table."""
        log_densities = np.empty(paths.shape[2])
        row = score_paths(self._caller.arguments, self._caller.first_call, paths, log_densities)
        _raise_if_stopped(self._caller, row)
        return log_densities

    def _start(self, start: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        """Return the start with its log-density.

        A constant start has no density. It follows the parameters, which it can only do if a move comes next.
        """
        initial = evaluate(start, x, inputs)
        random = initial.select([factor for factor in initial.factors if factor.distribution is not None])
        constants = initial.select([factor for factor in initial.factors if factor.distribution is None]).sample(None)
        if not self._moves_first:
            for name, value in constants.items():
                require(value.astype(float) - x[name], _UNCHANGED, f"the change in the start of {name!r}")
        states = {name: x[name] for name in start.shapes}
        return states | constants | {DENSITY: random.log_density(states) if random.factors else np.zeros(len(x))}


def path_density(family: Family, engine: str) -> Reusable[PathDensity]:
    constants = _constant_starts(family.model(family.reference))
    return Reusable(family, "filter", functools.partial(PathDensity, constants), engine)


def _constant_starts(model: Specification) -> set[str]:
    return {name for key, start in model.initial.items() if as_distribution(start) is None for name in names_in(key)}


def _on_later(part: Part, pairs: Layout) -> Part:
    """Return a sensor's part, made to weigh the states after the move in a layout of pairs."""
    later = later_names(part.layout)

    def weigh(sensor: Component, x: States, inputs: Inputs, rng: Any) -> Any:
        return part.operation(sensor, States({name: x[later[name]] for name in later}, len(x)), inputs, rng)

    return dataclasses.replace(part, operation=weigh, layout=pairs, derived=True)


def _raise_if_stopped(caller: Caller, row: int) -> None:
    if row >= 0 and (error := caller.failure(row)) is not None:
        raise error
