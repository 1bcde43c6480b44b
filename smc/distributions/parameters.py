"""The conversion of users' parameters to arrays, real or symbolic."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

import numpy as np

from smc.errors import ModelError
from smc.tracing.symbol import as_array
from smc.typing import Array


def numeric(value: object, subject: str) -> Array:
    """Return the value as an array of numbers. A list gives the components of a vector, which become the last axis."""
    if isinstance(value, list | tuple) and not _only_numbers(value):
        return _stack([numeric(part, subject) for part in value], -1, subject)
    try:
        array = as_array(value)
    except ValueError as error:
        raise ModelError(f"{subject} has rows of different lengths: {value!r}.") from error
    if array.dtype.kind not in "biuf":
        raise ModelError(f"{subject} must be numbers, got {value!r:.80}.")
    return array


def matrix(value: object, subject: str) -> Array:
    """Return the value as an array of numbers. A list gives the rows of a matrix, which fills the last two axes."""
    if isinstance(value, list | tuple) and not _only_numbers(value):
        rows = [numeric(row, subject) for row in value]
        return _stack(rows, -2 if any(row.ndim for row in rows) else -1, subject)
    return numeric(value, subject)


def _only_numbers(values: Sequence[object]) -> bool:
    return all(_only_numbers(v) if isinstance(v, list | tuple) else isinstance(v, numbers.Real) for v in values)


def _stack(parts: list[Array], axis: int, subject: str) -> Array:
    try:
        return np.stack(np.broadcast_arrays(*parts), axis)
    except ValueError as error:
        raise ModelError(f"The parts of {subject} have shapes {[part.shape for part in parts]}.") from error
