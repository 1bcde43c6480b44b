"""Ordinary code that could give a wrong number without any error."""

import math

import numpy as np
import pandas as pd
import pytest

import smc
from tests.builders import custom, frame, sensor, transition, walk
from tests.oracles import assert_filter_matches
from tests.test_cases import FILTERS

Y = [1.0, 2.0, 3.0]


def forgiving(step):
    try:
        return math.sqrt(step["u"])
    except Exception:
        return 0.0


@pytest.mark.parametrize("run", [smc.kalman_filter, smc.particle_filter])
@pytest.mark.parametrize("shift", [forgiving, lambda step: step["u"] / 2 if np.isscalar(step["u"]) else 0.0])
def test_code_that_can_tell_a_symbol_from_a_number(run, shift):
    model = custom(lambda x, step: {"x": x.x + shift(step)}, initial={"x": 0.0})
    assert run(model, frame(np.nan, range(4), u=[0.0, 0, 4, 4])).mean.x.tolist() == [0, 0, 2, 4]


@pytest.mark.parametrize("run", FILTERS)
def test_an_integer_start_whose_first_move_is_whole(run):
    def move(x, step):
        z = x.z.copy()
        position = z[:, 0]
        position[:] = position + z[:, 1] * step.dt
        return {**x, "z": z}

    model = custom(move, initial={"x": 0, "z": [0, 1]})
    assert run(model, frame(np.nan, [0, 1, 1.5, 2])).mean["z[0]"].tolist() == [0, 1, 1.5, 2]


@pytest.mark.parametrize("run", FILTERS)
def test_integer_covariates_beyond_a_float(run):
    model = custom(lambda x, step: {"x": 1.0 * (step["ns"] - 17 * 10**17)}, initial={"x": 0.0})
    assert run(model, frame(np.nan, range(3), ns=17 * 10**17 + np.arange(3))).mean.x.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "noise",
    [
        lambda n, rng: rng.normal(),
        lambda n, rng: rng.normal(size=n) + rng.multivariate_normal([0, 0], np.eye(2))[0],
        lambda n, rng: smc.Normal(0, 1).sample(rng=rng),
    ],
)
def test_a_draw_that_all_particles_would_share(noise, engine):
    model = custom(transition(sample=lambda x, step, rng: {"x": x.x + noise(len(x), rng)}))
    with pytest.raises(smc.ModelError, match=r"size=len\(x\)"):
        smc.particle_filter(model, Y, engine=engine)


def test_draws_in_a_loop_or_under_a_mask_are_fine():
    def move(x, step, rng):
        noise, up = np.empty(len(x)), x.x > 1
        noise[up], noise[~up] = [rng.normal() for _ in range(up.sum())], rng.normal(size=np.sum(~up))
        return {"x": x.x + noise}

    assert_filter_matches(custom(transition(sample=move)), Y, "auto", smc.kalman_filter(walk(), Y), n_particles=1000)


def test_randomness_outside_the_seed_warns():
    with pytest.warns(UserWarning, match="same seed will not repeat"):
        smc.particle_filter(custom(lambda x, step: {"x": smc.Normal(x.x, 1).sample()}), Y, rng=0)


def test_a_boolean_state_stays_boolean(engine):
    model = custom(
        lambda x, step: {"on": smc.Bernoulli(0.3)},
        lambda x, step: {"y": smc.Normal(np.where(~x.on, 0, 50), 1)},
        {"on": False},
    )
    assert smc.particle_filter(model, [0, 50], engine=engine, rng=0).mean.on.tolist() == [0, 1]


def test_angles_wrap_in_a_log_likelihood_method(engine):
    options = {"start": smc.Normal(3, 0.1), "angles": ["x", "y"]}
    model, readings = walk(0.01, 0.01, **options), [3.05, 3.2, -3.0 + 4 * np.pi]
    exact = smc.kalman_filter(model, readings)
    model.observation = sensor(log_likelihood=lambda y, x, step: smc.Normal(x.x, 0.1).logpdf(y.y))
    assert_filter_matches(model, readings, engine, exact)


@pytest.mark.parametrize("run", FILTERS)
@pytest.mark.parametrize("joint", [False, True])
def test_an_accuracy_may_be_missing_with_its_reading(run, joint):
    def distribution(x, step):
        if joint:
            cov = [[step["sa"] ** 2, 0.2 * step["sa"]], [0.2 * step["sa"], 1]]
            return {("a", "b"): smc.MultivariateNormal([x.x, x.x], cov)}
        return {"a": smc.Normal(x.x, step["sa"]), "b": smc.Normal(x.x, 1)}

    def answer(data):
        return run(custom(observe=sensor(distribution, "ab")), data).log_likelihood

    data = pd.DataFrame({"a": [1, np.nan, 2, 1], "b": [1, 2, np.nan, 0], "sa": [2, np.nan, 2, 2]})
    assert answer(data) == pytest.approx(answer(data.fillna({"sa": 77})), rel=1e-12)
    with pytest.raises(smc.DataError, match="'sa' is missing in row 2"):
        answer(data.assign(sa=[2, np.nan, np.nan, 2]))


@pytest.mark.parametrize("run", FILTERS)
def test_a_plain_bug_is_raised_as_it_is(run):
    model = custom(observe=lambda x, step: {"y": smc.Normal(x.x, {"a": 1}[step["class"]])})
    with pytest.raises(KeyError) as caught:
        run(model, frame(Y, **{"class": list("aac")}))
    assert "row 2" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "dates", [pd.period_range("2020Q1", periods=3, freq="Q"), ["1/5/2020", "1/6/2020", "1/9/2020"]]
)
def test_other_dates_beside_a_default_index(dates):
    with pytest.raises(smc.DataError, match="set_index"):
        smc.kalman_filter(walk(Q=lambda step: step.dt), frame(Y, when=dates))


@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_sub_steps_forgive_single_precision(dtype):
    model = custom(transition(lambda x, step: {"x": x.x + 1}, max_dt=0.1), initial={"x": 0})
    assert smc.kalman_filter(model, frame(np.nan, pd.Index(np.arange(0, 10, 0.1), dtype=dtype))).mean.x.iloc[-1] == 99
