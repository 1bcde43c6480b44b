"""A model's laws seen as Gaussians: exactly where they are, and by their first two moments where they are not."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from smc import distributions
from smc.angles import wrap
from smc.distributions import Distribution, MultivariateNormal, Normal
from smc.distributions.frozen import as_distribution
from smc.distributions.special import LOG_ROOT_TWO_PI
from smc.ssm import laws
from smc.ssm.components import Transition, defines
from smc.ssm.layout import Layout, names_in
from smc.ssm.views import States, Step, graph_in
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
    return law if isinstance(law, _LABELS) else law._gaussian()


def transported(law: Distribution) -> Distribution:
    """The same law, drawn by way of a standard normal where its quantile function allows."""
    return _Transported(law) if isinstance(law, _INVERTIBLE) else law


class _Transported(Normal):
    def __init__(self, law: Distribution) -> None:
        self._law, self.shape = law, law.shape

    def _sample(self, rng: Any, shape: tuple[int, ...]) -> Any:
        return self._law._icdf(np.clip(special.ndtr(rng.standard_normal(shape)), 1e-300, 1 - 2.0**-53))


def replaced(mapping: Any, change: Callable[[Distribution], Distribution]) -> Any:
    """A mapping with each of its distributions changed."""
    if not isinstance(mapping, Mapping):
        return mapping  # for `laws` to refuse
    return {key: value if (law := as_distribution(value)) is None else change(law) for key, value in mapping.items()}


def changed_move(
    change: Callable[[Distribution], Distribution],
    layout: Layout,
    transition: Transition,
    x: States,
    step: Step,
    rng: Any,
) -> dict[str, Any]:
    """As `laws.move`, with each distribution changed. A simulator stays as it is."""
    if not defines(transition, "distribution"):
        return laws.move(layout, transition, x, step, rng)
    return laws.keep_booleans(
        x, laws.draw(replaced(transition.distribution(x, step), change), layout.shapes, len(x), rng, "state")
    )


def initial_moments(layout: Layout, initial: Mapping[Any, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and a factor of the Gaussian part of an initial law, and which columns that part covers."""
    means, roots, covered = [], [], []
    for key, value in initial.items():
        size = sum(len(layout.columns[name]) for name in names_in(key))
        law: Any = as_distribution(value)
        law = Normal(np.array(value, float), 0.0) if law is None else law
        covered += [is_gaussian(law)] * size
        law = law if is_gaussian(law) else Normal(0.0, 0.0)
        means.append(np.broadcast_to(law.mean, size))
        roots.append(law._root if law.event_ndim else np.diag(np.broadcast_to(law.scale, size)))
    return np.concatenate(means), linalg.block_diag(*roots), np.array(covered)


class GaussianReading(NamedTuple):
    """Some cells of a row, as ``mean + noise``. Cells that are not `seen` count for nothing."""

    mean: Any  # (n, k)
    entry: laws.Entry
    law: Any

    @classmethod
    def of(cls, entry: laws.Entry, x: States) -> GaussianReading:
        law: Any = entry.law._gaussian()
        entry = entry._replace(angular=np.ones_like(entry.angular)) if entry.law._circular else entry
        if entry.law.discrete and not law.event_ndim:  # a probability never exceeds one, so nor may this density
            law = Normal(law.loc, np.sqrt(law.scale**2 + 1 / math.tau))
        mean = law._centre() if entry.angular.ndim else law._centre()[..., None]
        return cls(spread(graph_in(x), mean, (len(x), entry.angular.size)), entry, law)

    def residual(self) -> Any:
        """With shape (n, k), and with angles wrapped."""
        residual = np.reshape(self.entry.reading, -1) - self.mean
        return np.where(self.entry.angular, wrap(residual), residual)

    def fixed(self) -> Any:
        """What must not vary with a variable in which this reading is linear-Gaussian: its scales, and its turns."""
        scales = self.whiten(np.ones_like(self.mean[:, :, None]))[:, :, 0]
        turns = np.rint((np.reshape(self.entry.reading, -1) - self.mean) / math.tau)
        return np.concatenate([scales, np.where(self.entry.angular, turns, 0.0)], axis=1)

    def whiten(self, columns: Any) -> Any:
        """Columns of shape (n, k, m), in units that make the noise standard normal."""
        if self.entry.seen is not None:
            columns = np.where(np.reshape(self.entry.seen, (-1, 1)), columns, 0.0)
        if isinstance(self.law, MultivariateNormal):
            return self.law._seen_factors(self.entry.seen).whitener @ columns
        return columns * (1 / self._scale())[..., None]

    def log_constant(self) -> Any:
        """The log-density of a reading at its mean."""
        seen = np.ones(self.entry.angular.size, bool) if self.entry.seen is None else self.entry.seen
        if isinstance(self.law, MultivariateNormal):
            log_scale = 0.5 * self.law._seen_factors(self.entry.seen).log_det
        else:
            log_scale = np.sum(np.log(self._scale()), axis=-1)
        return -log_scale - np.sum(seen) * LOG_ROOT_TWO_PI

    def _scale(self) -> Any:
        scale = self.law._noisy_scale(self.entry.seen)
        return (scale if self.entry.angular.ndim else scale[..., None]) * np.ones(math.prod(self.entry.angular.shape))


def whiten_all(readings: Sequence[GaussianReading], columns: Any) -> Any:
    """`GaussianReading.whiten`, for several laid end to end."""
    stops = np.cumsum([reading.mean.shape[1] for reading in readings]).tolist()
    spans = zip(readings, [0, *stops], stops, strict=False)
    return np.concatenate([reading.whiten(columns[:, first:stop]) for reading, first, stop in spans], axis=1)
