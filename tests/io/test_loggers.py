"""Files as loggers and services write them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import smc
from tests.builders import walk

DAYS = pd.date_range("2024-01-08", periods=4, name="Date")


def written(tmp_path, text):
    (path := tmp_path / "data.txt").write_text(text)
    return path


def prices(tickers, order=(0, 1)):
    columns = pd.MultiIndex.from_product([["Close", "High"], tickers], names=["Price", "Ticker"])
    table = pd.DataFrame(np.arange(4 * len(columns)).reshape(4, -1) + 0.5, DAYS, columns)
    return table.reorder_levels(order, axis=1)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("named", [False, True])
def test_columns_on_two_levels_as_pandas_writes_them(tmp_path, suffix, order, named):
    path = tmp_path / f"prices.{suffix}"
    for tickers, name in (["ABC"], "High"), (["ABC", "XYZ"], "XYZ High" if order[0] else "High XYZ"):
        table = prices(tickers, order)
        table.to_csv(path) if suffix == "csv" else table.to_excel(path)
        found = smc.read_table(path, "Date", [name]) if named else smc.read_table(path)
        assert list(found.index) == list(DAYS)
        assert found[name].tolist() == table.iloc[:, -1].tolist()
    with pytest.raises(smc.DataError, match="no column 'High'"):
        smc.read_table(path, "Date", ["High"])


@pytest.mark.parametrize("columns", [None, ["Batt"]])
def test_lines_of_units_and_of_statistics(tmp_path, columns):
    head = '"TOA5","Station","CR1000"\n"TIMESTAMP","RECORD","Batt"\n"TS","RN","Volts"\n"","","Avg"\n'
    path = written(tmp_path, head + "".join(f'"2024-01-08 10:0{k}:00",{k},12.{k}\n' for k in range(4)))
    assert smc.read_table(path, None, columns).Batt.tolist() == [12.0, 12.1, 12.2, 12.3]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_frame_with_two_levels_of_columns(order):
    one = prices(["ABC"], order).rename(columns={"Close": "y"})
    expected = smc.kalman_filter(walk(), pd.DataFrame({"y": one.iloc[:, 0]}))
    assert smc.kalman_filter(walk(), one).log_likelihood == expected.log_likelihood


def test_a_column_with_several_under_it_is_refused():
    with pytest.raises(smc.DataError, match=r"'y' has \['ABC', 'XYZ'\] under it"):
        smc.kalman_filter(walk(), prices(["ABC", "XYZ"]).rename(columns={"Close": "y"}))


ROWS = "".join(f"{t / 10} \t 0.1 \t -0.4\n" for t in range(5))


def test_a_title_in_a_comment_is_not_the_header(tmp_path):
    path = written(tmp_path, "# Wheel encoder log\n# Time [s]    speed [m/s]    turn rate [rad/s]\n" + ROWS)
    assert smc.read_table(path, "Time [s]", ["turn rate [rad/s]"]).iloc[:, 0].tolist() == [-0.4] * 5
    with pytest.warns(UserWarning, match="Line 2 is a comment, and was taken for the header"):
        assert list(smc.read_table(path)) == ["Time [s]", "speed [m/s]", "turn rate [rad/s]"]


def test_a_lone_title_that_could_be_the_header_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="If it is a title"):
        smc.read_table(written(tmp_path, "# Wheel encoder log\n" + ROWS))


@pytest.mark.parametrize(
    ("times", "form", "gap"),
    [
        ([101558, 101559, 101600, 101601], "%H%M%S", "1s"),
        ([10158, 10159, 10200, 10201], "%H%M%S", "1s"),
        ([101558000, 101559000, 101600000, 101601000], "%H%M%S%f", "1s"),
        ([101559.0, 101559.5, 101600.0, 101600.5], "%H%M%S.%f", "0.5s"),
        ([10155900, 10155950, 10160000, 10160050], "%H%M%S%f", "0.5s"),
        ([1040, 1050, 1100, 1110], "%H%M", "10min"),
        ([105800, 105900, 110000, 110100], "%H%M%S", "1min"),
        ([240227, 240228, 240229, 240301], "%y%m%d", "1D"),
        ([2023364, 2023365, 2024001, 2024002], "%Y%j", "1D"),
    ],
)
def test_packed_times_are_warned_of_and_can_be_read(tmp_path, times, form, gap):
    path = written(tmp_path, "time,y\n" + "".join(f"{time},1\n" for time in times))
    with pytest.warns(UserWarning, match="packed into a number.*date_format="):
        assert smc.read_table(path).index.tolist() == times
    assert set(smc.read_table(path, date_format=form).index.diff()[1:]) == {pd.Timedelta(gap)}


@pytest.mark.parametrize(
    "times",
    [range(101500, 101700), range(1871, 1971), range(0, 50_000, 250), [1010, 1020, 1030, 1500], range(1000, 1050)],
)
def test_plain_numbers_are_not_taken_for_packed_times(tmp_path, times):
    path = written(tmp_path, "time,y\n" + "".join(f"{time},1\n" for time in times))
    assert smc.read_table(path).index.tolist() == list(times)


def test_formulas_without_stored_values(tmp_path):
    book = openpyxl.Workbook()
    for row in [["year", "raw", "volume"], [1900, 10, 1000], [1901, 11, "=B3*100"], [1902, 12, "=B4*100"]]:
        book.active.append(row)
    book.save(path := tmp_path / "flow.xlsx")
    for columns in ["volume"], None:
        with pytest.raises(smc.DataError, match=r"Line 3, column 'volume', holds a formula .*\(2 in all\)"):
            smc.read_table(path, "year", columns)
    assert smc.read_table(path, "year", ["raw"]).raw.tolist() == [10, 11, 12]


@pytest.mark.parametrize("name", ["MMSI", "boat"])
def test_a_column_that_names_tracks(tmp_path, name):
    path = written(tmp_path, f"time,{name},y\n" + "".join(f"{k},{7 + k % 2},{k % 2 * 50 + k}\n" for k in range(8)))
    with pytest.warns(UserWarning, match=f"pass by='{name}'"):
        smc.read_table(path, "time", ["y"])
    assert smc.read_table(path, "time", ["y"], by=name)[name].tolist() == [7, 8] * 4


def test_each_track_has_its_own_order_and_keeps_its_name(tmp_path):
    found = smc.read_table(written(tmp_path, "time,id,y\n1,007,1\n2,007,2\n2,7,4\n1,7,3\n"), by="id")
    assert found.reset_index().to_numpy().tolist() == [[1, "007", 1], [1, "7", 3], [2, "007", 2], [2, "7", 4]]


def test_a_frame_of_several_tracks_is_told_to_pass_by():
    data = pd.DataFrame({"y": 0.0, "boat": [*"aaabbb"]}, pd.Index([1, 2, 3] * 2, name="t"))
    with pytest.raises(smc.DataError, match="pass by='boat'"):
        smc.kalman_filter(walk(), data)
    with pytest.raises(smc.DataError, match="Sort the data"):
        smc.kalman_filter(walk(), data.set_axis(pd.Index([4, 5, 6, 1, 2, 3], name="t")))


@pytest.mark.parametrize(
    ("past", "future"),
    [
        ([f"2023-{month:02}-15" for month in range(1, 13)], ["2024-01-15", "2024-02-15"]),
        (["2023-07-15", "2023-08-15", "2023-09-15"], ["2023-10-15", "2023-11-15"]),
        (["2023-02-15", "2023-05-15", "2023-08-15", "2023-11-15"], ["2024-02-15", "2024-05-15"]),
        (["2023-01-16", "2023-02-15", "2023-03-16", "2023-04-16"], ["2023-05-16", "2023-06-16"]),
        (["2022-11-30", "2022-12-30", "2023-01-30", "2023-02-28"], ["2023-03-30", "2023-04-30"]),
        (["2023-02-01", "2023-03-01", "2023-03-29"], ["2023-04-26", "2023-05-24"]),
    ],
)
def test_monthly_dates_are_forecast_by_a_count(past, future):
    estimate = smc.kalman_filter(walk(), pd.DataFrame({"y": 0.0}, pd.to_datetime(past)))
    assert list(smc.forecast(walk(), estimate, 2).states.mean.index) == list(pd.to_datetime(future))


def test_no_track_is_taken_for_a_note_or_a_missing_value(tmp_path):
    path = written(tmp_path, "id,y\nA,1\n" + "".join(f"{k},2\n" for k in range(9)) + "NA,3\n")
    assert smc.read_table(path, None, ["y"], by="id").id.tolist() == ["A", *"012345678", "NA"]
