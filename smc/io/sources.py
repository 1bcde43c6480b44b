"""Takes the cells of a table out of a text file, a workbook or a Parquet file, with the line that each came from."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError, check_choice, warn
from smc.io.headers import DIGIT, LINES_SEARCHED, NUMBER, candidates, place_of, trimmed
from smc.io.notes import taken_for_a_note

_SEPARATORS = (",", ";", "\t", "|", " ")
_ONE_COLUMN = "\x1f"  # a separator that no file has
_COMMENT = re.compile(r"\s*\"?(#(?!N/A|[A-Z/0]+[!?])|//|%)+")
_DATE_AND_TIME = re.compile(r"(\d[-/.]\d+[-/.]\d+) +(\d\d?:\d\d)")
_DECIMAL_POINT, _TWO_INTEGERS = re.compile(r",[-+ ]*\d*\.\d+ *,"), re.compile(r", *([-+]?\d+,\d+) *,")
_WORD = re.compile(r"[^\W\d]{3}")
_NO_HEADER = "No header was found. Put a line of names above the data."


class Cells(NamedTuple):
    """`table` has a column for each name in the `header`, by place, and is indexed by line."""

    header: list[str]
    table: pd.DataFrame
    separator: str | None = None


def from_text(path: Path, wanted: Sequence[Any], separator: str | None, encoding: str) -> Cells:
    try:
        lines = path.read_text(encoding).removeprefix("\ufeff").split("\n")
    except (UnicodeError, LookupError) as error:
        raise DataError(f"It is not {encoding} text ({error}). Name its encoding, such as encoding='cp1252'.") from None
    if separator is not None and len(separator := separator.replace("\\t", "\t")) != 1:
        raise ValueError(f"The separator must be one character, got {separator!r}.")
    first, separator, header = _find_header(lines[:LINES_SEARCHED], wanted, separator)
    body = [separator.join("_" * len(header)), *lines[first + 1 :]]
    comments = {place: line for place, line in enumerate(body) if _COMMENT.match(line)}
    for place in comments:
        body[place] = ""
    for place, line in comments.items():
        if len(cells := _split(line, separator)) == len(header) > 1 and _might_be_data(cells, separator):
            taken_for_a_note(first + 1 + place, line)
            break
    if separator == " ":
        body = [_spaced(line, len(header)) for line in body]
    needed = 1 + max([place_of(name, header) for name in wanted], default=len(header) - 1)
    spans = _records(body, first + 1, separator, header, len(header) if separator == " " else needed)
    if separator == ",":
        _review_commas({first + 1 + start: body[start] for start, _ in spans[1:]}, len(_split(lines[first], ",")))
    text = io.StringIO("\n".join(line for start, stop in spans for line in body[start:stop]))
    options: Any = {"header": None, "usecols": range(len(header)), "dtype": str, "na_filter": False}
    table = pd.read_csv(text, sep=separator, skipinitialspace=True, skip_blank_lines=False, **options)
    return Cells(header, table.set_axis([first + 1 + start for start, _ in spans]).iloc[1:], separator)


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _might_be_data(cells: list[str], separator: str) -> bool:
    """Between spaces, any sentence may have a number in it."""
    return any(NUMBER.fullmatch(cell.strip()) for cell in (cells[:1] if separator == " " else cells))


def _spaced(line: str, width: int) -> str:
    """A date and its time of day are one cell, if the line has a cell too many."""
    line = line.replace("\t", " ").strip()
    return _DATE_AND_TIME.sub("\\1\xa0\\2", line) if len(line.split()) > width else line


def _find_header(lines: list[str], wanted: Sequence[Any], given: str | None) -> tuple[int, str, list[str]]:
    comments = {place for place, line in enumerate(lines) if _COMMENT.match(line)}
    bare, found = [_COMMENT.sub("", line, count=1) if k in comments else line for k, line in enumerate(lines)], []
    broken = {place for place, line in enumerate(lines) if line.count('"') % 2}  # by a line break within a cell
    for order, separator in enumerate([*_SEPARATORS, _ONE_COLUMN] if given is None else [given]):
        rows = [_split(_DATE_AND_TIME.sub(r"\1T\2", line), separator) for line in bare]
        for key, place in candidates(rows, comments | broken, wanted):
            if (
                separator in bare[place]
                or (separator == " " and "\t" in bare[place])
                or given
                or order == len(_SEPARATORS)
            ):
                found.append(((*key[:5], separator != " ", *key[5:], -place, -order), place, separator, rows[place]))
    if not found:
        raise DataError(_NO_HEADER if any(line.strip() for line in lines) else "The file is empty.")
    _, place, separator, cells = max(found)
    return place, separator, trimmed(cells)


def _records(body: list[str], first: int, separator: str, header: list[str], needed: int) -> list[tuple[int, int]]:
    """The lines of each record of data. A record of another width is refused, unless only such words follow it."""
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    spans, start, odd, width, short = [], 0, None, len(header), []
    notes: list[int] = []
    try:
        for cells in reader:
            kept = cells if len(cells) == width and cells[-1] else trimmed(cells)
            if needed <= len(cells) and len(kept) <= width and kept and kept != header:
                if odd is not None:
                    raise odd
                spans.append((start, stop := reader.line_num))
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
                    raise odd or error
                notes += [start] if _might_be_data(kept, separator) else []
                odd = odd or error
            elif separator == _ONE_COLUMN and not kept and spans and any(body[start : start + 1000]):
                body[start] = '""'  # in a file of one column, an empty line is an empty cell
                spans.append((start, reader.line_num))
            start = reader.line_num
    except csv.Error as error:
        raise DataError(f"Line {first + start} cannot be read ({error}). Look for a stray quote there.") from None
    for place in notes[:1]:
        taken_for_a_note(first + place, body[place])
    if short:
        warn(f"Line {short[0]} has fewer cells than the header ({len(short):,} in all). Its last are taken as empty.")
    return spans


def _review_commas(rows: dict[int, str], width: int) -> None:
    """A comma within a number, before an empty last cell, makes a row look whole but for a trailing separator."""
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
        found = {}
        for name in book.sheet_names if sheet is None else [sheet]:
            grid = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
            if grid.isna().any(axis=None):  # pandas drops the words of an error, which say whether it means "missing"
                for row, values in enumerate(book.book[name].iter_rows(max_row=len(grid), values_only=True)):
                    for column in np.flatnonzero(grid.iloc[row].isna()):
                        grid.iat[row, column] = values[column]
            rows = grid[:LINES_SEARCHED].astype(str).to_numpy().tolist()
            comments = {place for place, row in enumerate(rows) if _COMMENT.match(row[0])}
            if best := max(((key, -place) for key, place in candidates(rows, comments, wanted)), default=None):
                found[name] = best[0][:2], trimmed(rows[-best[1]]), grid.iloc[1 - best[1] :]
    if not found:
        raise DataError(_NO_HEADER)
    likeliest = [name for name in found if found[name][0] == max(one[0] for one in found.values())]
    if len(likeliest) > 1 and found[likeliest[0]][0][0]:
        raise DataError(f"The sheets {likeliest} could each be meant. Name one, as in sheet={likeliest[0]!r}.")
    _, header, grid = found[likeliest[0]]
    notes = [isinstance(cell, str) and bool(_COMMENT.match(cell)) for cell in grid.iloc[:, 0]]
    table = grid.iloc[:, : len(header)].set_axis(grid.index + 1)
    return Cells(header, table[~np.array(notes, bool) & (table != "").any(axis=1)])


def from_parquet(path: Path) -> Cells:
    table = pd.read_parquet(path)
    if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(allow_duplicates=True)
    header = [str(name).strip() for name in table]
    return Cells(header, table.set_axis(range(len(header)), axis=1).set_axis(range(1, len(table) + 1)))
