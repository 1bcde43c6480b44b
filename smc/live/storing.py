"""Writes cursors, rows and types into a checkpoint's header, and reads them back, checked, from any format."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from smc.io.checkpoints import Section
from smc.live.messages import Message, time_of
from smc.schedule.clock import DURATION, LOCAL_DATE, NUMBER, ZONED_DATE, Time, read_t0
from smc.schedule.cursor import Cursor, Knots
from smc.schedule.records import is_empty
from smc.schedule.rules import FIRST_SENSOR, Rules
from smc.ssm.layout import Layout

_KINDS = NUMBER, DURATION, LOCAL_DATE, ZONED_DATE
_PLAIN = bool, int, float, str, type(None)
_STATE_TYPES = "bool", "int64", "float64"
_NARROW_FLOATS = "float16", "float32"  # The rounding of such times decides the count of sub-steps.
_LAST_DATE = 2**62 * 1000


class NotStorableError(ValueError):
    """A cell that later rows will need is neither a number nor text."""


def stored_dtypes(dtypes: dict[str, np.dtype]) -> dict[str, str]:
    return {name: dtype.name for name, dtype in dtypes.items()}


def read_dtypes(section: Section, layout: Layout) -> dict[str, np.dtype]:
    names = section.value("dtypes", dict)
    are_types = names.keys() == layout.shapes.keys() and all(name in _STATE_TYPES for name in names.values())
    section.require(are_types, f"'dtypes' is {names!r:.60}")
    return {name: np.dtype(names[name]) for name in layout.shapes}


def stored_message(message: Message, needed: Collection[Hashable]) -> dict[str, Any]:
    """Return a message as values for JSON. Any other cells are left out, unless their columns are `needed`."""
    records = []
    for record in message.records:
        cells = [[_plain(name), _plain(cell)] for name, cell in record.items()]
        records.append([pair for pair in cells if all(type(item) in _PLAIN for item in pair)])
        for name, cell in cells:
            if (type(name) not in _PLAIN or type(cell) not in _PLAIN) and name in needed:
                raise NotStorableError(
                    f"Column {name!r} holds a {type(cell).__name__} in row {message.time}, but a checkpoint holds only "
                    "numbers and text, under names that are numbers or text."
                )
    precision = str(getattr(message.time, "dtype", ""))
    return {
        "records": records,
        "precision": precision,
        "is_counted": message.is_counted,
        "ids": message.ids,
    } | message.now._asdict()


def read_message(section: Section) -> Message:
    records = section.values("records", list)
    pairs = [pair for record in records for pair in record]
    are_cells = all(
        type(pair) is list and len(pair) == 2 and all(type(item) in _PLAIN for item in pair) for pair in pairs
    )
    section.require(records and are_cells, "a row is not a list of cells")
    kind = _read_kind(section)
    now = Time(section.value("tick", *_tick_types(kind)), kind or "")
    section.require(kind and abs(now.tick) < (math.inf if kind == NUMBER else _LAST_DATE), "a row has no time")
    time = time_of(*now)
    if (precision := section.value("precision", str)) in _NARROW_FLOATS:
        time = np.dtype(precision).type(time)
    ids = section.values("ids", str)
    return Message([dict(record) for record in records], time, now, section.value("is_counted", bool), ids)


def stored_cursor(cursor: Cursor, rules: Rules) -> dict[str, Any]:
    """Return a cursor as values for JSON. A covariate's name may be of any type, so its sorted place is stored."""
    names = sorted(rules.covariates, key=str)
    knots = [_stored_knots(name, cursor.knots[name]) if name in cursor.knots else None for name in names]
    return cursor._asdict() | {"knots": knots, "borrowed": [names.index(name) for name in cursor.borrowed]}


def read_cursor(holder: Section, rules: Rules) -> Cursor:
    """Return the cursor that is an item of some section."""
    if holder.version == 1:
        position = holder.value("position", dict, type(None))
        return Cursor() if position is None else _checked(holder, _from_format_1(holder.part(position), rules), rules)
    section, names = holder.part(holder.value("cursor", dict)), sorted(rules.covariates, key=str)
    kind = _read_kind(section)
    stored_knots = zip(names, section.values("knots", dict, type(None), length=len(names)), strict=True)
    borrowed = section.values("borrowed", int)
    section.require(set(borrowed) <= set(range(len(names))), "'borrowed' is out of range")
    cursor = Cursor(
        kind=kind,
        origin=section.value("origin", *_tick_types(kind)),
        latest=section.values("latest", *_tick_types(kind)),
        counts=section.values("counts", int),
        n_moves=section.count("n_moves"),
        due=section.values("due", str),
        knots={name: _read_knots(section.part(own)) for name, own in stored_knots if own is not None},
        weighed_apart=section.values("weighed_apart", int),
        borrowed=tuple(names[place] for place in borrowed),
    )
    return _checked(section, cursor, rules)


def _checked(section: Section, cursor: Cursor, rules: Rules) -> Cursor:
    lengths = len(cursor.latest), len(cursor.counts)
    is_unused = lengths == (0, 1) and cursor.counts == (0,)
    has_clocks = lengths == (FIRST_SENSOR + len(rules.sensors),) * 2 and cursor.kind is not None
    section.require(is_unused or has_clocks, "the cursor does not have the model's clocks")
    are_counts = is_unused or (0 < cursor.n_rows < 2**62 and all(0 <= n <= cursor.n_rows for n in cursor.counts))
    section.require(are_counts, "the cursor's counts are out of range")
    are_times = all(-math.inf < cursor.origin <= tick <= cursor.latest[0] < math.inf for tick in cursor.latest)
    section.require(are_times, "the cursor's times are out of order")
    are_known = set(cursor.due) <= set(rules.accumulators) and set(cursor.weighed_apart) <= set(
        range(len(rules.columns))
    )
    section.require(are_known, "the cursor names what the model lacks")
    return cursor


def _read_kind(section: Section) -> str | None:
    kind = section.value("kind", str, type(None))
    section.require(kind is None or kind in _KINDS, f"'kind' is {kind!r:.60}")
    return kind


def _tick_types(kind: str | None) -> tuple[type, ...]:
    return (int, float) if kind == NUMBER else (int,)


def _plain(value: Any) -> Any:
    if is_empty(value):
        return None
    return value.item() if isinstance(value, np.bool_ | np.number | np.str_) else value


def _stored_knots(name: Any, knots: Knots) -> dict[str, Any]:
    values = [value.item() if isinstance(value, np.generic) else value for value in knots.values]
    for value in values:
        if type(value) not in (bool, int, float, str):
            raise NotStorableError(
                f"The held covariate {name!r} is a {type(value).__name__}, but a checkpoint holds only numbers or text."
            )
    return {"ticks": knots.ticks.tolist(), "values": values, "dtype": knots.values.dtype.name}


def _read_knots(section: Section) -> Knots:
    ticks, dtype = section.values("ticks", int, float), section.value("dtype", str)
    section.require(
        dtype in (*_STATE_TYPES, "object") and list(ticks) == sorted(ticks), "a covariate's knots are unsound"
    )
    values = section.values("values", bool, int, float, *[str] * (dtype == "object"), length=len(ticks))
    return Knots(np.array(ticks, object), np.array(values, dtype))


def _from_format_1(position: Section, rules: Rules) -> Cursor:
    """Return the cursor of a checkpoint of format 1.

    That format has the latest time of the transition's source and of each sensor's, or None if it has had no row.
    It counts numeric times from the first row, and `lead` is how long before that the model starts.
    """
    origin, latest = position.value("origin", int, float), position.value("latest", int, float)
    heard = position.values("heard", int, float, type(None), length=1 + len(rules.sensors))
    if position.value("lead", int, float):
        origin = read_t0(rules.t0, NUMBER)
        position.require(origin is not None, "it starts before its first row, and the model has no t0")
    just_weighed = [
        name for sensor, time in zip(rules.sensors, heard[1:], strict=True) if time == latest for name in sensor.columns
    ]
    return Cursor(
        kind=_read_kind(position),
        origin=origin,
        latest=(latest, *(origin if time is None else time for time in heard)),
        counts=(position.count("n_rows"), *(int(time is not None) for time in heard)),  # only a count of none matters
        n_moves=position.count("n_moves"),
        due=position.values("due", str),
        weighed_apart=tuple(map(rules.columns.index, just_weighed)),
    )
