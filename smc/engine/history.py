"""The particles of past rows, which smoothers look back over."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from smc.memory import require_memory


class History(NamedTuple):
    """A ring buffer of rows: row t is at t modulo the length. `parents` index the previous row's particles."""

    particles: np.ndarray  # (rows, columns, n): the first columns of the cloud
    weights: np.ndarray  # (rows, n), each row summing to one
    parents: np.ndarray  # (rows, n)

    @classmethod
    def empty(cls, n_rows: int, n_columns: int, n_particles: int) -> History:
        size = cls.size(n_rows, n_columns, n_particles)
        require_memory(size, f"The history of {n_particles:,} particles", "Use fewer.")
        shape = n_rows, n_particles
        return cls(np.empty((n_rows, n_columns, n_particles)), np.empty(shape), np.empty(shape, np.int64))

    @staticmethod
    def size(n_rows: int, n_columns: int, n_particles: int) -> int:
        """Return how many bytes a history of this shape takes."""
        return 8 * n_rows * (n_columns + 2) * n_particles
