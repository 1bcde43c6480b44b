"""The distribution of each row's readings given the earlier rows: exactly, or by particles."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from smc.angles import whole_turns, wrap
from smc.engine.cloud import new_key
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.loop import Run
from smc.gaussian.batch import Gaussians, update
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.recursion import Recursion, summarise
from smc.particle.running import Filter, Options
from smc.ssm.schedule import Schedule
from smc.ssm.simulation import with_drawn_readings

_TAIL = 0.01  # This share of the draws tells how their distribution falls off.
_LEAST_TAIL = 1e-15  # One less anything smaller would round to one.


class Predictions(NamedTuple):
    """How each row's readings compare with their predictions. Anything that was not predicted is NaN.

    Attributes
    ----------
    pit, residuals : array of shape (rows, columns)
        The probability integral transform of each reading, and the standard normal quantile of that.
    nis, n_readings : array of shape (rows,)
        The normalised innovation squared, and its degrees of freedom.
    means, covariances : array
        Those of the states, given each row and the earlier ones.
    """

    pit: np.ndarray
    residuals: np.ndarray
    nis: np.ndarray
    n_readings: np.ndarray
    log_likelihoods: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def by_kalman(schedule: Schedule) -> Predictions:
    """Take the innovations of each row from the Gaussian step. Raises `NotLinearGaussianError` if there are none."""
    start, system = linear_start(schedule.model), LinearSystem(schedule)
    run = Recursion(system, start, keeps="predicted")
    run.filter()
    run.review()

    means, transposed_factors = run.records.predicted
    maps = system.observation_maps()
    depends_on_diffuse = ((maps.matrices != 0) & np.isnan(means)[:, None]).any(axis=2)
    readings = np.where(depends_on_diffuse, np.nan, schedule.timeline.rows.readings.T)
    predicted = Gaussians(np.nan_to_num(means), transposed_factors.swapaxes(1, 2))
    _, innovations = update(predicted, maps, readings, _angle_columns(schedule))

    residuals = innovations.values / np.where(innovations.stds > 0, innovations.stds, np.nan)
    counts = np.isfinite(innovations.standardised).sum(axis=1)
    nis, n_readings = np.where(counts > 0, [np.nansum(innovations.standardised**2, axis=1), counts], np.nan)
    filtered, _, covariances = summarise(schedule.layout, run.moments)
    log_likelihoods = run.records.log_likelihoods
    return Predictions(special.ndtr(residuals), residuals, nis, n_readings, log_likelihoods, filtered, covariances)


def by_particles(schedule: Schedule, options: Options, rng: np.random.Generator) -> Predictions:
    """Let each particle draw its own readings, and weigh them as the particles were weighed before the row.

    So any distribution will do, even one with no distribution function.
    """
    bootstrap, n = Filter(schedule, options), options.n_particles
    drawing, layout, drawn = with_drawn_readings(schedule)
    feynman_kac = FeynmanKac(schedule.revise([*schedule.parts, *drawing], layout), schedule.model.start)
    run = Run.start(bootstrap.prepared.backend(feynman_kac), n, new_key(rng), options.settings(np.zeros(0)))
    cloud, results = run.cloud, run.results
    readings, is_angle = schedule.timeline.rows.readings.T, _angle_columns(schedule)
    places, is_angle_state = schedule.timeline.places(drawn), schedule.layout.angular()
    d = len(is_angle_state)

    pit = np.empty(readings.shape)
    nis = np.empty((2, len(readings)))
    covariances = np.empty((len(readings), d, d))
    weights = cloud.weights()
    for t, row in enumerate(readings):
        before = np.full(n, 1 / n) if cloud.is_resampled else weights
        run.advance(1)
        weights = cloud.weights()
        excess = np.full((len(row), n), np.nan)
        excess[places] = cloud.latest[d:] - row[places, None]
        # The circle is cut opposite the prediction. Cut opposite the reading, it would leave any reading in the middle.
        heading = np.angle(np.exp(1j * excess[is_angle]) @ before)[:, None]
        excess[is_angle] -= whole_turns(excess[is_angle] - heading)
        pit[t] = _pit(excess, before, rng)
        nis[:, t] = squared_distance(*_moments(excess, before))
        offsets = cloud.latest[:d] - results.means[t, :, None]
        offsets[is_angle_state] = wrap(offsets[is_angle_state])
        covariances[t] = _moments(offsets, weights)[1]
    bootstrap.review(results)
    return Predictions(pit, special.ndtri(pit), nis[0], nis[1], results.log_likelihoods, results.means, covariances)


def squared_distance(offset: np.ndarray, cov: np.ndarray) -> tuple[float, float]:
    """Return the squared Mahalanobis length of the components that are known, and its degrees of freedom."""
    scale = np.sqrt(cov.diagonal())
    if not (is_known := ~np.isnan(offset) & (scale > 0)).any():
        return math.nan, math.nan
    standardised = offset[is_known] / scale[is_known]
    correlation = cov[is_known][:, is_known] / np.outer(scale[is_known], scale[is_known])
    solution, _, rank, _ = np.linalg.lstsq(correlation, standardised, rcond=1e-10)
    return standardised @ solution, int(rank)


def _angle_columns(schedule: Schedule) -> np.ndarray:
    return np.array([name in schedule.layout.angles for name in schedule.model.columns])


def _pit(excess: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the share of each column's draws that lie below its reading, given the draws less the reading.

    A tie, as between counts, is broken at random. The reading counts as one more draw, so no share is exactly 0 or 1.
    """
    n, centre = len(weights), excess @ weights
    below, ties = (excess < 0) @ weights, (excess == 0) @ weights
    pit = (n * below + rng.random(len(excess)) * (n * ties + 1)) / (n + 1)
    for k in np.flatnonzero(excess.max(axis=1) < 0):
        pit[k] = 1 - _beyond(-centre[k], excess[k] - centre[k], weights, 1 - pit[k])
    for k in np.flatnonzero(excess.min(axis=1) > 0):
        pit[k] = _beyond(centre[k], centre[k] - excess[k], weights, pit[k])
    return np.where(np.isnan(centre), math.nan, pit)


def _beyond(reading: float, draws: np.ndarray, weights: np.ndarray, most: float) -> float:
    """The chance of a reading that lies above all the draws. Both are measured from the mean.

    Counting can only say that it is under 1/N, which no test would take for an outlier. So the tail is carried on as a
    power law (Hill, 1975), which overstates the chance for any lighter one.
    """
    order = np.argsort(-draws)
    count = min(max(int(np.searchsorted(np.cumsum(weights[order]), _TAIL)), 20), len(draws) - 1)
    top, shares, edge = draws[order[:count]], weights[order[:count]], draws[order[count]]
    gaps = np.diff(np.unique(draws))
    grain = gaps.min() if len(gaps) else math.inf  # between counts, a tail may end anywhere
    if not (edge > 0 and shares.sum() > 0 and reading - grain > edge + grain):
        return max(most, _LEAST_TAIL)
    heaviness = max(np.average(np.log(top / edge), weights=shares), 0.1)
    return max(min(shares.sum() * ((edge + grain) / (reading - grain)) ** (1 / heaviness), most), _LEAST_TAIL)


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = values @ weights
    offsets = values - centre[:, None]
    return centre, (offsets * weights) @ offsets.T
