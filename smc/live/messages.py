"""Reads what a user passes to a live filter into the entries that it takes one by one."""

from __future__ import annotations

import copy
import hashlib
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError, warn
from smc.schedule.clock import DURATION, LOCAL_DATE, NUMBER, Time, parse_date, read_time
from smc.schedule.cursor import Cursor
from smc.schedule.records import Record
from smc.schedule.rules import EVERY_ROW, Rules


class Message(NamedTuple):
    """One row, or all the returns of one scan.

    `time` is as the user gave it, and `now` as `read_time` reads it. It `is_counted` if the user gave none. `ids` holds
    the digest of its id, if it has one.
    """

    records: Sequence[Record]
    time: Any
    now: Time
    is_counted: bool = False
    ids: tuple[str, ...] = ()

    def detached(self) -> Message:
        """Return a copy that does not change when the user fills the same mapping or array with the next row."""
        mutable = np.ndarray, list, dict
        records = [
            {name: copy.deepcopy(cell) if isinstance(cell, mutable) else cell for name, cell in record.items()}
            for record in self.records
        ]
        return Message(records, *self[1:])


class Table(NamedTuple):
    """The rows of a look-up table of linear covariates."""

    knots: Sequence[Message]


class Restart(NamedTuple):
    """A reset, with the belief from which the filter goes on."""

    belief: Any


Entry = Message | Restart


def entries_of(row: Any, time: Any, id: Hashable, rules: Rules, cursor: Cursor) -> Sequence[Message | Table]:
    """Return the entries of an update, in turn. Each carries the id."""
    is_absent = id is None or pd.isna(id) is True  # as in a frame's empty cell
    ids = () if is_absent else (hashlib.sha256(str(id).encode()).hexdigest()[:16],)
    if type(row) is dict and time is not None:  # the commonest case, made quick
        time = parse_date(time)
        messages = [Message((row,), time, read_time(time), False, ids)]
    elif time is None and isinstance(row, pd.DataFrame) and not len(row):
        return []
    else:
        is_counted = time is None and not (isinstance(row, pd.DataFrame) and row.index.name is not None)
        records, times = _records_and_times(row, time, rules, cursor)
        rows = zip(records, map(parse_date, times), strict=True)
        messages = _by_scan(
            [Message((record,), when, read_time(when), is_counted, ids) for record, when in rows], rules
        )
    return [Table(messages)] if rules.covariates and rules.is_table(messages[0].records[0]) else messages


def time_of(tick: Any, kind: str | None) -> Any:
    """Return a tick as a number, a duration or a date. A date with a zone is in UTC."""
    if kind == NUMBER:
        return tick
    ticks, unit = (tick, "ns") if tick % 1000 and abs(tick) < 2**63 else (tick // 1000, "us")
    if kind == DURATION:
        return pd.Timedelta(np.timedelta64(int(ticks), unit))  # type: ignore[call-overload]
    return pd.Timestamp(np.datetime64(int(ticks), unit), tz=None if kind == LOCAL_DATE else "UTC")  # type: ignore[call-overload]


def _records_and_times(row: Any, time: Any, rules: Rules, cursor: Cursor) -> tuple[list[Record], list[Any]]:
    if isinstance(row, pd.DataFrame | pd.Series):
        names = row.columns if isinstance(row, pd.DataFrame) else row.index
        if not names.is_unique:
            raise DataError(f"The row has two columns named {names[names.duplicated()][0]!r}. Keep one.")
    if isinstance(row, pd.DataFrame) and len(row):
        if time is None and row.index.nlevels > 1:
            raise DataError(
                f"The index has {row.index.nlevels} levels. Keep only the time as the index, or pass time=."
            )
        if time is None and row.index.name is None and row.index.equals(pd.RangeIndex(len(row))):
            raise DataError("The frame has a default index, so its time is not known. Pass time=, or name its index.")
        return row.to_dict("records"), list(row.index.array) if time is None else [time] * len(row)
    if not isinstance(row, pd.DataFrame | pd.Series | Mapping):
        raise DataError(f"A row is a mapping, a Series or a frame, such as {{{rules.columns[0]!r}: {row!r:.40}}}.")
    time = row.name if time is None and isinstance(row, pd.Series) else time
    record = _empty_scan(row, rules) if isinstance(row, pd.DataFrame) else dict(row.items())
    return [record], [_next_time(rules, cursor) if time is None else time]


def _empty_scan(frame: pd.DataFrame, rules: Rules) -> Record:
    """Return the row of a frame that has none. One that is made from an empty list has no columns either."""
    if len(frame.columns) or not rules.has_grouped_sensor:
        return dict.fromkeys(frame)
    if len(rules.sensors) == 1:
        return dict.fromkeys(rules.columns)
    warn(
        "An empty frame with no columns only predicts. If it is a scan that saw nothing, give it its sensor's columns."
    )
    return {}


def _by_scan(messages: list[Message], rules: Rules) -> list[Message]:
    """Join the rows of each time, if they hold the returns of a grouped sensor."""
    record = messages[0].records[0]
    if rules.by_row or not any(name in record for sensor in rules.sensors if sensor.grouped for name in sensor.columns):
        return messages
    scans = (list(scan) for _, scan in itertools.groupby(messages, key=lambda message: message.now))
    return [scan[0]._replace(records=[message.records[0] for message in scan]) for scan in scans]


def _next_time(rules: Rules, cursor: Cursor) -> Any:
    t0 = None if rules.by_row else rules.t0
    if cursor.kind not in (None, NUMBER) or (t0 is not None and read_time(t0).kind != NUMBER):
        raise DataError("The row has no time. Pass time=.")
    if cursor.n_rows:
        return cursor.latest[EVERY_ROW] + 1
    return 0 if t0 is None else t0 + 1
