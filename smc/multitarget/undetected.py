"""The targets that have never been detected, which are a Poisson process; and the tracks that they may begin.

If new targets appear over an area that is wide beside a scan's movement, those that were missed are taken to be spread
as new ones still. Otherwise, as at a gate or a runway, each scan's missed targets are a cohort that roams.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from smc.angles import wrap
from smc.multitarget.association import Pairs
from smc.multitarget.densities import Births, Densities, Method
from smc.multitarget.hypotheses import LEAST
from smc.multitarget.rates import surviving_births
from smc.multitarget.scan_work import ScanWork

ROAMING = -1.0
# A move is negligible if it changes a reading by less than this share of the distance between new targets.
_STILL = 0.1
_FEWEST = 1e-5  # A cohort is dropped when its mean count falls below this.
_MOST_COHORTS = 20


class Undetected(NamedTuple):
    """Each count is a pair: the mean number for a birth rate of one, and for an initial count of one.

    Attributes
    ----------
    as_new : array of shape (2, draws)
        The count of those that are spread as new targets, if all were like each of the method's `draws`.
    cohorts : Densities
    cohort_counts : array of shape (2, cohorts)
    still_for : float
        The longest gap whose move is known to be negligible, or else `ROAMING`.
    """

    as_new: np.ndarray
    cohorts: Densities
    cohort_counts: np.ndarray
    still_for: float

    @classmethod
    def at_first(cls, method: Method) -> Undetected:
        return cls(np.outer([0.0, 1.0], np.ones(len(method.pool))), method.empty(), np.zeros((2, 0)), 0.0)

    @property
    def n_draws(self) -> int:
        return self.as_new.shape[1]

    def with_draws(self, count: int) -> Undetected:
        """Return the same counts, spread evenly over so many other draws."""
        return self._replace(as_new=self.as_new.mean(axis=1, keepdims=True).repeat(count, axis=1))


class FirstDetections:
    """What a scan makes of the undetected. `in_view` has a one for each of the draws in the sensor's region.

    Attributes
    ----------
    intensities : array of shape (detections,)
        That of first detections, at each detection.
    births : Births
    n_found : array of shape (2,)
        The count that the scan is expected to detect.
    left : Undetected
    """

    def __init__(self, work: ScanWork, before: Undetected, in_view: np.ndarray) -> None:
        self._work = work
        self._rates = np.array([work.rates.birth_rate, work.rates.initial_count])
        self._origins: np.ndarray | None = None  # for each detection, its likeliest cohort; or -1 for a new target
        as_new, self._cohorts, counts, still_for = self._predicted(before)
        count = self._rates @ (as_new @ in_view / n_in_view if (n_in_view := in_view.sum()) else as_new.mean(axis=1))
        self.births, self.intensities = self._as_new(count)
        found = as_new * (in_view * work.detection_at(work.method.draws(len(in_view))))
        self.n_found = found.sum(axis=1) / len(in_view)
        cohorts = self._cohorts
        if counts.size:
            shares_found = self._add_cohorts(self._rates @ counts)
            self.n_found += counts @ shares_found
            counts = counts * (1 - shares_found)
            kept = np.flatnonzero(self._rates @ counts > _FEWEST)[-_MOST_COHORTS:]
            cohorts, counts = cohorts.take(kept), counts[:, kept]
        self.left = Undetected(as_new - found, cohorts, counts, still_for)

    @property
    def born_share(self) -> float:
        """The probability that a target which is first detected now was not there at the start."""
        born, initial = self._rates * self.n_found
        return born / max(born + initial, LEAST)

    def tracks(self, detections: np.ndarray) -> tuple[Densities, np.ndarray | None]:
        """Return the states of the tracks that some detections begin, and any effective sample sizes of those."""
        work, begun = self._work, self.births.densities(detections)
        if self._origins is None or not len(rows := np.flatnonzero(self._origins[detections] >= 0)):
            return begun, None
        own, pairs = self._cohorts.take(self._origins[detections[rows]]), Pairs(np.arange(len(rows)), detections[rows])
        log_densities, weighed = work.method.weigh(work.worker, own, pairs, work.scan, work.rows, are_wide=True)
        taken = own.weights * work.detection(own) * np.exp(log_densities)
        taken /= taken.sum(axis=1, keepdims=True)
        updated, own_ess = work.method.combine(work.worker, own, 0 * own.weights, pairs, taken, weighed, work.rng)
        for array, new in zip(begun, updated, strict=True):
            array[rows] = new
        ess = np.full(len(detections), math.inf)
        ess[rows] = math.inf if own_ess is None else own_ess
        return begun, ess

    def _predicted(self, before: Undetected) -> Undetected:
        work, (as_new, cohorts, counts, still_for) = self._work, before
        if not work.gap:
            return before
        if still_for != ROAMING and work.gap > still_for:
            still_for = 2 * work.gap if self._is_move_negligible() else ROAMING
        if still_for == ROAMING:
            cohorts, _ = work.moved(cohorts.followed_by(work.method.start(work.rng)))
            counts, as_new = np.column_stack([counts, as_new.mean(axis=1)]), 0 * as_new
        lasts = work.rates.survival**work.gap
        as_new = as_new * lasts
        as_new[0] += surviving_births(work.rates.survival, work.gap)
        return Undetected(as_new, cohorts, counts * lasts, still_for)

    def _is_move_negligible(self) -> bool:
        work, method = self._work, self._work.method
        if not method.scene.model.sensors[work.scan.sensor].has_distribution:
            return False
        readings, later = (
            method.readings_at(work.worker, own) for own in (method.pool, method.moved_pool(work.worker))
        )
        changes = np.array([later - readings, readings[::-1] - readings])
        moved, apart = np.median(np.abs(np.where(work.coverage.is_angle, wrap(changes), changes)), axis=1)
        return bool(np.all(moved <= _STILL * apart))

    def _as_new(self, count: float) -> tuple[Births, np.ndarray]:
        """Return the new targets that the detections would begin, and the intensity of such at each."""
        work, method, n = self._work, self._work.method, len(self._work.scan.readings)
        if not n:
            return Births(np.zeros(0), np.zeros((0, len(method.is_angle))), method.empty().take), np.zeros(0)
        births = method.births(work.worker, work.scan, work.rows, work.rng)
        detection = work.rates.detection[work.scan.sensor]
        if callable(detection):
            born = births.densities(np.arange(n))
            births = births._replace(densities=born.take)
            detection = np.sum(born.weights * work.detection(born), axis=1)
        return births, count * detection * np.exp(births.log_densities)

    def _add_cohorts(self, counts: np.ndarray) -> np.ndarray:
        """Add the cohorts' intensities. Return the share of each that the scan is expected to detect."""
        work, cohorts = self._work, self._cohorts
        gates, detectable = work.gates(cohorts), cohorts.weights * work.detection(cohorts)
        if len((pairs := work.pairs(gates)).tracks):
            log_densities, _ = work.method.weigh(work.worker, cohorts, pairs, work.scan, work.rows, are_wide=True)
            table = np.vstack([self.intensities, np.zeros((len(counts), len(self.intensities)))])
            table[1:][pairs] = counts[pairs.tracks] * np.sum(detectable[pairs.tracks] * np.exp(log_densities), axis=1)
            self.intensities, self._origins = table.sum(axis=0), table.argmax(axis=0) - 1
        return np.minimum(detectable.sum(axis=1) * (1.0 if gates is None else gates.inside), 1.0)
