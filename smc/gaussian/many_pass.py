"""The loop that takes each of many filters through one call of a model, and the merging of Gaussians."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from smc.gaussian.batch import add_component, load_filter, offset, store_filter
from smc.gaussian.extended import first_order_outputs
from smc.gaussian.linear_system import affine_outputs
from smc.gaussian.nonlinear import EVALUATIONS
from smc.gaussian.passes import COLUMN, LARGEST_VARIANCE, NOISES, OUTPUTS
from smc.gaussian.rotations import copy
from smc.gaussian.step import compress, predict, update
from smc.gaussian.unscented import unscented_transform
from smc.gaussian.workspace import N_COLUMNS, N_KEPT, N_STATES, WORKSPACE, Workspace
from smc.kernels.compiler import entry, floats, inlined, integers, routine
from smc.kernels.elementary import wrap
from smc.kernels.intrinsics import at
from smc.kernels.references import reference

MOVE_ALL, EXPECT, CONDITION, SEARCH = range(4)
DONE = -1  # Any other result is a failure. If no call was its cause, it is the row of a state that has overflowed.
_MOST_ITERATIONS = 20
_CLOSE = 0.01  # A search ends when no state moves by more than this share of its standard deviation.
_SHRINK = 2.0**-13  # A factor that is so much smaller makes even sigma points give the slopes at the mean.
_NEGLIGIBLE = 1e-12  # of the weight of a mixture
_ARGUMENTS = (
    *(integers(2), WORKSPACE, integers(2), types.int64, types.int64),
    types.Tuple([floats(2), floats(3), integers(), integers(), floats(2), floats(2), floats(3), floats(2)]),
)


def _each_filter(write_outputs: Callable[..., bool]) -> Callable[..., int]:
    """Return the loop, for one way of finding the affine maps. `ManyFilters` says what the tasks do.

    `is_angle` marks the observed columns. Its second row is all zeros, for a search, which wraps the angles itself.
    """

    @inlined
    def loop(model: Any, calls: np.ndarray, g: Workspace, is_angle: np.ndarray, d: int, task: int, arrays: Any) -> int:
        means, factors, chosen, own_calls, readings, new_means, new_factors, numbers = arrays
        for k in range(len(chosen)):
            mean, factor, call = means[chosen[k]], factors[chosen[k]], own_calls[min(k, len(own_calls) - 1)]
            n_outputs, column = calls[call, OUTPUTS], calls[call, COLUMN]
            for _ in range(_MOST_ITERATIONS):
                load_filter(g, mean, factor)
                g.sizes[N_STATES] = d
                if task == SEARCH:
                    _shrink_onto(g, new_means[k])
                if not write_outputs(model, calls, call, g):
                    return 0
                if task == EXPECT:
                    _write_expectation(g, n_outputs, numbers[k])
                    break
                if task == MOVE_ALL:
                    for extra in range(n_outputs - d):
                        numbers[k, extra] = g.mean[len(mean) + d + extra]
                    predict(g, np.int64(0), d)
                else:
                    if task == SEARCH:
                        _widen_from(g, mean, new_means[k], readings[k], is_angle[0, column:])
                    angles = at(is_angle[np.int64(task == SEARCH)], column)
                    log_density = update(g, n_outputs, calls[call, NOISES], at(readings[k], 0), angles, column)
                    numbers[k, 0] = -math.inf if math.isnan(log_density) else log_density
                is_settled = task != SEARCH or _is_near(g, new_means[k])
                store_filter(g, new_means[k], new_factors[k])
                row = _overflowed_row(new_means[k], new_factors[k])
                if row >= 0:
                    return row
                if is_settled:
                    break
        return DONE

    return loop


@routine
def _write_expectation(g: Workspace, n_outputs: int, out: np.ndarray) -> None:
    for output in range(n_outputs):
        row, variance = g.sizes[N_KEPT] + output, 0.0
        out[output] = g.mean[row]
        for j in range(g.sizes[N_COLUMNS]):
            variance += g.factor[row, j] ** 2
            if j == g.sizes[N_STATES] - 1:
                out[n_outputs + output] = math.sqrt(variance)
        out[2 * n_outputs + output] = math.sqrt(variance)


@routine
def _shrink_onto(g: Workspace, point: np.ndarray) -> None:
    """Make the filter a narrow one around a point. A state that has no variance stays where it is."""
    compress(g)
    for i in range(len(point)):
        has_variance = False
        for j in range(len(point)):
            g.factor[i, j] *= _SHRINK
            has_variance |= g.factor[i, j] != 0.0
        g.mean[i] = point[i] = point[i] if has_variance else g.mean[i]


@routine
def _widen_from(g: Workspace, mean: np.ndarray, point: np.ndarray, readings: np.ndarray, is_angle: np.ndarray) -> None:
    """Undo `_shrink_onto`, and carry the outputs' tangent at the point back to the filter's own mean."""
    d, n_rows = len(mean), len(mean) + len(readings)
    for output in range(len(readings)):
        if is_angle[output]:
            g.mean[d + output] = readings[output] - wrap(readings[output] - g.mean[d + output])
    for i in range(d):
        g.mean[i] = point[i]
    for j in range(d):
        for i in range(n_rows):
            g.factor[i, j] /= _SHRINK
        step = (mean[j] - g.mean[j]) / g.factor[j, j] if g.factor[j, j] != 0.0 else 0.0
        for i in range(j, n_rows):
            g.mean[i] += step * g.factor[i, j]


@routine
def _is_near(g: Workspace, point: np.ndarray) -> bool:
    for i in range(len(point)):
        variance = 0.0
        for j in range(g.sizes[N_COLUMNS]):
            variance += g.factor[i, j] ** 2
        if (g.mean[i] - point[i]) ** 2 > _CLOSE**2 * variance:
            return False
    return True


@routine
def _overflowed_row(mean: np.ndarray, factor: np.ndarray) -> int:
    for i in range(len(mean)):
        if not (abs(mean[i]) < math.inf and factor[i, i] ** 2 + factor[0, i] ** 2 < LARGEST_VARIANCE):
            return i
    return -1


_exact_loop = _each_filter(affine_outputs)
_extended_loop = _each_filter(first_order_outputs)
_unscented_loop = _each_filter(unscented_transform)


@entry(floats(), *_ARGUMENTS)
def exact_pass(
    model: Any, calls: np.ndarray, g: Workspace, is_angle: np.ndarray, d: int, task: int, arrays: Any
) -> int:
    return _exact_loop(model, calls, reference(g), is_angle, d, task, arrays)


@entry(EVALUATIONS, *_ARGUMENTS)
def extended_pass(
    model: Any, calls: np.ndarray, g: Workspace, is_angle: np.ndarray, d: int, task: int, arrays: Any
) -> int:
    return _extended_loop(model, calls, reference(g), is_angle, d, task, arrays)


@entry(EVALUATIONS, *_ARGUMENTS)
def unscented_pass(
    model: Any, calls: np.ndarray, g: Workspace, is_angle: np.ndarray, d: int, task: int, arrays: Any
) -> int:
    return _unscented_loop(model, calls, reference(g), is_angle, d, task, arrays)


@entry(WORKSPACE, integers(), floats(), floats(2), floats(3), integers(), integers(), floats(2), floats(3))
def merge(
    g: Workspace,
    is_angle: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    factors: np.ndarray,
    groups: np.ndarray,
    order: np.ndarray,
    new_means: np.ndarray,
    new_factors: np.ndarray,
) -> None:
    """Give each group the mean and the covariance of its components, which `order` sorts by their groups.

    With weights w that sum to one, the factor has the columns sqrt(w) L and sqrt(w) (m - mean) for each of them.
    """
    g = reference(g)
    d, stop = means.shape[1], 0
    for group in range(len(new_means)):
        first, heaviest, total = stop, order[stop], 0.0
        while stop < len(order) and groups[order[stop]] == group:
            total += weights[order[stop]]
            heaviest = order[stop] if weights[order[stop]] > weights[heaviest] else heaviest
            stop += 1
        if total * (1 - _NEGLIGIBLE) <= weights[heaviest]:
            copy(at(new_means[group], 0), at(means[heaviest], 0), d)
            copy(at(new_factors[group], 0), at(factors[heaviest], 0), d * d)
            continue
        load_filter(g, means[heaviest], factors[heaviest])
        for member in order[first:stop]:
            for i in range(d):
                g.mean[i] += weights[member] / total * offset(means[member, i], means[heaviest, i], is_angle[i])
        g.sizes[N_COLUMNS] = 0
        for member in order[first:stop]:
            if weights[member] > _NEGLIGIBLE * total:
                add_component(g, means[member], factors[member], math.sqrt(weights[member] / total), is_angle)
        store_filter(g, new_means[group], new_factors[group])
