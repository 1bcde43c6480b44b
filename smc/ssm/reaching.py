"""Finds all that some components may read from outside themselves: variables, and the attributes of other objects."""

from __future__ import annotations

import functools
import inspect
import types
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc.ssm.components import Observation, Proposal, Transition
from smc.ssm.variables import (
    Names,
    closure_of,
    globals_of,
    is_installed,
    is_users,
    names_in_code,
    outer_value,
    unwrapped,
)

_MOST_ITEMS = 64  # The most items that are looked at in one container.
DEFAULTS = ("__defaults__", "__kwdefaults__")
_NEVER_COPIED = type | types.FunctionType | types.ModuleType
_PLAIN = str | int | float | np.generic | np.ndarray | None
_COMPONENTS = Transition | Observation | Proposal
_WRAPPED = ("__wrapped__", "pyfunc")  # as by functools.cache and np.vectorize


@dataclass(frozen=True, eq=False)
class Variable:
    """A variable of a function's closure, module or defaults if `is_outer`, and otherwise an object's attribute."""

    owner: Any
    name: str
    is_outer: bool

    @property
    def can_be_frozen(self) -> bool:
        return self.is_outer or isinstance(self.owner, type)

    def value(self) -> Any:
        if self.is_outer:
            return getattr(self.owner, self.name) if self.name in DEFAULTS else outer_value(self.owner, self.name)
        own = getattr(self.owner, "__dict__", {})
        return own[self.name] if self.name in own else getattr(self.owner, self.name, None)

    def assign(self, value: Any) -> None:
        if not self.is_outer or self.name in DEFAULTS:
            setattr(self.owner, self.name, value)
        elif self.name in (free := self.owner.__code__.co_freevars):
            self.owner.__closure__[free.index(self.name)].cell_contents = value
        else:
            self.owner.__globals__[self.name] = value


class ReachableCode:
    """The user's functions that some components lead to. An attribute is followed only if one of them names it.

    Attributes
    ----------
    named : set
        All the names and strings in their code.
    """

    def __init__(self, definitions: list[Any]) -> None:
        self.named = {"distribution", "sample", "log_likelihood", "__call__", "__getitem__"}
        self._assigned: set[tuple[str, bool]] = set()  # each name, and whether it is that of an outer variable
        self._codes: dict[types.CodeType, Names] = {}
        while True:
            self._seen: set[int] = set()
            self._passed_over: set[str] = set()  # the attributes that no function had named when they were met
            self._found = [variable for definition in definitions for variable in self._follow(definition, True)]
            if self.named.isdisjoint(self._passed_over):
                break

    @property
    def variables(self) -> list[Variable]:
        """The variables that the functions read, and never assign to."""
        return [variable for variable in self._found if (variable.name, variable.is_outer) not in self._assigned]

    @property
    def written_variables(self) -> list[Variable]:
        """The variables that the functions both write and read. A counter or a log that is never read is left out."""
        codes = self._codes.values()
        changed = {name for names in codes for name in names.changed_in_place}
        changes_locals = any(changed.intersection(code.co_varnames) - {"self"} for code in self._codes)

        def is_written(variable: Variable) -> bool:
            name = variable.name
            value = variable.value()
            if name in DEFAULTS:
                return not changed.isdisjoint(variable.owner.__code__.co_varnames)
            # A local that is changed in place may be another name for any small container.
            may_be_alias = changes_locals and isinstance(value, dict | list | deque) and len(value) <= _MOST_ITEMS
            if may_be_alias or name in changed or (name, variable.is_outer) in self._assigned:
                return any(names.loads[name] > names.additions[name] + names.stores[name] for names in codes)
            return False

        return [variable for variable in self._found if is_written(variable)]

    @property
    def has_branches(self) -> bool:
        """Whether any of the functions has a branch, so that some calls may write a variable and others not."""
        return any(names.branches for names in self._codes.values())

    def _follow(self, value: Any, is_private: bool) -> Iterator[Variable]:
        """Yield what can be reached from a value. If it `is_private`, the filter has its own copy of it."""
        if id(value) in self._seen or isinstance(value, _PLAIN):
            return
        self._seen.add(id(value))
        if is_function := is_users(value):
            yield from self._of_function(value)
        for item in _held_values(value):
            if not isinstance(item, _PLAIN):
                yield from self._follow(item, is_private)
        if (is_function and vars(value)) or isinstance(value, _COMPONENTS) or _is_users_object(value):
            yield from self._of_object(value, is_private and not isinstance(value, _NEVER_COPIED))

    def _of_function(self, function: types.FunctionType) -> Iterator[Variable]:
        names = self._codes[function.__code__] = names_in_code(function.__code__)
        self.named |= names.spelt
        self._assigned.update((name, True) for name in names.assigned_variables)
        self._assigned.update((name, False) for name in names.assigned_attributes)
        defaults = [name for name in DEFAULTS if getattr(function, name)]
        values = globals_of(function) | closure_of(function) | {name: getattr(function, name) for name in defaults}
        for name, value in values.items():
            if not _is_installed_module(value):
                yield Variable(function, name, is_outer=True)
                yield from self._follow(value, False)

    def _of_object(self, value: Any, is_private: bool) -> Iterator[Variable]:
        kind = value if isinstance(value, type) else type(value)
        own = getattr(value, "__dict__", {})
        is_ready_made = is_installed(kind.__module__) and not inspect.ismodule(value)  # so its code is not read
        self._passed_over.update(() if is_ready_made else own.keys() - self.named)
        for name in [name for name in own if (is_ready_made or name in self.named) and not isinstance(value, type)]:
            if not is_private:
                yield Variable(value, name, is_outer=False)
            if not isinstance(own[name], _PLAIN):
                yield from self._follow(own[name], is_private)
        for owner in (owner for owner in kind.__mro__ if not is_installed(owner.__module__)):
            self._passed_over.update(vars(owner).keys() - self.named)
            for name in self.named.intersection(vars(owner)):
                member = unwrapped(vars(owner)[name])
                if isinstance(member, types.MemberDescriptorType):
                    if not is_private:
                        yield Variable(value, name, is_outer=False)
                elif not hasattr(member, "__get__") and (isinstance(value, type) or name not in own):
                    yield Variable(kind if is_private else value, name, is_outer=False)
                yield from self._follow(member, False)


def _is_installed_module(value: Any) -> bool:
    return isinstance(value, types.ModuleType) and is_installed(value.__name__)


def _held_values(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return list(value.values() if isinstance(value, dict) else value)[:_MOST_ITEMS]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    return [vars(value)[name] for name in _WRAPPED if callable(value) and name in getattr(value, "__dict__", ())]


def _is_users_object(value: Any) -> bool:
    """Return whether a value is a module or a class of the user's, an instance of one, or a plain namespace."""
    if isinstance(value, types.ModuleType):
        return not is_installed(value.__name__)
    kind = value if isinstance(value, type) else type(value)
    return kind.__name__ in ("SimpleNamespace", "Namespace") or not is_installed(kind.__module__)
