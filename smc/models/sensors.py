"""Sensor models for targets.

A noise is a standard deviation, and `at` is where the sensor stands. Any of those numbers may instead be the name of a
column, for a reported accuracy or a moving platform. With `df`, the noise is Student's t with that many degrees of
freedom and that scale, which forgives outliers.

A bearing is ``arctan2(y, x)`` of the line from the sensor to the target: radians, anticlockwise from the first axis,
east. With ``compass=True`` it runs clockwise from the second axis, north. With ``degrees=True``, the column and its
noise are in degrees. Its residuals wrap without being named in the model's `angles`.

Away from a map's centre, true north is not along its second axis. `north` says where it lies, in degrees clockwise from
that axis, as `LocalPlane.true_north` gives it. The sensor's directions are then measured from true north, or true east.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from smc.distributions import Distribution, Normal, StudentT
from smc.errors import DataError, InvalidValueError, ModelError
from smc.models.arguments import check_numbers, check_sizes, each, names, number_or_column
from smc.models.inheriting import inherit, inherits
from smc.ssm.components import Observation, defining_method
from smc.ssm.views import Returns, States, Step
from smc.typing import Array

_AXES = ("x", "y", "z")


def noisy(mean: Array, scale: Array, df: float | None) -> Distribution:
    return Normal(mean, scale) if df is None else StudentT(df, mean, scale)


def _in_order(place: Any, axes: Sequence[str]) -> Any:
    """Return a position in the order of the axes. Only a Series that is labelled by them is reordered."""
    return place[list(axes)] if isinstance(place, pd.Series) and set(place.index) == set(axes) else place


def offsets_from(x: States, step: Step, axes: Sequence[str], at: Any) -> list[Array]:
    """Return the target's position relative to the sensor, along each axis."""
    if at is None:
        return [x[axis] for axis in axes]
    return [x[axis] - number_or_column(origin, step) for axis, origin in zip(axes, _in_order(at, axes), strict=True)]


def check_df(sensor: Any) -> None:
    if sensor.df is not None:
        check_sizes(sensor, "df", positive=True)


def _check_place(at: Any, axes: Sequence[str]) -> None:
    if at is not None and (isinstance(at, str) or np.ndim(at) != 1 or len(at) != len(axes)):
        raise ModelError(f"at must list a number or a column for each of the axes {list(axes)}, got {at!r}.")


def check_north(sensor: Any) -> None:
    if sensor.north is not None:
        check_numbers(sensor, "north", column=True)


@dataclass
class Position(Observation):
    """A fix, such as one by GPS. Its `columns` see the states `axes`: by default x, y and z, in that order.

    Examples
    --------
    >>> gps = smc.models.Position("accuracy", columns=["east", "north"], df=4)
    """

    noise: float | str | Sequence[float | str] | np.ndarray
    _: KW_ONLY
    columns: Sequence[Any] = ("x", "y")
    axes: Sequence[str] = ()
    at: Any = None
    df: float | None = None

    def __post_init__(self) -> None:
        self.columns = names(self.columns, "columns")
        default_axes = self.columns if set(self.columns) <= set(_AXES) else _AXES[: len(self.columns)]
        self.axes = names(self.axes or default_axes, "axes", [len(self.columns)])
        each(self.noise, len(self.columns), "noise")
        check_sizes(self, "noise", per_axis=True, column=True)
        check_df(self)
        _check_place(self.at, self.axes)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        offsets = offsets_from(x, step, self.axes, self.at)
        parts = zip(self.columns, offsets, each(self.noise, len(self.axes), "noise"), strict=True)
        return {column: noisy(mean, number_or_column(noise, step), self.df) for column, mean, noise in parts}


class Bearing(Observation):
    """A sensor that reads only the direction of the target.

    Examples
    --------
    >>> sonar = smc.models.Bearing(0.5, at=["own_x", "own_y"], compass=True, degrees=True)
    """

    north: float | str | None = None

    def __init__(
        self,
        noise: float | str,
        *,
        column: str = "bearing",
        axes: Sequence[str] = ("x", "y"),
        at: Any = None,
        compass: bool = False,
        degrees: bool = False,
        df: float | None = None,
        north: float | str | None = None,
    ) -> None:
        if not isinstance(column, str):
            raise ModelError(f"The column of bearings must be named by a string, got {column!r}. Rename it.")
        self.noise = noise
        self.axes = names(axes, "axes", [2, 3])
        self.at = at
        self.compass = bool(compass)
        self.df = df
        self.north = north
        self.columns = [column]
        self.angles = [column]
        self.degrees = [column] if degrees else []
        check_sizes(self, "noise", column=True)
        check_df(self)
        _check_place(at, self.axes)
        check_north(self)

    def __setattr__(self, name: str, value: Any) -> None:
        """Let any of the constructor's arguments be set later. The bearing's column is named in three lists."""
        own = vars(self)
        if "degrees" in own:
            column = self.angles[0]
            if name == "degrees" and isinstance(value, int | np.bool_):
                value = [column] if value else []
            elif name == "bearing_noise":
                self.noise = value
            elif name == "column":
                self.columns = [value if old == column else old for old in self.columns]
            elif name == "columns" and column not in value and len(value) == len(self.columns):
                renamed = dict(zip(self.columns, value, strict=True))
                own.update({key: [renamed.get(old, old) for old in own[key]] for key in ("angles", "degrees")})
        super().__setattr__(name, value)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        east, north, *_ = offsets_from(x, step, self.axes, self.at)
        direction = np.arctan2(east, north) if self.compass else np.arctan2(north, east)
        if self.north is not None:
            direction = direction + np.radians(number_or_column(self.north, step)) * (-1 if self.compass else 1)
        noise = number_or_column(self.noise, step)
        return {self.angles[0]: noisy(direction, np.radians(noise) if self.degrees else noise, self.df)}


class RangeBearing(Bearing):
    """A radar. With three `axes`, the range is the slant range.

    Examples
    --------
    >>> radar = smc.models.RangeBearing(20.0, 0.01, at=[500, 0])
    """

    def __init__(
        self,
        range_noise: float | str,
        bearing_noise: float | str,
        *,
        columns: Sequence[str] = ("range", "bearing"),
        axes: Sequence[str] = ("x", "y"),
        at: Any = None,
        compass: bool = False,
        degrees: bool = False,
        df: float | None = None,
        north: float | str | None = None,
    ) -> None:
        listed = names(columns, "columns", [2])
        super().__init__(
            bearing_noise, column=listed[1], axes=axes, at=at, compass=compass, degrees=degrees, df=df, north=north
        )
        self.range_noise = range_noise
        self.columns = list(listed)
        check_sizes(self, "range_noise", column=True)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        distance = functools.reduce(np.hypot, offsets_from(x, step, self.axes, self.at))
        return {
            self.columns[0]: noisy(distance, number_or_column(self.range_noise, step), self.df),
            **super().distribution(x, step),
        }


class BeaconRange(Observation):
    """A sensor that reads `gain` times the distance to the beacon that the column `beacon` names.

    `beacons` maps each name to a position, or is a frame with a row for each, whose columns are named as the
    `axes` are, or else come in their order.

    Examples
    --------
    >>> radio = smc.models.BeaconRange({"dock": (0, 0), "gate": (40, 15)}, 0.5)
    """

    def __init__(
        self,
        beacons: Mapping[Any, Sequence[float]] | pd.DataFrame,
        noise: float | str,
        *,
        column: str = "range",
        beacon: str = "beacon",
        axes: Sequence[str] = ("x", "y"),
        gain: float = 1.0,
        df: float | None = None,
    ) -> None:
        self.axes = names(axes, "axes")
        self.beacons = positions_by_name(beacons, self.axes, "beacon")
        self.noise = noise
        self.columns = [column]
        self.beacon = beacon
        self.gain = gain
        self.df = df
        check_sizes(self, "noise", column=True)
        check_sizes(self, "gain")
        check_df(self)

    def __setattr__(self, name: str, value: Any) -> None:
        """Let any of the constructor's arguments be set later."""
        if name == "column":
            self.columns = [value]
        elif name == "beacons" and isinstance(value, pd.DataFrame):
            value = positions_by_name(value, self.axes, "beacon")
        super().__setattr__(name, value)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        offsets = offsets_from(x, step, self.axes, list(step.evaluate(self._position)))
        distance = functools.reduce(np.hypot, offsets[1:], np.abs(offsets[0]))
        return {self.columns[0]: noisy(self.gain * distance, number_or_column(self.noise, step), self.df)}

    def _position(self, step: Step) -> np.ndarray:
        return named_position(self.beacons, step[self.beacon], "beacon")


def named_position(positions: Any, name: Any, noun: str) -> np.ndarray:
    if name not in positions:
        raise DataError(f"There is no {noun} {np.asarray(name).item()!r} among {list(positions)!r:.200}.")
    return positions[name]


def positions_by_name(beacons: Any, axes: Sequence[str], noun: str) -> dict[Any, np.ndarray]:
    if not hasattr(beacons, "items"):
        raise ModelError(f"{noun}s must map names to positions, as dict(enumerate(places)) does; got {beacons!r:.80}.")
    if isinstance(beacons, pd.DataFrame):
        table = beacons[list(axes)] if set(axes) <= set(beacons.columns) else beacons
        pairs = list(zip(table.index, table.to_numpy(), strict=True))
    else:
        pairs = list(beacons.items())
    positions = {name: np.array(_in_order(position, axes), float) for name, position in pairs}
    if len(positions) < len(pairs) or {position.shape for position in positions.values()} != {(len(axes),)}:
        raise ModelError(f"Each {noun} needs a name of its own, and a coordinate for each of the axes {list(axes)}.")
    return positions


@dataclass
class Clutter(Observation):
    """A sensor that may miss the target, and whose rows at one time may include false returns.

    All the returns of a time are weighed together, as in probabilistic data association. Give a scan that saw nothing
    one row of empty cells: that, too, is evidence. A column that the sensor reads, such as its noise or its place,
    has one value in a scan.

    Parameters
    ----------
    sensor : Observation
        The sensor's model for a return from the target. It must define `distribution`.
    detection : float, or a function of (x, step)
        The probability that the target is detected.
    rate : float
        The mean number of false returns in a scan.
    volume : float
        The size of the region that they fall evenly in: the product of its widths, in the units of the columns.

    Examples
    --------
    >>> cluttered = smc.models.Clutter(smc.models.Position(5.0), detection=0.9, rate=10, volume=1000 * 1000)
    """

    sensor: Observation
    _: KW_ONLY
    detection: float | Callable[[States, Step], Array]
    rate: float
    volume: float

    grouped = True
    handles_missing = False

    def __post_init__(self) -> None:
        if not isinstance(self.sensor, Observation) or defining_method(self.sensor) != "distribution":
            raise ModelError(f"Clutter needs a sensor that defines distribution, got {self.sensor!r}.")
        self._inherit()
        check_sizes(self, "rate", "volume", positive=True)
        if not callable(self.detection):
            check_numbers(self, "detection")
        if isinstance(self.detection, int | float) and not 0 <= self.detection <= 1:
            raise InvalidValueError(f"detection of Clutter must be from 0 to 1, got {self.detection!r}.")

    def _refresh_declarations(self) -> None:
        """Inherit the sensor's declarations again at the start of a run, in case they have changed."""
        if inherits(self):
            self._inherit()

    def _inherit(self) -> None:
        inherit(self, **{name: getattr(self.sensor, name, ()) for name in ("columns", "angles", "degrees")})

    def log_likelihood(self, y: Returns, x: States, step: Step) -> Array:
        detection = self.detection(x, step) if callable(self.detection) else self.detection
        log_clutter = np.log(self.rate / self.volume) - len(self.degrees) * math.log(math.pi / 180)
        log_missed = np.log1p(-detection) + np.zeros(len(x))
        if not len(y):
            return log_missed - self.rate
        log_detected = y.logpdf(self.sensor.distribution(x, step)).T + (np.log(detection) - log_clutter)
        largest = np.maximum(np.maximum(log_missed, np.max(log_detected, axis=0)), -1e300)
        total = np.exp(log_missed - largest) + np.sum(np.exp(log_detected - largest), axis=0)
        return largest + np.log(total) + (len(y) * log_clutter - self.rate)
