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


# These came with format 2. Each has a window that holds a late row, a rejected one and a reset.
WINDOWED = {
    "extended": (smc.KalmanFilter, {"method": "extended"}),
    "imm": (smc.KalmanFilter, {"method": "imm"}),
    "rao_blackwell": (smc.ParticleFilter, {"method": "rao_blackwell", "n_particles": 20, "rng": 0}),
}


def windowed(name):
    kind, options = WINDOWED[name]
    live = kind(model(smc.ParticleFilter), max_delay="2s", lag=1, gate=0.999, **options).update(ROWS[:1])
    live.update({"speed": 1.0}, time=ROWS.index[0]).update(ROWS[2:3], id="third").update(ROWS[1:2])
    return live.reset({"x": smc.Normal(2, 1)}).update({"speed": 90.0}, time=ROWS.index[2])


def tracker():
    """A tracker of two targets, which estimates its rates; and its scene."""
    start = {("x", "y"): smc.Uniform([0, 0], 500), ("vx", "vy"): smc.Normal([0, 0], 2)}
    target = smc.StateSpaceModel(start, models.ConstantVelocity(0.3), models.Position(2.0))
    scene = smc.MultiTargetModel(target, {"x": (0, 500), "y": (0, 500)})
    detections = pd.DataFrame(
        {"x": [100, 300, 102, 301, 104, 302], "y": [100, 50, 101, 48, 102, 46]}, [0, 0, 1, 1, 2, 2]
    )
    return smc.MultiTargetTracker(scene, rng=0).update(detections), scene


if __name__ == "__main__":
    tracker()[0].save(FOLDER / f"MultiTargetTracker_{checkpoints.FORMAT}.npz")
    for kind in (smc.ParticleFilter, smc.KalmanFilter):
        begun(kind).save(FOLDER / f"{kind.__name__}_{checkpoints.FORMAT}.npz")
    for name in WINDOWED:
        windowed(name).save(FOLDER / f"{name}_{checkpoints.FORMAT}.npz")
