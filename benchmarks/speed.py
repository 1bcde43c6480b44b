"""Times smc beside its peers, one after another, and checks that they all give the same answers.

Run it through `make benchmark`, on a quiet machine. It fails if an answer is off or the target is missed.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import smc_models
from problems import PROBLEMS

HERE = Path(__file__).parent
PEERS = HERE.parent / ".peers"
INTERPRETERS = {
    "smc": sys.executable,
    "particles": PEERS / "particles/bin/python",
    "cuthbert": PEERS / "jax/bin/python",
    "jax": PEERS / "jax/bin/python",
}
TARGET = 5.0
PILOT_PARTICLES, PILOT_RUNS = 10_000, 30


def measure(library, problem, n_particles):
    n_runs = 3 if n_particles >= 100_000 else 7
    command = [INTERPRETERS[library], HERE / "worker.py", library, problem, str(n_particles), str(n_runs)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)


class Reference:
    """The mean of many runs of smc, and the size of one run's error. Peers that agree with it vouch for it too."""

    def __init__(self, problem):
        run = smc_models.prepare(problem, PROBLEMS[problem](), PILOT_PARTICLES)
        log_likelihoods, means, stds = map(np.array, zip(*(run(1000 + k) for k in range(PILOT_RUNS)), strict=True))
        self.variance = log_likelihoods.var(ddof=1)
        self.log_likelihood = log_likelihoods.mean() + self.variance / 2
        moments = np.stack([means, stds], axis=1).reshape(PILOT_RUNS, 2, -1)
        self.moments, self.spread = moments.mean(axis=0), moments.std(axis=0, ddof=1)

    def agrees(self, result, n_particles):
        scale, estimates = PILOT_PARTICLES / n_particles, result["log_likelihoods"]
        gap = np.mean(estimates) + scale * self.variance / 2 - self.log_likelihood
        if abs(gap) > 4.5 * np.sqrt(self.variance * (scale / len(estimates) + 1 / PILOT_RUNS)):
            return False
        if result["moments"] is None:
            return True
        errors = (result["moments"] - self.moments) / (self.spread * np.sqrt(scale + 1 / PILOT_RUNS))
        return np.sqrt(np.mean(errors**2)) < 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    sizes, failures = parser.parse_args().particles, []
    print("Nanoseconds per particle and row, then how many times faster smc is.\n")
    print("| Model | Particles | smc | particles | cuthbert | JAX scan | Than the faster library | Than the scan |")
    print("|---|" + "--:|" * 7)
    for problem in PROBLEMS:
        reference = Reference(problem)
        for n in sizes:
            results = {library: measure(library, problem, n) for library in INTERPRETERS}
            cost = {library: result["nanoseconds"] for library, result in results.items()}
            ratio = min(cost["particles"], cost["cuthbert"]) / cost["smc"]
            cells = [problem.replace("_", "-"), f"{n:,}", *(f"{value:.1f}" for value in cost.values())]
            print("| " + " | ".join([*cells, f"{ratio:.1f}", f"{cost['jax'] / cost['smc']:.1f}"]) + " |", flush=True)
            failures += [
                f"{name} is off on {problem} at {n:,}" for name in results if not reference.agrees(results[name], n)
            ]
            failures += [f"under {TARGET} times faster on {problem} at {n:,}"] * (ratio < TARGET)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
