"""Notices a misspelt column in a live feed, where one that is left out would pass for another source's."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Hashable
from typing import Any

from smc.errors import DataError, suggest
from smc.schedule.records import Record
from smc.schedule.rules import Rules

_NEAR = 0.8
_MOST_NAMES = 10_000


class Spelling:
    """A check of column names. Each is compared with the model's once, so unread fields cost next to nothing."""

    def __init__(self, rules: Rules) -> None:
        self._known = rules.known_columns
        self._harmless = set(self._known)
        own = [] if rules.dependencies.divisible else [rules.move_columns]
        self._sources = [*own, *(sensor.columns for sensor in rules.sensors), *([name] for name in rules.covariates)]

    def check(self, record: Record, time: Any) -> None:
        if record and self._known.keys().isdisjoint(record.keys()):
            advice = suggest(next(iter(record)), self._known)
            raise DataError(f"Row {time} has {list(record)}, and none of the model's columns. {advice}")
        if self._harmless.issuperset(record):
            return
        if len(self._harmless) > _MOST_NAMES:
            self._harmless = set(self._known)
        for name in [name for name in record if name not in self._harmless]:
            self._check_name(name, record, time)

    def _check_name(self, name: Hashable, record: Record, time: Any) -> None:
        """Refuse a name that resembles a missing column of the model.

        Unless another column of that source is in the row, the two may differ only in case and surrounding spaces.
        """
        alike = [(source, column) for source in self._sources for column in source if _likeness(name, column) >= _NEAR]
        if not alike:
            self._harmless.add(name)
        for source, column in alike:
            if column not in record and (_likeness(name, column) == 1 or any(other in record for other in source)):
                raise DataError(
                    f"Row {time} has {name!r}, and lacks the model's column {column!r}. Rename it; or give "
                    f"{column!r} as NaN, if that cell is empty."
                )


@functools.lru_cache(maxsize=_MOST_NAMES)
def _likeness(name: Hashable, column: Hashable) -> float:
    return difflib.SequenceMatcher(None, str(name).strip().lower(), str(column).strip().lower()).ratio()
