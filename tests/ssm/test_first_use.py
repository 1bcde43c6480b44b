"""The mistakes of a new user: each is mended, or is answered by what to write instead."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate, stats

import smc
from smc import models
from tests.builders import custom, frame, opaque, sensor, transition, walk

Y = [1.0, 2.0, 3.0]


def drift(x, step):
    return {"x": smc.Normal(x.x, np.sqrt(step.dt))}


def gauge(x, step):
    return {"y": smc.Normal(x.x, 1.0)}


@pytest.mark.parametrize("run", [smc.particle_filter, smc.unscented_kalman_filter])
@pytest.mark.parametrize("mix", [lambda v: np.max(v, 0), lambda v: np.mean([v, v]), lambda v: np.linalg.norm([v, v])])
@pytest.mark.parametrize("part", ["move", "observe"])
def test_a_reduction_across_particles_warns(part, mix, run):
    model = custom(**{part: lambda x, step: {"x" if part == "move" else "y": smc.Normal(mix(x.x), 1.0)}})
    with pytest.warns(UserWarning) as caught:
        run(model, Y)
    assert "mixes the particles" in str(caught[0].message)


@pytest.mark.parametrize(
    "move",
    [
        lambda x, step, rng: {"x": rng.poisson(np.exp(opaque(x.x))) + rng.gamma(0.5, size=len(x))},
        lambda x, step, rng: {"x": stats.t.rvs(3, x.x, size=len(x), random_state=rng)},
        lambda x, step, rng: {"x": np.array([rng.normal(one) for one in x.x])},
        lambda x, step, rng: {"x": x.x + rng.normal(size=(2, len(opaque(x.x))))[1]},
        lambda x, step, rng: {"x": x.x + rng.poisson(np.array([x.x**2, np.abs(x.x)])).sum(axis=0)},
        lambda x, step, rng: {"x": integrate.solve_ivp(lambda t, z: np.sin(z), (0, 1), x.x).y[:, -1]},
    ],
)
def test_untraceable_code_that_keeps_particles_apart_does_not(move):
    assert smc.particle_filter(custom(transition(sample=move)), Y, rng=0).engine == "numpy"


@pytest.mark.parametrize("name", ["t", "Time", "time_s", "year"])
def test_a_forgotten_column_of_numeric_times(name):
    with pytest.raises(smc.DataError, match=rf"set_index\('{name}'\)"):
        smc.kalman_filter(custom(drift), frame(Y, **{name: [0, 0.1, 0.2]}))
    expected = smc.kalman_filter(custom(drift), Y).log_likelihood
    for harmless in ([1990, 1991, 1992], [3, 1, 2]):
        assert smc.kalman_filter(custom(drift), frame(Y, **{name: harmless})).log_likelihood == expected


@pytest.mark.parametrize("names", ["y", {"y"}])
def test_one_name_or_a_set_declares_degrees(names):
    listed, other = (custom(observe=sensor(gauge, degrees=given)) for given in (["y"], names))
    assert smc.log_likelihood(other, Y, rng=0) == smc.log_likelihood(listed, Y, rng=0)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"maxdt": 0.1}, "'max_dt'"),
        ({"dt_max": 0.1}, "'max_dt'"),
        ({"accumulator": ["x"]}, "'accumulators'"),
        ({"angle": "x"}, "'angles'"),
        ({"divisable": False}, "'divisible'"),
        ({"angles": True}, "list of names"),
    ],
)
def test_an_option_that_nothing_reads(attributes, words):
    with pytest.warns(UserWarning, match=f"nothing reads.*{words}"):
        custom(transition(drift, **attributes))


def test_a_users_own_attribute_may_resemble_an_option():
    @dataclass
    class Own(smc.Transition):
        dt_max: float = 0.1
        angle: float = 0.3

        def distribution(self, x, step):
            return {"x": smc.Normal(x.x, self.dt_max)}

    custom(Own())


def test_degrees_in_a_column_that_the_model_calls_an_angle():
    with pytest.warns(UserWarning, match="takes for radians"):
        smc.extended_kalman_filter(custom(angles=["x", "y"]), [170.0, 175.0])


@pytest.mark.parametrize(
    "members",
    [
        {"distribution": lambda x, step: {}},
        {"distribution": lambda self, step, x: {}},
        {"sample": lambda self, x, step: {}},
        {"sample": lambda self, x, rng, step: {}},
    ],
)
def test_the_arguments_of_a_method(members):
    with pytest.raises(smc.ModelError, match=r"must be defined as \w+\(self, x, step"):
        custom(type("Move", (smc.Transition,), members)())


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (lambda x, step: math.exp(x.x), "np.exp"),
        (lambda x, step: max(x.x, 0), "np.maximum"),
        (lambda x, step: x.x + smc.Normal(0, 1), "not a draw"),
        (lambda x, step: x + 1, "x.name"),
        (lambda x, step: 1 + step, "step.dt"),
        (lambda x, step: np.ones(7)[step.t % 7], "smc.lookup"),
        (lambda x, step: step.t.dayofweek, "add a column"),
    ],
)
def test_pythons_own_errors_get_advice(value, words):
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError)) as caught:
        smc.particle_filter(custom(lambda x, step: {"x": value(x, step)}), Y)
    assert words in caught.value.__notes__[-1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: smc.particle_filter(walk(), Y, 100), "100 by position.*n_particles="),
        (lambda: smc.log_likelihood(walk(), Y, seed=1), "Did you mean 'rng'"),
        (lambda: smc.ParticleFilter(walk(), 100), "n_particles="),
        (lambda: walk().simulate(3, 0), "rng="),
        (lambda: smc.Gamma(1, 2), "rate=, scale="),
        (lambda: smc.kalman_mcmc(walk, {"Q": smc.HalfNormal(1)}, Y, seed=1), "no option 'seed'"),
        (lambda: smc.Exponential(2), "rate="),
    ],
)
def test_options_are_named(call, words):
    with pytest.raises(TypeError, match=words):
        call()


def cluttered(**changes):
    return models.Clutter(models.Position(1), **{"detection": 0.9, "rate": 1, "volume": 100} | changes)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: models.RandomWalk("s"), "sigma of RandomWalk must be a number"),
        (lambda: models.RandomWalk(1, axes=2), "axes must list"),
        (lambda: models.LocalLevel(smc.HalfNormal(1)), "must be a number"),
        (lambda: models.Seasonal("7D", 2), "period of Seasonal"),
        (lambda: models.Position(np.eye(2)), "noise of Position"),
        (lambda: models.Position(1, df=0), "df of Position"),
        (lambda: models.OrnsteinUhlenbeck(1, 1, mean="u"), "mean of"),
        (lambda: cluttered(volume=(10, 10)), "volume of Clutter"),
        (lambda: cluttered(detection="p"), "detection of Clutter"),
        (lambda: models.BeaconRange([(0, 0)], 1), "map names to positions"),
        (lambda: models.Combined(models.RandomWalk(1)), "list of transitions"),
        (lambda: models.NonlinearSDE(drift, 0.1, max_dt=1), "noise must map"),
        (lambda: models.stochastic_volatility(0, 1.1, 1), "rho must lie"),
        (lambda: models.structural([models.LocalLevel(1)], 1, initial=smc.Normal(0, 1)), "initial must map"),
        (lambda: smc.Mixture(smc.Normal(0, 1), smc.Normal(0, 2)), "list of distributions"),
        (lambda: custom(angles=True), "list of names"),
        (lambda: smc.kalman_filter(custom(lambda x, step: None), Y), "lack a return"),
        (lambda: smc.kalman_filter(walk, Y), "Call it"),
        (lambda: smc.kalman_filter(walk(), "data.csv"), "read_table"),
        (lambda: smc.kalman_filter(walk(), Y).quantile([0.1, 0.9]), "one level at a time"),
        (lambda: smc.plot(smc.kalman_filter(walk(), Y), "x"), "second argument is ax"),
        (lambda: smc.plot(smc.kalman_filter(walk(), Y), truth=np.ones(3)), "truth must be a frame"),
        (lambda: smc.replicate(walk(), Y, routine="particle_filter"), "must be a function"),
        (lambda: smc.replicate(walk(), Y, routine=smc.kalman_filter), "takes no rng"),
        (lambda: walk().simulate("2020"), "a number of rows, an index or one frame"),
        (lambda: walk().simulate([frame(Y), frame(Y)]), "a number of rows, an index or one frame"),
        (lambda: walk(t0="01/02/2020"), "its day or its month first"),
        (lambda: smc.write_table("out.csv", frame(Y)), "then a path"),
        (lambda: smc.kalman_mcmc(walk, {"Q": smc.HalfNormal(1)}, Y, start=[1.0]), "mapping from each parameter"),
    ],
)
def test_a_wrong_kind_of_argument(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_a_horizon_is_not_a_future_time():
    estimate = smc.kalman_filter(walk(), frame(Y, pd.date_range("2020", periods=3)))
    with pytest.raises(smc.DataError, match="count of rows"):
        smc.forecast(walk(), estimate, "7D")


def test_a_forecast_prints_its_parts_and_no_likelihood():
    shown = repr(smc.forecast(walk(), smc.kalman_filter(walk(), Y), 2))
    assert ".observations: Kalman forecast, 2 rows\n" in shown


def test_the_truth_may_be_a_series():
    truth = pd.Series(Y, name="x")
    assert smc.check(walk(), Y, truth=truth).rmse.x == smc.check(walk(), Y, truth=truth.to_frame()).rmse.x
    axes = smc.plot(smc.kalman_filter(walk(), Y), Figure().subplots(), truth=truth)
    assert "truth" in [line.get_label() for line in axes.lines]


def test_a_partial_return_in_clutter():
    model = smc.StateSpaceModel({"x": 0.0, "y": 0.0}, models.RandomWalk(1), cluttered())
    with pytest.raises(smc.DataError, match=r"\['y'\] are missing in row 0.*place a return"):
        smc.particle_filter(model, [[1.0, np.nan]])


@pytest.mark.parametrize("run", [smc.particle_filter, smc.extended_kalman_filter])
@pytest.mark.parametrize(
    ("compass", "reading", "expected"), [(True, 225, 225), (True, -135, -135), (False, 225, 225), (True, np.nan, 225)]
)
def test_forecast_bearings_keep_to_the_range_of_the_readings(compass, reading, expected, run):
    sonar = models.Bearing(1, compass=compass, degrees=True)
    model = smc.StateSpaceModel({"x": -100.0, "y": -100.0}, models.RandomWalk(0.1), sonar)
    ahead = smc.forecast(model, run(model, [reading, reading]), 1, rng=0).observations
    found = [ahead.quantile(0.05).bearing[2], ahead.mean.bearing[2], ahead.quantile(0.95).bearing[2]]
    assert found == pytest.approx(expected + np.array([-1.645, 0, 1.645]), abs=0.5)
    assert ahead.particles.bearing.mean() == pytest.approx(expected, abs=0.5)
    assert model.simulate(1, rng=0)[1].bearing[0] == pytest.approx(225 if compass else -135, abs=5)


def test_a_simulation_does_not_read_the_readings_that_it_replaces():
    echo = sensor(lambda x, step: {"z": smc.Normal(step["y"], 0.001)}, ["z"])
    with pytest.raises(smc.ModelError, match=r"reads step\['y'\], but that column is drawn anew"):
        custom(observe=[walk().observation, echo]).simulate(frame([100.0, 100.0]))


def test_a_posteriors_paths_are_forecast_by_empty_rows():
    data, options = frame([1.0, 2.0, 3.0, np.nan]), {"n_draws": 1000, "n_paths": 1000, "rng": 0}
    states = smc.kalman_mcmc(lambda R: walk(R=R), {"R": smc.Uniform(0.99, 1.01)}, data, **options).states
    assert states.std.x[3] == pytest.approx(smc.kalman_filter(walk(), data).std.x[3], rel=4 / np.sqrt(2000))
    with pytest.raises(ValueError, match="Add empty rows"):
        smc.forecast(walk(), states, 2)
