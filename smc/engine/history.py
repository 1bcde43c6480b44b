"""The particles of past rows, which smoothers look back over."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class History(NamedTuple):
    """Row t lies at place t modulo the length. `parents` are places among the previous row's particles."""

    particles: np.ndarray  # (rows, columns, n): the first columns of the cloud
    weights: np.ndarray  # (rows, n), each row summing to one
    parents: np.ndarray  # (rows, n)

    @classmethod
    def empty(cls, n_rows: int, n_columns: int, n: int) -> History:
        return cls(np.empty((n_rows, n_columns, n)), np.empty((n_rows, n)), np.empty((n_rows, n), np.int64))

    @staticmethod
    def size(n_rows: int, n_columns: int, n: int) -> int:
        """In bytes."""
        return 8 * n_rows * (n_columns + 2) * n
