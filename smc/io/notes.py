"""The detection of rows that are not data: units under the header, and words at the foot of a table."""

from __future__ import annotations

import re

import pandas as pd

from smc.errors import warn
from smc.io.headers import MOST_FURTHER_LINES
from smc.io.numbers import as_text, is_number

_FIGURE = re.compile(r"[-+.]?\d")
_PHRASE = re.compile(r"[^\W\d]{3}.* .*[^\W\d]{3}|[^\W\d]{4}")
_TOTAL = re.compile(r"\W*(grand |sub-? ?)?(totals?|totale|totaal|sum|summe|gesamt|mean|average)\W*", re.IGNORECASE)


def warn_of_note(line: int, words: str) -> None:
    """Warn that a line was skipped, though it might hold a reading."""
    warn(f"Line {line}, which begins {words!r:.40}, was taken for a note and not for data.")


def without_notes(table: pd.DataFrame, key: int, wanted: list[int], is_time: bool) -> pd.DataFrame:
    """Return the table without any notes in its first few rows or its last ones.

    A note is recognised by its cell in the column `key`, which holds the times if `is_time`, and is otherwise the
    first. Nothing is dropped unless that column mostly holds figures. `wanted` lists the columns of readings.
    """
    sample = as_text(table[key][max(len(table) // 4, min(len(table) // 2, MOST_FURTHER_LINES)) :][:50])
    if len(table) < 2 or not sample.str.contains(r"\d").mean() >= 0.5:
        return table
    usual_pattern = sample[sample.str.contains(r"\d")].map(_pattern_of).mode()[0]

    def is_note(row: pd.Series) -> bool:
        cells = as_text(row)
        label = row[key]
        if not len(cells):
            return is_time
        if not isinstance(label, str) or _pattern_of(label) == usual_pattern:
            return False
        rest = cells.drop(key, errors="ignore")
        if not is_number(rest[rest.index.isin(wanted)] if wanted else rest).any():
            if is_time and key not in wanted:
                return not _FIGURE.match(label.strip()) or bool(not len(rest) and _PHRASE.search(label))
            if len(rest) or " " not in label.strip() or not _PHRASE.search(label):
                return False  # This is a bad reading, which is reported later.
            if key not in wanted:
                return True
        elif key not in cells or key in wanted or any(map(str.isdigit, label)):
            return False
        warn_of_note(row.name, label)
        return True

    stop = len(table)
    while stop > 1 and is_note(table.iloc[stop - 1].astype(object)):
        stop -= 1
    start = 0
    while start < min(stop - 1, MOST_FURTHER_LINES) and is_note(table.iloc[start].astype(object)):
        start += 1
    return table.iloc[start:stop]


def warn_of_totals(table: pd.DataFrame) -> None:
    """Warn of a row that is labelled as a total. It is kept, since without times it could just as well be data."""
    labels = as_text(table[0])
    if len(labels) > 2 and len(totals := labels[labels.str.fullmatch(_TOTAL)]) == 1:
        line, label = next(totals.items())
        warn(f"Line {line}, which begins {label!r}, was taken for data. If it is not, put a # before it.")


def _pattern_of(label: str) -> str:
    """Return a label's pattern of words and numbers, which is the same for "5 May 2020" and "13 June 2021"."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", label.strip()))
