"""The Poisson multi-Bernoulli filter, one scan at a time.

Targets that have never been detected are a Poisson process, spread as a new target is. Each detection begins a track,
whose target exists with some probability. So no rule confirms or deletes a track: the detections raise that
probability, and misses lower it.

References
----------
Williams (2015), Marginal multi-Bernoulli filters: RFS derivation of MHT, JIPDA and association-based MeMBer.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from smc.errors import DataError
from smc.gaussian.batch import Gaussians
from smc.multitarget import association, table
from smc.multitarget.association import Marginals, Pairs
from smc.multitarget.densities import Births, Densities, Gates, Method
from smc.multitarget.hypotheses import LEAST, TINY, Hypotheses, weigh_hypotheses
from smc.multitarget.rates import Counts, surviving_births
from smc.multitarget.scans import Scan
from smc.multitarget.scene import Rates
from smc.multitarget.table import EXISTENCE, INSIDE, REPORTED, SERIAL

MOST_PAIRS = 1_000_000
_MOST_COMPONENTS = 10_000_000  # pairs times modes, or times particles
_NO_TRACKS = np.zeros(0)


class Belief(NamedTuple):
    """The tracks, and the targets that have not been detected.

    Attributes
    ----------
    table : array of shape (tracks, columns)
    undetected : array of shape (2, draws)
        Their mean number, for a birth rate of one and for an initial count of one, if all were like each draw of the
        method's pool.
    counts : Counts or None
        It is kept only while some rate is being estimated.
    """

    table: np.ndarray
    densities: Densities
    counts: Counts | None
    undetected: np.ndarray
    n_begun: int = 0
    n_numbered: int = 0


class Outcome(NamedTuple):
    """What a scan made of the tracks that came to it, and of its detections.

    Attributes
    ----------
    lasting : array
        For each of those tracks, the probability that its target lasted until the scan.
    link : Gaussians or None
        The joint distribution of each one's states at the scan and before it, if they moved and that was asked for.
    serials, existence : array
        Those of the same tracks after the scan, and then of a new track for each detection.
    pairs, marginals
    places : array of shape (detections, states)
        The mean of the target that each detection would begin.
    doubt : str or None
        As `Method.doubt` gives it.
    """

    lasting: Any
    link: Gaussians | None
    serials: np.ndarray
    existence: np.ndarray
    pairs: Pairs
    marginals: Marginals
    places: np.ndarray
    doubt: str | None


def first_belief(method: Method, keeps_counts: bool) -> Belief:
    n_sensors = len(method.scene.coverages)
    counts, undetected = (
        Counts.none(n_sensors) if keeps_counts else None,
        np.outer([0.0, 1.0], np.ones(len(method.pool))),
    )
    return Belief(np.zeros((0, INSIDE + n_sensors)), method.empty(), counts, undetected)


class ScanUpdate:
    """The filter's step for one scan, which comes `gap` after the one before.

    `worker` has the scan's rows, and `rows` says which of those belongs to each detection.
    """

    def __init__(
        self, method: Method, worker: Any, scan: Scan, rows: np.ndarray, gap: float, rates: Rates, rng: Any
    ) -> None:
        self._method = method
        self._worker = worker
        self._scan = scan
        self._rows = rows
        self._gap = gap
        self._rates = rates
        self._rng = rng
        self._ess = _NO_TRACKS

    def __call__(self, belief: Belief, keeps_links: bool, new_in_view: np.ndarray) -> tuple[Belief, Outcome]:
        """`new_in_view` has, for each draw of the method's pool, a one if it is in the sensor's region."""
        scan, rates, gap, counts = self._scan, self._rates, self._gap, belief.counts
        n_tracks, tracks = len(belief.table), table.with_room(belief.table, len(scan.readings))

        densities, link = self._moved(belief.densities, keeps_links)
        gates = self._gates(densities)
        stays, in_view = table.place(tracks[:n_tracks], scan.sensor, gates)
        lasting = rates.survival**gap * stays
        undetected = belief.undetected * rates.survival**gap
        undetected[0] += surviving_births(rates.survival, gap)
        born, initial = (undetected @ new_in_view).tolist()
        born, initial = rates.birth_rate * born, rates.initial_count * initial

        # A detection that is no track's is false, or is the first of a target that has not been detected yet.
        births, new = self._first_detections((born + initial) / new_in_view.sum())
        unexplained = (
            new + max(rates.clutter_rate[scan.sensor], TINY) / self._method.scene.coverages[scan.sensor].volume
        )
        detectable = densities.weights * (self._detection(densities) * np.asarray(in_view)[..., None])
        pairs, existence = self._pairs(gates), tracks[:n_tracks, EXISTENCE] * lasting
        found, densities = self._updated(existence, densities, detectable, pairs, unexplained)
        first_found = undetected * (new_in_view * self._detection(None))

        kept, n_numbered = table.renew(
            tracks, found, new / unexplained, scan.sensor, gap > 0, belief.n_begun, belief.n_numbered
        )
        n_old = kept.searchsorted(n_tracks)
        densities = densities.take(kept[:n_old])
        if len(kept) > n_old:
            begun = births.densities(kept[n_old:] - n_tracks)
            densities = Densities(*map(np.concatenate, zip(densities, begun, strict=True)))
        if counts is not None:
            detection, detected = detectable.sum(axis=1), found.detected
            was_in_view = detected + (1 - detected) * (in_view - detection) / np.maximum(1 - detection, TINY)
            counts = counts.predicted(belief.table[:, EXISTENCE], rates.survival, gap, stays)
            counts = counts.updated(scan.sensor, detected, was_in_view, first_found.mean(axis=1))
            born_share = born / max(born + initial, LEAST)
            counts = counts.renewed(found.existence, kept[:n_old], scan.sensor, len(kept) - n_old, born_share)
        doubt = self._method.doubt(self._ess, births)
        return (
            Belief(
                tracks.take(kept, 0), densities, counts, undetected - first_found, belief.n_begun + len(new), n_numbered
            ),
            Outcome(
                lasting, link, tracks[:, SERIAL], tracks[:, EXISTENCE], pairs, found.marginals, births.means, doubt
            ),
        )

    def _moved(self, densities: Densities, keeps_links: bool) -> tuple[Densities, Gaussians | None]:
        method = self._method
        if not (len(self._worker.moves) and len(densities.weights)):
            return densities, None
        if not keeps_links:
            return method.move(self._worker, densities, self._rng), None
        weights, means, factors = densities
        d = means.shape[2]
        twice = np.concatenate([factors, factors], axis=3)
        doubled = Densities(weights, np.concatenate([means, means], axis=2), np.concatenate([twice, 0 * twice], axis=2))
        joint = method.move(self._worker, doubled, self._rng)
        moved = Densities(
            joint.weights, joint.means[..., :d].copy(), joint.factors[:, :, : factors.shape[2], :d].copy()
        )
        return moved, joint.gaussians(np.tile(method.is_angle, 2))

    def _gates(self, densities: Densities) -> Gates | None:
        """Return None if there is no track; or if the sensor reads covariates, which an empty scan may lack."""
        if not (len(densities.weights) and len(self._worker.sensor_calls)):
            return None
        return self._method.gates(self._worker, densities, self._scan, self._rows, self._rng)

    def _pairs(self, gates: Gates | None) -> Pairs:
        scan = self._scan
        if gates is None or not len(scan.readings):
            return Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64))
        most = min(MOST_PAIRS, _MOST_COMPONENTS // self._method.n_components)
        is_angle = self._method.scene.coverages[scan.sensor].is_angle
        if (pairs := association.gate(gates.centres, gates.reaches, scan.readings, is_angle, most)) is None:
            raise DataError(
                f"At {scan.time}, the gates of {len(gates.centres):,} tracks hold {len(scan.readings):,} detections in "
                f"over {most:,} pairs, which is the limit. Targets cannot be told apart in so dense a scene. Check the "
                "units of the noise and of the time."
            )
        return pairs

    def _detection(self, densities: Densities | None) -> Any:
        """Return the probability of detecting each component, or without `densities` each draw of the pool."""
        method, detection = self._method, self._rates.detection[self._scan.sensor]
        if not callable(detection):
            return detection
        points = method.pool[None, :, None] if densities is None else method.points(densities)
        if not points.size:
            return np.zeros(points.shape[:2])
        states = method.layout.split(points.reshape(-1, points.shape[3]), method.dtypes)
        found = method.scene.detection_of(self._scan.sensor, states, self._worker.schedule.timeline)
        return found.reshape(points.shape[:3]).mean(axis=2)

    def _first_detections(self, n_undetected: float) -> tuple[Births, np.ndarray]:
        """Return the targets that the detections would begin, and the intensity of such first detections at each."""
        method, n = self._method, len(self._scan.readings)
        if not n:
            return Births(np.zeros(0), np.zeros((0, len(method.is_angle))), method.empty().take), np.zeros(0)
        births = method.births(self._worker, self._scan, self._rows, self._rng)
        detection = self._rates.detection[self._scan.sensor]
        if callable(detection):
            born = births.densities(np.arange(n))
            births = births._replace(densities=born.take)
            detection = np.sum(born.weights * self._detection(born), axis=1)
        return births, n_undetected * detection * np.exp(births.log_densities)

    def _updated(
        self, existence: np.ndarray, densities: Densities, detectable: np.ndarray, pairs: Pairs, unexplained: np.ndarray
    ) -> tuple[Hypotheses, Densities]:
        """Return the weights of each track's hypotheses, and its states as the mixture over those."""
        method, has_pairs = self._method, len(pairs.tracks) > 0
        log_densities, weighed = detectable[:0], None
        if has_pairs:
            log_densities, weighed = method.weigh(self._worker, densities, pairs, self._scan, self._rows)
        found = weigh_hypotheses(existence, densities.weights, detectable, pairs, log_densities, unexplained)
        if has_pairs or (method.n_components > 1 and len(existence)):
            densities, ess = method.combine(
                self._worker, densities, found.missed, pairs, found.taken, weighed, self._rng
            )
            self._ess = self._ess if ess is None else ess[np.minimum(existence, found.existence) > REPORTED]
        return found, densities
