"""The estimates of many tracks."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smc.errors import suggest
from smc.results.estimate import Estimate


@dataclass(frozen=True, eq=False, repr=False)
class Tracks(Mapping[Hashable, Estimate]):
    """A mapping from each track that succeeded to its estimate, with tables of them all.

    The tables have the index and the order of the data, and NaN in the rows of a track that failed. For a list of
    frames, they are indexed by track and time, and a track that failed has no rows.
    """

    by: Hashable
    _estimates: dict[Hashable, Estimate]
    _errors: dict[Hashable, str]
    _rows: dict[Hashable, np.ndarray]  # each track's places in the index
    _index: pd.Index

    @property
    def errors(self) -> dict[Hashable, str]:
        """What went wrong with each track that failed."""
        return dict(self._errors)

    @property
    def mean(self) -> pd.DataFrame:
        """The mean of each state."""
        return self._joined(lambda estimate: estimate.mean)

    @property
    def std(self) -> pd.DataFrame:
        """The standard deviation of each state."""
        return self._joined(lambda estimate: estimate.std)

    @property
    def ess(self) -> pd.Series:
        """For a particle method, the effective sample size after each row's readings."""
        return self._joined(lambda estimate: estimate.ess)

    @property
    def reliable(self) -> bool:
        """For a particle method, whether every track succeeded, and none gave a `DegeneracyWarning`."""
        return not self._errors and all(getattr(estimate, "reliable", True) for estimate in self.values())

    @property
    def log_likelihoods(self) -> pd.Series:
        """The log-density of each row's readings, given the earlier ones of its track."""
        return self._joined(lambda estimate: estimate.log_likelihoods)

    @property
    def log_likelihood(self) -> float:
        """The sum of the tracks' log-likelihoods. It is NaN if any track failed."""
        return math.nan if self._errors else math.fsum(estimate.log_likelihood for estimate in self.values())

    def quantile(self, q: float) -> pd.DataFrame:
        """Return the quantile of each state at level `q`, from 0 to 1."""
        return self._joined(lambda estimate: estimate.quantile(q))

    def probabilities(self, name: str) -> pd.DataFrame:
        """Return the probability of each value of a finite state, with a column for each that occurs in any track."""
        table = self._joined(lambda estimate: estimate.probabilities(name)).sort_index(axis=1)
        return table.mask(table.isna() & table.notna().any(axis=1).to_numpy()[:, None], 0.0)

    def to_frame(self) -> pd.DataFrame:
        """Return the estimates' tables as one, after a column of the tracks' names."""
        table = self._joined(Estimate.to_frame)
        if self.by not in self._index.names:
            names = np.empty(len(self._index), object)
            for name, rows in self._rows.items():
                names[rows] = [name] * len(rows)
            table.insert(0, self.by, pd.Series(names).infer_objects().to_numpy())
        return table

    def summary(self) -> pd.DataFrame:
        """Return each track's count of rows, its log-likelihood, and its error if it failed."""
        scores = {name: estimate.log_likelihood for name, estimate in self.items()}
        rows = [
            (len(rows), scores.get(name, math.nan), self._errors.get(name, "")) for name, rows in self._rows.items()
        ]
        return pd.DataFrame(rows, pd.Index(list(self._rows), name=self.by), ["n_rows", "log_likelihood", "error"])

    def __getitem__(self, name: Hashable) -> Estimate:
        if name not in self._estimates:
            raise KeyError(
                f"Track {name!r} failed: {self._errors[name]}"
                if name in self._errors
                else f"There is no track {name!r}. {suggest(name, self._rows)}"
            )
        return self._estimates[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.summary().to_string(max_rows=10, max_colwidth=60)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._headline())}</p>{self.summary().to_html(max_rows=20)}"

    def _headline(self) -> str:
        methods = "; ".join(dict.fromkeys(estimate.method for estimate in self.values()))
        return f"{methods}, {len(self._rows):,} tracks, of which {len(self._errors):,} failed"

    def _joined(self, table: Callable[[Any], Any]) -> Any:
        """Join a table of each estimate into one, on the index of the data."""
        parts = [table(estimate).set_axis(self._rows[name]) for name, estimate in self.items()]
        return pd.concat(parts).reindex(range(len(self._index))).set_axis(self._index.copy())
