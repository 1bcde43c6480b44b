"""Any order of arrival within the window gives the batch run on the sorted rows."""

import datetime
import gc

import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smc
from smc import models
from tests.builders import custom, frame, transition, walk
from tests.live.methods import LOG, METHODS, assert_same_bits, feed, manoeuvres, reloaded, vessel, voyage
from tests.live.test_updates import rows_of
from tests.oracles import reference_frame
from tests.real_models import plaza

pytestmark = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
DATA, DELAY = voyage(12), 3.0
DELAYS = st.floats(0, DELAY)


@pytest.mark.thorough
@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    delays=st.lists(DELAYS, min_size=12, max_size=12),
    repeats=st.lists(st.tuples(st.integers(0, 11), DELAYS), max_size=5),
    saves=st.sets(st.integers(0, 14), max_size=2),
)
def test_any_order_with_repeats_and_restarts(method, tmp_path_factory, delays, repeats, saves):
    live = METHODS[method].live(vessel(), max_delay=DELAY)
    arrivals = sorted((DATA.index[row] + delay, row) for row, delay in [*enumerate(delays), *repeats])
    for place, (_, row) in enumerate(arrivals):
        live.update(DATA.iloc[row], id=row)
        live = reloaded(live, vessel(), tmp_path_factory.mktemp("live")) if place in saves else live
    assert_same_bits(live, METHODS[method].batch(vessel(), DATA))


def shuffled(rows, delay, seed=0):
    rng = np.random.default_rng(seed)
    return sorted(rows, key=lambda pair: pair[0] + delay * rng.random())


@pytest.mark.thorough
@pytest.mark.parametrize(
    "max_delay", [10, "10s", datetime.timedelta(seconds=10), np.timedelta64(10_000, "ms")], ids=repr
)
def test_modes_and_dates(max_delay, tmp_path):
    model, data = manoeuvres()
    live = smc.KalmanFilter(model, "imm", max_delay=max_delay)
    for time, row in shuffled(rows_of(data), pd.Timedelta("10s")):
        live.update(row, time=time)
    live = reloaded(live, model, tmp_path)
    assert_same_bits(live, smc.imm_filter(model, data))
    assert live.update({}, time=live.time - pd.Timedelta("10s")).n_rows == len(data) + 1
    with pytest.raises(smc.DataError, match="late, by more than max_delay"):
        live.update({}, time=live.time - pd.Timedelta("10001ms"))


def test_the_edge_of_the_window_is_not_left_to_rounding():
    live = smc.KalmanFilter(vessel(), max_delay=0.3).update({"x": 1.0}, time=0.4)
    assert 0.4 - 0.3 > 0.1 and live.update({"x": 1.0}, time=0.1).n_rows == 2


def test_a_delay_of_another_kind_than_the_times():
    with pytest.raises(smc.DataError, match="Make max_delay a number"):
        smc.KalmanFilter(vessel(), max_delay="5s").update({"x": 1.0}, time=0)
    with pytest.raises(smc.DataError, match="Make max_delay a duration"):
        smc.KalmanFilter(walk(), max_delay=5).update({"y": 1.0}, time="2024-01-01")
    live = smc.KalmanFilter(vessel(time_unit="1min"), max_delay="90s").update({"x": 1.0}, time=2)
    assert live.update({"x": 1.0}, time=0.5).n_rows == 2


def test_a_row_that_is_written_over_by_its_owner():
    live, row = smc.KalmanFilter(vessel(), max_delay=DELAY), {}
    for time, cells in shuffled(rows_of(DATA), DELAY):
        row.update(cells)
        live.update(row, time=time)
    assert_same_bits(live, smc.kalman_filter(vessel(), DATA))


def test_a_late_row_that_fails_leaves_the_window_as_it_was():
    live = smc.KalmanFilter(walk(Q=lambda step: 0 * step.dt, R=0.0), max_delay=5).update({"y": 1.0}, time=3)
    with pytest.raises(smc.ZeroLikelihoodError, match="row 3"):
        live.update({"y": 2.0}, time=1)
    assert live.update({"y": 1.0}, time=2).n_rows == 2 and live.mean.x == 1.0


def test_a_gap_that_is_filled_later_is_not_called_uneven():
    live = smc.KalmanFilter(walk(), max_delay=3)
    for time in (0, 1, 3, 2, 4, 7, 5, 6, 8, 9, 10, 11, 12):
        live.update({"y": 0.0}, time=time)
    with pytest.warns(UserWarning, match="unevenly spaced") as caught:
        for time in (15, 16, 18, 17, 19, 20, 21):
            live.update({"y": 0.0}, time=time)
    assert len(caught) == 1


@pytest.mark.parametrize("seed", range(3))
def test_controls_go_before_the_readings_of_their_time(seed):
    model = custom(transition(lambda x, step: {"x": smc.Normal(x.x + step["u"], 1.0)}, divisible=False))
    odometry, readings = pd.DataFrame({"u": np.arange(1.0, 9)}), frame(np.arange(8.0) ** 2 / 2)
    live = smc.KalmanFilter(model, max_delay=2)
    for time, row in shuffled(rows_of([odometry, readings]), 2, seed):
        live.update(row, time=time)
    assert_same_bits(live, smc.kalman_filter(model, [odometry, readings]))


def test_late_commands_and_late_knots(tmp_path):
    def move(x, step):
        return {"x": smc.Normal(x.x + step.dt * (step["u"] + step["wind"]), np.sqrt(step.dt))}

    model = custom(move, covariates={"u": "hold", "wind": "linear"})
    table, commands = (
        pd.DataFrame({"wind": [0.0, 3, -2, 1]}, [0, 3, 5, 9]),
        pd.DataFrame({"u": [1.0, -1, 2]}, [0, 2.5, 4.2]),
    )
    readings = frame([1.0, 2, 4, 3, 5, 7], [1, 2, 3, 4, 5, 6])
    live = smc.KalmanFilter(model, max_delay=3)
    for knot in (0, 3, 1, 2):
        live.update({"wind": table.wind.iloc[knot]}, time=table.index[knot])
    first, *rest = rows_of([commands, readings])
    for time, row in [first, *shuffled(rest, 3, seed=1)]:
        live = reloaded(live.update(row, time=time), model, tmp_path)
    assert_same_bits(live, smc.kalman_filter(model, [commands, readings, table]))


WINDY = custom(
    models.RandomWalk(1.0, axes="x"),
    lambda x, step: {"y": smc.Normal(x.x + step["w"], 1.0)},
    covariates={"w": "linear"},
)


def table_of(knots):
    return pd.DataFrame({"w": knots}, dtype=float).rename_axis("t")


@pytest.mark.parametrize("max_delay", [None, 2, 100])
def test_a_table_that_is_sent_again_or_filled_in_keeps_the_later_knots(max_delay):
    live = smc.KalmanFilter(WINDY, max_delay=max_delay).update(table_of({0: 0, 5: 0})).update(table_of({10: 100}))
    feed(live, frame([0.0, 0.0], [0, 3])).update(table_of({0: 0, 5: 0})).update(table_of({20: 0})).update(
        table_of({9: 7})
    )
    expected = smc.kalman_filter(
        WINDY, [frame([0.0, 0, 3, 100], [0, 3, 8, 10]), table_of({0: 0, 5: 0, 9: 7, 10: 100, 20: 0})]
    )
    assert_same_bits(feed(live, frame([3.0, 100], [8, 10])), expected)


def test_a_late_knot_is_put_under_the_rows_in_the_window_or_warned_of():
    def run(max_delay):
        live = smc.KalmanFilter(WINDY, max_delay=max_delay).update(table_of({0: 0, 10: 0}))
        return live.update({"y": 10.0}, time=2).update({"w": 15.0}, time=3)

    assert_same_bits(run(5), smc.kalman_filter(WINDY, [frame([10.0], [2]), table_of({0: 0, 3: 15, 10: 0})]))
    with pytest.warns(UserWarning, match="too late for rows that have already used 'w'"):
        run(None)
    live = smc.KalmanFilter(WINDY, max_delay=5).update({"w": 0.0}, time=0).update({}, time=0).update({}, time=4)
    assert live.update({"w": 10.0}, time=10).update({"y": 2.0}, time=2).mean.x == 0


def test_a_reading_that_was_rejected_for_a_stale_place_is_judged_again():
    model = vessel([models.Position(1.0, columns="x", at=["own"])], covariates={"own": "hold"})
    first, second = (
        smc.KalmanFilter(model, max_delay=delay, gate=0.999).update({"own": 0.0}, time=0) for delay in (5, None)
    )
    assert first.update({"x": -49.0}, time=1).n_rejected == 1 and first.update({"own": 50.0}, time=1).n_rejected == 0
    with pytest.raises(smc.DataError, match="'own' changes in row 1"):
        second.update({"x": -49.0}, time=1).update({"own": 50.0}, time=1)


def test_ids_of_frames_and_of_counted_rows():
    live = smc.KalmanFilter(vessel(), max_delay=10).update(DATA.iloc[:3], id="a").update(DATA.iloc[:2], id="a")
    assert_same_bits(live.update(DATA.iloc[1:4], id="a"), smc.kalman_filter(vessel(), DATA.iloc[:4]))
    with pytest.warns(UserWarning, match="not as a repeat"):
        smc.KalmanFilter(walk()).update({"y": 3.0}, id="a").update({"y": 3.0}, id="a")


def test_an_empty_list_of_returns_is_a_scan_that_saw_nothing():
    sonar = models.Clutter(models.Position(1.0, columns="x"), detection=0.9, rate=2, volume=50)
    assert smc.ParticleFilter(vessel([sonar])).update(pd.DataFrame([]), time=0).log_likelihood == pytest.approx(
        np.log(0.1) - 2
    )
    with pytest.warns(UserWarning, match="only predicts"):
        smc.ParticleFilter(vessel([sonar, LOG])).update(pd.DataFrame([]), time=0)


def test_late_scans(tmp_path):
    model = vessel([models.Clutter(models.Position(1.0, columns="x"), detection=0.9, rate=2, volume=50)])
    scans = pd.DataFrame({"x": [0.0, 7, 1, -9, 4, np.nan, 3.2]}, pd.Index([0, 0, 1, 1, 1, 2, 3], name="t"))
    live = METHODS["bootstrap"].live(model, max_delay=2)
    for time in (1, 0, 3, 2):
        live = reloaded(live.update(scans.loc[[time]]), model, tmp_path)
    assert_same_bits(live, METHODS["bootstrap"].batch(model, scans))


def test_a_component_that_keeps_state_is_rewound_too():
    class Counting(smc.Transition):
        divisible = True

        def __init__(self):
            self.calls = []

        def sample(self, x, step, rng):
            self.calls.append(step.dt)
            return {"x": x.x + 0.1 * len(self.calls) + rng.normal(size=len(x))}

    data, pair = frame([0.0, 1, 0, 2, 2, 3]), METHODS["numpy"]
    live = feed(pair.live(custom(Counting()), max_delay=3), data.iloc[[1, 0, 2, 5, 3, 4]])
    assert_same_bits(live, pair.batch(custom(Counting()), data))


def test_a_cell_that_a_checkpoint_cannot_hold(tmp_path):
    model = custom(lambda x, step: {"x": smc.Normal(x.x + step["push"].sum() * step.dt, 1.0)})
    live = smc.ParticleFilter(model, max_delay=3).update({"y": 0.0, "seen": datetime.date.today()}, time=0)
    assert reloaded(live, model, tmp_path).n_rows == 1
    with pytest.raises(ValueError, match="'push' holds a ndarray in row 1"):
        live.update({"y": 0.0, "push": np.ones(2)}, time=1).save(tmp_path / "state")


@pytest.mark.thorough
@pytest.mark.parametrize("n_rows", [3000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_a_long_feed_with_late_rows_takes_flat_memory(n_rows):
    rng, live, sizes = np.random.default_rng(0), smc.KalmanFilter(vessel(), "extended", max_delay=10), []
    order = np.argsort(np.arange(n_rows) + np.where(rng.random(n_rows) < 0.05, rng.uniform(1, 10, n_rows), 0))
    for place, time in enumerate(order.tolist(), 1):
        live.update({"x": time + np.sin(time)}, time=time, id=time)
        if place in (1000, n_rows):
            gc.collect()
            sizes.append((len(gc.get_objects()), psutil.Process().memory_info().rss))
    assert sizes[1][0] - sizes[0][0] < 200 and sizes[1][1] - sizes[0][1] < 2e6
    times = np.arange(n_rows)
    data = pd.DataFrame({"x": times + np.sin(times), "speed": np.nan})
    assert_same_bits(live, smc.extended_kalman_filter(vessel(), data))


@pytest.mark.thorough
def test_the_plaza_robot_as_a_feed_with_delays():
    model, frames = plaza()
    live = smc.KalmanFilter(model, "extended", max_delay=0.5)
    for time, row in shuffled(rows_of(frames), 0.5):
        live.update(row, time=time)
    assert_same_bits(live, smc.extended_kalman_filter(model, frames))
    last = reference_frame("plaza2_truth", index_col=0).iloc[-1]
    assert np.hypot(live.mean.x - last.x_m, live.mean.y - last.y_m) < 3.17  # a tenth of the odometry's error
