"""Metropolis-Hastings on a model's parameters: with the Kalman likelihood, or with a particle estimate of it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from smc.inference.likelihood import Likelihood, storable_key
from smc.inference.pilot import PilotRun, first_fit
from smc.inference.priors import Prior
from smc.inference.problem import Problem
from smc.inference.proposals import Jumps
from smc.io.files import FilePath
from smc.mcmc.runner import Chain, Options, Start
from smc.results.posterior import Posterior


def sample_by_metropolis(
    problem: Problem,
    n_particles: int | None,
    start: Start | None,
    n_paths: int | None,
    checkpoint: FilePath | None,
    options: Options,
) -> tuple[Posterior, list[np.ndarray], PilotRun]:
    """Run the chains. Returns their draws, some paths of the states, and what the pilot run found."""
    prior, likelihood, n_paths = problem.prior, problem.likelihood, problem.count_paths(n_paths)

    def make(pilot: PilotRun, given: np.ndarray | None, n_warmup: int, rng: np.random.Generator) -> Chain:
        return Metropolis(prior, likelihood, pilot, given, n_warmup, rng)

    posterior, pilot, _ = problem.run_chains(make, n_particles, start, checkpoint, options, ("log_likelihood", "key"))
    draws, keys = posterior.draws.to_numpy(), posterior._extras.pop("key")
    chosen = np.linspace(0, len(draws) - 1, n_paths).round().astype(int)
    return posterior, [likelihood._path(draws[k], pilot.n_particles, int(keys[k]), problem.rng) for k in chosen], pilot


class Metropolis(Chain):
    """The likelihood of the present point is kept, never estimated again: that is what makes PMMH exact.

    Warm-up learns the proposal's centre and covariance from the later half of its path, and at its end keeps
    independent proposals only as far as they were accepted.
    """

    stored = ("z", "values", "key", "score", "density", "centre", "cov", "share", "path", "counts", "n_steps")

    def __init__(
        self, prior: Prior, likelihood: Likelihood, found: PilotRun, given: Any, n_warmup: int, rng: np.random.Generator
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
        """Propose z', and accept it with probability min(1, p(y | z') p(z') q(z | z') / (p(y | z) p(z) q(z' | z)))."""
        self._jumps = self._jumps or Jumps(self.centre, self.cov, self.share)
        z, log_proposal_ratio, is_independent = self._jumps(self.z, rng)
        values, log_prior = self._prior(z)
        key = storable_key(rng)
        log_likelihood = -math.inf
        if log_prior > -math.inf:
            log_likelihood = self._likelihood._total(values, self._found.n_particles, key)
        log_posterior = float(log_prior) + log_likelihood
        log_uniform = -rng.standard_exponential()
        self.counts[int(is_independent), 0] += 1
        if self.density + log_uniform < log_posterior + log_proposal_ratio:
            self.z, self.values, self.key = z, values, key
            self.score, self.density = log_likelihood, log_posterior
            self.counts[int(is_independent), 1] += 1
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
