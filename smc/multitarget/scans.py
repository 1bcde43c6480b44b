"""Reads frames of detections into scans. A scan is all that one sensor reported at one time."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError, suggest, warn
from smc.multitarget.scene import Scene
from smc.multitarget.sensing import chance_inside
from smc.schedule.cells import date_column, read_numbers, row_label
from smc.schedule.clock import Time, advise_set_index, read_times
from smc.schedule.records import Record
from smc.ssm.sensor_calls import LARGEST_RADIANS

_FEWEST_JUDGED = 10  # times or detections, before a warning
_BURST = 30  # A gap of so many times the median is a pause between bursts.


class Scan(NamedTuple):
    """One sensor's detections at one time.

    Attributes
    ----------
    sensor : int
        Its place in the model.
    readings : array of shape (detections, columns)
        Angles are in radians.
    source : int
        The place of its frame.
    rows : array
        The rows of its detections in that frame. If it saw nothing, it has the first row of its time.
    """

    sensor: int
    time: Any
    now: Time
    readings: np.ndarray
    source: int
    frame: pd.DataFrame
    rows: np.ndarray

    def records(
        self, columns: Sequence[Hashable], units: np.ndarray, others: Sequence[Hashable] | None
    ) -> list[Record]:
        """Return rows for the scheduler. Without `others`, the columns to leave out, one row stands for all.

        Otherwise each detection has a row with its covariates. The last is repeated to make their count a power of
        two, so that scans of many sizes share a trace.
        """
        if others is None:
            return [dict.fromkeys(columns, 0.0)]
        readings = self.readings if len(self.readings) else np.full((1, len(columns)), np.nan)
        cells = {name: self.frame[name].array[self.rows].tolist() for name in self.frame if name not in others}
        cells |= dict(zip(columns, (readings / units).T.tolist(), strict=True))
        records: list[Record] = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
        return records + records[-1:] * (2 ** (len(records) - 1).bit_length() - len(records))


def frames_of(detections: Any) -> list[pd.DataFrame]:
    frames = list(detections) if isinstance(detections, list | tuple) else [detections]
    if not frames or not all(isinstance(frame, pd.DataFrame) for frame in frames):
        raise DataError(
            "The detections must be a DataFrame that is indexed by time, with a row for each; or a list of such "
            f"frames, one for each sensor. Got a {type(detections).__name__}."
        )
    return frames


def scans_of(scene: Scene, frames: Sequence[pd.DataFrame]) -> list[Scan]:
    """Return the scans of some frames, in the order of time. A frame has a scan of each of its sensors at each time."""
    scans = []
    for source, frame in enumerate(frames):
        places = [k for k, sensor in enumerate(scene.model.sensors) if any(name in frame for name in sensor.columns)]
        if not places:
            first = scene.model.columns[0]
            raise DataError(f"The detections lack the model's column {first!r}. {suggest(first, frame.columns)}")
        if not frame.columns.is_unique:
            raise DataError(f"The detections have two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
        if not len(frame):
            continue
        _require_times(frame)
        own = [_scans_of_sensor(scene, place, source, frame) for place in places]
        if len(own) > 1 and len(own[0]) >= _FEWEST_JUDGED:
            _review_clocks(own)
        scans += [scan for listed in own for scan in listed]
    return sorted(scans, key=lambda scan: (scan.now.tick, scan.sensor))


def _require_times(frame: pd.DataFrame) -> None:
    index = frame.index
    if index.name is None and index.dtype.kind == "i" and len(index) > 1 and index.equals(pd.RangeIndex(len(index))):
        name = date_column(frame)
        advice = "Index them by time, or give the index a name if it is so." if name is None else advise_set_index(name)
        raise DataError(f"The detections have a default index, so each would be a scan of its own. {advice}")


def _scans_of_sensor(scene: Scene, place: int, source: int, frame: pd.DataFrame) -> list[Scan]:
    sensor, coverage = scene.model.sensors[place], scene.coverages[place]
    times = read_times(frame.index)
    readings = np.column_stack([read_numbers(frame, name) for name in sensor.columns]) * coverage.units
    n_empty = np.isnan(readings).sum(axis=1)
    if (is_partial := n_empty % len(sensor.columns) > 0).any():
        raise DataError(
            f"Some of {list(sensor.columns)} are missing in {row_label(frame.index, int(is_partial.argmax()))}, and a "
            "detection needs them all. Fill them in, or drop the row."
        )
    for name, cells, is_angle in zip(sensor.columns, readings.T, coverage.is_angle, strict=True):
        if is_angle and (np.abs(cells) > LARGEST_RADIANS).any():
            raise DataError(
                f"Column '{name}' holds angles of over two turns. If they are degrees, tell {sensor.name} so."
            )
    firsts = np.flatnonzero(np.append(True, times.ticks[1:] != times.ticks[:-1]))
    rows = np.flatnonzero(n_empty == 0)
    detections, ends = readings[rows], np.searchsorted(rows, [*firsts, len(frame)]).tolist()
    if len(detections) >= _FEWEST_JUDGED and chance_inside(coverage, detections).mean() < 0.5:
        warn(f"Most detections of {sensor.name} are outside the region, where no target lasts. Check it and its units.")
    gaps = np.diff(times.ticks[firsts]).astype(float)
    if len(gaps) >= max(2 * _FEWEST_JUDGED, 0.8 * len(rows)) and _are_bursts(gaps):
        warn("Detections come in bursts, but each time is a scan of its own. If a burst is one scan, round its times.")
    spans = zip(frame.index[firsts], times.ticks[firsts].tolist(), firsts[:, None], ends, ends[1:], strict=False)
    return [
        Scan(place, time, Time(tick, times.kind), detections[a:b], source, frame, rows[a:b] if b > a else first)
        for time, tick, first, a, b in spans
    ]


def _are_bursts(gaps: np.ndarray) -> bool:
    """Return whether most gaps are tiny beside several others."""
    return int(np.count_nonzero(gaps > _BURST * np.median(gaps))) >= max(3, 0.01 * len(gaps))


def _review_clocks(by_sensor: list[list[Scan]]) -> None:
    has_detections = np.array([[len(scan.readings) > 0 for scan in scans] for scans in by_sensor])
    if has_detections.any(axis=1).sum() > 1 and has_detections.sum(axis=0).max() == 1:
        warn(
            "No two sensors ever report at one time, but in one frame, each is taken to have scanned at every time and "
            "seen nothing. If they scan at their own times, pass a list with a frame for each."
        )
