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


@dataclass(frozen=True, eq=False, repr=False)
class MixtureEstimate(Estimate):
    """The estimate of `imm_filter`. Its moments and quantiles are those of the mixture of all the modes."""

    _dtypes: pd.Series  # of the states
    _weights: np.ndarray  # (rows, modes)
    _means: np.ndarray  # (rows, modes, states), with each angle on the turn of the mixture's mean
    _factors: np.ndarray  # (rows, modes, any, states): the transposed square root of each covariance

    @classmethod
    def of(
        cls,
        method: str,
        dtypes: pd.Series,
        angles: tuple[str, ...],
        weights: np.ndarray,
        means: np.ndarray,
        factors: np.ndarray,
        **fields: Any,
    ) -> Self:
        is_angle = dtypes.index.isin(angles)
        likeliest = means[np.arange(len(means)), weights.argmax(axis=1)][:, None]
        offsets = np.where(is_angle, wrap(means - likeliest), means - likeliest)
        shift = np.einsum("rm,rms->rs", weights, offsets)
        mean = likeliest[:, 0] + shift
        mean = np.where(is_angle, wrap(mean), mean)
        offsets -= shift[:, None]
        std = np.sqrt(np.einsum("rm,rms->rs", weights, offsets**2 + np.sum(factors**2, axis=2)))
        means = np.where(is_angle, mean[:, None] + offsets, means)
        mixture = {"_dtypes": dtypes, "_weights": weights, "_means": means, "_factors": factors}
        return cls(method, angles, _labels=tuple(dtypes.index), _mean=mean, _std=std, _paths=None, **mixture, **fields)

    @property
    def cov(self) -> np.ndarray:
        columns = np.concatenate([self._factors, (self._means - self._mean[:, None])[:, :, None]], axis=2)
        return np.einsum("rm,rmki,rmkj->rij", self._weights, columns, columns)

    def quantile(self, q: float) -> pd.DataFrame:
        """Bisect between the least and the greatest of the modes' own quantiles."""
        check_level(q)
        stds, is_possible = np.linalg.norm(self._factors, axis=2), self._weights[..., None] > 0
        with np.errstate(invalid="ignore", divide="ignore"):
            own = np.where(stds == 0, self._means, self._means + special.ndtri(q) * stds)
            low = np.min(own, axis=1, where=is_possible, initial=np.inf)
            high = np.max(own, axis=1, where=is_possible, initial=-np.inf)
            for _ in range(_HALVINGS if 0 < q < 1 else 0):
                middle = (low + high) / 2
                offsets = middle[:, None] - self._means
                below = np.where(stds == 0, offsets >= 0, special.ndtr(offsets / stds))
                is_short = np.einsum("rm,rms->rs", self._weights, below) < q
                low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        found = high if q else low
        return self._frame(np.where([dtype.kind == "f" for dtype in self._dtypes], found, np.rint(found)))

    def _frequencies_of(self, label: str) -> tuple[np.ndarray, np.ndarray] | None:
        if self._dtypes[label].kind == "f":
            return None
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
