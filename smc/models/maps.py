"""A map of some quantity over the plane, for sensors that read it."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smc.errors import ModelError
from smc.tracing.checks import require
from smc.tracing.graph import Rule
from smc.tracing.symbol import as_array
from smc.tracing.tables import lookup
from smc.typing import Array


class GridMap:
    """Values on a rectangular grid, interpolated bilinearly. Call it with positions, on either engine.

    Parameters
    ----------
    x, y : array
        The grid's coordinates along each axis. They may be uneven, and may rise or fall.
    values : array of shape (len(x), len(y))
        ``values[i, j]`` lies at ``(x[i], y[j])``. An image has its rows along y, so pass its transpose.
    outside : "error", "nearest" or a number
        What a position beyond the edge gets: a `ModelError`; the value at the nearest point of the edge; or a number.

    Examples
    --------
    >>> depth = smc.models.GridMap([0, 10], [0, 5, 20], [[1, 2, 4], [3, 4, 8]], outside="nearest")
    >>> depth(np.array([5.0, 99.0]), np.array([2.5, 20.0]))
    array([2.5, 8. ])
    """

    def __init__(self, x: ArrayLike, y: ArrayLike, values: ArrayLike, *, outside: str | float = "error") -> None:
        axes = [np.array(axis, float) for axis in (x, y)]
        table: np.ndarray = np.ma.filled(np.ma.array(values, float), np.nan)
        if any(axis.ndim != 1 for axis in axes) or table.shape != (axes[0].size, axes[1].size):
            raise ModelError(
                f"GridMap needs values of shape (len(x), len(y)), and x and y of one dimension; got {table.shape}, "
                f"{axes[0].shape} and {axes[1].shape}. If the rows run along y, pass the transpose."
            )
        for name, axis in zip("xy", axes, strict=True):
            gaps = np.diff(axis)
            if not (len(gaps) and np.isfinite(gaps).all() and ((gaps > 0).all() or (gaps < 0).all())):
                raise ModelError(f"{name} of GridMap must hold two coordinates or more, that only rise or only fall.")
        if not np.isfinite(table).all():
            i, j = np.argwhere(~np.isfinite(table))[0]
            raise ModelError(f"GridMap has the value {table[i, j]} at ({axes[0][i]:g}, {axes[1][j]:g}). Fill it in.")
        if outside not in ("error", "nearest") and not (isinstance(outside, numbers.Real) and np.isfinite(outside)):
            raise ModelError(f"outside must be 'error', 'nearest' or a finite number; got {outside!r}.")
        self.x, self.y = map(np.sort, axes)
        self.values = table[np.ix_(*map(np.argsort, axes))]
        self.outside = outside

    def __call__(self, x: Array, y: Array) -> Array:
        (i, across, is_beside), (j, up, is_beyond) = self._locate(x, self.x, "x"), self._locate(y, self.y, "y")
        below, above = (
            (1 - across) * lookup(self.values, i, row) + across * lookup(self.values, i + 1, row) for row in (j, j + 1)
        )
        inside = (1 - up) * below + up * above
        return inside if isinstance(self.outside, str) else np.where(is_beside | is_beyond, self.outside, inside)

    def _locate(self, position: Array, knots: np.ndarray, name: str) -> tuple[Any, Any, Any]:
        """Return each position's cell along an axis, how far across that it lies, and whether it is off the map."""
        position, low, high = as_array(position), float(knots[0]), float(knots[-1])
        if self.outside == "error":
            words = f"from {low:g} to {high:g}. To allow others, give the map outside='nearest', or a number"
            require(position, Rule(low, high, words), f"{name} in GridMap")
        nearest = np.clip(position, low, high)
        cell = np.searchsorted(knots[1:-1], nearest, "right") if len(knots) > 2 else 0
        return cell, (nearest - lookup(knots, cell)) / lookup(np.diff(knots), cell), nearest != position
