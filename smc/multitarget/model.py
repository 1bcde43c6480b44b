"""The model of a scene: targets that come and go, and sensors that miss some and invent others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import pandas as pd

from smc.errors import options_by_name
from smc.multitarget.scene import Scene
from smc.multitarget.simulation import simulate
from smc.ssm.model import StateSpaceModel
from smc.typing import Seed

Detection = float | Callable[..., Any] | None
_RATES = "detection", "survival", "birth_rate", "clutter_rate", "initial_count"


class MultiTargetModel:
    """An unknown number of independent targets, seen through unlabelled detections.

    Any of the five rates that is left out is estimated from the data.

    Parameters
    ----------
    target : StateSpaceModel
        The model of one target. Its `initial` is the distribution of a new one, and may be uniform.
    region : mapping
        The low and the high end of each observed column, in that column's units. False detections are uniform in it,
        and a target that leaves it ends. With several sensors, each sees only its own region.
    detection : float, or a function of (x, step); or a list, with one for each sensor
        The probability that a scan detects a target.
    survival : float
        The probability that a target lasts for one unit of time.
    birth_rate : float
        The mean number of new targets in one unit of time.
    clutter_rate : float, or a list with one for each sensor
        The mean number of false detections in a scan.
    initial_count : float
        The mean number of targets at the first scan, or at `t0`.

    Examples
    --------
    >>> start = {("x", "y"): smc.Uniform([0, 0], 1000), ("vx", "vy"): smc.Normal([0, 0], 3)}
    >>> target = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.2), smc.models.Position(5.0))
    >>> scene = smc.MultiTargetModel(target, region={"x": (0, 1000), "y": (0, 1000)}, detection=0.9)
    """

    @options_by_name
    def __init__(
        self,
        target: StateSpaceModel,
        region: Mapping[Hashable, tuple[float, float]],
        *,
        detection: Detection | Sequence[Detection] = None,
        survival: float | None = None,
        birth_rate: float | None = None,
        clutter_rate: float | Sequence[float | None] | None = None,
        initial_count: float | None = None,
    ) -> None:
        self.target = target
        self.region = region
        self.detection = detection
        self.survival = survival
        self.birth_rate = birth_rate
        self.clutter_rate = clutter_rate
        self.initial_count = initial_count
        Scene(self)  # Refuse a bad model at once. Each run checks again, as attributes may change.

    @options_by_name
    def simulate(self, times: Any, *, rng: Seed = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Draw targets and their detections. All the rates must be given.

        Parameters
        ----------
        times : int, index or DataFrame
            The scans, as the rows are in `StateSpaceModel.simulate`. Every sensor scans at each of them.

        Returns
        -------
        truth : DataFrame
            A row for each target at each scan, with its states and its number in the column ``target``.
        detections : DataFrame
            A row for each detection, in random order. A scan that saw nothing has one row of empty cells.
        """
        return simulate(Scene(self), times, rng)

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name in ("region", *_RATES) if (value := getattr(self, name)) is not None]
        return f"MultiTargetModel({self.target!r}, {', '.join(given)})"
