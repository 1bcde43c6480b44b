"""Which of several models explains the same data best."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from smc.comparison.differences import require_same_data, shortfall
from smc.comparison.findings import Finding
from smc.comparison.sections import Figures, Section
from smc.errors import ModelError, warn
from smc.gaussian.affine_form import NotLinearGaussianError
from smc.gaussian.kalman import kalman_filter
from smc.inference.smc2 import smc2
from smc.plotting import plot
from smc.replication import replicate
from smc.results.estimate import Estimate
from smc.results.fit import Fit
from smc.ssm.model import StateSpaceModel
from smc.typing import Data, Seed


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Finding):
    """Models in order. The `verdict` is "ranked", or "inconclusive" if Monte Carlo error could swap the first two.

    `table` has each one's `score` and its `se`, its `difference` from the best, and its `weight`: its probability, if
    all were equally likely beforehand and one is right.

    Attributes
    ----------
    best : hashable
        The name of the first model.
    criterion : str
        What the score is.
    """

    best: Any
    criterion: str

    def _section(self, truth: pd.DataFrame | None) -> Section:
        figures: Figures = {"Each model beside the best": functools.partial(plot, self)}
        return Section(self.verdict, self.reason, self.results, {f"By {self.criterion}": self.table}, figures)


def rank_models(
    models: Mapping[Any, Any], data: Data | None = None, *, n_particles: int = 10_000, n_jobs: int = 1, rng: Seed = None
) -> Ranking:
    """Rank models by their likelihood, or by their evidence.

    Parameters
    ----------
    models : mapping
        From names to things of one kind. A model, or an estimate, is scored by its log-likelihood: exactly if it is
        linear-Gaussian, and otherwise by ten runs of `n_particles`. A `Fit` is scored by that less its count of
        parameters, which is Akaike's criterion over -2. A pair ``(build, prior)``, or a result of `smc2`, is scored by
        its log-evidence.
    data : optional
        The readings, which are needed unless `models` holds only results.

    Examples
    --------
    >>> def level(drift):
    ...     return smc.models.structural([smc.models.LocalLevel(drift)], 123, column="volume")
    >>> smc.rank_models({"fixed": level(0), "drifting": level(38)}, smc.datasets.load("nile")).best
    'drifting'
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError("rank_models takes a mapping of two or more models, or results, by name.")
    seeds = np.random.default_rng(rng).integers(2**32, size=len(models)).tolist()
    results = {
        name: _run(one, data, n_particles, n_jobs, seed)
        for (name, one), seed in zip(models.items(), seeds, strict=True)
    }
    scores = {name: _score(name, result) for name, result in results.items()}
    criterion = _common_criterion(results, scores)
    names = pd.Index(list(scores), name="model", tupleize_cols=False)
    table = pd.DataFrame([[score.value, score.se] for score in scores.values()], names, ["score", "se"])
    table = table.sort_values("score", ascending=False, kind="stable")
    table = table.assign(difference=table.score - table.score.max(), weight=special.softmax(table.score.to_numpy()))
    verdict, reason = _verdict(table, criterion)
    evidence = [result._evidence for result in results.values()]
    if evidence[0].n_diffuse and len({frozenset(one.covariates) for one in evidence}) > 1:
        caveat = (
            "The models read different covariates. If a diffuse state is the coefficient of one, the order changes "
            "with that column's units: give such states proper starts."
        )
        reason += f" {caveat}"
        warn(caveat)
    return Ranking(verdict, reason, table, results, next(iter(table.index)), criterion)


class _Score(NamedTuple):
    criterion: str
    value: float
    se: float


def _common_criterion(results: dict[Any, Any], scores: dict[Any, _Score]) -> str:
    """Return the criterion that all the scores share, and refuse any that cannot be ranked together."""
    first = next(iter(scores))
    criterion = scores[first].criterion
    for name, score in scores.items():
        if score.criterion != criterion:
            raise ValueError(
                f"{first!r} has a {criterion} and {name!r} a {score.criterion}, which cannot be ranked together."
            )
        require_same_data(name, results[name], first, results[first])
        if results[name]._evidence.n_diffuse != results[first]._evidence.n_diffuse:
            raise ModelError(
                f"{name!r} and {first!r} have different counts of diffuse states, so the order of their likelihoods "
                "would change with the units. Give the states proper starts."
            )
    return criterion


def _verdict(table: pd.DataFrame, criterion: str) -> tuple[str, str]:
    """Return the verdict on a table that is sorted by score, and the reason for it."""
    best, second = table.index[:2]
    lead = -table.difference.iloc[1]
    error = math.hypot(*table.se.iloc[:2])
    margin = f" ± {error:.2g}" if error > 0 else ""
    reason = f"{best} has the highest {criterion}, {lead:.3g}{margin} above that of {second}."
    rivals = ~(-table.difference.iloc[1:] > 3 * np.hypot(table.se.iloc[0], table.se.iloc[1:]))
    if rivals.any():
        return "inconclusive", f"{reason} Its lead over {rivals.idxmax()} is within three Monte Carlo errors."
    if lead < 1:
        reason += " A lead under 1 is weak evidence."
    return "ranked", reason


def _run(given: Any, data: Data | None, n_particles: int, n_jobs: int, seed: int) -> Any:
    """Run a model or a ``(build, prior)`` pair, exactly if it is linear-Gaussian. Return a result as it is."""
    if not isinstance(given, StateSpaceModel | tuple):
        return given
    if data is None:
        raise ValueError("rank_models needs the data, unless it is given results.")
    try:
        if isinstance(given, tuple):
            return smc2(given[0], given[1], data, method="kalman", n_jobs=n_jobs, rng=seed)
        return kalman_filter(given, data)
    except NotLinearGaussianError:
        if isinstance(given, tuple):
            return smc2(given[0], given[1], data, n_jobs=n_jobs, rng=seed)
        return replicate(given, data, n_runs=10, n_particles=n_particles, quantiles=(), n_jobs=n_jobs, rng=seed)


def _score(name: Any, result: Any) -> _Score:
    if isinstance(result, Fit):
        penalised = result.log_likelihood - result.n_parameters
        return _Score("penalised log-likelihood", penalised, result.log_likelihood_se)
    if isinstance(result, Estimate) and result._evidence.readings and not math.isnan(result.log_likelihood):
        error = max(getattr(result, "log_likelihood_se", 0.0), shortfall(result))
        return _Score("log-likelihood", result.log_likelihood, error)
    if getattr(result, "log_evidence", None) is None or result.interrupted:
        raise ValueError(
            f"{name!r} has neither a likelihood nor an evidence for all the rows. For the latter, use smc2."
        )
    return _Score("log-evidence", result.log_evidence, result.log_evidence_se if result.converged else math.inf)
