"""The differences between a result and a reference, with their Monte Carlo errors."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.errors import DataError
from smc.results.estimate import EnsembleEstimate, Estimate, GaussianEstimate, ParticleEstimate, ReplicatedEstimate
from smc.results.posterior import Posterior

# A difference over an estimated error follows Student's t distribution. These are its degrees of freedom.
ONE_RUN_DEGREES = 20
_CHAIN_DEGREES = 50
EXACT_DEGREES = 1e6
_ERROR_WINDOW = 4  # The least ESS of this many rows sets a floor under a mean's error.
_DEGREES_WINDOW = 12  # The least ESS of this many rows sets the degrees of freedom.
_ROUNDING = 1e-7  # Two exact methods differ by less than this many standard deviations.
LIKELIHOOD, EVIDENCE = "log-likelihood", "log-evidence"


class Differences(NamedTuple):
    """The quantities on which a result is tested against a reference.

    Attributes
    ----------
    table : DataFrame
        Each quantity's `difference`, Monte Carlo `error`, `scale` and `degrees` of freedom. The scale is the
        reference's standard deviation, or NaN for what is no part of the overall size, such as the log-likelihood.
    doubt : str or None
        Why the tests cannot be trusted, if they cannot.
    """

    table: pd.DataFrame
    doubt: str | None = None


def require_comparable(results: dict[Any, Any], reference: Any) -> None:
    """Refuse results that do not estimate the same things from the same data. Their models may differ."""
    first = results[reference]
    for name, other in results.items():
        if not any(isinstance(other, kind) and isinstance(first, kind) for kind in (Estimate, Posterior)):
            kinds = f"{name!r} is a {type(other).__name__}, and {reference!r} a {type(first).__name__}"
            raise ValueError(f"compare takes estimates, or else posteriors; but {kinds}.")
        require_same_data(name, other, reference, first)
        labels, other_labels = (
            list(one._labels if isinstance(one, Estimate) else one._draws) for one in (first, other)
        )
        if set(labels) != set(other_labels):
            raise ValueError(f"{name!r} estimates {other_labels}, but {reference!r} estimates {labels}.")
        if isinstance(other, Estimate) and _is_smoother(other) != _is_smoother(first):
            raise ValueError(
                f"Of {name!r} and {reference!r}, one is a filter and the other a smoother, so they estimate different "
                "things. Compare like with like, or draw both with smc.plot."
            )


def require_same_data(name: Hashable, result: object, reference_name: Hashable, reference: object) -> None:
    evidence = getattr(result, "_evidence", None)
    reference_evidence = getattr(reference, "_evidence", None)
    if evidence is None or reference_evidence is None:
        return
    if change := evidence.difference(reference_evidence):
        raise DataError(f"{name!r} and {reference_name!r} come from different data: {change}.")


def _is_smoother(estimate: Estimate) -> bool:
    return "smoother" in estimate.method or estimate.method.startswith("Paths")


def of_estimates(estimate: Estimate, reference: Estimate) -> Differences:
    """Return the differences in each row's means and standard deviations, and in the log-likelihood (at row -1)."""
    scale = reference.std
    difference = estimate._offset_from(reference)
    variances = [_variance(one, scale.columns, scale.to_numpy()) for one in (estimate, reference)]
    rounding = _ROUNDING * scale + 1e-12 * reference.mean.abs()
    error = np.sqrt(sum(variances) + rounding**2)
    columns = {"difference": difference, "error": error, "scale": scale}
    names = pd.MultiIndex.from_product([range(len(difference)), difference.columns])
    table = pd.DataFrame({key: frame.to_numpy().ravel() for key, frame in columns.items()}, names)
    table = table[np.isfinite(table.difference + table.scale)]  # Leave out diffuse states that are still unknown.
    table = pd.concat([table, _of_stds(estimate, reference, error)])
    row_degrees = np.minimum(_row_degrees(estimate), _row_degrees(reference))
    table["degrees"] = row_degrees[table.index.get_level_values(0)]
    if not math.isnan(estimate.log_likelihood - reference.log_likelihood):
        degrees = min(_degrees(estimate), _degrees(reference))
        table.loc[(-1, LIKELIHOOD), :] = *_of_log_likelihoods(estimate, reference), math.nan, degrees
    return Differences(table)


def _of_log_likelihoods(estimate: Estimate, reference: Estimate) -> tuple[float, float]:
    """Return the difference of the log-likelihoods, corrected for bias, and its Monte Carlo error."""
    variance, reference_variance = (
        math.inf if shortfall(one) else getattr(one, "log_likelihood_se", 0.0) ** 2 for one in (estimate, reference)
    )
    # The likelihood is unbiased, so its log falls short by half its variance.
    bias = (variance - reference_variance) / 2 if math.isfinite(variance + reference_variance) else 0.0
    rounding = _ROUNDING * (1 + abs(reference.log_likelihood) / 100)
    error = math.sqrt(variance + reference_variance + rounding**2)
    return estimate.log_likelihood - reference.log_likelihood + bias, error


def _of_stds(estimate: Estimate, reference: Estimate, error: pd.DataFrame) -> pd.DataFrame | None:
    """Return the differences in the standard deviations, or None unless the distribution should be normal.

    Only then is the `error` of a mean a bound on that of a standard deviation.
    """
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
    """Return how far a pooled log-likelihood may fall short, if its runs scatter too widely to give its error.

    The mean of the likelihoods then rests on rare runs that none of these is like.
    """
    if not isinstance(estimate, ReplicatedEstimate):
        return 0.0
    variance = float(np.var([run.log_likelihood for run in estimate.runs], ddof=1))
    return variance / 2 if variance > 1 + math.log(len(estimate.runs)) else 0.0


def _variance(estimate: Estimate, labels: pd.Index, scale: np.ndarray) -> np.ndarray | float:
    """Return the Monte Carlo variance of each mean: zero for an exact method, and NaN if it is unknown."""
    if isinstance(estimate, EnsembleEstimate):
        return np.nan
    if not isinstance(estimate, ParticleEstimate):
        return np.nan if estimate._paths is not None and estimate.cov is None else 0.0
    # Particles that have missed a tail, or a rare value, look surer than they are. So no error is taken to be under
    # that of as many independent draws from the reference as were lately effective.
    least_ess = pd.Series(estimate._ess).rolling(_ERROR_WINDOW, min_periods=1).min().to_numpy()
    floor = scale * ~np.isin(labels, estimate.linear_states) / np.sqrt(least_ess)[:, None]
    return np.maximum(estimate.mcse[labels].to_numpy(), floor) ** 2


def _degrees(estimate: Estimate) -> float:
    if isinstance(estimate, ReplicatedEstimate):
        return len(estimate.runs) - 1
    return ONE_RUN_DEGREES if isinstance(estimate, ParticleEstimate) else EXACT_DEGREES


def _row_degrees(estimate: Estimate) -> np.ndarray:
    """Return the degrees of freedom at each row.

    For a while after the ESS was low, a run may have lost a tail, and its errors are heavy-tailed.
    The rule was chosen by simulation, as one that keeps correct trackers from disagreeing and wrong ones from agreeing.
    """
    if not isinstance(estimate, ParticleEstimate) or isinstance(estimate, ReplicatedEstimate):
        return np.full(len(estimate._mean), _degrees(estimate))
    least_ess = pd.Series(estimate._ess).rolling(_DEGREES_WINDOW, min_periods=1).min().to_numpy()
    return np.clip(np.sqrt(least_ess) / 2, 3, ONE_RUN_DEGREES)


def of_posteriors(posterior: Posterior, reference: Posterior) -> Differences:
    """Return the differences in each parameter's mean and standard deviation, and in the log-evidence."""
    labels = list(reference._draws)
    reference_moments, reference_errors = _moments(reference, labels)
    moments, errors = _moments(posterior, labels)
    rows: dict[tuple[Any, Any], tuple[float, ...]] = {}
    for i, moment in enumerate(["mean", "deviation"]):
        for j, label in enumerate(labels):
            error = math.hypot(errors[i, j], reference_errors[i, j])
            rows[moment, label] = (
                moments[i, j] - reference_moments[i, j],
                error,
                reference_moments[1, j],
                _CHAIN_DEGREES,
            )
    both: Any = posterior, reference
    if all(getattr(one, "log_evidence", None) is not None for one in both):
        degrees = min(len(one._statistics) for one in both) - 1
        error = math.hypot(*(one.log_evidence_se for one in both))
        rows[-1, EVIDENCE] = both[0].log_evidence - both[1].log_evidence, error, math.nan, max(degrees, 1)
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows), ["difference", "error", "scale", "degrees"])
    for subject, one in (("It", posterior), ("The reference", reference)):
        if not one.converged:
            return Differences(table, f"{subject} has not converged, as {one.problem}")
        if one.interrupted and getattr(one, "history", None) is not None:
            return Differences(table, f"{subject} was interrupted before the last row")
    return Differences(table)


def _moments(posterior: Posterior, labels: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations, with shape (2, parameters), and their Monte Carlo errors."""
    summary = posterior.summary().loc[labels]
    squares = posterior.expectation(lambda draws: (draws[labels] - summary["mean"]) ** 2)
    with np.errstate(all="ignore"):
        return summary[["mean", "std"]].to_numpy().T, np.array([summary.mcse, squares.se / (2 * summary["std"])])
