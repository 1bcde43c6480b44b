"""Measures memory, the one-time compile and start-up, each in a new process. It needs Linux or macOS."""

import os
import subprocess
import sys
import tempfile
import time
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
EVERY_KERNEL = """
smc.kalman_smoother(model, smc.datasets.load("nile"))
smc.resampling.systematic(smc.weights.normalize([0, 1]).weights)
smc.weights.quantiles([0, 1], [1, 1], 0.5)
"""


def run(code, cache):
    """The seconds that a new process takes, and what it prints."""
    start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, env=environment, capture_output=True, check=True
    )
    return time.perf_counter() - start, done.stdout


def main():
    with tempfile.TemporaryDirectory() as cache:
        compile_seconds, _ = run(NILE + EVERY_KERNEL, cache)
        start_seconds = sorted(run(NILE, cache)[0] for _ in range(5))[2]
        small, large = (float(run(TRACK.format(n=n), cache)[1]) for n in (1_000, 1_000_000))
    figures = [
        ("Compiling every kernel, once (s)", compile_seconds, 30),
        ("A new process imports smc and filters the Nile (s)", start_seconds, 2.5),
        ("A million 4-state particles, beyond a thousand (MB)", large - small, 200),
    ]
    print("\n| Cost | Measured | Limit |\n|---|--:|--:|")
    for name, value, limit in figures:
        print(f"| {name} | {value:.1f} | {limit} |")
    sys.exit(any(value > limit for _, value, limit in figures))


if __name__ == "__main__":
    main()
