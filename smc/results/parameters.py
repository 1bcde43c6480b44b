"""What is learnt of a model's static parameters by sampling their posterior."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smc.angles import whole_turns
from smc.results import fit
from smc.results.estimate import Estimate, check_level
from smc.results.posterior import Posterior
from smc.results.provenance import Evidence


@dataclass(frozen=True, eq=False, repr=False)
class PathEstimate(Estimate):
    """The states given all the readings, from paths that each have parameters of their own. It has no likelihood."""

    def quantile(self, q: float) -> pd.DataFrame:
        assert self._paths is not None
        offsets = np.stack(list(self._paths.values()), axis=-1) - self._mean
        turns = whole_turns(offsets) * np.isin(self._labels, self.angles)
        return self._frame(self._mean + np.quantile(offsets - turns, check_level(q), axis=0))

    def _frequencies_of(self, label: str) -> tuple[np.ndarray, np.ndarray] | None:
        assert self._paths is not None
        paths = self._paths[label]
        values = np.unique(paths)
        if not np.isin(values, np.arange(-8, 64)).all():
            return None
        return values.astype(np.int64), np.column_stack([np.mean(paths == value, axis=0) for value in values])

    def _headline(self) -> str:
        assert self._paths is not None
        return f"{self.method}: {len(self._paths[self._labels[0]]):,} of {len(self._index):,} rows"

    def _scores(self) -> dict[str, np.ndarray]:
        return {}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelPosterior(Posterior):
    """The posterior of a state-space model's parameters.

    Attributes
    ----------
    engine : str
        ``"compiled"`` or ``"numpy"``.
    engine_reason : str or None
        Why the run was slower than it might be: the model, or `build`, could not be traced.
    n_particles : int or None
    log_likelihood_std : float or None
        For PMMH, the standard deviation of the filter's log-likelihood, measured near the posterior's centre.
    n_overflows : int
        How many of this call's likelihoods gave some particle zero weight, or were rejected, for an overflow.
    states : Estimate or None
        The paths, if any were asked for, with bands that include the parameters' uncertainty.
    """

    engine: str
    engine_reason: str | None
    states: PathEstimate | None
    _evidence: Evidence
    n_particles: int | None = None
    log_likelihood_std: float | None = None
    _history: pd.DataFrame | None = None
    n_overflows: int = 0
    _per_series: tuple[str, ...] = ()

    @property
    def history(self) -> pd.DataFrame | None:
        """The summaries of `smc2` at each row: ``<name>_mean``, ``_std``, ``_q5``, ``_q50``, ``_q95``, and evidence."""
        return None if self._history is None else self._history.copy()

    @property
    def log_evidence(self) -> float | None:
        """The log-density of the readings with the parameters integrated out. Only `smc2` gives it."""
        return None if self._history is None else float(self._history.log_evidence.iloc[-1])

    @property
    def log_evidence_se(self) -> float | None:
        """The Monte Carlo standard error of `log_evidence`, from the spread of the populations."""
        return None if self._history is None else float(self._history.log_evidence_se.iloc[-1])

    def _headline(self) -> str:
        details = [f"{self.n_particles:,} particles"] if self.n_particles else []
        if self.log_likelihood_std is not None:
            details.append(f"log-likelihood standard deviation {self.log_likelihood_std:.2f}")
        if self._history is not None:
            details.append(f"log-evidence {self.log_evidence:.2f} ± {self.log_evidence_se:.2f}")
        if self.n_overflows:
            details.append(f"overflows in {self.n_overflows:,} runs")
        if self.engine_reason:
            details.append(f"{self.engine} engine ({self.engine_reason})")
        return "\n".join(filter(None, [super()._headline(), ", ".join(details)]))


# A result that was pickled in the first release names this module.
Fit = fit.Fit
