"""Particle Gibbs: a path given the parameters, by a conditional filter; then the parameters given the path."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Unpack

import numpy as np

from smc.errors import ModelError, ZeroLikelihoodError, check_count
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.paths import PathSampler, path_density
from smc.inference.pilot import PilotRun, find_start
from smc.inference.priors import Prior
from smc.inference.problem import Problem
from smc.inference.reusable import Reusable
from smc.io.files import FilePath
from smc.mcmc.random_walk import RandomWalk
from smc.mcmc.runner import Chain, Options, Start, check_options, starts_of
from smc.memory import require_memory
from smc.particle.options import Options as FilterOptions
from smc.results.parameters import ModelPosterior
from smc.ssm.factors import NoDensityError
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded
from smc.typing import Data

_STEPS_FOR_EACH_PARAMETER = 2


@recorded
def particle_gibbs(
    build: Callable[..., StateSpaceModel],
    prior: Mapping[str, Any],
    data: Data,
    *,
    n_particles: int = 100,
    update: Callable[..., Mapping[str, Any]] | None = None,
    backward_sampling: bool = True,
    engine: str = "auto",
    by: Hashable = None,
    start: Start | None = None,
    n_paths: int | None = None,
    checkpoint: FilePath | None = None,
    **options: Unpack[Options],
) -> ModelPosterior:
    """Sample the posterior of a model's parameters and path, by particle Gibbs.

    It is exact for any count of particles from 2 up, and needs few however long the series. But a parameter that the
    path pins down, such as the size of its noise, moves slowly: expect to need more draws than with `pmmh`. See
    `kalman_mcmc` for the shared arguments.

    Parameters
    ----------
    update : function, optional
        ``update(path, parameters, rng)`` returns all the parameters, drawn given the path, which is a frame like
        an estimate's `mean`. It must leave their distribution given the path and the data unchanged. By default,
        Metropolis steps do that, for which the start and the transition need densities.
    backward_sampling : bool
        Without it, the new path follows the genealogy, and its early part seldom changes. It needs the transition's
        density.

    References
    ----------
    Andrieu, Doucet and Holenstein (2010), Particle Markov chain Monte Carlo methods; and Whiteley's comment on it.
    """
    n_particles = check_count("n_particles", n_particles)
    n_draws = check_options(options).n_draws
    if n_particles < 2:
        raise ValueError("n_particles must be at least 2, as one of them is the path that is held.")
    if update is not None and not callable(update):
        raise ValueError(f"update must be a function of the path, the parameters and a generator; got {update!r:.60}.")
    filtering = FilterOptions(n_particles, engine=engine)
    problem = Problem("Particle Gibbs", build, prior, data, filtering, options.get("rng"), by)
    family, schedule = problem.family, problem.schedule
    n_paths = problem.count_paths(n_paths)
    n_chains = len(starts_of(problem.prior.space, start, options.get("n_chains")))
    stride = max(n_draws * n_chains // n_paths, 1) * options.get("thin", 1) if n_paths else 0
    problem.settings |= {
        "n_particles": n_particles,
        "update": update,
        "backward_sampling": backward_sampling,
        "stride": stride,
    }
    size = 8 * len(schedule.timeline) * (len(schedule.layout.labels) + 2) * n_particles
    require_memory(size, f"The history of {n_particles:,} particles", "Use fewer.")
    # The other particles' ancestors must be independent of the held one, as only multinomial draws are.
    conditional = FilterOptions(n_particles, "bootstrap", "multinomial", 1.0, engine)
    try:
        density = None if update else path_density(family, engine)
        sampler = Reusable(family, "filter", functools.partial(PathSampler, conditional, backward_sampling), engine)

        def make(pilot: PilotRun, given: np.ndarray | None, n_warmup: int, rng: np.random.Generator) -> Chain:
            z = find_start(problem.prior, problem.likelihood, pilot, given, rng)[0]
            return _Gibbs(
                problem.prior, problem.likelihood, sampler, density or update, z, pilot.cov, n_warmup, stride, rng
            )

        posterior, _, chains = problem.run_chains(make, None, start, checkpoint, options)
    except NoDensityError as error:
        raise ModelError(
            f"particle_gibbs needs a density for the path, and {schedule.model.transition.name} has none: "
            f"{error.reason}. Use pmmh; or pass an update of your own, with backward_sampling=False."
        ) from error
    n_kept = len(posterior.draws) // len(chains) * options.get("thin", 1) // (stride or 1)
    paths = [path for chain in chains for path in chain.state()["paths"][:n_kept]]
    return problem.result(posterior, paths, n_particles=n_particles)


class _Gibbs(Chain):
    """A particle Gibbs chain. `update` is the user's function, or else the path's density for Metropolis steps.

    `path` is the present path, and `paths` keeps every `stride`-th one after warm-up. `n_changed` sums, over the steps
    after warm-up, the share of the rows at which the path changed.
    """

    stored = ("z", "values", "path", "paths", "n_steps", "n_changed", "walk")

    def __init__(
        self,
        prior: Prior,
        likelihood: Likelihood,
        sampler: Reusable[PathSampler],
        update: Any,
        z: np.ndarray,
        cov: np.ndarray,
        n_warmup: int,
        stride: int,
        rng: np.random.Generator,
    ) -> None:
        self._prior = prior
        self._likelihood = likelihood
        self._sampler = sampler
        self._update = update
        self._n_warmup = n_warmup
        self._stride = stride
        self._n_walk_steps = _STEPS_FOR_EACH_PARAMETER * len(z)
        self.z, self.values = z, prior.bounds.constrain(z)
        self.n_steps = 0
        self.n_changed = 0.0
        self.walk = RandomWalk(z, n_warmup * self._n_walk_steps, scales=np.sqrt(np.diag(cov)))
        self.path = self._first_path(rng)
        self.paths: list[np.ndarray] = []

    def step(self, rng: np.random.Generator) -> None:
        try:
            path = self._sampler.at(self.values)(storable_key(rng), 1, 0, self.path)
        except ModelError as error:
            raise self._likelihood._family.explained(error, self.values) from None
        self.n_steps += 1
        self.n_changed += np.mean(np.any(path[1:] != self.path[1:], axis=1)) * (self.n_steps > self._n_warmup)
        self.path = path
        if isinstance(self._update, Reusable):
            log_density = self._log_density(self.z)
            for _ in range(self._n_walk_steps):
                self.z, log_density = self.walk.step(self._log_density, self.z, log_density, rng)
            self.values = self._prior.bounds.constrain(self.z)
        else:
            self.values = self._call_update(rng)
        if self._stride and self.n_steps > self._n_warmup and not (self.n_steps - self._n_warmup) % self._stride:
            self.paths = [*self.paths, path[1:, :, 0]]

    def position(self) -> np.ndarray:
        return self.values

    def statistics(self) -> dict[str, float]:
        rates = {"acceptance_rate": self.walk.acceptance_rate} if isinstance(self._update, Reusable) else {}
        return rates | {"path_update_rate": self.n_changed / max(self.n_steps - self._n_warmup, 1)}

    def _first_path(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a path from an unconditional filter, and try again if all its particles die."""
        for attempts_left in range(200, -1, -1):
            try:
                sampler = self._sampler.at(self.values)
                self._dtypes = sampler.dtypes
                return sampler(storable_key(rng), 1, 0)
            except ZeroLikelihoodError:
                if not attempts_left:
                    raise
        raise AssertionError

    def _log_density(self, z: np.ndarray) -> float:
        values, log_prior = self._prior(z)
        try:
            return float(log_prior + self._update.at(values)(self.path)[0]) if log_prior > -math.inf else -math.inf
        except (ZeroLikelihoodError, ModelError, OverflowError) as error:
            self._likelihood._reject(error, values)
            return -math.inf

    def _call_update(self, rng: np.random.Generator) -> np.ndarray:
        space = self._prior.space
        schedule = self._sampler.reference_schedule
        path = schedule.layout.frame(self.path[1:, :, 0].T, self._dtypes, schedule.index)
        drawn = self._update(path, space.unflatten(self.values), rng)
        if not isinstance(drawn, Mapping):
            raise ModelError(f"update must return a mapping of all the parameters, got {type(drawn).__name__}.")
        return self._prior.bounds.require(space.flatten(space.complete(drawn)), "Outside the prior's support, update")
