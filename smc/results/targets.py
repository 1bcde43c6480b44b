"""The tracks of many targets, and the origin of each detection."""

from __future__ import annotations

import copy
import html
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from smc.results.provenance import Provenance


@dataclass(frozen=True, eq=False, repr=False)
class TargetTracks:
    """What `track_targets` found. Each access gives a new frame.

    Attributes
    ----------
    method : str
    reliable : bool
        False if particles gave a `DegeneracyWarning`.
    provenance : Provenance
    """

    method: str
    reliable: bool
    _tracks: pd.DataFrame
    _assignments: pd.DataFrame
    _rates: dict[str, Any]
    _estimated: tuple[str, ...]
    _times: pd.Index
    _labels: tuple[str, ...]
    _places: np.ndarray  # for each detection, the mean of the target that it would begin
    provenance: Provenance | None = field(default=None, kw_only=True)

    @property
    def tracks(self) -> pd.DataFrame:
        """A row for each target whose existence is over one half, at each time of a scan.

        The columns are ``track``, which numbers the tracks from zero; ``existence``; each state; and ``<state>_std``.
        """
        return self._tracks.copy()

    @property
    def assignments(self) -> pd.DataFrame:
        """A row for each detection, with its readings, its likeliest ``track``, and the ``probability`` of that.

        The track is missing where the detection is likelier to belong to no reported track.
        """
        return self._assignments.copy()

    @property
    def rates(self) -> dict[str, Any]:
        """All five rates, whether given or estimated, as options of `MultiTargetModel`."""
        return {name: copy.copy(rate) if isinstance(rate, list) else rate for name, rate in self._rates.items()}

    def summary(self) -> pd.DataFrame:
        """Return each track's first and last time, and its counts of scans and of detections."""
        times = pd.Series(self._tracks.index).groupby(self._tracks.track.to_numpy())
        table = pd.DataFrame({"first": times.first(), "last": times.last(), "n_scans": times.size()}).rename_axis(
            "track"
        )
        table["n_detections"] = (
            self._assignments.track.value_counts().reindex(table.index, fill_value=0).astype(np.int64)
        )
        return table

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._tracks.to_string(max_rows=6, max_cols=8)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._headline())}</p>{self._tracks.to_html(max_rows=10, max_cols=14)}"

    def _headline(self) -> str:
        counts = self._tracks.track.nunique(), len(self._assignments), len(self._times)
        lines = ["{}: {:,} tracks from {:,} detections at {:,} times".format(self.method, *counts)]
        if self._estimated:
            lines.append(f"Estimated from the data: {', '.join(self._estimated)}")
        return "\n".join(lines if self.reliable else [*lines, "Not reliable: its particles have degenerated"])
