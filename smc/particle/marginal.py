"""A Kalman filter inside each particle, for the states that are linear-Gaussian given the others.

Those states' columns hold their mean, and further columns a factor of their covariance. A move is affine in that
factor's variables and in its own normal draws. Triangularising its slopes, sampled states first, splits it into
what must be drawn now and what stays Gaussian. So a sampled state may itself depend on the linear ones, and its
noise may be singular, or correlated with theirs (Schön, Gustafsson and Nordlund, 2005).
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc.errors import ModelError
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
from smc.tracing.derivatives import AFFINE, jacobian
from smc.tracing.graph import sparse_algebra
from smc.tracing.linearity import is_affine
from smc.tracing.symbol import spread
from smc.tracing.ufuncs import FLOAT

VARIANCES, FACTOR = "variances of the linear states", "factor of the linear states"


def split_readings(sensor: Component, x: States, inputs: Inputs) -> tuple[list[GaussianReading], Any]:
    """Return a sensor's Gaussian factors, and the log-density under its others."""
    conditional = evaluate(sensor, x, inputs)
    if not sensor.has_distribution:
        return [], conditional.log_likelihood()
    factors = conditional.observed()
    others = total([0.0, *(f.log_likelihood() for f in factors if not is_gaussian(f.distribution))], len(x))
    return [GaussianReading.of(f, x) for f in factors if is_gaussian(f.distribution)], others


def exposed(sensor: Component, x: States, inputs: Inputs) -> tuple[Any, Any]:
    """Return what of a sensor must be affine in the linear states, and what must be free of them."""
    readings, others = split_readings(sensor, x, inputs)
    others = spread(graph_in(x), others, (len(x),))[:, None]
    means = _means(readings) if readings else np.zeros_like(others)
    return means, np.concatenate([others, *(reading.fixed() for reading in readings)], axis=1)


@dataclass(frozen=True)
class Marginal:
    """`linear` lists the columns that are integrated out. Unless that is `proven`, each call tests it."""

    layout: Layout
    dtypes: dict[str, np.dtype]
    linear: list[int]
    proven: bool

    @property
    def sampled(self) -> list[int]:
        """The other columns of floats."""
        floats = (k for name, span in self.layout.columns.items() for k in span if self.dtypes[name] == FLOAT)
        return [column for column in floats if column not in self.linear]

    def extended(self) -> Layout:
        return self.layout.extended({VARIANCES: (len(self.linear),), FACTOR: (len(self.linear) ** 2,)})

    def start_factor(self, model: Specification) -> np.ndarray:
        """Of the sampled columns, then the linear ones."""
        return triangularise(initial_moments(model.initial_distribution(1))[1][None, self.sampled + self.linear])[0]

    def start(self, model: Specification, n: int, rng: np.random.Generator) -> dict[str, Any]:
        """States with a Gaussian start are conditioned on the sampled ones. Any others are known once drawn."""
        mean, _, gaussian = initial_moments(model.initial_distribution(1))
        drawn = model.draw_initial(n, rng)
        table = np.where(gaussian, mean, self.layout.join(drawn))
        with np.errstate(all="ignore"):
            lower = self.start_factor(model)
        return self._settle(self.layout.split(table, self.dtypes), np.broadcast_to(lower, (n, *lower.shape)), rng)

    def move(
        self, operation: Operation, held: Container[int], transition: Component, x: States, inputs: Inputs, rng: Any
    ) -> dict[str, Any]:
        own, d, order = only(self.layout.shapes, x), len(self.linear), self.sampled + self.linear
        steering = Reparameterisation(lambda x, rng: operation(transition, x, inputs, rng), own, rng, held)

        def nearby(offset: Any) -> Any:
            return self._columns(steering.probe(offset[:, d:], self._displaced(x, offset[:, :d])), order, x)

        def in_full(offset: Any) -> tuple[Any, Any]:
            table = self.layout.join(steering.finish(offset[:, d:], self._displaced(x, offset[:, :d])))
            return table[:, order], np.delete(table, order, axis=1)

        shape = len(x), d + steering.size
        self._require(self.proven or is_affine(in_full, shape, None))
        slopes = jacobian(nearby, self._columns(steering.centre, order, x), shape, steering.graph, AFFINE)
        with sparse_algebra(steering.graph):
            return self._settle(steering.centre, triangularise(slopes), rng)

    def weigh(self, sensor: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        own = only(self.layout.shapes, x)
        readings, density = split_readings(sensor, own, inputs)

        def nearby(offset: Any) -> Any:
            return _means(split_readings(sensor, self._displaced(x, offset), inputs)[0])

        shape = len(x), len(self.linear)
        self._require(self.proven or is_affine(lambda w: exposed(sensor, self._displaced(x, w), inputs), shape, None))
        result: dict[str, Any] = {}
        if readings:
            slopes = jacobian(nearby, _means(readings), shape, graph_in(x), AFFINE)
            residuals = np.concatenate([reading.residual() for reading in readings], axis=1)
            with sparse_algebra(graph_in(x)):
                white = whiten_all(readings, np.concatenate([residuals[:, :, None], slopes], axis=2))
                given = condition(white[:, :, 1:], white[:, :, 0], self._factor(x))
                density = density + sum(r.log_constant() for r in readings) - 0.5 * (given.misfit + given.log_det)
                result = self._shifted(own, self.linear, given.shift) | self._spreads(given.rows)
        require(density, LOG_DENSITY, "the log-density")
        return result | {DENSITY: density}

    def _require(self, affine: bool) -> None:
        if not affine:
            raise ModelError(
                f"It is not linear-Gaussian in {[self.layout.labels[k] for k in self.linear]}, given the other states. "
                "Name fewer in linear_states, or use method='guided' or 'bootstrap'."
            )

    def _settle(self, centre: dict[str, Any], lower: Any, rng: Any) -> dict[str, Any]:
        """Draw the variables that the sampled states are made of. The rest stay in the factor."""
        n, s = len(lower), len(self.sampled)
        if s:
            shift = times(lower[:, :, :s], rng.standard_normal((n, s)))
            centre = self._shifted(centre, self.sampled + self.linear, shift)
        return wrap_angles(self.layout.angles, centre) | self._spreads(lower[:, s:, s:])

    def _spreads(self, factor: Any) -> dict[str, Any]:
        variances = np.sum(factor * factor, axis=-1)
        require(variances, FINITE, "the variance of a linear state")
        return {VARIANCES: variances, FACTOR: factor.reshape(len(factor), -1)}

    def _factor(self, x: States) -> Any:
        return x[FACTOR].reshape(len(x), len(self.linear), len(self.linear))

    def _displaced(self, x: States, offset: Any) -> States:
        return States(self._shifted(x, self.linear, times(self._factor(x), offset)), len(x))

    def _shifted(self, states: Any, columns: list[int], shift: Any) -> dict[str, Any]:
        result = {}
        for name, span in self.layout.columns.items():
            result[name] = value = states[name]
            if not set(span).isdisjoint(columns):
                parts = [value[:, k] for k in range(len(span))] if self.layout.shapes[name] else [value]
                parts = [
                    v + shift[:, columns.index(k)] if k in columns else v for k, v in zip(span, parts, strict=True)
                ]
                result[name] = np.stack(parts, axis=1) if self.layout.shapes[name] else parts[0]
        return result

    def _columns(self, states: dict[str, Any], columns: list[int], x: States) -> Any:
        shapes, graph = self.layout.shapes, graph_in(x)
        return self.layout.join({name: spread(graph, states[name], (len(x), *shapes[name])) for name in shapes})[
            :, columns
        ]


def _means(readings: list[GaussianReading]) -> Any:
    return np.concatenate([reading.mean for reading in readings], axis=1)
