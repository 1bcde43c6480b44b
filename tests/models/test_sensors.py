"""Ready-made sensors, clutter, and the local plane."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from smc import models
from tests.builders import custom, frame, sensor
from tests.oracles import assert_mean

TARGET = {"x": -30.0, "y": 40.0, "z": 120.0}


def seen_by(sensors, start=TARGET, **options):
    return smc.StateSpaceModel(start, models.RandomWalk(0, axes=list(start)), sensors, **options)


@pytest.mark.parametrize(
    ("gauge", "row", "expected"),
    [
        (models.Position("sd", columns=["e", "n"]), {"e": -29, "n": 44, "sd": 2}, stats.norm.logpdf([1, 4], scale=2)),
        (
            models.Position([1, 3], columns=["z", "x"], df=4),
            {"z": 121, "x": -33},
            stats.t.logpdf([1, 3], 4, scale=[1, 3]),
        ),
        (models.Position(1, at=["a", 40]), {"x": -10, "y": 1, "a": -20}, stats.norm.logpdf([0, 1])),
        (models.Bearing(0.1, at=[0, 40]), {"bearing": -3.1}, stats.norm.logpdf(np.pi - 3.1, scale=0.1)),
        (models.Bearing(2, at=[0, 40], compass=True, degrees=True), {"bearing": 273}, stats.norm.logpdf(3, scale=2)),
        (
            models.Bearing("sd", at=[-30, 0], compass=True, degrees=True),
            {"bearing": 359, "sd": 2},
            stats.norm.logpdf(1, scale=2),
        ),
        (models.RangeBearing(2, 0.1), {"range": 51, "bearing": np.nan}, stats.norm.logpdf(1, scale=2)),
        (
            models.RangeBearing(2, 1, axes=["x", "y", "z"], degrees=True),
            {"range": 130, "bearing": np.degrees(np.arctan2(4, -3))},
            stats.norm.logpdf(0, scale=[2, 1]),
        ),
        (
            models.BeaconRange({"a": (0, 0), "b": (0, 40)}, 2, gain=1.1),
            {"range": 34, "beacon": "b"},
            stats.norm.logpdf(1, scale=2),
        ),
    ],
)
def test_densities_in_the_readings_own_units(gauge, row, expected, engine):
    model, data = seen_by(gauge), pd.DataFrame([row])
    assert smc.log_likelihood(model, data, n_particles=3, engine=engine) == pytest.approx(np.sum(expected))
    if not gauge.df:
        assert smc.extended_kalman_filter(model, data, engine=engine).log_likelihood == pytest.approx(np.sum(expected))


def test_degrees_are_simulated_and_forecast_as_degrees():
    model = seen_by(models.Bearing(2, at=[-60, 10], degrees=True))
    _, data = model.simulate(500, rng=0)
    assert_mean(data.bearing, 45)
    ahead = smc.forecast(model, smc.particle_filter(model, data[:2], n_particles=20_000, rng=0), 1, rng=0).observations
    assert (ahead.mean.bearing[2], ahead.std.bearing[2]) == pytest.approx((45, 2), abs=0.06)


def test_many_beacons_compile_and_an_unknown_one_is_named():
    beacons = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), index=[f"b{k}" for k in range(200)])
    model = seen_by(models.BeaconRange(beacons, 1.0))
    _, data = model.simulate(pd.DataFrame({"beacon": beacons.index}), rng=0)
    assert smc.particle_filter(model, data).engine == "compiled"
    with pytest.raises(smc.DataError, match="no beacon 'b7x'") as caught:
        smc.particle_filter(model, data.replace("b7", "b7x"))
    assert "row 7" in caught.value.__notes__[0]


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["bootstrap", "smoother", "live"])
def test_clutter_matches_enumeration_of_the_associations(method, engine):
    scans, detection, rate, volume = {0: [0.3, -4.0], 1: [], 2: [1.5], 4: [5.0, 2.0, 2.6]}, 0.8, 1.5, 20.0
    data = frame(
        [y for ys in scans.values() for y in ys or [np.nan]], [t for t, ys in scans.items() for _ in ys or [0]]
    )
    gauge, motion = models.Position(0.5, columns=["y"], axes=["x"]), models.RandomWalk(1, axes="x")
    joint, means = [], []
    for chosen in itertools.product(*([np.nan, *ys] for ys in scans.values())):
        exact = smc.kalman_filter(
            smc.StateSpaceModel({"x": smc.Normal(0, 1)}, motion, gauge), frame(chosen, list(scans))
        )
        hits = np.sum(~np.isnan(chosen))
        prior = detection**hits * (1 - detection) ** (4 - hits) * (rate / volume) ** (6 - hits) * np.exp(-4 * rate)
        joint.append(prior * np.exp(exact.log_likelihood))
        means.append(exact.mean.x[4])
    cluttered = models.Clutter(gauge, detection=detection, rate=rate, volume=volume)
    model, found = smc.StateSpaceModel({"x": smc.Normal(0, 1)}, motion, cluttered), []
    for seed in range(10):
        options = {"n_particles": 5000, "engine": engine, "rng": seed}
        result = (smc.particle_smoother if method == "smoother" else smc.particle_filter)(model, data, **options)
        found.append([np.exp(result.log_likelihood) / sum(joint), result.mean.x.iloc[-1]])
        if method == "live":
            live = smc.ParticleFilter(model, **options)
            for time, ys in scans.items():
                live.update(frame(np.array(ys, float)), time=time)
            assert (live.log_likelihood, live.mean.x) == (result.log_likelihood, result.mean.x.iloc[-1])
    assert_mean(found, [1, np.average(means, weights=joint)])


def test_each_return_in_clutter_wraps_on_its_own(engine):
    gauge = models.Clutter(models.Bearing(2, at=[0, 40], degrees=True), detection=1.0, rate=3, volume=360)
    expected = np.log(stats.norm.pdf([1, 2], scale=2).sum() * 3 / 360) - 3
    assert smc.log_likelihood(
        seen_by(gauge), pd.DataFrame({"bearing": [179, -178]}, [0, 0]), engine=engine
    ) == pytest.approx(expected)


def test_a_users_grouped_sensor_gets_every_scan(engine):
    def score(y, x, step):
        return -1.0 - 10 * len(y) - np.sum(y.y[None, :] + 0 * x.x[:, None], axis=1)

    model = custom(observe=sensor(log_likelihood=score, grouped=True), initial={"x": 0.0})
    result = smc.particle_filter(model, frame([0.5, np.nan, 0.25, np.nan, 0.125], [0, 0, 0, 1, 2]), engine=engine)
    assert result.log_likelihoods.tolist() == pytest.approx([-21.75, 0, 0, -1, -11.125])
    with pytest.raises(smc.ModelError, match=r"angle.*y\.logpdf"):
        smc.particle_filter(custom(observe=model.observation, angles=["y"]), [1.0], engine=engine)
    with pytest.raises(smc.ModelError, match="must define log_likelihood"):
        custom(observe=sensor(lambda x, step: {}, grouped=True))


def test_the_plane_across_the_date_line():
    fixes = pd.DataFrame({"lat": [0.0, 0.0, np.nan, 0.0], "lon": [179.9, -179.9, 179.0, 180.0]})
    plane = models.LocalPlane.around(fixes)
    metres = plane.to_metres(fixes)
    np.testing.assert_allclose(metres.x, np.array([-1, 1, np.nan, 0]) * 6378137 * np.radians(0.1), atol=1e-6)
    np.testing.assert_allclose(plane.to_degrees(metres[["x", "y"]]).lon[:3], [179.9, -179.9, np.nan])
    assert list(fixes) == ["lat", "lon"]
    assert models.LocalPlane(0, 0).to_metres(pd.DataFrame({"lat": [1], "lon": [0]})).y[0] == pytest.approx(
        110574.39, abs=0.01
    )


def test_the_plane_refuses_swapped_columns_and_warns_of_a_far_fix():
    with pytest.raises(smc.DataError, match=r"'lat' holds 151.2 in row 0.*latitude comes first"):
        models.LocalPlane.around(pd.DataFrame({"lat": [151.2], "lon": [-33.9]}))
    with pytest.warns(UserWarning, match="first in row 1"):
        models.LocalPlane(50, -1).to_metres(pd.DataFrame({"lat": [50.1, 0], "lon": [-1, 0]}))


def test_the_returns_of_a_scan_share_their_covariates(engine):
    gauge = models.Clutter(models.Position("sd", columns=["y"]), detection=1.0, rate=1, volume=10)
    model, data = seen_by(gauge), frame([41.0, 42.0, 41.0, 43.0], [0, 0, 1, 1], sd=[1, np.nan, 2, 2])
    expected = np.log(stats.norm.pdf([[1, 2], [1, 3]], scale=[[1], [2]]).sum(axis=1) / 10).sum() - 2
    assert smc.log_likelihood(model, data, engine=engine) == pytest.approx(expected)
    mixed = data.assign(sd=[1, 1, 2, 5])
    for run in (
        lambda: smc.log_likelihood(model, mixed, engine=engine),
        lambda: smc.ParticleFilter(model, engine=engine).update(mixed),
    ):
        with pytest.raises(smc.DataError, match="'sd' changes in row 1"):
            run()


def test_degrees_are_never_taken_for_radians_in_silence():
    with pytest.warns(UserWarning, match="'bearing' holds 127 in row 1.*radians"):
        smc.extended_kalman_filter(seen_by(models.Bearing(0.1)), pd.DataFrame({"bearing": [np.nan, 127]}))
    with pytest.raises(smc.ModelError, match="named by a string"):
        models.Bearing(1, column=0, degrees=True)


def test_the_coordinates_of_beacons_are_matched_by_name():
    gauge = models.BeaconRange(pd.DataFrame({"y": [40], "x": [0], "owner": ["port"]}, ["b"]), 2)
    data = pd.DataFrame({"range": [31], "beacon": ["b"]})
    assert smc.log_likelihood(seen_by(gauge), data) == pytest.approx(stats.norm.logpdf(1, scale=2))


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_the_plane_takes_the_rows_of_a_live_feed(kind):
    plane = models.LocalPlane(0, 0)
    row = plane.to_metres(kind({"lat": 1, "lon": 0}))
    assert type(row) is kind and row["y"] == pytest.approx(110574.39, abs=0.01)
    assert plane.to_degrees(kind({"x": row["x"], "y": row["y"]}))["lat"] == pytest.approx(1)
    assert np.isnan(plane.to_metres(kind({"lat": None, "lon": 0, "name": "ferry"}))["x"])
    assert plane.to_metres(pd.DataFrame({"lat": [], "lon": []})).shape == (0, 4)


def test_a_place_given_as_a_series_is_read_by_name():
    place, data = pd.Series({"y": 4.0, "x": 0.0}), pd.DataFrame({"x": [3.0], "y": -4.0, "range": 5.0, "beacon": "a"})
    sensors = [models.Position(1, at=place), models.BeaconRange({"a": place}, 1)]
    model = smc.StateSpaceModel({"x": 3.0, "y": 0.0}, models.RandomWalk(1), sensors)
    assert smc.particle_filter(model, data, rng=0).log_likelihood == pytest.approx(-1.5 * np.log(2 * np.pi))


def test_scans_that_are_counted_by_row_are_warned_of():
    sensor = smc.models.Clutter(smc.models.Position(1, columns=["x"]), detection=0.9, rate=1, volume=10)
    model = smc.StateSpaceModel({"x": smc.Normal(0, 1)}, smc.models.RandomWalk(1, axes="x"), sensor, time_unit="row")
    with pytest.warns(UserWarning, match=r"row 1.* shares its time with the next"):
        smc.particle_filter(model, pd.DataFrame({"x": [0.0, 1, 2]}, [0, 1, 1]), rng=0)
