"""The arguments of ready-made parts, which are checked at the line that gives them."""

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


def names(value: Any, option: str, counts: Sequence[int] = ()) -> tuple[str, ...]:
    """One name, or an ordered list of them, whose length is among `counts` if any are given."""
    listed = (value,) if isinstance(value, str) else tuple(value) if isinstance(value, Iterable) else ()
    if isinstance(value, set) or len(set(listed)) < len(listed) or len(listed) not in (counts or [len(listed) or 1]):
        wanted = " or ".join(map(str, counts)) or "some"
        raise ModelError(f"{option} must list {wanted} different names in order, got {value!r}.")
    return listed


def each(value: Any, count: int, option: str) -> list[Any]:
    """A value for each axis, from one for all or a list."""
    if not isinstance(value, list | tuple | np.ndarray | Symbol) or getattr(value, "ndim", 1) == 0:
        return [value] * count
    if len(value) != count:
        raise ModelError(f"{option} must be one value, or a list of {count}; got {value!r}.")
    return list(value)


def number_or_column(value: Any, step: Step) -> Any:
    """The value itself, or this row's cell of the column that it names."""
    return step[value] if isinstance(value, str) else value


def check_numbers(part: Any, option: str, *, per_axis: bool = False, column: bool = False) -> list[Any]:
    """The values of an attribute that must be a number; or one for each axis, or a column's name, where allowed."""
    given = getattr(part, option)
    listed = (per_axis and isinstance(given, list | tuple)) or (
        isinstance(given, np.ndarray | Symbol) and given.ndim == 1
    )
    values = list(given) if listed else [given]
    for value in values:
        is_number = isinstance(value, numbers.Real) or (isinstance(value, np.ndarray | Symbol) and value.ndim == 0)
        if not is_number and not (column and isinstance(value, str)):
            kinds = ["a number", *["the name of a column"] * column, *["a list with one for each axis"] * per_axis]
            raise ModelError(f"{option} of {type(part).__name__} must be {', or '.join(kinds)}; got {given!r:.80}.")
    return values


def check_sizes(part: Any, *options: str, positive: bool = False, per_axis: bool = False, column: bool = False) -> None:
    """Refuse attributes that are negative or not finite. The name of a column is checked as its values are read."""
    for option in options:
        given = getattr(part, option)
        for value in check_numbers(part, option, per_axis=per_axis, column=column):
            if isinstance(value, Symbol):  # a static parameter, while the model is traced
                require(value, POSITIVE if positive else NOT_NEGATIVE, f"{option} of {type(part).__name__}")
            elif isinstance(value, numbers.Real) and not (0 <= float(value) < math.inf and (value or not positive)):
                words = "positive" if positive else "zero or more"
                raise InvalidValueError(f"{option} of {type(part).__name__} must be finite and {words}, got {given!r}.")
