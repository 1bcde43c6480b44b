"""Turns an index into elapsed times."""

from __future__ import annotations

import datetime
import numbers
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.data.frames import row_label
from smc.errors import DataError, ModelError

ROW = "row"
NANOSECONDS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0}
# pandas reads "MS" (a month's start) as a millisecond, "P1M" as a minute, "PT0.5H" as 5 hours and "1,5h" as 15.
_MISREAD = re.compile(r"MS\b|P[^T]*M|P.*\.\d*[WDHM]|\d[, ]+\d")


class Clock(NamedTuple):
    """For each row, the time since the previous one and since the start."""

    dt: np.ndarray
    t: np.ndarray
    rounding: Any  # how far the rounding of the index may have moved a gap
    unreadable: ValueError | None  # what to raise if the model reads these times


def unit_length(time_unit: Any) -> float:
    """The length of a time unit, in nanoseconds."""
    misread = isinstance(time_unit, str) and (time_unit.isdigit() or _MISREAD.search(time_unit))
    if isinstance(time_unit, str | datetime.timedelta | np.timedelta64) and not misread:
        try:
            length = pd.Timedelta(f"1{time_unit}" if str(time_unit).isalpha() else time_unit)
            if length > pd.Timedelta(0):
                return length / pd.Timedelta(1, "ns")
        except ValueError:
            pass
    raise ModelError(
        f"time_unit must be a fixed duration, such as '1s', '1h' or '365.25D', or else 'row'; got {time_unit!r}."
    )


def read_clock(index: pd.Index, time_unit: Any, t0: Any, date_column: Hashable | None) -> Clock:
    times, by_row = as_times(index), time_unit == ROW
    if times is None and not by_row:
        raise DataError(
            f"The index is the time, but it holds labels such as {index[0]!r}. Convert it with pd.to_datetime or "
            "pd.to_numeric, or pass time_unit='row' to the model to make each row one step."
        )
    hint = "" if date_column is None else f"If column {date_column!r} is the time, use data.set_index({date_column!r})."
    if times is not None and not (by_row and hint):
        _check_order(index, times, hint)
    if times is None or by_row:
        t = np.arange(len(index), dtype=float) + (t0 is not None)
        return Clock(np.diff(t, prepend=0.0), t, 0.0, None)
    start = times[0] if t0 is None else _start(times, t0)
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        return _clock_of_durations(times, start, time_unit)
    values = times.to_numpy()
    whole = values.dtype.kind in "iu"  # integers are subtracted exactly, however large
    rounding = 0.0 if whole else rounding_of(values, np.append(values[0], values[:-1]))
    values = values.astype(np.int64 if whole else float)
    lead = float(times[:1].item() - np.asarray(start).item()) if t0 is not None else 0.0
    problem = (
        DataError(f"The model reads time, but the data have a default index. {hint} If not, name the index.")
        if hint
        else None
    )
    return Clock(np.concatenate([[lead], np.diff(values)]), (values - values[0]) + lead, rounding, problem)


def rounding_of(times: Any, previous: Any) -> Any:
    """How far the rounding of float times may have moved the gaps between them."""
    return 2 * np.spacing(np.maximum(np.abs(times), np.abs(previous))).astype(float)


def is_uneven(index: pd.Index) -> bool:
    """Whether the gaps between distinct times differ and follow no calendar frequency."""
    clock = read_clock(index, "1s", None, None)
    gaps = clock.dt[clock.dt > 0]
    if len(gaps) < 2 or np.ptp(gaps) <= 2 * np.max(clock.rounding) + 1e-3 * gaps.min():
        return False
    times = as_times(index)
    return not isinstance(times, pd.DatetimeIndex) or pd.DatetimeIndex(times.unique(), freq="infer").freq is None


def as_times(index: pd.Index) -> pd.Index | None:
    """The index as plain numbers, dates or durations, or None if it is none of these."""
    if isinstance(index, pd.MultiIndex):
        raise DataError(
            f"The index has {index.nlevels} levels. Select one series, and keep only the time as its index."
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
    """The words for what `as_times` gave. Only times of one kind can be compared."""
    if isinstance(times, pd.DatetimeIndex):
        return "dates without a zone" if times.tz is None else "dates with a zone"
    return "labels" if times is None else "durations" if isinstance(times, pd.TimedeltaIndex) else "numbers"


def _check_order(index: pd.Index, times: pd.Index, hint: str) -> None:
    unusable = ~np.isfinite(times) if times.dtype.kind == "f" else times.isna()
    if unusable.any():
        place = int(np.argmax(unusable))
        raise DataError(f"The time at position {place} is {index[place]}. Give that row a time, or drop it.")
    if not times.is_monotonic_increasing:
        row = int(np.argmax(times[1:] < times[:-1])) + 1
        advice = hint or "Sort the data with data.sort_index(kind='stable')."
        raise DataError(f"Time goes backwards at {row_label(index, row)}, which follows {index[row - 1]}. {advice}")


def _start(times: pd.Index, t0: Any) -> Any:
    try:
        if isinstance(t0, numbers.Real) != (times.dtype.kind in "iuf") and not isinstance(t0, np.timedelta64):
            raise TypeError
        start = t0.start_time if isinstance(t0, pd.Period) else t0
        start = start if times.dtype.kind in "iuf" else type(times[0])(start)
        in_time = start <= times[0] and start != -np.inf
    except (TypeError, ValueError):
        raise DataError(f"t0={t0!r} is not a time like those of the index, such as {times[0]} (zones count).") from None
    if not in_time:
        raise DataError(f"t0={t0!r} must be a time no later than the first row, {times[0]}.")
    return start


def _clock_of_durations(times: Any, start: Any, time_unit: Any) -> Clock:
    finer = min(times.unit, start.unit, key=NANOSECONDS.__getitem__)
    # Unsigned, since dates in nanoseconds may lie twice as far apart as the 292 years that a duration can hold.
    ticks = (times.as_unit(finer).asi8 - start.as_unit(finer).asm8.view(np.int64)).view(np.uint64)
    tick = NANOSECONDS[finer]
    unit, problem = (1.0, needs_a_unit()) if time_unit is None else (unit_length(time_unit), None)
    return Clock(np.diff(ticks, prepend=np.uint64(0)) * tick / unit, ticks * tick / unit, 0.0, problem)


def needs_a_unit() -> ModelError:
    return ModelError(
        "The model reads time, and the index holds dates or durations, so it needs a unit: "
        "pass time_unit='1s', '1h' or the like to StateSpaceModel, or 'row' for one step a row."
    )
