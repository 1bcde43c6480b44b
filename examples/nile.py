"""The level of the Nile, by a particle filter and by the exact Kalman filter, from one hand-written model."""

from dataclasses import dataclass

import numpy as np

import smc


@dataclass
class Drift(smc.Transition):
    variance: float

    def distribution(self, x, step):
        return {"level": smc.Normal(x.level, np.sqrt(self.variance * step.dt))}


@dataclass
class Gauge(smc.Observation):
    variance: float
    columns = ["volume"]

    def distribution(self, x, step):
        return {"volume": smc.Normal(x.level, np.sqrt(self.variance))}


model = smc.StateSpaceModel({"level": smc.Normal(1000, 500)}, Drift(1469.1), Gauge(15099))
data = smc.datasets.load("nile")
exact = smc.kalman_filter(model, data)
estimate = smc.particle_filter(model, data, n_particles=10_000, rng=0)

gap = ((estimate.mean - exact.mean) / exact.std).level
print("The Nile, 1871 to 1970")
print(f"  log-likelihood: Kalman {exact.log_likelihood:.2f}, particles {estimate.log_likelihood:.2f}")
print(f"  level in 1970:  Kalman {exact.mean.level[1970]:.1f}, particles {estimate.mean.level[1970]:.1f}")
print(f"  the means differ by {np.sqrt((gap**2).mean()):.3f} Kalman deviations (RMS), {gap.abs().max():.3f} at most")
