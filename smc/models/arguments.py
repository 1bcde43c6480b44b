"""Checks of the arguments of ready-made components, so that an error arises at the line that gives them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from smc.errors import InvalidValueError, ModelError
from smc.ssm.views import Step
from smc.tracing.checks import NOT_NEGATIVE, POSITIVE, require
from smc.tracing.symbol import Symbol
from smc.typing import Array


def names(value: Any, option: str, counts: Sequence[int] = ()) -> tuple[str, ...]:
    """Return one name, or an ordered list of distinct names, as a tuple. `counts` lists the lengths allowed."""
    listed: tuple[str, ...] = ()
    if isinstance(value, str):
        listed = (value,)
    elif isinstance(value, Iterable):
        listed = tuple(value)
    has_allowed_length = len(listed) in counts if counts else len(listed) > 0
    if isinstance(value, set) or len(set(listed)) < len(listed) or not has_allowed_length:
        wanted = " or ".join(map(str, counts)) or "some"
        raise ModelError(f"{option} must list {wanted} different names in order, got {value!r}.")
    return listed


def each(value: Any, count: int, option: str) -> list[Any]:
    """Return a value for each of `count` axes, given either a list of them or one value for all."""
    if not isinstance(value, list | tuple | np.ndarray | Symbol) or getattr(value, "ndim", 1) == 0:
        return [value] * count
    if len(value) != count:
        raise ModelError(f"{option} must be one value, or a list of {count}; got {value!r}.")
    return list(value)


def number_or_column(value: float | str, step: Step) -> Array:
    """Return a number as it is, or this row's cell of the column that a string names."""
    return step[value] if isinstance(value, str) else value


def check_numbers(part: object, option: str, *, per_axis: bool = False, column: bool = False) -> list[Any]:
    """Check that an attribute is a number, and return a list of its values.

    With `per_axis` it may be a list with a value for each axis. With `column` a value may be the name of a column.
    """
    given = getattr(part, option)
    listed = (per_axis and isinstance(given, list | tuple)) or (
        isinstance(given, np.ndarray | Symbol) and given.ndim == 1
    )
    values = list(given) if listed else [given]
    for value in values:
        is_number = isinstance(value, numbers.Real) or (isinstance(value, np.ndarray | Symbol) and value.ndim == 0)
        if not is_number and not (column and isinstance(value, str)):
            kinds = ["a number"]
            if column:
                kinds.append("the name of a column")
            if per_axis:
                kinds.append("a list with one for each axis")
            raise ModelError(f"{option} of {type(part).__name__} must be {', or '.join(kinds)}; got {given!r:.80}.")
    return values


def check_sizes(
    part: object, *options: str, positive: bool = False, per_axis: bool = False, column: bool = False
) -> None:
    """Refuse attributes that are negative or not finite. A column's values are checked later, as they are read."""
    for option in options:
        given = getattr(part, option)
        for value in check_numbers(part, option, per_axis=per_axis, column=column):
            if isinstance(value, Symbol):  # a static parameter, while the model is traced
                require(value, POSITIVE if positive else NOT_NEGATIVE, f"{option} of {type(part).__name__}")
            elif isinstance(value, numbers.Real) and not (0 <= float(value) < math.inf and (value or not positive)):
                words = "positive" if positive else "zero or more"
                raise InvalidValueError(f"{option} of {type(part).__name__} must be finite and {words}, got {given!r}.")
