"""The live tracker of many targets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from smc.engine.cloud import new_key
from smc.errors import DataError, options_by_name
from smc.io import checkpoints
from smc.live.machinery import ExclusiveUse
from smc.live.messages import time_of
from smc.multitarget import reporting
from smc.multitarget.filtering import Progress, SceneFilter
from smc.multitarget.model import MultiTargetModel
from smc.multitarget.pmb import Outcome
from smc.multitarget.scans import Scan, frames_of, scans_of
from smc.multitarget.scene import Scene
from smc.multitarget.storing import read_progress, stored_progress
from smc.multitarget.table import NUMBER, SERIAL
from smc.multitarget.tracking import times_of
from smc.schedule.clock import parse_date
from smc.schedule.rules import EVERY_ROW
from smc.ssm.fingerprint import require_same
from smc.typing import Seed

_KIND = "MultiTargetTracker"


class _Latest(NamedTuple):
    """All that a tracker knows, with the scans of its latest update."""

    progress: Progress
    scans: tuple[Scan, ...] = ()
    outcomes: tuple[Outcome, ...] = ()


class MultiTargetTracker:
    """Tracks many targets one scan at a time. Given all the rates, it gives the numbers of `track_targets`.

    A rate that the scene leaves out is estimated from the scans so far. The options are those of `track_targets`.

    Examples
    --------
    >>> target = smc.StateSpaceModel(
    ...     {"x": smc.Uniform(0, 100)}, smc.models.RandomWalk(0.5, axes="x"), smc.models.Position(0.5, columns="x")
    ... )
    >>> live = smc.MultiTargetTracker(smc.MultiTargetModel(target, region={"x": (0, 100)}))
    >>> for time, seen in enumerate([[20, 71], [70, 20, 45], [], [21, 70]]):
    ...     _ = live.update({"x": seen}, time=time)
    >>> sorted(live.tracks.x.round())
    [21.0, 70.0]
    """

    @options_by_name
    def __init__(
        self,
        scene: MultiTargetModel,
        *,
        coasting: bool = True,
        method: str = "auto",
        n_particles: int | None = None,
        rng: Seed = None,
    ) -> None:
        self._filter = SceneFilter(Scene(scene), method, n_particles, new_key(np.random.default_rng(rng)))
        self._coasting = bool(coasting)
        self._latest = _Latest(self._filter.start())

    @classmethod
    def load(cls, path: checkpoints.FilePath, scene: MultiTargetModel) -> MultiTargetTracker:
        """Resume from a checkpoint, exactly. A damaged file, a newer format or another model is a `ValueError`."""
        header, arrays = checkpoints.read(path, _KIND)
        section = checkpoints.Section(path, header["format"], header, arrays)
        options = {"method": section.value("method", str), "n_particles": section.value("n_particles", int, type(None))}
        live = cls(scene, coasting=section.value("coasting", bool), rng=0, **options)
        require_same(section.value("model", dict), live._filter.fingerprint, path, section.version)
        live._filter.key = section.count("key", most=2**63)
        live._latest = _Latest(read_progress(section, live._filter))
        return live

    @property
    def tracks(self) -> pd.DataFrame:
        """The targets at the latest time, as in `TargetTracks.tracks`."""
        method, (progress, scans, _) = self._filter.method, self._latest
        times = times_of(scans[-1:]) if scans else pd.Index([_time_of(progress)])
        return reporting.tracks_frame(method, times, [reporting.reported(method, progress.belief, self._coasting)])

    @property
    def assignments(self) -> pd.DataFrame:
        """The detections of the latest update, as in `TargetTracks.assignments`. A checkpoint does not hold them."""
        progress, scans, outcomes = self._latest
        if not scans:
            return pd.DataFrame(columns=[*self._filter.model.columns, "track", "probability"])
        candidates, table = reporting.candidates_of(outcomes), progress.belief.table
        numbers = reporting.looked_up(candidates.serials, table[:, SERIAL], table[:, NUMBER])
        return reporting.assignments_frame(self._filter.method, scans, times_of(scans), candidates, numbers)

    @property
    def rates(self) -> dict[str, Any]:
        """All five rates, with any that the scene leaves out as the scans so far give them."""
        belief = self._latest.progress.belief
        return (self._filter.scene.rates if belief.counts is None else self._filter.estimates(belief)[0]).as_options()

    @property
    def n_scans(self) -> int:
        """How many scans it has taken, of all the sensors."""
        return self._latest.progress.n_scans

    @property
    def time(self) -> Any:
        """The time of the latest scan, in UTC if it had a zone; or None before the first."""
        return _time_of(self._latest.progress)

    @property
    def reliable(self) -> bool:
        """False once particles have given a `DegeneracyWarning`."""
        return self._latest.progress.reliable

    def update(self, detections: Any, *, time: Any = None) -> Self:
        """Take in one scan or several. If that fails, for whatever reason, the tracker is left as it was.

        Parameters
        ----------
        detections : DataFrame, list of them, mapping or array
            A frame as for `track_targets`. Given a `time`, its index is ignored, and it may have no rows; it may also
            be a mapping from columns to lists, or an array with a column for each observed one.
        time : number, date or duration, optional

        Raises
        ------
        DataError
            If a scan is earlier than the latest, repeats its sensor's latest time, or cannot be read.
        """
        run = self._filter
        if time is not None:
            is_listed = isinstance(detections, list | tuple) and any(
                isinstance(one, pd.DataFrame) for one in detections
            )
            detections = [_at_time(one, time, run) for one in (detections if is_listed else [detections])]
        scans = scans_of(run.scene, frames_of(detections))
        with ExclusiveUse(run, is_new=not self.n_scans):
            progress, outcomes = self._latest.progress, []
            for scan in scans:
                progress, outcome = run.advance(progress, scan)
                outcomes.append(outcome)
            if scans:
                self._latest = _Latest(progress, tuple(scans), tuple(outcomes))
        return self

    def copy(self) -> Self:
        """Return an independent tracker, which goes on as this one would."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def save(self, path: checkpoints.FilePath) -> None:
        """Write a checkpoint, whole or not at all. Its size grows with the tracks, and not with the scans."""
        run = self._filter
        header, arrays = stored_progress(self._latest.progress, run)
        header |= run.options | {"model": run.fingerprint, "key": run.key, "coasting": self._coasting}
        checkpoints.write(path, _KIND, header, arrays)

    def __repr__(self) -> str:
        return f"{_KIND} after {self.n_scans:,} scans\n{self.tracks.to_string(max_rows=12, max_cols=8)}"


def _time_of(progress: Progress) -> Any:
    cursor = progress.cursor
    return time_of(cursor.latest[EVERY_ROW], cursor.kind) if cursor.latest else None


def _at_time(detections: Any, time: Any, run: SceneFilter) -> pd.DataFrame:
    """Return one scan as a frame that is indexed by its time. If it saw nothing, it has a row of empty cells."""
    columns = run.model.columns
    try:
        if isinstance(detections, Mapping | pd.Series):
            frame = pd.DataFrame(dict(detections), None if any(map(np.ndim, dict(detections).values())) else [0])
        else:
            frame = pd.DataFrame(detections)
        if len(frame.columns) and isinstance(frame.columns, pd.RangeIndex) and not isinstance(detections, pd.DataFrame):
            frame.columns = pd.Index(columns)
    except ValueError as error:
        raise DataError(f"The scan of {time} is no table of the columns {columns}: {error}.") from None
    if not len(frame.columns):
        if len(run.model.sensors) > 1:
            raise DataError(f"The scan of {time} has no columns to say which sensor saw nothing. Give it that one's.")
        frame = pd.DataFrame(columns=columns)
    if not len(frame):
        frame = frame.reset_index(drop=True).reindex([0])
        for name, cell in detections.items() if isinstance(detections, Mapping) else ():
            frame[name] = frame[name] if np.ndim(cell) else cell
    return frame.set_axis(pd.Index([parse_date(time)] * len(frame), name=frame.index.name or "time"))
