"""The one pass of a Gaussian filter over the rows, and the smoother's pass back."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from smc.gaussian import diffuse, steady
from smc.gaussian.rotations import clear, column_of, copy, sum_squares
from smc.gaussian.step import compress, predict, smooth, update
from smc.gaussian.workspace import HAS_SETTLED, IS_STEADY, N_COLUMNS, N_DIFFUSE, N_KEPT, N_STATES, WORKSPACE, Workspace
from smc.kernels.compiler import entry, floats, inlined, integers, routine
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, fma, load_up_to, spread, store_up_to
from smc.kernels.references import reference

# A call applies one affine map. Its items are where its offset and its matrix begin in a pool of numbers, how many
# outputs and noises it has, and the first column of the readings that it predicts. That is MOVE for a transition.
# A call of the exact filter has a further item, which is how many times it is made.
OFFSET, MATRIX, OUTPUTS, NOISES, COLUMN, REPEATS, EXACT_WIDTH = range(7)
MOVE = -1
LARGEST_VARIANCE = 1e300


class Rows(NamedTuple):
    """The calls of row t are ``calls[first_call[t]:first_call[t + 1]]``. A missing reading is NaN."""

    calls: np.ndarray
    first_call: np.ndarray
    readings: np.ndarray
    is_angle: np.ndarray


class Moments(NamedTuple):
    """A Gaussian for each row, or for none. The factors are transposed. A diffuse state has a NaN mean."""

    means: np.ndarray
    factors: np.ndarray
    variances: np.ndarray


class Links(NamedTuple):
    """For each row, or for none, the affine map that `smooth` takes. `calls` says where each lies in `pool`."""

    calls: np.ndarray
    pool: np.ndarray


class Records(NamedTuple):
    """What a pass keeps of each row.

    `truncation_errors` is the log-likelihood that its angles lose by being taken on their nearest turn. `predicted` is
    taken before the row's first sensor, and is left at zero in a row that has none.
    """

    log_likelihoods: np.ndarray
    truncation_errors: np.ndarray
    predicted: Moments
    filtered: Moments
    links: Links


_MOMENTS = types.NamedTuple([floats(2), floats(3), floats(2)], Moments)
_LINKS = types.NamedTuple([integers(2), floats()], Links)
# The types of the arguments that follow the model, in a kernel that runs a forward pass.
PASS_ARGUMENTS = (
    types.NamedTuple([integers(2), integers(), floats(2), integers()], Rows),
    WORKSPACE,
    types.NamedTuple([floats(), floats(), _MOMENTS, _MOMENTS, _LINKS], Records),
    types.int64,
    types.int64,
)


def forward_pass(write_outputs: Callable[..., bool], is_linear: bool) -> Callable[..., int]:
    """Return the filter's loop, for one way of finding the affine maps.

    ``write_outputs(model, calls, call, workspace)`` writes the outputs of a call, and returns whether that went well.
    The loop returns the row that it could not finish, or -1.
    """

    @inlined
    def filter_rows(model: Any, rows: Rows, g: Workspace, records: Records, first_row: int, stop_row: int) -> int:
        calls, first_call, readings, is_angle = rows
        keeps_predictions = len(records.predicted.means) > 0
        for t in range(first_row, stop_row):
            g.sizes[IS_STEADY] = (
                g.sizes[HAS_SETTLED] and t > 0 and steady.is_like_the_last(calls, first_call, readings, t)
            )
            may_settle = is_linear and not keeps_predictions and g.sizes[N_DIFFUSE] == 0
            log_likelihood = -diffuse.log_volume(g) if g.sizes[N_DIFFUSE] else 0.0
            _begin_row(g, len(records.links.calls) > 0)
            is_predicted = False
            for call in range(first_call[t], first_call[t + 1]):
                column = calls[call, COLUMN]
                if keeps_predictions and column != MOVE and not is_predicted:
                    compress(g)
                    _record_moments(g, records.predicted, t)
                    is_predicted = True
                # A folded call makes all the sub-steps of its gap. Only the exact filter has those.
                for _ in range(calls[call, REPEATS] if is_linear else 1):
                    if not g.sizes[IS_STEADY] and g.sizes[N_COLUMNS] > g.sizes[N_KEPT] * (1 if column == MOVE else 2):
                        compress(g)
                    if not write_outputs(model, calls, call, g):
                        return t
                    if column == MOVE:
                        predict(g, np.int64(0), calls[call, OUTPUTS])
                if column != MOVE:
                    own = at(readings, t * readings.shape[1] + column), at(is_angle, column)
                    log_likelihood += update(g, calls[call, OUTPUTS], calls[call, NOISES], *own, column)
            if not g.sizes[IS_STEADY]:
                log_likelihood += _end_row(g)
                g.sizes[HAS_SETTLED] = may_settle and steady.put_back(
                    g.factor, g.previous_factor, g.sizes[N_STATES], g.sizes[N_KEPT]
                )
            if math.isnan(log_likelihood) or _has_overflowed(g):
                return t
            records.log_likelihoods[t] = log_likelihood
            records.truncation_errors[t] = g.truncation_error[0]
            g.truncation_error[0] = 0.0
            if len(records.filtered.means):
                _record_moments(g, records.filtered, t)
            if len(records.links.calls):
                _record_link(g, records.links, t)
        return -1

    return filter_rows


@entry(_LINKS, WORKSPACE, _MOMENTS, types.int64, types.int64)
def backward_pass(links: Links, g: Workspace, smoothed: Moments, first_row: int, stop_row: int) -> None:
    """Smooth some rows, the last one first."""
    g = reference(g)
    for t in range(stop_row - 1, first_row - 1, -1):
        link = at(links.pool, links.calls[t, OFFSET]), at(links.pool, links.calls[t, MATRIX])
        smooth(g, link, links.calls[t, OUTPUTS], links.calls[t, NOISES], smoothed.means[t], smoothed.factors[t])
        _record_variances(smoothed, t)


@inlined
def _begin_row(g: Workspace, keeps_links: bool) -> None:
    """Note the states' factor. For a smoother, add rows that stand for the variables which the states are made of."""
    d, p = g.sizes[N_STATES], g.sizes[N_DIFFUSE]
    n_kept = g.sizes[N_KEPT] = 2 * d + p if keeps_links else d
    for i in range(d, n_kept):
        g.mean[i] = 0.0
    if g.sizes[IS_STEADY]:
        return
    g.sizes[N_COLUMNS] = d
    clear(at(g.state_scales, 0), d)
    for j in range(d):
        copy(column_of(g.previous_factor, j), column_of(g.factor, j), d)
        if keeps_links:
            clear(at(column_of(g.factor, j), d), d + p)
            g.factor[d + j, j] = 1.0
    for j in range(p):
        for i in range(d, n_kept):
            g.diffuse[i, j] = i == 2 * d + j


@routine
def _end_row(g: Workspace) -> float:
    """Make the states' factor triangular, and find their variances. Returns the diffuse equations' log-volume."""
    compress(g)
    sum_squares(g.factor, g.sizes[N_STATES], g.sizes[N_STATES], at(g.variances, 0))
    if not g.sizes[N_DIFFUSE]:
        return 0.0
    log_volume = diffuse.log_volume(g)
    if diffuse.try_to_collapse(g):
        compress(g)
    return log_volume


@inlined
def _has_overflowed(g: Workspace) -> bool:
    is_fine = True
    for i in range(g.sizes[N_STATES]):
        is_fine &= (g.variances[i] < LARGEST_VARIANCE) & (abs(g.mean[i]) < math.inf)
        for j in range(g.sizes[N_DIFFUSE]):
            is_fine &= abs(g.diffuse[i, j]) < math.inf
    return not is_fine


@inlined
def _record_moments(g: Workspace, moments: Moments, t: int) -> None:
    _, n_columns, d = moments.factors.shape
    mean, factor = at(moments.means, t * d), at(moments.factors, t * n_columns * d)
    if g.sizes[N_DIFFUSE]:
        diffuse.integrate(g, np.int64(0), d)
    copy(mean, column_of(g.integrated, 0) if g.sizes[N_DIFFUSE] else at(g.mean, 0), d)
    for j in range(d + g.sizes[N_DIFFUSE]):
        copy(at(factor, j * d), column_of(g.factor, j) if j < d else column_of(g.integrated, 1 + j - d), d)
    _record_variances(moments, t)


@inlined
def _record_variances(moments: Moments, t: int) -> None:
    """Write the diagonal of a row's covariance, while its factor is still in the cache."""
    _, n_columns, d = moments.factors.shape
    for i in range(0, d, LANES):
        total = spread(0.0)
        for c in range(n_columns):
            entries = load_up_to(at(moments.factors, (t * n_columns + c) * d), i, d, 0.0)
            total = fma(entries, entries, total)
        store_up_to(at(moments.variances, t * d), i, d, total)


@inlined
def _record_link(g: Workspace, links: Links, t: int) -> None:
    """The kept rows are an affine function of the states' variables, of the diffuse ones, and of further noise."""
    d, p, n_kept, n_columns = g.sizes[N_STATES], g.sizes[N_DIFFUSE], g.sizes[N_KEPT], g.sizes[N_COLUMNS]
    start = links.calls[t, OFFSET]
    copy(at(links.pool, start), at(g.mean, 0), n_kept)
    links.calls[t, OUTPUTS] = n_kept
    links.calls[t, NOISES] = n_columns - d
    if g.sizes[IS_STEADY]:
        links.calls[t, MATRIX] = links.calls[t - 1, MATRIX]
        links.calls[t + 1, OFFSET] = start + n_kept
        return
    links.calls[t, MATRIX] = start + n_kept
    for j in range(d + p):
        source = column_of(g.factor, j) if j < d else column_of(g.diffuse, j - d)
        copy(at(links.pool, start + (1 + j) * n_kept), source, n_kept)
    end = start + (1 + d + p) * n_kept
    for j in range(d, n_columns):
        copy(at(links.pool, end), at(column_of(g.factor, j), d), n_kept - d)
        end += n_kept - d
    links.calls[t + 1, OFFSET] = end
