"""A covariate or an angle that the model uses otherwise than the scheduler assumes. Warnings are errors elsewhere."""

import functools

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models
from tests.builders import custom, frame, sensor, transition

GAUGE = smc.LinearGaussianObservation(1, 1, columns=["y"], states=["x"])


def live(model, data):
    tracker = smc.ParticleFilter(model, rng=0)
    for time, row in data.iterrows():
        tracker.update(row, time=time)
    return tracker


RUNS = {
    "compiled": functools.partial(smc.particle_filter, rng=0),
    "numpy": functools.partial(smc.particle_filter, engine="numpy", rng=0),
    "extended": smc.extended_kalman_filter,
    "live": live,
}
every_run = pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)


def last_mean(result, name="x"):
    return result.mean[name] if isinstance(result, smc.ParticleFilter) else result.mean[name].iloc[-1]


def dosed(effect, covariates=None, **attributes):
    def move(x, step):
        return {"x": smc.Normal(x.x * np.exp(-1e-9 * step.dt) + effect(step), 1e-6 * np.sqrt(step.dt))}

    return smc.StateSpaceModel({"x": 0.0}, transition(move, **attributes), GAUGE, covariates=covariates)


@every_run
def test_a_dose_that_each_sub_step_would_apply_is_warned_of(run):
    data = frame([np.nan] * 3, [0.0, 1.0, 2.0], dose=[0.0, 0.0, 10.0])
    with pytest.warns(UserWarning, match=r"'dose'.*does not shrink.*row 2"):
        run(dosed(lambda step: step["dose"], max_dt=0.25), data)
    assert last_mean(run(dosed(lambda step: step["dose"] * step.dt, max_dt=0.25), data)) == pytest.approx(10)
    assert last_mean(run(dosed(lambda step: step["dose"]), data)) == pytest.approx(10)
    assert last_mean(run(dosed(lambda step: step["dose"], max_dt=0.25, divisible=True), data)) == pytest.approx(40)


def test_a_dose_that_another_frames_row_would_repeat_is_warned_of():
    frames = [pd.DataFrame({"dose": [0, 10]}, [0.0, 2.0]), frame([np.nan], [1.0])]
    with pytest.warns(UserWarning, match="does not shrink"):
        smc.kalman_filter(dosed(lambda step: step["dose"]), frames)
    assert last_mean(smc.kalman_filter(dosed(lambda step: step["dose"], divisible=False), frames)) == pytest.approx(10)


@pytest.mark.parametrize("pull", [lambda dt: 1.0 + 0 * dt, lambda dt: -np.expm1(-1e7 * dt)], ids=["setting", "stiff"])
def test_a_covariate_that_sets_a_state_may_be_read_in_every_sub_step(pull):
    move = transition(lambda x, step: {"x": x.x + pull(step.dt) * (step["target"] - x.x)}, max_dt=0.25)
    result = smc.kalman_filter(smc.StateSpaceModel({"x": 0.0}, move, GAUGE), frame([np.nan] * 2, target=[0.0, 7.0]))
    assert last_mean(result) == pytest.approx(7)


@every_run
def test_odometry_at_a_repeated_time_is_not_lost_in_silence(run):
    robot = smc.StateSpaceModel({"x": 0.0, "y": 0.0, "heading": 0.0}, models.Odometry(1e-6, 1e-6), models.Position(1))
    log = pd.DataFrame({"distance": [0.0, 5, 5, 5], "turn": 0.0, "x": np.nan, "y": np.nan}, [0.0, 1.0, 1.0, 2.0])
    with pytest.warns(UserWarning, match="'distance' holds 5 in row 1.*never applies it"):
        run(robot, log)
    assert last_mean(run(robot, log.assign(distance=[0, 10, np.nan, 5]))) == pytest.approx(15, abs=1e-4)


@every_run
def test_a_dose_at_a_repeated_time_is_warned_of_but_a_rate_or_a_copy_is_not(run):
    data = frame([np.nan] * 3, [0.0, 1.0, 1.0], dose=[0.0, 2.0, 10.0])
    with pytest.warns(UserWarning, match="'dose' holds 10"):
        run(dosed(lambda step: step["dose"]), data)
    assert last_mean(run(dosed(lambda step: step["dose"] * step.dt), data)) == pytest.approx(2, abs=1e-4)
    assert last_mean(run(dosed(lambda step: step["dose"]), data.assign(dose=2.0))) == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize("period", [360, 2 * np.pi])
@pytest.mark.parametrize("run", [RUNS["compiled"], live], ids=["batch", "live"])
def test_a_heading_that_is_interpolated_the_long_way_is_warned_of(run, period):
    model = dosed(lambda step: np.cos(step["u"] * 2 * np.pi / period) * step.dt, {"u": "linear"}, max_dt=0.1)
    data = frame([np.nan] * 2, [0.0, 1.0], u=np.array([359, 1]) * period / 360)
    with pytest.warns(UserWarning, match="'u' as an angle.*the long way round"):
        run(model, data)
    assert last_mean(run(model, data.assign(u=np.unwrap(data.u, period=period)))) == pytest.approx(1, abs=1e-3)


def test_a_large_jump_is_no_fault_in_a_column_that_is_no_angle_or_is_read_only_at_its_rows():
    data = frame([np.nan] * 2, [0.0, 1.0], u=[359.0, 1.0])
    rain = dosed(lambda step: step["u"] * step.dt, {"u": "linear"}, max_dt=0.5)
    assert last_mean(smc.kalman_filter(rain, data)) == pytest.approx((359 + 180) / 2)
    heading = dosed(lambda step: np.cos(np.radians(step["u"])) * step.dt, {"u": "linear"})
    assert last_mean(smc.kalman_filter(heading, data)) == pytest.approx(1, abs=1e-3)


@every_run
def test_an_angle_that_a_plain_difference_pulls_across_pi_is_warned_of(run):
    def model(centre):
        move = transition(lambda x, step: {"x": smc.Normal(centre + 0.9 * (x.x - centre), 0.02)})
        return smc.StateSpaceModel({"x": smc.Normal(centre, 0.01)}, move, GAUGE, angles=["x", "y"])

    data = frame([np.nan] * 3)
    for centre in (3.1, -3.1):
        with pytest.warns(UserWarning, match="differently from pi and from -pi"):
            run(model(centre), data)
    for centre in (0.0, 2.0):
        assert last_mean(run(model(centre), data)) == pytest.approx(centre, abs=0.01)


@pytest.mark.parametrize("run", [RUNS["compiled"], RUNS["numpy"], smc.unscented_kalman_filter])
def test_ornstein_uhlenbeck_draws_an_angle_back_the_short_way(run):
    motion = models.OrnsteinUhlenbeck(0.05, 0.5, 3.13, axes="x")
    model = smc.StateSpaceModel({"x": smc.Normal(3.13, 0.05)}, motion, GAUGE, angles=["x", "y"])
    assert run(model, frame([np.nan] * 30)).std.x.iloc[-1] == pytest.approx(0.05, abs=4 * 0.05 / np.sqrt(2000))


@pytest.mark.parametrize("engine", ["compiled", "numpy"])
def test_draws_on_the_circle_are_summarised_as_angles_though_not_listed(engine):
    model = custom(lambda x, step: {"x": smc.VonMises(np.pi, 100)}, lambda x, step: {"y": smc.VonMises(x.x, 100)})
    data = frame([np.nan, 3.1, 3.2])
    estimate = smc.particle_filter(model, data, engine=engine, rng=0)
    ahead = smc.forecast(model, estimate, 1, engine=engine, rng=0)
    smoothed = smc.particle_smoother(model, data, engine=engine, rng=0)
    for result in (estimate, live(model, data), smoothed, ahead.states):
        assert np.cos(last_mean(result)) == pytest.approx(-1, abs=1e-3)
    assert last_mean(ahead.observations, "y") == pytest.approx(np.pi, abs=0.05)
    assert ahead.observations.std.y.iloc[0] == pytest.approx(np.sqrt(0.02), rel=0.15)


@every_run
def test_a_start_on_the_circle_asks_for_its_name_among_the_angles(run):
    with pytest.warns(UserWarning, match=r"'x' starts from a distribution on the circle.*angles=\['x'\]"):
        run(custom(initial={"x": smc.VonMises(np.pi, 100)}), frame([np.nan] * 2))


@pytest.mark.parametrize("engine", ["compiled", "numpy"])
@pytest.mark.parametrize("threshold", [2.5, 50.0, 0.5])
def test_a_missing_covariate_that_only_feeds_a_threshold_is_refused(engine, threshold):
    def observe(x, step):
        return {"y": smc.Normal(x.x, np.where(step["wind"] > threshold, 5.0, 1.0)), "z": smc.Normal(x.x, 1)}

    model = smc.StateSpaceModel({"x": smc.Normal(0, 1)}, models.RandomWalk(1, axes="x"), sensor(observe, ["y", "z"]))
    data = frame([0.0] * 4, z=[0.0, 0.0, 0.0, np.nan], wind=[1.0, 2.0, 3.0, np.nan])
    with pytest.raises(smc.DataError, match="'wind' is missing in row 3"):
        smc.particle_filter(model, data, engine=engine)


@pytest.mark.parametrize("engine", ["compiled", "numpy"])
@pytest.mark.parametrize("tabulated", [False, True])
def test_a_forcing_is_integrated_at_the_times_of_the_stages(engine, tabulated):
    def forcing(step):
        return np.cos(2 * np.pi * step.t / 12)

    def drift(x, step):
        return {"x": 0 * x.x + (step.evaluate(forcing) if tabulated else forcing(step))}

    def integral(**options):
        model = smc.StateSpaceModel({"x": 0.0}, models.NonlinearSDE(drift, {}, max_dt=1, **options), GAUGE)
        return last_mean(smc.particle_filter(model, frame([np.nan] * 2, [0.0, 3.0]), engine=engine))

    assert integral(stage_times=True) == pytest.approx(6 / np.pi, abs=1e-4)
    at_the_ends = np.cos(np.pi / 6) + np.cos(np.pi / 3)
    assert integral(stage_times=False) == pytest.approx(at_the_ends)
    with pytest.warns(UserWarning, match="stage_times=True"):
        assert integral() == pytest.approx(at_the_ends)
