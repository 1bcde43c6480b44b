"""Serves one library's filter on one problem, in that library's own environment."""

import importlib
import sys
import warnings

from problems import readings_for
from timing import serve

library, problem, n_particles = sys.argv[1], sys.argv[2], int(sys.argv[3])
warnings.simplefilter("ignore")
models, readings = importlib.import_module(f"{library}_models"), readings_for(problem, n_particles)
calls = {"filter": models.prepare(problem, readings, n_particles)}
if library == "particles":
    calls["likelihood"] = models.prepare_likelihood(problem, readings, n_particles, qmc=False)
serve(**calls)
