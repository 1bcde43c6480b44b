"""Each live method, with the batch routine that it must equal, and problems that suit it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import smc
from smc import models


class Pair(NamedTuple):
    live: Callable
    batch: Callable


def kalman(batch, method, **options):
    return Pair(functools.partial(smc.KalmanFilter, method=method, **options), functools.partial(batch, **options))


def particles(**options):
    options = {"n_particles": 300, "rng": 3} | options
    return Pair(functools.partial(smc.ParticleFilter, **options), functools.partial(smc.particle_filter, **options))


METHODS = {
    "exact": kalman(smc.kalman_filter, "exact"),
    "extended": kalman(smc.extended_kalman_filter, "extended"),
    "unscented": kalman(smc.unscented_kalman_filter, "unscented"),
    "imm": kalman(smc.imm_filter, "imm"),
    "bootstrap": particles(),
    "numpy": particles(engine="numpy"),
    "guided": particles(method="guided"),
    "auxiliary": particles(method="auxiliary"),
    "rao_blackwell": particles(method="rao_blackwell"),
    "regularised": particles(regularize=True),
}
START = {("x", "vx"): smc.Normal([0, 1], [2, 0.5])}
GPS = models.Position(1.0, columns="x")
LOG = smc.LinearGaussianObservation([0, 1], 0.25, columns=["speed"])


def vessel(sensors=(GPS, LOG), **options):
    return smc.StateSpaceModel(START, models.ConstantVelocity(0.3, axes="x"), list(sensors), **options)


def voyage(n_rows=30, seed=0):
    """The readings of `vessel` at uneven times. Some rows lack one sensor, and some both."""
    rng = np.random.default_rng(seed)
    data = vessel().simulate(np.cumsum(rng.uniform(0.2, 1.5, n_rows)), rng=rng)[1]
    return data.mask(rng.random(data.shape) < 0.25).rename_axis("t")


def manoeuvres(n_rows=25):
    """An aircraft that may turn, and a radar that reads degrees."""
    motion = models.Switching([models.ConstantVelocity(0.2), models.CoordinatedTurn(1.0, 0.02)], [20, 8], max_dt=2.5)
    start = {("x", "y", "vx", "vy"): smc.Normal([900, 500, -8, 6], [20, 20, 2, 2]), "turn_rate": smc.Normal(0, 0.05)}
    radar = models.RangeBearing(10.0, 1.0, degrees=True)
    model = smc.StateSpaceModel(start | {"mode": 0}, motion, radar, time_unit="1s")
    seconds = np.cumsum(np.random.default_rng(0).integers(1, 5, n_rows))
    return model, model.simulate(pd.Timestamp("2024-05-01", tz="UTC") + pd.to_timedelta(seconds, "s"), rng=1)[1]


def feed(live, data):
    for time, row in zip(data.index, data.to_dict("records"), strict=True):
        live.update(row, time=time)
    return live


def assert_same_bits(live, batch, row=-1):
    np.testing.assert_array_equal([live.mean, live.std], [batch.mean.iloc[row], batch.std.iloc[row]])
    if row == -1:
        assert live.log_likelihood == batch.log_likelihood and live.n_rows == len(batch.mean)


def reloaded(live, model, folder):
    live.save(folder / "state")
    return type(live).load(folder / "state", model)
