"""The live tracker: its agreement with a batch run, its checkpoints, and bad input."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models
from tests.live.fixtures import tracker
from tests.multitarget import scenes
from tests.multitarget.scenes import scene_of, straight

STORED = Path(__file__).parents[1] / "live/checkpoints/MultiTargetTracker_2.npz"
PARTICLES = {"method": "particle", "n_particles": 300, "rng": 0}
CASES = [
    (scene_of, {}),
    (scenes.radar_scene, {"coasting": False}),
    (scenes.switching_scene, {}),
    (scenes.two_sensor_scene, {}),
    (lambda: scene_of(start={("x", "y", "vx", "vy"): smc.Normal([100, 250, 12, 0], 3)}, birth_rate=0.5), {}),
    (scenes.switching_scene, PARTICLES),
]
pytestmark = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")


@pytest.mark.thorough
@pytest.mark.parametrize(("make", "options"), CASES)
def test_it_gives_the_bits_of_a_batch_run_through_a_checkpoint(make, options, tmp_path):
    _, detections = make().simulate(12, rng=1)
    live, reports = smc.MultiTargetTracker(make(), **options), []
    for time, scan in detections.groupby(level=0):
        reports.append(live.update(scan).tracks)
        if time == 6:
            live.save(tmp_path / "tracker.npz")
            live = smc.MultiTargetTracker.load(tmp_path / "tracker.npz", make())
            np.testing.assert_array_equal(live.tracks, reports[-1])
    batch = smc.track_targets(make(), detections, **options)
    assert len(batch.tracks) > 10 and pd.concat(reports).equals(batch.tracks)
    assert live.assignments.equals(batch.assignments.loc[[11]])


def test_rates_are_learnt_as_it_goes_and_kept_in_a_checkpoint(tmp_path):
    truth, detections = scene_of(clutter_rate=15).simulate(80, rng=0)
    scene = scenes.with_rates_left_out(scene_of())
    live = smc.MultiTargetTracker(scene).update(detections.loc[:40])
    live.save(tmp_path / "tracker.npz")
    resumed = smc.MultiTargetTracker.load(tmp_path / "tracker.npz", scene).update(detections.loc[41:])
    assert live.update(detections.loc[41:]).rates == resumed.rates and live.tracks.equals(resumed.tracks)
    assert abs(live.rates["clutter_rate"] - 15) < 4 * np.sqrt(15 / 80)
    assert abs(live.rates["detection"] - 0.9) < 4 * np.sqrt(0.09 / len(truth))


def test_a_stored_checkpoint_goes_on_as_a_fresh_run():
    fresh, scene = tracker()
    stored = smc.MultiTargetTracker.load(STORED, scene)
    for live in fresh, stored:
        live.update({"x": [106.0], "y": [103.0]}, time=3)
    assert len(fresh.tracks) == 2
    np.testing.assert_allclose(stored.tracks, fresh.tracks, rtol=1e-9)


@pytest.mark.parametrize(
    "change", [{"detection": 0.8}, {"region": {"x": (0, 600), "y": (0, 500)}}, {"sensor": models.Position(3.0)}]
)
def test_a_checkpoint_refuses_another_scene(change, tmp_path):
    smc.MultiTargetTracker(scene_of()).update({"x": [1], "y": [1]}, time=0).save(tmp_path / "tracker.npz")
    with pytest.raises(ValueError, match="model"):
        smc.MultiTargetTracker.load(tmp_path / "tracker.npz", scene_of(**change))


@pytest.mark.parametrize(
    "scan",
    [
        pd.DataFrame({"x": [7, 9.0], "y": [8, 300]}),
        {"y": [8, 300], "x": [7, 9]},
        [[7, 8], [9, 300]],
        np.array([[7, 8], [9, 300]]),
    ],
)
def test_a_scan_may_take_several_forms(scan):
    live = smc.MultiTargetTracker(scene_of()).update(scan, time=0)
    assert live.assignments[["x", "y"]].to_numpy().tolist() == [[7, 8], [9, 300]]
    assert live.update([], time=1).n_scans == 2 and live.time == 1


DENSE = pd.DataFrame(np.random.default_rng(0).normal(110, 0.1, (1200, 2)), [6] * 1200, ["x", "y"])


@pytest.mark.parametrize(
    ("scan", "time", "words"),
    [
        ({"x": [1.0], "y": [np.inf]}, 6, "'y'"),
        ({"x": [1.0], "y": ["far"]}, 6, "'y'"),
        ({"x": [1.0], "y": [np.nan]}, 6, "needs them all"),
        ({"x": [1.0]}, 6, "'y'"),
        ({"east": [1.0]}, 6, "lack the model's column 'x'"),
        ({"x": [1.0, 2.0], "y": [1.0]}, 6, "no table"),
        ([[1.0, 2.0, 3.0]], 6, "no table"),
        ({"x": [1.0], "y": [1.0]}, 2, "backwards"),
        ({"x": [1.0], "y": [1.0]}, 4, "has had its scan"),
        ({"x": [1.0], "y": [1.0]}, "2024-01-01", "date"),
        ({"x": [1.0], "y": [1.0]}, np.nan, "Give that row a time"),
        ({"x": [1.0], "y": [1.0]}, None, "must be a DataFrame"),
        (pd.DataFrame({"x": [1.0, 2.0], "y": 1.0}), None, "default index"),
        (pd.concat([DENSE + 100, DENSE.set_axis([7] * 1200) + 100]), None, "1,000,000 pairs, which is the limit"),
    ],
)
def test_a_bad_scan_leaves_it_as_it_was(scan, time, words):
    detections = straight(range(8), (100, 100), (2, 1))[["x", "y"]]
    live = smc.MultiTargetTracker(scene_of()).update(detections.loc[:4])
    with pytest.raises(smc.DataError, match=words):
        live.update(scan, time=time)
    assert live.n_scans == 5
    assert live.update(detections.loc[5:]).tracks.equals(smc.track_targets(scene_of(), detections).tracks.loc[[7]])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"detection": 1.5}, "probability"),
        ({"survival": 0}, "probability"),
        ({"clutter_rate": -1}, "zero or more"),
        ({"birth_rate": np.nan}, "finite"),
        ({"clutter_rate": [1, 2]}, "one for each of 1 sensors"),
        ({"region": {"x": (0, 1)}}, r"lacks \['y'\]"),
        ({"region": {"x": (0, 1), "y": (1, 0)}}, "low, high"),
        ({"region": {"x": (0, 1), "y": (0, 1), "vx": (0, 1)}}, "observed columns"),
        ({"start": scenes.START | {("vx", "vy"): smc.Diffuse()}}, "new target"),
        ({"sensor": models.Clutter(models.Position(1.0), detection=0.9, rate=1, volume=1)}, "plain sensor"),
    ],
)
def test_a_bad_scene_is_refused_at_once(change, words):
    with pytest.raises(smc.ModelError, match=words):
        scene_of(**change)


def test_lost_tracks_do_not_pile_up():
    scene = scene_of(survival=0.9, birth_rate=3, initial_count=30, clutter_rate=40)
    _, detections = scene.simulate(300, rng=0)
    live = smc.MultiTargetTracker(scene)
    early, late = (
        len(live.update(part)._latest.progress.belief.table) for part in (detections.loc[:29], detections.loc[30:])
    )
    assert late < 1.5 * early


@pytest.mark.parametrize("options", [{"method": "particle", "n_particles": 0}, {"n_particles": 100}])
def test_a_count_of_particles_is_never_ignored(options):
    with pytest.raises(ValueError, match="n_particles"):
        smc.MultiTargetTracker(scene_of(), **options)
