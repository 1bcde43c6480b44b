"""The benchmark's models for `particles`, keeping mean and variance."""

import numpy as np
import particles
import problems as p
from particles import distributions as dists
from particles import state_space_models as ssm
from particles.collectors import Moments


class Volatility(ssm.StateSpaceModel):
    def PX0(self):
        return dists.Normal(p.MU, p.STATIONARY_SD)

    def PX(self, t, xp):
        return dists.Normal(p.MU + p.RHO * (xp - p.MU), p.SIGMA)

    def PY(self, t, xp, x):
        return dists.Normal(0.0, np.exp(x / 2))


class RangeBearing(ssm.StateSpaceModel):
    """The track never nears a bearing of pi, so the peers are spared the wrapping that smc does."""

    def PX0(self):
        return dists.MvNormal(p.START, cov=p.START_COV)

    def PX(self, t, xp):
        return dists.MvNormal(xp @ p.F.T, cov=p.Q)

    def PY(self, t, xp, x):
        distance = dists.Normal(np.hypot(x[:, 0], x[:, 2]), p.RANGE_SD)
        return dists.IndepProd(distance, dists.Normal(np.arctan2(x[:, 2], x[:, 0]), p.BEARING_SD))


class Ring(ssm.StateSpaceModel):
    def PX0(self):
        return dists.MvNormal(np.zeros(10), scale=p.RING_START, cov=np.eye(10))

    def PX(self, t, xp):
        return dists.MvNormal(xp @ p.RING.T, scale=p.RING_NOISE, cov=np.eye(10))

    def PY(self, t, xp, x):
        return dists.IndepProd(*(dists.Poisson(rate) for rate in np.exp(p.RING_LEVEL + x.T)))


def bootstrap(problem, readings):
    model = {"volatility": Volatility, "untraceable": Volatility, "range_bearing": RangeBearing, "ring": Ring}[problem]
    return ssm.Bootstrap(ssm=model(), data=list(readings if readings.ndim == 1 else readings[:, None, :]))


def prepare_likelihood(problem, readings, n_particles, qmc):
    def run(seed):
        np.random.seed(seed)  # noqa: NPY002 (particles has no other way)
        run = particles.SMC(fk=bootstrap(problem, readings), N=n_particles, qmc=qmc, ESSrmin=0.5, collect="off")
        run.run()
        return run.logLt

    return run


def prepare(problem, readings, n_particles):
    def run(seed):
        np.random.seed(seed)  # noqa: NPY002 (particles has no other way)
        run = particles.SMC(fk=bootstrap(problem, readings), N=n_particles, ESSrmin=0.5, collect=[Moments()])
        run.run()
        mean, variance = (np.array([row[name] for row in run.summaries.moments]) for name in ("mean", "var"))
        return run.logLt, mean, np.sqrt(variance)

    return run
