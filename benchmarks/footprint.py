"""Measures memory, the first run, start-up and the sharing of cores, each in a new process. It needs Linux or macOS."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TRACK = """
import resource, sys, problems, smc_models
smc_models.prepare("range_bearing", problems.range_bearing(50), {n})(0)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
"""
NILE = """
import smc
gauge = smc.LinearGaussianObservation(1, 15099, columns=["volume"])
model = smc.StateSpaceModel({"level": smc.Normal(1000, 300)}, smc.LinearGaussianTransition(1, 1469.1), gauge)
smc.particle_filter(model, smc.datasets.load("nile"), rng=0)
"""
ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "ccb0881"
README = (ROOT / "README.md").read_text("utf-8").split("```python")[1].split("```")[0]
BUSY = """
import smc, time
model = smc.models.stochastic_volatility(mu=-1, rho=0.95, sigma=0.2, column="y")
_, data = model.simulate(1000, rng=0)
smc.log_likelihood(model, data, n_particles=20_000)
time.sleep(-time.time() % 10)  # so that two programs start together
start = time.perf_counter()
for n_particles in [10_000] * 20 + [100_000] * 2:
    smc.log_likelihood(model, data, n_particles=n_particles)
print(time.perf_counter() - start)
"""
SUB_STEPS = """
import numpy as np, smc, tracemalloc
class Drift(smc.Transition):
    max_dt = {max_dt}
    def distribution(self, x, step):
        return {{"level": smc.Normal(x.level, 38 * np.sqrt(step.dt))}}
gauge = smc.LinearGaussianObservation(1, 15099, columns=["volume"])
model, nile = smc.StateSpaceModel({{"level": smc.Normal(1000, 300)}}, Drift(), gauge), smc.datasets.load("nile")
smc.kalman_filter(model, nile[:1]), smc.log_likelihood(model, nile[:1])
tracemalloc.start()
smc.kalman_filter(model, nile), smc.log_likelihood(model, nile, n_particles=100)
print(tracemalloc.get_traced_memory()[1] / 1e6)
"""


def run(code, cache, source=ROOT):
    """The seconds that a new process takes, and what it prints."""
    start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(source)}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, env=environment, capture_output=True, check=True
    )
    return time.perf_counter() - start, done.stdout


def first_releases_start():
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
        return run(README, f"{folder}/cache", folder)[0]


def main():
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(2) as pool:
        compile_seconds, _ = run(README, cache)
        start_seconds = sorted(run(NILE, cache)[0] for _ in range(5))[2]
        small, large = (float(run(TRACK.format(n=n), cache)[1]) for n in (1_000, 1_000_000))
        few, many = (float(run(SUB_STEPS.format(max_dt=max_dt), cache)[1]) for max_dt in (1e-3, 1e-5))
        alone = float(run(BUSY, cache)[1])
        together = max(float(printed) for _, printed in pool.map(run, [BUSY] * 2, [cache] * 2))
    figures = [
        ("The README's example, with an empty cache (s)", compile_seconds, 0.4 * first_releases_start()),
        ("A new process imports smc and filters the Nile (s)", start_seconds, 2.5),
        ("A million 4-state particles, beyond a thousand (MB)", large - small, 200),
        ("Ten million sub-steps, beyond 100,000 (MB)", many - few, 1),
        ("Two programs together, each with a thread for every core (s)", together, 2 * alone),
    ]
    print("\n| Cost | Measured | Limit |\n|---|--:|--:|")
    for name, value, limit in figures:
        print(f"| {name} | {value:.1f} | {limit:.1f} |")
    sys.exit(any(value > limit for _, value, limit in figures))


if __name__ == "__main__":
    main()
