"""The runs behind the stored checkpoints. Running this file writes those of the current format; old ones stay."""

from pathlib import Path

import numpy as np
import pandas as pd

import smc
from smc import models
from smc.io import checkpoints

FOLDER = Path(__file__).parent / "checkpoints"
START = pd.Timestamp("2024-01-01", tz="UTC")
ROWS = pd.DataFrame({"x": [0.1, 1.2, 1.9, 3.4]}, START + pd.to_timedelta([0, 1, 2.5, 4], "s"))


def model(kind, sigma=0.3):
    speed = smc.Diffuse() if kind is smc.KalmanFilter else smc.Normal(1, 0.5)
    gauges = [models.Position(0.5, columns=["x"]), smc.LinearGaussianObservation([0, 1], np.eye(1), columns=["speed"])]
    return smc.StateSpaceModel(
        {"x": smc.Normal(0, 1), "vx": speed}, models.ConstantVelocity(sigma, axes="x"), gauges, time_unit="1s"
    )


def begun(kind):
    live = kind(model(kind), **({"n_particles": 200, "rng": 0} if kind is smc.ParticleFilter else {}))
    return live.update(ROWS[:3], id="third")


if __name__ == "__main__":
    for kind in (smc.ParticleFilter, smc.KalmanFilter):
        begun(kind).save(FOLDER / f"{kind.__name__}_{checkpoints.FORMAT}.npz")
