"""The forward, backward and Viterbi recursions, and backward sampling (Rabiner, 1989).

Probabilities are carried as logarithms. A state that is too unlikely for a float now may be the only one that fits
later, as before a change point that turns out not to have been one. Where no state comes near that, the scaled
recursions do without them, and are several times quicker.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, entry, floats, inlined, integers, routine
from smc.kernels.interrupts import hear_interrupts, rows_between_pauses
from smc.kernels.intrinsics import at

TARGETS, PROBABILITIES, WIDTH = range(3)
LEAST_SCALED = 1e-100  # The product of two probabilities that are no smaller cannot underflow.
_LEAST_SUM = 1e-200  # A sum of plain probabilities that is below this may have lost terms to underflow.


class Moves(NamedTuple):
    """A chain's moves. The first draws the start, wherever it begins.

    Attributes
    ----------
    first_move : array
        Where each row's moves begin among the `calls`.
    calls : array of shape (moves, 3)
        Where a move's `targets` and `probabilities` begin, and how many outcomes each state has there.
    """

    first_move: np.ndarray
    calls: np.ndarray
    targets: np.ndarray
    probabilities: np.ndarray


MOVES = types.NamedTuple([integers(), integers(2), integers(), floats()], Moves)


@entry(MOVES, floats(2), floats(2), floats(), allocates=True)
def forward(moves: Moves, log_densities: np.ndarray, log_filtered: np.ndarray, log_likelihoods: np.ndarray) -> int:
    """Filter, by p(x) <- p(y | x) sum of p(x | x') p(x'). Return the first row that no state can explain, or -1."""
    n = len(log_densities)
    work = np.zeros((3, n))
    logs, plain, spare = at(work[0], 0), at(work[1], 0), at(work[2], 0)
    for k in range(n):
        logs[k], plain[k] = -math.log(n), 1 / n
    mask = rows_between_pauses(n * (n + 20))
    for row in range(len(log_likelihoods)):
        hear_interrupts(row, mask)
        for move in range(moves.first_move[row], moves.first_move[row + 1]):
            _apply(moves, move, logs, plain, spare, n, False)
        for k in range(n):
            logs[k] += log_densities[k, row]
        log_likelihoods[row] = _normalise(logs, plain, n)
        if not log_likelihoods[row] > -math.inf:
            return row
        for k in range(n):
            log_filtered[row, k] = logs[k]
    return -1


@entry(MOVES, floats(2), floats(2), floats(), allocates=True)
def scaled_forward(moves: Moves, densities: np.ndarray, filtered: np.ndarray, likelihoods: np.ndarray) -> bool:
    """Filter as `forward` does, on plain probabilities. Return False as soon as one of them is too small for that."""
    n = len(densities)
    work = np.full((2, n), 1 / n)
    plain, sums = at(work[0], 0), at(work[1], 0)
    mask = rows_between_pauses(n * (n + 20))
    for row in range(len(likelihoods)):
        hear_interrupts(row, mask)
        for move in range(moves.first_move[row], moves.first_move[row + 1]):
            _multiply(moves, move, plain, sums, n, False)
            for k in range(n):
                plain[k] = sums[k]
                if 0.0 < sums[k] < LEAST_SCALED:
                    return False
        total = 0.0
        for k in range(n):
            if plain[k] > 0.0 and not plain[k] * densities[k, row] > LEAST_SCALED:
                return False
            plain[k] *= densities[k, row]
            total += plain[k]
        likelihoods[row] = total
        for k in range(n):
            plain[k] = filtered[row, k] = plain[k] / total
    return True


@entry(MOVES, floats(2), floats(2), floats(2), allocates=True)
def backward(moves: Moves, log_densities: np.ndarray, log_filtered: np.ndarray, smoothed: np.ndarray) -> None:
    """Write the smoothed probabilities: the filtered ones, times the likelihood of the later readings in each state."""
    n = len(log_densities)
    work = np.zeros((3, n))
    logs, plain, spare = at(work[0], 0), at(work[1], 0), at(work[2], 0)
    mask = rows_between_pauses(n * (n + 20))
    for row in range(len(smoothed) - 1, -1, -1):
        hear_interrupts(row, mask)
        for k in range(n):
            spare[k] = log_filtered[row, k] + logs[k]
            logs[k] += log_densities[k, row]
        _normalise(spare, at(smoothed, row * n), n)
        _normalise(logs, plain, n)
        _back_through_row(moves, row, logs, plain, spare, n)


@entry(MOVES, floats(2), floats(2), floats(2), allocates=True)
def scaled_backward(moves: Moves, densities: np.ndarray, filtered: np.ndarray, smoothed: np.ndarray) -> None:
    """Smooth as `backward` does, after `scaled_forward` has found that no probability is too small."""
    n = len(densities)
    work = np.ones((2, n))
    later, sums = at(work[0], 0), at(work[1], 0)
    mask = rows_between_pauses(n * (n + 20))
    for row in range(len(smoothed) - 1, -1, -1):
        hear_interrupts(row, mask)
        total = 0.0
        for k in range(n):
            total += filtered[row, k] * later[k]
        for k in range(n):
            smoothed[row, k] = filtered[row, k] * later[k] / total
            later[k] = later[k] / total * densities[k, row] if filtered[row, k] > 0.0 else 0.0
        for move in range(moves.first_move[row + 1] - 1, moves.first_move[row] - 1, -1):
            _multiply(moves, move, later, sums, n, True)
            for k in range(n):
                later[k] = sums[k]


@entry(MOVES, floats(2), floats(2), integers(), allocates=True)
def viterbi(moves: Moves, log_densities: np.ndarray, log_filtered: np.ndarray, path: np.ndarray) -> None:
    """Write the most likely sequence of the rows' states. Those between the rows, as of sub-steps, are summed out."""
    n_rows, n = log_filtered.shape
    best, earlier = log_filtered[0].copy(), np.empty(n)
    parents, into, work = np.zeros((n_rows, n), np.int64), np.empty((n, n)), np.empty((2, n))
    mask = rows_between_pauses(n * (n + 20))
    for row in range(1, n_rows):
        hear_interrupts(row, mask)
        if row == 1 or not _repeats(moves, row):
            for k in range(n):
                _log_probabilities_into(moves, row, k, at(into, k * n), work)
        best, earlier = earlier, best
        for k in range(n):
            top = -math.inf
            for j in range(n):
                if earlier[j] + into[k, j] > top:
                    top, parents[row, k] = earlier[j] + into[k, j], j
            best[k] = top + log_densities[k, row]
    path[-1] = 0
    for k in range(n):
        if best[k] > best[path[-1]]:
            path[-1] = k
    for row in range(n_rows - 1, 0, -1):
        path[row - 1] = parents[row, path[row]]


@entry(MOVES, floats(2), floats(2), integers(2), allocates=True)
def sample_backward(moves: Moves, log_filtered: np.ndarray, uniforms: np.ndarray, paths: np.ndarray) -> None:
    """Draw paths of shape (rows, paths) backwards, by p(x | x') proportional to p(x) p(x' | x)."""
    n_rows, n = log_filtered.shape
    kernels, logs, work, made_in = np.empty((n, n)), np.empty(n), np.empty((2, n)), np.full(n, -1)
    mask = rows_between_pauses(n * (n + paths.shape[1]))
    for row in range(n_rows - 1, -1, -1):
        hear_interrupts(row, mask)
        is_last = row == n_rows - 1
        for path in range(paths.shape[1]):
            later = 0 if is_last else paths[row + 1, path]
            if made_in[later] != row:
                made_in[later] = row
                if not is_last:
                    _log_probabilities_into(moves, row + 1, later, at(logs, 0), work)
                for k in range(n):
                    logs[k] = log_filtered[row, k] + (0.0 if is_last else logs[k])
                _normalise(at(logs, 0), at(kernels, later * n), n)
            left = uniforms[row, path]
            for k in range(n):
                if kernels[later, k] > 0.0:
                    paths[row, path] = k
                    left -= kernels[later, k]
                    if left < 0.0:
                        break


@inlined
def _normalise(logs: Pointer, plain: Pointer, n: int) -> float:
    """Make some log-probabilities sum to one, and write the plain ones. Return the logarithm of their former sum."""
    top, total = -math.inf, 0.0
    for k in range(n):
        top = max(top, logs[k])
    for k in range(n):
        plain[k] = 1.0 if logs[k] == top else math.exp(logs[k] - top)
        total += plain[k]
    log_total = top + math.log(total)
    for k in range(n):
        logs[k] -= log_total
        plain[k] /= total
    return log_total


@inlined
def _multiply(moves: Moves, move: int, plain: Pointer, sums: Pointer, n: int, is_backward: bool) -> None:
    """Write the product of a vector and a move's matrix, or its transpose, into `sums`."""
    targets = at(moves.targets, moves.calls[move, TARGETS])
    probabilities, width = at(moves.probabilities, moves.calls[move, PROBABILITIES]), moves.calls[move, WIDTH]
    for k in range(n):
        sums[k] = 0.0
    for k in range(n):
        for outcome in range(k * width, (k + 1) * width):
            source, target = (targets[outcome], k) if is_backward else (k, targets[outcome])
            sums[target] += probabilities[outcome] * plain[source]


@inlined
def _apply(moves: Moves, move: int, logs: Pointer, plain: Pointer, sums: Pointer, n: int, is_backward: bool) -> None:
    """Multiply in place a vector that is held both as `logs` and `plain`."""
    _multiply(moves, move, plain, sums, n, is_backward)
    is_safe = True
    for k in range(n):
        plain[k] = sums[k]
        is_safe &= sums[k] > _LEAST_SUM
    if not is_safe:
        _sum_in_logs(moves, move, logs, sums, n, is_backward)
    for k in range(n):
        logs[k] = math.log(sums[k]) if is_safe else sums[k]


@routine
def _sum_in_logs(moves: Moves, move: int, logs: Pointer, sums: Pointer, n: int, is_backward: bool) -> None:
    targets = at(moves.targets, moves.calls[move, TARGETS])
    probabilities, width = at(moves.probabilities, moves.calls[move, PROBABILITIES]), moves.calls[move, WIDTH]
    for k in range(n):
        sums[k] = -math.inf
    for k in range(n):
        for outcome in range(k * width, (k + 1) * width):
            source, target = (targets[outcome], k) if is_backward else (k, targets[outcome])
            if probabilities[outcome] > 0.0 and logs[source] > -math.inf:
                term = math.log(probabilities[outcome]) + logs[source]
                sums[target] = max(sums[target], term) + math.log1p(math.exp(-abs(sums[target] - term)))


@inlined
def _back_through_row(moves: Moves, row: int, logs: Pointer, plain: Pointer, spare: Pointer, n: int) -> None:
    for move in range(moves.first_move[row + 1] - 1, moves.first_move[row] - 1, -1):
        _apply(moves, move, logs, plain, spare, n, True)


@routine
def _log_probabilities_into(moves: Moves, row: int, state: int, logs: Pointer, work: np.ndarray) -> None:
    """Write the log-probability that a row's moves lead from each state to one."""
    n, plain = work.shape[1], at(work[0], 0)
    for k in range(n):
        logs[k], plain[k] = (0.0, 1.0) if k == state else (-math.inf, 0.0)
    _back_through_row(moves, row, logs, plain, at(work[1], 0), n)


@inlined
def _repeats(moves: Moves, row: int) -> bool:
    """Return whether a row's moves are those of the row before."""
    first, count = moves.first_move[row], moves.first_move[row + 1] - moves.first_move[row]
    is_same = count == first - moves.first_move[row - 1]
    for move in range(first, first + count * is_same):
        for item in (TARGETS, PROBABILITIES):
            is_same &= moves.calls[move, item] == moves.calls[move - count, item]
    return is_same
