"""Which of several models explains the same data best."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smc.comparison.differences import require_same_data, shortfall
from smc.comparison.findings import Finding
from smc.errors import ModelError, warn
from smc.gaussian.affine_form import NotLinearGaussianError
from smc.gaussian.kalman import kalman_filter
from smc.inference.smc2 import smc2
from smc.replication import replicate
from smc.results.estimate import Estimate
from smc.results.parameters import Fit
from smc.ssm.model import StateSpaceModel


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Finding):
    """Models in order. The `verdict` is "ranked", or "inconclusive" if Monte Carlo error could swap the first two.

    `table` has each one's `score` and its `se`, its `difference` from the best, and its `weight`: its probability, if
    all were equally likely beforehand and one is right.

    Attributes
    ----------
    best : the name of the first
    criterion : str
        What the score is.
    """

    best: Any
    criterion: str


def rank_models(
    models: Mapping[Any, Any], data: Any = None, *, n_particles: int = 10_000, n_jobs: int = 1, rng: Any = None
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
        Needed unless all are results.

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
    scored = {name: _score(name, result) for name, result in results.items()}
    first, (criterion, *_) = next(iter(scored.items()))
    for name, (own, *_) in scored.items():
        if own != criterion:
            raise ValueError(f"{first!r} has a {criterion} and {name!r} a {own}, which cannot be ranked together.")
        require_same_data(name, results[name], first, results[first])
        if len({results[one]._evidence.n_diffuse for one in (name, first)}) > 1:
            raise ModelError(
                f"{name!r} and {first!r} have different counts of diffuse states, so the order of their likelihoods "
                "would change with the units. Give the states proper starts."
            )
    names = pd.Index(list(scored), name="model", tupleize_cols=False)
    table = pd.DataFrame([values for _, *values in scored.values()], names, ["score", "se"])
    table = table.sort_values("score", ascending=False, kind="stable")
    table = table.assign(difference=table.score - table.score.max(), weight=special.softmax(table.score.to_numpy()))
    (best, second), lead, error = table.index[:2], -table.difference.iloc[1], math.hypot(*table.se.iloc[:2])
    rivals = ~(-table.difference.iloc[1:] > 3 * np.hypot(table.se.iloc[0], table.se.iloc[1:]))
    reason = f"{best} has the highest {criterion}, {lead:.3g}{f' ± {error:.2g}' * (error > 0)} above that of {second}."
    if rivals.any():
        reason += f" Its lead over {rivals.idxmax()} is within three Monte Carlo errors."
    elif lead < 1:
        reason += " A lead under 1 is weak evidence."
    evidence = [result._evidence for result in results.values()]
    if evidence[0].n_diffuse and len({frozenset(one.covariates) for one in evidence}) > 1:
        caveat = (
            "The models read different covariates. If a diffuse state is the coefficient of one, the order changes "
            "with that column's units: give such states proper starts."
        )
        reason += f" {caveat}"
        warn(caveat)
    return Ranking("inconclusive" if rivals.any() else "ranked", reason, table, results, best, criterion)


def _run(given: Any, data: Any, n_particles: int, n_jobs: int, seed: int) -> Any:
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


def _score(name: Any, result: Any) -> tuple[str, float, float]:
    if isinstance(result, Fit):
        return "penalised log-likelihood", result.log_likelihood - len(result.parameters), result.log_likelihood_se
    if isinstance(result, Estimate) and result._evidence.readings and not math.isnan(result.log_likelihood):
        error = max(getattr(result, "log_likelihood_se", 0.0), shortfall(result))
        return "log-likelihood", result.log_likelihood, error
    if getattr(result, "log_evidence", None) is None or result.interrupted:
        raise ValueError(
            f"{name!r} has neither a likelihood nor an evidence for all the rows. For the latter, use smc2."
        )
    return "log-evidence", result.log_evidence, result.log_evidence_se if result.converged else math.inf
