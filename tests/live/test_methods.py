"""Every filter that does not look ahead has a live form, which gives the bits of its batch run."""

import functools

import numpy as np
import pandas as pd
import pytest

import smc
from smc import models
from smc.live.shortcut import Shortcut
from tests.builders import custom, frame, opaque, radar, sensor, transition, walk
from tests.live.methods import METHODS, assert_same_bits, feed, kalman, manoeuvres, particles, reloaded, vessel, voyage
from tests.live.test_updates import LINEAR, OTHERS, Y, rows_of
from tests.switching import JUMPY, switching

pytestmark = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")


def row_by_row(pair, model, data, folder):
    batch, live = pair.batch(model, data), pair.live(model)
    for place, (time, row) in enumerate(rows_of(data)):
        assert_same_bits(live.update(row, time=time), batch, place)
        live = reloaded(live, model, folder) if place % 9 == 2 else live
    assert_same_bits(live, batch)
    return live, batch


@pytest.mark.thorough
@pytest.mark.parametrize("name", [*LINEAR, "radar", "untraceable"])
@pytest.mark.parametrize("method", ["extended", "unscented", "imm"])
def test_gaussian_methods(method, name, tmp_path):
    live, batch = row_by_row(METHODS[method], *(LINEAR | OTHERS)[name], tmp_path)
    np.testing.assert_allclose(live.cov, batch.cov[-1], rtol=1e-14)


@pytest.mark.thorough
@pytest.mark.parametrize("linearization", ["extended", "unscented"])
@pytest.mark.parametrize(
    "problem", [manoeuvres, lambda: (switching(), frame(JUMPY)), lambda: (switching(opaque), frame(JUMPY))]
)
def test_modes(problem, linearization, tmp_path):
    live, batch = row_by_row(kalman(smc.imm_filter, "imm", linearization=linearization), *problem(), tmp_path)
    assert live.probabilities("mode").tolist() == batch.probabilities("mode").iloc[-1].tolist()
    np.testing.assert_allclose(live.quantile(0.2), batch.quantile(0.2).iloc[-1])


def heavy_tailed():
    return vessel([models.Position(1.0, columns="x", df=3)]), voyage()[["x"]]


def shared_covariance():
    def move(x, step):
        return {"a": smc.Normal(np.sin(x.a) + x.b, step.dt), "b": smc.Normal(0.9 * x.b, np.sqrt(step.dt))}

    model = custom(move, lambda x, step: {"y": smc.Normal(x.a**2 + x.b, 2.0)}, {("a", "b"): smc.Normal([0, 0], 1)})
    return model, frame([np.nan, *Y, *Y], [0, 1, 1.5, 2, 4, 4, 5, 6, 6.2, 7, 8])


@pytest.mark.thorough
@pytest.mark.parametrize(
    "problem", [heavy_tailed, shared_covariance, lambda: (switching(), frame(JUMPY)), lambda: LINEAR["everything"]]
)
@pytest.mark.parametrize("options", [{}, {"engine": "numpy"}, {"regularize": True}], ids=str)
def test_rao_blackwell(problem, options, tmp_path):
    live, batch = row_by_row(particles(method="rao_blackwell", **options), *problem(), tmp_path)
    assert live.linear_states == batch.linear_states and live.particles.equals(batch.particles)
    assert (np.abs(live.quantile(0.95) - batch.quantile(0.95).iloc[-1]) <= 1e-3 * live.std).all()


def test_linear_states_that_a_labelled_sensor_contradicts():
    beacons = models.BeaconRange({"dock": [-9.0]}, 1.0, axes="x")
    model, data = vessel([beacons]), pd.DataFrame({"range": [9.0, 10, 11], "beacon": "dock"})
    with pytest.raises(smc.ModelError, match=r"(?s)'x'.*Name fewer in linear_states"):
        feed(METHODS["rao_blackwell"].live(model), data)
    pair = particles(method="rao_blackwell", linear_states=["vx"])
    assert_same_bits(feed(pair.live(model), data), pair.batch(model, data))


def test_a_move_with_more_draws_than_states(tmp_path):
    def sample(x, step, rng):
        return {"x": opaque(x.x) + rng.normal(size=(len(x), 1 + int(step.t))).sum(axis=1)}

    row_by_row(METHODS["unscented"], custom(transition(sample=sample)), frame(Y), tmp_path)


def test_a_diffuse_start_is_filtered_exactly(tmp_path):
    row_by_row(METHODS["extended"], walk(start=smc.Diffuse()), frame(Y), tmp_path)
    with pytest.raises(smc.ModelError, match="no point to linearise"):
        smc.KalmanFilter(walk(start=smc.Diffuse()), method="imm")


@pytest.mark.parametrize("method", ["exact", "extended", "unscented"])
@pytest.mark.parametrize("dated", [False, True])
def test_the_shortcut_is_taken_and_changes_no_bit(method, dated, monkeypatch):
    taken, take = [], Shortcut.take
    monkeypatch.setattr(Shortcut, "take", lambda *arguments: taken.append(take(*arguments)) or taken[-1])
    data, model = voyage(120), vessel(time_unit="1min")
    if dated:
        data.index = pd.Timestamp("2024-01-01") + pd.to_timedelta(data.index, "min")
    frames = [data[["x"]].dropna().iloc[::2], data[["speed"]].iloc[1::3]]
    batch, live = METHODS[method].batch(model, frames), METHODS[method].live(model)
    for place, (time, row) in enumerate(rows_of(frames)):
        assert_same_bits(live.update(row, time=time), batch, place)
    assert_same_bits(live, batch)
    assert sum(progress is not None for progress in taken) > 20


def test_the_shortcut_misses_no_error_and_no_warning():
    model = radar()
    data = model.simulate(12, rng=0)[1]
    live = feed(smc.KalmanFilter(model, method="extended"), data[:10])
    for cell in (np.inf, "far", 10**400):
        with pytest.raises(smc.DataError, match="'range'"):
            live.update({"range": cell, "bearing": 0.5}, time=10)
    with pytest.warns(UserWarning, match="takes for radians"):
        live.copy().update({"range": 2300.0, "bearing": 27.0}, time=10)
    with pytest.warns(UserWarning, match="unevenly spaced"):
        live.copy().update({"range": 2300.0, "bearing": 0.45}, time=17)
    assert_same_bits(feed(live, data[10:]), smc.extended_kalman_filter(model, data))
    exact = feed(smc.KalmanFilter(walk(Q=0.0, R=0.0)), frame([1.0] * 5))
    with pytest.raises(smc.ZeroLikelihoodError, match="row 5"):
        exact.update({"y": 2.0}, time=5)
    assert exact.update({"y": 1.0}, time=5).mean.x == 1.0


@pytest.mark.thorough
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("future", [[30.0, 31.5], 3])
def test_a_forecast_is_that_of_the_batch_estimate(method, future):
    data = voyage(12).set_axis(np.arange(12) * 0.5) if future == 3 else voyage(12)
    live = feed(METHODS[method].live(vessel()), data)
    mine, theirs = (
        smc.forecast(vessel(), start, future, rng=0) for start in (live, METHODS[method].batch(vessel(), data))
    )
    for own, other in zip(mine, theirs, strict=True):
        pd.testing.assert_frame_equal(own.to_frame(), other.to_frame(), check_names=False, rtol=1e-12)
    assert live.n_rows == 12


@pytest.mark.thorough
def test_a_forecast_keeps_held_commands_and_dates():
    model = custom(
        lambda x, step: {"x": smc.Normal(x.x + step["u"] * step.dt, step.dt)}, time_unit="1D", covariates={"u": "hold"}
    )
    live = smc.KalmanFilter(model)
    with pytest.raises(smc.DataError, match="taken no row"):
        smc.forecast(model, live, 1)
    for day in pd.date_range("2024-01-01", periods=3):
        live.update({"u": 2.0}, time=day)
    ahead = smc.forecast(model, live, 2).states
    assert ahead.mean.x.to_dict() == {pd.Timestamp("2024-01-04"): 6.0, pd.Timestamp("2024-01-05"): 8.0}


@pytest.mark.parametrize("first_day", ["2021-03-15", "2021-03-20"])
def test_a_forecast_counts_days_in_the_zone_of_the_rows(first_day, tmp_path):
    model = walk(Q=lambda step: step.dt, time_unit="1D")
    data = frame(np.arange(12.0), pd.date_range(first_day, periods=12, tz="Europe/Paris"))
    live = reloaded(smc.KalmanFilter(model, max_delay=2).update(data), model, tmp_path)
    mine, theirs = (smc.forecast(model, start, 4).states.std for start in (live, smc.kalman_filter(model, data)))
    assert mine.index.tolist() == theirs.index.tolist() and mine.x.tolist() == pytest.approx(theirs.x.tolist())


@pytest.mark.thorough
@pytest.mark.parametrize("method", METHODS)
def test_quantiles(method):
    live = METHODS[method].live(vessel())
    assert live.quantile(0.5).x == pytest.approx(0, abs=4 * 1.25 * 2 / np.sqrt(300))
    batch = METHODS[method].batch(vessel(), voyage())
    np.testing.assert_allclose(feed(live, voyage()).quantile(0.05), batch.quantile(0.05).iloc[-1], rtol=1e-5)
    with pytest.raises(ValueError, match=r"0\.95, not 95"):
        live.quantile(95)
    with pytest.raises(ValueError, match="no probabilities for 'x'"):
        live.probabilities("x")


def test_a_particle_filters_mode_probabilities():
    live, batch = (
        run(switching())
        for run in (METHODS["bootstrap"].live, functools.partial(METHODS["bootstrap"].batch, data=JUMPY))
    )
    np.testing.assert_allclose(feed(live, frame(JUMPY)).probabilities("mode"), batch.probabilities("mode").iloc[-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ekf"}, "method='ekf' is not available"),
        ({"linearization": "unscented"}, "for method='imm'"),
        *(({"max_delay": delay}, "max_delay must be") for delay in (-1, np.nan, np.inf, "soon", "5", True, [1])),
        *(({"lag": lag}, "lag must be") for lag in (-1, 1.5, "3")),
        *(({"gate": gate}, "not a distance") for gate in (3, 0.01, 1, True, np.nan)),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        smc.KalmanFilter(walk(), **options)


def test_the_exact_filter_names_the_live_remedies():
    with pytest.raises(smc.ModelError, match="method='extended'"):
        smc.KalmanFilter(radar()).update({"range": 2000.0, "bearing": 0.5})
    with pytest.raises(smc.ModelError, match="can have no gate"):
        smc.ParticleFilter(custom(observe=sensor(log_likelihood=lambda y, x, step: 0 * x.x)), gate=0.99)
