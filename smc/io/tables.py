"""`read_table`, which turns a file's cells into a frame indexed by time."""

from __future__ import annotations

import numbers
import zipfile
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import DataError, check_choice, warn
from smc.io import sources, times
from smc.io.files import FilePath
from smc.io.headers import TIME_NAMES, column_index, plain
from smc.io.notes import warn_of_totals, without_notes
from smc.io.numbers import UNCALCULATED, as_text, is_number, parse_numbers, usual_mark
from smc.memory import require_memory
from smc.series_columns import advise_by, ordering_column, warn_of_tracks

MAX_FILE_SIZE = 2 * 10**9
_MISSING_CODES = (-999, -9999, -99999, -999.9, -99.99, -9999.9)


def read_table(
    path: FilePath,
    time: Hashable | Iterable[Hashable] = None,
    columns: Hashable | Iterable[Hashable] = None,
    *,
    others: bool = False,
    by: Hashable = None,
    separator: str | None = None,
    decimal: str | None = None,
    missing: str | float | Iterable[str | float] | None = (),
    day_first: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV or space-separated text, an xlsx workbook or a Parquet file, as a frame in the order of time.

    Titles, comments, footers and empty rows are passed over. Names match whatever their case, accents or stray
    spaces. The options are needed only where a file can be read two ways, and the error then names the one to give.

    Parameters
    ----------
    time : name, or the names of a date and of a time of day, optional
        The column of the index. By default one named time, timestamp, datetime, date, year (with any month and
        day) or t, or else the first that holds dates. With none, the rows are numbered.
    columns : list of names, optional
        The columns to keep, which must hold numbers. They are spelt in the result as they are here. By default all
        are kept, each as numbers if all its cells are, and otherwise as text.
    others : bool
        Keep the remaining columns too, in that way.
    by : name, optional
        The column that tells apart several tracks. It is kept as labels, and each track has its own order of time.
    separator, decimal : str, optional
        The character between cells, where " " stands for any run of spaces; and the decimal mark, "." or ",".
    missing : list
        Further spellings of a missing value, such as -999. An empty cell, NA, NaN, null and the like always are.
    day_first : bool, optional
        Whether 03/04/2020 is in April.
    date_format : str, optional
        As for ``datetime.strptime``.
    timezone : str, optional
        The zone of local times, so that gaps are right when the clocks change. Times with offsets are given in UTC.
    encoding : str
    sheet : str, optional
        By default, the one sheet that has the columns.

    Raises
    ------
    DataError
        If a cell cannot be read. The message gives its line and its column.
    """
    file = Path(path)
    time_names = _listed(time)
    column_names = _listed(columns)
    if decimal is not None:
        check_choice("decimal", decimal, ".,")
    size = file.stat().st_size
    if size > MAX_FILE_SIZE:
        raise DataError(f"{path} has {size / 1e9:.1f} GB, over the limit of {MAX_FILE_SIZE / 1e9:g} GB. Split it.")
    require_memory(12 * size, f"Reading {path}", "Split it, or drop some columns.")
    try:
        cells = _cells(file, time_names + column_names + _listed(by), separator, encoding, sheet)
        reader = _Reader(cells, _listed(missing), decimal, day_first, date_format, timezone, by)
        return reader.frame(time_names, column_names, others or columns is None)
    except DataError as error:
        error.args = (f"{path}: {error}",)
        raise


def _listed(names: Any) -> list[Any]:
    if names is None:
        return []
    return list(names) if pd.api.types.is_list_like(names) else [names]


def _cells(path: Path, wanted: list[Any], separator: str | None, encoding: str, sheet: str | None) -> sources.Cells:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".gz", ".zip", ".json"):
        raise DataError(f"Files that end in {suffix} are not read. Save it as CSV, xlsx or Parquet.")
    if suffix not in (".xlsx", ".xlsm", ".parquet", ".pq"):
        return sources.from_text(path, wanted, separator, encoding)
    try:
        return sources.from_workbook(path, wanted, sheet) if "xls" in suffix else sources.from_parquet(path)
    except ImportError as error:
        raise ImportError('Workbooks and Parquet files need an extra: pip install "smc-filter[files]".') from error
    except (zipfile.BadZipFile, KeyError, OSError, ValueError) as error:
        message = str(error) if isinstance(error, DataError) else f"It cannot be read as {suffix}: {error}"
        raise DataError(message) from None


@dataclass
class _Reader:
    """The cells of one file, with the options of `read_table` that say how to parse them."""

    cells: sources.Cells
    missing: list[Any]
    decimal: str | None
    day_first: bool | None
    date_format: str | None
    timezone: str | None
    by: Hashable

    def frame(self, time: list[Any], columns: list[Any], others: bool) -> pd.DataFrame:
        header = self.cells.header
        if not header[0] and "date" not in map(plain, header) and self._holds_dates(0):
            header[0] = "date"  # pandas and R write an index without a name.
        wanted = {name: column_index(name, header) for name in columns}
        by_columns = [] if self.by is None else [column_index(self.by, header)]
        time = time or self._find_time_columns({*wanted.values(), *by_columns})
        time_columns = [column_index(name, header) for name in time]
        key = next(index for index in (*time_columns, 0, 1) if index not in by_columns)
        if key >= len(header):
            raise DataError(f"There is no column but {self.by!r}.")
        taken = [*time_columns, *wanted.values(), *by_columns]
        self._require_calculated(range(len(header)) if others and not columns else taken)
        table = without_notes(self.cells.table, key, list(wanted.values()), bool(time_columns))
        if not len(table):
            raise DataError("There are no rows of data below the header.")
        self._usual_mark = usual_mark(self._split(table[index][:200])[1] for index in table)
        values = {name: self._numbers(table[index], name) for name, index in wanted.items()}
        if by_columns:
            values[self.by] = self._labels(table[by_columns[0]])
        rest = {index: name for index, name in enumerate(header) if name and index not in taken}
        for index, name in rest.items() if others else ():
            label = f"{name} ({index + 1})" if name in values else name
            values[label] = self._numbers_or_text(table[index], name, lenient=bool(columns))
        frame = pd.DataFrame(values, table.index)
        labels = table[list(rest)].infer_objects().set_axis(list(rest.values()), axis=1)
        if time_columns:
            stamps = self._times([table[index] for index in time_columns], time[0])
            tracks = frame.groupby(self.by, sort=False, dropna=False) if by_columns else [(None, frame)]
            pieces = [self._oldest_first(stamps[own.index], time[0]) for _, own in tracks]
            if unsorted := [own for own in pieces if not own.is_monotonic_increasing]:
                _warn_of_order(unsorted[0], time[0], labels)
            stamps = pd.concat(pieces)
            stamps = stamps.sort_values(kind="stable")
            frame, new_index = frame.loc[stamps.index], pd.Index(stamps, name=time[0])
        else:
            warn_of_totals(table)
            new_index = pd.RangeIndex(len(frame))
        if not others and not by_columns:
            warn_of_tracks(labels.loc[frame.index], frame)
        return frame.set_axis(new_index)

    def _oldest_first(self, stamps: pd.Series, name: Hashable) -> pd.Series:
        """Return one track's times in their zone, reversed if they run backwards."""
        earlier, later = pd.Index(stamps)[:-1], pd.Index(stamps)[1:]
        if np.count_nonzero(later < earlier) > np.count_nonzero(later > earlier):
            # The file runs newest first, and so do its rows of one time, which a stable sort would leave that way.
            stamps = stamps[::-1]
        return stamps if self.timezone is None else times.localised(stamps, name, self.timezone)

    def _require_calculated(self, columns: Iterable[int]) -> None:
        for index in columns:
            cells = self.cells.table[index]
            if cells.dtype == object and len(lines := cells.index[cells.isin([UNCALCULATED])]):
                raise DataError(
                    f"Line {lines[0]}, column {self.cells.header[index]!r}, holds a formula with no stored value "
                    f"({len(lines):,} in all). Open the workbook in a spreadsheet program, and save it again."
                )

    def _labels(self, cells: pd.Series) -> pd.Series:
        """Read the tracks' names: as integers if that loses nothing, as it would of 007, and otherwise as text."""
        text = cells.astype(str).str.strip()  # Even NA may be a name.
        if (is_empty := cells.isna() | (text == "")).any():
            raise DataError(f"Line {is_empty.idxmax()} has no {self.by!r}. Name its track, or drop the line.")
        return text.astype(np.int64) if text.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all() else text

    def _find_time_columns(self, taken: set[int]) -> list[str]:
        """Return the names of the columns that seem to hold the time, among those that are not `taken`."""
        free = {index: name for index, name in enumerate(self.cells.header) if index not in taken and name}
        spelt = {plain(name): name for name in free.values()}
        named = [spelt[word] for word in TIME_NAMES if word in spelt]
        if "t" in free.values():  # The case matters, since T is a temperature.
            named.append("t")
        dated = [name for index, name in free.items() if self._holds_dates(index)]
        if dated and named and plain(named[0]) == "time" and named[0] not in dated:
            first = as_text(self.cells.table[self.cells.header.index(named[0])][:3])
            return [dated[0], named[0]] if first.str.contains(":").all() else named[:1]
        if named and plain(named[0]) == "year" and "month" in spelt:
            return [spelt[word] for word in ("year", "month", "day") if word in spelt]
        return (named or dated)[:1]

    def _holds_dates(self, index: int) -> bool:
        cells = self.cells.table[index]
        return cells.dtype.kind == "M" or times.look_like_dates(as_text(cells[:3]))

    def _split(self, cells: pd.Series) -> tuple[pd.Series, pd.Series]:
        """Return the cells that a workbook or a Parquet file holds as numbers, and the text of the rest."""
        if cells.dtype.kind in "biuf":
            return cells.dropna(), as_text(cells[:0])
        if self.cells.separator is not None:
            return cells[:0].astype(float), as_text(cells, self.missing)
        typed = np.array([isinstance(cell, numbers.Number) for cell in cells], bool)
        return pd.to_numeric(cells[typed].astype(object)).dropna(), as_text(cells[~typed], self.missing)

    def _numbers(self, cells: pd.Series, name: Hashable) -> pd.Series:
        typed, text = self._split(cells)
        read = parse_numbers(text, name, self.decimal, self._usual_mark, self.cells.separator) if len(text) else typed
        values = pd.concat([typed, read]) if len(typed) and len(text) else read
        values = values.astype(np.int64 if values.dtype.kind in "biu" and len(values) else float)
        if np.isinf(values).any():
            raise DataError(f"Line {values.index[np.isinf(values)][0]}, column {name!r}, is infinite. Correct it.")
        values = values[~values.isin(pd.to_numeric(pd.Series(self.missing, dtype=object), errors="coerce").dropna())]
        _warn_of_missing_codes(values, name)
        return values.reindex(cells.index)

    def _numbers_or_text(self, cells: pd.Series, name: Hashable, lenient: bool) -> pd.Series:
        """Read a column as numbers if it looks like them, or else as text. If `lenient`, errors give text too."""
        if cells.dtype.kind in "bMm":
            return cells
        try:
            if is_number(self._split(cells)[1]).all():
                return self._numbers(cells, name)
        except DataError:
            if not lenient:
                raise
        return as_text(cells, self.missing).reindex(cells.index)

    def _times(self, parts: list[pd.Series], name: Hashable) -> pd.Series:
        """Parse the times, from one column or from several whose texts are joined."""
        cells = parts[0]
        if len(parts) == 1 and (cells.dtype.kind in "Mm" or isinstance(cells.dtype, pd.PeriodDtype)):
            stamps = cells.dt.to_timestamp() if isinstance(cells.dtype, pd.PeriodDtype) else cells
        else:
            text = as_text(cells)
            for part in parts[1:]:
                text = (text.str.removesuffix(" 00:00:00") + " " + as_text(part)).dropna()
            if self.date_format is None and len(parts) == 1 and is_number(text[:1000]).mean() > 0.5:
                stamps = times.unpacked(self._numbers(cells, name))
                if stamps.dtype.kind != "M" and stamps.notna().all():
                    times.warn_if_packed(stamps, name)
            else:
                stamps = times.parse_times(text, name, self.day_first, self.date_format, self.timezone)
                stamps = stamps.reindex(cells.index)
        if stamps.isna().any():
            raise DataError(
                f"Line {stamps.index[stamps.isna()][0]} has no time in column {name!r}. Fill it in, or drop the line."
            )
        return stamps


def _warn_of_order(stamps: pd.Series, name: Hashable, labels: pd.DataFrame) -> None:
    """Warn that some times are out of order, with the likely cause: several tracks, or a change of the clocks."""
    is_late = stamps < stamps.cummax()
    advice = ""
    if (column := ordering_column(labels.loc[stamps.index], pd.Index(stamps))) is not None:
        advice = f" {advise_by(column)}"
    elif stamps.dtype.kind == "M" and stamps.dt.tz is None and (stamps.cummax() - stamps).max() >= pd.Timedelta("1min"):
        advice = " If the clocks changed, name the zone, as in timezone='Europe/Paris'."
    warn(f"Line {is_late.idxmax()}, column {name!r}, is out of order, so the rows were sorted by time.{advice}")


def _warn_of_missing_codes(values: pd.Series, name: Hashable) -> None:
    """Warn if the lowest value is a usual code for a missing reading, such as -999, and lies far below the rest."""
    coded = values[values.isin(_MISSING_CODES)]
    if len(coded) and values.min() == coded.min() and not values[values > coded.max()].min() < coded.max() / 2:
        warn(
            f"Line {coded.index[0]}, column {name!r}: if {coded.iloc[0]:g} is no reading, "
            f"pass missing={coded.iloc[0]:g}."
        )
