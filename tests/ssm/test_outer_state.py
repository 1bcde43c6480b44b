"""State in a module or a closure is as right as state in an attribute, since trial calls undo their writes to it."""

import collections
import types

import numpy as np
import pandas as pd
import pytest

import smc
from tests.builders import custom, frame
from tests.ssm.roles import LATE, REPEATING, ROLES, Shifted, assert_same

DATA = LATE.assign(u=np.arange(len(LATE)) / 10 + 0.1)


def in_a_variable():
    last = 0.0

    def shift(self, x, step):
        nonlocal last
        previous, last = last, step["u"]
        return previous

    return shift


def in_a_dictionary():
    memory = {}

    def shift(self, x, step):
        previous, memory["u"] = memory.get("u", 0.0), step["u"]
        return previous

    return shift


def in_a_queue():
    memory = collections.deque([0.0])

    def shift(self, x, step):
        memory.append(step["u"])
        return memory.popleft()

    return shift


def in_a_large_array():
    memory = np.zeros(50_000)

    def shift(self, x, step):
        previous, memory[7] = memory[7], step["u"]
        return previous

    return shift


def in_a_namespace():
    memory = types.SimpleNamespace(u=0.0)

    def shift(self, x, step):
        previous, memory.u = memory.u, step["u"]
        return previous

    return shift


def in_a_default():
    def shift(self, x, step, memory=[0.0]):  # noqa: B006
        previous, memory[0] = memory[0], step["u"]
        return previous

    return shift


def through_a_helper():
    memory = {"u": 0.0}

    def exchange(store, value):
        previous, store["u"] = store["u"], value
        return previous

    return lambda self, x, step: exchange(memory, step["u"])


PLACES = [through_a_helper, in_a_variable, in_a_dictionary, in_a_queue, in_a_large_array, in_a_namespace, in_a_default]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("way", ["filter", "live"])
def test_the_previous_control_may_be_kept_outside(place, role, way):
    first = int(role != "sensor")  # no move comes before the first row
    shifted = DATA.assign(u=DATA.u.iloc[first:].shift(fill_value=0.0))
    expected = Shifted(role, lambda self, x, step: step["u"]).filter(shifted, engine="numpy")
    assert_same(getattr(Shifted(role, place()), way)(DATA), expected)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("method", sorted(set(REPEATING) - {"forecast"}))
def test_it_is_refused_where_calls_are_repeated(place, method):
    with pytest.raises(smc.ModelError):
        REPEATING[method](Shifted("transition", place()).model, DATA)


def test_a_count_is_one_of_the_moves():
    counts = {"moves": 0}

    def move(x, step):
        counts["moves"] += 1
        return {"x": x.x + (counts["moves"] > 5)}

    result = smc.particle_filter(custom(move, initial={"x": 0.0}), frame([np.nan] * 8), rng=0)
    assert (counts["moves"], result.mean.x.iloc[-1]) == (7, 2)


@pytest.mark.parametrize("way", ["filter", "live"])
def test_a_latch_stays_set(way):
    memory = {}

    def shift(self, x, step):
        if step["alarm"]:
            memory["on"] = 1.0
        return memory.get("on", 0.0)

    data = DATA.assign(alarm=DATA.index == 2)
    expected = Shifted("transition", lambda self, x, step: 1.0 * (step.t >= 2)).filter(data, engine="numpy")
    model = Shifted("transition", shift)
    assert_same(getattr(model, way)(data, engine="auto" if way == "filter" else "numpy"), expected)
    memory.clear()
    with pytest.raises(smc.ModelError, match="changes the variable 'memory'"):
        smc.particle_smoother(model.model, data, method="exact", rng=0)


def test_a_tally_a_cache_and_scratch_work_leave_a_model_exact():
    calls, cache, matrix = [0], {}, np.zeros(1)

    def move(x, step):
        calls[0] += 1
        matrix[0] = cache.setdefault(float(step.dt), step.dt**0.5)
        return {"x": smc.Normal(x.x, matrix[0])}

    data = frame([1.0, 2.0, 0.5, 3.0], [0, 1, 3, 7])
    expected = smc.kalman_filter(custom(lambda x, step: {"x": smc.Normal(x.x, step.dt**0.5)}), data)
    assert smc.kalman_filter(custom(move), data).log_likelihood == pytest.approx(expected.log_likelihood)
    assert calls[0] > 0


@pytest.mark.parametrize("n_rows", [1, 2000])
def test_state_in_a_frame_with_text_is_seen(n_rows):
    def shift(self, x, step):
        self.table.loc[0, "mode"] += "+"
        return 0.1 * len(self.table.loc[0, "mode"])

    table = pd.DataFrame({"mode": [""] * n_rows, "rate": 1.0})
    with pytest.raises(smc.ModelError, match="attribute 'table'"):
        smc.unscented_kalman_filter(Shifted("transition", shift, table=table).model, LATE)


def test_a_history_in_a_dictionary_is_not_taken_for_a_cache():
    def delayed():
        history = {}

        def move(x, step):
            history[step.t] = step["u"]
            return {"x": x.x + history.get(step.t - 1, 0.0)}

        return custom(move, initial={"x": 0.0})

    data = frame([np.nan] * 5, u=[1.0, 2.0, 3.0, 4.0, 5.0])
    assert smc.particle_filter(delayed(), data).mean.x.tolist() == pytest.approx([0, 0, 2, 5, 9])
    assert smc.ParticleFilter(delayed()).update(data.rename_axis("time")).mean.x == pytest.approx(9)
    for method in (smc.kalman_filter, smc.unscented_kalman_filter):
        with pytest.raises(smc.ModelError, match="variable 'history'"):
            method(delayed(), data)
