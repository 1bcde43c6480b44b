"""The passes of Newton's method over a path's standard normal draws (Jacobson and Mayne, 1970).

The aim is the greatest sum of the readings' log-densities, less half the draws' squares. Going back, the best that the
rest of that sum can be is kept as b'e - e'Be / 2, for a change e in the states. That gives each move a Gaussian for its
draws, whose mean is ``draws + shift + gain @ e``. Going forward, the model is run with those means.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import types

from smc.engine.calling import CALLER, Arguments, call, lanes_of
from smc.kernels.compiler import entry, floats, inlined, integers, pasted, routine
from smc.kernels.elementary import wrap


class Path(NamedTuple):
    """For each call: the states before it, its draws, and its expansion there. `states` has the last ones too."""

    states: np.ndarray
    draws: np.ndarray
    expansions: np.ndarray


class Policy(NamedTuple):
    """For each move, the Gaussian of its draws. `roots` holds the Cholesky factor of that Gaussian's precision."""

    shifts: np.ndarray
    gains: np.ndarray
    roots: np.ndarray


_PATH = types.NamedUniTuple(floats(2), 3, Path)
_POLICY = types.NamedTuple([floats(2), floats(3), floats(3)], Policy)


@entry(CALLER, integers(), integers(), _PATH, _POLICY, types.float64, floats(2), _PATH)
def roll_out(
    caller: Arguments,
    is_move: np.ndarray,
    is_angle: np.ndarray,
    old: Path,
    policy: Policy,
    step_size: float,
    anchors: np.ndarray,
    new: Path,
) -> tuple[float, int]:
    """Run the model under a policy, with a share of its shifts. Return the aim's value, and the failed call or -1.

    If there are `anchors`, the draws are zero, and after each move the states jump to its anchor, unless that is NaN.
    """
    registers, _ = lanes_of(caller)
    d, n_draws = new.states.shape[1], new.draws.shape[1]
    total = 0.0
    for c in range(len(is_move)):
        for i in range(d):
            registers[i, 0] = new.states[c + 1, i] = new.states[c, i]
        for k in range(n_draws if is_move[c] else 0):
            draw = 0.0
            if not len(anchors):
                draw = old.draws[c, k] + step_size * policy.shifts[c, k]
                for i in range(d):
                    draw += policy.gains[c, k, i] * _difference(new.states[c, i], old.states[c, i], is_angle[i])
            registers[d + k, 0] = new.draws[c, k] = draw
            total -= draw * draw / 2
        if not call(caller, c, np.int64(1)):
            return -math.inf, c
        for k in range(d * (1 + d + n_draws) if is_move[c] else 1 + d + d * d):
            new.expansions[c, k] = registers[k, 0]
        if not is_move[c]:
            total += registers[0, 0]
            continue
        for i in range(d):
            jumps = len(anchors) > 0 and not math.isnan(anchors[c, i])
            new.states[c + 1, i] = anchors[c, i] if jumps else registers[i, 0]
    return total, -1


@entry(integers(), integers(), _PATH, _POLICY, allocates=True)
def go_back(is_move: np.ndarray, is_angle: np.ndarray, path: Path, policy: Policy) -> tuple[float, float]:
    """Write the policy around a path whose sensors' Hessians are concave.

    Returns what a whole step should gain, and the log-determinant of the precision of all the draws.
    """
    d, q = path.states.shape[1], path.draws.shape[1]
    b, B = np.zeros(d), np.zeros((d, d))
    rest, BG, closed, work = np.zeros(d), np.zeros((d, q)), np.zeros((d, d)), np.zeros((d, d))
    gain_of_step = log_det = 0.0
    for c in range(len(is_move) - 1, -1, -1):
        expansion = path.expansions[c]
        if not is_move[c]:
            for i in range(d):
                b[i] += expansion[1 + i]
                for j in range(d):
                    B[i, j] -= expansion[1 + d + i * d + j]
            continue
        F, G = _slopes(expansion, d, q)
        shift, gain, root = policy.shifts[c], policy.gains[c], policy.roots[c]
        for j in range(d):  # The path may jump after this move.
            jump = _difference(expansion[j], path.states[c + 1, j], is_angle[j])
            for i in range(d):
                b[i] -= B[i, j] * jump

        # The draws have the precision I + G'BG. The shift solves it for G'b - u, and the gain for -G'BF.
        _multiply(B, G, BG)
        _multiply(G.T, BG, root)
        _multiply(BG.T, F, gain)
        for k in range(q):
            root[k, k] += 1.0
            shift[k] = -path.draws[c, k]
            for i in range(d):
                shift[k] += G[i, k] * b[i]
                gain[k, i] = -gain[k, i]
        log_det += _cholesky(root)
        gain_of_step += _solve(root, shift) / 2
        for i in range(d):
            _solve(root, gain[:, i])

        # As in Joseph's form, B is a sum of squares, so that nothing cancels: (F + GK)'B(F + GK) + K'K.
        _close_loop(F, G, gain, closed)
        _multiply(B, closed, work)
        _multiply(closed.T, work, B)
        _multiply(gain.T, gain, work)
        for i in range(d):
            rest[i] = b[i]
            for k in range(q):
                rest[i] -= BG[i, k] * shift[k]
            for j in range(i + 1):
                B[i, j] = B[j, i] = B[i, j] + work[i, j]
        for j in range(d):
            b[j] = 0.0
            for i in range(d):
                b[j] += F[i, j] * rest[i]
    return gain_of_step, log_det


@entry(integers(), integers(), _PATH, _POLICY, floats(3), allocates=True)
def spread_forward(
    is_move: np.ndarray, first_call: np.ndarray, path: Path, policy: Policy, covariances: np.ndarray
) -> None:
    """Write the covariance of the states at the end of each row, when the draws follow the policy's Gaussians."""
    d, q = path.states.shape[1], path.draws.shape[1]
    P, closed, work, solved = np.zeros((d, d)), np.zeros((d, d)), np.zeros((d, d)), np.zeros((d, q))
    for row in range(len(covariances)):
        for c in range(first_call[row], first_call[row + 1]):
            if is_move[c]:
                F, G = _slopes(path.expansions[c], d, q)
                _close_loop(F, G, policy.gains[c], closed)
                _multiply(closed, P, work)
                _multiply(work, closed.T, P)
                for i in range(d):
                    for k in range(q):
                        solved[i, k] = G[i, k]
                    _solve(policy.roots[c], solved[i])
                _multiply(solved, G.T, work)
                for i in range(d):
                    for j in range(i + 1):
                        P[i, j] = P[j, i] = P[i, j] + work[i, j]
        for i in range(d):
            for j in range(d):
                covariances[row, i, j] = P[i, j]


@inlined
def _difference(first: float, second: float, is_angle: int) -> float:
    return wrap(first - second) if is_angle else first - second


@pasted
def _slopes(expansion: np.ndarray, d: int, q: int) -> tuple[np.ndarray, np.ndarray]:
    return expansion[d : d * (1 + d)].reshape((d, d)), expansion[d * (1 + d) : d * (1 + d + q)].reshape((d, q))


@routine
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
        for k in range(right.shape[0]):
            factor = left[i, k]
            if factor != 0.0:
                for j in range(out.shape[1]):
                    out[i, j] += factor * right[k, j]


@routine
def _close_loop(F: np.ndarray, G: np.ndarray, gain: np.ndarray, out: np.ndarray) -> None:
    """Write F + GK, the slope of a move whose draws follow the states."""
    _multiply(G, gain, out)
    for i in range(len(F)):
        for j in range(len(F)):
            out[i, j] += F[i, j]


@routine
def _cholesky(matrix: np.ndarray) -> float:
    """Replace the lower triangle of a positive matrix by its Cholesky factor, and return its log-determinant."""
    log_det = 0.0
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = rest / matrix[j, j] if j < i else math.sqrt(rest)
        log_det += 2 * math.log(matrix[i, i])
    return log_det


@routine
def _solve(root: np.ndarray, vector: np.ndarray) -> float:
    """Replace v by the solution x of ``root @ root.T @ x = v``, and return v'x."""
    squares = 0.0
    for i in range(len(root)):
        for k in range(i):
            vector[i] -= root[i, k] * vector[k]
        vector[i] /= root[i, i]
        squares += vector[i] ** 2
    for i in range(len(root) - 1, -1, -1):
        for k in range(i + 1, len(root)):
            vector[i] -= root[k, i] * vector[k]
        vector[i] /= root[i, i]
    return squares
