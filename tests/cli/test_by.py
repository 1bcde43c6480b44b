"""The option --by, in each command that reads data."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import smc
from smc.cli import app

LEVEL = "boats.csv --model local-level --columns y"
SET = "--set sigma=1 --set noise=2"


def level(sigma=1.0, noise=2.0):
    return smc.models.structural([smc.models.LocalLevel(sigma)], noise)


@pytest.fixture(autouse=True)
def boats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    y = rng.normal(size=(30, 2)).cumsum(axis=0) + rng.normal([0, 500], 2, (30, 2))
    data = pd.DataFrame({"boat": ["a", "b"] * 30, "y": y.ravel()}, pd.Index(range(60), name="time"))
    data.to_csv("boats.csv")
    return data


def run(line):
    done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout)), done.stderr


def test_without_it_the_column_is_named():
    assert "--by 'boat'" in run(f"smooth {LEVEL} {SET}")[1]


@pytest.mark.thorough
@pytest.mark.parametrize(("command", "routine"), [("filter", smc.kalman_filter), ("smooth", smc.kalman_smoother)])
def test_each_track_is_estimated_apart(command, routine, boats, tmp_path):
    table, said = run(f"{command} boats.csv --model local-level {SET} --by Boat --report page.html")
    assert "warning" not in said and table.Boat.tolist() == boats.boat.tolist()
    np.testing.assert_allclose(table.level_mean, routine(level(), boats, by="boat").mean.level)
    assert "2 tracks" in (tmp_path / "page.html").read_text("utf-8")


def test_particles_start_near_their_own_track(boats):
    table, said = run(f"filter {LEVEL} {SET} --by boat --method bootstrap --seed 0")
    assert "warning" not in said
    np.testing.assert_allclose(table.level_mean, smc.kalman_filter(level(), boats, by="boat").mean.level, atol=0.3)


@pytest.mark.thorough
def test_the_parameters_are_shared_and_a_stray_fix_does_not_stop_the_fit(boats):
    with open("boats.csv", "a") as file:
        file.write("60,c,7.0\n")
    table, said = run(f"fit {LEVEL} --by boat")
    expected = smc.maximum_likelihood(level, {"sigma": 1.0, "noise": 1.0}, boats, by="boat").arguments
    np.testing.assert_allclose(table.iloc[:, 1], np.abs(list(expected.values())), rtol=1e-3)
    assert "under 4 readings: 1 of them" in said


def test_each_track_is_forecast_from_its_own_end(boats):
    last = smc.kalman_filter(level(), boats, by="boat").mean.level.iloc[-2:].to_numpy()
    table, _ = run(f"forecast {LEVEL} {SET} --by boat --steps 2 --report page.html")
    assert table.time.tolist() == [60, 62, 61, 63] and np.allclose(table.level_mean, last.repeat(2))
    pd.DataFrame({"time": [70, 80], "boat": ["b", "b"]}).to_csv("future.csv", index=False)
    table, _ = run(f"forecast {LEVEL} {SET} --by boat --future future.csv")
    assert table.boat.tolist() == ["b", "b"] and np.allclose(table.level_mean, last[1])


def test_each_track_is_compared():
    table, said = run(f"compare {LEVEL} {SET} --by boat --particles 2000 --seed 0")
    assert set(table.boat) == {"a", "b"} and "Filters: b" in said


@pytest.mark.thorough
def test_each_scene_is_tracked_apart():
    scans = pd.DataFrame({"x": np.arange(10.0), "y": 5.0}, pd.Index(range(10), name="time"))
    pd.concat([scans.assign(site="north"), scans.assign(site="south", y=50.0)]).to_csv("scans.csv")
    rates = (
        "--set detection=0.9 --set survival=0.99 --set birth_rate=0.01 --set clutter_rate=0.01 --set initial_count=1"
    )
    table, _ = run(f"track scans.csv --by site --set sigma=0.1 --set noise=0.2 --set speed=1 {rates}")
    assert table.groupby("site").y.mean().round().to_dict() == {"north": 5, "south": 50}


def test_each_track_is_forecast_by_its_own_gaps_and_short_ones_are_reported():
    rows = {"time": [0, 1, 2, 4, 0, 100, 200, 7], "boat": [*"aaaabbbc"], "y": 1.0}
    pd.DataFrame(rows).to_csv("boats.csv", index=False)
    assert run(f"forecast {LEVEL} {SET} --by boat --steps 1")[0].time.tolist() == [5, 300]
    pd.DataFrame(rows)[4:].to_csv("boats.csv", index=False)
    assert len(run(f"filter {LEVEL} {SET} --by boat --report page.html")[0]) == 4


def test_a_future_file_with_no_times_goes_on_from_each_track(boats):
    boats.to_csv("boats.csv", index=False)
    pd.DataFrame({"boat": ["a", "b", "b"], "u": 1}).to_csv("future.csv", index=False)
    assert run(f"forecast {LEVEL} {SET} --by boat --future future.csv")[0].row.tolist() == [30, 30, 31]
