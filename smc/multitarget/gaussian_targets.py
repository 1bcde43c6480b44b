"""Tracks whose states are Gaussian: one Gaussian for each, or for each of its modes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.engine.preparation import PreparedModel
from smc.errors import ModelError
from smc.gaussian import many_pass, suitability
from smc.gaussian.affine_form import ADVICE, NotLinearGaussianError
from smc.gaussian.extended import EXTENDED
from smc.gaussian.linear_system import LinearSystem
from smc.gaussian.many import ManyFilters
from smc.gaussian.modes import Modes
from smc.gaussian.nonlinear import StandIns, linearise, matched_start
from smc.gaussian.unscented import UNSCENTED
from smc.multitarget.association import Pairs
from smc.multitarget.densities import Births, Densities, Gates, Method
from smc.multitarget.gaussian_births import GaussianBirths
from smc.multitarget.scans import Scan
from smc.multitarget.scene import Scene
from smc.multitarget.sensing import chance_inside, require_one_view
from smc.ssm.schedule import Schedule, with_start_part
from smc.tracing.ufuncs import FLOAT

NAMES = {"kalman": "Kalman", "extended": "extended Kalman", "unscented": "unscented Kalman", "imm": "IMM"}
_REACH = 6.0  # in standard deviations, beyond which a density is under 2e-8 of its peak
_ADVICE = "Use method='particle'."


class GaussianTargets(Method):
    """`method` is one of `NAMES`; or "auto", which is exact until the model shows that it is not linear.

    `trial` is a schedule that has a move.
    """

    def __init__(self, scene: Scene, method: str, trial: Schedule) -> None:
        super().__init__(scene)
        self._method = method
        self._modes: np.ndarray | None = None
        self.dtypes = dict.fromkeys(self.layout.shapes, FLOAT)
        moves = trial.revise([part for part in trial.parts if part.moves])
        with _advising():
            suitability.require_distributions(scene.model)
            if method == "imm" or (method == "auto" and _has_whole_numbers(moves)):
                start = self._start_of_modes(moves)
            else:
                suitability.refuse_whole_numbers(moves)
                state = matched_start(scene.model)
                start = Densities(np.ones((1, 1)), state.mean[None, None], state.W.T.copy()[None, None])
        self.n_components = start.weights.shape[1]
        self._births = GaussianBirths(scene, start, self.pool)

    @property
    def name(self) -> str:
        return f"{NAMES.get(self._method, 'Kalman')} filters"

    def empty(self) -> Densities:
        return self._births.start.take(np.zeros(0, np.int64))

    def make_worker(self, schedule: Schedule) -> ManyFilters:
        with _advising():
            if self._method in ("auto", "kalman"):
                try:
                    return ManyFilters(LinearSystem(schedule), many_pass.exact_pass)
                except NotLinearGaussianError:
                    if self._method == "kalman":
                        raise
                    self._method = "extended"
            prepared = PreparedModel(schedule, "auto", 1000, self.dtypes)
            suitability.warn_of_blind_sensors(prepared)
            return self._by_points(prepared, StandIns() if self._modes is None else Modes(prepared, self._modes))

    def move(self, worker: ManyFilters, densities: Densities, rng: Any) -> Densities:
        weights, (means, factors) = densities.weights, _filters(densities)
        for call in worker.moves.tolist():
            means, factors, switches = worker.move(means, factors, call)
            if self._modes is not None:
                weights, means, factors = self._mixed(worker, weights, means, factors, switches)
        return Densities(weights, means.reshape(densities.means.shape), factors.reshape(densities.factors.shape))

    def points(self, densities: Densities) -> np.ndarray:
        offsets = math.sqrt(densities.means.shape[2]) * np.concatenate([densities.factors, -densities.factors], axis=2)
        points = densities.means[:, :, None] + offsets
        return np.where(self.is_angle, wrap(points), points)

    def start(self, rng: Any) -> Densities:
        return self._births.start

    def moved_pool(self, worker: ManyFilters) -> np.ndarray:
        points, (n, d), rng = self.pool, self.pool.shape, np.random.default_rng(1)
        for call in worker.moves.tolist():
            means, factors, _ = worker.move(points, np.zeros((n, d, d)), call)
            points = means + np.einsum("ij,ijk->ik", rng.standard_normal((n, d)), factors)
            if self._modes is not None:
                points[:, self._whole] = self.pool[:, self._whole]
        return points

    def readings_at(self, worker: ManyFilters, points: np.ndarray) -> np.ndarray:
        return worker.readings_of(points, worker.sensor_calls[:1])

    def gates(self, worker: ManyFilters, densities: Densities, scan: Scan, rows: np.ndarray, rng: Any) -> Gates:
        coverage, (means, factors) = self.scene.coverages[scan.sensor], _filters(densities)
        calls, noises = worker.sensor_calls[:1], None
        if len(worker.sensor_calls) > 1:
            calls, noises = self._noisiest(worker, scan, rows)
        centres, own_stds, stds = worker.expect(means, factors, np.arange(len(means)), calls).swapaxes(0, 1).copy()
        inside = chance_inside(coverage, centres, own_stds)
        reaches = _REACH * (stds if noises is None else np.maximum(stds, np.hypot(own_stds, noises)))
        if self.n_components == 1:
            return Gates(centres, reaches, inside)
        weights = densities.weights
        centres, reaches = (array.reshape(*weights.shape, scan.readings.shape[1]) for array in (centres, reaches))
        likeliest = centres[np.arange(len(weights)), weights.argmax(axis=1)]
        offsets = centres - likeliest[:, None]
        reaches += np.abs(np.where(coverage.is_angle, wrap(offsets), offsets))
        widest = reaches.max(axis=1, where=weights[..., None] > 0, initial=0.0)
        return Gates(likeliest, widest, np.sum(weights * inside.reshape(weights.shape), axis=1))

    def weigh(
        self,
        worker: ManyFilters,
        densities: Densities,
        pairs: Pairs,
        scan: Scan,
        rows: np.ndarray,
        are_wide: bool = False,
    ) -> tuple[np.ndarray, Any]:
        chosen, detections = self._by_mode(pairs)
        calls, readings = worker.sensor_calls[rows[detections]], scan.readings.take(detections, 0)
        means, factors = _filters(densities)
        starts = means[chosen] if are_wide and not worker.is_linear else None
        means, factors, log_densities = worker.condition(means, factors, chosen, calls, readings, starts)
        return log_densities.reshape(-1, self.n_components), (chosen, means, factors)

    def combine(
        self,
        worker: ManyFilters,
        densities: Densities,
        missed: np.ndarray,
        pairs: Pairs,
        taken: np.ndarray,
        weighed: Any,
        rng: Any,
    ) -> tuple[Densities, None]:
        chosen, *updated = weighed or (pairs.tracks, *_filters(self.empty()))
        weights = np.concatenate([missed.ravel(), taken.ravel()])
        groups = np.concatenate([np.arange(missed.size), chosen])
        means, factors = (np.concatenate(both) for both in zip(_filters(densities), updated, strict=True))
        means, factors = worker.merge(weights, means, factors, groups, missed.size)
        weights = densities.weights if self.n_components == 1 else np.bincount(groups, weights).reshape(missed.shape)
        return Densities(weights, means.reshape(densities.means.shape), factors.reshape(densities.factors.shape)), None

    def births(self, worker: ManyFilters, scan: Scan, rows: np.ndarray, rng: Any) -> Births:
        return self._births(worker, scan, worker.sensor_calls[rows])

    def _by_points(self, prepared: PreparedModel, stand_ins: StandIns) -> ManyFilters:
        if self._modes is not None and stand_ins.n_extras != len(self._modes):
            raise ModelError(f"Some rows lead to modes that a trial move did not. {_ADVICE}")
        is_unscented = self._method == "unscented"
        found = linearise(UNSCENTED if is_unscented else EXTENDED, prepared, stand_ins, len(self.layout.labels))
        return ManyFilters(found, many_pass.unscented_pass if is_unscented else many_pass.extended_pass)

    def _start_of_modes(self, moves: Schedule) -> Densities:
        """Find the modes, and return a new target's Gaussian in each."""
        prepared = PreparedModel(with_start_part(moves), "auto", 1000)
        modes, d = Modes(prepared), len(self.layout.labels)
        self._method, self._modes, self._whole, self.dtypes = "imm", modes.values, modes.columns, prepared.trial.dtypes
        mean, factor, weights = self._by_points(prepared, modes).move(np.zeros((1, d)), np.zeros((1, d, d)), 0)
        means, factors = (np.repeat(one[None], len(modes.values), axis=1) for one in (mean, factor))
        means[0][:, modes.columns] = modes.values
        return Densities(weights, means, factors)

    def _mixed(
        self, worker: ManyFilters, weights: np.ndarray, means: np.ndarray, factors: np.ndarray, switches: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each mode the moments of all the filters that lead to it, as the IMM filter does."""
        n, k = weights.shape
        joint = weights[:, None, :] * np.maximum(switches, 0.0).reshape(n, k, k).swapaxes(1, 2)
        sources = np.arange(n * k).reshape(n, 1, k).repeat(k, axis=1).ravel()
        components = means[sources]
        components.reshape(n, k, k, means.shape[1])[..., self._whole] = self._modes[:, None]  # type: ignore[index]
        mixed = worker.merge(joint.ravel(), components, factors[sources], np.arange(n * k).repeat(k), n * k)
        return joint.sum(axis=2), *mixed

    def _by_mode(self, pairs: Pairs) -> Pairs:
        """Return a pair for each mode, whose track is the place of that mode's filter."""
        k = self.n_components
        return (
            pairs if k == 1 else Pairs((pairs.tracks[:, None] * k + np.arange(k)).ravel(), pairs.detections.repeat(k))
        )

    def _noisiest(self, worker: ManyFilters, scan: Scan, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the call of the scan's noisiest detection, and the largest noise in each column."""
        point, calls = self.pool[:1], worker.sensor_calls[rows]
        factor = np.zeros((1, *point.shape[1:] * 2))
        means, _, noises = worker.expect(point, factor, np.zeros(len(rows), np.int64), calls).swapaxes(0, 1)
        require_one_view(
            np.abs(means - means[0]) > 1e-9 * noises + 1e-12 * np.abs(means),
            scan.time,
            self.scene.model.sensors[scan.sensor],
        )
        return calls[[noises.prod(axis=1).argmax()]], noises.max(axis=0)


def _filters(densities: Densities) -> tuple[np.ndarray, np.ndarray]:
    size = densities.means.shape[2]
    return densities.means.reshape(-1, size), densities.factors.reshape(-1, size, size)


def _has_whole_numbers(moves: Schedule) -> bool:
    try:
        suitability.refuse_whole_numbers(moves)
    except ModelError:
        return True
    return False


@contextlib.contextmanager
def _advising() -> Iterator[None]:
    """Put this tracker's own methods in the advice of an error."""
    try:
        yield
    except ModelError as error:
        words = str(error).replace(ADVICE, "Use method='extended' or 'particle'.").replace(suitability.ADVICE, _ADVICE)
        error.args = (words,)
        raise
