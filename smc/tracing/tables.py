"""Lookups in constant arrays, at indices that depend on the particle."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smc.errors import ModelError
from smc.tracing.checks import require, require_whole
from smc.tracing.graph import LOOKUP, SEARCH, Rule, UntraceableError
from smc.tracing.symbol import Symbol, as_array, elementwise
from smc.tracing.ufuncs import BOOL, FLOAT, INT
from smc.typing import Array


def lookup(table: ArrayLike, *indices: Array) -> Array:
    """Read a constant array at indices that may differ by particle, on either engine.

    Parameters
    ----------
    table : array
        A map, a list of beacons, a transition matrix.
    *indices : arrays of whole numbers
        One for each leading axis of `table`, broadcast together. Any axes left over come last in the result.

    Raises
    ------
    ModelError
        If an index is negative, too large or fractional. Clip it first if particles may leave the table.

    Examples
    --------
    >>> smc.lookup([[0.9, 0.1], [0.2, 0.8]], np.array([1, 1, 0]), 0)
    array([0.2, 0.2, 0.9])
    """
    values = np.asarray(table)
    if values.dtype.kind not in "biuf" or not 0 < len(indices) <= values.ndim:
        raise ModelError(
            "smc.lookup needs a table of numbers, and at most one index for each axis; "
            f"got {len(indices)} for {values.dtype} of shape {values.shape}."
        )
    place: Any = np.float64(0.0)
    for axis, (index, size) in enumerate(zip(map(as_array, indices), values.shape, strict=False)):
        subject = f"index {axis} of smc.lookup"
        require(index, Rule(0, size - 1, f"from 0 to {size - 1}"), subject)
        require_whole(index, subject)
        place = place * size + index
    rest = values.shape[len(indices) :]
    if rest:
        place = place[(..., *[None] * len(rest))] * math.prod(rest) + np.arange(math.prod(rest)).reshape(rest)
    dtype = {"b": BOOL, "f": FLOAT}.get(values.dtype.kind, INT)
    if isinstance(place, Symbol):
        return _read(LOOKUP, values, place, dtype)
    inside = np.clip(place.astype(np.intp), 0, values.size - 1)  # This matters only under `unchecked`.
    return values[np.unravel_index(inside, values.shape)].astype(dtype)


def _read(op: str, table: np.ndarray, argument: Symbol, dtype: np.dtype) -> Any:
    number = argument.graph.table(np.ascontiguousarray(table, dtype=float).ravel())
    return elementwise(lambda graph, term: graph.node(op, term, detail=number), dtype, argument)


def searchsorted(a: ArrayLike, v: Symbol, side: str = "left") -> Any:
    """Trace `numpy.searchsorted` in a constant table."""
    table = np.asarray(a, dtype=float)
    return _read(SEARCH, table if side == "right" else np.nextafter(table, np.inf), v, INT)


def interp(x: Array, xp: ArrayLike, fp: ArrayLike, left: Array = None, right: Array = None) -> Array:
    """Trace `numpy.interp` in constant tables."""
    knots, heights = np.asarray(xp, dtype=float), np.asarray(fp, dtype=float)
    if len(knots) < 2 or not np.all(np.diff(knots) > 0) or not np.isfinite([knots, heights]).all():
        raise UntraceableError("numpy.interp in a table that is not finite and strictly increasing")
    slopes = np.append(np.diff(heights) / np.diff(knots), 0.0)
    piece = searchsorted(knots[1:], x, "right")
    slope, knot, height = (_read(LOOKUP, table, piece, FLOAT) for table in (slopes, knots, heights))
    inside = np.where(x > knots[-1], heights[-1] if right is None else right, slope * (x - knot) + height)
    return np.where(x < knots[0], heights[0] if left is None else left, inside)
