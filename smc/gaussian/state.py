"""What a Gaussian filter carries from one row to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smc.gaussian.passes import Moments
from smc.gaussian.workspace import OPEN


class State(NamedTuple):
    """All that passes from one row to the next. Checkpoints store these fields, under these names.

    Attributes
    ----------
    W : array
        The diffuse columns, and then the factor. Its rows are the states, and then the diffuse equations.
    mean, peaks : array
        As in a `Workspace`, for the same rows.
    flat : array
        The status of each diffuse variable.
    """

    W: np.ndarray
    mean: np.ndarray
    peaks: np.ndarray
    flat: np.ndarray

    @classmethod
    def of(cls, mean: np.ndarray, factor: np.ndarray, diffuse_states: Sequence[int] = ()) -> State:
        """Return the start with a mean and a square factor. The states at some places may be diffuse."""
        d, p = len(mean), len(diffuse_states)
        W = np.zeros((d + p, p + d))
        W[list(diffuse_states), range(p)] = 1.0
        W[:d, p:] = factor
        mean = np.append(mean, np.zeros(p))
        return cls(W, mean, np.abs(mean), np.full(p, OPEN))

    def only_diffuse(self) -> State:
        """Return this start with no mean and no noise, for a schedule whose first part draws those."""
        W = self.W.copy()
        W[:, len(self.flat) :] = 0.0
        return State(W, np.zeros_like(self.mean), np.zeros_like(self.peaks), self.flat)

    def moments(self) -> Moments:
        """Return the one Gaussian of a start that no reading has touched."""
        p = len(self.flat)
        states = self.W[: len(self.W) - p]
        mean = np.where(states[:, :p].any(axis=1), np.nan, self.mean[: len(states)])
        factor = states[:, p:]
        return Moments(mean[None], factor.T[None], np.sum(factor**2, axis=1)[None])
