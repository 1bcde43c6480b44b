"""The rules on time, covariates and missing cells, in every routine."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import smc
from tests.builders import custom, frame, sensor, transition, walk
from tests.test_cases import FILTERS

pytestmark = pytest.mark.parametrize("run", FILTERS)
DAYS = pd.to_datetime(["2021-03-27 12:00", "2021-03-28 12:00", "2021-03-31 12:00"])


def tally(increment, **attributes):
    """A model whose one state adds up something that it reads at each move."""
    options = {name: attributes.pop(name) for name in ("time_unit", "t0") if name in attributes}
    return custom(transition(lambda x, step: {"x": x.x + increment(step)}, **attributes), initial={"x": 0}, **options)


def path(run, model, times, **columns):
    return run(model, frame(np.nan, times, **columns)).mean.x.tolist()


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        (DAYS, {"time_unit": "1h"}, [0, 24, 96]),
        (DAYS.tz_localize("Europe/London"), {"time_unit": "h"}, [0, 23, 95]),
        (DAYS.to_period("D"), {"time_unit": "12h"}, [0, 2, 8]),
        (pd.Index(DAYS.date), {"time_unit": pd.Timedelta(days=1)}, [0, 1, 4]),
        (DAYS - DAYS[0], {"time_unit": "1D", "t0": "-1D"}, [1, 2, 5]),
        (DAYS, {"time_unit": "1D", "t0": "2021-03-27"}, [0.5, 1.5, 4.5]),
        (DAYS, {"time_unit": "PT30M"}, [0, 48, 192]),
        (DAYS, {"time_unit": "row"}, [0, 1, 2]),
        (["b", "a", "c"], {"time_unit": "row", "t0": 0}, [1, 2, 3]),
        (pd.Index([5, 6, 9], dtype="Int64"), {"t0": 5}, [0, 1, 4]),
        (pd.Index([5, 6, 9], dtype="uint8"), {"t0": -0.5}, [5.5, 6.5, 9.5]),
        (2**60 + np.array([0, 1, 4]), {}, [0, 1, 4]),
        ((2**60 + np.array([1, 2, 5])).astype(np.uint64), {"t0": np.uint64(2**60)}, [1, 2, 5]),
        (pd.to_datetime(["1700-01-01", "2000-01-01"]).as_unit("ns"), {"time_unit": "1D"}, [0, 109_572]),
    ],
)
def test_elapsed_time(run, times, options, expected):
    model = tally(lambda step: step.dt, **options)
    assert path(run, model, times) == expected
    assert run(model, frame(np.nan, times)).mean.index.equals(pd.Index(times))


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (frame(1.0, DAYS), {}, smc.ModelError, "time_unit"),
        (frame([1, 2, 3], when=DAYS), {}, smc.DataError, r"set_index\('when'\)"),
        (frame([1, 2, 3], when=DAYS.astype(str)), {"time_unit": "1h"}, smc.DataError, r"set_index\('when'\)"),
        (frame(1.0, DAYS.astype(str)), {}, smc.DataError, "to_datetime"),
        (frame(1.0, [0, np.nan, 2]), {}, smc.DataError, "position 1"),
        (frame(1.0, DAYS.insert(1, pd.NaT)), {"time_unit": "1h"}, smc.DataError, "position 1"),
        (frame(1.0, [0, 1]), {"t0": 0.5}, smc.DataError, "no later"),
        (frame(1.0, DAYS), {"t0": 0, "time_unit": "1h"}, smc.DataError, "t0=0"),
        (frame(1.0, DAYS), {"t0": "2021-01-01T00:00Z", "time_unit": "1h"}, smc.DataError, "zones"),
        (frame(1.0, pd.MultiIndex.from_tuples([(1, 1)])), {}, smc.DataError, "2 levels"),
        (frame([]), {}, smc.DataError, "no rows"),
        (frame([1, "n/a", 3]), {}, smc.DataError, "'n/a' in row 1"),
        (frame(DAYS), {}, smc.DataError, "not a finite number"),
        (pd.DataFrame({"Y ": [1]}), {}, smc.DataError, "Did you mean 'Y '"),
        (pd.DataFrame([[1, 2]], columns=["y", "y"]), {}, smc.DataError, "2 columns named"),
        ("nile.csv", {}, smc.DataError, "got a str"),
    ],
)
def test_refusals(run, data, options, error, message):
    with pytest.raises(error, match=message):
        run(tally(lambda step: step.dt, **options), data)


def test_a_model_that_never_reads_time_needs_no_unit(run):
    for times in (pd.date_range("2020", periods=8, freq="MS"), pd.bdate_range("2020", periods=8), np.arange(8) / 10):
        assert path(run, tally(lambda step: 1), times) == list(range(8))
    assert path(run, tally(lambda step: 1), range(3), when=DAYS) == [0, 1, 2]


@pytest.mark.parametrize("times", [DAYS, [0, 1, 4], 1e-9 * np.array([0, 1, 4])])
def test_ignoring_uneven_gaps_warns(run, times):
    with pytest.warns(UserWarning, match="never reads step.dt"):
        assert path(run, tally(lambda step: 1), times) == [0, 1, 2]


def test_sub_steps_see_their_own_length_and_end(run):
    assert path(run, tally(lambda step: step.t, max_dt=1.0), [10, 12, 13.5]) == [0, 1 + 2, 3 + 2.75 + 3.5]
    assert path(run, tally(lambda step: step.dt**2, max_dt=1.0), [10, 12, 13.5]) == [0, 2, 2 + 2 * 0.75**2]
    with pytest.raises(smc.ModelError, match="sub-steps"):
        path(run, tally(lambda step: 1, max_dt=1e-9), [0, 1])


def test_accumulators(run):
    model = tally(lambda step: step.dt, max_dt=0.5, accumulators=["x"], t0=0)
    assert path(run, model, [1, 3, 3, 7]) == [1, 2, 2, 4]


@pytest.mark.parametrize("dtype", [float, "Int64", "Float32", object, "category"])
def test_a_covariate_holds_over_the_gap_before_its_row(run, dtype):
    model = tally(lambda step: step["u"] * step.dt, max_dt=1.0)
    assert path(run, model, [0, 2, 2, 3], u=pd.Series([None, 5, None, 7], dtype=dtype).array) == [0, 10, 10, 17]
    with pytest.raises(smc.DataError, match="'u' is missing in row 3"):
        path(run, model, [0, 2, 3], u=pd.Series([1, 5, None], dtype=dtype).array)
    with pytest.raises(smc.DataError, match="Did you mean 'uu'"):
        path(run, model, [0, 2], uu=1)


def test_a_sensor_with_nothing_in_a_row_is_not_called(run):
    model = custom(observe=lambda x, step: {"y": smc.Normal(x.x, step["sd"])})
    result = run(model, frame([1, np.nan, np.nan, 3], sd=[1, np.nan, -1, 1]))
    assert result.log_likelihoods[1] == result.log_likelihoods[2] == 0


def test_columns_are_matched_by_name(run):
    model = custom(observe=sensor(lambda x, step: {"b": smc.Normal(-x.x, 2), "a": smc.Normal(x.x, 1)}, ["a", "b"]))
    shuffled = pd.DataFrame({"note": ["p", "q"], "b": [-1, 0.5], "a": [0.3, np.nan]})
    assert run(model, shuffled).mean.equals(run(model, [[0.3, -1], [np.nan, 0.5]]).mean)
    assert run(walk(), pd.Series([1, 2], [7, 8])).mean.equals(run(walk(), [frame([1, 2], [7, 8])]).mean)


def test_integers_of_any_type_keep_their_values(run):
    model, ticks = tally(lambda step: step.dt), 2**60 + np.array([0, 10])
    frames = [frame(np.nan, ticks.astype(np.uint64)), pd.DataFrame(index=ticks + 3)]
    assert run(model, frames).mean.x.tolist() == [0, 3, 10, 13]
    estimate = run(model, frame(np.nan, np.array([-100, 0, 100], np.int8)))
    assert smc.forecast(model, estimate, 2).states.mean.x.to_dict() == pytest.approx({200: 300, 300: 400})
    serials = np.array([1, 2**63 + 5, 1], np.uint64)
    assert path(run, tally(lambda step: 1.0 * (step["serial"] > 1)), [0, 1, 2], serial=serials) == [0, 1, 1]


def test_the_hour_that_the_clocks_repeat_is_two_times(run):
    hours = pd.date_range("2021-10-30 23:00", periods=3, freq="h", tz="UTC").to_pydatetime()
    data = frame(np.nan, pd.Index([hour.astimezone(ZoneInfo("Europe/Paris")) for hour in hours], dtype=object))
    model = tally(lambda step: step.dt, time_unit="1h")
    assert smc.KalmanFilter(model).update(data).mean.x == 2
    assert smc.forecast(model, run(model, data), 1).states.mean.x.tolist() == pytest.approx([3])
