"""Drives the compiled loop over a timeline: in chunks of rows, across threads, or around a NumPy model."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from smc.engine import sweep as kernel
from smc.engine.cloud import Cloud
from smc.engine.history import History
from smc.engine.interpreter import interpret
from smc.engine.opcodes import STRIDE
from smc.engine.plan import Plan
from smc.engine.sweep import PROPAGATE, SETTLE, SUMMARISE
from smc.errors import ZeroLikelihoodError
from smc.kernels.lineage import BATCHES, likelihood_error
from smc.kernels.summaries import workspace
from smc.kernels.weights import BLOCK, MOMENTS
from smc.ssm.laws import DENSITY
from smc.ssm.rehearsal import cast, widen

# Work is counted in instructions times particles, each of which takes about a third of a nanosecond.
_LOOP_COST = 10  # of the loop's own steps
_WORK_PER_CHUNK = 100_000_000  # compiled code hears Ctrl-C only when it returns
_WORK_PER_THREAD = 600_000  # in a row; less does not pay for waking a thread


class Settings(NamedTuple):
    """`levels` lists the quantiles to take of each state. If it is None, nothing is summarised."""

    scheme: int
    ess_threshold: float
    levels: np.ndarray | None
    n_threads: int | None
    errors: bool = False


def _available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Run:
    """Takes a cloud through the rows of a plan. `out` gets a row of results for each (see `sweep`).

    With a `pinned` path, of shape (rows, columns), the first particle follows that: it is the conditional filter.
    """

    def __init__(
        self, cloud: Cloud, plan: Plan, settings: Settings, history: History | None = None, pinned: Any = None
    ) -> None:
        self.cloud, self.plan, self.done = cloud, plan, 0
        self._pinned = np.zeros((0, 0)) if pinned is None else pinned
        program, n, schedule = plan.program, len(cloud.log_weights), plan.schedule
        levels = np.zeros(0) if settings.levels is None else settings.levels
        angular = (
            (plan.recipe.summarised or schedule.model.layout)
            .angular()[: 0 if settings.levels is None else None]
            .astype(np.int64)
        )
        variances = np.array([plan.recipe.variances.get(column, -1) for column in range(len(angular))], np.int64)
        self.out = np.empty((len(schedule.timeline), kernel.SUMMARIES + len(angular) * (2 + len(levels))))
        # For each row, the variance of the log-likelihood so far, then the standard error of each mean.
        self.errors = np.full((len(self.out), 1 + len(angular)), np.nan)
        self._n_blocks, self._n_stages, self._stages = -(-n // BLOCK), schedule.n_stages, schedule.stages()
        self._work = n * (program.cost + _LOOP_COST)
        most_threads = min(self._n_blocks, int(self._work // _WORK_PER_THREAD))
        self._n_threads = min(settings.n_threads or _available_cores(), most_threads)
        self._faults, self._registers = np.zeros((self._n_blocks, 4)), self._new_registers()
        least_ess = np.inf if settings.ess_threshold == 1 else settings.ess_threshold * n
        self._arguments = (
            interpret.compiled.address if len(program.calls) else 0,
            *(program.instructions, program.constants, program.values, program.calls, program.first_call),
            *(cloud.particles, cloud.log_weights, np.empty(n), cloud.ancestors, cloud.carry),
            *(settings.scheme, least_ess, angular, variances, levels, special.ndtri(levels), self.out),
            tuple(history or History.empty(0, 0, 0)),
            self._pinned,
            cloud.lineage,
            self.errors[: None if settings.errors else 0],
            *(np.empty((self._n_blocks, MOMENTS + 2 * len(angular))), np.empty(self._n_blocks), self._faults),
            workspace(n + BATCHES),
        )
        self._rows_before = cloud.n_rows

    def advance(self, n_rows: int | None = None) -> np.ndarray:
        """Go on for some rows, or to the end. Returns `out`."""
        stop = len(self.out) if n_rows is None else min(self.done + n_rows, len(self.out))
        stages = range(self.done * self._n_stages, stop * self._n_stages)
        if self.plan.reason is not None:
            self._around_numpy(stages)
        elif self._n_threads > 1:
            self._across_threads(stages)
        else:
            size = max(1, int(_WORK_PER_CHUNK // self._work))
            for first in stages[::size]:
                self._sweep(PROPAGATE | SUMMARISE | SETTLE, first, min(first + size, stages.stop))
        self.done, self.cloud.n_rows = stop, self._rows_before + stop
        return self.out

    def again(self) -> np.ndarray:
        """Go on through all the same rows, once a reusable timeline has new values."""
        self.done, self._rows_before, self._stages = 0, self.cloud.n_rows, self.plan.schedule.stages()
        return self.advance()

    @property
    def log_likelihood_se(self) -> float:
        return likelihood_error(self.errors.item(-1, 0), self.cloud.lineage)

    def restart(self, key: int) -> None:
        """Go back to the start, with new random numbers and the plan's present parameters."""
        self.cloud.restart(self.plan, key)
        self._faults.fill(0.0)
        self.done, self._rows_before, self._stages = 0, 0, self.plan.schedule.stages()

    def _across_threads(self, stages: range) -> None:
        edges = [self._n_blocks * k // self._n_threads for k in range(self._n_threads + 1)]
        shares = [(self._new_registers(), edges[k], edges[k + 1]) for k in range(self._n_threads)]

        def propagate(stage: int, registers: np.ndarray, first: int, stop: int) -> int:
            task = PROPAGATE | SUMMARISE, self.cloud.key, self._rows_before, stage, stage + 1, first, stop
            return int(kernel.sweep(*self._arguments, registers, *task))

        # One pool to a run, so that forks and callers' threads are safe.
        with ThreadPoolExecutor(self._n_threads - 1) as pool:
            for stage in stages:
                others = [pool.submit(propagate, stage, *share) for share in shares[1:]]
                self._raise_if_stopped(max(propagate(stage, *shares[0]), *(other.result() for other in others)))
                self._sweep(SETTLE, stage, stage + 1, blocks=False)

    def _around_numpy(self, stages: range) -> None:
        cloud, dtypes, layout = self.cloud, self.plan.dtypes, self.plan.schedule.layout
        for stage, calls in zip(stages, self._stages, strict=False):
            self._sweep(PROPAGATE, stage, stage + 1)
            states = layout.unpack(cloud.current, dtypes)
            for part, member in calls:
                states = states if part.moves else self._pin(states, stage)
                result = part.run(member, states, cloud.rng)
                if DENSITY in result:
                    cloud.log_weights += result.pop(DENSITY)
                widen(dtypes, result)
                states = cast(states | result, dtypes)
            layout.pack(self._pin(states, stage), cloud.current)
            self._sweep(SUMMARISE | SETTLE, stage, stage + 1)

    def _pin(self, states: dict[str, np.ndarray], row: int) -> dict[str, np.ndarray]:
        if not len(self._pinned):
            return states
        pinned = self.plan.schedule.layout.split(self._pinned[row, None], self.plan.dtypes)
        return {name: np.concatenate([pinned[name], values[1:]]) for name, values in states.items()}

    def _sweep(self, tasks: int, first: int, stop: int, blocks: bool = True) -> None:
        task = tasks, self.cloud.key, self._rows_before, first, stop, 0, self._n_blocks if blocks else 0
        self._raise_if_stopped(kernel.sweep(*self._arguments, self._registers, *task))

    def _raise_if_stopped(self, row: int) -> None:
        if row < 0:
            return
        n, timeline, self.done = len(self.cloud.log_weights), self.plan.schedule.timeline, row
        if self._faults.any():
            raise self.plan.program.failure(self._faults, row, n)
        readings = {name: float(values[row]) for name, values in timeline.readings.items() if not np.isnan(values[row])}
        raise ZeroLikelihoodError(
            f"None of the {n:,} particles can explain {timeline.label(row)}, which reads {readings}. Check that row "
            "and its units: it may lie outside the sensor's support, as a fractional count does. If it is right, use "
            "more particles, or a sensor whose noise has heavier tails."
            + (
                ""
                if self.plan.schedule.timing.moves.t[row]
                else " No move has been made yet; pass t0 if the start is earlier."
            )
        )

    def _new_registers(self) -> np.ndarray:
        memory = np.zeros(self.plan.program.n_registers * STRIDE + 8)
        return memory[-memory.ctypes.data % 64 // 8 :]  # begins on a cache line
