"""The passes of Newton's method over a path's standard normal draws (Jacobson and Mayne, 1970).

The objective is the sum of the readings' log-densities, less half the draws' squares. Going back, the best that the
rest of that sum can be is kept as b'e - e'Be / 2, for a change e in the states. That gives each move a Gaussian for its
draws, whose mean is ``draws + shift + gain @ e``. Going forward, the model is run with those means.

There are d states, and q draws in a move. Each pass is compiled a second time for d = q = 1, where its loops vanish.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import types

from smc.engine.across_steps import STEP_CALLS, StepCalls, call_at_steps
from smc.gaussian.small_matrices import invert_root, multiply, multiply_transposed
from smc.kernels.compiler import Pointer, entry, floats, inlined, integers
from smc.kernels.elementary import wrap
from smc.kernels.intrinsics import at

SENSOR, AFFINE_MOVE, NONLINEAR_MOVE = range(3)


class Calls(NamedTuple):
    """A model's calls in turn, with their expansions along the latest path that was rolled out.

    Attributes
    ----------
    kinds : array
    first_call : array
        Where each row begins.
    sensors : array
        The sensors' calls, with those of one tape together.
    expansions : array of shape (calls, outputs)
        That of an affine move is around zero.
    jumps : array of shape (calls, d)
        Each move's value, less the states from which the path goes on.
    """

    kinds: np.ndarray
    first_call: np.ndarray
    sensors: np.ndarray
    is_angle: np.ndarray
    expansions: np.ndarray
    jumps: np.ndarray


class Path(NamedTuple):
    """For each call, the states before it with its draws, and its term of the objective. `points` has the last too."""

    points: np.ndarray
    terms: np.ndarray


class Policy(NamedTuple):
    """For each move, the Gaussian of its draws; and for the end of each row, the look-ahead's b and B.

    A root R is lower-triangular, and R'R is the covariance of the draws.
    """

    shifts: np.ndarray
    gains: np.ndarray
    roots: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray


CALLS = types.NamedTuple([*[integers()] * 4, floats(2), floats(2)], Calls)
_PATH = types.NamedTuple([floats(2), floats()], Path)
_POLICY = types.NamedTuple([floats(2), floats(3), floats(3), floats(2), floats(3)], Policy)


@entry(STEP_CALLS, CALLS, _PATH, _POLICY, types.float64, floats(2), _PATH, allocates=True)
def roll_out(
    steps: StepCalls, calls: Calls, old: Path, policy: Policy, step_size: float, anchors: np.ndarray, new: Path
) -> float:
    """Run the model under a policy, with a share of its shifts, and expand it there. Return the objective's value.

    If there are `anchors`, the draws are zero, and after each move the states jump to its anchor, unless that is NaN.
    """
    _, q, d = policy.gains.shape
    one_call = np.zeros(1, np.int64)
    if d == q == 1:
        _move_forward(steps, calls, old, policy, step_size, anchors, new, one_call, 1, 1)
    else:
        _move_forward(steps, calls, old, policy, step_size, anchors, new, one_call, d, q)
    call_at_steps(steps, calls.sensors, calls.sensors, new.points, calls.expansions, 1 + d + d * d)
    for c in calls.sensors:
        new.terms[c] = calls.expansions[c, 0]
    total = 0.0
    for term in new.terms:
        total += term
    return total


@inlined
def _move_forward(
    steps: StepCalls,
    calls: Calls,
    old: Path,
    policy: Policy,
    step_size: float,
    anchors: np.ndarray,
    new: Path,
    one_call: np.ndarray,
    d: int,
    q: int,
) -> None:
    for c in range(len(calls.kinds)):
        x, old_x = at(new.points, c * (d + q)), at(old.points, c * (d + q))
        u, moved = at(x, d), at(x, d + q)
        if calls.kinds[c] == SENSOR:
            for i in range(d):
                moved[i] = x[i]
            continue
        for i in range(d):
            moved[i] = _difference(x[i], old_x[i], calls.is_angle[i])
        multiply(at(policy.gains, c * q * d), moved, u, q, d, 1)
        term = 0.0
        for k in range(q):
            u[k] = 0.0 if len(anchors) else u[k] + (old_x[d + k] + step_size * policy.shifts[c, k])
            term -= u[k] * u[k] / 2
        value, F, G = _value_and_slopes(calls, c, d)
        if calls.kinds[c] == NONLINEAR_MOVE:
            one_call[0] = c
            call_at_steps(steps, one_call, one_call, new.points, calls.expansions, d * (1 + d + q))
        for i in range(d):
            state = value[i]
            if calls.kinds[c] == AFFINE_MOVE:
                for j in range(d):
                    state += F[i * d + j] * x[j]
                for k in range(q):
                    state += G[i * q + k] * u[k]
            moved[i] = anchors[c, i] if len(anchors) and not math.isnan(anchors[c, i]) else state
            calls.jumps[c, i] = _difference(state, moved[i], calls.is_angle[i])
            term += 0.0 * state  # It is NaN if the state is not finite.
        new.terms[c] = term


@entry(CALLS, _PATH, _POLICY, allocates=True)
def go_back(calls: Calls, path: Path, policy: Policy) -> float:
    """Write the policy around the latest path, and return what a whole step should gain.

    That is NaN if the sensors' Hessians leave some direction of the draws in which the objective curves upward.
    """
    _, q, d = policy.gains.shape
    work = np.zeros((7, max(d, q) ** 2))
    if d == q == 1:
        return _go_back(calls, path, policy, work, 1, 1)
    return _go_back(calls, path, policy, work, d, q)


@inlined
def _go_back(calls: Calls, path: Path, policy: Policy, work: np.ndarray, d: int, q: int) -> float:
    b, B = at(work[0], 0), at(work[1], 0)
    gain_of_step = 0.0
    for row in range(len(policy.slopes) - 1, -1, -1):
        for i in range(d):
            policy.slopes[row, i] = b[i]
        for k in range(d * d):
            at(policy.curvatures, row * d * d)[k] = B[k]
        for c in range(calls.first_call[row + 1] - 1, calls.first_call[row] - 1, -1):
            if calls.kinds[c] != SENSOR:
                gain_of_step += _back_through_move(calls, c, at(path.points, c * (d + q) + d), policy, work, d, q)
                continue
            gradient = at(calls.expansions, c * calls.expansions.shape[1] + 1)
            for i in range(d):
                b[i] += gradient[i]
            for k in range(d * d):
                B[k] -= gradient[d + k]
    return gain_of_step


@inlined
def _back_through_move(calls: Calls, c: int, u: Pointer, policy: Policy, work: np.ndarray, d: int, q: int) -> float:
    """Write a move's Gaussian, and take b and B back to the states before it. Return what its shift should gain."""
    b, B, BG, closed = at(work[0], 0), at(work[1], 0), at(work[2], 0), at(work[3], 0)
    first, second, third = at(work[4], 0), at(work[5], 0), at(work[6], 0)
    shift, K, R = at(policy.shifts, c * q), at(policy.gains, c * q * d), at(policy.roots, c * q * q)
    _, F, G = _value_and_slopes(calls, c, d)
    multiply(B, at(calls.jumps, c * d), first, d, d, 1)
    for i in range(d):
        b[i] -= first[i]

    # The draws have the precision I + G'BG. The shift solves it for G'b - u, and the gain K for -G'BF.
    multiply(B, G, BG, d, d, q)
    multiply_transposed(G, BG, R, q, d, q)
    multiply_transposed(G, b, first, q, d, 1)
    for k in range(q):
        R[k * q + k] += 1.0
        first[k] -= u[k]
    invert_root(R, q)
    multiply(R, first, second, q, q, 1)
    multiply_transposed(R, second, shift, q, q, 1)
    gain_of_shift = 0.0
    for k in range(q):
        gain_of_shift += second[k] * second[k] / 2
    multiply_transposed(BG, F, first, q, d, d)
    multiply(R, first, second, q, q, d)
    multiply_transposed(R, second, K, q, q, d)
    for k in range(q * d):
        K[k] = -K[k]

    multiply(BG, shift, first, d, q, 1)
    for i in range(d):
        first[i] = b[i] - first[i]
    multiply_transposed(F, first, b, d, d, 1)

    # As in Joseph's form, B is a sum of squares, so that nothing cancels: (F + GK)'B(F + GK) + K'K.
    _close_loop(F, G, K, closed, d, q)
    multiply(B, closed, first, d, d, d)
    multiply_transposed(closed, first, second, d, d, d)
    multiply_transposed(K, K, third, d, q, d)
    _add_symmetric(second, third, B, d)
    return gain_of_shift


@entry(CALLS, _POLICY, floats(3), allocates=True)
def spread_forward(calls: Calls, policy: Policy, covariances: np.ndarray) -> None:
    """Write the covariance of the states at the end of each row, when the draws follow the policy's Gaussians."""
    _, q, d = policy.gains.shape
    work = np.zeros((5, max(d, q) ** 2))
    P, closed, first, second, third = at(work[0], 0), at(work[1], 0), at(work[2], 0), at(work[3], 0), at(work[4], 0)
    for row in range(len(covariances)):
        for c in range(calls.first_call[row], calls.first_call[row + 1]):
            if calls.kinds[c] != SENSOR:
                _, F, G = _value_and_slopes(calls, c, d)
                _close_loop(F, G, at(policy.gains, c * q * d), first, d, q)
                _transpose(first, closed, d, d)
                multiply(P, closed, first, d, d, d)
                multiply_transposed(closed, first, second, d, d, d)
                _transpose(G, closed, d, q)
                multiply(at(policy.roots, c * q * q), closed, first, q, q, d)
                multiply_transposed(first, first, third, d, q, d)
                _add_symmetric(second, third, P, d)
        for k in range(d * d):
            at(covariances, row * d * d)[k] = P[k]


@inlined
def _difference(first: float, second: float, is_angle: int) -> float:
    return wrap(first - second) if is_angle else first - second


@inlined
def _value_and_slopes(calls: Calls, c: int, d: int) -> tuple[Pointer, Pointer, Pointer]:
    value = at(calls.expansions, c * calls.expansions.shape[1])
    return value, at(value, d), at(value, d + d * d)


@inlined
def _close_loop(F: Pointer, G: Pointer, K: Pointer, out: Pointer, d: int, q: int) -> None:
    """Write F + GK, the slope of a move whose draws follow the states."""
    multiply(G, K, out, d, q, d)
    for k in range(d * d):
        out[k] += F[k]


@inlined
def _add_symmetric(first: Pointer, second: Pointer, out: Pointer, d: int) -> None:
    for i in range(d):
        for j in range(i + 1):
            out[i * d + j] = out[j * d + i] = first[i * d + j] + second[i * d + j]


@inlined
def _transpose(matrix: Pointer, out: Pointer, n_rows: int, n_columns: int) -> None:
    for i in range(n_rows):
        for j in range(n_columns):
            out[j * n_rows + i] = matrix[i * n_columns + j]
