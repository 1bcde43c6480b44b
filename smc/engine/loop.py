"""Drives the compiled loop over a timeline: in chunks of rows, across threads, or around a NumPy model."""

from __future__ import annotations

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from smc.engine import sweep as kernel
from smc.engine.cloud import Cloud
from smc.engine.interpreter import interpret
from smc.engine.opcodes import STRIDE
from smc.engine.program import Program, compile_program
from smc.engine.sweep import PROPAGATE, SETTLE, SUMMARISE
from smc.errors import ModelError, ZeroLikelihoodError
from smc.kernels.quantiles import workspace_size
from smc.kernels.weights import BLOCK, MOMENTS
from smc.ssm.laws import DENSITY
from smc.ssm.randomness import warn_if_unrepeatable
from smc.ssm.rehearsal import cast, rehearse, widen
from smc.ssm.schedule import Schedule
from smc.tracing.graph import UntraceableError

ENGINES = ("auto", "compiled", "numpy")

# Work is counted in instructions times particles, each of which takes about a third of a nanosecond.
_LOOP_COST = 10  # of the loop's own steps
_WORK_PER_CHUNK = 100_000_000  # compiled code hears Ctrl-C only when it returns
_WORK_PER_THREAD = 600_000  # in a row; less does not pay for waking a thread
_PARTICLES_PER_TRACE = 50_000  # moving this many on the NumPy engine costs about as much as one trace


class Settings(NamedTuple):
    """`angular` has an entry for each column to summarise, and `levels` lists the quantiles to take of each."""

    scheme: int
    ess_threshold: float
    angular: np.ndarray
    levels: np.ndarray
    n_threads: int | None


@dataclass(frozen=True)
class Plan:
    """A model made ready for a timeline. `reason` says why it runs on the NumPy engine, if it does."""

    schedule: Schedule
    dtypes: dict[str, np.dtype]
    program: Program
    reason: str | None


def prepare(schedule: Schedule, engine: str, n_particles: int) -> Plan:
    """A part that needs real values from `step` gets a tape for each distinct one, if "auto" finds that it pays."""
    worthwhile = max(64, n_particles * len(schedule.timeline) // _PARTICLES_PER_TRACE)
    most_tapes = math.inf if engine == "compiled" else worthwhile
    rehearsal, reason = rehearse(schedule), "engine='numpy' was asked for"
    if engine != "numpy":
        try:
            return Plan(schedule, rehearsal.dtypes, compile_program(schedule, rehearsal, most_tapes), None)
        except UntraceableError as error:
            reason = f"cannot trace {error}"
            if engine == "compiled":
                raise ModelError(f"The compiled engine {reason}. Rewrite that, or use engine='auto'.") from error
    warn_if_unrepeatable(schedule, rehearsal.states)
    no_calls = Program(np.zeros(len(schedule.timeline) + 1, np.int64), len(schedule.model.layout.labels) + 1)
    return Plan(schedule, rehearsal.dtypes, no_calls, reason)


def advance(cloud: Cloud, plan: Plan, settings: Settings) -> np.ndarray:
    """Take a cloud through the rows of a plan. Returns a row of results for each (see `sweep`)."""
    run = _Run(cloud, plan, settings)
    work = len(cloud.log_weights) * (plan.program.cost + _LOOP_COST)
    n_threads = min(settings.n_threads or _available_cores(), run.n_blocks, int(work // _WORK_PER_THREAD))
    if plan.reason is not None:
        run.around_numpy()
    elif n_threads > 1:
        run.across_threads(n_threads)
    else:
        run.in_chunks(max(1, int(_WORK_PER_CHUNK // work)))
    cloud.n_rows += len(run.out)
    return run.out


def _available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Run:
    """The working memory of one `advance`."""

    def __init__(self, cloud: Cloud, plan: Plan, settings: Settings) -> None:
        self.cloud, self.plan = cloud, plan
        program, n, n_summaries = plan.program, len(cloud.log_weights), len(settings.angular)
        self.n_blocks = -(-n // BLOCK)
        self.out = np.empty((len(plan.schedule.timeline), kernel.SUMMARIES + n_summaries * (2 + len(settings.levels))))
        self.faults = np.zeros((self.n_blocks, 4))
        self.registers = self._new_registers()
        least_ess = np.inf if settings.ess_threshold == 1 else settings.ess_threshold * n
        self.arguments = (
            interpret.compiled.address if len(program.calls) else 0,
            *(program.instructions, program.constants, program.values, program.calls, program.first_call),
            *(cloud.key, cloud.particles, cloud.log_weights, np.empty(n), cloud.ancestors, cloud.carry),
            *(settings.scheme, least_ess, settings.angular.astype(np.int64), settings.levels, self.out),
            *(np.empty((self.n_blocks, MOMENTS + 2 * n_summaries)), np.empty(self.n_blocks), self.faults),
            np.empty(n + workspace_size(n)),
        )

    def in_chunks(self, n_rows: int) -> None:
        for first in range(0, len(self.out), n_rows):
            self._sweep(PROPAGATE | SUMMARISE | SETTLE, first, min(first + n_rows, len(self.out)))

    def across_threads(self, n_threads: int) -> None:
        edges = [self.n_blocks * k // n_threads for k in range(n_threads + 1)]
        shares = [(self._new_registers(), edges[k], edges[k + 1]) for k in range(n_threads)]

        def propagate(row: int, registers: np.ndarray, first: int, stop: int) -> int:
            task = PROPAGATE | SUMMARISE, self.cloud.n_rows, row, row + 1, first, stop
            return int(kernel.sweep(*self.arguments, registers, *task))

        with ThreadPoolExecutor(n_threads - 1) as pool:  # one to a run, so that forks and callers' threads are safe
            for row in range(len(self.out)):
                others = [pool.submit(propagate, row, *share) for share in shares[1:]]
                self._raise_if_stopped(max(propagate(row, *shares[0]), *(other.result() for other in others)))
                self._sweep(SETTLE, row, row + 1, blocks=False)

    def around_numpy(self) -> None:
        cloud, dtypes, layout = self.cloud, self.plan.dtypes, self.plan.schedule.model.layout
        for row, calls in enumerate(self.plan.schedule.rows()):
            self._sweep(PROPAGATE, row, row + 1)
            states = layout.unpack(cloud.current, dtypes)
            for part, member in calls:
                result = part.run(member, states, cloud.rng)
                if part.moves:
                    widen(dtypes, result)
                    states = cast(result, dtypes)
                else:
                    cloud.log_weights += result[DENSITY]
            layout.pack(states, cloud.current)
            self._sweep(SUMMARISE | SETTLE, row, row + 1)

    def _sweep(self, stages: int, first: int, stop: int, blocks: bool = True) -> None:
        task = stages, self.cloud.n_rows, first, stop, 0, self.n_blocks if blocks else 0
        self._raise_if_stopped(kernel.sweep(*self.arguments, self.registers, *task))

    def _raise_if_stopped(self, row: int) -> None:
        if row < 0:
            return
        n, timeline = len(self.cloud.log_weights), self.plan.schedule.timeline
        if self.faults.any():
            raise self.plan.program.failure(self.faults, row, n)
        readings = {name: float(values[row]) for name, values in timeline.readings.items() if not np.isnan(values[row])}
        raise ZeroLikelihoodError(
            f"None of the {n:,} particles can explain {timeline.label(row)}, which reads {readings}. Check that row "
            "and its units: it may lie outside the sensor's support, as a fractional count does. If it is right, use "
            "more particles, or a sensor whose noise has heavier tails."
            + ("" if timeline.clock.t[row] else " No move has been made yet; pass t0 if the start is earlier.")
        )

    def _new_registers(self) -> np.ndarray:
        memory = np.zeros(self.plan.program.n_registers * STRIDE + 8)
        return memory[-memory.ctypes.data % 64 // 8 :]  # begins on a cache line
