"""Tells a row of units under the header, and words at the foot of a table, from rows of data."""

from __future__ import annotations

import re

import pandas as pd

from smc.errors import warn
from smc.reading.numbers import as_text, is_number

_FIGURE, _PHRASE = re.compile(r"[-+.]?\d"), re.compile(r"[^\W\d]{3}.* .*[^\W\d]{3}|[^\W\d]{4}")


def without_notes(table: pd.DataFrame, key: int, wanted: list[int], is_time: bool) -> pd.DataFrame:
    """`key` is the column of the times, or else the first. Only a column that mostly holds figures can tell."""
    sample = as_text(table[key][len(table) // 4 :][:50])
    if len(table) < 2 or not sample.str.contains(r"\d").mean() >= 0.5:
        return table

    def is_note(row: pd.Series) -> bool:
        cells, label = as_text(row), row[key]
        if not isinstance(label, str) or not len(cells):
            return False
        rest = cells.drop(key, errors="ignore")
        if not is_number(rest[rest.index.isin(wanted)] if wanted else rest).any():
            if key in wanted or not is_time:  # it may be a bad reading, unless it is a sentence
                return bool(" " in label.strip() and _PHRASE.search(label) and not len(rest))
            return not _FIGURE.match(label.strip()) or bool(not len(rest) and _PHRASE.search(label))
        if key not in cells or key in wanted or any(map(str.isdigit, label)):
            return False
        warn(f"Line {row.name}, which begins {label!r:.40}, was taken for a note and not for data.")
        return True

    stop = len(table)
    while stop > 1 and is_note(table.iloc[stop - 1].astype(object)):
        stop -= 1
    return table.iloc[int(stop > 1 and is_note(table.iloc[0].astype(object))) : stop]
