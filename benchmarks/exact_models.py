"""Models and data whose filtering means are known, by a textbook Kalman filter or on a grid. Neither uses `smc`.

The warnings' thresholds were chosen on `DESIGN` alone. `HELD_OUT` shows how they carry over.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage, stats

import smc


class Case(NamedTuple):
    """A model, one data set, and the exact mean and standard deviation of each state at each row."""

    model: smc.StateSpaceModel
    data: pd.DataFrame
    mean: np.ndarray
    std: np.ndarray


class Family(NamedTuple):
    is_hard: bool
    make: Callable[[np.random.Generator], Case]


def linear(F, Q, H, R, P, n_rows, spoil=lambda y: y):
    """Return a maker of linear-Gaussian cases. `spoil` changes the readings, so that the model no longer fits them."""
    F, Q, H, R, P = (np.atleast_2d(np.array(matrix, float)) for matrix in (F, Q, H, R, P))
    columns = [f"y{k}" for k in range(len(H))]
    start = {"z": smc.MultivariateNormal(np.zeros(len(F)), P)}
    model = smc.StateSpaceModel(
        start, smc.LinearGaussianTransition(F, Q), smc.LinearGaussianObservation(H, R, columns=columns)
    )

    def make(rng):
        def noise(cov):
            return rng.multivariate_normal(np.zeros(len(cov)), cov)

        x, readings = noise(P), []
        for _ in range(n_rows):
            readings.append(H @ x + noise(R))
            x = F @ x + noise(Q)
        readings = spoil(np.array(readings))
        mean, cov, means, stds = np.zeros(len(F)), P, [], []
        for y in readings:
            gain = np.linalg.solve(H @ cov @ H.T + R, H @ cov).T
            mean, cov = mean + gain @ (y - H @ mean), cov - gain @ H @ cov
            means.append(mean)
            stds.append(np.sqrt(np.diag(cov)))
            mean, cov = F @ mean, F @ cov @ F.T + Q
        return Case(model, pd.DataFrame(readings, columns=columns), np.array(means), np.array(stds))

    return make


class Move(smc.Transition):
    def __init__(self, mean, scale):
        self.mean, self.scale = mean, scale

    def distribution(self, x, step):
        return {"x": smc.Normal(self.mean(x.x), self.scale)}


class Sensor(smc.Observation):
    columns = ["y"]

    def __init__(self, reading):
        self.reading = reading

    def distribution(self, x, step):
        return {"y": self.reading(x.x)}


def scalar(start, mean, scale, reading, scipy_reading, grid, n_rows):
    """Return a maker of cases with one state. It starts from ``Normal(*start)``, and the grid must cover it."""
    model = smc.StateSpaceModel({"x": smc.Normal(*start)}, Move(mean, scale), Sensor(reading))

    def make(rng):
        kernel = stats.norm.pdf(grid, mean(grid)[:, None], scale)
        x, p, readings, means, stds = rng.normal(*start), stats.norm.pdf(grid, *start), [], [], []
        for _ in range(n_rows):
            readings.append(y := scipy_reading(x).rvs(random_state=rng))
            given = scipy_reading(grid)
            p = p * (given.pmf(y) if hasattr(given.dist, "pmf") else given.pdf(y))
            p /= p.sum()
            means.append(p @ grid)
            stds.append(np.sqrt(p @ (grid - means[-1]) ** 2))
            x, p = rng.normal(mean(x), scale), p @ kernel
        return Case(model, pd.DataFrame({"y": readings}), np.array(means)[:, None], np.array(stds)[:, None])

    return make


def constant_velocity(sigma, spread, noise, n_rows, n_axes=2, spoil=lambda y: y):
    F, Q, H, P = [[1, 1], [0, 1]], sigma**2 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]]), [[1, 0]], np.diag([spread**2, 1])
    F, Q, H, P = (np.kron(matrix, np.eye(n_axes)) for matrix in (F, Q, H, P))
    return linear(F, Q, H, noise**2 * np.eye(n_axes), P, n_rows, spoil)


def added(rows, size):
    def spoil(y):
        y[rows] += size
        return y

    return spoil


def _hidden_constant():
    """Two states share all their noise, so their difference is a constant, which a second sensor slowly learns."""
    return linear(np.eye(2), np.full((2, 2), 0.3), [[1, 1], [1, -1]], np.diag([2, 60]), np.eye(2), 200)


def _three_tanks():
    """Noise moves water between three tanks. Their total never changes, and one gauge is on each."""
    return linear(np.eye(3), 0.05 * (np.eye(3) - 1 / 3), np.eye(3), 4 * np.eye(3), np.eye(3), 200)


def _terrain():
    places = np.arange(0.0, 1500.0)
    heights = 300 * ndimage.gaussian_filter1d(np.random.default_rng(1).normal(size=len(places)), 15)

    def height(x):
        return np.interp(x, places, heights)

    sensor = lambda x: smc.Normal(height(x), 8), lambda x: stats.norm(height(x), 8)
    return scalar((500, 100), lambda x: x + 8, 1.5, *sensor, places, 40)


def _growth(x):
    return x / 2 + 25 * x / (1 + x * x)


def _wells(x):
    return x + 0.4 * x * (1 - x * x) / (1 + x * x)


_TURN = 0.97 * np.array([[np.cos(0.4), np.sin(0.4)], [-np.sin(0.4), np.cos(0.4)]])
_VOLATILE = lambda x: smc.Normal(0, np.exp(x / 2)), lambda x: stats.norm(0, np.exp(x / 2))
_STUDENT = lambda x: smc.StudentT(3, x, 1), lambda x: stats.t(3, x, 1)
_COUNTS = lambda x: smc.Poisson(np.exp(1 + x)), lambda x: stats.poisson(np.exp(1 + x))
_SQUARE = lambda x: smc.Normal(x * x / 20, 1), lambda x: stats.norm(x * x / 20, 1)
_BLURRED = lambda x: smc.Normal(x, 1), lambda x: stats.norm(x, 1)

DESIGN = {
    "Autoregression": Family(False, linear(0.9, 1, 1, 2, 5, 100)),
    "Constant velocity": Family(False, constant_velocity(0.5, 3, 3, 60, n_axes=1)),
    "Stochastic volatility": Family(
        False, scalar((0, 0.8), lambda x: 0.97 * x, 0.2, *_VOLATILE, np.linspace(-6, 6, 400), 200)
    ),
    "Student noise": Family(False, scalar((0, 1), lambda x: 0.95 * x, 0.4, *_STUDENT, np.linspace(-10, 10, 400), 100)),
    "Dead reckoning": Family(True, constant_velocity(0.01, 10, 8, 200)),
    "Outlier": Family(True, linear(0.95, 0.09, 1, 0.25, 1, 20, added(10, 3.0))),
    "Level shift": Family(True, linear(1, 0.002, 1, 1, 0.2, 150, added(slice(60, None), 2.0))),
    "Hidden constant": Family(True, _hidden_constant()),
}
HELD_OUT = {
    "Local level": Family(False, linear(1, 0.1, 1, 1, 4, 100)),
    "Damped oscillator": Family(False, linear(_TURN, 0.2 * np.eye(2), [[1, 0]], 2, 2 * np.eye(2), 100)),
    "Poisson counts": Family(False, scalar((0, 0.5), lambda x: 0.8 * x, 0.3, *_COUNTS, np.linspace(-4, 4, 400), 100)),
    "Double well": Family(False, scalar((0, 1), _wells, 0.4, *_BLURRED, np.linspace(-6, 6, 400), 100)),
    "Terrain map": Family(True, _terrain()),
    "Kitagawa's growth": Family(True, scalar((0, 3), _growth, 3.0, *_SQUARE, np.linspace(-40, 40, 1600), 50)),
    "Manoeuvre": Family(
        True, constant_velocity(0.03, 3, 3, 100, 1, lambda y: y + 0.6 * np.maximum(np.arange(100.0) - 50, 0)[:, None])
    ),
    "Three tanks": Family(True, _three_tanks()),
}
