"""What is written is read back, and a save changes nothing but the contents."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

import smc

TIMES = {
    "durations": pd.to_timedelta(["10:30:00", "10:30:01.000000001", "40 days"]),
    "negative durations": pd.to_timedelta([-90_000, -1.5, 3], unit="s"),
    "whole days": pd.to_timedelta([-1, 0, 2], unit="D"),
    "nanosecond integers": pd.Index(1_700_000_000_000_000_000 + np.arange(3)),
    "later nanosecond integers": pd.Index(2_700_000_000_000_000_000 + np.arange(3)),
    "floats": pd.Index([0.1 + 0.2, 1 / 3, 1.7e9 + 1e-6]),
    "milliseconds": pd.date_range("2020-01-01", periods=3, freq="1ms"),
    "microseconds": pd.date_range("2020-01-01", periods=3, freq="250us"),
    "nanoseconds": pd.date_range("2020-01-01", periods=3, freq="1ns"),
    "a zone": pd.date_range("2020-10-25 01:30", periods=3, freq="h", tz="Europe/Paris"),
    "around 1900": pd.DatetimeIndex(["1899-12-30", "1899-12-31", "1900-02-28"]),
    "long ago": pd.DatetimeIndex(["1750-01-01", "1850-06-01 12:00", "1899-01-01"]),
    **{
        f"periods of {unit}": pd.period_range("2020-01-06", periods=3, freq=unit)
        for unit in ("h", "W", "M", "Q-MAR", "Y")
    },
}


@pytest.mark.thorough
@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
@pytest.mark.parametrize("name", TIMES)
def test_times_are_read_back(name, suffix, tmp_path):
    index, values = TIMES[name], [0.1 + 0.2, np.nan, -1e-300]
    path = smc.write_table(pd.DataFrame({"y": values}, index.rename("time")), tmp_path / f"out.{suffix}")
    found = smc.read_table(path)
    assert list(found.index) == list(index.start_time if isinstance(index, pd.PeriodIndex) else index)
    np.testing.assert_array_equal(found.y, values)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_levels_of_columns_are_joined(suffix, tmp_path):
    table = pd.DataFrame([[1.5, 2.5]] * 2, pd.Index([1, 2], name="t"), pd.MultiIndex.from_product([["x"], ["a", "b"]]))
    assert list(smc.read_table(smc.write_table(table, tmp_path / f"out.{suffix}"))) == ["x a", "x b"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_a_save_keeps_permissions_and_a_new_file_follows_the_umask(tmp_path):
    table = pd.DataFrame({"y": [1.0]})
    for mode in 0o600, 0o664, 0o444:
        (path := tmp_path / f"{mode}.csv").touch()
        path.chmod(mode)
        assert smc.write_table(table, path).stat().st_mode & 0o777 == mode
    before = os.umask(0o027)
    try:
        assert smc.write_table(table, tmp_path / "new.csv").stat().st_mode & 0o777 == 0o640
    finally:
        os.umask(before)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    "table",
    [np.zeros((1, 16_384)), np.zeros((1_048_576, 1)), {"note": ["x" * 40_000]}, {"note": ["a bell \x07"]}],
    ids=["wide", "long", "long text", "control"],
)
def test_what_a_sheet_cannot_hold_is_refused(table, tmp_path):
    with pytest.raises(ValueError, match="as CSV or Parquet"):
        smc.write_table(pd.DataFrame(table), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
