"""The seconds of pypomp's filter and of its gradient on its own Dhaka model, for `fits.py`."""

import json
import sys

import jax
import numpy as np
import pypomp
from timing import timed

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

    return timed(call, 1)[0]


seconds, values = timed(filtered, 3)
# A gradient takes the difference between training for three steps and for one, which leaves out the setting up.
print(json.dumps({"filter": seconds, "gradient": (trained(3) - trained(1)) / 2, "value": np.mean(values)}))
