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
    by_detection = pairs.detections.argsort(kind="stable")
    _propagate(*pairs, weights, by_detection, np.empty((2, len(weights))), np.empty(n_tracks, np.int64), *found)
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
def _one_plus_the_others(terms: np.ndarray, members: np.ndarray, first: int, stop: int) -> tuple[float, int, float]:
    """Return one plus the sum of some terms; the member with the largest; and the same without that, unrounded."""
    largest, rest = members[first], 1.0
    for member in members[first + 1 : stop]:
        rest += min(terms[member], terms[largest])
        largest = member if terms[member] > terms[largest] else largest
    return rest + terms[largest], largest, rest


@entry(
    integers(), integers(), floats(), integers(), floats(2), integers(), floats(), floats(), floats(), allocates=True
)
def _propagate(
    tracks: np.ndarray,
    detections: np.ndarray,
    weights: np.ndarray,
    by_detection: np.ndarray,
    work: np.ndarray,
    is_stale: np.ndarray,
    to_tracks: np.ndarray,
    missed: np.ndarray,
    unclaimed: np.ndarray,
) -> None:
    """Pass the messages until they settle, and leave the pairs' probabilities in `to_tracks`.

    A track sends a detection w / (1 + the sum of w m over its other pairs), where m are the messages that it has had.
    A detection sends a track 1 / (1 + the sum of its messages from other tracks).
    """
    products, to_detections, by_track, n = work[0], work[1], np.arange(len(weights)), len(weights)
    to_tracks[:], missed[:], unclaimed[:], is_stale[:] = 1.0, 1.0, 1.0, True
    for _ in range(_MOST_ITERATIONS):
        first, has_changed = 0, False
        while first < n:
            track, stop = tracks[first], first + 1
            while stop < n and tracks[stop] == track:
                stop += 1
            if is_stale[track]:
                for pair in range(first, stop):
                    products[pair] = weights[pair] * to_tracks[pair]
                total, largest, rest = _one_plus_the_others(products, by_track, first, stop)
                for pair in range(first, stop):
                    to_detections[pair] = weights[pair] / (rest if pair == largest else total - products[pair])
                missed[track], is_stale[track] = 1 / total, False
            first = stop
        first = 0
        while first < n:
            detection, stop = detections[by_detection[first]], first + 1
            while stop < n and detections[by_detection[stop]] == detection:
                stop += 1
            total, largest, rest = _one_plus_the_others(to_detections, by_detection, first, stop)
            unclaimed[detection] = 1 / total
            for pair in by_detection[first:stop]:
                message = 1 / (rest if pair == largest else total - to_detections[pair])
                if abs(message - to_tracks[pair]) > _SETTLED * message:
                    to_tracks[pair], is_stale[tracks[pair]], has_changed = message, True, True
            first = stop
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
