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


# Ten series of counts, whose log-rates are coupled on a ring.
RING = 0.7 * np.eye(10) + 0.1 * (np.roll(np.eye(10), 1, axis=0) + np.roll(np.eye(10), -1, axis=0))
RING_START, RING_NOISE, RING_LEVEL = 0.5, 0.3, 2.0


def ring(n_rows=100):
    rng = np.random.RandomState(1)
    x, readings = rng.normal(0, RING_START, 10), np.empty((n_rows, 10))
    for row in range(n_rows):
        readings[row] = rng.poisson(np.exp(RING_LEVEL + x))
        x = rng.normal(RING @ x, RING_NOISE)
    return readings


# An outbreak in a boarding school: the start, and the daily rates of infection, taking to bed and getting up.
SCHOOL, (BETA, TO_BED, OUT_OF_BED), REPORTED, SUB_STEPS = (762, 1, 0), (3.3, 1.9, 0.33), 0.88, 12


def spread_flu(S, I, R, dt, binomial, exp=np.exp):  # noqa: E741
    infected = binomial(S, 1 - exp(-BETA * I * dt / sum(SCHOOL)))
    to_bed, up = binomial(I, 1 - exp(-TO_BED * dt)), binomial(R, 1 - exp(-OUT_OF_BED * dt))
    return S - infected, I + infected - to_bed, R + to_bed - up


def influenza(n_days=14):
    """The first simulated outbreak that takes off."""
    rng = np.random.RandomState(1)
    while True:
        state, readings = SCHOOL, np.empty(n_days)
        for day in range(n_days):
            for _ in range(SUB_STEPS):
                state = spread_flu(*state, 1 / SUB_STEPS, rng.binomial)
            readings[day] = rng.poisson(REPORTED * state[2])
        if readings.max() > 100:
            return readings


# Lorenz 96, with every fourth state seen.
N_SITES, FORCING, LORENZ_DT, LORENZ_NOISE, LORENZ_SENSOR = 40, 8.0, 0.05, 0.05, 2.0
LORENZ_START = FORCING / 2 + 3 * np.sin(np.arange(N_SITES) ** 2)


def runge_kutta(z):
    def slope(z):
        return (np.roll(z, -1, axis=1) - np.roll(z, 2, axis=1)) * np.roll(z, 1, axis=1) - z + FORCING

    k1 = slope(z)
    k2 = slope(z + LORENZ_DT / 2 * k1)
    k3 = slope(z + LORENZ_DT / 2 * k2)
    return z + LORENZ_DT / 6 * (k1 + 2 * k2 + 2 * k3 + slope(z + LORENZ_DT * k3))


def lorenz(n_rows=100):
    rng = np.random.RandomState(1)
    z, readings = rng.normal(LORENZ_START[None], LORENZ_NOISE), np.empty((n_rows, N_SITES // 4))
    for row in range(n_rows):
        readings[row] = rng.normal(z[0, ::4], LORENZ_SENSOR)
        z = rng.normal(runge_kutta(z), LORENZ_NOISE)
    return readings


PROBLEMS = {"volatility": volatility, "range_bearing": range_bearing}
ALL_PROBLEMS = PROBLEMS | {"untraceable": volatility, "influenza": influenza, "lorenz": lorenz}


def readings_for(problem, n_particles):
    """Large clouds get only the first rows, or the slower libraries would take an hour."""
    return ALL_PROBLEMS[problem]()[: 30_000_000 // n_particles]
