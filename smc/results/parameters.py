"""What is learnt of a model's static parameters: a posterior, or a maximum of the likelihood."""

from __future__ import annotations

import copy
import html
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smc.angles import whole_turns
from smc.results.estimate import Estimate, check_level
from smc.results.posterior import Posterior
from smc.results.provenance import Evidence, Provenance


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
        if self.engine_reason:
            details.append(f"{self.engine} engine ({self.engine_reason})")
        return "\n".join(filter(None, [super()._headline(), ", ".join(details)]))


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A maximum of the likelihood.

    Attributes
    ----------
    method : str
    log_likelihood, log_likelihood_se : float
        The log-likelihood at the estimate, and its Monte Carlo standard error, which is zero for the Kalman filter.
    """

    method: str
    log_likelihood: float
    log_likelihood_se: float
    _arguments: dict[str, Any]
    _table: pd.DataFrame
    _cov: np.ndarray | None
    _starts: pd.DataFrame
    _history: pd.DataFrame
    _evidence: Evidence
    provenance: Provenance | None = None

    @property
    def parameters(self) -> pd.Series:
        """The estimate. A vector parameter has the labels ``name[0]``, ``name[1]``, ..."""
        return self._table.estimate.copy()

    @property
    def arguments(self) -> dict[str, Any]:
        """The estimate as `build` takes it: ``build(**fit.arguments)``."""
        return copy.deepcopy(self._arguments)

    @property
    def cov(self) -> pd.DataFrame | None:
        """The inverse of the observed information, from the Kalman method. It is NaN where the likelihood is flat."""
        return None if self._cov is None else pd.DataFrame(self._cov, self._table.index, self._table.index, copy=True)

    @property
    def standard_errors(self) -> pd.Series | None:
        """The square roots of the diagonal of `cov`."""
        return None if self._cov is None else pd.Series(np.sqrt(self._cov.diagonal()), self._table.index, name="se")

    @property
    def starts(self) -> pd.DataFrame:
        """Where each search ended, and the log-likelihood there. If they differ, there may be higher peaks."""
        return self._starts.copy()

    @property
    def history(self) -> pd.DataFrame:
        """The points that the best search went through."""
        return self._history.copy()

    def summary(self) -> pd.DataFrame:
        """Return each parameter's estimate, its standard error if it has one, and the bounds that it was kept in."""
        table = self._table.copy()
        if self._cov is not None:
            table.insert(1, "se", self.standard_errors)
        return table

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.summary().to_string(float_format='{:.6g}'.format)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._headline())}</p>{self.summary().to_html()}"

    def _headline(self) -> str:
        error = f" ± {self.log_likelihood_se:.4f}" if self.log_likelihood_se else ""
        return f"{self.method}: log-likelihood {self.log_likelihood:.4f}{error}"
