"""Serves a peer's log-likelihood in that peer's own environment."""

import sys

import numpy as np
from timing import serve


def prepare(method, problem, readings, n_particles):
    if method == "cuthbert":
        import cuthbert_models

        run = cuthbert_models.prepare(problem, readings, n_particles)
        return lambda seed: run(seed)[0]
    import particles_models

    return particles_models.prepare_likelihood(problem, readings, n_particles, qmc=method == "particles, SQMC")


if __name__ == "__main__":
    method, problem, path, n_particles = sys.argv[1:]
    serve(likelihood=prepare(method, problem, np.load(path), int(n_particles)))
