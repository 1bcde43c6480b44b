"""The surprise of a reading under a particle filter: particles are moved, and each draws a reading of its own."""

from __future__ import annotations

import numpy as np

from smc.angles import wrap
from smc.checks.sampled import tail_probability, unwrap_excess
from smc.engine.cloud import new_key
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.engine.reloading import Reloader
from smc.engine.sweeper import Settings
from smc.gaussian.recursion import angular_columns
from smc.ssm.drawing import with_drawn_readings
from smc.ssm.schedule import Schedule

FEWEST_DRAWS, MOST_DRAWS = 4096, 65_536
_ROUNDING = 1e-9


class Predictor:
    """Draws the readings of one pattern of events, from `n_draws` equally weighted particles."""

    def __init__(self, schedule: Schedule, engine: str, n_draws: int, dtypes: dict[str, np.dtype]) -> None:
        self.schedule = schedule
        prepared = PreparedModel(schedule, engine, n_draws, dtypes)
        drawing_parts, layout, columns = with_drawn_readings(schedule)
        moves = [part for part in schedule.parts if part.moves]
        backend = prepared.backend(FeynmanKac(schedule.revise([*moves, *drawing_parts], layout)))
        self.take_rows = Reloader(prepared, backend).take_rows
        self._run = Run.start(backend, n_draws, 0, Settings(0, 0.0, None, None))
        self._places = schedule.timeline.places(columns)
        self._is_angle = angular_columns(schedule.layout, columns)
        self._weights = np.full(n_draws, 1 / n_draws)

    def surprise(self, states: np.ndarray, rng: np.random.Generator) -> float:
        """Return the share of the drawn readings that lie at least as far out as the real ones."""
        cloud = self._run.cloud
        cloud.key, cloud.rng, cloud.n_rows = new_key(rng), rng, 0
        cloud.replace(states, self._weights)
        self._run.again()
        readings = self.schedule.timeline.rows.readings[self._places, 0]
        seen = ~np.isnan(readings)
        draws, readings = cloud.latest[len(states) :][seen], readings[seen]
        if self._is_angle[seen].any():
            unwrap_excess(draws, self._is_angle[seen], self._weights)
        own, others = _distances(draws, readings, self._is_angle[seen])
        if n_beyond := np.count_nonzero(others >= own * (1 - _ROUNDING)):
            return (n_beyond + 1) / (len(others) + 1)
        return tail_probability(own, others, self._weights, 1 / (len(others) + 1)) if own < np.inf else 0.0


def _distances(draws: np.ndarray, readings: np.ndarray, is_angle: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the Mahalanobis distances of the readings and of the draws, from a median that no outlier can drag."""
    centre = np.median(draws, axis=1)
    offsets, own = draws - centre[:, None], np.where(is_angle, wrap(readings - centre), readings - centre)
    cov = offsets @ offsets.T / offsets.shape[1]
    scales = np.sqrt(cov.diagonal())
    scales = np.where(scales > 0, scales, np.abs(centre) + 1)
    variances, directions = np.linalg.eigh(cov / np.outer(scales, scales))
    whitener = directions.T / scales / np.sqrt(np.maximum(variances, _ROUNDING**1.5))[:, None]
    with np.errstate(over="ignore"):
        return float(np.linalg.norm(whitener @ own)), np.linalg.norm(whitener @ offsets, axis=0)
