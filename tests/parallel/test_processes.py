"""Threads, forks, signals, clusters and the cache of compiled code."""

import json
import multiprocessing
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest

import smc
from smc.engine import threads
from smc.kernels import variates
from smc.parallel import workers
from tests.builders import custom, walk
from tests.test_package import ROOT, python

DATA = np.sin(np.arange(60.0))
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


def likelihood(n_threads):
    return smc.log_likelihood(walk(), DATA, n_particles=20_000, n_threads=n_threads, rng=0)


def test_teams_of_threads_within_callers_threads():
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(likelihood, [2, 3, 4] * 2)) == {likelihood(1)}
    assert not [thread for thread in threading.enumerate() if thread.name == "smc"]


def test_a_run_goes_on_if_no_helper_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert likelihood(4) == likelihood(1)


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_is_filtering():
    expected = likelihood(2)
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(smc.log_likelihood, walk(), DATA, n_particles=500_000, n_threads=2)
        time.sleep(0.05)
        with multiprocessing.get_context("fork").Pool(2) as forks:
            assert forks.map_async(likelihood, [2, 2]).get(60) == [expected] * 2
        busy.result()


def test_workers_keep_to_one_thread_unless_told(monkeypatch):
    monkeypatch.setattr(threads, "_n_cores", lambda: 8)
    tasks = [(n_threads, 1e9, 100, 1000) for n_threads in (None, 3)]
    assert [threads.team_size(*task) for task in tasks] == [8, 3]
    with joblib.parallel_config(backend="threading"), workers(2) as run:
        assert run(threads.team_size, tasks) == [1, 3]


def test_small_runs_take_one_thread():
    assert threads.team_size(16, 3000.0, 10_000, 4) == threads.team_size(16, 50_000.0, 1, 40) == 1


LONG_RUN = """
import signal, smc, threading
from tests.builders import transition, walk
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
move = transition(lambda x, step: {{"x": smc.Normal(x.x, step.dt**0.5)}}, max_dt={max_dt})
model = smc.StateSpaceModel(walk().initial, move, walk().observation)
smc.log_likelihood(model, [0.0, 0.0])
print(flush=True)
try:
    smc.log_likelihood(model, [0.0] * {n_rows}, n_particles={n}, n_threads=2)
except KeyboardInterrupt:
    print(threading.active_count())
"""


@pytest.mark.thorough
@posix
@pytest.mark.parametrize(("n_rows", "n", "max_dt"), [(100_000, 1_000_000, 1), (2, 5_000_000, 1e-4)])
@pytest.mark.slow_where("^100000")
def test_ctrl_c_stops_a_run_of_many_minutes(n_rows, n, max_dt):
    code = LONG_RUN.format(n_rows=n_rows, n=n, max_dt=max_dt)
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        try:
            child.stdout.readline()
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "1\n"  # the benchmarks measure how soon
        finally:
            child.kill()


@posix
@pytest.mark.slow
def test_a_dask_cluster_gives_the_serial_results_though_workers_are_killed(tmp_path):
    script = Path(__file__).with_name("cluster_script.py")
    found = json.loads(python(script, tmp_path, cwd=tmp_path, PYTHONPATH=str(ROOT)).stdout)
    assert found == {
        name: {"equal": True, "killed": True} for name in ("replicates", "tracks", "chains", "smc2", "if2")
    }
    assert len(list(tmp_path.glob("worker *"))) >= 2


@pytest.mark.slow
def test_two_processes_fill_the_cache_at_once_and_an_edit_retires_it(tmp_path):
    shutil.copytree(ROOT / "smc", tmp_path / "smc", ignore=shutil.ignore_patterns("__pycache__"))

    def run(_=None):
        code = "import smc.weights; print(smc.weights.normalize([0.0, -650.0]).weights[1] > 0)"
        done = python("-c", code, cwd=tmp_path, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        return done.stdout.strip(), "compiling" in done.stderr

    with ThreadPoolExecutor(2) as pool:
        assert [answer for answer, _ in pool.map(run, range(2))] == ["True", "True"]
    assert run() == ("True", False)
    inlined = tmp_path / "smc/kernels/elementary.py"  # not the file that Numba watches
    inlined.write_text(inlined.read_text("utf-8").replace("_MODERATE = 700.0", "_MODERATE = 600.0"), "utf-8")
    assert run() == ("False", True)


READ_ONLY = """
import errno, sys, tempfile, smc.weights
def refuse(dir):  # Permissions would not stop the superuser.
    if any(folder in dir for folder in sys.argv[1:]):
        raise OSError(errno.EROFS, "Read-only file system")
    return open(dir + "/probe", "w")
tempfile.TemporaryFile = refuse
print(smc.weights.normalize([0.0, 0.0]).weights[0])
"""


@pytest.mark.thorough
def test_a_filled_cache_serves_when_it_is_read_only(tmp_path):
    shutil.copytree(ROOT / "smc", tmp_path / "smc", ignore=shutil.ignore_patterns("__pycache__"))
    places = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "filled")}

    def compiles(*read_only, **variables):
        done = python("-c", READ_ONLY, *read_only, cwd=tmp_path, **places | variables)
        assert done.stdout == "0.5\n"
        return "compiling" in done.stderr

    assert compiles() and not compiles("/")
    # What was compiled for another processor is of no use, so the next folder that can be written to takes over.
    assert [compiles(places["NUMBA_CACHE_DIR"], NUMBA_CPU_NAME="generic") for _ in range(2)] == [True, False]


SAMPLERS_IN_TURN = """
import sys, smc
from smc.kernels.variates import SAMPLERS
from tests.oracles import on_tape
for name in sys.argv[1:]:
    SAMPLERS[name].compiled
if len(sys.argv) > 2:
    print(*(on_tape(law.sample, n=10_000).mean() for law in (smc.Gamma(3, rate=1), smc.VonMises(0, 3))))
"""


@pytest.mark.slow
def test_samplers_that_were_cached_by_different_processes_stay_apart(tmp_path):
    for names in (["gamma"], ["von_mises"], ["gamma", "von_mises"]):
        done = python("-c", SAMPLERS_IN_TURN, *names, cwd=ROOT, NUMBA_CACHE_DIR=str(tmp_path))
    assert [float(mean) for mean in done.stdout.split()] == pytest.approx([3, 0], abs=4 * (3 / 10_000) ** 0.5)


def test_no_two_routines_share_a_name():
    routines = [one.py_func for one in vars(variates).values() if hasattr(one, "py_func")]
    assert len({(one.__module__, one.__qualname__) for one in routines}) == len(routines) > 6


def test_another_threads_draw_from_a_global_generator_does_not_change_the_engine():
    other = threading.Thread(target=random.random)

    def move(x, step):
        if other.ident is None and not isinstance(x.x, np.ndarray):  # while it is traced
            other.start()
            other.join()
        return {"x": smc.Normal(x.x, 1)}

    assert smc.particle_filter(custom(move), DATA, rng=0).engine == "compiled" and other.ident is not None
