"""What `track_targets` finds, for each kind of target, sensor and clock."""

import importlib.util

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models
from tests.multitarget import scenes
from tests.multitarget.scenes import in_order, mota, scene_of, straight
from tests.oracles import assert_mean, reference_file

PARTICLES = {"method": "particle", "rng": 0}
CASES = {
    "linear": (scene_of, {}, "with Kalman"),
    "unscented linear": (scene_of, {"method": "unscented"}, "unscented"),
    "radar": (scenes.radar_scene, {}, "extended"),
    "unscented radar": (scenes.radar_scene, {"method": "unscented"}, "unscented"),
    "switching": (scenes.switching_scene, {}, "IMM"),
    "two sensors": (scenes.two_sensor_scene, {}, "with Kalman"),
    "particles": (scene_of, PARTICLES, "particles"),
    "particles on radar": (scenes.radar_scene, PARTICLES, "particles"),
    "switching particles": (scenes.switching_scene, PARTICLES, "particles"),
    "heavy tails": (lambda: scene_of(models.Position(1.5, df=4)), PARTICLES, "particles"),
}


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize("name", CASES)
def test_targets_are_found_with_honest_errors(name):
    make, options, words = CASES[name]
    scene = make()
    scores = []
    for seed in range(3):
        truth, detections = scene.simulate(40, rng=seed)
        for smooth in False, True:
            result = smc.track_targets(scene, detections, smooth=smooth, **options)
            errors = scenes.standardised_errors(truth, result.tracks)
            scores.append([mota(truth, result), np.sqrt(np.mean(errors**2)), result.tracks.x_std.mean()])
    motas, errors, stds = np.reshape(scores, (3, 2, 3)).mean(axis=0).T
    assert words in result.method and motas[0] > 0.85 and motas[1] > 0.95
    assert errors.min() > 0.75 and errors.max() < 1.3 and stds[1] < 0.8 * stds[0]


def test_the_first_scan_follows_from_the_intensities():
    """Seven of ten targets are detected among three false returns. At the edge, half as many could have been there."""
    scene = scene_of(detection=0.7, initial_count=10, clutter_rate=3)
    live = smc.MultiTargetTracker(scene).update({"x": [100, 0], "y": [100, 300]}, time=0)
    np.testing.assert_allclose(live.assignments.probability, [7 / 10, 3.5 / 6.5], atol=0.01)


@pytest.mark.parametrize("method", ["kalman", "extended", "unscented", "imm"])
def test_one_certain_target_is_its_own_kalman_filter_and_smoother(method):
    start = {("x", "y", "vx", "vy"): smc.Normal([200, 200, 0, 0], [20, 20, 1, 1])}
    scene = scene_of(start=start, detection=1, survival=1, birth_rate=0, clutter_rate=0, initial_count=1)
    _, readings = scene.target.simulate(pd.Index([0, 1, 1.5, 4, 4.1, 9]), rng=0)
    for smooth, routine in (False, smc.kalman_filter), (True, smc.kalman_smoother):
        tracks, exact = (
            smc.track_targets(scene, readings, smooth=smooth, method=method).tracks,
            routine(scene.target, readings),
        )
        np.testing.assert_allclose(tracks[exact.mean.columns], exact.mean, atol=1e-7)
        np.testing.assert_allclose(tracks.filter(like="_std"), exact.std, atol=1e-7)


@pytest.mark.thorough
def test_one_certain_target_by_particles_agrees_with_the_clutter_sensor():
    """The first scan is alone, so that the target is certain. Its clutter could not be told from it otherwise."""
    start = {("x", "y", "vx", "vy"): smc.Normal([250, 250, 1, 0], [2, 2, 1, 1])}
    scene = scene_of(start=start, detection=0.8, survival=1, birth_rate=0, clutter_rate=1500, initial_count=1)
    rng = np.random.default_rng(0)
    _, true = scene.target.simulate(12, rng=rng)
    true.iloc[[4, 7]] = np.nan
    false = pd.DataFrame(rng.uniform(225, 275, (11 * 15, 2)), np.arange(1, 12).repeat(15), ["x", "y"])
    scans = in_order(true, false)
    sensor = models.Clutter(scene.target.observation, detection=0.8, rate=1500, volume=500**2)
    model = smc.StateSpaceModel(start, scene.target.transition, sensor)

    def by_the_tracker(seed):
        # A first scan with no clutter and no misses leaves one certain track, and no target undetected.
        certain = smc.MultiTargetTracker(scene, method="particle", n_particles=3000, rng=seed)
        rates = certain._filter.scene.rates
        certain._filter.scene.rates = rates._replace(detection=(1.0,), clutter_rate=(0.0,))
        certain.update(scans.loc[[0]])
        certain._filter.scene.rates = rates
        return certain.update(scans.loc[1:]).tracks.iloc[0][["x", "y", "x_std", "y_std"]].to_numpy(float)

    def by_clutter(seed):
        first = smc.kalman_filter(scene.target, true[:1])
        begun = {tuple(first.mean): smc.MultivariateNormal(first.mean.iloc[0].to_numpy(), first.cov[0])}
        found = smc.particle_filter(
            smc.StateSpaceModel(begun, model.transition, sensor, t0=0), scans.loc[1:], n_particles=3000, rng=seed
        )
        return np.append(found.mean[["x", "y"]].iloc[-1], found.std[["x", "y"]].iloc[-1])

    assert_mean([by_the_tracker(seed) - by_clutter(seed) for seed in range(16)], 0.0)


@pytest.mark.parametrize("seed", range(5))
def test_targets_that_pass_close_by_stay_two(seed):
    """They cross at a shallow angle, and for ten scans are within one standard deviation of a detection."""
    times = np.arange(80)
    truth = in_order(straight(times, (50, 242), (5, 0.2)), straight(times, (50, 258), (5, -0.2), target=1))
    detections = truth[["x", "y"]] + np.random.default_rng(seed).normal(0, 2, (160, 2))
    start = scenes.START | {("vx", "vy"): smc.Normal([0, 0], 5)}
    tracks = smc.track_targets(scene_of(motion=models.ConstantVelocity(0.02), start=start), detections).tracks
    assert tracks.track.nunique() == 2 and (tracks.loc[2:].groupby(level=0).size() == 2).all()
    np.testing.assert_allclose(np.sort(tracks.y.loc[79]), [242.2, 257.8], atol=3)


def test_a_smoothed_track_runs_from_its_first_detection_to_its_last():
    seen = straight([5, 6, 7, 8, 11, 12, 13], (100, 100), (2, 1))[["x", "y"]]
    detections = seen.reindex(pd.RangeIndex(20, name="scan"))
    smoothed = smc.track_targets(scene_of(), detections, smooth=True)
    assert smoothed.tracks.index.tolist() == list(range(5, 14)) and set(smoothed.assignments.track) == {0}
    np.testing.assert_allclose(smoothed.tracks.x, 100 + 2 * np.arange(5, 14), atol=0.5)
    assert smoothed.summary().loc[0].tolist() == [5, 13, 9, 7]
    for smooth in False, True:
        assert set(smc.track_targets(scene_of(), detections, smooth=smooth, coasting=False).tracks.index) <= set(
            seen.index
        )
    assert 14 in smc.track_targets(scene_of(), detections).tracks.index


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize(("make", "options"), [(scene_of, {}), (scene_of, PARTICLES), (scenes.radar_scene, {})])
def test_a_target_that_is_missed_as_it_leaves_a_gate_is_found_further_on(make, options):
    start = {("x", "y", "vx", "vy"): smc.Normal([100, 250, 12, 0], [2, 2, 2, 3])}
    scene = make(start=start, detection=0.6, birth_rate=0.2, initial_count=0, clutter_rate=2)
    truth, detections = scene.simulate(80, rng=0)
    assert mota(truth, smc.track_targets(scene, detections, smooth=True, **options)) > 0.85


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
def test_a_sensor_with_only_a_log_likelihood_is_given_particles():
    class Laplacian(smc.Observation):
        columns = ["x", "y"]

        def log_likelihood(self, y, x, step):
            return -(np.abs(y["x"] - x.x) + np.abs(y["y"] - x.y)) / 2 - np.log(16)

    truth = in_order(straight(range(8), (100, 100), (2, 0)), straight(range(8), (300, 200), (0, -1), target=1))
    with pytest.warns(UserWarning, match="leaves its region is not ended"):
        result = smc.track_targets(scene_of(Laplacian()), truth[["x", "y"]], smooth=True, rng=0)
    assert "particles" in result.method and mota(truth, result) == 1


def test_a_known_target_is_taken_up_again_after_five_misses():
    detections = (
        straight(range(30), (100, 100), (5, 0))[["x", "y"]].drop(range(10, 15)).reindex(pd.RangeIndex(30, name="scan"))
    )
    assert smc.track_targets(scene_of(birth_rate=0.01), detections, smooth=True).summary().n_scans.tolist() == [30]


@pytest.mark.parametrize("smooth", [False, True])
def test_twins_have_a_detection_each(smooth):
    once = straight(range(10), (100, 100), (2, 0))[["x", "y"]]
    assignments = smc.track_targets(scene_of(), in_order(once, once), smooth=smooth).assignments
    assert (assignments.loc[2:].groupby(level=0).track.nunique() == 2).all()


def test_likely_mistakes_in_the_data_are_named():
    _, detections = scene_of().simulate(20, rng=0)
    with pytest.warns(UserWarning, match="outside the region"):
        smc.track_targets(scene_of(), detections + 1000)
    with pytest.warns(UserWarning, match="bursts"), pytest.warns(UserWarning, match="time of its own, so"):
        smc.track_targets(scene_of(), detections.set_axis(detections.index + np.arange(len(detections)) * 1e-5))
    with pytest.raises(smc.DataError, match="'sky', which must be the same"):
        smc.track_targets(scene_of(detection=lambda x, step: step["sky"]), detections.assign(sky=detections.x / 1000))
    with pytest.raises(smc.ModelError, match="Use a unit nearer"):
        smc.track_targets(scene_of(survival=None), detections.set_axis(detections.index / 86400))


def test_an_empty_scan_lowers_existence_as_bayes_rule_does():
    detections = straight(range(6), (100, 100), (2, 1))[["x", "y"]].reindex([0, 1, 2, 3, 4, 5, 8])
    before, after = smc.track_targets(scene_of(), detections).tracks.existence.iloc[-2:]
    lasted = before * 0.99**3
    assert after == pytest.approx(lasted * 0.1 / (1 - lasted * 0.9))


def test_scans_with_nothing_in_them_give_no_tracks():
    nothing = pd.DataFrame(np.nan, pd.Index([1, 2, 3]), ["x", "y"])
    for scene, smooth in (scene_of(), False), (scenes.with_rates_left_out(scene_of()), True):
        result = smc.track_targets(scene, nothing, smooth=smooth)
        assert (
            result.tracks.empty and result.assignments.empty and result.summary().empty and "0 tracks" in repr(result)
        )


def test_dates_units_and_the_order_of_rows_change_nothing():
    times = pd.Index(np.cumsum(np.random.default_rng(0).integers(1, 4, 25)))
    _, detections = scene_of().simulate(times, rng=0)
    plain = smc.track_targets(scene_of(), detections, smooth=True).tracks
    dated = detections.set_axis(
        pd.Timestamp("2024-03-31 01:30", tz="Europe/Paris") + pd.to_timedelta(detections.index, "min")
    )
    found = smc.track_targets(scene_of(time_unit="1min"), dated, smooth=True).tracks
    np.testing.assert_allclose(found, plain, atol=1e-9)
    assert str(found.index.tz) == "Europe/Paris"

    start = {("x", "y"): smc.Uniform([5e3, 5e3], 5e3 + 0.5), ("vx", "vy"): smc.Normal([0, 0], 2e-3)}
    region = dict.fromkeys("xy", (5e3, 5e3 + 0.5))
    in_km = scene_of(models.Position(2e-3), region, models.ConstantVelocity(3e-4), start)
    found = smc.track_targets(in_km, detections[::-1].sort_index(kind="stable") / 1000 + 5e3, smooth=True).tracks
    np.testing.assert_allclose(np.sort(found.x - 5e3) * 1000, np.sort(plain.x), atol=1e-4)


@pytest.mark.parametrize("options", [{}, PARTICLES | {"n_particles": 4000}])
def test_each_detection_may_have_its_own_noise(options):
    rates = {"detection": 1, "survival": 1, "birth_rate": 0, "clutter_rate": 0}
    start = {("x", "y", "vx", "vy"): smc.Normal([250, 250, 0, 0], [50, 50, 1, 1])}
    scene = scene_of(models.Position("accuracy"), start=start, **rates)
    accuracies = [[1.0, 6, 1, 2, 8], [5.0, 1, 1, 7, 2]]
    alone = [straight(range(5), (200 + 100 * k, 250), (1, 0)).assign(accuracy=own) for k, own in enumerate(accuracies)]
    last = smc.track_targets(scene, in_order(*alone).drop(columns="target"), **options).tracks.loc[4].sort_values("x")
    exact = [smc.kalman_filter(scene.target, own).std.x.iloc[-1] for own in alone]
    np.testing.assert_allclose(last.x_std, exact, rtol=0.1 if options else 1e-9)


@pytest.mark.parametrize("options", [{}, PARTICLES])
def test_a_target_is_kept_through_a_zone_where_it_cannot_be_detected(options):
    def detection(x, step):
        return np.where((x.x > 120) & (x.x < 140), 0.01, 0.9)

    detections = straight(range(30), (100, 100), (2, 0))[["x", "y"]].astype(float)
    detections[detections.x.between(121, 139)] = np.nan
    motion = models.ConstantVelocity(0.1)
    assert smc.track_targets(scene_of(motion=motion, detection=detection), detections, **options).summary()[
        "last"
    ].tolist() == [29]
    assert len(smc.track_targets(scene_of(motion=motion), detections, **options).tracks) < 26


def test_a_track_crosses_the_cut_of_a_bearing():
    radar = models.RangeBearing(2.0, 0.01, at=(250, 250))
    scene = scene_of(radar, {"range": (0, 400), "bearing": (-np.pi, np.pi)})
    truth = straight(range(30), (100, 220), (0, 2))
    east, north = truth.x - 250, truth.y - 250
    tracks = smc.track_targets(
        scene, pd.DataFrame({"range": np.hypot(east, north), "bearing": np.arctan2(north, east)}), smooth=True
    ).tracks
    np.testing.assert_allclose(tracks[["x", "y"]], truth[["x", "y"]], atol=0.5)


@pytest.mark.thorough
@pytest.mark.parametrize("make", [scene_of, scenes.two_sensor_scene])
def test_rates_that_are_left_out_are_recovered(make):
    scene = make(survival=0.95, birth_rate=0.5, initial_count=10)
    found = [
        smc.track_targets(scenes.with_rates_left_out(scene), scene.simulate(60, rng=seed)[1]).rates for seed in range(6)
    ]
    for name in scenes.RATES:
        assert_mean([rates[name] for rates in found], getattr(scene, name))


def test_a_simulation_has_its_rates():
    scene = scene_of(
        motion=models.ConstantVelocity(1e-6),
        start=scenes.START | {("vx", "vy"): smc.Normal([0, 0], 1e-6)},
        survival=0.8,
        birth_rate=3,
    )
    runs = [scene.simulate(pd.Index([0, 2]), rng=seed) for seed in range(60)]
    later = 5 * 0.8**2 + 3 * (0.8**2 - 1) / np.log(0.8)
    counts = [
        [(frame.index == time).sum() for frame in (truth, seen.dropna()) for time in (0, 2)] for truth, seen in runs
    ]
    assert_mean(counts, [5, later, 0.9 * 5 + 4, 0.9 * later + 4])


@pytest.mark.thorough
@pytest.mark.parametrize(("are_known", "smooth", "most"), [(True, False, 24.8), (False, False, 25.1), (True, True, 13)])
def test_the_reference_scene(are_known, smooth, most):
    spec = importlib.util.spec_from_file_location("scene", reference_file("../scene.py"))
    spec.loader.exec_module(reference := importlib.util.module_from_spec(spec))
    start = {("x", "y"): smc.Uniform([0, 0], 1000), ("vx", "vy"): smc.Normal([0, 0], 3)}
    rates = {"birth_rate": 0.28, "clutter_rate": 20, "initial_count": 20}
    scene = scene_of(
        models.Position(5.0), dict.fromkeys("xy", (0, 1000)), models.ConstantVelocity(0.05**0.5), start, **rates
    )
    scene = scene if are_known else scenes.with_rates_left_out(scene)
    drawn = [reference.make_scene(seed) for seed in range(3)]
    assert (
        np.mean(
            [reference.mean_gospa(truth, smc.track_targets(scene, seen, smooth=smooth).tracks) for truth, seen in drawn]
        )
        <= most
    )


def test_the_pedestrians_of_tud_campus():
    truth, boxes = (
        pd.read_csv(reference_file(f"tud_campus_{name}.csv"), index_col="frame") for name in ("truth", "detections")
    )
    axes = ["x", "y", "width", "height"]
    detections = boxes.assign(x=boxes.left + boxes.width / 2, y=boxes.top + boxes.height / 2)[axes]
    region = {"x": (0, 640), "y": (0, 480), "width": (0, 200), "height": (0, 400)}
    start = {name: smc.Uniform(*ends) for name, ends in region.items()}
    start[tuple(f"v{axis}" for axis in axes)] = smc.Normal(0, [5, 1, 1, 1])
    motion = models.ConstantVelocity(np.sqrt([0.1, 0.02, 0.02, 0.02]), axes=axes)
    sensor = models.Position([10, 10, 15, 20], columns=axes, axes=axes)
    scene = smc.MultiTargetModel(smc.StateSpaceModel(start, motion, sensor), region, detection=0.8, survival=0.99)

    def score(**options):
        tracks = smc.track_targets(scene, detections, **options).tracks
        found = tracks.assign(left=tracks.x - tracks.width / 2, top=tracks.y - tracks.height / 2)
        return 100 * smc.metrics.clear_mot(truth, found, overlap=0.5).mota

    assert score(smooth=True) >= 66 and score(coasting=False) > score() > 45
