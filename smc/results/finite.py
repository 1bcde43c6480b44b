"""The exact estimate of states that take finitely many values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from smc.angles import wrap
from smc.results.estimate import Estimate, check_level, evenly_spread


@dataclass(frozen=True, eq=False, repr=False)
class FiniteEstimate(Estimate):
    """The estimate of `hmm_filter` or `hmm_smoother`. Its `probabilities` are exact."""

    _states: pd.DataFrame  # with a row for each joint state
    _joint: np.ndarray  # the probability of each of those, with shape (rows, joint states)
    _best: np.ndarray | None = field(default=None, kw_only=True)

    @classmethod
    def _of(cls, method: str, states: pd.DataFrame, joint: np.ndarray, angles: tuple[str, ...], **fields: Any) -> Self:
        values, labels = states.to_numpy(float), tuple(states)
        mean, std = joint @ values, np.empty((len(joint), len(labels)))
        for column, label in enumerate(labels):
            if label in angles:
                mean[:, column] = np.angle(joint @ np.exp(1j * values[:, column]))
            offsets = _offsets(values[:, column], mean[:, column], label in angles)
            std[:, column] = np.sqrt(np.einsum("rk,kr,kr->r", joint, offsets, offsets))
        return cls(method, angles, _labels=labels, _mean=mean, _std=std, _states=states, _joint=joint, **fields)

    @property
    def most_likely_path(self) -> pd.DataFrame | None:
        """A smoother's most likely sequence of states, which need not be the likeliest in each row; or else None."""
        return None if self._best is None else self._states.iloc[self._best].set_axis(self._index.copy())

    @property
    def cov(self) -> np.ndarray:
        offsets = np.stack([self._deviations(label) for label in self._labels])
        return np.einsum("rk,ikr,jkr->rij", self._joint, offsets, offsets)

    def quantile(self, q: float) -> pd.DataFrame:
        check_level(q)
        quantiles = np.empty_like(self._mean)
        rows = np.arange(len(quantiles))
        for column, label in enumerate(self._labels):
            values = np.broadcast_to(self._states[label].to_numpy(float), self._joint.shape)
            if label in self.angles:
                values = self._mean[:, column, None] + self._deviations(label).T
            order = np.argsort(values, axis=1)
            below = np.cumsum(np.take_along_axis(self._joint, order, axis=1), axis=1)
            first = np.argmax((below >= q * below[:, -1:]) & (below > 0), axis=1)
            quantiles[:, column] = values[rows, order[rows, first]]
        return self._frame(quantiles)

    def _draws(self, row: int, n: int, rng: np.random.Generator) -> pd.DataFrame:
        return self._states.iloc[evenly_spread(self._joint[row], n, rng)]

    def _deviations(self, label: str) -> np.ndarray:
        mean = self._mean[:, self._labels.index(label)]
        return _offsets(self._states[label].to_numpy(float), mean, label in self.angles)

    def _frequencies_of(self, label: str) -> tuple[np.ndarray, np.ndarray]:
        values, places = np.unique(self._states[label].to_numpy(), return_inverse=True)
        return values, self._joint @ np.eye(len(values))[places]


def _offsets(values: np.ndarray, means: np.ndarray, is_angle: bool) -> np.ndarray:
    """Return each value less each row's mean, with shape (values, rows)."""
    offsets = values[:, None] - means
    return wrap(offsets) if is_angle else offsets
