"""An epidemic with no transition density: a simulator on whole numbers, in sub-steps, with a daily count."""

import numpy as np

import smc


class Epidemic(smc.Transition):
    max_dt = 0.25
    accumulators = ["new_cases"]

    def sample(self, x, step, rng):
        infected = rng.binomial(x.S, -np.expm1(-0.5 * x.I / 10_000 * step.dt))
        recovered = rng.binomial(x.I, -np.expm1(-0.25 * step.dt))
        return {"S": x.S - infected, "I": x.I + infected - recovered, "new_cases": x.new_cases + infected}


class Reports(smc.Observation):
    columns = ["cases"]

    def distribution(self, x, step):
        return {"cases": smc.NegativeBinomial(mean=0.6 * x.new_cases, size=20)}


model = smc.StateSpaceModel({"S": 9990, "I": 10, "new_cases": 0}, Epidemic(), Reports(), t0=0)
estimate = smc.particle_filter(model, smc.datasets.load("outbreak"), n_particles=10_000, rng=0)

table = estimate.to_frame()[["I_q5", "I_mean", "I_q95"]].assign(I_true=smc.datasets.load("outbreak_truth").I)
print(table.iloc[9::10].round())
