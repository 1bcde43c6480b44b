"""The law of each row's readings given the earlier rows, and of the states given the row: exact, or by particles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from smc.angles import whole_turns, wrap
from smc.engine import jobs
from smc.engine.cloud import Cloud, new_key
from smc.engine.loop import Run
from smc.engine.plan import Recipe
from smc.gaussian.kalman import run_system
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.recursion import State
from smc.kernels.gaussian import MOVE
from smc.particle.running import Filter, Options
from smc.ssm.schedule import Schedule
from smc.ssm.simulation import with_drawn_readings

_TAIL = 0.01  # the share of the draws that tells how their law falls off
_LEAST_TAIL = 1e-15  # one less anything smaller would round to one


class Prediction(NamedTuple):
    """One row. The first three have a place for each observed column, and NaN where it was not predicted."""

    pit: np.ndarray
    miss: np.ndarray  # the reading, less its predicted mean
    cov: np.ndarray
    log_likelihood: float
    state_mean: np.ndarray
    state_cov: np.ndarray


def _readings(schedule: Schedule) -> tuple[np.ndarray, np.ndarray]:
    """With shape (rows, columns); and which columns are angles."""
    is_angle = np.array([name in schedule.layout.angles for name in schedule.model.columns])
    return schedule.timeline.rows.readings.T, is_angle


def by_kalman(schedule: Schedule) -> Iterator[Prediction]:
    """Raises `NotLinearGaussianError` at once, if the model is not."""
    start, system = linear_start(schedule.model), LinearSystem(schedule)
    run = run_system(system, State.at(start), keep_links=False)
    run.review()
    (readings, angular), pool, d = _readings(schedule), system.pool, len(start)
    estimate = run.estimate("Kalman filter")

    def rows() -> Iterator[Prediction]:
        mean, root = np.where(start[:, 1:-d].any(axis=1), np.nan, start[:, 0]), start[:, -d:]
        for t, y in enumerate(readings):
            unknown, cov = np.isnan(mean), root @ root.T
            mean, gains, noise = np.nan_to_num(mean), np.zeros((len(y), 1 + d)), np.zeros((len(y), len(y)))
            for first, k, m, column in system.maps[system.first_map[t] : system.first_map[t + 1]]:
                matrix = pool[first : first + k * (1 + d + m)].reshape(k, -1)
                gain, added = matrix[:, 1 : 1 + d], matrix[:, 1 + d :] @ matrix[:, 1 + d :].T
                if column == MOVE:
                    mean, cov = matrix[:, 0] + gain @ mean, gain @ cov @ gain.T + added
                    unknown = (gain != 0) @ unknown
                else:
                    own = slice(column, column + k)
                    gains[own], noise[own, own] = matrix[:, : 1 + d], added
            miss, spread = y - gains[:, 0] - gains[:, 1:] @ mean, gains[:, 1:] @ cov @ gains[:, 1:].T + noise
            told = ~gains[:, 1:][:, unknown].any(axis=1) & (spread.diagonal() > 0)
            miss = np.where(told, np.where(angular, wrap(miss), miss), np.nan)
            pit = special.ndtr(miss / np.sqrt(np.where(told, spread.diagonal(), 1.0)))
            yield Prediction(pit, miss, spread, estimate._log_likelihoods[t], estimate._mean[t], estimate._cov[t])
            mean, root = run.means[t], run.factors[t]

    return rows()


def by_particles(schedule: Schedule, options: Options, rng: np.random.Generator) -> Iterator[Prediction]:
    """Each particle draws its own readings, and they are weighted as they were before the row.

    So any law will do, with no distribution function. A tie, as between counts, is broken at random.
    """
    planned, n, d = Filter(schedule, options), options.n_particles, len(schedule.layout.labels)
    drawing, wide, drawn = with_drawn_readings(schedule)
    plan = planned.planner.plan(Recipe(schedule.revise([*schedule.parts, *drawing], wide), schedule.model.start))
    run = Run(cloud := Cloud.start(plan, n, new_key(rng)), plan, options.settings(np.zeros(0)))
    (readings, angular), places = _readings(schedule), [schedule.model.columns.index(name) for name in drawn]
    after = cloud.weights()
    for t, y in enumerate(readings):
        before = np.full(n, 1 / n) if cloud.carry[jobs.RESAMPLED] else after
        out, after = run.advance(1)[t], cloud.weights()
        excess = np.full((len(y), n), np.nan)
        excess[places] = cloud.latest[d:] - y[places, None]
        # The circle is cut opposite the prediction. Cut opposite the reading, it would leave any reading in the middle.
        heading = np.angle(np.exp(1j * excess[angular]) @ before)[:, None]
        excess[angular] -= whole_turns(excess[angular] - heading)
        below, ties, (centre, spread) = (excess < 0) @ before, (excess == 0) @ before, _moments(excess, before)
        # The reading counts as one more particle, so that no value is exactly 0 or 1.
        pit = (n * below + rng.random(len(y)) * (n * ties + 1)) / (n + 1)
        for k in np.flatnonzero(excess.max(axis=1) < 0):
            pit[k] = 1 - _beyond(-centre[k], excess[k] - centre[k], before, 1 - pit[k])
        for k in np.flatnonzero(excess.min(axis=1) > 0):
            pit[k] = _beyond(centre[k], centre[k] - excess[k], before, pit[k])
        mean = out[jobs.SUMMARIES :: 2]
        offsets = cloud.latest[:d] - mean[:, None]
        offsets[schedule.layout.angular()] = wrap(offsets[schedule.layout.angular()])
        score = out[jobs.LOG_LIKELIHOOD]
        yield Prediction(
            np.where(np.isnan(centre), math.nan, pit), -centre, spread, score, mean, _moments(offsets, after)[1]
        )
    planned.review(run.out)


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


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[Any, Any]:
    centre = values @ weights
    offsets = values - centre[:, None]
    return centre, (offsets * weights) @ offsets.T
