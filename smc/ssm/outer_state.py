"""State that a component keeps outside itself: in a module, a closure, a default argument or another object.

A copy of the component shares that state with the original. So a call that is not part of the run must undo its writes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from smc.ssm.linear_gaussian import is_only_matrices
from smc.ssm.reaching import ReachableCode, Variable
from smc.ssm.snapshots import is_same, restore, snapshot


class OuterState:
    """The values, at one time, of the outer variables that some code both writes and reads.

    Attributes
    ----------
    is_written_alike : bool
        Whether every call writes them alike, with no branch, so that none is a flag set for later calls.
    """

    def __init__(self, variables: list[Variable], is_written_alike: bool) -> None:
        self.is_written_alike = is_written_alike
        self._variables = variables
        self._held = [variable.value() for variable in variables]
        self._snapshots = [snapshot(value) for value in self._held]

    @classmethod
    def of(cls, definition: Any) -> OuterState:
        if is_only_matrices(definition):
            return cls([], is_written_alike=True)
        code = ReachableCode([definition])
        return cls(code.written_variables, is_written_alike=not code.has_branches)

    def __bool__(self) -> bool:
        return bool(self._variables)

    def now(self) -> OuterState:
        """Return the present values of the same variables."""
        return OuterState(self._variables, self.is_written_alike)

    def changed_names(self) -> list[str]:
        """Return the names of the changed variables, but for dictionaries that have only gained numeric keys."""
        pairs = zip(self._variables, self._snapshots, strict=True)
        return [variable.name for variable, copied in pairs if _has_changed(variable.value(), copied)]

    def grown_names(self) -> list[str]:
        """Return the names of the variables that have gained entries. Each is either a cache or a history."""
        pairs = zip(self._variables, self._snapshots, strict=True)
        return [variable.name for variable, copied in pairs if not is_same(copied, variable.value())]

    def restore(self) -> None:
        """Put the recorded values back into the variables."""
        for variable, held, copied in zip(self._variables, self._held, self._snapshots, strict=True):
            if is_same(variable.value(), copied) and is_same(copied, variable.value()):
                continue
            value = restore(held, snapshot(copied))
            if value is not variable.value():
                variable.assign(value)


def _has_changed(value: Any, copied: Any) -> bool:
    if not is_same(value, copied):
        return True
    return isinstance(value, dict) and any(isinstance(key, str) for key in value.keys() - copied.keys())


@contextlib.contextmanager
def undoing_writes(states: Iterable[OuterState]) -> Iterator[None]:
    """Undo whatever is written, within this context, to the variables of some states."""
    before = [state.now() for state in states if state]
    try:
        yield
    finally:
        for state in before:
            state.restore()
