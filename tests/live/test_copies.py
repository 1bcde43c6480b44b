"""A copy of a live filter is independent and needs no tracing, and threads take turns at one."""

import copy
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import smc
from smc.live import feed as feed_module
from tests.builders import custom, frame, walk
from tests.live.methods import METHODS, assert_same_bits, feed, vessel, voyage

pytestmark = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
WAYS = {
    "method": lambda live: live.copy(),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda live: pickle.loads(pickle.dumps(live)),
}
DATA = vessel().simulate(14, rng=0)[1]


@pytest.mark.thorough
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("method", METHODS)
def test_copies_go_their_own_ways_without_tracing(method, way, monkeypatch):
    pair, other = METHODS[method], DATA.copy()
    other.iloc[8:, 0] += 0.5
    expected = pair.batch(vessel(), DATA), pair.batch(vessel(), other)
    live = feed(pair.live(vessel()), DATA[:8])
    if method != "numpy":
        monkeypatch.delattr(feed_module, "Schedule")  # without which nothing can be traced
    copied = WAYS[way](live)
    for row in range(8, len(DATA)):
        feed(copied, other[row : row + 1])
        feed(live, DATA[row : row + 1])
    assert_same_bits(live, expected[0])
    assert_same_bits(copied, expected[1])


@pytest.mark.parametrize("way", WAYS)
def test_a_component_whose_state_shows_only_later(way):
    class Tiring(smc.Transition):
        n_late_calls = 0
        divisible = True

        def sample(self, x, step, rng):
            if step.t > 4:
                self.n_late_calls += 1
            return {"x": x.x + self.n_late_calls + rng.normal(size=len(x))}

    data, pair = frame(np.arange(8.0)), METHODS["numpy"]
    live = feed(pair.live(custom(Tiring())), data[:3])
    feed(WAYS[way](live), data[3:])
    assert_same_bits(feed(live, data[3:]), pair.batch(custom(Tiring()), data))


def test_each_copy_gives_its_own_warnings():
    start = dict.fromkeys(["x", "y", "heading"], smc.Normal(0, 0.01))
    first = smc.KalmanFilter(
        smc.StateSpaceModel(start, smc.models.Odometry(0.1, 0.01), smc.models.Position(0.5)), "extended"
    )
    for _ in range(2):
        live = first.copy().update({"distance": 0.0, "turn": 0.0}, time=0).update({"x": 1.0, "y": 0.0}, time=1)
        with pytest.warns(UserWarning, match="moves after the readings"):
            live.update({"distance": 1.0, "turn": 0.0}, time=1)
        with pytest.warns(UserWarning, match="never applies it"):
            live.update({"distance": 1.0, "turn": 0.0}, time=1)


@pytest.mark.thorough
def test_a_filter_is_unpickled_in_another_process(tmp_path):
    model = walk(Q=lambda step: 2 * step.dt)
    filters = [feed(pair.live(model, max_delay=3), frame([1.0, 2.0], [0, 2])) for pair in METHODS.values()]
    (tmp_path / "filters").write_bytes(pickle.dumps(filters))
    script = "import pickle, sys; filters = pickle.load(open(sys.argv[1], 'rb')); "
    script += "print([live.update({'y': 0.5}, time=1).log_likelihood for live in filters])"
    command = [sys.executable, "-c", script, tmp_path / "filters"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str([live.update({"y": 0.5}, time=1).log_likelihood for live in filters])


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["extended", "imm", "bootstrap", "numpy"])
def test_threads_share_a_filter_and_its_copies(method, tmp_path):
    data, pair = voyage(40), METHODS[method]
    live, together = pair.live(vessel(), max_delay=100, lag=2), threading.Barrier(4)
    live.update(data.iloc[0])

    def work(first):
        together.wait()
        for row in range(first, len(data), 4):
            live.update(data.iloc[row]).copy().update({"x": 0.0}, time=1.7).surprise({"x": 1.0}, time=3.0)
            assert np.isfinite(live.smoothed.mean).all(axis=None)
        live.save(tmp_path / "state")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))
    assert_same_bits(live, pair.batch(vessel(), data))
