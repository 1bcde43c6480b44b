"""The data sets, the examples, the code in the manual, and installs away from the checkout."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smc

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]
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


def test_the_demo(tmp_path):
    printed = python(ROOT / "examples/demo.py", cwd=tmp_path).stdout
    raw, filtered = map(float, re.findall(r"([\d.]+) m from the truth", printed))
    assert filtered < raw and "Kalman" in printed
    assert (tmp_path / "output/demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_outbreak_example_follows_the_truth():
    estimate = runpy.run_path(ROOT / "examples/outbreak.py")["estimate"]
    errors = (estimate.mean - smc.datasets.load("outbreak_truth")).I / estimate.std.I
    assert estimate.engine == "compiled" and np.abs(errors).max() < 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["samplers", "graphical_models", "chains", "single_site_gibbs"])
def test_the_longer_examples(name, tmp_path):
    done = python(ROOT / f"examples/{name}.py", cwd=tmp_path)
    assert "Warning" not in done.stderr and (tmp_path / f"output/{name}.png").stat().st_size > 10_000
    assert all(float(errors) < 4.5 for errors in re.findall(r"at most ([\d.]+) standard errors", done.stdout))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_manual_runs(page, capsys):
    text, names = page.read_text("utf-8"), {"np": np, "pd": pd, "smc": smc, "__name__": __name__}
    for code, shown in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text, re.DOTALL):
        exec(code, names)
        assert capsys.readouterr().out.split() == shown.split()


def test_import_is_light():
    loaded = python("-c", "import sys, smc; print(*sys.modules)", cwd=ROOT).stdout.split()
    assert "smc" in loaded and not {"matplotlib", "scipy.stats"} & set(loaded)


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
    assert sorted(path.name.split("-")[0] for path in site.iterdir()) == ["smc", "smc_filter"]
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
