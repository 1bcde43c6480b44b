"""Derives a proposal from the model: the distribution of a move's normal draws, given the readings that follow it.

The readings are linearised in those draws. Where they are linear already, and Gaussian, the proposal is the
locally optimal one (Doucet, Godsill and Andrieu, 2000). Elsewhere a share of the particles ignores it, which keeps
every weight bounded (Hesterberg, 1995). The worse the linearisation, the larger that share.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from smc.distributions import Distribution
from smc.particle.square_roots import Conditioned, condition, times
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import wrap_angles
from smc.ssm.gaussians import GaussianReading, is_gaussian, whiten_all
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.operations import DENSITY
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.views import States, only
from smc.tracing.checks import unchecked
from smc.tracing.derivatives import COARSE_STEP, jacobian
from smc.tracing.graph import sparse_algebra
from smc.tracing.linearity import is_affine
from smc.tracing.symbol import is_zero, spread
from smc.typing import Array

_LEAST_DEFENSIVE_SHARE = 0.1
_MOST_DEFENSIVE_SHARE = 0.8
_OUTLIER = 5.0  # If a sensor is not Gaussian, half the particles ignore a reading this many standard deviations out.
_STRIDE = 2.0  # Each pass lets the point of linearisation lie this many more standard deviations from zero.
_LONGEST_SHIFT = 6.0
_TAIL_DEGREES = 4.0  # Student's t with these degrees of freedom replaces a predictive density that is approximate.


def reparameterised(
    change: Callable[[Distribution], Distribution], transition: Component, x: States, inputs: Inputs, rng: Any
) -> Reparameterisation:
    """Return a move as a function of its standard normal draws, after a change to each of its distributions."""

    def move(states: States, generator: Any) -> dict[str, Any]:
        return evaluate(transition, states, inputs, generator).map(change).draw(generator)

    return Reparameterisation(move, only(transition.shapes, x), rng)


class Linearised(NamedTuple):
    """Whitened readings as a linear function of a move's draws: ``residuals = slopes @ draws + unit noise``."""

    residuals: Array
    slopes: Array
    log_constant: Array  # The readings have this log-density where the noise is zero.
    gaussian: bool  # It is true if the sensors' own distributions are Gaussian.


class Aim(NamedTuple):
    """The distribution of a move's draws given linearised readings, for the particles for which it is `usable`."""

    linear: Linearised
    posterior: Conditioned
    usable: Array

    @classmethod
    def at(cls, linear: Linearised, move: Reparameterisation) -> Aim:
        with sparse_algebra(move.graph):
            identity = spread(move.graph, np.eye(move.size), (move.n, move.size, move.size))
            posterior = condition(linear.slopes, linear.residuals, identity)
        return cls(linear, posterior, np.isfinite(posterior.squared_distance + posterior.log_det))

    def limited(self) -> Aim:
        """Return this aim with its readings brought nearer, if it shifts the draws further than any sound one would."""
        linear, posterior = self.linear, self.posterior
        length = np.sqrt(np.sum(posterior.shift * posterior.shift, axis=-1))
        share = _LONGEST_SHIFT / np.maximum(length, _LONGEST_SHIFT)
        squared_distance = posterior.squared_distance * share * share
        posterior = posterior._replace(shift=posterior.shift * share[:, None], squared_distance=squared_distance)
        return Aim(linear._replace(residuals=linear.residuals * share[:, None]), posterior, self.usable)

    def draw(self, move: Reparameterisation, is_guided: Array, rng: Any) -> tuple[Array, Array]:
        """Return draws from this distribution or the standard normal, and the log-ratio of those two densities."""
        linear, posterior = self.linear, self.posterior
        noise = rng.standard_normal((move.n, move.size))
        with sparse_algebra(move.graph):
            guided = posterior.shift + times(posterior.factor, noise)
            draws = np.where((is_guided & self.usable)[:, None], guided, noise)
            # That ratio is the linearised likelihood over its integral.
            residuals = linear.residuals - times(linear.slopes, draws)
            log_ratio = 0.5 * (posterior.log_det + posterior.squared_distance - np.sum(residuals * residuals, axis=-1))
        return draws, np.where(self.usable, log_ratio, 0.0)


def defended(log_ratio: Array, share: Array) -> Array:
    """Return log(share + (1 - share) ratio), the log-ratio of a mixture that leaves some share unguided."""
    excess = log_ratio + np.log(1 / share - 1)
    return np.log(share) + np.maximum(excess, 0.0) + np.log1p(np.exp(-np.abs(excess)))


@dataclass(frozen=True)
class Guide:
    """A proposal that is derived from the sensors with readings in some rows. Those sensors are the move's peers."""

    layout: Layout
    dtypes: dict[str, np.dtype]
    sensors: tuple[Component, ...]

    def propose(self, move: Reparameterisation, inputs: Inputs, rng: Any, n_passes: int) -> dict[str, Array]:
        """Return the moved states, with the log of the ratio of the transition's density to the proposal's."""
        if not move.size:
            return wrap_angles(self.layout.angles, move.centre)
        linear = self.linearise(move, inputs, None)
        if is_zero(linear.slopes):  # The states may set only the readings' spread.
            return wrap_angles(self.layout.angles, move.finish(rng.standard_normal((move.n, move.size))))
        if linear.gaussian and self._is_exact(move, inputs):
            draws, log_ratio = Aim.at(linear, move).draw(move, True, rng)
        else:
            aim = self.refine(Aim.at(linear, move), move, inputs, n_passes)
            share = self._defensive_share(aim, move, inputs, rng)
            draws, log_ratio = aim.draw(move, rng.random(move.n) >= share, rng)
            log_ratio = defended(log_ratio, share)
        return wrap_angles(self.layout.angles, move.finish(draws)) | {DENSITY: -log_ratio}

    def refine(self, aim: Aim, move: Reparameterisation, inputs: Inputs, n_passes: int) -> Aim:
        """Linearise the readings again around each answer in turn, which may stray only so far at a time."""
        for n_done in range(1, n_passes):
            around = np.clip(aim.posterior.shift, -_STRIDE * n_done, _STRIDE * n_done)
            aim = Aim.at(self.linearise(move, inputs, np.where(aim.usable[:, None], around, 0.0)), move)
        return aim

    def predict(self, move: Reparameterisation, inputs: Inputs, gaussian_move: bool) -> Array:
        """Return the readings' log-density before the move is made. It is finite, so that no particle is ruled out."""
        linear = self.linearise(move, inputs, None)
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

    def _defensive_share(self, aim: Aim, move: Reparameterisation, inputs: Inputs, rng: Any) -> Array:
        """Return each particle's chance to go unguided: twice the share of the readings that the line leaves out.

        That is measured at an unguided draw of its own. On a rough map the line explains nothing, and the readings may
        be matched as well in many other places.
        """
        trial = rng.standard_normal((move.n, move.size))
        with unchecked():
            readings = self._readings(move.probe(trial), inputs)
            residuals = np.concatenate([reading.residual() for reading in readings], axis=1)
            actual = whiten_all(readings, residuals[:, :, None])[:, :, 0]
        with sparse_algebra(move.graph):
            errors = actual - aim.linear.residuals + times(aim.linear.slopes, trial)
        share = 2 * np.sum(errors * errors, axis=-1) / (actual.shape[1] + np.sum(actual * actual, axis=-1))
        if not aim.linear.gaussian:
            share = share + aim.posterior.squared_distance / (aim.posterior.squared_distance + _OUTLIER**2)
        return np.where(share < _MOST_DEFENSIVE_SHARE, np.maximum(share, _LEAST_DEFENSIVE_SHARE), _MOST_DEFENSIVE_SHARE)

    def _is_exact(self, move: Reparameterisation, inputs: Inputs) -> bool:
        """Return whether the readings' means are linear in the draws, and their spreads independent of the draws."""

        def means_and_fixed(draws: Array) -> tuple[Array, Array]:
            readings = self._readings(move.probe(draws), inputs)
            means, fixed = zip(*((reading.mean, reading.fixed()) for reading in readings), strict=True)
            return np.concatenate(means, axis=1), np.concatenate(fixed, axis=1)

        return not move.size or is_affine(means_and_fixed, (move.n, move.size), move.graph)

    def linearise(self, move: Reparameterisation, inputs: Inputs, around: Array | None) -> Linearised:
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
