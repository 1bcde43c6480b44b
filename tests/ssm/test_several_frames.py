"""Frames on their own clocks. Merging must not change the model."""

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models
from tests.builders import custom, frame, sensor, transition
from tests.oracles import assert_filter_matches

FIRST, SECOND = (
    frame([1.0, 2.0, 3.0], [0, 2, 5], u=[np.nan, 1, -2]),
    pd.DataFrame({"z": [0.5, 2.5, 1.0, 4.0]}, [1, 2, 3, 4]),
)
EMPTY = SECOND * np.nan
BOTH = [sensor(lambda x, step: {"y": smc.Normal(x.x, 1.0)}), sensor(lambda x, step: {"z": smc.Normal(x.x, 2.0)}, ["z"])]
MOVES = {
    "a rate": transition(lambda x, step: {"x": smc.Normal(x.x + step["u"] * step.dt, np.sqrt(step.dt))}),
    "sub-steps": transition(lambda x, step: {"x": smc.Normal(x.x + step["u"] * step.dt, np.sqrt(step.dt))}, max_dt=0.7),
    "odometry": transition(lambda x, step: {"x": smc.Normal(x.x + step["u"], np.sqrt(step.dt))}, divisible=False),
    "increments": transition(lambda x, step: {"x": smc.Normal(x.x + step["u"], 1.0)}, divisible=False),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("order", [1, -1])
def test_an_empty_frame_changes_nothing(name, order):
    alone = smc.kalman_smoother(custom(MOVES[name], BOTH[:1]), FIRST)
    merged = smc.kalman_smoother(custom(MOVES[name], BOTH), [FIRST, EMPTY][::order])
    assert merged.mean.index.tolist() == [0, 1, 2, 2, 3, 4, 5]
    assert merged.log_likelihood == pytest.approx(alone.log_likelihood)
    for row in (0, 2, 3, 6):
        assert merged.to_frame().iloc[row, :2].tolist() == pytest.approx(
            alone.to_frame().loc[merged.mean.index[row]][:2].tolist()
        )


def test_a_rate_holds_over_its_own_frames_gap(engine):
    model = custom(MOVES["a rate"], BOTH)
    by_hand = frame([1, np.nan, 2, np.nan, np.nan, np.nan, 3], [0, 1, 2, 2, 3, 4, 5], u=[0, 1, 1, 0, -2, -2, -2])
    exact = smc.kalman_filter(model, by_hand.assign(z=[np.nan, 0.5, np.nan, 2.5, 1, 4, np.nan]))
    pd.testing.assert_frame_equal(smc.kalman_filter(model, [FIRST, SECOND]).to_frame(), exact.to_frame())
    for method in ("bootstrap", "auxiliary", "rao_blackwell"):
        assert_filter_matches(model, [FIRST, SECOND], engine, exact, n_runs=8, method=method)


def test_odometry_and_its_noise_are_applied_once(engine):
    model = custom(MOVES["increments"], BOTH, {"x": 0.0})
    result = smc.unscented_kalman_filter(model, [FIRST.assign(y=np.nan), EMPTY], engine=engine)
    assert result.mean.x.tolist() == pytest.approx([0, 0, 1, 1, 1, 1, -1])
    assert (result.std.x**2).tolist() == pytest.approx([0, 0, 1, 1, 1, 1, 2])
    assert_filter_matches(model, [SECOND, FIRST], engine, n_runs=8, method="guided")


@pytest.mark.parametrize("time_unit", [None, "row"])
def test_a_move_that_reads_nothing_keeps_to_the_first_frame(time_unit):
    model = custom(lambda x, step: {"x": x.x + 1.0}, BOTH, {"x": 0.0}, time_unit=time_unit)
    assert smc.kalman_filter(model, [SECOND, FIRST]).mean.x.tolist() == [0, 1, 2, 2, 3, 4, 4]


def test_a_sensor_sees_the_gaps_of_its_own_frame():
    gauges = [BOTH[0], sensor(lambda x, step: {"z": smc.Normal(step.dt, 1.0)}, ["z"])]
    result = smc.kalman_filter(custom(MOVES["a rate"], gauges), [FIRST, pd.DataFrame({"z": [1.0, 3.0]}, [1, 4])])
    assert result.log_likelihoods[[1, 4]].tolist() == pytest.approx([-np.log(2 * np.pi) / 2] * 2)


def test_zones_and_resolutions_merge():
    start, model = pd.Timestamp("2024-03-31", tz="UTC"), custom(MOVES["a rate"], BOTH, time_unit="1h")
    first, second = (data.set_axis(start + pd.to_timedelta(data.index, "h")) for data in (FIRST, SECOND))
    second.index = second.index.tz_convert("Europe/London").as_unit("s")
    assert (
        smc.kalman_filter(model, [first, second.z]).log_likelihood
        == smc.kalman_filter(model, [FIRST, SECOND]).log_likelihood
    )
    with pytest.raises(smc.DataError, match="with a zone, and dates without a zone"):
        smc.kalman_filter(model, [first, second.tz_localize(None)])


@pytest.mark.parametrize(
    ("move", "data", "message"),
    [
        ("a rate", [FIRST, SECOND.assign(u=1)], r"'u', which is in frames \[0, 1\]"),
        ("a rate", [FIRST, SECOND.assign(y=1)], r"'y', which is in frames \[0, 1\]"),
        ("a rate", [FIRST[:2], SECOND], "'u' is missing in row 3 of frame 1"),
        ("a rate", [FIRST, SECOND[::-1]], "backwards"),
        ("a rate", [FIRST, SECOND.rename(columns={"z": "Z"})], "Did you mean 'Z'"),
        ("a rate", [FIRST, SECOND.assign(when=pd.Timestamp(0))], "set_index"),
        ("a rate", [FIRST.rename_axis("t"), SECOND.rename_axis("t").reset_index()], r"set_index\('t'\)"),
        ("a rate", [FIRST, [1, 2]], "only frames"),
        (lambda x, step: {"x": x.x + step["u"] + step["w"]}, [FIRST, SECOND.assign(w=1)], "moves on one frame"),
        (lambda x, step: {"x": x.x + (step.dt if step["u"] < 0 else 0)}, [FIRST, SECOND], "only in some rows"),
    ],
)
def test_refusals(move, data, message):
    with pytest.raises(ValueError, match=message):
        smc.kalman_filter(custom(MOVES.get(move, move), BOTH), data)


def test_a_frame_with_no_rows():
    model = custom(MOVES["a rate"], BOTH)
    assert smc.kalman_filter(model, [SECOND[:0], FIRST]).log_likelihood == pytest.approx(
        smc.kalman_filter(model, [FIRST, EMPTY]).log_likelihood
    )


@pytest.mark.parametrize("t0", [None, -2])
@pytest.mark.parametrize("time_unit", [None, "row"])
@pytest.mark.parametrize("reads_dt", [False, True])
def test_a_forecast_keeps_to_the_frame_that_the_model_moves_on(reads_dt, time_unit, t0):
    move = transition(lambda x, s: {"x": smc.Normal(x.x + s.t, s.dt if reads_dt else 1.0)}, divisible=False)
    model, own = custom(move, BOTH, time_unit=time_unit, t0=t0), frame([1.0, 2.0, 3.0], [0, 2, 4])
    alone = smc.kalman_filter(model, own.assign(z=np.nan))
    merged = smc.kalman_filter(model, [own, pd.DataFrame({"z": np.nan}, [1, 3, 5])])
    exact = smc.forecast(model, alone, 2).states.to_frame()
    for future in (2, [6, 8], [pd.DataFrame(index=[6, 8]), pd.DataFrame(index=[5, 7])]):
        pd.testing.assert_frame_equal(smc.forecast(model, merged, future).states.to_frame().loc[[6, 8]], exact)


def test_odometry_at_the_time_of_the_last_reading_is_forecast():
    model = custom(MOVES["odometry"], BOTH, {"x": 0.0})
    ahead = smc.forecast(model, smc.kalman_filter(model, [FIRST[:2] * [np.nan, 1], EMPTY]), pd.DataFrame({"u": 5}, [4]))
    assert (ahead.states.mean.x[4], ahead.states.std.x[4]) == pytest.approx((6, 2))


@pytest.mark.parametrize("t0", [0, pd.Timestamp("2024")])
def test_by_rows_a_move_comes_first_whatever_t0_is(t0):
    model = custom(lambda x, step: {"x": x.x + 1.0}, BOTH, {"x": 0.0}, time_unit="row", t0=t0)
    assert smc.kalman_filter(model, [FIRST, SECOND]).mean.x.tolist() == [1, 1, 2, 2, 2, 2, 3]


def test_a_list_of_series_is_merged_and_not_read_as_rows():
    model, first, second = custom(models.RandomWalk(1, axes="x"), BOTH), FIRST[:2], SECOND[:2]
    assert smc.kalman_filter(model, [first.y, second.z]).mean.equals(smc.kalman_filter(model, [first, second]).mean)


def batch_filter(model, frames):
    return smc.particle_filter(model, frames, rng=0).mean.iloc[-1]


def live_filter(model, frames):
    live = smc.ParticleFilter(model, rng=0)
    for time, row in sorted((pair for one in frames for pair in one.iterrows()), key=lambda pair: pair[0]):
        live.update(row, time=time)
    return live.mean


def test_a_covariate_that_is_read_too_late_is_refused(engine):
    late = transition(lambda x, step: {"x": x.x + (step["u"] if step.t > 1.5 else 0)}, divisible=False)
    with pytest.raises(smc.ModelError, match="reads 'u' only in some rows"):
        smc.particle_filter(custom(late, BOTH), [SECOND, FIRST], engine=engine, rng=0)


def pair(rho):
    gauges = smc.LinearGaussianObservation([[1], [1]], [[1, rho], [rho, 1]], columns=["y", "z"])
    return custom(MOVES["a rate"], gauges)


@pytest.mark.parametrize(("rho", "second"), [(0.0, SECOND), (0.9, SECOND.drop(2))])
def test_one_sensor_in_two_frames(rho, second):
    joined = FIRST.join(second, how="outer").assign(u=lambda table: table.u.bfill())
    expected = smc.kalman_filter(pair(rho), joined).log_likelihood
    assert smc.kalman_filter(pair(rho), [FIRST, second]).log_likelihood == pytest.approx(expected)


def test_correlated_readings_of_one_time_are_not_weighed_apart():
    with pytest.raises(smc.DataError, match=r"one joint distribution.*row 2 of frame 0"):
        smc.kalman_filter(pair(0.9), [FIRST, SECOND])
    with pytest.raises(smc.DataError, match="one joint distribution"):
        smc.kalman_mcmc(pair, {"rho": smc.Uniform(-1, 1)}, [FIRST, SECOND], rng=0)
    with pytest.raises(smc.DataError, match="one joint distribution"):
        smc.KalmanFilter(pair(0.9)).update({"y": 1}, time=0).update({"z": 1}, time=0)


@pytest.mark.parametrize("t0", [None, 0])
@pytest.mark.parametrize("lag", [0, -1])
def test_by_rows_a_live_filter_counts_only_the_moves(t0, lag):
    move = transition(lambda x, step: {"x": x.x + step["u"] * step.t * step.dt})
    model = custom(move, BOTH, {"x": 0.0}, time_unit="row", t0=t0)
    frames = [FIRST.assign(u=1.0), SECOND.set_axis([lag, 1, 3, 4])]
    expected = 3 if t0 is None and lag == 0 else 6
    assert [run(model, frames).x for run in (batch_filter, live_filter)] == pytest.approx([expected] * 2)


@pytest.mark.parametrize("time_unit", [None, "row"])
def test_a_reading_at_the_time_of_a_move_sees_it_whatever_the_order(time_unit):
    odometry = transition(lambda x, step: {"x": x.x + step["u"]}, divisible=False)
    model = custom(odometry, BOTH, {"x": 0.0}, time_unit=time_unit)
    assert smc.kalman_filter(model, [SECOND, FIRST]).mean.x.tolist() == [0, 0, 1, 1, 1, 1, -1]
    with pytest.warns(UserWarning, match="moves after the readings"):
        live_filter(model, [SECOND, FIRST])


@pytest.mark.parametrize("run", [batch_filter, live_filter])
def test_a_sensor_on_two_clocks_has_no_gap(run):
    rates = sensor(lambda x, step: {c: smc.Normal(x.x * step.dt, 1) for c in "yz"}, "yz")
    with pytest.raises(smc.ModelError, match="its columns come on different clocks"):
        run(custom(models.RandomWalk(1, axes="x"), rates), [FIRST, SECOND])


def test_by_rows_every_sensor_is_forecast_a_step_on():
    gauges = [BOTH[0], sensor(lambda x, step: {"z": smc.Normal(step.dt, 1.0)}, ["z"])]
    model = custom(observe=gauges, time_unit="row")
    ahead = smc.forecast(
        model, smc.kalman_filter(model, [FIRST, SECOND]), [frame(np.nan, [6]), EMPTY[:1].set_axis([7])]
    )
    assert ahead.observations.mean.z.tolist() == [1, 1]


@pytest.mark.parametrize(("time_unit", "expected"), [(None, 20), ("row", 2)])
def test_a_forecast_before_the_first_move_runs_from_t0(time_unit, expected):
    move = transition(lambda x, step: {"x": x.x + step["u"] * (step.dt + step.t)}, divisible=False)
    model = custom(move, BOTH, {"x": 0.0}, t0=0, time_unit=time_unit)
    ahead = smc.forecast(model, smc.kalman_filter(model, [FIRST[:0], SECOND]), pd.DataFrame({"u": 1}, [10]))
    assert ahead.states.mean.x.tolist() == [expected]


def test_an_earlier_frame_does_not_make_the_moves_uneven():
    model = custom(observe=BOTH)
    estimate = smc.kalman_filter(model, [SECOND, frame(1.0, [0.3, 2.5])])
    ahead = smc.forecast(model, estimate, 2).states
    assert [*ahead.mean.index, *smc.forecast(model, ahead, 1).states.mean.index] == [5, 6, 7]
