"""Which detection came from which track: gates, and the marginal probabilities by belief propagation.

A pair is a track and a detection within its gate. Pairs are listed track by track.

References
----------
Williams and Lau (2014), Approximate evaluation of marginal association probabilities with belief propagation.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import types

from smc.kernels.compiler import entry, floats, integers, routine
from smc.kernels.elementary import wrap

_MOST_ITERATIONS = 200
_SETTLED = 1e-7  # Messages that change by less than this share are not passed on.
_FEW = 10_000  # With so few tracks times detections, it does not matter which column is searched.
_CONTESTED = 0.01  # A pair that is less probable is no track's own.


class Pairs(NamedTuple):
    tracks: np.ndarray
    detections: np.ndarray


class Marginals(NamedTuple):
    """The probability of each pair; that of each track's having no detection; and each detection's, no track."""

    pairs: np.ndarray
    missed: np.ndarray
    unclaimed: np.ndarray


def gate(
    centres: np.ndarray, reaches: np.ndarray, readings: np.ndarray, is_angle: np.ndarray, most: int
) -> Pairs | None:
    """Return the pairs whose readings lie within a track's box, or None if there are over `most`.

    The detections are sorted along the column that parts them best, and each track searches its own stretch of those.
    """
    column = int(is_angle.argmin())
    if len(centres) * len(readings) > _FEW:
        column = int(np.argmax(np.where(is_angle, -1, readings.std(axis=0) / (np.median(reaches, axis=0) + 1e-300))))
    order = readings[:, column].argsort()
    arguments = centres, reaches, readings[order], order, is_angle, column, most
    pairs = np.empty((2, 2 * (len(centres) + len(readings))), np.int64)
    count = _sweep(*arguments, pairs)
    if count > most:
        return None
    if count > pairs.shape[1]:
        pairs = np.empty((2, count), np.int64)
        _sweep(*arguments, pairs)
    return Pairs(pairs[0, :count], pairs[1, :count])


def marginals(pairs: Pairs, weights: np.ndarray, n_tracks: int, n_detections: int) -> Marginals:
    """Return the association probabilities. They are exact if the pairs form no cycle.

    A pair's weight is the odds of that detection's coming from that track, against their both being left alone.
    """
    found = Marginals(np.empty(len(weights)), np.empty(n_tracks), np.empty(n_detections))
    _propagate(*pairs, weights, *found)
    return found


def without_swaps(pairs: Pairs, probabilities: np.ndarray, n_tracks: int, n_detections: int) -> np.ndarray:
    """Return the pairs' probabilities, with those of two tracks' swapping their detections given to their own.

    Averaged over both ways round, two close tracks would be drawn together, and end as one (Blom and Bloem, 2000).
    Each track keeps its total, so its existence is as it was. Detections are owned in the order of probability.
    """
    kept = probabilities.copy()
    _undo_swaps(
        *pairs, kept, (-probabilities).argsort(kind="stable"), np.empty(n_tracks + n_detections, np.int64), n_tracks
    )
    return kept


@routine
def _first_from(readings: np.ndarray, column: int, least: float) -> int:
    low, high = 0, len(readings)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if readings[middle, column] < least else (low, middle)
    return low


@entry(floats(2), floats(2), floats(2), integers(), integers(), types.int64, types.int64, integers(2))
def _sweep(
    centres: np.ndarray,
    reaches: np.ndarray,
    readings: np.ndarray,
    order: np.ndarray,
    is_angle: np.ndarray,
    column: int,
    most: int,
    pairs: np.ndarray,
) -> int:
    """Write as many pairs as there is room for, and return their count. It stops counting after `most`."""
    count = 0
    for i in range(len(centres)):
        reach = math.inf if is_angle[column] else reaches[i, column]
        for j in range(_first_from(readings, column, centres[i, column] - reach), len(readings)):
            if readings[j, column] > centres[i, column] + reach:
                break
            is_inside = True
            for k in range(readings.shape[1]):
                offset = readings[j, k] - centres[i, k]
                is_inside &= abs(wrap(offset) if is_angle[k] else offset) <= reaches[i, k]
            if is_inside and count < pairs.shape[1]:
                pairs[0, count], pairs[1, count] = i, order[j]
            count += is_inside
        if count > most:
            break
    return count


@routine
def _group(owners: np.ndarray, firsts: np.ndarray, members: np.ndarray) -> None:
    """List the pairs by their owners, by counting. Those of owner k are at ``firsts[k] : firsts[k + 1]``."""
    for owner in owners:
        firsts[owner] += 1
    for owner in range(1, len(firsts)):
        firsts[owner] += firsts[owner - 1]
    for pair in range(len(owners) - 1, -1, -1):
        firsts[owners[pair]] -= 1
        members[firsts[owners[pair]]] = pair


@routine
def _one_plus_the_others(terms: np.ndarray, members: np.ndarray) -> tuple[float, int, float]:
    """Return one plus the sum of some terms; the member with the largest; and the same without that, unrounded."""
    largest, top, rest = -1, 0.0, 1.0
    for member in members:
        rest += min(terms[member], top)
        if terms[member] > top:
            largest, top = member, terms[member]
    return rest + top, largest, rest


@entry(integers(), integers(), floats(), floats(), floats(), floats(), allocates=True)
def _propagate(
    tracks: np.ndarray,
    detections: np.ndarray,
    weights: np.ndarray,
    to_tracks: np.ndarray,
    missed: np.ndarray,
    unclaimed: np.ndarray,
) -> None:
    """Pass the messages until they settle, and leave the pairs' probabilities in `to_tracks`.

    A track sends a detection w / (1 + the sum of w m over its other pairs), where m are the messages that it has had.
    A detection sends a track 1 / (1 + the sum of its messages from other tracks). Only a node with news sends any.
    """
    n, n_tracks, n_detections = len(weights), len(missed), len(unclaimed)
    products, to_detections = np.zeros(n), np.zeros(n)
    by_track, track_firsts = np.zeros(n, np.int64), np.zeros(n_tracks + 1, np.int64)
    by_detection, detection_firsts = np.zeros(n, np.int64), np.zeros(n_detections + 1, np.int64)
    _group(tracks, track_firsts, by_track)
    _group(detections, detection_firsts, by_detection)
    has_sent, has_answered = np.zeros(n_tracks, np.int64), np.zeros(n_detections, np.int64)
    to_tracks[:] = 1.0
    for _ in range(_MOST_ITERATIONS):
        for track in range(n_tracks):
            if not has_sent[track]:
                own = by_track[track_firsts[track] : track_firsts[track + 1]]
                for pair in own:
                    products[pair] = weights[pair] * to_tracks[pair]
                total, largest, rest = _one_plus_the_others(products, own)
                for pair in own:
                    to_detections[pair] = weights[pair] / (rest if pair == largest else total - products[pair])
                    has_answered[detections[pair]] = False
                missed[track], has_sent[track] = 1 / total, True
        has_changed = False
        for detection in range(n_detections):
            if not has_answered[detection]:
                own = by_detection[detection_firsts[detection] : detection_firsts[detection + 1]]
                total, largest, rest = _one_plus_the_others(to_detections, own)
                for pair in own:
                    message = 1 / (rest if pair == largest else total - to_detections[pair])
                    if abs(message - to_tracks[pair]) > _SETTLED * message:
                        to_tracks[pair], has_sent[tracks[pair]], has_changed = message, False, True
                unclaimed[detection], has_answered[detection] = 1 / total, True
        if not has_changed:
            break
    for pair in range(n):
        to_tracks[pair] = products[pair] * missed[tracks[pair]]


@entry(integers(), integers(), floats(), integers(), integers(), types.int64)
def _undo_swaps(
    tracks: np.ndarray,
    detections: np.ndarray,
    probabilities: np.ndarray,
    order: np.ndarray,
    own_pairs: np.ndarray,
    n_tracks: int,
) -> None:
    """`own_pairs` gets the pair that each track owns, and then that which owns each detection."""
    own_pairs[:] = -1
    for pair in order:
        track, detection = tracks[pair], n_tracks + detections[pair]
        if probabilities[pair] > _CONTESTED and own_pairs[track] < 0 and own_pairs[detection] < 0:
            own_pairs[track] = own_pairs[detection] = pair
    for pair in range(len(tracks)):
        mine, theirs = own_pairs[tracks[pair]], own_pairs[n_tracks + detections[pair]]
        if mine >= 0 and theirs >= 0 and mine != pair:
            probabilities[mine] += probabilities[pair]
            probabilities[pair] = 0.0
