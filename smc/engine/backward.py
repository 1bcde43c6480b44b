"""Backward simulation: draws smoothed paths through a filter's history, exactly or by Metropolis steps.

The calls here evaluate transition densities. Their registers hold an earlier particle, then a later one, then the
log-density of the move between them.
"""

from __future__ import annotations

import numpy as np
from numba import types

from smc.engine.calling import CALLER, REGISTERS, Arguments, call, n_lanes_of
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
    """Write the log-density of the move from particle ``earlier[i]`` to path i. Return whether all calls succeeded."""
    registers, n_lanes = caller[REGISTERS], n_lanes_of(caller)
    before, after = rows
    d = len(before)
    for first in range(0, count, n_lanes):
        n = min(n_lanes, count - first)
        places = at(earlier, first)
        for column in range(d):
            target, source = at(registers, column * registers.shape[1]), at(before, column * before.shape[1])
            for i in range(n):
                target[i] = source[places[i]]
            target = at(registers, (d + column) * registers.shape[1])
            source = at(after, column * after.shape[1] + first)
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

    The proposals are a systematic resample, rotated by a random amount. So each is distributed by the weights, and none
    needs a search.
    """
    numbers, indices, _ = work
    n_paths = len(earlier)
    zero = np.int64(0)
    log_current, log_proposed, uniforms = at(numbers[0], 0), at(numbers[1], 0), at(numbers[2], 0)
    pool, chosen = at(indices, 0), at(earlier, 0)
    if not _score(caller, calls, rows, chosen, n_paths, log_current):
        return False
    for step in range(n_steps):
        fill_uniform(uniforms, (stream[0], stream[1], stream[2] + step, stream[3]), zero, zero, n_paths + 2)
        one_per_stratum(at(weights, 0), len(weights), at(uniforms, n_paths), zero, pool, n_paths)
        rotation = int(uniforms[n_paths + 1] * n_paths)
        proposed, wrapped = at(pool, rotation), at(pool, n_paths)
        for i in range(rotation):
            wrapped[i] = pool[i]
        for i in range(0, n_paths, LANES):
            store(uniforms, i, log_of_normal(load(uniforms, i), 0.0))
        if not _score(caller, calls, rows, proposed, n_paths, log_proposed):
            return False
        for i in range(n_paths):
            accepted = uniforms[i] + log_current[i] < log_proposed[i]
            chosen[i] += accepted * (proposed[i] - chosen[i])
            log_current[i] = select(accepted, log_proposed[i], log_current[i])
    return True


@routine
def _exact(
    caller: Arguments,
    calls: Span,
    rows: Rows,
    weights: np.ndarray,
    earlier: np.ndarray,
    own: Span,
    stream: Stream,
    work: Work,
) -> bool:
    """Draw the earlier particles of some `own` paths from the exact backward weights, a batch at a time."""
    numbers, indices, repeated = work
    n_particles = len(weights)
    batch = numbers.shape[1] // n_particles
    scores, log_weights, uniforms = at(numbers[0], 0), at(numbers[1], 0), at(numbers[2], 0)
    candidates = at(indices, 0)
    for j in range(n_particles):
        log_weights[j] = log(weights[j])
    fill_uniform(uniforms, stream, np.int64(0), np.int64(0), len(earlier))
    for first in range(own[0], own[1], batch):
        size = min(batch, own[1] - first)
        for i in range(size):
            for j in range(n_particles):
                candidates[i * n_particles + j] = j
            for column in range(len(repeated)):
                target = at(repeated[column], i * n_particles)
                value = rows[1][column, first + i]
                for j in range(n_particles):
                    target[j] = value
        if not _score(caller, calls, (rows[0], repeated), candidates, size * n_particles, scores):
            return False
        for i in range(size):
            path_scores, summary = at(scores, i * n_particles), at(numbers[3], 0)
            for j in range(n_particles):
                path_scores[j] += log_weights[j]
            weigh_block(path_scores, at(summary, MOMENTS), n_particles, summary)
            left = uniforms[first + i] * summary[TOTAL]
            for j in range(n_particles):
                if summary[MOMENTS + j] > 0.0:
                    earlier[first + i] = j
                    left -= summary[MOMENTS + j]
                    if left < 0.0:
                        break
    return True


@entry(CALLER, integers(), floats(3), floats(2), integers(2), integers(), floats(3), *[types.int64] * 6, allocates=True)
def sample_backward(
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
    first_path: int,
    stop_path: int,
) -> int:
    """Take paths back through some rows, from their `places` in the last. Return a row whose call failed, or -1.

    Each row's states go into `paths`, and its `weights` become the share of the paths at each particle. A row with no
    calls leads back to the parents. With no Metropolis steps, the choices are exact; and a row may be done in
    several calls, each for the next span of its paths.
    """
    n_particles, n_paths = weights.shape[1], len(places)
    room = max(n_paths, 0 if n_steps else max(n_particles, n_lanes_of(caller))) + _PAD
    work = np.empty((4, room)), np.empty(2 * room, np.int64), np.empty((paths.shape[1], 0 if n_steps else room))
    earlier = np.empty(n_paths, np.int64)
    later, chosen = at(places, 0), at(earlier, 0)
    for t in range(stop_row - 1, first_row - 1, -1):
        shares, own_parents = at(weights, t * n_particles), at(parents, t * n_particles)
        for j in range(0 if first_path else n_particles):
            shares[j] = 0.0
        for i in range(first_path, stop_path):
            shares[later[i]] += 1.0 / n_paths
            chosen[i] = own_parents[later[i]]
        for column in range(paths.shape[1]):
            target, source = at(paths[t, column], 0), at(particles[t, column], 0)
            for i in range(first_path, stop_path):
                target[i] = source[later[i]]
        calls = first_call[t], first_call[t + 1]
        stream = key, t, np.int64(1), RESAMPLING_ORDINAL
        if t > 0 and calls[0] < calls[1]:
            rows = particles[t - 1], paths[t]
            if n_steps and not _metropolis(caller, calls, rows, weights[t - 1], earlier, stream, n_steps, work):
                return t
            if not n_steps and not _exact(
                caller, calls, rows, weights[t - 1], earlier, (first_path, stop_path), stream, work
            ):
                return t
        for i in range(first_path, stop_path):
            later[i] = chosen[i]
    return -1


@entry(CALLER, integers(), floats(3), floats())
def score_paths(caller: Arguments, first_call: np.ndarray, paths: np.ndarray, totals: np.ndarray) -> int:
    """Add up all the calls' log-densities along each path. Return a row whose call failed, or -1.

    `paths` has shape (1 + rows, states, paths), and begins with the states at the start.
    """
    registers, n_lanes = caller[REGISTERS], n_lanes_of(caller)
    _, d, n_paths = paths.shape
    for first in range(0, n_paths, n_lanes):
        n = min(n_lanes, n_paths - first)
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
