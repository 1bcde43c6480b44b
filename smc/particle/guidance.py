"""Derives a proposal from the model: the law of a move's normal draws, given the readings that follow it.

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
from smc.tracing.derivatives import ROUGH, jacobian
from smc.tracing.graph import sparse_algebra
from smc.tracing.linearity import is_affine
from smc.tracing.symbol import is_zero, spread

DEFENSIVE_SHARE = 0.1
_STRIDE = 2.0  # in deviations of a draw
_TAIL_DEGREES = 4.0  # of the Student law that stands in for a predictive density which is only approximate


class Linearised(NamedTuple):
    """``residuals = slopes @ draws + unit noise``, and the readings' log-density where that noise is zero."""

    residuals: Any
    slopes: Any
    log_constant: Any
    gaussian: bool  # whether the sensors' own laws are


@dataclass(frozen=True)
class Guide:
    """The sensors that have readings in some rows. They are a part's peers."""

    layout: Layout
    dtypes: dict[str, np.dtype]
    sensors: tuple[Component, ...]

    def propose(self, move: Reparameterisation, inputs: Inputs, rng: Any, n_passes: int) -> dict[str, Any]:
        """The moved states, with the log of the ratio of the prior's density to the proposal's.

        A linearisation that is not exact is repeated around its own answer, which may stray only so far at a time.
        """
        n, m, graph = move.n, move.size, move.graph
        if not m:
            return wrap_angles(self.layout.angles, move.centre)
        line = self._linearise(move, inputs, None)
        if is_zero(line.slopes):  # as when the states set only the readings' spread
            return wrap_angles(self.layout.angles, move.finish(rng.standard_normal((n, m))))
        exact = line.gaussian and self._is_exact(move, inputs)
        for done in range(1, n_passes + 1):
            with sparse_algebra(graph):
                given = condition(line.slopes, line.residuals, spread(graph, np.eye(m), (n, m, m)))
            usable = np.isfinite(given.misfit + given.log_det)
            if exact or done == n_passes:
                break
            around = np.clip(given.shift, -_STRIDE * done, _STRIDE * done)
            line = self._linearise(move, inputs, np.where(usable[:, None], around, 0.0))
        plain = rng.standard_normal((n, m))
        steered = usable if exact else usable & (rng.random(n) >= DEFENSIVE_SHARE)
        with sparse_algebra(graph):
            draws = np.where(steered[:, None], given.shift + times(given.rows, plain), plain)
            # The proposal's density over the prior's is the linearised likelihood over its integral.
            miss = line.residuals - times(line.slopes, draws)
            log_ratio = 0.5 * (given.log_det + given.misfit - np.sum(miss * miss, axis=-1))
        if not exact:
            excess = log_ratio + math.log(1 / DEFENSIVE_SHARE - 1)
            log_ratio = math.log(DEFENSIVE_SHARE) + np.maximum(excess, 0.0) + np.log1p(np.exp(-np.abs(excess)))
        states = wrap_angles(self.layout.angles, move.finish(draws))
        return states | {DENSITY: np.where(usable, -log_ratio, 0.0)}

    def predict(self, move: Reparameterisation, inputs: Inputs, gaussian_move: bool) -> Any:
        """The log-density of the readings before the move is made. It is finite, so that no particle is ruled out."""
        line = self._linearise(move, inputs, None)
        with sparse_algebra(move.graph):
            misfit, log_det = np.sum(line.residuals * line.residuals, axis=-1), 0.0
            if move.size:
                *_, misfit, log_det = condition(line.slopes, line.residuals, np.zeros_like(line.slopes[:, :1]))
        if not (gaussian_move and line.gaussian and self._is_exact(move, inputs)):
            misfit = (_TAIL_DEGREES + line.residuals.shape[1]) * np.log1p(misfit / _TAIL_DEGREES)
        density = line.log_constant - 0.5 * (misfit + log_det)
        return np.where(np.isfinite(density), density, 0.0)

    def _is_exact(self, move: Reparameterisation, inputs: Inputs) -> bool:
        """Whether the readings' means are linear in the draws, and their spreads free of them."""

        def exposed(draws: Any) -> tuple[Any, Any]:
            readings = self._readings(move.probe(draws), inputs)
            means, fixed = zip(*((reading.mean, reading.fixed()) for reading in readings), strict=True)
            return np.concatenate(means, axis=1), np.concatenate(fixed, axis=1)

        return not move.size or is_affine(exposed, (move.n, move.size), move.graph)

    def _linearise(self, move: Reparameterisation, inputs: Inputs, around: Any) -> Linearised:
        n, m, graph = move.n, move.size, move.graph

        def residuals(readings: list[GaussianReading]) -> Any:
            return np.concatenate([reading.residual() for reading in readings], axis=1)

        def nearby(offset: Any) -> Any:
            return residuals(self._readings(move.probe(offset if around is None else around + offset), inputs))

        with unchecked():
            readings = self._readings(move.centre if around is None else move.probe(around), inputs)
            table = [residuals(readings)[:, :, None]]
            table += [-jacobian(nearby, table[0][:, :, 0], (n, m), graph, ROUGH)] if m else []
            with sparse_algebra(graph):
                white = whiten_all(readings, np.concatenate(table, axis=2))
                at_zero = white[:, :, 0] if around is None else white[:, :, 0] + times(white[:, :, 1:], around)
                constant = sum(reading.log_constant() for reading in readings)
        return Linearised(
            at_zero, white[:, :, 1:], constant, all(is_gaussian(reading.factor.distribution) for reading in readings)
        )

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
