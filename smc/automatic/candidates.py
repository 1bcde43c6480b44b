"""A particle method that is on trial: what it costs, and how accurate it is with some number of particles."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from smc.engine.cloud import new_key
from smc.engine.loop import Run
from smc.engine.sweeper import loop_cost
from smc.errors import DegeneracyWarning, ModelError, Note, ZeroLikelihoodError, collected_warnings, warn
from smc.memory import free_memory
from smc.particle.auxiliary import has_look_ahead
from smc.particle.options import TWISTED, Options
from smc.particle.running import Filter
from smc.particle.smoothing import Smoother
from smc.replication import pooled, require_independent_runs
from smc.results.estimate import ParticleEstimate
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.schedule import Schedule
from smc.typing import Data

# An estimated error is itself uncertain. So a count is chosen to give the first share of the tolerance, and a run that
# gives the second is accepted.
AIM, ACCEPTED = 0.75, 0.9
# Work is in the rough nanoseconds of the tapes' own table of costs. These are for the steps that have no tape.
_NUMPY_CALL, _NUMPY_VALUE = 60_000, 25
_MIXTURE_QUANTILES, _BACKWARD_STEP, _LINK_ENTRY = 6, 15, 12
_SHORT_RUN = 30_000_000  # A run of less work is not worth stopping early.
_PILOT_ROWS, _PILOT_SHARE = 200, 0.25  # A run is judged by its error only after so many rows, and such a share of all.
N_RUNS, _FEWEST_RUNS = 8, 3
# A smoother's bias may be this many times the square of one run's error, as it is on stochastic volatility.
_BIAS = 3.0
# If each run rests on fewer paths than this at some row, they share a bias there that pooling cannot cure.
_FEWEST_EFFECTIVE = 10
_N_PATHS = 1000
_SHARE_OF_MEMORY = 0.5


class Task(NamedTuple):
    """What all the candidates share."""

    model: StateSpaceModel
    data: Data
    tolerance: float
    levels: np.ndarray
    engine: str
    n_threads: int | None
    rng: np.random.Generator


class Attempt(NamedTuple):
    """What came of some particles.

    Attributes
    ----------
    n_rows : int
        How many rows it went through before it stopped, or lost the posterior.
    error : float
        The largest RMS of ``mcse / std`` in those of its rows where that could be told.
    is_lost : bool
        Whether there were others.
    estimate : ParticleEstimate or None
        It is None if the attempt stopped early.
    notes : list
        The warnings that belong with the estimate.
    """

    n_particles: int
    n_runs: int
    n_rows: int
    error: float
    is_lost: bool
    estimate: ParticleEstimate | None = None
    notes: tuple[Note, ...] = ()


def squared_ratios(mcse: np.ndarray, means: np.ndarray, stds: np.ndarray) -> np.ndarray:
    """Return the squares of ``mcse / std``. That of a state which is known to within rounding is zero."""
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(mcse) & (stds <= 1e-13 * np.abs(means)), 0.0, (mcse / stds) ** 2)


def distance(first: ParticleEstimate, second: ParticleEstimate) -> float:
    """Return the largest RMS among the states of the difference of two estimates' means, in standard deviations."""
    offsets = first._offset_from(second).to_numpy()
    return largest_rms(squared_ratios(offsets, second._mean, np.maximum(first._std, second._std)))


def largest_rms(squares: np.ndarray) -> float:
    """Return the largest RMS among some columns of squares, leaving out any that are infinite."""
    is_known = np.isfinite(squares)
    return math.sqrt(np.max(np.sum(squares, axis=0, where=is_known) / np.maximum(is_known.sum(axis=0), 1)))


class Candidate(ABC):
    """A particle method that has been made ready. Making it raises `ModelError` if it does not apply to the model.

    Attributes
    ----------
    label : str
        What the table of trials calls it.
    notes : list
        The warnings of making it ready.
    """

    keeps_paths: ClassVar[bool]
    methods: ClassVar[dict[str, int]]  # in the order of their trial, each with its first count of particles

    def __init__(self, task: Task, method: str, n_particles: int) -> None:
        self.task = task
        self.method = self.label = method
        self._is_used = False
        with collected_warnings(quiet=True) as self.notes:
            self._prepare(n_particles)
        self.n_rows = len(self.filter.prepared.schedule.timeline)

    def _prepare(self, n_particles: int) -> None:
        task = self.task
        options = Options(n_particles, self.method, engine=task.engine, n_threads=task.n_threads)
        schedule = Schedule.on_data(specify(task.model), task.data, "filter")
        self.filter = Filter(schedule, dataclasses.replace(options, keeps_paths=self.keeps_paths))

    def _refresh(self, n_particles: int) -> None:
        """Begin from a new copy of a model that runs on the NumPy engine, since it may keep state."""
        if self._is_used and self.filter.backend.reason is not None:
            self._prepare(n_particles)
        self._is_used = True

    def work(self, n_particles: int) -> float:
        """Return the work of a whole attempt. It is counted, and never timed, so that one seed gives one choice."""
        backend = self.filter.backend
        n_stages = self.n_rows * backend.schedule.n_stages
        each = backend.call_table.costs[-1] + n_stages * loop_cost(3 * backend.n_columns)
        each += self.n_rows * _MIXTURE_QUANTILES * len(self.filter.linear_states)
        if backend.reason is None:
            return n_particles * each
        n_calls = sum(len(part.steps) for part in backend.schedule.parts)
        n_repeats = 1 if self.method == "bootstrap" else 4 + 2 * self.n_states  # for the finite differences
        return n_particles * each + n_calls * n_repeats * (_NUMPY_CALL + n_particles * self.n_states * _NUMPY_VALUE)

    def error_within(self, share: float) -> float:
        """Return the largest reported error at which the true one is within a share of the tolerance."""
        return share * self.task.tolerance

    @property
    def n_states(self) -> int:
        return len(self.filter.prepared.schedule.layout.labels)

    def most_particles(self, limit: int) -> int:
        """Return the largest count that can be run, up to a limit."""
        return limit

    @abstractmethod
    def attempt(self, n_particles: int, is_last: bool) -> Attempt:
        """Run it. Unless this `is_last`, stop as soon as it is plain that the tolerance will not be met."""


class FilterCandidate(Candidate):
    """One run of a filter, which estimates its own errors."""

    keeps_paths = False
    methods: ClassVar = {"bootstrap": 1000, "rao_blackwell": 300, "guided": 1000, "auxiliary": 1000}

    def __init__(self, task: Task, method: str, n_particles: int) -> None:
        super().__init__(task, method, n_particles)
        if method == "auxiliary" and not has_look_ahead(self.filter.backend.feynman_kac):
            raise ModelError("It has no prediction of the readings to resample by.")

    def attempt(self, n_particles: int, is_last: bool) -> Attempt:
        with collected_warnings(quiet=True) as notes:
            self._refresh(n_particles)
            method, levels = self.filter.with_count(n_particles), self.task.levels
            settings = method.options.settings(levels, True, "states")._replace(tallies=True)
            run = method.start(new_key(self.task.rng), settings)
            try:
                self._advance(run, may_stop=not is_last)
            except ZeroLikelihoodError:
                if is_last:
                    raise
                return Attempt(n_particles, 1, run.n_done, 0.0, is_lost=True)
            squares = _squares_so_far(run)
            lost_rows = np.flatnonzero(np.isinf(squares).any(axis=1) | (run.results.causes[: run.n_done] != 0))
            n_rows = lost_rows[0] if len(lost_rows) else run.n_done
            attempt = Attempt(n_particles, 1, int(n_rows), largest_rms(squares), bool(len(lost_rows)))
            if run.n_done < self.n_rows or (attempt.is_lost and not is_last):
                return attempt
            method.review(run)
            estimate = ParticleEstimate(**method.fields(run, run.results.summaries, levels))
        return attempt._replace(estimate=estimate, notes=tuple(notes))

    def _advance(self, run: Run, may_stop: bool) -> None:
        is_short = self.work(len(run.cloud.log_weights)) < _SHORT_RUN
        while run.n_done < self.n_rows:
            run.advance(min(max(run.n_done // 2, 8), 1 + self.n_rows // 8) if may_stop and not is_short else None)
            squares = _squares_so_far(run)
            can_be_judged = run.n_done >= max(_PILOT_ROWS, _PILOT_SHARE * self.n_rows)
            is_too_rough = can_be_judged and largest_rms(squares) > 1.3 * self.task.tolerance
            if run.cloud.has_failed or np.isinf(squares).any() or is_too_rough:
                return


def _squares_so_far(run: Run) -> np.ndarray:
    results, rows = run.results, slice(run.n_done)
    return squared_ratios(results.mcse[rows], results.means[rows], results.stds[rows])


class SmootherCandidate(Candidate):
    """Independent runs of a smoother, whose spread gives the errors of their mean.

    Each run has a bias that their spread does not show. It falls faster with the particles than the noise does, so the
    runs are kept few, and are made larger if they are not enough.
    """

    keeps_paths = True
    methods: ClassVar = {"bootstrap": 700, TWISTED: 300, "rao_blackwell": 400, "guided": 700}

    def __init__(self, task: Task, method: str, n_particles: int) -> None:
        if method == TWISTED and task.engine == "numpy":
            raise ModelError("The twisted filter needs the compiled engine.")
        super().__init__(task, method, n_particles)
        if method == "bootstrap":
            require_independent_runs(task.model, task.data)
        if self.filter.twist is not None:
            if any(dtype.kind != "f" for dtype in self.filter.backend.dtypes.values()):
                raise ModelError("No Gaussian fits a state that is a whole number.")
            with collected_warnings(quiet=True) as doubts:
                self.filter.review_fit(n_particles)
            if doubts:
                raise ModelError(doubts[0])

    def _prepare(self, n_particles: int) -> None:
        super()._prepare(n_particles)
        self._smoother = Smoother(self.filter)

    def work(self, n_particles: int) -> float:
        scorer, marginal = self._smoother.scorer, self.filter.marginal
        each = self.n_rows * _BACKWARD_STEP * self.n_states
        if marginal is not None:
            each += self.n_rows * _LINK_ENTRY * self._smoother.extent.n_columns
        elif scorer is not None:
            each += 5 * scorer.backend.call_table.costs[-1]
        return N_RUNS * (super().work(n_particles) + n_particles * each)

    def error_within(self, share: float) -> float:
        """Solve e² + (b e²)² = t² for the error e of the mean, whose bias is b e²."""
        total, slope = share * self.task.tolerance, _BIAS * N_RUNS
        return total * math.sqrt(2 / (1 + math.hypot(1, 2 * slope * total)))

    def most_particles(self, limit: int) -> int:
        return max(min(limit, int(_SHARE_OF_MEMORY * free_memory() / self._smoother.extent.size(1, 1))), 1)

    def attempt(self, n_particles: int, is_last: bool) -> Attempt:
        runs: list[ParticleEstimate] = []
        concentrations = np.zeros(self.n_rows)  # the sum over the runs of one over the effective number of paths
        with collected_warnings(quiet=True) as notes:
            while len(runs) < N_RUNS:
                estimate, effective, n_rows = self._run_once(n_particles, is_last)
                if estimate is None:
                    return Attempt(n_particles, len(runs) + 1, n_rows, 0.0, is_lost=True)
                runs.append(estimate)
                concentrations += 1 / effective
                is_thin = _FEWEST_EFFECTIVE * concentrations > N_RUNS
                if is_thin.any() and not is_last:
                    return Attempt(n_particles, len(runs), int(np.sum(~is_thin)), 0.0, is_lost=True)
                if len(runs) in (_FEWEST_RUNS, N_RUNS):
                    whole: ParticleEstimate = pooled(runs)
                    error = largest_rms(squared_ratios(whole._mcse, whole._mean, whole._std))
                    error *= math.sqrt(len(runs) / N_RUNS)
                    if len(runs) < N_RUNS and error > self.error_within(1.0) and not is_last:
                        return Attempt(n_particles, len(runs), self.n_rows, error, is_lost=False)
            if is_thin.any():
                whole = self._with_unknown_errors(whole, is_thin)
        is_lost = not whole.reliable or bool(np.isinf(whole._mcse).any())
        return Attempt(n_particles, len(runs), self.n_rows, error, is_lost, whole, one_of_each_kind(notes))

    def _run_once(self, n_particles: int, is_last: bool) -> tuple[ParticleEstimate | None, np.ndarray, int]:
        """Return a run's estimate, or None if it has failed and may be given up; its effective paths; and its rows."""
        self._refresh(n_particles)
        n_paths = min(n_particles, _N_PATHS // N_RUNS)
        try:
            done = self._smoother.run(n_particles, n_particles, n_paths, self.task.levels, new_key(self.task.rng))
        except ZeroLikelihoodError:
            if is_last:
                raise
            return None, np.zeros(0), 0
        failed_rows = np.flatnonzero(done.run.results.causes)
        if len(failed_rows) and not is_last:
            return None, done.summaries.effective, int(failed_rows[0])
        done.forward.backend.schedule.review_time()
        done.forward.review_cloud(done.run)
        return self._smoother.estimate(done), done.summaries.effective, self.n_rows

    def _with_unknown_errors(self, whole: ParticleEstimate, is_thin: np.ndarray) -> ParticleEstimate:
        where = self.filter.prepared.schedule.timeline.label(int(is_thin.argmax()))
        warn(
            f"The smoother collapsed at {is_thin.sum():,} of {self.n_rows:,} rows, first at {where}: each run's paths "
            f"there are worth fewer than {_FEWEST_EFFECTIVE} independent ones, so their error cannot be told.",
            DegeneracyWarning,
        )
        return dataclasses.replace(whole, _mcse=np.where(is_thin[:, None], np.inf, whole._mcse), _has_failed=True)


def one_of_each_kind(notes: list[Note]) -> tuple[Note, ...]:
    """Keep the first warning of degeneracy, since each run words it differently, and all the others."""
    degenerate = [note for note in notes if note.category is DegeneracyWarning]
    return tuple(note for note in notes if note not in degenerate[1:])
