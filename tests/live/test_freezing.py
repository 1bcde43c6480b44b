"""A live filter keeps the variables that its model reads, and spends nothing on the fields that it does not."""

import copy
import functools
import pickle
import types
from collections import OrderedDict
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import smc
from smc.live import feed
from tests.builders import custom, walk

NOISE = 1.0
CALLS = 0
MAKERS = {
    "kalman": smc.KalmanFilter,
    "compiled": functools.partial(smc.ParticleFilter, rng=0),
    "numpy": functools.partial(smc.ParticleFilter, rng=0, engine="numpy"),
}
each_filter = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def noise():
    return NOISE


class Move(smc.Transition):
    def distribution(self, x, step):
        return {"x": smc.Normal(x.x, NOISE)}


class Gauge(smc.Observation):
    columns = ["y"]

    def distribution(self, x, step):
        return {"y": smc.Normal(x.x, noise())}


class Offer(smc.Proposal):
    def distribution(self, y, x, step):
        return {"x": smc.Normal(x.x, 2 * NOISE)}


class Tuned(smc.Transition):
    sigma = 1.0

    def distribution(self, x, step):
        return {"x": smc.Normal(x.x, self.sigma)}


class Derived(Tuned):
    @property
    def sigma(self):
        return NOISE


def outcome(live):
    return live.update({"y": 0.0}).update({"y": 1.0}).update({"y": 3.0}).log_likelihood


@each_filter
@pytest.mark.parametrize("model", [custom(Move()), custom(observe=Gauge()), custom(Tuned()), walk(lambda step: NOISE)])
def test_a_module_variable_or_a_class_attribute(make, model, monkeypatch):
    expected, live = outcome(make(model)), make(model)
    monkeypatch.setitem(globals(), "NOISE", 3.0)
    monkeypatch.setattr(Tuned, "sigma", 3.0)
    assert outcome(live) == expected != outcome(make(model))


@pytest.mark.parametrize("engine", ["compiled", "numpy"])
def test_the_variables_of_a_proposal(engine, monkeypatch):
    make = functools.partial(smc.ParticleFilter, walk(), method="guided", proposal=Offer(), engine=engine, rng=0)
    expected, live = outcome(make()), make()
    monkeypatch.setitem(globals(), "NOISE", 3.0)
    assert outcome(live) == expected != outcome(make())


@each_filter
def test_filters_that_are_made_in_a_loop(make):
    filters, settings, table = [], {}, np.zeros(1)
    for q in (0.5, 2.0):
        settings["q"] = table[0] = q
        filters.append(make(walk(lambda step: q * settings["q"] * table[0])))  # noqa: B023
    assert list(map(outcome, filters)) == pytest.approx([outcome(make(walk(q**3))) for q in (0.5, 2.0)])


@each_filter
def test_a_large_table_that_is_edited_in_place(make):
    table = np.ones(20_000)
    live = make(walk(lambda step: table[12_345]))
    table[12_345] = 2.0
    assert outcome(live) == outcome(make(walk(1.0)))
    table[12_345] = 3.0
    with pytest.warns(UserWarning, match="'table', which has changed"):
        outcome(live)


@each_filter
def test_control_by_a_variable_is_warned_of(make):
    push = 0.0
    live = make(custom(lambda x, step: {"x": x.x + push}, initial={"x": 0.0})).update({})
    push = 5.0
    with pytest.warns(UserWarning, match="'push', which has changed.*keeps the value"):
        assert live.update({}).update({}).mean.x == 0


@each_filter
def test_a_change_to_what_cannot_be_kept_is_warned_of(make, monkeypatch):
    config = types.SimpleNamespace(q=1.0)
    filters = {"q": make(walk(lambda step: config.q)), "NOISE": make(custom(Derived()))}
    config.q = 3.0
    monkeypatch.setitem(globals(), "NOISE", 3.0)
    for name, live in filters.items():
        with pytest.warns(UserWarning, match=f"'{name}'.*old value or the new"):
            outcome(live)


def test_what_the_model_writes_to_is_shared():
    log, before = ["begun"], CALLS

    def variance(step):
        global CALLS
        CALLS += 1
        log.append(step.t)
        return 1.0

    assert outcome(smc.KalmanFilter(walk(variance))) == pytest.approx(outcome(smc.KalmanFilter(walk())))
    assert len(log) - 1 == CALLS - before and log[-1] == 2


@each_filter
def test_copies_of_a_new_filter(make, monkeypatch):
    live = make(smc.StateSpaceModel({"x": 0.0}, Move(), Gauge()))
    expected = outcome(pickle.loads(pickle.dumps(live)))
    monkeypatch.setitem(globals(), "NOISE", 3.0)
    assert outcome(copy.deepcopy(live)) == outcome(live) == expected


@each_filter
def test_functions_keep_their_attributes(make):
    def spread():
        return spread.scale * factor

    spread.scale, factor = 2.0, 1.0
    live = make(walk(lambda step: spread()))
    factor = 5.0
    assert outcome(live) == pytest.approx(outcome(make(walk(2.0))))


@each_filter
def test_a_setting_that_is_not_read_may_change(make):
    settings = {"q": 2.0, "rows": 0}
    live = make(walk(lambda step: settings["q"]))
    for y in (0.0, 1.0, 3.0):
        settings["rows"] += 1
        live.update({"y": y})
    assert live.log_likelihood == pytest.approx(outcome(make(walk(2.0))))


@each_filter
def test_fields_that_are_never_read_need_no_new_traces(make, monkeypatch):
    plain, live, rng = make(walk()), make(walk()), np.random.default_rng(0)
    for running in (plain, live):
        running.update({"y": 0.0}).update({"y": 0.0})
    monkeypatch.delattr(feed, "Schedule")  # without which nothing can be traced
    for _ in range(20):
        extras = {f"field {k}": [None, 1, 2.5, "text"][rng.integers(4)] for k in range(10) if rng.random() < 0.5}
        assert live.update({"y": 1.0} | extras).log_likelihood == plain.update({"y": 1.0}).log_likelihood


class Settings:
    speed = 1.0

    def drift(self, step):
        return self.speed * NOISE


@pytest.mark.parametrize("name", ["speed", "NOISE"])
@pytest.mark.parametrize("route", ["method", "argument", "nested"])
def test_a_change_within_another_object_is_warned_of(route, name, monkeypatch):
    settings = Settings()
    outer = types.SimpleNamespace(inner=[settings])
    routes = {
        "method": lambda step: settings.drift(step),
        "argument": lambda step: Settings.drift(settings, step),
        "nested": lambda step: outer.inner[0].drift(step),
    }
    live = smc.KalmanFilter(walk(routes[route]))
    monkeypatch.setitem(vars(settings) if name == "speed" else globals(), name, 2.0)
    with pytest.warns(UserWarning, match=f"'{name}'.*old value or the new"):
        outcome(live)


def test_a_tracker_that_holds_its_filter_and_its_history():
    class Tracker:
        def __init__(self):
            self.q, self.history = 2.0, [0.0]
            self.live = smc.KalmanFilter(walk(lambda step: self.q))

    tracker = Tracker()
    for y in (0.0, 1.0, 3.0):
        tracker.history.append(tracker.live.update({"y": y}).log_likelihood)
    assert tracker.history[-1] == pytest.approx(outcome(smc.KalmanFilter(walk(2.0))))


def test_a_default_argument():
    settings = {"q": 2.0}
    live = smc.KalmanFilter(walk(lambda step, given=settings: given["q"]))
    settings["q"] = 5.0
    assert outcome(live) == pytest.approx(outcome(smc.KalmanFilter(walk(2.0))))


def test_tables_that_fill_with_the_feed():
    tables = {0: 0.0}, [0.0], np.zeros(3), pd.Series([0.0])
    expected = pytest.approx(outcome(smc.KalmanFilter(walk(2.0))))
    for table in tables:
        live = smc.KalmanFilter(walk(lambda step, table=table: table[int(step.t)])).update({"y": 0.0})
        with pytest.warns(UserWarning, match="old value or the new") if table is not tables[0] else nullcontext():
            for row, y in (1, 1.0), (2, 3.0):
                table[slice(row, None) if isinstance(table, list) else row] = [2.0] if isinstance(table, list) else 2.0
                live.update({"y": y})
        assert live.log_likelihood == expected


def test_keeping_one_variable_leaves_the_others_and_the_state_alone():
    class Latch(smc.Transition):
        rate = None

        def distribution(self, x, step):
            self.rate = self.rate or rates.get(float(step.t))
            return {"x": x.x + gain * (self.rate or 0.0)}

    rates, gain = {0.0: 0.0}, 1.0
    live = smc.ParticleFilter(custom(Latch(), initial={"x": 0.0}), engine="numpy", rng=0).update({})
    rates[1.0] = 2.0
    live.update({})
    gain = 10.0
    with pytest.warns(UserWarning, match="'gain'.*keeps the value"):
        assert live.update({}).mean.x == pytest.approx(4)


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_settings_that_are_passed_on_or_copied_to_an_attribute(kind):
    class Scratch(smc.Transition):
        def distribution(self, x, step):
            self.q = q * settings["one"] * max(settings.values())
            return {"x": smc.Normal(x.x, self.q)}

    def make():
        return smc.ParticleFilter(custom(Scratch()), rng=0)

    q, settings = 1.0, kind(one=1.0, **{f"other {k}": 1.0 for k in range(100)})
    expected, live = outcome(make()), make()
    q = settings["other 99"] = 3.0
    assert outcome(live) == expected != outcome(make())


def test_a_frame_with_text_is_not_taken_to_change():
    table = pd.DataFrame({"name": ["a", "b"], "q": [2.0, np.nan]})
    assert outcome(smc.KalmanFilter(walk(lambda step: table.q[0]))) == pytest.approx(outcome(smc.KalmanFilter(walk(2))))


def test_a_kept_dictionary_that_changes_again():
    settings, table = {"q": 2.0, "rows": 0}, {0: 9.0}
    kept, filled = (smc.KalmanFilter(walk(q)) for q in (lambda step: settings["q"], lambda step: table.get(step.t, 9)))
    settings["q"], table[0] = 5.0, 2.0
    for live in (kept, filled):
        live.update({"y": 0.0})
    settings["rows"], table[1], table[2] = 1, 2.0, 2.0
    expected = pytest.approx(outcome(smc.KalmanFilter(walk(2.0))))
    assert kept.update({"y": 1.0}).update({"y": 3.0}).log_likelihood == expected
    with pytest.warns(UserWarning, match="old value or the new"):
        assert filled.update({"y": 1.0}).update({"y": 3.0}).log_likelihood == expected
