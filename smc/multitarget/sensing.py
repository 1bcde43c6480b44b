"""What a sensor would read of some states, and whether that lies in its region."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from smc.errors import DataError
from smc.kernels.compiler import entry, floats, integers
from smc.kernels.elementary import wrap
from smc.multitarget.scene import Coverage
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Factor
from smc.ssm.inputs import Inputs
from smc.ssm.views import States

_SURE = 6.0  # So many standard deviations within both ends, a reading is inside.


def means_and_draws(sensor: Component, x: States, inputs: Inputs, rng: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each state's readings, and a draw of them, each with shape (n, columns).

    Where a distribution has no mean, the draw stands in for it.
    """
    conditional = evaluate(sensor, x, inputs)
    factors = [factor if factor.distribution is None else _at_its_mean(factor) for factor in conditional.factors]
    drawn = conditional.draw(rng)
    means = {
        name: column for factor in factors for name, column in zip(factor.names, _columns(factor, len(x)), strict=True)
    }
    draws, centres = (np.column_stack([own[name] for name in sensor.columns]).astype(float) for own in (drawn, means))
    return np.where(np.isfinite(centres), centres, draws), draws


def chance_inside(coverage: Coverage, means: np.ndarray, stds: np.ndarray | None = None) -> np.ndarray:
    """Return the probability that each of some readings lies in a region. Its columns are taken as independent."""
    chances = np.empty(len(means))
    stds = np.zeros_like(means) if stds is None else stds
    _chance_inside(*coverage[:3], np.ascontiguousarray(means), np.ascontiguousarray(stds), chances)
    return chances


def require_one_view(differs: np.ndarray, time: Any, sensor: Component) -> None:
    """Refuse a scan whose covariates give its detections different means."""
    if differs.any():
        raise DataError(
            f"The detections at {time} differ in a column that sets what {sensor.name} "
            "would read, such as its place. Only the noise may differ within a scan. Give each view its own sensor."
        )


def _at_its_mean(factor: Factor) -> Factor:
    try:
        mean = factor.distribution.mean
    except NotImplementedError:
        mean = math.nan
    return Factor(factor.key, factor.shape, None, mean, factor.is_angle)


def _columns(factor: Factor, n: int) -> np.ndarray:
    return np.broadcast_to(factor.value, (n, *factor.shape)).reshape(n, -1).T


@entry(floats(), floats(), integers(), floats(2), floats(2), floats())
def _chance_inside(
    centres: np.ndarray,
    half_widths: np.ndarray,
    is_angle: np.ndarray,
    means: np.ndarray,
    stds: np.ndarray,
    chances: np.ndarray,
) -> None:
    for i in range(len(means)):
        chances[i] = 1.0
        for k in range(len(centres)):
            distance = abs(wrap(means[i, k] - centres[k]) if is_angle[k] else means[i, k] - centres[k])
            margin, scale = half_widths[k] - distance, stds[i, k] * math.sqrt(2.0)
            if margin >= _SURE * stds[i, k] or (is_angle[k] and half_widths[k] > 0.99 * math.pi):
                continue
            chances[i] *= 0.5 * (math.erfc(-margin / scale) - math.erfc((half_widths[k] + distance) / scale))
