"""The influenza model for pypomp, with its own quick, approximate binomial sampler. It gives only the likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import problems as p
import pypomp
from pypomp.random import fast_binomial

jax.config.update("jax_enable_x64", True)


def start(theta_, key, covars, t0):
    return dict(zip("SIR", map(float, p.SCHOOL), strict=True))


def move(X_, theta_, key, covars, t, dt):
    keys = iter(jax.random.split(key, 3))
    states = p.spread_flu(X_["S"], X_["I"], X_["R"], dt, lambda n, q: fast_binomial(next(keys), n, q), jnp.exp)
    return dict(zip("SIR", states, strict=True))


def density(Y_, X_, theta_, covars, t):
    return jax.scipy.stats.poisson.logpmf(Y_["in_bed"], theta_["reported"] * X_["R"] + 1e-6)


def prepare(problem, readings, n_particles):
    data = pd.DataFrame({"in_bed": readings}, index=np.arange(1.0, len(readings) + 1))
    theta = pypomp.PompParameters({"reported": p.REPORTED})
    model = pypomp.Pomp(data, theta, list("SIR"), 0.0, start, move, dmeas=density, nstep=p.SUB_STEPS)

    def run(seed):
        model.pfilter(n_particles, key=jax.random.key(seed))
        return float(np.ravel(model.results_history[-1].logLiks)[0]), None, None

    return run
