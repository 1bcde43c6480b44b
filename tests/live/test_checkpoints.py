"""Checkpoints are whole or absent, say what is wrong with them, and open in every later release."""

import logging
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
from tests.live.fixtures import FOLDER, ROWS, begun, model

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
