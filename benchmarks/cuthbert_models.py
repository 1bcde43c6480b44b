"""The benchmark's models for `cuthbert`, under `jax.jit`. It is asked for the likelihood alone, its quickest use."""

import cuthbert
import jax
import jax.numpy as jnp
from cuthbert.smc.particle_filter import build_filter
from cuthbertlib.resampling import adaptive, systematic
from jax import random
from jax_models import MODELS


def prepare(problem, readings, n_particles):
    d, start, move, density = MODELS[problem]
    particle_filter = build_filter(
        init_sample=lambda key: start(random.normal(key, (d,))),
        propagate_sample=lambda key, x, row: jnp.where(row[1], move(x, random.normal(key, (d,))), x),
        log_potential=lambda previous, x, row: density(x, row[0]),
        n_filter_particles=n_particles,
        resampling_fn=adaptive.ess_decorator(systematic.resampling, 0.5),
    )

    @jax.jit
    def likelihood(key, data):
        start_key, key = random.split(key)
        rows = data, jnp.arange(len(data)) > 0  # the first row is observed with no move
        states = cuthbert.filter(particle_filter, rows, particle_filter.init_prepare(key=start_key), key=key)
        return states.log_normalizing_constant[-1]

    return lambda seed: (float(likelihood(random.key(seed), readings)), None, None)
