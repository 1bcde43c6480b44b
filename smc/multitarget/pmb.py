"""The Poisson multi-Bernoulli filter, one scan at a time.

Targets that have never been detected are a Poisson process. Each detection begins a track, whose target exists with
some probability. So no rule confirms or deletes a track: the detections raise that probability, and misses lower it.

References
----------
Williams (2015), Marginal multi-Bernoulli filters: RFS derivation of MHT, JIPDA and association-based MeMBer.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from smc.gaussian.batch import Gaussians
from smc.multitarget import table
from smc.multitarget.association import Marginals, Pairs
from smc.multitarget.densities import Densities, Method
from smc.multitarget.hypotheses import TINY, Hypotheses, weigh_hypotheses
from smc.multitarget.rates import Counts
from smc.multitarget.scan_work import ScanWork
from smc.multitarget.table import EXISTENCE, REPORTED, SERIAL
from smc.multitarget.undetected import FirstDetections, Undetected


class Belief(NamedTuple):
    """The tracks, and the targets that have not been detected.

    Attributes
    ----------
    table : array of shape (tracks, columns)
    undetected : Undetected
    counts : Counts or None
        It is kept only while some rate is being estimated.
    """

    table: np.ndarray
    densities: Densities
    counts: Counts | None
    undetected: Undetected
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
    pairs, marginals, shares
        As in `Hypotheses`.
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
    shares: np.ndarray
    places: np.ndarray
    doubt: str | None


def first_belief(method: Method, keeps_counts: bool) -> Belief:
    n_sensors = len(method.scene.coverages)
    counts = Counts.none(n_sensors) if keeps_counts else None
    return Belief(table.no_tracks(n_sensors), method.empty(), counts, Undetected.at_first(method))


def update(work: ScanWork, belief: Belief, keeps_links: bool, new_in_view: np.ndarray) -> tuple[Belief, Outcome]:
    """Take a scan. `new_in_view` has a one for each draw of a new target that is in the sensor's region."""
    method, _, scan, _, gap, rates, _ = work
    n_tracks, tracks = len(belief.table), table.with_room(belief.table, len(scan.readings))

    densities, link = work.moved(belief.densities, keeps_links)
    gates = work.gates(densities)
    stays, in_view = table.place(tracks[:n_tracks], scan.sensor, gates)
    lasting = rates.survival**gap * stays
    existence = tracks[:n_tracks, EXISTENCE] * lasting

    # A detection that is no track's is false, or is the first of a target that has not been detected yet.
    firsts = FirstDetections(work, belief.undetected, new_in_view)
    unexplained = firsts.intensities + max(rates.clutter_rate[scan.sensor], TINY) / work.coverage.volume
    detectable = densities.weights * (work.detection(densities) * np.asarray(in_view)[..., None])
    pairs = work.pairs(gates)
    found, densities, ess = _updated(work, existence, densities, detectable, pairs, unexplained)

    is_new = firsts.intensities / unexplained
    kept, n_numbered = table.renew(tracks, found, is_new, scan.sensor, gap > 0, belief.n_begun, belief.n_numbered)
    n_old = int(kept.searchsorted(n_tracks))
    densities = densities.take(kept[:n_old])
    if len(kept) > n_old:
        begun, own_ess = firsts.tracks(kept[n_old:] - n_tracks)
        densities = densities.followed_by(begun)
        ess = ess if own_ess is None else np.append(ess, own_ess[tracks[kept[n_old:], EXISTENCE] > REPORTED])

    if (counts := belief.counts) is not None:
        detection, detected = detectable.sum(axis=1), found.detected
        was_in_view = detected + (1 - detected) * (in_view - detection) / np.maximum(1 - detection, TINY)
        counts = counts.predicted(belief.table[:, EXISTENCE], rates.survival, gap, stays)
        counts = counts.updated(scan.sensor, detected, was_in_view, firsts.n_found)
        counts = counts.renewed(found.existence, kept[:n_old], scan.sensor, len(kept) - n_old, firsts.born_share)
    places, doubt = firsts.births.means, method.doubt(ess, firsts.intensities)
    serials, posterior = tracks[:, SERIAL], tracks[:, EXISTENCE]
    return (
        Belief(tracks.take(kept, 0), densities, counts, firsts.left, belief.n_begun + len(is_new), n_numbered),
        Outcome(lasting, link, serials, posterior, pairs, found.marginals, found.shares, places, doubt),
    )


def _updated(
    work: ScanWork,
    existence: np.ndarray,
    densities: Densities,
    detectable: np.ndarray,
    pairs: Pairs,
    unexplained: np.ndarray,
) -> tuple[Hypotheses, Densities, np.ndarray]:
    """Return the weights of each track's hypotheses, and its states as the mixture over those.

    For particles, the last is the effective sample sizes of the tracks that are reported.
    """
    method, has_pairs = work.method, len(pairs.tracks) > 0
    log_densities, weighed, ess = detectable[:0], None, None
    if has_pairs:
        log_densities, weighed = method.weigh(work.worker, densities, pairs, work.scan, work.rows)
    found = weigh_hypotheses(existence, densities.weights, detectable, pairs, log_densities, unexplained)
    if has_pairs or (method.n_components > 1 and len(existence)):
        densities, ess = method.combine(work.worker, densities, found.missed, pairs, found.taken, weighed, work.rng)
    return found, densities, existence[:0] if ess is None else ess[np.minimum(existence, found.existence) > REPORTED]
