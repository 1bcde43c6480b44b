"""Sets one result beside a reference: each quantity's difference, its Monte Carlo error, and the reference's spread."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError
from smc.results.estimate import Estimate, GaussianEstimate, ParticleEstimate, ReplicatedEstimate
from smc.results.posterior import Posterior

# An error that was itself estimated makes a ratio follow Student's law. These are its degrees of freedom.
ONE_RUN, _CHAINS = 20, 50
_LATELY, _AFTERMATH = 4, 12  # rows
_ROUNDING = 1e-7  # of a deviation; two exact methods differ by less
LIKELIHOOD, EVIDENCE = "log-likelihood", "log-evidence"


class Differences(NamedTuple):
    """A row of `table` for each quantity: its `difference`, `error`, `scale` and `degrees`.

    The scale is NaN for what is tested but is no part of the overall size, such as the log-likelihood. `doubt` says
    why no test may be trusted, if none may.
    """

    table: pd.DataFrame
    doubt: str | None = None


def require_comparable(results: dict[Any, Any], reference: Any) -> None:
    """Whether they are about the same data, is all that is asked: the models may differ."""
    first = results[reference]
    for name, other in results.items():
        if not any(isinstance(other, kind) and isinstance(first, kind) for kind in (Estimate, Posterior)):
            kinds = f"{name!r} is a {type(other).__name__}, and {reference!r} a {type(first).__name__}"
            raise ValueError(f"compare takes estimates, or else posteriors; but {kinds}.")
        require_same_data(name, other, reference, first)
        labels, own = (list(one._labels if isinstance(one, Estimate) else one._draws) for one in (first, other))
        if set(labels) != set(own):
            raise ValueError(f"{name!r} estimates {own}, but {reference!r} estimates {labels}.")
        if isinstance(other, Estimate) and _looks_ahead(other) != _looks_ahead(first):
            raise ValueError(
                f"Of {name!r} and {reference!r}, one is a filter and the other a smoother, so they estimate different "
                "things. Compare like with like, or draw both with smc.plot."
            )


def require_same_data(name: Any, result: Any, reference: Any, first: Any) -> None:
    evidence = [getattr(one, "_evidence", None) for one in (result, first)]
    if evidence[0] is not None and evidence[1] is not None and (change := evidence[0].difference(evidence[1])):
        raise DataError(f"{name!r} and {reference!r} come from different data: {change}.")


def _looks_ahead(estimate: Estimate) -> bool:
    return "smoother" in estimate.method or estimate.method.startswith("Paths")


def of_estimates(estimate: Estimate, reference: Estimate) -> Differences:
    scale, gap = reference.std, estimate._offset_from(reference)
    variances = [_variance(one, scale.columns, scale.to_numpy()) for one in (estimate, reference)]
    rounding = _ROUNDING * scale + 1e-12 * reference.mean.abs()
    columns = {"difference": gap, "error": np.sqrt(sum(variances) + rounding**2), "scale": scale}
    names = pd.MultiIndex.from_product([range(len(gap)), gap.columns])
    table = pd.DataFrame({key: frame.to_numpy().ravel() for key, frame in columns.items()}, names)
    table = table[np.isfinite(table.difference + table.scale)]  # not where a diffuse state is still unknown
    table = pd.concat([table, _of_deviations(estimate, reference, columns["error"])])
    degrees = min(map(_degrees, (estimate, reference)))
    by_row = np.minimum(_row_degrees(estimate), _row_degrees(reference))
    table["degrees"] = by_row[table.index.get_level_values(0)]
    mine, theirs = (
        math.inf if shortfall(one) else getattr(one, "log_likelihood_se", 0.0) ** 2 for one in (estimate, reference)
    )
    if not math.isnan(total := estimate.log_likelihood - reference.log_likelihood):
        # The likelihood is unbiased, so its log falls short by half its variance.
        bias = (mine - theirs) / 2 if math.isfinite(mine + theirs) else 0.0
        error = math.sqrt(mine + theirs + (_ROUNDING * (1 + abs(reference.log_likelihood) / 100)) ** 2)
        table.loc[(-1, LIKELIHOOD), :] = total + bias, error, math.nan, degrees
    return Differences(table)


def _of_deviations(estimate: Estimate, reference: Estimate, error: Any) -> pd.DataFrame | None:
    """Where the law should be normal, a deviation has less Monte Carlo error than a mean. Elsewhere it has no bound."""
    normal = [one.method for one in (estimate, reference) if isinstance(one, GaussianEstimate)]
    if len(normal) < 2 and not any(method.startswith("Kalman") for method in normal):
        return None
    labels = [label for label in reference._labels if len(normal) == 2 or label not in reference.angles]
    scale, mean = reference.std[labels], reference.mean[labels]
    # The root of a variance that has cancelled to nothing keeps half the digits of the state's own size.
    rounding = 10 * _ROUNDING * (scale[np.isfinite(scale)].max() + mean.max() - mean.min())
    columns = {"difference": estimate.std[labels] - scale.to_numpy(), "error": error[labels] + rounding}
    names = pd.MultiIndex.from_product([range(len(scale)), [f"deviation of {label!r}" for label in labels]])
    table = pd.DataFrame({key: frame.to_numpy().ravel() for key, frame in columns.items()}, names)
    return table[np.isfinite(table.difference)]


def shortfall(estimate: Estimate) -> float:
    """How far a pooled log-likelihood may fall short, if its runs scatter too widely for their spread to tell.

    The mean of the likelihoods then rests on rare runs that none of these is like.
    """
    if not isinstance(estimate, ReplicatedEstimate):
        return 0.0
    variance = float(np.var([run.log_likelihood for run in estimate.runs], ddof=1))
    return variance / 2 if variance > 1 + math.log(len(estimate.runs)) else 0.0


def _variance(estimate: Estimate, labels: Any, scale: np.ndarray) -> Any:
    if not isinstance(estimate, ParticleEstimate):
        return np.nan if estimate._paths is not None and estimate.cov is None else 0.0
    # Particles that have missed a tail, or a rare value, look surer than they are. So no error is taken to be under
    # that of as many independent draws from the reference as were lately effective.
    effective = pd.Series(estimate._ess).rolling(_LATELY, min_periods=1).min().to_numpy()
    least = scale * ~np.isin(labels, estimate.linear_states) / np.sqrt(effective)[:, None]
    return np.maximum(estimate.mcse[labels].to_numpy(), least) ** 2


def _degrees(estimate: Estimate) -> float:
    if isinstance(estimate, ReplicatedEstimate):
        return len(estimate.runs) - 1
    return ONE_RUN if isinstance(estimate, ParticleEstimate) else 1e6


def _row_degrees(estimate: Estimate) -> np.ndarray:
    """For a while after few particles were effective, a run may have lost a tail, and its errors are heavy-tailed.

    The rule was chosen by simulation, as one that keeps correct trackers from disagreeing and wrong ones from agreeing.
    """
    if not isinstance(estimate, ParticleEstimate) or isinstance(estimate, ReplicatedEstimate):
        return np.full(len(estimate._mean), _degrees(estimate))
    effective = pd.Series(estimate._ess).rolling(_AFTERMATH, min_periods=1).min().to_numpy()
    return np.clip(np.sqrt(effective) / 2, 3, ONE_RUN)


def of_posteriors(posterior: Posterior, reference: Posterior) -> Differences:
    labels, rows = list(reference._draws), {}
    (mean, error), (own_mean, own_error) = (_moments(one, labels) for one in (reference, posterior))
    for k, moment in enumerate(["mean", "deviation"]):
        for j, label in enumerate(labels):
            rows[moment, label] = (
                own_mean[k, j] - mean[k, j],
                math.hypot(own_error[k, j], error[k, j]),
                mean[1, j],
                _CHAINS,
            )
    both: Any = posterior, reference
    if all(getattr(one, "log_evidence", None) is not None for one in both):
        degrees = min(len(one._statistics) for one in both) - 1
        gap, errors = both[0].log_evidence - both[1].log_evidence, (one.log_evidence_se for one in both)
        rows[-1, EVIDENCE] = gap, math.hypot(*errors), math.nan, max(degrees, 1)  # type: ignore[index]
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows), ["difference", "error", "scale", "degrees"])
    for who, one in (("It", posterior), ("The reference", reference)):
        if not one.converged:
            return Differences(table, f"{who} has not converged, as {one.problem}")
        if one.interrupted and getattr(one, "history", None) is not None:
            return Differences(table, f"{who} was interrupted before the last row")
    return Differences(table)


def _moments(posterior: Posterior, labels: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of means and of deviations; and their Monte Carlo errors."""
    summary = posterior.summary().loc[labels]
    squares = posterior.expectation(lambda draws: (draws[labels] - summary["mean"]) ** 2)
    with np.errstate(all="ignore"):
        return summary[["mean", "std"]].to_numpy().T, np.array([summary.mcse, squares.se / (2 * summary["std"])])
