"""A maximum of the likelihood, and its profile in one parameter."""

from __future__ import annotations

import copy
import html
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from smc.results.estimate import check_level
from smc.results.provenance import Evidence, Provenance


class FitSettings(NamedTuple):
    """What a profile must repeat of a fit. `filter` is a method of `Likelihood`, and the arrays are as in a search."""

    filter: str
    by: Any
    n_particles: int
    engine: str
    alpha: float
    scales: np.ndarray
    is_initial: np.ndarray
    start: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A maximum of the likelihood.

    Attributes
    ----------
    method : str
    log_likelihood, log_likelihood_se : float
        The log-likelihood at the estimate, and its Monte Carlo standard error, which is zero without particles.
    n_overflows : int
        How many of the search's runs gave some particle zero weight, or were rejected, for an overflow.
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
    n_overflows: int = 0
    _settings: FitSettings | None = None

    @property
    def parameters(self) -> pd.Series:
        """The estimate. A vector parameter has the labels ``name[0]``, ``name[1]``, ..."""
        return self._table.estimate.copy()

    @property
    def arguments(self) -> dict[str, Any]:
        """The estimate as `build` takes it: ``build(**fit.arguments)``. One that is `per_series` is a Series."""
        return copy.deepcopy(self._arguments)

    @property
    def cov(self) -> pd.DataFrame | None:
        """The inverse of the observed information. It is NaN where the likelihood is flat."""
        return None if self._cov is None else pd.DataFrame(self._cov, self._table.index, self._table.index, copy=True)

    @property
    def standard_errors(self) -> pd.Series | None:
        """The square roots of the diagonal of `cov`."""
        return None if self._cov is None else pd.Series(np.sqrt(self._cov.diagonal()), self._table.index, name="se")

    def confidence_intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Return the `lower` and `upper` end of each parameter's Wald interval.

        It is made on the scale of the search, the logarithm or the logit of a bounded parameter, so it stays within
        the bounds. `smc.profile` gives an interval that does not rest on a quadratic.
        """
        value, low, high = self._table[["estimate", "low", "high"]].to_numpy().T[:, :, None]
        errors = np.full(len(value), np.nan) if self._cov is None else np.sqrt(self._cov.diagonal())
        reach = errors[:, None] * special.ndtri((1 + check_level(level)) / 2) * np.array([-1, 1])
        with np.errstate(all="ignore"):
            above, below = value - low, high - value
            between = low + (high - low) * special.expit(np.log(above / below) + reach * (1 / above + 1 / below))
            choices = between, low + above * np.exp(reach / above), high - below * np.exp(-reach / below)
            ends = np.select([np.isfinite(high - low), np.isfinite(low), np.isfinite(high)], choices, value + reach)
        return pd.DataFrame(ends, self._table.index, ["lower", "upper"])

    @property
    def n_parameters(self) -> int:
        """How many numbers were estimated. Those that were held fixed do not count, and nor do diffuse states."""
        return len(self._table) if self._settings is None else int(np.count_nonzero(self._settings.scales))

    @property
    def aic(self) -> float:
        """Akaike's criterion, ``2 n_parameters - 2 log_likelihood``. Lower is better."""
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """Schwarz's criterion, which has the logarithm of the number of rows with readings in place of the first 2."""
        n_rows = int(np.sum(~np.isnan(list(self._evidence.readings.values())).all(axis=0)))
        return math.log(max(n_rows, 1)) * self.n_parameters - 2 * self.log_likelihood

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
        return f"{self._headline()}\n{self._shown().to_string(float_format='{:.6g}'.format)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._headline())}</p>{self._shown().to_html()}"

    def _shown(self) -> pd.DataFrame:
        intervals = self.confidence_intervals().set_axis(["2.5%", "97.5%"], axis=1)
        return self.summary().drop(columns=["low", "high"]).join(intervals)

    def _headline(self) -> str:
        error = f" ± {self.log_likelihood_se:.4f}" if self.log_likelihood_se else ""
        overflows = f", overflows in {self.n_overflows:,} runs" if self.n_overflows else ""
        criteria = f"AIC {self.aic:.2f}, BIC {self.bic:.2f}"
        return f"{self.method}: log-likelihood {self.log_likelihood:.4f}{error}, {criteria}{overflows}"


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """The log-likelihood as a function of one parameter, with the others at their best.

    Attributes
    ----------
    name : str
    level : float
    estimate : float
        Where the profile is highest.
    interval : pair of float
        The values at which it lies within `cutoff` of its top. An end is a bound if it never falls that far.
    cutoff : float
        Half the chi-squared quantile, and more if the profile is noisy.
    """

    name: str
    level: float
    estimate: float
    interval: tuple[float, float]
    cutoff: float
    _table: pd.DataFrame
    _curve: pd.Series
    provenance: Provenance | None = None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each point: every parameter, `log_likelihood`, and its Monte Carlo error `log_likelihood_se`."""
        return self._table.copy()

    @property
    def curve(self) -> pd.Series:
        """The smooth profile through those points, on a fine grid of the parameter."""
        return self._curve.copy()

    def __repr__(self) -> str:
        low, high = self.interval
        interval = f"{100 * self.level:g}% interval from {low:.6g} to {high:.6g}"
        return f"Profile of {self.name}: {self.estimate:.6g}, with a {interval}"
