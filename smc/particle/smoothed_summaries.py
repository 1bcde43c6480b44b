"""Every smoother ends by giving new weights to the filter's particles. This summarises them, and judges them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from smc.errors import DegeneracyWarning, warn
from smc.kernels.summaries import summarise_rows, workspace
from smc.kernels.tallies import Tallies, tally_rows
from smc.ssm.layout import Layout

# The middle 90% of k independent draws covers about 0.9 (k - 1) / (k + 1) of their distribution: 85% at k = 35.
_ENOUGH_PATHS = 35


class Summaries:
    """For each row, the moments and quantiles of the states, and how many particles they rest on.

    `label` returns the name of a row, for a message.
    """

    def __init__(
        self,
        layout: Layout,
        n_rows: int,
        label: Callable[[int], str],
        levels: np.ndarray,
        n_particles: int,
        dtypes: dict[str, np.dtype],
    ) -> None:
        self._label = label
        self.levels = levels
        self._work = workspace(n_particles)
        self._angular = layout.angular().astype(np.int64)
        self.table = np.empty((n_rows, len(self._angular), 2 + len(levels)))
        self.tallies = Tallies.of(layout.column_dtypes(dtypes), n_rows)
        self.n_distinct = np.empty(len(self.table), np.int64)
        self.effective = np.empty(len(self.table))

    def add(self, first: int, particles: np.ndarray, weights: np.ndarray, paths: np.ndarray | None = None) -> None:
        """Summarise some rows from `first` on. The weights have shape (rows, particles), and sum to one in each row.

        If the particles hold only means, then the `paths` that have been drawn through them are summarised instead.
        """
        rows = slice(first, first + len(weights))
        self.n_distinct[rows] = np.count_nonzero(weights, axis=1)
        self.effective[rows] = 1 / np.einsum("ij,ij->i", weights, weights)
        if paths is not None:
            particles, weights = paths, np.full((len(paths), paths.shape[2]), 1 / paths.shape[2])
        summarise_rows(particles, weights, self._angular, self.levels, self.table[rows], self._work)
        if len(self.tallies.columns):
            tally_rows(self.tallies, first, particles, weights)

    def warn_of_collapse(self, most: int, advice: str) -> None:
        """Warn if some rows rest on few effective paths.

        `most` is the count of paths or particles. If it is small by choice, only a further loss is reported.
        """
        few = np.flatnonzero(self.effective < min(_ENOUGH_PATHS, most / 3))
        if len(few):
            worst = few[self.effective[few].argmin()]
            warn(
                f"The smoother collapsed at {len(few):,} of {len(self.table):,} rows, so its bands there are too "
                f"narrow. At {self._label(worst)} it has {self.n_distinct[worst]:,} distinct paths of "
                f"{most:,}, worth {self.effective[worst]:.1f} independent ones. {advice}",
                DegeneracyWarning,
            )
