"""Measures what threads gain, how near the floor a run is, and how time and memory grow. It needs Linux or macOS."""

import json
import subprocess
import sys
import warnings

import numba
import numpy as np
import smc_models
from problems import PROBLEMS
from timing import HERE, in_turn, table, timed

from smc.kernels.elementary import exp_loop
from smc.kernels.intrinsics import at
from smc.kernels.weights import BLOCK
from smc.kernels.ziggurat import fill_normal

THREADS_TARGET, NOISE = 1.7, 0.9  # at small sizes, a ratio above the second is no slower
DRAWS_AND_EXPONENTIALS = {"volatility": (1, 2), "range_bearing": (4, 1)}
ONE_RUN = """
import json, resource, sys, time, numpy, problems, smc_models
smc_models.prepare("volatility", problems.volatility(), 100_000)(0)
run = smc_models.prepare("volatility", numpy.resize(problems.volatility(), {n_rows}), {n})
unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
megabytes = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
before, began = megabytes(), time.perf_counter()
run(0)
print(json.dumps([time.perf_counter() - began, megabytes() - before]), flush=True)
"""


@numba.njit
def bare_work(memory, n_blocks, n_draws, n_exponentials):
    for block in range(n_blocks):
        for draw in range(n_draws):
            fill_normal(at(memory, 0), (block, block, block, draw), block, draw, BLOCK)
        for _ in range(n_exponentials):
            exp_loop(at(memory, BLOCK + 8), at(memory, 0), BLOCK)


def threads(failures):
    for problem, make in PROBLEMS.items():
        readings, memory = make(), np.zeros(3 * BLOCK)
        floor = (
            timed(lambda _, m=memory, p=problem: bare_work(m, 10_000, *DRAWS_AND_EXPONENTIALS[p]), 9)[0]
            / 10_000
            / BLOCK
        )
        for n in (100, 1000, 10_000, 100_000, 1_000_000):
            rows = readings[: 30_000_000 // n]
            runs = [smc_models.prepare(problem, rows, n, n_threads=k) for k in (1, 2)]
            seconds, answers = in_turn(runs, 9 if n < 10_000 else 3)
            (one, two), same = seconds / n / len(rows), all(map(np.array_equal, *answers))
            failures += [f"Threads: {problem}, {n:,}"] * bool(
                not same or one / two < (THREADS_TARGET if n >= 10**5 else NOISE)
            )
            yield [
                problem.replace("_", "-"),
                f"{n:,}",
                *(f"{1e9 * t:.1f}" for t in (floor, one, two)),
                f"{one / two:.2f}",
            ]


def one_run(n, n_rows):
    """The seconds and the added megabytes of a run in a new process."""
    command = [sys.executable, "-W", "ignore", "-c", ONE_RUN.format(n=n, n_rows=n_rows)]
    return json.loads(subprocess.check_output(command, cwd=HERE))


def growth(failures):
    for sizes in ([(10**k, 100) for k in (5, 6, 7)], [(1000, 10**k) for k in (4, 5, 6)]):
        costs = []
        for n, n_rows in sizes:
            seconds, megabytes = one_run(n, n_rows)
            costs.append(seconds / n / n_rows * 1e9)
            yield [f"{n:,}", f"{n_rows:,}", f"{seconds:.2f}", f"{costs[-1]:.1f}", f"{megabytes:.0f}"]
        failures += [f"Time is not in proportion over {sizes}"] * (costs[-1] > 2 * costs[0])


def main():
    warnings.simplefilter("ignore")
    failures = []
    # A child's peak memory starts from that of its parent, so this comes before any large run here.
    table(["Particles", "Rows", "Seconds", "Nanoseconds each", "Added memory (MB)"], growth(failures), n_left=0)
    table(["Model", "Particles", "Floor", "One thread", "Two threads", "Gain"], threads(failures))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
