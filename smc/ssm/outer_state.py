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
    may_be_scratch : bool
        Whether every call writes them alike, with no branch, so that none is a flag set for later calls.
    """

    def __init__(self, variables: list[Variable], may_be_scratch: bool) -> None:
        self.may_be_scratch = may_be_scratch
        self._variables = variables
        self._held = [variable.value() for variable in variables]
        self._snapshots = [snapshot(value) for value in self._held]

    @classmethod
    def of(cls, definition: Any) -> OuterState:
        if is_only_matrices(definition):
            return cls([], may_be_scratch=True)
        code = ReachableCode([definition])
        return cls(code.written_variables, may_be_scratch=not code.has_branches)

    def __bool__(self) -> bool:
        return bool(self._variables)

    def now(self) -> OuterState:
        """Return the present values of the same variables."""
        return OuterState(self._variables, self.may_be_scratch)

    def changed_names(self) -> list[str]:
        """Return the names of the changed variables. A dictionary that has only gained numeric keys is a cache."""
        pairs = zip(self._variables, self._snapshots, strict=True)
        return [variable.name for variable, copied in pairs if _has_changed(variable.value(), copied)]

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
