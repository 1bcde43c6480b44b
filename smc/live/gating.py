"""The validation gate: a reading that is too surprising counts as missing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from smc.errors import ModelError
from smc.live.messages import Message
from smc.live.method import Method
from smc.live.progress import Progress, Rejections
from smc.schedule.records import Record, is_empty

LONG_STREAK = 5
NO_DISTRIBUTION = "a reading is judged by its sensor's distribution method, and {} has only log_likelihood"


def least_surprise(method: Method, progress: Progress, message: Message) -> float:
    """Return the least surprise of any reading in a message, or 1 if it has none."""
    method.feed.read(progress.cursor, message)  # It refuses what an update would.
    found = [surprise for record in message.records for _, surprise in _surprises(method, progress, message, record)]
    for sensor in () if found else method.model.sensors:
        if any(not is_empty(record.get(name)) for record in message.records for name in sensor.columns):
            raise ModelError(f"The row has no surprise, since {NO_DISTRIBUTION.format(sensor.name)}.")
    return min(found, default=1.0)


def screen(method: Method, progress: Progress, message: Message, gate: float) -> tuple[Sequence[Record], Rejections]:
    """Return a message's rows without the readings that fail the gate, and the count of rejections after them."""
    total, old_streaks, n_losses, warning = progress.rejections
    streaks = list(old_streaks)
    records = []
    for record in message.records:
        kept = dict(record)
        for place, surprise in _surprises(method, progress, message, record):
            if surprise >= 1 - gate:
                streaks[place] = 0
                continue
            sensor = method.model.sensors[place]
            kept |= {name: math.nan for name in sensor.columns if name in record}
            total += 1
            streaks[place] += 1
            if streaks[place] == LONG_STREAK:
                n_losses += 1
                warning = (
                    f"By row {message.time}, the gate has rejected {LONG_STREAK} readings of {sensor.name} in a row. "
                    "Either that sensor has failed, or the filter has lost the track. To start it again, call reset."
                )
        records.append(kept)
    return records, Rejections(total, tuple(streaks), n_losses, warning)


def _surprises(method: Method, progress: Progress, message: Message, record: Record) -> Iterator[tuple[int, float]]:
    """Yield the place and the surprise of each sensor that has readings in a row. Each is judged without the others."""
    model = method.model
    for place, sensor in enumerate(model.sensors):
        if not sensor.has_distribution or all(is_empty(record.get(name)) for name in sensor.columns):
            continue
        alone = dict(record)
        for other in model.sensors:
            for name in other.columns if other is not sensor else ():
                if other.is_grouped:  # An empty scan would be evidence.
                    alone.pop(name, None)
                elif name in alone:
                    alone[name] = math.nan
        scheduled = method.feed.read(progress.cursor, Message((alone,), message.time, message.now))
        yield place, method.surprise(progress.belief, scheduled)
