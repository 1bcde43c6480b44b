"""The draws of Markov chains."""

from __future__ import annotations

import functools
import html
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from smc import diagnostics
from smc.errors import check_choice
from smc.results.expectation import Expectation, marginal_table, values_of
from smc.results.provenance import Provenance

MOST_R_HAT = 1.01
LEAST_ESS = 400


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws from several chains, with warm-up left out.

    Attributes
    ----------
    method : str
    interrupted : bool
        Whether the run was stopped early, and holds only the draws made by then.
    """

    method: str
    interrupted: bool
    _draws: pd.DataFrame
    _statistics: pd.DataFrame
    _may_rest: tuple[str, ...] = ()  # discrete columns that are drawn exactly, so that a constant one is near certain
    _extras: dict[str, np.ndarray] = field(default_factory=dict)  # what the sampler noted at each draw
    provenance: Provenance | None = field(default=None, kw_only=True)

    @property
    def draws(self) -> pd.DataFrame:
        """A frame indexed by chain and draw. A vector parameter has the columns ``name[0]``, ``name[1]``, ..."""
        return self._draws.copy()

    @property
    def statistics(self) -> pd.DataFrame:
        """What the sampler measured of itself after warm-up, such as ``acceptance_rate``, for each chain."""
        return self._statistics.copy()

    @property
    def converged(self) -> bool:
        """Whether no chain is stuck, every R-hat is at most 1.01, and every effective sample size at least 400."""
        return self.problem is None

    @functools.cached_property
    def problem(self) -> str | None:
        """Why the chains are not `converged`, or None if they are."""
        table = self._summary
        chains = self._by_chain(self._draws.to_numpy(float))
        is_constant = np.ptp(chains, axis=1) == 0
        is_discrete = np.array([dtype.kind != "f" for dtype in self._draws.dtypes])
        # A discrete column may be constant in a chain if it is drawn exactly, or if it varies, so that R-hat judges it.
        excused = is_discrete & (table.index.isin(self._may_rest) | (table["std"].to_numpy() > 0))
        stuck = is_constant & (~excused | is_constant.all(axis=1, keepdims=True))
        if stuck.any():
            chain, column = np.argwhere(stuck)[0]
            return f"chain {chain} may be stuck: {table.index[column]!r} never moved"
        if table.r_hat.max() > MOST_R_HAT:
            return (
                f"the chains disagree on {table.r_hat.idxmax()!r}: R-hat is {table.r_hat.max():.3f}, over {MOST_R_HAT}"
            )
        sizes = table[["ess_bulk", "ess_tail"]].min(axis=1).fillna(0)
        if sizes.min() < LEAST_ESS:
            return f"{sizes.idxmin()!r} has an effective sample size of {sizes.min():.0f}, under {LEAST_ESS}"
        return None

    def summary(self) -> pd.DataFrame:
        """Return each parameter's mean, std, mcse, ess_bulk, ess_tail, r_hat, and quantiles q5, q50 and q95."""
        return self._summary.copy()

    def expectation(self, f: Callable[[pd.DataFrame], Any]) -> Expectation:
        """Return the mean of ``f(draws)``, with a standard error that allows for autocorrelation."""
        values = values_of(f, self.draws)
        errors = [diagnostics.mcse(self._by_chain(column)) for column in values.reshape(len(values), -1).T]
        return Expectation(values.mean(axis=0), np.reshape(errors, values.shape[1:])[()])

    def marginal(self, name: str) -> pd.DataFrame:
        """Return the probability of each value of a discrete parameter, with its standard error."""
        check_choice("name", name, self._draws.columns)
        return marginal_table(self._draws[name], self.expectation)

    def autocorrelation(self, max_lag: int = 100) -> pd.DataFrame:
        """Return each parameter's autocorrelation by lag, averaged over the chains."""
        by_lag = diagnostics.autocorrelation(self._by_chain(self._draws.to_numpy(float)).swapaxes(1, 2)).mean(axis=0)
        return pd.DataFrame(by_lag.T[: max_lag + 1], columns=self._draws.columns).rename_axis("lag")

    def to_datatree(self) -> Any:
        """Return the draws as an ``xarray.DataTree``, for ArviZ (``from_datatree`` before 1.0). It needs xarray."""
        import xarray

        groups: dict[str, dict[str, Any]] = {"posterior": {}, "sample_stats": {}}
        for name, labels in itertools.groupby(self._draws, lambda label: label.partition("[")[0]):
            columns = list(labels)
            shape = [int(place) + 1 for place in re.findall(r"\d+", columns[-1][len(name) :])]
            values = self._by_chain(self._draws[columns].to_numpy(copy=True).reshape(-1, *shape))
            groups["posterior"][name] = ["chain", "draw", *(f"{name}_dim_{k}" for k in range(len(shape)))], values
        for name, values in self._extras.items():  # ArviZ keeps the name log_likelihood for values by reading
            groups["sample_stats"][f"total_{name}"] = ["chain", "draw"], self._by_chain(values).copy()
        coordinates = dict(zip(("chain", "draw"), self._draws.index.levels, strict=True))
        sets = {
            name: xarray.Dataset(group, coordinates, {"method": self.method}) for name, group in groups.items() if group
        }
        return xarray.DataTree.from_dict(sets)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._summary.to_string(max_rows=20, float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._headline())}</p>{self._summary.to_html(max_rows=30)}"

    def _headline(self) -> str:
        n_chains = len(self._statistics)
        verdict = "converged" if self.converged else f"not converged, as {self.problem}"
        return f"{self.method}, {n_chains} chains of {len(self._draws) // n_chains:,} draws: {verdict}"

    def _by_chain(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self._statistics), -1, *values.shape[1:])

    @functools.cached_property
    def _summary(self) -> pd.DataFrame:
        draws = self._draws.astype(float)
        measures = diagnostics.mcse, diagnostics.ess_bulk, diagnostics.ess_tail, diagnostics.r_hat
        columns = {"mean": draws.mean(), "std": draws.std()}
        columns |= {f.__name__: [f(self._by_chain(column)) for column in draws.to_numpy().T] for f in measures}
        return pd.DataFrame(columns | {f"q{level}": draws.quantile(level / 100) for level in (5, 50, 95)})
