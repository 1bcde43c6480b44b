"""The models that have a name on the command line, and first guesses at their parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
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
    "noise": "the standard deviation of a reading",
    "sigma": "the standard deviation that one unit of time adds to the {moved}",
    "slope_sigma": "the same, for the slope",
    "rate": "how fast the velocity is forgotten, in one unit of time",
    "mu": "the mean of the log-variance",
    "rho": "its autocorrelation",
}
_AXES = ("x", "y", "z")


class Setting(NamedTuple):
    """What a ready-made model takes from the data.

    Attributes
    ----------
    origin : list of float
        The first reading of each column.
    change, gap : float
        The RMS change from one reading to the next, and the median time between rows.
    spread : float
        How far from the `origin` other tracks begin.
    mean_square : float
        The mean square of the readings.
    proper : bool
        Whether the initial distribution is one that particles can be drawn from, and not diffuse.
    """

    columns: list[str]
    time_unit: str | None
    origin: list[float]
    change: float = 0.0
    gap: float = 1.0
    mean_square: float = 1.0
    proper: bool = True
    spread: float = 0.0

    @classmethod
    def of(cls, tracks: Sequence[pd.DataFrame], columns: list[str], time_unit: str | None) -> Setting:
        data = pd.concat(tracks)
        for name in columns:
            if (count := max(track[name].count() for track in tracks)) < 2:
                raise DataError(f"Column {name!r} has {count} readings, and a model needs at least 2.")
        changes = np.concatenate([np.diff(track[name].dropna()) for name in columns for track in tracks])
        gaps = np.concatenate([gaps_between(track.index, time_unit) for track in tracks])
        gap = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
        firsts = pd.DataFrame([track[columns].bfill().iloc[0] for track in tracks], dtype=float)
        origin = firsts.mean().tolist()
        change = float(np.sqrt(np.mean(changes.astype(float) ** 2))) or max(map(abs, origin)) or 1.0
        mean_square = float((data[columns] ** 2).mean().mean()) or 1.0
        return cls(columns, time_unit, origin, change, gap, mean_square, spread=float(firsts.std(ddof=0).max()))

    def for_track(self, track: pd.DataFrame) -> Setting:
        """Return the setting with one track's own first readings, if it has any."""
        firsts = track[self.columns].bfill().iloc[0]
        return self if firsts.isna().any() else self._replace(origin=firsts.astype(float).tolist(), spread=0.0)

    def start(self, axis: int, order: int) -> Normal | Diffuse:
        """Return the initial distribution of a position, a velocity or an acceleration, for `order` 0, 1 or 2."""
        if not self.proper:
            return Diffuse()
        if order:
            return Normal(0.0, 3 * self.change / self.gap**order)
        return Normal(self.origin[axis], 3 * self.change + 2 * self.spread)

    def sigma(self, order: int) -> float:
        """Return a first guess at the noise that drives the derivative of this `order`."""
        return self.change / 3 / self.gap ** (order + 0.5)


class ReadyMade(NamedTuple):
    """A model in the catalogue.

    `guess` turns a `Setting` into first guesses at the parameters, and `build` takes a `Setting` and the parameters.
    `moved` names the state that `sigma` drives.
    """

    summary: str
    moved: str
    most_columns: int
    build: Callable[..., StateSpaceModel]
    guess: Callable[[Setting], dict[str, float]]


def _series(setting: Setting, noise: float, **sigmas: float) -> StateSpaceModel:
    term = models.LocalLinearTrend(**sigmas) if len(sigmas) > 1 else models.LocalLevel(**sigmas)
    initial = {name: setting.start(0, order) for order, name in enumerate(term._initial())}
    return models.structural([term], noise, column=setting.columns[0], initial=initial, time_unit=setting.time_unit)


def _motion(kind: Any, n_orders: int, setting: Setting, noise: float, **parameters: float) -> StateSpaceModel:
    by_name = len(setting.columns) > 1 and set(setting.columns) <= set(_AXES)
    axes = setting.columns if by_name else _AXES[: len(setting.columns)]
    prefixes = enumerate(("", "v", "a")[:n_orders])
    initial = {prefix + axis: setting.start(k, order) for order, prefix in prefixes for k, axis in enumerate(axes)}
    sensor = models.Position(noise, columns=setting.columns, axes=axes)
    return StateSpaceModel(initial, kind(**parameters, axes=axes), sensor, time_unit=setting.time_unit)


def _moving(
    summary: str, kind: Any, n_orders: int, more: Callable[[Setting], dict[str, float]] = lambda _: {}
) -> ReadyMade:
    return ReadyMade(
        f"{summary}, in 1 to 3 columns",
        ("position", "velocity", "acceleration")[n_orders - 1],
        len(_AXES),
        functools.partial(_motion, kind, n_orders),
        lambda setting: {"sigma": setting.sigma(n_orders - 1), **more(setting), "noise": setting.change / 3},
    )


CATALOGUE = {
    "local-level": ReadyMade(
        "A level that wanders, seen with noise",
        "level",
        1,
        _series,
        lambda setting: {"sigma": setting.sigma(0), "noise": setting.change / 2},
    ),
    "local-linear-trend": ReadyMade(
        "A level and its slope, which both wander",
        "level",
        1,
        _series,
        lambda setting: {"sigma": setting.sigma(0), "slope_sigma": setting.sigma(1) / 10, "noise": setting.change / 2},
    ),
    "random-walk": _moving("A position that wanders", models.RandomWalk, 1),
    "constant-velocity": _moving("A target whose velocity wanders", models.ConstantVelocity, 2),
    "constant-acceleration": _moving("A target whose acceleration wanders", models.ConstantAcceleration, 3),
    "correlated-random-walk": _moving(
        "An animal, whose speed stays bounded",
        models.CorrelatedRandomWalk,
        2,
        lambda setting: {"rate": 0.2 / setting.gap},
    ),
    "stochastic-volatility": ReadyMade(
        "Returns of mean zero whose log-variance wanders, a step for each row",
        "log-variance",
        1,
        lambda setting, **parameters: models.stochastic_volatility(**parameters, column=setting.columns[0]),
        lambda setting: {"mu": float(np.log(setting.mean_square)) or 0.1, "rho": 0.9, "sigma": 0.3},
    ),
}
