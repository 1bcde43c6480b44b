"""Keeps a live filter's model as it was when the filter was made, though a variable that it reads may change.

A live filter calls its model long after it is made, and by then a loop may have given such a variable another value.
The user's own functions are called until that happens, since code can tell a copy of a function from the original.
"""

from __future__ import annotations

import copy
import types
from typing import Any

from smc.errors import warn
from smc.live.freezing import Freezer
from smc.ssm.bound import Component
from smc.ssm.reaching import ReachableCode, Variable
from smc.ssm.snapshots import SCALARS, changed_keys, count_cells, is_same, snapshot

_DECLARATIONS = ("columns", "angles", "degrees", "accumulators")  # which are read once, when the filter is made
_CELLS_PER_UPDATE = 10_000
_KEPT, _UNSURE = "keeps the value that it had then", "may use the old value or the new one"


class _Record:
    """A variable's first and latest snapshots, and the object that it held at the latest.

    A large table is compared only once in `period` updates, so that an update's mean cost does not grow with it.
    """

    def __init__(self, value: Any) -> None:
        self.renew(value)
        self.first = self.latest

    def renew(self, value: Any) -> None:
        self.latest = snapshot(value)
        self.held = value
        self.period = count_cells(value) // _CELLS_PER_UPDATE + 1


class Watch:
    """Compares the outer variables of some components with what they held before."""

    def __init__(self, components: list[Component]) -> None:
        self._components = components
        code = ReachableCode([component.definition for component in components])
        self._named = code.named
        self._records: dict[Variable, _Record] = {}
        for variable in code.variables:
            value = variable.value()
            if _is_watched(variable, value):
                self._records[variable] = _Record(value)
        self._old_values: dict[Variable, Any] = {}
        self._originals: dict[Any, Any] = {}
        self._reached: set[Any] = set()  # the functions and classes whose variables can be frozen
        self._n_updates = 0
        self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the variables behind when a filter is pickled."""
        return Watch, ([],)

    def __deepcopy__(self, memo: dict[int, Any]) -> Watch:
        copied = Watch([])
        vars(copied).update({name: copy.copy(value) for name, value in vars(self).items()})
        copied._components = copy.deepcopy(self._components, memo)
        copied._records = {variable: copy.copy(record) for variable, record in self._records.items()}
        return copied

    def before_update(self, is_first: bool) -> bool:
        """Give the components the old values of any changed variables, and return whether they were replaced.

        A change before the first update is that of a loop which makes several filters. One between two updates looks
        like an attempt to control the filter, so it is warned of. If it is made in place, as to a table that fills with
        the feed, the model is left to see it.
        """
        if not self._records:
            return False
        self._n_updates = 1 if is_first else max(self._n_updates, 1) + 1
        earlier = self._old_values
        changes = self._note_changes()
        if self._old_values.keys() != earlier.keys():
            self._freeze()
        for variable, is_in_place in changes.items():
            is_kept = not is_in_place and variable.can_be_frozen and variable.owner in self._reached
            if self._n_updates > 1 or not is_kept:
                self._warn(variable, _KEPT if is_kept else _UNSURE)
        return self._old_values.keys() != earlier.keys()

    def after_update(self) -> None:
        """Stop watching what the model itself has changed, such as a log."""
        if not self._records:
            return
        for variable, record in list(self._records.items()):
            if self._is_due(record) and not is_same(record.held, record.latest):
                del self._records[variable]

    def _is_due(self, record: _Record) -> bool:
        return self._n_updates <= 1 or self._n_updates % record.period == 0

    def _note_changes(self) -> dict[Variable, bool]:
        """Update the old values to keep, and return whether each change that matters was made in place."""
        changes = {}
        for variable, record in self._records.items():
            value = variable.value()
            is_frozen = variable in self._old_values
            is_held = value is record.held
            has_grown = is_frozen and is_held and isinstance(value, dict) and len(value) > len(record.latest)
            if not has_grown and ((is_held and not self._is_due(record)) or is_same(value, record.latest)):
                continue
            is_in_place = self._n_updates > 1 and is_held and not isinstance(value, SCALARS)
            is_read = self._may_be_read(value, record.latest)
            record.renew(value)
            if is_frozen and not is_read:
                continue
            self._old_values = {other: old for other, old in self._old_values.items() if other is not variable}
            if not is_same(value, record.first):
                if not is_in_place:
                    self._old_values[variable] = record.first
                if is_read:
                    changes[variable] = is_in_place
        return changes

    def _freeze(self) -> None:
        """Replace the components by copies that read the old values."""
        freezer = Freezer(self._old_values, self._originals)
        for component in self._components:
            component.definition = freezer.frozen_copy(component.definition)
            behaviour = component.behaviour
            behaviour.pristine = behaviour.pristine and freezer.frozen_copy(behaviour.pristine)
        self._reached = freezer.reached

    def _may_be_read(self, value: Any, earlier: Any) -> bool:
        """Return False for a dictionary that the code reads by name, if it names none of the entries that changed."""
        if not (isinstance(value, dict) and isinstance(earlier, dict)) or self._named.isdisjoint(value):
            return True
        return not self._named.isdisjoint([*changed_keys(value, earlier), *value.keys() - earlier.keys()])

    def _warn(self, variable: Variable, effect: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"The model reads the variable {variable.name!r}, which has changed since this filter was made. The "
                f"filter {effect}. Pass a value that changes as a column of each row, and read it as step['name']."
            )


def _is_watched(variable: Variable, value: Any) -> bool:
    """Return whether a variable is worth watching. An empty container is not, as it is only there to be filled."""
    if isinstance(value, list | dict):
        return bool(value) and not (isinstance(variable.owner, type) and variable.name in _DECLARATIONS)
    return not isinstance(value, type | types.ModuleType)
