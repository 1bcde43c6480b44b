"""Metropolis-Hastings on a model's parameters: with an exact likelihood, or with a particle estimate of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from smc.errors import ConvergenceWarning, warn
from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.nuts import NoUTurn
from smc.inference.objective import Objective
from smc.inference.pilot import PilotRun, find_start
from smc.inference.priors import Prior
from smc.inference.problem import Problem
from smc.inference.proposals import MixtureProposal
from smc.inference.surrogate import SurrogateProposal
from smc.io.files import FilePath
from smc.mcmc.runner import Chain, Options, Start
from smc.particle.options import TWISTED
from smc.results.posterior import Posterior

_FEWEST_FOR_GRADIENT = 6  # parameters
_MOST_DIVERGENT = 0.005


def sample_by_metropolis(
    problem: Problem,
    n_particles: int | None,
    start: Start | None,
    n_paths: int | None,
    checkpoint: FilePath | None,
    options: Options,
) -> tuple[Posterior, list[np.ndarray], PilotRun]:
    """Run the chains. Return their draws, some paths of the states, and what the pilot run found."""
    prior, likelihood = problem.prior, problem.likelihood
    n_paths = problem.count_paths(n_paths)

    def make(pilot: PilotRun, given: np.ndarray | None, n_warmup: int, rng: np.random.Generator) -> Chain:
        kind: Callable[..., Chain] = SurrogateMetropolis if likelihood.method == TWISTED else Metropolis
        kind = NoUTurn if _gradient_pays(problem, pilot) else kind
        return kind(prior, likelihood, pilot, given, n_warmup, rng)

    posterior, pilot, _ = problem.run_chains(make, n_particles, start, checkpoint, options, ("log_likelihood", "key"))
    if (rate := np.mean(posterior.statistics.get("divergence_rate", 0.0))) > _MOST_DIVERGENT:
        warn(
            f"{rate:.1%} of the trajectories diverged, so the chains may have missed a narrow part of the posterior. "
            "Let build take parameters that depend less on each other, or tighten the priors.",
            ConvergenceWarning,
        )
    draws = posterior.draws.to_numpy()
    keys = posterior._extras.pop("key")
    chosen = np.linspace(0, len(draws) - 1, n_paths).round().astype(int)
    return posterior, [likelihood._path(draws[k], pilot.n_particles, int(keys[k]), problem.rng) for k in chosen], pilot


def _gradient_pays(problem: Problem, pilot: PilotRun) -> bool:
    """Return whether to use the no-U-turn sampler. A checkpoint goes on with the sampler that began it."""
    if problem.file is not None and problem.file.stored:
        return "chain.step_length" in problem.file.section("chain 0")
    if not problem.likelihood._is_exact or len(pilot.cov) < _FEWEST_FOR_GRADIENT:
        return False
    return Objective(problem.likelihood, problem.prior.bounds, np.ones(len(pilot.cov))).has_gradient(
        pilot.z.mean(axis=0)
    )


class Metropolis(Chain):
    """An adaptive Metropolis-Hastings chain.

    The likelihood of the present point is kept, never estimated again: that is what makes PMMH exact. Warm-up learns
    the proposal's centre and covariance from the later half of its path. At its end, independent proposals become
    common if they were often accepted, and rare if not.

    Attributes
    ----------
    z, values, key
        The present point, unconstrained and as `build` takes it, and the key of its filter's random numbers.
    score, density : float
        Its log-likelihood, and its unnormalised log-posterior.
    centre, cov, share
        The arguments of the `MixtureProposal`.
    path : array of shape (n_warmup, parameters)
        The points z of the warm-up.
    counts : array of shape (2, 2)
        For the random walk and then for independent draws, how many were proposed and how many accepted.
    """

    stored: tuple[str, ...] = (
        "z",
        "values",
        "key",
        "score",
        "density",
        "centre",
        "cov",
        "share",
        "path",
        "counts",
        "n_steps",
    )

    def __init__(
        self,
        prior: Prior,
        likelihood: Likelihood,
        pilot: PilotRun,
        given: np.ndarray | None,
        n_warmup: int,
        rng: np.random.Generator,
    ) -> None:
        self._prior = prior
        self._likelihood = likelihood
        self._pilot = pilot
        self._n_warmup = n_warmup
        self.z, self.key, self.score = find_start(prior, likelihood, pilot, given, rng)
        self.values, log_prior = prior(self.z)
        self.density = float(log_prior) + self.score
        self.centre, self.cov = pilot.z.mean(axis=0), pilot.cov
        self.share = 0.3
        self.path = np.zeros((n_warmup, len(self.z)))
        self.n_steps = 0
        self.counts = np.zeros((2, 2))
        self._proposal: MixtureProposal | None = None

    def step(self, rng: np.random.Generator) -> None:
        """Propose z', and accept it with probability min(1, p(y | z') p(z') q(z | z') / (p(y | z) p(z) q(z' | z)))."""
        self._proposal = self._proposal or self._new_proposal()
        z, log_proposal_ratio, is_independent = self._proposal(self.z, rng)
        values, log_prior = self._prior(z)
        key = storable_key(rng)
        log_likelihood = -math.inf
        if log_prior > -math.inf:
            log_likelihood = self._likelihood._total(values, self._pilot.n_particles, key)
        log_posterior = float(log_prior) + log_likelihood
        log_uniform = -rng.standard_exponential()
        self.counts[int(is_independent), 0] += 1
        if self.density + log_uniform < log_posterior + log_proposal_ratio:
            self.z, self.values, self.key = z, values, key
            self.score, self.density = log_likelihood, log_posterior
            self.counts[int(is_independent), 1] += 1
        self.n_steps += 1
        if self.n_steps <= self._n_warmup:
            self._adapt(z, log_posterior)

    def _new_proposal(self) -> MixtureProposal:
        return MixtureProposal(self.centre, self.cov, self.share)

    def _adapt(self, proposed: np.ndarray, log_posterior: float) -> None:
        """Learn from a step of the warm-up, given the point that it proposed and the estimate there."""
        self.path[self.n_steps - 1] = self.z
        if self.n_steps == self._n_warmup:
            walk_rate, independent_rate = (self.counts[:, 1] + 1) / (self.counts[:, 0] + 2)
            self.share = 0.7 if independent_rate > 0.25 * walk_rate else 0.1
            self.counts = np.zeros((2, 2))
        elif self.n_steps % max(self._n_warmup // 20, 25):
            return
        recent = self.path[self.n_steps // 2 : self.n_steps]
        n_moves = np.count_nonzero(np.any(np.diff(recent, axis=0), axis=1))
        # The pilot run counts as some moves, so that a chain which has stuck for a while does not shrink its steps.
        trust = n_moves / (n_moves + 10 * len(self.z) + len(self.z) ** 2)
        offsets = recent - recent.mean(axis=0)
        self.centre = trust * recent.mean(axis=0) + (1 - trust) * self._pilot.z.mean(axis=0)
        self.cov = trust * offsets.T @ offsets / len(recent) + (1 - trust) * self._pilot.cov
        self._proposal = None

    def position(self) -> np.ndarray:
        return np.array([*self.values, self.score, self.key])

    def statistics(self) -> dict[str, float]:
        proposed, accepted = self.counts.sum(axis=0)
        return {"acceptance_rate": accepted / max(proposed, 1)}


class SurrogateMetropolis(Metropolis):
    """A chain for a likelihood that is costly but precise. After warm-up, it draws from a fit to what it has seen.

    Attributes
    ----------
    tried : array of shape (n_warmup, parameters + 1)
        Each point that the warm-up proposed, and then the estimate of its log-posterior.
    """

    stored = (*Metropolis.stored, "tried")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.tried = np.zeros((self._n_warmup, len(self.z) + 1))

    def _new_proposal(self) -> MixtureProposal:
        if self.n_steps < self._n_warmup:
            return super()._new_proposal()
        return SurrogateProposal(self.centre, self.cov, self.share, self.tried[:, :-1], self.tried[:, -1])

    def _adapt(self, proposed: np.ndarray, log_posterior: float) -> None:
        self.tried[self.n_steps - 1] = *proposed, log_posterior
        super()._adapt(proposed, log_posterior)
