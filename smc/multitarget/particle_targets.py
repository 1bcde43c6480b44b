"""Tracks whose states are particles. Each has a bootstrap filter of its own, and all are moved in one call."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.distributions.symmetric import gaussian_approximation
from smc.memory import require_memory
from smc.multitarget.association import Pairs
from smc.multitarget.densities import Births, Densities, Gates, Method
from smc.multitarget.particle_births import ParticleBirths, resampled
from smc.multitarget.scans import Scan
from smc.multitarget.scene import Scene
from smc.multitarget.sensing import chance_inside, means_and_draws, require_one_view
from smc.ssm.bound import Component
from smc.ssm.dry_run import dry_run, widen
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import total
from smc.ssm.inputs import Inputs
from smc.ssm.operations import DENSITY
from smc.ssm.schedule import Schedule
from smc.ssm.untraced import review_untraced
from smc.ssm.views import States
from smc.tracing.checks import LOG_DENSITY, require
from smc.weights import collapse_threshold

_ESS_THRESHOLD = 0.5
_FEWEST_JUDGED = 5
_FEWEST_DRAWS = 500  # of a track's readings, from whose extremes its gate is made


class _Worker:
    """The parts of one pattern of events. Each call of theirs reads the present rows."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        calls = [
            (dataclasses.replace(part, derived=True), member) for stage in schedule.stages() for part, member in stage
        ]
        self.moves = [call for call in calls if call[0].moves]
        self.sensor_calls = [call for call in calls if not call[0].moves]

    def take_rows(self) -> bool:
        return True


class ParticleTargets(Method):
    """The particles are held as floats, and the model is given them in the types that it expects."""

    needs_generator = True

    def __init__(self, scene: Scene, n_particles: int) -> None:
        super().__init__(scene)
        self.n_components = n_particles
        self.dtypes = {name: value.dtype for name, value in scene.model.start(2, np.random.default_rng(0)).items()}
        self._births = ParticleBirths(scene.model, n_particles)

    @property
    def name(self) -> str:
        return f"filters of {self.n_components:,} particles"

    def empty(self) -> Densities:
        return _of_particles(np.zeros((0, self.n_components, len(self.is_angle))))

    def make_worker(self, schedule: Schedule) -> _Worker:
        trial = dry_run(schedule, self.dtypes)
        review_untraced(schedule.parts, trial)
        self.dtypes = trial.dtypes
        return _Worker(schedule)

    def move(self, worker: _Worker, densities: Densities, rng: Any) -> Densities:
        d = len(self.is_angle)
        table = densities.means.reshape(-1, densities.means.shape[2]).copy()
        states = self.layout.split(table, self.dtypes)
        for part, member in worker.moves:
            states = part.run(member, states, rng)
            widen(self.dtypes, states)
        table[:, :d] = self.layout.join(states)
        return densities._replace(means=table.reshape(densities.means.shape))

    def points(self, densities: Densities) -> np.ndarray:
        return densities.means[:, :, None]

    def start(self, rng: Any) -> Densities:
        return _of_particles(self.layout.join(self.scene.model.start(self.n_components, rng))[None])

    def moved_pool(self, worker: _Worker) -> np.ndarray:
        return self.move(worker, _of_particles(self.pool[None]), np.random.default_rng(1)).means[0]

    def readings_at(self, worker: _Worker, points: np.ndarray) -> np.ndarray:
        return self._call(worker, 0, means_and_draws, points, np.random.default_rng(0))[0]

    def gates(self, worker: _Worker, densities: Densities, scan: Scan, rows: np.ndarray, rng: Any) -> Gates:
        """A box is twice as wide as the particles' own readings reach, so that it follows heavy tails."""
        (n, k), coverage = densities.weights.shape, self.scene.coverages[scan.sensor]
        n_columns = len(coverage.centres)
        if not self.scene.model.sensors[scan.sensor].has_distribution:
            return Gates(np.zeros((n, n_columns)), np.full((n, n_columns), np.inf), np.ones(n))
        row, least_reach = (0, 0.0) if len(worker.sensor_calls) == 1 else self._noisiest(worker, densities, scan, rows)
        states = densities.means.repeat(-(-_FEWEST_DRAWS // k), axis=1)
        means, draws = (own.reshape(n, -1, n_columns) for own in self._call(worker, row, means_and_draws, states, rng))
        means = means[:, :: means.shape[1] // k]
        inside = np.sum(densities.weights * chance_inside(coverage, means.reshape(-1, n_columns)).reshape(n, k), axis=1)
        offsets = draws - means[:, :1]
        offsets = np.where(coverage.is_angle, wrap(offsets), offsets)
        low, high = offsets.min(axis=1), offsets.max(axis=1)
        return Gates(means[:, 0] + (low + high) / 2, np.maximum(high - low, least_reach), inside)

    def weigh(
        self, worker: _Worker, densities: Densities, pairs: Pairs, scan: Scan, rows: np.ndarray, are_wide: bool = False
    ) -> tuple[np.ndarray, Any]:
        size = 8 * len(pairs.tracks) * self.n_components * (4 * len(self.is_angle) + 8)
        require_memory(size, f"Weighing {len(pairs.tracks):,} pairs of a track and a detection", "Use fewer particles.")
        return self._log_densities(worker, scan, rows, densities.means[pairs.tracks], pairs.detections), None

    def combine(
        self,
        worker: _Worker,
        densities: Densities,
        missed: np.ndarray,
        pairs: Pairs,
        taken: np.ndarray,
        weighed: Any,
        rng: Any,
    ) -> tuple[Densities, np.ndarray]:
        weights, particles = missed.copy(), densities.means
        if len(taken):
            firsts = np.flatnonzero(np.diff(pairs.tracks, prepend=-1))
            weights[pairs.tracks[firsts]] += np.add.reduceat(taken, firsts)
        ess = 1 / np.einsum("ij,ij->i", weights, weights)
        if (is_uneven := ess < _ESS_THRESHOLD * self.n_components).any():
            particles = particles.copy()
            particles[is_uneven] = resampled(particles[is_uneven], weights[is_uneven], self.n_components, rng)
            weights[is_uneven] = 1 / self.n_components
        return densities._replace(weights=weights, means=particles), ess

    def births(self, worker: _Worker, scan: Scan, rows: np.ndarray, rng: Any) -> Births:
        weigh = functools.partial(self._log_densities, worker, scan, rows)
        log_densities, draws = self._births.sample(weigh, len(scan.readings), self.dtypes, rng)

        def densities(chosen: np.ndarray) -> Densities:
            return _of_particles(self._births.multiplied(draws[chosen], weigh, chosen, self.dtypes, rng))

        return Births(log_densities, _of_particles(draws).gaussians(self.is_angle).means, densities)

    def doubt(self, ess: np.ndarray, intensities: np.ndarray) -> str | None:
        if len(intensities) >= _FEWEST_JUDGED and self.scene.rates.birth_rate != 0 and not intensities.any():
            return "no draw of a new target explains any of the detections, so none can begin a track"
        if len(ess) and ess.min() < collapse_threshold(self.n_components):
            return f"a track collapsed to {ess.min():.1f} effective particles. Use more, or give the motion more noise"
        return None

    def _call(self, worker: _Worker, row: int, operation: Any, states: np.ndarray, rng: Any = None) -> Any:
        part, member = worker.sensor_calls[row]
        given = self.layout.split(states.reshape(-1, states.shape[-1]), self.dtypes)
        return dataclasses.replace(part, operation=operation or part.operation).run(member, given, rng)

    def _log_densities(
        self,
        worker: _Worker,
        scan: Scan,
        rows: np.ndarray,
        states: np.ndarray,
        detections: np.ndarray,
        softened: bool = False,
    ) -> np.ndarray:
        """Return the log-density of each of some detections, under its own row of `states`."""
        found, own_rows = np.empty(states.shape[:2]), rows[detections]
        for row in np.unique(own_rows).tolist():
            chosen = np.flatnonzero(own_rows == row)
            operation = None
            if self.scene.model.sensors[scan.sensor].has_distribution:
                readings = scan.readings[detections[chosen]].repeat(states.shape[1], axis=0)
                operation = functools.partial(_weigh_each, readings, softened)
            found[chosen] = self._call(worker, row, operation, states[chosen])[DENSITY].reshape(len(chosen), -1)
        return found

    def _noisiest(self, worker: _Worker, densities: Densities, scan: Scan, rows: np.ndarray) -> tuple[int, np.ndarray]:
        """Return the row of the scan's noisiest detection, and the widest reach of any one's noise in each column."""
        states = densities.means[0, :1].repeat(_FEWEST_DRAWS, axis=0)
        tried = np.array([self._call(worker, row, means_and_draws, states, np.random.default_rng(0)) for row in rows])
        means, spans = tried[:, 0, 0], np.ptp(tried[:, 1], axis=1)
        has_mean = means != tried[:, 1, 0]
        require_one_view(
            has_mean & (np.abs(means - means[0]) > 1e-9 * spans + 1e-12 * np.abs(means)),
            scan.time,
            self.scene.model.sensors[scan.sensor],
        )
        return rows[spans.prod(axis=1).argmax()], spans.max(axis=0)


def _of_particles(particles: np.ndarray) -> Densities:
    n, k, d = particles.shape
    return Densities(np.full((n, k), 1 / k), particles, np.zeros((n, k, 0, d)))


def _weigh_each(readings: np.ndarray, softened: bool, sensor: Component, x: States, inputs: Inputs, rng: Any) -> Any:
    """Weigh each particle by a row of readings of its own. If `softened`, a Gaussian stands in outside the support."""
    terms = []
    for factor in evaluate(sensor, x, inputs).observed():
        cells = readings[:, [sensor.columns.index(name) for name in factor.names]]
        own = dataclasses.replace(factor, reading=cells if factor.shape else cells[:, 0])
        term = own.log_likelihood()
        if softened and np.isneginf(term).any():
            stand_in = dataclasses.replace(own, distribution=gaussian_approximation(factor.distribution))
            term = np.where(np.isneginf(term), stand_in.log_likelihood(), term)
        terms.append(term)
    density = total(terms, len(x))
    require(density, LOG_DENSITY, "the log-density")
    return {DENSITY: density}
