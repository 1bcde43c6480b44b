"""Particle marginal Metropolis-Hastings: Metropolis-Hastings on a particle filter's estimate of the likelihood.

The acceptance step is `metropolis.Metropolis.step`, which `kalman_mcmc` shares.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from smc.errors import DegeneracyWarning, warn
from smc.inference import tuning
from smc.inference.likelihood import EXACT
from smc.inference.metropolis import sample_by_metropolis
from smc.inference.problem import Problem, count_or_auto
from smc.io.files import FilePath
from smc.mcmc.runner import Options, Start, check_options
from smc.particle.options import TWISTED
from smc.particle.options import Options as FilterOptions
from smc.results.parameters import ModelPosterior
from smc.ssm.components import Proposal
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded
from smc.typing import Data

_NOISY = 3.0  # Chains stick once the log-likelihood has this standard deviation.
_N_REVIEWED = 10


@recorded
def pmmh(
    build: Callable[..., StateSpaceModel],
    prior: Mapping[str, Any],
    data: Data,
    *,
    n_particles: int | str = "auto",
    method: str = "bootstrap",
    proposal: Proposal | None = None,
    linear_states: Sequence[str] | None = None,
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    regularize: bool = False,
    engine: str = "auto",
    by: Hashable = None,
    per_series: Sequence[str] = (),
    start: Start | None = None,
    n_paths: int | None = None,
    checkpoint: FilePath | None = None,
    **options: Unpack[Options],
) -> ModelPosterior:
    """Sample the posterior of any model's parameters, by particle marginal Metropolis-Hastings.

    It is exact for any count of particles, though too few make the chains stick. See `kalman_mcmc` for the
    arguments that it shares, and `log_likelihood` for those that choose the filter.

    Parameters
    ----------
    n_particles : int or "auto"
        "auto" aims at a log-likelihood whose standard deviation is 1.2 at the posterior's centre. The twisted filter
        gets at least 16, which is often more precise. The result reports the count and the standard deviation.
    regularize : bool
        True is refused, since PMMH needs an unbiased likelihood.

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
    if isinstance(method, str) and method in EXACT:
        raise ValueError(f"method={method!r} needs no particles. Use kalman_mcmc, which takes finite states too.")
    n_fixed = count_or_auto(n_particles)
    if regularize:
        raise ValueError(
            "regularize=True biases the likelihood, so PMMH would sample the wrong posterior. Make each state that has "
            "no noise a parameter, or use method='rao_blackwell' or more particles."
        )
    if method == "rao_blackwell" and n_paths is not None:
        raise ValueError("Paths need particles for every state. Leave out n_paths, or use another method.")
    filtering = FilterOptions(
        n_fixed or tuning.FIRST, method, resampling, ess_threshold, engine, None, proposal, linear_states
    )
    filtering.keeps_paths = n_paths is not None
    n_draws, _, thin = check_options(options)
    if method == TWISTED and options.get("n_warmup") is None:  # These chains forget their start in a few steps.
        options["n_warmup"] = max(1000, n_draws * thin // 4)
    problem = Problem("PMMH", build, prior, data, filtering, options.get("rng"), by, per_series)
    problem.settings["n_particles"] = n_particles
    posterior, paths, pilot = sample_by_metropolis(problem, n_fixed, start, n_paths, checkpoint, options)
    # The chains shun parameters at which a twisted filter's fit is poor, so the pilot run's points are reviewed too.
    samples = posterior.draws.to_numpy(), problem.prior.bounds.constrain(pilot.z)
    points = [sample[np.linspace(0, len(sample) - 1, _N_REVIEWED).astype(int)] for sample in samples]
    problem.likelihood._review_fits(np.vstack(points), pilot.n_particles)
    if n_fixed is not None and pilot.log_likelihood_std > _NOISY and not posterior.converged:
        warn(
            f"With {n_fixed:,} particles the log-likelihood has a standard deviation of "
            f"{pilot.log_likelihood_std:.3g}, so the chains stick. Use n_particles='auto'.",
            DegeneracyWarning,
        )
    return problem.result(posterior, paths, n_particles=pilot.n_particles, log_likelihood_std=pilot.log_likelihood_std)
