"""A component that keeps state runs where it is called once a step, in order. A harmless change runs everywhere."""

import copy
import itertools
import pathlib

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from tests.builders import custom, frame, transition
from tests.oracles import assert_mean
from tests.ssm.roles import LATE, REPEATING, ROLES, Shifted, Y, assert_same

OUTSIDE = np.random.default_rng(0)


def counting(self, x, step):
    self.k += 1
    return 0.1 * self.k


def drawing(self, x, step):
    return self.rng.normal(0, 0.5, len(x))


def counting_late(self, x, step):
    if step["late"]:
        self.k += 1
    return 0.1 * self.k


def latching(self, x, step):
    if self.since is None and step.t == 2:
        self.since = step.t
    return 0.0 if self.since is None else 1.0


def differencing(self, x, step):
    change, self.last = 0.0 if self.last is None else step.t - self.last, step.t
    return change


def counting_to_a_threshold(self, x, step):
    self.k += 1
    return 1.0 * (self.k > 4)


def following_a_plan(self, x, step):
    self.rate = self.plan.get(float(step.t), self.rate)
    return self.rate


def keeping_a_series(self, x, step):
    self.totals["t"] += step.t
    return self.totals["t"]


STATEFUL = {
    "a plan": (following_a_plan, lambda: {"rate": 0.0, "plan": {2: 1.0}}, "attribute 'rate'"),
    "a series": (keeping_a_series, lambda: {"totals": pd.Series({"t": 0.0})}, "attribute 'totals'"),
    "a latch": (latching, lambda: {"since": None}, "attribute 'since'"),
    "a memory": (differencing, lambda: {"last": None}, "attribute 'last'"),
    "a threshold": (counting_to_a_threshold, lambda: {"k": 0}, "attribute 'k'"),
    "a counter": (counting, lambda: {"k": 0}, "attribute 'k'"),
    "a late counter": (counting_late, lambda: {"k": 0}, "attribute 'k'"),
    "a generator": (drawing, lambda: {"rng": np.random.default_rng(1)}, "generator of its own"),
}


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("way", ["filter", "live"])
def test_a_counter_runs_when_it_is_called_in_order(role, way):
    first = 0.1 * (role == "sensor")  # no move comes before the first row
    counted, timed = Shifted(role, counting, k=0), Shifted(role, lambda self, x, step: first + 0.1 * step.t)
    assert_same(getattr(counted, way)(LATE), timed.filter(LATE, engine="numpy"))


# A forecast calls a transition in order, and seeds its generator anew.
REFUSED = sorted(set(itertools.product(ROLES[:2], STATEFUL, REPEATING)) - {("transition", "a generator", "forecast")})


@pytest.mark.parametrize(("role", "behaviour", "method"), REFUSED)
def test_state_is_refused_where_calls_are_repeated(role, behaviour, method):
    shift, attributes, message = STATEFUL[behaviour]
    model = Shifted(role, shift, **attributes()).model
    with pytest.raises(smc.ModelError, match=f"keeps state between calls.*{message}|{message}.*keeps state"):
        REPEATING[method](model, LATE)


@pytest.mark.parametrize("behaviour", STATEFUL)
def test_backward_sampling_refuses_a_transition_that_keeps_state(behaviour):
    shift, attributes, message = STATEFUL[behaviour]
    with pytest.raises(smc.ModelError, match=message):
        smc.particle_smoother(Shifted("transition", shift, **attributes()).model, LATE, method="exact", rng=0)


def test_a_simulator_with_its_own_generator_is_right_under_the_bootstrap_filter():
    class Move(smc.Transition):
        def __init__(self):
            self.rng = np.random.default_rng(3)

        def sample(self, x, step, rng):
            return {"x": x.x + self.rng.normal(0, 1, len(x))}

    result = smc.particle_filter(custom(Move()), Y, n_particles=20_000, rng=0)
    assert abs(result.log_likelihood - smc.kalman_filter(custom(), Y).log_likelihood) < 4 * result.log_likelihood_se


def caching(self, x, step):
    return self.cache.setdefault(float(step.t), 0.25)


def remembering_the_last(self, x, step):
    if step.t != self.t:
        self.t, self.shift = step.t, 0.25
    return self.shift


def scribbling(self, x, step):
    self.scratch = x.x * 0 + 0.25
    return self.scratch


def logging(self, x, step):
    self.calls += 1
    self.log.append(step.t)
    return 0.25 + 0 * len(str(self.source))


def reporting(self, x, step):
    self.counts["calls"] += 1
    if self.counts["calls"] % 1000 == 0:
        print("Still going.")
    return 0.25


HARMLESS = {
    "a count of progress": (reporting, {"counts": {"calls": 0}}),
    "a cache": (caching, {"cache": {}}),
    "the last value": (remembering_the_last, {"t": None}),
    "scratch work": (scribbling, {}),
    "a log": (logging, {"calls": 0, "log": [], "source": pathlib.Path("a") / "b"}),
}


def harmless(role, behaviour):
    shift, attributes = HARMLESS[behaviour]
    return Shifted(role, shift, **copy.deepcopy(attributes)), Shifted(role, lambda *_: 0.25)


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("behaviour", HARMLESS)
def test_a_harmless_change_is_no_state(role, behaviour):
    changing, plain = harmless(role, behaviour)
    assert_same(changing.filter(LATE, method="guided"), plain.filter(LATE, method="guided", engine="numpy"))


@pytest.mark.filterwarnings("ignore:.*a checkpoint does not hold", "ignore:.*a forecast starts from it")
@pytest.mark.parametrize("behaviour", HARMLESS)
def test_a_harmless_change_can_be_resumed_and_forecast(behaviour, tmp_path):
    changing, plain = harmless("transition", behaviour)
    changing.live(LATE[:3]).save(tmp_path / "state")
    resumed = smc.ParticleFilter.load(tmp_path / "state", changing.model).update(LATE[3:].rename_axis("time"))
    assert_same(resumed, estimate := changing.filter(LATE))
    ahead = [smc.forecast(one.model, estimate, 2, engine="numpy", rng=0).states.mean for one in (changing, plain)]
    np.testing.assert_allclose(*ahead)


@pytest.mark.parametrize("behaviour", ["a counter", "a latch", "a memory"])
def test_saving_warns_of_state(behaviour, tmp_path):
    shift, attributes, message = STATEFUL[behaviour]
    live = Shifted("transition", shift, **attributes()).live(LATE)
    with pytest.warns(UserWarning, match=f"{message}, and a checkpoint does not hold"):
        live.save(tmp_path / "state")


def test_a_forecast_warns_of_a_count_that_has_not_told_yet():
    parts = harmless("transition", "a count of progress")[0]
    with pytest.warns(UserWarning, match="'counts' in each call, and a forecast starts"):
        smc.forecast(parts.model, parts.filter(LATE), 1, rng=0)


def test_state_that_no_trial_call_shows_is_found_after_the_run():
    def switching(self, x, step):
        self.rate = 1.0 if str(step["note"]).endswith("77") else self.rate
        return self.rate

    model, data = Shifted("transition", switching, rate=0.0).model, frame([np.nan] * 100, note=np.arange(100))
    with pytest.raises(smc.ModelError, match="attribute 'rate'"):
        smc.forecast(model, smc.particle_filter(model, data, rng=0), frame(np.nan, [100], note=0), rng=0)


class Noisy(smc.Transition):
    def __init__(self, source):
        self.source = source

    def sample(self, x, step, rng):
        source = self.source or OUTSIDE
        return {"x": x.x + (source.rvs(len(x)) if hasattr(source, "rvs") else source.normal(size=len(x)))}


@pytest.fixture
def global_seed():
    np.random.seed(0)  # noqa: NPY002 (SciPy draws from it)


@pytest.mark.filterwarnings("ignore:.*random numbers of its own")
@pytest.mark.usefixtures("global_seed")
@pytest.mark.parametrize("source", [np.random.default_rng(1), stats.norm(), None], ids=["own", "scipy", "outside"])
def test_no_noise_is_repeated_after_a_checkpoint_or_in_a_forecast(source, tmp_path):
    model, n = custom(Noisy(source), initial={"x": 0.0}), 5000
    live = smc.ParticleFilter(model, n_particles=n, rng=0)
    for _ in range(5):
        live.update({}).save(tmp_path / "state")
        live = smc.ParticleFilter.load(tmp_path / "state", model)
    estimate = smc.particle_filter(model, [np.nan] * 3, n_particles=n, rng=0)
    for std in (live.std.x, smc.forecast(model, estimate, 2, rng=0).states.std.x.iloc[-1]):
        assert std == pytest.approx(2, abs=4 * 2 / np.sqrt(2 * n))


@pytest.mark.usefixtures("global_seed")
def test_simulations_do_not_silently_share_their_noise():
    model = custom(Noisy(stats.norm()), initial={"x": 0.0})
    assert_mean([model.simulate(2, rng=seed)[0].x[1] ** 2 for seed in range(50)], 1.0)
    with pytest.warns(UserWarning, match="all of them have the same noise"):
        custom(Noisy(np.random.default_rng(1))).simulate(3, rng=0)


def test_runs_that_would_share_their_noise_are_not_pooled():
    for source, n_jobs in (np.random.default_rng(1), 1), (None, 2):
        with pytest.raises(smc.ModelError, match="repeat the same noise"):
            smc.replicate(custom(Noisy(source)), Y, n_jobs=n_jobs, rng=0)


def test_a_rare_draw_from_an_outside_generator_is_not_compiled_away():
    def jump(x, step, rng):
        return {"x": x.x + (OUTSIDE.random(len(x)) < 1e-4)}

    model = custom(transition(sample=jump), initial={"x": 0.0})
    result = smc.particle_filter(model, frame([np.nan] * 101), n_particles=20_000, rng=0)
    assert result.mean.x.iloc[-1] == pytest.approx(0.01, abs=4 * np.sqrt(0.01 / 20_000))
    with pytest.raises(smc.ModelError, match="generator outside itself"):
        smc.kalman_filter(model, Y)


def test_a_component_may_hold_a_compiled_function_and_any_generator():
    held = {"half": numba.njit(lambda t: t / 2), "unused": [np.random.RandomState(0), np.random.default_rng(0)]}
    holding = Shifted("transition", lambda self, x, step: self.half(float(step.t)), **held)
    assert_same(holding.live(LATE), Shifted("transition", lambda self, x, step: step.t / 2).filter(LATE))
