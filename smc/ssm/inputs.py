"""What one call of a part may read, apart from the states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from smc.schedule.steps import PEER, Key, Steps
from smc.tracing.graph import PARAMETER

Read = Callable[[Key], Any]
Tabulate = Callable[[Callable[..., Any], int | None], Any]  # takes a function of the step, and the place of a peer


class Inputs:
    """Real values at one step, or symbols that stand for many steps.

    Attributes
    ----------
    steps : Steps or None
        None for the made-up values of a dry run that comes before any schedule.
    member : int or None
        The index of the step among `steps`, or None for symbols.
    read : function of a key
    tabulate : function or None
        How ``step.evaluate`` is answered on symbols.
    is_repeated : bool
        Whether the algorithm calls the model more than once for this step, or out of order.
    place : int or None
        Which peer of a part these inputs belong to, if they are a peer's.
    reads : set
        The states and keys that components have read with these inputs.
    checked : set
        The components whose first call with these inputs has passed its checks.
    """

    __slots__ = ("_peers", "checked", "is_repeated", "member", "place", "read", "reads", "steps", "tabulate")

    def __init__(
        self,
        steps: Steps | None,
        member: int | None,
        read: Read,
        tabulate: Tabulate | None = None,
        is_repeated: bool = False,
        place: int | None = None,
    ) -> None:
        self.steps = steps
        self.member = member
        self.read = read
        self.tabulate = tabulate
        self.is_repeated = is_repeated
        self.place = place
        self.reads: set[Key] = set()
        self.checked: set[object] = set()
        self._peers: dict[int, Inputs] = {}

    @classmethod
    def at(cls, steps: Steps, member: int, is_repeated: bool = False) -> Inputs:
        """Return the real values of one step."""
        return cls(steps, member, lambda key: steps.values(key, member), None, is_repeated)

    @property
    def is_partial(self) -> bool:
        """Whether some of a sensor's cells are missing."""
        return self.steps is not None and self.steps.partial

    @property
    def n_peers(self) -> int:
        return 1 if self.steps is None else len(self.steps.peers)

    def peer(self, place: int) -> Inputs:
        """Return the inputs of another component that the part calls, or of one of a grouped sensor's returns."""
        if place not in self._peers:
            own = self.read

            def read(key: Key) -> Any:
                return own(key if key[0] == PARAMETER else (PEER, (place, key)))

            steps = None if self.steps is None else self.steps.peers[place]
            self._peers[place] = Inputs(steps, self.member, read, self.tabulate, self.is_repeated, place)
        return self._peers[place]

    def reading_by(self, read: Read) -> Inputs:
        """Return inputs for the same step, whose values come from another function."""
        return Inputs(self.steps, self.member, read, self.tabulate, self.is_repeated, self.place)
