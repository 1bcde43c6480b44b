"""Warns when a variable that a live filter's model reads is changed, since the filter will not follow it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from smc.errors import warn
from smc.ssm.statefulness import change, contents
from smc.ssm.variables import closure_of

_DATA = int | float | str | np.generic | np.ndarray | list | tuple | dict


class Variable(NamedTuple):
    """An outer variable of a function, or an attribute of one. If it `is_kept`, the filter has its own copy."""

    function: Any
    name: str
    attribute: str | None
    is_kept: bool

    def value(self) -> Any:
        is_in_closure = self.name in self.function.__code__.co_freevars
        value = (closure_of(self.function) if is_in_closure else self.function.__globals__).get(self.name)
        if self.attribute is None:
            return value
        own = getattr(value, "__dict__", {})
        return own[self.attribute] if self.attribute in own else inspect.getattr_static(value, self.attribute, None)

    def __str__(self) -> str:
        return self.name if self.attribute is None else f"{self.name}.{self.attribute}"


class Watch:
    """The first and the latest contents of each variable that holds data."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        values = {variable: variable.value() for variable in variables}
        self._first = {variable: contents(value) for variable, value in values.items() if _is_watched(variable, value)}
        self._latest: dict[Variable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A filter that is pickled leaves the variables behind."""
        return Watch, ((),)

    def check(self) -> None:
        """Call it before each update. It warns once at most.

        A kept variable may have changed before the first update, as in a loop that makes several filters. Only a new
        value between two updates looks like an attempt to steer the filter.
        """
        for variable, first in self._first.items():
            now = contents(variable.value())
            latest, self._latest[variable] = self._latest.get(variable, now), now
            if change(first, now) is None or (variable.is_kept and now == latest):
                continue
            self._first = {}
            effect = "keeps the value that it had then" if variable.is_kept else "may use the old value or the new one"
            warn(
                f"The model reads the variable {str(variable)!r}, which has changed since this filter was made. The "
                f"filter {effect}. Pass a value that changes as a column of each row, and read it as step['name']."
            )
            return


def _is_watched(variable: Variable, value: Any) -> bool:
    if isinstance(value, list | dict) and not value:
        return False
    return isinstance(value, _DATA) and not (variable.attribute and variable.name in ("np", "numpy", "math"))
