"""The bootstrap particle filter: move each particle by the transition, and weigh it by the readings."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from smc.engine import sweep
from smc.engine.cloud import Cloud
from smc.engine.loop import ENGINES, Plan, Settings, advance, prepare
from smc.errors import DegeneracyWarning, ZeroLikelihoodError, check_choice, check_count, warn
from smc.kernels.resampling import SCHEMES
from smc.results.estimate import ParticleEstimate
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.schedule import Schedule
from smc.weights import check_levels, collapse_threshold

METHODS = ("bootstrap",)


def particle_filter(
    model: StateSpaceModel,
    data: Any,
    *,
    n_particles: int = 1000,
    method: str = "bootstrap",
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    quantiles: Sequence[float] = (0.05, 0.95),
    standard_errors: bool = True,
    engine: str = "auto",
    n_threads: int | None = None,
    rng: Any = None,
) -> ParticleEstimate:
    """Estimate the states at each row from the readings up to it, and the likelihood of all the readings.

    Parameters
    ----------
    model : StateSpaceModel
    data : DataFrame, Series or array
        Indexed by time. An array's columns are the observed columns, in order.
    n_particles : int
    method : {"bootstrap"}
    resampling : {"systematic", "stratified", "residual", "multinomial", "ssp"}
    ess_threshold : float
        Resample when the effective sample size falls below this share of the particles: 0 is never, 1 always.
    quantiles : list of float
        The levels to keep at each row. ``()`` is quickest.
    standard_errors : bool
        Reserved for Monte Carlo standard errors, which are not computed yet. It changes nothing.
    engine : {"auto", "compiled", "numpy"}
        "auto" compiles the model if it can be traced. "compiled" raises if not, naming the line.
    n_threads : int, optional
        The most threads to use; by default, one for each core. The answer does not depend on it.
    rng : seed or numpy.random.Generator, optional

    Returns
    -------
    ParticleEstimate
        The exponential of its `log_likelihood` is unbiased.

    Raises
    ------
    ZeroLikelihoodError
        If no particle can explain some row.

    Warns
    -----
    DegeneracyWarning
        If the weight of some row falls on only a few particles.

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
    levels = check_levels(() if quantiles is None else quantiles)
    plan, cloud, out = _run(model, data, n_particles, method, resampling, ess_threshold, levels, engine, n_threads, rng)
    layout = plan.schedule.model.layout
    summaries = out[:, sweep.SUMMARIES :].reshape(len(out), len(layout.labels), -1)
    return ParticleEstimate(
        method="Bootstrap particle filter",
        angles=layout.angle_labels(),
        engine="compiled" if plan.reason is None else "numpy",
        engine_reason=plan.reason,
        _index=plan.schedule.timeline.index.copy(),
        _labels=tuple(layout.labels),
        _mean=summaries[..., 0],
        _std=summaries[..., 1],
        _log_likelihoods=out[:, sweep.LOG_LIKELIHOOD],
        _quantiles={float(level): summaries[..., 2 + k] for k, level in enumerate(levels)},
        _ess=out[:, sweep.ESS],
        _particles=layout.frame(cloud.latest, plan.dtypes),
        _weights=cloud.weights(),
    )


def log_likelihood(
    model: StateSpaceModel,
    data: Any,
    *,
    n_particles: int = 1000,
    method: str = "bootstrap",
    resampling: str = "systematic",
    ess_threshold: float = 0.5,
    engine: str = "auto",
    n_threads: int | None = None,
    rng: Any = None,
) -> float:
    """The log-likelihood of `particle_filter` with the same options and seed, without the cost of its summaries.

    It is ``-inf`` if no particle can explain some row.
    """
    try:
        *_, out = _run(model, data, n_particles, method, resampling, ess_threshold, None, engine, n_threads, rng)
    except ZeroLikelihoodError:
        return -math.inf
    return float(out[:, sweep.LOG_LIKELIHOOD].sum())


def _run(
    model: StateSpaceModel,
    data: Any,
    n_particles: int,
    method: str,
    resampling: str,
    ess_threshold: float,
    levels: np.ndarray | None,
    engine: str,
    n_threads: int | None,
    rng: Any,
) -> tuple[Plan, Cloud, np.ndarray]:
    """Check the options and filter. With no `levels`, nothing is summarised."""
    n = check_count("n_particles", n_particles)
    check_choice("method", method, METHODS)
    check_choice("resampling", resampling, SCHEMES)
    check_choice("engine", engine, ENGINES)
    if not (isinstance(ess_threshold, numbers.Real) and 0 <= ess_threshold <= 1):
        raise ValueError(f"ess_threshold is a share of the particles, from 0 to 1; got {ess_threshold!r}.")
    threads = None if n_threads is None else check_count("n_threads", n_threads)
    generator, specification = np.random.default_rng(rng), specify(model)
    specification.require_proper_start("a particle filter")
    schedule = Schedule.on_data(specification, data, "filter")
    plan = prepare(schedule, engine, n)
    summaries = (np.zeros(0), np.zeros(0)) if levels is None else (specification.layout.angular(), levels)
    cloud = Cloud.start(specification, n, generator)
    out = advance(cloud, plan, Settings(SCHEMES.index(resampling), float(ess_threshold), *summaries, threads))
    informative = schedule.timeline.seen(specification.columns).any(axis=0)
    out[~informative, sweep.LOG_LIKELIHOOD] = 0.0  # not merely to rounding
    schedule.warn_if_time_was_ignored()
    _warn_of_collapse(schedule, np.where(informative, out[:, sweep.ESS], n), n)
    return plan, cloud, out


def _warn_of_collapse(schedule: Schedule, ess: np.ndarray, n: int) -> None:
    collapsed = np.flatnonzero(ess < collapse_threshold(n))
    if len(collapsed):
        first = collapsed[0]
        warn(
            f"The filter collapsed at {schedule.timeline.label(first)}, to {ess[first]:.1f} effective particles of "
            f"{n:,} ({len(collapsed):,} of {len(ess):,} rows collapsed), so its states and log-likelihood may be far "
            "off. Look for an outlier there, a start that is too vague or noise that is too small; or use more "
            "particles.",
            DegeneracyWarning,
        )
