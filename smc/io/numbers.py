"""The parsing of numbers with either decimal mark, and with marks between thousands."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import DataError

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "missing", "\\n"}
    | {"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", "?"}
)
UNCALCULATED = "=uncalculated"  # It stands in a workbook's cell for a formula that has no stored value.
_SPACES = "\xa0\u2009\u202f"
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    """Return a regular expression for a number with this decimal mark."""
    mark = f"[{decimal}]"
    groups = f"{_OTHER_MARK[decimal]} '\u2019"
    grouped = "|".join(f"[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2,3}})*[{group}][0-9]{{3}}" for group in groups)
    return f"[-+]?(?:(?:[0-9]+|{grouped})(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"


def as_text(cells: pd.Series, missing: Iterable[str] = ()) -> pd.Series:
    """Return the cells that are not missing, as text with plain spaces and minus signs."""
    text = cells[cells.notna()].astype(str)
    text = text.str.replace(f"[{_SPACES}]", " ", regex=True).str.replace("\N{MINUS SIGN}", "-").str.strip()
    return text[~text.str.lower().isin(MISSING | {str(word).strip().lower() for word in missing})]


def fitting_marks(text: pd.Series) -> list[str]:
    """Return the decimal marks under which all the cells are numbers."""
    return [mark for mark in ".," if text.str.fullmatch(_pattern(mark)).all()]


def is_number(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(_pattern(".")) | text.str.fullmatch(_pattern(","))


def usual_mark(columns: Iterable[pd.Series]) -> str | None:
    """Return the decimal mark of a file, if some of its columns show one and none shows the other."""
    shown = {marks[0] for text in columns if len(marks := fitting_marks(text)) == 1}
    return shown.pop() if len(shown) == 1 else None


def parse_numbers(
    text: pd.Series, name: Any, decimal: str | None, usual: str | None, separator: str | None
) -> pd.Series:
    """Parse a column of text, as integers if all its cells are written as such, and otherwise as floats.

    `decimal` is the mark that the user gave, and `usual` is the one that the file shows. The index of `text` holds
    the line numbers, for messages.
    """
    marks = fitting_marks(text)
    if decimal not in marks and (decimal or not marks):
        fits = {mark: text.str.fullmatch(_pattern(mark)) for mark in decimal or ".,"}
        mark = max(fits, key=lambda mark: fits[mark].sum())
        bad = text[~fits[mark]]
        words = f"a number with the decimal mark {mark!r}" if is_number(bad.iloc[:1]).all() else "a number"
        raise DataError(
            f"Line {bad.index[0]}, column {name!r}: {bad.iloc[0]!r:.60} is not {words} ({len(bad):,} in all). "
            f"Correct it; or, if it marks a missing value, pass missing={bad.iloc[0]!r:.60}."
        )
    if separator == ";" and usual == "." and text.str.contains(",").any():
        usual = None  # Semicolons go with decimal commas, so the evidence conflicts.
    only_fitting = marks[0] if len(marks) == 1 else None
    mark = decimal or only_fitting or usual or _likelier_mark(text, name, separator)
    digits = text.str.replace(f"[{_OTHER_MARK[mark]} '\u2019+]", "", regex=True).str.replace(",", ".")
    whole = digits.str.fullmatch(r"-?(?:[0-9]{1,18}|(?:[1-8][0-9]|9[01])[0-9]{17})").all()  # These fit in 64 bits.
    values = pd.Series(digits.to_numpy(object).astype(np.int64 if whole else float), text.index)
    huge = text[np.isinf(values)]
    if len(huge):
        raise DataError(f"Line {huge.index[0]}, column {name!r}: {huge.iloc[0]!r:.60} is too large. Correct it.")
    return values


def _likelier_mark(text: pd.Series, name: Any, separator: str | None) -> str:
    """Choose the decimal mark of a column that can be read with either, as 1,234 can, or raise an error."""
    marked = text.str.contains("[.,]")
    if not marked.any() or separator == ",":  # Commas between cells go with decimal points.
        return "."
    line, cell = text.index[marked][0], text[marked].iloc[0]
    if "." in cell and separator != ";" and not text[~marked].str.contains("[0-9]{3}").any():
        return "."
    raise DataError(
        f"Line {line}, column {name!r}: {cell!r} can be read two ways, as a decimal or as thousands. Say which mark "
        "is the decimal one: decimal='.' or decimal=','."
    )
