"""Helpers that keep a ready-made component's declarations and stationary start up to date as it is changed."""

from __future__ import annotations

import copy
import functools
import operator
from typing import Any

import numpy as np

_RECORD = "__inherited__"  # A fingerprint leaves out such a name, even in a user's subclass.


def inherit(component: Any, **declarations: Any) -> None:
    """Set each attribute, unless it differs from the value last inherited. The first call always sets it."""
    own = vars(component)
    earlier = own.get(_RECORD, {})
    for name, value in declarations.items():
        if name not in earlier or np.array_equal(own.get(name), earlier[name]):
            own[name] = copy.copy(value)
    own[_RECORD] = copy.deepcopy(declarations)


def start_of(component: Any) -> Any:
    """Return a component's `_start()`, which a model makes anew if the component's parameters have been set since."""
    start = component._start()
    vars(start)["_renewed"] = functools.partial(_renewed, component, _parameters(component))
    return start


def _parameters(component: Any) -> list[Any]:
    return [item for value in vars(component).values() for item in (value if isinstance(value, list) else [value])]


def _renewed(component: Any, parameters: list[Any], start: Any) -> Any:
    """Return `start` if the component still has the `parameters` that it was made from, and otherwise a new start."""
    current = _parameters(component)
    is_unchanged = len(current) == len(parameters) and all(map(operator.is_, current, parameters))
    return start if is_unchanged else component._start()


def inherits(component: Any) -> bool:
    """Return whether a component has inherited before. A subclass that makes its own declarations has not."""
    return _RECORD in vars(component)
