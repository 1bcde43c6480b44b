"""IF2: each particle carries parameters of its own, which are shaken at every row, and less in each pass."""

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
from smc.inference.family import ParametricModel, start_part
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.priors import Bounds
from smc.particle.running import Options
from smc.schedule.steps import Key, Steps
from smc.ssm.bound import Component
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.statefulness import StatefulError
from smc.ssm.trial_steps import trial_steps
from smc.ssm.views import States, only
from smc.tracing.graph import PARAMETER
from smc.tracing.symbol import Symbol, pack

_OWN, _SHAKE = "parameters of the particle", "size of the shake"
# The deviation that the first pass and the last add in all, over all the rows, in units of each parameter's scale.
_FIRST_SHAKE, _LAST_SHAKE = 0.7, 0.03
# The most that the last pass may add to a variance, over that of the swarm. With more, it forgets the early rows.
_LAST_RENEWAL, _LOOKS = 1.0, 4


class IteratedFilter:
    """The estimate is the mean of the swarm over the last tenth of the passes.

    A scale is only a guess, so that of a parameter shrinks if the data hold its swarm much tighter than its shake.
    """

    n_iterations = 100

    def __init__(
        self, likelihood: Likelihood, bounds: Bounds, scales: np.ndarray, options: Options, n_iterations: int
    ) -> None:
        self._passes, self._bounds, self._scales = likelihood._estimators, bounds, scales
        self._options, self.n_iterations = options, n_iterations
        self._backend()

    def __call__(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        backend, n = self._backend(), self._options.n_particles
        columns, n_rows = backend.schedule.layout.columns, len(backend.schedule.timeline)
        own, scales = columns[_OWN], self._scales
        run = Run.start(backend, n, 0, self._options.settings(None))
        swarm, track = np.tile(z[:, None], n), [z]
        for shake in np.geomspace(_FIRST_SHAKE, _LAST_SHAKE, self.n_iterations):
            run.restart(storable_key(rng))
            run.cloud.current[own], run.cloud.current[columns[_SHAKE]] = (
                swarm,
                shake * scales[:, None] / math.sqrt(n_rows),
            )
            widest = np.zeros(len(z))  # over a few rows, since any one may be an outlier that leaves few particles
            try:
                while run.n_done < n_rows:
                    run.advance(-(-n_rows // _LOOKS))
                    widest = np.maximum(widest, weights.moments(run.cloud.latest[own].T, run.cloud.weights())[1])
            except ZeroLikelihoodError:  # the next pass shakes the same swarm anew
                track.append(track[-1])
                continue
            swarm = run.cloud.latest[own][:, resampling.systematic(run.cloud.weights(), rng=rng)]
            track.append(swarm.mean(axis=1))
            room = _LAST_RENEWAL * shake / _LAST_SHAKE * (widest / (shake * scales)) ** 2
            scales = np.minimum(scales * np.clip(room, 0.5, 1.2), self._scales)
        return np.array([*track[:-1], np.mean(track[-1 - self.n_iterations // 10 :], axis=0)])

    def _backend(self) -> Backend:
        plain = self._passes.typical_schedule()
        model = ParametricModel(self._passes.family, plain, self._passes.typical)
        schedule = model.schedule("filter")
        layout, start = model.layout.extended(dict.fromkeys([_OWN, _SHAKE], self._scales.shape)), start_part(schedule)

        def shake(transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
            noise = x[_SHAKE] * rng.standard_normal(x[_OWN].shape)
            return {**only(model.layout.shapes, x), _OWN: x[_OWN] + noise}

        def begin(component: Component, x: States, inputs: Inputs, rng: Any) -> Any:
            shaken = shake(component, x, inputs, rng)
            return shaken | self._with_own(start, layout).operation(component, States(shaken, len(x)), inputs, rng)

        later = Steps.at_rows(model.timeline, np.arange(len(model.timeline)) > 0, 0)
        parts = [
            dataclasses.replace(start, operation=begin, layout=layout, derived=True),
            Part(model.transition, shake, later, layout, "move", derived=True),
            *(self._with_own(part, layout) for part in schedule.parts),
        ]
        engine = "auto" if self._passes.reason is None else "numpy"
        prepared = PreparedModel(plain, engine, self._options.n_particles)
        backend = prepared.backend(FeynmanKac(schedule.revise(parts, layout)))
        if backend.reason is not None:
            self._require_arrays(backend, prepared)
        return backend

    def _with_own(self, part: Part, layout: Layout) -> Part:
        """To `build`, each particle's traced parameters look like plain numbers. Real ones are arrays."""

        def call(component: Component, x: States, inputs: Inputs, rng: Any) -> Any:
            values = self._bounds.natural([x[_OWN][:, k] for k in range(len(self._scales))])[0]

            def read(key: Key) -> Any:
                if key[0] != PARAMETER:
                    return inputs.read(key)
                one = values[key[1]]
                return (
                    Symbol(one.graph, pack([one.terms.item()], ()), one.dtype, None) if isinstance(one, Symbol) else one
                )

            own = inputs.reading_by(read)
            own.is_repeated = False  # each pass calls it once a step, in order
            return part.operation(component, only(part.layout.shapes, x), own, rng)

        return dataclasses.replace(part, operation=call, layout=layout, derived=True)

    def _require_arrays(self, backend: Backend, prepared: PreparedModel) -> None:
        """Try each part on real arrays of parameters."""
        family = self._passes.family
        arrays = {name: np.array([value] * 3) for name, value in family.space.unflatten(family.reference).items()}
        states = prepared.trial.extended(backend.schedule.layout).states
        states[_OWN] = states[_OWN] + self._bounds.free(family.reference)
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
    """Whether one particle's results follow the others' parameters. The nudge is too small to alter any draws."""
    n, d = states[_OWN].shape
    others = (np.arange(n) != n // 2)[:, None]

    def results(nudge: Any) -> np.ndarray:
        found = part.run(member, states | {_OWN: states[_OWN] + nudge}, np.random.default_rng(0))
        return np.concatenate(
            [values[n // 2] for name, values in found.items() if name != _OWN], axis=None, dtype=float
        )

    with np.errstate(all="ignore"):
        before = results(0.0)
        for nudge in np.vstack([np.eye(d), -np.eye(d)]) * 1e-7 * np.maximum(np.abs(states[_OWN][0]), 1):
            by_others, by_all = (
                np.nan_to_num(np.abs(results(one) / before - 1)).max() for one in (nudge * others, nudge)
            )
            if by_others > 0.01 * by_all + 1e-12:  # a solver that shares its step length couples them far less
                return True
    return False
