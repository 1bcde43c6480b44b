"""A run that would not fit in memory is refused, and a change in another library's private parts is survived."""

import subprocess
import sys

import numba
import numpy as np
import pytest
from scipy import special

import smc
from smc import memory
from smc.engine import rows
from smc.kernels import compiler, linking
from smc.tracing.graph import UntraceableError
from tests.builders import custom, frame, walk

DATA = frame([1.0, 2.0])
TOO_LARGE = {
    "a live filter": lambda: smc.ParticleFilter(walk(), n_particles=10**8),
    "a live filter's lag": lambda: smc.ParticleFilter(walk(), n_particles=10**5, lag=1000),
    "a simulation": lambda: walk().simulate(10**8),
    "a forecast": lambda: smc.forecast(walk(), smc.kalman_filter(walk(), DATA), 10**8),
    "many runs": lambda: smc.replicate(walk(), DATA, n_runs=10**8),
    "large runs": lambda: smc.replicate(walk(), DATA, n_runs=1000, n_particles=10**5),
    "summaries": lambda: smc.particle_filter(walk(), np.zeros(10**5), quantiles=np.linspace(0.01, 0.99, 999)),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_run_too_large_for_memory_is_refused(name, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 10**9)
    with pytest.raises(ValueError, match=r"would take .* GB, and 1.0 GB are free"):
        TOO_LARGE[name]()


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("0::/", "", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/docker/abc", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_a_containers_limit_is_respected(line, folder, names, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    (group := tmp_path / folder).mkdir(exist_ok=True)
    for name, text in (names[0], "5000\n"), (names[1], "3000\n"), ("memory.stat", f"anon 1\n{names[2]} 500\n"):
        (group / name).write_text(text)
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    assert memory.free_memory() == 2500


@pytest.mark.skipif(sys.platform != "linux", reason="No other system enforces it")
def test_ulimit_is_respected():
    code = (
        "import resource as r; r.setrlimit(r.RLIMIT_AS, (10**8,) * 2); from smc.memory import *; print(free_memory())"
    )
    assert 0 < int(subprocess.check_output([sys.executable, "-c", code])) < 10**8


def test_kernels_compile_when_numbas_code_generator_has_changed(monkeypatch):
    monkeypatch.setattr(linking._KernelLibrary, "_pass_builder", None)
    monkeypatch.setattr(linking, "_shortcuts_work", linking._shortcuts_work.__wrapped__)
    assert not linking._shortcuts_work()
    assert numba.njit(lambda x: x + 1, pipeline_class=linking.kernel_compiler)(1) == 2


def test_a_failure_under_a_newer_numba_names_it(monkeypatch):
    monkeypatch.setattr(numba, "__version__", "1.4.0")
    monkeypatch.setattr(compiler, "KERNELS", {})
    kernel = compiler.Kernel(lambda: None, lambda cache: numba.njit("void()", no_such_option=True))
    with pytest.raises(ImportError, match=r'Numba 1.4.0.*pip install "numba<'):
        kernel()


def test_a_likelihood_runs_when_numpys_loops_cannot_be_found(monkeypatch):
    def hidden(ufunc):
        raise UntraceableError("hidden")

    monkeypatch.setattr(rows, "find_loop", hidden)
    likelihood = smc.Likelihood(lambda a: walk(Q=np.exp(a)), {"a": 0.0}, DATA)
    assert likelihood([1.0]) == pytest.approx(smc.kalman_filter(walk(Q=np.e), DATA).log_likelihood)


def test_a_scipy_function_of_an_integer_gives_scipys_value():
    model = custom(lambda x, step: {"x": special.eval_laguerre(-1, x.x) + special.eval_laguerre(2, 0 * x.x)})
    assert smc.particle_filter(model, frame([np.nan] * 2), rng=0).mean.x[1] == pytest.approx(1)
