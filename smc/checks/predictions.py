"""The distribution of each row's readings given the earlier rows, and its exact form."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from smc.gaussian.batch import Gaussians, Innovations, update
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.recursion import Recursion, angular_columns, summarise
from smc.results.estimate import multiply_out
from smc.ssm.schedule import Schedule


class Predictions(NamedTuple):
    """How each row's readings compare with their predictions. Anything that was not predicted is NaN.

    Attributes
    ----------
    pit, residuals : array of shape (rows, columns)
        The probability integral transform of each reading, and the standard normal quantile of that.
    nis, n_readings : array of shape (rows,)
        The normalised innovation squared, and its degrees of freedom.
    means, covariances : array
        The moments of the states, given each row and the earlier ones.
    is_trusted : array of shape (rows,)
        False where the filter had lost the posterior when it made the prediction.
    failure : str or None
        The filter's warning, if it failed.
    """

    pit: np.ndarray
    residuals: np.ndarray
    nis: np.ndarray
    n_readings: np.ndarray
    log_likelihoods: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    is_trusted: np.ndarray
    failure: str | None = None


def by_kalman(schedule: Schedule) -> Predictions:
    """Take the innovations of each row from the Gaussian step. Raises `NotLinearGaussianError` if there are none."""
    start = linear_start(schedule.model)
    start = start.only_diffuse() if schedule.has_start_part else start
    system = LinearSystem(schedule)
    run = Recursion(system, start, keeps="predicted")
    run.filter()
    run.review()
    innovations = innovations_of(system, run)
    residuals = innovations.values / np.where(innovations.stds > 0, innovations.stds, np.nan)
    counts = np.isfinite(innovations.standardised).sum(axis=1)
    nis, n_readings = np.where(counts > 0, [np.nansum(innovations.standardised**2, axis=1), counts], np.nan)
    filtered, _ = summarise(schedule.layout, run.moments)
    covariances = multiply_out(run.moments.means, run.moments.factors)
    scores = nis, n_readings, run.records.log_likelihoods
    return Predictions(special.ndtr(residuals), residuals, *scores, filtered, covariances, np.ones(len(nis), bool))


def innovations_of(system: LinearSystem, run: Recursion) -> Innovations:
    """Compare a run's predictions with the readings. Those that depend on a state that is still diffuse are NaN."""
    schedule = system.schedule
    means, transposed_factors, _ = run.records.predicted
    maps = system.observation_maps()
    depends_on_diffuse = ((maps.matrices != 0) & np.isnan(means)[:, None]).any(axis=2)
    readings = np.where(depends_on_diffuse, np.nan, schedule.timeline.rows.readings.T)
    predicted = Gaussians(np.nan_to_num(means), transposed_factors.swapaxes(1, 2))
    return update(predicted, maps, readings, angular_columns(schedule.layout, schedule.model.columns))[1]


def squared_distance(offset: np.ndarray, cov: np.ndarray) -> tuple[float, float]:
    """Return the squared Mahalanobis length of the components that are known, and its degrees of freedom."""
    scale = np.sqrt(cov.diagonal())
    is_known = ~np.isnan(offset) & (scale > 0)
    if not is_known.any():
        return math.nan, math.nan
    standardised = offset[is_known] / scale[is_known]
    correlation = cov[is_known][:, is_known] / np.outer(scale[is_known], scale[is_known])
    solution, _, rank, _ = np.linalg.lstsq(correlation, standardised, rcond=1e-10)
    return standardised @ solution, int(rank)
