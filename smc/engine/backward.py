"""Draws paths backwards through a filter's history.

A call here scores pairs: its registers hold an earlier particle, then a later one, then the log-density of the
move between them.
"""

from __future__ import annotations

import numpy as np
from numba import types

from smc.engine.calling import CALLER, Arguments, call, lanes_of
from smc.kernels.compiler import Pointer, entry, floats, integers, routine
from smc.kernels.elementary import log, log_of_normal
from smc.kernels.intrinsics import at
from smc.kernels.lanes import LANES, load, select, store
from smc.kernels.philox import RESAMPLING_ORDINAL, Stream, fill_uniform
from smc.kernels.resampling import one_per_stratum
from smc.kernels.weights import MOMENTS, TOTAL, weigh_block

Span = tuple[int, int]
Rows = tuple[np.ndarray, np.ndarray]  # the particles of a row, and the paths' states at the next
Work = tuple[np.ndarray, np.ndarray, np.ndarray]  # floats, integers, and states
_PAD = 32  # `fill_uniform` rounds its count up


@routine
def _score(caller: Arguments, calls: Span, rows: Rows, earlier: Pointer, count: int, out: Pointer) -> bool:
    """The log-density of each move from particle ``earlier[i]`` of one row to state i of the next."""
    registers, room = lanes_of(caller)
    (before, after), d = rows, len(rows[0])
    for first in range(0, count, room):
        n, places = min(room, count - first), at(earlier, first)
        for column in range(d):
            target, source = at(registers, column * registers.shape[1]), at(before, column * before.shape[1])
            for i in range(n):
                target[i] = source[places[i]]
            target, source = (
                at(registers, (d + column) * registers.shape[1]),
                at(after, column * after.shape[1] + first),
            )
            for i in range(n):
                target[i] = source[i]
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
def _metropolis(
    caller: Arguments,
    calls: Span,
    rows: Rows,
    weights: np.ndarray,
    earlier: np.ndarray,
    stream: Stream,
    n_steps: int,
    work: Work,
) -> bool:
    """Take Metropolis steps from each parent, with proposals from the filter's weights.

    The proposals are a systematic resample, rotated by a random amount. Each has just that law, and needs no search.
    """
    numbers, whole, _ = work
    m, zero = len(earlier), np.int64(0)
    held, offered, uniforms = at(numbers[0], 0), at(numbers[1], 0), at(numbers[2], 0)
    pool, chosen = at(whole, 0), at(earlier, 0)
    if not _score(caller, calls, rows, chosen, m, held):
        return False
    for step in range(n_steps):
        fill_uniform(uniforms, (stream[0], stream[1], stream[2] + step, stream[3]), zero, zero, m + 2)
        one_per_stratum(at(weights, 0), len(weights), at(uniforms, m), zero, pool, m)
        turn = int(uniforms[m + 1] * m)
        proposed, again = at(pool, turn), at(pool, m)
        for i in range(turn):
            again[i] = pool[i]
        for i in range(0, m, LANES):
            store(uniforms, i, log_of_normal(load(uniforms, i), 0.0))
        if not _score(caller, calls, rows, proposed, m, offered):
            return False
        for i in range(m):
            taken = uniforms[i] + held[i] < offered[i]
            chosen[i] += taken * (proposed[i] - chosen[i])
            held[i] = select(taken, offered[i], held[i])
    return True


@routine
def _exact(
    caller: Arguments, calls: Span, rows: Rows, weights: np.ndarray, earlier: np.ndarray, stream: Stream, work: Work
) -> bool:
    """Weigh every particle of the earlier row, for a batch of paths at a time."""
    numbers, whole, repeated = work
    n, batch = len(weights), numbers.shape[1] // len(weights)
    scores, log_weights, uniforms = at(numbers[0], 0), at(numbers[1], 0), at(numbers[2], 0)
    everyone = at(whole, 0)
    for j in range(n):
        log_weights[j] = log(weights[j])
    fill_uniform(uniforms, stream, np.int64(0), np.int64(0), len(earlier))
    for first in range(0, len(earlier), batch):
        size = min(batch, len(earlier) - first)
        for i in range(size):
            for j in range(n):
                everyone[i * n + j] = j
            for column in range(len(repeated)):
                target, value = at(repeated[column], i * n), rows[1][column, first + i]
                for j in range(n):
                    target[j] = value
        if not _score(caller, calls, (rows[0], repeated), everyone, size * n, scores):
            return False
        for i in range(size):
            mine, summary = at(scores, i * n), at(numbers[3], 0)
            for j in range(n):
                mine[j] += log_weights[j]
            weigh_block(mine, at(summary, MOMENTS), n, summary)
            left = uniforms[first + i] * summary[TOTAL]
            for j in range(n):
                if summary[MOMENTS + j] > 0.0:
                    earlier[first + i], left = j, left - summary[MOMENTS + j]
                    if left < 0.0:
                        break
    return True


@entry(CALLER, integers(), floats(3), floats(2), integers(2), integers(), floats(3), *[types.int64] * 4, allocates=True)
def walk_back(
    caller: Arguments,
    first_call: np.ndarray,
    particles: np.ndarray,
    weights: np.ndarray,
    parents: np.ndarray,
    places: np.ndarray,
    paths: np.ndarray,
    key: int,
    n_steps: int,
    first_row: int,
    stop_row: int,
) -> int:
    """Take paths back through some rows, from their `places` in the last. Returns a row whose call failed, or -1.

    Each row's states go into `paths`, and its `weights` become the share of the paths at each particle. A row with no
    calls leads back to the parents. With no Metropolis steps, the choices are exact.
    """
    n, m = weights.shape[1], len(places)
    room = max(m, 0 if n_steps else max(n, lanes_of(caller)[1])) + _PAD
    work = np.empty((4, room)), np.empty(2 * room, np.int64), np.empty((paths.shape[1], 0 if n_steps else room))
    earlier = np.empty(m, np.int64)
    later, chosen = at(places, 0), at(earlier, 0)
    for t in range(stop_row - 1, first_row - 1, -1):
        shares, own_parents = at(weights, t * n), at(parents, t * n)
        for j in range(n):
            shares[j] = 0.0
        for i in range(m):
            shares[later[i]] += 1.0 / m
            chosen[i] = own_parents[later[i]]
        for column in range(paths.shape[1]):
            target, source = at(paths[t, column], 0), at(particles[t, column], 0)
            for i in range(m):
                target[i] = source[later[i]]
        calls, stream = (first_call[t], first_call[t + 1]), (key, t, np.int64(1), RESAMPLING_ORDINAL)
        if t > 0 and calls[0] < calls[1]:
            rows = particles[t - 1], paths[t]
            if n_steps and not _metropolis(caller, calls, rows, weights[t - 1], earlier, stream, n_steps, work):
                return t
            if not n_steps and not _exact(caller, calls, rows, weights[t - 1], earlier, stream, work):
                return t
        for i in range(m):
            later[i] = chosen[i]
    return -1


@entry(CALLER, integers(), floats(3), floats())
def score_paths(caller: Arguments, first_call: np.ndarray, paths: np.ndarray, totals: np.ndarray) -> int:
    """Add up all the calls' log-densities along each path. Returns a row whose call failed, or -1.

    `paths` has shape (1 + rows, states, paths), and begins with the states at the start.
    """
    registers, room = lanes_of(caller)
    _, d, m = paths.shape
    for first in range(0, m, room):
        n = min(room, m - first)
        for i in range(n):
            registers[2 * d, i] = 0.0
        for t in range(len(paths) - 1):
            for column in range(2 * d):
                target, source = at(registers[column], 0), at(paths[t + column // d, column % d], first)
                for i in range(n):
                    target[i] = source[i]
            for c in range(first_call[t], first_call[t + 1]):
                if not call(caller, c, n):
                    return t
        for i in range(n):
            totals[first + i] = registers[2 * d, i]
    return -1
