"""A long simulation runs in compiled code, and a seed gives the same path as the model's own calls do."""

import numpy as np
import pandas as pd
import pytest

import smc
from smc.simulation import compiled, paths
from tests.builders import custom, everything, frame, opaque, radar, sensor, transition, walk

ROWS = frame(0, np.cumsum(np.arange(40) % 3) / 2, u=np.sin(np.arange(40)), var=2.0)


def counted(x, step):
    return {"x": smc.Normal(0.9 * x.x, 1.0), "n": x.n + (x.x > 0)}


def by_label(x, step):
    return {"x": smc.Normal(x.x, [0.1, 2.0][int(step["u"] > 0)] * np.sqrt(step.dt))}


GAUSSIAN = {
    "walk": (walk(), 40),
    "everything": (everything()[0], ROWS),
    "radar": (radar(), 40),
    "volatility": (smc.models.stochastic_volatility(-1, 0.9, 0.3), 40),
    "an integer state": (custom(counted, initial={"x": smc.Normal(0, 1), "n": 0}), 40),
    "several tapes": (custom(by_label), ROWS.assign(u=ROWS.u.round())),
    "a simulator": (custom(transition(sample=lambda x, step, rng: {"x": rng.normal(np.sin(x.x), 0.5)})), 40),
    "no noise": (custom(lambda x, step: {"x": x.x + 1}, lambda x, step: {"y": 2 * x.x}), 40),
}
OTHERS = {
    "counts": custom(observe=lambda x, step: {"y": smc.Poisson(np.exp(np.sin(x.x)))}),
    "heavy tails": custom(lambda x, step: {"x": smc.StudentT(4, x.x, 1)}),
    "untraceable": custom(lambda x, step: {"x": smc.Normal(opaque(x.x), 1)}),
    "a whole reading": custom(observe=lambda x, step: {"y": (x.x > 0).astype(int)}),
}


def simulated(model, times):
    rng = np.random.default_rng(3)
    return *model.simulate(times, rng=rng), rng.random()


def assert_alike(found, expected):
    for one, other in zip(found[:2], expected[:2], strict=True):
        pd.testing.assert_frame_equal(one, other, rtol=1e-9, atol=1e-9)
    assert found[2] == expected[2]


@pytest.mark.parametrize("name", GAUSSIAN)
def test_a_seed_gives_the_same_path_in_compiled_code(name, monkeypatch):
    expected = simulated(*GAUSSIAN[name])
    monkeypatch.setattr(compiled, "_FEWEST_CALLS", 0)
    monkeypatch.delattr(paths, "_step_by_step")
    assert_alike(simulated(*GAUSSIAN[name]), expected)


@pytest.mark.parametrize("name", OTHERS)
def test_other_models_keep_to_their_own_calls(name, monkeypatch):
    expected = simulated(OTHERS[name], 40)
    monkeypatch.setattr(compiled, "_FEWEST_CALLS", 0)
    assert_alike(simulated(OTHERS[name], 40), expected)


@pytest.mark.parametrize(
    "model",
    [
        custom(lambda x, step: {"x": smc.Normal(x.x * 1e30, 1.0)}),
        custom(observe=sensor(lambda x, step: {"y": smc.Normal(x.x, 10.5 - step.t)})),
    ],
)
def test_a_fault_far_along_the_path_names_its_row(model, monkeypatch):
    monkeypatch.setattr(compiled, "_FEWEST_CALLS", 0)
    with pytest.raises(smc.ModelError, match="at row 11"):
        model.simulate(40, rng=0)
