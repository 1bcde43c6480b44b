"""Turns what the filter made of each scan into the frames of tracks and of assignments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.angles import wrap
from smc.gaussian.batch import Gaussians
from smc.multitarget.densities import Method
from smc.multitarget.pmb import Belief, Outcome
from smc.multitarget.scans import Scan
from smc.multitarget.table import DETECTED, EXISTENCE, NUMBER, REPORTED


class Reported(NamedTuple):
    """The tracks that are reported at one time."""

    numbers: np.ndarray
    existence: np.ndarray
    states: Gaussians


class Candidates(NamedTuple):
    """For each detection of some scans, its likeliest old track and the track that it began.

    Attributes
    ----------
    serials, probabilities : array of shape (detections, 2)
    unexplained : array of shape (detections,)
        The probability that it is false.
    """

    serials: np.ndarray
    probabilities: np.ndarray
    unexplained: np.ndarray


def reported(method: Method, belief: Belief, coasting: bool) -> Reported:
    table = belief.table
    is_reported = table[:, EXISTENCE] > REPORTED
    (rows,) = (is_reported if coasting else is_reported & (table[:, DETECTED] > REPORTED)).nonzero()
    return Reported(table[rows, NUMBER], table[rows, EXISTENCE], belief.densities.take(rows).gaussians(method.is_angle))


def tracks_frame(method: Method, times: pd.Index, reports: Sequence[Reported]) -> pd.DataFrame:
    """Return the reports of some times as one frame, in the order of time and then of the tracks' numbers."""
    numbers, existence, states = zip(*reports, strict=True)
    means, factors = (np.concatenate(arrays) for arrays in zip(*states, strict=True))
    rows, tracks = np.repeat(np.arange(len(times)), list(map(len, numbers))), np.concatenate(numbers).astype(np.int64)
    order = np.lexsort((tracks, rows))
    labels = method.layout.labels
    table = np.column_stack(
        [np.concatenate(existence), np.where(method.is_angle, wrap(means), means), np.linalg.norm(factors, axis=2)]
    )
    frame = pd.DataFrame(table[order], times.take(rows), ["existence", *labels, *(f"{label}_std" for label in labels)])
    frame.insert(0, "track", tracks[order])
    return frame


def candidates_of(outcomes: Sequence[Outcome]) -> Candidates:
    """Return those of all the detections of some scans, in order."""
    sizes = np.array([(len(own.serials), len(own.places), len(own.pairs.tracks)) for own in outcomes])
    n_rows, n_detections, n_pairs = sizes.T
    first_rows, first_detections = np.cumsum(n_rows) - n_rows, np.cumsum(n_detections) - n_detections
    listed = [
        (*own.pairs, own.shares, own.marginals.pairs, own.marginals.unclaimed, own.serials, own.existence)
        for own in outcomes
    ]
    tracks, detections, shares, probabilities, unclaimed, serials, existence = map(
        np.concatenate, zip(*listed, strict=True)
    )
    tracks, detections = tracks + first_rows.repeat(n_pairs), detections + first_detections.repeat(n_pairs)

    new = np.arange(len(unclaimed)) + (first_rows + n_rows - n_detections - first_detections).repeat(n_detections)
    found = Candidates(np.full((len(new), 2), -1.0), np.zeros((len(new), 2)), unclaimed - existence[new])
    found.serials[:, 1], found.probabilities[:, 1] = serials[new], existence[new]
    most = np.zeros(len(new))
    np.maximum.at(most, detections, shares)
    (best,) = (shares == most[detections]).nonzero()
    found.serials[detections[best], 0] = serials[tracks[best]]
    found.probabilities[detections[best], 0] = probabilities[best]
    return found


def assignments_frame(
    method: Method,
    scans: Sequence[Scan],
    times: pd.Index,
    candidates: Candidates,
    numbers: np.ndarray,
    gains: Any = 1.0,
) -> pd.DataFrame:
    """Return each detection with its likeliest origin. `times` has one item for each scan.

    `numbers` holds those of the candidates, or -1 for one that is not reported. Later scans have multiplied the
    candidates' probabilities by some `gains`.
    """
    scene = method.scene
    probabilities = np.minimum(candidates.probabilities * gains, 1.0) * (numbers >= 0)
    none = np.maximum(candidates.unexplained + (candidates.probabilities - probabilities).sum(axis=1), 0.0)
    best = np.arange(len(numbers)), probabilities.argmax(axis=1)
    is_none = probabilities[best] <= none

    # A track has at most one detection in a scan, so it keeps only its likeliest.
    counts = [len(scan.readings) for scan in scans]
    claims = np.where(is_none, -1, numbers[best] * len(scans) + np.repeat(np.arange(len(scans)), counts))
    order = np.lexsort((-probabilities[best], claims))
    is_none[order[1:][np.diff(claims[order]) == 0]] = True

    sensors = np.repeat([scan.sensor for scan in scans], counts)
    sources, rows = (
        np.repeat([scan.source for scan in scans], counts),
        np.concatenate([scan.rows[:n] for scan, n in zip(scans, counts, strict=True)]),
    )
    columns: dict[Any, Any] = {}
    for place, (sensor, coverage) in enumerate(zip(scene.model.sensors, scene.coverages, strict=True)):
        cells = np.full((len(sensor.columns), len(sensors)), np.nan)
        own = [np.zeros((0, len(cells))), *(scan.readings for scan in scans if scan.sensor == place)]
        cells[:, sensors == place] = (np.concatenate(own) / coverage.units).T
        columns |= zip(sensor.columns, cells, strict=True)
    columns["track"] = pd.arrays.IntegerArray(np.where(is_none, 0, numbers[best]).astype(np.int64), is_none)
    columns["probability"] = np.where(is_none, np.minimum(none, 1.0), probabilities[best])
    frame = pd.DataFrame(columns, times.repeat(counts))
    return (
        frame
        if len(scene.coverages) == 1
        else frame.iloc[np.lexsort((sensors, rows, sources))].sort_index(kind="stable")
    )


def looked_up(
    serials: np.ndarray, known_serials: np.ndarray, known_values: np.ndarray, default: float = -1
) -> np.ndarray:
    """Look up some tracks among others, which are sorted by their serials."""
    places = np.searchsorted(known_serials, serials)
    is_known = np.append(known_serials, np.nan)[places] == serials
    return np.where(is_known, np.append(known_values, default)[places], default)
