"""The ensemble Kalman filter, in its serial square-root form (Whitaker and Hamill, 2002).

The particle loop moves the members, and has each of them predict the row's readings. Where a particle filter would
then weigh them, this shifts them, so that their mean and covariance change as a Kalman filter's would.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from smc.distributions.covariance import transform
from smc.each_series import per_track
from smc.engine.cloud import new_key
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.loop import Run
from smc.engine.preparation import ENGINES, PreparedModel
from smc.engine.sweeper import Settings
from smc.errors import DegeneracyWarning, StateOverflowError, check_choice, check_count, warn
from smc.gaussian.blas import one_thread
from smc.gaussian.ensemble_analysis import analyse, whiten_with_angles
from smc.gaussian.recursion import angular_columns
from smc.gaussian.suitability import refuse_whole_numbers, require_distributions, warn_of_blind_sensors
from smc.memory import require_memory
from smc.results.estimate import EnsembleEstimate
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.gaussians import GaussianReading
from smc.ssm.inputs import Inputs
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule
from smc.ssm.views import States, graph_in
from smc.tracing.checks import FINITE, require
from smc.tracing.symbol import spread
from smc.tracing.ufuncs import FLOAT
from smc.typing import Data, Seed

# After its states, a member has these for each observed column. The variance of a cell that is not read is zero.
_RESIDUALS, _VARIANCES, _LOG_JACOBIANS = "residuals", "variances of the noise", "log-Jacobians of the residuals"
# The filter has diverged if so many squared standardised innovations in a row, each cut off at 9, have a mean over 3.
_WINDOW, _MOST_COUNTED, _DIVERGED = 50, 9.0, 3.0


@per_track
@recorded
def ensemble_kalman_filter(
    model: StateSpaceModel,
    data: Data,
    *,
    n_members: int = 100,
    inflation: float = 1.0,
    engine: str = "auto",
    rng: Seed = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> EnsembleEstimate:
    """Approximate the filter by an ensemble whose members are shifted towards each reading, and never weighed.

    It suits models with dozens of nonlinear states, where a particle filter would collapse. With many members it tends
    to `kalman_filter` on a linear-Gaussian model. On any other, its error is not known.

    Parameters
    ----------
    model : StateSpaceModel
        With states that are real numbers, and sensors that define `distribution`. The moves may have any noise.
    data : DataFrame, Series, array, or a list of frames
    n_members : int
        There should be more than there are directions in which the model's errors grow.
    inflation : float
        Before each row's readings, the members' distances from their mean are multiplied by this. A small ensemble
        underestimates its spread, and needs about 1.02 to 1.1.
    engine : {"auto", "compiled", "numpy"}
    rng : seed or numpy.random.Generator, optional
    by : column or index level, optional
        Tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a function that
        builds each track's model from its rows.
    n_jobs : int
        How many workers share out those tracks; -1 is one for each core.

    Returns
    -------
    EnsembleEstimate

    Warns
    -----
    DegeneracyWarning
        If the readings keep falling far outside the ensemble's predictions.

    References
    ----------
    Whitaker and Hamill (2002), Ensemble data assimilation without perturbed observations.

    Examples
    --------
    >>> model = smc.models.lorenz96()
    >>> truth, readings = model.simulate(0.05 * np.arange(200), rng=0)
    >>> result = smc.ensemble_kalman_filter(model, readings, n_members=60, inflation=1.03, rng=1)
    >>> bool(((result.mean - truth) ** 2).mean(axis=None) < 1)
    True
    """
    check_choice("engine", engine, ENGINES)
    if check_count("n_members", n_members, 100_000_000) < 2:
        raise ValueError("n_members must be at least 2, since one member has no spread.")
    if not (isinstance(inflation, float | int | np.number) and 1 <= inflation < math.inf):
        raise ValueError(f"inflation is a factor of at least 1, such as 1.05; got {inflation!r}.")
    schedule = Schedule.on_data(specify(model), data, "filter")
    return _filter(schedule, engine, int(n_members), float(inflation), new_key(np.random.default_rng(rng)))


def _filter(schedule: Schedule, engine: str, n_members: int, inflation: float, key: int) -> EnsembleEstimate:
    model, layout, timeline = schedule.model, schedule.layout, schedule.timeline
    n_rows, d = len(timeline), len(layout.labels)
    model.require_proper_start("an ensemble")
    require_distributions(model)
    refuse_whole_numbers(schedule)
    prepared = PreparedModel(schedule, engine, n_members, dict.fromkeys(layout.shapes, FLOAT))
    warn_of_blind_sensors(prepared)
    require_memory(
        8 * n_rows * d * min(d, n_members), f"The covariances at {n_rows:,} rows", "Use fewer rows at a time."
    )
    means, factors = np.empty((n_rows, d)), np.empty((n_rows, min(d, n_members), d))
    log_likelihoods, innovations = np.empty(n_rows), np.full((n_rows, len(model.columns)), np.nan)

    feynman_kac, with_angles = _forecasts(schedule)
    backend = prepared.backend(feynman_kac)
    run = Run.start(backend, n_members, key, Settings(0, 0.0, None, None))
    is_angle = layout.angular().astype(np.int64)
    anomalies = np.empty((d + len(model.columns), n_members))
    with one_thread(d), np.errstate(all="ignore"):
        for t in range(n_rows):
            run.advance(1)
            for residuals, is_angle_column, whiteners in with_angles:
                whiten_with_angles(run.cloud.latest[residuals], is_angle_column, run.cloud.latest[whiteners])
            own_inflation = inflation if schedule.weighed[t] else 1.0
            log_likelihoods[t] = analyse(run.cloud.latest, is_angle, own_inflation, anomalies, means[t], innovations[t])
            factors[t] = np.linalg.qr(anomalies[:d].T, mode="r")
        stds = np.sqrt(np.einsum("rki,rki->ri", factors, factors))
    has_overflowed = ~np.isfinite(means + stds)
    if has_overflowed.any():
        row, column = np.argwhere(has_overflowed)[0]
        raise StateOverflowError.at(layout.labels[column], timeline.label(row))
    schedule.review_time()
    return EnsembleEstimate(
        method="Ensemble Kalman filter",
        angles=layout.angle_labels(),
        **schedule.placement(),
        _labels=tuple(layout.labels),
        _mean=means,
        _std=stds,
        _log_likelihoods=log_likelihoods + (timeline.log_unit_jacobians() if model.degrees else 0.0),
        _paths=None,
        _factors=factors,
        engine=backend.name,
        engine_reason=backend.reason,
        reliable=not _review_innovations(schedule, innovations),
        _members=layout.frame(run.cloud.latest, backend.dtypes),
    )


def _forecasts(schedule: Schedule) -> tuple[FeynmanKac, list[tuple[slice, np.ndarray, slice]]]:
    """Return a Feynman-Kac model with no weights, whose sensors write what the analysis needs beside the states.

    A sensor that reads angles leaves its residuals to be whitened later. For each such sensor, this also returns the
    columns of those, which of them are angles, and the columns of its whitener.
    """
    model, columns = schedule.model, schedule.model.columns
    is_angle = {sensor.columns: angular_columns(model.layout, sensor.columns) for sensor in model.sensors}
    whiteners = {own: f"whitener of {own}" for own, flags in is_angle.items() if flags.any()}
    names = _RESIDUALS, _VARIANCES, _LOG_JACOBIANS
    shapes = dict.fromkeys(names, (len(columns),)) | {name: (len(own) ** 2,) for own, name in whiteners.items()}
    layout = model.layout.extended(shapes)
    with_angles = []
    for own, name in whiteners.items():
        first, span = layout.columns[_RESIDUALS][columns.index(own[0])], layout.columns[name]
        with_angles.append(
            (slice(first, first + len(own)), is_angle[own].astype(np.int64), slice(span.start, span.stop))
        )

    def predict_readings(sensor: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        items = {name: [x[name][:, k] for k in range(size)] for name, (size,) in shapes.items()}

        def write(name: str, places: list[int], values: Any) -> None:
            require(values, FINITE, "the mean and the variance of a reading")
            table = spread(graph_in(x), values, (len(x), len(places)))
            for k, place in enumerate(places):
                items[name][place] = table[:, k]

        for factor in evaluate(sensor, x, inputs).observed():
            reading = GaussianReading.of(factor, x)
            residuals, whitener, variances, log_jacobians = reading.decorrelated()
            if sensor.columns in whiteners:
                own, k = [sensor.columns.index(column) for column in factor.names], len(sensor.columns)
                whitener = np.eye(len(own)) if whitener is None else whitener
                for place, row in enumerate(own):
                    write(whiteners[sensor.columns], [row * k + column for column in own], whitener[..., place, :])
            elif whitener is not None:
                residuals = transform(whitener, residuals)
            for name, values in zip(names, (residuals, variances, log_jacobians), strict=True):
                write(name, [columns.index(column) for column in factor.names], values)
        return {**x, **{name: np.stack(own, axis=1) for name, own in items.items()}}

    parts = [
        part if part.moves else dataclasses.replace(part, operation=predict_readings, layout=layout, derived=True)
        for part in schedule.parts
    ]
    return FeynmanKac(schedule.revise(parts, layout), model.start), with_angles


def _review_innovations(schedule: Schedule, innovations: np.ndarray) -> bool:
    """Warn if the standardised innovations stay far too large, and return whether they do."""
    rows, columns = np.nonzero(~np.isnan(innovations))
    sums = np.cumsum(np.append(0.0, np.minimum(innovations[rows, columns] ** 2, _MOST_COUNTED)))
    far = np.flatnonzero(sums[_WINDOW:] - sums[:-_WINDOW] > _DIVERGED * _WINDOW)
    if len(far):
        warn(
            f"The ensemble has lost the states by {schedule.timeline.label(rows[far[0] + _WINDOW - 1])}: the readings "
            "keep falling far outside its predictions, so its bands are too narrow. Use more members or more "
            "inflation. If that does not help, the model has too little noise.",
            DegeneracyWarning,
        )
    return bool(len(far))
