"""The algebra of the square-root Kalman filter and smoother, with an exact diffuse start.

The state is held as ``mean + A delta + L xi``: delta is flat, xi is standard normal, and `W` is ``[A | L]``.
Rotating the columns of A, or of L, changes nothing. So a reading is rotated until it depends on one noise alone;
it then fixes that noise, whose column is dropped. No variances are subtracted, so singular noise, exact sensors
and vague starts need no special care.

What readings say of delta is gathered apart, as a triangular least-squares problem (de Jong, 1991). Fixing delta
from the first few readings instead would divide by tiny pivots whenever those barely tell its components apart,
as with yearly harmonics of daily data.

The rows of `W` and `mean` are: d states; r variables of the previous row, when smoothing; p equations for delta,
each saying that its value is standard normal; and the outputs of the map being applied. The r extra rows end up
saying how the previous row's variables depend on this row's, and the backward pass multiplies those links together.
"""

from __future__ import annotations

import math

import numpy as np

from smc.kernels.compiler import inlined, routine

# A row of `maps` is one affine map [constant | gain | noise factor]: where it starts in the pool of numbers, its
# outputs, its noise variables, and the first column of the readings that it predicts (or MOVE).
START, OUTPUTS, NOISES, COLUMN = range(4)
MOVE = -1
Shape = tuple[int, int, int]  # the states, the diffuse variables, and where the columns in use stop
FIXED, OPEN, DETERMINED = range(3)  # what `flat` says of each diffuse variable

_CANCELLED = 1e-13  # a sum this much smaller than its terms is rounding
_UNDERFLOW = 2.0**-1022  # entries that decay stop here, as subnormal arithmetic is slow
CONSISTENT = 1e-11  # an exact reading may miss by this share of its terms, as rounding builds up over the rows
_RESOLVED = 1e-10  # a diffuse variable is determined once this share of its column lies outside the earlier ones
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@inlined
def _significant(total: float, size: float) -> float:
    """A sum, or exactly zero if its terms, whose sizes add up to `size`, cancelled down to rounding."""
    return 0.0 if abs(total) < _CANCELLED * size + _UNDERFLOW else total


@inlined
def _sum(a: float, b: float) -> float:
    return _significant(a + b, abs(a) + abs(b))


@inlined
def _rotation(p: float, q: float) -> tuple[float, float, float]:
    """The length of (p, q), without overflow or underflow, and the cosine and sine of its angle."""
    length = math.sqrt(p * p + q * q)
    if not 1e-150 < length < 1e150:
        length = math.hypot(p, q)
    return length, p / length, q / length


@routine
def gather_columns(W: np.ndarray, row: int, into: int, first: int, stop: int, top: int, bottom: int) -> None:
    """Rotate columns `first` to `stop`, over rows `top` to `bottom`, until `row` is zero in all but `into`."""
    for column in range(first, stop):
        p, q = W[row, into], W[row, column]
        if q == 0.0 or column == into:
            continue
        length, cos, sin = _rotation(p, q)
        for i in range(top, bottom):
            a, b = W[i, into], W[i, column]
            W[i, into], W[i, column] = _sum(cos * a, sin * b), _sum(cos * b, -sin * a)
        W[row, into], W[row, column] = length, 0.0


@routine
def triangularise(W: np.ndarray, n_rows: int, first: int, stop: int) -> int:
    """Make columns `first` to `stop` lower triangular. Returns where the columns that are not zero now stop."""
    for row in range(min(n_rows, stop - first)):
        gather_columns(W, row, first + row, first + row, stop, row, n_rows)
    return min(stop, first + n_rows)


@inlined
def mean_of(pool: np.ndarray, at: int, mean: np.ndarray, d: int) -> float:
    total = pool[at]
    for i in range(d):
        total += pool[at + 1 + i] * mean[i]
    return total


@routine
def apply_output(pool: np.ndarray, at: int, m: int, W: np.ndarray, mean: np.ndarray, row: int, shape: Shape) -> float:
    """Write one output of a map in `row`, with its `m` noises in new columns. Returns the size of its terms in L."""
    d, p, stop = shape
    mean[row], largest = mean_of(pool, at, mean, d), 0.0
    for column in range(stop):
        total = size = 0.0
        for i in range(d):
            term = pool[at + 1 + i] * W[i, column]
            total, size = total + term, size + abs(term)
        W[row, column] = _significant(total, size)
        largest = max(largest, size) if column >= p else largest
    for column in range(m):
        W[row, stop + column] = pool[at + 1 + d + column]
    return largest


@routine
def drop_residue(W: np.ndarray, row: int, first: int, stop: int, m: int, size: float) -> None:
    """A reading with no noise of its own has no variance if all that it inherits is rounding."""
    for column in range(first, stop + m):
        if abs(W[row, column]) > (10 * _CANCELLED * size if column < stop else 0.0):
            return
    for column in range(first, stop):
        W[row, column] = 0.0


@routine
def _fix(W: np.ndarray, mean: np.ndarray, peaks: np.ndarray, row: int, column: int, n_rows: int, stop: int) -> None:
    """Solve "`row` is zero" for the variable of `column`, and substitute that into all other rows."""
    for i in range(n_rows):
        if i != row and W[i, column] != 0.0:
            gain = W[i, column] / W[row, column]
            peaks[i] = max(peaks[i], abs(mean[i]) + abs(gain * mean[row]))
            mean[i] -= gain * mean[row]
            for other in range(stop):
                W[i, other] = 0.0 if other == column else _sum(W[i, other], -gain * W[row, other])


@routine
def _add_equation(W: np.ndarray, mean: np.ndarray, row: int, top: int, p: int) -> float:
    """Rotate `row` into the triangle of equations at `top`, emptying it. Returns the log-density of its misfit."""
    for j in range(p):
        if W[row, j] != 0.0:
            slot = top + j
            length, cos, sin = _rotation(W[slot, j], W[row, j])
            for column in range(j + 1, p):
                a, b = W[slot, column], W[row, column]
                W[slot, column], W[row, column] = _sum(cos * a, sin * b), _sum(cos * b, -sin * a)
            mean[slot], mean[row] = cos * mean[slot] + sin * mean[row], cos * mean[row] - sin * mean[slot]
            W[slot, j], W[row, j] = length, 0.0
    misfit, mean[row] = mean[row], 0.0
    return -0.5 * misfit * misfit


@routine
def log_volume(W: np.ndarray, top: int, p: int) -> float:
    """The log of the equations' integral over the diffuse variables that they involve."""
    total = 0.0
    for j in range(p):
        total += LOG_ROOT_TWO_PI - math.log(abs(W[top + j, j])) if W[top + j, j] != 0.0 else 0.0
    return total


@routine
def condition(
    W: np.ndarray, mean: np.ndarray, peaks: np.ndarray, flat: np.ndarray, row: int, top: int, n_rows: int, stop: int
) -> tuple[float, int]:
    """Take in that `row` is zero. Returns the log-density (NaN if it is a constant), and where the columns stop."""
    p, density = len(flat), math.nan
    if stop > p:
        gather_columns(W, row, stop - 1, p, stop, np.int64(0), n_rows)
    if stop > p and W[row, stop - 1] != 0.0:
        deviation = abs(W[row, stop - 1])
        _fix(W, mean, peaks, row, stop - 1, n_rows, stop)
        stop -= 1
        mean[row], W[row, stop] = mean[row] / deviation, 0.0
        for column in range(p):
            W[row, column] /= deviation
        return _add_equation(W, mean, row, top, p) - math.log(deviation) - LOG_ROOT_TWO_PI, stop
    for column in range(p):
        if W[row, column] != 0.0:  # a reading without noise fixes a diffuse variable outright
            gather_columns(W, row, column, column, p, np.int64(0), n_rows)
            density, flat[column] = -math.log(abs(W[row, column])), FIXED
            _fix(W, mean, peaks, row, column, n_rows, stop)
            for slot in range(top, top + p):  # which has spoilt the triangle of equations
                spare = n_rows + slot - top
                mean[spare], mean[slot] = mean[slot], 0.0
                for j in range(p):
                    W[spare, j], W[slot, j] = W[slot, j], 0.0
            for spare in range(n_rows, n_rows + p):
                density += _add_equation(W, mean, spare, top, p)
            break
    return density, stop


@routine
def is_untouched(W: np.ndarray, flat: np.ndarray, top: int) -> bool:
    """Whether there are diffuse variables, and no reading has said anything of them."""
    for j in range(len(flat)):
        if flat[j] == FIXED or W[top + j, j] != 0.0:
            return False
    return len(flat) > 0


@routine
def is_resolved(W: np.ndarray, top: int, j: int) -> bool:
    largest = 0.0
    for i in range(j + 1):
        largest = max(largest, abs(W[top + i, j]))
    return abs(W[top + j, j]) > _RESOLVED * largest


@routine
def integrate(W: np.ndarray, mean: np.ndarray, row: int, top: int, p: int, factor: np.ndarray) -> float:
    """The mean of a row given the equations, or NaN if they leave it open. Writes the factor that they add."""
    value = mean[row]
    for j in range(p):
        left, size = W[row, j], abs(W[row, j])
        for i in range(j):
            left, size = left - factor[i] * W[top + i, j], size + abs(factor[i] * W[top + i, j])
        factor[j] = 0.0
        if is_resolved(W, top, j):
            factor[j] = left / W[top + j, j]
            value -= factor[j] * mean[top + j]
        elif abs(left) > _RESOLVED * size:
            return math.nan
    return value


@routine
def begin_row(W: np.ndarray, mean: np.ndarray, d: int, r: int, stop: int) -> None:
    """Let the `r` rows after the states stand for the variables that the states are now made of."""
    for i in range(r):
        mean[d + i] = 0.0
        for column in range(stop):
            W[d + i, column] = 1.0 if column == i else 0.0


@routine
def close_columns(W: np.ndarray, top: int, p: int, stop: int) -> int:
    """Triangularise the first `top` rows of L, and zero the columns that are not in use. Returns where those begin."""
    stop = triangularise(W, top, p, stop)
    for i in range(top):
        for column in range(stop, p + top):
            W[i, column] = 0.0
    return stop


@routine
def end_row(W: np.ndarray, mean: np.ndarray, d: int, factor: np.ndarray, link: np.ndarray) -> None:
    """Keep the states' factor, and the link to the previous row."""
    for i in range(d):
        for column in range(factor.shape[1]):
            factor[i, column] = W[i, column]
    for i in range(len(link)):
        link[i, 0] = mean[d + i]
        for column in range(2 * len(link)):
            link[i, 1 + column] = W[d + i, column]
