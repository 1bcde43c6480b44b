"""Serves PMMH on the Nile in `particles`."""

import sys

import numpy as np
from particles import distributions, mcmc
from particles import state_space_models as ssm
from timing import HERE, serve

volume = np.loadtxt(HERE.parent / "datasets/nile.csv", delimiter=",", skiprows=1)[:, 1]


class Level(ssm.StateSpaceModel):
    def PX0(self):
        return distributions.Normal(1100.0, 200.0)

    def PX(self, t, xp):
        return distributions.Normal(xp, np.exp(self.drift))

    def PY(self, t, xp, x):
        return distributions.Normal(x, np.exp(self.noise))


def run(seed):
    np.random.seed(seed)  # noqa: NPY002 (particles has no other way)
    prior = distributions.StructDist({"drift": distributions.Normal(4, 1), "noise": distributions.Normal(5, 1)})
    start = np.array([(3.7, 4.8)], prior.dtype)
    options = {"Nx": int(sys.argv[1]), "niter": int(sys.argv[2]), "theta0": start, "rw_cov": np.diag([0.3, 0.02])}
    sampler = mcmc.PMMH(ssm_cls=Level, prior=prior, data=volume, adaptive=False, **options)
    sampler.run()
    return np.exp(sampler.chain.theta["noise"]).tolist()


serve(chain=run)
