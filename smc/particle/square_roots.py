"""Square-root Gaussian algebra for each particle, written without branches so that it can be traced.

A row of shape (n, m) holds a quantity's coefficients on m standard normal variables.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Conditioned(NamedTuple):
    """The change in some means, their new rows, and the readings' squared Mahalanobis distance and log-determinant."""

    shift: Any
    rows: Any
    misfit: Any
    log_det: Any


def times(rows: Any, vectors: Any) -> Any:
    """Each particle's matrix times its vector."""
    return (rows @ vectors[:, :, None])[:, :, 0]


def condition(slopes: Any, residuals: Any, rows: Any) -> Conditioned:
    """Take in k readings, ``residuals = slopes @ variables + unit noise``, one at a time, by Potter's update."""
    k, misfit, log_det = slopes.shape[1], 0.0, 0.0
    rest = np.concatenate([slopes, rows], axis=1)
    means = np.concatenate([-residuals, np.zeros_like(rows[:, :, 0])], axis=1)
    for _ in range(k):
        own, miss, rest, means = rest[:, 0], means[:, 0], rest[:, 1:], means[:, 1:]
        variance, shared = 1 + np.sum(own * own, axis=-1), times(rest, own)
        means = means - shared * (miss * (1 / variance))[:, None]
        rest = rest - shared[:, :, None] * (own * (1 / (variance + np.sqrt(variance)))[:, None])[:, None, :]
        misfit, log_det = misfit + miss * (miss * (1 / variance)), log_det + np.log(variance)
    return Conditioned(means, rest, misfit, log_det)


def triangularise(rows: Any) -> Any:
    """Lower-triangular rows, of shape (n, r, r), with the same covariance; by modified Gram-Schmidt."""
    columns, rest = [], rows
    for done in range(rows.shape[1]):
        own, rest = rest[:, 0], rest[:, 1:]
        length = np.sqrt(np.sum(own * own, axis=-1))[:, None]
        column = [np.zeros_like(length)] * done + [length]
        if rest.shape[1]:
            unit = own * np.where(length > 0, 1 / length, 0.0)
            column.append(times(rest, unit))
            rest = rest - column[-1][:, :, None] * unit[:, None, :]
        columns.append(np.concatenate(column, axis=1))
    return np.stack(columns, axis=-1)
