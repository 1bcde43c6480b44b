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
from smc.distributions.symmetric import Normal
from smc.errors import ModelError
from smc.tracing.checks import NOT_NEGATIVE, POSITIVE, require
from smc.tracing.graph import Rule

_APART = Rule(0.0, 0.0, "zero, since a probability cannot be added to a density (mix counts with counts)")


class Mixture(Distribution):
    """One of several laws, chosen at random.

    Parameters
    ----------
    components : list of distributions
        All of them are joint, or none is. If none is, each item of a vector chooses its own component.
    weights : array of shape (..., len(components)), or a list
        Not negative, and of any scale.

    Examples
    --------
    >>> with_outliers = smc.Mixture([smc.Normal(0, 1), smc.Normal(0, 10)], [0.95, 0.05])
    >>> print(with_outliers.std.round(3))
    2.439
    """

    def __init__(self, components: Sequence[Any], weights: Any) -> None:
        self._build(components, weights)

    def __setattr__(self, name: str, value: Any) -> None:
        """Build it again when its components or its weights are set, once there is a weight for each component."""
        super().__setattr__(name, value)
        if name in ("components", "weights") and self._given and np.shape(self.weights)[-1:] == (len(self.components),):
            self._build(self.components, self.weights)

    def _build(self, components: Sequence[Any], weights: Any) -> None:
        self._given, self.shape = (), ()
        if isinstance(components, Distribution):
            raise ModelError("Mixture takes a list of distributions, and then a list of their weights.")
        laws = [as_distribution(component) for component in components]
        self.components = [law for law in laws if law is not None]
        if len(self.components) < len(laws) or len({law.event_ndim for law in self.components}) != 1:
            raise ModelError(f"The components of Mixture must be distributions, all joint or none: {components!r:.200}")
        shares = numeric(weights, "weights of Mixture").astype(float)
        if shares.shape[-1:] != (len(laws),):
            raise ModelError(f"Mixture has {len(laws)} components, but weights of shape {shares.shape}.")
        require(shares, NOT_NEGATIVE, "weights of Mixture")
        total = np.sum(shares, axis=-1, keepdims=True)
        require(total, POSITIVE, "the sum of the weights of Mixture")
        self.weights = shares / total
        self._given = (("components", self.components), ("weights", shares))
        self.event_ndim = self.components[0].event_ndim
        self.discrete = all(law.discrete for law in self.components)
        self._circular = all(law._circular for law in self.components)
        for law in self.components:
            self._widen(law.shape, "a component of Mixture")
        self._widen(shares.shape[:-1] + (1,) * self.event_ndim, "the part of Mixture's weights for one component")
        self._partly_discrete = not self.event_ndim and len({law.discrete for _, law in self._flattened()}) > 1

    @property
    def support(self) -> tuple[Any, Any]:
        lows, highs = zip(*(law.support for law in self.components), strict=True)
        return functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs)

    def _sample(self, rng: Any, shape: Shape) -> Any:
        choice = self._over_components(Categorical(self.weights).sample(shape[: len(shape) - self.event_ndim], rng))
        draws = [law._sample(rng, shape) for law in self.components]
        return np.select([choice == k for k in range(len(draws))], draws)

    def _logpdf(self, x: Any) -> Any:
        return self._mix_logs(x, lambda law: law._logpdf(x))

    def _score(self, reading: Any, seen: Any, angular: np.ndarray) -> Any:
        density = self._mix_logs(reading, lambda law: law._score(reading, seen, angular))
        return np.where(seen, density, 0.0) if self._partly_discrete and seen is not None else density

    def _wound_logpdf(self, value: Any, angular: np.ndarray) -> Any:
        return self._mix_logs(value, lambda law: law._wound_logpdf(value, angular))

    def _gaussian(self) -> Distribution:
        laws: list[Any] = [law._gaussian() for law in self.components]
        means = [law._mean() for law in laws]
        means = [means[0] + wrap(one - means[0]) for one in means] if self._circular else means
        mean = self._mix(means)
        gaps = [one - mean for one in means]
        if not self.event_ndim:
            return Normal(mean, np.sqrt(self._mix(law.scale**2 + gap**2 for law, gap in zip(laws, gaps, strict=True))))
        spreads = (law.cov + gap[..., :, None] * gap[..., None, :] for law, gap in zip(laws, gaps, strict=True))
        return MultivariateNormal(mean, sum(self.weights[..., k, None, None] * s for k, s in enumerate(spreads)))

    def _cdf(self, x: Any) -> Any:
        # That of an angle repeats, but here each law counts once, on its own turn.
        return self._mix(
            np.where(x < law.support[0], 0.0, np.where(x >= law.support[1], 1.0, law._cdf(x)))
            for law in self.components
        )

    def _mean(self) -> Any:
        if self._circular:
            return np.angle(sum(share * law._resultant() for share, law in self._flattened()))
        return self._mix(law._mean() for law in self.components)

    def _std(self) -> Any:
        mean = self._mean()
        if self._circular:
            return np.sqrt(sum(share * law._mean_square(mean) for share, law in self._flattened()))
        return np.sqrt(self._mix(law._std() ** 2 + (law._mean() - mean) ** 2 for law in self.components))

    def _flattened(self) -> list[tuple[Any, Any]]:
        """Each law that is not itself a mixture, after its share of the whole."""
        return [
            (self.weights[..., k] * share, part)
            for k, law in enumerate(self.components)
            for share, part in (law._flattened() if isinstance(law, Mixture) else [(1.0, law)])
        ]

    def _over_components(self, value: Any) -> Any:
        return value[..., None] if self.event_ndim else value

    def _mix(self, values: Iterable[Any]) -> Any:
        shares = (self._over_components(self.weights[..., k]) for k in range(len(self.components)))
        return sum(np.where(share > 0, share * value, 0.0) for share, value in zip(shares, values, strict=True))

    def _mix_logs(self, x: Any, density: Callable[[Distribution], Any]) -> Any:
        if not self._partly_discrete:
            return log_sum_exp([np.log(self.weights[..., k]) + density(law) for k, law in enumerate(self.components)])
        # A continuous law never draws exactly a value that has a probability, so there its density must not be added.
        terms = [(np.log(share), law, density(law)) for share, law in self._flattened()]
        mass = functools.reduce(np.maximum, (own for _, law, own in terms if law.discrete))
        for law in (law for _, law, _ in terms if not law.discrete):
            overlaps = (mass > -np.inf) & (mass < 0) & (x > law.support[0]) & (x < law.support[1])
            require(np.where(overlaps, 1.0, 0.0), _APART, "the overlap of counts and a continuous law in a Mixture")
        return log_sum_exp(
            [share + (own if law.discrete else np.where(mass > -np.inf, -np.inf, own)) for share, law, own in terms]
        )
