"""Exact forecasts of a linear-Gaussian model."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.distributions.covariance import factorize
from smc.gaussian.kalman import run_system
from smc.gaussian.linear_system import LinearSystem
from smc.gaussian.recursion import State
from smc.results.estimate import GaussianEstimate


def predict(system: LinearSystem, estimate: GaussianEstimate) -> tuple[GaussianEstimate, GaussianEstimate | None]:
    """The states and the readings, for a schedule with no data whose sensors draw in every row."""
    start = np.column_stack([estimate._mean[-1], factorize(estimate._cov[-1], "the last covariance").root])
    run = run_system(system, State.at(start), keep_links=False)
    run.review()
    states, d = run.estimate("Kalman forecast"), len(start)
    sensors = [
        (trace.part, matrices)
        for trace, matrices in zip(system.traces, system.matrices, strict=True)
        if not trace.part.moves
    ]
    if not sensors:
        return states, None
    columns: list[Any] = list(dict.fromkeys(column for part, _ in sensors for column in part.component.columns))
    maps, noise = (
        np.zeros((len(run.means), len(columns), 1 + d)),
        np.zeros((len(run.means), len(columns), len(columns))),
    )
    for part, matrices in sensors:
        first = columns.index(part.component.columns[0])
        own, root = slice(first, first + matrices.shape[1]), matrices[:, :, 1 + d :]
        maps[part.steps.rows, own], noise[part.steps.rows, own, own] = (
            matrices[:, :, : 1 + d],
            root @ root.swapaxes(1, 2),
        )
    mean, spread = maps[:, :, 0] + np.einsum("tkd,td->tk", maps[:, :, 1:], run.means), maps[:, :, 1:] @ run.factors
    cov, angular = spread @ spread.swapaxes(1, 2) + noise, [c in system.schedule.layout.angles for c in columns]
    return states, dataclasses.replace(
        states,
        angles=tuple(column for column, angle in zip(columns, angular, strict=True) if angle),
        _labels=tuple(columns),
        _mean=np.where(angular, wrap(mean), mean),
        _std=np.sqrt(np.diagonal(cov, axis1=1, axis2=2)),
        _cov=cov,
    )
