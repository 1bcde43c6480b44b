"""`smc track`, from a file of detections."""

import io
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smc
from tests.cli.test_commands import run

SET = "--set sigma=0.4 --set noise=5 --set speed=5"
OWN = """
import smc

def build(noise=5.0):
    start = {("x", "y"): smc.Uniform([0, 0], 1000), ("vx", "vy"): smc.Normal([0, 0], 5)}
    return smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.4), smc.models.Position(noise))
"""
DETECTIONS, TRUTH = smc.datasets.load("detections"), smc.datasets.load("detections_truth")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    DETECTIONS.to_csv("seen.csv")
    Path("own.py").write_text(OWN)


def table(done):
    return pd.read_csv(io.StringIO(done.stdout), index_col=0)


@pytest.mark.thorough
def test_a_file_and_its_times_are_enough():
    done = run("track seen.csv --time scan --smooth --report tracks.html")
    found = {name: float(value) for name, value in re.findall(r"(\w+)=([\d.]+) \(estimated\)", done.stderr)}
    for name, true in {"sigma": 0.4, "noise": 5, "speed": 5, "detection": 0.9, "clutter_rate": 10}.items():
        assert found[name] == pytest.approx(true, rel=0.3)
    assert smc.metrics.clear_mot(TRUTH, table(done), distance=20).mota > 0.95
    page = Path("tracks.html").read_text("utf-8")
    assert page.count("<img") == 2 and "clutter_rate" in page


def test_a_ready_made_model_is_the_users_own():
    rest = "--time scan --region x=0:1000 --region y=0:1000 --set detection=0.9 --no-coasting"
    ready, own = (run(f"track seen.csv {model} {rest}") for model in (SET, "--model own.py"))
    np.testing.assert_allclose(table(ready), table(own), atol=1e-8)
    assert "detection=0.9 (set)" in ready.stderr


def test_latitudes_and_longitudes_at_dates():
    plane = smc.models.LocalPlane(50.0, -1.0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(DETECTIONS.index, "s")
    plane.to_degrees(DETECTIONS)[["lat", "lon"]].set_axis(times.rename("time")).to_csv("degrees.csv")
    tracks = table(run(f"track degrees.csv --lat lat --lon lon {SET} --smooth"))
    found = plane.to_metres(tracks[["track", "lat", "lon"]]).set_axis(pd.to_datetime(tracks.index).second)
    assert smc.metrics.clear_mot(TRUTH, found, distance=20).mota > 0.95


@pytest.mark.thorough
@pytest.mark.parametrize("model", ["random-walk", "constant-acceleration", "correlated-random-walk"])
def test_each_motion(model):
    tracks = table(run(f"track seen.csv --time scan --model {model} --smooth"))
    assert smc.metrics.clear_mot(TRUTH, tracks, distance=20).mota > 0.9


def test_a_row_of_empty_cells_is_a_scan_that_saw_nothing():
    pd.concat([DETECTIONS.loc[:9], pd.DataFrame(np.nan, [10], DETECTIONS.columns), DETECTIONS.loc[11:20]]).rename_axis(
        "scan"
    ).to_csv("gap.csv")
    existence = table(run(f"track gap.csv --time scan {SET} --set detection=0.9")).existence
    assert existence.loc[10].max() < 0.95 < existence.loc[9].max()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--columns x,y", "--time"),
        ("--time scan --model local-level", "one series"),
        (f"--time scan {SET} --region x=1000", "COLUMN=LOW:HIGH"),
        (f"--time scan {SET} --region z=0:1", "not an observed column"),
        (f"--time scan {SET} --set detection=2", "probability"),
        ("--time scan --set clutter=2", "clutter_rate"),
    ],
)
def test_bad_options(options, words):
    assert words in run(f"track seen.csv {options}", 1).stderr


def test_the_default_region_of_a_radar_is_one_turn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "radar.py").write_text(
        "import smc\n"
        "build = smc.StateSpaceModel({('x', 'y'): smc.Uniform([-900, -900], 900)}, smc.models.RandomWalk(1),"
        " smc.models.RangeBearing(5, 1, compass=True, degrees=True))"
    )
    pd.DataFrame({"time": np.arange(12) // 2, "range": [500, 800] * 6, "bearing": [0.5, 359.5] * 6}).to_csv("scans.csv")
    done = run("track scans.csv --model radar.py --smooth")
    assert "bearing=0:360" in done.stderr and "2 tracks" in done.stderr
