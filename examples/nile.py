"""The level of the Nile: particle filters beside the Kalman filter, then PMMH beside the exact posterior."""

from dataclasses import dataclass

import numpy as np

import smc


@dataclass
class Drift(smc.Transition):
    sigma: float

    def distribution(self, x, step):
        return {"level": smc.Normal(x.level, self.sigma * np.sqrt(step.dt))}


@dataclass
class Gauge(smc.Observation):
    sigma: float
    columns = ["volume"]

    def distribution(self, x, step):
        return {"volume": smc.Normal(x.level, self.sigma)}


def build(drift, noise):
    return smc.StateSpaceModel({"level": smc.Normal(1000, 500)}, Drift(drift), Gauge(noise))


data = smc.datasets.load("nile")
filters = smc.compare_filters(build(38.3, 122.9), data, method=["bootstrap", "guided"], rng=0)
print(f"The Nile, filters: {filters.verdict}. {filters.reason}\n")
parameters = smc.compare_samplers(build, {"drift": smc.HalfNormal(100), "noise": smc.HalfNormal(300)}, data, rng=0)
print(f"The Nile, parameters: {parameters.verdict}. {parameters.reason}\n")
