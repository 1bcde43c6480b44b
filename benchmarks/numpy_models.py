"""The loops that a user would write in plain NumPy, keeping mean and deviation."""

import numpy as np
import problems as p
from scipy import special


def flu_step(x, row, rng):
    states = tuple(x.T)
    for _ in range(p.SUB_STEPS):
        states = p.spread_flu(*states, 1 / p.SUB_STEPS, rng.binomial)
    return np.column_stack(states)


def flu_density(x, y):
    rate = p.REPORTED * x[:, 2] + 1e-6
    return y * np.log(rate) - rate - special.gammaln(y + 1)


def lorenz_step(x, row, rng):
    return (p.runge_kutta(x) if row else x) + p.LORENZ_NOISE * rng.standard_normal(x.shape)


def lorenz_density(x, y):
    squares = (((y - x[:, ::4]) / p.LORENZ_SENSOR) ** 2).sum(axis=1)
    return -0.5 * (squares + len(y) * np.log(2 * np.pi * p.LORENZ_SENSOR**2))


MODELS = {"influenza": (p.SCHOOL, flu_step, flu_density), "lorenz": (p.LORENZ_START, lorenz_step, lorenz_density)}


def prepare(problem, readings, n):
    start, step, density = MODELS[problem]

    def run(seed):
        rng, x, log_weights = np.random.default_rng(seed), np.tile(start, (n, 1)), np.full(n, -np.log(n))
        total, means, stds = 0.0, [], []
        for row, y in enumerate(readings):
            x = step(x, row, rng)
            log_weights += density(x, y)
            weights = np.exp(log_weights - log_weights.max())
            gain = log_weights.max() + np.log(weights.sum())
            total, log_weights, weights = total + gain, log_weights - gain, weights / weights.sum()
            means.append(weights @ x)
            stds.append(np.sqrt(weights @ (x - means[-1]) ** 2))
            if 1 / (weights @ weights) < n / 2:
                x = x[np.searchsorted(np.cumsum(weights)[:-1], (np.arange(n) + rng.random()) / n)]
                log_weights.fill(-np.log(n))
        return total, np.array(means), np.array(stds)

    return run
