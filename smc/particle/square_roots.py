"""Square-root Gaussian algebra for each particle, written without branches so that it can be traced.

A factor has shape (particles, quantities, m). Each of its rows holds one quantity's coefficients on m independent
standard normal variables, so the covariance is the factor times its transpose.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from smc.typing import Array


class Conditioned(NamedTuple):
    """The shift of some means, their new factor, and the readings' squared Mahalanobis distance and log-determinant."""

    shift: Array
    factor: Array
    squared_distance: Array
    log_det: Array


def times(matrices: Array, vectors: Array) -> Array:
    """Multiply each particle's matrix by its vector."""
    return (matrices @ vectors[:, :, None])[:, :, 0]


def condition(slopes: Array, residuals: Array, factor: Array) -> Conditioned:
    """Condition on readings, ``residuals = slopes @ variables + unit noise``, one at a time, by Potter's update."""
    squared_distance = log_det = 0.0
    rest = np.concatenate([slopes, factor], axis=1)
    means = np.concatenate([-residuals, np.zeros_like(factor[:, :, 0])], axis=1)
    for _ in range(slopes.shape[1]):
        row, rest = rest[:, 0], rest[:, 1:]
        error, means = means[:, 0], means[:, 1:]  # The error is the prediction less the reading: minus the innovation.
        variance = 1 + np.sum(row * row, axis=-1)
        covariances = times(rest, row)
        means = means - covariances * (error * (1 / variance))[:, None]
        rest = rest - covariances[:, :, None] * (row * (1 / (variance + np.sqrt(variance)))[:, None])[:, None, :]
        squared_distance = squared_distance + error * (error * (1 / variance))
        log_det = log_det + np.log(variance)
    return Conditioned(means, rest, squared_distance, log_det)


def triangularise(factor: Array, floors: Array = None) -> Array:
    """Return a square, lower-triangular factor with the same covariance, by modified Gram-Schmidt.

    A diagonal entry that is no larger than its item of `floors` becomes zero, and so does its column.
    """
    columns = []
    rest = factor
    for done in range(factor.shape[1]):
        row, rest = rest[:, 0], rest[:, 1:]
        length = np.sqrt(np.sum(row * row, axis=-1))[:, None]
        if floors is not None:
            length = np.where(length > floors[:, done, None], length, 0.0)
        column = [np.zeros_like(length)] * done + [length]
        if rest.shape[1]:
            unit = row * np.where(length > 0, 1 / length, 0.0)
            column.append(times(rest, unit))
            rest = rest - column[-1][:, :, None] * unit[:, None, :]
        columns.append(np.concatenate(column, axis=1))
    return np.stack(columns, axis=-1)


def solve_lower(triangle: Array, columns: Array) -> Array:
    """Solve each particle's lower-triangular system for some columns, by forward substitution."""
    rows: list[Array] = []
    for i in range(triangle.shape[1]):
        rest = columns[:, i]
        for j, row in enumerate(rows):
            rest = rest - triangle[:, i, j, None] * row
        rows.append(rest * (1 / triangle[:, i, i, None]))
    return np.stack(rows, axis=1)
