"""The interacting multiple model filter's pass over the rows. Each mode's filter takes the shared Gaussian step.

The motion over a gap is that of the mode before it. So each filter is predicted and then updated, and only then are the
filters mixed by the probabilities of switching. That is the textbook's cycle, begun at its second stage. If a sensor
reads the new mode, each filter is updated once for each mode that it may have switched to.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from smc.gaussian.batch import add_component, load_filter, offset, store_filter
from smc.gaussian.extended import first_order_outputs
from smc.gaussian.nonlinear import EVALUATIONS, Evaluations
from smc.gaussian.passes import COLUMN, MOVE, NOISES, OUTPUTS, PASS_ARGUMENTS, Rows
from smc.gaussian.step import predict, update
from smc.gaussian.unscented import unscented_transform
from smc.gaussian.workspace import N_COLUMNS, N_STATES, WORKSPACE, Workspace
from smc.kernels.compiler import Pointer, entry, floats, inlined, integers, routine
from smc.kernels.intrinsics import at
from smc.kernels.references import reference


class Bank(NamedTuple):
    """A Gaussian filter for each mode. Factors are transposed.

    Attributes
    ----------
    n_states : int
        A filter may have further rows after the states. They never move, and so are smoothed by the later readings.
    is_angle : array
        For each of those rows.
    columns, values : array
        The columns of the whole-number states, and their values in each mode.
    log_weights : array of shape (modes,)
    means, factors : array
        Each mode's filter, as it stood after the latest mixing.
    log_joint : array of shape (modes, modes)
        The weight of having been in one mode at the latest mixing, and being in another now.
    branch_means, branch_factors, truncation_errors : array
        What has become of each filter since. The second axis is the new mode, or has one item if no sensor reads that.
    fits : array of shape (modes, branches, 3)
        For the latest sensor: its log-density, its normalised innovation squared, and that one's degrees of freedom.
    """

    n_states: int
    is_angle: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    log_weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    log_joint: np.ndarray
    branch_means: np.ndarray
    branch_factors: np.ndarray
    truncation_errors: np.ndarray
    fits: np.ndarray


class Mixtures(NamedTuple):
    """What the pass keeps of each row. The last three arrays may have no rows."""

    log_likelihoods: np.ndarray
    truncation_errors: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray


_ARGUMENTS = (
    *(EVALUATIONS, PASS_ARGUMENTS[0], WORKSPACE),
    types.NamedTuple(
        [
            *(types.int64, integers(), integers(), floats(2), floats(), floats(2), floats(3)),
            *(floats(2), floats(3), floats(4), floats(2), floats(3)),
        ],
        Bank,
    ),
    types.NamedTuple([floats(), floats(), floats(2), floats(3), floats(4)], Mixtures),
    *(types.int64, types.int64),
)


def _imm_pass(write_outputs: Callable[..., bool]) -> Callable[..., int]:
    """Return the loop, for one way of finding the affine maps. It returns the row that it could not finish, or -1."""

    @inlined
    def filter_rows(
        model: Evaluations, rows: Rows, g: Workspace, bank: Bank, kept: Mixtures, first_row: int, stop_row: int
    ) -> int:
        calls, first_call, readings, is_angle = rows
        n_modes, n_branches, _ = bank.branch_means.shape
        for t in range(first_row, stop_row):
            _branch(bank)
            for call in range(first_call[t], first_call[t + 1]):
                column = calls[call, COLUMN]
                if column == MOVE and call > first_call[t]:
                    _mix(g, bank)
                    _branch(bank)
                for mode in range(n_modes):
                    for branch in range(1 if column == MOVE else n_branches):
                        is_split = column != MOVE and n_branches > 1
                        if (bank.log_joint[mode, branch] if is_split else bank.log_weights[mode]) == -math.inf:
                            continue
                        _load(g, bank, mode, branch, branch if is_split else mode)
                        if not write_outputs(model, calls, call, g):
                            return t
                        if column == MOVE:
                            _predict(g, bank, mode)
                        else:
                            own = at(readings, t * readings.shape[1] + column), at(is_angle, column)
                            log_density = update(g, calls[call, OUTPUTS], calls[call, NOISES], *own, column)
                            _weigh(g, bank, mode, branch, log_density)
                            _note_fit(g, bank.fits[mode, branch], log_density, own[0], column, calls[call, OUTPUTS])
            _mix(g, bank)
            if not _end_row(bank, kept, t):
                return t
        return -1

    return filter_rows


@routine
def _branch(bank: Bank) -> None:
    """Begin from the mixed filters, none of which has switched yet."""
    n_modes, n_branches, _ = bank.branch_means.shape
    for mode in range(n_modes):
        for later in range(n_modes):
            bank.log_joint[mode, later] = bank.log_weights[mode] if later == mode else -math.inf
        for branch in range(n_branches):
            _copy(
                bank.branch_means[mode, branch], bank.branch_factors[mode, branch], bank.means[mode], bank.factors[mode]
            )
            bank.truncation_errors[mode, branch] = 0.0


@routine
def _copy(mean: np.ndarray, factor: np.ndarray, source_mean: np.ndarray, source_factor: np.ndarray) -> None:
    for i in range(len(mean)):
        mean[i] = source_mean[i]
        for j in range(len(mean)):
            factor[i, j] = source_factor[i, j]


@routine
def _load(g: Workspace, bank: Bank, mode: int, branch: int, shown: int) -> None:
    """Load a filter, with the whole numbers of the mode that the model is to be `shown`."""
    load_filter(g, bank.branch_means[mode, branch], bank.branch_factors[mode, branch])
    g.sizes[N_STATES] = bank.n_states
    for k in range(len(bank.columns)):
        g.mean[bank.columns[k]] = bank.values[shown, k]


@routine
def _predict(g: Workspace, bank: Bank, mode: int) -> None:
    """Take a move's outputs: the new states, and then the probability of switching to each mode."""
    n_modes, n_branches, n_kept = bank.branch_means.shape
    for later in range(n_modes):
        probability = g.mean[n_kept + bank.n_states + later]
        bank.log_joint[mode, later] = bank.log_weights[mode] + np.log(max(probability, 0.0))
    predict(g, np.int64(0), bank.n_states)
    for branch in range(n_branches):
        store_filter(g, bank.branch_means[mode, branch], bank.branch_factors[mode, branch])


@routine
def _weigh(g: Workspace, bank: Bank, mode: int, branch: int, log_density: float) -> None:
    """Keep a filter that has been updated, and weigh it by the density of the readings. NaN stands for zero."""
    n_modes, n_branches, _ = bank.branch_means.shape
    store_filter(g, bank.branch_means[mode, branch], bank.branch_factors[mode, branch])
    bank.truncation_errors[mode, branch] += g.truncation_error[0]
    g.truncation_error[0] = 0.0
    for later in range(n_modes):
        if later == branch or n_branches == 1:
            bank.log_joint[mode, later] += -math.inf if math.isnan(log_density) else log_density


@routine
def _note_fit(g: Workspace, fit: np.ndarray, log_density: float, readings: Pointer, first: int, count: int) -> None:
    fit[0], fit[1], fit[2] = log_density, 0.0, 0.0
    for k in range(count):
        if not math.isnan(readings[k]) and g.innovation_stds[first + k] > 0.0:
            fit[1] += (g.innovations[first + k] / g.innovation_stds[first + k]) ** 2
            fit[2] += 1.0


@routine
def _log_sum_exp(terms: np.ndarray) -> float:
    top, total = -math.inf, 0.0
    for k in range(len(terms)):
        top = max(top, terms[k])
    if top == -math.inf:
        return top
    for k in range(len(terms)):
        total += math.exp(terms[k] - top)
    return top + math.log(total)


@routine
def _mix(g: Workspace, bank: Bank) -> None:
    """Give each mode the mean and the covariance of all the filters that lead to it.

    With weights w, the factor has the columns sqrt(w) L and sqrt(w) (m - mean) for each of them.
    """
    n_modes, n_branches, d = bank.branch_means.shape
    for later in range(n_modes):
        log_weight = bank.log_weights[later] = _log_sum_exp(bank.log_joint[:, later])
        if log_weight == -math.inf:
            continue
        branch, heaviest = min(later, n_branches - 1), 0
        for mode in range(n_modes):
            heaviest = mode if bank.log_joint[mode, later] > bank.log_joint[heaviest, later] else heaviest
        reference = bank.branch_means[heaviest, branch]
        load_filter(g, reference, bank.branch_factors[heaviest, branch])
        for mode in range(n_modes):
            weight = math.exp(bank.log_joint[mode, later] - log_weight)
            for i in range(d if weight > 0.0 else 0):
                g.mean[i] += weight * offset(bank.branch_means[mode, branch, i], reference[i], bank.is_angle[i])
        g.sizes[N_COLUMNS] = 0
        for mode in range(n_modes):
            root = math.exp(0.5 * (bank.log_joint[mode, later] - log_weight))
            if root > 0.0:
                add_component(
                    g, bank.branch_means[mode, branch], bank.branch_factors[mode, branch], root, bank.is_angle
                )
                for k in range(len(bank.columns)):
                    for j in range(g.sizes[N_COLUMNS]):
                        g.factor[bank.columns[k], j] = 0.0
        store_filter(g, bank.means[later], bank.factors[later])
        for k in range(len(bank.columns)):
            bank.means[later, bank.columns[k]] = bank.values[later, k]


@routine
def _end_row(bank: Bank, kept: Mixtures, t: int) -> bool:
    """Normalise the weights, and record the row. Return whether any mode explains it."""
    n_modes, n_branches, _ = bank.branch_means.shape
    log_likelihood = kept.log_likelihoods[t] = _log_sum_exp(bank.log_weights)
    if not log_likelihood > -math.inf:
        return False
    kept.truncation_errors[t] = 0.0
    for later in range(n_modes):
        bank.log_weights[later] -= log_likelihood
        for mode in range(n_modes):
            error = bank.truncation_errors[mode, min(later, n_branches - 1)]
            kept.truncation_errors[t] += math.exp(bank.log_joint[mode, later] - log_likelihood) * error
        if len(kept.weights):
            kept.weights[t, later] = math.exp(bank.log_weights[later])
            _copy(kept.means[t, later], kept.factors[t, later], bank.means[later], bank.factors[later])
    return True


_extended_rows = _imm_pass(first_order_outputs)
_unscented_rows = _imm_pass(unscented_transform)


@entry(*_ARGUMENTS)
def extended_imm_pass(
    model: Evaluations, rows: Rows, g: Workspace, bank: Bank, kept: Mixtures, first_row: int, stop_row: int
) -> int:
    return _extended_rows(model, rows, reference(g), reference(bank), reference(kept), first_row, stop_row)


@entry(*_ARGUMENTS)
def unscented_imm_pass(
    model: Evaluations, rows: Rows, g: Workspace, bank: Bank, kept: Mixtures, first_row: int, stop_row: int
) -> int:
    return _unscented_rows(model, rows, reference(g), reference(bank), reference(kept), first_row, stop_row)
