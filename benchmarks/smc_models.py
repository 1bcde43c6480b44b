"""The benchmark's models for smc, written as a user would write them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import problems as p

import smc


@dataclass
class LogVolatility(smc.Transition):
    mu: float
    rho: float
    sigma: float

    def distribution(self, x, step):
        return {"h": smc.Normal(self.mu + self.rho * (x.h - self.mu), self.sigma)}


class Returns(smc.Observation):
    columns = ["ret"]

    def distribution(self, x, step):
        return {"ret": smc.Normal(0.0, np.exp(x.h / 2))}


class Radar(smc.Observation):
    columns = ["range", "bearing"]

    def distribution(self, x, step):
        return {
            "range": smc.Normal(np.hypot(x.x, x.y), p.RANGE_SD),
            "bearing": smc.Normal(np.arctan2(x.y, x.x), p.BEARING_SD),
        }


def volatility():
    return smc.StateSpaceModel({"h": smc.Normal(p.MU, p.STATIONARY_SD)}, LogVolatility(p.MU, p.RHO, p.SIGMA), Returns())


def range_bearing():
    start = {("x", "vx", "y", "vy"): smc.MultivariateNormal(p.START, p.START_COV)}
    return smc.StateSpaceModel(start, smc.LinearGaussianTransition(p.F, p.Q), Radar(), angles=["bearing"])


def prepare(problem, readings, n_particles):
    model = {"volatility": volatility, "range_bearing": range_bearing}[problem]()
    frame = pd.DataFrame(readings.reshape(len(readings), -1), columns=model.observation.columns)

    def run(seed):
        options = {"quantiles": (), "standard_errors": False, "engine": "compiled", "n_threads": 1}
        result = smc.particle_filter(model, frame, n_particles=n_particles, rng=seed, **options)
        return result.log_likelihood, result.mean.to_numpy(), result.std.to_numpy()

    return run
