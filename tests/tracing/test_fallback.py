"""Tracing never changes an answer: what a graph cannot express runs on the NumPy engine, and says why."""

import functools
import math
import random
import threading

import numpy as np
import pytest
from scipy import stats

import smc
from tests.builders import custom, frame, transition, walk
from tests.oracles import assert_filter_matches

DATA = frame([1.0, 2.0, 3.0])


def branching(x, step):
    return {"x": smc.Normal(x.x if np.all(x.x < 1e9) else 0.0, 1.0)}


def guarded(x, step):
    try:
        shift = 0 * float(x.x.tolist()[0])
    except Exception:
        shift = 5.0
    return {"x": smc.Normal(x.x + shift, 1.0)}


class Counting(smc.Transition):
    calls = 0

    def distribution(self, x, step):
        self.calls += 1
        return {"x": smc.Normal(x.x, 1.0)}


class OwnGenerator(smc.Transition):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def distribution(self, x, step):
        return {"x": smc.Normal(x.x + 1e-9 * (self.rng.random() < 1e-9), 1.0)}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("move", "reason"),
    [
        (branching, "across particles, at .*test_fallback.py, line"),
        (lambda x, step: {"x": stats.norm(np.sort(x.x[:, None], axis=1)[:, 0])}, "numpy.sort"),
        (lambda x, step: {"x": stats.t(1e9, x.x)}, "scipy.stats.t"),
        (lambda x, step: {"x": smc.Normal(x.x + np.zeros(2)[(x.x > 0).astype(int)], 1)}, "lookup"),
        (lambda x, step: {"x": smc.Normal(x.x + 1e-9 / len(x), 1)}, "number of particles"),
        (lambda x, step: {"x": smc.Normal(x.x + (random.random() > 2), 1)}, "global generator"),
        (lambda x, step: {"x": smc.Normal(x.x + (0 if isinstance(x.x, np.ndarray) else 5), 1)}, "other values"),
        (guarded, "tolist"),
        (Counting(), "own attributes"),
        (OwnGenerator(), "own attributes"),
        (transition(sample=lambda x, step, rng: {"x": rng.normal(x.x) + 0 * rng.zipf(2, len(x))}), "rng.zipf"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*same seed")
def test_untraceable_code_gives_the_right_answer(move, reason):
    model = custom(move)
    assert smc.particle_filter(model, DATA, rng=0).engine == "numpy"
    assert_filter_matches(model, DATA, "auto", exact=smc.kalman_filter(walk(), DATA))
    with pytest.raises(smc.ModelError, match=reason):
        smc.particle_filter(model, DATA, engine="compiled")


@pytest.mark.skipif(not hasattr(np, "vecdot"), reason="needs NumPy 2")
def test_a_generalised_ufunc_is_not_taken_for_an_elementwise_one():
    model = custom(lambda x, step: {"x": smc.Normal(np.vecdot(np.stack([x.x, x.x], axis=1), [0.25, 0.75]), 1)})
    assert "the ufunc vecdot" in smc.particle_filter(model, DATA, rng=0).engine_reason
    assert_filter_matches(model, DATA, "auto", exact=smc.kalman_filter(walk(), DATA))


def test_a_run_leaves_the_model_as_it_was():
    model = custom(Counting())
    model.transition.lock = threading.Lock()
    assert "Counting" in smc.particle_filter(model, DATA, rng=0).engine_reason
    assert model.transition.calls == 0


class Cached(smc.Transition):
    @functools.cached_property
    def scale(self):
        return 1.0

    def distribution(self, x, step):
        return {"x": smc.Normal(x.x, self.scale * np.sqrt(step.dt))}


def filled_in(x, step):
    scale = np.zeros(1)
    scale[0] = step.dt**0.5
    return {"x": smc.Normal(x.x, scale[0])}


@pytest.mark.parametrize(
    "move",
    [
        Cached(),
        filled_in,
        lambda x, step: {"x": smc.Normal(x.x, math.sqrt(step.dt))},
        lambda x, step: {"x": smc.Normal(x.x, {"short": 1.0, "long": 10**0.5}[step["gap"]])},
        lambda x, step: {"x": smc.Normal(x.x, [1.0, 10**0.5][step["kind"]])},
        lambda x, step: {"x": smc.Normal(x.x, 1.0 if step.dt < 5 else np.sqrt(step.dt))},
        lambda x, step: {("x",): smc.MultivariateNormal([x.x], np.array([[step.dt]]))},
        lambda x, step: {"x": smc.Normal((x.x[:, None] @ np.array([[1, step.dt]]))[:, 0], step.dt**0.5)},
    ],
)
@pytest.mark.filterwarnings("ignore:The rows are unevenly spaced")
def test_plain_python_on_the_step_still_compiles(move):
    data = frame([1.0, 2.0, 3.0], [0, 1, 11], gap=[None, "short", "long"], kind=[0, 0, 1])
    assert smc.kalman_filter(custom(move), data).log_likelihood == pytest.approx(-5.597381932)
    assert_filter_matches(custom(move), data, "compiled")


def test_too_many_distinct_steps_fall_back_but_kalman_takes_them():
    data = frame(np.zeros(100), np.arange(100.0) ** 1.1)
    model = custom(lambda x, step: {"x": smc.Normal(x.x, math.sqrt(step.dt))})
    assert "math module" in smc.particle_filter(model, data, rng=0).engine_reason
    assert smc.particle_filter(model, data, engine="compiled", rng=0).engine == "compiled"
    expected = smc.kalman_filter(walk(Q=lambda step: step.dt), data).log_likelihood
    assert smc.kalman_filter(model, data).log_likelihood == pytest.approx(expected, rel=1e-12)


def test_integers_too_large_for_the_tape_are_an_error():
    model = custom(lambda x, step: {"x": x.x, "k": x.k * x.k % (2**40 + 1)}, initial={"x": 0.0, "k": 3})
    with pytest.raises(smc.ModelError, match=r"2\*\*53"):
        smc.particle_filter(model, np.zeros(9), engine="compiled")


@pytest.mark.filterwarnings("ignore:.*draws random numbers of its own")  # It is given only if a trial call jumps.
def test_a_rare_event_from_a_new_generator_is_not_frozen():
    def jump(x, step):
        return {"x": smc.Normal(100.0 * (np.random.default_rng().random() < 0.02), 1.0)}

    assert custom(jump).simulate(3000, rng=0)[0].x.max() > 50  # This fails once in 10**26 runs.
    assert "its own random numbers" in smc.particle_filter(custom(jump), frame([np.nan] * 2), rng=0).engine_reason
