"""Copies of the data in a variable, against which a change in place can be seen, and undone."""

from __future__ import annotations

import contextlib
import copy
import operator
from collections import deque
from typing import Any

import numpy as np
import pandas as pd

from smc.distributions import Distribution
from smc.tracing.graph import UntraceableError

SCALARS = int | float | str | np.generic
_TABLES = np.ndarray | pd.Series | pd.DataFrame
_MOST_DEPTH = 4


def snapshot(value: Any, depth: int = _MOST_DEPTH) -> Any:
    """Return a copy of a container, an array, a frame or a distribution. Any other object stands for itself."""
    if isinstance(value, _TABLES):
        return value if isinstance(value, np.memmap) else value.copy()
    if isinstance(value, Distribution | set | deque):
        return copy.copy(value)
    if not depth or not (isinstance(value, list | dict) or type(value) is tuple):
        return value
    if isinstance(value, tuple):
        return tuple(snapshot(item, depth - 1) for item in value)
    copied = copy.copy(value)
    for key in value if isinstance(value, dict) else range(len(value)):
        copied[key] = snapshot(value[key], depth - 1)
    return copied


def count_cells(value: Any, depth: int = _MOST_DEPTH) -> int:
    """Return how many items `is_same` may have to compare for a value."""
    if isinstance(value, _TABLES):
        return int(value.size)
    if not depth or not isinstance(value, list | tuple | dict | set | deque):
        return 1
    return sum(count_cells(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))


def restore(value: Any, copied: Any) -> Any:
    """Put a snapshot's data back into a value, in place as far as possible, and return the restored value."""
    if value is copied or type(value) is not type(copied):
        return copied
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame) and value.shape == copied.shape:
        if not is_same(value, copied):
            value[:] = copied
    elif isinstance(value, dict):
        items = {key: restore(value.get(key), item) for key, item in copied.items()}
        value.clear()
        for key, item in items.items():
            value[key] = item
    elif isinstance(value, list):
        value[:] = map(restore, value + [None] * len(copied), copied)
    elif isinstance(value, set | deque):
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(copied)
    elif type(value) is tuple and len(value) == len(copied):
        items_restored = tuple(map(restore, value, copied))
        return value if all(map(operator.is_, value, items_restored)) else items_restored
    else:
        return copied
    return value


def is_same(value: Any, copied: Any) -> bool:
    """Return whether a value still holds all that its snapshot does. A dictionary may have gained entries."""
    if value is copied:
        return True
    if isinstance(value, SCALARS) and isinstance(copied, SCALARS):
        return bool(value == copied)
    if type(value) is not type(copied):
        return False
    if isinstance(value, np.ndarray):
        return value.shape == copied.shape and value.tobytes() == copied.tobytes()
    if isinstance(value, pd.Series | pd.DataFrame):
        return bool(value.equals(copied))
    if isinstance(value, Distribution):
        return is_same(_public_attributes(value), _public_attributes(copied))
    if not isinstance(value, list | tuple | dict | set | deque):
        return False
    with contextlib.suppress(ValueError, UntraceableError):  # as for an array or a symbol among the items
        if value == copied:
            return True
    if isinstance(value, dict):
        return not changed_keys(value, copied)
    return len(value) == len(copied) and all(map(is_same, value, copied))


def _public_attributes(distribution: Distribution) -> dict[str, Any]:
    return {name: item for name, item in vars(distribution).items() if name[0] != "_"}


def changed_keys(value: dict[Any, Any], copied: dict[Any, Any]) -> list[Any]:
    return [key for key, item in copied.items() if key not in value or not is_same(value[key], item)]
