"""The ensemble Kalman filter's update. A table of members has a row for each of their columns, as a cloud has.

After its d states, a member has k residuals, the variances of their noises, and their log-Jacobians.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.distributions.special import LOG_ROOT_TWO_PI
from smc.kernels.compiler import Pointer, entry, floats, integers, routine
from smc.kernels.elementary import wrap
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, fma, load_up_to, spread, store_up_to, sum_of


@routine
def _dot(first: Pointer, second: Pointer, n: int) -> float:
    sums = spread(0.0)
    for i in range(0, n, LANES):
        sums = fma(load_up_to(first, i, n, 0.0), load_up_to(second, i, n, 0.0), sums)
    return sum_of(sums)


@routine
def _mean(values: np.ndarray) -> float:
    """Return the mean, which is exact if the values are all the same."""
    offset = 0.0
    for i in range(len(values)):
        offset += values[i] - values[0]
    return values[0] + offset / len(values)


@routine
def _unwrap(angles: np.ndarray) -> None:
    """Put angles on the turn of their mean direction, which lies in [-pi, pi]."""
    sines = cosines = 0.0
    for i in range(len(angles)):
        sines += math.sin(angles[i])
        cosines += math.cos(angles[i])
    direction = math.atan2(sines, cosines)
    for i in range(len(angles)):
        angles[i] = direction + wrap(angles[i] - direction)


@entry(floats(2), integers(), floats(2), allocates=True)
def whiten_with_angles(residuals: np.ndarray, is_angle: np.ndarray, whiteners: np.ndarray) -> None:
    """Whiten a sensor's residuals by the mean of the members' `whiteners`, which have a row for each entry.

    Each member's residual of an angle has been wrapped by itself. They are first put back on one turn.
    """
    k, n = residuals.shape
    for row in range(k):
        if is_angle[row]:
            _unwrap(residuals[row])
    given = residuals.copy()
    for row in range(k):
        for column in range(k):
            weight = _mean(whiteners[row * k + column])
            for i in range(n):
                residuals[row, i] = weight * given[column, i] + (residuals[row, i] if column else 0.0)


@entry(floats(2), integers(), types.float64, floats(2), floats(), floats(), allocates=True)
def analyse(
    members: np.ndarray,
    is_angle: np.ndarray,
    inflation: float,
    anomalies: np.ndarray,
    mean: np.ndarray,
    innovations: np.ndarray,
) -> float:
    """Shift the members by a row's readings, one at a time, and return the readings' log-density.

    The anomalies A of the states and of the residuals are a factor of their covariance. A residual has the mean e, the
    anomalies a and noise of variance r², so its variance is s² = a'a + r². With the gain K = A a / s², the means lose
    K e, and the anomalies lose K a' s / (s + r). The states' new `mean` and `anomalies` are left in those arrays, and
    each e / s in `innovations`.
    """
    d, k, n = len(mean), len(innovations), members.shape[1]
    means, root = np.empty(d + k), math.sqrt(n - 1.0)
    for row in range(d + k):
        if row < d and is_angle[row]:
            _unwrap(members[row])
        means[row] = _mean(members[row])
        for i in range(n):
            anomalies[row, i] = (members[row, i] - means[row]) * (inflation / root)
    log_density = 0.0
    for column in range(k):
        noise_variance, own = _mean(members[d + k + column]), at(anomalies[d + column], 0)
        if noise_variance == 0.0:
            continue
        std = math.sqrt(_dot(own, own, n) + noise_variance)
        innovations[column] = means[d + column] / std
        log_density += _mean(members[d + 2 * k + column]) - 0.5 * innovations[column] ** 2
        log_density -= math.log(std) + LOG_ROOT_TWO_PI
        for row in range(d + k):
            if d <= row <= d + column:
                continue
            other = at(anomalies[row], 0)
            gain = _dot(other, own, n) / std**2
            means[row] -= gain * means[d + column]
            step = -gain * std / (std + math.sqrt(noise_variance))
            for i in range(0, n, LANES):
                store_up_to(other, i, n, fma(load_up_to(own, i, n, 0.0), step, load_up_to(other, i, n, 0.0)))
    for row in range(d):
        mean[row] = wrap(means[row]) if is_angle[row] else means[row]
        for i in range(n):
            value = means[row] + root * anomalies[row, i]
            members[row, i] = wrap(value) if is_angle[row] else value
    for row in range(d, len(members)):
        for i in range(n):
            members[row, i] = 0.0
    return log_density
