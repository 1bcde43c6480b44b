"""Monte Carlo EM: draw smoothed paths, find the parameters under which they are most likely, and repeat."""

from __future__ import annotations

import functools
import math

import numpy as np

from smc.errors import ModelError, ZeroLikelihoodError
from smc.inference.iterating import IterativeSearch, SearchState
from smc.inference.likelihood import storable_key
from smc.inference.objective import Objective
from smc.inference.optimisation import minimise
from smc.inference.paths import PathSampler, path_density
from smc.inference.reusable import Reusable
from smc.memory import require_memory
from smc.particle.options import Options
from smc.ssm.factors import NoDensityError

_N_PATHS = 256
_N_BACKWARD_STEPS = 4


class MonteCarloEM(IterativeSearch):
    """A search by EM."""

    name = "Monte Carlo EM"
    share = 0.25
    n_iterations = 200

    def __init__(self, objective: Objective, n_iterations: int | None, options: Options) -> None:
        super().__init__(objective, n_iterations)
        self._likelihood = likelihood = objective.likelihood
        self._bounds = objective.bounds
        family, model = likelihood._family, likelihood._schedule.model
        size = 8 * likelihood._n_rows * (len(model.layout.labels) + 2) * (options.n_particles + _N_PATHS)
        require_memory(size, f"The history of {options.n_particles:,} particles", "Use fewer, or method='if2'.")
        try:
            self._sampler = Reusable(family, "filter", functools.partial(PathSampler, options, True), options.engine)
            self._density = path_density(family, options.engine)
        except NoDensityError as error:
            raise ModelError(
                f"method='mcem' needs a density for the path, and {model.transition.name} has none: "
                f"{error.reason}. Use method='if2'."
            ) from error

    def step(self, state: SearchState) -> np.ndarray:
        z, scales = state.track[state.n_done], self.objective.scales / math.sqrt(self._likelihood._n_rows)
        paths = self._sampler.at(self._bounds.constrain(z))(storable_key(state.rng), _N_PATHS, _N_BACKWARD_STEPS)
        return minimise(functools.partial(self._loss, paths), z, scales, gtol=1e-3)

    def _loss(self, paths: np.ndarray, z: np.ndarray) -> float:
        values = self._bounds.constrain(z)
        try:
            return -self._density.at(values)(paths).mean() if self._bounds.contains(values) else math.inf
        except (ZeroLikelihoodError, ModelError, OverflowError) as error:
            self._likelihood._reject(error, values)
            return math.inf
