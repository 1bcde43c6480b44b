"""Keeps a method from losing fractions in an integer state.

A start such as ``[0, 0]`` may be meant as floats. Then ``out = x.z.copy(); out[:, 0] = 0.75`` would truncate silently,
and ``x.radius**3`` could overflow.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection
from typing import TypeVar

import numpy as np

from smc.errors import InvalidValueError, ModelError
from smc.ssm.bound import Component
from smc.ssm.exact_integers import IntegerArray
from smc.tracing.symbol import truncations
from smc.tracing.ufuncs import FLOAT, INT
from smc.typing import Array

T = TypeVar("T")


def keeping_fractions(component: Component, arrays: dict[str, Array], call: Callable[[dict[str, Array]], T]) -> T:
    """Make a call. If it writes floats into integers, make it again with the states that need it as floats."""
    behaviour = component.behaviour
    if behaviour.floats:
        arrays = _as_floats(arrays, behaviour.floats)
    integers = [name for name, array in arrays.items() if array.dtype == INT]
    if not integers:
        return call(arrays)
    failure = None
    try:
        result, has_truncated = _watched(call, arrays)
        if not has_truncated:
            return result
    except TypeError as error:  # as from ``counts += 0.5``
        failure = error
    for names in promotion_candidates(integers):
        with contextlib.suppress(TypeError, IndexError, InvalidValueError):
            other, has_truncated = _watched(call, _as_floats(arrays, names))
            if not has_truncated:
                behaviour.floats.update(names)
                if behaviour.state is not None:
                    raise ModelError(f"It writes floats into the integer states {names}. Start those as floats.")
                return other
    if failure is not None:
        raise failure
    return result  # the array was made an integer on purpose


def promotion_candidates(integers: list[str]) -> list[list[str]]:
    """Return the groups of integer states to try as floats: each alone, and then all together."""
    singles = [[name] for name in integers]
    return [*singles, integers] if len(integers) > 1 else singles


def _as_floats(arrays: dict[str, Array], names: Collection[str]) -> dict[str, Array]:
    return {name: array.astype(FLOAT, copy=False) if name in names else array for name, array in arrays.items()}


def _watched(call: Callable[[dict[str, Array]], T], arrays: dict[str, Array]) -> tuple[T, bool]:
    """Return the result of a call, and whether it truncated."""
    watched = {
        name: array.view(IntegerArray) if type(array) is np.ndarray and array.dtype == INT else array
        for name, array in arrays.items()
    }
    found: list[bool] = []
    token = truncations.set(found)
    try:
        return call(watched), bool(found)
    finally:
        truncations.reset(token)
