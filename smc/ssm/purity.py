"""Notices when a call changes a component or draws from a global generator. A graph cannot repeat either."""

from __future__ import annotations

import collections
import functools
import random
import types
import zlib
from typing import Any

import numpy as np

_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType)


def snapshot(component: Any) -> Any:
    """A value that compares equal to a later one only if nothing that a call could change has changed."""
    _, words, place, *_ = np.random.get_state()  # noqa: NPY002 (only compared)
    return _contents(component, set()), np.asarray(words).tobytes(), place, random.getstate()


def _contents(value: Any, visited: set[int]) -> Any:
    if isinstance(value, str | bytes | int | float | np.generic | None):
        return repr(value)
    if id(value) in visited or isinstance(value, _OPAQUE):
        return id(value)
    visited.add(id(value))
    if isinstance(value, np.ndarray):
        return value.shape, zlib.crc32(value.tobytes())
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState | random.Random):
        return repr(value.__reduce__()[2])
    if isinstance(value, dict):
        return [(key, _contents(item, visited)) for key, item in value.items()]
    if isinstance(value, list | tuple | set | collections.deque):
        return [_contents(item, visited) for item in value]
    if type(value).__module__.startswith(("pandas", "scipy")):  # they fill caches of their own when read
        return id(value)
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    kept = [name for name in names if not isinstance(getattr(type(value), name, None), functools.cached_property)]
    return id(value), [(name, _contents(getattr(value, name, None), visited)) for name in kept]
