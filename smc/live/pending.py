"""The empty rows that a guided live filter has taken since its last reading, and may yet draw again."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from smc.engine.cloud import Snapshot
from smc.live.storing import read_cursor, stored_cursor
from smc.schedule.clock import Time
from smc.schedule.cursor import Cursor
from smc.schedule.records import RecordRows, column_of
from smc.schedule.rules import Rules

_ARRAYS = Snapshot._fields[:-1]
_PLAIN = (bool, int, float, str, type(None))


class Pending(NamedTuple):
    """The rows of an open gap; and the cursor, the cloud and the state of its generator from before them."""

    cursor: Cursor
    cloud: Snapshot
    generator_state: Any
    pieces: tuple[RecordRows, ...] = ()

    @property
    def n_rows(self) -> int:
        return sum(map(len, self.pieces))

    def stored(self, rules: Rules) -> tuple[dict[str, Any] | None, dict[str, np.ndarray]]:
        """Return values for JSON, and arrays. There are none if some name or cell is neither a number nor text."""
        records = [
            [[list(map(_plain, item)) for item in record.items()] for record in piece.records] for piece in self.pieces
        ]
        if not all(type(value) in _PLAIN for piece in records for record in piece for item in record for value in item):
            return None, {}
        times = [(piece.times.ticks[0], piece.times.kind, str(piece.time), _precision(piece)) for piece in self.pieces]
        header = {
            "cursor": stored_cursor(self.cursor, rules),
            "generator": self.generator_state,
            "records": records,
            "times": times,
        }
        return header, {f"pending_{name}": getattr(self.cloud, name) for name in _ARRAYS}

    @classmethod
    def read(cls, header: dict[str, Any], arrays: dict[str, np.ndarray], rules: Rules) -> Pending | None:
        """Return what a checkpoint holds of an open gap, if anything."""
        if (stored := header.get("pending")) is None:
            return None
        pieces = []
        for records, (tick, kind, label, precision) in zip(stored["records"], stored["times"], strict=True):
            piece = RecordRows([dict(record) for record in records], label, Time(tick, kind), rules)
            piece.times = piece.times._replace(precision=precision and np.dtype(precision))
            pieces.append(piece)
        cursor = read_cursor(header | stored, rules)
        cloud = Snapshot._make([*(arrays[f"pending_{name}"] for name in _ARRAYS), cursor.n_rows])
        return cls(cursor, cloud, stored["generator"], tuple(pieces))


def _plain(value: Any) -> Any:
    if column_of([value]).missing[0]:
        return None
    return value.item() if isinstance(value, np.bool_ | np.number | np.str_) else value


def _precision(rows: RecordRows) -> str | None:
    return None if rows.times.precision is None else rows.times.precision.name
