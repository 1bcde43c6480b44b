"""Finite mixtures."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.distributions.base import Distribution, Shape
from smc.distributions.discrete import Categorical
from smc.distributions.frozen import as_distribution
from smc.distributions.multivariate import MultivariateNormal
from smc.distributions.parameters import numeric
from smc.distributions.special import log_sum_exp
from smc.distributions.symmetric import Normal, gaussian_approximation
from smc.errors import ModelError
from smc.tracing.checks import NOT_NEGATIVE, POSITIVE, require
from smc.tracing.graph import Rule
from smc.typing import Array

_APART = Rule(0.0, 0.0, "zero, since a probability cannot be added to a density (mix counts with counts)")


class Mixture(Distribution):
    """A draw from one of several distributions, chosen at random.

    Parameters
    ----------
    components : list of distributions
        All of them are joint, or none is. If none is, each item of a vector chooses its own component.
    weights : array of shape (..., len(components)), or a list
        The weights must not be negative, and need not sum to one.

    Examples
    --------
    >>> with_outliers = smc.Mixture([smc.Normal(0, 1), smc.Normal(0, 10)], [0.95, 0.05])
    >>> print(with_outliers.std.round(3))
    2.439
    """

    def __init__(self, components: Sequence[Any], weights: Array) -> None:
        self._build(components, weights)

    def __setattr__(self, name: str, value: Any) -> None:
        """Rebuild the mixture when its components or weights are set, once there is a weight for each component."""
        super().__setattr__(name, value)
        if name in ("components", "weights") and self._given and np.shape(self.weights)[-1:] == (len(self.components),):
            self._build(self.components, self.weights)

    def _build(self, components: Sequence[Any], weights: Array) -> None:
        self._given = ()
        self.shape = ()
        if isinstance(components, Distribution):
            raise ModelError("Mixture takes a list of distributions, and then a list of their weights.")
        converted = [as_distribution(component) for component in components]
        self.components = [part for part in converted if part is not None]
        if len(self.components) < len(converted) or len({part.event_ndim for part in self.components}) != 1:
            raise ModelError(f"The components of Mixture must be distributions, all joint or none: {components!r:.200}")
        given = numeric(weights, "weights of Mixture").astype(float)
        if given.shape[-1:] != (len(converted),):
            raise ModelError(f"Mixture has {len(converted)} components, but weights of shape {given.shape}.")
        require(given, NOT_NEGATIVE, "weights of Mixture")
        total = np.sum(given, axis=-1, keepdims=True)
        require(total, POSITIVE, "the sum of the weights of Mixture")
        self.weights = given / total
        self._given = (("components", self.components), ("weights", given))
        self.event_ndim = self.components[0].event_ndim
        self.discrete = all(part.discrete for part in self.components)
        self._circular = all(part._circular for part in self.components)
        for part in self.components:
            self._broadcast_shape(part.shape, "a component of Mixture")
        self._broadcast_shape(
            given.shape[:-1] + (1,) * self.event_ndim, "the part of Mixture's weights for one component"
        )
        self._partly_discrete = not self.event_ndim and len({part.discrete for _, part in self._flattened()}) > 1

    @property
    def support(self) -> tuple[Array, Array]:
        lows, highs = zip(*(part.support for part in self.components), strict=True)
        return functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        choice = self._with_event_axis(Categorical(self.weights).sample(shape[: len(shape) - self.event_ndim], rng))
        draws = [part._sample(rng, shape) for part in self.components]
        return np.select([choice == k for k in range(len(draws))], draws)

    def _logpdf(self, x: Array) -> Array:
        return self._mix_logs(x, lambda part: part._logpdf(x))

    def _score(self, reading: Array, seen: Array, angular: np.ndarray) -> Array:
        density = self._mix_logs(reading, lambda part: part._score(reading, seen, angular))
        return np.where(seen, density, 0.0) if self._partly_discrete and seen is not None else density

    def _wrapped_logpdf(self, value: Array, angular: np.ndarray) -> Array:
        return self._mix_logs(value, lambda part: part._wrapped_logpdf(value, angular))

    def _custom_gaussian(self) -> Distribution:
        """Match the moments of the mixture of the components' own Gaussian approximations."""
        gaussians: list[Any] = [gaussian_approximation(component) for component in self.components]
        means = [gaussian._mean() for gaussian in gaussians]
        if self._circular:
            means = [means[0] + wrap(one - means[0]) for one in means]
        mean = self._mix(means)
        pairs = zip(gaussians, [one - mean for one in means], strict=True)
        if not self.event_ndim:
            return Normal(mean, np.sqrt(self._mix(gaussian.scale**2 + offset**2 for gaussian, offset in pairs)))
        covs = (gaussian.cov + offset[..., :, None] * offset[..., None, :] for gaussian, offset in pairs)
        return MultivariateNormal(mean, sum(self.weights[..., k, None, None] * cov for k, cov in enumerate(covs)))

    def _cdf(self, x: Array) -> Array:
        # The cdf of an angle repeats every turn, but here each component counts once, over its own support.
        return self._mix(
            np.where(x < part.support[0], 0.0, np.where(x >= part.support[1], 1.0, part._cdf(x)))
            for part in self.components
        )

    def _mean(self) -> Array:
        if self._circular:
            return np.angle(sum(weight * part._resultant() for weight, part in self._flattened()))
        return self._mix(part._mean() for part in self.components)

    def _std(self) -> Array:
        mean = self._mean()
        if self._circular:
            return np.sqrt(sum(weight * part._mean_square(mean) for weight, part in self._flattened()))
        return np.sqrt(self._mix(part._std() ** 2 + (part._mean() - mean) ** 2 for part in self.components))

    def _flattened(self) -> list[tuple[Array, Any]]:
        """Return (weight, component) pairs, with each nested mixture replaced by its own components."""
        return [
            (self.weights[..., k] * weight, leaf)
            for k, part in enumerate(self.components)
            for weight, leaf in (part._flattened() if isinstance(part, Mixture) else [(1.0, part)])
        ]

    def _with_event_axis(self, value: Array) -> Array:
        return value[..., None] if self.event_ndim else value

    def _mix(self, values: Iterable[Array]) -> Array:
        """Return the weighted sum of one value for each component. A weight of zero hides even a NaN."""
        weights = (self._with_event_axis(self.weights[..., k]) for k in range(len(self.components)))
        return sum(np.where(weight > 0, weight * value, 0.0) for weight, value in zip(weights, values, strict=True))

    def _mix_logs(self, x: Array, logpdf_of: Callable[[Distribution], Array]) -> Array:
        """Return the mixture's log-density at `x`, given a function that finds each component's."""
        if not self._partly_discrete:
            return log_sum_exp(
                [np.log(self.weights[..., k]) + logpdf_of(part) for k, part in enumerate(self.components)]
            )
        # A continuous component never draws exactly a value that has mass, so there its density must not be added.
        terms = [(np.log(weight), part, logpdf_of(part)) for weight, part in self._flattened()]
        log_mass = functools.reduce(np.maximum, (log_density for _, part, log_density in terms if part.discrete))
        for _, part, _ in terms:
            if not part.discrete:
                overlaps = (log_mass > -np.inf) & (log_mass < 0) & (x > part.support[0]) & (x < part.support[1])
                subject = "the overlap of counts and a continuous distribution in a Mixture"
                require(np.where(overlaps, 1.0, 0.0), _APART, subject)
        return log_sum_exp(
            [
                log_weight + (log_density if part.discrete else np.where(log_mass > -np.inf, -np.inf, log_density))
                for log_weight, part, log_density in terms
            ]
        )
