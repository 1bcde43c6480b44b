"""Motion models for targets. Most are stochastic differential equations, integrated exactly over the gap.

Positions are named by `axes`, and their velocities and accelerations by a prefix: ``x``, ``vx``, ``ax``. A `sigma` is
the standard deviation that the noise adds in one unit of time to the last of these that the motion has. It may list one
value for each axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from smc.distributions import MultivariateNormal, Normal
from smc.models.arcs import SMALL, sinc, sine_deficit, white_noise_cov
from smc.models.arguments import check_numbers, check_sizes, each, names, number_or_column
from smc.models.inheriting import inherit, inherits
from smc.ssm.components import Transition
from smc.ssm.views import States, Step, deviation
from smc.typing import Array

Rows = list[list[Array]]
_PREFIXES = ("", "v", "a")
# A power series, highest term first, for a ratio whose closed form cancels below SMALL.
_INTEGRATED_DECAY = [(-1) ** (k + 1) * (2 ** (k - 1) - 2) / math.factorial(k) for k in range(16, 2, -1)]
_MOST_STRAYING = 0.1


@dataclass
class _AxisMotion(Transition):
    """A motion whose axes are independent and alike. A subclass discretises one axis, for a `sigma` of 1."""

    sigma: float | Sequence[float] | np.ndarray
    _: KW_ONLY
    axes: Sequence[str] = ("x", "y")

    def __post_init__(self) -> None:
        self.axes = names(self.axes, "axes")
        each(self.sigma, len(self.axes), "sigma")
        check_sizes(self, "sigma", per_axis=True)

    def _discretise(self, dt: Array) -> tuple[Rows, Rows]:
        """Return the rows of one axis's transition matrix, and the rows of the Cholesky factor of its noise.

        Both are triangular, so the first's rows start at the diagonal, and the second's end there.
        """
        raise NotImplementedError

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        transition, roots = self._discretise(step.dt)
        n_axes = len(self.axes)
        sigmas = each(self.sigma, n_axes, "sigma")
        states = tuple(prefix + axis for prefix in _PREFIXES[: len(transition)] for axis in self.axes)
        mean = []
        factor = [[0.0] * len(states) for _ in states]
        for row in range(len(states)):
            order, axis = divmod(row, n_axes)
            first, *rest = (entry * x[name] for entry, name in zip(transition[order], states[row::n_axes], strict=True))
            mean.append(sum(rest, first))
            factor[row][axis : row + 1 : n_axes] = [sigmas[axis] * root for root in roots[order]]
        return {states: MultivariateNormal(mean, factor=factor)}


@dataclass
class RandomWalk(_AxisMotion):
    """Brownian motion: ``dx = sigma dW``.

    Examples
    --------
    >>> drifting_bias = smc.models.RandomWalk(0.01, axes=["bias"])
    """

    def _discretise(self, dt: Array) -> tuple[Rows, Rows]:
        return [[1.0]], [[np.sqrt(dt)]]


@dataclass
class ConstantVelocity(_AxisMotion):
    """White-noise acceleration: ``dv = sigma dW``. The states are x, y, vx and vy.

    Examples
    --------
    >>> start = {("x", "y"): smc.Normal([0, 0], 10), ("vx", "vy"): smc.Normal([0, 0], 5)}
    >>> model = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.1), smc.models.Position(1.0))
    >>> print(smc.kalman_filter(model, [[0, 0], [3, 1], [6, 2]]).mean.vx.round().tolist())
    [0.0, 3.0, 3.0]
    """

    def _discretise(self, dt: Array) -> tuple[Rows, Rows]:
        root = np.sqrt(dt)
        return [[1.0, dt], [1.0]], [[dt * root * math.sqrt(1 / 3)], [root * math.sqrt(3 / 4), root * 0.5]]


@dataclass
class ConstantAcceleration(_AxisMotion):
    """White-noise jerk: ``da = sigma dW``. The states are x, y, vx, vy, ax and ay."""

    _FACTOR: ClassVar = np.linalg.cholesky([[1 / 20, 1 / 8, 1 / 6], [1 / 8, 1 / 3, 1 / 2], [1 / 6, 1 / 2, 1]])

    def _discretise(self, dt: Array) -> tuple[Rows, Rows]:
        scales = np.sqrt(dt) * dt * dt, np.sqrt(dt) * dt, np.sqrt(dt)
        roots = [[scale * entry for entry in self._FACTOR[row, : row + 1]] for row, scale in enumerate(scales)]
        return [[1.0, dt, dt * dt / 2], [1.0, dt], [1.0]], roots


@dataclass
class OrnsteinUhlenbeck(_AxisMotion):
    """A walk that is drawn back to a centre: ``dx = rate (mean - x) dt + sigma dW``.

    In the long run its standard deviation is ``sigma / sqrt(2 rate)``. An angle is drawn back the short way round.
    """

    rate: float
    mean: float | Sequence[float] | np.ndarray = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sizes(self, "rate")
        check_numbers(self, "mean", per_axis=True)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        z = self.rate * step.dt
        n_axes = len(self.axes)
        centres = each(self.mean, n_axes, "mean")
        pairs = zip(self.axes, centres, strict=True)
        mean = [x[axis] + np.expm1(-z) * deviation(x, axis, centre) for axis, centre in pairs]
        root = np.sqrt(step.dt * _mean_decay(2 * z))
        sigmas = each(self.sigma, n_axes, "sigma")
        factor = [[sigma * root if i == j else 0.0 for j in range(n_axes)] for i, sigma in enumerate(sigmas)]
        return {tuple(self.axes): MultivariateNormal(mean, factor=factor)}


@dataclass
class CorrelatedRandomWalk(_AxisMotion):
    """The integral of an Ornstein-Uhlenbeck velocity: ``dv = -rate v dt + sigma dW``. The states are x, y, vx and vy.

    Unlike `ConstantVelocity`, it keeps speeds bounded over a long gap.

    References
    ----------
    Johnson, London, Lea and Durban (2008), Continuous-time correlated random walk model for animal telemetry data.
    """

    rate: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sizes(self, "rate")

    def _discretise(self, dt: Array) -> tuple[Rows, Rows]:
        z = self.rate * dt
        root = np.sqrt(dt)
        once, twice = _mean_decay(z), _mean_decay(2 * z)
        # `position` is the position's standard deviation over dt ** 1.5. `shared` is the velocity's part in that noise.
        position = np.sqrt(np.where(z < SMALL, np.polyval(_INTEGRATED_DECAY, z), (1 - 2 * once + twice) / z / z))
        shared = once * once / 2 / position
        roots = [[dt * root * position], [root * shared, root * np.sqrt(twice - shared * shared)]]
        return [[1.0, dt * once], [np.exp(-z)]], roots


@dataclass
class CoordinatedTurn(Transition):
    """Motion in the plane along an arc, with white-noise acceleration. The states are x, y, vx, vy and turn_rate.

    The turn rate is in radians a unit of time, anticlockwise. It holds over a gap, and then takes a random-walk step
    of `turn_sigma`. So the spread after a long time depends on how that is cut into gaps, unlike in `ContinuousTurn`.
    """

    sigma: float
    turn_sigma: float
    _: KW_ONLY
    axes: Sequence[str] = ("x", "y")
    max_dt: float | None = None

    def __post_init__(self) -> None:
        self.axes = names(self.axes, "axes", [2])
        check_sizes(self, "sigma", "turn_sigma")

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        states, mean, factor = self._arc(x, step.dt)
        return {
            states: MultivariateNormal(mean, factor=factor),
            "turn_rate": Normal(x.turn_rate, self.turn_sigma * np.sqrt(step.dt)),
        }

    def _arc(self, x: States, dt: Array) -> tuple[tuple[str, ...], list[Array], Rows]:
        """Return the positions' and velocities' names, their means, and the factor of the acceleration's noise."""
        states = (*self.axes, *("v" + axis for axis in self.axes))
        angle = x.turn_rate * dt
        east, north, u, v = (x[name] for name in states)
        half = sinc(angle / 2)
        deficit = sine_deficit(angle)
        bend = half * half / 2  # (1 - cos(angle)) / angle ** 2
        along, across = dt * (1 - angle * angle * deficit), dt * angle * bend
        cos, sin = np.cos(angle), np.sin(angle)
        mean = [east + along * u - across * v, north + across * u + along * v, cos * u - sin * v, sin * u + cos * v]
        # With positions and velocities as complex numbers, the noise has a 2 by 2 Cholesky factor.
        scale = self.sigma * np.sqrt(dt)
        position = np.sqrt(2 * deficit)
        real, imaginary = bend / position, angle * deficit / position
        own, a, b, rest = (scale * k for k in (dt * position, real, imaginary, np.sqrt(1 - real**2 - imaginary**2)))
        factor = [[own, 0.0, 0.0, 0.0], [0.0, own, 0.0, 0.0], [a, -b, rest, 0.0], [b, a, 0.0, rest]]
        return states, mean, factor


@dataclass
class ContinuousTurn(CoordinatedTurn):
    """A `CoordinatedTurn` whose turn rate wanders all the time, so that no forecast depends on the times asked for.

    Within a move, that noise bends the path to first order. By default, `max_dt` is the time in which it makes the
    heading stray by 0.1 radians.

    Examples
    --------
    >>> round(smc.models.ContinuousTurn(0.5, 0.002).max_dt, 1)
    19.6
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_dt is None:
            self._limit_moves()

    def _refresh_declarations(self) -> None:
        """Work out the default `max_dt` again at the start of a run, in case `turn_sigma` has changed."""
        if inherits(self):
            self._limit_moves()

    def _limit_moves(self) -> None:
        turn_sigma = float(self.turn_sigma)
        inherit(self, max_dt=(3 * _MOST_STRAYING**2 / turn_sigma**2) ** (1 / 3) if turn_sigma else None)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        states, (east, north, u, v), factor = self._arc(x, step.dt)

        def response(time: Array) -> list[Array]:
            """An impulse in the turn rate turns the velocity, and all the path that follows."""
            angle = x.turn_rate * time
            half = sinc(angle / 2)
            across, along = time * time * half * half / 2, time * time * angle * sine_deficit(angle)
            return [along * u - across * v, along * v + across * u, -time * v, time * u, 1.0]

        cov = white_noise_cov(response, self.turn_sigma, step.dt, x.turn_rate)
        for i, j in itertools.product(range(4), repeat=2):
            cov[i][j] = cov[i][j] + sum(factor[i][k] * factor[j][k] for k in range(min(i, j) + 1))
        # A heading that strays shortens the mean velocity. Otherwise, noise across it would raise the speed each move.
        straying = self.turn_sigma**2 * step.dt**3 / 3
        shares = np.exp(-straying / 8), np.exp(-straying / 2)
        start_east, start_north = (x[axis] for axis in self.axes)
        mean = [start_east + shares[0] * (east - start_east), start_north + shares[0] * (north - start_north)]
        return {(*states, "turn_rate"): MultivariateNormal([*mean, shares[1] * u, shares[1] * v, x.turn_rate], cov)}


@dataclass
class Odometry(Transition):
    """A robot that reports how far it has gone and turned since its last row. The states are x, y and heading.

    It follows an arc. The heading and the turn are in radians, anticlockwise, with zero along the first axis. The two
    noises are the standard deviations added at each row of odometry, however many other readings come between; each
    may name a column.
    """

    position_noise: float | str
    heading_noise: float | str
    _: KW_ONLY
    distance: str = "distance"
    turn: str = "turn"
    axes: Sequence[str] = ("x", "y")

    divisible = False
    angles = ("heading",)

    def __post_init__(self) -> None:
        self.axes = names(self.axes, "axes", [2])
        check_sizes(self, "position_noise", "heading_noise", column=True)

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        turn = step[self.turn]
        east, north = self.axes
        chord = step[self.distance] * sinc(turn / 2)
        direction = x.heading + turn / 2
        position_noise = number_or_column(self.position_noise, step)
        heading_noise = number_or_column(self.heading_noise, step)
        return {
            east: Normal(x[east] + chord * np.cos(direction), position_noise),
            north: Normal(x[north] + chord * np.sin(direction), position_noise),
            "heading": Normal(x.heading + turn, heading_noise),
        }


def _mean_decay(z: Array) -> Array:
    """Return ``(1 - exp(-z)) / z``."""
    return np.where(z == 0, 1.0, -np.expm1(-z) / z)
