"""Comparisons that make their own runs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smc.comparison.findings import Finding
from smc.comparison.last_row import LOOKING_AHEAD
from smc.comparison.sections import Section
from smc.comparison.verdicts import Comparison, compare
from smc.errors import ZeroLikelihoodError, check_choice, check_count, collected_warnings
from smc.gaussian.affine_form import NotLinearGaussianError
from smc.gaussian.kalman import kalman_filter
from smc.inference.kalman_mcmc import kalman_mcmc
from smc.inference.pmmh import pmmh
from smc.mcmc import runner
from smc.particle.filtering import particle_filter
from smc.particle.options import METHODS, TWISTED, Options
from smc.plotting import diagnostics, plot
from smc.plotting.style import Target
from smc.replication import run_many
from smc.results.estimate import Estimate, ParticleEstimate
from smc.ssm.model import StateSpaceModel
from smc.typing import Data, Seed

_REFERENCE_FACTOR = 20  # A nonlinear model's reference run has this many times the particles of the largest run.


@dataclass(frozen=True, eq=False, repr=False)
class FilterStudy(Finding):
    """Filters beside a reference. The `verdict` is that of `comparison`, which holds one largest run of each filter.

    `table` is indexed by method, resampling and n_particles. It has the median `seconds` of a run; the `error` of
    the means, as RMS in reference standard deviations, beside the `reported_error` of single runs; the RMS
    `log_likelihood_error`, and the `log_likelihood_std` between runs, which has no share of the reference's error; and
    the `error_at_equal_time`, if each were averaged over the runs that fit in one second.
    """

    comparison: Comparison
    _call: str

    def _section(self, truth: pd.DataFrame | None) -> Section:
        comparison = self.comparison._section(truth)
        caption = "Each combination, over its runs. Errors of means are RMS, in standard deviations of the reference."
        if self._table.index.isin(list(LOOKING_AHEAD), level=0).any():
            caption += " A method that looks ahead has its means judged at the last row alone."
        tables = {caption: self.table} | comparison.tables
        figures = comparison.figures | {
            "Error against the count of particles": functools.partial(plot, self, kind="error"),
            "Error against time": functools.partial(plot, self, kind="time"),
        }
        return Section(comparison.verdict, self.reason, comparison.results, tables, figures, [self._call])

    def _plot(self, ax: Target, kind: str | None, names: Any, truth: pd.DataFrame | None) -> Any:
        if kind not in (None, "error", "time"):
            return self.comparison._plot(ax, kind, names, truth)
        return diagnostics.errors(self._table, ax, "seconds" if kind == "time" else "n_particles", LOOKING_AHEAD)


def compare_filters(
    model: StateSpaceModel,
    data: Data,
    *,
    method: str | Sequence[str] = ("bootstrap",),
    resampling: str | Sequence[str] = ("systematic",),
    n_particles: int | Sequence[int] = (100, 1000, 10_000),
    n_runs: int = 10,
    reference: Estimate | None = None,
    n_jobs: int = 1,
    rng: Seed = None,
) -> FilterStudy:
    """Run each method, with each scheme and count of particles, and measure its error and its time.

    Parameters
    ----------
    method, resampling, n_particles
        As for `particle_filter`, but each may list several. The methods "twisted" and "laplace" may be listed too.
        They look ahead, so they are judged by their log-likelihood and by their states at the last row.
    n_runs : int
        How many times each combination is run.
    reference : Estimate, optional
        By default the Kalman filter's; or, if the model is not linear-Gaussian, that of the first filter with 20
        times the largest count.
    n_jobs : int
        How many workers share out the runs. They slow each other, so keep 1 where the times matter.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.LocalLevel(38)], 123, column="volume", initial={"level": 1120.0})
    >>> study = smc.compare_filters(model, smc.datasets.load("nile"), n_particles=[100, 10_000], rng=0)
    >>> study.verdict, study.table.error.round(1).tolist()
    ('agree', [0.2, 0.0])
    """
    seed = int(np.random.default_rng(rng).integers(2**32)) if not isinstance(rng, int) else rng
    generator = np.random.default_rng(seed)
    n_runs = check_count("n_runs", n_runs)
    methods = _distinct(method)
    schemes = _distinct(resampling)
    counts = sorted(check_count("n_particles", count) for count in _distinct(n_particles))
    grid = list(itertools.product(methods, schemes, counts))
    if not grid:
        raise ValueError("method, resampling and n_particles must each list at least one choice.")
    for name, scheme, count in grid:  # Refuse a bad choice before any run.
        check_choice("method", name, [*METHODS, *LOOKING_AHEAD])
        Options(count, resampling=scheme)
    filters = [name for name in methods if name in METHODS]
    if reference is None:
        reference = _reference(model, data, [*filters, "bootstrap"][0], _REFERENCE_FACTOR * counts[-1], generator)
    title = "Kalman" if reference.method == "Kalman filter" else "the reference run"
    rows = []
    largest = {title: reference}
    for name, scheme, count in grid:
        routine = LOOKING_AHEAD.get(name, particle_filter)
        options = {"resampling": scheme, "n_particles": count} | ({"method": name} if name in filters else {})
        try:
            _warm_up, *runs = run_many(routine, model, data, n_runs + 1, n_jobs, generator, options)
        except ZeroLikelihoodError:
            if count == counts[-1]:
                raise
            rows.append({"seconds": math.nan, "error": math.inf})
            continue
        largest[f"{name} ({scheme})" if len(schemes) > 1 else name] = runs[0]
        rows.append(_measure(runs, reference))
    table = pd.DataFrame(rows, pd.MultiIndex.from_tuples(grid, names=["method", "resampling", "n_particles"]))
    comparison = compare(largest, title)
    reason = f"One run of each filter, with {counts[-1]:,} particles, was judged. {comparison.reason}"
    reason += _best_for_its_time(table.xs(counts[-1], level=2), filters)
    call = f"smc.compare_filters(model, data, method={methods}, resampling={schemes}, n_particles={counts}, "
    return FilterStudy(comparison.verdict, reason, table, largest, comparison, f"{call}n_runs={n_runs}, rng={seed})")


def _best_for_its_time(table: pd.DataFrame, filters: list[str]) -> str:
    """Return sentences that name the best of some combinations, if there is a choice."""
    words = ""
    if len(errors := table.error_at_equal_time.loc[filters]) > 1:
        words += " For its time, {} with {} resampling is the most accurate.".format(*errors.idxmin())
    costs = (table.log_likelihood_std**2 * table.seconds).drop(index="laplace", level=0, errors="ignore").dropna()
    if TWISTED in costs.index and len(costs) > 1:
        words += " For its time, {} with {} resampling has the least noisy log-likelihood.".format(*costs.idxmin())
    return words


def _distinct(choices: object) -> list[Any]:
    """Return one choice, or several, as a list without repeats."""
    return list(dict.fromkeys(np.ravel(np.array(choices, object))))


def _reference(model: StateSpaceModel, data: Data, method: str, n_particles: int, rng: np.random.Generator) -> Estimate:
    seed = int(rng.integers(2**32))
    try:
        return kalman_filter(model, data)
    except NotLinearGaussianError:
        return particle_filter(model, data, method=method, n_particles=n_particles, rng=seed)


def _measure(runs: list[Any], reference: Estimate) -> dict[str, float]:
    """Return the row of a study's table for the runs of one combination."""
    scale = reference.std.where(reference.std > 0)
    error = math.sqrt(np.nanmean([(run._offset_from(reference) / scale) ** 2 for run in runs]))
    seconds = float(np.median([run.provenance.seconds for run in runs]))
    reported = [math.sqrt(np.nanmean((run.mcse / scale) ** 2)) for run in runs if isinstance(run, ParticleEstimate)]
    return {
        "seconds": seconds,
        "error": error,
        "reported_error": float(np.median(reported)) if reported else math.nan,
        "log_likelihood_error": math.sqrt(
            np.mean([(run.log_likelihood - reference.log_likelihood) ** 2 for run in runs])
        ),
        "log_likelihood_std": float(pd.Series([run.log_likelihood - runs[0].log_likelihood for run in runs]).std()),
        "error_at_equal_time": error * math.sqrt(seconds),
        "runs_that_warned": sum(bool(run.provenance.warnings) for run in runs),
    }


def compare_samplers(
    build: Callable[..., StateSpaceModel], prior: Mapping[str, Any], data: Data, **options: Any
) -> Comparison:
    """Compare `pmmh` with `kalman_mcmc` on a linear-Gaussian model.

    Both take the options of chains, and `pmmh` takes the rest. Their warnings are kept for the report; a chain that
    has not converged makes the verdict "inconclusive".
    """
    seeds = np.random.default_rng(options.pop("rng", None)).integers(2**32, size=2).tolist()
    shared = {name: value for name, value in options.items() if name in {*runner.Options.__annotations__, "start"}}
    with collected_warnings(quiet=True):
        exact = kalman_mcmc(build, prior, data, **shared | {"rng": seeds[0]})
        by_particles = pmmh(build, prior, data, **options | {"rng": seeds[1]})
        return compare({"Kalman MCMC": exact, "PMMH": by_particles})
