"""Checkpoints are whole or absent, say what is wrong with them, and open in every later release."""

import json
import logging
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import smc
from smc.io import checkpoints
from tests.builders import custom, walk
from tests.live.fixtures import FOLDER, ROWS, WINDOWED, begun, model, windowed

KINDS = [smc.ParticleFilter, smc.KalmanFilter]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", range(1, checkpoints.FORMAT + 1))
def test_every_format_opens_and_goes_on(kind, version):
    live = kind.load(FOLDER / f"{kind.__name__}_{version}.npz", model(kind))
    assert (live.n_rows, live.time) == (3, ROWS.index[2])
    live.update(ROWS[2:3], id="third").update(ROWS[3:])
    exact = smc.kalman_filter(model(kind), ROWS.assign(speed=np.nan))
    tolerance = 1e-9 if kind is smc.KalmanFilter else 4 / np.sqrt(50)  # four errors, at a quarter of the particles
    assert np.all(np.abs(live.mean - exact.mean.iloc[-1]) < tolerance * exact.std.iloc[-1])
    assert live.n_rows == 4 and live.log_likelihood == pytest.approx(exact.log_likelihood, abs=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_damage_is_named_or_harmless(kind, tmp_path):
    path, live = tmp_path / "state", begun(kind)
    live.save(path)
    whole, expected = path.read_bytes(), live.update(ROWS[3:]).log_likelihood
    for size in (0, 3, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged, cut short"):
            kind.load(path, model(kind))
    for place in [*range(0, len(whole), 211), *range(len(whole) - 300, len(whole), 7)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        try:
            assert kind.load(path, model(kind)).update(ROWS[3:]).log_likelihood == expected
        except ValueError as error:
            assert "damaged" in str(error)


@pytest.mark.parametrize("name", WINDOWED)
@pytest.mark.parametrize("version", range(2, checkpoints.FORMAT + 1))
def test_a_stored_window_opens_and_goes_on(name, version):
    stored, fresh = WINDOWED[name][0].load(FOLDER / f"{name}_{version}.npz", model(smc.ParticleFilter)), windowed(name)
    for live in stored, fresh:
        live.update(ROWS[2:3], id="third").update({"x": 1.5}, time=ROWS.index[1]).update(ROWS[3:])
    assert (stored.n_rows, stored.n_rejected) == (7, 1)
    assert [stored.log_likelihood, *stored.mean] == pytest.approx([fresh.log_likelihood, *fresh.mean], rel=1e-9)


def spoilt_headers(item):
    """Each copy of a header in which one item is missing, or is of another type, or is far out of range."""
    yield from (wrong for wrong in (None, "text", -(2**70), [[]]) if wrong != item)
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        if key in ("model", "arrays"):
            continue
        shorter = item.copy()
        del shorter[key]
        yield shorter
        for wrong in spoilt_headers(item[key]):
            changed = item.copy()
            changed[key] = wrong
            yield changed


def spoilt_arrays(array):
    yield from (
        array[None],
        array.astype(str),
        np.tile(array, 50),
        array.astype(np.int64 if array.dtype == float else float),
    )
    for value in (np.nan, 1e9, -1.0) if array.size else ():
        yield np.full_like(array, value) if array.dtype == float or value == value else array[:0]


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow_where("header-(imm|extended|.*_2)")
@pytest.mark.parametrize(
    "name", ["KalmanFilter_1", "KalmanFilter_2", "ParticleFilter_1", "ParticleFilter_2", *WINDOWED]
)
@pytest.mark.parametrize("part", ["arrays", "header"])
def test_a_file_that_was_tampered_with_is_refused_or_runs(part, name, tmp_path):
    """Kernels check no bounds, so a file that got through would crash the interpreter or raise some other error."""
    kind = WINDOWED[name][0] if name in WINDOWED else getattr(smc, name[:-2])
    own_model = model(smc.ParticleFilter if name in WINDOWED else kind)
    arrays = dict(np.load(FOLDER / f"{name}{'_2' * (name in WINDOWED)}.npz"))
    header = json.loads(arrays["header"].tobytes())
    if part == "header":
        changes = [{"header": np.frombuffer(json.dumps(wrong).encode(), np.uint8)} for wrong in spoilt_headers(header)]
    else:
        changes = [{key: wrong} for key, array in arrays.items() if key != "header" for wrong in spoilt_arrays(array)]
    n_refused = 0
    for change in changes:
        np.savez(tmp_path / "state.npz", **arrays | change)
        try:
            kind.load(tmp_path / "state.npz", own_model).update(ROWS[3:])
        except ValueError as error:
            assert type(error) is not ValueError or re.search(
                "damaged|holds a|must be|not available|gate is", str(error)
            )
            n_refused += 1
    assert n_refused > len(changes) / 2


@pytest.mark.parametrize(
    ("key", "wrong"),
    [
        ("ancestors", lambda a: a + 200),
        ("carry", lambda a: a + 2),
        ("lineage", lambda a: a * 2),
        ("particles", lambda a: a[:1]),
    ],
)
def test_what_a_kernel_would_index_by_is_checked(key, wrong, tmp_path):
    arrays = dict(np.load(FOLDER / "ParticleFilter_2.npz"))
    np.savez(tmp_path / "state.npz", **arrays | {key: wrong(arrays[key])})
    with pytest.raises(ValueError, match=r"state\.npz is damaged"):
        smc.ParticleFilter.load(tmp_path / "state.npz", model(smc.ParticleFilter))


class Triangle(stats.rv_continuous):
    def _cdf(self, x):
        return (x / self.b) ** 2


SCIPY = {
    "values": lambda k: stats.rv_discrete(values=([-1, 1], [0.1 * k, 1 - 0.1 * k])),
    "frozen values": lambda k: stats.rv_discrete(values=([-1, 1, 2 + k], [0.5, 0.5 - 1e-6, 1e-6]))(),
    "histogram": lambda k: stats.rv_histogram(([1, k, 1], [0, 1, 2, 3]), density=False),
    "subclass": lambda k: Triangle(a=0, b=k)(),
    "multinomial": lambda k: stats.multinomial(5, [0.1 * k, 1 - 0.1 * k]),
    "dirichlet": lambda k: stats.dirichlet([1, k]),
    "wishart": lambda k: stats.wishart(3, k * np.eye(2)),
    "matrix": lambda k: stats.matrix_normal(np.zeros((2, 2)), colcov=k),
    "sphere": lambda k: stats.vonmises_fisher([0, 1], k),
    "urn": lambda k: stats.multivariate_hypergeom([3, k], 2),
    "kernels": lambda k: stats.gaussian_kde([0, 1, 2], weights=[1, k, 1]),
    "variable": lambda k: stats.Normal(mu=0, sigma=k),
    "transformed": lambda k: stats.exp(stats.Uniform(a=0, b=1)) + k,
}


@pytest.mark.parametrize("name", SCIPY)
def test_the_parameters_of_any_scipy_distribution_are_noticed(name, tmp_path):
    def build(k):
        built = walk()
        built.transition.noise = SCIPY[name](k)
        return built

    smc.KalmanFilter(build(1)).save(tmp_path / "state")
    used = build(1)
    noise = used.transition.noise
    (getattr(noise, "rvs", None) or getattr(noise, "sample", None) or noise.resample)()
    assert smc.KalmanFilter.load(tmp_path / "state", used).n_rows == 0
    with pytest.raises(smc.ModelError, match=r"transition\.noise"):
        smc.KalmanFilter.load(tmp_path / "state", build(2))


def test_format_1_is_not_asked_for_what_it_never_held():
    given = {"jump": "'rv_sample'", "jump.<contents>['pk']": "[0.5, 0.5]"}
    assert checkpoints.difference({"jump": "'rv_sample'"}, given, 1) is None
    assert "absent" in checkpoints.difference({"jump": "'rv_sample'"}, given, 2)


def test_other_files(tmp_path, monkeypatch):
    path, kind = tmp_path / "state.npz", smc.KalmanFilter
    np.savez(path, header=np.array([object()]))
    with pytest.raises(ValueError, match="not a checkpoint"):
        kind.load(path, model(kind))
    begun(smc.ParticleFilter).save(path)
    with pytest.raises(ValueError, match="holds a ParticleFilter, not a KalmanFilter"):
        kind.load(path, model(kind))
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", 99)
        begun(kind).save(path)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        kind.load(path, model(kind))


@dataclass
class Drift(smc.Transition):
    sigma: object

    def distribution(self, x, step):
        return {"x": smc.Normal(x.x, np.mean(self.sigma))}


def with_class_attribute(value):
    return custom(type("Drift", (Drift,), {"_hidden": value})(1))


@pytest.mark.parametrize(
    "build",
    [
        lambda k: custom(Drift(k)),
        lambda k: custom(Drift(np.append(np.ones(5000), k))),
        lambda k: walk(R=k),
        lambda k: walk(Q=lambda step: k * step.dt),
        lambda k: walk(Q=(lambda step: 0.1 * step.dt) if k == 1 else (lambda step: 0.2 * step.dt)),
        lambda k: walk(start=smc.Mixture([smc.Normal(0, 1), smc.Normal(0, k)], [1, 1])),
        lambda k: walk(start=stats.gamma(k)),
        lambda k: walk(time_unit=f"{k}s"),
        lambda k: walk(angles=["x"] * (k == 2)),
        lambda k: walk(t0=-k),
        with_class_attribute,
        lambda k: walk(Q=lambda step, *, q=k: q * step.dt),
        lambda k: walk(Q=eval("lambda step: NOISE[step['grade']]", {"NOISE": {"good": 1, "poor": k}})),
        lambda k: walk(Q=eval(f"lambda step: [1.0, 2.0, {k}.5][step['grade']]")),
    ],
)
def test_another_model_is_refused_and_the_same_one_is_not(build, tmp_path):
    smc.ParticleFilter(build(1), n_particles=10).save(tmp_path / "state")
    assert smc.ParticleFilter.load(tmp_path / "state", build(1)).n_rows == 0
    with pytest.raises(smc.ModelError, match="saved with another model"):
        smc.ParticleFilter.load(tmp_path / "state", build(2))


def test_the_rest_of_the_script_is_no_part_of_the_model(tmp_path, monkeypatch):
    same = walk(Q=lambda step: step.dt)
    same.transition.log = logging.getLogger("feed")
    smc.KalmanFilter(same).save(tmp_path / "state")
    monkeypatch.setitem(globals(), "dt", 0.5)
    logging.getLogger(str(tmp_path))
    assert smc.KalmanFilter.load(tmp_path / "state", same).n_rows == 0


def test_the_message_names_the_parameter(tmp_path):
    begun(smc.KalmanFilter).save(tmp_path / "state")
    with pytest.raises(smc.ModelError, match=r"transition\.sigma was 0\.3, and is now 0\.4"):
        smc.KalmanFilter.load(tmp_path / "state", model(smc.KalmanFilter, 0.4))


def test_a_failed_save_keeps_the_old_file_and_leaves_nothing(tmp_path, monkeypatch):
    live = begun(smc.KalmanFilter)
    live.save(tmp_path / "state")
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        live.update(ROWS[3:]).save(tmp_path / "state")
    assert smc.KalmanFilter.load(tmp_path / "state", model(smc.KalmanFilter)).n_rows == 3
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


SAVER = """
import math, os, sys, smc
from tests.builders import walk
path = sys.argv[1]
live = smc.ParticleFilter(walk(), n_particles=100_000, rng=0)
if os.path.exists(path):
    live = smc.ParticleFilter.load(path, walk())
while True:
    live.update({"y": math.sin(live.n_rows)}).save(path)
    print(flush=True)
"""


@pytest.mark.parametrize("n_kills", [3, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_process_killed_while_it_saves(n_kills, tmp_path):
    path = tmp_path / "state"
    for _ in range(n_kills):
        with subprocess.Popen(
            [sys.executable, "-c", SAVER, path], cwd=Path(__file__).parents[2], stdout=subprocess.PIPE
        ) as child:
            assert child.stdout.readline()
            drafts = set(tmp_path.glob(".state.*/state"))
            while not set(tmp_path.glob(".state.*/state")) - drafts:
                assert child.poll() is None
                time.sleep(1e-4)
            child.kill()
        live = smc.ParticleFilter.load(path, walk())
    unbroken = smc.particle_filter(walk(), np.sin(np.arange(live.n_rows)), n_particles=100_000, rng=0)
    assert live.n_rows >= n_kills and live.particles.equals(unbroken.particles)
    assert live.log_likelihood == unbroken.log_likelihood
