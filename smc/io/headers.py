"""Finds a table's header among titles and comments, and matches names to it."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator, Sequence
from typing import Any

from smc.errors import DataError, suggest
from smc.io.numbers import MISSING

LINES_SEARCHED = 500
DIGIT, NUMBER = re.compile(r"\d"), re.compile(r"[-+]?\.?\d[-+\d.,:/ eET]*Z?")


def plain(name: Any) -> str:
    """Without case, accents or stray spaces."""
    letters = unicodedata.normalize("NFKD", str(name)).casefold()
    if not letters.isascii():
        letters = "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf"))
    return " ".join(letters.split())


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the empty cells that trailing separators make."""
    kept = [cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def candidates(rows: Sequence[Sequence[str]], comments: set[int], wanted: Sequence[Any]) -> Iterator[tuple[Any, int]]:
    """Each row that could be the header, after a key that is larger the likelier it is.

    The header has the names that are wanted, and is followed by rows of its own width that hold figures.
    """
    names, filled = {plain(name) for name in wanted}, [place for place, row in enumerate(rows) if trimmed(row)]
    content = [place for place in filled if place not in comments]
    seen = set()
    for place in filled:
        cells = trimmed(rows[place])
        found = len(names & set(map(plain, cells)))
        words = re.split(r"[,;|\s]", " ".join(cells).lower())  # as the separator may be the wrong one
        is_data = any(map(NUMBER.fullmatch, cells if len(cells) > 1 else [*cells, words[0]])) or set(words) <= MISSING
        if (is_data and not found) or (place in comments, *cells) in seen:  # a repeat would hide the rows above it
            continue
        seen.add((place in comments, *cells))
        later = [rows[other] for other in content[bisect(content, place) :][:4]]
        fitting = [len(trimmed(row)) <= len(cells) <= len(row) and bool(DIGIT.search("".join(row))) for row in later]
        share = sum(fitting) / max(len(fitting), 1)
        yield (found == len(names), share > 0.5, found, place not in comments, len(cells) > 1, share, len(cells)), place


def place_of(name: Any, header: Sequence[str]) -> int:
    exact = [place for place, cell in enumerate(header) if cell == str(name)]
    places = exact or [place for place, cell in enumerate(header) if plain(cell) == plain(name)]
    if not places:
        raise DataError(f"There is no column {name!r}. {suggest(name, filter(None, header))}")
    if len(places) > 1:
        raise DataError(
            f"{len(places)} columns are named {name!r}: numbers {[p + 1 for p in places]}. Rename the others."
        )
    return places[0]
