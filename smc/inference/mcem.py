"""Monte Carlo EM: draw smoothed paths, find the parameters under which they are most likely, and repeat."""

from __future__ import annotations

import functools
import math

import numpy as np

from smc.errors import ModelError, ZeroLikelihoodError
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.optimisation import minimise
from smc.inference.paths import PathSampler, path_density
from smc.inference.priors import Bounds
from smc.inference.reusable import Reusable
from smc.memory import require_memory
from smc.particle.options import Options
from smc.ssm.factors import NoDensityError

_N_PATHS = 256
_N_BACKWARD_STEPS = 4


class MonteCarloEM:
    """A search by EM, whose estimate is the mean of the last quarter of the iterations, to average out their noise."""

    n_iterations = 200

    def __init__(
        self, likelihood: Likelihood, bounds: Bounds, scales: np.ndarray, options: Options, n_iterations: int
    ) -> None:
        self._likelihood = likelihood
        self._bounds = bounds
        self._scales = scales
        self.n_iterations = n_iterations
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

    def __call__(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Search from `z`. Return the start and each iterate, with the estimate in place of the last."""
        scales = self._scales / math.sqrt(self._likelihood._n_rows)
        track = [z]
        for _ in range(self.n_iterations):
            paths = self._sampler.at(self._bounds.constrain(track[-1]))(storable_key(rng), _N_PATHS, _N_BACKWARD_STEPS)
            track.append(minimise(functools.partial(self._loss, paths), track[-1], scales, gtol=1e-3))
        return np.array([*track[:-1], np.mean(track[-1 - self.n_iterations // 4 :], axis=0)])

    def _loss(self, paths: np.ndarray, z: np.ndarray) -> float:
        values = self._bounds.constrain(z)
        try:
            return -self._density.at(values)(paths).mean() if self._bounds.contains(values) else math.inf
        except ZeroLikelihoodError:
            return math.inf
        except ModelError as error:
            raise self._likelihood._family.explained(error, values) from None
