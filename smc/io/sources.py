"""Readers that take a table's cells, and their line numbers, from a text file, a workbook or a Parquet file."""

from __future__ import annotations

import contextlib
import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError, check_choice, warn
from smc.io.headers import DIGIT, LINES_SEARCHED, NUMBER, candidates, column_index, trimmed
from smc.io.notes import warn_of_note
from smc.io.numbers import UNCALCULATED

_SEPARATORS = (",", ";", "\t", "|", " ")
_ONE_COLUMN = "\x1f"  # a separator that no file has
_COMMENT = re.compile(r"\s*\"?(#(?!N/A|[A-Z/0]+[!?])|//|%)+")
_DATE_AND_TIME = re.compile(r"(\d[-/.]\d+[-/.]\d+) +(\d\d?:\d\d)")
_DECIMAL_POINT = re.compile(r",[-+ ]*\d*\.\d+ *,")
_TWO_INTEGERS = re.compile(r", *([-+]?\d+,\d+) *,")
_WIDE_GAP = re.compile(r"\s{2,}|\t")
_WORD = re.compile(r"[^\W\d]{3}")
_NO_HEADER = "No header was found. Put a line of names above the data."


class Cells(NamedTuple):
    """The cells of a file. `table` is indexed by line number, and its column k is named by ``header[k]``."""

    header: list[str]
    table: pd.DataFrame
    separator: str | None = None


def from_text(path: Path, wanted: Sequence[Any], separator: str | None, encoding: str) -> Cells:
    try:
        lines = path.read_text(encoding).removeprefix("\ufeff").split("\n")
    except (UnicodeError, LookupError) as error:
        raise DataError(f"It is not {encoding} text ({error}). Name its encoding, such as encoding='cp1252'.") from None
    if separator is not None:
        separator = separator.replace("\\t", "\t")
        if len(separator) != 1:
            raise ValueError(f"The separator must be one character, got {separator!r}.")
    first, separator, header = _find_header(lines[:LINES_SEARCHED], wanted, separator)
    body = [separator.join("_" * len(header)), *lines[first + 1 :]]
    _blank_comments(body, first + 1, separator, len(header))
    if separator == " ":
        body = [_spaced(line, len(header)) for line in body]
    needed = 1 + max([column_index(name, header) for name in wanted], default=len(header) - 1)
    spans = _record_spans(body, first + 1, separator, header, len(header) if separator == " " else needed)
    if separator == ",":
        _warn_of_commas({first + 1 + start: body[start] for start, _ in spans[1:]}, len(_split(lines[first], ",")))
    text = io.StringIO("\n".join(line for start, stop in spans for line in body[start:stop]))
    options: Any = {"header": None, "usecols": range(len(header)), "dtype": str, "na_filter": False}
    table = pd.read_csv(text, sep=separator, skipinitialspace=True, skip_blank_lines=False, **options)
    return Cells(header, table.set_axis([first + 1 + start for start, _ in spans]).iloc[1:], separator)


def _blank_comments(body: list[str], first_line: int, separator: str, width: int) -> None:
    """Empty each line that is a comment, and warn of the first that looks like a row of data."""
    comments = {index: line for index, line in enumerate(body) if _COMMENT.match(line)}
    for index in comments:
        body[index] = ""
    for index, line in comments.items():
        cells = _split(line, separator)
        if len(cells) == width > 1 and _might_be_data(cells, separator):
            warn_of_note(first_line + index, line)
            break


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _might_be_data(cells: list[str], separator: str) -> bool:
    """Return whether a cell is a number. Between spaces only the first counts, as any sentence may hold a number."""
    return any(NUMBER.fullmatch(cell.strip()) for cell in (cells[:1] if separator == " " else cells))


def _spaced(line: str, width: int) -> str:
    """Tidy a space-separated line. If it has too many cells, join each date to its time of day."""
    line = line.replace("\t", " ").strip()
    return _DATE_AND_TIME.sub("\\1\xa0\\2", line) if len(line.split()) > width else line


def _find_header(lines: list[str], wanted: Sequence[Any], given: str | None) -> tuple[int, str, list[str]]:
    """Return the index of the likeliest header line, the separator that makes it so, and its cells."""
    comments = {index for index, line in enumerate(lines) if _COMMENT.match(line)}
    bare = [_COMMENT.sub("", line, count=1) if index in comments else line for index, line in enumerate(lines)]
    broken = {index for index, line in enumerate(lines) if line.count('"') % 2}  # A quoted cell spans lines.
    separators = [*_SEPARATORS, _ONE_COLUMN] if given is None else [given]
    found = []
    for order, separator in enumerate(separators):
        rows = [_split(_DATE_AND_TIME.sub(r"\1T\2", line), separator) for line in bare]
        layouts = [rows, list(map(_aligned_names, bare, rows))] if separator == " " else [rows]
        for score, index, cells in (one for rows in layouts for one in candidates(rows, comments | broken, wanted)):
            has_separator = separator in bare[index] or (separator == " " and "\t" in bare[index])
            if has_separator or given or separator == _ONE_COLUMN:
                rank = score._replace(is_not_spaced=separator != " "), -index, -order  # Ties go to the earlier line.
                found.append((rank, index, separator, cells, score))
    if not found:
        raise DataError(_NO_HEADER if any(line.strip() for line in lines) else "The file is empty.")
    _, index, separator, cells, score = max(found)
    if index in comments and separator in (" ", _ONE_COLUMN) and not (score.n_names_found or score.names_a_time):
        warn(f"Line {index + 1} is a comment, and was taken for the header. If it is a title, put the names below it.")
    return index, separator, cells


def _aligned_names(line: str, cells: list[str]) -> list[str]:
    """Split a line of words only at its wider gaps, since a name such as "speed [m/s]" holds a space."""
    return cells if _might_be_data(cells, " ") else _WIDE_GAP.split(line.strip())


def _record_spans(body: list[str], first: int, separator: str, header: list[str], needed: int) -> list[tuple[int, int]]:
    """Return the (start, stop) span in `body` of each record of data. `first` is the line number of ``body[0]``.

    A record with fewer than `needed` cells, or more than the header, is an error unless it belongs to a footer: that
    is, unless it reads as words and no data follow it. In a file of one column, empty lines of `body` are rewritten.
    """
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    width = len(header)
    start = 0
    spans = []
    short = []  # the numbers of the lines that lack their last cells
    pending_error = None  # It is raised if data follow the line that caused it.
    notes: list[int] = []
    try:
        for cells in reader:
            kept = cells if len(cells) == width and cells[-1] else trimmed(cells)
            if needed <= len(cells) and len(kept) <= width and kept and kept != header:
                if pending_error is not None:
                    raise pending_error
                stop = reader.line_num
                spans.append((start, stop))
                if len(cells) < width and len(kept) > 1:
                    short.append(first + start)
                if stop > start + 1 and all(line.count(separator) >= width - 1 > 0 for line in body[start:stop]):
                    warn(f"Lines {first + start} to {first + stop - 1} are one row, as a quote joins them.")
            elif kept and kept != header:
                error = DataError(
                    f"Line {first + start} has {len(kept)} cells, but the header has {width}: {body[start]!r:.80}. "
                    "Mark an empty cell as NA, put quotes around one that holds the separator, or begin a note with #."
                )
                only_figures = DIGIT.search(body[start]) and not _WORD.search(body[start])
                if only_figures or (cells[0][:1].isdigit() and separator != " " and len(kept) > 1):
                    raise pending_error or error
                if _might_be_data(kept, separator):
                    notes.append(start)
                pending_error = pending_error or error
            elif separator == _ONE_COLUMN and not kept and spans and any(body[start : start + 1000]):
                body[start] = '""'  # In a file of one column, an empty line is an empty cell.
                spans.append((start, reader.line_num))
            start = reader.line_num
    except csv.Error as error:
        raise DataError(f"Line {first + start} cannot be read ({error}). Look for a stray quote there.") from None
    if notes:
        warn_of_note(first + notes[0], body[notes[0]])
    if short:
        warn(f"Line {short[0]} has fewer cells than the header ({len(short):,} in all). Its last are taken as empty.")
    return spans


def _warn_of_commas(rows: dict[int, str], width: int) -> None:
    """Warn of a row in which a comma within a number may have been taken for a separator.

    If its last cell is empty, such a row looks whole but for a trailing separator.
    """
    longer = [line for line, row in rows.items() if row.count(",") >= width and len(_split(row, ",")) > width]
    if len(longer) == len(rows) and any(_DECIMAL_POINT.search(row) for row in rows.values()):
        return
    for line in longer:
        if pair := _TWO_INTEGERS.search(rows[line]):
            warn(
                f"Line {line} has more commas than the header, and {pair[1]!r} was read as two cells. "
                "If it is one number, put quotes around it; if not, drop the commas at the end of the line."
            )
            return


def from_workbook(path: Path, wanted: Sequence[Any], sheet: str | None) -> Cells:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        if sheet is not None:
            check_choice("sheet", sheet, book.sheet_names)
        ranks, found = {}, {}
        for name in book.sheet_names if sheet is None else [sheet]:
            grid = _with_formulas(_read_sheet(book, name), book, path, name)
            rows = grid[:LINES_SEARCHED].astype(str).to_numpy().tolist()
            comments = {index for index, row in enumerate(rows) if _COMMENT.match(row[0])}
            # Of equal scores, `max` takes the first, which is the earliest row.
            if best := max(candidates(rows, comments, wanted), key=lambda candidate: candidate[0], default=None):
                score, index, header = best
                ranks[name] = score.has_all_names, score.most_rows_fit
                found[name] = header, grid.iloc[index + 1 :]
    if not found:
        raise DataError(_NO_HEADER)
    best_rank = max(ranks.values())
    likeliest = [name for name, rank in ranks.items() if rank == best_rank]
    has_all_names, _ = best_rank
    if len(likeliest) > 1 and has_all_names:
        raise DataError(f"The sheets {likeliest} could each be meant. Name one, as in sheet={likeliest[0]!r}.")
    header, grid = found[likeliest[0]]
    notes = [isinstance(cell, str) and bool(_COMMENT.match(cell)) for cell in grid.iloc[:, 0]]
    table = grid.iloc[:, : len(header)].set_axis(grid.index + 1)
    return Cells(header, table[~np.array(notes, bool) & (table != "").any(axis=1)])


def _read_sheet(book: pd.ExcelFile, name: str) -> pd.DataFrame:
    grid = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
    if grid.isna().any(axis=None):  # pandas drops the words of an error, which say whether it means "missing".
        for row, values in enumerate(book.book[name].iter_rows(max_row=len(grid), values_only=True)):
            for column in np.flatnonzero(grid.iloc[row].isna()):
                grid.iat[row, column] = values[column]
    return grid


def _with_formulas(grid: pd.DataFrame, book: pd.ExcelFile, path: Path, name: str) -> pd.DataFrame:
    """Put back each formula that no spreadsheet has worked out. Libraries store no value for those, or else zero."""
    with contextlib.closing(pd.ExcelFile(path, "openpyxl", engine_kwargs={"data_only": False})) as source:
        sheets = source.book[name], book.book[name]
        sheets[0].reset_dimensions()
        formulas = {(cell.row, cell.column) for row in sheets[0] for cell in row if cell.data_type == "f"}
    if not formulas:
        return grid
    stored = [
        cell for row in sheets[1] for cell in row if (getattr(cell, "row", 0), getattr(cell, "column", 0)) in formulas
    ]
    are_zeros = book.book.calculation.fullCalcOnLoad and all(cell.value == 0 for cell in stored)
    for cell in stored:
        if are_zeros or (cell.value is None and cell.data_type == "n"):  # A result of "" has the type of text.
            grid.loc[cell.row - 1, cell.column - 1] = UNCALCULATED
    return grid.where(grid.notna(), "").sort_index().sort_index(axis=1)


def from_parquet(path: Path) -> Cells:
    table = pd.read_parquet(path)
    if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(allow_duplicates=True)
    header = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name).strip() for name in table]
    return Cells(header, table.set_axis(range(len(header)), axis=1).set_axis(range(1, len(table) + 1)))
