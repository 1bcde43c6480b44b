"""The benchmark's models for one particle in JAX, and a filter for them written by hand as a scan."""

import jax
import jax.numpy as jnp
import numpy as np
import problems as p
from jax import random
from jax.scipy.stats import norm, poisson

jax.config.update("jax_enable_x64", True)

# For each problem: the number of states, then the start and the move from standard noise, then the log-density.
MODELS = {
    "volatility": (
        1,
        lambda z: p.MU + p.STATIONARY_SD * z,
        lambda x, z: p.MU + p.RHO * (x - p.MU) + p.SIGMA * z,
        lambda x, y: norm.logpdf(y, 0.0, jnp.exp(x[0] / 2)),
    ),
    "range_bearing": (
        4,
        lambda z: p.START + np.linalg.cholesky(p.START_COV) @ z,
        lambda x, z: p.F @ x + np.linalg.cholesky(p.Q) @ z,
        lambda x, y: (
            norm.logpdf(y[0], jnp.hypot(x[0], x[2]), p.RANGE_SD)
            + norm.logpdf(y[1], jnp.arctan2(x[2], x[0]), p.BEARING_SD)
        ),
    ),
    "ring": (
        10,
        lambda z: p.RING_START * z,
        lambda x, z: p.RING @ x + p.RING_NOISE * z,
        lambda x, y: poisson.logpmf(y, jnp.exp(p.RING_LEVEL + x)).sum(),
    ),
}


def prepare(problem, readings, n_particles):
    d, start, move, density = MODELS[problem]
    n, even = n_particles, jnp.full(n_particles, -np.log(n_particles))

    def step(carry, row):
        (x, log_weights), (y, key) = carry, row
        resampling_key, move_key = random.split(key)
        log_weights = log_weights + jax.vmap(density, (0, None))(x, y)
        log_total = jax.nn.logsumexp(log_weights)
        weights = jnp.exp(log_weights - log_total)
        mean = weights @ x
        std = jnp.sqrt(weights @ (x - mean) ** 2)

        def resample():
            starts = jnp.ceil(n * jnp.cumsum(weights)[:-1] - random.uniform(resampling_key)).astype(int)
            return x[jnp.cumsum(jnp.zeros(n, int).at[starts].add(1, mode="drop"))], even

        x, log_weights = jax.lax.cond(1 / (weights @ weights) < n / 2, resample, lambda: (x, log_weights - log_total))
        return (jax.vmap(move)(x, random.normal(move_key, (n, d))), log_weights), (log_total, mean, std)

    @jax.jit
    def scan(key, data):
        keys = random.split(key, len(data) + 1)
        x = jax.vmap(start)(random.normal(keys[0], (n, d)))
        _, (increments, mean, std) = jax.lax.scan(step, (x, even), (data, keys[1:]))
        return increments.sum(), mean, std

    return lambda seed: tuple(map(np.asarray, scan(random.key(seed), readings)))
