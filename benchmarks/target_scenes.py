"""Scenes of many targets at a fixed density, and Stone Soup's nearest-neighbour tracker for them."""

import datetime
import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd

import smc

REFERENCE = Path(__file__).parents[2] / "shared" / "scene.py"
NOISE, SPEED, INTENSITY = 5.0, 3.0, 0.05


def scene_of(n_targets=20, is_known=True):
    side = 1000 * np.sqrt(n_targets / 20)
    start = {("x", "y"): smc.Uniform([0, 0], side), ("vx", "vy"): smc.Normal([0, 0], SPEED)}
    target = smc.StateSpaceModel(start, smc.models.ConstantVelocity(INTENSITY**0.5), smc.models.Position(NOISE))
    rates = {"detection": 0.9, "survival": 0.99, "birth_rate": 0.014 * n_targets}
    rates |= {"clutter_rate": n_targets, "initial_count": n_targets}
    return smc.MultiTargetModel(target, region={"x": (0, side), "y": (0, side)}, **(rates if is_known else {}))


def draw(seed, n_targets=20, n_scans=100):
    """The truth and the detections of the reference scene, if that is at hand; or else of smc's own simulation."""
    if not REFERENCE.exists():
        return scene_of(n_targets).simulate(n_scans, rng=seed)
    spec = importlib.util.spec_from_file_location("scene", REFERENCE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.make_scene(seed, n_targets, n_scans)


def stone_soup(detections):
    """Its tracks, with k-d tree gating at 3.5, four detections to confirm a track, and three misses to end one."""
    from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
    from stonesoup.dataassociator.tree import DetectionKDTreeMixIn
    from stonesoup.deleter.time import UpdateTimeStepsDeleter
    from stonesoup.hypothesiser.distance import DistanceHypothesiser
    from stonesoup.initiator.simple import MultiMeasurementInitiator
    from stonesoup.measures import Mahalanobis
    from stonesoup.models.measurement.linear import LinearGaussian
    from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, ConstantVelocity
    from stonesoup.predictor.kalman import KalmanPredictor
    from stonesoup.tracker.simple import MultiTargetTracker
    from stonesoup.types.detection import Detection
    from stonesoup.types.state import GaussianState
    from stonesoup.updater.kalman import KalmanUpdater

    class Associator(DetectionKDTreeMixIn, GNNWith2DAssignment):
        pass

    sensor = LinearGaussian(4, (0, 2), NOISE**2 * np.eye(2))
    predictor = KalmanPredictor(CombinedLinearGaussianTransitionModel([ConstantVelocity(INTENSITY)] * 2))
    updater, deleter = KalmanUpdater(sensor), UpdateTimeStepsDeleter(3)
    hypothesiser = DistanceHypothesiser(predictor, updater, Mahalanobis(), missed_distance=3.5)
    associator = Associator(hypothesiser=hypothesiser, predictor=predictor, updater=updater, max_distance=40)
    prior = GaussianState(np.zeros(4), np.diag([0, SPEED**2, 0, SPEED**2]))
    initiator = MultiMeasurementInitiator(
        prior_state=prior,
        deleter=deleter,
        data_associator=associator,
        updater=updater,
        min_points=4,
        measurement_model=sensor,
    )

    def scans():
        for scan, rows in detections.groupby(level=0):
            time = datetime.datetime(2024, 1, 1) + datetime.timedelta(seconds=int(scan))
            yield time, {Detection(point, time, measurement_model=sensor) for point in rows[["x", "y"]].to_numpy()}

    tracker = MultiTargetTracker(initiator, deleter, scans(), associator, updater)
    found = zip(detections.index.unique(), tracker, strict=True)
    rows = [(scan, *track.state_vector[[0, 2], 0]) for scan, (_, tracks) in found for track in tracks]
    return pd.DataFrame(rows, columns=["scan", "x", "y"]).set_index("scan")
