"""A live filter's checkpoint: the progress from before its window, and the entries in the window.

Loading takes those entries again, so the file holds one belief however long the window is.
"""

from __future__ import annotations

import functools
from typing import Any

import pandas as pd

from smc.errors import collected_warnings
from smc.io.checkpoints import Section
from smc.live.handling import Handling
from smc.live.machinery import ExclusiveUse
from smc.live.messages import Entry, Message, Restart
from smc.live.method import Method, Stored
from smc.live.progress import Progress, Rejections, Update
from smc.live.stepping import take
from smc.live.storing import read_cursor, read_message, stored_cursor, stored_message
from smc.live.window import Window
from smc.schedule.clock import DURATION, NUMBER, Time


def stored_window(method: Method, handling: Handling, window: Window) -> Stored:
    base = window.base
    header, arrays = method.stored(base.belief)
    needed = method.feed.needed_columns()
    entries: list[dict[str, Any]] = []
    for place, (entry, *_) in enumerate(window.steps):
        if isinstance(entry, Message):
            entries.append({"message": stored_message(entry, needed)})
        else:
            own_header, own_arrays = method.stored(entry.belief)
            entries.append({"reset": own_header})
            arrays |= {f"reset {place}/{name}": array for name, array in own_arrays.items()}
    header |= {
        "model": method.fingerprint,
        "handling": handling._asdict(),
        "cursor": stored_cursor(base.cursor, method.feed.rules),
        "ids": base.ids,
        "recent_moves": base.recent_moves,
        "zone": _name_of(window.latest.zone),
        "rejections": base.rejections._asdict(),
        "window": entries,
    }
    return header, arrays | {"log_likelihood": base.log_likelihood}


def read_handling(section: Section) -> Handling:
    if section.version == 1:
        return Handling()
    own = section.part(section.value("handling", dict))
    handling = Handling.of(None, own.value("lag", int, type(None)), own.value("gate", float, type(None)))
    if own.value("max_delay", list, type(None)) is None:
        return handling
    length, kind = own.values("max_delay", int, float, str, length=2)
    is_delay = kind in (NUMBER, DURATION) and not isinstance(length, str) and 0 <= length < float("inf")
    own.require(is_delay, "'max_delay' is no length of time")
    return handling._replace(max_delay=Time(length, kind))


def read_base(section: Section, method: Method) -> Progress:
    """Return the progress from before the window."""
    n_sensors = len(method.model.sensors)
    cursor = read_cursor(section, method.feed.rules)
    log_likelihood = float(section.array("log_likelihood", (), finite=False))
    section.require(log_likelihood == log_likelihood, "the log-likelihood is NaN")
    rejections, recent_moves, zone = Rejections(0, (0,) * n_sensors), cursor.latest[:1], None
    if section.version > 1:
        own = section.part(section.value("rejections", dict))
        streaks = own.values("streaks", int, length=n_sensors)
        rejections = Rejections(own.count("total"), streaks, own.count("n_losses"), own.value("warning", str))
        recent_moves = section.values("recent_moves", int, float)
        zone = section.value("zone", str, type(None))
        section.require(_name_of(zone) == zone, f"'zone' is {zone!r:.60}")
    ids = section.values("ids", str)
    return Progress(method.read(section), rejections, cursor, log_likelihood, ids, recent_moves, zone)


def replayed(section: Section, method: Method, handling: Handling, base: Progress) -> Window:
    """Return the window, by taking its entries again. Their warnings were given when they first came."""
    stored = section.values("window", dict) if section.version > 1 else ()
    entries = [_read_entry(section.part(item), place, method) for place, item in enumerate(stored)]
    if not entries:
        return Window(base)
    unmade = Window(base, tuple(Update(entry, base) for entry in entries))
    with ExclusiveUse(method, is_new=True), collected_warnings(quiet=True):
        return unmade.with_base(base, functools.partial(take, method, handling.gate))


def _name_of(zone: Any) -> str | None:
    """Return the name of a time zone, or None if it has none that pandas reads."""
    if zone is None:
        return None
    try:
        pd.Timestamp(0, tz=str(zone))
    except (KeyError, ValueError, OSError):
        return None
    return str(zone)


def _read_entry(section: Section, place: int, method: Method) -> Entry:
    if "reset" in section:
        return Restart(method.read(section.part(section.value("reset", dict), f"reset {place}/")))
    message = read_message(section.part(section.value("message", dict)))
    section.require(len(message.records) == 1 or method.feed.rules.has_grouped_sensor, "a message has several rows")
    return message
