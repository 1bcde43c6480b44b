"""What an automatic routine chose, and why."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd


class Trial(NamedTuple):
    """One attempt of a particle method. Its `error` is infinite if it lost the posterior."""

    method: str
    n_particles: int
    n_runs: int
    n_rows: int
    error: float
    outcome: str


@dataclass(frozen=True, repr=False)
class Choice:
    """The choice that `auto_filter` or `auto_smoother` made.

    Attributes
    ----------
    method : str
        "kalman", "hmm", or a method of `particle_filter`, or a filter of `particle_smoother`.
    reason : str
    n_particles, n_runs : int
        The particles in each run, and how many runs were pooled. Both are zero for an exact method.
    error : float
        The accuracy that was reached: the largest over the states of the RMS of ``mcse / std``. It is zero for an
        exact method, and infinite if it cannot be told.
    tolerance : float
    """

    method: str
    reason: str
    tolerance: float
    n_particles: int = 0
    n_runs: int = 0
    error: float = 0.0
    _trials: tuple[Trial, ...] = ()

    @property
    def trials(self) -> pd.DataFrame:
        """Every attempt of a particle method in turn, with the rows that it went through and its projected error."""
        return pd.DataFrame(self._trials, columns=Trial._fields)

    def __repr__(self) -> str:
        return self.reason
