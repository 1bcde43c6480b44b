"""The models that have a name on the command line, and first guesses at their parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc import models
from smc.distributions import Normal
from smc.errors import DataError
from smc.schedule.clock import gaps_between
from smc.ssm.components import Diffuse
from smc.ssm.model import StateSpaceModel

MEANINGS = {
    "noise": "the deviation of a reading",
    "sigma": "the deviation that one unit of time adds to the {moved}",
    "slope_sigma": "the same, for the slope",
    "rate": "how fast the velocity is forgotten, in one unit of time",
    "mu": "the mean of the log-variance",
    "rho": "its autocorrelation",
}
_AXES = ("x", "y", "z")


class Setting(NamedTuple):
    """What a ready-made model takes from the data: its columns and first readings, and their typical change and gap."""

    columns: list[str]
    time_unit: str | None
    origin: list[float]
    change: float = 0.0
    gap: float = 1.0
    square: float = 1.0  # the mean square of the readings
    proper: bool = True  # whether the start is a law that particles can be drawn from

    @classmethod
    def of(cls, data: pd.DataFrame, columns: list[str], time_unit: str | None) -> Setting:
        for name in columns:
            if data[name].count() < 2:
                raise DataError(f"Column {name!r} has {data[name].count()} readings, and a model needs at least 2.")
        changes = np.concatenate([data[name].dropna().diff().to_numpy()[1:] for name in columns])
        gaps = gaps_between(data.index, time_unit)
        origin, gap = (
            [float(data[name].dropna().iloc[0]) for name in columns],
            np.median(gaps[gaps > 0]) if gaps.any() else 1,
        )
        change = float(np.sqrt(np.mean(changes**2))) or max(map(abs, origin)) or 1.0
        return cls(columns, time_unit, origin, change, float(gap), float((data[columns] ** 2).mean().mean()) or 1.0)

    def start(self, axis: int, order: int) -> Any:
        """Of a position, a velocity or an acceleration. A proper one is three typical changes wide."""
        return (
            Normal(0.0 if order else self.origin[axis], 3 * self.change / self.gap**order) if self.proper else Diffuse()
        )

    def sigma(self, order: int) -> float:
        return self.change / 3 / self.gap ** (order + 0.5)


class ReadyMade(NamedTuple):
    """`build` takes a `Setting` and the parameters. `guess` takes the first, and gives the second."""

    summary: str
    moved: str
    most_columns: int
    build: Callable[..., StateSpaceModel]
    guess: Callable[[Setting], dict[str, float]]


def _series(at: Setting, noise: float, **sigmas: float) -> StateSpaceModel:
    term = models.LocalLinearTrend(**sigmas) if len(sigmas) > 1 else models.LocalLevel(**sigmas)
    initial = {name: at.start(0, order) for order, name in enumerate(term._initial())}
    return models.structural([term], noise, column=at.columns[0], initial=initial, time_unit=at.time_unit)


def _motion(kind: Any, n_orders: int, at: Setting, noise: float, **parameters: float) -> StateSpaceModel:
    by_name = len(at.columns) > 1 and set(at.columns) <= set(_AXES)
    axes = at.columns if by_name else _AXES[: len(at.columns)]
    prefixes = enumerate(("", "v", "a")[:n_orders])
    initial = {prefix + axis: at.start(k, order) for order, prefix in prefixes for k, axis in enumerate(axes)}
    sensor = models.Position(noise, columns=at.columns, axes=axes)
    return StateSpaceModel(initial, kind(**parameters, axes=axes), sensor, time_unit=at.time_unit)


def _moving(
    summary: str, kind: Any, n_orders: int, more: Callable[[Setting], dict[str, float]] = lambda _: {}
) -> ReadyMade:
    return ReadyMade(
        f"{summary}, in 1 to 3 columns",
        ("position", "velocity", "acceleration")[n_orders - 1],
        len(_AXES),
        functools.partial(_motion, kind, n_orders),
        lambda at: {"sigma": at.sigma(n_orders - 1), **more(at), "noise": at.change / 3},
    )


CATALOGUE = {
    "local-level": ReadyMade(
        "A level that wanders, seen with noise",
        "level",
        1,
        _series,
        lambda at: {"sigma": at.sigma(0), "noise": at.change / 2},
    ),
    "local-linear-trend": ReadyMade(
        "A level and its slope, which both wander",
        "level",
        1,
        _series,
        lambda at: {"sigma": at.sigma(0), "slope_sigma": at.sigma(1) / 10, "noise": at.change / 2},
    ),
    "random-walk": _moving("A position that wanders", models.RandomWalk, 1),
    "constant-velocity": _moving("A target whose velocity wanders", models.ConstantVelocity, 2),
    "constant-acceleration": _moving("A target whose acceleration wanders", models.ConstantAcceleration, 3),
    "correlated-random-walk": _moving(
        "An animal, whose speed stays bounded", models.CorrelatedRandomWalk, 2, lambda at: {"rate": 0.2 / at.gap}
    ),
    "stochastic-volatility": ReadyMade(
        "Returns of mean zero whose log-variance wanders, a step for each row",
        "log-variance",
        1,
        lambda at, **parameters: models.stochastic_volatility(**parameters, column=at.columns[0]),
        lambda at: {"mu": float(np.log(at.square)) or 0.1, "rho": 0.9, "sigma": 0.3},
    ),
}
