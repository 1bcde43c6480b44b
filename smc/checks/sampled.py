"""Predictions by simulation: weighted draws of the last row's states are moved, and each draws its own readings.

So any filter will do, and any distribution, even one with no distribution function.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from smc.angles import whole_turns, wrap
from smc.checks.predictions import Predictions, squared_distance
from smc.engine.cloud import new_key
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.engine.sweeper import Settings
from smc.gaussian.recursion import angular_columns
from smc.particle.failures import failure_message
from smc.particle.options import Options
from smc.particle.running import Filter
from smc.results.estimate import Estimate
from smc.ssm.drawing import with_drawn_readings
from smc.ssm.schedule import Schedule

_TAIL = 0.01  # This share of the draws tells how their distribution falls off.
_LEAST_TAIL = 1e-15  # One less anything smaller would round to one.


def by_particles(schedule: Schedule, options: Options, rng: np.random.Generator) -> Predictions:
    """Predict each row from a particle filter's cloud at the row before."""
    chosen = Filter(schedule, options)
    settings = options.settings(np.zeros(0), monitored="states")
    # The bootstrap filter's own moves are predictions. It needs no others, and so suits a transition that keeps state.
    weighs = options.method == "bootstrap"
    predictor = _Predictor(chosen.prepared, options.n_particles, settings if weighs else None, rng)
    run = predictor.run if weighs else chosen.start(new_key(rng), settings)
    cloud, results, is_angle = run.cloud, run.results, schedule.layout.angular()
    covariances = np.empty((len(results), len(is_angle), len(is_angle)))
    for t in range(len(results)):
        predictor.predict()
        if not weighs:
            run.advance(1)
        states = chosen.states(cloud)
        offsets = states - results.means[t, :, None]
        offsets[is_angle] = wrap(offsets[is_angle])
        covariances[t] = _moments(offsets, cloud.weights())[1]
        if not weighs:
            predictor.start_from(states, cloud.weights())
    schedule.review_time()
    is_trusted = np.append(True, results.is_lost[:-1] == 0)
    failure = failure_message(run, options, chosen.prepared, is_live=False) if cloud.has_failed else None
    return predictor.predictions(results.log_likelihoods, results.means, covariances, is_trusted, failure)


def by_distributions(
    schedule: Schedule, estimates: list[Estimate], options: Options, rng: np.random.Generator
) -> Predictions:
    """Predict each row from draws of a filter's distribution at the row before. Each series has its own estimate."""
    n_particles, is_angle = options.n_particles, schedule.layout.angular()
    predictor = _Predictor(PreparedModel(schedule, options.engine, n_particles), n_particles, None, rng)
    for estimate in estimates:
        for row in range(len(estimate._mean)):
            predictor.predict()
            states = estimate._draws(row, n_particles, rng).to_numpy(float).T
            states = np.where(is_angle[:, None], wrap(states), states)
            predictor.start_from(states, np.full(n_particles, 1 / n_particles))
    fields = ([getattr(estimate, name) for estimate in estimates] for name in ("_log_likelihoods", "_mean", "cov"))
    log_likelihoods, means, covariances = map(np.concatenate, fields)
    return predictor.predictions(log_likelihoods, means, covariances, np.ones(len(means), bool), None)


class _Predictor:
    """Moves particles by the model, one row at a time, and compares the readings that they draw with the real ones.

    Given a filter's `settings`, it goes on to weigh and resample them, and so is a bootstrap filter.
    """

    def __init__(
        self, prepared: PreparedModel, n_particles: int, settings: Settings | None, rng: np.random.Generator
    ) -> None:
        schedule = prepared.schedule
        drawing_parts, layout, drawn_columns = with_drawn_readings(schedule)
        parts = [part for part in schedule.parts if part.moves or settings is not None]
        backend = prepared.backend(FeynmanKac(schedule.revise([*parts, *drawing_parts], layout), schedule.model.start))
        self.run = Run.start(backend, n_particles, new_key(rng), settings or Settings(0, 0.0, None, None))
        self._rng = rng
        self._n_states = len(schedule.layout.labels)
        self._readings = schedule.timeline.rows.readings.T
        self._places = schedule.timeline.places(drawn_columns)
        self._is_angle = angular_columns(schedule.layout, schedule.model.columns)
        self._pit = np.empty(self._readings.shape)
        self._nis = np.empty((2, len(self._readings)))

    def start_from(self, states: np.ndarray, weights: np.ndarray) -> None:
        """Replace the particles by others, of shape (states, n)."""
        self.run.cloud.replace(states, weights)

    def predict(self) -> None:
        """Take the next row."""
        cloud, t, is_angle = self.run.cloud, self.run.n_done, self._is_angle
        n_particles, row = len(cloud.log_weights), self._readings[t]
        weights = np.full(n_particles, 1 / n_particles) if cloud.is_resampled else cloud.weights()
        self.run.advance(1)
        excess = np.full((len(row), n_particles), np.nan)
        excess[self._places] = cloud.latest[self._n_states :] - row[self._places, None]
        unwrap_excess(excess, is_angle, weights)
        self._pit[t] = _pit(excess, weights, self._rng)
        self._nis[:, t] = squared_distance(*_moments(excess, weights))

    def predictions(
        self,
        log_likelihoods: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        is_trusted: np.ndarray,
        failure: str | None,
    ) -> Predictions:
        """Return the predictions of all the rows, together with a filter's results."""
        scores = self._nis[0], self._nis[1], log_likelihoods
        return Predictions(self._pit, special.ndtri(self._pit), *scores, means, covariances, is_trusted, failure)


def unwrap_excess(excess: np.ndarray, is_angle: np.ndarray, weights: np.ndarray) -> None:
    """Put on one turn the angles among some draws less their readings, which have shape (columns, draws).

    The circle is cut opposite the prediction. Cut opposite the reading, it would leave any reading in the middle.
    """
    heading = np.angle(np.exp(1j * excess[is_angle]) @ weights)[:, None]
    excess[is_angle] -= whole_turns(excess[is_angle] - heading)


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
        pit[k] = 1 - tail_probability(-centre[k], excess[k] - centre[k], weights, 1 - pit[k])
    for k in np.flatnonzero(excess.min(axis=1) > 0):
        pit[k] = tail_probability(centre[k], centre[k] - excess[k], weights, pit[k])
    return np.where(np.isnan(centre), math.nan, pit)


def tail_probability(reading: float, draws: np.ndarray, weights: np.ndarray, most: float) -> float:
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
