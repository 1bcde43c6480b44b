"""A short switching model, and its exact answers by enumeration of the modes."""

import itertools

import numpy as np
from scipy import stats

import smc
from tests.builders import sensor, transition

SWITCHING = np.array([[0.8, 0.2], [0.4, 0.6]])
SLOPES, SPREADS, BIASES = np.array([1.0, 0.5]), np.array([0.3, 2.0]), np.array([0.0, 1.0])
JUMPY = np.array([0.2, 0.5, np.nan, 4.0, 3.5, 3.9])


def switching(route=lambda values: values):
    def move(x, step):
        level = smc.Normal(smc.lookup(SLOPES, x.mode) * route(x.x), smc.lookup(SPREADS, x.mode))
        return {"mode": smc.Categorical(smc.lookup(SWITCHING, x.mode)), "x": level}

    gauge = sensor(lambda x, step: {"y": smc.Normal(x.x + smc.lookup(BIASES, x.mode), 0.5)})
    return smc.StateSpaceModel({"mode": smc.Bernoulli(0.3), "x": smc.Normal(0, 1)}, transition(move), gauge)


def enumerated(y=JUMPY):
    """For each sequence of modes: its joint probability with the readings, itself, and the moments of the path."""
    rows, seen = [], ~np.isnan(y)
    for modes in map(np.array, itertools.product((0, 1), repeat=len(y))):
        probability = [0.7, 0.3][modes[0]] * np.prod(SWITCHING[modes[:-1], modes[1:]])
        factor = np.linalg.solve(np.eye(len(y)) - np.diag(SLOPES[modes[:-1]], -1), np.diag([1, *SPREADS[modes[:-1]]]))
        prior = factor @ factor.T
        errors, cov = (y - BIASES[modes])[seen], prior[seen][:, seen] + 0.25 * np.eye(seen.sum())
        gain = prior[:, seen] @ np.linalg.inv(cov)
        rows.append(
            (
                probability * stats.multivariate_normal(cov=cov).pdf(errors),
                modes,
                gain @ errors,
                prior - gain @ prior[seen],
            )
        )
    return tuple(map(np.array, zip(*rows, strict=True)))
