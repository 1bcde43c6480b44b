"""Gives the compiled particle loop its memory, and turns its failures into errors."""

from __future__ import annotations

import functools
from typing import Literal, NamedTuple, NoReturn

import numpy as np
from scipy import special

from smc.engine import jobs
from smc.engine.cloud import Cloud
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.health import new_health
from smc.engine.history import History
from smc.engine.interpreter import interpret
from smc.engine.opcodes import STRIDE
from smc.engine.program import CallTable
from smc.engine.row_results import RowResults
from smc.engine.sweep import sweep
from smc.engine.threads import ALONE
from smc.errors import ZeroLikelihoodError
from smc.kernels.compiler import aligned
from smc.kernels.lanes import LANES
from smc.kernels.meanwhile import compiling_meanwhile
from smc.kernels.resampling import uniforms_needed
from smc.kernels.summaries import workspace
from smc.kernels.tallies import Tallies
from smc.kernels.weights import BLOCK, MOMENTS

# The rough nanoseconds that the loop's own steps take for a particle, and for each of its columns.
_LOOP_COST = 1.5
_COLUMN_COST = 0.7
Monitored = Literal["nothing", "weights", "states"]


class Settings(NamedTuple):
    """How a run resamples and what it reports. If `levels` is None, the states are not summarised at all."""

    scheme: int
    ess_threshold: float
    levels: np.ndarray | None
    n_threads: int | None
    errors: bool = False
    monitored: Monitored = "nothing"
    tallies: bool = False  # whether to keep the weight of each value of a whole-number state


@functools.cache
def _load_kernels(has_tapes: bool) -> tuple[int, int]:
    """Return the addresses of the jobs and of the interpreter, if that is needed."""
    with compiling_meanwhile(sweep):
        return jobs.do.compiled.address, interpret.compiled.address if has_tapes else 0


def loop_cost(n_passes: int) -> float:
    """Return the rough nanoseconds that the loop itself takes for a particle in a stage, with so many passes."""
    return _LOOP_COST + _COLUMN_COST * n_passes


class Sweeper:
    """The compiled loop, set up for one cloud. A back end asks it for some tasks on some stages.

    Attributes
    ----------
    pinned : array of shape (rows, columns)
        The path that the first particle follows, in a conditional filter. It is empty in any other.
    work : array
        The rough nanoseconds of work before each stage.
    rows_before : int
        How many rows the cloud had taken before the first of this timeline.
    failed_row : int or None
        The row at which the latest error was raised.
    """

    def __init__(
        self,
        feynman_kac: FeynmanKac,
        call_table: CallTable,
        cloud: Cloud,
        settings: Settings,
        history: History | None,
        pinned: np.ndarray | None,
        tallies: Tallies,
    ) -> None:
        schedule, program, n = feynman_kac.schedule, call_table.program, len(cloud.log_weights)
        assert history is None or feynman_kac.origins is None, "the particles of an empty row are nobody's ancestors"
        self.cloud = cloud
        self.pinned = np.zeros((0, 0)) if pinned is None else pinned
        self.n_threads = settings.n_threads
        self.n_blocks = -(-n // BLOCK)
        self.rows_before = cloud.n_rows
        self.failed_row: int | None = None
        self._call_table = call_table
        self._timeline = schedule.timeline

        levels = np.zeros(0) if settings.levels is None else settings.levels
        n_summarised = 0 if settings.levels is None else len(feynman_kac.summarised_layout.labels)
        self.results = RowResults(len(schedule.timeline), n_summarised, len(levels), settings.monitored != "nothing")
        angular = feynman_kac.summarised_layout.angular().astype(np.int64)
        variances = np.array([feynman_kac.variances.get(column, -1) for column in range(len(angular))], np.int64)
        watched = slice(None if settings.monitored == "states" else 0)
        n_passes = program.n_columns + n_summarised * (len(levels) + settings.errors)
        self.work = n * (call_table.costs + loop_cost(n_passes) * np.arange(len(call_table.costs)))
        worker, interpreter = _load_kernels(bool(program.tapes))
        self._loop = jobs.Loop(
            worker=worker,
            interpreter=interpreter,
            instructions=program.instructions,
            constants=program.constants,
            values=call_table.inputs,
            calls=call_table.calls,
            first_call=call_table.first_call,
            n_stages=schedule.n_stages,
            n_window=schedule.n_window,
            particles=cloud.particles,
            log_weights=cloud.log_weights,
            weights=aligned(n),
            ancestors=cloud.ancestors,
            carry=cloud.carry,
            record=cloud.lineage,
            health=new_health(
                feynman_kac, cloud.health, self.results.findings, n, angular[watched], variances[watched]
            ),
            scheme=settings.scheme,
            least_ess=float(np.inf if settings.ess_threshold == 1 else settings.ess_threshold * n),
            angular=angular[:n_summarised],
            variances=variances[:n_summarised],
            levels=levels,
            scores=special.ndtri(levels),
            pinned=self.pinned,
            out=self.results.table,
            errors=self.results.error_table[: None if settings.errors else 0],
            history=(history or History.empty(0, 0, 0))[:],
            tallies=tallies,
            blocks=aligned(self.n_blocks, -(-(MOMENTS + 2 * n_summarised) // 8) * 8),
            scales=aligned(self.n_blocks),
            offsets=aligned(self.n_blocks + 1),
            faults=np.zeros((self.n_blocks, 4)),
            shared=aligned(jobs.UNIFORMS + uniforms_needed(settings.scheme, n, n) + LANES),
        )
        self.watches_states = len(self._loop.health.angular) > 0
        self._memory = self._new_memory()
        self._kernel = sweep.compiled

    def sweep(self, tasks: int, first: int, stop: int, board: np.ndarray = ALONE, blocks: range | None = None) -> None:
        """Do some tasks on the stages from `first` to `stop`, for all the blocks of particles or for some."""
        span = (0, self.n_blocks) if blocks is None else (blocks.start, blocks.stop)
        task = self.cloud.key, self.rows_before, tasks, first, stop, *span
        if (row := self._kernel(self._loop, *self._memory, board, 0, *task)) >= 0:
            self._fail(row)
        self._kernel = sweep.unchecked  # The types of the arguments cannot change.

    def help(self, board: np.ndarray, member: int) -> None:
        """Take jobs from the board, in a thread other than the one that sweeps, until the run ends."""
        sweep(self._loop, *self._new_memory(), board, member, self.cloud.key, self.rows_before, 0, 0, 0, 0, 0)

    def _fail(self, row: int) -> NoReturn:
        n, timeline = len(self.cloud.log_weights), self._timeline
        self.failed_row = row
        faults = self._loop.faults.copy()
        self._loop.faults.fill(0.0)
        self._loop.shared[jobs.FAILED] = 0.0
        if faults.any():
            raise self._call_table.failure(faults, row, n)
        readings = timeline.readings_in(row)
        raise ZeroLikelihoodError(
            f"None of the {n:,} particles can explain {timeline.label(row)}, which reads {readings}. Check that row, "
            "its covariates and its units: it may lie outside the sensor's support, as a fractional count does. "
            "If it is right, use more particles, or a sensor whose noise has heavier tails."
            + ("" if timeline.events.t[row] else " No move has been made yet; pass t0 if the start is earlier.")
        )

    def _new_memory(self) -> tuple[np.ndarray, np.ndarray]:
        """Return one thread's registers and workspace. Most of the second is seldom touched, and so costs nothing."""
        return aligned(self._call_table.n_registers * STRIDE), workspace(len(self.cloud.log_weights))
