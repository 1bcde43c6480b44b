"""Effective draws a second from `smc.mcmc.metropolis` and from emcee, on one Python function.

The target is a 5-dimensional Gaussian with correlations 0.9^|i - j| and deviations from 1 to 10. Each sampler makes
about 120,000 evaluations, a fifth of them in warm-up, which is timed. The size is the least bulk ESS of any component.
"""

import sys
import time

import emcee
import numpy as np

import smc

SCALES = np.geomspace(1, 10, 5)
PRECISION = np.linalg.inv(0.9 ** np.abs(np.subtract.outer(range(5), range(5))) * np.outer(SCALES, SCALES))


def log_target(x):
    return -0.5 * x @ PRECISION @ x


def ours(seed):
    posterior = smc.mcmc.metropolis(log_target, {"x": np.zeros(5)}, n_draws=24_000, n_warmup=6000, rng=seed)
    return posterior.draws.to_numpy().reshape(4, -1, 5)


def theirs(seed):
    """With 32 walkers, which are counted as independent chains."""
    sampler = emcee.EnsembleSampler(32, 5, log_target)
    sampler.random_state = np.random.RandomState(seed).get_state()
    sampler.run_mcmc(np.random.default_rng(seed).normal(size=(32, 5)), 3750)
    return sampler.get_chain(discard=750).swapaxes(0, 1)


def rate(sampler, seed):
    start = time.perf_counter()
    components = np.moveaxis(sampler(seed), 2, 0)
    seconds = time.perf_counter() - start
    for chains, scale in zip(components, SCALES, strict=True):
        for values, exact in ((chains, 0), (chains**2, scale**2)):
            if abs(values.mean() - exact) > 5 * smc.diagnostics.mcse(values):
                sys.exit(f"{sampler.__name__} gave a wrong moment")
    return min(map(smc.diagnostics.ess_bulk, components)) / seconds


if __name__ == "__main__":
    fast, slow = np.median([[rate(ours, seed), rate(theirs, seed)] for seed in range(5)], axis=0)
    print(f"\n| smc | emcee | Ratio |\n|--:|--:|--:|\n| {fast:,.0f} | {slow:,.0f} | {fast / slow:.1f} |")
    sys.exit(bool(fast <= slow))
