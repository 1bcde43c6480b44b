"""Times one library on one problem, in that library's own environment, and prints the result as JSON."""

import importlib
import json
import sys
import time
import warnings

import numpy as np
from problems import readings_for

LEAST_SECONDS = 2  # so that a brief disturbance cannot fill the whole of a quick library's turn


def measure(library, problem, n_particles, n_runs):
    warnings.simplefilter("ignore")  # of the collapses that a hundred particles suffer
    readings = readings_for(problem, n_particles)
    run = importlib.import_module(f"{library}_models").prepare(problem, readings, n_particles)
    run(0)  # compiles, where the library does
    seconds, log_likelihoods = [], []
    while len(seconds) < n_runs or sum(seconds) < LEAST_SECONDS:
        start = time.perf_counter()
        log_likelihood, mean, std = run(1 + len(seconds))
        seconds.append(time.perf_counter() - start)
        log_likelihoods.append(float(log_likelihood))
    return {
        "nanoseconds": float(np.median(seconds)) / n_particles / len(readings) * 1e9,
        "log_likelihoods": log_likelihoods,
        "moments": None if mean is None else [np.ravel(mean).tolist(), np.ravel(std).tolist()],
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))))
