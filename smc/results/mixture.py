"""An estimate that is a mixture of Gaussians, with one for each mode."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from smc.angles import wrap
from smc.results.estimate import Estimate, check_level, evenly_spread

_HALVINGS = 50


def mixture_moments(
    weights: np.ndarray, means: np.ndarray, factors: np.ndarray, is_angle: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's mean and standard deviation, and the modes' means with their angles on that mean's turn.

    The modes are added in order, so that a row's bits depend neither on the other rows nor on impossible modes.
    """

    def average(values: np.ndarray) -> np.ndarray:
        return np.cumsum(weights[..., None] * values, axis=1)[:, -1]

    likeliest = means[np.arange(len(means)), weights.argmax(axis=1)][:, None]
    offsets = np.where(is_angle, wrap(means - likeliest), means - likeliest)
    shift = average(offsets)
    mean = likeliest[:, 0] + shift
    mean = np.where(is_angle, wrap(mean), mean)
    offsets -= shift[:, None]
    std = np.sqrt(average(offsets**2 + np.sum(factors**2, axis=2)))
    return mean, std, np.where(is_angle, mean[:, None] + offsets, means)


def mixture_cov(weights: np.ndarray, offsets: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return each row's covariance, given how far each mode's mean lies from the mixture's."""
    columns = np.concatenate([factors, offsets[:, :, None]], axis=2)
    return np.einsum("rm,rmki,rmkj->rij", weights, columns, columns)


def mixture_quantile(weights: np.ndarray, means: np.ndarray, stds: np.ndarray, q: float) -> np.ndarray:
    """Bisect between the least and the greatest of the modes' own quantiles. `means` is (rows, modes, states)."""
    is_possible = weights[..., None] > 0
    with np.errstate(invalid="ignore", divide="ignore"):
        own = np.where(stds == 0, means, means + special.ndtri(q) * stds)
        low = np.min(own, axis=1, where=is_possible, initial=np.inf)
        high = np.max(own, axis=1, where=is_possible, initial=-np.inf)
        for _ in range(_HALVINGS if 0 < q < 1 else 0):
            middle = (low + high) / 2
            offsets = middle[:, None] - means
            below = np.where(stds == 0, offsets >= 0, special.ndtr(offsets / stds))
            is_short = np.einsum("rm,rms->rs", weights, below) < q
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return high if q else low


@dataclass(frozen=True, eq=False, repr=False)
class MixtureEstimate(Estimate):
    """The estimate of `imm_filter`. Its moments and quantiles are those of the mixture of all the modes."""

    _dtypes: pd.Series  # of the states
    _weights: np.ndarray  # (rows, modes)
    _means: np.ndarray  # (rows, modes, states), with each angle on the turn of the mixture's mean
    _factors: np.ndarray  # (rows, modes, any, states): the transposed square root of each covariance

    @classmethod
    def _of(
        cls,
        method: str,
        dtypes: pd.Series,
        angles: tuple[str, ...],
        weights: np.ndarray,
        means: np.ndarray,
        factors: np.ndarray,
        **fields: Any,
    ) -> Self:
        mean, std, means = mixture_moments(weights, means, factors, dtypes.index.isin(angles))
        mixture = {"_dtypes": dtypes, "_weights": weights, "_means": means, "_factors": factors}
        return cls(method, angles, _labels=tuple(dtypes.index), _mean=mean, _std=std, **mixture, **fields)

    @property
    def cov(self) -> np.ndarray:
        return mixture_cov(self._weights, self._means - self._mean[:, None], self._factors)

    def quantile(self, q: float) -> pd.DataFrame:
        found = mixture_quantile(self._weights, self._means, np.linalg.norm(self._factors, axis=2), check_level(q))
        return self._frame(np.where([dtype.kind == "f" for dtype in self._dtypes], found, np.rint(found)))

    def _frequencies_of(self, label: str) -> tuple[np.ndarray, np.ndarray] | None:
        if self._dtypes[label].kind == "f":
            return super()._frequencies_of(label)
        own = self._means[..., self._labels.index(label)]
        values = np.unique(own[self._weights > 0])
        table = np.einsum("rm,rmv->rv", self._weights, own[..., None] == values)
        return values.astype(self._dtypes[label]), table

    def _draws(self, row: int, n: int, rng: np.random.Generator) -> pd.DataFrame:
        modes = evenly_spread(self._weights[row], n, rng)
        draws = self._means[row, modes]
        for mode, factor in enumerate(self._factors[row]):
            draws[modes == mode] += rng.standard_normal((np.count_nonzero(modes == mode), len(factor))) @ factor
        return pd.DataFrame(draws, columns=self._dtypes.index).astype(self._dtypes)
