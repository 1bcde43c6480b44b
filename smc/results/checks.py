"""How well a model predicted its data."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from smc.errors import check_count
from smc.results.estimate import check_level
from smc.results.provenance import Evidence, Provenance

_ADVICE = "Check the time unit, the order and the units of the columns, and the sizes of the noise."


@dataclass(frozen=True, eq=False, repr=False)
class Checks:
    """Each row's readings beside their distribution given the earlier rows.

    Frames are on the index of the data. A cell is NaN if it is missing, if a diffuse state is still unknown, or if its
    sensor has only a `log_likelihood`.

    Attributes
    ----------
    method : str
    problems : tuple of str
        Each bias, wrong spread, autocorrelation or outlier that is significant at 1% over all the tests together.
        Rows that were predicted by a lost filter are not tested.
    """

    method: str
    problems: tuple[str, ...]
    _pit: pd.DataFrame
    _residuals: pd.DataFrame
    _rows: pd.DataFrame
    _tests: pd.DataFrame
    _errors: pd.DataFrame | None
    _evidence: Evidence
    provenance: Provenance | None = None
    _n_untested: int = 0
    _failure: str | None = None

    @property
    def verdict(self) -> str:
        """It is "failed" if there are `problems`, and otherwise "passed".

        But it is "inconclusive" in place of "passed" if the filter failed, or if nothing could be tested.
        """
        if self.problems:
            return "failed"
        return "passed" if self._failure is None and self._tests.n.sum() else "inconclusive"

    @property
    def passed(self) -> bool:
        """Whether the `verdict` is "passed"."""
        return self.verdict == "passed"

    @property
    def reason(self) -> str:
        """The verdict in words, with advice if there are `problems`."""
        if self.problems:
            return f"The model does not fit: {'; '.join(self.problems)}. {_ADVICE}"
        if self.passed:
            left_out = f" In {self._n_untested:,} other rows the filter was lost, and they were not tested."
            found = f"{self._tests.n.sum():,.0f} readings show no bias, wrong spread, autocorrelation or outlier."
            return found + (left_out if self._n_untested else "")
        if self._failure is not None:
            return (
                f"The check is inconclusive: its filter failed, and the {self._tests.n.sum():,.0f} readings that it "
                f"could predict show nothing wrong. {self._failure}"
            )
        return "No reading could be predicted, so only the log score tells anything."

    @property
    def pit(self) -> pd.DataFrame:
        """The predicted probability of a lower reading. Under the model, a column's are independent and uniform."""
        return self._pit.copy()

    @property
    def residuals(self) -> pd.DataFrame:
        """`pit` as standard normal scores. Beyond the last of N particles, their size is understated."""
        return self._residuals.copy()

    @property
    def nis(self) -> pd.Series:
        """The normalised innovation squared. Under the model, its mean is the row's count of readings."""
        return self._rows.nis.copy()

    @property
    def log_score(self) -> float:
        """The mean log-density of a row that has readings. Higher is better, between models of the same data."""
        return float(self._rows.log_likelihood.mean())

    @property
    def rmse(self) -> pd.Series | None:
        """If the truth was given, the root mean square error of each filtered mean."""
        return None if self._errors is None else np.sqrt((self._errors**2).mean()).rename("rmse")

    @property
    def nees(self) -> pd.Series | None:
        """If the truth was given, the normalised estimation error squared. Its mean should be the count of states."""
        return None if self._errors is None else self._rows.nees.copy()

    def coverage(self, levels: Sequence[float] = (0.5, 0.9, 0.99)) -> pd.DataFrame:
        """Return the share of each column's readings that fell in the central prediction interval of each level."""
        distance = (2 * self._pit - 1).abs()
        return pd.DataFrame({level: (distance <= check_level(level)).sum() / distance.count() for level in levels})

    def surprising(self, n: int = 5) -> pd.DataFrame:
        """Return the `n` least expected rows: the column furthest out, its reading and residual, and the scores."""
        sizes = self._residuals.abs().fillna(0).to_numpy()
        rows = np.arange(len(sizes))
        columns = sizes.argmax(axis=1)
        table = self._rows[["nis", "log_likelihood"]].assign(
            column=self._pit.columns[columns],
            reading=np.column_stack([self._evidence.readings[name] for name in self._pit])[rows, columns],
            residual=self._residuals.to_numpy()[rows, columns],
        )
        p_values = special.chdtrc(self._rows.n_readings, self._rows.nis).fillna(1).to_numpy()
        order = np.lexsort((table.log_likelihood, -table.nis.fillna(0), p_values))
        kept = order[table.log_likelihood.notna().to_numpy()[order]][: check_count("n", n)]
        return table[["column", "reading", "residual", "nis", "log_likelihood"]].iloc[kept]

    def summary(self) -> pd.DataFrame:
        """Return the count, mean, RMS and autocorrelation of each column's residuals, and its coverage at 90%."""
        table = self._tests.reindex(columns=["n", "mean", "rms", "autocorrelation"])
        return table.assign(coverage_90=self.coverage([0.9])[0.9])

    def scores(self) -> pd.Series:
        """Return the log score, and the mean NIS and NEES for each degree of freedom, which should be near 1."""
        rows = self._rows
        values = {"log_score": self.log_score}
        for name, count in (("nis", "n_readings"), ("nees", "n_states")):
            if rows[count].sum():
                values[f"{name}_ratio"] = rows[name].sum() / rows[count].sum()
        return pd.Series(values, name="value")

    def __repr__(self) -> str:
        scores = ", ".join(f"{name} {value:.3g}" for name, value in self.scores().items())
        return f"{self.method}: {scores}\n{self.reason}\n{self.summary().to_string(float_format='{:.3f}'.format)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.method)}. {html.escape(self.reason)}</p>{self.summary().to_html()}"
