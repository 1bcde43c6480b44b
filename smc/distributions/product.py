"""Independent distributions side by side, as one joint distribution. Some of them may be point masses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from smc.distributions.base import Distribution, Shape
from smc.distributions.multivariate import MultivariateNormal
from smc.distributions.symmetric import gaussian_approximation
from smc.errors import InvalidValueError
from smc.tracing.symbol import graph_of, spread
from smc.typing import Array


class PointMass(Distribution):
    """A value that is certain."""

    def __init__(self, value: Array) -> None:
        self.value = value
        self.shape = value.shape

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return spread(graph_of(self.value), self.value, shape)

    def _logpdf(self, x: Array) -> Array:
        raise InvalidValueError("A state that moves without noise has no density.")

    def _mean(self) -> Array:
        return self.value

    def _std(self) -> Array:
        return 0.0


class Product(Distribution):
    """The joint distribution of a vector for each of `n` particles, whose items come from independent `parts`.

    Each part is a distribution, with the places of its items in the vector. A scalar has one place and no list.
    """

    event_ndim = 1

    def __init__(self, parts: Sequence[tuple[Distribution, int | list[int]]], n: int) -> None:
        self._parts = list(parts)
        self.shape = n, sum(np.size(places) for _, places in parts)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return self._assembled(lambda part, own_shape: part._sample(rng, own_shape))

    def _logpdf(self, x: Array) -> Array:
        return self._wrapped_logpdf(x, np.zeros(self.shape[1], bool))

    def _wrapped_logpdf(self, value: Array, angular: np.ndarray) -> Array:
        total = 0.0
        for part, places in self._parts:
            density = part._wrapped_logpdf(value[..., places], angular[places])
            total = total + (np.sum(density, axis=-1) if np.ndim(places) > part.event_ndim else density)
        return total

    def _mean(self) -> Array:
        return self._assembled(lambda part, _: part._mean())

    def _std(self) -> Array:
        return self._assembled(lambda part, _: part._std())

    def _custom_gaussian(self) -> Distribution:
        cov: list[list[Array]] = [[0.0] * self.shape[1] for _ in range(self.shape[1])]
        for part, places in self._parts:
            gaussian: Any = gaussian_approximation(part)
            if isinstance(places, int):
                cov[places][places] = gaussian.scale**2
                continue
            block = gaussian.cov if gaussian.event_ndim else gaussian.std[..., None] ** 2 * np.eye(len(places))
            for i, j in np.ndindex(len(places), len(places)):
                cov[places[i]][places[j]] = block[..., i, j]
        return MultivariateNormal(self._assembled(lambda part, _: gaussian_approximation(part).mean), cov)

    def _assembled(self, value_of: Callable[[Distribution, Shape], Array]) -> Array:
        """Return the vectors that are made of a value from each part. The function is given the value's shape too."""
        items: dict[int, Array] = {}
        for part, places in self._parts:
            shape = self.shape[0], *np.shape(places)
            value = value_of(part, shape)
            table = spread(graph_of(value), value, shape).reshape(shape[0], -1)
            items |= {place: table[:, k] for k, place in enumerate(np.ravel(places).tolist())}
        return np.stack([items[place] for place in sorted(items)], axis=1)
