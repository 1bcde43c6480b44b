"""Bounded parameters as points z of an unbounded space, and priors as densities there."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from smc.distributions import Censored, Distribution, Mixture
from smc.distributions.frozen import as_distribution
from smc.errors import InvalidValueError, ModelError, warn
from smc.inference.series_space import SeriesSpace
from smc.typing import Array

_IMPOSSIBLE: Any = np.float64(-math.inf)


class Bounds:
    """An open range for each component of the parameters, and the map to them from an unconstrained point z.

    A component of z is the value itself, the log of its distance from its one bound, or its logit between two.
    """

    def __init__(self, labels: Sequence[str], low: np.ndarray, high: np.ndarray) -> None:
        self.labels = labels
        self.low, self.high = low, high
        self._ranges = list(zip(low.tolist(), high.tolist(), strict=True))
        self._inside = low + sys.float_info.min, high - sys.float_info.min  # Nearer to zero, a reciprocal overflows.
        self.is_bounded = np.isfinite(low) | np.isfinite(high)
        self._between = np.flatnonzero(np.isfinite(high - low))
        self._beyond = np.flatnonzero(np.isfinite(low) != np.isfinite(high))
        self._ends = np.where(np.isfinite(low), low, high)
        self._widths = np.where(np.isfinite(high - low), high - low, np.where(np.isfinite(low), 1.0, -1.0))

    def values_and_slopes(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the parameters at points z of shape (..., d), and the derivative of each in its own component."""
        values, slopes = z.copy(), np.ones(z.shape)
        if len(k := self._beyond):
            slopes[..., k] = distances = self._widths[k] * np.exp(np.minimum(z[..., k], 709.0))
            values[..., k] = self._ends[k] + distances
        if len(k := self._between):
            distances = self._widths[k] * special.expit(z[..., k])
            values[..., k], slopes[..., k] = self._ends[k] + distances, distances * special.expit(-z[..., k])
        return values, slopes

    def transform(self, z: np.ndarray | Sequence[Array]) -> tuple[list[Array], Array]:
        """Return the value of each component of z, and the log-Jacobian. Each is a number, an array or a symbol."""
        values = []
        log_jacobian = 0.0
        for free, (low, high) in zip(z, self._ranges, strict=True):
            if math.isfinite(high - low):
                values.append(low + (high - low) / (1 + np.exp(-free)))
                log_jacobian += math.log(high - low) - abs(free) - 2 * np.log1p(np.exp(-abs(free)))
            elif math.isfinite(low) or math.isfinite(high):
                values.append(low + np.exp(free) if math.isfinite(low) else high - np.exp(free))
                log_jacobian += free
            else:
                values.append(free)
        return values, log_jacobian

    def constrain(self, z: np.ndarray) -> np.ndarray:
        """Return the parameters at points z of shape (..., d)."""
        with np.errstate(over="ignore"):
            return np.array(self.transform(z.T)[0]).T

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        """Return the points z of some parameters."""
        with np.errstate(all="ignore"):
            above, below = np.log(values - self.low), np.log(self.high - values)
        logit = np.where(np.isinf(self.low), below, above - np.where(np.isinf(self.high), 0.0, below))
        return np.where(np.isinf(self.low) & np.isinf(self.high), values, logit)

    def contains(self, values: np.ndarray) -> Any:
        """Return whether each point is inside its bounds. One that has rounded onto a bound, or overflowed, is not."""
        return ((self._inside[0] < values) & (values < self._inside[1])).all(axis=-1)

    def require(self, values: np.ndarray, subject: str) -> np.ndarray:
        for label, value, (low, high) in zip(self.labels, values, self._ranges, strict=True):
            if not low < value < high:
                raise ModelError(
                    f"{subject} has {label}={value:g}, which must lie strictly between {low:g} and {high:g}."
                )
        return values


class Prior:
    """Independent distributions for named parameters. `centre` holds their medians.

    The values of a `per_series` parameter are independent too, and each has its distribution.
    """

    def __init__(
        self, given: Mapping[str, Any], data: Any = None, by: Any = None, per_series: Sequence[str] = ()
    ) -> None:
        if not isinstance(given, Mapping) or not given or not all(isinstance(name, str) for name in given):
            joint = isinstance(given, Mapping) and any(isinstance(name, tuple) for name in given)
            advice = " For a joint distribution, give it one name, which build takes as a vector." if joint else ""
            raise ModelError(f"prior must map each parameter's name to a distribution, got {given!r:.80}.{advice}")
        self.given = dict(given)
        self.distributions = {name: _continuous(name, prior) for name, prior in given.items()}
        example = {name: np.zeros(prior.shape) for name, prior in self.distributions.items()}
        self.space = SeriesSpace(example, "prior", data, by, per_series)
        medians = self._flat(lambda prior: prior._centre() if prior.event_ndim else prior.icdf(0.5))
        low = self._flat(lambda prior: prior.support[0])
        high = self._flat(lambda prior: prior.support[1])
        # The density of an angle repeats, so it ranges over just one turn.
        self._circular = self._flat(_is_circular) > 0
        low, high = np.where(self._circular, [medians - math.pi, medians + math.pi], [low, high])
        self.bounds = Bounds(self.space.labels, low, high)
        self.centre = self.bounds.require(medians, "The median of the prior")

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw points z, with shape (n, d). Those that floats cannot tell from a bound are infinite."""
        draws = [_sample(prior, n, rng, self.space.shapes[name]) for name, prior in self.distributions.items()]
        values = np.hstack([np.reshape(one, (n, -1)) for one in draws])
        low = self.bounds.low[self._circular]
        values[:, self._circular] = low + (values[:, self._circular] - low) % math.tau
        return self.bounds.unconstrain(values)

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the parameters at points z of shape (d,) or (n, d), and the log-density of z.

        The caller must turn off floating-point errors.
        """
        components, log_density = self.bounds.transform(z.T)
        values = np.array(components).T
        first = 0
        for prior, shape in zip(self.distributions.values(), self.space.shapes.values(), strict=True):
            if not shape:
                log_density = log_density + prior._logpdf(components[first])
                first += 1
            else:
                stop = first + math.prod(shape)
                own = values[..., first:stop].reshape(*z.shape[:-1], *shape)
                log_density = log_density + np.reshape(prior._logpdf(own), (*z.shape[:-1], -1)).sum(axis=-1)
                first = stop
        if z.ndim == 1:  # A chain calls this at each step, and the array functions would take most of the time.
            return values, log_density if log_density < math.inf and self.bounds.contains(values) else _IMPOSSIBLE
        return values, np.where(self.bounds.contains(values) & (log_density < math.inf), log_density, -math.inf)

    def score(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-density of a point z, and its gradient by central differences.

        Independent components are all stepped at once. The caller must turn off floating-point errors.
        """
        values, slopes = self.bounds.values_and_slopes(z + self._steps)
        terms, first = np.log(np.abs(slopes)), 0
        for prior, shape in zip(self.distributions.values(), self.space.shapes.values(), strict=True):
            stop = first + math.prod(shape)
            own = prior._logpdf(values[:, first:stop].reshape(-1, *shape)).reshape(len(values), -1)
            terms[:, first : first + own.shape[1]] += own
            first = stop
        ahead, behind = (terms[1], terms[2]) if len(terms) == 3 else terms[1:].sum(axis=1).reshape(2, -1)
        return float(terms[0].sum()), (ahead - behind) / (2 * self._steps.max(axis=0))

    @functools.cached_property
    def _steps(self) -> np.ndarray:
        """The offsets at which `score` takes the density: none, those ahead, and those behind."""
        spreads = np.median(np.abs(self.draw(100, np.random.default_rng(0)) - self.centre), axis=0)
        lengths = 1e-5 * np.where(self.bounds.is_bounded, 1.0, spreads)
        steps = np.diag(lengths) if any(prior.event_ndim for prior in self.distributions.values()) else lengths[None]
        return np.vstack([0 * lengths, steps, -steps])

    def review(self, draws: np.ndarray) -> None:
        """Warn if part of a posterior lies so near a bound that floats cannot tell it from the bound.

        That part is judged by the posterior's weight on the most extreme prior draws that floats can still hold.
        """
        with np.errstate(all="ignore"):
            prior_z = self.draw(2000, np.random.default_rng(0))
            posterior_z = self.bounds.unconstrain(draws)
        for label, before, after in zip(self.space.labels, prior_z.T, posterior_z.T, strict=True):
            for sign in 1, -1:
                n_lost = np.sum(sign * before == math.inf)
                if not n_lost:
                    continue
                tail = np.sort(sign * before[np.isfinite(before)])[-100:]
                odds = n_lost / len(tail) * np.mean(sign * after >= tail[0])
                if odds > 0.01:
                    warn(
                        f"About {odds / (1 + odds):.0%} of the posterior of {label!r} is left out, as floats cannot "
                        "tell it from a bound. Use a prior that is less extreme there."
                    )

    def _flat(self, quantity: Callable[[Distribution], Any]) -> np.ndarray:
        """Return a quantity of each distribution, as a flat array with an item for each component."""
        return self.space.flatten(
            {
                name: np.broadcast_to(quantity(self.distributions[name]), shape)
                for name, shape in self.space.shapes.items()
            }
        )


def _sample(prior: Distribution, n: int, rng: np.random.Generator | int, shape: tuple[int, ...]) -> np.ndarray:
    return prior.sample((n, *shape[: len(shape) - prior.event_ndim]), rng)


def _is_circular(prior: Distribution) -> bool:
    if not isinstance(prior, Mixture):
        return prior._circular
    kinds = set(map(_is_circular, prior.components))
    if len(kinds) > 1:
        raise ModelError(
            f"The prior {prior!r} mixes distributions on a circle with distributions on a line. Use one kind."
        )
    return kinds.pop()


def _continuous(name: str, given: Any) -> Distribution:
    prior = as_distribution(given)
    if prior is None:
        raise ModelError(
            f"The prior of {name!r} must be a distribution, got {given!r:.60}. To hold a parameter fixed, give it a "
            f"default in build, or pass functools.partial(build, {name}=...)."
        )
    if prior.discrete or isinstance(prior, Censored) or not hasattr(prior, "support"):
        raise ModelError(
            f"The prior of {name!r} is {prior!r}, but each component must range freely over an interval. Make a "
            "discrete parameter a state that never moves, and build constrained values, such as shares, from free ones."
        )
    try:
        with np.errstate(all="ignore"):
            has_density = np.isfinite(prior.logpdf(_sample(prior, 100, 0, prior.shape))).any(axis=0)
    except InvalidValueError:
        has_density = False
    if not np.all(has_density):
        raise ModelError(
            f"The prior of {name!r} is {prior!r}, which has no spread in some direction. Fix such values inside build."
        )
    return prior
