"""Fits the Nile's local level model with tools from elsewhere: SciPy finds the maximum, and emcee draws the posterior.

It needs emcee: pip install emcee
"""

import emcee
import numpy as np
from scipy import optimize

import smc


def level(log_drift, log_noise):
    """The parameters are logarithms, so that every point which a tool may try is a valid model."""
    return smc.models.structural([smc.models.LocalLevel(np.exp(log_drift))], np.exp(log_noise), column="volume")


likelihood = smc.Likelihood(level, {"log_drift": 3.0, "log_noise": 5.0}, smc.datasets.load("nile"))
print(likelihood)

top = optimize.minimize(lambda values: -likelihood(values), [3.0, 5.0], method="Nelder-Mead")
print("SciPy: drift {:.1f}, noise {:.1f}".format(*np.exp(top.x)), f"with a log-likelihood of {-top.fun:.4f}")


def log_posterior(values):
    """The prior of each logarithm is flat from 0 to 8."""
    return likelihood(values) if np.all((values > 0) & (values < 8)) else -np.inf


walkers = emcee.State(
    np.random.default_rng(0).normal(top.x, 0.1, (16, 2)), random_state=np.random.RandomState(0).get_state()
)
sampler = emcee.EnsembleSampler(16, len(likelihood.names), log_posterior)
sampler.run_mcmc(walkers, 1500)
draws = np.exp(sampler.get_chain(discard=300, flat=True))
print("emcee: posterior means of drift {:.0f}, noise {:.0f}".format(*draws.mean(axis=0)))
