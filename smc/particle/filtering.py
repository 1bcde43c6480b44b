"""Particle filters over a whole data set."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence

import numpy as np

from smc.each_series import per_track
from smc.engine.cloud import new_key
from smc.engine.loop import Run
from smc.engine.sweeper import Settings
from smc.errors import ZeroLikelihoodError, options_by_name
from smc.particle.options import Options, refuse_twisted
from smc.particle.running import Filter
from smc.results.estimate import ParticleEstimate, running_total
from smc.ssm.components import Proposal
from smc.ssm.folding import with_folding
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule, timeline_of_data
from smc.typing import Data, Seed
from smc.weights import check_levels


@per_track
@recorded
def particle_filter(
    model: StateSpaceModel,
    data: Data,
    *,
    n_particles: int = 1000,
    method: str = "bootstrap",
    proposal: Proposal | None = None,
    linear_states: Sequence[str] | None = None,
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    regularize: bool = False,
    quantiles: Sequence[float] = (0.05, 0.95),
    standard_errors: bool = True,
    engine: str = "auto",
    n_threads: int | None = None,
    rng: Seed = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> ParticleEstimate:
    """Estimate the states at each row from the readings up to it, and the likelihood of all the readings.

    Parameters
    ----------
    model : StateSpaceModel
    data : DataFrame, Series, array, or a list of frames on their own clocks
        The readings, indexed by time. An array's columns are the observed columns, in order.
    n_particles : int
    method : {"bootstrap", "guided", "auxiliary", "rao_blackwell"}
        "bootstrap" moves each particle by the transition. "guided" draws the move from a proposal that has seen the
        row's readings, and "auxiliary" also resamples by them first. "rao_blackwell" gives each particle a Kalman
        filter for the states that are linear-Gaussian given the rest.
    proposal : Proposal, optional
        A replacement for the proposal that "guided" and "auxiliary" derive.
    linear_states : list of str, optional
        The states that "rao_blackwell" integrates out. By default they are found by tracing the model.
    resampling : {"systematic", "stratified", "residual", "multinomial", "ssp"}
    ess_threshold : float
        Resample when the effective sample size falls below this share of the particles: 0 is never, 1 always.
    regularize : bool
        Whether to jitter the particles after resampling, with a shrinkage that keeps their mean and covariance. It
        saves states that have little or no noise from dying out, but it biases the likelihood.
    quantiles : list of float
        The levels to keep at each row. ``()`` is quickest.
    standard_errors : bool
        Whether to work out `mcse` and `log_likelihood_se`, from how far batches of related particles differ.
    engine : {"auto", "compiled", "numpy"}
        "auto" compiles the model if it can be traced. "compiled" raises if not, naming the line.
    n_threads : int, optional
        The most threads to use; by default, one for each core. The answer does not depend on it.
    rng : seed or numpy.random.Generator, optional
    by : column or index level, optional
        The label that tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a
        function that builds each track's model from its rows.
    n_jobs : int
        How many workers share out those tracks; -1 is one for each core.

    Returns
    -------
    ParticleEstimate
        The exponential of its `log_likelihood` is unbiased, unless it is regularised.

    Raises
    ------
    ModelError
        If the method does not apply to the model. It says why, and names one that does.
    ZeroLikelihoodError
        If no particle can explain some row.

    Warns
    -----
    DegeneracyWarning
        If the filter has lost the posterior. The result is then not `reliable`, and its `mcse` is infinite for a while.

    References
    ----------
    Gordon, Salmond and Smith (1993), Novel approach to nonlinear/non-Gaussian Bayesian state estimation.

    Examples
    --------
    >>> model = smc.StateSpaceModel(
    ...     {"level": smc.Normal(1000, 500)},
    ...     smc.LinearGaussianTransition(1, 1469.1),
    ...     smc.LinearGaussianObservation(1, 15099, columns=["volume"]),
    ... )
    >>> result = smc.particle_filter(model, smc.datasets.load("nile"), n_particles=100_000, rng=0)
    >>> print(result.mean.loc[1970, "level"].round(-1))
    800.0
    """
    refuse_twisted(method, "particle_filter")
    levels = check_levels(() if quantiles is None else quantiles)
    options = Options(
        n_particles, method, resampling, ess_threshold, engine, n_threads, proposal, linear_states, regularize
    )
    settings = options.settings(levels, bool(standard_errors), "states")._replace(tallies=True)
    chosen, run = run_filter(model, data, options, settings, rng)
    return ParticleEstimate(**chosen.fields(run, run.results.summaries, levels))


@options_by_name
def log_likelihood(
    model: StateSpaceModel,
    data: Data,
    *,
    n_particles: int = 1000,
    method: str = "bootstrap",
    proposal: Proposal | None = None,
    linear_states: Sequence[str] | None = None,
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    regularize: bool = False,
    engine: str = "auto",
    n_threads: int | None = None,
    rng: Seed = None,
    by: Hashable = None,
) -> float:
    """Return the log-likelihood of `particle_filter` with the same options and seed, but skip its summaries.

    It is ``-inf`` if no particle can explain some row. It warns of collapsed or rounded weights, but does not look at
    the particles, and so misses the other ways in which a filter may lose the posterior.

    Parameters
    ----------
    method : str
        A method of `particle_filter`, or "twisted". The twisted filter steers its particles by a Gaussian fit to the
        whole smoothing distribution, and on a smooth model with one peak it needs far fewer of them. Its likelihood is
        unbiased for any count. The model must be traceable. Draws that are not continuous are made unguided.
    by : column or index level, optional
        Tells apart independent series in one long frame. The result is the sum of their log-likelihoods.

    Warns
    -----
    DegeneracyWarning
        If the weights collapse; or if the twisted filter's fit misses heavy tails or another peak.
    ConvergenceWarning
        If no Gaussian fits, so that the twisted filter has run as the bootstrap filter.

    References
    ----------
    Vihola, Helske and Franks (2020), Importance sampling type estimators based on approximate marginal Markov chain
    Monte Carlo.

    Examples
    --------
    >>> model = smc.models.stochastic_volatility(-1, 0.95, 0.2)
    >>> returns = model.simulate(200, rng=0)[1]
    >>> runs = [smc.log_likelihood(model, returns, method="twisted", n_particles=500, rng=seed) for seed in range(9)]
    >>> bool(np.std(runs) < 0.1)
    True
    """
    options = Options(
        n_particles, method, resampling, ess_threshold, engine, n_threads, proposal, linear_states, regularize
    )
    try:
        _, run = run_filter(model, data, options, options.settings(None, monitored="weights"), rng, by)
    except ZeroLikelihoodError:
        return -math.inf
    return running_total(run.results.log_likelihoods)


def run_filter(
    model: StateSpaceModel, data: Data, options: Options, settings: Settings, rng: Seed, by: Hashable = None
) -> tuple[Filter, Run]:
    """Take a particle method through all the rows, and give its warnings."""
    generator = np.random.default_rng(rng)
    specification = specify(model)
    timeline, make = timeline_of_data(specification, data, by), functools.partial(Filter, options=options)
    if options.method == "bootstrap" and not options.regularize:
        method = with_folding(specification, timeline, "filter", make, lambda made: made.backend.reason is None)
    else:
        method = make(Schedule(specification, timeline, "filter"))
    run = method.start(new_key(generator), settings)
    run.advance()
    method.review(run)
    return method, run
