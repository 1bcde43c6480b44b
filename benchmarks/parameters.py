"""Times one PMMH iteration on the Nile beside `particles`. It fails if the target is missed, or the answers differ.

Ours is the whole call, with its tracing, pilot run and diagnostics, over the iterations of its chains.
"""

import sys
from dataclasses import dataclass

import numpy as np
from timing import Peer, race, table

import smc

N_PARTICLES, TARGET = 200, 150
ITERATIONS, PEERS_ITERATIONS = 4 * 7500, 200
PRIOR = {"drift": smc.LogNormal(4, 1), "noise": smc.LogNormal(5, 1)}


@dataclass
class Drift(smc.Transition):
    sigma: float

    def distribution(self, x, step):
        return {"level": smc.Normal(x.level, self.sigma)}


@dataclass
class Gauge(smc.Observation):
    sigma: float
    columns = ["volume"]

    def distribution(self, x, step):
        return {"volume": smc.Normal(x.level, self.sigma)}


def build(drift, noise):
    return smc.StateSpaceModel({"level": smc.Normal(1100, 200)}, Drift(drift), Gauge(noise))


def main():
    nile = smc.datasets.load("nile")
    with Peer("particles", "particles_pmmh.py", N_PARTICLES, PEERS_ITERATIONS) as peer:
        calls = [lambda seed: smc.pmmh(build, PRIOR, nile, n_particles=N_PARTICLES, rng=seed), peer.chain]
        seconds, (posteriors, chains) = race(calls, 4)
    ours, theirs = seconds / [ITERATIONS, PEERS_ITERATIONS]
    ratio, chains = theirs / ours, np.array(chains)
    row = ["PMMH iteration", f"{ours * 1e6:,.0f}", f"{theirs * 1e6:,.0f}", f"{ratio:.0f}", str(TARGET)]
    table(["Work", "smc (µs)", "particles (µs)", "Ratio", "Target"], [row])
    agree = abs(chains.mean() - posteriors[0].draws.noise.mean()) < 5 * smc.diagnostics.mcse(chains)
    sys.exit(None if agree and ratio >= TARGET else "Too slow, or off.")


if __name__ == "__main__":
    main()
