"""Primitives for weighted particles. The filters and importance sampling share their kernels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from smc.errors import ZeroLikelihoodError
from smc.kernels import quantiles as quantile_kernels
from smc.kernels import weights as kernels

__all__ = ["Moments", "Normalized", "ess", "moments", "normalize", "quantiles"]


class Normalized(NamedTuple):
    """Weights that sum to one, the logarithm of their former sum, and their effective sample size."""

    weights: np.ndarray
    log_total: float
    ess: float


class Moments(NamedTuple):
    """A weighted mean and standard deviation."""

    mean: np.ndarray
    std: np.ndarray


def normalize(log_weights: ArrayLike) -> Normalized:
    """Turn log-weights of any size into weights that sum to one.

    Parameters
    ----------
    log_weights : array of shape (n,)
        ``-inf`` is a weight of zero. NaN and ``+inf`` are errors, and so is ``-inf`` throughout.

    Examples
    --------
    >>> smc.weights.normalize([-1000, -1001, -1002]).weights.round(3)
    array([0.665, 0.245, 0.09 ])
    """
    values = _vector("log_weights", log_weights)
    n = len(values)
    if n_bad := np.count_nonzero(~(values < np.inf)):
        raise ValueError(f"{n_bad} of {n} log-weights are NaN or +inf. Use -inf for a weight of zero.")
    if values.max() == -np.inf:
        raise ZeroLikelihoodError(f"All {n} log-weights are -inf, so no particle has any weight.")
    weights = np.empty(n)
    n_blocks = -(-n // kernels.BLOCK)
    log_total, size = kernels.normalize(values, weights, np.empty((n_blocks, kernels.MOMENTS)), np.empty(n_blocks))
    return Normalized(weights, log_total, size)


def ess(log_weights: ArrayLike) -> float:
    """Return the effective sample size, ``sum(w)**2 / sum(w**2)``, of log-weights of shape (n,)."""
    return normalize(log_weights).ess


def moments(values: ArrayLike, weights: ArrayLike, *, angular: bool = False) -> Moments:
    """Return the weighted mean and standard deviation along the first axis.

    Parameters
    ----------
    values : array of shape (n, ...)
    weights : array of shape (n,)
        Not negative, and of any scale.
    angular : bool
        Take the values as radians: give the mean direction, and the root mean square of the wrapped
        deviations from it.

    Examples
    --------
    >>> np.degrees(smc.weights.moments(np.radians([179, -179]), [1, 1], angular=True)).round(6)
    array([180.,   1.])
    """
    columns, shares, shape = _columns(values, weights)
    spare = np.empty(len(shares))
    mean, std = np.reshape([kernels.moments(shares, column, angular, spare) for column in columns], (-1, 2)).T
    return Moments(mean.reshape(shape)[()], std.reshape(shape)[()])


def quantiles(values: ArrayLike, weights: ArrayLike, q: ArrayLike, *, angular: bool = False) -> np.ndarray:
    """Return, for each level in `q`, the least value whose cumulative weight reaches it. It takes O(n) time.

    The result has the shape of `q`, then that of one value. Angles are ranked by their deviation from the mean
    direction, so that a band stays in order where it crosses pi. See `moments` for the other parameters.

    Examples
    --------
    >>> smc.weights.quantiles([3, 1, 2], [0.5, 0.1, 0.4], [0.05, 0.3, 0.9])
    array([1., 2., 3.])
    """
    columns, shares, shape = _columns(values, weights)
    levels = check_levels(q)
    out = np.empty((len(columns), len(levels)))
    deviations = np.empty(len(shares))
    work = np.empty(quantile_kernels.workspace_size(len(shares)))
    for column, result in zip(columns, out, strict=True):
        mean, std = kernels.moments(shares, column, angular, deviations)
        origin = mean if angular else 0.0
        quantile_kernels.quantiles(shares, deviations if angular else column, mean - origin, std, levels, result, work)
        result += origin
    return out.T.reshape(np.shape(q) + shape)[()]


def collapse_threshold(n: int) -> float:
    """Return the ESS under which `n` weights have collapsed: ten, or less for a sample that is small by choice."""
    return min(10.0, n**0.5 / 3)


def check_levels(q: ArrayLike) -> np.ndarray:
    """Check quantile levels, and return them as a new flat array."""
    levels = np.array(q, dtype=float).ravel()
    if not np.all((levels >= 0) & (levels <= 1)):
        raise ValueError(f"Quantile levels must lie from 0 to 1 (0.95, not 95), got {q!r}.")
    return levels


def check_weights(weights: ArrayLike) -> np.ndarray:
    """Check plain weights, and return them as a new array that sums to one."""
    values = _vector("weights", weights)
    if n_bad := np.count_nonzero(~((values >= 0) & (values < np.inf))):
        raise ValueError(
            f"{n_bad} of {len(values)} weights are negative, NaN or infinite. "
            "If they are log-weights, pass them through smc.weights.normalize first."
        )
    if values.max() == 0:
        raise ZeroLikelihoodError(f"All {len(values)} weights are zero; at least one must be positive.")
    relative = values / values.max()
    return relative / relative.sum()


def _vector(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, dtype=float, order="C")
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} must have shape (n,) with n at least 1, got shape {array.shape}.")
    return array


def _columns(values: ArrayLike, weights: ArrayLike) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Return the values that carry weight, with shape (columns, particles); their weights; and one value's shape."""
    array = np.asarray(values, dtype=float)
    shares = check_weights(weights)
    if array.shape[:1] != shares.shape:
        raise ValueError(f"values of shape {array.shape} do not match weights of shape {shares.shape}.")
    columns = np.ascontiguousarray(array.reshape(len(shares), -1)[shares > 0].T)
    if n_bad := np.count_nonzero(~np.isfinite(columns).all(axis=0)):
        raise ValueError(f"{n_bad} of {len(shares)} values are NaN or infinite, and have positive weight.")
    return columns, shares[shares > 0], array.shape[1:]
