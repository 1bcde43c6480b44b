"""What a report says of each kind of result."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from smc.comparison.findings import number
from smc.comparison.ranking import Ranking
from smc.comparison.studies import FilterStudy
from smc.comparison.verdicts import Comparison
from smc.plotting import plot
from smc.plotting.choosing import MOST_PANELS
from smc.results.checks import Checks
from smc.results.estimate import Estimate, ParticleEstimate
from smc.results.parameters import Fit, ModelPosterior
from smc.results.posterior import Posterior
from smc.results.tracks import Tracks

_DIFFERENCES = "Differences and Monte Carlo error are in deviations of the reference; z is in Monte Carlo errors."


@dataclass
class Section:
    """Tables and figures are listed by caption. A figure is a function that draws on an empty one."""

    verdict: str | None
    reason: str
    results: dict[Any, Any]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    calls: list[str] = field(default_factory=list)


def section_of(result: Any, truth: pd.DataFrame | None) -> Section:
    if isinstance(result, FilterStudy):
        section = section_of(result.comparison, truth)
        caption = "Each combination, over its runs. Errors of means are RMS, in deviations of the reference."
        section.reason, section.calls = result.reason, [result._call]
        section.tables = {caption: result.table} | section.tables
        kinds = {"Error against the count of particles": "error", "Error against time": "time"}
        section.figures |= {caption: functools.partial(plot, result, kind=kind) for caption, kind in kinds.items()}
        return section
    if isinstance(result, Comparison):
        section = Section(result.verdict, result.reason, result.results, {_DIFFERENCES: result.table})
        if isinstance(result.results[result.reference], Posterior):
            section.tables |= {f"The posterior of {name}": one.summary() for name, one in result.results.items()}
            section.figures = _of_posteriors(result.results)
        else:
            reference = result.results[result.reference]
            few = dict(list(({result.reference: reference} | result.results).items())[:3])
            caption = "Each mean less the reference's" + _first(reference._labels)
            if not math.isnan(total := reference.log_likelihood):
                section.tables = {f"{_DIFFERENCES} The reference's log-likelihood is {number(total)}.": result.table}
            section.figures = _of_estimates(few, truth) | {caption: functools.partial(plot, result)}
        return section
    if isinstance(result, Ranking):
        figures: Any = {"Each model beside the best": functools.partial(plot, result)}
        return Section(result.verdict, result.reason, result.results, {f"By {result.criterion}": result.table}, figures)
    if isinstance(result, Checks):
        return _of_checks(result)
    if isinstance(result, Posterior):
        verdict, results = "converged" if result.converged else "not converged", {result.method: result}
        figures = _of_posteriors(results)
        if isinstance(result, ModelPosterior) and result.states is not None:
            figures |= _of_estimates({result.states.method: result.states}, truth)
        return Section(verdict, _sentences(result), results, {"The posterior": result.summary()}, figures)
    if isinstance(result, Fit):
        tables = {"The estimate": result.summary(), "Where each search ended": result.starts}
        return Section(None, _sentences(result), {result.method: result}, tables)
    if isinstance(result, Tracks):
        figures = _of_estimates(dict(result), truth)
        return Section(None, _sentences(result), dict(list(result.items())[:1]), {"Tracks": result.summary()}, figures)
    result = result.states if isinstance(result, tuple) and hasattr(result, "states") else result
    if not isinstance(result, Estimate):
        raise ValueError(
            f"A report holds results of smc, or a mapping of them by heading; got a {type(result).__name__}."
        )
    last = pd.DataFrame({name: frame.iloc[-1] for name, frame in result._columns().items()}).rename_axis("state")
    alone = {result.method: result}
    return Section(None, _sentences(result), alone, {f"At {result._index[-1]}": last}, _of_estimates(alone, truth))


def _sentences(result: Any) -> str:
    first, *rest = result._headline().splitlines()
    return "; ".join([first, *(line[0].lower() + line[1:] for line in rest)]) + "."


def _first(names: Any, most: int = MOST_PANELS) -> str:
    """What a caption says of the names that its figure leaves out."""
    return f" (the first {most} of {len(names):,})" * (len(names) > most)


def _of_estimates(results: dict[Any, Any], truth: pd.DataFrame | None) -> dict[str, Callable[[Any], Any]]:
    labels = next(iter(results.values()))._labels
    kinds = {"The track": "track"} if {"x", "y"} <= set(labels) else {}
    kinds |= {"The states" + _first(labels): "states"} if len(results) <= 6 or not kinds else {}
    if len(results) <= 6 and any(isinstance(one, ParticleEstimate) for one in results.values()):
        kinds["Effective particles at each row"] = "ess"
    return {caption: functools.partial(plot, results, kind=kind, truth=truth) for caption, kind in kinds.items()}


def _of_posteriors(results: dict[Any, Any]) -> dict[str, Callable[[Any], Any]]:
    names = list(next(iter(results.values())).draws)
    figures: dict[str, Any] = {"Each parameter's posterior" + _first(names): functools.partial(plot, results)}
    if len(names) > 1:
        pairs = functools.partial(plot, results, kind="pairs", names=names[:4])
        figures["The parameters in pairs" + _first(names, 4)] = pairs
    return figures | {
        f"The chains of {name}{_first(names)}": functools.partial(plot, one, kind="trace")
        for name, one in results.items()
    }


def _of_checks(checks: Checks) -> Section:
    tables = {
        "Residuals should have mean 0, RMS 1 and no autocorrelation": checks.summary(),
        "NIS and NEES, for each degree of freedom, should be near 1": checks.scores().to_frame().T.set_axis([""]),
        "The least expected rows": checks.surprising(),
    }
    tables |= {} if checks.rmse is None else {"Errors against the truth": checks.rmse.to_frame().T}
    kinds = {"A model that fits gives a flat histogram": "pit", "Each reading less its prediction": "residuals"}
    more = _first(checks.pit.columns)
    figures: Any = {caption + more: functools.partial(plot, checks, kind=kind) for caption, kind in kinds.items()}
    verdict = "fits" if checks.passed else "does not fit" if checks.problems else "inconclusive"
    return Section(verdict, checks.reason, {checks.method: checks}, tables, figures)
