"""The work of one row that threads can share: blocks of particles to move and weigh, and columns to summarise.

A block passes through gathering, moving and weighing while it is in the cache. The registers that tapes work on begin
with the particles' columns, followed by their log-weight. No result depends on which thread took which item.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from smc.engine.health import HEALTH, Health
from smc.engine.opcodes import STRIDE, WIDTH
from smc.kernels import lineage
from smc.kernels import weights as sums
from smc.kernels.compiler import Pointer, callback, floats, inlined, integers, routine
from smc.kernels.intrinsics import at, call_address
from smc.kernels.lanes import LANES, load, load_up_to, spread, store, store_up_to
from smc.kernels.philox import MAX_SUB_STEPS
from smc.kernels.quantiles import weighted_quantiles
from smc.kernels.references import Reference
from smc.kernels.resampling import SYSTEMATIC, stratify
from smc.kernels.summaries import summarise, summarise_mixture
from smc.kernels.tallies import TALLIES, Tallies
from smc.kernels.weights import BLOCK

# The first two may be asked for together. The NumPy back end runs the model between them.
PROPAGATE, WEIGH, RESCALE, SUMMARISE, STRATIFY = 1, 2, 4, 8, 16
# `carry`, from row to row: the half of `particles` to write, whether ancestors wait to be gathered from the
# other half, the largest log-weight, and the logarithm of the weights' sum relative to that.
SIDE, RESAMPLED, TOP, LOG_TOTAL = range(4)
# A row of `calls` runs one tape for REPEATS sub-steps, and a row of `faults` says which check stopped a block.
# If SLOT is not zero, the last `n_window` columns are loaded from the registers there, and put back after the call.
TAPE, CONSTANTS, VALUES, SUB_STEP, SLOT, REPEATS, CALL_WIDTH = range(7)
CALL, PLACE, COUNT, VALUE = range(4)
# A row of `out` holds these, then for each summarised column its mean, standard deviation and quantiles.
LOG_LIKELIHOOD, ESS, SUMMARIES = range(3)
# `shared` holds whether a block has failed, the three sums of `lineage.batch_squares`, and the draws for resampling.
FAILED, SQUARES, UNIFORMS = 0, 1, 4


class Loop(NamedTuple):
    """All that the threads of a run have in common."""

    # The addresses of `do` and of the interpreter, and the program
    worker: int
    interpreter: int
    instructions: np.ndarray
    constants: np.ndarray
    values: np.ndarray
    calls: np.ndarray
    first_call: np.ndarray
    n_stages: int
    n_window: int
    # The cloud
    particles: np.ndarray
    log_weights: np.ndarray
    weights: np.ndarray
    ancestors: np.ndarray
    carry: np.ndarray
    record: np.ndarray
    health: Health
    # Settings
    scheme: int
    least_ess: float
    angular: np.ndarray
    variances: np.ndarray
    levels: np.ndarray
    scores: np.ndarray
    pinned: np.ndarray
    # Results
    out: np.ndarray
    errors: np.ndarray
    history: tuple[np.ndarray, np.ndarray, np.ndarray]
    tallies: Tallies
    # Working memory, with a row or an item for each block
    blocks: np.ndarray
    scales: np.ndarray
    offsets: np.ndarray
    faults: np.ndarray
    shared: np.ndarray


LOOP = types.NamedTuple(
    [
        *(types.int64, types.int64, integers(2), floats(), floats(), integers(2), integers(), *[types.int64] * 2),
        *(floats(3), floats(), floats(), integers(), floats(), floats(), HEALTH),
        *(types.int64, types.float64, integers(), integers(), floats(), floats(), floats(2)),
        *(floats(2), floats(2), types.Tuple([floats(3), floats(2), integers(2)]), TALLIES),
        *(floats(2), floats(), floats(), floats(2), floats()),
    ],
    Loop,
)
# A thread's registers and workspace; the key, and the rows before this run; and the `Loop`.
Own = tuple[Pointer, Pointer, int, int, Loop]
_FLOATS = types.CPointer(types.float64)


@inlined
def current(loop: Loop, column: int) -> Pointer:
    _, n_columns, n = loop.particles.shape
    return at(loop.particles, (int(loop.carry[SIDE]) * n_columns + column) * n)


@inlined
def looks_ahead(loop: Loop, stage: int) -> bool:
    """Return whether a stage is the first of a row's two, the look-ahead of an auxiliary filter."""
    return loop.n_stages > 1 and stage % 2 == 0


@inlined
def _gather(loop: Loop, registers: Pointer, first: int, size: int) -> None:
    """Load a block into the registers, from its ancestors if it was resampled.

    Spare lanes repeat the first particle, so that they hold nothing that is slow to compute with.
    """
    _, n_columns, n = loop.particles.shape
    resampled = loop.carry[RESAMPLED] != 0.0
    ancestors = at(loop.ancestors, first)
    side = int(loop.carry[SIDE]) ^ resampled
    top = loop.carry[TOP]
    for column in range(n_columns):
        target, source = at(registers, column * STRIDE), at(loop.particles, (side * n_columns + column) * n)
        if resampled:
            store(target, (size - 1) // LANES * LANES, spread(source[ancestors[0]]))
            for i in range(size):
                target[i] = source[ancestors[i]]
        else:
            filler = source[first]
            for i in range(0, size, LANES):
                store(target, i, load_up_to(at(source, first), i, size, filler))
    target, source = at(registers, n_columns * STRIDE), at(loop.log_weights, first)
    for i in range(0, size, LANES):
        store(target, i, spread(0.0) if resampled else load_up_to(source, i, size, top) - top)


@inlined
def _pin(registers: Pointer, pinned: np.ndarray, row: int) -> None:
    for column in range(pinned.shape[1]):
        registers[column * STRIDE] = pinned[row, column]


@routine
def _put_back(target: Pointer, register: Pointer, size: int) -> None:
    for i in range(0, size, LANES):
        store_up_to(target, i, size, load(register, i))


@routine
def _copy_registers(target: Pointer, source: Pointer, n_registers: int, size: int) -> None:
    for first in range(0, n_registers * STRIDE, STRIDE):
        for i in range(first, first + size, LANES):
            store(target, i, load(source, i))


@inlined
def _propagate(loop: Loop, own: Own, stage: int, block: int, size: int) -> None:
    registers, _, key, rows_before, _ = own
    calls = loop.calls
    first = block * BLOCK
    run_stage = rows_before * loop.n_stages + stage
    pins = block == 0 and len(loop.pinned) > 0
    n_columns = loop.particles.shape[1]
    _gather(loop, registers, first, size)
    for call in range(loop.first_call[stage], loop.first_call[stage + 1]):
        if pins and calls[call, SUB_STEP] > MAX_SUB_STEPS:  # a sensor
            _pin(registers, loop.pinned, stage // loop.n_stages)
        code = at(loop.instructions, calls[call, TAPE] * WIDTH), at(loop.constants, calls[call, CONSTANTS])
        memory = at(loop.values, calls[call, VALUES]), registers, at(loop.faults, block * loop.faults.shape[1] + COUNT)
        window, slot = at(registers, (n_columns - loop.n_window) * STRIDE), at(registers, calls[call, SLOT] * STRIDE)
        if calls[call, SLOT]:
            _copy_registers(window, slot, loop.n_window, size)
        place = -1
        for sub_step in range(calls[call, SUB_STEP], calls[call, SUB_STEP] + calls[call, REPEATS]):
            place = call_address(loop.interpreter, code + memory + (key, run_stage, sub_step, first, size))
            if place >= 0:
                break
        if calls[call, SLOT]:
            _copy_registers(slot, window, loop.n_window, size)
        if place >= 0:
            loop.faults[block, CALL], loop.faults[block, PLACE] = call, place
            loop.shared[FAILED] = 1.0
            break
    if pins:
        _pin(registers, loop.pinned, stage // loop.n_stages)
    for column in range(n_columns):
        _put_back(at(current(loop, column), first), at(registers, column * STRIDE), size)
    _put_back(at(loop.log_weights, first), at(registers, n_columns * STRIDE), size)


@inlined
def _weigh(loop: Loop, stage: int, block: int, size: int) -> None:
    weights, summary = at(loop.weights, block * BLOCK), at(loop.blocks, block * loop.blocks.shape[1])
    sums.weigh_block(at(loop.log_weights, block * BLOCK), weights, size, summary)
    heavy = sums.heavy_particle(weights, size) if len(loop.angular) else 0
    for column in range(0 if looks_ahead(loop, stage) else len(loop.angular)):
        x = at(current(loop, column), block * BLOCK)
        place = sums.MOMENTS + 2 * column
        summary[place], summary[place + 1] = sums.block_moments(weights, x, size, summary[sums.TOTAL], x[heavy])


@inlined
def _summarise(loop: Loop, work: Pointer, row: int, item: int) -> None:
    """Compute one item of a column's summary: its standard error, or a quantile.

    For an angle or a mixture, the first item computes all the quantiles too.
    """
    levels = loop.levels
    weights, n = at(loop.weights, 0), len(loop.weights)
    column, part = divmod(item, 1 + len(levels))
    x = current(loop, column)
    out = at(loop.out, row * loop.out.shape[1] + SUMMARIES + column * (2 + len(levels)))
    angular, mixed = loop.angular[column] != 0, loop.variances[column] >= 0
    if part:
        if not angular and not mixed:
            weighted_quantiles(weights, x, n, out[0], out[1], levels[part - 1 : part], at(out, 1 + part), work)
        return
    if mixed:
        variances = current(loop, loop.variances[column])
        summarise_mixture(x, variances, weights, n, (out[0], out[1]), levels, loop.scores, out, work)
    elif angular:
        summarise(x, weights, n, (out[0], out[1]), angular, levels, out, work)
    if len(loop.errors):  # An angle's deviations from its mean are still in `work`.
        x, mean = (work, 0.0) if angular and not mixed else (x, out[0])
        squares = at(loop.shared, SQUARES)
        wait = at(loop.record, lineage.WAITS + column)
        loop.errors[row, 1 + column] = lineage.mean_error(weights, x, n, mean, out[1], squares, wait)


@inlined
def _stratify(loop: Loop, b: int, size: int) -> None:
    kept = min(len(loop.pinned), 1)  # A pinned particle is its own child.
    points = at(loop.shared, UNIFORMS), loop.scheme - SYSTEMATIC, len(loop.weights) - kept
    span = loop.offsets[b], loop.offsets[b + 1]
    stratify(at(loop.weights, b * BLOCK), b * BLOCK, size, loop.scales[b], span, points, at(loop.ancestors, kept))


@callback(types.int64(_FLOATS, _FLOATS, types.int64, types.int64, Reference(LOOP), *[types.int64] * 4))
def do(
    registers: Pointer,
    work: Pointer,
    key: int,
    rows_before: int,
    loop: Loop,
    job: int,
    stage: int,
    first: int,
    stop: int,
) -> int:
    """Do the items of a job from `first` to `stop`. The first five arguments are a thread's `Own`."""
    own = registers, work, key, rows_before, loop
    if job == RESCALE:
        sums.rescale(at(loop.weights, 0), len(loop.weights), loop.scales, first, stop)
        return 0
    for item in range(first, stop):
        size = min(BLOCK, len(loop.weights) - item * BLOCK)
        if job & PROPAGATE:
            _propagate(loop, own, stage, item, size)
        if job & WEIGH:
            _weigh(loop, stage, item, size)
        elif job == SUMMARISE:
            _summarise(loop, work, stage // loop.n_stages, item)
        elif job == STRATIFY:
            _stratify(loop, item, size)
    return 0
