"""Tells a row of units under the header, and words at the foot of a table, from rows of data."""

from __future__ import annotations

import re
from typing import Any

import pandas as pd

from smc.errors import warn
from smc.io.numbers import as_text, is_number

_FIGURE, _PHRASE = re.compile(r"[-+.]?\d"), re.compile(r"[^\W\d]{3}.* .*[^\W\d]{3}|[^\W\d]{4}")
_TOTAL = re.compile(r"\W*(grand |sub-? ?)?(totals?|totale|totaal|sum|summe|gesamt|mean|average)\W*", re.IGNORECASE)


def taken_for_a_note(line: Any, words: str) -> None:
    """For a line that is passed over, though it might hold a reading."""
    warn(f"Line {line}, which begins {words!r:.40}, was taken for a note and not for data.")


def without_notes(table: pd.DataFrame, key: int, wanted: list[int], is_time: bool) -> pd.DataFrame:
    """`key` is the column of the times, or else the first. Only a column that mostly holds figures can tell."""
    sample = as_text(table[key][len(table) // 4 :][:50])
    if len(table) < 2 or not sample.str.contains(r"\d").mean() >= 0.5:
        return table
    usual = sample[sample.str.contains(r"\d")].map(_shape).mode()[0]

    def is_note(row: pd.Series) -> bool:
        cells, label = as_text(row), row[key]
        if not len(cells):
            return is_time
        if not isinstance(label, str) or _shape(label) == usual:
            return False
        rest = cells.drop(key, errors="ignore")
        if not is_number(rest[rest.index.isin(wanted)] if wanted else rest).any():
            if is_time and key not in wanted:
                return not _FIGURE.match(label.strip()) or bool(not len(rest) and _PHRASE.search(label))
            if len(rest) or " " not in label.strip() or not _PHRASE.search(label):
                return False  # a bad reading, which is named later
            if key not in wanted:
                return True
        elif key not in cells or key in wanted or any(map(str.isdigit, label)):
            return False
        taken_for_a_note(row.name, label)
        return True

    stop = len(table)
    while stop > 1 and is_note(table.iloc[stop - 1].astype(object)):
        stop -= 1
    return table.iloc[int(stop > 1 and is_note(table.iloc[0].astype(object))) : stop]


def review_totals(table: pd.DataFrame) -> None:
    """Among labels, and with no time to tell by, a row of totals may as well be data. So it is kept."""
    labels = as_text(table[0])
    if len(labels) > 2 and len(totals := labels[labels.str.fullmatch(_TOTAL)]) == 1:
        line, label = next(totals.items())
        warn(f"Line {line}, which begins {label!r}, was taken for data. If it is not, put a # before it.")


def _shape(label: str) -> str:
    """The same for "5 May 2020" and "13 June 2021"."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", label.strip()))
