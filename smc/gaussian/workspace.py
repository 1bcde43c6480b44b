"""The memory in which the Gaussian step works.

A filter's belief is held in square-root form, as ``mean + factor @ xi + diffuse @ delta``. The variables xi are
standard normal, and the variables delta have a flat prior. Each array has these rows, in order:

1. the states;
2. when smoothing, the xi and delta of the previous row of data, to learn how they follow from this row's;
3. the outputs of the affine map that is being applied;
4. from `first_equation` on, what the readings have said of delta (see `diffuse`).

The first two kinds are the rows that are kept. Kernels work on sixteen rows at a time, and may spill into unused ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from smc.kernels.compiler import aligned, floats, integers
from smc.kernels.lanes import LANES

# The items of `Workspace.sizes`.
N_STATES = 0
N_KEPT = 1  # The outputs begin at this row.
N_COLUMNS = 2  # of `factor` that are in use
N_DIFFUSE = 3  # It falls to zero once the readings have turned the diffuse variables into ordinary ones.
IS_STEADY = 4  # Whether this row repeats the last one's covariances, so that only the means need to be worked out.
HAS_MOVED = 5  # Whether the factor has been spread over new columns since it was last made triangular.
HAS_SETTLED = 6  # Whether the last row left the factor as it found it.

TILE_WIDTH = 8  # `tiles.tile` makes so many columns of a product at a time, and may read unused ones.

# What `Workspace.status` may say of a diffuse variable. Checkpoints store these numbers.
FIXED, OPEN, DETERMINED = range(3)


class Workspace(NamedTuple):
    """The arrays of one filter. Matrices are stored by columns.

    Attributes
    ----------
    peaks : array
        The largest size that each mean has had, which is the scale of its rounding error.
    output_sizes, output_scales : array
        For each output, the size of the terms that made its mean, and of those that made its row of `factor`.
    state_scales, inherited_scales : array
        The `output_scales` of this row's latest move, and what an output inherits of those. A state that is a sum which
        cancels, such as a conserved total, holds rounding of that scale however small it is itself.
    gains, innovations, innovation_stds, log_innovation_stds : array
        For each column of the data, those of its latest reading, given all the readings before it.
    truncation_error : array of one item
        The log-likelihood that has been lost by keeping only the nearest term of each angle's wrapped normal density.
    integrated : array
        The means once delta has been integrated out, and then the columns that this adds to the factor.
    previous_factor : array
        The states' factor at the start of the row.
    root, condition_sums : array
        A Cholesky factor that is being made, and the partial sums of the estimate of its condition number.
    envelopes : array
        For each strip of a matrix that is being multiplied, where it is not zero (see `tiles`).
    """

    sizes: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    diffuse: np.ndarray
    status: np.ndarray
    first_equation: int
    peaks: np.ndarray
    output_sizes: np.ndarray
    output_scales: np.ndarray
    state_scales: np.ndarray
    inherited_scales: np.ndarray
    gains: np.ndarray
    innovations: np.ndarray
    innovation_stds: np.ndarray
    log_innovation_stds: np.ndarray
    truncation_error: np.ndarray
    integrated: np.ndarray
    variances: np.ndarray
    previous_factor: np.ndarray
    root: np.ndarray
    condition_sums: np.ndarray
    envelopes: np.ndarray


_MATRIX = floats(2, order="F")
WORKSPACE = types.NamedTuple(
    [
        *(integers(), floats(), _MATRIX, _MATRIX, integers(), types.int64),
        *(floats(), floats(), floats(), floats(), floats()),
        *(_MATRIX, floats(), floats(), floats(), floats()),
        *(_MATRIX, floats(), _MATRIX),
        *(_MATRIX, floats(), integers(2)),
    ],
    Workspace,
)


def new_workspace(n_kept: int, n_outputs: int, n_noises: int, n_diffuse: int = 0, n_readings: int = 0) -> Workspace:
    """Return one of zeros, with room for a map of so many outputs and noises, and for so many columns of data."""
    first_equation = _whole_lanes(n_kept + n_outputs + LANES)
    # An odd number of cache lines spreads a row over the cache.
    n_rows = first_equation + _whole_lanes(2 * n_diffuse) + 8
    n_columns = 2 * n_kept + max(n_noises, n_diffuse) + TILE_WIDTH

    def matrix(n_columns: int) -> np.ndarray:
        return aligned(max(n_columns, 2), n_rows).T  # With fewer columns, Numba would take it for one stored by rows.

    return Workspace(
        sizes=np.zeros(7, np.int64),
        mean=aligned(n_rows),
        factor=matrix(n_columns),
        diffuse=matrix(n_diffuse),
        status=np.full(n_diffuse, OPEN),
        first_equation=first_equation,
        peaks=aligned(n_rows),
        output_sizes=np.zeros(n_rows),
        output_scales=np.zeros(n_rows),
        state_scales=np.zeros(n_rows),
        inherited_scales=np.zeros(n_rows),
        gains=matrix(n_readings),
        innovations=np.zeros(n_readings),
        innovation_stds=np.zeros(n_readings),
        log_innovation_stds=np.zeros(n_readings),
        truncation_error=np.zeros(1),
        integrated=matrix(1 + n_diffuse),
        variances=np.zeros(n_rows),
        previous_factor=matrix(n_kept),
        root=matrix(first_equation),
        condition_sums=aligned(n_rows),
        envelopes=np.zeros((n_rows + n_columns, 2), np.int64),
    )


def _whole_lanes(n: int) -> int:
    return -(-n // LANES) * LANES
