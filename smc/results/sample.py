"""A weighted sample from a target distribution."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from smc.results.arrays import read_only


class Expectation(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: Any
    se: Any


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Independent draws with importance weights.

    Attributes
    ----------
    ess : float
        The effective sample size.
    log_normalizer : float
        The logarithm of an unbiased estimate of the target's integral.
    normalized : bool
        Whether the target was declared to integrate to one.
    """

    ess: float
    log_normalizer: float
    normalized: bool
    _samples: np.ndarray
    _weights: np.ndarray

    @property
    def samples(self) -> np.ndarray:
        """The draws, with shape (n,) or (n, k)."""
        return read_only(self._samples)

    @property
    def weights(self) -> np.ndarray:
        """The weights of the draws, which sum to one."""
        return read_only(self._weights)

    @property
    def log_normalizer_se(self) -> float:
        """The standard error of `log_normalizer`, by the delta method."""
        n = len(self._weights)
        return float(np.sqrt(max(n / self.ess - 1, 0) / (n - 1))) if n > 1 else np.inf

    def expectation(self, f: Callable[[np.ndarray], Any] = lambda draws: draws) -> Expectation:
        """The mean of ``f(draws)`` under the target; by default, that of the draws.

        `f` returns shape (n,) or (n, ...). The estimate is unbiased if the target is `normalized`. Otherwise it
        is self-normalised, with a bias of order 1/n, and its standard error comes from the delta method.
        """
        n = len(self._weights)
        values = np.asarray(f(self.samples), dtype=float)
        if values.shape[:1] != (n,):
            raise ValueError(f"f must return a value for each draw, shape ({n}, ...); got shape {values.shape}.")
        weights = self._weights.reshape(n, *[1] * (values.ndim - 1))
        values = np.where(weights > 0, values, 0.0)
        if bad := np.count_nonzero(~np.isfinite(values).reshape(n, -1).all(axis=1)):
            raise ValueError(f"f is NaN or infinite at {bad} of {n} draws that have positive weight.")
        if self.normalized:
            terms = weights * np.exp(self.log_normalizer) * values
            value = terms.sum(axis=0)
            errors = terms - value / n
        else:
            value = (weights * values).sum(axis=0)
            errors = weights * (values - value)
        return Expectation(value, np.sqrt((errors**2).sum(axis=0) * n / (n - 1)) if n > 1 else value + np.inf)

    def __repr__(self) -> str:
        return (
            f"Sample of shape {self._samples.shape}: ESS {self.ess:,.1f}, "
            f"log-normalizer {self.log_normalizer:.4f} ± {self.log_normalizer_se:.2g}"
        )
