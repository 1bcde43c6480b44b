"""A forecast is the filter, run on through empty rows."""

import numpy as np
import pandas as pd
import pytest

import smc
from tests.builders import custom, everything, frame, radar, sensor, walk
from tests.oracles import assert_mean

Y, TIMED = [1.0, 2.0, 3.0], walk(Q=lambda step: step.dt)


@pytest.mark.parametrize("routine", [smc.kalman_filter, smc.kalman_smoother, smc.unscented_kalman_filter])
def test_a_linear_model_is_forecast_exactly(routine):
    model, data = everything()
    future = frame(np.nan, [4, 4.5, 7], u=[0, 1, -1], var=[1, 2, 3])
    exact = smc.kalman_filter(model, pd.concat([data, future]))
    states, readings = smc.forecast(model, routine(model, data), future.drop(columns="y"))
    pd.testing.assert_frame_equal(states.to_frame(), exact.to_frame().iloc[-3:])
    np.testing.assert_allclose(readings.mean, exact.mean.iloc[-3:])
    noise = [[[var, 0.4, 0], [0.4, 1, 0], [0, 0, 4]] for var in future["var"]]
    np.testing.assert_allclose(readings.cov, exact.cov[-3:] + noise, atol=1e-12)
    assert list(readings.mean) == ["a", "b", "y"]


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["bootstrap", "auxiliary", "rao_blackwell"])
@pytest.mark.slow_where("auxiliary")
def test_particles_match_kalman(method, engine):
    (model, data), future = everything(), pd.DataFrame({"u": [1, -1], "var": [2, 3]}, [4.5, 7])
    exact, runs = smc.forecast(model, smc.kalman_filter(model, data), future), []
    for seed in range(10):
        estimate = smc.particle_filter(model, data, n_particles=4000, method=method, rng=seed)
        runs.append(smc.forecast(model, estimate, future, engine=engine, rng=[1, seed]))
    for place in (0, 1):
        assert_mean(
            [run[place].to_frame().filter(regex="_mean|_std|_q") for run in runs],
            exact[place].to_frame().iloc[:, :-1].to_numpy(),
        )
    assert runs[0].states.engine == engine


def test_a_nonlinear_gaussian_estimate_is_moved_as_particles():
    model = radar(start=(-2000, 0, 30, -8))
    _, data = model.simulate(3, rng=0)
    states, readings = smc.forecast(model, smc.unscented_kalman_filter(model, data), 3, rng=0)
    exact = smc.unscented_kalman_filter(model, data.reindex(range(6)))
    assert np.abs((states.mean - exact.mean[3:]) / exact.std[3:]).max().max() < 0.04
    assert readings.std.bearing.max() < 0.03 and np.abs(readings.mean.bearing).min() > 3.1


def test_a_forecast_continues_a_forecast_and_the_clock_runs_on():
    model = custom(lambda x, step: {"x": smc.Normal(x.x + step.t, 1)})
    estimate = smc.kalman_filter(model, Y)
    twice = smc.forecast(model, smc.forecast(model, estimate, 1).states, 1).states
    assert twice.mean.x[4] == pytest.approx(estimate.mean.x[2] + 3 + 4)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([1990, 1995, 2000, 2005, 2010], name="year"),
        pd.Index(0.1 * np.arange(5)),
        pd.date_range("2024-01-31", periods=5, freq="ME"),
        pd.bdate_range("2024-01-03", periods=5),
        pd.date_range("2024-03-29", periods=5, freq="D", tz="Europe/London"),
        pd.period_range("2024Q2", periods=5, freq="Q"),
        pd.period_range("2024-01", periods=5, freq="2M"),
        pd.to_timedelta(np.arange(5), "min"),
    ],
)
def test_a_count_continues_even_times(index):
    model = walk(Q=lambda step: step.dt, time_unit="1D")
    plain = (
        index[:3]
        if not isinstance(index, pd.DatetimeIndex) or index.freqstr == "B"
        else pd.DatetimeIndex(index[:3].tolist())
    )
    ahead = smc.forecast(model, smc.kalman_filter(model, frame(Y, plain)), 2).states
    pd.testing.assert_index_equal(ahead.mean.index, index[3:], exact=False, check_exact=False)
    np.testing.assert_allclose(ahead.std, smc.kalman_filter(model, frame([*Y, np.nan, np.nan], index)).std.iloc[3:])


def test_rows_without_even_times_are_counted_as_steps():
    model = walk(time_unit="row")
    ahead = smc.forecast(model, smc.kalman_filter(model, frame(Y, ["a", "b", "c"])), 2).states
    assert (ahead.std.x**2).to_dict() == pytest.approx({1: 1.6153846, 2: 2.6153846})


def test_a_sensor_with_no_distribution_is_left_out():
    model = custom(observe=sensor(log_likelihood=lambda y, x, step: -((x.x - y.y) ** 2)))
    ahead = smc.forecast(model, smc.particle_filter(model, Y, rng=0), 2, rng=0)
    assert ahead.observations is None and ahead.states.std.x.is_monotonic_increasing


@pytest.mark.parametrize("routine", [smc.kalman_filter, smc.particle_filter])
def test_refusals(routine):
    model, data = everything()
    with pytest.raises(smc.DataError, match=r"covariate 'u'.*future values"):
        smc.forecast(model, routine(model, data), [5, 6])
    estimate = routine(TIMED, frame(Y, [0, 1, 11]))
    for future, message in [(2, "not evenly spaced"), ([3], "backwards"), (0, "whole number"), ([], "no rows")]:
        with pytest.raises(ValueError, match=message):
            smc.forecast(TIMED, estimate, future)
    with pytest.raises(smc.ModelError, match="has the states"):
        smc.forecast(model, estimate, [12])


def test_the_filters_seed_may_be_used_again(engine):
    model, options = walk(R=100.0), {"engine": engine, "rng": 0}
    ahead = smc.forecast(model, smc.particle_filter(model, Y, n_particles=20_000, **options), 2, **options).states
    further = smc.forecast(model, ahead, 2, **options).states
    exact = smc.forecast(model, smc.kalman_filter(model, Y), 4).states
    np.testing.assert_allclose(pd.concat([ahead.std, further.std]), exact.std, rtol=4 / np.sqrt(2 * 20_000))


def test_future_times_must_be_like_the_past_ones():
    model, days = walk(Q=lambda step: step.dt, time_unit="1D"), pd.period_range("2024-01-01", periods=3, freq="D")
    for past in (days, days.to_timestamp(), days.to_timestamp().date):
        estimate = smc.kalman_filter(model, frame(Y, past))
        for future in ("2024-01-05", ["2024-01-05"], pd.Timestamp("2024-01-05"), pd.Period("2024-01-05")):
            assert (smc.forecast(model, estimate, future).states.std.x ** 2).tolist() == pytest.approx([2 + 8 / 13])
    zoned = smc.kalman_filter(model, frame(Y, days.to_timestamp().tz_localize("America/New_York")))
    for future, kind in [
        ("2024-01-05", "dates without a zone"),
        ([1, 2], "numbers"),
        (pd.Timedelta("1D"), "durations"),
    ]:
        with pytest.raises(smc.DataError, match=f"future times are {kind}.*dates with a zone"):
            smc.forecast(model, zoned, future)
    with pytest.raises(smc.DataError, match="some have none"):
        smc.kalman_filter(model, frame(Y[:2], [pd.Timestamp("2024", tz="UTC"), pd.Timestamp("2025")]))


def test_a_far_time_is_not_taken_for_one_step_in_silence():
    with pytest.warns(UserWarning, match="every gap counts as one step"):
        smc.forecast(walk(), smc.kalman_filter(walk(), Y), [100])
