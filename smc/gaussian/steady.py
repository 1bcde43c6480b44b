"""Lets the Kalman filter skip its covariances once they have reached a steady state, as they do when rows are alike.

A factor that a row has changed only by rounding is put back as it was. The next row of the same kind would then repeat
the same sums, so it uses the gains that are still in the workspace. That changes no bit of any result.
"""

from __future__ import annotations

import math

import numpy as np

from smc.gaussian.cholesky import FEWEST_ROWS
from smc.gaussian.rotations import column_of, copy
from smc.kernels.compiler import inlined, routine

# How far rounding alone may move an entry: in a small factor, and in one that may be a Cholesky factor.
_ROUNDING_OF_ROTATIONS = 2.0**-50
_ROUNDING_OF_CHOLESKY = 1e-12


@routine
def put_back(factor: np.ndarray, previous: np.ndarray, n_states: int, n_kept: int) -> bool:
    """Return whether the states' factor is the previous one but for rounding, and if so make it exactly that.

    An entry is judged beside the diagonal of its row, so that units do not matter.
    """
    tolerance = _ROUNDING_OF_ROTATIONS if n_kept < FEWEST_ROWS else _ROUNDING_OF_CHOLESKY
    for j in range(n_states):
        for i in range(n_states):
            if not abs(factor[i, j] - previous[i, j]) <= tolerance * max(abs(previous[i, j]), abs(previous[i, i])):
                return False
    for j in range(n_states):
        copy(column_of(factor, j), column_of(previous, j), n_states)
    return True


@inlined
def is_like_the_last(calls: np.ndarray, first_call: np.ndarray, readings: np.ndarray, row: int) -> bool:
    """Return whether a row has the matrices and the missing cells of the row before. Its offsets may differ."""
    n_calls = first_call[row + 1] - first_call[row]
    if n_calls != first_call[row] - first_call[row - 1]:
        return False
    is_alike = True
    for call in range(first_call[row], first_call[row + 1]):
        for item in range(1, calls.shape[1]):
            is_alike &= calls[call, item] == calls[call - n_calls, item]
    for column in range(readings.shape[1]):
        is_alike &= math.isnan(readings[row, column]) == math.isnan(readings[row - 1, column])
    return is_alike
