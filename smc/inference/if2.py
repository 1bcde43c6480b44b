"""Iterated filtering, IF2 (Ionides, Nguyen, Atchadé, Stoev and King, 2015).

Each particle carries parameters of its own. They are perturbed at every row, and by less in each pass over the data.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from smc import resampling, weights
from smc.engine.backend import Backend
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.errors import InvalidValueError, ModelError, ZeroLikelihoodError, suggest
from smc.inference.family import ParametricModel
from smc.inference.iterating import IterativeSearch, SearchState
from smc.inference.likelihood import storable_key
from smc.inference.objective import Objective
from smc.inference.overflow import OverflowRule
from smc.mcmc.parameters import Space
from smc.particle.options import Options
from smc.schedule.steps import Key, Steps
from smc.ssm.bound import Component
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.schedule import drawing_the_start
from smc.ssm.statefulness import StatefulError
from smc.ssm.trial_steps import trial_steps
from smc.ssm.views import States, only
from smc.tracing.graph import PARAMETER
from smc.tracing.symbol import Symbol, pack
from smc.typing import Array

_PARAMETERS = "parameters of the particle"
_PERTURBATION_STD = "standard deviation of the perturbation"
# The first pass and the last add these standard deviations over all their rows, in units of each parameter's scale.
_FIRST_PERTURBATION, _LAST_PERTURBATION = 0.7, 0.03
# The last pass may add at most this multiple of the population's variance. With more, it forgets the early rows.
_LAST_VARIANCE_RATIO = 1.0
_INITIAL_ROWS = 10  # By default, an initial value's one perturbation is that of a row in a series of this length.
_N_SPREAD_CHECKS = 4  # The spread is measured at several rows, since any one may be an outlier that few particles fit.


class Perturbations(NamedTuple):
    """The user's control of IF2.

    Attributes
    ----------
    stds : array
        Each parameter's standard deviation in one row of the first pass, in z; or NaN if IF2 is to choose it.
    cooling : float or None
        The share of that which is left after 50 passes.
    is_initial : array
        Whether each parameter is perturbed only at the start.
    """

    stds: np.ndarray
    cooling: float | None
    is_initial: np.ndarray

    @classmethod
    def of(cls, space: Space, given: Any, cooling: Any, initial: Sequence[str]) -> Perturbations:
        """Check the options of `maximum_likelihood`."""
        if cooling is not None and not (isinstance(cooling, numbers.Real) and 0 < float(cooling) <= 1):
            raise ValueError(f"cooling is the share of a perturbation that is left after 50 passes; got {cooling!r}.")
        if isinstance(initial, str):
            raise ValueError(f"initial_value_parameters must be a list of names, such as [{initial!r}].")
        sizes = given if isinstance(given, Mapping) else dict.fromkeys(space.shapes if given is not None else (), given)
        stds, is_initial = np.full(len(space.labels), np.nan), np.zeros(len(space.labels), bool)
        for name, size in sizes.items():
            values = np.ravel(size)
            places = _places(space, name, "perturbations")
            is_valid = values.dtype.kind in "iuf" and len(values) in (1, places.sum())
            if not (is_valid and np.all((values >= 0) & (values < math.inf))):
                raise ValueError(f"The perturbation of {name!r} must be a standard deviation, or zero; got {size!r}.")
            stds[places] = values
        for name in initial:
            is_initial |= _places(space, name, "initial_value_parameters")
        return cls(stds, float(cooling or 0.5) if cooling or sizes else None, is_initial)


def _places(space: Space, name: str, option: str) -> np.ndarray:
    places = np.array([name in (label, label.partition("[")[0]) for label in space.labels])
    if not places.any():
        raise ModelError(f"{option} names {name!r}, which the start does not. {suggest(name, space.shapes)}")
    return places


class IteratedFilter(IterativeSearch):
    """A search by IF2, whose point at each pass is the mean of the population.

    Each parameter's scale is only a guess, so it shrinks if the data hold the population much tighter than the
    perturbations spread it. Perturbations that the user has set do not.
    """

    name = "IF2"
    share = 0.1
    n_iterations = 100

    def __init__(
        self, objective: Objective, n_iterations: int | None, options: Options, perturbations: Perturbations
    ) -> None:
        super().__init__(objective, n_iterations)
        self._estimators = objective.likelihood._estimators
        self._bounds = objective.bounds
        self._scales = objective.scales
        self._options = options
        self._perturbations = perturbations
        if self._estimators.family.space.per_series:
            raise ModelError("IF2 cannot give each series its own parameters. Use method='auto' or 'gradient'.")
        self._rule: OverflowRule | None = OverflowRule(self._backend())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rule": None}  # A worker traces the model for itself.

    def memory(self, z: np.ndarray) -> np.ndarray:
        return np.tile(z[:, None], self._options.n_particles)

    def step(self, state: SearchState) -> np.ndarray:
        (given, cooling, is_initial), likelihood = self._perturbations, self.objective.likelihood
        level = np.geomspace(_FIRST_PERTURBATION, _LAST_PERTURBATION, self.n_iterations)[state.n_done]
        level = level if cooling is None else _FIRST_PERTURBATION * cooling ** (state.n_done / 50)
        stds = level * state.scales / np.sqrt(np.where(is_initial, _INITIAL_ROWS, likelihood._n_rows))
        stds = np.where(np.isnan(given), stds, given * level / _FIRST_PERTURBATION) * (self._scales > 0)
        self._rule = self._rule or OverflowRule(self._backend())
        try:
            run, widest = self._rule(functools.partial(self._pass, state.memory, stds, storable_key(state.rng)))
        except ZeroLikelihoodError:  # The next pass perturbs the same population afresh.
            return state.track[state.n_done]
        finally:
            likelihood._n_overflows += self._rule.has_overflowed
        own = run.backend.schedule.layout.columns[_PARAMETERS]
        state.memory = run.cloud.latest[own][:, resampling.systematic(run.cloud.weights(), rng=state.rng)]
        growth = _LAST_VARIANCE_RATIO * level / _LAST_PERTURBATION * (widest / (level * state.scales)) ** 2
        growth = np.where(is_initial | (self._scales == 0), 1.0, np.clip(growth, 0.5, 1.2))
        state.scales = np.minimum(state.scales * growth, self._scales)
        return state.memory.mean(axis=1)

    def _pass(self, population: np.ndarray, stds: np.ndarray, key: int, backend: Backend) -> tuple[Run, np.ndarray]:
        """Filter once. Return the run, and the largest spread that the population has had in each parameter."""
        columns, n_rows = backend.schedule.layout.columns, len(backend.schedule.timeline)
        own, widest = columns[_PARAMETERS], np.zeros(len(stds))
        run = Run.start(backend, self._options.n_particles, key, self._options.settings(None))
        run.cloud.current[own] = population
        run.cloud.current[columns[_PERTURBATION_STD]] = stds[:, None]
        while run.n_done < n_rows:
            run.advance(math.ceil(n_rows / _N_SPREAD_CHECKS))
            widest = np.maximum(widest, weights.moments(run.cloud.latest[own].T, run.cloud.weights())[1])
        return run, widest

    def _backend(self) -> Backend:
        """Return the bootstrap filter for the states and the parameters together, with a perturbation in each row."""
        plain = self._estimators.typical_schedule()
        model = ParametricModel(self._estimators.family, plain, self._estimators.typical)
        schedule = model.schedule("filter")
        layout = model.layout.extended(dict.fromkeys([_PARAMETERS, _PERTURBATION_STD], self._scales.shape))
        start = drawing_the_start(schedule)

        def perturb(transition: Component, x: States, inputs: Inputs, rng: Any, is_first: bool = False) -> Any:
            is_moved = 1.0 * (is_first | ~self._perturbations.is_initial)
            noise = is_moved * x[_PERTURBATION_STD] * rng.standard_normal(x[_PARAMETERS].shape)
            return {**only(model.layout.shapes, x), _PARAMETERS: x[_PARAMETERS] + noise}

        def begin(component: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Array]:
            perturbed = perturb(component, x, inputs, rng, is_first=True)
            draw_start = self._per_particle(start, layout).operation
            return perturbed | draw_start(component, States(perturbed, len(x)), inputs, rng)

        later = Steps.at_rows(model.timeline, np.diff(model.timeline.series, prepend=-1) == 0, 0)
        parts = [
            dataclasses.replace(start, operation=begin, layout=layout, derived=True),
            Part(model.transition, perturb, later, layout, "move", derived=True),
            *(self._per_particle(part, layout) for part in schedule.parts if part.role != "start"),
        ]
        engine = "auto" if self._estimators.reason is None else "numpy"
        prepared = PreparedModel(plain, engine, self._options.n_particles)
        backend = prepared.backend(FeynmanKac(schedule.revise(parts, layout)))
        if backend.reason is not None:
            self._require_arrays(backend, prepared)
        return backend

    def _per_particle(self, part: Part, layout: Layout) -> Part:
        """Return a part that reads each particle's own parameters.

        In a trace, they look like plain numbers to `build`. On the NumPy engine, they are arrays.
        """

        def call(component: Component, x: States, inputs: Inputs, rng: Any) -> Any:
            values = self._bounds.transform([x[_PARAMETERS][:, k] for k in range(len(self._scales))])[0]

            def read(key: Key) -> Any:
                if key[0] != PARAMETER:
                    return inputs.read(key)
                value = values[key[1]]
                if isinstance(value, Symbol):
                    return Symbol(value.graph, pack([value.terms.item()], ()), value.dtype, None)
                return value

            own = inputs.reading_by(read)
            own.is_repeated = False  # Each pass calls the part once for each step, in order.
            return part.operation(component, only(part.layout.shapes, x), own, rng)

        return dataclasses.replace(part, operation=call, layout=layout, derived=True)

    def _require_arrays(self, backend: Backend, prepared: PreparedModel) -> None:
        """Raise `ModelError` unless `build` and every part work on arrays of parameters, particle by particle."""
        family = self._estimators.family
        arrays = {name: np.array([value] * 3) for name, value in family.space.unflatten(family.reference).items()}
        states = prepared.trial.extended(backend.schedule.layout).states
        states[_PARAMETERS] = states[_PARAMETERS] + self._bounds.unconstrain(family.reference)
        try:
            if np.ndim(family.built(arrays).t0):
                raise ModelError("t0 must be the same for all particles.")
            for part in backend.schedule.parts:
                if any(_mixes_parameters(part, member, states) for member in trial_steps(part)):
                    raise ModelError("A sum, a mean or an index over parameters runs across the particles.")
        except InvalidValueError:
            return
        except StatefulError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            raise ModelError(
                "method='if2' gives each particle its own parameters, so build and the model must take arrays of "
                "them: write np.sqrt for math.sqrt, and np.where for a branch. Or use pmmh, or method='mcem'. "
                f"With arrays: {error}"
            ) from error


def _mixes_parameters(part: Part, member: int, states: dict[str, np.ndarray]) -> bool:
    """Return whether one particle's results depend on the other particles' parameters."""
    parameters = states[_PARAMETERS]
    n_particles, n_parameters = parameters.shape
    watched = n_particles // 2
    is_other = (np.arange(n_particles) != watched)[:, None]

    def results(nudge: np.ndarray | float) -> np.ndarray:
        found = part.run(member, states | {_PARAMETERS: parameters + nudge}, np.random.default_rng(0))
        outputs = [values[watched] for name, values in found.items() if name != _PARAMETERS]
        return np.concatenate(outputs, axis=None, dtype=float)

    with np.errstate(all="ignore"):
        before = results(0.0)
        axes = np.eye(n_parameters)
        # The nudges are too small to alter any draws.
        for nudge in np.vstack([axes, -axes]) * 1e-7 * np.maximum(np.abs(parameters[0]), 1):
            by_others, by_all = (
                np.nan_to_num(np.abs(results(one) / before - 1)).max() for one in (nudge * is_other, nudge)
            )
            if by_others > 0.01 * by_all + 1e-12:  # A solver that shares its step length couples them far less.
                return True
    return False
