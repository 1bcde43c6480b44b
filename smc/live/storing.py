"""Writes a cursor into a checkpoint's header, and reads it back from a checkpoint of any format."""

from __future__ import annotations

from typing import Any

import numpy as np

from smc.schedule.clock import NUMBER, read_t0
from smc.schedule.cursor import Cursor, Knots
from smc.schedule.rules import Rules


def stored_cursor(cursor: Cursor, rules: Rules) -> dict[str, Any]:
    """Return a cursor as values for JSON. A covariate's name may be of any type, so its sorted place is stored."""
    names = sorted(rules.covariates, key=str)
    knots = [_stored_knots(name, cursor.knots[name]) if name in cursor.knots else None for name in names]
    return cursor._asdict() | {"knots": knots, "borrowed": [names.index(name) for name in cursor.borrowed]}


def read_cursor(header: dict[str, Any], rules: Rules) -> Cursor:
    if header["format"] == 1:
        return _from_format_1(header["position"], rules)
    stored = header["cursor"]
    names = sorted(rules.covariates, key=str)
    fields: Any = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
    knots = {
        name: Knots(np.array(own["ticks"], object), np.array(own["values"], own["dtype"]))
        for name, own in zip(names, stored["knots"], strict=True)
        if own is not None
    }
    return Cursor(**fields)._replace(knots=knots, borrowed=tuple(names[place] for place in stored["borrowed"]))


def _stored_knots(name: Any, knots: Knots) -> dict[str, Any]:
    values = [value.item() if isinstance(value, np.generic) else value for value in knots.values]
    for value in values:
        if type(value) not in (bool, int, float, str):
            raise ValueError(
                f"The held covariate {name!r} is a {type(value).__name__}, but a checkpoint holds only numbers or text."
            )
    return {"ticks": knots.ticks.tolist(), "values": values, "dtype": knots.values.dtype.name}


def _from_format_1(position: dict[str, Any] | None, rules: Rules) -> Cursor:
    """Return the cursor of a checkpoint of format 1.

    That format has the latest time of the transition's source and of each sensor's, or None if it has had no row.
    It counts numeric times from the first row, and `lead` is how long before that the model starts.
    """
    if position is None:
        return Cursor()
    origin, latest, heard = position["origin"], position["latest"], position["heard"]
    if position["lead"]:
        origin = read_t0(rules.t0, NUMBER)
    just_weighed = [
        name for sensor, time in zip(rules.sensors, heard[1:], strict=True) if time == latest for name in sensor.columns
    ]
    return Cursor(
        kind=position["kind"],
        origin=origin,
        latest=(latest, *(origin if time is None else time for time in heard)),
        counts=(position["n_rows"], *(int(time is not None) for time in heard)),  # only a count of none matters
        n_moves=position["n_moves"],
        due=tuple(position["due"]),
        weighed_apart=tuple(map(rules.columns.index, just_weighed)),
    )
