"""Estimates the rates that a model leaves out, by expectation-maximisation.

The expected counts of births, deaths and detections are found in one forward pass. Each track carries its own, both
given that its target exists now and given that it does not (compare Cappé, 2011). Those are smoothed counts, though no
past is kept, so a live tracker can use them too.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from smc.errors import ModelError
from smc.multitarget.scene import Rates

# The columns of a track's counts. From _BY_SENSOR on, each sensor has the three below.
BORN, INITIAL, DEATHS, TIME_AT_RISK, _BY_SENSOR = range(5)
FIRST_DETECTIONS, DETECTIONS, CHANCES = range(3)
EXISTS, ENDED = range(2)
# First guesses. Half the detections are false, and a target lasts for fifty scans.
_DETECTION, _TRUE_SHARE, _LIFE = 0.8, 0.5, 50.0
_LEAST_HAZARD, _MOST_HAZARD = 1e-13, 700.0


def surviving_births(survival: float, gap: float) -> float:
    """Return the mean number of targets that one birth in each unit of time leaves at the end of a gap."""
    return gap if survival == 1 else math.expm1(gap * math.log(survival)) / math.log(survival)


def column(sensor: int, item: int) -> int:
    return _BY_SENSOR + 3 * sensor + item


class Counts(NamedTuple):
    """All that the estimates rest on.

    Attributes
    ----------
    by_track : array of shape (tracks, 2, columns)
    ended : array of shape (columns,)
        The counts of the tracks that have been dropped.
    exposures : array of shape (2,)
        How many targets would have been detected by now, for a birth rate of one and for an initial count of one.
    scans : array of shape (sensors, 2)
        Each sensor's scans and detections.
    gaps : array of shape (2,)
        How many gaps there have been between scans, and their total length.
    widest_view : array of shape (1,)
        The largest share of new targets that any scan has had in its region.
    """

    by_track: np.ndarray
    ended: np.ndarray
    exposures: np.ndarray
    scans: np.ndarray
    gaps: np.ndarray
    widest_view: np.ndarray

    @classmethod
    def none(cls, n_sensors: int) -> Counts:
        n = column(n_sensors, 0)
        return cls(np.zeros((0, 2, n)), np.zeros(n), np.zeros(2), np.zeros((n_sensors, 2)), np.zeros(2), np.zeros(1))

    def with_scan(self, sensor: int, n_detections: int, gap: float, view: float) -> Counts:
        scans = self.scans.copy()
        scans[sensor] += 1, n_detections
        gaps = self.gaps + np.array([gap > 0, gap])
        return self._replace(scans=scans, gaps=gaps, widest_view=np.maximum(self.widest_view, view))

    def predicted(self, existence: np.ndarray, survival: float, gap: float, stays: Any) -> Counts:
        """Return the counts after a gap, at whose end each target that has survived `stays` in the region or not."""
        exists, ended = self.by_track[:, EXISTS].copy(), self.by_track[:, ENDED]
        lasts = survival**gap
        died = exists.copy()
        died[:, DEATHS] += 1
        if lasts < 1:
            died[:, TIME_AT_RISK] += max(surviving_births(survival, gap) - gap * lasts, 0.0) / (1 - lasts)
        exists[:, TIME_AT_RISK] += gap
        shares = np.array([1 - existence, existence * (1 - lasts), existence * lasts * (1 - stays)])[..., None]
        ended = (shares[0] * ended + shares[1] * died + shares[2] * exists) / np.maximum(shares.sum(axis=0), 1e-300)
        return self._replace(by_track=np.stack([exists, ended], axis=1))

    def updated(self, sensor: int, detected: np.ndarray, in_view: Any, exposures: np.ndarray) -> Counts:
        """Return the counts after a scan, given the chances that each target, if it exists, was seen and in view."""
        by_track = self.by_track.copy()
        by_track[:, EXISTS, column(sensor, DETECTIONS)] += detected
        by_track[:, EXISTS, column(sensor, CHANCES)] += in_view
        return self._replace(by_track=by_track, exposures=self.exposures + exposures)

    def renewed(self, existence: np.ndarray, kept: np.ndarray, sensor: int, n_new: int, born_share: float) -> Counts:
        """Return the counts of the tracks that are kept, and then of new ones."""
        new = np.zeros((n_new, *self.by_track.shape[1:]))
        new[:, EXISTS, [BORN, INITIAL, column(sensor, FIRST_DETECTIONS)]] = born_share, 1 - born_share, 1.0
        ended = self.ended + _expected(np.delete(self.by_track, kept, axis=0), np.delete(existence, kept))
        return self._replace(by_track=np.concatenate([self.by_track[kept], new]), ended=ended)

    def estimates(self, existence: np.ndarray, given: Rates) -> tuple[Rates, Rates]:
        """Return the rates, with an estimate for each that is not `given`; and rough standard errors of those.

        Each has half an event of prior, or a first guess that fades, so that none can reach zero and stay there.
        """
        total = self.ended + _expected(self.by_track, existence)
        gap = self.gaps[1] / self.gaps[0] if self.gaps[0] else 1.0
        n_scans, n_detections = self.scans.T
        per_scan = np.maximum(n_detections, 1) / np.maximum(n_scans, 1)
        n_targets, fading = _TRUE_SHARE * per_scan.max(), 1 / (1 + n_scans)
        view = self.widest_view.item() or 1.0  # The guesses are of the targets in view, but the rates are of them all.
        firsts, detections, chances = total[_BY_SENSOR:].reshape(-1, 3).T
        false = np.maximum(n_detections - firsts - detections, 0.0)
        events_and_exposures = Rates(
            detection=(detections + 2 * _DETECTION, chances + 2),
            survival=(total[DEATHS] + 0.5, total[TIME_AT_RISK] + 0.5 * _LIFE * gap),
            birth_rate=(total[BORN] + 0.5, self.exposures[0] + 0.5 * view * _LIFE * gap / n_targets),
            clutter_rate=(false + 0.5 + fading * (1 - _TRUE_SHARE) * per_scan, n_scans + fading),
            initial_count=(total[INITIAL] + 0.5 + fading.min() * n_targets, self.exposures[1] + view * fading.min()),
        )
        found = Rates(*(events / exposure for events, exposure in events_and_exposures))
        errors = Rates(*(np.sqrt(events) / exposure for events, exposure in events_and_exposures))
        if given.survival is None and not _LEAST_HAZARD < found.survival < _MOST_HAZARD:
            raise ModelError(
                f"A target seems to last for {1 / found.survival:.3g} units of time, so its survival for one unit "
                f"cannot be held as a number. Use a unit nearer to the gap between scans, which is {gap:.3g} units."
            )
        survival = math.exp(-found.survival)
        found = found._replace(survival=survival)
        errors = errors._replace(
            survival=survival * errors.survival, detection=errors.detection * np.sqrt(1 - np.array(found.detection))
        )
        return Rates(*map(_unless_given, given, found)), errors


def have_settled(old: Rates, new: Rates, errors: Rates, share: float) -> bool:
    """Return whether no estimate has changed by more than a share of its standard error."""
    triples = (
        zip(*(np.ravel(np.array(own, object)) for own in rate), strict=True)
        for rate in zip(old, new, errors, strict=True)
    )
    return all(callable(a) or abs(a - b) <= share * error for rate in triples for a, b, error in rate)


def _expected(by_track: np.ndarray, existence: np.ndarray) -> np.ndarray:
    return existence @ by_track[:, EXISTS] + (1 - existence) @ by_track[:, ENDED]


def _unless_given(given: Any, found: Any) -> Any:
    if isinstance(given, tuple):
        return tuple(map(_unless_given, given, found))
    return float(found) if given is None else given
