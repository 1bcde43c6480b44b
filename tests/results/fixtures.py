"""The results that are kept as pickles. Run by a release, with its number, this file writes that release's own."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import smc

FOLDER = Path(__file__).with_name("pickles")
DATA = pd.DataFrame({"y": [0.3, -0.5, np.nan, 0.2, 1.4]}, pd.Index([1.0, 2, 4, 5, 6], name="time"))


def level(drift=0.8):
    return smc.models.structural([smc.models.LocalLevel(drift)], 1.0, initial={"level": smc.Normal(0, 1)})


def results():
    kalman, particles = smc.kalman_filter(level(), DATA), smc.particle_filter(level(), DATA, n_particles=200, rng=0)
    return {
        "model": level(),
        "kalman": kalman,
        "particles": particles,
        "smoother": smc.particle_smoother(level(), DATA, n_particles=200, n_paths=2, rng=0),
        "forecast": smc.forecast(level(), kalman, [8.0]),
        "checks": smc.check(level(), DATA),
        "comparison": smc.compare({"particles": particles, "kalman": kalman}),
    }


if __name__ == "__main__":
    (FOLDER / f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps(results()))
