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


@dataclass
class Radar(smc.Observation):
    range_sd: float = p.RANGE_SD
    bearing_sd: float = p.BEARING_SD
    columns = ["range", "bearing"]

    def distribution(self, x, step):
        return {
            "range": smc.Normal(np.hypot(x.x, x.y), self.range_sd),
            "bearing": smc.Normal(np.arctan2(x.y, x.x), self.bearing_sd),
        }


class BranchingReturns(Returns):
    """A Python branch on the particles keeps it off the compiled engine."""

    def distribution(self, x, step):
        if x.h[0] > 1000:
            raise OverflowError
        return super().distribution(x, step)


class Flu(smc.Transition):
    max_dt = 1 / p.SUB_STEPS

    def sample(self, x, step, rng):
        return dict(zip("SIR", p.spread_flu(x.S, x.I, x.R, step.dt, rng.binomial), strict=True))


class Beds(smc.Observation):
    columns = ["in_bed"]

    def distribution(self, x, step):
        return {"in_bed": smc.Poisson(p.REPORTED * x.R + 1e-6)}


class Lorenz(smc.Transition):
    def distribution(self, x, step):
        return {"z": smc.Normal(p.runge_kutta(x.z), p.LORENZ_NOISE)}


class Stations(smc.Observation):
    columns = [f"site {k}" for k in range(0, p.N_SITES, 4)]

    def distribution(self, x, step):
        return {tuple(self.columns): smc.Normal(x.z[:, ::4], p.LORENZ_SENSOR)}


class Neighbours(smc.Transition):
    def distribution(self, x, step):
        coupled = 0.7 * x.x + 0.1 * (np.roll(x.x, 1, axis=1) + np.roll(x.x, -1, axis=1))
        return {"x": smc.Normal(coupled, p.RING_NOISE)}


class Counts(smc.Observation):
    columns = [f"series {k}" for k in range(10)]

    def distribution(self, x, step):
        return {tuple(self.columns): smc.Poisson(np.exp(p.RING_LEVEL + x.x))}


def ring():
    return smc.StateSpaceModel({"x": smc.Normal(np.zeros(10), p.RING_START)}, Neighbours(), Counts())


def volatility():
    return smc.StateSpaceModel({"h": smc.Normal(p.MU, p.STATIONARY_SD)}, LogVolatility(p.MU, p.RHO, p.SIGMA), Returns())


def range_bearing():
    start = {("x", "vx", "y", "vy"): smc.MultivariateNormal(p.START, p.START_COV)}
    return smc.StateSpaceModel(start, smc.LinearGaussianTransition(p.F, p.Q), Radar(), angles=["bearing"])


def untraceable():
    return smc.StateSpaceModel(volatility().initial, volatility().transition, BranchingReturns())


def influenza():
    return smc.StateSpaceModel(dict(zip("SIR", p.SCHOOL, strict=True)), Flu(), Beds(), t0=-1)


def lorenz():
    return smc.StateSpaceModel({"z": smc.Normal(p.LORENZ_START, p.LORENZ_NOISE)}, Lorenz(), Stations())


def prepare_likelihood(problem, readings, n_particles):
    """Each call takes new values of the model's parameters, as in a search."""

    def with_volatility(mu, rho, sigma):
        start = {"h": smc.Normal(mu, sigma / np.sqrt(1 - rho**2))}
        return smc.StateSpaceModel(start, LogVolatility(mu, rho, sigma), Returns())

    def with_radar(range_sd, bearing_sd):
        model = range_bearing()
        return smc.StateSpaceModel(model.initial, model.transition, Radar(range_sd, bearing_sd), angles=["bearing"])

    build, values = {
        "volatility": (with_volatility, {"mu": p.MU, "rho": p.RHO, "sigma": p.SIGMA}),
        "range_bearing": (with_radar, {"range_sd": p.RANGE_SD, "bearing_sd": p.BEARING_SD}),
    }[problem]
    frame = pd.DataFrame(readings.reshape(len(readings), -1), columns=build(**values).observation.columns)
    likelihood = smc.Likelihood(build, values, frame, "bootstrap", n_particles=n_particles)
    assert likelihood.engine_reason is None
    return lambda seed: likelihood(values, seed)


def prepare(problem, readings, n_particles, **options):
    model = globals()[problem]()
    frame = pd.DataFrame(readings.reshape(len(readings), -1), columns=model.observation.columns)
    options = {"quantiles": (), "standard_errors": False} | options

    def run(seed):
        result = smc.particle_filter(model, frame, n_particles=n_particles, rng=seed, **options)
        assert (result.engine == "numpy") == (problem == "untraceable")
        return result.log_likelihood, result.mean.to_numpy(), result.std.to_numpy()

    return run
