"""What comparisons, studies and rankings share: a verdict with its reason, a table, and the results behind them."""

from __future__ import annotations

import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from smc.io.files import FilePath
from smc.io.writing import write_table


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    verdict: str
    reason: str
    _table: pd.DataFrame
    _results: dict[Any, Any]

    @property
    def table(self) -> pd.DataFrame:
        """The numbers behind the verdict."""
        return self._table.copy()

    @property
    def results(self) -> dict[Any, Any]:
        """The results that were judged, by name."""
        return dict(self._results)

    def to_html(self, path: FilePath, *, title: str | None = None) -> Path:
        """Write a report, as one file that needs nothing else. See `smc.report`."""
        from smc.comparison.reports import report  # which draws every kind of finding

        return report(self, path, title=title)

    def to_csv(self, path: FilePath) -> Path:
        """Write `table`, such that a spreadsheet reads no name as a formula. See `smc.write_table`."""
        return write_table(self._table, path)

    def __repr__(self) -> str:
        return f"{self.verdict}. {self.reason}\n{self._table.to_string(float_format=number, max_rows=40)}"

    def _repr_html_(self) -> str:
        headline = f"<b>{html.escape(self.verdict)}</b>. {html.escape(self.reason)}"
        return f"<p>{headline}</p>{self._table.to_html(float_format=number, max_rows=40)}"


def number(value: float) -> str:
    """With three digits at least."""
    return f"{value:,.{2 if abs(value) >= 10 else 3}f}" if 1 <= abs(value) < 1e9 else f"{value:.3g}"
