"""Reads times, whether they come as an index or one by one, into ticks that can be subtracted exactly."""

from __future__ import annotations

import contextlib
import datetime
import math
import numbers
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError, ModelError
from smc.schedule.cells import row_label
from smc.series_columns import advise_by, ordering_column

ROW = "row"
# Only times of one kind can be compared. Checkpoints store these words.
NUMBER, DURATION, LABEL = "a number", "a duration", "a label"
LOCAL_DATE, ZONED_DATE = "a date without a zone", "a date with a zone"
PLURALS = {
    NUMBER: "numbers",
    DURATION: "durations",
    LABEL: "labels",
    LOCAL_DATE: "dates without a zone",
    ZONED_DATE: "dates with a zone",
}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SAFE_INTEGER = 2**62  # the difference of two smaller integers fits in 64 bits
_EPOCH = datetime.datetime(1970, 1, 1)
_YEAR_FIRST = re.compile(r"\s*\d{4}[-/.]\d")
# pandas reads "MS" (a month's start) as a millisecond, "P1M" as a minute, "PT0.5H" as 5 hours and "1,5h" as 15.
_MISREAD = re.compile(r"MS\b|P[^T]*M|P.*\.\d*[WDHM]|\d[, ]+\d")


class Time(NamedTuple):
    """One time. Its `tick` is the number itself, or a count of nanoseconds for a date or a duration."""

    tick: int | float
    kind: str


class Times(NamedTuple):
    """The times of some rows, in order. `precision` is the type of float that they were given in, if any."""

    ticks: np.ndarray
    kind: str
    precision: np.dtype | None = None

    def rounding(self, earlier: np.ndarray) -> np.ndarray | float:
        """Return how far the rounding of floats may have moved the gaps since some earlier ticks."""
        if self.precision is None:
            return 0.0
        largest = np.maximum(np.abs(self.ticks), np.abs(earlier))
        return 2 * np.spacing(largest.astype(self.precision)).astype(float)


def unit_length(time_unit: Any) -> float:
    """Return the length of a time unit, in nanoseconds."""
    misread = isinstance(time_unit, str) and (time_unit.isdigit() or _MISREAD.search(time_unit))
    if isinstance(time_unit, str | datetime.timedelta | np.timedelta64) and not misread:
        try:
            length = pd.Timedelta(f"1{time_unit}" if str(time_unit).isalpha() else time_unit)
            if length > pd.Timedelta(0):
                return length / pd.Timedelta(1, "ns")
        except ValueError:
            pass
    raise ModelError(
        f"time_unit must be a fixed duration, such as '1s', '1h' or '365.25D', or else 'row'; got {time_unit!r}. "
        "Months differ in length, so for those use 'row', or their mean of '30.4375D'."
    )


def as_ticks(values: Sequence[int | float]) -> np.ndarray:
    """Return an array of ticks. Very large ones stay Python's own numbers, whose differences cannot overflow."""
    return np.array(values, None if all(abs(value) < _SAFE_INTEGER for value in values) else object)


def read_time(time: Any) -> Time:
    """Read a number, a date or a duration."""
    if type(time) is int or (type(time) is float and math.isfinite(time)):  # the commonest cases, made quick
        return Time(time, NUMBER)
    if type(time) is datetime.datetime and time.tzinfo is None:
        return Time((time - _EPOCH) // datetime.timedelta.resolution * 1000, LOCAL_DATE)
    if isinstance(time, datetime.timedelta | np.timedelta64):
        stamp, kind = pd.Timedelta(time), DURATION
    elif isinstance(time, numbers.Real):
        if not math.isfinite(time):
            raise DataError(f"The time is {time}. Give the row a time, or drop it.")
        return Time(int(time) if isinstance(time, numbers.Integral) else float(time), NUMBER)
    else:
        try:
            stamp = time.start_time if isinstance(time, pd.Period) else pd.Timestamp(time)
        except (TypeError, ValueError):
            raise DataError(f"The time must be a number, a date or a duration; got {time!r}.") from None
        kind = LOCAL_DATE if getattr(stamp, "tz", None) is None else ZONED_DATE
    if stamp is pd.NaT:
        raise DataError("The time is missing. Give the row a time, or drop it.")
    return Time(int(stamp.asm8.view(np.int64)) * _NANOSECONDS[stamp.unit], kind)


def parse_date(time: Any) -> Any:
    """Return text as a date. In other forms than year first, the order of the day and the month would be a guess."""
    if not isinstance(time, str):
        return time
    with contextlib.suppress(ValueError):
        if _YEAR_FIRST.match(time):
            return pd.Timestamp(time)
    raise DataError(f"The time {time!r} is not a date like '2024-12-31 23:59'. Convert it to a date or a number.")


def read_t0(t0: Any, kind: str) -> int | float | None:
    """Return the tick of a model's `t0`, or None if it is not a time of this kind."""
    with contextlib.suppress(ValueError):
        tick, own_kind = read_time(pd.Timedelta(t0) if kind == DURATION and isinstance(t0, str) else t0)
        if own_kind == kind:
            return int(tick) if tick % 1 == 0 else tick  # so that its distance from a large integer is exact
    return None


def read_times(
    index: pd.Index, by_row: bool = False, date_column: Hashable | None = None, frame: pd.DataFrame | None = None
) -> Times:
    """Read an index. If `by_row`, one that is not the time is taken for labels, and its rows are only counted.

    If the times go backwards, the `frame` is searched for a column that names several tracks.
    """
    times = as_times(index)
    if by_row and (times is None or date_column is not None):
        return Times(np.arange(len(index)), LABEL)
    if times is None:
        raise DataError(
            f"The index is the time, but it holds labels such as {index[0]!r}. Convert it with pd.to_datetime or "
            "pd.to_numeric, or pass time_unit='row' to the model to make each row one step."
        )
    _check_order(index, times, date_column, frame)
    if times.dtype.kind == "f":
        return Times(times.to_numpy(float), NUMBER, times.dtype)
    is_number = times.dtype.kind in "iu"
    counts, tick = (times.to_numpy(), 1) if is_number else (times.asi8, _NANOSECONDS[times.unit])
    is_safe = max(abs(int(counts[0])), abs(int(counts[-1]))) * tick < _SAFE_INTEGER
    return Times(counts.astype(np.int64 if is_safe else object) * tick, kind_of_times(times))


def gaps_between(index: pd.Index, time_unit: Any = None) -> np.ndarray:
    """Return the time from each row to the next."""
    times = read_times(index, time_unit == ROW)
    if time_unit == ROW:
        return np.ones(len(index) - 1)
    unit = 1.0 if times.kind == NUMBER or time_unit is None else unit_length(time_unit)
    return np.diff(times.ticks).astype(float) / unit


def is_uneven(index: pd.Index) -> bool:
    """Return whether the gaps between distinct times differ, and follow no calendar frequency."""
    if len(index) < 3 or isinstance(index, pd.RangeIndex):
        return False
    times = read_times(index)
    gaps = np.diff(times.ticks).astype(float)
    gaps = gaps[gaps > 0]
    if len(gaps) < 2 or np.ptp(gaps) <= 1e-3 * gaps.min() + 2 * np.max(times.rounding(times.ticks)):
        return False
    dates = as_times(index)
    if not isinstance(dates, pd.DatetimeIndex):
        return True
    return pd.DatetimeIndex(dates.unique(), freq="infer").freq is None and months_apart(dates.unique()) is None


def months_apart(dates: pd.DatetimeIndex) -> int | None:
    """Return the number of months between dates that lie on about the same day of theirs, such as the middle."""
    gaps = set(np.diff(12 * dates.year + dates.month).tolist())
    days = dates.day[dates.month != 2] if (dates.day > 27).all() else dates.day
    is_monthly = len(dates) > 2 and len(gaps) == 1 and min(gaps) > 0 and len(days) and np.ptp(days) <= 2
    return gaps.pop() if is_monthly else None


def as_times(index: pd.Index) -> pd.Index | None:
    """Return the index as plain numbers, dates or durations, or None if it is none of these."""
    if isinstance(index, pd.MultiIndex):
        raise DataError(
            f"The index has {index.nlevels} levels. Pass the one that names the tracks as by=, or select one track."
        )
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        return index
    if index.dtype.kind in "iu" and len(index) and not index.hasnans and int(index.max()) < 2**63:
        # Narrower ones overflow, and uint64 with int64 makes floats.
        return index if index.dtype == np.int64 else index.astype(np.int64)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuf":
        return index
    plain = pd.Index(index.tolist(), dtype=np.float32 if index.dtype == "Float32" and not index.hasnans else None)
    if plain.inferred_type in ("date", "datetime") and not isinstance(plain, pd.DatetimeIndex):
        zoned = {getattr(time, "tzinfo", None) is not None for time in plain.dropna()}
        if len(zoned) > 1:
            raise DataError("Some of the dates have a zone and some have none. Give one to all, with tz_localize.")
        return pd.to_datetime(plain, utc=True in zoned)
    return plain if plain.dtype.kind in "iufMm" or plain.hasnans else None


def kind_of_times(times: pd.Index | None) -> str:
    """Return the kind of the times that `as_times` returned."""
    if isinstance(times, pd.DatetimeIndex):
        return LOCAL_DATE if times.tz is None else ZONED_DATE
    if times is None:
        return LABEL
    return DURATION if isinstance(times, pd.TimedeltaIndex) else NUMBER


def advise_set_index(date_column: Hashable) -> str:
    return f"If column {date_column!r} is the time, use data.set_index({date_column!r})."


def _check_order(index: pd.Index, times: pd.Index, date_column: Hashable | None, frame: pd.DataFrame | None) -> None:
    unusable = ~np.isfinite(times) if times.dtype.kind == "f" else times.isna()
    if unusable.any():
        place = int(np.argmax(unusable))
        raise DataError(f"The time at position {place} is {index[place]}. Give that row a time, or drop it.")
    if not times.is_monotonic_increasing:
        row = int(np.argmax(times[1:] < times[:-1])) + 1
        if date_column is not None:
            advice = advise_set_index(date_column)
        elif frame is not None and (name := ordering_column(frame, times)) is not None:
            advice = advise_by(name)
        else:
            advice = "Sort the data with data.sort_index(kind='stable')."
        raise DataError(f"Time goes backwards at {row_label(index, row)}, which follows {index[row - 1]}. {advice}")
