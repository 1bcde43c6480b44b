"""MCMC on an exact likelihood. The steps themselves are in `metropolis` and `nuts`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Unpack

from smc.inference.likelihood import EXACT
from smc.inference.metropolis import sample_by_metropolis
from smc.inference.problem import Problem
from smc.io.files import FilePath
from smc.mcmc.runner import Options, Start, check_options
from smc.results.parameters import ModelPosterior
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded
from smc.typing import Data


@recorded
def kalman_mcmc(
    build: Callable[..., StateSpaceModel],
    prior: Mapping[str, Any],
    data: Data,
    *,
    by: Hashable = None,
    per_series: Sequence[str] = (),
    start: Start | None = None,
    n_paths: int | None = None,
    checkpoint: FilePath | None = None,
    **options: Unpack[Options],
) -> ModelPosterior:
    """Sample the posterior of the parameters of a linear-Gaussian or finite-state model, from its exact likelihood.

    With six parameters or more, and a model that has a gradient, it uses the no-U-turn sampler. Otherwise it uses
    adaptive Metropolis.

    Parameters
    ----------
    build : function
        It takes the parameters by name, and returns the model.
    prior : mapping
        A continuous distribution for each parameter's name, on the scale that `build` takes.
    data : DataFrame, Series, array, or a list of frames
    by, per_series
        They are as in `Likelihood`. Each series' own value of a parameter has that parameter's prior.
    start : mapping, or a list with one for each chain, optional
        By default the chains start apart, around the posterior, which a short pilot run finds.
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
    problem = Problem("Kalman MCMC", build, prior, data, EXACT, options.get("rng"), by, per_series)
    if problem.likelihood.method == "hmm":
        problem.method = "Hidden Markov MCMC"
    posterior, paths, _ = sample_by_metropolis(problem, None, start, n_paths, checkpoint, options)
    return problem.result(posterior, paths)
