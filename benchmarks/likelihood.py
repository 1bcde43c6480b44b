"""Times what a call of a `Likelihood` costs beyond its compiled kernels. It fails if that is over the limit."""

import sys
import timeit

import numpy as np
from timing import table

import smc
from smc.engine.jobs import PROPAGATE, WEIGH
from smc.engine.sweep import SETTLE

LIMIT = 30  # microseconds
PARTICLE_METHODS = "bootstrap", "guided", "auxiliary", "rao_blackwell"
VALUES = np.array([38.0, 123.0])


def level(drift, noise):
    start = {"level": smc.Normal(1100, 200)}
    return smc.models.structural([smc.models.LocalLevel(drift)], noise, column="volume", initial=start)


def least_microseconds(*calls):
    """The calls take turns, so that a drift in the machine's speed falls on all of them alike."""
    return np.min([[timeit.timeit(call, number=50) / 50 * 1e6 for call in calls] for _ in range(100)], axis=0)


def race(method, n_rows):
    """Return the times of a whole call, and of the filter's kernel alone."""
    likelihood = smc.Likelihood(
        level, {"drift": 30.0, "noise": 100.0}, smc.datasets.load("nile")[:n_rows], method, n_particles=100
    )
    rng = np.random.default_rng(0)
    likelihood(VALUES, rng)
    estimator = likelihood._estimators.at(VALUES)
    (run,) = estimator._runs.values() if method in PARTICLE_METHODS else [estimator._run]

    def kernel():
        if method in PARTICLE_METHODS:
            run.cloud.key += 1  # The processor would learn the branches of one repeated run.
            run._sweeper.sweep(PROPAGATE | WEIGH | SETTLE, 0, n_rows * run.backend.schedule.n_stages)
        else:
            run._kernel(run.linearisation.model, run.rows, run._workspace, run.records, 0, n_rows)

    return least_microseconds(lambda: likelihood(VALUES, rng), kernel)


def main():
    results = {
        (method, n): race(method, n)
        for method in ("kalman", "extended", "unscented", *PARTICLE_METHODS)
        for n in (2, 100)
    }
    rows = [
        [method, str(n), *(f"{time:.0f}" for time in (whole, kernel, whole - kernel))]
        for (method, n), (whole, kernel) in results.items()
    ]
    table(["Method", "Rows", "Call (µs)", "Kernel (µs)", "Added (µs)"], rows)
    sys.exit(
        "\n".join(f"Too slow: {case}" for case, (whole, kernel) in results.items() if whole - kernel > LIMIT) or None
    )


if __name__ == "__main__":
    main()
