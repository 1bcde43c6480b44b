"""Copies of the data in a variable, against which a change in place can be seen."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

import numpy as np
import pandas as pd

from smc.distributions import Distribution

SCALARS = int | float | str | np.generic
_TABLES = np.ndarray | pd.Series | pd.DataFrame
_MOST_CELLS, _MOST_DEPTH = 10_000, 4  # anything larger or deeper is not copied, since each update compares it


def snapshot(value: Any) -> Any:
    """Return a copy of a container, an array, a frame or a distribution. Any other object stands for itself."""
    return _copy(value, _MOST_CELLS, _MOST_DEPTH)


def _copy(value: Any, most_cells: float, depth: int) -> Any:
    if isinstance(value, _TABLES):
        return value.copy() if value.size <= most_cells else value
    if isinstance(value, Distribution):
        return copy.copy(value)
    if not (isinstance(value, list | dict) or type(value) is tuple) or not depth or len(value) > most_cells:
        return value
    each = most_cells / max(len(value), 1)
    if isinstance(value, tuple):
        return tuple(_copy(item, each, depth - 1) for item in value)
    twin = copy.copy(value)
    for key in value if isinstance(value, dict) else range(len(value)):
        twin[key] = _copy(value[key], each, depth - 1)
    return twin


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
        return is_same(*({k: v for k, v in vars(law).items() if k[0] != "_"} for law in (value, copied)))
    if not isinstance(value, list | tuple | dict):
        return False
    with contextlib.suppress(ValueError):  # an array among the items cannot be compared so
        if value == copied:
            return True
    if isinstance(value, dict):
        return not changed_keys(value, copied)
    return len(value) == len(copied) and all(map(is_same, value, copied))


def changed_keys(value: dict[Any, Any], copied: dict[Any, Any]) -> list[Any]:
    return [key for key, item in copied.items() if key not in value or not is_same(value[key], item)]
