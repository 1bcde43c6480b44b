"""The regularised particle filter: after resampling, each particle is shrunk towards the mean and jittered.

With a bandwidth h, a deviation e from the mean becomes sqrt(1 - h²) e + h L z, where L L' is the cloud's covariance and
z is standard normal. That keeps the mean and the covariance (Liu and West, 2001), and so any linear constraint too.
The bandwidth is the one that is best for a Gaussian cloud (Musso, Oudjane and Le Gland, 2001).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.engine.preparation import PreparedModel
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Conditional
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.views import States

_N_TRIAL_DRAWS = 1000
_MOST_LABELS = 32  # A state with so few distinct values in the trial draws is discrete, whatever its type.
_ROUNDING = 1e-13  # A direction with this share of the variance is a constraint.


class Jitter:
    """The shrinkage kernel for one model. Calling it moves resampled particles, of shape (columns, n), in place.

    Discrete states stay as they are, and the others are shrunk towards their regression on those. A particle that would
    leave the support stays where it is. A state's bounds are the ends of its distributions' supports, or zero and one,
    wherever the start and the whole cloud keep to one side of those.
    """

    def __init__(self, prepared: PreparedModel) -> None:
        model = prepared.schedule.model
        layout = model.layout
        start = layout.join(model.start(_N_TRIAL_DRAWS, np.random.default_rng(0))).T
        self._is_angle = layout.angular()
        self._is_discrete = _has_few_values(start) | _has_few_values(layout.join(prepared.trial.states).T)
        self._lowest_start = start.min(axis=1, keepdims=True)
        self._highest_start = start.max(axis=1, keepdims=True)
        ends = [np.zeros(len(start)), np.ones(len(start)), *_ends(model.initial_distribution(2), layout)]
        for move in (
            part for part in prepared.schedule.parts if part.role == "move" and part.component.has_distribution
        ):
            ends += _ends(prepared.trial.results(move, _conditional)[0], layout)
        self._ends = np.where(self._is_angle, np.nan, ends).T

    def __call__(self, particles: np.ndarray, rng: np.random.Generator) -> None:
        states = particles[: len(self._is_angle)]
        n_particles = states.shape[1]
        lowest, highest = states.min(axis=1, keepdims=True), states.max(axis=1, keepdims=True)
        varies = (lowest < highest)[:, 0]
        is_discrete = self._is_discrete | (states == np.rint(states)).all(axis=1)
        is_moved = varies & ~is_discrete
        if not is_moved.any():
            return
        values, is_angle = states[is_moved], self._is_angle[is_moved]
        deviations = _deviations(values, is_angle, states[varies & is_discrete])
        bandwidth = (4 / (n_particles * (len(values) + 2))) ** (1 / (len(values) + 4))
        noise = rng.standard_normal(values.shape)
        noise -= noise.mean(axis=1, keepdims=True)
        moved = (
            values + (math.sqrt(1 - bandwidth**2) - 1) * deviations + bandwidth * _covariance_root(deviations) @ noise
        )
        moved[is_angle] = wrap(moved[is_angle])

        ends = self._ends
        lower = np.where(ends <= np.minimum(lowest, self._lowest_start), ends, -np.inf).max(axis=1, keepdims=True)
        upper = np.where(ends >= np.maximum(highest, self._highest_start), ends, np.inf).min(axis=1, keepdims=True)
        is_inside = ((moved > lower[is_moved]) & (moved < upper[is_moved])).all(axis=0)
        states[is_moved] = np.where(is_inside, moved, values)


def _conditional(transition: Component, x: States, inputs: Inputs, rng: Any) -> Conditional:
    return evaluate(transition, x, inputs, rng)


def _has_few_values(draws: np.ndarray) -> np.ndarray:
    return np.array([1 < len(np.unique(column)) <= _MOST_LABELS for column in draws])


def _ends(conditional: Conditional | None, layout: Layout) -> list[np.ndarray]:
    """Return the lower and the upper end of each column's support. One that varies between particles is NaN."""
    ends = np.full((2, len(layout.labels)), np.nan)
    for factor in [] if conditional is None else conditional.factors:
        if factor.distribution is not None:
            columns = [column for name in factor.names for column in layout.columns[name]]
            for side, end in enumerate(factor.distribution.support):
                table = np.broadcast_to(end, np.broadcast_shapes(np.shape(end), factor.shape)).reshape(-1, len(columns))
                ends[side, columns] = np.where((table == table[0]).all(axis=0), table[0], np.nan)
    return list(ends)


def _deviations(values: np.ndarray, is_angle: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the residuals of the values' linear regression on some discrete states. Angles differ the shorter way."""
    deviations = values.copy()
    direction = np.arctan2(np.sin(values[is_angle]).sum(axis=1), np.cos(values[is_angle]).sum(axis=1))
    deviations[is_angle] = wrap(values[is_angle] - direction[:, None])
    deviations -= deviations.mean(axis=1, keepdims=True)
    if len(labels):
        regressors = (labels - labels.mean(axis=1, keepdims=True)).T
        deviations -= (regressors @ np.linalg.lstsq(regressors, deviations.T, rcond=None)[0]).T
    return deviations


def _covariance_root(deviations: np.ndarray) -> np.ndarray:
    """Return a square root of the covariance. It is found from the correlations, so that units do not matter."""
    covariance = deviations @ deviations.T / deviations.shape[1]
    stds = np.sqrt(covariance.diagonal())[:, None]
    units = np.where(stds > 0, stds, 1.0)
    variances, directions = np.linalg.eigh(covariance / units / units.T)
    return stds * directions * np.sqrt(np.where(variances > _ROUNDING, variances, 0.0))
