"""Held and linear covariates, against values worked out by hand. The conformance suite mixes them with all else."""

import numpy as np
import pandas as pd
import pytest

import smc
from tests.builders import custom, frame, transition
from tests.test_cases import FILTERS

LIVE = [smc.KalmanFilter, smc.ParticleFilter]
TABLE = pd.DataFrame({"u": [0.0, 20.0]}, [0.0, 10.0])  # u = 2 t


def driven(rule, max_dt=None, **options):
    """x is the integral of u, without noise."""
    move = transition(lambda x, step: {"x": x.x + step["u"] * step.dt}, max_dt=max_dt)
    return custom(move, initial={"x": 0.0}, covariates=rule and {"u": rule}, **options)


def empty(*times):
    return frame(np.nan, np.array(times, float))


@pytest.mark.parametrize("run", FILTERS)
@pytest.mark.parametrize(("rule", "expected"), [(None, [0, 3, 13]), ("hold", [0, 1, 7]), ("linear", [0, 1.5, 9])])
def test_each_rule(run, rule, expected):
    data = empty(0, 1, 3).assign(u=[1, 3, 5])
    assert run(driven(rule, max_dt=0.5), data).mean.x.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("rule", "expected"), [("hold", [0, 1, 2, 7]), ("linear", [0, 1, 4, 9])])
def test_an_empty_cell_is_passed_over(rule, expected):
    data = empty(0, 1, 2, 3).assign(u=[1, np.nan, 5, 0])
    assert smc.kalman_filter(driven(rule), data).mean.x.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("run", FILTERS)
def test_a_table_adds_no_rows_and_splits_no_gaps(run):
    table = pd.DataFrame({"u": [0.0, 1, 3, 20], "unread": "text"}, [0.0, 0.5, 1.5, 10])
    result = run(driven("linear"), [table, empty(0, 1, 3)])
    assert result.mean.x.to_dict() == pytest.approx({0: 0, 1: 0, 3: 4})


@pytest.mark.parametrize(("rule", "expected"), [("hold", 0.0), ("linear", 6.0)])
def test_a_sensor_reads_at_its_own_time(rule, expected):
    model = custom(
        lambda x, step: {"x": x.x + 0 * step.dt},
        lambda x, step: {"y": smc.Normal(step["u"], 1)},
        covariates={"u": rule},
    )
    result = smc.kalman_filter(model, [frame(0.0, [3.0]), TABLE])
    assert result.log_likelihood == pytest.approx(smc.Normal(expected, 1).logpdf(0))


def test_a_held_label():
    move = transition(lambda x, step: {"x": x.x + {"slow": 1, "fast": 10}[step["gear"]] * step.dt})
    model = custom(move, initial={"x": 0.0}, covariates={"gear": "hold"})
    gears = pd.DataFrame({"gear": ["slow", "fast"]}, [0.0, 2.0])
    assert smc.particle_filter(model, [gears, empty(1, 3)], rng=0).mean.x.tolist() == pytest.approx([0, 1, 2, 12])


@pytest.mark.parametrize(
    ("rule", "data", "options", "message"),
    [
        ("linear", [empty(9, 11, 12), TABLE], {}, "row 12.*never extrapolated"),
        ("linear", [empty(-1, 1), TABLE], {}, "row 1.*never extrapolated"),
        ("hold", empty(1, 2).assign(u=1.0), {"t0": 0}, "from its own row on"),
        ("linear", empty(0, 1).assign(u=["1", "high"]), {}, "'high' in row 1"),
        ("hold", empty(0, 1).assign(v=1.0), {}, "no column 'u'"),
    ],
)
def test_a_value_is_never_made_up(rule, data, options, message):
    with pytest.raises(smc.DataError, match=message):
        smc.kalman_filter(driven(rule, **options), data)


@pytest.mark.parametrize(
    ("rules", "message"), [(["u"], "must map"), ({"u": "cubic"}, "'hold' or 'linear'"), ({"y": "hold"}, "is observed")]
)
def test_bad_rules(rules, message):
    with pytest.raises(smc.ModelError, match=message):
        custom(covariates=rules)


@pytest.mark.parametrize("kind", LIVE)
def test_commands_hold_live_and_across_a_checkpoint(kind, tmp_path):
    live = kind(driven("hold")).update({"u": 2}, time=0).update({"y": np.nan}, time=1)
    live.save(tmp_path / "state")
    for running in (live, kind.load(tmp_path / "state", driven("hold"))):
        assert running.update({"u": -1}, time=3).update({"y": np.nan}, time=4).mean.x == pytest.approx(5)
    with pytest.raises(smc.ModelError, match="covariates"):
        kind.load(tmp_path / "state", driven("linear"))


@pytest.mark.parametrize("kind", LIVE)
def test_a_table_comes_ahead_of_a_live_feed(kind, tmp_path):
    model = driven("linear", max_dt=1)
    live = kind(model).update(TABLE).update(empty(0, 2))
    live.save(tmp_path / "state")
    live = kind.load(tmp_path / "state", model).update(empty(4))
    assert (live.n_rows, live.mean.x) == (3, pytest.approx(0 + 2 + 4 + 6))
    with pytest.raises(smc.DataError, match="never extrapolated"):
        live.update(empty(12))
    assert live.update({"u": 20.0}, time=30).update(empty(12)).mean.x == pytest.approx(110 + 20)


def test_a_command_cannot_follow_a_reading_that_needed_it():
    model = custom(
        lambda x, step: {"x": x.x + step.dt}, lambda x, step: {"y": smc.Normal(step["u"], 1)}, covariates={"u": "hold"}
    )
    live = smc.KalmanFilter(model).update({"u": 1.0}, time=0).update({"y": 0.0}, time=1)
    with pytest.raises(smc.DataError, match="cannot look ahead"):
        live.update({"u": 2.0}, time=1)


@pytest.mark.parametrize(("rule", "expected"), [("hold", [2, 4]), ("linear", [2, 6])])
def test_a_forecast_goes_on_with_them(rule, expected):
    model = driven(rule)
    data = [empty(0, 1), TABLE] if rule == "linear" else empty(0, 1).assign(u=[0, 2])
    assert smc.forecast(model, smc.kalman_filter(model, data), 2).states.mean.x.tolist() == pytest.approx(expected)


def test_a_simulation_reads_a_table():
    states, readings = driven("linear").simulate([pd.DataFrame(index=[0.0, 1, 3]), TABLE], rng=0)
    assert states.x.tolist() == pytest.approx([0, 0, 4]) and list(readings) == ["y"]


def test_tracks_share_a_table():
    tracks = pd.concat([empty(1, 2).assign(id="a"), empty(2, 5).assign(id="b")])
    results = smc.kalman_filter(driven("linear"), [tracks, TABLE], by="id")
    assert [results[name].mean.x.iloc[-1] for name in "ab"] == pytest.approx([2, 12])


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["kalman", "bootstrap"])
def test_a_fit_reads_them(method):
    def build(gain):
        move = transition(lambda x, step: {"x": smc.Normal(x.x + gain * step["u"] * step.dt, 1e-6)})
        return custom(move, initial={"x": 0.0}, covariates={"u": "linear"})

    data, prior = [frame([0.0, 0, 6, 18], [0.0, 1, 2, 3]), TABLE], {"gain": smc.Normal(0, 100)}
    options = {} if method == "kalman" else {"n_particles": 10}
    posterior = (smc.kalman_mcmc if method == "kalman" else smc.pmmh)(build, prior, data, rng=0, **options)
    assert abs(posterior.draws.gain.mean() - 3) < 4 * posterior.summary().mcse.gain + 1e-5


def test_a_held_column_does_not_say_when_a_discrete_transition_moves():
    def model(**attributes):
        move = transition(lambda x, step: {"x": x.x + step["u"]}, **attributes)
        return custom(move, initial={"x": 0.0}, covariates={"u": "hold"})

    commands = pd.DataFrame({"u": [1, 2]}, [0.0, 2.0])
    assert smc.kalman_filter(model(), empty(0, 1, 2, 3).join(commands)).mean.x.tolist() == [0, 1, 2, 4]
    assert smc.kalman_filter(model(divisible=False), [commands, empty(1, 3)]).mean.x.tolist() == [0, 0, 1, 1]
    with pytest.raises(smc.ModelError, match=r"not clear whether row 1\.0 of frame 1 is one"):
        smc.kalman_filter(model(), [commands, empty(1, 3)])
    with pytest.raises(smc.ModelError, match="with NaN for no change"):
        smc.KalmanFilter(model()).update({"u": 1}).update({"y": 0.0})
