"""Takes whatever users pass as data, and reads columns from it.

What a missing reading means for the likelihood is decided in `ssm/sensor_calls.py`.
"""

from __future__ import annotations

import datetime
import functools
import numbers
import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError, NoColumnError, suggest

_DATE = re.compile(r"\d{4}-\d\d\b|\d{1,4}([/.-])\d\d?\1\d{2,4}\b")
_TIME = re.compile(r"(t|time|timestamp|elapsed)([_ ]\W?(ms|s|sec|min|h)\W?)?|seconds|minutes|hours|days?|year", re.I)


class Column(NamedTuple):
    """Numbers, booleans or other objects, with a placeholder wherever `missing` is true."""

    values: np.ndarray
    missing: np.ndarray


def as_frames(data: Any, columns: Sequence[Hashable]) -> list[pd.DataFrame]:
    """Return the frames in a list, or else the data as one frame."""
    if not isinstance(data, list | tuple) or not any(
        isinstance(item, pd.DataFrame) or (isinstance(item, pd.Series) and item.name in columns) for item in data
    ):
        return [_as_frame(data, columns)]
    frames = [item.to_frame() if isinstance(item, pd.Series) else item for item in data]
    if not all(isinstance(frame, pd.DataFrame) for frame in frames):
        raise DataError(f"A list of frames holds only frames and Series; got {[type(item).__name__ for item in data]}.")
    if not any(map(len, frames)):
        raise DataError("The data have no rows.")
    return list(map(_without_constant_levels, frames))


def _without_constant_levels(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop any level of the columns that is the same for all of several, as one ticker is."""
    columns = frame.columns
    if columns.nlevels == 1 or len(columns) < 2 or not columns.is_unique:
        return frame
    return frame.droplevel([k for k in range(columns.nlevels) if len(columns.unique(k)) == 1], axis=1)


def _as_frame(data: Any, columns: Sequence[Hashable]) -> pd.DataFrame:
    """Return a frame as it is, and a Series or an array as a frame with the observed `columns`."""
    if isinstance(data, pd.DataFrame):
        frame = _without_constant_levels(data)
    else:
        frame = data.to_frame() if isinstance(data, pd.Series) else _frame_of_array(data)
        if frame.shape[1] != len(columns):
            raise DataError(
                f"The model observes the columns {list(columns)}, but the data have shape {np.shape(data)}."
            )
        frame = frame.set_axis(list(columns), axis=1)
    if len(frame) == 0:
        raise DataError("The data have no rows.")
    return frame


def _frame_of_array(data: Any) -> pd.DataFrame:
    try:
        array = np.ma.asarray(data)
    except ValueError as error:
        raise DataError("The rows of the data have different lengths.") from error
    if array.ndim not in (1, 2):
        what = f"an array of shape {array.shape}" if array.ndim else f"a {type(data).__name__}"
        hint = " Read a file with smc.read_table." if isinstance(data, str | os.PathLike) else ""
        if isinstance(data, dict):
            hint = " Pass pd.DataFrame(data)."
        raise DataError(f"The data must be a DataFrame, a Series, or an array with one or two axes; got {what}.{hint}")
    return pd.DataFrame(array if array.ndim == 2 else array[:, None])


def row_label(index: pd.Index, row: int) -> str:
    """Return the name of a row, for a message."""
    return f"row {index[row]}" if index.is_unique else f"row {index[row]} (position {row})"


def read_column(frame: pd.DataFrame, name: Hashable) -> Column:
    if name not in frame.columns:
        hint = "It is the index; read step.t instead." if name == frame.index.name else suggest(name, frame.columns)
        raise NoColumnError(f"The data have no column {name!r}. {hint}", name)
    series = frame[name]
    if isinstance(series, pd.DataFrame) and frame.columns.nlevels > 1:
        if series.shape[1] > 1:
            raise DataError(
                f"The columns have several levels, and {name!r} has {list(series.columns)!r:.80} under it. "
                f"Choose one, as by data.xs({series.columns[0]!r}, axis=1, level=1); or stack them, and pass by=."
            )
        series = series.iloc[:, 0]
    if isinstance(series, pd.DataFrame):
        raise DataError(f"The data have {series.shape[1]} columns named {name!r}. Keep one.")
    if series.dtype == np.float64:
        values = series.to_numpy()
        missing = np.isnan(values)
        return Column(np.where(missing, 0.0, values), missing)
    missing = series.isna().to_numpy()
    present = series[~missing] if missing.any() else series
    if present.dtype.kind not in "biuf":
        present = present.astype(object).infer_objects()
    dtype = {"b": bool, "i": np.int64, "u": np.int64, "f": float}.get(present.dtype.kind, object)
    if present.dtype.kind == "u" and len(present) and int(present.max()) >= 2**63:
        dtype = object
    values = np.zeros(len(series), dtype)
    values[~missing] = present.to_numpy(dtype)
    return Column(values, missing | np.isnan(values) if dtype is float else missing)


def read_numbers(frame: pd.DataFrame, name: Hashable) -> np.ndarray:
    """Return an observed column as floats, with NaN for each missing cell and for nothing else."""
    return to_numbers(read_column(frame, name), name, lambda row: row_label(frame.index, row))


def to_numbers(column: Column, name: Hashable, label: Callable[[int], str]) -> np.ndarray:
    """Return a column as floats, with NaN for each missing cell. Any other cell must be a finite number."""
    values, missing = column
    numbers = np.array([as_number(value) for value in values]) if values.dtype == object else values.astype(float)
    bad = np.flatnonzero(~np.isfinite(numbers) & ~missing)
    if len(bad):
        raise unreadable_cell(name, values.item(bad[0]), label(bad[0]), len(bad))
    return np.where(missing, np.nan, numbers)


def unreadable_cell(name: Hashable, cell: Any, where: str, count: int = 1) -> DataError:
    extent = f" ({count:,} such cells in all)" if count > 1 else ""
    return DataError(
        f"Column {name!r} holds {cell!r} in {where}, which is not a finite number{extent}. "
        "Correct it, or mark it as missing with NaN."
    )


def as_number(value: Any) -> float:
    """Return a cell as a float, or NaN if it is not a real number."""
    try:
        return np.nan if isinstance(value, np.complexfloating) else float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def cell_key(cell: Any) -> Hashable:
    """Return a key that is equal for equal cells, which may be arrays, lists or mappings."""
    if isinstance(cell, np.ndarray):
        return "array", cell.shape, cell_key(cell.ravel().tolist())
    if isinstance(cell, list | tuple):
        return tuple(map(cell_key, cell))
    if isinstance(cell, dict):
        return "mapping", cell_key(list(cell.items()))
    return cell if isinstance(cell, Hashable) else ("object", id(cell))


def date_column(frame: pd.DataFrame) -> Hashable | None:
    """Return a column that seems to be the time, beside a default index: dates, or rising numbers named as a time."""
    if frame.index.name is not None or frame.index.dtype.kind not in "iu":
        return None
    for place, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind in "Mm" or isinstance(dtype, pd.PeriodDtype):
            return name
        if dtype.kind in "OU" and _DATE.match(str(frame.iloc[0, place])):
            return name
        if dtype.kind in "iuf" and _is_named_as_a_time(name):
            gaps = np.diff(frame.iloc[:, place].to_numpy(float, na_value=np.nan))
            if (gaps >= 0).all() and gaps.any() and not np.array_equal(gaps, np.diff(frame.index)):
                return name
    return None


def named_times(record: Mapping[Any, Any]) -> Iterator[tuple[Hashable, float]]:
    """Yield the numbers in a row whose columns are named as times are."""
    for name, cell in record.items():
        if _is_named_as_a_time(name) and isinstance(cell, numbers.Real):
            yield name, float(cell)


@functools.lru_cache(maxsize=1024)
def _is_named_as_a_time(name: Hashable) -> bool:
    return bool(_TIME.fullmatch(str(name)))


def is_date(cell: Any) -> bool:
    """Return whether one cell is a date or a duration, parsed or not."""
    if isinstance(cell, str):
        return bool(_DATE.match(cell))
    return isinstance(cell, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64 | pd.Period)
