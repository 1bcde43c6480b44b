"""Copies a live filter's components together with the outer variables that their code reads.

A live filter calls its model long after it is made, and by then a loop may have given such a variable another value.
The filter turns to these copies only if that happens (see `watching`), since code can tell them from the originals.
"""

from __future__ import annotations

import builtins
import copy
import functools
import types
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from smc.distributions import Distribution
from smc.live.reaching import Variable
from smc.ssm.components import Observation, Proposal, Transition
from smc.ssm.variables import closure_of, globals_of, is_users, names_in_code, unwrapped

_MOST_ITEMS, _MOST_CELLS = 1000, 1_000_000  # in a container or an array that is copied
_COMPONENTS = Transition | Observation | Proposal


class Freezer:
    """Frozen twins of some components, which can be called once they are `finished`."""

    def __init__(self, definitions: list[Any]) -> None:
        self._twins: dict[int, tuple[Any, Any]] = {}  # each original is held too, so that its id is not used again
        self._values: dict[types.FunctionType, dict[str, Any]] = {}
        self._class_data: list[tuple[Any, str, Any]] = []
        self._definitions = [self._twin(definition) for definition in definitions]

    def keeps(self, variable: Variable) -> bool:
        """Return whether the twins have their own copy of a variable."""
        if isinstance(variable.owner, types.FunctionType):
            return variable.owner in self._values and variable.is_outer
        return any(variable.owner is type(twin) and variable.name == name for twin, name, _ in self._class_data)

    def finished(self, shared: Collection[str]) -> list[Any]:
        """Return the twins, whose functions now read the old values of all their variables but some."""
        for twin, name, value in self._class_data:
            if name not in shared:
                vars(twin)[name] = value
        for function, old in self._values.items():
            twin, kept = self._twins[id(function)][1], {name: old[name] for name in old if name not in shared}
            own = {name: kept[name] for name in names_in_code(function.__code__).globals if name in kept}
            twin.__globals__.update(function.__globals__ | own)
            values = closure_of(function) | kept
            for name, cell in zip(function.__code__.co_freevars, twin.__closure__ or (), strict=True):
                if name in values:
                    cell.cell_contents = values[name]
        return self._definitions

    def _twin(self, value: Any) -> Any:
        """Return a frozen copy of data, of a component or of a user's function. Any other object is shared."""
        if id(value) in self._twins:
            return self._twins[id(value)][1]
        if is_users(value):
            return self._twin_function(value)
        if isinstance(value, _COMPONENTS):
            return self._twin_component(value)
        if isinstance(value, types.MethodType) and is_users(value.__func__):
            return types.MethodType(self._twin(value.__func__), self._twin(value.__self__))
        if type(value) is functools.partial:
            return functools.partial(self._twin(value.func), *self._twin(value.args), **self._twin(value.keywords))
        is_table = isinstance(value, np.ndarray | pd.Series | pd.DataFrame) and value.size <= _MOST_CELLS
        if is_table or isinstance(value, Distribution):
            return self._note(value, copy.copy(value))
        if type(value) not in (list, tuple, dict) or not 0 < len(value) <= _MOST_ITEMS:  # an empty one is to be filled
            return value
        if type(value) is tuple:
            return tuple(map(self._twin, value))
        items = self._note(value, value.copy())
        for key in value if type(value) is dict else range(len(value)):
            items[key] = self._twin(value[key])
        return items

    def _twin_function(self, function: types.FunctionType) -> types.FunctionType:
        code = function.__code__
        if names_in_code(code).assigned_variables:  # in a twin, it would assign to variables that nothing else sees
            return self._note(function, function)
        scope, closure = {"__builtins__": builtins}, tuple(types.CellType() for _ in code.co_freevars)
        twin = self._note(function, types.FunctionType(code, scope, function.__name__, None, closure))
        twin.__defaults__, twin.__kwdefaults__ = self._twin(function.__defaults__), self._twin(function.__kwdefaults__)
        twin.__dict__ = function.__dict__
        outer = globals_of(function) | closure_of(function)
        self._values[function] = {name: self._twin(item) for name, item in outer.items()}
        return twin

    def _twin_component(self, component: Any) -> Any:
        """Return a copy that holds twins, and has its own of its class's methods and data."""
        twin = self._note(component, copy.copy(component))
        own = vars(twin)
        own.update({name: self._twin(value) for name, value in own.items()})
        taken = set(own)
        for owner in type(component).__mro__:
            for name, member in () if owner.__module__.startswith(("smc.", "builtins")) else vars(owner).items():
                is_hidden = name in taken or name.startswith(("__", "_abc"))
                taken.add(name)
                if is_hidden or isinstance(member, property | classmethod):
                    continue
                if is_users(function := unwrapped(member)):
                    frozen = self._twin(function)
                    own[name] = frozen if isinstance(member, staticmethod) else types.MethodType(frozen, twin)
                elif not hasattr(member, "__get__"):
                    self._class_data.append((twin, name, self._twin(member)))
        return twin

    def _note(self, value: Any, twin: Any) -> Any:
        self._twins[id(value)] = value, twin
        return twin
