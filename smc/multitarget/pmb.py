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
from smc.multitarget import association
from smc.multitarget.association import Marginals, Pairs
from smc.multitarget.densities import Births, Densities, Gates, Method
from smc.multitarget.rates import Counts, surviving_births
from smc.multitarget.scans import Scan
from smc.multitarget.scene import Rates

# The columns of a belief's table. From INSIDE on, there is one for each sensor.
EXISTENCE = 0
SERIAL = 1  # Tracks are counted as they begin, and stay in that order.
NUMBER = 2  # They are counted again as their existence first passes one half. Until then, this is -1.
FLOOR = 3  # The track is dropped when its existence falls below this.
DETECTED = 4  # the probability that it was detected at the latest time, if it exists
INSIDE = 5  # the probability that it was in the sensor's region, when that last scanned

MOST_PAIRS = 1_000_000
_MOST_COMPONENTS = 10_000_000  # pairs times modes, or times particles
REPORTED = 0.5
_FLOOR = 1e-3
_FLOOR_SHARE = 0.1  # In heavy clutter, even a true track begins under `_FLOOR`. Its own is this share of its start.
_TINY = 1e-12  # No miss and no false detection is quite impossible, so that any scan can be explained.
_NO_TRACKS = np.zeros(0)
_LEAST = 1e-300
_MOST_LOG_ODDS = 200.0


class Belief(NamedTuple):
    """The tracks, and the targets that have not been detected.

    Attributes
    ----------
    table : array of shape (tracks, columns)
    undetected : pair of floats
        Their mean number, for a birth rate of one and for an initial count of one.
    counts : Counts or None
        It is kept only while some rate is being estimated.
    """

    table: np.ndarray
    densities: Densities
    counts: Counts | None
    undetected: tuple[float, float] = (0.0, 1.0)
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
    return Belief(np.zeros((0, INSIDE + n_sensors)), method.empty(), Counts.none(n_sensors) if keeps_counts else None)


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

    def __call__(self, belief: Belief, keeps_links: bool) -> tuple[Belief, Outcome]:
        scan, rates, gap = self._scan, self._rates, self._gap
        table, counts = belief.table.copy(), belief.counts

        densities, link = self._moved(belief.densities, keeps_links)
        gates = self._gates(densities)
        stays, in_view = _placed(table, scan.sensor, gates)
        lasts = rates.survival**gap
        existence = table[:, EXISTENCE] * (lasts * stays)
        born, initial = belief.undetected
        born, initial = born * lasts + surviving_births(rates.survival, gap), initial * lasts
        n_undetected = rates.birth_rate * born + rates.initial_count * initial

        # A detection that is no track's is false, or is the first of a target that has not been detected yet.
        births, new = self._first_detections(n_undetected)
        coverage = self._method.scene.coverages[scan.sensor]
        unexplained = new + max(rates.clutter_rate[scan.sensor], _TINY) / coverage.volume
        detectable = self._detection(densities) * (densities.weights * in_view[:, None])
        pairs = self._pairs(gates)
        marginals, posterior, detected, densities = self._updated(existence, densities, detectable, pairs, unexplained)
        share_found = (
            float(np.mean(self._detection(None)))
            if callable(rates.detection[scan.sensor])
            else rates.detection[scan.sensor]
        )

        if counts is not None:
            counts = counts.predicted(table[:, EXISTENCE], rates.survival, gap, stays)
            detection = detectable.sum(axis=1)
            was_in_view = detected + (1 - detected) * (in_view - detection) / np.maximum(1 - detection, _TINY)
            counts = counts.updated(scan.sensor, detected, was_in_view, np.array([born, initial]) * share_found)
        table[:, EXISTENCE] = posterior
        table[:, DETECTED] = detected if gap else 1 - (1 - table[:, DETECTED]) * (1 - detected)

        n_tracks = len(table)
        table = np.concatenate([table, _new_tracks(new / unexplained, marginals.unclaimed, scan.sensor, belief)])
        outcome = Outcome(
            lasts * stays,
            link,
            table[:, SERIAL],
            table[:, EXISTENCE],
            pairs,
            marginals,
            births.means,
            self._method.doubt(self._ess, births),
        )
        is_kept = table[:, EXISTENCE] > table[:, FLOOR]
        (kept,), (begun,) = is_kept[:n_tracks].nonzero(), is_kept[n_tracks:].nonzero()
        densities = densities.take(kept)
        if len(begun):
            densities = Densities(*map(np.concatenate, zip(densities, births.densities(begun), strict=True)))
        if counts is not None:
            born_share = rates.birth_rate * born / max(n_undetected, _LEAST)
            counts = counts.renewed(posterior, is_kept[:n_tracks], scan.sensor, len(begun), born_share)
        table = table.compress(is_kept, axis=0)
        n_numbered = _number(table, belief.n_numbered)
        undetected = born * (1 - share_found), initial * (1 - share_found)
        return Belief(table, densities, counts, undetected, belief.n_begun + len(new), n_numbered), outcome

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
        """Return the probability of detecting each component, or without `densities` a new target."""
        method, detection = self._method, self._rates.detection[self._scan.sensor]
        if not callable(detection):
            return detection
        points = method.points(densities, self._rng)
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
    ) -> tuple[Marginals, np.ndarray, np.ndarray, Densities]:
        """Return the associations, each track's existence, its chance of detection if it exists, and its states.

        With existence r, detection probability d and likelihood L, a pair's odds are r d L / (1 - r d), over the
        intensity of the detection's other explanations.
        """
        method, tracks, counts = self._method, pairs.tracks, (len(existence), len(unexplained))
        likelihoods, weighed = detectable.take(tracks, 0), None
        if len(tracks):
            log_densities, weighed = method.weigh(self._worker, densities, pairs, self._scan, self._rows)
            log_densities -= np.log(unexplained).take(pairs.detections)[:, None]
            likelihoods *= np.exp(np.minimum(log_densities, _MOST_LOG_ODDS))
        totals, detection = likelihoods.sum(axis=1), detectable.sum(axis=1)
        odds = existence / np.maximum(1 - existence * detection, _TINY)
        marginals = association.marginals(pairs, totals * odds.take(tracks), *counts)

        missed, taken = marginals.missed * odds, np.bincount(tracks, marginals.pairs, len(existence))
        undetectable = np.maximum(densities.weights - detectable, _TINY * densities.weights) * missed[:, None]
        posterior = undetectable.sum(axis=1) + taken
        scales = 1 / np.maximum(posterior, _LEAST)
        if len(tracks) or (method.n_components > 1 and len(existence)):
            shares = association.without_swaps(pairs, marginals.pairs, *counts) * scales.take(tracks)
            likelihoods *= (shares / np.maximum(totals, _LEAST))[:, None]
            as_they_are = np.where((posterior > _LEAST)[:, None], undetectable * scales[:, None], densities.weights)
            densities, ess = method.combine(
                self._worker, densities, as_they_are, pairs, likelihoods, weighed, self._rng
            )
            self._ess = self._ess if ess is None else ess[np.minimum(existence, posterior) > REPORTED]
        return marginals, np.minimum(posterior, 1.0), taken * scales, densities


def _placed(table: np.ndarray, sensor: int, gates: Gates | None) -> tuple[Any, np.ndarray]:
    """Note where the tracks are. Return the chance that each is in some sensor's region, and if so in this one's."""
    if gates is not None:
        table[:, INSIDE + sensor] = gates.inside
    if table.shape[1] == INSIDE + 1:
        return 1.0 if gates is None else gates.inside, np.ones(len(table))
    anywhere = table[:, INSIDE:].max(axis=1)
    return 1.0 if gates is None else anywhere, table[:, INSIDE + sensor] / np.maximum(anywhere, _LEAST)


def _new_tracks(is_new: np.ndarray, is_unclaimed: np.ndarray, sensor: int, belief: Belief) -> np.ndarray:
    """Return a row for each detection, given the chance that it is no track's, and that if so it is a new target's."""
    table = np.zeros((len(is_new), belief.table.shape[1]))
    table[:, EXISTENCE] = is_unclaimed * is_new
    table[:, SERIAL] = np.arange(belief.n_begun, belief.n_begun + len(table))
    table[:, NUMBER] = -1
    table[:, FLOOR] = np.minimum(_FLOOR_SHARE * is_new, _FLOOR)
    table[:, DETECTED] = table[:, INSIDE + sensor] = 1.0
    return table


def _number(table: np.ndarray, n_numbered: int) -> int:
    """Number the tracks that are reported for the first time, and return the new count of such."""
    (rows,) = ((table[:, EXISTENCE] > REPORTED) & (table[:, NUMBER] < 0)).nonzero()
    if len(rows):
        table[rows, NUMBER] = np.arange(n_numbered, n_numbered + len(rows))
        table[rows, FLOOR] = _FLOOR
    return n_numbered + len(rows)
