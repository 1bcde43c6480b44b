"""Conversion between latitude and longitude, and metres on a local plane."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import DataError, warn
from smc.schedule.cells import read_numbers, row_label

_FAR = 2_000_000.0  # metres from the centre, where lengths across the line of sight are 1.7% too long


@dataclass(frozen=True)
class LocalPlane:
    """The azimuthal equidistant projection of WGS 84: x is metres east of a centre, and y north.

    It has no seam at the date line or the poles. It needs pyproj: ``pip install "smc-filter[geo]"``.

    Examples
    --------
    >>> storm = smc.datasets.load("storm")
    >>> plane = smc.models.LocalPlane.around(storm)
    >>> metres = plane.to_metres(storm)
    >>> np.allclose(plane.to_degrees(metres[["x", "y"]])[["lat", "lon"]], storm[["lat", "lon"]])
    True
    """

    lat: float
    lon: float

    def __post_init__(self) -> None:
        if not (abs(self.lat) <= 90 and abs(self.lon) <= 360):
            raise ValueError(
                f"The centre must be a latitude and a longitude in degrees, got {self.lat} and {self.lon}."
            )

    @classmethod
    def around(cls, frame: pd.DataFrame, *, columns: Sequence[Hashable] = ("lat", "lon")) -> LocalPlane:
        """Return the plane centred on the middle of a frame's fixes."""
        lat, lon = np.radians(_read_degrees(frame, columns))
        if np.isnan(lat).all():
            raise DataError(f"The columns {list(columns)} hold no whole fix.")
        x, y, z = np.nansum([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)
        return cls(float(np.degrees(np.arctan2(z, np.hypot(x, y)))), float(np.degrees(np.arctan2(y, x))))

    def to_metres(
        self, frame: Any, *, columns: Sequence[Hashable] = ("lat", "lon"), into: Sequence[Hashable] = ("x", "y")
    ) -> Any:
        """Return a copy of a frame or row, with x and y added. A fix that lacks a coordinate is missing in both."""
        table = _as_frame(frame)
        lat, lon = _read_degrees(table, columns)
        x, y = self._project(lon, lat, inverse=False)
        far = np.hypot(x, y) > _FAR
        if np.any(far):
            warn(
                f"{far.sum():,} fixes, first in {row_label(table.index, far.argmax())}, lie over {_FAR / 1000:,.0f} km "
                "from the plane's centre, where it stretches lengths by over 1.7%. Look for a bad fix."
            )
        return _with_columns(frame, into, x, y)

    def to_degrees(
        self, frame: Any, *, columns: Sequence[Hashable] = ("x", "y"), into: Sequence[Hashable] = ("lat", "lon")
    ) -> Any:
        """Return a copy of a frame or row, such as a filter's `mean`, with lat and lon (from -180 to 180) added."""
        x, y = (read_numbers(_as_frame(frame), name) for name in columns)
        lon, lat = self._project(x, y, inverse=True)
        return _with_columns(frame, into, lat, lon)

    def true_north(self, frame: Any, *, columns: Sequence[Hashable] = ("lat", "lon")) -> Any:
        """Return the direction of true north at each fix of a frame, or at one row, in degrees clockwise from y.

        It is zero only on the centre's meridian. Give it as `north` to a sensor of bearings or of error ellipses.
        """
        table = _as_frame(frame)
        lat, lon = _read_degrees(table, columns)
        south, north = (self._project(lon, np.clip(lat + shift, -90, 90), inverse=False) for shift in (-1e-3, 1e-3))
        directions = np.degrees(np.arctan2(*(north - south)))
        return pd.Series(directions, table.index, name="north") if table is frame else directions.item()

    def _project(self, a: np.ndarray, b: np.ndarray, inverse: bool) -> np.ndarray:
        try:
            import pyproj
        except ImportError as error:
            raise ImportError('Latitude and longitude need pyproj: pip install "smc-filter[geo]".') from error
        projection = pyproj.Proj(proj="aeqd", lat_0=self.lat, lon_0=self.lon, ellps="WGS84")
        return np.where(np.isnan(a + b), np.nan, projection(a.tolist(), b.tolist(), inverse=inverse))


def _read_degrees(frame: pd.DataFrame, columns: Sequence[Hashable]) -> np.ndarray:
    """Return the checked latitudes and longitudes as two rows. Both are NaN where either is missing."""
    fixes = np.array([read_numbers(frame, name) for name in columns])
    for name, values, limit in zip(columns, fixes, (90, 360), strict=True):
        bad = np.abs(values) > limit
        if np.any(bad):
            raise DataError(
                f"Column {name!r} holds {values[bad][0]} in {row_label(frame.index, bad.argmax())}, beyond {limit} "
                "degrees. The latitude comes first, then the longitude; mark a code for 'no fix' as NaN."
            )
    return np.where(np.isnan(fixes).any(axis=0), np.nan, fixes)


def _as_frame(frame: Any) -> pd.DataFrame:
    return frame if isinstance(frame, pd.DataFrame) else pd.Series(frame).to_frame().T


def _with_columns(frame: Any, names: Sequence[Hashable], *columns: np.ndarray) -> Any:
    """Return a copy of a frame or of one row, with some columns added."""
    if not isinstance(frame, pd.DataFrame):
        row = dict(frame.items()) | {name: values.item() for name, values in zip(names, columns, strict=True)}
        return pd.Series(row, name=frame.name) if isinstance(frame, pd.Series) else row
    result = frame.copy()
    for name, values in zip(names, columns, strict=True):
        result[name] = values
    return result
