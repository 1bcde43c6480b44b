"""Makes copies of a live filter's components, whose code reads the old values of some outer variables."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Mapping
from typing import Any

from smc.ssm.components import Observation, Proposal, Transition
from smc.ssm.reaching import DEFAULTS, Variable
from smc.ssm.variables import closure_of, globals_of, is_users, names_in_code, unwrapped

_MOST_ITEMS = 1000  # in a container that is searched for functions


class Freezer:
    """A maker of frozen copies. They share all their data with the originals, so they go on from the same state.

    Attributes
    ----------
    reached : set
        The functions and classes for which copies can be given other values. That excludes a property, a method that
        only `super` reaches, and the methods of objects that are not components.
    """

    def __init__(self, old_values: Mapping[Variable, Any], originals: dict[Any, Any]) -> None:
        """Take the values to freeze.

        `originals` maps each function that an earlier freezer made to the user's own, and gains the new ones.
        """
        self._old = {
            (variable.owner, variable.name): value for variable, value in old_values.items() if variable.can_be_frozen
        }
        self._originals = originals
        self._copies: dict[int, tuple[Any, Any]] = {}  # each original is held too, so that its id is not used again
        self.reached: set[Any] = set()

    def frozen_copy(self, value: Any) -> Any:
        """Return a frozen copy of a component, a user's function or a container of them. Anything else is shared."""
        if is_users(value):
            value = self._originals.get(value, value)
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if is_users(value):
            return self._of_function(value)
        if isinstance(value, Transition | Observation | Proposal):
            return self._of_component(value)
        if isinstance(value, types.MethodType) and is_users(value.__func__):
            return types.MethodType(self.frozen_copy(value.__func__), self.frozen_copy(value.__self__))
        if type(value) is functools.partial:
            return functools.partial(
                self.frozen_copy(value.func), *self.frozen_copy(value.args), **self.frozen_copy(value.keywords)
            )
        if type(value) not in (list, tuple, dict) or len(value) > _MOST_ITEMS:
            return value
        self._note(value, value)
        items = list(value.values() if type(value) is dict else value)
        copies = [self.frozen_copy(item) for item in items]
        if all(copied is item for copied, item in zip(copies, items, strict=True)):
            return value
        return self._note(value, dict(zip(value, copies, strict=True)) if type(value) is dict else type(value)(copies))

    def _of_function(self, function: types.FunctionType) -> types.FunctionType:
        code = function.__code__
        if names_in_code(code).assigned_variables:  # A copy would assign to variables that nothing else sees.
            return self._note(function, function)
        scope = dict(function.__globals__)
        cells = {name: types.CellType() for name in code.co_freevars}
        copied = self._note(function, types.FunctionType(code, scope, function.__name__, None, tuple(cells.values())))
        copied.__dict__ = function.__dict__
        self._originals[copied] = function
        self.reached.add(function)
        for name in DEFAULTS:
            setattr(copied, name, self._value(function, name, getattr(function, name)))
        scope.update({name: self._value(function, name, value) for name, value in globals_of(function).items()})
        for name, value in closure_of(function).items():
            cells[name].cell_contents = self._value(function, name, value)
        return copied

    def _of_component(self, component: Any) -> Any:
        """Return a copy that holds frozen copies, and has its own versions of its class's methods and changed data."""
        kind = type(component)
        copied = self._note(component, copy.copy(component))
        own = vars(copied)
        own.update({name: self.frozen_copy(value) for name, value in own.items()})
        own.update({name: value for (owner, name), value in self._old.items() if owner is kind})
        self.reached.add(kind)
        members = {name: member for owner in reversed(kind.__mro__) for name, member in vars(owner).items()}
        for name, member in members.items():
            if name in own or name.startswith("__"):
                continue
            function = unwrapped(member)
            if is_users(function) and isinstance(member, staticmethod):
                own[name] = self.frozen_copy(function)
            elif is_users(function) and member is function:
                own[name] = types.MethodType(self.frozen_copy(function), copied)
        return copied

    def _value(self, function: types.FunctionType, name: str, present: Any) -> Any:
        return self.frozen_copy(self._old.get((function, name), present))

    def _note(self, value: Any, copied: Any) -> Any:
        self._copies[id(value)] = value, copied
        return copied
