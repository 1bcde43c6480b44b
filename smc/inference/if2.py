"""Iterated filtering, IF2 (Ionides, Nguyen, Atchadé, Stoev and King, 2015).

Each particle carries parameters of its own. They are perturbed at every row, and by less in each pass over the data.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from smc import resampling, weights
from smc.engine.backend import Backend
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.errors import InvalidValueError, ModelError, ZeroLikelihoodError
from smc.inference.family import ParametricModel
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.priors import Bounds
from smc.particle.options import Options
from smc.schedule.steps import Key, Steps
from smc.ssm.bound import Component
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.start import drawing_the_start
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
_N_SPREAD_CHECKS = 4  # The spread is measured at several rows, since any one may be an outlier that few particles fit.


class IteratedFilter:
    """A search by IF2, whose estimate is the mean of the population over the last tenth of the passes.

    Each parameter's scale is only a guess, so it shrinks if the data hold the population much tighter than the
    perturbations spread it.
    """

    n_iterations = 100

    def __init__(
        self, likelihood: Likelihood, bounds: Bounds, scales: np.ndarray, options: Options, n_iterations: int
    ) -> None:
        self._estimators = likelihood._estimators
        self._bounds = bounds
        self._scales = scales
        self._options = options
        self.n_iterations = n_iterations
        self._backend()  # Refuse an unsuitable model before any search starts.

    def __call__(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Search from `z`. Return the start and each pass's mean, with the estimate in place of the last."""
        backend = self._backend()
        columns = backend.schedule.layout.columns
        own = columns[_PARAMETERS]
        n_rows = len(backend.schedule.timeline)
        run = Run.start(backend, self._options.n_particles, 0, self._options.settings(None))
        population = np.tile(z[:, None], self._options.n_particles)
        scales = self._scales
        track = [z]
        for perturbation in np.geomspace(_FIRST_PERTURBATION, _LAST_PERTURBATION, self.n_iterations):
            run.restart(storable_key(rng))
            run.cloud.current[own] = population
            run.cloud.current[columns[_PERTURBATION_STD]] = perturbation * scales[:, None] / math.sqrt(n_rows)
            widest = np.zeros(len(z))
            try:
                while run.n_done < n_rows:
                    run.advance(math.ceil(n_rows / _N_SPREAD_CHECKS))
                    widest = np.maximum(widest, weights.moments(run.cloud.latest[own].T, run.cloud.weights())[1])
            except ZeroLikelihoodError:  # The next pass perturbs the same population afresh.
                track.append(track[-1])
                continue
            population = run.cloud.latest[own][:, resampling.systematic(run.cloud.weights(), rng=rng)]
            track.append(population.mean(axis=1))
            growth = _LAST_VARIANCE_RATIO * perturbation / _LAST_PERTURBATION * (widest / (perturbation * scales)) ** 2
            scales = np.minimum(scales * np.clip(growth, 0.5, 1.2), self._scales)
        return np.array([*track[:-1], np.mean(track[-1 - self.n_iterations // 10 :], axis=0)])

    def _backend(self) -> Backend:
        """Return the bootstrap filter for the states and the parameters together, with a perturbation in each row."""
        plain = self._estimators.typical_schedule()
        model = ParametricModel(self._estimators.family, plain, self._estimators.typical)
        schedule = model.schedule("filter")
        layout = model.layout.extended(dict.fromkeys([_PARAMETERS, _PERTURBATION_STD], self._scales.shape))
        start = drawing_the_start(schedule)

        def perturb(transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Array]:
            noise = x[_PERTURBATION_STD] * rng.standard_normal(x[_PARAMETERS].shape)
            return {**only(model.layout.shapes, x), _PARAMETERS: x[_PARAMETERS] + noise}

        def begin(component: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Array]:
            perturbed = perturb(component, x, inputs, rng)
            draw_start = self._per_particle(start, layout).operation
            return perturbed | draw_start(component, States(perturbed, len(x)), inputs, rng)

        later = Steps.at_rows(model.timeline, np.arange(len(model.timeline)) > 0, 0)
        parts = [
            dataclasses.replace(start, operation=begin, layout=layout, derived=True),
            Part(model.transition, perturb, later, layout, "move", derived=True),
            *(self._per_particle(part, layout) for part in schedule.parts),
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
