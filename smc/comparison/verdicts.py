"""Whether results agree with a reference, to within their Monte Carlo error."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smc.comparison import differences
from smc.comparison.differences import ONE_RUN, Differences
from smc.comparison.findings import Finding
from smc.errors import suggest
from smc.plotting import plot, states
from smc.plotting.choosing import choose
from smc.results.estimate import Estimate, GaussianEstimate

LEVEL, MOST_ERROR = 0.01, 0.1
_ORDER = ("disagree", "inconclusive", "agree")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Finding):
    """Results beside a reference.

    `table` has a row for each other result: its `verdict`; the `rms_difference` and `largest_difference` of its
    means and its `monte_carlo_error`, in deviations of the reference; the `largest_z`, in Monte Carlo errors, beside
    the `critical_z`; and its log-likelihood, or for a posterior its least effective sample size, with the time taken.

    Attributes
    ----------
    verdict : {"agree", "disagree", "inconclusive"}
    reason : str
    reference : the name of one of the `results`
    """

    reference: Any
    _details: pd.DataFrame

    @property
    def details(self) -> pd.DataFrame:
        """Each quantity that was compared: its `difference`, Monte Carlo `error`, `z`, and size in `deviations`."""
        return self._details.copy()

    def _plot(self, ax: Any, kind: str | None, names: Any, truth: Any) -> Any:
        results = self.results
        if kind not in (None, "differences") or not isinstance(results[self.reference], Estimate):
            return plot(results, ax, kind=kind, names=names, truth=truth)
        reference = results.pop(self.reference)
        return states.differences(results, reference, choose(names, list(reference._labels), ax), ax)


def compare(results: Mapping[Any, Any], reference: Any = None) -> Comparison:
    """Judge whether estimates, or posteriors, agree with one of them.

    The verdict is "disagree" if some difference is significant at 1% over all the tests together, however small it
    is. It is "agree" if none is, and each result's Monte Carlo error is under 0.1 of the reference's deviation (RMS).
    Otherwise, and for any chain that has not converged, it is "inconclusive".

    Estimates are tested on each mean at each row, and on the log-likelihood; and on each deviation too, if one is an
    exact Kalman result or both are Gaussian. Posteriors are tested on each parameter's mean and deviation, and on the
    evidence if both have it.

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
    exact = (name for name, one in results.items() if str(getattr(one, "method", "")).startswith(("Kalman", "IBIS")))
    reference = next(exact, next(iter(results))) if reference is None else reference
    if reference not in results:
        raise ValueError(f"reference={reference!r} is not among the results. {suggest(reference, results)}")
    differences.require_comparable(results := dict(results), reference)
    base = results[reference]
    measure: Any = differences.of_estimates if isinstance(base, Estimate) else differences.of_posteriors
    found = {name: measure(one, base) for name, one in results.items() if name != reference}
    n_tests = sum(len(one.table) for one in found.values())
    judged = {name: _judge(one, n_tests, base) for name, one in found.items()}
    rows = [row | _own_columns(results[name]) for name, (row, _, _) in judged.items()]
    verdict = min((str(row["verdict"]) for row in rows), key=_ORDER.index)
    reasons = [f"For {name}, {words}." for name, (row, words, _) in judged.items() if row["verdict"] == verdict]
    approximate = isinstance(base, GaussianEstimate) and not base.method.startswith("Kalman")
    caveat = ", which is an approximation and may itself be what is wrong" * approximate
    if verdict == "agree" and len(rows) > 1:
        size, error = (max(row[name] for row in rows) for name in ("rms_difference", "monte_carlo_error"))
        reasons = [
            f"None of {n_tests:,} differences is significant. They come to at most {size:.2g} reference deviations "
            f"(RMS), and the Monte Carlo error to at most {error:.2g}."
        ]
    more = [f"So it is for {len(reasons) - 3} more."] * (len(reasons) > 3)
    named = base.method if str(reference) in base.method else f"{reference} ({base.method})"
    return Comparison(
        verdict,
        " ".join([*reasons[:3], *more, f"Reference: {named}{caveat}."]),
        pd.DataFrame(rows, pd.Index(list(judged), name="result", tupleize_cols=False)),
        results,
        reference,
        pd.concat(
            [table for _, _, table in judged.values()], keys=list(map(str, judged)), names=["result", "at", "name"]
        ),
    )


def _judge(found: Differences, n_tests: int, base: Any) -> tuple[dict[str, Any], str, pd.DataFrame]:
    """A row of the table, the reason for its verdict, and the details. Tests are joined by Bonferroni's bound."""
    table = found.table
    with np.errstate(all="ignore"):
        z = (table.difference / table.error).where(table.difference != 0, 0.0)
        critical = -special.stdtrit(table.degrees, LEVEL / n_tests / 2)
        spread = table[table.scale > 0]
        sizes, errors = spread.difference / spread.scale, (spread.error / spread.scale).to_numpy()
        error, size = (math.sqrt(np.mean(np.square(part))) if len(part) else 0.0 for part in (errors, sizes))
    excess = (z.abs() / critical).fillna(0)
    at, name = worst = excess.idxmax()
    row = {"rms_difference": size, "largest_difference": sizes.abs().max(), "monte_carlo_error": error}
    row |= {"largest_z": abs(z[worst]), "critical_z": critical[worst]}
    what = f"the {at} of {name!r}" if isinstance(at, str) else f"the {name}"
    if isinstance(base, Estimate) and at >= 0:
        what = f"{f'the mean of {name!r}' if name in base._labels else what} at {base._index[at]}"
    overall = f"{size:.2g} reference deviations (RMS)"
    if found.doubt:
        verdict, words = "inconclusive", found.doubt[0].lower() + found.doubt[1:]
    elif excess.max() > 1:
        extent = f"{sizes[worst]:+.2g} reference deviations" if worst in sizes else f"{table.difference[worst]:+.3g}"
        chance = f"{abs(z[worst]):.3g} Monte Carlo errors, where chance allows {critical[worst]:.2g}"
        chance = chance if table.degrees[worst] < 1e6 else "more than rounding, and neither has Monte Carlo error"
        whole = f"{'the means' if isinstance(base, Estimate) else 'they'} differ by {overall}"
        verdict, words = "disagree", f"{what} differs by {extent}. That is {chance}. Over all, {whole}"
    elif table.error.isna().any():
        verdict = "inconclusive"
        words = f"they differ by {overall}, but a result has no Monte Carlo error. Get one from smc.replicate"
    elif np.isinf(table.error).any():
        verdict = "inconclusive"
        words = f"they differ by {overall}, but too few lineages survive to tell the error. Use more particles"
    elif error >= MOST_ERROR:
        verdict = "inconclusive"
        words = (
            f"no difference is significant, but a Monte Carlo error of {error:.2g} reference deviations could hide "
            f"one. It takes about {math.ceil(1.5 * (error / MOST_ERROR) ** 2)} times the particles or draws to tell"
        )
    elif error * critical.min() > -2 * MOST_ERROR * special.stdtrit(ONE_RUN, LEVEL / n_tests / 2):
        verdict = "inconclusive"  # an error from two or three runs is so unsure that nothing could be significant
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
    return {"verdict": verdict} | row, words, details


def _own_columns(result: Any) -> dict[str, float]:
    seconds = math.nan if result.provenance is None else result.provenance.seconds
    if isinstance(result, Estimate):
        error = getattr(result, "log_likelihood_se", 0.0)
        return {"log_likelihood": result.log_likelihood, "log_likelihood_se": error, "seconds": seconds}
    return {
        "least_ess": result.summary().ess_bulk.min(),
        "largest_r_hat": result.summary().r_hat.max(),
        "seconds": seconds,
    }
