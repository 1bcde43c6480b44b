"""Where each named state lives among the columns of floats that the algorithms work on."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from smc.distributions.frozen import as_distribution
from smc.distributions.parameters import numeric
from smc.errors import ModelError
from smc.results.estimate import as_columns
from smc.ssm.components import Diffuse
from smc.typing import Array

Shapes = Mapping[Any, tuple[int, ...]]
MAX_STATES = 100_000


def names_in(key: Any) -> tuple[Any, ...]:
    """Return the names under one key of a mapping of distributions."""
    return key if isinstance(key, tuple) else (key,)


class Layout:
    """The states of a model, in the order of `initial`.

    Attributes
    ----------
    shapes : dict
        ``()`` for a scalar state and ``(k,)`` for a vector.
    columns : dict
        Each state's range of columns.
    labels : list of str
        Each column's name in a result.
    angles : frozenset
        The states and observed columns that are angles.
    circular : set
        Those that calls have given a distribution on the circle. They are summarised as angles, even if not listed.
    """

    def __init__(self, initial: Mapping[Any, Any], angles: Iterable[Any]) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.columns: dict[str, range] = {}
        self.labels: list[str] = []
        self.angles = frozenset(angles)
        self.circular: set[Any] = set()
        for key, distribution in initial.items():
            for name in names_in(key):
                if not isinstance(name, str) or name in self.shapes:
                    raise ModelError(f"Each state in `initial` needs a name of its own, as a string; got {name!r}.")
                shape = () if isinstance(key, tuple) else _shape_of(name, distribution)
                if len(self.labels) + math.prod(shape) > MAX_STATES:
                    raise ModelError(
                        f"With {name!r}, of shape {shape}, the model has over {MAX_STATES:,} states, the limit. "
                        "Split it into independent models, and give `initial` the distribution of one particle, "
                        "not of all."
                    )
                self._append(name, shape)

    def _append(self, name: str, shape: tuple[int, ...]) -> None:
        self.shapes[name] = shape
        self.columns[name] = range(len(self.labels), len(self.labels) + math.prod(shape))
        self.labels += [f"{name}[{k}]" for k in range(shape[0])] if shape else [name]

    def extended(self, shapes: Shapes) -> Layout:
        """Return a layout with further columns after the states, for what an algorithm keeps beside each particle."""
        layout = copy.deepcopy(self)
        for name, shape in shapes.items():
            layout._append(name, shape)
        return layout

    def join(self, states: Any) -> Array:
        """Return the states side by side, as floats of shape (n, columns). They may be symbols."""
        return np.column_stack([states[name].astype(float) for name in self.shapes])

    def split(self, table: Array, dtypes: Mapping[str, np.dtype]) -> dict[str, Array]:
        """Return the states in a table of shape (n, columns). This is the inverse of `join`."""
        return {
            name: table[:, slice(span.start, span.stop) if self.shapes[name] else span.start].astype(dtypes[name])
            for name, span in self.columns.items()
        }

    def column_dtypes(self, dtypes: Mapping[str, np.dtype]) -> list[np.dtype]:
        """Return the type of each column, given that of each state."""
        return [dtypes[name] for name, columns in self.columns.items() for _ in columns]

    def is_direction(self, name: Any) -> bool:
        """Return whether a state or an observed column is summarised as an angle."""
        return name in self.angles or name in self.circular

    def angular(self) -> np.ndarray:
        """Return whether each column is summarised as an angle."""
        return np.array([self.is_direction(name) for name, columns in self.columns.items() for _ in columns])

    def wrapped(self) -> np.ndarray:
        """Return whether each column is a listed angle, which a move wraps."""
        return np.array([name in self.angles for name, columns in self.columns.items() for _ in columns])

    def angle_labels(self) -> tuple[str, ...]:
        return tuple(label for label, is_angle in zip(self.labels, self.angular(), strict=True) if is_angle)

    def unpack(self, table: np.ndarray, dtypes: Mapping[str, np.dtype]) -> dict[str, np.ndarray]:
        """Return copies of the states in a table of shape (columns, n)."""
        return self.split(table.T, dtypes)

    def pack(self, states: Mapping[str, np.ndarray], table: np.ndarray) -> None:
        """Write the given states into a table of shape (columns, n), skipping any that lie beyond its columns."""
        for name, span in self.columns.items():
            if name in states and span.start < len(table):
                table[span.start : span.stop] = states[name].T

    def frame(self, table: np.ndarray, dtypes: Mapping[str, np.dtype], index: pd.Index | None = None) -> pd.DataFrame:
        """Return a table of shape (columns, n) as a frame, in which integer states are integers."""
        if all(dtypes[name] == np.float64 for name in self.columns):
            return pd.DataFrame(table[: len(self.labels)].T, index, as_columns(tuple(self.labels)), copy=True)
        columns = {self.labels[k]: table[k].astype(dtypes[name]) for name, span in self.columns.items() for k in span}
        return pd.DataFrame(columns, index=index, copy=False)


def _shape_of(name: str, distribution: Any) -> tuple[int, ...]:
    if isinstance(distribution, Diffuse):
        return () if distribution.size is None else (distribution.size,)
    initial = as_distribution(distribution) or numeric(distribution, f"The initial value of {name!r}")
    shape: tuple[int, ...] = initial.shape
    if len(shape) > 1 or 0 in shape:
        raise ModelError(
            f"The initial distribution of {name!r} has shape {shape}, but a state is a scalar or a vector."
        )
    return shape
