"""Scenes that the tests share."""

import numpy as np
import pandas as pd

import smc
from smc import models

RATES = {"detection": 0.9, "survival": 0.99, "birth_rate": 0.05, "clutter_rate": 4.0, "initial_count": 5.0}
SQUARE = {"x": (0, 500), "y": (0, 500)}
START = {("x", "y"): smc.Uniform([0, 0], 500), ("vx", "vy"): smc.Normal([0, 0], 2)}


class Switching(smc.Transition):
    """A target that is calm or agile."""

    def distribution(self, x, step):
        moves = {}
        for axis in "xy":
            moves[axis] = x[axis] + x[f"v{axis}"] * step.dt
            moves[f"v{axis}"] = smc.Normal(x[f"v{axis}"], np.where(x.agile == 1, 1.0, 0.1) * np.sqrt(step.dt))
        return {"agile": smc.Bernoulli(np.where(x.agile == 1, 0.8, 0.05)), **moves}


def scene_of(sensor=None, region=SQUARE, motion=None, start=START, time_unit=None, **rates):
    motion, sensor = motion or models.ConstantVelocity(0.3), sensor or models.Position(2.0)
    target = smc.StateSpaceModel(start, motion, sensor, time_unit=time_unit)
    return smc.MultiTargetModel(target, region, **RATES | rates)


def with_rates_left_out(scene):
    return smc.MultiTargetModel(scene.target, scene.region)


def radar_scene(**rates):
    radar = models.RangeBearing(2.0, 0.4, at=(250, -100), compass=True, degrees=True)
    return scene_of(radar, {"range": (50, 700), "bearing": (-80, 80)}, **rates)


def switching_scene():
    return scene_of(motion=Switching(), start=START | {"agile": smc.Bernoulli(0.2)})


def two_sensor_scene(**rates):
    """The first sees the west, and the second the east. They overlap in the middle."""
    sensors = [models.Position(2.0), models.Position(3.0, columns=["east", "north"])]
    region = {"x": (0, 300), "y": (0, 500), "east": (200, 500), "north": (0, 500)}
    return scene_of(sensors, region, **{"detection": [0.9, 0.7], "clutter_rate": [2.0, 6.0]} | rates)


def straight(times, place, velocity, target=0):
    table = np.add(place, np.multiply.outer(np.asarray(times, float), velocity))
    return pd.DataFrame(table, pd.Index(times, name="scan"), ["x", "y"]).assign(target=target)


def in_order(*frames):
    return pd.concat(frames).sort_index(kind="stable")


def mota(truth, result):
    return smc.metrics.clear_mot(truth, result, distance=15).mota


def standardised_errors(truth, tracks):
    """The errors of position, in the tracks' own standard deviations, against the nearest target if that is near."""
    pairs = tracks.reset_index(drop=True).assign(at=tracks.index).reset_index(names="row")
    pairs = pairs.merge(truth, left_on="at", right_index=True, suffixes=("", "_true"))
    pairs["distance"] = np.hypot(pairs.x - pairs.x_true, pairs.y - pairs.y_true)
    near = pairs.sort_values("distance").drop_duplicates("row").query("distance < 20")
    return np.append((near.x - near.x_true) / near.x_std, (near.y - near.y_true) / near.y_std)
