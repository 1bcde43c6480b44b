"""The writing of tables in which users' text stays text, whatever opens them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import pandas as pd

from smc.errors import check_choice
from smc.io.files import FilePath, atomic_write

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 1_048_576, 16_384, 32_767
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def write_table(table: pd.DataFrame, path: FilePath) -> Path:
    """Write a frame and its index, whole or not at all, as the path's suffix says: CSV, TSV, xlsx or Parquet.

    In a text file, a name or a label that a spreadsheet would run as a formula gets an apostrophe before it.
    `read_table` reads back the same times. So in a workbook, those that no cell could hold exactly are written as text.
    """
    if isinstance(path, pd.DataFrame) or not isinstance(table, pd.DataFrame):
        raise ValueError(f"write_table takes a frame, such as result.to_frame(), then a path; got {type(table)} first.")
    suffix = Path(path).suffix.lower()
    check_choice("The suffix of the file", suffix, SUFFIXES)
    with atomic_write(path) as draft:
        if suffix == ".parquet":
            _one_level(table).rename(columns=str).to_parquet(draft)
        elif suffix == ".xlsx":
            _write_workbook(_flat(table), draft)
        else:
            inert(table).to_csv(draft, sep="," if suffix == ".csv" else "\t", index=False)
    return Path(path)


def inert(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its index as columns, and an apostrophe before any text that begins as a formula does."""

    def escaped(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    def written(column: pd.Series) -> pd.Series:
        if column.dtype.kind == "M" and _is_before(column, 1000):
            return _as_text(column)  # pandas would write a year of three digits.
        return column.map(escaped) if column.dtype.kind in "OU" else column

    return _flat(table).rename(columns=escaped).apply(written)


def _one_level(table: pd.DataFrame) -> pd.DataFrame:
    """Join the names of columns that have several levels."""
    if table.columns.nlevels == 1:
        return table
    return table.set_axis([" ".join(map(str, names)).strip() for names in table.columns], axis=1)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its index as columns. A period becomes its start, which is its time in a filter too."""
    flat = _one_level(table).reset_index(allow_duplicates=True)
    return flat.apply(lambda column: column.dt.start_time if isinstance(column.dtype, pd.PeriodDtype) else column)


def _is_before(dates: pd.Series, year: int) -> bool:
    return bool((dates.dt.year < year).any())


def _as_text(column: pd.Series) -> pd.Series:
    return column.astype(object).map(str, na_action="ignore").astype(object)


def _fits_a_cell(column: pd.Series) -> bool:
    """A workbook has no zones or durations, keeps fifteen digits, and miscounts the days before March 1900."""
    if column.dtype.kind == "M":
        is_whole = (column.dt.microsecond % 1000 + column.dt.nanosecond).sum() == 0
        return column.dt.tz is None and is_whole and not _is_before(column, 1901)
    if column.dtype.kind in "iu":
        return not (column.astype(float).abs() >= 1e15).any()
    return column.dtype.kind != "m"


def _write_workbook(flat: pd.DataFrame, path: Path) -> None:
    if len(flat) >= _MOST_ROWS or flat.shape[1] > _MOST_COLUMNS:
        raise ValueError(
            f"A sheet holds {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns, and the table needs {len(flat) + 1:,} "
            f"and {flat.shape[1]:,}. Save it as CSV or Parquet."
        )
    flat = flat.apply(lambda column: column if _fits_a_cell(column) else _as_text(column))
    for cell in (*flat.columns, *flat.loc[:, [dtype.kind in "OU" for dtype in flat.dtypes]].to_numpy().flat):
        if isinstance(cell, str) and (len(cell) > _LONGEST_TEXT or _CONTROL.search(cell)):
            raise ValueError(
                f"A sheet's cell holds {_LONGEST_TEXT:,} characters, and no control characters, so not {cell!r:.40}. "
                "Save the table as CSV or Parquet."
            )
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        flat.to_excel(book, sheet_name="smc", index=False)
        for row in book.sheets["smc"].iter_rows():
            for cell in row:
                if cell.data_type == "f":  # openpyxl takes text that begins with = for a formula.
                    cell.data_type = "s"
                elif isinstance(cell.value, float):  # It would write sixteen digits, and a float may need seventeen.
                    cell.value, cell.data_type = repr(float(cell.value)), "n"
