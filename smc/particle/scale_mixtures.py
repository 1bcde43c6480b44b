"""Readings whose noise is normal once a scale or a label is known, for the Rao-Blackwellised filter.

Student and Laplace noise are normal with a random variance, and a mixture has a random label (Andrews and Mallows,
1974). Each particle lists a few candidates for these, and weighs each by the density that its Kalman filter then gives
the reading. It draws one candidate by those weights, and is itself weighed by their sum.

Every label is a candidate, so labels are summed over exactly. A scale has two: one is drawn from its prior, and one
given the innovation, which finds the outliers. They are weighted by the balance heuristic (Veach and Guibas, 1995).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from smc.distributions import Distribution, Laplace, Mixture, MultivariateNormal, MultivariateStudentT, Normal, StudentT
from smc.distributions.special import log_rising, log_sum_exp
from smc.particle.square_roots import condition
from smc.ssm.factors import Factor
from smc.ssm.gaussians import GaussianReading
from smc.ssm.views import States, graph_in
from smc.tracing.symbol import as_array, spread
from smc.typing import Array

_STUDENT = StudentT, MultivariateStudentT
_NORMAL_GIVEN_A_SCALE = Normal, MultivariateNormal, Laplace, *_STUDENT
_LEAST_DRAW = 1e-300  # A gamma draw of a very small shape may round to zero.
_MOST_VARIANCE = 1e13  # The rate of a larger one would round away beside the prior's.


class Source(NamedTuple):
    """One component of the noise on some cells.

    Attributes
    ----------
    kind : type
        That of its distribution.
    log_constant : array of shape (n,)
        The log of its probability times its density at its centre, with a scale of one.
    residuals : array of shape (n, cells)
        The readings less their means, whitened. They are zero for a component that is not normal at any scale, and
        its whole density is then in `log_constant`.
    n_seen : number
        How many of the cells are observed.
    df : array of shape (n,)
        The degrees of freedom, or zero if it has none.
    """

    kind: type
    log_constant: Array
    residuals: Array
    n_seen: Array
    df: Array


class MixedReading(NamedTuple):
    """A factor of a sensor. Its `groups` of cells are independent, and each lists the sources of its noise."""

    factor: Factor
    groups: list[list[Source]]

    @classmethod
    def of(cls, factor: Factor, x: States) -> MixedReading:
        components = _components(factor.distribution)
        if factor.distribution.event_ndim:
            return cls(factor, [[_joint_source(factor, x, *component) for component in components]])
        cells = range(factor.is_angle.size)
        return cls(factor, [[_source_of_cell(factor, x, k, *component) for component in components] for k in cells])

    def means(self) -> Array:
        """Return the sources' whitened means, measured from the readings, side by side."""
        return -np.concatenate([source.residuals for group in self.groups for source in group], axis=1)

    def fixed(self) -> Array:
        """Return what may not depend on the linear states."""
        sources = [source for group in self.groups for source in group]
        return np.stack([value for source in sources for value in (source.log_constant, source.df)], axis=1)


def is_scale_mixture(distribution: Distribution) -> bool:
    """Return whether a distribution is normal given a scale, or is a continuous mixture with such a component."""
    parts = [part for _, part in _components(distribution)]
    return any(type(part) in _NORMAL_GIVEN_A_SCALE for part in parts) and not any(part.discrete for part in parts)


def condition_on_group(group: list[Source], shift: Array, factor: Array, rng: Any) -> tuple[Array, Array, Array]:
    """Draw the scale and the label of some cells' noise, and condition on their readings.

    The first rows of `shift` and of `factor` belong to the sources' whitened means. Returns the other rows of both,
    given the readings, and an unbiased estimate of the readings' density, as its logarithm.
    """
    candidates, log_weights = [], []
    for source in group:
        size = source.residuals.shape[1]
        innovations, slopes = source.residuals - shift[:, :size], factor[:, :size]
        shift, factor = shift[:, size:], factor[:, size:]
        for log_weight, precision in _precisions(source, innovations, slopes, rng):
            white = np.concatenate([innovations[:, :, None], slopes], axis=2) * np.sqrt(precision)[:, None, None]
            fit = condition(white[:, :, 1:], white[:, :, 0], slopes[:, :0])
            log_density = 0.5 * (source.n_seen * np.log(precision) - fit.squared_distance - fit.log_det)
            candidates.append(white)
            log_weights.append(source.log_constant + log_weight + log_density)
    log_total = log_sum_exp(log_weights)
    chosen, point = candidates[0], rng.random(len(factor))
    for log_weight, candidate in zip(log_weights, candidates[1:], strict=False):
        point = point - np.exp(log_weight - log_total)
        chosen = np.where((point >= 0)[:, None, None], candidate, chosen)
    posterior = condition(chosen[:, :, 1:], chosen[:, :, 0], factor)
    return shift + posterior.shift, posterior.factor, log_total


def _precisions(source: Source, innovations: Array, slopes: Array, rng: Any) -> Iterator[tuple[Array, Array]]:
    """Yield candidates for the precision of a source's whitened noise, each after its log importance weight."""
    squared_distance = np.minimum(np.sum(innovations * innovations, axis=1), 1 / _LEAST_DRAW)
    if source.kind in _STUDENT:
        # The guided precision has the distribution that would be exact if the states were known.
        prior = source.df / 2, source.df / 2
        yield from _gamma_candidates(*prior, source.n_seen / 2, squared_distance / 2, rng)
    elif source.kind is Laplace:
        # The variance is exponential with mean 2. The guided one makes up what the prediction's variance leaves out.
        mean = 1 + np.clip(np.sqrt(squared_distance) - np.sum(slopes * slopes, axis=(1, 2)), 0.0, _MOST_VARIANCE)
        prior = np.ones_like(mean), 0.5
        for log_weight, variance in _gamma_candidates(*prior, source.n_seen, source.n_seen * (2 / mean - 0.5), rng):
            yield log_weight, 1 / variance
    else:
        yield 0.0, np.ones_like(squared_distance)


def _gamma_candidates(
    shape: Array, rate: Array, more_shape: Array, more_rate: Array, rng: Any
) -> Iterator[tuple[Array, Array]]:
    """Draw from a gamma prior p, and from a gamma q with more shape and rate. Yield log(p / (p + q)), and the draw."""
    for own_shape, own_rate in (shape, rate), (shape + more_shape, rate + more_rate):
        draw = np.maximum(rng.standard_gamma(own_shape, len(shape)) / own_rate, _LEAST_DRAW)
        log_constant = shape * np.log1p(more_rate / rate) - log_rising(shape, more_shape)
        log_ratio = log_constant + more_shape * np.log((rate + more_rate) * draw) - more_rate * draw
        yield -(np.maximum(log_ratio, 0.0) + np.log1p(np.exp(-np.abs(log_ratio)))), draw


def _components(distribution: Distribution) -> list[tuple[Array, Any]]:
    return distribution._flattened() if type(distribution) is Mixture else [(1.0, distribution)]


def _joint_source(factor: Factor, x: States, weight: Array, part: Any) -> Source:
    if type(part) not in _NORMAL_GIVEN_A_SCALE:
        return _source(factor, x, weight, part, replace(factor, distribution=part).log_likelihood())
    is_student = type(part) is MultivariateStudentT
    reading = GaussianReading.of(replace(factor, distribution=part._normal if is_student else part), x)
    return _source(factor, x, weight, part, reading.log_constant(), reading, part.df if is_student else 0.0)


def _source_of_cell(factor: Factor, x: States, cell: int, weight: Array, part: Any) -> Source:
    def own(value: Array) -> Array:
        """Return the cell's item of a value that may differ from particle to particle."""
        return spread(graph_in(x), value, (len(x), *factor.shape)).reshape(len(x), -1)[:, cell]

    def shared(value: Array) -> Array:
        return value[cell] if factor.shape and value is not None else value

    alone = Factor(factor.key, (), None, None, *map(shared, (factor.is_angle, factor.reading, factor.observed_cells)))
    if type(part) not in _NORMAL_GIVEN_A_SCALE:
        log_density = part._score(factor.reading, factor.observed_cells, factor.is_angle)
        return _source(alone, x, own(weight), part, own(log_density))
    reading = GaussianReading.of(replace(alone, distribution=Normal(own(part.loc), own(part.scale))), x)
    return _source(alone, x, own(weight), part, reading.log_constant(), reading, own(getattr(part, "df", 0.0)))


def _source(
    factor: Factor,
    x: States,
    weight: Array,
    part: Distribution,
    log_constant: Array,
    reading: GaussianReading | None = None,
    df: Array = 0.0,
) -> Source:
    graph, size = graph_in(x), math.prod(factor.shape)
    residuals = 0.0 if reading is None else reading.whiten(reading.residual()[:, :, None])[:, :, 0]
    return Source(
        type(part),
        spread(graph, np.log(weight) + log_constant, (len(x),)),
        spread(graph, residuals, (len(x), size)),
        size if factor.observed_cells is None else np.sum(as_array(factor.observed_cells)),
        spread(graph, df, (len(x),)),
    )
