"""The one particle loop: it takes a cloud through the rows of a timeline, on either back end."""

from __future__ import annotations

from typing import Any

import numpy as np

from smc.engine.backend import Backend
from smc.engine.cloud import Cloud
from smc.engine.history import History
from smc.engine.row_results import RowResults
from smc.engine.sweeper import Settings, Sweeper
from smc.errors import StateOverflowError
from smc.kernels.lineage import likelihood_error
from smc.kernels.tallies import Tallies

_JITTER_STREAM = 1


class Run:
    """A particle filter in progress.

    Parameters
    ----------
    history : History, optional
        It gets the particles of each row.
    pinned : array of shape (rows, columns), optional
        The path that the first particle is to follow, which makes this a conditional particle filter.

    Attributes
    ----------
    results : RowResults
    watches_states : bool
        Whether the monitor looks at the particles, and not only at their weights.
    n_done : int
        How many rows of `results` are final. That holds after a failure too.
    """

    def __init__(
        self,
        backend: Backend,
        cloud: Cloud,
        settings: Settings,
        history: History | None = None,
        pinned: np.ndarray | None = None,
    ) -> None:
        schedule = backend.schedule
        self._schedule = schedule
        self.backend = backend
        self.cloud = cloud
        self._history = history
        self._dtypes = backend.feynman_kac.summarised_layout.column_dtypes(backend.dtypes) if settings.tallies else []
        self._tallies = Tallies.of(self._dtypes, len(schedule.timeline))
        self._sweeper = Sweeper(
            backend.feynman_kac, backend.call_table, cloud, settings, history, pinned, self._tallies
        )
        self.results = self._sweeper.results
        self.watches_states = self._sweeper.watches_states
        self.n_done = 0
        self._n_rows = len(schedule.timeline)
        self._log_unit_jacobians = schedule.timeline.log_unit_jacobians() if schedule.model.degrees else None

    @classmethod
    def start(
        cls,
        backend: Backend,
        n_particles: int,
        key: int,
        settings: Settings,
        history: History | None = None,
        pinned: np.ndarray | None = None,
    ) -> Run:
        """Return a run of new particles, whose random numbers all follow from `key`."""
        cloud = Cloud.start(backend.feynman_kac, backend.n_columns, n_particles, key)
        return cls(backend, cloud, settings, history, pinned)

    def advance(self, n_rows: int | None = None) -> RowResults:
        """Go on for some rows, or to the end."""
        first, sweeper, n_stages = self.n_done, self._sweeper, self._schedule.n_stages
        stop = self._n_rows if n_rows is None else min(first + n_rows, self._n_rows)
        sweeper.failed_row = None
        try:
            self._run_stages(range(first * n_stages, stop * n_stages))
            self.n_done = stop
            self.cloud.n_rows = sweeper.rows_before + stop
        finally:
            if sweeper.failed_row is not None:
                self.n_done = sweeper.failed_row
            self._finish_likelihoods(first)
        if self.results.summaries.size:
            self._check_overflow(first)
        return self.results

    def again(self) -> RowResults:
        """Take the same cloud through all the rows once more, after a reusable timeline has been given new ones."""
        self.n_done = 0
        self._sweeper.rows_before = self.cloud.n_rows
        return self.advance()

    def restart(self, key: int) -> None:
        """Go back to the start, with new random numbers and the back end's present parameters."""
        self.cloud.restart(self.backend.feynman_kac, key, needs_generator=self.backend.reason is not None)
        self.n_done = 0
        self._sweeper.rows_before = 0

    @property
    def log_likelihood_se(self) -> float:
        return likelihood_error(self.results.log_likelihood_variances.item(-1), self.cloud.lineage)

    def frequencies(self) -> dict[Any, tuple[np.ndarray, np.ndarray]]:
        """Return the values of each column that has been tallied, and their weights at each row."""
        return self._tallies.frequencies(self.backend.feynman_kac.summarised_layout.labels, self._dtypes)

    def _run_stages(self, stages: range) -> None:
        cloud, sweeper, jitter = self.cloud, self._sweeper, self.backend.feynman_kac.jitter
        if jitter is None:
            self.backend.run_stages(sweeper, stages)
            return
        stages_before = sweeper.rows_before * self._schedule.n_stages
        for stage in stages:
            parents = None
            if cloud.is_resampled:
                rng = np.random.default_rng([cloud.key, stages_before + stage, _JITTER_STREAM])
                parents = cloud.ancestors.copy()
                cloud.descend(jitter(cloud.latest, parents, rng))
            self.backend.run_stages(sweeper, range(stage, stage + 1))
            if parents is not None and self._history is not None:
                row = (stages_before + stage) // self._schedule.n_stages
                self._history.parents[row % len(self._history.parents)] = parents

    def _finish_likelihoods(self, first: int) -> None:
        """Put the log-likelihoods in the readings' own units, and make those of rows with no readings exactly zero."""
        schedule, rows = self._schedule, slice(first, self.n_done)
        if schedule.unweighed.size:
            self.results.log_likelihoods[rows][~schedule.weighed[rows]] = 0.0
        if self._log_unit_jacobians is not None:
            self.results.log_likelihoods[rows] += self._log_unit_jacobians[rows]

    def _check_overflow(self, first: int) -> None:
        summaries = self.results.summaries[first : self.n_done]
        if b"\0" in np.isfinite(summaries).tobytes():  # For one row, this is far quicker than `all`.
            row, column, _ = np.argwhere(~np.isfinite(summaries))[0]
            state = self.backend.feynman_kac.summarised_layout.labels[column]
            raise StateOverflowError.at(state, self.backend.schedule.timeline.label(first + row))
