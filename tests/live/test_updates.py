"""A live filter gives the batch run's bits, and a failed update changes nothing."""

import gc
import math
import sys
import tracemalloc

import numpy as np
import pandas as pd
import psutil
import pytest

import smc
from smc import models
from tests.builders import custom, everything, frame, opaque, radar, sensor, transition, walk
from tests.ssm.test_accumulators import totals
from tests.ssm.test_several_frames import BOTH, FIRST, MOVES, SECOND

Y = [1.0, 2.0, np.nan, 3.0, 0.5]
DATES = pd.to_datetime(
    ["2024-03-30 23:00", "2024-03-31 03:00:07", "2024-03-31 03:00:07", "2024-04-02", "2024-04-09"], format="ISO8601"
)
MATRICES = smc.StateSpaceModel(
    {("p", "v"): smc.Normal([0, 0], 1)},
    smc.LinearGaussianTransition(
        lambda s: [[1, s.dt], [0, 1]], lambda s: [[s.dt**3 / 3, s.dt**2 / 2], [s.dt**2 / 2, s.dt]]
    ),
    smc.LinearGaussianObservation([1, 0], lambda step: {"good": 1.0, "poor": 9.0}[step["grade"]], columns=["y"]),
    time_unit="7D",
    t0=pd.Timestamp("2024-03-30", tz="UTC"),
)
LINEAR = {
    "everything": everything(),
    "dates and labels": (
        MATRICES,
        frame(Y, DATES.tz_localize("Europe/London"), grade=["good", "poor", None, "good", "poor"]),
    ),
    "rows": (custom(lambda x, step: {"x": smc.Normal(x.x + np.sin(step.t), 1)}, time_unit="row"), frame(Y, DATES)),
    "plain Python": (custom(lambda x, step: {"x": smc.Normal(x.x, math.sqrt(step.dt))}), frame(Y, [0, 1, 3, 4, 6.5])),
    "sub-steps": (
        custom(transition(lambda x, s: {"x": smc.Normal(x.x, 1)}, max_dt=0.1)),
        frame(Y, 1.7e9 + 0.1 * np.arange(5)),
    ),
    "a whole start": (custom(initial={"x": 0}), frame(Y, [0, 1, 1, 2, 2])),
    "odometry": (custom(MOVES["odometry"], BOTH), [FIRST, SECOND]),
    "accumulators": (totals("y"), [FIRST, SECOND]),
}
OTHERS = {
    "radar": (radar(), radar().simulate(20, rng=0)[1]),
    "epidemic": (
        models.sir(0.6, 0.2, 0.5, population=1000, infected=10, t0=0),
        pd.DataFrame({"cases": [3, 5, 2]}, [1, 2, 2.6]),
    ),
    "untraceable": (
        custom(lambda x, s: {"x": smc.Normal(opaque(x.x), 1)}, lambda x, s: {"y": smc.StudentT(3, x.x, 1)}),
        frame(Y),
    ),
}


def rows_of(data):
    frames = data if isinstance(data, list) else [data]
    return sorted(
        ((t, row) for one in frames for t, row in zip(one.index, one.to_dict("records"), strict=True)),
        key=lambda pair: pair[0],
    )


def assert_same_bits(live, batch, data, tmp_path, model):
    for place, (time, row) in enumerate(rows_of(data)):
        live.update(row, time=time)
        np.testing.assert_array_equal([live.mean, live.std], [batch.mean.iloc[place], batch.std.iloc[place]])
        if place % 3 == 0:
            live.save(tmp_path / "state")
            live = type(live).load(tmp_path / "state", model)
    assert live.log_likelihood == batch.log_likelihood and live.time == time
    return live


@pytest.mark.thorough
@pytest.mark.parametrize("name", LINEAR | OTHERS)
@pytest.mark.parametrize(("method", "engine"), [("bootstrap", "auto"), ("bootstrap", "numpy"), ("auxiliary", "auto")])
def test_particles_row_by_row_and_resumed(name, method, engine, tmp_path):
    (model, data), options = (LINEAR | OTHERS)[name], {"method": method, "engine": engine, "n_particles": 700, "rng": 5}
    batch = smc.particle_filter(model, data, **options)
    live = assert_same_bits(smc.ParticleFilter(model, **options), batch, data, tmp_path, model)
    assert live.particles.equals(batch.particles) and np.array_equal(live.weights, batch.weights)
    assert (live.engine, live.ess) == (batch.engine, batch.ess.iloc[-1])


@pytest.mark.parametrize("name", [*LINEAR, "diffuse"])
def test_kalman_row_by_row_and_resumed(name, tmp_path):
    model, data = LINEAR.get(name) or (models.structural([models.LocalLinearTrend(1, 0.1)], 1.0), frame(Y))
    batch = smc.kalman_filter(model, data)
    np.testing.assert_array_equal(
        assert_same_bits(smc.KalmanFilter(model), batch, data, tmp_path, model).cov, batch.cov[-1]
    )


@pytest.fixture(params=["compiled", "numpy", "kalman"])
def make(request):
    if request.param == "kalman":
        return smc.KalmanFilter
    return lambda model: smc.ParticleFilter(model, engine=request.param, rng=0)


def state_of(live):
    return live.log_likelihood, live.mean.tolist(), live.std.tolist(), live.n_rows, live.time


def test_a_mapping_a_series_and_a_frame_are_one(make):
    model, data = everything()
    by_series, by_frame = make(model), make(model).update(data)
    for _, row in data.iterrows():
        by_series.update(row)
    assert state_of(by_series) == state_of(by_frame)
    assert state_of(make(walk()).update({"y": 1}).update({"y": pd.NA})) == state_of(
        make(walk()).update(frame([1, None]).rename_axis("t"))
    )


@pytest.mark.parametrize("n_before", [0, 2])
def test_a_failed_update_changes_nothing(n_before, make):
    model = custom(lambda x, step: {"x": smc.Normal(x.x, step["sd"] * step.dt)}, t0=0)
    good = frame([1.0, 2.0, 3.0], pd.Index([1, 2, 3], name="t"), sd=1.0)
    live = make(model)
    for _, row in good[:n_before].iterrows():
        live.update(row)
    before = state_of(live)
    for row, time, message in [
        ({"y": np.inf, "sd": 1}, 3, "inf in row 3"),
        ({"y": "high", "sd": 1}, 3, "'high'"),
        ({"y": 1.0, "sd": -1.0}, 3, "scale of Normal"),
        ({"y": 1.0, "sd": np.nan}, 3, "'sd' is missing"),
        ({"y": 1.0}, 3, "'sd'"),
        ({"Y": 1.0}, 3, "Did you mean 'y'"),
        ({"y": 1.0, "sd": 1}, -1, "late|no later"),
        ({"y": 1.0, "sd": 1}, "2024-01-01", "a date|a time like"),
        ({"y": 1.0, "sd": 1}, np.nan, "time is nan"),
        (frame([1.0, np.inf], [3, 4], sd=1.0), None, "inf in row 4"),
        (1.0, 3, "A row is a mapping"),
    ]:
        with pytest.raises(ValueError, match=message):
            live.update(row, time=time)
        assert state_of(live) == before
    assert state_of(live.update(good[n_before:])) == state_of(make(model).update(good))


def test_an_impossible_row_leaves_the_filter_as_it_was(engine):
    model = custom(observe=lambda x, step: {"y": smc.Uniform(x.x - 1, x.x + 1)})
    live = smc.ParticleFilter(model, engine=engine, rng=0).update({"y": 0}, time=0)
    with pytest.raises(smc.ZeroLikelihoodError, match="row 1"):
        live.update({"y": 100}, time=1)
    assert live.update({"y": 0.5}, time=1).log_likelihood == smc.log_likelihood(model, [0, 0.5], engine=engine, rng=0)


def test_a_replayed_row_is_ignored_also_after_a_restart(make, tmp_path):
    live = make(walk()).update({"y": 1}, time=0, id="a").update({"y": 2}, time=1, id="b").update({"y": 3}, time=1, id=7)
    live.save(tmp_path / "state")
    live, before = type(live).load(tmp_path / "state", walk()), state_of(live)
    assert state_of(live.update({"y": 2}, time=1, id="b").update({"y": 3}, time=1, id=7)) == before
    with pytest.raises(smc.DataError, match="late"):
        live.update({"y": 1}, time=0, id="a")
    assert live.update({"y": 2}, time=1, id="a").update({"y": 2}, time=2, id="b").n_rows == 5


def test_it_keeps_the_model_as_it_was(make):
    model = walk()
    live = make(model)
    model.transition.Q = 100.0
    assert state_of(live.update({"y": 1}).update({"y": 2})) == state_of(make(walk()).update({"y": 1}).update({"y": 2}))


def test_a_scan_cannot_come_in_two_parts():
    model = custom(observe=sensor(log_likelihood=lambda y, x, step: 0 * x.x, grouped=True))
    with pytest.raises(smc.DataError, match="in one frame"):
        smc.ParticleFilter(model).update({"y": 1}, time=0).update({"y": 2}, time=0)


def test_warnings_come_once():
    live = smc.ParticleFilter(walk(), rng=0)
    with pytest.warns(UserWarning) as caught:
        for time in range(20):
            live.update({"y": 50 * (time % 2)}, time=time**2)
    assert [warning.category for warning in caught] == [smc.DegeneracyWarning, UserWarning]


@pytest.mark.thorough
@pytest.mark.parametrize("n_rows", [1000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", [smc.ParticleFilter, smc.KalmanFilter])
def test_a_long_feed_takes_flat_memory_and_a_checkpoint_of_one_size(kind, n_rows, tmp_path):
    live, sizes, peaks = (
        kind(walk(Q=lambda step: step.dt), **({"rng": 0} if kind is smc.ParticleFilter else {})),
        [],
        [],
    )
    times = np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, n_rows)).tolist()
    live.update({"y": 0.0}, time=-1.0).update({"y": 0.0}, time=0.0)
    traced = n_rows < 100_000  # tracing is exact, but ten times slower; in a long feed, 4 bytes a row would show anyway
    if traced:
        tracemalloc.start()
    for place, time in enumerate(times, 1):
        live.update({"y": math.sin(time / 9)}, time=time, id=place)
        if place in (200, n_rows):
            sys._clear_type_cache()  # it keeps thousands of the method names that NumPy makes afresh
            gc.collect()  # which also empties Python's lists of spare objects
            peaks.append(tracemalloc.get_traced_memory()[0] if traced else psutil.Process().memory_info().rss)
            live.save(tmp_path / "state")
            sizes.append((tmp_path / "state").stat().st_size)
    tracemalloc.stop()
    assert sizes[0] == sizes[1] and peaks[1] - peaks[0] < (20_000 if traced else 4 * n_rows)


def test_a_date_in_the_row_is_not_passed_over_for_a_count(make):
    table, timed = frame(Y, when=DATES), walk(Q=lambda step: step.dt, time_unit="1h")
    for rows in (table.to_dict("records"), [row for _, row in table.iterrows()], [table[1:2], table[2:3]]):
        with pytest.raises(smc.DataError, match=r"time=row\['when'\]"):
            make(timed).update(rows[0]).update(rows[1])
        assert make(walk()).update(rows[0]).update(rows[1]).n_rows == 2
        assert make(timed).update(rows[0], time=0).update(rows[1], time=5).time == 5


def test_times_as_text(make):
    live, days = make(walk()), pd.date_range("2024-01-01", periods=20)
    for day in days:
        live.update({"y": 1.0}, time=day.isoformat())
    assert state_of(live) == state_of(make(walk()).update(frame(1.0, days)))
    with pytest.raises(smc.DataError, match="'03/02/2024' is not a date like"):
        live.update({"y": 1.0}, time="03/02/2024")


def test_an_empty_poll_is_no_row(make):
    live = make(walk()).update({"y": 1.0}, time=0.0)
    assert state_of(live) == state_of(live.update(frame([])))


def test_the_times_of_a_failed_frame_are_forgotten(make):
    live, good = make(walk()), frame(1.0, pd.Index(range(10), name="t"))
    with pytest.raises(smc.DataError, match="inf"):
        live.update(good.assign(y=[1.0] * 5 + [np.inf] * 5))
    assert state_of(live.update(good)) == state_of(make(walk()).update(good))


@pytest.mark.parametrize(
    ("row", "message"), [({"range": 1, "beraing": 1}, "'beraing'.*'bearing'"), ({"range": 1, "y ": 1}, "'y '.*'y'")]
)
def test_a_misspelt_column_is_not_taken_for_an_absent_one(row, message, make):
    model = custom(
        observe=[BOTH[0], models.Position(1.0, columns=["range", "bearing"], axes=["x", "z"])],
        initial={"x": 0.0, "z": 0.0},
        move=models.RandomWalk(1, axes=["x", "z"]),
    )
    with pytest.raises(smc.DataError, match=message):
        make(model).update(row)
    assert make(model).update({"y": 1, "range_sd": 2, "name": "ferry"}).update({"range": 1}).n_rows == 2


@pytest.mark.parametrize(
    ("move", "rows", "message"),
    [
        (MOVES["odometry"], [(0, {"u": 1}), (1, {"z": 1}), (1, {"u": 1})], r"row with \['u'\] before them"),
        (MOVES["odometry"], [(time, {"y": 1, "push": 1}) for time in range(110)], "has not moved yet"),
        (lambda x, step: {"x": x.x + step["u"]}, [(time, {"y": 1}) for time in range(3)], "has not moved yet"),
        (None, [(0, {"y": 1}), (1, {"z": 1}), (2, {"z": 1})], r"whole step for a row without \['y'\]"),
    ],
)
def test_moves_that_differ_from_those_of_merged_frames_are_warned_of(move, rows, message):
    live = smc.KalmanFilter(custom(move, BOTH))
    with pytest.warns(UserWarning, match=message) as caught:
        for time, row in rows:
            live.update(row, time=time)
    assert len(caught) == 1
