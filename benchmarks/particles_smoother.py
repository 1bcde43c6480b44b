"""Serves backward sampling with one Metropolis step in `particles`."""

import sys

import numpy as np
import particles
import problems
from particles import state_space_models as ssm
from particles_models import Volatility
from timing import serve

n, readings = int(sys.argv[1]), list(problems.volatility())


def forward(seed):
    np.random.seed(seed)  # noqa: NPY002 (particles has no other way)
    run = particles.SMC(fk=ssm.Bootstrap(ssm=Volatility(), data=readings), N=n, ESSrmin=0.5, store_history=True)
    run.run()
    return run.hist


history = forward(0)
serve(
    whole=lambda seed: [row.mean() for row in forward(seed).backward_sampling_mcmc(n, nsteps=1)],
    backward=lambda seed: len(history.backward_sampling_mcmc(n, nsteps=1)),
)
