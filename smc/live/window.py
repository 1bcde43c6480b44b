"""The latest entries of a live filter, which a late row makes it take again, and over which it smooths."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any, NamedTuple

from smc.errors import DataError
from smc.live.handling import Handling
from smc.live.messages import Entry, Message, Restart, Table, time_of
from smc.live.progress import Progress, Update
from smc.schedule.clock import Time
from smc.schedule.rules import Rules


class Window(NamedTuple):
    """Some steps in the order of time, and the progress from before them. It is immutable."""

    base: Progress
    steps: tuple[Update, ...] = ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Window:
        return self

    @property
    def latest(self) -> Progress:
        return self.steps[-1].progress if self.steps else self.base

    def before(self, place: int) -> Progress:
        return self.steps[place - 1].progress if place else self.base

    def has_seen(self, entry: Message | Table) -> bool:
        """Return whether a message's id has come before, at the same time."""
        if not isinstance(entry, Message) or not entry.ids or entry.now.kind != self.latest.cursor.kind:
            return False
        progress = self.before(self._after(entry.now.tick))
        return progress.tick == entry.now.tick and entry.ids[0] in progress.ids

    def place_of(self, entry: Entry, handling: Handling, rules: Rules) -> int:
        """Return how many of the steps come before an entry. Raises `DataError` if it is too late."""
        steps, latest = self.steps, self.latest
        if not isinstance(entry, Message) or entry.now.kind != latest.cursor.kind or entry.now.tick > latest.tick:
            return len(steps)
        tick, kind = entry.now
        if tick < handling.earliest(Time(latest.tick, kind), rules):
            limit = "and the filter has no max_delay" if handling.max_delay is None else "by more than max_delay"
            raise DataError(
                f"Time goes backwards at row {entry.time}, which follows {time_of(latest.tick, kind)}. It is late, "
                f"{limit}. Drop it, or give the filter a max_delay that allows for it. If it is that later time "
                "which is wrong, go back to a copy or a checkpoint from before it."
            )
        return len(steps) if handling.max_delay is None else self._among_equals(entry, rules)

    def with_entry(
        self, entry: Entry, handling: Handling, rules: Rules, take: Callable[[Progress, Entry], Update]
    ) -> Window:
        """Rewind to an entry's place, take it and then the later ones again, and drop what is no longer needed."""
        place = self.place_of(entry, handling, rules)
        if handling.max_delay is None and handling.lag is None:
            return Window(take(self.base, entry).progress)
        if isinstance(entry, Message):
            entry = entry.detached()
        return self._replayed(place, [entry], take)._trimmed(handling, rules)

    def with_base(self, base: Progress, take: Callable[[Progress, Entry], Update]) -> Window:
        """Take all the entries again, from another start. A look-up table comes so, as it holds for all of them."""
        return Window(base, self.steps)._replayed(0, [], take)

    def last_messages(self, n_rows: int) -> list[tuple[Progress, Update]]:
        """Return the messages of the latest rows, each with the progress before it. None is older than a reset."""
        found: list[tuple[Progress, Update]] = []
        for place in reversed(range(len(self.steps))):
            step = self.steps[place]
            if isinstance(step.entry, Restart) or n_rows <= 0:
                break
            if isinstance(step.entry, Message):
                found.append((self.before(place), step))
                n_rows -= len(step.taken)
        return found[::-1]

    def _replayed(self, place: int, new: list[Entry], take: Callable[[Progress, Entry], Update]) -> Window:
        progress, replayed = self.before(place), []
        for entry in [*new, *(step.entry for step in self.steps[place:])]:
            replayed.append(take(progress, entry))
            progress = replayed[-1].progress
        return Window(self.base, self.steps[:place] + tuple(replayed))

    def _after(self, tick: float) -> int:
        return bisect.bisect_right(self.steps, tick, key=lambda step: step.progress.tick)

    def _among_equals(self, message: Message, rules: Rules) -> int:
        """Place a message after those of its time, unless it brings a control that their readings should have seen."""
        place = self._after(message.now.tick)
        own_moves = [] if rules.dependencies.divisible else rules.move_columns
        controls = [name for name in (*own_moves, *self.before(place).cursor.borrowed) if name in message.records[0]]
        while controls and place:
            other = self.steps[place - 1].entry
            if not isinstance(other, Message) or other.now != message.now or controls[0] in other.records[0]:
                break
            place -= 1
        return place

    def _trimmed(self, handling: Handling, rules: Rules) -> Window:
        latest = self.latest
        if latest.cursor.kind is None or not latest.cursor.n_rows:
            return self
        earliest = handling.earliest(Time(latest.tick, latest.cursor.kind), rules)
        most_rows = latest.cursor.n_rows - (0 if handling.lag is None else handling.lag + 1)
        n_dropped = 0
        for step in self.steps:
            may_be_replayed = handling.max_delay is not None and step.progress.tick >= earliest
            if may_be_replayed or step.progress.cursor.n_rows > most_rows:
                break
            n_dropped += 1
        return Window(self.before(n_dropped), self.steps[n_dropped:])
