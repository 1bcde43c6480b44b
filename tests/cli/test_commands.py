"""Each command, run as a user runs it."""

import importlib
import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import smc
from smc.cli import app
from smc.cli.catalogue import CATALOGUE
from smc.kernels import compiler
from tests.oracles import reference_file

ROOT = Path(__file__).parents[2]
COMMANDS = ["filter", "smooth", "forecast", "fit", "compare", "track", "simulate", "models", "compile", "demo"]
NILE, SET = "nile.csv --model local-level", "--set sigma=38 --set noise=123"
OWN = """
import smc
print("loading")
gauge = smc.LinearGaussianObservation(1, 1, columns=["volume"])

def build(sigma=30.0, noise=100.0):
    gauge = smc.LinearGaussianObservation(1, noise**2, columns=["volume"])
    return smc.StateSpaceModel({"level": smc.Normal(1000, 500)}, smc.LinearGaussianTransition(1, sigma**2), gauge)

def broken():
    return 1 / 0

def forgetful():
    build()

def wide():
    return smc.StateSpaceModel({"z": smc.Normal([0] * 200_000, 1)}, smc.LinearGaussianTransition(1, 1), gauge)

def fine():
    walk = smc.LinearGaussianTransition(1, lambda step: step.dt)
    walk.max_dt = 1e-9
    return smc.StateSpaceModel({"level": smc.Normal(0, 1)}, walk, gauge)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    smc.datasets.load("nile").to_csv("nile.csv")
    Path("own.py").write_text(OWN)


def run(line, status=0):
    done = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done


def table(line):
    return pd.read_csv(io.StringIO(run(line).stdout), index_col=0)


def own_model(**parameters):
    exec(OWN, names := {})
    return names["build"](**parameters)


def test_the_nile_gives_the_published_maximum():
    done = run(f"filter {NILE} --time year --columns volume --out states.csv")
    sigma, noise = map(float, re.findall(r"=(\S+) \(estimated\)", done.stderr))
    assert (sigma**2, noise**2) == pytest.approx((1469.18, 15098.5), rel=1e-3) and not done.stdout
    assert pd.read_csv("states.csv").log_likelihood.sum() == pytest.approx(-632.5456, abs=1e-4)


@pytest.mark.parametrize(("command", "routine"), [("filter", smc.kalman_filter), ("smooth", smc.kalman_smoother)])
def test_only_the_librarys_table_goes_to_standard_output(command, routine):
    done = run(f"{command} nile.csv --model own.py:build {SET}")
    expected = routine(own_model(sigma=38, noise=123), smc.datasets.load("nile")).to_frame()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(done.stdout), index_col=0), expected)
    assert "loading" in done.stderr and "sigma=38.0 (set), noise=123.0 (set)" in done.stderr


@pytest.mark.parametrize("model", ["local-level", "own.py"])
def test_the_reading_options(model):
    rows = "".join(f"0{day}/02/2020:{flow}\n" for day, flow in enumerate(["1.120", "ERR", "1.160", "1.210"], 1))
    Path("messy.csv").write_text("Jour:Débit\n" + rows, "cp1252")
    Path("clean.csv").write_text("jour,volume\n2020-02-01,1120\n2020-02-02,\n2020-02-03,1160\n2020-02-04,1210\n")
    options = "--time jour --columns debit --separator : --decimal , --missing ERR --day-first --encoding cp1252"
    messy = run(f"filter messy.csv --model {model} {SET} {options}")
    assert messy.stdout == run(f"filter clean.csv --model {model} {SET}").stdout


def test_a_forecast_holds_the_level_and_adds_the_variances():
    last, ahead = table(f"filter {NILE} {SET}").iloc[-1], table(f"forecast {NILE} {SET} --steps 3")
    assert ahead.index.tolist() == [1971, 1972, 1973]
    np.testing.assert_allclose(ahead.level_mean, last.level_mean)
    np.testing.assert_allclose(ahead.reading_volume_std**2, last.level_std**2 + 38**2 * np.arange(1, 4) + 123**2)
    Path("future.csv").write_text("year\n1971\n1973\n")
    pd.testing.assert_frame_equal(table(f"forecast {NILE} {SET} --future future.csv"), ahead.iloc[::2])


def test_fit_estimates_what_is_not_set():
    fit = table(f"fit {NILE} --set noise=122.876")
    assert fit.estimate.to_dict() == pytest.approx({"sigma": 1469.18**0.5}, rel=1e-3)
    assert list(fit) == ["estimate", "se", "lower", "upper"]


@pytest.mark.slow
def test_fit_by_mcmc_covers_the_maximum():
    posterior = table(f"fit {NILE} --method mcmc --seed 0")
    assert (abs(posterior["mean"] - [38.3, 122.9]) < posterior["std"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["laplace", "twisted"])
def test_the_methods_that_look_ahead_smooth_but_do_not_filter(method):
    own = f"nile.csv --model own.py {SET}"
    exact, found = (
        pd.read_csv(io.StringIO(run(f"smooth {own} --method {name} --seed 0").stdout)) for name in ("kalman", method)
    )
    assert np.all(np.abs(found.level_mean - exact.level_mean) < 4.5 * exact.level_std / 1000**0.5)
    assert "cannot filter" in run(f"filter {own} --method {method}", status=1).stderr
    assert method in run(f"compare {own} --method {method} --particles 200 --seed 0").stdout


def test_compare():
    done = run(f"compare nile.csv --model own.py:build --time year {SET} --particles 1000 --seed 0")
    assert "Filters: agree" in done.stderr
    assert pd.read_csv(io.StringIO(done.stdout)).n_particles.tolist() == [10, 100, 1000]


@pytest.mark.parametrize(
    "line", [f"filter {NILE} {SET} --method bootstrap --particles 500", f"simulate --model local-level {SET}"]
)
def test_the_printed_seed_repeats_a_run(line):
    first = run(line)
    seed = int(re.search(r"--seed (\d+)", first.stderr)[1])
    assert run(f"{line} --seed {seed}").stdout == first.stdout != run(f"{line} --seed {seed + 1}").stdout


@pytest.mark.parametrize("model", CATALOGUE)
def test_each_listed_model_follows_its_own_simulation(model):
    listed = re.search(rf"^{model}: .*\n((?: .*\n)+)", run("models").stdout, re.MULTILINE)[1]
    given = f"--model {model} --columns y --seed 0" + re.sub(r" +(\w+).*\n", r" --set \1=0.5", listed)
    run(f"simulate {given} --rows 40 --out made.csv")
    truth, states = pd.read_csv("made.csv", index_col=0).filter(like="true_"), table(f"filter made.csv {given}")
    for name in truth.columns.str.removeprefix("true_"):
        errors = (states[f"{name}_mean"] - truth[f"true_{name}"]) / states[f"{name}_std"]
        assert errors[3:].abs().max() < 4


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_each_kind_of_output_reads_back(suffix):
    run(f"filter {NILE} {SET} --out states.{suffix}")
    pd.testing.assert_frame_equal(smc.read_table(f"states.{suffix}"), table(f"filter {NILE} {SET}"))


def test_a_write_that_fails_leaves_the_old_file(monkeypatch):
    def half(self, path, **_):
        Path(path).write_text("year,lev")
        raise OSError("No space left")

    Path("states.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", half)
    assert "No space left" in run(f"filter {NILE} {SET} --out states.csv", 1).stderr
    assert [path.read_text() for path in Path().glob("*states*")] == ["old"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"filter {NILE} --out ./nile.csv", "would write over an input"),
        (f"filter {NILE} --out link.csv", "would write over an input"),
        (f"forecast {NILE} --future days.csv --out days.csv", "would write over an input"),
        ("fit nile.csv --model own.py --report own.py", "would write over an input"),
        (f"filter {NILE} --out nowhere/states.csv", "no folder"),
        (f"filter {NILE} --out states.pdf", "must end in .csv"),
        ("filter absent.csv --model local-level", "absent.csv: No such file"),
        ("filter days.csv --model local-level", "Line 2, column 'date'.*--day-first or --month-first"),
        ("filter cell.csv --model local-level", "Line 3, column 'y'.*--missing '2x'"),
        ("filter nile.csv --model local-levle", "Did you mean 'local-level'"),
        (f"filter {NILE} --columns volme", "Did you mean 'volume'"),
        (f"filter {NILE} --set sigm=1", "Did you mean 'sigma'"),
        (f"filter {NILE} --set sigma=1,5", "must be a number"),
        (f"filter {NILE} --set sigma=-1", "zero or more"),
        (f"filter {NILE} --lat volume", "go together"),
        (f"filter {NILE} --lat volume --lon volume", "named twice"),
        (f"fit {NILE} {SET}", "no parameter left"),
        ("fit nile.csv --model own.py --method mcmc", "must define a prior"),
        ("simulate --model local-level", "--set sigma=1"),
        ("simulate --model own.py --columns a,b", "must name as many"),
        ("filter nile.csv --model own.py:biuld", "Did you mean 'build'"),
        ("filter nile.csv --model own.py:broken", r"ZeroDivisionError.*\(own.py, line 11\)"),
        ("filter nile.csv --model own.py:forgetful", "must return a StateSpaceModel"),
        ("filter nile.csv --model own.py:wide", "over 100,000 states"),
        ("filter nile.csv --model own.py:fine --method bootstrap", "sub-steps.*raise max_dt"),
        (f"filter {NILE} --particles 2000000000", "--particles must be .* 1,000,000,000"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(line, message):
    Path("days.csv").write_text("date,y\n03/04/2020,1\n04/04/2020,2\n")
    Path("cell.csv").write_text("t,y\n1,1\n2,2x\n3,3\n")
    Path("link.csv").hardlink_to("nile.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = run(line, status=1)
    assert re.match(f"error: .*{message}", done.stderr.splitlines()[-1]) and not done.stdout
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("line", [f"forecast {NILE} --steps 1000000000", "simulate --model own.py --rows 1000000000"])
def test_a_count_past_its_limit(line):
    assert re.search("Invalid value for '--(steps|rows)'.*100000", run(line, status=2).stderr)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_is_whole_and_shows_an_example(command):
    words = run(f"{command} --help").stdout
    assert f"Example: smc {command}" in words and not re.search(r"\w\.\.\.$", words, re.MULTILINE)


def test_help_loads_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "smc", "--help"]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "Example" in done.stdout and not {"numba", "pandas", "matplotlib"} & set(done.stderr.split())


def test_degrees_in_and_out():
    fixes = pd.DataFrame({"lat": 50 + 1e-4 * np.arange(9), "lon": -1.0}, pd.date_range("2020", periods=9, freq="5s"))
    fixes.to_csv("fixes.csv")
    track = table("smooth fixes.csv --model constant-velocity --lat lat --lon lon --set sigma=1 --set noise=1")
    np.testing.assert_allclose(track[["lat", "lon"]], fixes, atol=1e-8)
    np.testing.assert_allclose(track.vy_mean, 11.12 / 5, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "options", "n_rows"), [("parus.csv", "", 27), ("GBP_vs_USD_9798.txt", "--columns GBP/USD", 751)]
)
def test_files_as_their_owners_saved_them(name, options, n_rows):
    shutil.copy(reference_file(f"raw/{name}"), name)
    assert table(f"filter {name} --model local-level {options}").level_mean.count() == n_rows


@pytest.mark.slow
def test_the_ferry():
    fixes = pd.read_csv(shutil.copy(reference_file("ferry_ais.csv"), "ferry.csv"))
    track = table("filter ferry.csv --model constant-velocity --time time --lat lat --lon lon --report track.html")
    np.testing.assert_allclose(track[["lat", "lon"]], fixes[["lat", "lon"]], atol=3e-4)
    speed = np.hypot(track.vx_mean, track.vy_mean).to_numpy() * 3600 / 1852
    assert np.median(abs(speed - fixes.sog_knots)[1:]) < 1  # the ship's own log, which the filter never saw
    assert "<img" in Path("track.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["smooth", "forecast", "fit", "compare"])
def test_reports(command):
    run(f"{command} nile.csv --model own.py:build --time year --seed 0 --report report.html")
    assert ("<table" if command == "fit" else "<img") in Path("report.html").read_text("utf-8")


@pytest.mark.slow
def test_the_demo():
    done = run("demo")
    assert "Filters: agree" in done.stderr and "Parameters: agree" in done.stderr
    assert "<img" in Path("smc-demo.html").read_text("utf-8")


def test_columns_named_as_axes_keep_their_names():
    Path("fixes.csv").write_text("t,x,y\n0,1,100\n1,1,100\n")
    table = pd.read_csv(io.StringIO(run(f"filter fixes.csv --model random-walk --columns y,x {SET}").stdout))
    assert [table.x_mean[1], table.y_mean[1]] == pytest.approx([1, 100])


def test_a_switch_can_be_set_to_false_and_a_count_is_asked_for():
    Path("own.py").write_text(f"{OWN}\ndef switched(n: int, loud=True):\n    return build(n, 1e4 if loud else 100)\n")
    line, plain = "filter nile.csv --model own.py:switched", "filter nile.csv --model own.py --set sigma=30"
    assert run(f"{line} --set n=30 --set loud=false").stdout == run(f"{plain} --set noise=100").stdout
    assert "true or false" in run(f"{line} --set n=30 --set loud=no", 1).stderr
    assert "--set n=1" in run(line, 1).stderr


@pytest.mark.slow
def test_a_parameter_that_the_prior_leaves_out_is_named():
    Path("own.py").write_text(f"{OWN}\nprior = {{'sigma': smc.HalfNormal(100)}}\n")
    assert "leaves out noise" in run("fit nile.csv --model own.py --method mcmc --seed 0").stderr


HEAVY = """
import smc
def build():
    return smc.StateSpaceModel(
        {"x": smc.Normal(1000, 5000)},
        smc.models.RandomWalk(150.0, axes="x"),
        smc.models.Position(3.0, columns=["volume"], df=4),
    )
"""


@pytest.mark.parametrize(("command", "routine"), [("filter", smc.auto_filter), ("smooth", smc.auto_smoother)])
def test_the_method_is_that_of_the_automatic_routines(command, routine):
    Path("heavy.py").write_text(HEAVY)
    exec(HEAVY, own := {})
    expected = routine(own["build"](), smc.datasets.load("nile"), tolerance=0.08, rng=3)
    done = run(f"{command} nile.csv --model heavy.py --seed 3 --tolerance 0.08")
    assert expected.choice.method == "rao_blackwell" and expected.choice.reason in done.stderr
    np.testing.assert_allclose(pd.read_csv(io.StringIO(done.stdout)).x_mean, expected.mean.x)
    by_count = run(f"{command} nile.csv --model heavy.py --particles 300").stderr
    assert "300 particles" in by_count and "Rao-Blackwellised smoother" not in by_count and "tolerance" not in by_count
    assert "Leave out" in run(f"{command} nile.csv --model heavy.py --particles 300 --tolerance 0.1", 1).stderr


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("filter --method imm", "Interacting multiple model"),
        ("forecast --method ensemble --particles 40", "40 members"),
        ("smooth --method rao_blackwell --particles 40", "Rao-Blackwellised smoother"),
    ],
)
def test_further_methods_can_be_named(line, name):
    assert name in run(f"{line} {NILE} {SET}").stderr


def test_compile_builds_the_kernels_of_each_module(monkeypatch):
    monkeypatch.setattr("smc.cli.compiling.pkgutil.walk_packages", lambda *_: [])
    importlib.import_module("smc.kernels.weights")
    monkeypatch.setattr(compiler, "KERNELS", {"smc.kernels.weights": compiler.KERNELS["smc.kernels.weights"]})
    assert "All 2 kernels are in the cache" in run("compile").stderr
