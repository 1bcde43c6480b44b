"""What an evenly spaced subsample of the particles says of how a stage has changed the cloud.

Resampling keeps relatives side by side. So if particles that lie far apart in the cloud still resemble each other, it
descends from only a few ancestors, and noise has not made up for that.
"""

from __future__ import annotations

import math

from numba import types

from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.elementary import wrap
from smc.kernels.intrinsics import at, on_stack
from smc.kernels.lanes import LANES, fma, load, load_up_to, spread, store, sum_of

SIZE = 128
LAGS = 16  # Particles are compared with those that lie this part of the cloud further on.
WIDTH = SIZE + LANES  # A row of the subsample has room to repeat its first items after its last.
MOST_DIRECTIONS = SIZE // 8
_ROUNDING = 1e-14  # A direction with this share of a state's variance is a constraint, such as a conserved total.
_POWER_ITERATIONS = 16
_matrix = on_stack(types.float64, MOST_DIRECTIONS**2)
_vectors = on_stack(types.float64, 2 * MOST_DIRECTIONS)


@routine
def gather(out: Pointer, column: Pointer, places: Pointer, m: int) -> None:
    for j in range(m):
        out[j] = column[places[j]]


@routine
def centre(x: Pointer, weights: Pointer, m: int, origin: float, is_angle: bool) -> None:
    """Turn values into deviations from their weighted mean. The weights sum to one, and `origin` is a typical value."""
    total = spread(0.0)
    for j in range(0, m, LANES):
        deviations = load_up_to(x, j, m, origin) - origin
        if is_angle:
            deviations = wrap(deviations)
        store(x, j, deviations)
        total = fma(load_up_to(weights, j, m, 0.0), deviations, total)
    mean = sum_of(total)
    for j in range(0, m, LANES):
        store(x, j, load(x, j) - mean)


@routine
def weighted_product(weights: Pointer, x: Pointer, y: Pointer, m: int) -> float:
    total = spread(0.0)
    for j in range(0, m, LANES):
        total = fma(load_up_to(weights, j, m, 0.0) * load_up_to(x, j, m, 0.0), load_up_to(y, j, m, 0.0), total)
    return sum_of(total)


@routine
def mean_product(x: Pointer, y: Pointer, m: int) -> float:
    total = spread(0.0)
    for j in range(0, m, LANES):
        total = fma(load_up_to(x, j, m, 0.0), load_up_to(y, j, m, 0.0), total)
    return sum_of(total) / m


@inlined
def further_on(x: Pointer, m: int) -> Pointer:
    """Return the values that lie a sixteenth of the way further round the cloud."""
    lag = m // LAGS
    for j in range(lag):
        x[m + j] = x[j]
    return at(x, lag)


@routine
def whiten(rows: Pointer, companions: Pointer, n_done: int, x: Pointer, companion: Pointer, m: int) -> bool:
    """Add to some orthonormal rows the part of `x` that they do not explain, and return whether it has any.

    The companions go through the same linear map.
    """
    new, new_companion = at(rows, n_done * WIDTH), at(companions, n_done * WIDTH)
    for j in range(0, m, LANES):
        store(new, j, load(x, j))
        store(new_companion, j, load(companion, j))
    for k in range(n_done):
        row, row_companion = at(rows, k * WIDTH), at(companions, k * WIDTH)
        slope = mean_product(new, row, m)
        for j in range(0, m, LANES):
            store(new, j, fma(load(row, j), -slope, load(new, j)))
            store(new_companion, j, fma(load(row_companion, j), -slope, load(new_companion, j)))
    remaining = mean_product(new, new, m)
    if not remaining > _ROUNDING * mean_product(x, x, m):
        return False
    scale = 1 / math.sqrt(remaining)
    for j in range(0, m, LANES):
        store(new, j, load(new, j) * scale)
        store(new_companion, j, load(new_companion, j) * scale)
    further_on(new, m)
    return True


@routine
def largest_covariance(rows: Pointer, others: Pointer, n_rows: int, m: int) -> tuple[float, int]:
    """Return the largest covariance of a unit combination of some rows with that of some others; and its chief row.

    That is the largest eigenvalue of the symmetric part of their covariance matrix, which power iteration finds.
    """
    matrix, vector = _matrix(), _vectors()
    product = at(vector, MOST_DIRECTIONS)
    for a in range(n_rows):
        vector[a] = 1 / (1 + a)
        for b in range(a + 1):
            one = mean_product(at(rows, a * WIDTH), at(others, b * WIDTH), m)
            other = mean_product(at(rows, b * WIDTH), at(others, a * WIDTH), m) if b < a else one
            matrix[a * n_rows + b] = matrix[b * n_rows + a] = (one + other) / 2
    shift, length = 0.5, 1.0  # The shift keeps a negative eigenvalue from being the largest in size.
    for _ in range(_POWER_ITERATIONS):
        squares = 0.0
        for a in range(n_rows):
            product[a] = shift * vector[a]
            for b in range(n_rows):
                product[a] += matrix[a * n_rows + b] * vector[b]
            squares += product[a] ** 2
        length = math.sqrt(squares)
        for a in range(n_rows):
            vector[a] = product[a] / length
    chief = 0
    for a in range(n_rows):
        chief = a if abs(vector[a]) > abs(vector[chief]) else chief
    return length - shift, chief
