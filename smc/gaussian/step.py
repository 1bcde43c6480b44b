"""The Kalman filter's `predict` and `update`, and the smoother's step back, in square-root form.

Each of them takes the outputs of an affine map, which have been written in the workspace beside the states:

    outputs = offset + matrix @ states + noise_factor @ (new standard normal variables)

The exact filter gets them from `apply_affine`. The extended and unscented filters differ only in how they get them.
`workspace` says what the arrays hold, and `batch` offers `predict` and `update` to Python, for many filters at once.

References
----------
Kailath, Sayed and Hassibi (2000), Linear Estimation, chapter 12.
"""

from __future__ import annotations

import math

import numpy as np

from smc.distributions.special import LOG_ROOT_TWO_PI
from smc.gaussian import diffuse
from smc.gaussian.cholesky import try_cholesky
from smc.gaussian.rotations import CANCELLED, clear, column_of, copy, gather, significant, triangularise
from smc.gaussian.tiles import try_product
from smc.gaussian.workspace import HAS_MOVED, IS_STEADY, N_COLUMNS, N_DIFFUSE, N_KEPT, N_STATES, Workspace
from smc.kernels.compiler import Pointer, inlined, routine
from smc.kernels.elementary import larger, wrap
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, Floats, fma, load, spread, store

Link = tuple[Pointer, Pointer]  # the offset and the matrix of an affine map
_CONSISTENT = 1e-11  # An exact reading may be off by this share of its terms, as rounding builds up over the rows.
_FEWEST_TILED = 400  # A matrix with fewer entries is as quick to multiply with care.
_COLUMNS_AT_ONCE = 16  # The processor fetches ahead in only so many columns of a matrix.


@inlined
def predict(g: Workspace, first_output: int, n_states: int) -> None:
    """Make some of the outputs the new states.

    With x' = F x + c + G w, the mean becomes F m + c, and the factor [F L | G].
    """
    first = g.sizes[N_KEPT] + first_output
    if n_states != g.sizes[N_STATES]:
        g.sizes[N_STATES] = g.sizes[N_KEPT] = n_states
    for i in range(n_states):
        g.mean[i] = g.mean[first + i]
        g.peaks[i] = max(g.peaks[i], abs(g.mean[i]), g.output_sizes[first_output + i])
    if g.sizes[IS_STEADY]:
        return
    copy(at(g.state_scales, 0), at(g.output_scales, first_output), n_states)
    for j in range(g.sizes[N_COLUMNS]):
        copy(column_of(g.factor, j), at(column_of(g.factor, j), first), n_states)
    for j in range(g.sizes[N_DIFFUSE]):
        copy(column_of(g.diffuse, j), at(column_of(g.diffuse, j), first), n_states)
    if g.sizes[N_DIFFUSE]:
        diffuse.keep_apart(g)
    g.sizes[HAS_MOVED] = True


@inlined
def update(g: Workspace, n_outputs: int, n_noises: int, readings: Pointer, is_angle: Pointer, first_slot: int) -> float:
    """Condition on the readings of the outputs, one at a time, and skip those that are NaN.

    Each reading y has an innovation e = y - E[y], with a standard deviation s and a gain K = Cov[x, y] / s². The mean
    becomes m + K e. The innovations and their standard deviations are left in the workspace, from `first_slot` on.

    Returns the log-density of the readings (see `diffuse` for its last term under a diffuse start), or NaN
    if one without noise contradicts what is known exactly.
    """
    n_rows = g.sizes[N_KEPT] + n_outputs
    if not g.sizes[IS_STEADY]:
        for output in range(n_outputs):
            g.output_scales[output] = max(g.output_scales[output], g.inherited_scales[output])
        _drop_rounding(g.factor, g.output_scales, g.sizes[N_KEPT], n_outputs, g.sizes[N_COLUMNS], n_noises)
        try_cholesky(g, readings, n_outputs)
    log_density = 0.0
    for output in range(n_outputs):
        if math.isnan(readings[output]):
            continue
        row, slot = g.sizes[N_KEPT] + output, first_slot + output
        if not g.sizes[IS_STEADY]:
            _find_gain(g, row, slot, n_rows)
        g.mean[row] -= readings[output]
        if is_angle[output]:
            _take_nearest_turn(g, row, slot)
        innovation = g.innovations[slot] = -g.mean[row]
        std = g.innovation_stds[slot]
        if std == 0.0:
            log_density += _take_exact_reading(g, row, n_rows, readings[output])
            continue
        _shift_means(g, column_of(g.gains, slot), innovation, n_rows)
        exponent = diffuse.add_reading(g, row, slot, n_rows) if g.sizes[N_DIFFUSE] else -0.5 * (innovation / std) ** 2
        log_density += exponent - g.log_innovation_stds[slot] - LOG_ROOT_TWO_PI
    return log_density


@inlined
def smooth(g: Workspace, link: Link, n_outputs: int, n_noises: int, mean: np.ndarray, factor: np.ndarray) -> None:
    """Write one row's smoothed `mean` and transposed `factor`, and go back to the row before.

    This is the Rauch-Tung-Striebel step, taken on the standardised variables that the filter's belief is made of. The
    workspace holds their distribution given all the data. The filter has left a link for the row, which is an affine
    map from those variables v, and from further standard normal noise w:

        states = m + L v
        the variables of the row before = a + B v + C w

    So no covariance is inverted. The link's matrix holds the columns of L above B, and then those of C alone.
    """
    n_states, n_variables = len(mean), g.sizes[N_KEPT]
    offset, matrix = link
    apply_affine(g, offset, matrix, n_outputs, np.int64(0))
    copy(at(mean, 0), at(g.mean, n_variables), n_states)
    for j in range(n_variables):
        copy(at(factor, j * n_states), at(column_of(g.factor, j), n_variables), n_states)
    predict(g, n_states, n_outputs - n_states)
    _add_noise(g, at(matrix, n_variables * n_outputs), np.int64(0), n_outputs - n_states, n_noises)
    compress(g)


@inlined
def apply_affine(g: Workspace, offset: Pointer, matrix: Pointer, n_outputs: int, n_noises: int) -> None:
    """Write the outputs of an affine map.

    `matrix` holds the columns for the states, and then those of the noise factor. Fifteen more numbers must follow it.
    """
    n_states, top = g.sizes[N_STATES], g.sizes[N_KEPT]
    _map_means(g, offset, matrix, n_outputs)
    if g.sizes[IS_STEADY]:
        return
    _multiply(matrix, n_outputs, n_states, g.diffuse, g.sizes[N_DIFFUSE], top, at(g.output_scales, 0))
    if n_outputs * n_states < _FEWEST_TILED or not try_product(g, matrix, n_outputs):
        _multiply(matrix, n_outputs, n_states, g.factor, g.sizes[N_COLUMNS], top, at(g.output_scales, 0))
    _add_noise(g, at(matrix, n_states * n_outputs), top, n_outputs, n_noises)


@inlined
def new_column(g: Workspace) -> Pointer:
    """Add a standard normal variable on which no kept row depends, and return its column of the factor."""
    column = column_of(g.factor, g.sizes[N_COLUMNS])
    clear(column, g.sizes[N_KEPT])
    g.sizes[N_COLUMNS] += 1
    return column


@routine
def compress(g: Workspace) -> None:
    """Make the states' factor square and lower triangular, and leave no more columns than there are kept rows."""
    n_states, n_kept = g.sizes[N_STATES], g.sizes[N_KEPT]
    try_cholesky(g, at(g.mean, 0), np.int64(0))  # With no outputs, the pointer to their readings is never read.
    triangularise(g.factor, n_kept if g.sizes[N_COLUMNS] > n_kept else n_states, n_kept, g.sizes[N_COLUMNS])
    g.sizes[N_COLUMNS] = min(g.sizes[N_COLUMNS], n_kept)
    while g.sizes[N_COLUMNS] < n_states:
        new_column(g)


@inlined
def _map_means(g: Workspace, offset: Pointer, matrix: Pointer, n_outputs: int) -> None:
    """Write the outputs' means, and the scales of the rounding that they inherit."""
    n_states, top = g.sizes[N_STATES], g.sizes[N_KEPT]
    means, peaks = at(g.mean, top), at(g.peaks, top)
    sizes, scales = at(g.output_sizes, 0), at(g.inherited_scales, 0)
    for first in range(0, n_states, _COLUMNS_AT_ONCE):
        for i in range(0, n_outputs, LANES):
            if first:
                mean, peak, size, inherited = load(means, i), load(peaks, i), load(sizes, i), load(scales, i)
            else:
                mean = load(offset, i)
                peak = size = abs(mean)
                inherited = spread(0.0)
            for j in range(first, min(first + _COLUMNS_AT_ONCE, n_states)):
                coefficients = load(matrix, j * n_outputs + i)
                mean = fma(coefficients, g.mean[j], mean)
                size = fma(abs(coefficients), abs(g.mean[j]), size)
                peak = fma(abs(coefficients), g.peaks[j], peak)
                inherited = fma(abs(coefficients), g.state_scales[j], inherited)
            store(means, i, mean)
            store(peaks, i, peak)
            store(sizes, i, size)
            store(scales, i, inherited)


@inlined
def _add_noise(g: Workspace, noise_factor: Pointer, top: int, n_rows: int, n_noises: int) -> None:
    """Add new standard normal variables, on which only some rows from `top` on depend."""
    for j in range(n_noises):
        column = column_of(g.factor, g.sizes[N_COLUMNS] + j)
        clear(column, top)
        for i in range(0, n_rows, LANES):
            store(column, top + i, load(noise_factor, j * n_rows + i))
    g.sizes[N_COLUMNS] += n_noises


@routine
def _multiply(
    matrix: Pointer, n_outputs: int, n_states: int, columns: np.ndarray, n_columns: int, top: int, scales: Pointer
) -> None:
    """Write a matrix times the states' rows of some columns into their rows from `top` on.

    A sum that has cancelled becomes exactly zero. The size of each output's largest terms goes into `scales`.
    """
    for i in range(0, n_outputs, LANES):
        largest: Floats = spread(0.0)
        for c in range(n_columns):
            column = column_of(columns, c)
            total = size = spread(0.0)
            for j in range(n_states):
                if column[j] != 0.0:
                    coefficients = load(matrix, j * n_outputs + i)
                    total, size = fma(coefficients, column[j], total), fma(abs(coefficients), abs(column[j]), size)
            store(at(column, top), i, significant(total, size))
            largest = larger(size, largest)
        store(scales, i, largest)


@routine
def _drop_rounding(factor: np.ndarray, scales: np.ndarray, top: int, n_outputs: int, stop: int, n_noises: int) -> None:
    """Take away the variance of each output that has no noise of its own, and inherits nothing but rounding."""
    for output in range(n_outputs):
        row, column = top + output, stop - 1
        while column >= 0:
            tolerance = 0.0 if column >= stop - n_noises else 10 * CANCELLED * scales[output]
            if abs(factor[row, column]) > tolerance:
                break
            column -= 1
        if column < 0:
            for j in range(stop):
                factor[row, j] = 0.0


@inlined
def _find_gain(g: Workspace, row: int, slot: int, n_rows: int) -> None:
    """Rotate the factor until an output depends on the last variable alone.

    The reading then fixes that variable. So its column, over the output's entry, is the gain; and dropping the column
    leaves the factor of the conditional covariance.
    """
    last = g.sizes[N_COLUMNS] - 1
    g.innovation_stds[slot] = 0.0
    if last < 0:
        return
    gather(g.factor, row, last, np.int64(0), last, np.int64(0), n_rows)
    pivot = g.factor[row, last]
    if pivot != 0.0:
        for i in range(0, n_rows, LANES):
            store(column_of(g.gains, slot), i, load(column_of(g.factor, last), i) / pivot)
        g.innovation_stds[slot] = abs(pivot)
        g.log_innovation_stds[slot] = math.log(abs(pivot))
        g.sizes[N_COLUMNS] = last


@inlined
def _shift_means(g: Workspace, gain: Pointer, innovation: float, n_rows: int) -> None:
    means, peaks = at(g.mean, 0), at(g.peaks, 0)
    for i in range(0, n_rows, LANES):
        mean, shift = load(means, i), load(gain, i) * innovation
        store(peaks, i, larger(abs(mean) + abs(shift), load(peaks, i)))
        store(means, i, mean + shift)


@routine
def _take_exact_reading(g: Workspace, row: int, n_rows: int, reading: float) -> float:
    """Return the log-density of a reading that has no variance: zero if it was known, and NaN if it is wrong."""
    log_density = diffuse.add_exact_reading(g, row, n_rows)
    if math.isnan(log_density) and not abs(g.mean[row]) > _CONSISTENT * (abs(reading) + g.peaks[row]):
        return 0.0
    return log_density


@routine
def _take_nearest_turn(g: Workspace, row: int, slot: int) -> None:
    """Wrap the innovation of an angle, and note what its log-density would have gained from the two next turns."""
    diffuse.integrate(g, row, row + 1)
    error, variance = g.integrated[row, 0], g.innovation_stds[slot] ** 2
    if math.isnan(error):
        return
    for j in range(g.sizes[N_DIFFUSE]):
        variance += g.integrated[row, 1 + j] ** 2
    wrapped = wrap(error)
    g.mean[row] += wrapped - error
    if variance > 0.0:
        ahead = math.exp(-math.tau * (math.pi - wrapped) / variance)
        behind = math.exp(-math.tau * (math.pi + wrapped) / variance)
        g.truncation_error[0] += math.log1p(ahead + behind)
