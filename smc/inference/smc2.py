"""SMC²: the posterior of the parameters and the evidence, after each row in turn. With a Kalman likelihood, IBIS."""

from __future__ import annotations

import copy
import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smc import resampling as schemes
from smc import weights
from smc.errors import ModelError, ZeroLikelihoodError, check_choice, check_count, warn
from smc.inference import tuning
from smc.inference.likelihood import Likelihood
from smc.inference.population import Population
from smc.inference.priors import Prior
from smc.inference.problem import Problem, count_or_auto
from smc.io.files import FilePath
from smc.mcmc.runner import progress_bar, warn_unless_converged
from smc.mcmc.saving import RunFile, Stored
from smc.memory import require_room
from smc.parallel import workers
from smc.particle import running
from smc.results.parameters import ModelPosterior
from smc.results.posterior import Posterior
from smc.ssm.components import Proposal
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded

_SUMMARIES, _LEVELS = ("mean", "std", "q5", "q50", "q95"), (0.05, 0.5, 0.95)
_MOST_STAGES = 1000  # for one row


@recorded
def smc2(
    build: Callable[..., StateSpaceModel],
    prior: Mapping[str, Any],
    data: Any,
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
    checkpoint: FilePath | None = None,
    n_jobs: int = 1,
    progress: bool | None = None,
    rng: Any = None,
) -> ModelPosterior:
    """The posterior of a model's parameters after each row, and the evidence. See `pmmh` for the shared arguments.

    Parameters
    ----------
    n_draws : int
        The size of each population of parameters.
    n_chains : int
        How many independent populations to run. Their disagreement gives R-hat, and the error of the evidence.
    n_particles : int or "auto"
        "auto" begins with 100 in each filter. Whenever the log-likelihood's deviation passes 1.5, the population
        begins again with more.
    method : {"bootstrap", "guided", "auxiliary", "rao_blackwell", "kalman"}
        The filter. With "kalman", this is iterated batch importance sampling.

    Returns
    -------
    ModelPosterior
        With equally weighted draws, `log_evidence` and its error, and the `history` of both by row. After Ctrl-C,
        all are given the rows that had been reached.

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
    check_choice("method", method, [*running.METHODS, "kalman"])
    n, size, n_chains = count_or_auto(n_particles), check_count("n_draws", n_draws), check_count("n_chains", n_chains)
    exact = method == "kalman"
    chosen = n or tuning.FIRST, method, resampling, ess_threshold, engine, None, proposal, linear_states
    problem = Problem("IBIS" if exact else "SMC²", build, prior, data, None if exact else running.Options(*chosen), rng)
    problem.settings |= {"n_particles": n_particles, "n_draws": size, "n_chains": n_chains}
    n_rows, file = problem.likelihood._n_rows, problem.open(checkpoint)
    require_room(8 * (n_chains + 4) * size * n_rows, f"The likelihoods of {size:,} draws at each row", "Use pmmh.")
    runs = [
        _Run(problem.prior, problem.likelihood, size, 0 if exact else n, np.random.default_rng(seed))
        for seed in problem.rng.integers(2**63, size=n_chains)
    ]
    if file is not None and file.stored:
        for place, run in enumerate(runs):
            run.restore(file.section(f"population {place}"))
    try:
        _advance_all(runs, problem, file, n_jobs, progress)
    except KeyboardInterrupt:
        if not runs[0].crowd.row:
            raise
        warn(f"Interrupted. The result is the posterior given the first {runs[0].crowd.row:,} of {n_rows:,} rows.")
    finally:
        if file is not None:
            file.flush()
    return _result(problem, runs)


def _advance_all(runs: list[_Run], problem: Problem, file: RunFile | None, n_jobs: int, progress: bool | None) -> None:
    """In rounds, after each of which all stand at the same row. A round takes about a second, or else one row."""
    n_rows, size = problem.likelihood._n_rows, 1
    with workers(n_jobs) as run, progress_bar(n_rows, problem.method, " rows", progress, runs[0].crowd.row) as bar:
        while (done := runs[0].crowd.row) < n_rows:
            began, stop = time.perf_counter(), min(done + size, n_rows)
            runs[:] = run(_Run.advanced, [(one, stop) for one in runs])
            if file is not None:
                file.offer({f"population {place}": one.state() for place, one in enumerate(runs)})
            bar.update(stop - done)
            size = max(1, min(2 * size, int(size / (time.perf_counter() - began))))


class _Run(Stored):
    """One population. `history` has, for each row, the summaries of each parameter and then the log-evidence."""

    stored = ("crowd", "history", "n_particles", "acceptance_rate", "rng")

    def __init__(self, prior: Prior, likelihood: Likelihood, size: int, n: int | None, rng: Any) -> None:
        self._prior, self._likelihood, self._size, self._tunes = prior, likelihood, size, n is None
        self.n_particles, self.rng, self.acceptance_rate = tuning.FIRST if n is None else n, rng, math.nan
        self.history = np.full((likelihood._n_rows, len(prior.centre) * len(_SUMMARIES) + 1), np.nan)
        self._begin()

    def advanced(self, stop: int) -> _Run:
        """A copy that has taken in the rows before `stop`. This one stays whole, in case of Ctrl-C."""
        twin = copy.copy(self)
        twin.crowd, twin.history, twin.rng = (
            dataclasses.replace(self.crowd),
            self.history.copy(),
            copy.deepcopy(self.rng),
        )
        with np.errstate(all="ignore"):
            while twin.crowd.row < stop:
                twin._take_row()
        return twin

    def _begin(self) -> None:
        with np.errstate(all="ignore"):
            self.crowd = Population.at(self._prior.draw(self._size, self.rng), self._prior, self.rng)

    def _totals(self, n_rows: int) -> Callable[[np.ndarray, int], np.ndarray]:
        return lambda values, key: self._likelihood._increments(values, self.n_particles, key, n_rows).cumsum()

    def _take_row(self) -> None:
        crowd, row, n_rows = self.crowd, self.crowd.row, self._likelihood._n_rows
        label = self._likelihood._schedule.timeline.label(row)
        if row + 1 == crowd.totals.shape[1]:
            crowd.evaluate(self._prior, self._totals(min(2 * row + 16, n_rows)))
        if crowd.gains().max() == -math.inf:
            if not self._raise_particles(math.inf, tuning.MOST // 10):
                raise ZeroLikelihoodError(
                    f"None of {self._size:,} draws of the parameters can explain {label}. Check that row; or use more "
                    "draws or particles, or pmmh."
                )
            return
        for _ in range(_MOST_STAGES):
            crowd.absorb()
            if crowd.is_worn or crowd.row == n_rows:
                if self._tunes and self._raise_particles(self._noise(), tuning.MOST):
                    return
                n_chains = min(self._size, max(self._size // 25, 20))
                self.acceptance_rate = crowd.move(
                    self._prior, self._totals(crowd.totals.shape[1] - 1), n_chains, self.rng
                )
            if crowd.row > row:
                values, shares = self._prior.bounds.values(crowd.z), crowd.shares
                summaries = np.vstack([*weights.moments(values, shares), weights.quantiles(values, shares, _LEVELS)])
                self.history[row] = [*summaries.T.flat, crowd.log_evidence]
                return
        raise ModelError(f"{label} was not taken in after {_MOST_STAGES:,} stages of tempering. Is it an outlier?")

    def _noise(self) -> float:
        """Of the likelihood taken in so far, at the member nearest the middle."""
        crowd = self.crowd
        values, n_rows = self._prior.bounds.values(crowd.middle()), crowd.row + (crowd.power > 0)

        def estimate(_: int, key: int) -> float:
            return float(crowd.tempered(np.append(0.0, self._totals(n_rows)(values, key))))

        return tuning.noise(estimate, self.n_particles, 30, self.rng)

    def _raise_particles(self, noise: float, most: int) -> bool:
        """Beginning again keeps the evidence unbiased, and at least doubling the count bounds the work that is lost."""
        if not self._tunes or noise <= 1.5 or self.n_particles >= most:
            return False
        to_come = min(self._likelihood._n_rows / (self.crowd.row + 1), 3.0)
        self.n_particles = tuning.rescaled(self.n_particles, noise * to_come**0.5, most)
        self._begin()
        return True


def _result(problem: Problem, runs: list[_Run]) -> ModelPosterior:
    labels, n_rows, n = problem.prior.space.labels, runs[0].crowd.row, len(runs)
    # After the last row the weights are equal, and systematic resampling changes nothing.
    z = [run.crowd.z[schemes.systematic(run.crowd.shares, rng=problem.rng)] for run in runs]
    index = pd.MultiIndex.from_product([range(n), range(len(z[0]))], names=["chain", "draw"])
    draws = pd.DataFrame(problem.prior.bounds.values(np.vstack(z)), index, labels)
    histories = np.array([run.history[:n_rows] for run in runs])
    evidence = special.logsumexp(histories[..., -1], axis=0) - math.log(n)
    errors = np.exp(histories[..., -1] - evidence).std(axis=0, ddof=1) / math.sqrt(n) if n > 1 else math.nan
    each = histories[..., :-1].reshape(n, n_rows, len(labels), -1)
    with np.errstate(all="ignore"):  # under a vague prior, the first rows may leave no finite spread
        pooled = each.mean(axis=0)
        pooled[..., 1] = np.sqrt(np.mean(each[..., 1] ** 2, axis=0) + each[..., 0].var(axis=0))
    columns = [f"{label}_{summary}" for label in labels for summary in _SUMMARIES]
    history = pd.DataFrame(pooled.reshape(n_rows, -1), problem.schedule.index[:n_rows], columns)
    exact = problem.likelihood._is_exact
    statistics = pd.DataFrame(
        {"acceptance_rate": [run.acceptance_rate for run in runs], "log_evidence": histories[:, -1, -1]}
        | ({} if exact else {"n_particles": [run.n_particles for run in runs]}),
        pd.RangeIndex(n, name="chain"),
    )
    result = problem.result(
        Posterior(problem.method, n_rows < problem.likelihood._n_rows, draws, statistics),
        n_particles=None if exact else max(run.n_particles for run in runs),
        _history=history.assign(log_evidence=evidence, log_evidence_se=errors),
    )
    problem.prior.review(draws.to_numpy())
    warn_unless_converged(result, "Raise n_draws.")
    return result
