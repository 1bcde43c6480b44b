"""Metropolis-Hastings on a model's parameters: with the Kalman likelihood, or with a particle estimate of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from smc.errors import DegeneracyWarning, warn
from smc.inference import tuning
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.pilot import Survey, first_fit
from smc.inference.priors import Prior
from smc.inference.problem import Problem, count_or_auto
from smc.inference.proposals import Jumps
from smc.io.files import FilePath
from smc.mcmc.runner import Chain, Options, Start, check_options
from smc.particle import running
from smc.results.parameters import ModelPosterior
from smc.ssm.components import Proposal
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded

_NOISY = 3.0  # a deviation of the log-likelihood at which chains stick


@recorded
def kalman_mcmc(
    build: Callable[..., StateSpaceModel],
    prior: Mapping[str, Any],
    data: Any,
    *,
    start: Start | None = None,
    n_paths: int | None = None,
    checkpoint: FilePath | None = None,
    **options: Unpack[Options],
) -> ModelPosterior:
    """The posterior of a linear-Gaussian model's parameters, by adaptive Metropolis on the exact likelihood.

    Parameters
    ----------
    build : function
        Takes the parameters by name, and returns the model.
    prior : mapping
        From each parameter's name to a continuous distribution, on the scale that `build` takes.
    data : DataFrame, Series, array, or a list of frames
    start : mapping, or a list with one for each chain, optional
        By default the chains start apart, around the posterior, which a short survey finds.
    n_paths : int, optional
        Draw about this many paths of the states, each under its own parameters. They make the result's `states`.
    checkpoint : path, optional
        A file that is saved every few seconds. If it exists, the run goes on from it, exactly.
    **options
        `n_draws`, `n_warmup`, `thin`, `n_chains`, `n_jobs`, `progress` and `rng`. See `smc.mcmc`.

    Warns
    -----
    ConvergenceWarning
        If the chains have not converged.

    Examples
    --------
    >>> def level(drift, noise):
    ...     return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume")
    >>> prior = {"drift": smc.HalfNormal(100), "noise": smc.HalfNormal(300)}
    >>> posterior = smc.kalman_mcmc(level, prior, smc.datasets.load("nile"), n_draws=1000, rng=0)
    >>> posterior.draws.mean().round(-1).tolist()
    [40.0, 120.0]
    """
    check_options(options)
    problem = Problem("Kalman MCMC", build, prior, data, None, options.get("rng"))
    return _sample(problem, None, start, n_paths, checkpoint, options)


@recorded
def pmmh(
    build: Callable[..., StateSpaceModel],
    prior: Mapping[str, Any],
    data: Any,
    *,
    n_particles: int | str = "auto",
    method: str = "bootstrap",
    proposal: Proposal | None = None,
    linear_states: Sequence[str] | None = None,
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    engine: str = "auto",
    start: Start | None = None,
    n_paths: int | None = None,
    checkpoint: FilePath | None = None,
    **options: Unpack[Options],
) -> ModelPosterior:
    """The posterior of any model's parameters, by particle marginal Metropolis-Hastings.

    It is exact for any count of particles, though too few make the chains stick. See `kalman_mcmc` for the
    arguments that it shares, and `particle_filter` for those that choose the filter.

    Parameters
    ----------
    n_particles : int or "auto"
        "auto" aims at a log-likelihood whose deviation is 1.2 at the posterior's centre. The result reports both.

    References
    ----------
    Andrieu, Doucet and Holenstein (2010), Particle Markov chain Monte Carlo methods.

    Examples
    --------
    >>> def level(drift, noise):
    ...     start = {"level": smc.Normal(1100, 200)}
    ...     return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume", initial=start)
    >>> prior = {"drift": smc.HalfNormal(100), "noise": smc.HalfNormal(300)}
    >>> smc.pmmh(level, prior, smc.datasets.load("nile"), rng=0).draws.mean().round(-1).tolist()
    [40.0, 120.0]
    """
    n = count_or_auto(n_particles)
    if method == "rao_blackwell" and n_paths is not None:
        raise ValueError("Paths need particles for every state. Leave out n_paths, or use another method.")
    filtering = running.Options(
        n or tuning.FIRST, method, resampling, ess_threshold, engine, None, proposal, linear_states
    )
    check_options(options)
    problem = Problem("PMMH", build, prior, data, filtering, options.get("rng"))
    problem.settings["n_particles"] = n_particles
    return _sample(problem, n, start, n_paths, checkpoint, options)


def _sample(
    problem: Problem, n: int | None, start: Start | None, n_paths: Any, checkpoint: FilePath | None, options: Any
) -> ModelPosterior:
    prior, likelihood, n_paths = problem.prior, problem.likelihood, problem.count_paths(n_paths)

    def make(found: Survey, given: np.ndarray | None, n_warmup: int, rng: np.random.Generator) -> Chain:
        return _Metropolis(prior, likelihood, found, given, n_warmup, rng)

    posterior, found, _ = problem.run_chains(make, n, start, checkpoint, options, ("log_likelihood", "key"))
    draws, keys = posterior.draws.to_numpy(), posterior._extras.pop("key")
    chosen = np.linspace(0, len(draws) - 1, n_paths).round().astype(int)
    paths = [likelihood.path(draws[k], found.n_particles, int(keys[k]), problem.rng) for k in chosen]
    if likelihood.is_exact:
        return problem.result(posterior, paths)
    if n is not None and found.log_likelihood_std > _NOISY and not posterior.converged:
        noise = f"With {n:,} particles the log-likelihood has a deviation of {found.log_likelihood_std:.3g}"
        warn(f"{noise}, so the chains stick. Use n_particles='auto'.", DegeneracyWarning)
    return problem.result(posterior, paths, n_particles=found.n_particles, log_likelihood_std=found.log_likelihood_std)


class _Metropolis(Chain):
    """The likelihood of the present point is kept, never estimated again: that is what makes PMMH exact.

    Warm-up learns the proposal's centre and covariance from the later half of its path, and at its end keeps
    independent proposals only as far as they were accepted.
    """

    stored = ("z", "values", "key", "score", "density", "centre", "cov", "share", "path", "counts", "n_steps")

    def __init__(
        self, prior: Prior, likelihood: Likelihood, found: Survey, given: Any, n_warmup: int, rng: np.random.Generator
    ) -> None:
        self._prior, self._likelihood, self._found, self._n_warmup = prior, likelihood, found, n_warmup
        self.z, self.key, self.score = first_fit(prior, likelihood, found, given, found.n_particles, rng)
        self.values, log_prior = prior(self.z)
        self.density = float(log_prior) + self.score
        self.centre, self.cov, self.share = found.z.mean(axis=0), found.cov, 0.3
        self.path, self.n_steps = np.zeros((n_warmup, len(self.z))), 0
        self.counts = np.zeros((2, 2))  # for the walk and for independent draws: those proposed, and those accepted
        self._jumps: Jumps | None = None

    def step(self, rng: np.random.Generator) -> None:
        self._jumps = self._jumps or Jumps(self.centre, self.cov, self.share)
        z, log_ratio, independent = self._jumps(self.z, rng)
        (values, log_prior), key = self._prior(z), storable_key(rng)
        score = self._likelihood(values, self._found.n_particles, key) if log_prior > -math.inf else -math.inf
        density = float(log_prior) + score
        self.counts[int(independent), 0] += 1
        if self.density - rng.standard_exponential() < density + log_ratio:
            self.z, self.values, self.key, self.score, self.density = z, values, key, score, density
            self.counts[int(independent), 1] += 1
        self.n_steps += 1
        if self.n_steps <= self._n_warmup:
            self._adapt()

    def _adapt(self) -> None:
        self.path[self.n_steps - 1] = self.z
        if self.n_steps == self._n_warmup:
            walked, drawn = (self.counts[:, 1] + 1) / (self.counts[:, 0] + 2)
            self.share, self.counts = 0.7 if drawn > 0.25 * walked else 0.1, np.zeros((2, 2))
        elif self.n_steps % max(self._n_warmup // 20, 25):
            return
        recent, d = self.path[self.n_steps // 2 : self.n_steps], len(self.z)
        n_moves = np.count_nonzero(np.any(np.diff(recent, axis=0), axis=1))
        # The survey counts as some moves, so that a chain which has stuck for a while does not shrink its steps.
        trust, offsets = n_moves / (n_moves + 10 * d + d * d), recent - recent.mean(axis=0)
        self.centre = trust * recent.mean(axis=0) + (1 - trust) * self._found.z.mean(axis=0)
        self.cov, self._jumps = trust * offsets.T @ offsets / len(recent) + (1 - trust) * self._found.cov, None

    def position(self) -> np.ndarray:
        return np.array([*self.values, self.score, self.key])

    def statistics(self) -> dict[str, float]:
        proposed, accepted = self.counts.sum(axis=0)
        return {"acceptance_rate": accepted / max(proposed, 1)}
