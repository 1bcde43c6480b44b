"""A model's laws seen as Gaussians: exactly where they are, and by their first two moments where they are not."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from smc import distributions
from smc.angles import wrap
from smc.distributions import Distribution, MultivariateNormal, Normal
from smc.distributions.special import LOG_ROOT_TWO_PI
from smc.distributions.symmetric import gaussian_approximation
from smc.ssm.factors import Conditional, Factor
from smc.ssm.views import States, graph_in
from smc.tracing.symbol import spread

_LABELS = (distributions.Bernoulli, distributions.Categorical)
_INVERTIBLE = (
    *(distributions.Laplace, distributions.Uniform, distributions.HalfNormal, distributions.TruncatedNormal),
    *(distributions.Exponential, distributions.Gamma, distributions.InverseGamma, distributions.Beta),
)


def is_gaussian(law: Distribution | None) -> bool:
    return type(law) in (Normal, MultivariateNormal)


def matched(law: Distribution) -> Distribution:
    """The Gaussian with the same moments, except for a law that draws labels."""
    return law if isinstance(law, _LABELS) else gaussian_approximation(law)


def transported(law: Distribution) -> Distribution:
    """The same law, drawn by way of a standard normal where its quantile function allows."""
    return _Transported(law) if isinstance(law, _INVERTIBLE) else law


class _Transported(Normal):
    def __init__(self, law: Distribution) -> None:
        self._law, self.shape = law, law.shape

    def _sample(self, rng: Any, shape: tuple[int, ...]) -> Any:
        return self._law._icdf(np.clip(special.ndtr(rng.standard_normal(shape)), 1e-300, 1 - 2.0**-53))


def initial_moments(initial: Conditional) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean and a square root of the Gaussian part of a start, and which columns that part covers."""
    means, roots, covered = [], [], []
    for factor in initial.factors:
        size = math.prod(factor.shape)
        law: Any = Normal(np.array(factor.value, float), 0.0) if factor.distribution is None else factor.distribution
        covered += [is_gaussian(law)] * size
        law = law if is_gaussian(law) else Normal(0.0, 0.0)
        means.append(np.broadcast_to(law.mean, size))
        roots.append(law._root if law.event_ndim else np.diag(np.broadcast_to(law.scale, size)))
    return np.concatenate(means), linalg.block_diag(*roots), np.array(covered)


class GaussianReading(NamedTuple):
    """Some cells of a row, as ``mean + noise``. Cells that are not observed count for nothing."""

    mean: Any  # (n, k)
    factor: Factor
    law: Any

    @classmethod
    def of(cls, factor: Factor, x: States) -> GaussianReading:
        law: Any = gaussian_approximation(factor.distribution)
        if factor.distribution._circular:
            factor = dataclasses.replace(factor, is_angle=np.ones_like(factor.is_angle))
        if (
            factor.distribution.discrete and not law.event_ndim
        ):  # a probability never exceeds one, so nor may this density
            law = Normal(law.loc, np.sqrt(law.scale**2 + 1 / math.tau))
        mean = law._centre() if factor.is_angle.ndim else law._centre()[..., None]
        return cls(spread(graph_in(x), mean, (len(x), factor.is_angle.size)), factor, law)

    def residual(self) -> Any:
        """With shape (n, k), and with angles wrapped."""
        residual = np.reshape(self.factor.reading, -1) - self.mean
        return np.where(self.factor.is_angle, wrap(residual), residual)

    def fixed(self) -> Any:
        """What must not vary with a variable in which this reading is linear-Gaussian: its scales, and its turns."""
        scales = self.whiten(np.ones_like(self.mean[:, :, None]))[:, :, 0]
        turns = np.rint((np.reshape(self.factor.reading, -1) - self.mean) / math.tau)
        return np.concatenate([scales, np.where(self.factor.is_angle, turns, 0.0)], axis=1)

    def whiten(self, columns: Any) -> Any:
        """Columns of shape (n, k, m), in units that make the noise standard normal."""
        if self.factor.observed_cells is not None:
            columns = np.where(np.reshape(self.factor.observed_cells, (-1, 1)), columns, 0.0)
        if isinstance(self.law, MultivariateNormal):
            return self.law._seen_factors(self.factor.observed_cells).whitener @ columns
        return columns * (1 / self._scale())[..., None]

    def log_constant(self) -> Any:
        """The log-density of a reading at its mean."""
        seen = (
            np.ones(self.factor.is_angle.size, bool)
            if self.factor.observed_cells is None
            else self.factor.observed_cells
        )
        if isinstance(self.law, MultivariateNormal):
            log_scale = 0.5 * self.law._seen_factors(self.factor.observed_cells).log_det
        else:
            log_scale = np.sum(np.log(self._scale()), axis=-1)
        return -log_scale - np.sum(seen) * LOG_ROOT_TWO_PI

    def _scale(self) -> Any:
        scale = self.law._noisy_scale(self.factor.observed_cells)
        return (scale if self.factor.is_angle.ndim else scale[..., None]) * np.ones(
            math.prod(self.factor.is_angle.shape)
        )


def whiten_all(readings: Sequence[GaussianReading], columns: Any) -> Any:
    """`GaussianReading.whiten`, for several laid end to end."""
    stops = np.cumsum([reading.mean.shape[1] for reading in readings]).tolist()
    spans = zip(readings, [0, *stops], stops, strict=False)
    return np.concatenate([reading.whiten(columns[:, first:stop]) for reading, first, stop in spans], axis=1)
