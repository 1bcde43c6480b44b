"""How far draws can be trusted.

Chains have shape (chains, draws). The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner
(2021), Rank-normalization, folding, and localization, and the values equal ArviZ's.
"""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

__all__ = ["autocorrelation", "ess_bulk", "ess_tail", "mcse", "pareto_k", "r_hat"]


def r_hat(chains: ArrayLike) -> float:
    """Return the rank-normalised split R-hat. It is near 1 if the chains agree, and NaN if the draws are all equal."""
    halves = _split(chains)
    folded = np.abs(halves - np.median(halves)) if halves.size else halves
    return float(np.fmax(_r_hat(_normal_scores(halves)), _r_hat(_normal_scores(folded))))


def ess_bulk(chains: ArrayLike) -> float:
    """Return the effective sample size for the centre of the distribution."""
    return _ess(_normal_scores(_split(chains)))


def ess_tail(chains: ArrayLike) -> float:
    """Return the lesser of the effective sample sizes for the 5% and 95% quantiles."""
    draws = _chains(chains)
    return min(_ess(_split(draws <= np.quantile(draws, q))) for q in (0.05, 0.95))


def mcse(chains: ArrayLike) -> float:
    """Return the Monte Carlo standard error of the mean."""
    size = _ess(_split(chains))
    return math.nan if math.isnan(size) else float(np.std(_chains(chains), ddof=1) / math.sqrt(size))


def autocorrelation(draws: ArrayLike) -> np.ndarray:
    """Return the autocorrelation at every lag, along the last axis."""
    covariances = _autocovariance(np.asarray(draws, dtype=float))
    with np.errstate(invalid="ignore"):
        return covariances / covariances[..., :1]


def pareto_k(log_weights: ArrayLike) -> float:
    """Return the shape of a generalised Pareto distribution fitted to the largest importance weights.

    Above 0.5 the weights' variance is infinite, and above 0.7 estimates are unreliable at any practical sample
    size. It is NaN if the tail has too few distinct weights to tell.

    References
    ----------
    Vehtari, Simpson, Gelman, Yao and Gabry (2024), Pareto smoothed importance sampling; the fit is that of Zhang
    and Stephens (2009).
    """
    values = np.sort(np.asarray(log_weights, dtype=float))
    tail_size = math.ceil(min(len(values) / 5, 3 * math.sqrt(len(values))))
    top = np.maximum(values[-tail_size - 1 :] - values[-1], math.log(np.finfo(float).tiny))
    excess = np.exp(top[top > top[0]]) - np.exp(top[0])
    n = len(excess)
    if np.count_nonzero(np.diff(top) > 1e-12) < max(5, tail_size / 2):
        return math.nan
    m = 30 + math.isqrt(n)
    grid = 1 / excess[-1] + (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (3 * excess[int(n / 4 + 0.5) - 1])
    shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
    best = special.softmax(n * (np.log(-grid / shapes) - shapes - 1)) @ grid
    return float((n * np.log1p(-best * excess).mean() + 5) / (n + 10))  # with ten prior draws at 0.5


def _chains(chains: ArrayLike) -> np.ndarray:
    draws = np.atleast_2d(np.asarray(chains, dtype=float))
    if draws.ndim != 2 or not draws.size or not np.isfinite(draws).all():
        raise ValueError(f"Chains must be finite numbers of shape (chains, draws), got shape {draws.shape}.")
    return draws


def _split(chains: ArrayLike) -> np.ndarray:
    """Return the first and second halves of each chain as chains of their own."""
    draws = _chains(chains)
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, draws.shape[1] - half :]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    ranks = pd.Series(draws.ravel()).rank().to_numpy().reshape(draws.shape)
    return special.ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))


def _r_hat(draws: np.ndarray) -> float:
    n = draws.shape[1]
    if n < 2 or np.ptp(draws) == 0:
        return math.nan
    within = draws.var(axis=1, ddof=1).mean()
    return math.sqrt((n - 1) / n + draws.mean(axis=1).var(ddof=1) / within) if within else math.inf


def _autocovariance(draws: np.ndarray) -> np.ndarray:
    n = draws.shape[-1]
    size = 1 << (2 * n - 1).bit_length()
    spectrum = np.fft.rfft(draws - draws.mean(axis=-1, keepdims=True), size)
    return np.fft.irfft(np.abs(spectrum) ** 2, size)[..., :n] / n


def _ess(draws: np.ndarray) -> float:
    """Return the ESS by Geyer's initial monotone sequence: sums of pairs of lags, up to the first not positive."""
    n = draws.shape[1]
    if n < 2:
        return math.nan
    if np.ptp(draws) == 0:
        return float(draws.size)
    covariances = _autocovariance(draws).mean(axis=0)
    pooled = covariances[0] + draws.mean(axis=1).var(ddof=1)
    rho = np.append(1.0, 1 - (covariances[0] * n / (n - 1) - covariances[1:]) / pooled)
    pairs = rho[: 2 * max((n - 1) // 2, 1)].reshape(-1, 2).sum(axis=1)
    stop = int(np.argmax(np.append(pairs[:-1] <= 0, True)))
    last = rho[2 * stop] if pairs[stop] >= 0 else max(rho[2 * stop], 0.0)
    autocorrelation_time = 2 * np.minimum.accumulate(pairs[:stop]).sum() - 1 + last
    return float(draws.size / max(autocorrelation_time, 1 / math.log10(draws.size)))
