"""Comparisons that make their own runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smc.comparison.findings import Finding
from smc.comparison.verdicts import Comparison, compare
from smc.errors import ZeroLikelihoodError, check_count, collected_warnings
from smc.gaussian.affine_form import NotLinearGaussianError
from smc.gaussian.kalman import kalman_filter
from smc.inference.kalman_mcmc import kalman_mcmc
from smc.inference.pmmh import pmmh
from smc.mcmc import runner
from smc.particle.filtering import particle_filter
from smc.particle.running import Options
from smc.plotting import diagnostics
from smc.replication import run_many
from smc.results.estimate import Estimate
from smc.ssm.model import StateSpaceModel

_LARGER = 20  # than the largest run, is the reference of a nonlinear model


@dataclass(frozen=True, eq=False, repr=False)
class FilterStudy(Finding):
    """Filters beside a reference. The `verdict` is that of `comparison`, which holds one largest run of each filter.

    `table` is indexed by method, resampling and n_particles. It has the median `seconds` of a run; the `error` of
    the means, as RMS in reference deviations, beside the `reported_error` of single runs; the RMS
    `log_likelihood_error`; and the `error_at_equal_time`, if each were averaged over the runs that fit in one second.
    """

    comparison: Comparison
    _call: str

    def _plot(self, ax: Any, kind: str | None, names: Any, truth: Any) -> Any:
        if kind not in (None, "error", "time"):
            return self.comparison._plot(ax, kind, names, truth)
        return diagnostics.errors(self._table, ax, "seconds" if kind == "time" else "n_particles")


def compare_filters(
    model: StateSpaceModel,
    data: Any,
    *,
    method: str | Sequence[str] = ("bootstrap",),
    resampling: str | Sequence[str] = ("systematic",),
    n_particles: int | Sequence[int] = (100, 1000, 10_000),
    n_runs: int = 10,
    reference: Estimate | None = None,
    n_jobs: int = 1,
    rng: Any = None,
) -> FilterStudy:
    """Run each method, with each scheme and count of particles, and measure its error and its time.

    Parameters
    ----------
    method, resampling, n_particles
        As for `particle_filter`, but each may list several.
    n_runs : int
        For each combination.
    reference : Estimate, optional
        By default the Kalman filter's; or, if the model is not linear-Gaussian, that of the first method with 20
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
    generator, n_runs = np.random.default_rng(seed), check_count("n_runs", n_runs)
    listed = [list(dict.fromkeys(np.ravel(np.array(one, object)))) for one in (method, resampling, n_particles)]
    listed[2] = sorted(check_count("n_particles", n) for n in listed[2])
    if not (grid := list(itertools.product(*listed))):
        raise ValueError("method, resampling and n_particles must each list at least one choice.")
    for name, scheme, n in grid:
        Options(n, name, scheme)
    if reference is None:
        reference = _reference(model, data, listed[0][0], _LARGER * listed[2][-1], generator)
    title = "Kalman" if reference.method == "Kalman filter" else "the reference run"
    rows, largest = [], {title: reference}
    for name, scheme, n in grid:
        options = {"method": name, "resampling": scheme, "n_particles": n}
        try:
            _warm_up, *runs = run_many(particle_filter, model, data, n_runs + 1, n_jobs, generator, options)
        except ZeroLikelihoodError:
            if n == listed[2][-1]:
                raise
            rows.append({"seconds": math.nan, "error": math.inf})
            continue
        largest[f"{name} ({scheme})" if len(listed[1]) > 1 else name] = runs[0]
        rows.append(_measure(runs, reference))
    table = pd.DataFrame(rows, pd.MultiIndex.from_tuples(grid, names=["method", "resampling", "n_particles"]))
    comparison, best = compare(largest, title), table.xs(listed[2][-1], level=2).error_at_equal_time.idxmin()
    reason = f"One run of each filter, with {listed[2][-1]:,} particles, was judged. {comparison.reason}"
    reason += f" For its time, {best[0]} with {best[1]} resampling is the most accurate." * (len(largest) > 2)
    call = f"smc.compare_filters(model, data, method={listed[0]}, resampling={listed[1]}, n_particles={listed[2]}, "
    return FilterStudy(comparison.verdict, reason, table, largest, comparison, f"{call}n_runs={n_runs}, rng={seed})")


def _reference(model: StateSpaceModel, data: Any, method: str, n: int, rng: np.random.Generator) -> Estimate:
    seed = int(rng.integers(2**32))
    try:
        return kalman_filter(model, data)
    except NotLinearGaussianError:
        return particle_filter(model, data, method=method, n_particles=n, rng=seed)


def _measure(runs: list[Any], reference: Estimate) -> dict[str, float]:
    scale = reference.std.where(reference.std > 0)
    error = math.sqrt(np.nanmean([(run._offset_from(reference) / scale) ** 2 for run in runs]))
    seconds = float(np.median([run.provenance.seconds for run in runs]))
    return {
        "seconds": seconds,
        "error": error,
        "reported_error": float(np.median([math.sqrt(np.nanmean((run.mcse / scale) ** 2)) for run in runs])),
        "log_likelihood_error": math.sqrt(
            np.mean([(run.log_likelihood - reference.log_likelihood) ** 2 for run in runs])
        ),
        "error_at_equal_time": error * math.sqrt(seconds),
        "runs_that_warned": sum(bool(run.provenance.warnings) for run in runs),
    }


def compare_samplers(
    build: Callable[..., StateSpaceModel], prior: Mapping[str, Any], data: Any, **options: Any
) -> Comparison:
    """`pmmh` beside `kalman_mcmc`, on a linear-Gaussian model. Both take the options of chains, and `pmmh` the rest.

    Their warnings are kept for the report; a chain that has not converged makes the verdict "inconclusive".
    """
    seeds = np.random.default_rng(options.pop("rng", None)).integers(2**32, size=2).tolist()
    shared = {name: value for name, value in options.items() if name in {*runner.Options.__annotations__, "start"}}
    with collected_warnings(quiet=True):
        exact = kalman_mcmc(build, prior, data, **shared | {"rng": seeds[0]})
        return compare({"Kalman MCMC": exact, "PMMH": pmmh(build, prior, data, **options | {"rng": seeds[1]})})
