"""The search for a table's header among titles and comments, and for columns in that header."""

from __future__ import annotations

import itertools
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from smc.errors import DataError, suggest
from smc.io.numbers import MISSING

LINES_SEARCHED = 500
MOST_FURTHER_LINES = 3  # of a header, such as tickers and units
TIME_NAMES = ("time", "timestamp", "datetime", "date", "year")
DIGIT = re.compile(r"\d")
NUMBER = re.compile(r"[-+]?\.?\d[-+\d.,:/ eET]*Z?")  # This also matches dates and times.


class HeaderScore(NamedTuple):
    """The evidence that a row is the header, strongest first, so that the likelier row has the larger tuple."""

    has_all_names: bool
    most_rows_fit: bool
    n_names_found: int
    is_not_comment: bool
    has_several_cells: bool
    is_not_spaced: bool
    names_a_time: bool
    ends_the_comments: bool
    fraction_fitting: float
    n_cells: int


def plain(name: Any) -> str:
    """Return a name in lower case, without accents or stray spaces."""
    letters = unicodedata.normalize("NFKD", str(name)).casefold()
    if not letters.isascii():
        letters = "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf"))
    return " ".join(letters.split())


def trimmed(cells: Sequence[str]) -> list[str]:
    """Return the cells stripped of spaces, and without the empty ones that trailing separators make."""
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def candidates(
    rows: Sequence[Sequence[str]], comments: set[int], wanted: Sequence[Any]
) -> Iterator[tuple[HeaderScore, int, list[str]]]:
    """Yield the score, the index and the names of each row that could be the header.

    The header has the names that are wanted, and is followed by rows of its own width that hold figures.
    """
    names = {plain(name) for name in wanted}
    filled = [index for index, row in enumerate(rows) if trimmed(row)]
    content = [index for index in filled if index not in comments]
    seen = set()
    for index in filled:
        cells = trimmed(rows[index])
        if (index in comments, *cells) in seen:  # A repeat would hide the rows above it.
            continue
        seen.add((index in comments, *cells))
        below = [rows[other] for other in content[bisect(content, index) :][: MOST_FURTHER_LINES + 4]]
        further = list(itertools.takewhile(lambda row: not _is_data(trimmed(row)), below[:MOST_FURTHER_LINES]))
        is_data = _is_data(cells)
        joined = None if is_data else _as_pandas_writes(cells, further, names)
        cells = joined or cells
        found = len(names & set(map(plain, cells)))
        if is_data and not found:
            continue
        names_a_time = any(plain(cell) in (*TIME_NAMES, "t") for cell in cells)
        is_last = index not in comments or comments.isdisjoint(filled[bisect(filled, index) :][:1])
        has_evidence = bool(joined or names_a_time or (found and found == len(names)))
        fraction_fitting = _fraction_fitting(cells, below[len(further) * bool(joined) :][:4])
        fraction_of_later = _fraction_fitting(cells, below[len(further) :][:4]) if has_evidence else 0.0
        score = HeaderScore(
            has_all_names=found == len(names),
            most_rows_fit=max(fraction_fitting, fraction_of_later) > 0.5,
            n_names_found=found,
            is_not_comment=index not in comments,
            has_several_cells=len(cells) > 1,
            is_not_spaced=True,
            names_a_time=names_a_time and len(cells) > 1,
            ends_the_comments=is_last,
            fraction_fitting=fraction_fitting,
            n_cells=len(cells),
        )
        if is_last or found or names_a_time:  # Any other comment is a title.
            yield score, index, cells


def _is_data(cells: list[str]) -> bool:
    words = re.split(r"[,;|\s]", " ".join(cells).lower())  # The separator may be the wrong one.
    return any(map(NUMBER.fullmatch, cells if len(cells) > 1 else [*cells, words[0]])) or set(words) <= MISSING


def _fraction_fitting(header: list[str], rows: Sequence[Sequence[str]]) -> float:
    fitting = [len(trimmed(row)) <= len(header) <= len(row) and bool(DIGIT.search("".join(row))) for row in rows]
    return sum(fitting) / max(len(fitting), 1)


def _as_pandas_writes(top: list[str], further: Sequence[Sequence[str]], wanted: set[str]) -> list[str] | None:
    """Return the names of columns that have a line for each level, above one with only the name of the index.

    A level that is the same in all the columns, as one ticker is, is left out.
    """
    if len(further) < 2 or len(index_name := trimmed(further[-1])) != 1 or len(top) < 2:
        return None
    if plain(index_name[0]) not in {*wanted, *TIME_NAMES} or plain(top[0]) in {*wanted, *TIME_NAMES}:
        return None
    lines = [top, *map(trimmed, further[:-1])]
    width = max(map(len, lines))
    levels = [_unmerged([*line, *[""] * width][1:width]) for line in lines]
    telling = [level for level in levels if len(set(level)) > 1 or wanted & {*map(plain, level)}] or levels[:1]
    return [*index_name, *map(" ".join, zip(*telling, strict=True))]


def _unmerged(cells: list[str]) -> list[str]:
    """Fill each empty cell from the one before it, with which a workbook has merged it."""
    for index in range(1, len(cells)):
        cells[index] = cells[index] or cells[index - 1]
    return cells


def column_index(name: Any, header: Sequence[str]) -> int:
    """Return the index of the one column with this name. An exact match wins over one by `plain` spelling."""
    exact = [index for index, cell in enumerate(header) if cell == str(name)]
    matches = exact or [index for index, cell in enumerate(header) if plain(cell) == plain(name)]
    if not matches:
        raise DataError(f"There is no column {name!r}. {suggest(name, filter(None, header))}")
    if len(matches) > 1:
        raise DataError(
            f"{len(matches)} columns are named {name!r}: numbers {[index + 1 for index in matches]}. Rename the others."
        )
    return matches[0]
