"""A sensor whose fixes come with error ellipses. Its arguments are as those of the other `sensors`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from smc.distributions import MultivariateNormal, MultivariateStudentT
from smc.errors import ModelError
from smc.models.arguments import check_numbers, check_sizes, names, number_or_column
from smc.models.sensors import check_df, check_north
from smc.ssm.components import Observation
from smc.ssm.views import States, Step
from smc.tracing.checks import NOT_NEGATIVE, require


@dataclass
class PositionEllipse(Observation):
    """A fix that comes with an error ellipse, as from Argos or from a GPS receiver's GST sentence.

    `major` and `minor` are the ellipse's semi-axes. `orientation` is the direction of the major one, in degrees
    clockwise from north. The ellipse lies `n_std` standard deviations out: 1 for GST, the square root of 2 for Argos,
    and 2.448 for one that holds 95%. With `df`, the noise is a joint Student's t with that shape.
    `columns` and `axes` list east, and then north.

    Examples
    --------
    >>> argos = smc.models.PositionEllipse("semi_major", "semi_minor", "orientation", n_std=2**0.5, north="north")
    """

    major: float | str
    minor: float | str
    orientation: float | str
    _: KW_ONLY
    columns: Sequence[Any] = ("x", "y")
    axes: Sequence[str] = ("x", "y")
    n_std: float = 1.0
    north: float | str | None = None
    df: float | None = None

    def __post_init__(self) -> None:
        self.columns = names(self.columns, "columns", [2])
        self.axes = names(self.axes, "axes", [2])
        if self.columns == self.axes[::-1]:
            raise ModelError(f"columns and axes both list east and then north, but are {self.columns} and {self.axes}.")
        check_sizes(self, "major", "minor", column=True)
        check_sizes(self, "n_std", positive=True)
        check_numbers(self, "orientation", column=True)
        check_north(self)
        check_df(self)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        major, minor = (number_or_column(length, step) / self.n_std for length in (self.major, self.minor))
        require(np.minimum(major, minor), NOT_NEGATIVE, "each semi-axis of PositionEllipse")
        north = 0.0 if self.north is None else number_or_column(self.north, step)
        angle = np.radians(number_or_column(self.orientation, step) + north)
        sin, cos = np.sin(angle), np.cos(angle)
        shared = (major * major - minor * minor) * sin * cos
        cov = [[(major * sin) ** 2 + (minor * cos) ** 2, shared], [shared, (major * cos) ** 2 + (minor * sin) ** 2]]
        mean = [x[axis] for axis in self.axes]
        joint = MultivariateNormal(mean, cov) if self.df is None else MultivariateStudentT(self.df, mean, cov)
        return {tuple(self.columns): joint}
