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
from smc.gaussian.recursion import Recursion, angular_columns, summarise
from smc.particle.running import Filter, Options
from smc.results.estimate import multiply_out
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
        The moments of the states, given each row and the earlier ones.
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
    start = linear_start(schedule.model)
    system = LinearSystem(schedule)
    run = Recursion(system, start, keeps="predicted")
    run.filter()
    run.review()

    means, transposed_factors, _ = run.records.predicted
    maps = system.observation_maps()
    depends_on_diffuse = ((maps.matrices != 0) & np.isnan(means)[:, None]).any(axis=2)
    readings = np.where(depends_on_diffuse, np.nan, schedule.timeline.rows.readings.T)
    predicted = Gaussians(np.nan_to_num(means), transposed_factors.swapaxes(1, 2))
    _, innovations = update(predicted, maps, readings, angular_columns(schedule.layout, schedule.model.columns))

    residuals = innovations.values / np.where(innovations.stds > 0, innovations.stds, np.nan)
    counts = np.isfinite(innovations.standardised).sum(axis=1)
    nis, n_readings = np.where(counts > 0, [np.nansum(innovations.standardised**2, axis=1), counts], np.nan)
    filtered, _ = summarise(schedule.layout, run.moments)
    covariances = multiply_out(run.moments.means, run.moments.factors)
    log_likelihoods = run.records.log_likelihoods
    return Predictions(special.ndtr(residuals), residuals, nis, n_readings, log_likelihoods, filtered, covariances)


def by_particles(schedule: Schedule, options: Options, rng: np.random.Generator) -> Predictions:
    """Let each particle draw its own readings, and weigh them as the particles were weighed before the row.

    So any distribution will do, even one with no distribution function.
    """
    bootstrap = Filter(schedule, options)
    n_particles = options.n_particles
    drawing_parts, layout, drawn_columns = with_drawn_readings(schedule)
    feynman_kac = FeynmanKac(schedule.revise([*schedule.parts, *drawing_parts], layout), schedule.model.start)
    run = Run.start(bootstrap.prepared.backend(feynman_kac), n_particles, new_key(rng), options.settings(np.zeros(0)))
    cloud, results = run.cloud, run.results
    readings = schedule.timeline.rows.readings.T
    places = schedule.timeline.places(drawn_columns)
    is_angle = angular_columns(schedule.layout, schedule.model.columns)
    is_angle_state = schedule.layout.angular()
    n_states = len(is_angle_state)

    pit = np.empty(readings.shape)
    nis = np.empty((2, len(readings)))
    covariances = np.empty((len(readings), n_states, n_states))
    weights = cloud.weights()
    for t, row in enumerate(readings):
        prior_weights = np.full(n_particles, 1 / n_particles) if cloud.is_resampled else weights
        run.advance(1)
        weights = cloud.weights()
        excess = np.full((len(row), n_particles), np.nan)
        excess[places] = cloud.latest[n_states:] - row[places, None]
        # The circle is cut opposite the prediction. Cut opposite the reading, it would leave any reading in the middle.
        heading = np.angle(np.exp(1j * excess[is_angle]) @ prior_weights)[:, None]
        excess[is_angle] -= whole_turns(excess[is_angle] - heading)
        pit[t] = _pit(excess, prior_weights, rng)
        nis[:, t] = squared_distance(*_moments(excess, prior_weights))
        offsets = cloud.latest[:n_states] - results.means[t, :, None]
        offsets[is_angle_state] = wrap(offsets[is_angle_state])
        covariances[t] = _moments(offsets, weights)[1]
    bootstrap.review(results)
    return Predictions(pit, special.ndtri(pit), nis[0], nis[1], results.log_likelihoods, results.means, covariances)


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


def _pit(excess: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the share of each column's draws that lie below its reading, given the draws less the reading.

    A tie, as between counts, is broken at random. The reading counts as one more draw, so no share is exactly 0 or 1.
    """
    n_particles = len(weights)
    centre = excess @ weights
    below = (excess < 0) @ weights
    ties = (excess == 0) @ weights
    pit = (n_particles * below + rng.random(len(excess)) * (n_particles * ties + 1)) / (n_particles + 1)
    for k in np.flatnonzero(excess.max(axis=1) < 0):
        pit[k] = 1 - _tail_probability(-centre[k], excess[k] - centre[k], weights, 1 - pit[k])
    for k in np.flatnonzero(excess.min(axis=1) > 0):
        pit[k] = _tail_probability(centre[k], centre[k] - excess[k], weights, pit[k])
    return np.where(np.isnan(centre), math.nan, pit)


def _tail_probability(reading: float, draws: np.ndarray, weights: np.ndarray, most: float) -> float:
    """Estimate the probability, up to `most`, of a reading above all the draws. Both are measured from the mean.

    Counting can only say that it is under 1/N, which no test would take for an outlier. So the tail is carried on as a
    power law (Hill, 1975), which overstates the chance for any lighter one.
    """
    order = np.argsort(-draws)
    count = min(max(int(np.searchsorted(np.cumsum(weights[order]), _TAIL)), 20), len(draws) - 1)
    top, shares = draws[order[:count]], weights[order[:count]]
    threshold = draws[order[count]]
    gaps = np.diff(np.unique(draws))
    spacing = gaps.min() if len(gaps) else math.inf  # Between counts, a tail may end anywhere.
    if not (threshold > 0 and shares.sum() > 0 and reading - spacing > threshold + spacing):
        return max(most, _LEAST_TAIL)
    hill_index = max(np.average(np.log(top / threshold), weights=shares), 0.1)
    probability = shares.sum() * ((threshold + spacing) / (reading - spacing)) ** (1 / hill_index)
    return max(min(probability, most), _LEAST_TAIL)


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = values @ weights
    offsets = values - centre[:, None]
    return centre, (offsets * weights) @ offsets.T
