"""SMC²: the posterior of the parameters and the evidence, after each row in turn. With a Kalman likelihood, IBIS."""

from __future__ import annotations

import copy
import dataclasses
import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smc import resampling as schemes
from smc import weights
from smc.errors import ModelError, ZeroLikelihoodError, check_choice, check_count, warn
from smc.inference import tuning
from smc.inference.likelihood import EXACT, Likelihood
from smc.inference.population import Population, Totals
from smc.inference.priors import Prior
from smc.inference.problem import Problem, count_or_auto
from smc.io.files import FilePath
from smc.mcmc.runner import progress_bar, warn_unless_converged
from smc.mcmc.saving import RunFile, Stored
from smc.memory import require_memory
from smc.parallel import workers
from smc.particle.options import METHODS, refuse_twisted
from smc.particle.options import Options as FilterOptions
from smc.results.parameters import ModelPosterior
from smc.results.posterior import Posterior
from smc.ssm.components import Proposal
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded
from smc.typing import Data, Seed

_SUMMARIES = ("mean", "std", "q5", "q50", "q95")
_LEVELS = (0.05, 0.5, 0.95)
_MOST_STAGES = 1000  # One row may take this many stages of tempering.


@recorded
def smc2(
    build: Callable[..., StateSpaceModel],
    prior: Mapping[str, Any],
    data: Data,
    *,
    n_draws: int = 2000,
    n_chains: int = 4,
    n_particles: int | str = "auto",
    method: str = "bootstrap",
    proposal: Proposal | None = None,
    linear_states: Sequence[str] | None = None,
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    engine: str = "auto",
    by: Hashable = None,
    per_series: Sequence[str] = (),
    checkpoint: FilePath | None = None,
    n_jobs: int = 1,
    progress: bool | None = None,
    rng: Seed = None,
) -> ModelPosterior:
    """Estimate the posterior of a model's parameters after each row, and the evidence.

    See `pmmh` for the shared arguments.

    Parameters
    ----------
    n_draws : int
        The size of each population of parameters.
    n_chains : int
        How many independent populations to run. Their disagreement gives R-hat, and the error of the evidence.
    n_particles : int or "auto"
        "auto" begins with 100 in each filter. Whenever the log-likelihood's standard deviation passes 1.5, the
        population begins again with more.
    method : {"bootstrap", "guided", "auxiliary", "rao_blackwell", "kalman", "hmm"}
        The filter. With either of the last two, this is iterated batch importance sampling.

    Returns
    -------
    ModelPosterior
        It has equally weighted draws, `log_evidence` and its error, and the `history` of both by row. After Ctrl-C,
        all are conditional on the rows that had been reached.

    References
    ----------
    Chopin, Jacob and Papaspiliopoulos (2013), SMC²: an efficient algorithm for sequential analysis of state space
    models. Chopin (2002), A sequential particle filter method for static models.

    Examples
    --------
    >>> def level(drift, noise):
    ...     start = {"level": smc.Normal(1100, 200)}
    ...     return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume", initial=start)
    >>> prior = {"drift": smc.HalfNormal(100), "noise": smc.HalfNormal(300)}
    >>> posterior = smc.smc2(level, prior, smc.datasets.load("nile"), n_draws=1000, method="kalman", rng=0)
    >>> round(posterior.log_evidence, -1)
    -640.0
    """
    refuse_twisted(method, "SMC²")
    check_choice("method", method, [*METHODS, *EXACT])
    n_fixed = count_or_auto(n_particles)
    size = check_count("n_draws", n_draws)
    n_chains = check_count("n_chains", n_chains)
    if method in EXACT:
        n_fixed = 0
        problem = Problem("IBIS", build, prior, data, [method], rng, by, per_series)
    else:
        filtering = FilterOptions(
            n_fixed or tuning.FIRST, method, resampling, ess_threshold, engine, None, proposal, linear_states
        )
        problem = Problem("SMC²", build, prior, data, filtering, rng, by, per_series)
    problem.settings |= {"n_particles": n_particles, "n_draws": size, "n_chains": n_chains}
    n_rows = problem.likelihood._n_rows
    file = problem.open(checkpoint)
    require_memory(8 * (n_chains + 4) * size * n_rows, f"The likelihoods of {size:,} draws at each row", "Use pmmh.")
    runs = [
        _Run(problem.prior, problem.likelihood, size, n_fixed, np.random.default_rng(seed))
        for seed in problem.rng.integers(2**63, size=n_chains)
    ]
    if file is not None and file.stored:
        for place, run in enumerate(runs):
            file.restore(run, f"population {place}")
    try:
        _advance_all(runs, problem, file, n_jobs, progress)
    except KeyboardInterrupt:
        n_done = runs[0].population.row
        if not n_done:
            raise
        warn(f"Interrupted. The result is the posterior given the first {n_done:,} of {n_rows:,} rows.")
    finally:
        if file is not None:
            file.flush()
    problem.count_overflows(runs)
    return _result(problem, runs)


def _advance_all(runs: list[_Run], problem: Problem, file: RunFile | None, n_jobs: int, progress: bool | None) -> None:
    """Advance the runs in rounds, after each of which all stand at one row. A round takes a second, or else one row."""
    n_rows = problem.likelihood._n_rows
    size = 1
    with workers(n_jobs) as run, progress_bar(n_rows, problem.method, " rows", progress, runs[0].population.row) as bar:
        while (done := runs[0].population.row) < n_rows:
            began = time.perf_counter()
            stop = min(done + size, n_rows)
            runs[:] = run(_Run.advanced, [(one, stop) for one in runs])
            if file is not None:
                file.offer({f"population {place}": one.state() for place, one in enumerate(runs)})
            bar.update(stop - done)
            size = max(1, min(2 * size, int(size / (time.perf_counter() - began))))


class _Run(Stored):
    """One population. `history` has, for each row, the summaries of each parameter and then the log-evidence."""

    stored = ("crowd", "history", "n_particles", "acceptance_rate", "rng")

    def __init__(
        self, prior: Prior, likelihood: Likelihood, size: int, n_particles: int | None, rng: np.random.Generator
    ) -> None:
        self._prior = prior
        self._likelihood = likelihood
        self._size = size
        self._tunes = n_particles is None
        self.n_particles = tuning.FIRST if n_particles is None else n_particles
        self.rng = rng
        self.acceptance_rate = math.nan
        self.history = np.full((likelihood._n_rows, len(prior.centre) * len(_SUMMARIES) + 1), np.nan)
        self._begin()

    @property
    def crowd(self) -> Population:
        """The population, under the name by which checkpoints store it."""
        return self.population

    def advanced(self, stop: int) -> _Run:
        """Return a copy that has taken in the rows before `stop`. This run stays whole, in case of Ctrl-C."""
        run = copy.copy(self)
        run.population = dataclasses.replace(self.population)
        run.history = self.history.copy()
        run.rng = copy.deepcopy(self.rng)
        with np.errstate(all="ignore"):
            while run.population.row < stop:
                run._take_row()
        return run

    def _begin(self) -> None:
        with np.errstate(all="ignore"):
            self.population = Population.from_prior(self._prior.draw(self._size, self.rng), self._prior, self.rng)

    def _totals(self, n_rows: int) -> Totals:
        return lambda values, key: self._likelihood._increments(values, self.n_particles, key, n_rows).cumsum()

    def _take_row(self) -> None:
        """Temper in the next row, or begin again with more particles if they prove too few."""
        population = self.population
        row = population.row
        n_rows = self._likelihood._n_rows
        label = self._likelihood._schedule.timeline.label(row)
        if row + 1 == population.totals.shape[1]:
            population.evaluate(self._prior, self._totals(min(2 * row + 16, n_rows)))
        if population.increments().max() == -math.inf:
            if not self._restart_if_noisy(math.inf, tuning.MOST // 10):
                raise ZeroLikelihoodError(
                    f"None of {self._size:,} draws of the parameters can explain {label}. Check that row; or use more "
                    "draws or particles, or pmmh."
                )
            return
        for _ in range(_MOST_STAGES):
            population.reweight()
            if population.needs_move or population.row == n_rows:
                if self._tunes and self._restart_if_noisy(self._noise(), tuning.MOST):
                    return
                n_chains = min(self._size, max(self._size // 25, 20))
                totals = self._totals(population.totals.shape[1] - 1)
                self.acceptance_rate = population.move(self._prior, totals, n_chains, self.rng)
            if population.row > row:
                values = self._prior.bounds.constrain(population.z)
                shares = population.normalised_weights
                summaries = np.vstack([*weights.moments(values, shares), weights.quantiles(values, shares, _LEVELS)])
                self.history[row] = [*summaries.T.flat, population.log_evidence]
                return
        raise ModelError(f"{label} was not taken in after {_MOST_STAGES:,} stages of tempering. Is it an outlier?")

    def _noise(self) -> float:
        """Return the standard deviation of the tempered log-likelihood, at the population's central member."""
        population = self.population
        values = self._prior.bounds.constrain(population.central_member())
        n_rows = population.row + 1 if population.power > 0 else population.row

        def estimate(_: int, key: int) -> float:
            return float(population.tempered(np.append(0.0, self._totals(n_rows)(values, key))))

        return tuning.noise(estimate, self.n_particles, 30, self.rng)

    def _restart_if_noisy(self, noise: float, most: int) -> bool:
        """Begin again with more particles if the log-likelihood is too noisy, and return whether that was done.

        Beginning again keeps the evidence unbiased, and at least doubling the count bounds the work that is lost.
        """
        if not self._tunes or noise <= 1.5 or self.n_particles >= most:
            return False
        to_come = min(self._likelihood._n_rows / (self.population.row + 1), 3.0)
        self.n_particles = tuning.rescaled(self.n_particles, noise * to_come**0.5, most)
        self._begin()
        return True


def _result(problem: Problem, runs: list[_Run]) -> ModelPosterior:
    n_rows = runs[0].population.row
    # After the last row the weights are equal, and systematic resampling changes nothing.
    z = [run.population.z[schemes.systematic(run.population.normalised_weights, rng=problem.rng)] for run in runs]
    index = pd.MultiIndex.from_product([range(len(runs)), range(len(z[0]))], names=["chain", "draw"])
    draws = pd.DataFrame(problem.prior.bounds.constrain(np.vstack(z)), index, problem.prior.space.labels)
    histories = np.array([run.history[:n_rows] for run in runs])
    history = _pooled_history(problem, histories)
    exact = problem.likelihood._is_exact
    statistics = pd.DataFrame(
        {"acceptance_rate": [run.acceptance_rate for run in runs], "log_evidence": histories[:, -1, -1]}
        | ({} if exact else {"n_particles": [run.n_particles for run in runs]}),
        pd.RangeIndex(len(runs), name="chain"),
    )
    result = problem.result(
        Posterior(problem.method, n_rows < problem.likelihood._n_rows, draws, statistics),
        n_particles=None if exact else max(run.n_particles for run in runs),
        _history=history,
    )
    problem.prior.review(draws.to_numpy())
    warn_unless_converged(result, "Raise n_draws.")
    return result


def _pooled_history(problem: Problem, histories: np.ndarray) -> pd.DataFrame:
    """Pool the runs' histories into one table of summaries, with the log-evidence and its standard error."""
    labels = problem.prior.space.labels
    n_runs, n_rows, _ = histories.shape
    log_evidence = special.logsumexp(histories[..., -1], axis=0) - math.log(n_runs)
    errors = math.nan
    if n_runs > 1:
        errors = np.exp(histories[..., -1] - log_evidence).std(axis=0, ddof=1) / math.sqrt(n_runs)
    each = histories[..., :-1].reshape(n_runs, n_rows, len(labels), -1)
    with np.errstate(all="ignore"):  # Under a vague prior, the first rows may leave no finite spread.
        pooled = each.mean(axis=0)
        pooled[..., 1] = np.sqrt(np.mean(each[..., 1] ** 2, axis=0) + each[..., 0].var(axis=0))
    columns = [f"{label}_{summary}" for label in labels for summary in _SUMMARIES]
    history = pd.DataFrame(pooled.reshape(n_rows, -1), problem.schedule.index[:n_rows], columns)
    return history.assign(log_evidence=log_evidence, log_evidence_se=errors)
