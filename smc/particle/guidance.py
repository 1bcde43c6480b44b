"""Derives a proposal from the model: the distribution of a move's normal draws, given the readings that follow it.

The readings are linearised in those draws. Where they are linear already, and Gaussian, the proposal is the
locally optimal one (Doucet, Godsill and Andrieu, 2000). Elsewhere a share of the particles ignores it, which keeps
every weight bounded (Hesterberg, 1995).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from smc.particle.square_roots import condition, times
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import wrap_angles
from smc.ssm.gaussians import GaussianReading, is_gaussian, whiten_all
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.operations import DENSITY
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.views import States
from smc.tracing.checks import unchecked
from smc.tracing.derivatives import COARSE_STEP, jacobian
from smc.tracing.graph import sparse_algebra
from smc.tracing.linearity import is_affine
from smc.tracing.symbol import is_zero, spread
from smc.typing import Array

DEFENSIVE_SHARE = 0.1
_STRIDE = 2.0  # Each pass lets the point of linearisation lie this many more standard deviations from zero.
_TAIL_DEGREES = 4.0  # Student's t with these degrees of freedom replaces a predictive density that is approximate.


class Linearised(NamedTuple):
    """Whitened readings as a linear function of a move's draws: ``residuals = slopes @ draws + unit noise``."""

    residuals: Array
    slopes: Array
    log_constant: Array  # The readings have this log-density where the noise is zero.
    gaussian: bool  # It is true if the sensors' own distributions are Gaussian.


@dataclass(frozen=True)
class Guide:
    """A proposal that is derived from the sensors with readings in some rows. Those sensors are the move's peers."""

    layout: Layout
    dtypes: dict[str, np.dtype]
    sensors: tuple[Component, ...]

    def propose(self, move: Reparameterisation, inputs: Inputs, rng: Any, n_passes: int) -> dict[str, Array]:
        """Return the moved states, with the log of the ratio of the transition's density to the proposal's.

        A linearisation that is not exact is repeated around its own answer, which may stray only so far at a time.
        """
        n_particles, n_draws, graph = move.n, move.size, move.graph
        if not n_draws:
            return wrap_angles(self.layout.angles, move.centre)
        linear = self._linearise(move, inputs, None)
        if is_zero(linear.slopes):  # The states may set only the readings' spread.
            return wrap_angles(self.layout.angles, move.finish(rng.standard_normal((n_particles, n_draws))))
        exact = linear.gaussian and self._is_exact(move, inputs)
        for n_done in range(1, n_passes + 1):
            with sparse_algebra(graph):
                identity = spread(graph, np.eye(n_draws), (n_particles, n_draws, n_draws))
                posterior = condition(linear.slopes, linear.residuals, identity)
            usable = np.isfinite(posterior.squared_distance + posterior.log_det)
            if exact or n_done == n_passes:
                break
            around = np.clip(posterior.shift, -_STRIDE * n_done, _STRIDE * n_done)
            linear = self._linearise(move, inputs, np.where(usable[:, None], around, 0.0))
        noise = rng.standard_normal((n_particles, n_draws))
        is_guided = usable if exact else usable & (rng.random(n_particles) >= DEFENSIVE_SHARE)
        with sparse_algebra(graph):
            draws = np.where(is_guided[:, None], posterior.shift + times(posterior.factor, noise), noise)
            # The proposal's density over the prior's is the linearised likelihood over its integral.
            residuals = linear.residuals - times(linear.slopes, draws)
            log_ratio = 0.5 * (posterior.log_det + posterior.squared_distance - np.sum(residuals * residuals, axis=-1))
        if not exact:  # The defensive mixture has the ratio share + (1 - share) * ratio.
            excess = log_ratio + math.log(1 / DEFENSIVE_SHARE - 1)
            log_ratio = math.log(DEFENSIVE_SHARE) + np.maximum(excess, 0.0) + np.log1p(np.exp(-np.abs(excess)))
        states = wrap_angles(self.layout.angles, move.finish(draws))
        return states | {DENSITY: np.where(usable, -log_ratio, 0.0)}

    def predict(self, move: Reparameterisation, inputs: Inputs, gaussian_move: bool) -> Array:
        """Return the readings' log-density before the move is made. It is finite, so that no particle is ruled out."""
        linear = self._linearise(move, inputs, None)
        with sparse_algebra(move.graph):
            squared_distance = np.sum(linear.residuals * linear.residuals, axis=-1)
            log_det = 0.0
            if move.size:
                posterior = condition(linear.slopes, linear.residuals, np.zeros_like(linear.slopes[:, :1]))
                squared_distance, log_det = posterior.squared_distance, posterior.log_det
        if not (gaussian_move and linear.gaussian and self._is_exact(move, inputs)):
            squared_distance = (_TAIL_DEGREES + linear.residuals.shape[1]) * np.log1p(squared_distance / _TAIL_DEGREES)
        log_density = linear.log_constant - 0.5 * (squared_distance + log_det)
        return np.where(np.isfinite(log_density), log_density, 0.0)

    def _is_exact(self, move: Reparameterisation, inputs: Inputs) -> bool:
        """Return whether the readings' means are linear in the draws, and their spreads independent of the draws."""

        def means_and_fixed(draws: Array) -> tuple[Array, Array]:
            readings = self._readings(move.probe(draws), inputs)
            means, fixed = zip(*((reading.mean, reading.fixed()) for reading in readings), strict=True)
            return np.concatenate(means, axis=1), np.concatenate(fixed, axis=1)

        return not move.size or is_affine(means_and_fixed, (move.n, move.size), move.graph)

    def _linearise(self, move: Reparameterisation, inputs: Inputs, around: Array | None) -> Linearised:
        """Linearise the readings in the move's draws, around some values of them or else around zero."""

        def residuals(readings: list[GaussianReading]) -> Array:
            return np.concatenate([reading.residual() for reading in readings], axis=1)

        def nearby(offset: Array) -> Array:
            return residuals(self._readings(move.probe(offset if around is None else around + offset), inputs))

        with unchecked():
            readings = self._readings(move.centre if around is None else move.probe(around), inputs)
            table = [residuals(readings)[:, :, None]]
            if move.size:
                table.append(-jacobian(nearby, table[0][:, :, 0], (move.n, move.size), move.graph, COARSE_STEP))
            with sparse_algebra(move.graph):
                white = whiten_all(readings, np.concatenate(table, axis=2))
                at_zero = white[:, :, 0] if around is None else white[:, :, 0] + times(white[:, :, 1:], around)
                log_constant = sum(reading.log_constant() for reading in readings)
        gaussian = all(is_gaussian(reading.factor.distribution) for reading in readings)
        return Linearised(at_zero, white[:, :, 1:], log_constant, gaussian)

    def _readings(self, states: dict[str, Any], inputs: Inputs) -> list[GaussianReading]:
        wrapped = wrap_angles(self.layout.angles, states)
        typed = {
            name: value.astype(np.promote_types(value.dtype, self.dtypes[name])) for name, value in wrapped.items()
        }
        x = States(typed, len(next(iter(typed.values()))))
        return [
            GaussianReading.of(factor, x)
            for place, sensor in enumerate(self.sensors)
            for factor in evaluate(sensor, x, inputs.peer(place)).observed()
        ]
