"""Reports, each of which is one HTML file that has no script and loads nothing."""

from __future__ import annotations

import base64
import datetime
import importlib.metadata
import io
import platform
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from smc.comparison.sections import Section, number, section_of
from smc.io.files import FilePath, atomic_write
from smc.results.tracks import Tracks

_PACKAGES = ("smc-filter", "numpy", "scipy", "pandas", "numba")
_TONES = {"agree": "good", "fits": "good", "converged": "good", "ranked": "good", "inconclusive": "unsure"}
_MOST_ROWS = 200
_HEADINGS = {
    "n_particles": "particles",
    "rms_difference": "RMS difference",
    "monte_carlo_error": "Monte Carlo error",
    "log_likelihood": "log-likelihood",
    "log_likelihood_se": "its error",
    "log_likelihood_std": "log-likelihood noise",
    "log_likelihood_error": "log-likelihood error",
    "error_at_equal_time": "error in one second",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "least_ess": "least ESS",
    "r_hat": "R\u2011hat",
    "largest_r_hat": "largest R\u2011hat",
    "coverage_90": "within 90%",
    "nis_ratio": "NIS",
    "nees_ratio": "NEES",
    "nis": "NIS",
    "rms": "RMS",
    "n_rows": "rows",
} | {
    name: name.replace("_", " ")
    for name in ("largest_difference", "largest_z", "critical_z", "reported_error", "runs_that_warned", "log_score")
}


def report(results: object, path: FilePath, *, title: str | None = None, truth: pd.DataFrame | None = None) -> Path:
    """Write a report that can be sent as it is: verdicts first, then tables, figures, warnings and how to repeat it.

    It holds the model's parameters and the source of its methods, and figures of the data.

    Parameters
    ----------
    results : a result, or a mapping from headings to results
        Comparisons, studies, rankings, checks, estimates, forecasts, tracks, posteriors and fits.
    truth : DataFrame, optional
        True states, to draw beside the estimates of states with those names.
    """
    import jinja2  # slow to load

    listed = results if isinstance(results, Mapping) and not isinstance(results, Tracks) else {"": results}
    sections = [_content(str(heading), section_of(result, truth)) for heading, result in listed.items()]
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    page = template.render(title=title or "Report", sections=sections, versions=_versions(), date=datetime.date.today())
    with atomic_write(path) as draft:
        draft.write_text(page, "utf-8")
    return Path(path)


def _content(heading: str, section: Section) -> dict[str, Any]:
    """Return the values that the template needs for one section."""
    provenances = {name: one.provenance for name, one in section.results.items() if one.provenance is not None}
    evidence = next((one._evidence for one in section.results.values() if hasattr(one, "_evidence")), None)
    return {
        "heading": heading,
        "verdict": section.verdict,
        "tone": _TONES.get(section.verdict or "", "bad"),
        "reason": section.reason,
        "tables": [_table(caption, table) for caption, table in section.tables.items()],
        "figures": [(caption, _image(draw)) for caption, draw in section.figures.items()],
        "warnings": [f"{name}: {warning}" for name, one in provenances.items() for warning in one.warnings],
        "data": evidence and evidence.describe(),
        "models": list(dict.fromkeys(one.model for one in provenances.values() if one.model)),
        "calls": "\n".join([*section.calls, *(f"# {name}\n{one.call}" for name, one in provenances.items())]),
    }


def _table(caption: str, table: pd.DataFrame) -> dict[str, Any]:
    def heading(name: Any) -> str:
        return _HEADINGS.get(name, str(name or ""))

    def cell(value: Any) -> str:
        if isinstance(value, float | np.floating):
            return "" if np.isnan(value) else number(float(value))
        return f"{value:,}" if isinstance(value, int) else str(value)

    shown = table.iloc[:_MOST_ROWS].copy()
    if len(table) > _MOST_ROWS:
        caption += f" (the first {_MOST_ROWS} of {len(table):,} rows)"
    for name in shown.columns.intersection(["ess_bulk", "ess_tail", "least_ess"]):
        shown[name] = shown[name].map("{:,.0f}".format)
    if "n_particles" in shown.index.names:
        shown = shown.rename("{:,}".format, level="n_particles")
    keys = [key if table.index.nlevels > 1 else (key,) for key in shown.index]
    return {
        "caption": caption,
        "keys": [heading(name) for name in table.index.names],
        "columns": [heading(name) for name in table.columns],
        "rows": [(map(str, key), map(cell, row)) for key, row in zip(keys, shown.itertuples(False), strict=True)],
    }


def _image(draw: Callable[[Any], Any]) -> str:
    """Draw a figure as SVG in base 64. The browser sets its text, which so stays sharp and works in any script."""
    import matplotlib
    from matplotlib.figure import Figure

    style = {"svg.fonttype": "none", "text.usetex": False, "font.size": 10.5}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((5.2, 3), layout="constrained")
        draw(figure)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _versions() -> str:
    packages = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES)
    return f"{packages}; Python {platform.python_version()} on {platform.system()} {platform.machine()}"
