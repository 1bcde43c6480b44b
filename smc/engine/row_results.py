"""What the particle loop reports for each row."""

from __future__ import annotations

import numpy as np

from smc.engine import health, jobs
from smc.memory import require_memory


class RowResults:
    """Named views of the tables that the compiled loop fills.

    Attributes
    ----------
    log_likelihoods, ess : array of shape (rows,)
    summaries : array of shape (rows, columns, 2 + levels)
        The mean, the standard deviation and the quantiles of each summarised column.
    means, stds : array of shape (rows, columns)
    mcse : array of shape (rows, columns)
        The Monte Carlo standard errors of the means. They are NaN if errors were not asked for.
    log_likelihood_variances : array of shape (rows,)
        The Monte Carlo variance of the log-likelihood up to each row.
    causes, culprits, is_lost : array of shape (rows,)
        Why the filter failed in each row, if it did, as a constant of `health`; the column at fault; and whether the
        filter has yet to recover from a failure. They are empty if it is not monitored.
    """

    def __init__(self, n_rows: int, n_columns: int, n_levels: int, is_monitored: bool) -> None:
        size = 16 * n_rows * (jobs.SUMMARIES + n_columns * (3 + n_levels))
        require_memory(size, f"The summaries of {n_rows:,} rows", "Use fewer rows at a time, or fewer quantiles.")
        self.table = np.empty((n_rows, jobs.SUMMARIES + n_columns * (2 + n_levels)))
        self.log_likelihoods = self.table[:, jobs.LOG_LIKELIHOOD]
        self.ess = self.table[:, jobs.ESS]
        self.summaries = self.table[:, jobs.SUMMARIES :].reshape(n_rows, n_columns, 2 + n_levels)
        self.means = self.summaries[..., 0]
        self.stds = self.summaries[..., 1]
        self.error_table = np.full((n_rows, 1 + n_columns), np.nan)
        self.log_likelihood_variances = self.error_table[:, 0]
        self.mcse = self.error_table[:, 1:]
        self.findings = np.zeros((n_rows if is_monitored else 0, 3), np.int64)
        self.causes = self.findings[:, health.CAUSE]
        self.culprits = self.findings[:, health.STATE]
        self.is_lost = self.findings[:, health.IS_LOST]

    def __len__(self) -> int:
        return len(self.table)


def quantiles_by_level(summaries: np.ndarray, levels: np.ndarray) -> dict[float, np.ndarray]:
    """Return the quantiles in some summaries, each with shape (rows, columns)."""
    return {float(level): summaries[..., 2 + place] for place, level in enumerate(levels)}
