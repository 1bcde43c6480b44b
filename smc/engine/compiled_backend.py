"""The back end that runs a model's parts as tapes, inside the compiled loop."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from smc.engine.backend import Backend, Interpreter
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.interpreter import interpret
from smc.engine.jobs import PROPAGATE, WEIGH
from smc.engine.opcodes import STRIDE
from smc.engine.program import CallTable, Program
from smc.engine.sweep import SETTLE
from smc.engine.sweeper import Sweeper
from smc.engine.threads import ALONE, helper_threads, team_size
from smc.errors import InvalidValueError
from smc.kernels.team import SIZE
from smc.kernels.weights import BLOCK
from smc.ssm.traces import Trace

_WORK_PER_CHUNK = 50_000_000  # in nanoseconds, since compiled code hears Ctrl-C only when it returns


class CompiledBackend(Backend):
    name = "compiled"

    @classmethod
    def of(
        cls, feynman_kac: FeynmanKac, dtypes: dict[str, np.dtype], traces: Sequence[Trace], n_columns: int
    ) -> CompiledBackend:
        """Compile the traces of a model's parts. Raises `UntraceableError` if any cannot be put on a tape."""
        return cls(feynman_kac, dtypes, CallTable(Program.of(traces, n_columns), feynman_kac.schedule, traces))

    def run_stages(self, sweeper: Sweeper, stages: range) -> None:
        n_threads = 1
        if sweeper.n_blocks > 1:
            n_rows = len(stages) // self.schedule.n_stages
            n_threads = team_size(
                sweeper.n_threads, sweeper.work.item(-1) / len(sweeper.results), n_rows, sweeper.n_blocks
            )
        if n_threads > 1:
            with helper_threads(n_threads, sweeper.help) as board:
                _sweep_in_chunks(sweeper, stages, board)
        else:
            _sweep_in_chunks(sweeper, stages, ALONE)

    def interpreter(self) -> Interpreter:
        table, faults = self.call_table, np.zeros((1, 4))

        def failure(row: int) -> InvalidValueError | None:
            error = table.failure(faults, row) if faults.any() else None
            faults.fill(0.0)
            return error

        address = interpret.compiled.address if table.program.tapes else 0
        return Interpreter(address, BLOCK, table.calls, np.zeros((table.program.n_registers, STRIDE)), faults, failure)


def _sweep_in_chunks(sweeper: Sweeper, stages: range, board: np.ndarray) -> None:
    first, work = stages.start, sweeper.work
    while work.item(stages.stop) - work.item(first) > _WORK_PER_CHUNK:
        stop = int(work.searchsorted(work[first] + _WORK_PER_CHUNK, side="right")) - 1
        if stop > first:
            sweeper.sweep(PROPAGATE | WEIGH | SETTLE, first, stop, board)
        else:
            _sweep_by_blocks(sweeper, first, board)
        first = max(stop, first + 1)
    sweeper.sweep(PROPAGATE | WEIGH | SETTLE, first, stages.stop, board)


def _sweep_by_blocks(sweeper: Sweeper, stage: int, board: np.ndarray) -> None:
    """Take a stage that is too much for one chunk a few blocks at a time."""
    n_blocks, work = sweeper.n_blocks, sweeper.work[stage + 1] - sweeper.work[stage]
    n_chunks = min(int(work / _WORK_PER_CHUNK), -(-n_blocks // board[SIZE]))
    for first, stop in itertools.pairwise(n_blocks * chunk // n_chunks for chunk in range(n_chunks + 1)):
        sweeper.sweep(PROPAGATE | WEIGH, stage, stage + 1, board, range(first, stop))
    sweeper.sweep(SETTLE, stage, stage + 1, board, range(0))
