"""Ordinary ways of writing a model, each of which must give the right number or say why it may not."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from smc import models
from tests.builders import custom, frame, sensor, transition, walk

NOTHING = [np.nan] * 3


def test_a_mixture_over_a_vector_says_how_it_chooses():
    def start(components, weights):
        model = smc.StateSpaceModel(
            {("x", "y"): smc.Mixture(components, weights)}, models.RandomWalk(1), models.Position(1)
        )
        return smc.particle_filter(model, pd.DataFrame({"x": [100.0], "y": np.nan}), n_particles=20_000, rng=0).mean.y[
            0
        ]

    apart = [smc.Normal([0, 0], 1), smc.Normal([100, 100], 1)]
    with pytest.warns(UserWarning, match="separately for each item"):
        start(apart, [0.5, 0.5])
    assert start(apart, [[0.5, 0.5]]) == pytest.approx(50, abs=3)
    assert start([smc.MultivariateNormal([at, at], np.eye(2)) for at in (0, 100)], [0.5, 0.5]) == pytest.approx(
        100, abs=0.1
    )


class Fenced(models.RandomWalk):
    def sample(self, x, step, rng):
        return {"x": np.abs(rng.normal(x.x, 1))}


class Censored(models.Position):
    def log_likelihood(self, y, x, step):
        return stats.norm.logcdf(y["y"], x.x, 1)


def test_the_method_of_a_subclass_overrides_an_inherited_distribution():
    fenced = smc.particle_filter(
        custom(Fenced(1, axes="x"), initial={"x": 0.0}), NOTHING[:2], n_particles=20_000, rng=0
    )
    assert fenced.mean.x[1] == pytest.approx(np.sqrt(2 / np.pi), abs=4 * fenced.mcse.x[1])
    censored = smc.particle_filter(custom(observe=Censored(1, axes="x", columns="y")), [0.0], n_particles=20_000, rng=0)
    assert censored.mean.x[0] == pytest.approx(-1 / np.sqrt(np.pi), abs=4 * censored.mcse.x[0])
    with pytest.raises(smc.ModelError, match="define distribution"):
        models.Combined([Fenced(1, axes="x")])
    with pytest.raises(smc.ModelError, match="distribution"):
        models.Clutter(Censored(1, axes="x", columns="y"), detection=0.9, rate=1, volume=10)


def combined(bias, other):
    gauges = [sensor(lambda x, step: {"y": smc.Normal(x.b, 1)}), models.Position(1, axes="x", columns="z")]
    return smc.StateSpaceModel({"x": 0.0, "b": 1.0}, models.Combined([other, transition(bias)]), gauges)


CUTS = {
    "sub-steps": (models.NonlinearSDE(lambda x, step: {"x": -x.x}, {"x": 1.0}, max_dt=0.5), frame(NOTHING, z=0.0)),
    "another frame": (models.RandomWalk(1, axes="x"), [frame(NOTHING), pd.DataFrame({"z": 0.0}, [0.5, 1.5])]),
    "uneven gaps": (models.RandomWalk(1, axes="x"), frame(NOTHING, [0, 1, 5], z=0.0)),
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_motion_that_ignores_dt_beside_one_that_reads_it(cut, engine):
    other, data = CUTS[cut]
    with pytest.warns(UserWarning, match="MyTransition never reads step.dt"):
        smc.particle_filter(combined(lambda x, step: {"b": 0.9 * x.b}, other), data, engine=engine, rng=0)
    for bias, last in (
        (lambda x, step: {"b": x.b}, 1),
        (lambda x, step: {"b": 0.9**step.dt * x.b}, 0.9 ** (5 if cut == "uneven gaps" else 2)),
    ):
        assert smc.particle_filter(combined(bias, other), data, engine=engine, rng=0).mean.b.iloc[-1] == pytest.approx(
            last
        )


def test_times_of_two_frames_that_only_rounding_parts_are_one_time():
    times = np.cumsum(np.full(100, 0.1))
    wheels = pd.DataFrame({"distance": 1.0, "turn": 0.0}, times)
    fixes = pd.DataFrame({"x": np.arange(2, 100, 3.0), "y": 0.0}, times[2::3].round(1))
    model = smc.StateSpaceModel({"x": 0.0, "y": 0.0, "heading": 0.0}, models.Odometry(0, 0), models.Position(0.5))
    assert smc.log_likelihood(model, [wheels, fixes], rng=0) == pytest.approx(66 * stats.norm.logpdf(0, 0, 0.5))


def test_a_minimum_across_particles_that_is_nearly_always_zero():
    def sample(x, step, rng):
        return {"x": x.x + np.min([x.x, rng.poisson(0.5 * x.x)])}

    with pytest.warns(UserWarning, match="mixes the particles"):
        smc.particle_filter(custom(transition(sample=sample), initial={"x": 5}), NOTHING, rng=0)


def test_a_live_filter_sees_mixing_behind_a_late_branch():
    live = smc.ParticleFilter(custom(lambda x, step: {"x": np.max(x.x, 0) if step["reset"] else x.x}), rng=0)
    for _ in range(4):
        live.update({"reset": False})
    with pytest.warns(UserWarning, match="mixes the particles"):
        live.update({"reset": True})


def test_a_generator_that_is_seeded_in_each_call():
    move = transition(sample=lambda x, step, rng: {"x": x.x + np.random.default_rng(42).normal(size=len(x))})
    with pytest.warns(UserWarning, match="repeats the same noise"):
        smc.particle_filter(custom(move), NOTHING, rng=0)


def test_spawned_generators_do_not_repeat_after_a_checkpoint(tmp_path):
    move = transition(sample=lambda x, step, rng: {"x": x.x + rng.spawn(1)[0].normal(size=len(x))})
    model, n = custom(move, initial={"x": 0.0}), 4000
    live = smc.ParticleFilter(model, n_particles=n, rng=0)
    for _ in range(5):
        live.update({}).save(tmp_path / "state")
        live = smc.ParticleFilter.load(tmp_path / "state", model)
    assert live.std.x == pytest.approx(2, abs=4 * 2 / np.sqrt(2 * n))


def test_a_live_filter_does_not_overlook_a_column_of_times():
    model = custom(lambda x, step: {"x": smc.Normal(x.x, np.sqrt(step.dt))})
    live = smc.KalmanFilter(model).update({"y": np.nan, "time": 2000.0}).update({"y": np.nan, "time": 2001.0})
    for _ in range(2):
        with pytest.raises(smc.DataError, match="If column 'time' is the time"):
            live.update({"y": np.nan, "time": 2005.0})
    assert live.update({"y": np.nan, "time": 2005.0}, time=5).std.x == pytest.approx(np.sqrt(6))


def test_an_uneven_gap_is_warned_of_at_once_and_from_t0():
    live = smc.KalmanFilter(walk()).update({}, time=2000).update({}, time=2001)
    with pytest.warns(UserWarning, match="unevenly spaced"):
        live.update({}, time=2007)
    with pytest.warns(UserWarning, match="unevenly spaced"):
        smc.kalman_filter(walk(t0=1990), frame(NOTHING, [2000, 2001, 2002]))
    with pytest.warns(UserWarning, match="unevenly spaced"):
        smc.KalmanFilter(walk(t0=1990)).update({}, time=2000).update({}, time=2001)


def test_a_leap_year_that_would_take_two_steps():
    model = custom(transition(lambda x, step: {"x": 1.1 * x.x}, max_dt=1), time_unit="365.25D")
    data = frame(NOTHING, pd.date_range("2015", periods=3, freq="YS", name="year"))
    for run in smc.kalman_filter, lambda model, data: smc.KalmanFilter(model).update(data):
        with pytest.warns(UserWarning, match="takes 2 whole steps to cross the 1.002 times max_dt"):
            run(model, data)


def test_a_change_of_plan_in_a_forecast_zeroes_no_accumulator():
    flow = transition(lambda x, step: {"x": x.x + step["rate"] * step.dt}, accumulators=["x"], max_dt=1)
    model = custom(flow, initial={"x": 0.0}, covariates={"rate": "hold"})
    past = smc.kalman_filter(model, [frame(NOTHING, [0.0, 7, 14]), pd.DataFrame({"rate": [1]}, [0.0])])
    ahead = smc.forecast(model, past, [pd.DataFrame(index=[21.0, 28]), pd.DataFrame({"rate": [2]}, [16.0])])
    assert ahead.observations.mean.y[21.0] == pytest.approx(2 * 1 + 5 * 2)


def test_a_guided_simulator_may_choose():
    def sample(x, step, rng):
        return {"x": x.x + rng.choice([-1.0, 2.0], size=len(x), p=[0.25, 0.75]) + rng.normal(size=len(x))}

    result = smc.particle_filter(
        custom(transition(sample=sample), initial={"x": 0.0}, t0=-1), [1.0], method="guided", rng=0
    )
    expected = np.log(stats.norm.pdf(1, [-1, 2], np.sqrt(2)) @ [0.25, 0.75])
    assert result.log_likelihood == pytest.approx(expected, abs=4 * result.log_likelihood_se)


def test_a_scipy_random_variable_keeps_its_parameters_in_a_copy():
    class Jumps(smc.Transition):
        def __init__(self):
            self.jump = stats.Normal(mu=5, sigma=0.01)

        def sample(self, x, step, rng):
            return {"x": x.x + self.jump.sample(len(x), rng=rng)}

    model = custom(Jumps(), initial={"x": 0.0})
    assert model.simulate(2, rng=0)[0].x[1] == pytest.approx(5, abs=0.05)
    assert pickle.loads(pickle.dumps(model.transition.jump)).mean() == 5
