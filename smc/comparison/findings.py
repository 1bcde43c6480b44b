"""What comparisons, studies and rankings share: a verdict with its reason, a table, and the results behind them."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from smc.comparison.reports import report
from smc.comparison.sections import Section, number
from smc.io.files import FilePath
from smc.io.writing import write_table


@dataclass(frozen=True, eq=False, repr=False)
class Finding(ABC):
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
        return report(self, path, title=title)

    def to_csv(self, path: FilePath) -> Path:
        """Write `table`, such that a spreadsheet reads no name as a formula. See `smc.write_table`."""
        return write_table(self._table, path)

    @abstractmethod
    def _section(self, truth: pd.DataFrame | None) -> Section:
        """Return what a report says of this finding. Figures of states show the `truth`, if it is given."""

    def __repr__(self) -> str:
        return f"{self.verdict}. {self.reason}\n{self._table.to_string(float_format=number, max_rows=40)}"

    def _repr_html_(self) -> str:
        headline = f"<b>{html.escape(self.verdict)}</b>. {html.escape(self.reason)}"
        return f"<p>{headline}</p>{self._table.to_html(float_format=number, max_rows=40)}"
