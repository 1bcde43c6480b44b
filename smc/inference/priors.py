"""Bounded parameters as points z of an unbounded space, and priors as densities there."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from smc.distributions import Distribution, Mixture
from smc.distributions.frozen import as_distribution
from smc.errors import InvalidValueError, ModelError, warn
from smc.mcmc.parameters import Space


class Bounds:
    """An open range for each component. z is its value, the log of its distance from one bound, or its logit."""

    def __init__(self, labels: Sequence[str], low: np.ndarray, high: np.ndarray) -> None:
        self.labels, self.low, self.high = labels, low, high
        self._ranges = list(zip(low.tolist(), high.tolist(), strict=True))
        self._inside = low + sys.float_info.min, high - sys.float_info.min  # nearer to zero, a reciprocal overflows

    def natural(self, z: Any) -> tuple[list[Any], Any]:
        """The value of each component, and the log of the Jacobian. A component is a number, an array or a symbol."""
        values, log_jacobian = [], 0.0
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

    def values(self, z: np.ndarray) -> np.ndarray:
        """For points of shape (..., d)."""
        with np.errstate(over="ignore"):
            return np.array(self.natural(z.T)[0]).T

    def free(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values`."""
        with np.errstate(all="ignore"):
            above, below = np.log(values - self.low), np.log(self.high - values)
        logit = np.where(np.isinf(self.low), below, above - np.where(np.isinf(self.high), 0.0, below))
        return np.where(np.isinf(self.low) & np.isinf(self.high), values, logit)

    def contain(self, values: np.ndarray) -> Any:
        """False for a point that has rounded onto a bound, or overflowed."""
        return ((self._inside[0] < values) & (values < self._inside[1])).all(axis=-1)

    def require(self, values: np.ndarray, subject: str) -> np.ndarray:
        for label, value, (low, high) in zip(self.labels, values, self._ranges, strict=True):
            if not low < value < high:
                raise ModelError(
                    f"{subject} has {label}={value:g}, which must lie strictly between {low:g} and {high:g}."
                )
        return values


class Prior:
    """Independent laws for named parameters. `centre` holds their medians."""

    def __init__(self, laws: Mapping[str, Any]) -> None:
        if not isinstance(laws, Mapping) or not laws or not all(isinstance(name, str) for name in laws):
            joint = isinstance(laws, Mapping) and any(isinstance(name, tuple) for name in laws)
            advice = " For a joint law, give it one name, which build takes as a vector." if joint else ""
            raise ModelError(f"prior must map each parameter's name to a distribution, got {laws!r:.80}.{advice}")
        self.given, self.laws = dict(laws), {name: _continuous(name, law) for name, law in laws.items()}
        self.space = Space({name: np.zeros(law.shape) for name, law in self.laws.items()})
        medians = self._flat(
            {name: law._centre() if law.event_ndim else law.icdf(0.5) for name, law in self.laws.items()}
        )
        low, high = (self._flat({name: law.support[end] for name, law in self.laws.items()}) for end in (0, 1))
        # The density of an angle repeats, so it ranges over just one turn.
        self._circular = self._flat({name: _is_circular(law) for name, law in self.laws.items()}) > 0
        low, high = np.where(self._circular, [medians - math.pi, medians + math.pi], [low, high])
        self.bounds = Bounds(self.space.labels, low, high)
        self.centre = self.bounds.require(medians, "The median of the prior")

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Points z, with shape (n, d). Those that floats cannot tell from a bound are infinite."""
        draws = [law.sample((n, *law.shape[: len(law.shape) - law.event_ndim]), rng) for law in self.laws.values()]
        values, low = np.hstack([np.reshape(one, (n, -1)) for one in draws]), self.bounds.low[self._circular]
        values[:, self._circular] = low + (values[:, self._circular] - low) % math.tau
        return self.bounds.free(values)

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, Any]:
        """The values at points of shape (d,) or (n, d), and the log-density of z. Floating-point errors must be off."""
        components, density = self.bounds.natural(z.T)
        values, first = np.array(components).T, 0
        for law in self.laws.values():
            if not law.shape:
                density, first = density + law._logpdf(components[first]), first + 1
            else:
                own = values[..., first : (first := first + math.prod(law.shape))].reshape(*z.shape[:-1], *law.shape)
                density = density + np.reshape(law._logpdf(own), (*z.shape[:-1], -1)).sum(axis=-1)
        return values, np.where(self.bounds.contain(values) & (density < math.inf), density, -math.inf)

    def review(self, draws: np.ndarray) -> None:
        """Warn if a posterior goes on where floats cannot, to judge by its weight on their last stretch."""
        with np.errstate(all="ignore"):
            own, found = self.draw(2000, np.random.default_rng(0)), self.bounds.free(draws)
        for label, before, after in zip(self.space.labels, own.T, found.T, strict=True):
            for sign in 1, -1:
                lost, last = np.sum(sign * before == math.inf), np.sort(sign * before[np.isfinite(before)])[-100:]
                if lost and (share := lost / len(last) * np.mean(sign * after >= last[0])) > 0.01:
                    warn(
                        f"About {share / (1 + share):.0%} of the posterior of {label!r} is left out, as floats cannot "
                        "tell it from a bound. Use a prior that is less extreme there."
                    )

    def _flat(self, values: Mapping[str, Any]) -> np.ndarray:
        return self.space.flatten({name: np.broadcast_to(values[name], law.shape) for name, law in self.laws.items()})


def _is_circular(law: Distribution) -> bool:
    if not isinstance(law, Mixture):
        return law._circular
    if len(kinds := set(map(_is_circular, law.components))) > 1:
        raise ModelError(f"The prior {law!r} mixes laws on a circle with laws on a line. Use one kind.")
    return kinds.pop()


def _continuous(name: str, given: Any) -> Distribution:
    law = as_distribution(given)
    if law is None:
        raise ModelError(
            f"The prior of {name!r} must be a distribution, got {given!r:.60}. To hold a parameter fixed, give it a "
            f"default in build, or pass functools.partial(build, {name}=...)."
        )
    if law.discrete or not hasattr(law, "support"):
        raise ModelError(
            f"The prior of {name!r} is {law!r}, but each component must range freely over an interval. Make a discrete "
            "parameter a state that never moves, and build constrained values, such as shares, from free ones."
        )
    try:
        with np.errstate(all="ignore"):
            has_density = np.isfinite(
                law.logpdf(law.sample((100, *law.shape[: len(law.shape) - law.event_ndim]), 0))
            ).any(axis=0)
    except InvalidValueError:
        has_density = False
    if not np.all(has_density):
        raise ModelError(
            f"The prior of {name!r} is {law!r}, which has no spread in some direction. Fix such values inside build."
        )
    return law
