"""The data sets, the examples, the code in the manual, and installs away from the checkout."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import smc
from tests.oracles import reference_file

ROOT = Path(__file__).parents[1]
FILTER_THE_NILE = """
import smc
gauge = smc.LinearGaussianObservation(1, 15099, columns=["volume"])
model = smc.StateSpaceModel({"level": smc.Normal(0, 1e7**0.5)}, smc.LinearGaussianTransition(1, 1469.1), gauge)
print(smc.__file__, smc.log_likelihood(model, smc.datasets.load("nile"), n_particles=100_000, rng=0))
"""


def python(*arguments, cwd, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("name", smc.datasets.names())
def test_each_data_set_is_indexed_by_time_and_credited(name):
    data = smc.datasets.load(name)
    assert data.index.is_monotonic_increasing and data.index.dtype.kind in "iM"
    assert re.search(rf"`{name}`.*?\| {len(data):,} \|", (ROOT / "datasets/README.md").read_text("utf-8"))


def test_a_misspelt_data_set():
    with pytest.raises(ValueError, match="Did you mean 'nile'"):
        smc.datasets.load("Nil")


@pytest.mark.slow
def test_the_demo_example(tmp_path):
    printed = python(ROOT / "examples/demo.py", cwd=tmp_path).stdout
    raw, filtered = map(float, re.findall(r"([\d.]+) m from the truth", printed))
    assert filtered < raw and "filters: agree" in printed and "parameters: agree" in printed
    assert (tmp_path / "output/report.html").read_text("utf-8").count("<img") > 10


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Runs a script, with warnings as errors, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(name):
        variables = SimpleNamespace(**runpy.run_path(ROOT / f"examples/{name}.py"))
        assert (tmp_path / f"output/{name}.png").stat().st_size > 10_000
        return variables

    return run


def deviations(estimate, truth, states=("x", "y")):
    """The largest error at the truth's times, in the estimate's own standard deviations."""
    mean, std = (table.groupby(level=0).last()[list(states)] for table in (estimate.mean, estimate.std))
    return np.abs((mean - truth[list(states)]) / std).dropna().to_numpy().max()


def rms_distance(track, truth):
    return np.sqrt(((track.x - truth.x) ** 2 + (track.y - truth.y) ** 2).mean())


def test_the_vessel_example_is_short():
    code = (ROOT / "examples/vessel.py").read_text("utf-8").split('"""')[-1]
    assert sum(bool(line.strip()) for line in code.splitlines()) < 20


@pytest.mark.thorough
def test_the_vessel_example_beats_its_radars_noise(example):
    run, truth = example("vessel"), smc.datasets.load("vessel_truth")
    assert run.track.mean.index.equals(truth.index) and deviations(run.track, truth, truth.columns) < 4
    assert rms_distance(run.track.mean, truth) < 15  # the noise in range alone
    last, seconds = truth.iloc[-1], np.array([30, 60, 90])
    straight_on = pd.DataFrame({axis: last[axis] + last[f"v{axis}"] * seconds for axis in "xy"}, run.future.index)
    assert deviations(run.ahead, straight_on) < 4


def test_the_bearings_only_example_finds_the_range_after_the_turn(example):
    run = example("bearings_only")
    assert deviations(run.estimate, run.truth) < 4 and run.estimate.std.y[40] < run.estimate.std.y[15] / 5


def test_the_clutter_example_keeps_to_its_target(example):
    run = example("clutter")
    assert deviations(run.estimate, run.truth) < 4
    assert rms_distance(run.track, run.truth) < 5 * np.sqrt(2)  # the error of a true return


def test_the_example_of_many_targets_is_short_and_finds_them(example):
    code = (ROOT / "examples/many_targets.py").read_text("utf-8").split('"""')[-1]
    assert sum(bool(line.strip()) for line in code.splitlines()) < 15
    truth = smc.datasets.load("detections_truth")
    assert smc.metrics.clear_mot(truth, example("many_targets").result, distance=20).mota > 0.95


def test_the_robot_example_finds_itself(example):
    run = example("robot")
    assert run.estimate.engine == "compiled" and deviations(run.estimate, run.truth) < 4
    assert run.spread.iloc[-1] < run.spread.iloc[0] / 10


@pytest.mark.thorough
def test_the_kidnapped_robot_example_recovers(example):
    run = example("kidnapped")
    assert len(run.resets) == 1 and run.KIDNAPPED < run.resets[0] < run.KIDNAPPED + 5
    assert run.error[run.KIDNAPPED :].max() > 10 and run.error.iloc[-100:].max() < 0.5


@pytest.mark.thorough
def test_the_late_feed_example_is_short_and_follows_the_plaza_robot(monkeypatch):
    code = (ROOT / "examples/late_feed.py").read_text("utf-8").split('"""')[-1]
    assert sum(bool(line.strip()) for line in code.splitlines()) < 20
    monkeypatch.setattr(sys, "argv", ["late_feed.py", str(reference_file("plaza2_truth.csv").parent)])
    run = runpy.run_path(ROOT / "examples/late_feed.py")
    batch = smc.extended_kalman_filter(run["model"], [run["odometry"], run["ranges"]])
    assert run["live"].mean.equals(batch.mean.iloc[-1]) and run["n_late"] > 1000


def test_the_storm_example_forecasts_regions_that_hold_the_storm(example):
    run = example("storm")
    assert rms_distance(run.track.mean, run.past) < 5000 * np.sqrt(2)
    assert (run.miss < np.sqrt(-2 * np.log(0.1)) * run.ahead.std.x).all()


def test_the_outbreak_example_follows_and_forecasts_the_truth(example):
    run = example("outbreak")
    assert run.estimate.engine == "compiled" and deviations(run.estimate, run.truth, ["I"]) < 4
    assert deviations(run.ahead.states, run.truth, ["I"]) < 4


@pytest.mark.thorough
def test_the_likelihood_example_finds_the_published_maximum():
    run = SimpleNamespace(**runpy.run_path(ROOT / "examples/likelihood.py"))
    np.testing.assert_allclose(np.exp(2 * run.top.x), [1469.1, 15099], rtol=1e-3)
    grid = np.stack(np.meshgrid(np.arange(0.05, 8, 0.1), np.arange(4.01, 5.6, 0.02)), axis=-1).reshape(-1, 2)
    weights = special.softmax([run.likelihood(point) for point in grid])
    errors = run.draws.std(axis=0) * np.sqrt(run.sampler.get_autocorr_time(discard=300, tol=0) / len(run.draws))
    assert np.all(np.abs(run.draws.mean(axis=0) - weights @ np.exp(grid)) < 4 * errors)


@pytest.mark.slow
def test_the_live_feed_example_resumes_bit_for_bit(tmp_path):
    done = python(ROOT / "examples/live_feed.py", cwd=tmp_path)
    assert 60 <= int(re.search(r"Killed after (\d+) of 150", done.stdout)[1]) <= 100
    resumed, unbroken = re.search(r"resumed (\S+), unbroken (\S+)", done.stdout).groups()
    assert resumed == unbroken and "bit for bit: True" in done.stdout and "Warning" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pattern", "low", "high"),
    [
        ("samplers", r"from the ideal proposal: ([\d.]+)", 1.5 - 1e-9, 1.5 + 1e-9),
        ("graphical_models", r"at most ([\d.]+) standard errors", 0, 4.5),
        ("chains", r"at most ([\d.]+) standard errors", 0, 4.5),
        ("single_site_gibbs", r"Particle smoother: the mean is off by ([\d.]+)", 0, 0.25),
    ],
)
def test_the_longer_examples(name, pattern, low, high, tmp_path):
    done = python(ROOT / f"examples/{name}.py", cwd=tmp_path)
    assert "Warning" not in done.stderr and (tmp_path / f"output/{name}.png").stat().st_size > 10_000
    found = [float(number) for number in re.findall(pattern, done.stdout)]
    assert found and all(low <= number <= high for number in found)


@pytest.mark.slow
def test_the_cluster_example(tmp_path):
    assert "4 chains of 5,000 draws: converged" in python(ROOT / "examples/cluster.py", cwd=tmp_path).stdout


@pytest.mark.thorough
def test_import_is_light():
    """The package loads nothing until a name is used, and then nothing that only plots or foreign laws need."""
    script = "import sys, smc; print(*sys.modules); smc.particle_filter; print(*sys.modules)"
    at_first, after_use = (set(line.split()) for line in python("-c", script, cwd=ROOT).stdout.splitlines())
    assert "smc" in at_first and not {"numba", "pandas"} & at_first
    assert {"numba", "smc.plotting"} <= after_use and not {"matplotlib", "scipy.stats"} & after_use


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_that_cannot_be_written_to(source, tmp_path):
    site, pip = tmp_path / "site", ("-m", "pip", "-q")
    if source == "wheel":
        python(*pip, "wheel", "--no-deps", ROOT, cwd=tmp_path)
    python(
        *pip,
        "install",
        "--no-deps",
        "--target",
        site,
        next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"),
        cwd=tmp_path,
    )
    assert sorted(path.name.split("-")[0] for path in site.iterdir()) == ["bin", "smc", "smc_filter"]
    for folder in list(site.rglob("__pycache__")):  # a file in its place stops even the superuser
        shutil.rmtree(folder)
        folder.touch()
    for expect_notice in (True, False):
        done = python("-c", FILTER_THE_NILE, cwd=tmp_path, PYTHONPATH=str(site), XDG_CACHE_HOME=str(tmp_path / "cache"))
        location, log_likelihood = done.stdout.rsplit(maxsplit=1)
        assert Path(location).is_relative_to(site)
        assert float(log_likelihood) == pytest.approx(-641.5856, abs=0.2)  # five deviations
        assert ("compiling" in done.stderr) == expect_notice
    nowhere = python(
        "-c", FILTER_THE_NILE, cwd=tmp_path, PYTHONPATH=str(site), XDG_CACHE_HOME=str(site / "smc/py.typed")
    )
    assert nowhere.stdout == done.stdout and nowhere.stderr.count("NUMBA_CACHE_DIR") == 1
