"""The compiled Feynman-Kac loop: for each row, gather ancestors, move, weigh, summarise and resample.

A block of particles passes through the first four steps while it is in the cache. The registers that tapes work
on begin with the particles' columns, followed by their log-weight. A row may have two stages: the first looks ahead
and resamples, and the second moves, weighs and summarises.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.engine.opcodes import STRIDE, WIDTH
from smc.kernels import lineage
from smc.kernels import weights as sums
from smc.kernels.compiler import Pointer, entry, floats, integers, routine
from smc.kernels.intrinsics import at, call_address
from smc.kernels.philox import RESAMPLING_ORDINAL, fill_uniform
from smc.kernels.resampling import SYSTEMATIC, draw_ancestors
from smc.kernels.summaries import summarise, summarise_mixture
from smc.kernels.weights import BLOCK
from smc.ssm.schedule import MAX_SUB_STEPS

# Tasks. Threads share out the blocks for the first two; the NumPy engine runs the model between them.
PROPAGATE, SUMMARISE, SETTLE = 1, 2, 4
# `carry`, from row to row: the half of `particles` to write, whether ancestors wait to be gathered from the
# other half, the largest log-weight, and the logarithm of the weights' sum relative to that.
SIDE, RESAMPLED, TOP, LOG_TOTAL = range(4)
# A row of `calls` runs one tape, and a row of `faults` says which check stopped a block.
TAPE, CONSTANTS, VALUES, SUB_STEP = range(4)
CALL, PLACE, COUNT, VALUE = range(4)
# A row of `out` holds these, then for each summarised column its mean, deviation and quantiles.
LOG_LIKELIHOOD, ESS, SUMMARIES = range(3)


@routine
def _copy(target: Pointer, source: Pointer, n: int) -> None:
    for i in range(n):
        target[i] = source[i]


@routine
def _load(
    registers: Pointer,
    particles: np.ndarray,
    log_weights: Pointer,
    ancestors: Pointer,
    carry: np.ndarray,
    first: int,
    n: int,
) -> None:
    _, n_columns, n_particles = particles.shape
    resampled, top = carry[RESAMPLED] != 0.0, carry[TOP]
    side = int(carry[SIDE]) ^ resampled
    for column in range(n_columns):
        target, source = at(registers, column * STRIDE), at(particles, (side * n_columns + column) * n_particles)
        if resampled:
            for i in range(n):
                target[i] = source[ancestors[i]]
        else:
            _copy(target, at(source, first), n)
    target = at(registers, n_columns * STRIDE)
    for i in range(n):
        target[i] = 0.0 if resampled else log_weights[i] - top


@routine
def _pin(registers: Pointer, state: np.ndarray) -> None:
    for column in range(len(state)):
        registers[column * STRIDE] = state[column]


@routine
def _summarise_block(
    x: Pointer, n_particles: int, n_columns: int, log_weights: Pointer, weights: Pointer, n: int, summary: Pointer
) -> None:
    sums.weigh_block(log_weights, weights, n, summary)
    for column in range(n_columns):
        mean, spread = sums.block_moments(weights, at(x, column * n_particles), n, summary[sums.TOTAL])
        summary[sums.MOMENTS + 2 * column], summary[sums.MOMENTS + 2 * column + 1] = mean, spread


@routine
def _record(
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    row: int,
    x: Pointer,
    weights: Pointer,
    ancestors: Pointer,
    resampled: bool,
) -> None:
    particles, past_weights, parents = history
    n_rows, n_columns, n = particles.shape
    slot = row % n_rows
    _copy(at(particles, slot * n_columns * n), x, n_columns * n)
    _copy(at(past_weights, slot * n), weights, n)
    target = at(parents, slot * n)
    for i in range(n):
        target[i] = ancestors[i] if resampled else i


@entry(
    *(types.int64, integers(2), floats(), floats(), integers(2), integers()),
    *(floats(3), floats(), floats(), integers(), floats()),
    *(types.int64, types.float64, integers(), integers(), floats(), floats(), floats(2)),
    types.Tuple([floats(3), floats(2), integers(2)]),
    *(floats(2), floats(), floats(2)),
    *(floats(2), floats(), floats(2), floats(), floats()),
    *[types.int64] * 7,
)
def sweep(
    # The program
    interpreter: int,
    instructions: np.ndarray,
    constants: np.ndarray,
    values: np.ndarray,
    calls: np.ndarray,
    first_call: np.ndarray,
    # The cloud
    particles: np.ndarray,
    log_weights: np.ndarray,
    weights: np.ndarray,
    ancestors: np.ndarray,
    carry: np.ndarray,
    # Settings and results
    scheme: int,
    least_ess: float,
    angular: np.ndarray,
    variances: np.ndarray,
    levels: np.ndarray,
    scores: np.ndarray,
    out: np.ndarray,
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    pinned: np.ndarray,
    record: np.ndarray,
    errors: np.ndarray,
    # Working memory
    blocks: np.ndarray,
    scales: np.ndarray,
    faults: np.ndarray,
    work: np.ndarray,
    registers: np.ndarray,
    # What to do
    tasks: int,
    key: int,
    rows_before: int,
    first_stage: int,
    stop_stage: int,
    first_block: int,
    stop_block: int,
) -> int:
    """Do some tasks on some stages and blocks. Returns the row at which a fault or zero weight stopped it, or -1."""
    _, n_columns, n = particles.shape
    local, shares, n_stages = at(registers, 0), at(weights, 0), (len(first_call) - 1) // len(out)
    needs_weights = len(levels) > 0 or len(history[0]) > 0 or len(errors) > 0
    squares = at(work, len(work) - 3 - lineage.BATCHES)
    for column in range(len(angular)):
        needs_weights |= angular[column] != 0 or variances[column] >= 0

    for stage in range(first_stage, stop_stage):
        row, count = stage // n_stages, rows_before * n_stages + stage
        early = stage % n_stages < n_stages - 1
        x, failed = at(particles, int(carry[SIDE]) * n_columns * n), False
        for b in range(first_block, stop_block):
            first = b * BLOCK
            size, block_log_weights = min(BLOCK, n - first), at(log_weights, first)
            if tasks & PROPAGATE:
                _load(local, particles, block_log_weights, at(ancestors, first), carry, first, size)
                for c in range(first_call[stage], first_call[stage + 1]):
                    if len(pinned) and b == 0 and calls[c, SUB_STEP] > MAX_SUB_STEPS:  # a sensor
                        _pin(local, pinned[row])
                    code = at(instructions, calls[c, TAPE] * WIDTH), at(constants, calls[c, CONSTANTS])
                    memory = at(values, calls[c, VALUES]), local, at(faults, b * faults.shape[1] + COUNT)
                    place = call_address(interpreter, code + memory + (key, count, calls[c, SUB_STEP], first, size))
                    if place >= 0:
                        faults[b, CALL], faults[b, PLACE], failed = c, place, True
                        break
                if len(pinned) and b == 0:
                    _pin(local, pinned[row])
                for column in range(n_columns):
                    _copy(at(x, column * n + first), at(local, column * STRIDE), size)
                _copy(block_log_weights, at(local, n_columns * STRIDE), size)
            if tasks & SUMMARISE:
                summary, n_summaries = at(blocks, b * blocks.shape[1]), 0 if early else len(angular)
                _summarise_block(at(x, first), n, n_summaries, block_log_weights, at(shares, first), size, summary)
        if failed:
            return row
        if not tasks & SETTLE:
            continue

        top, total, ess = sums.combine_weights(blocks, scales)
        if top == -math.inf:
            return row
        if stage % n_stages == 0:
            out[row, LOG_LIKELIHOOD], out[row, ESS] = 0.0, math.inf
        out[row, LOG_LIKELIHOOD] += top + (math.log(total) - carry[LOG_TOTAL])
        resample = False
        if count > 0 or not early or first_call[stage + 1] > first_call[stage]:  # else a guided start awaits its row
            out[row, ESS] = min(out[row, ESS], ess)
            resample = ess < least_ess and (early or n_stages == 1)
        if resample or needs_weights:
            sums.rescale(shares, n, scales)
        if len(errors):
            errors[row, 0] = lineage.likelihood_variance(at(record, 0), shares, ess)
            lineage.batch_squares(shares, n, squares)
        for column in range(0 if early else len(angular)):
            moments = sums.combine_moments(blocks, scales, column)
            mine, summary = at(x, column * n), at(out, row * out.shape[1] + SUMMARIES + column * (2 + len(levels)))
            if variances[column] < 0:
                summarise(mine, shares, n, moments, angular[column] != 0, levels, summary, at(work, 0))
            else:
                spreads = at(x, variances[column] * n)
                summarise_mixture(mine, spreads, shares, n, moments, levels, scores, summary, at(work, 0))
            if len(errors):  # an angle's deviations from its mean are still in `work`
                mine, mean = (at(work, 0), 0.0) if angular[column] else (mine, summary[0])
                wait = at(record, lineage.WAITS + column)
                errors[row, 1 + column] = lineage.mean_error(shares, mine, n, mean, summary[1], squares, wait)
        if len(history[0]) and not early:
            _record(history, rows_before + row, x, shares, at(ancestors, 0), carry[RESAMPLED] != 0.0)
        carry[RESAMPLED], carry[TOP], carry[LOG_TOTAL] = resample, top, math.log(n if resample else total)
        if resample:
            stream, start = (key, count, 0, RESAMPLING_ORDINAL), np.int64(0)
            fill_uniform(at(work, 0), stream, start, 1 if scheme == SYSTEMATIC else n + 1)
            ancestors[0], kept = 0, min(len(pinned), 1)  # a pinned particle is its own child
            draw_ancestors(scheme, shares, n, at(work, 0), at(ancestors, kept), n - kept, at(work, n + 1))
            if len(errors):
                lineage.resampled(at(record, 0), errors[row, 0], shares, at(ancestors, 0), n, len(angular))
            carry[SIDE] = 1.0 - carry[SIDE]
    return -1
