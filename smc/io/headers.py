"""The search for a table's header among titles and comments, and for columns in that header."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from smc.errors import DataError, suggest
from smc.io.numbers import MISSING

LINES_SEARCHED = 500
DIGIT = re.compile(r"\d")
NUMBER = re.compile(r"[-+]?\.?\d[-+\d.,:/ eET]*Z?")  # This also matches dates and times.


class HeaderScore(NamedTuple):
    """The evidence that a row is the header, strongest first, so that the likelier row has the larger tuple."""

    has_all_names: bool
    most_rows_fit: bool
    n_names_found: int
    is_not_comment: bool
    has_several_cells: bool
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
) -> Iterator[tuple[HeaderScore, int]]:
    """Yield the score and the index of each row that could be the header.

    The header has the names that are wanted, and is followed by rows of its own width that hold figures.
    """
    names = {plain(name) for name in wanted}
    filled = [index for index, row in enumerate(rows) if trimmed(row)]
    content = [index for index in filled if index not in comments]
    seen = set()
    for index in filled:
        cells = trimmed(rows[index])
        found = len(names & set(map(plain, cells)))
        words = re.split(r"[,;|\s]", " ".join(cells).lower())  # The separator may be the wrong one.
        is_data = any(map(NUMBER.fullmatch, cells if len(cells) > 1 else [*cells, words[0]])) or set(words) <= MISSING
        if (is_data and not found) or (index in comments, *cells) in seen:  # A repeat would hide the rows above it.
            continue
        seen.add((index in comments, *cells))
        later = [rows[other] for other in content[bisect(content, index) :][:4]]
        fitting = [len(trimmed(row)) <= len(cells) <= len(row) and bool(DIGIT.search("".join(row))) for row in later]
        fraction_fitting = sum(fitting) / max(len(fitting), 1)
        score = HeaderScore(
            has_all_names=found == len(names),
            most_rows_fit=fraction_fitting > 0.5,
            n_names_found=found,
            is_not_comment=index not in comments,
            has_several_cells=len(cells) > 1,
            fraction_fitting=fraction_fitting,
            n_cells=len(cells),
        )
        yield score, index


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
