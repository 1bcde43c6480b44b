"""Where the sensors look: edges, hand-overs and moving views."""

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models
from tests.multitarget import scenes
from tests.multitarget.scenes import scene_of, straight
from tests.oracles import assert_mean

STILL = {"motion": models.RandomWalk(1e-6), "survival": 1, "birth_rate": 0}


def test_sensors_with_clocks_of_their_own_hand_a_target_over():
    truth = straight(np.arange(0, 100, 0.5), (50, 250), (4, 0))
    west, east = truth.iloc[::2][["x", "y"]], truth.iloc[1::2][["x", "y"]].set_axis(["east", "north"], axis=1)
    result = smc.track_targets(scenes.two_sensor_scene(), [west.where(west.x < 300), east.where(east.east > 200)])
    assert set(result.tracks.track) == {0} and len(result.tracks) >= 197
    assert list(result.assignments) == ["x", "y", "east", "north", "track", "probability"]


def test_a_target_that_leaves_the_region_ends():
    detections = straight(range(12), (480, 100), (3, 0))[["x", "y"]]
    assert smc.track_targets(scene_of(detection=0.3), detections.where(detections.x < 500)).tracks.x.max() < 503


@pytest.mark.parametrize(("west_ends", "east_scans"), [(250, range(30)), (300, [1, 11, 21, 29])])
def test_a_target_that_leaves_one_region_is_kept_until_the_other_sensor_has_looked(west_ends, east_scans):
    sensors = [models.Position(2.0), models.Position(2.0, columns=["east", "north"])]
    region = {"x": (0, west_ends), "y": (0, 500), "east": (250, 500), "north": (0, 500)}
    scene = scene_of(sensors, region, start=scenes.START | {("vx", "vy"): smc.Normal([0, 0], 15)})
    west = straight(range(30), (20, 250), (16, 0))[["x", "y"]]
    east = west.loc[east_scans].set_axis(["east", "north"], axis=1)
    result = smc.track_targets(scene, [west.where(west.x < west_ends), east.where(east.east > 250)], smooth=True)
    assert result.summary().n_scans.tolist() == [30]


@pytest.mark.parametrize("change", [{"detection": lambda x, step: 0.3}, {"sensor": models.Position("accuracy")}])
def test_an_empty_scan_sees_a_target_leave_even_if_the_model_reads_covariates(change):
    detections = straight(range(12), (480, 100), (3, 0))[["x", "y"]]
    detections = detections.where(detections.x < 500).assign(accuracy=2.0)
    plain = smc.track_targets(scene_of(detection=0.3), detections).tracks
    np.testing.assert_allclose(smc.track_targets(scene_of(**{"detection": 0.3} | change), detections).tracks, plain)


@pytest.mark.parametrize("method", ["kalman", "extended", "particle"])
def test_an_empty_scan_without_the_sensors_covariate_is_refused(method):
    detections = straight(range(12), (480, 100), (3, 0))[["x", "y"]].assign(accuracy=2.0)
    with pytest.raises(smc.DataError, match="'accuracy' is missing"):
        smc.track_targets(
            scene_of(models.Position("accuracy")), detections.where(detections.x < 500), method=method, rng=0
        )


def test_an_empty_scan_does_not_need_another_sensors_covariate():
    sensors = [models.Position(2.0), models.Position("accuracy", columns=["east", "north"])]
    scene = scene_of(sensors, scenes.SQUARE | {"east": (0, 500), "north": (0, 500)})
    first = straight(range(6), (100, 100), (2, 0))[["x", "y"]]
    second = first.set_axis(["east", "north"], axis=1).assign(accuracy=2.0)
    assert smc.track_targets(scene, [first.where(first.x != 106), second]).summary().n_detections.tolist() == [11]


def test_a_target_that_stands_near_an_edge_does_not_fade():
    scene = scene_of(start={("x", "y"): smc.Uniform([0, 0], 500)}, detection=0.01, clutter_rate=0, **STILL)
    detections = pd.DataFrame({"x": [1.0], "y": 250}).reindex(pd.RangeIndex(10, name="scan"))
    np.testing.assert_allclose(smc.track_targets(scene, detections).tracks.existence, [1.0] * 10, atol=1e-6)


def test_a_narrow_moving_view_remembers_where_it_has_looked():
    """A view holds 12 targets and half a false detection. One that has been scanned has a tenth of those left."""
    camera = models.Position(1.0, columns=["dx", "dy"], at=["east", "north"])
    start, region = {("x", "y"): smc.Uniform([0, 0], 4000)}, {"dx": (-100, 100), "dy": (-100, 100)}
    live = smc.MultiTargetTracker(scene_of(camera, region, start=start, clutter_rate=0.5, initial_count=4800, **STILL))
    for time in range(5):
        live.update({"dx": [], "dy": [], "east": 200.0 + 300 * time, "north": 200.0}, time=time)
    for east, found in (3000.0, 12 * 0.9), (200.0, 1.2 * 0.9):
        seen = live.copy().update({"dx": [0.0], "dy": [0.0], "east": east, "north": 200.0}, time=5)
        assert seen.tracks.existence.item() == pytest.approx(found / (found + 0.5), rel=1e-3)


@pytest.mark.thorough
def test_the_rates_of_a_wide_world_are_estimated_through_a_narrow_view():
    start = scenes.START | {("x", "y"): smc.Uniform([0, 0], 5000)}
    scene = scene_of(start=start, survival=0.95, birth_rate=50, initial_count=1000)
    left_out = scenes.with_rates_left_out(scene)
    found = [smc.track_targets(left_out, scene.simulate(60, rng=seed)[1]).rates for seed in range(8)]
    for name in "birth_rate", "initial_count":
        assert_mean([rates[name] for rates in found], getattr(scene, name))
