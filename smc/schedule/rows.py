"""What the scheduler asks of some rows, whether they come from frames or from a live feed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

import numpy as np

from smc.errors import DataError
from smc.schedule.cells import Column
from smc.schedule.clock import Times
from smc.schedule.rules import FIRST_SENSOR, TRANSITION, Rules


class Clocks:
    """Which rows belong to each clock. A live feed uses one again for all its rows that have the same columns.

    Attributes
    ----------
    present : array of shape (clocks, rows)
    observes : array of shape (sensors, rows)
    own_rows : array of shape (rows,)
        Whether each row comes from the transition's own source.
    in_parts : array of shape (sensors, rows)
        Where a sensor gets some of its columns, and the rest come from another source.
    counts, last_rows : list
        For each clock, how many rows it has, and the place of its last, if it has any.
    """

    def __init__(self, present: np.ndarray, in_parts: np.ndarray) -> None:
        self.present = present
        self.observes = present[FIRST_SENSOR:]
        self.in_parts = in_parts
        self.own_rows: np.ndarray = present[TRANSITION]
        self.counts: list[int] = np.count_nonzero(present, axis=1).tolist()
        self.last_rows: list[int] = (present.shape[1] - 1 - present[:, ::-1].argmax(axis=1)).tolist()
        self.has_parts = bool(in_parts.any())


class Rows(ABC):
    """Consecutive rows, in the order of time. Each comes from a source, which has some columns and lacks the rest.

    Attributes
    ----------
    times : Times
    readings : array of shape (observed columns, rows)
        Angles are in radians, and a missing cell is NaN.
    observed : bool
        False for the rows of a simulation or a forecast, which have no readings.
    supersede_knots : bool
        Whether their linear covariates replace all that a cursor holds for later times, as those of a forecast do.
    tables : sequence of Rows
        The look-up tables that come with these rows.
    time_error : DataError or None
        What to raise if the model reads these times, because they seem to be a mere count of the rows.
    """

    times: Times
    readings: np.ndarray
    observed = True
    supersede_knots = True
    tables: Sequence[Rows] = ()
    time_error: DataError | None = None

    def __len__(self) -> int:
        return len(self.times.ticks)

    @abstractmethod
    def label(self, row: int) -> str:
        """Return the name of a row, for a message."""

    @abstractmethod
    def has(self, name: Hashable) -> np.ndarray:
        """Return whether each row comes from a source that has a column."""

    @abstractmethod
    def cells(self, name: Hashable) -> Column:
        """Return a column as it was given. It is missing in the rows of other sources."""

    @abstractmethod
    def covariate(self, name: Hashable) -> Column:
        """Return a column as a plain covariate, which holds over the gap before its own row."""

    @abstractmethod
    def clocks(self, rules: Rules) -> Clocks:
        """Return which rows belong to each of a model's clocks."""

    def foreign_columns(self, rules: Rules) -> list[Hashable]:
        """Return the columns that would have given an indivisible transition another source, had it read them."""
        return []


def in_radians(readings: np.ndarray, rules: Rules) -> np.ndarray:
    """Convert, in place, the readings that the data give in degrees."""
    for column in rules.degrees:
        cells = readings[rules.columns.index(column)]
        np.radians(cells, out=cells)
    return readings
