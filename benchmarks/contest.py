"""Runs a library on a problem in its own environment, and checks its answers."""

import json
import subprocess
import sys
import warnings

import numpy as np
import smc_models
from problems import readings_for
from timing import HERE, in_peer

ENVIRONMENTS = {"particles": "particles", "cuthbert": "jax", "jax": "jax", "pypomp": "jax"}
PILOT_RUNS = 30


def measure(library, problem, n_particles, n_runs):
    arguments = library, problem, n_particles, n_runs
    if library in ENVIRONMENTS:
        return in_peer(ENVIRONMENTS[library], "worker.py", *arguments)
    return json.loads(subprocess.check_output([sys.executable, HERE / "worker.py", *map(str, arguments)]))


class Reference:
    """The mean of many runs of smc, and the size of one run's error. Peers that agree with it vouch for it too.

    Errors are scaled down for more than 10,000 particles, and never up, which would not hold for a hundred.
    """

    def __init__(self, problem, n_particles):
        n = min(n_particles, 10_000)
        run, self.scale = smc_models.prepare(problem, readings_for(problem, n_particles), n), n / n_particles
        with warnings.catch_warnings(action="ignore"):
            runs = [run(1000 + k) for k in range(PILOT_RUNS)]
        log_likelihoods, means, stds = map(np.array, zip(*runs, strict=True))
        self.variance = log_likelihoods.var(ddof=1)
        self.log_likelihood = log_likelihoods.mean() + (1 - self.scale) * self.variance / 2
        moments = np.stack([means, stds], axis=1).reshape(PILOT_RUNS, 2, -1)
        self.moments, self.spread = moments.mean(axis=0), moments.std(axis=0, ddof=1)

    def agrees(self, result):
        estimates = result["log_likelihoods"]
        error = np.sqrt(self.variance * (self.scale / len(estimates) + 1 / PILOT_RUNS))
        if not abs(np.mean(estimates) - self.log_likelihood) < 4.5 * error:
            return False
        if result["moments"] is None:
            return True
        errors = (result["moments"] - self.moments) / (self.spread * np.sqrt(self.scale + 1 / PILOT_RUNS))
        return np.sqrt(np.mean(errors**2)) < 2
