"""A weighted sample from a target distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from smc import resampling as schemes
from smc.errors import DegeneracyWarning, check_choice, warn
from smc.results.arrays import read_only
from smc.results.expectation import Expectation, values_of, warn_if_heavy_tailed
from smc.typing import Seed


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Draws from a target, with weights.

    Attributes
    ----------
    log_normalizer, log_normalizer_se : float
        An estimate of the logarithm of the target's integral, and its standard error.
    normalized : bool
        Whether the target was declared to integrate to one.
    acceptance_rate : float or None
        The share of proposals that a rejection method kept.
    pareto_k : float or None
        The tail index of importance weights. See `smc.diagnostics.pareto_k`.
    """

    _samples: np.ndarray
    _weights: np.ndarray | None = None
    _: KW_ONLY
    log_normalizer: float = 0.0
    log_normalizer_se: float = 0.0
    normalized: bool = False
    acceptance_rate: float | None = None
    pareto_k: float | None = None
    _families: tuple[np.ndarray, ...] = ()  # Each groups the dependent draws. The largest standard error is reported.

    @property
    def samples(self) -> np.ndarray:
        """The draws, with shape (n,) or (n, k)."""
        return read_only(self._samples)

    @property
    def weights(self) -> np.ndarray:
        """The weights of the draws, which sum to one."""
        n = len(self._samples)
        return read_only(np.full(n, 1 / n) if self._weights is None else self._weights)

    @property
    def ess(self) -> float:
        """The effective sample size of the weights alone. It does not allow for dependence between draws."""
        return float(len(self._samples) if self._weights is None else 1 / (self._weights @ self._weights))

    def expectation(self, f: Callable[[Any], Any] = lambda draws: draws) -> Expectation:
        """Estimate the mean of ``f(draws)`` under the target. By default, `f` is the identity.

        `f` returns shape (n,) or (n, ...). With unequal weights the estimate is unbiased if the target is
        `normalized`. Otherwise it has a bias of order 1/n, and its standard error comes from the delta method.
        """
        n = len(self._samples)
        weights = self.weights
        values = values_of(f, self._draws(), weights > 0)
        if not values.any():
            warn(
                f"f was zero at all {n:,} draws, so the error of 0 means nothing if it ever differs.", DegeneracyWarning
            )
        weights = weights.reshape(n, *[1] * (values.ndim - 1))
        terms = weights * values * (math.exp(self.log_normalizer) if self.normalized else 1.0)
        value = terms.sum(axis=0)
        errors = terms - value * (1 / n if self.normalized else weights)
        if not self._families:
            warn_if_heavy_tailed(errors - np.median(errors, axis=0))
        groupings = [_group_totals(errors, family) for family in self._families] or [errors]
        # Squares would underflow for a very rare event.
        standard_errors = [
            np.hypot.reduce(totals) / math.sqrt(1 - 1 / len(totals)) if len(totals) > 1 else value + np.inf
            for totals in groupings
        ]
        return Expectation(value, np.max(standard_errors, axis=0))

    def resample(self, n: int | None = None, *, resampling: str = "systematic", rng: Seed = None) -> Any:
        """Return `n` equally weighted draws, in random order, among which the heavier ones repeat."""
        check_choice("resampling", resampling, schemes.__all__)
        generator = np.random.default_rng(rng)
        ancestors = getattr(schemes, resampling)(self.weights, n, generator)
        return self._draws().take(generator.permutation(ancestors), axis=0)

    def __repr__(self) -> str:
        parts = [f"ESS {self.ess:,.1f}", f"log-normalizer {self.log_normalizer:.4f} ± {self.log_normalizer_se:.2g}"]
        extras = {"acceptance rate": self.acceptance_rate, "Pareto k": self.pareto_k}
        parts += [f"{name} {value:.3g}" for name, value in extras.items() if value is not None]
        return f"Sample of shape {self._samples.shape}: {', '.join(parts)}"

    def _draws(self) -> Any:
        """Return the draws in the form in which users' functions take them."""
        return self.samples


def _group_totals(errors: np.ndarray, family: np.ndarray) -> np.ndarray:
    """Sum the errors of the draws that have the same label in `family`."""
    names, members = np.unique(family, return_inverse=True)
    totals = np.zeros((len(names), *errors.shape[1:]))
    np.add.at(totals, members, errors)
    return totals
