"""A Kalman filter inside each particle, for the states that are linear-Gaussian given the others.

Those states' columns hold their mean, and further columns a factor of their covariance. A move is affine in that
factor's variables and in its own normal draws. Triangularising its slopes, sampled states first, splits it into
what must be drawn now and what stays Gaussian. So a sampled state may itself depend on the linear ones, and its
noise may be singular, or correlated with theirs (Schön, Gustafsson and Nordlund, 2005).
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from smc.errors import ModelError
from smc.particle.scale_mixtures import MixedReading, condition_on_group, is_scale_mixture
from smc.particle.square_roots import condition, times, triangularise
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import total, wrap_angles
from smc.ssm.gaussians import GaussianReading, initial_moments, is_gaussian, whiten_all
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Operation
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.specification import Specification
from smc.ssm.views import States, graph_in, only
from smc.tracing.checks import FINITE, LOG_DENSITY, require
from smc.tracing.derivatives import UNIT_STEP, jacobian
from smc.tracing.graph import sparse_algebra
from smc.tracing.linearity import is_affine
from smc.tracing.symbol import is_zero, spread
from smc.tracing.ufuncs import FLOAT
from smc.typing import Array

VARIANCES = "variances of the linear states"
FACTOR = "factor of the linear states"


class SensorFactors(NamedTuple):
    """A sensor's factors that are Gaussian; those that are so given a scale or a label; and the others' log-density."""

    gaussian: list[GaussianReading]
    mixed: list[MixedReading]
    log_density: Array

    @classmethod
    def of(cls, sensor: Component, x: States, inputs: Inputs) -> SensorFactors:
        conditional = evaluate(sensor, x, inputs)
        if not sensor.has_distribution:
            return cls([], [], conditional.log_likelihood())
        gaussian, mixed, others = [], [], [0.0]
        for factor in conditional.observed():
            if is_gaussian(factor.distribution):
                gaussian.append(GaussianReading.of(factor, x))
            elif is_scale_mixture(factor.distribution):
                mixed.append(MixedReading.of(factor, x))
            else:
                others.append(factor.log_likelihood())
        return cls(gaussian, mixed, total(others, len(x)))

    def means(self) -> Array:
        """Return the means of the Gaussian factors, and then the whitened means of the mixed ones."""
        means = [*(reading.mean for reading in self.gaussian), *(reading.means() for reading in self.mixed)]
        return np.concatenate(means, axis=1)


def means_and_fixed(sensor: Component, x: States, inputs: Inputs) -> tuple[Array, Array]:
    """Return a sensor's means, which must be affine in the linear states, and what must not depend on those."""
    factors = SensorFactors.of(sensor, x, inputs)
    others = spread(graph_in(x), factors.log_density, (len(x),))[:, None]
    fixed = [reading.fixed() for readings in (factors.gaussian, factors.mixed) for reading in readings]
    return factors.means() if fixed else np.zeros_like(others), np.concatenate([others, *fixed], axis=1)


@dataclass(frozen=True)
class Marginal:
    """The start, the move and the weighting of particles that each carry a Kalman filter.

    `linear` lists the columns that are integrated out. Unless their linearity is `proven`, each call tests it.
    """

    layout: Layout
    dtypes: dict[str, np.dtype]
    linear: list[int]
    proven: bool

    @property
    def sampled(self) -> list[int]:
        """The columns of floats that are not integrated out."""
        floats = (k for name, span in self.layout.columns.items() for k in span if self.dtypes[name] == FLOAT)
        return [column for column in floats if column not in self.linear]

    def extended(self) -> Layout:
        n_linear = len(self.linear)
        return self._before_the_covariance().extended({VARIANCES: (n_linear,), FACTOR: (n_linear**2,)})

    def _before_the_covariance(self) -> Layout:
        return self.layout

    def start_factor(self, model: Specification) -> np.ndarray:
        """Return a triangular factor of the start's covariance, for the sampled columns and then the linear ones."""
        return triangularise(initial_moments(model.initial_distribution(1))[1][None, self.sampled + self.linear])[0]

    def start(self, model: Specification, n: int, rng: np.random.Generator) -> dict[str, Any]:
        """Draw the first particles.

        Linear states with a Gaussian start are conditioned on the sampled ones. Any others are known once drawn.
        """
        mean, _, gaussian = initial_moments(model.initial_distribution(1))
        drawn = model.draw_initial(n, rng)
        table = np.where(gaussian, mean, self.layout.join(drawn))
        with np.errstate(all="ignore"):
            lower = self.start_factor(model)
        return self._draw_sampled(self.layout.split(table, self.dtypes), np.broadcast_to(lower, (n, *lower.shape)), rng)

    def move(
        self, operation: Operation, held: Container[int], transition: Component, x: States, inputs: Inputs, rng: Any
    ) -> dict[str, Any]:
        """Draw the sampled states, and predict the linear ones given them. `held` lists normal draws to sample too."""
        centre, slopes = self._predict(operation, held, transition, x, inputs, rng)
        with sparse_algebra(graph_in(x)):
            return self._draw_sampled(centre, triangularise(slopes), rng)

    def _predict(
        self, operation: Operation, held: Container[int], transition: Component, x: States, inputs: Inputs, rng: Any
    ) -> tuple[dict[str, Any], Array]:
        """Return the means after a move, and a factor of the floats' covariance, with the sampled ones first."""
        own = only(self.layout.shapes, x)
        n_linear = len(self.linear)
        order = self.sampled + self.linear
        move = Reparameterisation(lambda x, rng: operation(transition, x, inputs, rng), own, rng, held)

        # An offset holds the variables of the linear states' factor, and then the move's normal draws.
        def nearby(offset: Array) -> Array:
            return self._columns(move.probe(offset[:, n_linear:], self._displaced(x, offset[:, :n_linear])), order, x)

        def in_full(offset: Array) -> tuple[Array, Array]:
            table = self.layout.join(move.finish(offset[:, n_linear:], self._displaced(x, offset[:, :n_linear])))
            return table[:, order], np.delete(table, order, axis=1)

        shape = len(x), n_linear + move.size
        self._require_affine(self.proven or is_affine(in_full, shape, None))
        return move.centre, jacobian(nearby, self._columns(move.centre, order, x), shape, move.graph, UNIT_STEP)

    def weigh(self, sensor: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        """Update each particle's Kalman filter by a sensor's readings, and give their marginal log-density."""
        own = only(self.layout.shapes, x)
        factors = SensorFactors.of(sensor, own, inputs)

        def nearby(offset: Array) -> Array:
            return SensorFactors.of(sensor, self._displaced(x, offset), inputs).means()

        def in_full(offset: Array) -> tuple[Array, Array]:
            return means_and_fixed(sensor, self._displaced(x, offset), inputs)

        shape = len(x), len(self.linear)
        self._require_affine(self.proven or is_affine(in_full, shape, None))
        log_density, result = factors.log_density, {}
        if factors.gaussian or factors.mixed:
            slopes = jacobian(nearby, factors.means(), shape, graph_in(x), UNIT_STEP)
            with sparse_algebra(graph_in(x)):
                shift, factor, log_density = _update(factors, slopes, self._factor(x), rng)
                result = self._shifted(own, self.linear, shift) | self._covariance_columns(factor)
        require(log_density, LOG_DENSITY, "the log-density")
        return result | {DENSITY: log_density}

    def realise(self, table: np.ndarray, shared_factor: Any, rng: np.random.Generator) -> np.ndarray:
        """Return the states in a table of particles, with the linear ones drawn from each particle's Gaussian."""
        first, n_linear = self.extended().columns[FACTOR].start, len(self.linear)
        factors = (table[first:] if len(table) > first else shared_factor).reshape(n_linear, n_linear, -1)
        states = table[: len(self.layout.labels)].copy()
        states[self.linear] += np.sum(factors * rng.standard_normal((n_linear, table.shape[1])), axis=1)
        return states

    def _require_affine(self, affine: bool) -> None:
        if not affine:
            raise ModelError(
                f"It is not linear-Gaussian in {[self.layout.labels[k] for k in self.linear]}, given the other states. "
                "Name fewer in linear_states, or use method='guided' or 'bootstrap'."
            )

    def _draw_sampled(self, centre: dict[str, Any], lower: Any, rng: Any) -> dict[str, Any]:
        """Draw the variables that the sampled states are made of. The rest stay in the factor."""
        n_sampled = len(self.sampled)
        shift = times(lower[:, :, :n_sampled], rng.standard_normal((len(lower), n_sampled))) if n_sampled else None
        return self._settled(centre, shift, lower[:, n_sampled:, n_sampled:])

    def _settled(self, centre: dict[str, Any], shift: Array, factor: Array) -> dict[str, Any]:
        """Return a particle's columns, once the draw of the sampled states has given a `shift` to all the floats."""
        if self.sampled:
            centre = self._shifted(centre, self.sampled + self.linear, shift)
        return wrap_angles(self.layout.angles, centre) | self._covariance_columns(factor)

    def _covariance_columns(self, factor: Any) -> dict[str, Any]:
        variances = np.sum(factor * factor, axis=-1)
        require(variances, FINITE, "the variance of a linear state")
        return {VARIANCES: variances, FACTOR: factor.reshape(len(factor), -1)}

    def _factor(self, x: States) -> Any:
        return x[FACTOR].reshape(len(x), len(self.linear), len(self.linear))

    def _displaced(self, x: States, offset: Any) -> States:
        """Return the states at which the standard normal variables of the factor equal `offset`."""
        return States(self._shifted(x, self.linear, times(self._factor(x), offset)), len(x))

    def _shifted(self, states: Any, columns: list[int], shift: Any) -> dict[str, Any]:
        """Return the model's states, with `shift` added to some of their columns."""
        result = {}
        for name, span in self.layout.columns.items():
            result[name] = value = states[name]
            if not set(span).isdisjoint(columns):
                items = [value[:, k] for k in range(len(span))] if self.layout.shapes[name] else [value]
                items = [
                    item + shift[:, columns.index(k)] if k in columns else item
                    for k, item in zip(span, items, strict=True)
                ]
                result[name] = np.stack(items, axis=1) if self.layout.shapes[name] else items[0]
        return result

    def _columns(self, states: Any, columns: list[int], x: States) -> Any:
        graph = graph_in(x)
        full = {name: spread(graph, states[name], (len(x), *shape)) for name, shape in self.layout.shapes.items()}
        return self.layout.join(full)[:, columns]


def _update(factors: SensorFactors, slopes: Array, factor: Array, rng: Any) -> tuple[Array, Array, Array]:
    """Return the shift of the linear states' means, their new factor, and the log-density of a sensor's readings."""
    log_density = factors.log_density
    n_gaussian = first = sum(reading.mean.shape[1] for reading in factors.gaussian)
    groups, rows = [], []
    for reading in factors.mixed:
        own = slopes[:, first : first + reading.means().shape[1]]
        first += own.shape[1]
        if is_zero(own):  # It says nothing of the linear states, so its scales need not be drawn.
            log_density = log_density + reading.factor.log_likelihood()
        else:
            groups += reading.groups
            rows.append(own)
    factor = np.concatenate([*rows, factor], axis=1)
    shift = np.zeros_like(factor[:, :, 0])
    if factors.gaussian:
        residuals = np.concatenate([reading.residual() for reading in factors.gaussian], axis=1)
        white = whiten_all(factors.gaussian, np.concatenate([residuals[:, :, None], slopes[:, :n_gaussian]], axis=2))
        shift, factor, squared_distance, log_det = condition(white[:, :, 1:], white[:, :, 0], factor)
        log_density = log_density + sum(reading.log_constant() for reading in factors.gaussian)
        log_density = log_density - 0.5 * (squared_distance + log_det)
    for group in groups:
        shift, factor, log_weight = condition_on_group(group, shift, factor, rng)
        log_density = log_density + log_weight
    return shift, factor, log_density
