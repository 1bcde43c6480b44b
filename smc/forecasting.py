"""Forecasts, which carry an estimate's last row forward in time with no readings."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.distributions import MultivariateNormal
from smc.engine.cloud import new_key
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.loop import Run
from smc.engine.preparation import ENGINES, PreparedModel
from smc.engine.row_results import quantiles_by_level
from smc.engine.sweeper import Settings
from smc.errors import DataError, ModelError, NoColumnError, check_choice, options_by_name, warn
from smc.gaussian.affine_form import NotLinearGaussianError
from smc.gaussian.forecast import forecast_exactly
from smc.gaussian.linear_system import LinearSystem
from smc.live.base import LiveFilter
from smc.results.estimate import Estimate, GaussianEstimate, ParticleEstimate, ResumePoint
from smc.results.finite import FiniteEstimate
from smc.results.mixture import MixtureEstimate
from smc.ssm.drawing import with_drawn_readings
from smc.ssm.factors import wrap_angles
from smc.ssm.future import future_schedule, resume_point
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.operations import DENSITY
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification
from smc.ssm.statefulness import resume_component
from smc.typing import Data, Seed
from smc.weights import check_levels

_N_DRAWS = 20_000  # from an exact estimate, unless its model is linear-Gaussian


class Forecast(NamedTuple):
    """The states at each future row; and the readings, noise included, or None if no sensor defines `distribution`."""

    states: Estimate
    observations: Estimate | None

    def __repr__(self) -> str:
        parts = [(name, part) for name, part in zip(self._fields, self, strict=True) if part is not None]
        return "\n\n".join(f".{name}: {part!r}" for name, part in parts)


@options_by_name
def forecast(
    model: StateSpaceModel,
    estimate: Estimate | LiveFilter,
    future: int | pd.Index | Data,
    *,
    quantiles: Sequence[float] | None = None,
    engine: str = "auto",
    rng: Seed = None,
) -> Forecast:
    """Predict the states and the readings after an estimate's last row.

    A Kalman estimate of a linear-Gaussian model gives exact forecasts. Otherwise the last particles, or 20,000 draws
    from the last distribution, are moved by the model.

    Parameters
    ----------
    model : StateSpaceModel
    estimate : Estimate, KalmanFilter or ParticleFilter
        An estimate of that model's states, by any filter or smoother; or a live filter, which is left as it is.
    future : int, index or DataFrame
        A number of rows, if the data were evenly spaced; their times; or a frame of covariates, indexed by time.
    quantiles : list of float, optional
        The levels to keep, where particles are moved. By default those of the estimate, or else 0.05 and 0.95.
    engine : {"auto", "compiled", "numpy"}
    rng : seed or numpy.random.Generator, optional

    Returns
    -------
    Forecast
        A named tuple of two estimates, `states` and `observations`.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.LocalLevel(38.3)], 122.9, column="volume")
    >>> ahead = smc.forecast(model, smc.kalman_filter(model, smc.datasets.load("nile")), 2)
    >>> ahead.observations.std.volume.round().to_dict()
    {1971: 144.0, 1972: 149.0}
    """
    check_choice("engine", engine, ENGINES)
    specification = specify(model)
    counts = None
    if isinstance(estimate, LiveFilter):
        estimate, counts = _latest_of(estimate)
    _check_estimate(estimate, specification)
    # The seed that made the estimate may be given again, and must not repeat the noise that its particles hold.
    seed = [new_key(np.random.default_rng(rng)), *(counts or (len(estimate._past), len(estimate._index)))]
    _resume_components(specification, estimate, seed)
    levels = check_levels((estimate._levels() or (0.05, 0.95)) if quantiles is None else quantiles)
    try:
        schedule = future_schedule(specification, estimate, future)
        if isinstance(estimate, GaussianEstimate):
            try:
                exact = forecast_exactly(LinearSystem(schedule.unwrapped()), estimate)
                return _in_sensor_units(specification, estimate, *exact)
            except NotLinearGaussianError:
                pass
        sampled = _by_particles(schedule, estimate, levels, engine, np.random.default_rng(seed))
        return _in_sensor_units(specification, estimate, *sampled)
    except NoColumnError as error:
        raise DataError(
            f"The model reads the covariate {error.name!r}, so a forecast needs its future values. Pass as `future` a "
            "frame with that column, indexed by the future times."
        ) from None


def _latest_of(live: LiveFilter) -> tuple[Estimate, tuple[int, int]]:
    """Return a live filter's latest row as an estimate, and how many rows of moves and in all have led to it."""
    estimate = live._estimate()
    assert isinstance(estimate._ending, ResumePoint)
    rules, cursor, *_ = estimate._ending
    if not cursor.n_rows:
        raise DataError("The filter has taken no row, so it has no time to forecast from. Call update({}, time=...).")
    return estimate, (cursor.counts[rules.move_clock], cursor.n_rows)


def _check_estimate(estimate: object, model: Specification) -> None:
    if not isinstance(estimate, Estimate):
        raise ValueError(
            f"A forecast starts from one estimate, such as a batch result, a live filter or tracks[name]; "
            f"got {type(estimate)}."
        )
    if not isinstance(estimate, GaussianEstimate | ParticleEstimate | FiniteEstimate | MixtureEstimate):
        raise ValueError(
            "Each of a posterior's paths has parameters of its own, so no one model can carry them on. Add empty rows "
            "to the data before sampling, and read the forecast from the last rows of its states."
        )
    if list(estimate._labels) != model.layout.labels:
        raise ModelError(
            f"The estimate has the states {list(estimate._labels)}, but the model has {model.layout.labels}."
        )


def _resume_components(model: Specification, estimate: Estimate, seed: list[Any]) -> None:
    """Ready the components for a forecast, given what the estimate's run found of any state that they keep."""
    ending = resume_point(model, estimate)
    for position, component in enumerate(model.components):
        key = component.kind, component.name
        component.behaviour.state = ending.states.get(key)
        if how := ending.counters.get(key):
            warn(
                f"{component.name} {how} in each call, and a forecast starts from it as it was made. If a later row "
                "depends on that, keep it in a state of the model."
            )
        resume_component(component, "a forecast cannot know the state that it had reached", [*seed, position])


def _by_particles(
    schedule: Schedule, estimate: Any, levels: np.ndarray, engine: str, rng: np.random.Generator
) -> tuple[Estimate, Estimate | None]:
    """Move the last particles, or draws from the last distribution, and return estimates of the states and readings."""
    layout = schedule.layout
    if isinstance(estimate, GaussianEstimate):
        particles = MultivariateNormal(estimate._mean[-1], estimate._last_cov()).sample(_N_DRAWS, rng)
        weights = np.full(_N_DRAWS, 1 / _N_DRAWS)
        dtypes = dict.fromkeys(layout.shapes, np.dtype(float))
    else:
        has_particles = isinstance(estimate, ParticleEstimate)
        frame = estimate._particles if has_particles else estimate._draws(-1, _N_DRAWS, rng)
        particles = frame.to_numpy(float)
        weights = estimate.weights if has_particles else np.full(_N_DRAWS, 1 / _N_DRAWS)
        dtypes = {name: frame.dtypes.iloc[span.start] for name, span in layout.columns.items()}
    with np.errstate(divide="ignore"):
        start = wrap_angles(layout.angles, layout.split(particles, dtypes)) | {DENSITY: np.log(weights)}
    prepared = PreparedModel(schedule, engine, len(weights), dtypes)
    drawing_parts, extended, columns = with_drawn_readings(schedule)
    feynman_kac = FeynmanKac(
        schedule.revise([*(part for part in schedule.parts if part.moves), *drawing_parts], extended),
        lambda n, rng: start,
        summarised=extended,
    )
    backend = prepared.backend(feynman_kac)
    run = Run.start(backend, len(weights), new_key(rng), Settings(0, 0.0, levels, None, errors=True, tallies=True))
    results = run.advance()
    schedule.review_time()
    last = extended.frame(run.cloud.latest, backend.dtypes)
    frequencies = run.frequencies()
    is_error_unknown = np.isinf(getattr(estimate, "_mcse", [0])[-1]).any()

    def result(span: slice, labels: Sequence[Any]) -> Estimate:
        return ParticleEstimate(
            method="Particle forecast",
            angles=tuple(label for label, angle in zip(labels, extended.angular()[span], strict=True) if angle),
            engine=backend.name,
            engine_reason=backend.reason,
            linear_states=(),
            **schedule.placement(),
            _labels=tuple(labels),
            _mean=results.means[:, span],
            _std=results.stds[:, span],
            _log_likelihoods=np.zeros(len(results)),
            _paths=None,
            _frequencies={
                label: frequencies[own]
                for label, own in zip(labels, extended.labels[span], strict=True)
                if own in frequencies
            },
            _quantiles=quantiles_by_level(results.summaries[:, span], levels),
            log_likelihood_se=0.0,
            _mcse=results.mcse[:, span] + (np.inf if is_error_unknown else 0),
            _ess=results.ess,
            _particles=last.iloc[:, span].set_axis(list(labels), axis=1),
            _weights=run.cloud.weights(),
            _has_failed=not getattr(estimate, "reliable", True),
        )

    n_states = len(layout.labels)
    states = result(slice(n_states), layout.labels)
    readings = result(slice(n_states, None), columns) if columns else None
    return states, readings


def _in_sensor_units(model: Specification, estimate: Estimate, states: Estimate, readings: Any) -> Forecast:
    """Return the forecast, with angle readings in degrees, or from zero up, if their sensor gives them so."""
    if readings is None or not any(map(model.layout.is_direction, readings._labels)):
        return Forecast(states, readings)
    unit = np.where([label in model.degrees for label in readings._labels], 180 / np.pi, 1.0)
    from_zero = np.array([_runs_from_zero(model, estimate, label) for label in readings._labels])

    def turns(angles: Any) -> Any:
        return np.where(from_zero, -2 * np.pi * np.floor(angles / (2 * np.pi)), 0.0)

    shift = turns(readings._mean)
    changes = {"_mean": (readings._mean + shift) * unit, "_std": readings._std * unit}
    changes["angles"] = tuple(label for label in readings.angles if label not in model.degrees)
    if isinstance(readings, GaussianEstimate):
        changes["_factors"] = readings._factors * unit
    else:
        changes["_quantiles"] = {level: (values + shift) * unit for level, values in readings._quantiles.items()}
        changes["_particles"] = (readings._particles + turns(readings._particles.to_numpy(float))) * unit
        changes["_mcse"] = readings._mcse * unit
    return Forecast(states, dataclasses.replace(readings, **changes))


def _runs_from_zero(model: Specification, estimate: Estimate, column: Any) -> bool:
    """Return whether a column of angles runs from zero to a full turn, to judge by its readings so far.

    If they suit either convention, only a compass bearing does.
    """
    past = estimate._evidence.readings.get(column, np.zeros(0))
    if not model.layout.is_direction(column) or (past < 0).any():
        return False
    return column in model.compass or bool((past > (180 if column in model.degrees else np.pi)).any())
