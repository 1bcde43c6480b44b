"""All that the scheduler knows of a model. It never sees the model's code."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

HOLD, LINEAR = "hold", "linear"
# A clock is a set of rows. These are all the rows, those of the transition's own source, and those of the first sensor.
# The other sensors' clocks follow.
EVERY_ROW, TRANSITION, FIRST_SENSOR = 0, 1, 2


class Sensor(NamedTuple):
    columns: tuple[Hashable, ...]
    grouped: bool
    name: str


@dataclass(frozen=True)
class Dependencies:
    """What a model's methods read, as far as that decides the schedule. It matters only with several sources of rows.

    A dry run guesses it. Every call in a run is then checked against it, so a wrong guess is an error.

    Attributes
    ----------
    divisible : bool
        Whether the rows of any source may cut a move in two.
    is_guessed : bool
        Whether `divisible` rests on the dry run's reading of ``step.dt``, rather than on a declaration.
    is_declared : bool
        Whether the transition has an attribute `divisible`.
    move_covariates, covariates : tuple
        The columns that the transition reads, and those that any component reads.
    readers : mapping
        For each accumulator, the place of the first sensor that reads it, if one does.
    ignorers : mapping
        For each accumulator, the places of the sensors whose matrices only multiply it by zero.
    """

    divisible: bool = True
    is_guessed: bool = False
    is_declared: bool = True
    move_covariates: tuple[Hashable, ...] = ()
    covariates: tuple[Hashable, ...] = ()
    readers: Mapping[str, int] = field(default_factory=dict)
    ignorers: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Rules:
    """A model's declarations. `unit` is the length of its time unit in nanoseconds, if it has one."""

    by_row: bool
    unit: float | None
    t0: Any
    max_dt: float | None
    accumulators: tuple[str, ...]
    covariates: Mapping[Hashable, str]
    sensors: tuple[Sensor, ...]
    degrees: tuple[Hashable, ...]
    dependencies: Dependencies

    @functools.cached_property
    def columns(self) -> list[Hashable]:
        """The observed columns, sensor by sensor."""
        return [column for sensor in self.sensors for column in sensor.columns]

    @functools.cached_property
    def known_columns(self) -> dict[Hashable, None]:
        """Every column that the model is known to read, as an ordered set."""
        return dict.fromkeys([*self.columns, *self.covariates, *self.dependencies.covariates])

    @functools.cached_property
    def has_grouped_sensor(self) -> bool:
        return any(sensor.grouped for sensor in self.sensors)

    @functools.cached_property
    def move_clock(self) -> int:
        """The clock on which the transition moves."""
        return EVERY_ROW if self.dependencies.divisible else TRANSITION

    @functools.cached_property
    def move_columns(self) -> list[Hashable]:
        """The columns that mark the transition's own source: its plain covariates, or else its held ones."""
        read = self.dependencies.move_covariates
        plain = [name for name in read if name not in self.covariates]
        return plain or [name for name in read if self.covariates[name] == HOLD]

    @functools.cached_property
    def has_unclear_moves(self) -> bool:
        """Whether an indivisible transition reads only held columns, which may be sent only when they change."""
        is_open = not (self.dependencies.divisible or self.dependencies.is_declared)
        return is_open and bool(self.move_columns) and self.move_columns[0] in self.covariates

    def reset_clock(self, accumulator: str) -> int:
        """Return the clock after whose rows an accumulator is zeroed: its reader's, or else that of the moves."""
        reader = self.dependencies.readers.get(accumulator)
        return self.move_clock if reader is None else FIRST_SENSOR + reader

    def is_table(self, columns: Any) -> bool:
        """Return whether a source with these columns is a look-up table: all that is read of it is interpolated."""
        if LINEAR not in self.covariates.values():
            return False
        return {self.covariates.get(name) for name in self.known_columns if name in columns} == {LINEAR}
