"""A model's distributions as Gaussians: exactly where they are Gaussian, and otherwise by their first two moments."""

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
from smc.typing import Array

_LABELS = (distributions.Bernoulli, distributions.Categorical)
_INVERTIBLE = (
    *(distributions.Laplace, distributions.Uniform, distributions.HalfNormal, distributions.TruncatedNormal),
    *(distributions.Exponential, distributions.Gamma, distributions.InverseGamma, distributions.Beta),
)


def is_gaussian(distribution: Distribution | None) -> bool:
    return type(distribution) in (Normal, MultivariateNormal)


def matched(distribution: Distribution) -> Distribution:
    """Return the Gaussian with the same moments. A distribution of labels is returned as it is."""
    return distribution if isinstance(distribution, _LABELS) else gaussian_approximation(distribution)


def transported(distribution: Distribution) -> Distribution:
    """Return the same distribution, drawn by way of a standard normal where its quantile function allows."""
    return _Transported(distribution) if isinstance(distribution, _INVERTIBLE) else distribution


def from_normals(distribution: Distribution) -> Distribution:
    """Return the distribution as `transported` does, and Student's too, although its quantile function is slow."""
    return _Transported(distribution) if isinstance(distribution, distributions.StudentT) else transported(distribution)


class _Transported(Normal):
    def __init__(self, distribution: Distribution) -> None:
        self._original = distribution
        self.shape = distribution.shape

    def _sample(self, rng: Any, shape: tuple[int, ...]) -> Array:
        return self._original._icdf(np.clip(special.ndtr(rng.standard_normal(shape)), 1e-300, 1 - 2.0**-53))


def initial_moments(initial: Conditional) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean and a square root of the Gaussian part of a start, and which columns that part covers."""
    means, roots, covered = [], [], []
    for factor in initial.factors:
        size = math.prod(factor.shape)
        distribution = factor.distribution
        if distribution is None:
            distribution = Normal(np.array(factor.value, float), 0.0)
        covered += [is_gaussian(distribution)] * size
        gaussian: Any = distribution if is_gaussian(distribution) else Normal(0.0, 0.0)
        means.append(np.broadcast_to(gaussian.mean, size))
        roots.append(gaussian._root if gaussian.event_ndim else np.diag(np.broadcast_to(gaussian.scale, size)))
    ranks = {name: rank for rank, name in enumerate(initial.shapes)}
    names = [name for factor in initial.factors for name in factor.names]
    order = np.argsort([ranks[name] for name in names for _ in range(math.prod(initial.shapes[name]))], kind="stable")
    return np.concatenate(means)[order], linalg.block_diag(*roots)[order], np.array(covered)[order]


class GaussianReading(NamedTuple):
    """Some cells of a row, as ``mean + noise``. Cells that are not observed count for nothing."""

    mean: Array  # of shape (n, k)
    factor: Factor
    gaussian: Any

    @classmethod
    def of(cls, factor: Factor, x: States) -> GaussianReading:
        gaussian: Any = gaussian_approximation(factor.distribution)
        if factor.distribution._circular:
            factor = dataclasses.replace(factor, is_angle=np.ones_like(factor.is_angle))
        if factor.distribution.discrete and not gaussian.event_ndim:
            # A probability never exceeds one, so the density that stands in for it may not either.
            gaussian = Normal(gaussian.loc, np.sqrt(gaussian.scale**2 + 1 / math.tau))
        mean = gaussian._centre() if factor.is_angle.ndim else gaussian._centre()[..., None]
        return cls(spread(graph_in(x), mean, (len(x), factor.is_angle.size)), factor, gaussian)

    def residual(self) -> Array:
        """Return the reading minus its mean, with shape (n, k) and with angles wrapped."""
        residual = np.reshape(self.factor.reading, -1) - self.mean
        return np.where(self.factor.is_angle, wrap(residual), residual)

    def fixed(self) -> Array:
        """Return the scales and whole turns, which must not vary with a variable in which this is linear-Gaussian."""
        scales = self.whiten(np.ones_like(self.mean[:, :, None]))[:, :, 0]
        turns = np.rint((np.reshape(self.factor.reading, -1) - self.mean) / math.tau)
        return np.concatenate([scales, np.where(self.factor.is_angle, turns, 0.0)], axis=1)

    def whiten(self, columns: Array) -> Array:
        """Return columns of shape (n, k, m) in units that make the noise standard normal."""
        if self.factor.observed_cells is not None:
            columns = np.where(np.reshape(self.factor.observed_cells, (-1, 1)), columns, 0.0)
        if isinstance(self.gaussian, MultivariateNormal):
            return self.gaussian._observed_factors(self.factor.observed_cells).whitener @ columns
        return columns * (1 / self._scale())[..., None]

    def log_constant(self) -> Array:
        """Return the log-density of a reading at its mean."""
        seen = self.factor.observed_cells
        if seen is None:
            seen = np.ones(self.factor.is_angle.size, bool)
        if isinstance(self.gaussian, MultivariateNormal):
            log_scale = 0.5 * self.gaussian._observed_factors(self.factor.observed_cells).log_det
        else:
            log_scale = np.sum(np.log(self._scale()), axis=-1)
        return -log_scale - np.sum(seen) * LOG_ROOT_TWO_PI

    def decorrelated(self) -> tuple[Array, Array | None, Array, Array]:
        """Return the residuals; any matrix that it takes to make their noises independent; and those variances.

        Last comes each cell's share of that matrix's log-determinant. All is zero for a cell that is not observed.
        """
        seen = self.factor.observed_cells
        counted = np.ones(self.mean.shape[1]) if seen is None else np.reshape(seen, -1) * 1.0
        residuals = np.where(counted > 0, self.residual(), 0.0)
        if not isinstance(self.gaussian, MultivariateNormal):
            return residuals, None, counted * self._scale() ** 2, 0.0 * counted
        factors = self.gaussian._observed_factors(seen)
        share = -0.5 * factors.log_det / np.maximum(np.sum(counted), 1.0)
        return residuals, factors.whitener, counted, np.expand_dims(share, -1) * counted

    def _scale(self) -> Array:
        scale = self.gaussian._noisy_scale(self.factor.observed_cells)
        if not self.factor.is_angle.ndim:
            scale = scale[..., None]
        return scale * np.ones(math.prod(self.factor.is_angle.shape))


def whiten_all(readings: Sequence[GaussianReading], columns: Array) -> Array:
    """Apply `GaussianReading.whiten` for several readings, whose cells are laid end to end in `columns`."""
    stops = np.cumsum([reading.mean.shape[1] for reading in readings]).tolist()
    spans = zip(readings, [0, *stops], stops, strict=False)
    return np.concatenate([reading.whiten(columns[:, first:stop]) for reading, first, stop in spans], axis=1)
