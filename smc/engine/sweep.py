"""The compiled Feynman-Kac loop: for each row, gather ancestors, move, weigh, summarise and resample.

A row may have two stages: the first looks ahead and resamples, and the second moves, weighs and summarises. The
leading thread runs this loop, and shares out the `jobs`.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.engine import jobs
from smc.engine.jobs import ESS, LOG_LIKELIHOOD, LOG_TOTAL, RESAMPLED, SIDE, SUMMARIES, TOP, Loop, Own
from smc.kernels import lineage, team
from smc.kernels import weights as sums
from smc.kernels.compiler import Pointer, entry, floats, integers, pasted, routine
from smc.kernels.intrinsics import at, call_address, on_stack
from smc.kernels.philox import RESAMPLING_ORDINAL, Stream, fill_uniform, one_uniform
from smc.kernels.resampling import STRATIFIED, SYSTEMATIC, draw_ancestors

SETTLE = 32  # a task beside the jobs on blocks: all that follows them in a stage
_one_loop = on_stack(jobs.LOOP, 1)


@routine
def _take_part(own: Own, board: Pointer, member: int) -> bool:
    """Work until no item is left to claim. Returns whether there were any."""
    n_done = 0
    while True:
        job, stage, first, stop = team.claim(board, member, member == 0 or n_done > 0)
        if first == stop:
            break
        call_address(own[4][0].worker, (*own, job, stage, first, stop))
        n_done += stop - first
    if n_done:
        team.report(board, n_done)
    return n_done > 0


@routine
def _share(own: Own, board: Pointer, job: int, stage: int, first: int, stop: int) -> None:
    if board[team.SIZE] == 1 or stop - first < 2:
        call_address(own[4][0].worker, (*own, job, stage, first, stop))
    else:
        team.post(board, job, stage, first, stop)
        _take_part(own, board, np.int64(0))
        team.await_reports(board, stop - first)


@pasted
def _record(loop: Loop, row: int) -> None:
    particles, weights, parents = loop.history
    n_rows, n_columns, n = particles.shape
    slot, resampled = row % n_rows, loop.carry[RESAMPLED] != 0.0
    target, source = at(particles, slot * n_columns * n), jobs.current(loop, np.int64(0))
    for i in range(n_columns * n):
        target[i] = source[i]
    target, source = at(weights, slot * n), at(loop.weights, 0)
    for i in range(n):
        target[i] = source[i]
    places, ancestors = at(parents, slot * n), at(loop.ancestors, 0)
    for i in range(n):
        places[i] = ancestors[i] if resampled else i


@pasted
def _resample(loop: Loop, own: Own, board: Pointer, stream: Stream, rescaled: bool) -> None:
    n, kept, uniforms = len(loop.weights), min(len(loop.pinned), 1), at(loop.shared, jobs.UNIFORMS)
    zero, n_blocks = np.int64(0), len(loop.blocks)
    if loop.scheme == SYSTEMATIC:
        uniforms[0] = one_uniform(stream)
    else:
        fill_uniform(uniforms, stream, zero, zero, n + 1)
    loop.ancestors[0] = 0  # a pinned particle is its own child
    if loop.scheme > STRATIFIED:
        draw_ancestors(loop.scheme, at(loop.weights, 0), n, uniforms, at(loop.ancestors, kept), n - kept, own[1])
        return
    last = 0
    for b in range(n_blocks):
        share = loop.scales[b] * loop.blocks[b, sums.TOTAL]
        loop.offsets[b + 1], last = loop.offsets[b] + share * (n - kept), b if share > 0.0 else last
        loop.scales[b] = 1.0 if rescaled else loop.scales[b]
    for b in range(last, n_blocks):
        loop.offsets[b + 1] = n - kept
    _share(own, board, np.int64(jobs.STRATIFY), zero, zero, n_blocks)


@pasted
def _settle(loop: Loop, own: Own, board: Pointer, stage: int, summarised_apart: bool) -> bool:
    """Once the blocks are weighed. Returns whether any particle has weight."""
    out, errors, carry, weights, n = loop.out, loop.errors, loop.carry, at(loop.weights, 0), len(loop.weights)
    row, count, early = stage // loop.n_stages, own[3] * loop.n_stages + stage, jobs.looks_ahead(loop, stage)
    n_summaries, width, zero = 0 if early else len(loop.angular), 2 + len(loop.levels), np.int64(0)
    top, total, ess = sums.combine_weights(loop.blocks, loop.scales)
    if not top > -math.inf:
        return False
    if early or loop.n_stages == 1:
        out[row, LOG_LIKELIHOOD], out[row, ESS] = 0.0, math.inf
    out[row, LOG_LIKELIHOOD] += top + (math.log(total) - carry[LOG_TOTAL])
    resample = False
    if count > 0 or not early or loop.first_call[stage + 1] > loop.first_call[stage]:  # else a guided start awaits
        out[row, ESS] = min(out[row, ESS], ess)
        resample = ess < loop.least_ess and (early or loop.n_stages == 1)
    for column in range(n_summaries):
        place = SUMMARIES + column * width
        out[row, place], out[row, place + 1] = sums.combine_moments(loop.blocks, loop.scales, column)
    rescaled = summarised_apart or len(loop.history[0]) > 0 or (resample and loop.scheme > STRATIFIED)
    if rescaled:
        _share(own, board, np.int64(jobs.RESCALE), stage, zero, len(loop.blocks))
    if len(errors):
        errors[row, 0] = lineage.likelihood_variance(at(loop.record, 0), weights, ess)
        lineage.batch_squares(weights, n, at(loop.shared, jobs.SQUARES))
    if summarised_apart:
        _share(own, board, np.int64(jobs.SUMMARISE), stage, zero, n_summaries * (width - 1))
    if len(loop.history[0]) and not early:
        _record(loop, own[3] + row)
    carry[RESAMPLED], carry[TOP], carry[LOG_TOTAL] = resample, top, math.log(n if resample else total)
    if resample:
        _resample(loop, own, board, (own[2], count, zero, RESAMPLING_ORDINAL), rescaled)
        if len(errors):
            lineage.resampled(at(loop.record, 0), errors[row, 0], weights, at(loop.ancestors, 0), n, len(loop.angular))
        carry[SIDE] = 1.0 - carry[SIDE]
    return True


@entry(jobs.LOOP, floats(), floats(), integers(), *[types.int64] * 8)
def sweep(
    loop: Loop,
    registers: np.ndarray,
    work: np.ndarray,
    team_board: np.ndarray,
    member: int,
    key: int,
    rows_before: int,
    tasks: int,
    first_stage: int,
    stop_stage: int,
    first_block: int,
    stop_block: int,
) -> int:
    """Do some tasks on some stages and blocks. Returns the row at which a fault or zero weight stopped it, or -1.

    Any `member` but the first only helps, until it is dismissed.
    """
    common, board, n_looks = _one_loop(), at(team_board, 0), np.int64(0)
    common[0], own = loop, (at(registers, 0), at(work, 0), key, rows_before, common)
    while member and not team.read(at(board, team.DISMISSED)):
        n_looks = np.int64(0) if _take_part(own, board, member) else team.idle(board, n_looks)
    summarised_apart = len(loop.levels) > 0 or len(loop.errors) > 0
    for column in range(len(loop.angular)):
        summarised_apart |= loop.angular[column] != 0 or loop.variances[column] >= 0
    for stage in range(first_stage, stop_stage):
        _share(own, board, tasks & ~SETTLE, stage, first_block, stop_block)
        if tasks & SETTLE and (loop.shared[jobs.FAILED] or not _settle(loop, own, board, stage, summarised_apart)):
            return stage // loop.n_stages
    return -1
