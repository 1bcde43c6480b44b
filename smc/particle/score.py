"""The gradient of a particle filter's log-likelihood, by a discounted score (compare Tan, Hooker and Ionides, 2024).

Think of each particle as carrying a sum S of derivatives in the parameters. In each row, S is multiplied by alpha. Then
it gains the total derivatives of the readings' log-density, and of the log-probabilities of discrete draws. The row's
score is the weighted mean of S after that, less its weighted mean just after the discount. With alpha = 1 this is
Fisher's identity, and is consistent. A smaller alpha gives less noise, and some bias.

The sums are never formed. The pass back finds each particle's share of the result, and pulls that back through the
row's calls. Those are made again from the stored states, with the same random numbers.
"""

from __future__ import annotations

import numpy as np
from numba import types

from smc.engine import jobs
from smc.engine.backend import Backend
from smc.engine.calling import CALLER, Arguments, Caller
from smc.engine.compiled_backend import CompiledBackend
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.history import History
from smc.engine.loop import Run
from smc.engine.opcodes import STRIDE, WIDTH
from smc.engine.row_gradient import RowGradient
from smc.engine.sweeper import Settings
from smc.kernels.compiler import Pointer, aligned, entry, floats, inlined, integers
from smc.kernels.intrinsics import at, call_address
from smc.kernels.lanes import LANES, load, select, spread, store
from smc.kernels.weights import BLOCK
from smc.particle.score_traces import reverse_traces

# The items of a row of `ParticleScore`'s plan, for each call.
_MOVES, _REVERSE_CALL, _FIRST_SUM, _N_SUMS = range(4)
_WORK_PER_CHUNK = 20_000_000  # in nanoseconds, since compiled code hears Ctrl-C only when it returns


class ParticleScore:
    """The score of a compiled filter with one stage in each row, whose first part draws the start."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        schedule, traces = backend.schedule, backend.call_table.traces
        self.backend = backend
        self._settings = settings
        self._n_states = d = len(schedule.model.layout.labels)
        reverses = reverse_traces(traces, d)
        n_columns = 2 * d + 1 + max(len(reverse.terms) for reverse in reverses)
        revised = FeynmanKac(schedule.revise([trace.part for trace in traces]))
        self._reverse = Caller(CompiledBackend.of(revised, {}, [reverse.trace for reverse in reverses], n_columns))
        self._forward = Caller(backend)

        owners, members, _ = revised.schedule.calls()
        shapes = np.array([(len(one.trace.part.steps), len(one.terms)) for one in reverses])
        firsts = np.cumsum([0, *shapes.prod(axis=1)])
        self._sums = np.zeros(firsts[-1])
        self._gradients = [
            (RowGradient(trace, reverse.terms), self._sums[first:stop].reshape(shape).T)
            for trace, reverse, shape, first, stop in zip(traces, reverses, shapes, firsts, firsts[1:], strict=False)
            if reverse.terms
        ]
        moves, is_needed = np.array([(one.trace.part.moves, one.is_needed) for one in reverses])[owners].T
        n_sums = shapes[owners, 1]
        self._plan = np.column_stack([moves, is_needed, firsts[owners] + members * n_sums, n_sums])
        self._stack = aligned(np.diff(self._forward.first_call).max() + 1, d, BLOCK)
        self._run: Run | None = None

    def __call__(self, n_particles: int, key: int, alpha: float, gradient: np.ndarray) -> float:
        """Run the filter, add to a gradient as `RowGradient` does, and return the log-likelihood."""
        run = self._filter(n_particles, key)
        self._reverse.backend.call_table.take_inputs()
        threshold = self._settings.ess_threshold
        is_resampled = (run.results.ess < (np.inf if threshold == 1 else threshold * n_particles)).astype(np.int64)
        adjoints = np.zeros((2, self._n_states + 1, n_particles))
        self._sums.fill(0.0)
        callers = self._forward.arguments, self._reverse.arguments, self._forward.first_call, self._plan
        n_rows = len(is_resampled)
        chunk = 1 + int(_WORK_PER_CHUNK * n_rows / (n_particles * (1 + self.backend.call_table.costs[-1])))
        for stop in range(n_rows, 0, -chunk):
            rows = max(stop - chunk, 0), stop
            _go_back(*callers, *self._history, is_resampled, adjoints, self._stack, self._sums, alpha, key, *rows)
        for row_gradient, sums in self._gradients:
            row_gradient.add_to(gradient, sums)
        return float(np.add.reduce(run.results.log_likelihoods))

    def _filter(self, n_particles: int, key: int) -> Run:
        if (run := self._run) is None or len(run.cloud.log_weights) != n_particles:
            shape = len(self.backend.schedule.timeline), self._n_states, n_particles
            self._history = History.empty(*shape)
            run = self._run = Run.start(self.backend, n_particles, key, self._settings, self._history)
        else:
            run.restart(key)
        run.advance()
        return run


@inlined
def _call(caller: Arguments, c: int, key: int, row: int, first: int, size: int) -> None:
    head, instructions, constants, values, calls, registers, faults = caller
    code = at(instructions, calls[c, jobs.TAPE] * WIDTH), at(constants, calls[c, jobs.CONSTANTS])
    memory = at(values, calls[c, jobs.VALUES]), at(registers, 0), at(faults, jobs.COUNT)
    call_address(head[0], code + memory + (key, row, calls[c, jobs.SUB_STEP], first, size))


@inlined
def _copy(target: Pointer, target_stride: int, source: Pointer, source_stride: int, n_columns: int, size: int) -> None:
    for k in range(n_columns):
        for i in range(0, size, LANES):
            store(target, k * target_stride + i, load(source, k * source_stride + i))


@entry(
    *(CALLER, CALLER, integers(), integers(2), floats(3), floats(2), integers(2), integers()),
    *(floats(3), floats(3), floats(), types.float64, types.int64, types.int64, types.int64),
)
def _go_back(
    forward: Arguments,
    reverse: Arguments,
    first_call: np.ndarray,
    plan: np.ndarray,
    particles: np.ndarray,
    weights: np.ndarray,
    parents: np.ndarray,
    is_resampled: np.ndarray,
    adjoints: np.ndarray,
    stack: np.ndarray,
    sums: np.ndarray,
    alpha: float,
    key: int,
    first_row: int,
    stop_row: int,
) -> None:
    """Go back over some rows. ``adjoints[t % 2]`` holds those of row t's states, and then of its sums S.

    The reverse tapes' registers hold the states, their adjoints, that of S, and then the derivatives to be summed.
    """
    _, d, n = particles.shape
    ahead, back, spare = at(forward[5], 0), at(reverse[5], 0), at(stack, (len(stack) - 1) * d * BLOCK)
    shares = at(back, 2 * d * STRIDE)
    for t in range(stop_row - 1, first_row - 1, -1):
        later, earlier = at(adjoints[t % 2], 0), at(adjoints[1 - t % 2], 0)
        for i in range((d + 1) * n):
            earlier[i] = 0.0
        last_move = first_call[t] - 1
        for c in range(first_call[t], first_call[t + 1]):
            last_move = c if plan[c, _MOVES] else last_move
        for first in range(0, n, BLOCK):
            size, origins = min(BLOCK, n - first), at(parents[t], first)
            padded = -(-size // LANES) * LANES
            for k in range(d):
                source, target = at(particles[max(t - 1, 0), k], 0), at(ahead, k * STRIDE)
                for i in range(padded):
                    target[i] = source[origins[min(i, size - 1)]] if t else 0.0
            for c in range(first_call[t], last_move + 1):
                _copy(at(stack[c - first_call[t]], 0), BLOCK, ahead, STRIDE, d, size)
                if c < last_move:
                    _call(forward, c, key, t, first, size)

            for k in range(d + 1):
                source, target = at(later, k * n + first), at(back, (d + k) * STRIDE)
                for i in range(padded):
                    target[i] = source[i] if i < size else 0.0
            source = at(weights[t], first)
            for i in range(size):
                shares[i] += source[i]
            for k in range(d):
                source, target = at(particles[t, k], first), at(back, k * STRIDE)
                for i in range(padded):
                    target[i] = source[min(i, size - 1)]
            for c in range(first_call[t + 1] - 1, first_call[t] - 1, -1):
                if not plan[c, _REVERSE_CALL]:
                    continue
                if c <= last_move:
                    _copy(back, STRIDE, at(stack[c - first_call[t]], 0), BLOCK, d, size)
                _call(reverse, c, key, t, first, size)
                # A particle with no share may have no weight either, and then its slopes need not be finite.
                for k in range(plan[c, _N_SUMS]):
                    total = spread(0.0)
                    for i in range(0, size, LANES):
                        total = total + select(load(shares, i) != 0.0, load(shares, (1 + k) * STRIDE + i), 0.0)
                    store(spare, 0, total)
                    for i in range(LANES):
                        sums[plan[c, _FIRST_SUM] + k] += spare[i]

            for i in range(size if t else 0):
                prior_weight = 1 / n if is_resampled[t - 1] else weights[t - 1, first + i]
                earlier[d * n + origins[i]] += alpha * (shares[i] - prior_weight)
                if shares[i] != 0.0:
                    for k in range(d):
                        earlier[k * n + origins[i]] += back[(d + k) * STRIDE + i]
