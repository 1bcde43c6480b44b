"""The Kalman log-likelihood's derivatives in every offset and matrix, by the disturbance smoother (Koopman, 1993).

Going back, r is the gradient of the later readings' log-likelihood in a mean, and N is its negative Hessian. Take a
call with outputs z = c + M x + G w, on states x of mean a and covariance P. With r and N for x and z together,

    d/dc = r_z,    d/dG = (r_z r_z' - N_zz) G,    d/dM = r_z (a + P r_before)' - (N_zx + N_zz M) P.

No covariance is inverted, so the noise may be singular.

A diffuse start adds unknowns delta to the first mean, and the gradient is then an expectation over their posterior.
The innovations, a and r are all affine in delta. So each gets one column for delta's mean, and one for each column of
a root of its covariance. The products above are summed over those columns.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import types

from smc.distributions.special import LOG_ROOT_TWO_PI
from smc.gaussian.passes import COLUMN, MATRIX, MOVE, OFFSET, OUTPUTS, PASS_ARGUMENTS, Rows
from smc.gaussian.series_pass import TRAIL, Trail
from smc.kernels.compiler import Pointer, entry, floats, inlined, integers
from smc.kernels.interrupts import hear_interrupts, rows_between_pauses
from smc.kernels.intrinsics import at
from smc.kernels.references import reference

_SETTLED = 1e-15


class Adjoint(NamedTuple):
    """The memory of the pass back. Below, m is the number of states and outputs, and q is one more than that of delta.

    Attributes
    ----------
    slopes : array
        The result, which is laid out as the pool of offsets and matrices is.
    spans, entries : array
        The entries of its matrix in which call c wants a derivative are ``entries[spans[c, 0]:spans[c, 1]]``. Each is
        a column and an output, in the order of the columns.
    diffuse : array
        The states that start diffuse.
    innovations : array of shape (rows, columns, q)
    means : array of shape (kept calls, states, q)
    information : array of shape (q, q)
    r : array of shape (m, q)
    N, X, last_N : array of shape (m, m)
    remembered : array of shape (calls in a row, entries)
        The terms that N gave in the latest row. They repeat once N has reached a steady state.
    spare : array of shape (2, m + q)
    """

    slopes: np.ndarray
    spans: np.ndarray
    entries: np.ndarray
    diffuse: np.ndarray
    innovations: np.ndarray
    means: np.ndarray
    information: np.ndarray
    r: np.ndarray
    N: np.ndarray
    X: np.ndarray
    last_N: np.ndarray
    remembered: np.ndarray
    spare: np.ndarray


_ADJOINT = types.NamedTuple(
    [floats(), integers(2), integers(2), integers(), floats(3), floats(3), *[floats(2)] * 7], Adjoint
)


@inlined
def _add(target: Pointer, factor: float, source: Pointer, n: int) -> None:
    for i in range(n):
        target[i] += factor * source[i]


@inlined
def _scale(target: Pointer, factor: float, source: Pointer, n: int) -> None:
    for i in range(n):
        target[i] = factor * source[i]


@inlined
def _zero(target: Pointer, n: int) -> None:
    for i in range(n):
        target[i] = 0.0


@inlined
def _dot(first: Pointer, second: Pointer, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += first[i] * second[i]
    return total


@inlined
def _is_used(rows: Rows, trail: Trail, t: int, column: int) -> bool:
    """Return whether a cell holds a reading that was not known exactly beforehand."""
    return not math.isnan(rows.readings[t, column]) and trail.stds[t, column] > 0.0


@inlined
def _follow_delta(pool: np.ndarray, rows: Rows, trail: Trail, b: Adjoint, first_row: int, stop_row: int) -> None:
    """Write the slopes in delta of a series' innovations and means, and the sums of their standardised products."""
    d, q, A = trail.means.shape[1], b.r.shape[1], at(b.r, 0)
    n_columns, m = trail.gains.shape[1:]
    _zero(A, d * q)
    _zero(at(b.information, 0), q * q)
    for k in range(q - 1):
        b.r[b.diffuse[k], 1 + k] = 1.0
    mask = rows_between_pauses(m * m * q + 100)
    for t in range(first_row, stop_row):
        hear_interrupts(t, mask)
        for call in range(rows.first_call[t], rows.first_call[t + 1]):
            M, n, first = at(pool, rows.calls[call, MATRIX]), rows.calls[call, OUTPUTS], rows.calls[call, COLUMN]
            if trail.places[call] >= 0:
                _scale(at(b.means, trail.places[call] * d * q), 1.0, A, d * q)
            _zero(at(A, d * q), n * q)
            for j in range(d):
                for i in range(n):
                    if M[j * n + i] != 0.0:
                        _add(at(A, (d + i) * q), M[j * n + i], at(A, j * q), q)
            if first == MOVE:
                for i in range(d * q):  # A slope that has faded is dropped before it becomes subnormal, and so slow.
                    A[i] = A[d * q + i] if abs(A[d * q + i]) > 1e-140 else 0.0
                continue
            for i in range(n):
                if _is_used(rows, trail, t, first + i):
                    v = at(b.innovations, (t * n_columns + first + i) * q)
                    gain = at(trail.gains, (trail.sources[t] * n_columns + first + i) * m)
                    _scale(v, -1.0, at(A, (d + i) * q), q)
                    for k in range(d + n):
                        _add(at(A, k * q), gain[k], v, q)
                    v[0] = trail.innovations[t, first + i]
                    for k in range(1, q):
                        _add(at(b.information, k * q), v[k] / trail.stds[t, first + i] ** 2, v, k + 1)


@inlined
def _solve_for_delta(information: np.ndarray) -> float:
    """Factor delta's information S as L L', and solve L h = S[:, 0], in place. Return what integrating delta adds."""
    q, gain = len(information), 0.0
    for i in range(1, q):
        row = at(information, i * q)
        for j in range(1, i + 1):
            rest = row[j] - _dot(at(row, 1), at(information, j * q + 1), j - 1)
            row[j] = rest / information[j, j] if j < i else math.sqrt(rest)
        for j in range(1, i):
            row[0] -= row[j] * information[j, 0]
        row[0] /= row[i]
        gain += row[0] ** 2 / 2 - math.log(row[i]) + LOG_ROOT_TWO_PI
    return gain


@inlined
def _standardise(columns: Pointer, value: float, information: np.ndarray) -> None:
    """Turn a value's slopes in delta into its posterior mean, and its slopes in standard normal variables."""
    q = len(information)
    for i in range(1, q):
        columns[i] = (columns[i] - _dot(at(information, i * q + 1), at(columns, 1), i - 1)) / information[i, i]
        value -= columns[i] * information[i, 0]
    columns[0] = value


@inlined
def _back_through_readings(rows: Rows, trail: Trail, b: Adjoint, t: int, call: int, is_settled: bool) -> None:
    """For each reading, with gain K: r += e (v / s² - K'r), and N = (I - e K') N (I - K e') + e e' / s²."""
    d, (m, q) = trail.means.shape[1], b.r.shape
    n, first, n_columns = rows.calls[call, OUTPUTS], rows.calls[call, COLUMN], trail.gains.shape[1]
    r, N, u, w = at(b.r, 0), at(b.N, 0), at(b.spare[0], 0), at(b.spare[1], 0)
    _zero(at(r, d * q), n * q)
    for k in range(0 if is_settled else d + n):
        _zero(at(N, k * m + d * (k < d)), n + d * (k >= d))
    for i in range(n - 1, -1, -1):
        if not _is_used(rows, trail, t, first + i):
            continue
        v = at(b.innovations, (t * n_columns + first + i) * q)
        gain = at(trail.gains, (trail.sources[t] * n_columns + first + i) * m)
        precision = 1 / trail.stds[t, first + i] ** 2
        _standardise(v, trail.innovations[t, first + i], b.information)
        _scale(u, precision, v, q)
        for k in range(d + n):
            _add(u, -gain[k], at(r, k * q), q)
        _add(at(r, (d + i) * q), 1.0, u, q)
        if not is_settled:
            _zero(w, d + n)
            for k in range(d + n):
                _add(w, gain[k], at(N, k * m), d + n)
            for k in range(d + n):
                N[(d + i) * m + k] -= w[k]
                N[k * m + d + i] -= w[k]
            N[(d + i) * (m + 1)] += _dot(gain, w, d + n) + precision


@inlined
def _back_through_map(pool: np.ndarray, rows: Rows, b: Adjoint, call: int, d: int, is_settled: bool) -> None:
    """Take r and N back to the states before a call, and leave X = [I M'] N. The outputs' own rows are kept."""
    (m, q), n, is_move = b.r.shape, rows.calls[call, OUTPUTS], rows.calls[call, COLUMN] == MOVE
    r, N, X, M = at(b.r, 0), at(b.N, 0), at(b.X, 0), at(pool, rows.calls[call, MATRIX])
    if is_move:  # Its outputs are the new states, and nothing later depends on the old ones.
        for i in range(d * q):
            r[d * q + i], r[i] = r[i], 0.0
    for j in range(d):
        for i in range(n):
            if M[j * n + i] != 0.0:
                _add(at(r, j * q), M[j * n + i], at(r, (d + i) * q), q)
    if is_settled:
        return
    first = d if is_move else 0
    for j in range(d):
        if is_move:
            _scale(at(N, (d + j) * m + d), 1.0, at(N, j * m), d)
            _zero(at(X, j * m), 2 * d)
        else:
            _scale(at(X, j * m), 1.0, at(N, j * m), d + n)
    for j in range(d):
        for i in range(n):
            if M[j * n + i] != 0.0:
                _add(at(X, j * m + first), M[j * n + i], at(N, (d + i) * m + first), d + n - first)
    for j in range(d):
        for k in range(j + 1):
            N[j * m + k] = X[k * m + j]
        for i in range(n):
            if M[j * n + i] != 0.0:
                for k in range(j + 1):
                    N[j * m + k] += M[j * n + i] * X[k * m + d + i]
        for k in range(j):
            N[k * m + j] = N[j * m + k]


@inlined
def _add_slopes(pool: np.ndarray, rows: Rows, trail: Trail, b: Adjoint, t: int, call: int, is_settled: bool) -> None:
    d, (m, q), n = trail.means.shape[1], b.r.shape, rows.calls[call, OUTPUTS]
    r, M, smoothed = at(b.r, 0), at(pool, rows.calls[call, MATRIX]), at(b.spare[0], 0)
    offsets, slopes = at(b.slopes, rows.calls[call, OFFSET]), at(b.slopes, rows.calls[call, MATRIX])
    in_row = call - rows.first_call[t]
    source = trail.places[rows.first_call[trail.sources[t]] + in_row]
    for i in range(n):
        offsets[i] += r[(d + i) * q]
    latest = -1
    for e in range(b.spans[call, 0], b.spans[call, 1]):
        j, i = b.entries[e, 0], b.entries[e, 1]
        column = at(trail.covariances, (source * d + j) * d) if j < d else at(M, j * n)
        if j != latest:  # Find the smoothed value of the state, or of the noise, that this column multiplies.
            latest = j
            if j < d:
                _scale(smoothed, 1.0, at(b.means, (trail.places[call] * d + j) * q), q)
                _standardise(smoothed, trail.means[trail.places[call], j], b.information)
            else:
                _zero(smoothed, q)
            for k in range(d if j < d else n):
                if column[k] != 0.0:
                    _add(smoothed, column[k], at(r, (k if j < d else d + k) * q), q)
        if not is_settled:
            term = 0.0 if j < d else _dot(at(b.N, (d + i) * m + d), column, n)
            for k in range(d if j < d else 0):
                term += b.X[k, d + i] * column[k]
            b.remembered[in_row, e - b.spans[call, 0]] = term
        slopes[j * n + i] += _dot(at(r, (d + i) * q), smoothed, q) - b.remembered[in_row, e - b.spans[call, 0]]


@inlined
def _has_settled(b: Adjoint, d: int) -> bool:
    """Return whether N is what it was a row later, but for rounding. Keep it for the next comparison."""
    is_same = True
    for i in range(d):
        for j in range(i + 1):
            is_same &= (b.N[i, j] - b.last_N[i, j]) ** 2 <= _SETTLED**2 * b.N[i, i] * b.N[j, j]
            b.last_N[i, j] = b.N[i, j]
    return is_same


@entry(floats(), PASS_ARGUMENTS[0], TRAIL, _ADJOINT, integers())
def go_back(pool: np.ndarray, rows: Rows, trail: Trail, b: Adjoint, ends: np.ndarray) -> float:
    """Fill the `slopes`, for the series between some `ends`. Return what their diffuse starts add to the likelihood."""
    rows, trail, b = reference(rows), reference(trail), reference(b)
    d, (m, q), added = trail.means.shape[1], b.r.shape, 0.0
    _zero(at(b.slopes, 0), len(b.slopes))
    mask = rows_between_pauses(m**3 + 100)
    for series in range(len(ends) - 1):
        first_row, stop_row = ends[series], ends[series + 1]
        if q > 1:
            _follow_delta(pool, rows, trail, b, first_row, stop_row)
            added += _solve_for_delta(b.information)
        _zero(at(b.r, 0), m * q)
        _zero(at(b.N, 0), m * m)
        is_settled = False
        for t in range(stop_row - 1, first_row - 1, -1):
            hear_interrupts(t, mask)
            is_alike = t + 1 < stop_row and trail.sources[t] == trail.sources[t + 1]
            if not (is_settled and is_alike):
                is_settled = (is_alike or trail.sources[t] != t) and _has_settled(b, d) and is_alike
            for call in range(rows.first_call[t + 1] - 1, rows.first_call[t] - 1, -1):
                if rows.calls[call, COLUMN] != MOVE:
                    _back_through_readings(rows, trail, b, t, call, is_settled)
                _back_through_map(pool, rows, b, call, d, is_settled)
                _add_slopes(pool, rows, trail, b, t, call, is_settled)
    return added
