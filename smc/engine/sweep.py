"""The compiled Feynman-Kac loop: for each row, gather ancestors, move, weigh, summarise and resample.

A block of particles passes through the first four steps while it is in the cache. The registers that tapes work
on begin with the particles' columns, followed by their log-weight.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.engine.opcodes import STRIDE, WIDTH
from smc.kernels import weights as sums
from smc.kernels.compiler import Pointer, entry, floats, integers, routine
from smc.kernels.intrinsics import at, call_address
from smc.kernels.philox import RESAMPLING_ORDINAL, fill_uniform
from smc.kernels.quantiles import weighted_quantiles
from smc.kernels.resampling import SYSTEMATIC, draw_ancestors
from smc.kernels.weights import BLOCK

# Stages. Threads share out the blocks for the first two; the NumPy engine runs the model between them.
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
def _summarise_block(
    x: Pointer, n_particles: int, n_columns: int, log_weights: Pointer, weights: Pointer, n: int, summary: Pointer
) -> None:
    sums.weigh_block(log_weights, weights, n, summary)
    for column in range(n_columns):
        mean, spread = sums.block_moments(weights, at(x, column * n_particles), n, summary[sums.TOTAL])
        summary[sums.MOMENTS + 2 * column], summary[sums.MOMENTS + 2 * column + 1] = mean, spread


@routine
def _summarise_row(
    x: Pointer,
    weights: Pointer,
    n: int,
    blocks: np.ndarray,
    scales: np.ndarray,
    angular: np.ndarray,
    levels: np.ndarray,
    out: Pointer,
    work: Pointer,
) -> None:
    for column in range(len(angular)):
        values, summary = at(x, column * n), at(out, column * (2 + len(levels)))
        if angular[column]:
            mean, std = sums.circular_moments(weights, values, n, work)
            values, origin = work, mean
        else:
            mean, std = sums.combine_moments(blocks, scales, column)
            origin = 0.0
        summary[0], summary[1] = mean, std
        if len(levels):
            weighted_quantiles(weights, values, n, mean - origin, std, levels, at(summary, 2), at(work, n))
            for q in range(len(levels)):
                summary[2 + q] += origin


@entry(
    *(types.int64, integers(2), floats(), floats(), integers(2), integers()),
    *(types.int64, floats(3), floats(), floats(), integers(), floats()),
    *(types.int64, types.float64, integers(), floats(), floats(2)),
    *(floats(2), floats(), floats(2), floats(), floats()),
    *[types.int64] * 6,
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
    key: int,
    particles: np.ndarray,
    log_weights: np.ndarray,
    weights: np.ndarray,
    ancestors: np.ndarray,
    carry: np.ndarray,
    # Settings and results
    scheme: int,
    least_ess: float,
    angular: np.ndarray,
    levels: np.ndarray,
    out: np.ndarray,
    # Working memory
    blocks: np.ndarray,
    scales: np.ndarray,
    faults: np.ndarray,
    work: np.ndarray,
    registers: np.ndarray,
    # What to do
    stages: int,
    rows_before: int,
    first_row: int,
    stop_row: int,
    first_block: int,
    stop_block: int,
) -> int:
    """Run some stages on some rows and blocks. Returns the row at which a fault or zero weight stopped it, or -1."""
    _, n_columns, n = particles.shape
    local, shares = at(registers, 0), at(weights, 0)
    summaries_need_weights = len(levels) > 0
    for column in range(len(angular)):
        summaries_need_weights |= angular[column] != 0

    for row in range(first_row, stop_row):
        x, failed = at(particles, int(carry[SIDE]) * n_columns * n), False
        for b in range(first_block, stop_block):
            first = b * BLOCK
            size, block_log_weights = min(BLOCK, n - first), at(log_weights, first)
            if stages & PROPAGATE:
                _load(local, particles, block_log_weights, at(ancestors, first), carry, first, size)
                for c in range(first_call[row], first_call[row + 1]):
                    code = at(instructions, calls[c, TAPE] * WIDTH), at(constants, calls[c, CONSTANTS])
                    memory = at(values, calls[c, VALUES]), local, at(faults, b * faults.shape[1] + COUNT)
                    counter = key, rows_before + row, calls[c, SUB_STEP], first, size
                    place = call_address(interpreter, code + memory + counter)
                    if place >= 0:
                        faults[b, CALL], faults[b, PLACE], failed = c, place, True
                        break
                for column in range(n_columns):
                    _copy(at(x, column * n + first), at(local, column * STRIDE), size)
                _copy(block_log_weights, at(local, n_columns * STRIDE), size)
            if stages & SUMMARISE:
                summary = at(blocks, b * blocks.shape[1])
                _summarise_block(at(x, first), n, len(angular), block_log_weights, at(shares, first), size, summary)
        if failed:
            return row
        if not stages & SETTLE:
            continue

        top, total, ess = sums.combine_weights(blocks, scales)
        if top == -math.inf:
            return row
        out[row, LOG_LIKELIHOOD], out[row, ESS] = top + (math.log(total) - carry[LOG_TOTAL]), ess
        resample = ess < least_ess
        if resample or summaries_need_weights:
            sums.rescale(shares, n, scales)
        summaries = at(out, row * out.shape[1] + SUMMARIES)
        _summarise_row(x, shares, n, blocks, scales, angular, levels, summaries, at(work, 0))
        carry[RESAMPLED], carry[TOP], carry[LOG_TOTAL] = resample, top, math.log(n if resample else total)
        if resample:
            stream, start = (key, rows_before + row, 0, RESAMPLING_ORDINAL), np.int64(0)
            fill_uniform(at(work, 0), stream, start, 1 if scheme == SYSTEMATIC else n + 1)
            draw_ancestors(scheme, shares, n, at(work, 0), at(ancestors, 0), n, at(work, n + 1))
            carry[SIDE] = 1.0 - carry[SIDE]
    return -1
