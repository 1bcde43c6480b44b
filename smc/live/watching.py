"""Keeps a live filter's model as it was when the filter was made, though a variable that it reads may change."""

from __future__ import annotations

import copy
import itertools
import types
from typing import Any

import numpy as np
import pandas as pd

from smc.distributions import Distribution
from smc.errors import warn
from smc.live.freezing import Freezer
from smc.live.reaching import Reach, Variable
from smc.ssm.bound import Component
from smc.ssm.contents import Contents, changed_paths, contents
from smc.ssm.copying import private_copy
from smc.ssm.variables import constants

_SCALARS = int | float | str | np.generic
_DATA = np.ndarray | list | tuple | dict | Distribution
_DECLARATIONS = ("columns", "angles", "degrees", "accumulators")  # which are read once, when the filter is made
_MOST_DEPTH, _MOST_ITEMS = 4, 64  # that are looked at in a container
_LENGTH = "<length>"
_ADVICE = "Pass a value that changes as a column of each row, and read it as step['name']."


class Watch:
    """Compares the outer variables of some components with what they first held."""

    def __init__(self, components: list[Component]) -> None:
        self._components = components
        definitions = [component.definition for component in components]
        self._freezer, reach = Freezer(definitions), Reach(definitions)
        self._is_frozen = False
        values = {variable: variable.value() for variable in reach.variables}
        self._first = {variable: _token(variable) for variable, value in values.items() if _may_change(variable, value)}
        self._latest = self._first.copy()
        self._mutable = [variable for variable in self._first if isinstance(values[variable], _DATA)]
        self._written = reach.assigned  # by the model itself
        self._has_updated = self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A filter that is pickled leaves the variables behind."""
        return Watch, ([],)

    def __deepcopy__(self, memo: dict[int, Any]) -> Watch:
        twin = Watch([])
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        twin._components = copy.deepcopy(self._components, memo)
        return twin

    def before_update(self) -> bool:
        """Turn to the frozen components if a variable has changed, and return whether that has just been done.

        A change before the first update is that of a loop which makes several filters. One between two updates looks
        like an attempt to steer the filter, so it is warned of.
        """
        has_frozen = False
        for variable, first in self._first.items():
            latest, now = self._latest[variable], _token(variable)
            self._latest[variable] = now
            if now == latest or not (paths := changed_paths(first, now)):
                continue
            # A list that has only grown may be meant to, and a twin would not have a component's state.
            is_kept = self._freezer.keeps(variable) and any(path[-1:] != (_LENGTH,) for path in paths)
            is_kept = is_kept and not any(component.findings.state for component in self._components)
            if not is_kept or self._has_updated:
                self._warn(variable, is_kept)
            if is_kept and not self._is_frozen:
                definitions = private_copy(self._freezer.finished(self._written))
                for component, definition in zip(self._components, definitions, strict=True):
                    component.definition, component.findings.pristine = definition, None
                self._is_frozen = has_frozen = True
        self._has_updated = True
        return has_frozen

    def after_update(self) -> None:
        """Stop watching what the model itself has changed, such as a log."""
        for variable in self._mutable:
            if variable in self._first and changed_paths(self._latest[variable], _token(variable)):
                self._written.add(variable.name)
                del self._first[variable]

    def _warn(self, variable: Variable, is_kept: bool) -> None:
        if not self._has_warned:
            self._has_warned = True
            effect = "keeps the value that it had then" if is_kept else "may use the old value or the new one"
            warn(
                f"The model reads the variable {variable.name!r}, which has changed since this filter was made. The "
                f"filter {effect}. {_ADVICE}"
            )


def _may_change(variable: Variable, value: Any) -> bool:
    """Return whether a variable is worth watching. An empty container can only be there to be filled."""
    if isinstance(value, list | dict):
        return bool(value) and not (isinstance(variable.owner, type) and variable.name in _DECLARATIONS)
    return not isinstance(value, type | types.ModuleType)


def _token(variable: Variable) -> Contents:
    """Return the contents of data, and the identity of any other object. Of a dictionary, only named keys count."""
    value = variable.value()
    if isinstance(value, dict) and variable.is_outer:
        named = [key for key in constants(variable.owner.__code__) if isinstance(key, str) and key in value]
        value = {key: value[key] for key in named} or value
    return _data_in(value, _MOST_DEPTH)


def _data_in(value: Any, depth: int) -> Contents:
    """Return tokens for data. Any other object has only its identity, since what is read of it is watched apart."""
    if isinstance(value, pd.Series | pd.DataFrame):
        value = value.to_numpy()
    if isinstance(value, list | tuple | dict) and depth:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        tokens: Contents = {} if isinstance(value, dict) else {(_LENGTH,): len(value)}
        for key, item in itertools.islice(items, _MOST_ITEMS):
            tokens |= {(key, *path): token for path, token in _data_in(item, depth - 1).items()}
        return tokens
    return contents(value) if isinstance(value, _SCALARS | np.ndarray | Distribution) else {(): id(value)}
