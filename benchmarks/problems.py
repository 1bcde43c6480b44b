"""The parameters and data that every library is given. It needs only NumPy, in any version."""

import numpy as np

MU, RHO, SIGMA = -0.87, 0.978, 0.158
STATIONARY_SD = SIGMA / np.sqrt(1 - RHO**2)

F = np.kron(np.eye(2), [[1.0, 1.0], [0.0, 1.0]])
Q = 0.5 * np.kron(np.eye(2), [[1 / 3, 1 / 2], [1 / 2, 1.0]])
START, START_COV = np.array([2000.0, 5.0, 1000.0, 3.0]), np.diag([100.0, 1.0, 100.0, 1.0])
RANGE_SD, BEARING_SD = 20.0, 0.02


def volatility(n_rows=945):
    rng = np.random.RandomState(1)  # the legacy stream is the same in every NumPy
    h, readings = rng.normal(MU, STATIONARY_SD), np.empty(n_rows)
    for row in range(n_rows):
        readings[row] = np.exp(h / 2) * rng.normal()
        h = MU + RHO * (h - MU) + SIGMA * rng.normal()
    return readings


def range_bearing(n_rows=500):
    rng = np.random.RandomState(1)
    x, readings = START.copy(), np.empty((n_rows, 2))
    for row in range(n_rows):
        readings[row] = rng.normal([np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])], [RANGE_SD, BEARING_SD])
        x = F @ x + np.linalg.cholesky(Q) @ rng.normal(size=4)
    return readings


PROBLEMS = {"volatility": volatility, "range_bearing": range_bearing}
