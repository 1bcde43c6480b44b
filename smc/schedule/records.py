"""The rows of one time, as they reach a live filter. They are read without pandas, which would be most of the cost."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import DataError, suggest
from smc.schedule.cells import Column, as_number, is_date, unreadable_cell
from smc.schedule.clock import Time, Times
from smc.schedule.rows import Clocks, Rows, in_radians
from smc.schedule.rules import Rules, Sensor

Record = Mapping[Hashable, Any]
_DTYPES = {"b": bool, "i": np.int64, "f": float, "O": object}  # from the narrowest to the widest
_NO_DATES = {float, int, bool, type(None), np.float64, np.int64}


class RecordRows(Rows):
    """Mappings from columns to cells. They all have the same columns, and a column is read only when it is asked for.

    `time` is as the user gave it, and `now` as `read_time` reads it. If the user gave none, `date_column` may hold it.
    """

    supersede_knots = False

    def __init__(
        self, records: Sequence[Record], time: Any, now: Time, rules: Rules, date_column: Hashable | None = None
    ) -> None:
        self.records = records
        self.time = time
        precision = getattr(time, "dtype", np.dtype(float)) if isinstance(now.tick, float) else None
        self.times = Times(np.array([now.tick] * len(records), object), now.kind, precision)
        cells = [self._reading(row, name) for name in rules.columns for row in range(len(records))]
        self.readings = in_radians(np.array(cells).reshape(-1, len(records)), rules)
        self.empty_cells = tuple(map(math.isnan, cells))
        if date_column is not None:
            self.time_error = DataError(
                f"The model reads time, but the rows are only counted. If column {date_column!r} is the time, pass "
                f"time=row[{date_column!r}]. If not, pass the number as time=."
            )

    def label(self, row: int) -> str:
        return f"row {self.time}" + (f" (position {row})" if len(self.records) > 1 else "")

    def has(self, name: Hashable) -> np.ndarray:
        return np.full(len(self.records), name in self.records[0])

    def kinds(self, name: Hashable) -> tuple[str, ...] | None:
        """Return a letter for the type of each of a column's cells, or None if the rows lack it."""
        return tuple([_kind_of(record.get(name)) for record in self.records]) if name in self.records[0] else None

    def cells(self, name: Hashable) -> Column:
        return column_of([record.get(name) for record in self.records])

    def covariate(self, name: Hashable) -> Column:
        if name not in self.records[0]:
            raise DataError(
                f"The model reads column {name!r}, which {self.label(0)} lacks, and a live filter cannot look ahead to "
                f"a later row. {suggest(name, self.records[0])} If the last value is to hold until the next, give the "
                f"model covariates={{{name!r}: 'hold'}}."
            )
        return self.cells(name)

    def clocks(self, rules: Rules) -> Clocks:
        record = self.records[0]
        moves = not rules.move_columns or any(name in record for name in rules.move_columns)
        return _clocks(rules.sensors, moves, tuple(map(record.__contains__, rules.columns)), len(self.records))

    def _reading(self, row: int, name: Hashable) -> float:
        cell = self.records[row].get(name)
        if isinstance(cell, float) and math.isfinite(cell):
            return cell
        if not _kind_of(cell):
            return math.nan
        number = as_number(cell)
        if not math.isfinite(number):
            raise unreadable_cell(name, cell, self.label(row))
        return number


def column_of(cells: Sequence[Any]) -> Column:
    """Return some cells as a column of the narrowest type that holds them all."""
    kinds = [_kind_of(cell) for cell in cells]
    values = np.zeros(len(cells), _DTYPES[max(filter(None, kinds), key=list(_DTYPES).index, default="f")])
    for place, kind in enumerate(kinds):
        if kind:
            values[place] = cells[place]
    return Column(values, np.array([not kind for kind in kinds]))


def is_empty(cell: Any) -> bool:
    return not _kind_of(cell)


def date_in(record: Record) -> Hashable | None:
    """Return a column that holds a date. Beside a time that was only counted, it is probably the forgotten time."""
    if _NO_DATES.issuperset(map(type, record.values())):
        return None
    return next((name for name, cell in record.items() if is_date(cell)), None)


@functools.lru_cache(maxsize=256)
def _clocks(sensors: tuple[Sensor, ...], moves: bool, has_column: tuple[bool, ...], n_rows: int) -> Clocks:
    flags = iter(has_column)
    found = [[next(flags) for _ in sensor.columns] for sensor in sensors]
    present = [True, moves, *map(any, found)]
    in_parts = [any(columns) and not all(columns) for columns in found]
    return Clocks(np.array([present] * n_rows).T, np.array([in_parts] * n_rows).T)


def _kind_of(value: Any) -> str:
    """Return NumPy's letter for the type of a cell, or an empty string if it is missing."""
    if isinstance(value, float | np.floating):
        return "f" if value == value else ""
    if value is None or value is pd.NA or value is pd.NaT or value is np.ma.masked:
        return ""
    if isinstance(value, bool | np.bool_):
        return "b"
    return "i" if isinstance(value, int | np.integer) else "O"
