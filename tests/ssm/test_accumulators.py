"""Accumulators on several clocks: each is zeroed after the rows of the sensor that reads it."""

import numpy as np
import pandas as pd
import pytest

import smc
from tests.builders import custom, frame, sensor, transition
from tests.ssm.test_several_frames import BOTH, FIRST, SECOND, batch_filter, live_filter

HOURLY, TOTALS = frame(0.0, np.arange(9)), pd.DataFrame({"z": 1.0, "gain": [0, 1, 1]}, [0, 4, 8])


def counted(reader, unit=1.0, other=BOTH[0]):
    """The total grows with time, so its reader must see four units at each of its later rows."""
    count = transition(lambda x, step: {"x": x.x, "total": x.total + unit * step.dt}, accumulators=["total"])
    return custom(count, [other, sensor(reader, ["z"]) if callable(reader) else reader], {"x": 0.0, "total": 0.0})


def totals(*readers):
    gauges = [
        sensor(lambda x, step, c=c: {c: smc.Normal(x.total if c in readers else x.x, 1.0)}, [c]) for c in ("y", "z")
    ]
    count = transition(lambda x, step: {"x": x.x, "total": x.total + step.dt}, accumulators=["total"])
    return custom(count, gauges, {"x": 0.0, "total": 0.0})


def test_an_accumulator_runs_on_its_readers_clock(engine):
    data = [FIRST.assign(y=[1, np.nan, 3]), SECOND]
    assert smc.particle_filter(totals("y"), data, engine=engine).mean.total.tolist() == pytest.approx(
        [0, 1, 2, 2, 1, 2, 3]
    )
    assert smc.kalman_filter(totals("z"), data).mean.total.tolist() == [0, 1, 1, 1, 1, 1, 1]
    assert smc.forecast(
        totals("y"), smc.kalman_filter(totals("y"), [FIRST[:2], SECOND]), [6, 7]
    ).states.mean.total.tolist() == [4, 1]
    with pytest.raises(smc.ModelError, match="'total' is zeroed on one clock"):
        smc.kalman_filter(totals("y", "z"), data)


@pytest.mark.parametrize("run", [batch_filter, live_filter])
@pytest.mark.parametrize(
    ("reader", "unit"),
    [
        (lambda x, step: {"z": smc.Bernoulli(np.where(x.total > 1.5, 0.9, 0.1))}, 1),
        (lambda x, step: {"z": smc.Normal(step["gain"] * x.total, 1)}, 1),
        (smc.LinearGaussianObservation(lambda step: [0, step["gain"]], 1, columns=["z"]), 1),
        (lambda x, step: {"z": smc.Normal(x.total, 1e9)}, 1e9),
    ],
)
def test_a_reader_is_known_though_a_trial_shows_no_effect(reader, unit, run):
    assert run(counted(reader, unit), [HOURLY, TOTALS]).total == pytest.approx(4 * unit)


@pytest.mark.parametrize("run", [batch_filter, live_filter])
def test_a_matrix_with_zeros_for_an_accumulator_does_not_read_it(run):
    other, reader = (smc.LinearGaussianObservation(H, 1e18, columns=[c]) for H, c in (([1, 0], "y"), ([0, 1], "z")))
    assert run(counted(reader, 1e9, other), [HOURLY, TOTALS]).total == pytest.approx(4e9)


def test_a_reader_is_known_though_its_gain_starts_from_zero():
    def build(gain):
        return counted(lambda x, step: {"z": smc.Normal(gain * x.total, 1)})

    fit = smc.maximum_likelihood(build, {"gain": 0.0}, [HOURLY, TOTALS[1:]], rng=0)
    assert fit.parameters.gain == pytest.approx(0.25)


@pytest.mark.parametrize("run", [batch_filter, live_filter])
def test_a_reader_on_the_wrong_clock_is_refused(run):
    hidden = counted(lambda x, step: {"z": smc.Normal(x.total if step.t > 2 else x.x, 1)})
    late = smc.LinearGaussianObservation(lambda step: [0, step.t > 2], 1, columns=["z"])
    for model in (hidden, totals("y", "z"), counted(late, other=totals("y").observation[0])):
        with pytest.raises(smc.ModelError, match="'total' is zeroed on one clock"):
            run(model, [HOURLY, TOTALS])
    assert run(hidden, [HOURLY.assign(z=1.0)]).total == pytest.approx(1)


@pytest.mark.parametrize("routine", [smc.kalman_filter, smc.particle_filter])
def test_a_forecast_keeps_each_sensors_clock(routine):
    model = counted(lambda x, step: {"z": smc.Normal(100 * x.total + step.dt, 1e-3 + (step.t < 7))})
    estimate = routine(model, [HOURLY[:7], TOTALS[:2].assign(z=[0, 404])])

    def readings(future, start=estimate):
        return smc.forecast(model, start, future, rng=0).observations.mean.z.round().tolist()

    assert readings([8, 9]) == [404, 101]
    assert readings([frame(np.nan, [7, 8, 9]), pd.DataFrame({"z": np.nan}, [8, 12])]) == [303, 404, 404, 101, 404]
    assert readings([pd.DataFrame(index=[7, 9]), pd.DataFrame(index=[8])]) == [303, 101, 101]
    assert readings([10], smc.forecast(model, estimate, [8], rng=0).states) == [202]


@pytest.mark.parametrize("run", [batch_filter, live_filter])
def test_with_no_reader_it_is_zeroed_at_every_row(run):
    assert run(totals(), [HOURLY, TOTALS.set_axis([0, 4, 7.5])]).total == pytest.approx(0.5)
