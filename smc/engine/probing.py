"""The extended and unscented Kalman filters: the square-root filter, with each map found by probing the model.

A call is a function of the states x and of standard normal noise u. Its registers hold x, then a direction in x,
then u. It is probed along the columns of the states' factor, so the slopes that come back are already the rows
that `kernels.gaussian` works on, and no covariance is ever inverted.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.engine.calling import CALLER, Arguments, call, lanes_of
from smc.kernels import gaussian
from smc.kernels.compiler import entry, floats, inlined, integers, routine
from smc.kernels.elementary import wrap
from smc.kernels.gaussian import COLUMN, MOVE, NOISES, OUTPUTS

_NOISE_SPREAD = math.sqrt(3.0)  # matches a normal's fourth moment
_OFFSETS = (1.0, -1.0, 2.0**-10)  # of two sigma points, and of a near one that tells how far an angle has turned
_ROUNDING = 2e-15


def n_new_columns(d: int, m: int) -> int:
    """The most columns of noise that a call adds."""
    return d + 1 + 2 * m


@inlined
def _spread(d: int) -> float:
    """Julier's kappa is 3 - d, but never negative, so that no weight is."""
    return math.sqrt(max(d, 3))


@routine
def _probe(
    caller: Arguments, c: int, W: np.ndarray, centre: np.ndarray, m: int, unscented: bool, found: np.ndarray, k: int
) -> bool:
    """Fill `k` rows of `found`. Direction j has lane j; or, if unscented, three from 3j, with the centre last."""
    registers, room = lanes_of(caller)
    d = len(centre)
    n_lanes = 3 * (d + m) + 1 if unscented else d + m
    for first in range(0, n_lanes, room):
        n = min(room, n_lanes - first)
        for lane in range(n):
            j, sign = ((first + lane) // 3, _OFFSETS[(first + lane) % 3]) if unscented else (first + lane, 1.0)
            for i in range(d):
                along = sign * W[i, j] if j < d else 0.0
                registers[i, lane] = centre[i] + _spread(d) * along if unscented else centre[i]
                registers[d + i, lane] = along
            for i in range(m):
                registers[2 * d + i, lane] = (sign * _NOISE_SPREAD if unscented else 1.0) if j == d + i else 0.0
        if not call(caller, c, n):
            return False
        for i in range(k):
            for lane in range(n):
                found[i, first + lane] = registers[i, lane]
    return True


@routine
def _unscented_row(values: np.ndarray, d: int, m: int, angular: bool, row: np.ndarray, stop: int) -> float:
    """An output's mean. Writes its slopes, and from `stop` on the spread that they leave out."""
    centre, weight, shift = values[3 * (d + m)], 0.5 / _spread(d) ** 2, 0.0
    noise_shift = 0.0
    for j in range(d + m):
        above, below = values[3 * j] - centre, values[3 * j + 1] - centre
        if angular:
            turned = wrap(values[3 * j + 2] - centre) / _OFFSETS[2]
            if abs(wrap(above - turned)) + abs(wrap(below + turned)) > 0.2:  # not a steady turn, so the shorter way
                turned = 0.0
            above -= math.tau * np.rint((above - turned) / math.tau)
            below -= math.tau * np.rint((below + turned) / math.tau)
        bend = above + below
        if abs(bend) < _ROUNDING * (abs(values[3 * j]) + abs(values[3 * j + 1]) + 2 * abs(centre)):
            bend = 0.0
        if j < d:
            row[j], row[stop + j] = (above - below) / (2 * _spread(d)), bend / 2
            shift += weight * bend
        else:
            row[stop + 1 + j], row[stop + 1 + j + m] = (above - below) / (2 * _NOISE_SPREAD), bend * math.sqrt(2.0) / 6
            noise_shift += bend / 6
    for j in range(d):
        row[stop + j] = math.sqrt(2 * weight) * (row[stop + j] - shift)
    row[stop + d] = -math.sqrt(max(1.0 - 2 * d * weight, 0.0)) * shift
    return centre + shift + noise_shift


@entry(
    *(CALLER, types.boolean, integers(2), integers(), floats(2), integers(), integers()),
    *(floats(2), floats(), floats(), floats(), floats(2)),
    *(floats(), floats(2), floats(3), floats(3), types.int64, types.int64),
)
def forward(
    # The model and the data
    caller: Arguments,
    unscented: bool,
    maps: np.ndarray,
    first_call: np.ndarray,
    readings: np.ndarray,
    angular_columns: np.ndarray,
    angular_states: np.ndarray,
    # The state, and working memory. `sizes` holds the spread that each column's prediction last had.
    W: np.ndarray,
    mean: np.ndarray,
    peaks: np.ndarray,
    sizes: np.ndarray,
    found: np.ndarray,
    # Results for each row
    log_likelihoods: np.ndarray,
    means: np.ndarray,
    factors: np.ndarray,
    links: np.ndarray,
    first_row: int,
    stop_row: int,
) -> int:
    """As `passes.forward`, with no diffuse variables. It also stops at the row of a call that fails."""
    d, r, zero = means.shape[1], links.shape[1], np.int64(0)
    top, no_flat = d + r, angular_states[:0]
    for t in range(first_row, stop_row):
        stop, total = d, 0.0
        gaussian.begin_row(W, mean, d, r, stop)
        for c in range(first_call[t], first_call[t + 1]):
            k, m, column = maps[c, OUTPUTS], maps[c, NOISES], maps[c, COLUMN]
            for i in range(d):
                mean[i] = wrap(mean[i]) if angular_states[i] else mean[i]
            if not _probe(caller, c, W, mean[:d], m, unscented, found, k if unscented else 2 * k):
                return t
            n_new = d + 1 + 2 * m if unscented else m
            for i in range(top + k):
                for j in range(stop if i < top else 0, stop + n_new):
                    W[i, j] = 0.0
            for i in range(k):
                if unscented:
                    angular = angular_states[i] if column == MOVE else angular_columns[column + i]
                    mean[top + i] = _unscented_row(found[i], d, m, angular != 0, W[top + i], stop)
                else:
                    mean[top + i] = found[i, 0]
                    for j in range(d + m):
                        W[top + i, j if j < d else stop + j - d] = found[k + i, j]
                if column != MOVE:
                    gaussian.drop_residue(W, top + i, zero, stop, n_new, sizes[column + i] + 0.01 * abs(mean[top + i]))
                    for j in range(d):
                        sizes[column + i] = max(sizes[column + i] if j else 0.0, abs(W[top + i, j]))
            stop += n_new
            for i in range(k):
                if column == MOVE:
                    mean[i] = mean[top + i]
                    for j in range(stop):
                        W[i, j] = W[top + i, j]
                elif not math.isnan(readings[t, column + i]):
                    reading = readings[t, column + i]
                    miss = mean[top + i] - reading
                    mean[top + i] = wrap(miss) if angular_columns[column + i] else miss
                    density, stop = gaussian.condition(W, mean, peaks, no_flat, top + i, top, top + k, stop)
                    if math.isnan(density) and abs(mean[top + i]) > gaussian.CONSISTENT * abs(reading):
                        return t
                    total += 0.0 if math.isnan(density) else density
            stop = max(gaussian.close_columns(W, top, zero, stop), d)
        gaussian.close_columns(W, top, zero, stop)
        log_likelihoods[t] = total
        gaussian.end_row(W, mean, d, factors[t], links[t])
        for i in range(d):
            means[t, i] = mean[i]
    return -1
