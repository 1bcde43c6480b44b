"""Times a peer's log-likelihood in that peer's own environment, and prints the seconds and the estimates as JSON."""

import json
import sys

import numpy as np
from timing import timed


def prepare(method, problem, readings, n_particles):
    if method == "cuthbert":
        import cuthbert_models

        run = cuthbert_models.prepare(problem, readings, n_particles)
        return lambda seed: run(seed)[0]
    import particles_models

    return particles_models.prepare_likelihood(problem, readings, n_particles, qmc=method == "particles, SQMC")


if __name__ == "__main__":
    method, problem, path, n_particles, n_runs = sys.argv[1:]
    seconds, estimates = timed(prepare(method, problem, np.load(path), int(n_particles)), int(n_runs))
    print(json.dumps([seconds, list(map(float, estimates))]))
