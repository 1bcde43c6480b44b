"""Makes the simulated data sets, and the true states behind them: python datasets/simulate.py"""

from pathlib import Path

import numpy as np
import pandas as pd

import smc

FOLDER = Path(__file__).parent


class Radar(smc.Observation):
    columns = ["range", "bearing"]

    def distribution(self, x, step):
        return {"range": smc.Normal(np.hypot(x.x, x.y), 20.0), "bearing": smc.Normal(np.arctan2(x.y, x.x), 0.01)}


def radar():
    motion = smc.LinearGaussianTransition(
        F=lambda step: np.kron(np.eye(2), [[1, step.dt], [0, 1]]),
        Q=lambda step: 0.1 * np.kron(np.eye(2), [[step.dt**3 / 3, step.dt**2 / 2], [step.dt**2 / 2, step.dt]]),
    )
    start = {"x": -2500.0, "vx": 1.0, "y": 900.0, "vy": -7.0}
    model = smc.StateSpaceModel(start, motion, Radar(), time_unit="1s", angles=["bearing"])
    rng = np.random.default_rng(1)
    seconds = np.cumsum(rng.choice([2, 2, 2, 4], 150))
    truth, readings = model.simulate(pd.Timestamp("2024-06-01 12:00") + pd.to_timedelta(seconds, unit="s"), rng=rng)
    readings.iloc[70:80] = np.nan
    readings.loc[rng.random(len(readings)) < 0.05, "range"] = np.nan
    return truth.round(3).rename_axis("time"), readings.round({"range": 2, "bearing": 5}).rename_axis("time")


class Epidemic(smc.Transition):
    max_dt = 0.25
    accumulators = ["new_cases"]

    def sample(self, x, step, rng):
        infected = rng.binomial(x.S, -np.expm1(-0.5 * x.I / 10_000 * step.dt))
        recovered = rng.binomial(x.I, -np.expm1(-0.25 * step.dt))
        return {
            "S": x.S - infected,
            "I": x.I + infected - recovered,
            "R": x.R + recovered,
            "new_cases": x.new_cases + infected,
        }


class Reports(smc.Observation):
    columns = ["cases"]

    def distribution(self, x, step):
        return {"cases": smc.NegativeBinomial(mean=0.6 * x.new_cases, size=20)}


def outbreak():
    model = smc.StateSpaceModel({"S": 9990, "I": 10, "R": 0, "new_cases": 0}, Epidemic(), Reports(), t0=0)
    return model.simulate(pd.RangeIndex(1, 71, name="day"), rng=1)


def vessel():
    """A radar that wobbles, drops out and sees ghosts; and GPS fixes, each with its accuracy, on another clock."""
    rng, noon = np.random.default_rng(2), pd.Timestamp("2024-06-01 12:00")
    scans, fixes = np.cumsum(rng.integers(3, 9, 160)), np.arange(20.5, 860, 75)
    scans = scans[(scans < 400) | (scans > 520)]
    times = noon + pd.to_timedelta(np.sort(np.append(scans, fixes)), unit="s")
    start = {"x": -1500.0, "y": 2000.0, "vx": 5.0, "vy": 1.0}
    sensors = [smc.models.RangeBearing(15, 1.0, compass=True, degrees=True), smc.models.Position("accuracy")]
    model = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.15), sensors, time_unit="1s")
    accuracy = pd.DataFrame({"accuracy": rng.integers(5, 15, len(times))}, times.rename("time"))
    truth, readings = model.simulate(accuracy, rng=rng)
    is_fix = times.microsecond > 0
    radar, gps = readings.loc[~is_fix, ["range", "bearing"]], readings.loc[is_fix, ["x", "y", "accuracy"]]
    radar["bearing"] %= 360
    radar.loc[rng.random(len(radar)) < 0.06, "range"] += 400
    radar.loc[rng.random(len(radar)) < 0.04, "bearing"] = np.nan
    return {"vessel_radar": radar.round(2), "vessel_gps": gps.round(1), "vessel_truth": truth.round(3)}


def many_targets():
    start = {("x", "y"): smc.Uniform([0, 0], 1000), ("vx", "vy"): smc.Normal([0, 0], 5)}
    target = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.4), smc.models.Position(5.0))
    rates = {"detection": 0.9, "survival": 0.99, "birth_rate": 0.15, "clutter_rate": 10, "initial_count": 8}
    scene = smc.MultiTargetModel(target, {"x": (0, 1000), "y": (0, 1000)}, **rates)
    truth, detections = scene.simulate(pd.RangeIndex(60, name="scan"), rng=0)
    return {"detections": detections.round(1), "detections_truth": truth.round(2)}


if __name__ == "__main__":
    frames = vessel() | many_targets()
    for make in (radar, outbreak):
        frames[f"{make.__name__}_truth"], frames[make.__name__] = make()
    for name, frame in frames.items():
        frame.to_csv(FOLDER / f"{name}.csv")
