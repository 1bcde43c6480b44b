"""Drives the compiled loop over a timeline: in chunks of rows, across threads, or around a NumPy model."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import special

from smc.engine import jobs
from smc.engine.cloud import Cloud
from smc.engine.history import History
from smc.engine.interpreter import interpret
from smc.engine.jobs import PROPAGATE, WEIGH
from smc.engine.opcodes import STRIDE
from smc.engine.plan import Plan
from smc.engine.sweep import SETTLE, sweep
from smc.engine.threads import ALONE, helped, team_size
from smc.errors import StateOverflowError, ZeroLikelihoodError
from smc.kernels.compiler import aligned
from smc.kernels.lanes import LANES
from smc.kernels.lineage import likelihood_error
from smc.kernels.resampling import uniforms_needed
from smc.kernels.summaries import workspace
from smc.kernels.team import SIZE
from smc.kernels.weights import BLOCK, MOMENTS
from smc.ssm.dry_run import cast, widen
from smc.ssm.operations import DENSITY
from smc.ssm.untraced import review_after_run

# Rough nanoseconds: of the loop's own steps for a particle and for each column of it; and of a call of the kernel,
# since compiled code hears Ctrl-C only when it returns.
_LOOP_COST, _COLUMN_COST, _WORK_PER_CHUNK = 1.5, 0.7, 50_000_000


class Settings(NamedTuple):
    """`levels` lists the quantiles to take of each state. If it is None, nothing is summarised."""

    scheme: int
    ess_threshold: float
    levels: np.ndarray | None
    n_threads: int | None
    errors: bool = False


class Run:
    """Takes a cloud through the rows of a plan. `out` gets a row of results for each (see `jobs`).

    With a `pinned` path, of shape (rows, columns), the first particle follows that: it is the conditional filter.
    """

    def __init__(
        self, cloud: Cloud, plan: Plan, settings: Settings, history: History | None = None, pinned: Any = None
    ) -> None:
        self.cloud, self.plan, self.done = cloud, plan, 0
        self._pinned = np.zeros((0, 0)) if pinned is None else pinned
        program, n, schedule = plan.program, len(cloud.log_weights), plan.schedule
        levels = np.zeros(0) if settings.levels is None else settings.levels
        self._summarised = plan.recipe.summarised or schedule.model.layout
        angular = self._summarised.angular()[: 0 if settings.levels is None else None].astype(np.int64)
        self._log_unit_jacobians = schedule.timeline.log_unit_jacobians() if schedule.model.degrees else None
        variances = np.array([plan.recipe.variances.get(column, -1) for column in range(len(angular))], np.int64)
        self.out = np.empty((len(schedule.timeline), jobs.SUMMARIES + len(angular) * (2 + len(levels))))
        # For each row, the variance of the log-likelihood so far, then the standard error of each mean.
        self.errors = np.full((len(self.out), 1 + len(angular)), np.nan)
        self._n_blocks, self._n_stages, self._stages = -(-n // BLOCK), schedule.n_stages, schedule.stages()
        # The work before each stage.
        own_cost = _LOOP_COST + _COLUMN_COST * (program.n_columns + len(angular) * (len(levels) + settings.errors))
        self._work = n * (program.costs + own_cost * np.arange(len(program.costs)))
        self._n_threads, self._row_work = settings.n_threads, self._work.item(-1) / len(self.out)
        least_ess = np.inf if settings.ess_threshold == 1 else settings.ess_threshold * n
        self._loop = jobs.Loop(
            jobs.do.compiled.address,
            interpret.compiled.address if len(program.calls) else 0,
            *(program.instructions, program.constants, program.values, program.calls, program.first_call),
            n_stages=schedule.n_stages,
            particles=cloud.particles,
            log_weights=cloud.log_weights,
            weights=aligned(n),
            ancestors=cloud.ancestors,
            carry=cloud.carry,
            record=cloud.lineage,
            scheme=settings.scheme,
            least_ess=float(least_ess),
            angular=angular,
            variances=variances,
            levels=levels,
            scores=special.ndtri(levels),
            pinned=self._pinned,
            out=self.out,
            errors=self.errors[: None if settings.errors else 0],
            history=(history or History.empty(0, 0, 0))[:],
            blocks=aligned(self._n_blocks, -(-(MOMENTS + 2 * len(angular)) // 8) * 8),
            scales=aligned(self._n_blocks),
            offsets=aligned(self._n_blocks + 1),
            faults=np.zeros((self._n_blocks, 4)),
            shared=aligned(jobs.UNIFORMS + uniforms_needed(settings.scheme, n, n) + LANES),
        )
        self._memory, self._rows_before = self._new_memory(), cloud.n_rows
        self._kernel = sweep.compiled

    def advance(self, n_rows: int | None = None) -> np.ndarray:
        """Go on for some rows, or to the end. Returns `out`, whose first `done` rows are final even after a failure."""
        first = self.done
        stop = len(self.out) if n_rows is None else min(first + n_rows, len(self.out))
        stages = range(first * self._n_stages, stop * self._n_stages)
        try:
            if self.plan.reason is not None:
                self._around_numpy(stages)
            elif (size := team_size(self._n_threads, self._row_work, stop - first, self._n_blocks)) > 1:
                with helped(size, self._help) as board:
                    self._in_chunks(stages, board)
            else:
                self._in_chunks(stages, ALONE)
            self.done, self.cloud.n_rows = stop, self._rows_before + stop
        finally:
            self._finish_likelihoods(slice(first, self.done))
        self._check_overflow(first)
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
        self.done, self._rows_before, self._stages = 0, 0, self.plan.schedule.stages()

    def _finish_likelihoods(self, rows: slice) -> None:
        """Make those of rows that no sensor weighs zero, not merely to rounding; and put all in the readings' units."""
        schedule = self.plan.schedule
        if len(schedule.unweighed):
            self.out[rows, jobs.LOG_LIKELIHOOD][~schedule.weighed[rows]] = 0.0
        if self._log_unit_jacobians is not None:
            self.out[rows, jobs.LOG_LIKELIHOOD] += self._log_unit_jacobians[rows]

    def _check_overflow(self, first: int) -> None:
        summaries, labels = self.out[first : self.done, jobs.SUMMARIES :], self._summarised.labels
        if summaries.size and b"\0" in np.isfinite(summaries).tobytes():  # for one row, far quicker than `all`
            row, place = np.argwhere(~np.isfinite(summaries))[0]
            state = labels[place * len(labels) // summaries.shape[1]]
            raise StateOverflowError.at(state, self.plan.schedule.timeline.label(first + row))

    def _in_chunks(self, stages: range, board: np.ndarray) -> None:
        first, work = stages.start, self._work
        while work[stages.stop] - work[first] > _WORK_PER_CHUNK:
            stop = int(work.searchsorted(work[first] + _WORK_PER_CHUNK, side="right")) - 1
            if stop > first:
                self._sweep(PROPAGATE | WEIGH | SETTLE, first, stop, board)
            else:  # one stage is too much, so its blocks are taken a few at a time
                stop = first + 1
                n_parts = min(int((work[stop] - work[first]) / _WORK_PER_CHUNK), -(-self._n_blocks // board[SIZE]))
                for blocks in itertools.pairwise(self._n_blocks * k // n_parts for k in range(n_parts + 1)):
                    self._sweep(PROPAGATE | WEIGH, first, stop, board, blocks)
                self._sweep(SETTLE, first, stop, board, (0, 0))
            first = stop
        self._sweep(PROPAGATE | WEIGH | SETTLE, first, stages.stop, board)

    def _help(self, board: np.ndarray, member: int) -> None:
        sweep(self._loop, *self._new_memory(), board, member, self.cloud.key, self._rows_before, 0, 0, 0, 0, 0)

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
                if result:
                    widen(dtypes, result)
                    states = cast(states | result, dtypes)
            layout.pack(self._pin(states, stage), cloud.current)
            self._sweep(WEIGH | SETTLE, stage, stage + 1)
        schedule = self.plan.schedule
        if stages.stop == len(self.out) * self._n_stages and not schedule.timeline.reusable:
            review_after_run(schedule.parts, layout.unpack(cloud.latest, dtypes))

    def _pin(self, states: dict[str, np.ndarray], row: int) -> dict[str, np.ndarray]:
        if not len(self._pinned):
            return states
        pinned = self.plan.schedule.layout.split(self._pinned[row, None], self.plan.dtypes)
        return {name: np.concatenate([pinned[name], values[1:]]) for name, values in states.items()}

    def _sweep(self, tasks: int, first: int, stop: int, board: np.ndarray = ALONE, blocks: Any = None) -> None:
        task = self.cloud.key, self._rows_before, tasks, first, stop, *(blocks or (0, self._n_blocks))
        if (row := self._kernel(self._loop, *self._memory, board, 0, *task)) >= 0:
            self._fail(row)
        self._kernel = sweep.unchecked  # the types cannot change

    def _fail(self, row: int) -> NoReturn:
        n, timeline, self.done = len(self.cloud.log_weights), self.plan.schedule.timeline, row
        faults, self._loop.shared[jobs.FAILED] = self._loop.faults.copy(), 0.0
        self._loop.faults.fill(0.0)
        if faults.any():
            raise self.plan.program.failure(faults, row, n)
        cells = zip(timeline.rules.columns, timeline.rows.readings[:, row].tolist(), strict=True)
        readings = {name: cell for name, cell in cells if not np.isnan(cell)}
        raise ZeroLikelihoodError(
            f"None of the {n:,} particles can explain {timeline.label(row)}, which reads {readings}. Check that row "
            "and its units: it may lie outside the sensor's support, as a fractional count does. If it is right, use "
            "more particles, or a sensor whose noise has heavier tails."
            + ("" if timeline.events.t[row] else " No move has been made yet; pass t0 if the start is earlier.")
        )

    def _new_memory(self) -> tuple[np.ndarray, np.ndarray]:
        """A thread's own. Most of the workspace is seldom touched, and costs nothing until it is."""
        return aligned(self.plan.program.n_registers * STRIDE), workspace(len(self.cloud.log_weights))
