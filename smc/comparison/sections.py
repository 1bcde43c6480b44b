"""What a report says of each kind of result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd

from smc.plotting import plot
from smc.plotting.choosing import MOST_PANELS
from smc.results.checks import Checks
from smc.results.estimate import Estimate, ParticleEstimate
from smc.results.fit import Fit
from smc.results.parameters import ModelPosterior
from smc.results.posterior import Posterior
from smc.results.targets import TargetTracks
from smc.results.tracks import Tracks

# By caption, functions that each draw on an empty Matplotlib figure.
Figures: TypeAlias = dict[str, Callable[[Any], object]]


@dataclass
class Section:
    """One result's part of a report. Its tables and figures are listed by caption."""

    verdict: str | None
    reason: str
    results: dict[Any, Any]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)
    calls: list[str] = field(default_factory=list)


@runtime_checkable
class HasSection(Protocol):
    """A result that describes its own section, as comparisons, studies and rankings do."""

    def _section(self, truth: pd.DataFrame | None) -> Section: ...


def section_of(result: object, truth: pd.DataFrame | None) -> Section:
    """Return the section for a result of any kind. Figures of states show the `truth`, if it is given."""
    if isinstance(result, HasSection):
        return result._section(truth)
    if isinstance(result, Checks):
        return _checks_section(result)
    if isinstance(result, Posterior):
        return _posterior_section(result, truth)
    if isinstance(result, Fit):
        tables = {"The estimate": result._shown(), "Where each search ended": result.starts}
        return Section(None, _as_sentence(result), {result.method: result}, tables)
    if isinstance(result, TargetTracks):
        return _targets_section(result, truth)
    if isinstance(result, Tracks):
        first_track = dict(list(result.items())[:1])
        figures = estimate_figures(dict(result), truth)
        return Section(None, _as_sentence(result), first_track, {"Tracks": result.summary()}, figures)
    if isinstance(result, tuple) and hasattr(result, "states"):  # a forecast
        return _forecast_section(result, truth)
    if not isinstance(result, Estimate):
        raise ValueError(
            f"A report holds results of smc, or a mapping of them by heading; got a {type(result).__name__}."
        )
    return _estimate_section(result, truth)


def number(value: float) -> str:
    """Format a number with at least three significant digits."""
    if 1 <= abs(value) < 1e9:
        decimals = 2 if abs(value) >= 10 else 3
        return f"{value:,.{decimals}f}"
    return f"{value:.3g}"


def truncation_note(names: Sized, most: int = MOST_PANELS) -> str:
    """Return the words that a caption needs if its figure shows only the first `most` names."""
    return f" (the first {most} of {len(names):,})" if len(names) > most else ""


def estimate_figures(estimates: dict[Any, Any], truth: pd.DataFrame | None) -> Figures:
    labels = next(iter(estimates.values()))._labels
    are_few = len(estimates) <= 6
    has_track = {"x", "y"} <= set(labels)
    kinds = {}
    if has_track:
        kinds["The track"] = "track"
    if are_few or not has_track:
        kinds["The states" + truncation_note(labels)] = "states"
    if are_few and any(isinstance(estimate, ParticleEstimate) for estimate in estimates.values()):
        kinds["Effective particles at each row"] = "ess"
    return {caption: functools.partial(plot, estimates, kind=kind, truth=truth) for caption, kind in kinds.items()}


def posterior_figures(posteriors: dict[Any, Posterior]) -> Figures:
    names = list(next(iter(posteriors.values())).draws)
    note = truncation_note(names)
    figures: Figures = {f"Each parameter's posterior{note}": functools.partial(plot, posteriors)}
    if len(names) > 1:
        pairs = functools.partial(plot, posteriors, kind="pairs", names=names[:4])
        figures["The parameters in pairs" + truncation_note(names, 4)] = pairs
    for name, posterior in posteriors.items():
        figures[f"The chains of {name}{note}"] = functools.partial(plot, posterior, kind="trace")
    return figures


def _estimate_section(estimate: Estimate, truth: pd.DataFrame | None) -> Section:
    last_row = pd.DataFrame({name: frame.iloc[-1] for name, frame in estimate._columns().items()})
    tables = {f"At {estimate._index[-1]}": last_row.rename_axis("state")}
    results = {estimate.method: estimate}
    return Section(None, _as_sentence(estimate), results, tables, estimate_figures(results, truth))


def _forecast_section(forecast: Any, truth: pd.DataFrame | None) -> Section:
    section = _estimate_section(forecast.states, truth)
    section.figures.pop("Effective particles at each row", None)
    if (readings := forecast.observations) is not None:
        caption = "The readings, with their noise" + truncation_note(readings._labels)
        section.figures = {caption: functools.partial(plot, readings, kind="states")} | section.figures
        last_row = pd.DataFrame({name: frame.iloc[-1] for name, frame in readings._columns().items()})
        section.tables[f"The readings at {readings._index[-1]}"] = last_row.rename_axis("column")
    return section


def _posterior_section(posterior: Posterior, truth: pd.DataFrame | None) -> Section:
    verdict = "converged" if posterior.converged else "not converged"
    results = {posterior.method: posterior}
    figures = posterior_figures(results)
    if isinstance(posterior, ModelPosterior) and posterior.states is not None:
        figures |= estimate_figures({posterior.states.method: posterior.states}, truth)
    return Section(verdict, _as_sentence(posterior), results, {"The posterior": posterior.summary()}, figures)


def _targets_section(result: TargetTracks, truth: pd.DataFrame | None) -> Section:
    rates = {
        name: (", ".join("a function" if callable(own) else number(own) for own in np.ravel(rate)), source)
        for name, rate in result.rates.items()
        for source in ["estimated" if name in result._estimated else "given"]
    }
    tables = {"The rates": pd.DataFrame(rates, ["value", "source"]).T, "The tracks": result.summary()}
    kinds = {"The tracks, over the detections": "track"} if {"x", "y"} <= set(result._labels) else {}
    kinds["The states of each track" + truncation_note(result._labels)] = "states"
    figures: Figures = {words: functools.partial(plot, result, kind=kind, truth=truth) for words, kind in kinds.items()}
    return Section(None, _as_sentence(result), {result.method: result}, tables, figures)


def _checks_section(checks: Checks) -> Section:
    tables = {
        "Residuals should have mean 0, RMS 1 and no autocorrelation": checks.summary(),
        "NIS and NEES, for each degree of freedom, should be near 1": checks.scores().to_frame().T.set_axis([""]),
        "The least expected rows": checks.surprising(),
    }
    if checks.rmse is not None:
        tables["Errors against the truth"] = checks.rmse.to_frame().T
    kinds = {"A model that fits gives a flat histogram": "pit", "Each reading less its prediction": "residuals"}
    note = truncation_note(checks.pit.columns)
    figures: Figures = {caption + note: functools.partial(plot, checks, kind=kind) for caption, kind in kinds.items()}
    if checks.passed:
        verdict = "fits"
    elif checks.problems:
        verdict = "does not fit"
    else:
        verdict = "inconclusive"
    return Section(verdict, checks.reason, {checks.method: checks}, tables, figures)


def _as_sentence(result: Estimate | Posterior | Fit | Tracks | TargetTracks) -> str:
    """Join the lines of a result's headline into one sentence."""
    first, *rest = result._headline().splitlines()
    return "; ".join([first, *(line[0].lower() + line[1:] for line in rest)]) + "."
