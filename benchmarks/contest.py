"""Runs a library on a problem in its own environment, and checks its answers."""

import warnings

import numpy as np
import smc_models
from problems import readings_for
from timing import Peer

ENVIRONMENTS = {"particles": "particles", "numpy": "particles", "cuthbert": "jax", "jax": "jax", "pypomp": "jax"}
PILOT_RUNS = 30


def peer(library, problem, n_particles):
    return Peer(ENVIRONMENTS[library], "worker.py", library, problem, n_particles)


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

    def agrees(self, results):
        """Each result is a log-likelihood; or that, the means and the standard deviations, which may be None."""
        results = [one if isinstance(one, list | tuple) else (one, None, None) for one in results]
        estimates, last_moments = [one[0] for one in results], results[-1][1:]
        error = np.sqrt(self.variance * (self.scale / len(estimates) + 1 / PILOT_RUNS))
        if not abs(np.mean(estimates) - self.log_likelihood) < 4.5 * error:
            return False
        if last_moments[0] is None:
            return True
        errors = (np.reshape(last_moments, (2, -1)) - self.moments) / (
            self.spread * np.sqrt(self.scale + 1 / PILOT_RUNS)
        )
        return np.sqrt(np.mean(errors**2)) < 2
