"""Whether results agree with a reference, to within their Monte Carlo error."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from smc.comparison import differences
from smc.comparison.differences import EXACT_DEGREES, ONE_RUN_DEGREES, Differences
from smc.comparison.findings import Finding
from smc.comparison.sections import Section, estimate_figures, number, posterior_figures, truncation_note
from smc.errors import suggest
from smc.plotting import plot, states
from smc.plotting.choosing import choose
from smc.plotting.style import Target
from smc.results.estimate import Estimate, GaussianEstimate
from smc.results.mixture import MixtureEstimate
from smc.results.posterior import Posterior

LEVEL = 0.01  # the significance level of all the tests together
MOST_ERROR = 0.1  # the Monte Carlo error, in the reference's standard deviations, from which results cannot agree
_WORST_FIRST = ("disagree", "inconclusive", "agree")
_UNITS = "Differences and Monte Carlo error are in standard deviations of the reference; z is in Monte Carlo errors."


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Finding):
    """Results beside a reference.

    `table` has a row for each other result: its `verdict`; the `rms_difference` and `largest_difference` of its
    means and its `monte_carlo_error`, in standard deviations of the reference; the `largest_z`, in Monte Carlo errors,
    beside the `critical_z`; its log-likelihood, or for a posterior its least effective sample size; and the time taken.

    Attributes
    ----------
    verdict : {"agree", "disagree", "inconclusive"}
    reason : str
    reference : hashable
        The name of one of the `results`.
    """

    reference: Any
    _details: pd.DataFrame

    @property
    def details(self) -> pd.DataFrame:
        """Each quantity that was compared.

        Its `difference` and Monte Carlo `error` are in its own units, and `z` is their ratio. `deviations` is the
        difference in the reference's standard deviations.
        """
        return self._details.copy()

    def _section(self, truth: pd.DataFrame | None) -> Section:
        results = self.results
        reference = results[self.reference]
        if isinstance(reference, Posterior):
            summaries = {f"The posterior of {name}": posterior.summary() for name, posterior in results.items()}
            tables = {_UNITS: self.table} | summaries
            return Section(self.verdict, self.reason, results, tables, posterior_figures(results))
        caption = _UNITS
        if not math.isnan(reference.log_likelihood):
            caption += f" The reference's log-likelihood is {number(reference.log_likelihood)}."
        reference_first = {self.reference: reference} | results
        figures = estimate_figures(dict(list(reference_first.items())[:3]), truth)
        figures["Each mean less the reference's" + truncation_note(reference._labels)] = functools.partial(plot, self)
        return Section(self.verdict, self.reason, results, {caption: self.table}, figures)

    def _plot(self, ax: Target, kind: str | None, names: Any, truth: pd.DataFrame | None) -> Any:
        results = self.results
        if kind not in (None, "differences") or not isinstance(results[self.reference], Estimate):
            return plot(results, ax, kind=kind, names=names, truth=truth)
        reference = results.pop(self.reference)
        return states.differences(results, reference, choose(names, list(reference._labels), ax), ax)


def compare(results: Mapping[Any, Any], reference: Any = None) -> Comparison:
    """Judge whether estimates, or posteriors, agree with one of them.

    The verdict is "disagree" if some difference is significant at 1% over all the tests together, however small it
    is. It is "agree" if none is, and each result's Monte Carlo error is under 0.1 of the reference's standard
    deviation (RMS). Otherwise, and for any chain that has not converged, it is "inconclusive".

    Estimates are tested on each mean at each row, and on the log-likelihood; and on each standard deviation too, if one
    is an exact Kalman result or both are Gaussian. Posteriors are tested on each parameter's mean and standard
    deviation, and on the evidence if both have it.

    Parameters
    ----------
    results : mapping
        From names to two or more results, on the same data.
    reference : optional
        One of the names. By default that of the first exact Kalman result, or else the first.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.LocalLevel(38)], 123, column="volume", initial={"level": 1120.0})
    >>> nile = smc.datasets.load("nile")
    >>> particles = smc.particle_filter(model, nile, n_particles=10_000, rng=0)
    >>> smc.compare({"exact": smc.kalman_filter(model, nile), "particles": particles}).verdict
    'agree'
    """
    if not isinstance(results, Mapping) or len(results) < 2:
        raise ValueError("compare takes a mapping of two or more results by name: {'exact': ..., 'particles': ...}.")
    if reference is None:
        exact = (
            name for name, one in results.items() if str(getattr(one, "method", "")).startswith(("Kalman", "IBIS"))
        )
        reference = next(exact, next(iter(results)))
    if reference not in results:
        raise ValueError(f"reference={reference!r} is not among the results. {suggest(reference, results)}")
    results = dict(results)
    differences.require_comparable(results, reference)
    base = results[reference]
    measure: Any = differences.of_estimates if isinstance(base, Estimate) else differences.of_posteriors
    found = {name: measure(one, base) for name, one in results.items() if name != reference}
    n_tests = sum(len(one.table) for one in found.values())
    judged = {name: _judge(one, n_tests, base) for name, one in found.items()}
    verdict = min((one.verdict for one in judged.values()), key=_WORST_FIRST.index)
    reason = f"{_overall_reason(verdict, judged, n_tests)} Reference: {_describe_reference(reference, base)}."
    rows = [{"verdict": one.verdict} | one.measures | _own_columns(results[name]) for name, one in judged.items()]
    table = pd.DataFrame(rows, pd.Index(list(judged), name="result", tupleize_cols=False))
    details = pd.concat(
        [one.details for one in judged.values()], keys=list(map(str, judged)), names=["result", "at", "name"]
    )
    return Comparison(verdict, reason, table, results, reference, details)


class _Judgement(NamedTuple):
    """The verdict on one result, with its `measures` for `Comparison.table` and its rows of `Comparison.details`."""

    verdict: str
    reason: str
    measures: dict[str, Any]
    details: pd.DataFrame


def _overall_reason(verdict: str, judged: dict[Any, _Judgement], n_tests: int) -> str:
    if verdict == "agree" and len(judged) > 1:
        size = max(one.measures["rms_difference"] for one in judged.values())
        error = max(one.measures["monte_carlo_error"] for one in judged.values())
        return (
            f"None of {n_tests:,} differences is significant. They come to at most {size:.2g} reference standard "
            f"deviations (RMS), and the Monte Carlo error to at most {error:.2g}."
        )
    reasons = [f"For {name}, {one.reason}." for name, one in judged.items() if one.verdict == verdict]
    if len(reasons) > 3:
        reasons[3:] = [f"So it is for {len(reasons) - 3} more."]
    return " ".join(reasons)


def _describe_reference(name: object, base: Estimate | Posterior) -> str:
    words = base.method if str(name) in base.method else f"{name} ({base.method})"
    if isinstance(base, GaussianEstimate | MixtureEstimate) and not base.method.startswith("Kalman"):
        words += ", which is an approximation and may itself be what is wrong"
    return words


def _judge(found: Differences, n_tests: int, base: Estimate | Posterior) -> _Judgement:
    """Judge one result's differences from `base`. Bonferroni's bound shares `LEVEL` among all `n_tests` tests."""
    table = found.table
    with np.errstate(all="ignore"):
        z = (table.difference / table.error).where(table.difference != 0, 0.0)
        critical = -special.stdtrit(table.degrees, LEVEL / n_tests / 2)
        scaled = table[table.scale > 0]
        sizes = scaled.difference / scaled.scale
        error = _rms((scaled.error / scaled.scale).to_numpy())
        size = _rms(sizes)
    excess = (z.abs() / critical).fillna(0)
    worst = excess.idxmax()
    measures = {"rms_difference": size, "largest_difference": sizes.abs().max(), "monte_carlo_error": error}
    measures |= {"largest_z": abs(z[worst]), "critical_z": critical[worst]}

    overall = f"{size:.2g} reference standard deviations (RMS)"
    verdict = "inconclusive"
    if found.doubt:
        words = found.doubt[0].lower() + found.doubt[1:]
    elif excess.max() > 1:
        verdict = "disagree"
        if worst in sizes:
            extent = f"{sizes[worst]:+.2g} reference standard deviations"
        else:
            extent = f"{table.difference[worst]:+.3g}"
        if table.degrees[worst] < EXACT_DEGREES:
            chance = f"{abs(z[worst]):.3g} Monte Carlo errors, where chance allows {critical[worst]:.2g}"
        else:
            chance = "more than rounding, and neither has Monte Carlo error"
        subject = "the means" if isinstance(base, Estimate) else "they"
        words = f"{_describe_quantity(worst, base)} differs by {extent}. That is {chance}. "
        words += f"Over all, {subject} differ by {overall}"
    elif table.error.isna().any():
        words = f"they differ by {overall}, but a result has no Monte Carlo error. "
        words += "Get one for a particle method from smc.replicate"
    elif np.isinf(table.error).any():
        words = f"they differ by {overall}, but too few lineages survive to tell the error. Use more particles"
    elif error >= MOST_ERROR:
        factor = math.ceil(1.5 * (error / MOST_ERROR) ** 2)
        words = (
            f"no difference is significant, but a Monte Carlo error of {error:.2g} reference standard deviations could "
            f"hide one. It takes about {factor} times the particles or draws to tell"
        )
    elif error * critical.min() > -2 * MOST_ERROR * special.stdtrit(ONE_RUN_DEGREES, LEVEL / n_tests / 2):
        # An error from two or three runs is so unsure that nothing could be significant.
        words = f"they differ by {overall}, but so few runs cannot tell whether that is chance. Raise n_runs"
    else:
        verdict = "agree"
        words = f"none of {len(table):,} differences is significant. They come to {overall}"
        words += f", and the Monte Carlo error to {error:.2g}"

    details = table[["difference", "error"]].assign(z=z, deviations=sizes)
    if isinstance(base, Estimate):
        places = details.index.get_level_values(0)
        times = np.where(places < 0, None, base._index.astype(object)[places])
        details.index = pd.MultiIndex.from_arrays([pd.Index(times, dtype=object), details.index.get_level_values(1)])
    return _Judgement(verdict, words, measures, details)


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.mean(np.square(values))) if len(values) else 0.0


def _describe_quantity(key: tuple[Any, Any], base: Estimate | Posterior) -> str:
    """Name the quantity that has this key in a table of differences."""
    at, name = key
    if isinstance(at, str):
        return f"the {at} of {name!r}"
    if isinstance(base, Estimate) and at >= 0:
        quantity = f"mean of {name!r}" if name in base._labels else name
        return f"the {quantity} at {base._index[at]}"
    return f"the {name}"


def _own_columns(result: Estimate | Posterior) -> dict[str, float]:
    """Return the columns of the table that describe a result by itself."""
    seconds = math.nan if result.provenance is None else result.provenance.seconds
    if isinstance(result, Estimate):
        error = getattr(result, "log_likelihood_se", 0.0)
        return {"log_likelihood": result.log_likelihood, "log_likelihood_se": error, "seconds": seconds}
    return {
        "least_ess": result.summary().ess_bulk.min(),
        "largest_r_hat": result.summary().r_hat.max(),
        "seconds": seconds,
    }
