"""Some rows together with their events: all that a run knows of its data."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from smc.schedule.cells import Column
from smc.schedule.cursor import Cursor
from smc.schedule.rows import Rows
from smc.schedule.rules import Rules
from smc.schedule.scheduler import Events


class Timeline:
    """The rows and events that a schedule's steps read from.

    Attributes
    ----------
    cursor : Cursor
        The scheduler's state after the last row.
    reusable : bool
        Whether `load` will bring other rows, so that no trace may take one of their values for a constant.
    parameters : array
        The static parameters, if the model is one of a family.
    pieces : sequence of Timeline
        Those of several series, if it is made of them.
    first_rows : array
        The first row of each series.
    """

    parameters = np.zeros(0)
    pieces: Sequence[Timeline] = ()
    first_rows = np.zeros(1, np.int64)

    def __init__(self, rules: Rules, rows: Rows, events: Events, cursor: Cursor, *, reusable: bool = False) -> None:
        self.rules = rules
        self.reusable = reusable
        self._places = {name: place for place, name in enumerate(rules.columns)}
        self.load(rows, events, cursor)

    def load(self, rows: Rows, events: Events, cursor: Cursor) -> None:
        """Take other rows, whose events have the same pattern and whose readings are missing in the same cells."""
        self.rows = rows
        self.events = events
        self.cursor = cursor

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def series(self) -> np.ndarray:
        """The place of each row's series."""
        return np.zeros(len(self), np.int64)

    def label(self, row: int) -> str:
        return self.rows.label(row)

    @property
    def moves_first(self) -> bool:
        """Whether a move comes before the first row."""
        return bool(self.events.n_sub_steps[0])

    def readings(self, column: Hashable) -> np.ndarray:
        """Return an observed column, with angles in radians and NaN for a missing cell."""
        return self.rows.readings[self._places[column]]

    def readings_in(self, row: int) -> dict[Hashable, float]:
        """Return the readings of one row, by their columns."""
        cells = zip(self.rules.columns, self.rows.readings[:, row].tolist(), strict=True)
        return {name: cell for name, cell in cells if not math.isnan(cell)}

    def covariate(self, name: Hashable) -> Column:
        """Return a covariate's value at the time of each row."""
        curve = self.events.curves.get(name)
        return self.rows.covariate(name) if curve is None else curve.at_rows(slice(None))

    def places(self, columns: Iterable[Hashable]) -> list[int]:
        """Return where some columns are among all the observed ones."""
        return [self._places[name] for name in columns]

    def seen(self, columns: Iterable[Hashable]) -> Any:
        """Return which cells hold a reading, with shape (columns, rows)."""
        return ~np.isnan(self.rows.readings[self.places(columns)])

    def log_unit_jacobians(self) -> Any:
        """Return what each row adds to a log-likelihood, to make it that of the readings in the data's own units."""
        degrees = self.rules.degrees
        return math.log(math.pi / 180) * self.seen(degrees).sum(axis=0) if degrees else 0.0
