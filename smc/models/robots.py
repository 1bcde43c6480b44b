"""Motions and sensors for a wheeled robot. Its states are x, y and heading.

The heading is in radians, anticlockwise, with zero along the first axis.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from smc.distributions import MultivariateNormal
from smc.models.arcs import sinc, white_noise_cov
from smc.models.arguments import check_sizes, names, number_or_column
from smc.models.sensors import check_df, named_position, noisy, offsets_from, positions_by_name
from smc.ssm.components import Observation, Transition
from smc.ssm.views import States, Step
from smc.tracing.checks import NOT_NEGATIVE, require
from smc.typing import Array


@dataclass
class Unicycle(Transition):
    """A robot that is driven by a speed and a turn rate, which two columns give. It follows an arc.

    The noises are the standard deviations added in one unit of time, to each axis and to the heading; each may name a
    column. The heading's noise bends the path within a move too, to first order. So cutting a move in two changes
    nothing, while the heading strays by much less than a radian in it. Give a `max_dt` if it may stray more.

    For commands that hold until the next one, give the model ``covariates={"speed": "hold", "turn_rate": "hold"}``.

    Examples
    --------
    >>> wheels = smc.models.Unicycle(position_noise=0.05, heading_noise=0.02, speed="v", turn_rate="omega")
    """

    position_noise: float | str
    heading_noise: float | str
    _: KW_ONLY
    speed: str = "speed"
    turn_rate: str = "turn_rate"
    axes: Sequence[str] = ("x", "y")
    max_dt: float | None = None

    angles = ("heading",)

    def __post_init__(self) -> None:
        self.axes = names(self.axes, "axes", [2])
        check_sizes(self, "position_noise", "heading_noise", column=True)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        speed, rate, dt = step[self.speed], step[self.turn_rate], step.dt
        heading = x.heading + rate * dt

        def last_chord(time: Array) -> tuple[Array, Array]:
            length, direction = speed * time * sinc(rate * time / 2), heading - rate * time / 2
            return length * np.cos(direction), length * np.sin(direction)

        def response(time: Array) -> list[Array]:
            east, north = last_chord(time)
            return [-north, east, 1.0]

        position_noise, heading_noise = (
            number_or_column(own, step) for own in (self.position_noise, self.heading_noise)
        )
        require(np.minimum(position_noise, heading_noise), NOT_NEGATIVE, "each noise of Unicycle")
        cov = white_noise_cov(response, heading_noise, dt, rate)
        for axis in range(2):
            cov[axis][axis] = cov[axis][axis] + position_noise**2 * dt
        mean = [x[axis] + shift for axis, shift in zip(self.axes, last_chord(dt), strict=True)]
        return {(*self.axes, "heading"): MultivariateNormal([*mean, heading], cov)}


class LandmarkRangeBearing(Observation):
    """A sensor on the robot that reads the range and the bearing to the landmark that the column `landmark` names.

    The bearing is measured from the heading: anticlockwise, unless `clockwise`. With `degrees`, it and its noise are in
    degrees. `landmarks` is as the beacons of `BeaconRange`. Several sightings at one time are rows of that time.

    Examples
    --------
    >>> camera = smc.models.LandmarkRangeBearing({"door": (0, 5), "pillar": (8, 2)}, 0.1, 0.02)
    """

    def __init__(
        self,
        landmarks: Mapping[Any, Sequence[float]] | pd.DataFrame,
        range_noise: float | str,
        bearing_noise: float | str,
        *,
        columns: Sequence[str] = ("range", "bearing"),
        landmark: str = "landmark",
        axes: Sequence[str] = ("x", "y"),
        clockwise: bool = False,
        degrees: bool = False,
        df: float | None = None,
    ) -> None:
        self.axes = names(axes, "axes", [2])
        self.landmarks = landmarks
        self.range_noise = range_noise
        self.bearing_noise = bearing_noise
        self.columns = list(names(columns, "columns", [2]))
        self.landmark = landmark
        self.clockwise = bool(clockwise)
        self.degrees = degrees
        self.df = df
        self._refresh_declarations()

    def _refresh_declarations(self) -> None:
        """Check the attributes, which may have been set since, and name the bearing's column where it belongs."""
        self.landmarks = positions_by_name(self.landmarks, self.axes, "landmark")
        self.angles = [self.columns[1]]
        self.degrees: Any = self.angles * bool(self.degrees)
        check_sizes(self, "range_noise", "bearing_noise", column=True)
        check_df(self)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        behind_east, behind_north = offsets_from(x, step, self.axes, list(step.evaluate(self._position)))
        bearing = np.arctan2(-behind_north, -behind_east) - x.heading
        noise = number_or_column(self.bearing_noise, step)
        return {
            self.columns[0]: noisy(
                np.hypot(behind_east, behind_north), number_or_column(self.range_noise, step), self.df
            ),
            self.columns[1]: noisy(
                -bearing if self.clockwise else bearing, np.radians(noise) if self.degrees else noise, self.df
            ),
        }

    def _position(self, step: Step) -> np.ndarray:
        return named_position(self.landmarks, step[self.landmark], "landmark")
