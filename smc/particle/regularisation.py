"""The regularised particle filter: after resampling, each particle is shrunk towards the mean and jittered.

With a bandwidth h, a deviation e from the mean becomes sqrt(1 - h²) e + h L z, where L L' is the cloud's covariance and
z is standard normal. That keeps the mean and the covariance (Liu and West, 2001), and so any linear constraint too.
The bandwidth is the one that is best for a Gaussian cloud (Musso, Oudjane and Le Gland, 2001).
"""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.engine.preparation import PreparedModel
from smc.errors import ModelError
from smc.schedule.steps import Key
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Conditional
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.parts import Part
from smc.ssm.views import States

_N_TRIAL_DRAWS = 1000
_N_COMPARED = 128
_ROUNDING = 1e-13  # A direction with this share of the variance is a constraint.


class Jitter:
    """The shrinkage kernel for one model. A call takes particles, of shape (columns, n), and returns their descendants.

    Discrete states stay as they are, and the others are shrunk towards their regression on those. Jitter keeps a
    continuous state's values apart. So a state is discrete if they are whole numbers, or if half of them repeat others.

    A particle that would leave the support stays where it is. A state's bounds are the fixed ends of its distributions'
    supports, or zero and one, wherever the start and the whole cloud keep to one side of those. If an end depends on
    the step, the cloud's own extreme on that side stands in for it.
    """

    def __init__(self, prepared: PreparedModel) -> None:
        model = prepared.schedule.model
        layout = model.layout
        start = layout.join(model.start(_N_TRIAL_DRAWS, np.random.default_rng(0))).T
        self._is_angle = layout.angular()
        self._lowest_start = start.min(axis=1, keepdims=True)
        self._highest_start = start.max(axis=1, keepdims=True)
        ends = [np.zeros(len(start)), np.ones(len(start)), *_ends(model.initial_distribution(2), layout)]
        self._has_moving_end = np.zeros((2, len(start), 1), bool)
        for part in prepared.schedule.parts:
            if part.role == "move" and part.component.has_distribution:
                first, second = _ends_at_two_steps(prepared, part)
                ends += list(np.where(first == second, first, np.nan))
                self._has_moving_end[(first < second) | (first > second)] = True
        self._ends = np.where(self._is_angle, np.nan, ends).T

    def __call__(self, particles: np.ndarray, ancestors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        descendants = particles.take(ancestors, axis=1)
        states = descendants[: len(self._is_angle)]
        n_particles = states.shape[1]
        lowest, highest = states.min(axis=1, keepdims=True), states.max(axis=1, keepdims=True)
        varies = (lowest < highest)[:, 0]
        is_discrete = _is_discrete(particles[: len(states)])
        is_moved = ~is_discrete & varies
        if not is_moved.any():
            return descendants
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
        lower, upper = np.where(self._has_moving_end, [lowest, highest], [lower, upper])
        is_inside = ((moved > lower[is_moved]) & (moved < upper[is_moved])).all(axis=0)
        states[is_moved] = np.where(is_inside, moved, values)
        return descendants


def _is_discrete(states: np.ndarray) -> np.ndarray:
    some = np.sort(states[:, :: max(states.shape[1] // _N_COMPARED, 1)], axis=1)
    n_repeats = np.count_nonzero(some[:, 1:] == some[:, :-1], axis=1)
    return (2 * n_repeats >= some.shape[1]) | (some == np.rint(some)).all(axis=1)


def _ends_at_two_steps(prepared: PreparedModel, move: Part) -> np.ndarray:
    """Return the ends of a move's supports at a step, and with each number that it reads changed. NaN is unknown."""

    def ends(factor: float, transition: Component, x: States, inputs: Inputs, rng: Any) -> list[np.ndarray]:
        def read(key: Key) -> Any:
            value: Any = inputs.read(key)
            return (
                value * factor + (1 - factor) / 8
                if factor != 1 and isinstance(value, int | float | np.number)
                else value
            )

        return _ends(evaluate(transition, x, inputs.reading_by(read), rng), move.layout)

    with contextlib.suppress(ModelError, LookupError, TypeError):  # A number that it reads may be a label.
        first, second = (prepared.trial.results(move, functools.partial(ends, factor))[0] for factor in (1, 0.9))
        if first is not None and second is not None:
            return np.array([first, second])
    return np.full((2, 2, len(move.layout.labels)), np.nan)


def _ends(conditional: Conditional, layout: Layout) -> list[np.ndarray]:
    """Return the lower and the upper end of each column's support. One that varies between particles is NaN."""
    ends = np.full((2, len(layout.labels)), np.nan)
    for factor in conditional.factors:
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
