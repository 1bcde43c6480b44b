"""The writing of tables in which users' text stays text, whatever opens them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from smc.errors import check_choice
from smc.io.files import FilePath, atomic_write

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")


def write_table(table: pd.DataFrame, path: FilePath) -> Path:
    """Write a frame and its index, whole or not at all, as the path's suffix says: CSV, TSV, xlsx or Parquet.

    In a text file, a name or a label that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    if isinstance(path, pd.DataFrame) or not isinstance(table, pd.DataFrame):
        raise ValueError(f"write_table takes a frame, such as result.to_frame(), then a path; got {type(table)} first.")
    suffix = Path(path).suffix.lower()
    check_choice("The suffix of the file", suffix, SUFFIXES)
    with atomic_write(path) as draft:
        if suffix == ".parquet":
            table.rename(columns=str).to_parquet(draft)
        elif suffix == ".xlsx":
            _write_workbook(table.reset_index(allow_duplicates=True), draft)
        else:
            inert(table).to_csv(draft, sep="," if suffix == ".csv" else "\t", index=False)
    return Path(path)


def inert(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its index as columns, and an apostrophe before any text that begins as a formula does."""

    def escaped(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    flat = table.reset_index(allow_duplicates=True).rename(columns=escaped)
    return flat.apply(lambda column: column.map(escaped) if column.dtype.kind in "OU" else column)


def _write_workbook(flat: pd.DataFrame, path: Path) -> None:
    # A workbook has no zones and no periods, so such times are written as text.
    flat = flat.apply(lambda c: c.astype(str) if isinstance(c.dtype, pd.DatetimeTZDtype | pd.PeriodDtype) else c)
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        flat.to_excel(book, sheet_name="smc", index=False)
        for row in book.sheets["smc"].iter_rows():
            for cell in row:
                if cell.data_type == "f":  # openpyxl takes text that begins with = for a formula.
                    cell.data_type = "s"
