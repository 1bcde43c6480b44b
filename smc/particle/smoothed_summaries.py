"""Every smoother ends by giving new weights to the filter's particles. This summarises them, and judges them."""

from __future__ import annotations

import numpy as np

from smc.engine.history import History
from smc.engine.loop import Run
from smc.errors import DegeneracyWarning, warn
from smc.kernels.summaries import summarise_rows, workspace
from smc.ssm.schedule import Schedule

# The middle 90% of k independent draws covers about 0.9 (k - 1) / (k + 1) of their law, which is 85% at k = 35.
_ENOUGH_PATHS = 35
_FORGOTTEN = 0.5  # the share of a state's variance, below which an ancestor no longer counts


class Summaries:
    """For each row, the moments and quantiles of the states, and how many particles they rest on."""

    def __init__(self, schedule: Schedule, levels: np.ndarray, n: int) -> None:
        self._timeline, self._levels, self._work = schedule.timeline, levels, workspace(n)
        self._angular = schedule.model.layout.angular().astype(np.int64)
        self.table = np.empty((len(self._timeline), len(self._angular), 2 + len(levels)))
        self.n_distinct, self.effective = np.empty(len(self.table), np.int64), np.empty(len(self.table))

    def add(self, first: int, particles: np.ndarray, weights: np.ndarray) -> None:
        """Some rows from `first` on, with weights of shape (rows, n) that sum to one in each."""
        rows = slice(first, first + len(weights))
        summarise_rows(particles, weights, self._angular, self._levels, self.table[rows], self._work)
        self.n_distinct[rows] = np.count_nonzero(weights, axis=1)
        self.effective[rows] = 1 / np.einsum("ij,ij->i", weights, weights)

    def add_lagged(self, run: Run, history: History, lag: int) -> None:
        """Run the filter, and weigh each row's particles by their descendants `lag` rows later, or at the end."""
        n_rows, (length, n) = len(self.table), history.weights.shape
        resampled, unmoved = np.zeros(length, bool), np.arange(n)
        families, n_families = _Families(n), np.empty(n_rows)
        for latest in range(n_rows):
            run.advance(1)
            n_families[latest] = families.follow(history, latest)
            resampled[latest % length] = not np.array_equal(history.parents[latest % length], unmoved)
            if latest < lag and latest < n_rows - 1:
                continue
            weights = history.weights[latest % length]
            for row in range(latest, max(latest - lag, 0) - 1, -1):
                if row == latest - lag or latest == n_rows - 1:
                    self.add(row, history.particles[None, row % length], weights[None])
                if row > latest - lag and resampled[row % length]:
                    weights = np.bincount(history.parents[row % length], weights, n)
        np.minimum(self.effective, n_families, out=self.effective)

    def warn_of_collapse(self, most: int, advice: str) -> None:
        """`most` is the count of paths or particles. If it is small by choice, only a further loss is reported."""
        few = np.flatnonzero(self.effective < min(_ENOUGH_PATHS, most / 3))
        if len(few):
            worst = few[self.effective[few].argmin()]
            warn(
                f"The smoother collapsed at {len(few):,} of {len(self.table):,} rows, so its bands there are too "
                f"narrow. At {self._timeline.label(worst)} it has {self.n_distinct[worst]:,} distinct paths of "
                f"{most:,}, worth {self.effective[worst]:.1f} independent ones. {advice}",
                DegeneracyWarning,
            )


class _Families:
    """The particles, grouped by an ancestor that the states still remember.

    Slight noise makes copies distinct without making them independent, which a short lag alone would not notice.
    """

    def __init__(self, n: int) -> None:
        self._founders, self._memory = np.arange(n), np.ones(1)

    def follow(self, history: History, row: int) -> float:
        """Take in a row. Returns the effective number of families."""
        now, before = row % len(history.weights), (row - 1) % len(history.weights)
        if row:
            parents = history.parents[now]
            old, new = (
                x - x.mean(axis=1, keepdims=True)
                for x in (history.particles[before][:, parents], history.particles[now])
            )
            shared, *sizes = (np.einsum("ij,ij->i", a, b) for a, b in ((old, new), (old, old), (new, new)))
            with np.errstate(all="ignore"):
                self._memory = self._memory * np.nan_to_num(shared / sizes[0] * shared / sizes[1])
            self._founders = self._founders[parents]
            if self._memory.max() < _FORGOTTEN:
                self._founders, self._memory = np.arange(len(parents)), np.ones(1)
        return float(1 / np.sum(np.bincount(self._founders, history.weights[now]) ** 2))
