"""The table of tracks, which holds all that is known of each but its states."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from smc.kernels.compiler import entry, floats, integers
from smc.multitarget.densities import Gates
from smc.multitarget.hypotheses import LEAST, Hypotheses

# The columns. From INSIDE on, there are two for each sensor.
EXISTENCE = 0
SERIAL = 1  # Tracks are counted as they begin, and stay in that order.
NUMBER = 2  # They are counted again as their existence first passes one half. Until then, this is -1.
FLOOR = 3  # The track is dropped when its existence falls below this.
DETECTED = 4  # the probability that it was detected at the latest time, if it exists
INSIDE = 5  # the probability that it was in the sensor's region, when that last scanned
MAYBE = 6  # the same; or if more, the probability that it has since left another sensor's region for this one's

REPORTED = 0.5
_FLOOR = 1e-3
_FLOOR_SHARE = 0.1  # In heavy clutter, even a true track begins under `_FLOOR`. Its own is this share of its start.
# Even after many misses, a known target can be likelier than a new one, so its floor is lower. That rises with each
# scan that it spends under `_FLOOR`, since a lost track spreads over the clutter, and then hardly fades any further.
_FLOOR_ONCE_REPORTED, _RISE = 1e-8, 4.0
_INSIDE_AT_FIRST = 0.5  # At least so much of a new track is inside, even at an edge.


def no_tracks(n_sensors: int) -> np.ndarray:
    return np.zeros((0, INSIDE + 2 * n_sensors))


def with_room(table: np.ndarray, n_detections: int) -> np.ndarray:
    """Return a copy, with an empty row for the track that each detection will begin."""
    return np.concatenate([table, np.zeros((n_detections, table.shape[1]))])


def place(table: np.ndarray, sensor: int, gates: Gates | None) -> tuple[Any, Any]:
    """Note where the tracks are. Return the chance that each is still in some region, and if so in this sensor's.

    A track's states are not cut off at an edge, so only a fall in its chance of being inside counts as leaving.
    One that leaves a sensor's region ends only when all the others have looked for it.
    """
    inside, maybe = table[:, INSIDE::2], table[:, MAYBE::2]
    if inside.shape[1] == 1:
        if gates is None:
            return 1.0, 1.0
        stays = np.minimum(gates.inside / np.maximum(inside[:, 0], LEAST), 1.0)
        inside[:, 0] = gates.inside
        return stays, 1.0
    before = maybe.max(axis=1)
    if gates is not None:
        np.maximum(maybe, inside[:, [sensor]], out=maybe)
        inside[:, sensor] = maybe[:, sensor] = gates.inside
    anywhere = maybe.max(axis=1)
    return np.minimum(anywhere / np.maximum(before, LEAST), 1.0), inside[:, sensor] / np.maximum(anywhere, LEAST)


def renew(
    table: np.ndarray, found: Hypotheses, is_new: np.ndarray, sensor: int, is_later: bool, n_begun: int, n_numbered: int
) -> tuple[np.ndarray, int]:
    """Write a scan's outcome into a table that has room. Return the rows to keep, and the new count of numbered tracks.

    `is_new` is the probability that each detection is a new target's, if it is no track's.
    """
    is_kept = np.empty(len(table), np.int64)
    scan = found.existence, found.detected, found.marginals.unclaimed, is_new
    n_numbered = _renew(table, *scan, sensor, is_later, n_begun, n_numbered, is_kept)
    return is_kept.nonzero()[0], n_numbered


@entry(
    floats(2), floats(), floats(), floats(), floats(), types.int64, types.boolean, types.int64, types.int64, integers()
)
def _renew(
    table: np.ndarray,
    existence: np.ndarray,
    detected: np.ndarray,
    unclaimed: np.ndarray,
    is_new: np.ndarray,
    sensor: int,
    is_later: bool,
    n_begun: int,
    n_numbered: int,
    is_kept: np.ndarray,
) -> int:
    for track, row in enumerate(table):
        detection = track - len(existence)
        if detection < 0:
            row[EXISTENCE] = existence[track]
            row[DETECTED] = detected[track] if is_later else 1 - (1 - row[DETECTED]) * (1 - detected[track])
        else:
            row[EXISTENCE] = unclaimed[detection] * is_new[detection]
            row[SERIAL], row[NUMBER] = n_begun + detection, -1
            row[FLOOR] = min(_FLOOR_SHARE * is_new[detection], _FLOOR)
            row[DETECTED] = 1.0
            row[INSIDE + 2 * sensor] = row[MAYBE + 2 * sensor] = _INSIDE_AT_FIRST
        if row[NUMBER] < 0 and row[EXISTENCE] > REPORTED:
            row[NUMBER] = n_numbered
            n_numbered += 1
        if row[NUMBER] >= 0:
            row[FLOOR] = _FLOOR_ONCE_REPORTED if row[EXISTENCE] > _FLOOR else _RISE * row[FLOOR]
        is_kept[track] = row[EXISTENCE] > row[FLOOR]
    return n_numbered
