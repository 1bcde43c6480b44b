"""The rows of one time, as they reach a live filter. They are read without pandas, which would be most of the cost."""

from __future__ import annotations

import contextlib
import datetime
import math
import numbers
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.data.clock import NANOSECONDS, Clock
from smc.data.frames import Column, as_number
from smc.data.timeline import Timeline
from smc.errors import DataError, suggest

Row = Mapping[Hashable, Any]
NUMBER = "a number"
_YEAR_FIRST = re.compile(r"\s*\d{4}[-/.]\d")
_EPOCH = datetime.datetime(1970, 1, 1)
_DTYPES = {"b": bool, "i": np.int64, "f": float, "O": object}


class Time(NamedTuple):
    """A number, or a count of nanoseconds, with the words for its kind."""

    value: int | float
    kind: str


def read_time(time: Any) -> Time:
    if type(time) is datetime.datetime and time.tzinfo is None:
        return Time((time - _EPOCH) // datetime.timedelta.resolution * 1000, "a date without a zone")
    if isinstance(time, datetime.timedelta | np.timedelta64):
        stamp, kind = pd.Timedelta(time), "a duration"
    elif isinstance(time, numbers.Real):
        if not math.isfinite(time):
            raise DataError(f"The time is {time}. Give the row a time, or drop it.")
        return Time(int(time) if isinstance(time, numbers.Integral) else float(time), NUMBER)
    else:
        try:
            stamp = time.start_time if isinstance(time, pd.Period) else pd.Timestamp(time)
        except (TypeError, ValueError):
            raise DataError(f"The time must be a number, a date or a duration; got {time!r}.") from None
        kind = "a date without a zone" if getattr(stamp, "tz", None) is None else "a date with a zone"
    if stamp is pd.NaT:
        raise DataError("The time is missing. Give the row a time, or drop it.")
    return Time(int(stamp.asm8.view(np.int64)) * int(NANOSECONDS[stamp.unit]), kind)


def parsed(time: Any) -> Any:
    """Text as a date. In other forms than year first, the order of the day and the month would be a guess."""
    if not isinstance(time, str):
        return time
    with contextlib.suppress(ValueError):
        if _YEAR_FIRST.match(time):
            return pd.Timestamp(time)
    raise DataError(f"The time {time!r} is not a date like '2024-12-31 23:59'. Convert it to a date or a number.")


def kind_of(value: Any) -> str:
    """NumPy's letter for a cell, or nothing if it is missing."""
    if isinstance(value, float | np.floating):
        return "f" if value == value else ""
    if value is None or value is pd.NA or value is pd.NaT or value is np.ma.masked:
        return ""
    return "b" if isinstance(value, bool | np.bool_) else "i" if isinstance(value, int | np.integer) else "O"


class Moment(Timeline):
    """A timeline of so many rows, whose values `load` replaces. If `lenient`, any covariate that it lacks is 1."""

    reusable = True

    def __init__(
        self, n_rows: int, observed: Sequence[Hashable], degrees: Sequence[Hashable], lenient: bool = False
    ) -> None:
        self.clock = Clock(np.zeros(n_rows), np.zeros(n_rows), 0.0, None)
        self.readings = {name: np.empty(n_rows) for name in observed}
        self.degrees, self._lenient = degrees, lenient

    def __len__(self) -> int:
        return len(self.clock.t)

    def load(self, rows: Sequence[Row], time: Any) -> None:
        self._rows, self._time = rows, time
        for name, values in self.readings.items():
            for place, row in enumerate(rows):
                cell = row.get(name)
                number = values[place] = as_number(cell) if (kind := kind_of(cell)) else math.nan
                if kind and not math.isfinite(number):
                    raise DataError(
                        f"Column {name!r} holds {cell!r} in {self.label(place)}, which is not a finite number. "
                        "Correct it, or mark it as missing with NaN."
                    )
            if name in self.degrees:
                np.radians(values, out=values)

    def label(self, row: int) -> str:
        return f"row {self._time}" + (f" (position {row})" if len(self) > 1 else "")

    def covariate(self, name: Hashable) -> Column:
        if name not in self._rows[0] and not self._lenient:
            raise DataError(
                f"The model reads column {name!r}, which {self.label(0)} lacks. {suggest(name, self._rows[0])}"
            )
        cells = [row.get(name, 1) for row in self._rows]
        kinds = [kind_of(cell) for cell in cells]
        values = np.zeros(len(cells), _DTYPES[max(filter(None, kinds), key=list(_DTYPES).index, default="f")])
        for place, kind in enumerate(kinds):
            if kind:
                values[place] = cells[place]
        return Column(values, np.array([not kind for kind in kinds]))
