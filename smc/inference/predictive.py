"""Forecasts that include the uncertainty of the parameters."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smc.angles import whole_turns
from smc.automatic.routines import choose_filter
from smc.engine.preparation import ENGINES
from smc.errors import ConvergenceWarning, Note, check_choice, check_count, collected_warnings, options_by_name, warn
from smc.forecasting import Forecast, forecast
from smc.gaussian.kalman import kalman_filter
from smc.hmm.filtering import hmm_filter
from smc.mcmc.parameters import Named, Space
from smc.particle.filtering import particle_filter
from smc.results.estimate import Estimate, GaussianEstimate, ParticleEstimate
from smc.results.parameters import ModelPosterior
from smc.results.posterior import Posterior
from smc.schedule.steps import NOW
from smc.ssm.dry_run import dry_run
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.schedule import Schedule
from smc.typing import Data, Seed
from smc.weights import check_levels

# Each draw's forecast is stood for by its quantiles at these levels, which crowd towards the tails.
_SCORES = np.linspace(-3.8, 3.8, 77)
_LEVELS = special.ndtr(_SCORES)
_N_KEPT = 20  # particles from each draw, at the last row


@options_by_name
def forecast_posterior(
    build: Callable[..., StateSpaceModel],
    posterior: Posterior,
    data: Data,
    future: int | pd.Index | Data,
    *,
    n_draws: int = 200,
    n_particles: int = 2000,
    quantiles: Sequence[float] = (0.05, 0.95),
    engine: str = "auto",
    rng: Seed = None,
) -> Forecast:
    """Predict the states and the readings after the data, with the parameters drawn from their posterior.

    For each of some draws, the data are filtered by the method that `auto_filter` chooses, and `forecast` goes on from
    there. The result is the mixture of those forecasts.

    Parameters
    ----------
    build, data
        Those from which the `posterior` was sampled. The data may have gained rows since, or be one of several series.
        If the model reads ``step.t``, they must begin at the same time, unless it has a `t0`.
    future : int, index or DataFrame
        It is as in `forecast`.
    n_draws : int
        How many of the posterior's draws to use. They are evenly spaced along its chains.
    n_particles : int
        The size of each filter, unless an exact one applies.
    quantiles, engine, rng
        They are as in `forecast`.

    Returns
    -------
    Forecast
        The `mcse` of its estimates takes the draws to be independent.

    Examples
    --------
    >>> def level(drift, noise):
    ...     return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume")
    >>> nile, prior = smc.datasets.load("nile"), {"drift": smc.HalfNormal(100), "noise": smc.HalfNormal(300)}
    >>> posterior = smc.kalman_mcmc(level, prior, nile, n_draws=1000, rng=0)
    >>> smc.forecast_posterior(level, posterior, nile, 1, n_draws=50).observations.std.volume.round(-1).tolist()
    [150.0]
    """
    check_choice("engine", engine, ENGINES)
    if not isinstance(posterior, Posterior):
        raise ValueError(f"The second argument must be a posterior, got {type(posterior).__name__}. Or use forecast.")
    if own_names := getattr(posterior, "_per_series", ()):
        raise ValueError(f"Each series has its own {own_names[0]!r}, and forecast_posterior takes only shared ones.")
    if not posterior.converged:
        warn(f"The posterior has not converged, so the forecast may be off: {posterior.problem}.", ConvergenceWarning)
    draws, levels, generator = posterior.draws, check_levels(quantiles), np.random.default_rng(rng)
    n_draws = min(max(check_count("n_draws", n_draws), 2), len(draws))
    space = _space_of(draws.columns)
    named = Named(build, space.shapes, "build")
    chosen = draws[space.labels].to_numpy(float)[np.linspace(0, len(draws) - 1, n_draws).round().astype(int)]
    models = [named(space.unflatten(values)) for values in chosen]
    if isinstance(posterior, ModelPosterior):
        _warn_of_shifted_clock(models[0], data, posterior._evidence.index[0])
    method = choose_filter(models[0], data, engine, generator)
    forecasts: list[Forecast] = []
    warned: dict[type[Warning], list[Note]] = {}
    for model in models:
        with collected_warnings(quiet=True) as notes:
            if method in ("kalman", "hmm"):
                estimate: Estimate = (kalman_filter if method == "kalman" else hmm_filter)(model, data)
            else:
                options: Any = {"method": method, "n_particles": n_particles, "quantiles": (), "rng": generator}
                estimate = particle_filter(model, data, engine=engine, **options)
            forecasts.append(forecast(model, estimate, future, quantiles=_LEVELS, engine=engine, rng=generator))
        for note in notes:
            warned.setdefault(note.category, []).append(note)
    for category, own in warned.items():
        warn(f"For {min(len(own), n_draws)} of {n_draws} draws of the parameters: {own[0]}", category)
    states, readings = zip(*forecasts, strict=True)
    degrees = [column for sensor in _sensors(models[0]) for column in getattr(sensor, "degrees", ())]
    return Forecast(
        _mixture(states, levels, (), generator),
        None if readings[0] is None else _mixture(readings, levels, degrees, generator),
    )


def _sensors(model: StateSpaceModel) -> Sequence[Any]:
    return model.observation if isinstance(model.observation, list | tuple) else [model.observation]


def _warn_of_shifted_clock(model: StateSpaceModel, data: Data, first_fitted: Any) -> None:
    """Warn if ``step.t`` counts from another time than it did for the posterior, which would shift a season."""
    schedule = Schedule.on_data(specify(model), data, "filter")
    first = schedule.index[0]
    if model.t0 is None and first != first_fitted:
        dry_run(schedule)
        if any(NOW in part.steps.read for part in schedule.parts):
            warn(
                f"The model reads step.t, which counts from the first row. That is {first}, but for the posterior it "
                f"was {first_fitted}, so any season or trend is shifted. Begin at the same time, or give the model t0."
            )


def _space_of(labels: Sequence[str]) -> Space:
    """Return the parameters that some labels name. The last label of an array gives its shape."""
    shapes = {}
    for label in labels:
        name, _, place = label.partition("[")
        shapes[name] = [1 + int(k) for k in re.findall(r"\d+", place)]
    return Space({name: np.zeros(shape) for name, shape in shapes.items()})


def _mixture(parts: Sequence[Any], levels: np.ndarray, degrees: Sequence[Any], rng: np.random.Generator) -> Estimate:
    """Return the equal mixture of some forecasts. Angles are taken on the turn of the first."""
    first, n = parts[0], len(parts)
    means, stds = np.array([part._mean for part in parts]), np.array([part._std for part in parts])
    in_degrees = np.array([label in degrees for label in first._labels])
    unit = np.where(in_degrees, 180 / np.pi, 1.0)
    is_angle = in_degrees | [label in first.angles for label in first._labels]
    turns = whole_turns((means - first._mean) / unit) * unit * is_angle
    means = means - turns
    if isinstance(first, GaussianEstimate):
        knots = means[..., None] + stds[..., None] * _SCORES
    else:
        knots = np.array([np.stack([part._quantiles[q] for q in _LEVELS.tolist()], -1) for part in parts])
        knots -= turns[..., None]
    particles = pd.concat([_last_draws(part, rng) for part in parts], ignore_index=True)
    is_whole = (knots % 1 == 0).all(axis=(0, 1, -1))
    has_failed = not all(getattr(part, "reliable", True) for part in parts)
    return ParticleEstimate(
        method=f"Forecast from {n:,} draws of the parameters",
        angles=first.angles,
        engine=getattr(first, "engine", "compiled"),
        engine_reason=getattr(first, "engine_reason", None),
        linear_states=(),
        **{name: getattr(first, name) for name in ("_index", "_past", "_ending", "_evidence", "_labels")},
        _mean=means.mean(axis=0),
        _std=np.sqrt(np.mean(stds**2, axis=0) + means.var(axis=0)),
        _log_likelihoods=np.zeros(len(first._mean)),
        _paths=None,
        _quantiles={level: _quantile(knots, level, is_whole) for level in levels.tolist()},
        log_likelihood_se=0.0,
        _mcse=means.std(axis=0, ddof=1) / np.sqrt(n),
        _ess=np.full(len(first._mean), float(n)),
        _particles=particles,
        _weights=np.full(len(particles), 1 / len(particles)),
        _has_failed=has_failed,
    )


def _last_draws(part: Any, rng: np.random.Generator) -> pd.DataFrame:
    if isinstance(part, ParticleEstimate):
        return part._particles.iloc[rng.choice(len(part.weights), _N_KEPT, p=part.weights)]
    return part._draws(-1, _N_KEPT, rng)


def _quantile(knots: np.ndarray, level: float, is_whole: np.ndarray) -> np.ndarray:
    """Return a quantile of the mixture by bisection, given each part's own at the `_LEVELS` on the last axis."""
    low, high = knots.min(axis=(0, -1)), knots.max(axis=(0, -1))
    for _ in range(50):
        middle = (low + high) / 2
        above = np.sum(knots <= middle[..., None], axis=-1)
        inner = np.clip(above, 1, len(_SCORES) - 1)
        left, right = (np.take_along_axis(knots, place[..., None], -1)[..., 0] for place in (inner - 1, inner))
        share = np.where(is_whole, 0.5, np.clip((middle - left) / np.maximum(right - left, 1e-300), 0, 1))
        below = special.ndtr(_SCORES[inner - 1] + share * (_SCORES[1] - _SCORES[0]))
        is_low = np.select([above == 0, above == len(_SCORES)], [0.0, 1.0], below).mean(axis=0) < level
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return np.where(is_whole, np.rint(high), high)
