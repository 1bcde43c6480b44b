"""The exact filter's pass over several series, which can also keep a trail of its gains for `score` to go back over."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from smc.gaussian.passes import MATRIX, NOISES, OFFSET, OUTPUTS, PASS_ARGUMENTS, Records, Rows, forward_pass
from smc.gaussian.rotations import column_of, copy
from smc.gaussian.step import apply_affine
from smc.gaussian.workspace import IS_STEADY, N_COLUMNS, N_DIFFUSE, N_STATES, OPEN, WORKSPACE, Workspace
from smc.kernels.compiler import entry, floats, inlined, integers, routine
from smc.kernels.intrinsics import at
from smc.kernels.references import reference


class Trail(NamedTuple):
    """What a pass leaves behind. With no rows, it keeps nothing.

    Attributes
    ----------
    sources : array of shape (rows,)
        The row whose gains and covariances each row has used. That is an earlier one in a steady state.
    gains : array of shape (rows, columns, states + outputs)
    innovations, stds : array of shape (rows, columns)
    places : array of shape (calls,)
        Where the states' moments before each call are to be kept, or -1 if they are not.
    means, covariances : array
    """

    sources: np.ndarray
    gains: np.ndarray
    innovations: np.ndarray
    stds: np.ndarray
    places: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, n_columns: int, n_states: int, n_outputs: int, is_kept: np.ndarray) -> Trail:
        shape, n_kept = (n_rows, n_columns), np.count_nonzero(is_kept)
        return cls(
            np.zeros(n_rows, np.int64),
            np.zeros((*shape, n_states + n_outputs)),
            np.zeros(shape),
            np.zeros(shape),
            np.where(is_kept, np.cumsum(is_kept) - 1, -1),
            np.zeros((n_kept, n_states)),
            np.zeros((n_kept, n_states, n_states)),
        )


TRAIL = types.NamedTuple([integers(), floats(3), floats(2), floats(2), integers(), floats(2), floats(3)], Trail)
NO_TRAIL = Trail.empty(0, 0, 0, 0, np.zeros(0, bool))


@inlined
def _write_outputs(model: tuple[np.ndarray, Trail], calls: np.ndarray, call: int, g: Workspace) -> bool:
    pool, trail = model
    if len(trail.places) and trail.places[call] >= 0:
        d, place = g.sizes[N_STATES], trail.places[call]
        copy(at(trail.means, place * d), at(g.mean, 0), d)
        if not g.sizes[IS_STEADY]:
            _keep_covariance(g, trail.covariances, place)
    offset, matrix = at(pool, calls[call, OFFSET]), at(pool, calls[call, MATRIX])
    apply_affine(g, offset, matrix, calls[call, OUTPUTS], calls[call, NOISES])
    return True


@routine
def _keep_covariance(g: Workspace, covariances: np.ndarray, place: int) -> None:
    d = g.sizes[N_STATES]
    target = at(covariances, place * d * d)
    for k in range(d * d):
        target[k] = 0.0
    for c in range(g.sizes[N_COLUMNS]):
        column = column_of(g.factor, c)
        for i in range(d):
            if column[i] != 0.0:
                for j in range(d):
                    target[i * d + j] += column[i] * column[j]


@inlined
def _keep_gains(g: Workspace, trail: Trail, t: int) -> None:
    _, n_columns, width = trail.gains.shape
    trail.sources[t] = trail.sources[t - 1] if g.sizes[IS_STEADY] else t
    for column in range(n_columns):
        trail.innovations[t, column] = g.innovations[column]
        trail.stds[t, column] = g.innovation_stds[column]
        if not g.sizes[IS_STEADY]:
            copy(at(trail.gains, (t * n_columns + column) * width), column_of(g.gains, column), width)


@routine
def _restart(g: Workspace, fresh: Workspace) -> None:
    for k in range(len(g.sizes)):
        g.sizes[k] = fresh.sizes[k]
    for k in range(len(g.status)):
        g.status[k] = fresh.status[k]
    copy(at(g.mean, 0), at(fresh.mean, 0), len(g.mean))
    copy(at(g.peaks, 0), at(fresh.peaks, 0), len(g.peaks))
    copy(column_of(g.factor, 0), column_of(fresh.factor, 0), len(g.factor) * g.sizes[N_STATES])
    copy(column_of(g.diffuse, 0), column_of(fresh.diffuse, 0), len(g.diffuse) * len(g.status))


_filter_rows = forward_pass(_write_outputs, is_linear=True)


@entry(types.Tuple([floats(), TRAIL]), WORKSPACE, integers(), *PASS_ARGUMENTS)
def pass_over_series(
    model: tuple[np.ndarray, Trail],
    fresh: Workspace,
    series: np.ndarray,
    rows: Rows,
    g: Workspace,
    records: Records,
    first_row: int,
    stop_row: int,
) -> int:
    """Filter some rows, and go back to a `fresh` workspace at each new series. Return the row that failed, or -1.

    A series fails at its last row if it has left a diffuse variable open.
    """
    g, fresh, records = reference(g), reference(fresh), reference(records)
    for t in range(first_row, stop_row):
        if t == 0 or series[t] != series[t - 1]:
            _restart(g, fresh)
        if _filter_rows(model, rows, g, records, t, t + 1) >= 0:
            return t
        if len(model[1].sources):
            _keep_gains(g, model[1], t)
        if g.sizes[N_DIFFUSE] and (t + 1 == len(series) or series[t + 1] != series[t]):
            for k in range(len(g.status)):
                if g.status[k] == OPEN:
                    return t
    return -1
