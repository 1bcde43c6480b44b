"""Surprises are calibrated, a rejected reading counts as missing, and a lost track can be started again."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from smc import models
from tests.builders import custom, frame, sensor, walk
from tests.live.methods import METHODS, assert_same_bits, feed, manoeuvres, reloaded, vessel, voyage
from tests.oracles import RARE

GAUSSIAN = ["exact", "extended", "unscented", "imm"]
PAIR = [[2.0, 1.2], [1.2, 1.5]]


@pytest.mark.parametrize("method", METHODS)
def test_a_surprise_is_the_tail_beyond_the_reading(method):
    options = {} if method in GAUSSIAN else {"n_particles": 20_000}
    live = METHODS[method].live(walk(), **options).update({"y": 1.0}, time=0)
    before = live.copy()
    for y in (0.5, 2.0, -3.0):
        exact = 2 * stats.norm.sf(abs(y - 0.5) / np.sqrt(2.5))
        assert live.surprise({"y": y}, time=1) == pytest.approx(exact, abs=1e-12 if method in GAUSSIAN else 0.025)
    assert live.surprise({"y": 40.0}, time=1) < 1e-9 and live.surprise({"y": 1e200}, time=1) < 1e-12
    assert live.surprise({"y": np.nan}, time=1) == live.surprise({}, time=1) == 1.0
    assert live.update({"y": 2.0}, time=1).mean.equals(before.update({"y": 2.0}, time=1).mean)


@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-12), ("imm", 1e-12), ("bootstrap", 0.025)])
def test_each_sensor_is_judged_alone_and_its_columns_together(method, tolerance):
    joint = sensor(lambda x, step: {("a", "b"): smc.MultivariateNormal([x.x, x.x], PAIR)}, ["a", "b"])
    live = METHODS[method].live(custom(observe=[walk().observation, joint]))
    cells = np.array([2.0, -0.5])
    of_pair = stats.chi2.sf(cells @ np.linalg.solve(np.add(PAIR, 1), cells), 2)
    assert live.surprise({"y": -1.0, "a": 2.0, "b": -0.5}) == pytest.approx(of_pair, abs=tolerance)
    assert live.surprise({"y": -3.0, "a": 2.0, "b": -0.5}) == pytest.approx(stats.chi2.sf(4.5, 1), abs=tolerance)
    assert live.surprise({"a": 2.0, "b": None}) == pytest.approx(stats.chi2.sf(4 / 3, 1), abs=tolerance)


HEAVY = custom(observe=lambda x, step: {"y": smc.StudentT(2, x.x, 1.0)})
COMPASS = custom(
    lambda x, step: {"x": smc.Normal(x.x + 1, 0.2)},
    lambda x, step: {"y": smc.Normal(x.x, 0.3)},
    {"x": 3.0},
    angles=["x", "y"],
)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize(
    ("method", "problem"),
    [
        ("bootstrap", lambda: (HEAVY, HEAVY.simulate(400, rng=0)[1])),
        ("bootstrap", lambda: (COMPASS, COMPASS.simulate(400, rng=0)[1])),
        ("extended", lambda: (COMPASS, COMPASS.simulate(400, rng=0)[1])),
        ("imm", lambda: manoeuvres(200)),
    ],
)
def test_the_surprises_of_the_models_own_readings_are_uniform(method, problem):
    model, data = problem()
    live, surprises = METHODS[method].live(model), []
    for _, row in data.iterrows():
        surprises.append(live.surprise(row))
        live.update(row)
    assert stats.kstest(surprises, "uniform").pvalue > RARE


def test_a_count_ties_with_its_own_draws():
    live = smc.ParticleFilter(custom(observe=lambda x, step: {"y": smc.Poisson(0.5 + 0 * x.x)}), rng=0)
    assert live.surprise({"y": 0}) == 1 and live.surprise({"y": 2}) == pytest.approx(stats.poisson.sf(1, 0.5), abs=0.02)


def test_nothing_surprises_a_diffuse_state():
    live = smc.KalmanFilter(walk(start=smc.Diffuse()))
    assert live.surprise({"y": 1e6}) == 1.0
    assert live.update({"y": 5.0}).surprise({"y": 8.0}) == pytest.approx(stats.chi2.sf(3, 1))
    partly = custom(
        lambda x, step: {"x": smc.Normal(x.x, 1), "b": x.b}, initial={"x": smc.Diffuse(), "b": smc.Diffuse()}
    )
    assert smc.KalmanFilter(partly).update({"y": 5.0}).surprise({"y": 8.0}) == pytest.approx(stats.chi2.sf(3, 1))


def test_a_late_row_is_judged_in_its_place():
    live = smc.KalmanFilter(vessel(), max_delay=5).update({"x": 0.0}, time=0)
    expected = live.surprise({"x": 3.0}, time=1)
    assert live.update({"x": 4.0}, time=4).surprise({"x": 3.0}, time=1) == expected
    with pytest.raises(smc.DataError, match="several times"):
        live.surprise(voyage())
    with pytest.raises(smc.DataError, match="Did you mean 'speed'"):
        live.surprise({"sped": 1.0}, time=5)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize("method", METHODS)
def test_a_rejected_reading_counts_as_missing(method, tmp_path):
    data = voyage(20).fillna({"speed": 1.0})
    spoilt = data.copy()
    spoilt.iloc[[4, 11, 12], 0] = 300.0
    spoilt.iloc[11, 1] = -50.0
    order = [*range(10), 12, 10, 11, *range(13, 20)]
    live = feed(METHODS[method].live(vessel(), gate=0.99999, max_delay=3), spoilt.iloc[order[:13]])
    live = feed(reloaded(live, vessel(), tmp_path), spoilt.iloc[order[13:]])
    assert live.n_rejected == 4
    assert_same_bits(live, METHODS[method].batch(vessel(), spoilt.replace([300.0, -50.0], np.nan)))


def test_a_sensor_without_a_distribution_is_left_alone():
    sonar = models.Clutter(models.Position(1.0, columns=["echo"], axes="x"), detection=0.9, rate=2, volume=500)
    model, pair = vessel([models.Position(1.0, columns="x"), sonar]), METHODS["bootstrap"]
    scan = pd.DataFrame({"x": [90.0, np.nan], "echo": [0.5, 200.0]}, pd.Index([0, 0], name="t"))
    live = pair.live(model, gate=0.999).update(scan)
    assert live.n_rejected == 1
    assert_same_bits(live, pair.batch(model, scan.assign(x=np.nan)))
    with pytest.raises(smc.ModelError, match="Clutter has only log_likelihood"):
        live.surprise({"echo": 1.0}, time=1)


@pytest.mark.parametrize("method", METHODS)
def test_a_lost_track_warns_once_and_a_reset_finds_it(method, tmp_path):
    model = walk(Q=lambda step: step.dt)
    live = feed(METHODS[method].live(model, gate=0.999, max_delay=2), frame([0.0, 0.0] + [100.0] * 4))
    with pytest.warns(smc.DegeneracyWarning, match="row 6, the gate has rejected 5 readings") as caught:
        feed(live, frame([100.0] * 3, [6, 8, 7]))
    assert len(caught) == 1 and not live.reliable and live.n_rejected == 7

    total = live.log_likelihood
    live = reloaded(live.reset({"x": smc.Normal(101, 1)}), model, tmp_path).update({"y": 100.0}, time=7.5)
    assert (live.time, live.n_rows, live.log_likelihood, live.reliable) == (8, 10, total, True)
    tolerance = 1e-12 if method in GAUSSIAN else 0.3
    assert [live.mean.x, live.std.x] == pytest.approx([101, 1], abs=tolerance)
    assert live.update({"y": 99.5}, time=9).mean.x == pytest.approx(100, abs=tolerance)
    assert live.n_rejected == 8 and live.reset().mean.x == pytest.approx(0, abs=tolerance)


@pytest.mark.parametrize("method", ["exact", "extended", "imm", "bootstrap", "rao_blackwell"])
def test_a_new_start_may_name_some_states_in_any_order(method):
    start = {"x": smc.Normal(0, 1), "vx": smc.Normal(3, 1), "y": smc.Normal(0, 1), "vy": smc.Normal(-3, 1)}
    live = METHODS[method].live(smc.StateSpaceModel(start, models.ConstantVelocity(0.1), models.Position(1.0)))
    live.reset({("y", "x"): smc.Normal([20, 10], [0.2, 0.1])}).update({}, time=0)
    assert live.mean.tolist() == pytest.approx([10, 3, 20, -3], abs=0.25)
    assert live.std.tolist() == pytest.approx([0.1, 1, 0.2, 1], rel=0.2)


def test_a_reset_to_a_diffuse_start(tmp_path):
    live = reloaded(feed(smc.KalmanFilter(walk()), frame([1.0] * 5)).reset({"x": smc.Diffuse()}), walk(), tmp_path)
    assert np.isnan(live.mean.x) and live.update({"y": 70.0}, time=5).mean.x == pytest.approx(70)


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        ({"x": 0.0}, "together"),
        ({"z": 0.0}, "no state 'z'"),
        (3.0, "must map"),
        ({("x", "vx"): smc.Normal([0] * 3, 1)}, "shape"),
    ],
)
def test_a_bad_start_changes_nothing(initial, message):
    live = feed(smc.KalmanFilter(vessel()), voyage(5))
    with pytest.raises(smc.ModelError, match=message):
        live.reset(initial)
    assert_same_bits(live, smc.kalman_filter(vessel(), voyage(5)))
