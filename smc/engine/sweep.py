"""The compiled Feynman-Kac loop: for each row, gather ancestors, move, weigh, summarise and resample.

A row may have two stages: the first looks ahead and resamples, and the second moves, weighs and summarises. The
leading thread runs this loop, and shares out the `jobs`.
"""

from __future__ import annotations

import math

import numpy as np
from numba import types

from smc.engine import health, jobs, monitor
from smc.engine.jobs import ESS, LOG_LIKELIHOOD, LOG_TOTAL, RESAMPLED, SIDE, SUMMARIES, TOP, Loop, Own
from smc.kernels import lineage, team
from smc.kernels import weights as sums
from smc.kernels.compiler import Pointer, entry, floats, inlined, integers, routine
from smc.kernels.intrinsics import at, call_address
from smc.kernels.philox import RESAMPLING_ORDINAL, Stream, fill_uniform, one_uniform
from smc.kernels.references import reference
from smc.kernels.resampling import STRATIFIED, SYSTEMATIC, draw_ancestors
from smc.kernels.tallies import tally

SETTLE = 32  # the task that ends a stage, after the jobs on blocks: normalise, summarise and resample


@routine
def _take_part(own: Own, board: Pointer, member: int) -> bool:
    """Work until no item is left to claim. Return whether this member did any."""
    n_done = 0
    while True:
        job, stage, first, stop = team.claim(board, member, member == 0 or n_done > 0)
        if first == stop:
            break
        call_address(own[4].worker, (*own, job, stage, first, stop))
        n_done += stop - first
    if n_done:
        team.report(board, n_done)
    return n_done > 0


@routine
def _share(own: Own, board: Pointer, job: int, stage: int, first: int, stop: int) -> None:
    """Do the items of a job, with the team if there is one, and return when all are done."""
    if board[team.SIZE] == 1 or stop - first < 2:
        call_address(own[4].worker, (*own, job, stage, first, stop))
    else:
        team.post(board, job, stage, first, stop)
        _take_part(own, board, np.int64(0))
        team.await_reports(board, stop - first)


@inlined
def _record(loop: Loop, row: int) -> None:
    particles, weights, parents = loop.history
    n_rows, n_columns, n = particles.shape
    slot = row % n_rows
    resampled = loop.carry[RESAMPLED] != 0.0
    target, source = at(particles, slot * n_columns * n), jobs.current(loop, np.int64(0))
    for i in range(n_columns * n):
        target[i] = source[i]
    target, source = at(weights, slot * n), at(loop.weights, 0)
    for i in range(n):
        target[i] = source[i]
    places, ancestors = at(parents, slot * n), at(loop.ancestors, 0)
    for i in range(n):
        places[i] = ancestors[i] if resampled else i


@inlined
def _tally(loop: Loop, place: int, row: int) -> None:
    for block in range(len(loop.blocks)):
        if loop.tallies.columns[place] >= 0:
            first = block * sums.BLOCK
            x, size = (
                at(jobs.current(loop, loop.tallies.columns[place]), first),
                min(sums.BLOCK, len(loop.weights) - first),
            )
            tally(loop.tallies, place, row, x, at(loop.weights, first), size, loop.scales[block])


@inlined
def _resample(loop: Loop, own: Own, board: Pointer, stream: Stream, rescaled: bool) -> None:
    n, n_blocks = len(loop.weights), len(loop.blocks)
    kept = min(len(loop.pinned), 1)  # A pinned particle is kept, as its own child.
    uniforms = at(loop.shared, jobs.UNIFORMS)
    zero = np.int64(0)
    if loop.scheme == SYSTEMATIC:
        uniforms[0] = one_uniform(stream)
    else:
        fill_uniform(uniforms, stream, zero, zero, n + 1)
    loop.ancestors[0] = 0
    if loop.scheme > STRATIFIED:
        draw_ancestors(loop.scheme, at(loop.weights, 0), n, uniforms, at(loop.ancestors, kept), n - kept, own[1])
        return
    last = 0
    for b in range(n_blocks):
        share = loop.scales[b] * loop.blocks[b, sums.TOTAL]
        loop.offsets[b + 1] = loop.offsets[b] + share * (n - kept)
        last = b if share > 0.0 else last
        loop.scales[b] = 1.0 if rescaled else loop.scales[b]
    for b in range(last, n_blocks):
        loop.offsets[b + 1] = n - kept
    _share(own, board, np.int64(jobs.STRATIFY), zero, zero, n_blocks)


@inlined
def _widen_errors(loop: Loop, row: int, n_summaries: int) -> None:
    """Add to a row's standard errors what the monitor has found, and batches of relatives cannot show."""
    if loop.health.record[health.HAS_FAILED]:
        loop.errors[row, 0] = math.inf
    for column in range(n_summaries):
        std = loop.out[row, SUMMARIES + column * (2 + len(loop.levels)) + 1]
        loop.errors[row, 1 + column] = monitor.widened(loop.health.record, loop.errors[row, 1 + column], std)


@inlined
def _settle(loop: Loop, own: Own, board: Pointer, stage: int, summarised_apart: bool) -> bool:
    """End a stage whose blocks are weighed: normalise, summarise and resample. Return whether any weight is left."""
    out, errors, carry = loop.out, loop.errors, loop.carry
    weights, n = at(loop.weights, 0), len(loop.weights)
    row = stage // loop.n_stages
    run_stage = own[3] * loop.n_stages + stage
    looks_ahead = jobs.looks_ahead(loop, stage)
    n_summaries = 0 if looks_ahead else len(loop.angular)
    width = 2 + len(loop.levels)
    is_monitored = len(loop.health.findings) > 0
    zero = np.int64(0)
    top, total, ess = sums.combine_weights(loop.blocks, loop.scales)
    if not top > -math.inf:
        return False
    if looks_ahead or loop.n_stages == 1:
        out[row, LOG_LIKELIHOOD], out[row, ESS] = 0.0, math.inf
        if is_monitored:
            loop.health.findings[row, health.CAUSE] = health.NONE
    out[row, LOG_LIKELIHOOD] += top + (math.log(total) - carry[LOG_TOTAL])
    resample = False
    # If the run's first look-ahead is empty, the weights of a guided start must await the first reading.
    if run_stage > 0 or not looks_ahead or loop.first_call[stage + 1] > loop.first_call[stage]:
        out[row, ESS] = min(out[row, ESS], ess)
        resample = ess < loop.least_ess and (looks_ahead or loop.n_stages == 1)
        if is_monitored:
            cloud = jobs.current(loop, zero), loop.log_weights, carry[RESAMPLED] != 0.0
            monitor.after_stage(loop.health, row, *cloud, ess, out[row, LOG_LIKELIHOOD])
    for column in range(n_summaries):
        place = SUMMARIES + column * width
        out[row, place], out[row, place + 1] = sums.combine_moments(loop.blocks, loop.scales, column)
    for place in range(0 if looks_ahead else len(loop.tallies.columns)):
        _tally(loop, place, row)
    rescaled = summarised_apart or len(loop.history[0]) > 0 or (resample and loop.scheme > STRATIFIED)
    if rescaled:
        _share(own, board, np.int64(jobs.RESCALE), stage, zero, len(loop.blocks))
    if len(errors):
        errors[row, 0] = lineage.likelihood_variance(at(loop.record, 0), weights, ess)
        lineage.batch_squares(weights, n, at(loop.shared, jobs.SQUARES))
    if summarised_apart:
        _share(own, board, np.int64(jobs.SUMMARISE), stage, zero, n_summaries * (width - 1))
    if len(errors) and is_monitored:
        _widen_errors(loop, row, n_summaries)
    if len(loop.history[0]) and not looks_ahead:
        _record(loop, own[3] + row)
    carry[RESAMPLED] = resample
    carry[TOP], carry[LOG_TOTAL] = top, math.log(n if resample else total)
    if resample:
        _resample(loop, own, board, (own[2], run_stage, zero, RESAMPLING_ORDINAL), rescaled)
        if len(errors):
            lineage.resampled(at(loop.record, 0), errors[row, 0], weights, at(loop.ancestors, 0), n, len(loop.angular))
        carry[SIDE] = 1.0 - carry[SIDE]
    return True


@entry(jobs.LOOP, floats(), floats(), integers(), *[types.int64] * 8)
def sweep(
    fields: Loop,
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
    """Do some tasks on some stages and blocks. Return the row at which a fault or zero weight stopped it, or -1.

    Any `member` but the first only helps, until it is dismissed.
    """
    loop = reference(fields)
    own = at(registers, 0), at(work, 0), key, rows_before, loop
    board = at(team_board, 0)
    n_looks = np.int64(0)
    while member and not team.read(at(board, team.DISMISSED)):
        n_looks = np.int64(0) if _take_part(own, board, member) else team.idle(board, n_looks)
    summarised_apart = len(loop.levels) > 0 or len(loop.errors) > 0
    for column in range(len(loop.angular)):
        summarised_apart |= loop.angular[column] != 0 or loop.variances[column] >= 0
    for stage in range(first_stage, stop_stage):
        if len(loop.health.angular) and tasks & jobs.PROPAGATE and first_block == 0:
            resampled = loop.carry[RESAMPLED] != 0.0
            origin = 0 if jobs.looks_ahead(loop, stage) else max(loop.health.origins[stage // loop.n_stages], 0)
            column = (int(loop.carry[SIDE]) ^ resampled) * loop.particles.shape[1] + origin
            latest = at(loop.particles, column * len(loop.weights))
            monitor.before_stage(loop.health, latest, loop.log_weights, loop.ancestors, resampled)
        _share(own, board, tasks & ~SETTLE, stage, first_block, stop_block)
        if tasks & SETTLE and (loop.shared[jobs.FAILED] or not _settle(loop, own, board, stage, summarised_apart)):
            return stage // loop.n_stages
    return -1
