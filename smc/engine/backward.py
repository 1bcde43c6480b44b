"""Draws paths backwards through a filter's history.

A call here scores pairs: its registers hold an earlier particle, then a later one, then the log-density of the
move between them.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.engine.calling import CALLER, Arguments, call, lanes_of
from smc.kernels.compiler import entry, floats, integers, routine
from smc.kernels.elementary import exp_of_nonpositive, log
from smc.kernels.intrinsics import at
from smc.kernels.philox import RESAMPLING_ORDINAL, fill_uniform

_PAD = 16  # `fill_uniform` writes in multiples of this


@routine
def _score(
    caller: Arguments,
    calls: tuple[int, int],
    before: np.ndarray,
    after: np.ndarray,
    earlier: np.ndarray,
    later: np.ndarray,
    out: np.ndarray,
) -> bool:
    """The log-density of each move from particle ``earlier[i]`` of one row to ``later[i]`` of the next."""
    registers, room = lanes_of(caller)
    d = len(before)
    for first in range(0, len(later), room):
        n = min(room, len(later) - first)
        for half in range(2):
            places = at(later, first) if half else at(earlier, first)
            for column in range(d):
                target = at(registers, (half * d + column) * registers.shape[1])
                source = at(after, column * after.shape[1]) if half else at(before, column * before.shape[1])
                for i in range(n):
                    target[i] = source[places[i]]
        density, result = at(registers, 2 * d * registers.shape[1]), at(out, first)
        for i in range(n):
            density[i] = 0.0
        for c in range(calls[0], calls[1]):
            if not call(caller, c, n):
                return False
        for i in range(n):
            result[i] = density[i]
    return True


@routine
def _index(weights: np.ndarray, totals: np.ndarray, guide: np.ndarray) -> None:
    """Running totals, and for each of n equal strata the first particle that reaches into it (Chen and Asau)."""
    n, total = len(weights), 0.0
    for i in range(n):
        guide[i] = 0
    for i in range(n):
        total += weights[i]
        totals[i] = total
        stratum = int(total * n) + 1
        if stratum < n:
            guide[stratum] = i + 1
    last = n - 1
    while weights[last] == 0.0:
        last -= 1
    totals[last] = math.inf  # rounding may have left it short of a uniform
    reached = 0
    for k in range(n):
        reached = max(reached, guide[k])
        guide[k] = min(reached, last)


@entry(CALLER, integers(), floats(3), floats(2), integers(2), integers(2), *[types.int64] * 4)
def metropolis(
    caller: Arguments,
    first_call: np.ndarray,
    particles: np.ndarray,
    weights: np.ndarray,
    parents: np.ndarray,
    paths: np.ndarray,
    key: int,
    n_steps: int,
    first_row: int,
    stop_row: int,
) -> int:
    """From each path's place in some rows, last first, choose its place a row earlier. Returns a failed row, or -1.

    The choice starts at the particle's own parent, and takes `n_steps` with proposals from the filter's weights.
    """
    n, n_paths, zero = weights.shape[1], paths.shape[1], np.int64(0)
    totals, guide, proposed = np.empty(n), np.empty(n, np.int64), np.empty(n_paths, np.int64)
    held, offered, uniforms = np.empty(n_paths), np.empty(n_paths), np.empty(n_paths + _PAD)
    for t in range(stop_row - 1, first_row - 1, -1):
        earlier, later, calls = paths[t - 1], paths[t], (first_call[t], first_call[t + 1])
        for i in range(n_paths):
            earlier[i] = parents[t, later[i]]
        if calls[0] == calls[1]:
            continue
        _index(weights[t - 1], totals, guide)
        if not _score(caller, calls, particles[t - 1], particles[t], earlier, later, held):
            return t
        for step in range(n_steps):
            fill_uniform(at(uniforms, 0), (key, t, 1 + step, RESAMPLING_ORDINAL), zero, n_paths)
            for i in range(n_paths):
                j = guide[min(int(uniforms[i] * n), n - 1)]
                j += totals[j] <= uniforms[i]
                while totals[j] <= uniforms[i]:
                    j += 1
                proposed[i] = j
            if not _score(caller, calls, particles[t - 1], particles[t], proposed, later, offered):
                return t
            fill_uniform(at(uniforms, 0), (key, t, 1 + step, RESAMPLING_ORDINAL - 1), zero, n_paths)
            for i in range(n_paths):
                taken = log(uniforms[i]) + held[i] < offered[i]
                earlier[i], held[i] = proposed[i] if taken else earlier[i], offered[i] if taken else held[i]
    return -1


@entry(CALLER, integers(), floats(3), floats(2), integers(2), integers(2), *[types.int64] * 4)
def exact(
    caller: Arguments,
    first_call: np.ndarray,
    particles: np.ndarray,
    weights: np.ndarray,
    parents: np.ndarray,
    paths: np.ndarray,
    key: int,
    n_steps: int,
    first_row: int,
    stop_row: int,
) -> int:
    """As `metropolis`, but each choice weighs every particle of the earlier row."""
    n, n_paths = weights.shape[1], paths.shape[1]
    batch = max(1, lanes_of(caller)[1] // n)  # paths scored together
    everyone, repeated, scores = np.empty(batch * n, np.int64), np.empty(batch * n, np.int64), np.empty(batch * n)
    log_weights, uniforms = np.empty(n), np.empty(n_paths + _PAD)
    for i in range(batch * n):
        everyone[i] = i % n
    for t in range(stop_row - 1, first_row - 1, -1):
        earlier, later, calls = paths[t - 1], paths[t], (first_call[t], first_call[t + 1])
        for i in range(n_paths):
            earlier[i] = parents[t, later[i]]
        if calls[0] == calls[1]:
            continue
        for j in range(n):
            log_weights[j] = log(weights[t - 1, j])
        fill_uniform(at(uniforms, 0), (key, t, np.int64(1), RESAMPLING_ORDINAL), np.int64(0), n_paths)
        for first in range(0, n_paths, batch):
            size = min(batch, n_paths - first)
            for i in range(size):
                for j in range(n):
                    repeated[i * n + j] = later[first + i]
            if not _score(caller, calls, particles[t - 1], particles[t], everyone, repeated[: size * n], scores):
                return t
            for i in range(size):
                mine, top, total = at(scores, i * n), -math.inf, 0.0
                for j in range(n):
                    mine[j] += log_weights[j]
                    top = max(top, mine[j])
                for j in range(n):
                    mine[j] = exp_of_nonpositive(mine[j] - top)
                for j in range(n):
                    total += mine[j]
                left = uniforms[first + i] * total
                for j in range(n):
                    if mine[j] > 0.0:
                        earlier[first + i], left = j, left - mine[j]
                        if left < 0.0:
                            break
    return -1
