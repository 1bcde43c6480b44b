"""The unicycle, the continuous turn, and the sensors of landmarks, ellipses and maps, against independent answers."""

import numpy as np
import pandas as pd
import pyproj
import pytest
from scipy import interpolate, stats

import smc
from smc import models
from tests.builders import sensor

STILL = models.RandomWalk(0.0)
N_PATHS = 40_000


def euler_paths(speed, heading, rate, n_std, duration, n_steps=400):
    """The last position, velocity and heading of paths whose position, velocity, heading and turn rate have noise."""
    rng, dt = np.random.default_rng(0), duration / n_steps
    position, velocity = np.zeros(N_PATHS, complex), np.full(N_PATHS, speed * np.exp(1j * heading))
    rate = np.full(N_PATHS, rate)

    def noise(sigma):
        return sigma * np.sqrt(dt) * rng.standard_normal(N_PATHS) if sigma else 0.0

    for _ in range(n_steps):
        half_turn = np.exp(0.5j * (rate * dt + noise(n_std[2])))
        position += velocity * half_turn * dt + noise(n_std[0]) + 1j * noise(n_std[0])
        velocity = velocity * half_turn**2 + noise(n_std[1]) + 1j * noise(n_std[1])
        rate += noise(n_std[3])
    return position, velocity


def assert_same_moments(estimate, columns, tolerance):
    """Means and covariances are compared in the paths' standard deviations."""
    stds, k = np.std(columns, axis=1), len(columns)
    assert np.abs((estimate.mean.iloc[-1, :k] - np.mean(columns, axis=1)) / stds).max() < tolerance
    assert np.abs((estimate.cov[-1, :k, :k] - np.cov(columns)) / np.outer(stds, stds)).max() < tolerance


@pytest.mark.thorough
@pytest.mark.parametrize("rate", [0.0, 0.6])
@pytest.mark.parametrize("times", [[0, 4], [0, 0.5, 3, 4]])
def test_a_unicycle_against_its_differential_equation(rate, times, engine):
    start, commands = {"x": 0.0, "y": 0.0, "heading": 0.4}, {"speed": "hold", "turn_rate": "hold"}
    model = smc.StateSpaceModel(start, models.Unicycle(0.03, 0.01), models.Position(1.0), covariates=commands)
    data = pd.DataFrame({"x": np.nan, "y": np.nan, "speed": 2.0, "turn_rate": rate}, times)
    position, velocity = euler_paths(2.0, 0.4, rate, [0.03, 0, 0.01, 0], 4)
    estimate = smc.extended_kalman_filter(model, data, engine=engine)
    assert_same_moments(estimate, [position.real, position.imag, np.angle(velocity)], 0.03)


@pytest.mark.thorough
@pytest.mark.parametrize("rate", [0.0, 0.06, -0.07, 1.0])
@pytest.mark.parametrize("is_unicycle", [True, False])
def test_one_move_equals_many_however_far_it_turns(rate, is_unicycle):
    start = {"x": 0.0, "y": 0.0} | ({"heading": 0.0} if is_unicycle else {"vx": 5.0, "vy": 0.0, "turn_rate": rate})
    motion = models.Unicycle(1e-6, 1e-5, turn_rate="rate") if is_unicycle else models.ContinuousTurn(1e-6, 1e-7)
    model = smc.StateSpaceModel(start, motion, models.Position(1.0))
    one, many = (
        smc.extended_kalman_filter(model, empty(times).assign(speed=5.0, rate=rate)) for times in ([0, 30], range(31))
    )
    stds = many.std.iloc[-1].to_numpy()
    assert np.abs((one.cov[-1] - many.cov[-1]) / np.outer(stds, stds)).max() < 1e-6


def test_a_negative_noise_in_a_column():
    model = smc.StateSpaceModel(
        dict.fromkeys(["x", "y", "heading"], 0.0), models.Unicycle("sd", 0.1), models.Position(1.0)
    )
    with pytest.raises(smc.ModelError, match="each noise of Unicycle"):
        smc.extended_kalman_filter(model, empty([0, 1]).assign(speed=1.0, turn_rate=0.0, sd=-999.0))


def aircraft(motion):
    start = {("x", "y", "vx", "vy", "turn_rate"): smc.Normal([0, 0, 200, 0, 0.02], 0)}
    return smc.StateSpaceModel(start, motion, models.Position(1.0))


def empty(times):
    return pd.DataFrame(np.nan, times, ["x", "y"])


@pytest.mark.thorough
@pytest.mark.parametrize("sigma", [0.0, 0.5])
def test_one_continuous_turn_against_its_differential_equation(sigma, engine):
    position, velocity = euler_paths(200, 0.0, 0.02, [0, sigma, 0, 2e-5], 60)
    estimate = smc.unscented_kalman_filter(aircraft(models.ContinuousTurn(sigma, 2e-5)), empty([0, 60]), engine=engine)
    assert_same_moments(estimate, [position.real, position.imag, velocity.real, velocity.imag], 0.03)


@pytest.mark.thorough
def test_a_long_forecast_of_a_turn_does_not_depend_on_its_times():
    position, _ = euler_paths(200, 0.0, 0.02, [0, 0.5, 0, 0.002], 60)
    exact = np.array([position.real.mean(), position.imag.mean(), position.real.std(), position.imag.std()])

    def errors(motion, times):
        ahead = smc.particle_filter(aircraft(motion), empty(times), n_particles=N_PATHS, rng=0)
        return np.abs(np.append(ahead.mean.iloc[-1, :2], ahead.std.iloc[-1, :2]) - exact) / np.tile(exact[2:], 2)

    for times in ([0, 60], [0, 30, 60], range(61)):
        assert errors(models.ContinuousTurn(0.5, 0.002), times).max() < 0.03
    assert errors(models.CoordinatedTurn(0.5, 0.002), [0, 30, 60]).max() > 0.3


def test_the_default_sub_step_follows_the_noise():
    turning = models.ContinuousTurn(0.5, 0.002)
    model = aircraft(models.Combined([turning]))
    turning.turn_sigma = 0.016
    changed, made = (
        smc.unscented_kalman_filter(own, empty([0, 20])) for own in (model, aircraft(models.ContinuousTurn(0.5, 0.016)))
    )
    assert changed.std.equals(made.std) and models.ContinuousTurn(0.5, 0.002, max_dt=3).max_dt == 3


def test_a_likelihood_follows_the_default_sub_step():
    data = aircraft(models.ContinuousTurn(0.5, 0.002)).simulate([0, 30, 60.0], rng=0)[1]
    likelihood = smc.Likelihood(lambda s: aircraft(models.ContinuousTurn(0.5, s)), {"s": 0.002}, data, "extended")
    direct = smc.extended_kalman_filter(aircraft(models.ContinuousTurn(0.5, 0.01)), data)
    assert likelihood([0.01]) == pytest.approx(direct.log_likelihood)


@pytest.mark.parametrize(
    ("options", "bearing"), [({}, 0.5), ({"clockwise": True}, -0.5), ({"degrees": True}, np.degrees(0.5))]
)
def test_a_landmark_is_seen_from_the_heading(options, bearing, engine):
    """The landmark lies due west, across the cut in angles, and half a radian to the robot's left."""
    noise = np.degrees(0.1) if "degrees" in options else 0.1
    camera = models.LandmarkRangeBearing({"door": (-3, 2), "pillar": (9, 9)}, 0.2, noise, **options)
    model = smc.StateSpaceModel({"x": 1.0, "y": 2.0, "heading": np.pi - 0.5}, models.Unicycle(0.1, 0.1), camera)
    data = pd.DataFrame({"range": [4.1], "bearing": [bearing + noise], "landmark": ["door"]})
    expected = stats.norm.logpdf(0.1, scale=0.2) + stats.norm.logpdf(noise, scale=noise)
    assert smc.log_likelihood(model, data, n_particles=3, engine=engine) == pytest.approx(expected)
    with pytest.raises(smc.DataError, match="no landmark 'dor'"):
        smc.log_likelihood(model, data.assign(landmark="dor"), engine=engine)


@pytest.mark.parametrize("df", [None, 4])
def test_an_error_ellipse(df, engine):
    """Its major axis points 20 degrees east of a north that is itself 10 degrees east of the second axis."""
    fix = models.PositionEllipse("major", 2.0, "angle", n_std=2.0, north=10, df=df)
    data = pd.DataFrame({"x": [1.0], "y": [4.0], "major": 10, "angle": 20})
    axes = np.array([[np.sin(np.pi / 6), np.cos(np.pi / 6)], [np.cos(np.pi / 6), -np.sin(np.pi / 6)]])
    cov = axes.T @ np.diag([25, 1]) @ axes
    exact = stats.multivariate_normal(cov=cov) if df is None else stats.multivariate_t(shape=cov, df=df)
    model = smc.StateSpaceModel({"x": 0.0, "y": 0.0}, STILL, fix)
    assert smc.log_likelihood(model, data, n_particles=3, engine=engine) == pytest.approx(exact.logpdf([1, 4]))
    with pytest.raises(smc.ModelError, match="semi-axis"):
        smc.log_likelihood(model, data.assign(major=-1), engine=engine)
    with pytest.raises(smc.ModelError, match="east and then north"):
        models.PositionEllipse(1, 1, 0, columns=["y", "x"])


def test_true_north_and_compass_bearings():
    plane, site = models.LocalPlane(57.0, -170.0), {"lat": 45.0, "lon": -140.0}
    north = plane.true_north(site)
    fixes = pd.DataFrame([site, {"lat": 70.0, "lon": -170.0}, {"lat": np.nan, "lon": 0.0}])
    assert (
        plane.true_north(fixes).tolist() == pytest.approx([north, 0, np.nan], nan_ok=True, abs=1e-6)
        and -30 < north < -20
    )

    site = {"lat": 56.0, "lon": -155.0}
    lon, lat, _ = pyproj.Geod(ellps="WGS84").fwd(site["lon"], site["lat"], 70.0, 5000.0)
    at, target = plane.to_metres(site), plane.to_metres({"lat": lat, "lon": lon})
    for compass, expected in (True, 70), (False, 20):
        options = {"at": [at["x"], at["y"]], "compass": compass, "degrees": True, "north": plane.true_north(site)}
        model = smc.StateSpaceModel({axis: target[axis] for axis in "xy"}, STILL, models.RangeBearing(0, 0, **options))
        assert model.simulate(1)[1].bearing[0] == pytest.approx(expected, abs=0.2)  # The plane is not quite conformal.


EAST, NORTH = np.array([0.0, 1, 4, 5]), np.array([30.0, 10, 0])
HEIGHTS = np.random.default_rng(0).normal(size=(4, 3))
SCIPY_MAP = interpolate.RegularGridInterpolator((EAST, NORTH), HEIGHTS, bounds_error=False, fill_value=-7)


def over(chart, start):
    return smc.StateSpaceModel(start, STILL, sensor(lambda x, step: {"h": smc.Normal(chart(x.x, x.y), 0.1)}, ["h"]))


@pytest.mark.parametrize("point", [(0, 0), (5, 30), (1, 10), (2.5, 17.0), (6, 5), (3, -1)])
@pytest.mark.parametrize("outside", ["nearest", -7, "error"])
def test_a_map_against_scipy(point, outside, engine):
    model = over(models.GridMap(EAST, NORTH, HEIGHTS, outside=outside), {"x": float(point[0]), "y": float(point[1])})
    expected = SCIPY_MAP(np.clip(point, 0, [5, 30]) if outside == "nearest" else point).item()
    if outside == "error" and expected == -7:
        with pytest.raises(smc.ModelError, match="outside='nearest'"):
            smc.log_likelihood(model, [0.0], n_particles=3, engine=engine)
    else:
        found = smc.log_likelihood(model, [expected], n_particles=3, engine=engine)
        assert found == pytest.approx(stats.norm.logpdf(0, scale=0.1), abs=1e-12)


def test_a_map_has_slopes():
    plane = models.GridMap([0, 9], NORTH, np.add.outer([0, 18], -0.5 * NORTH))
    start = {"x": smc.Normal(4, 0.1), "y": smc.Normal(12, 0.2)}
    found = smc.extended_kalman_filter(over(plane, start), [2.3], engine="compiled")
    np.testing.assert_allclose(found.mean, smc.kalman_filter(over(lambda x, y: 2 * x - 0.5 * y, start), [2.3]).mean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": HEIGHTS.T}, "transpose"),
        ({"x": [0, 2, 1, 3]}, "only rise or only fall"),
        ({"values": np.ma.masked_greater(HEIGHTS, 1)}, "has the value nan at"),
        ({"outside": "wrap"}, "outside must be"),
    ],
)
def test_a_bad_map(change, message):
    with pytest.raises(smc.ModelError, match=message):
        models.GridMap(**{"x": EAST, "y": NORTH, "values": HEIGHTS} | change)
