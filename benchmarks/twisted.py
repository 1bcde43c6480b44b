"""The twisted filter beside the bootstrap filter and the peers, on one thread. It fails if a target is missed.

The cost of a method is the variance of its log-likelihood times the time of one run. A text file of returns, one to a
line, may be named in place of the simulated ones.
"""

import contextlib
import functools
import sys
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import problems as p
import smc_models
from timing import Peer, race, table, timed

import smc

COUNTS, N_RUNS, N_PEER_RUNS = (1000, 10_000), 100, 20
PEERS = {"particles": "particles", "particles, SQMC": "particles", "cuthbert": "jax"}
RETURNS = np.loadtxt(sys.argv[1]) if sys.argv[1:] else p.volatility()
PROBLEMS = {  # with the gain that each must show
    "volatility": (RETURNS - RETURNS.mean(), 20),
    "ring": (p.ring(), 300),
    "range_bearing": (p.range_bearing(200), 1000),
}
# That of Kim, Shephard and Chib (1998), where the persistence is (phi + 1) / 2.
PRIOR = {"persistence": smc.Beta(20, 1.5), "variance": smc.InverseGamma(2.5, scale=0.025), "mu": smc.Normal(0, 10**0.5)}
LEAST_PMMH_GAIN, MOST_GROWTH = 10, 1.5


def as_frame(model, readings):
    return pd.DataFrame(readings.reshape(len(readings), -1), columns=model.observation.columns)


def own(problem, readings, method, n_particles):
    """Each call is a whole one: it traces the model, and searches for the fit and reviews it."""
    model = getattr(smc_models, problem)()
    options = {"method": method, "n_particles": n_particles, "n_threads": 1}
    run = functools.partial(smc.log_likelihood, model, as_frame(model, readings), **options)

    def call(seed):
        with warnings.catch_warnings(action="ignore" if method == "bootstrap" else "error"):
            return run(rng=seed)

    return call


def measure(problem, readings, n_particles):
    """Each method's median seconds and its estimates. Ours make further runs, for a closer variance."""
    calls = {method: own(problem, readings, method, n_particles) for method in ("twisted", "bootstrap")}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        np.save(path := Path(folder) / "readings.npy", readings)
        for method, environment in PEERS.items():
            peer = Peer(environment, "twisted_peers.py", method, problem, path, n_particles)
            calls[method] = stack.enter_context(peer).likelihood
        seconds, estimates = race(list(calls.values()), N_PEER_RUNS)
    for call, runs in zip(calls.values(), estimates[:2], strict=False):
        runs += [call(1 + seed) for seed in range(len(runs), N_RUNS)]
    return dict(zip(calls, zip(seconds, estimates, strict=True), strict=True))


def likelihoods(failures):
    for problem, (readings, target) in PROBLEMS.items():
        for n in COUNTS:
            found = measure(problem, readings, n)
            costs = {method: seconds * np.var(runs, ddof=1) for method, (seconds, runs) in found.items()}
            seconds, runs = found.pop("twisted")
            for method, (_, others) in found.items():  # A logarithm falls short by about half its variance.
                variance = np.var(others, ddof=1)
                error = np.sqrt(variance / len(others) + np.var(runs) / N_RUNS)
                if not -4.5 * error < np.mean(runs) - np.mean(others) < 4.5 * error + 2 * variance:
                    failures.append(f"{method} and the twisted filter differ on {problem}")
            gains = [costs[method] / costs["twisted"] for method in found]
            if gains[0] < target:
                failures.append(f"Too slow on {problem} with {n:,} particles")
            cells = f"{n:,}", f"{seconds * 1e3:.0f}", f"{np.std(runs, ddof=1):.2g}"
            yield problem, *cells, *(f"{float(f'{gain:.2g}'):,.0f}" for gain in gains), f"{target:,}"


def volatility(persistence, variance, mu):
    return smc.models.stochastic_volatility(mu, 2 * persistence - 1, np.sqrt(variance))


def chains(failures):
    rates = {}
    for method in ("bootstrap", "twisted"):
        run = functools.partial(smc.pmmh, volatility, PRIOR, method=method, rng=0)
        with warnings.catch_warnings(action="ignore"):
            run(RETURNS[:10], n_draws=10, n_warmup=0)  # This compiles whatever has not been.
        posterior = run(PROBLEMS["volatility"][0])
        seconds, ess, draws = posterior.provenance.seconds, posterior.summary().ess_bulk.min(), posterior.draws
        rates[method] = ess / seconds
        means = f"{2 * draws.persistence.mean() - 1:.4f}", f"{np.sqrt(draws.variance).mean():.4f}"
        yield method, str(posterior.n_particles), f"{seconds:.0f}", f"{ess:,.0f}", f"{rates[method]:.1f}", *means
    if rates["twisted"] < LEAST_PMMH_GAIN * rates["bootstrap"]:
        failures.append("PMMH gains too little")


def growth_with_rows(failures):
    for problem in ("volatility", "range_bearing"):
        model, per_row = getattr(smc_models, problem)(), []
        for n_rows in (1000, 10_000, 100_000):
            data = as_frame(model, getattr(p, problem)(n_rows))
            run = functools.partial(smc.log_likelihood, model, data, method="twisted", n_particles=100, n_threads=1)
            seconds, _ = timed(lambda seed: run(rng=seed), 1)  # noqa: B023
            tracemalloc.start()
            run(rng=0)
            per_row.append(np.array([seconds, tracemalloc.get_traced_memory()[1]]) / n_rows)
            tracemalloc.stop()
            yield problem, f"{n_rows:,}", f"{per_row[-1][0] * 1e6:.0f}", f"{per_row[-1][1]:,.0f}"
        if np.any(per_row[-1] > MOST_GROWTH * per_row[-2]):
            failures.append(f"Time or memory grows faster than the rows of {problem}")


def main():
    failures = []
    header = ["Model", "Particles", "Twisted (ms)", "Its noise", "Gain over bootstrap", *PEERS, "Target"]
    table(header, likelihoods(failures))
    table(["PMMH", "Particles", "Seconds", "Least ESS", "ESS a second", "phi", "sigma"], chains(failures))
    warnings.simplefilter("ignore", smc.DegeneracyWarning)  # The longest track ends far beyond any radar's reach.
    table(["Model", "Rows", "Time for a row (µs)", "Memory for a row (bytes)"], growth_with_rows(failures))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
