"""Keeps a live filter's model as it was when the filter was made, with the outer variables that its code reads.

A live filter calls its model long after it is made, and by then a loop may have given such a variable another value.
So each of the user's functions is replaced by one with private copies of them. What cannot be copied is watched.
"""

from __future__ import annotations

import copy
import functools
import sysconfig
import types
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from smc.distributions import Distribution
from smc.errors import is_library_file
from smc.live.watching import Variable, Watch
from smc.ssm.components import Observation, Proposal, Transition
from smc.ssm.variables import closure_of, globals_of, names_in_code, undefined_in

_INSTALLED = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_MOST_ITEMS, _MOST_CELLS = 1000, 1_000_000  # in a container or an array that is copied


class FrozenFunction:
    """A function that reads the `kept` values in the place of its outer variables. Unlike a copy, it can be pickled."""

    def __init__(self, original: types.FunctionType) -> None:
        self.original = original
        self.kept: dict[str, Any] = {}
        self.__name__ = original.__name__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)

    def __deepcopy__(self, memo: dict[int, Any]) -> FrozenFunction:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_function"}

    @functools.cached_property
    def _function(self) -> types.FunctionType:
        original, code = self.original, self.original.__code__
        cells = zip(code.co_freevars, original.__closure__ or (), strict=True)
        closure = tuple(types.CellType(self.kept[name]) if name in self.kept else cell for name, cell in cells)
        scope = original.__globals__
        if self.kept.keys() - code.co_freevars:
            own = {name: scope.get(name) for name in ("__name__", "__package__")}
            scope = own | globals_of(original) | self.kept
        function = types.FunctionType(code, scope, original.__name__, original.__defaults__, closure)
        function.__kwdefaults__ = original.__kwdefaults__
        return function


def freeze(definitions: Iterable[Any]) -> Watch:
    """Freeze some private copies of components, in place. Returns the watch on the variables that they read."""
    freezer = _Freezer()
    for definition in definitions:
        freezer.adopt(definition)
    return freezer.finish()


class _Freezer:
    def __init__(self) -> None:
        self._twins: dict[int, tuple[Any, Any]] = {}  # each original is held too, so that its id is not used again
        self._values: dict[FrozenFunction, dict[str, Any]] = {}
        self._out_of_reach: list[types.FunctionType] = []
        self._class_data: list[tuple[Any, str, Any]] = []

    def adopt(self, component: Any) -> None:
        """Replace what a component holds by frozen copies, and give it its own of its class's methods and data."""
        if id(component) in self._twins:
            return
        self._twins[id(component)] = component, component
        own = vars(component)
        own.update({name: self._twin(value) for name, value in own.items()})
        taken = set(own)
        for owner in type(component).__mro__:
            for name, member in () if owner.__module__.startswith(("smc.", "builtins")) else vars(owner).items():
                if name.startswith(("__", "_abc")):
                    continue
                if name in taken or isinstance(member, property):  # as a method that only super() reaches
                    self._out_of_reach += filter(_is_users, [getattr(member, "fget", member)])
                elif isinstance(member, staticmethod) and _is_users(member.__func__):
                    own[name] = self._twin(member.__func__)
                elif _is_users(member):
                    own[name] = functools.partial(self._twin(member), component)
                elif not hasattr(member, "__get__"):
                    self._class_data.append((component, name, self._twin(member)))
                taken.add(name)

    def finish(self) -> Watch:
        """Give each function its values, apart from those that the model's own code assigns to."""
        functions = [*(twin.original for twin in self._values), *self._out_of_reach]
        assigned = {name for function in functions for name in names_in_code(function.__code__).assigned}
        for component, name, value in self._class_data:
            if name not in assigned:
                vars(component)[name] = value
        kept: dict[types.FunctionType, Any] = {function: {} for function in functions}
        for twin, values in self._values.items():
            function = twin.original
            names = names_in_code(function.__code__)
            shares_module = names.assigns_global or undefined_in(function) or not assigned.isdisjoint(names.globals)
            shared = assigned.union(names.globals if shares_module else ())
            twin.kept = kept[function] = {name: value for name, value in values.items() if name not in shared}
        variables = []
        for function, values in kept.items():
            outer = globals_of(function) | closure_of(function)
            for name, value in outer.items():
                is_kept = name in values and (values[name] is not value or np.isscalar(value))
                variables += [Variable(function, name, None, is_kept)] * (name not in assigned)
            for name, attribute in names_in_code(function.__code__).attributes:
                if name in outer and attribute not in assigned and values.get(name, outer[name]) is outer[name]:
                    variables.append(Variable(function, name, attribute, is_kept=False))
        return Watch(variables)

    def _twin(self, value: Any) -> Any:
        """Return a frozen copy of data, of a component or of a user's function.

        Any other object is shared. So is an empty container, which can only be there to be filled.
        """
        if id(value) in self._twins:
            return self._twins[id(value)][1]
        if _is_users(value):
            function = self._note(value, FrozenFunction(value))
            outer = globals_of(value) | closure_of(value)
            held = {name: item for name, item in outer.items() if not isinstance(item, types.ModuleType)}
            self._values[function] = {name: self._twin(item) for name, item in held.items()}
            return function
        if isinstance(value, Transition | Observation | Proposal):
            self.adopt(twin := self._note(value, copy.copy(value)))
            return twin
        if isinstance(value, types.MethodType) and _is_users(value.__func__):
            return functools.partial(self._twin(value.__func__), self._twin(value.__self__))
        if type(value) is functools.partial:
            return functools.partial(self._twin(value.func), *self._twin(value.args), **self._twin(value.keywords))
        is_table = isinstance(value, np.ndarray | pd.Series | pd.DataFrame) and value.size <= _MOST_CELLS
        if is_table or isinstance(value, Distribution):
            return self._note(value, copy.copy(value))
        if type(value) not in (list, tuple, dict) or not 0 < len(value) <= _MOST_ITEMS:
            return value
        if type(value) is tuple:
            return tuple(map(self._twin, value))
        items = self._note(value, value.copy())
        for key in value if type(value) is dict else range(len(value)):
            items[key] = self._twin(value[key])
        return items

    def _note(self, value: Any, twin: Any) -> Any:
        self._twins[id(value)] = value, twin
        return twin


def _is_users(value: Any) -> bool:
    """Return whether a value is a function that is neither this library's nor an installed package's."""
    if not isinstance(value, types.FunctionType):
        return False
    return not (is_library_file(value.__code__.co_filename) or value.__code__.co_filename.startswith(_INSTALLED))
