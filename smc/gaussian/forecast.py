"""Exact forecasts of a linear-Gaussian model."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from smc.angles import wrap
from smc.distributions.covariance import factorize
from smc.gaussian.batch import AffineMaps, Gaussians, predict
from smc.gaussian.linear_system import LinearSystem
from smc.gaussian.recursion import Recursion, angular_columns
from smc.gaussian.state import State
from smc.results.estimate import GaussianEstimate


def forecast_exactly(
    system: LinearSystem, estimate: GaussianEstimate
) -> tuple[GaussianEstimate, GaussianEstimate | None]:
    """Return the states and the readings that follow an estimate, on a timeline that has no readings of its own."""
    schedule = system.schedule
    start = State.of(estimate._mean[-1], factorize(estimate._last_cov(), "the last covariance").root)
    run = Recursion(system, start, keeps="filtered")
    run.filter()
    run.review()
    states = run.estimate("Kalman forecast")

    drawn = {name for part in schedule.parts if not part.moves for name in part.component.columns}
    columns = [name for name in schedule.model.columns if name in drawn]
    if not columns:
        return states, None
    maps = AffineMaps(*(array[:, schedule.timeline.places(columns)] for array in system.observation_maps()))
    readings = predict(Gaussians(run.moments.means, run.moments.factors.swapaxes(1, 2)), maps)
    is_angle = angular_columns(schedule.layout, columns)
    return states, dataclasses.replace(
        states,
        angles=tuple(itertools.compress(columns, is_angle)),
        _labels=tuple(columns),
        _mean=np.where(is_angle, wrap(readings.means), readings.means),
        _std=np.linalg.norm(readings.factors, axis=2),
        _factors=readings.factors.swapaxes(1, 2),
    )
