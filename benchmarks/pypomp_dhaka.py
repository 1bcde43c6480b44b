"""Serves pypomp's filter and its training on its own Dhaka model, for `fits.py`."""

import sys

import jax
import numpy as np
import pypomp
from timing import serve

jax.config.update("jax_enable_x64", True)
n_particles, model = int(sys.argv[1]), pypomp.models.dacca()


def filtered(seed):
    model.pfilter(n_particles, key=jax.random.key(seed))
    return float(np.ravel(model.results_history[-1].logLiks)[0])


def trained(n_steps):
    def call(seed):
        copy = pypomp.models.dacca()
        rates = pypomp.LearningRate(dict.fromkeys(copy.canonical_param_names, 1e-9))
        copy.train(n_particles, n_steps, rates, key=jax.random.key(seed), n_monitors=0)

    return call


serve(filter=filtered, one_step=trained(1), three_steps=trained(3))
