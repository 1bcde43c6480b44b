"""The fixed-lag particle smoother (Kitagawa and Sato, 2001).

Each row's particles are weighted by their descendants a fixed number of rows later. Only that many rows are kept.
"""

from __future__ import annotations

import numpy as np

from smc.engine.history import History
from smc.engine.loop import Run
from smc.particle.smoothed_summaries import Summaries

_FORGOTTEN = 0.5  # An ancestor no longer counts once it explains less than this share of each state's variance.


def smooth_with_lag(run: Run, history: History, lag: int, summaries: Summaries) -> None:
    """Run the filter, and summarise each row `lag` rows later, or at the end. The history is a ring of rows."""
    n_rows = len(run.results)
    length, n_particles = history.weights.shape
    is_resampled = np.zeros(length, bool)
    families = _Families(n_particles)
    n_families = np.empty(n_rows)
    for latest in range(n_rows):
        run.advance(1)
        n_families[latest] = families.follow(history, latest)
        is_resampled[latest % length] = not np.array_equal(history.parents[latest % length], np.arange(n_particles))
        is_last = latest == n_rows - 1
        if latest < lag and not is_last:
            continue
        weights = history.weights[latest % length]
        for row in range(latest, max(latest - lag, 0) - 1, -1):
            if row == latest - lag or is_last:
                summaries.add(row, history.particles[None, row % length], weights[None])
            if row > latest - lag and is_resampled[row % length]:
                weights = np.bincount(history.parents[row % length], weights, n_particles)
    np.minimum(summaries.effective, n_families, out=summaries.effective)


def smooth_by_descendants(history: History, summaries: Summaries) -> None:
    """Summarise all the rows of a history, by the weights of their descendants in the last."""
    n_rows, n_particles = history.weights.shape
    families = _Families(n_particles)
    n_families = [families.follow(history, row) for row in range(n_rows)]
    weights = history.weights[-1]
    for row in reversed(range(n_rows)):
        summaries.add(row, history.particles[None, row], weights[None])
        weights = np.bincount(history.parents[row], weights, n_particles)
    np.minimum(summaries.effective, n_families, out=summaries.effective)


class _Families:
    """The particles, grouped by an ancestor that the states still remember.

    Slight noise makes copies distinct without making them independent, which a short lag alone would not notice.
    """

    def __init__(self, n_particles: int) -> None:
        self._restart(n_particles)

    def _restart(self, n_particles: int) -> None:
        self._founders = np.arange(n_particles)
        self._explained = np.ones(1)  # The founders explain this share of each state's variance.

    def follow(self, history: History, row: int) -> float:
        """Take in a row, and return the effective number of families."""
        now, before = row % len(history.weights), (row - 1) % len(history.weights)
        if row:
            ancestors = history.parents[now]
            old, new = (
                x - x.mean(axis=1, keepdims=True)
                for x in (history.particles[before][:, ancestors], history.particles[now])
            )
            cross, old_square, new_square = (
                np.einsum("ij,ij->i", a, b) for a, b in ((old, new), (old, old), (new, new))
            )
            with np.errstate(all="ignore"):
                self._explained = self._explained * np.nan_to_num(cross / old_square * cross / new_square)
            self._founders = self._founders[ancestors]
            if self._explained.max() < _FORGOTTEN:
                self._restart(len(ancestors))
        return float(1 / np.sum(np.bincount(self._founders, history.weights[now]) ** 2))
