"""What the scheduler asks of some rows, whether they come from frames or from a live feed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

import numpy as np

from smc.data.frames import Column
from smc.errors import DataError
from smc.schedule.clock import Times
from smc.schedule.rules import Rules


class Rows(ABC):
    """Consecutive rows, in the order of time. Each comes from a source, which has some columns and lacks the rest.

    Attributes
    ----------
    times : Times
    readings : array of shape (observed columns, rows)
        Angles are in radians, and a missing cell is NaN.
    observed : bool
        False for the rows of a simulation or a forecast, which have no readings.
    tables : sequence of Rows
        The look-up tables that come with these rows.
    time_error : DataError or None
        What to raise if the model reads these times, because they seem to be a mere count of the rows.
    """

    times: Times
    readings: np.ndarray
    observed = True
    tables: Sequence[Rows] = ()
    time_error: DataError | None = None

    def __len__(self) -> int:
        return len(self.times.ticks)

    @abstractmethod
    def label(self, row: int) -> str:
        """Return how a message names a row."""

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
    def clocks(self, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each row belongs to each clock, and whether it has only some of each sensor's columns.

        The shapes are (clocks, rows) and (sensors, rows).
        """

    def foreign_columns(self, rules: Rules) -> list[Hashable]:
        """Return the columns that would have given an indivisible transition another source, had it read them."""
        return []


def in_radians(readings: np.ndarray, rules: Rules) -> np.ndarray:
    """Convert, in place, the readings that the data give in degrees."""
    for column in rules.degrees:
        cells = readings[rules.columns.index(column)]
        np.radians(cells, out=cells)
    return readings
