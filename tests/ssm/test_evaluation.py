"""One module calls users' methods, and it checks every call: of a transition, a sensor and a proposal alike."""

import ast
import functools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smc
from tests.conformance.algorithms import ALGORITHMS, ENGINES
from tests.conformance.problems import Diffusion, Features, Gauge, Problem, Simulator, Wider
from tests.models import custom, frame, sensor, transition

PACKAGE = Path(smc.__file__).parent
CALLER = PACKAGE / "ssm" / "evaluation.py"
ROLES = ["transition", "sensor", "proposal"]
Y = [0.3, -0.5, 1.0, 0.2, 1.4, 0.8]
each_engine = pytest.mark.parametrize("engine", ENGINES)


def calls_of_users_methods(source):
    """Return the lines that call `distribution`, or a method with the arguments of `sample` or `log_likelihood`."""
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    return [
        call.lineno
        for call in calls
        if (name := getattr(call.func, "attr", None)) == "distribution"
        or (name in ("sample", "log_likelihood") and len(call.args) + len(call.keywords) == 3)
    ]


def test_no_other_module_names_a_users_method():
    """A ready-made component may call those inside it, as a user's may. Its own call comes from `evaluate`."""
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "models"]
    assert [path for path in paths if calls_of_users_methods(path.read_text("utf-8"))] == [CALLER]


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize("simulator", [False, True])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_no_algorithm_calls_one_from_elsewhere(name, simulator):
    methods = Diffusion.distribution, Simulator.sample, Gauge.distribution, Wider.distribution
    codes, callers = {method.__code__ for method in methods}, set()

    def note(frame, event, _):
        if frame.f_code in codes:
            outer = frame.f_back
            outer = outer.f_back if outer.f_code.co_filename.endswith("freezing.py") else outer
            callers.add(Path(outer.f_code.co_filename))

    algorithm, problem = ALGORITHMS[name], Problem(0, Features(simulator=simulator))
    if algorithm.refusal(problem):
        problem = Problem(0, Features())
    earlier = sys.gettrace()
    sys.settrace(note)
    try:
        algorithm.run(problem.model, problem.data, **({"rng": 0, "n_particles": 200} if algorithm.random else {}))
    finally:
        sys.settrace(earlier)
    assert callers == {CALLER}


class Shifted:
    """A random walk seen with noise, one of whose parts adds `shift(self, x, step)` to its mean."""

    def __init__(self, role, shift, initial=None, **attributes):
        def part(base, key, scale):
            def distribution(self, *arguments):
                x, step = arguments[-2:]
                kept = {name: x[name] for name in x} if base is smc.Transition else {}
                return kept | {key: smc.Normal(x.x + (shift(self, x, step) if self.is_chosen else 0.0), scale)}

            is_chosen = base is {"transition": smc.Transition, "sensor": smc.Observation}.get(role, smc.Proposal)
            component = type(role.title(), (base,), {"distribution": distribution, "columns": ["y"]})()
            vars(component).update(attributes if is_chosen else {}, is_chosen=is_chosen)
            return component

        start = {"x": smc.Normal(0, 1)} | (initial or {})
        self.model = smc.StateSpaceModel(start, part(smc.Transition, "x", 1.0), part(smc.Observation, "y", 1.0))
        self.options = {"method": "guided", "proposal": part(smc.Proposal, "x", 1.5)} if role == "proposal" else {}

    def filter(self, data, **options):
        return smc.particle_filter(self.model, data, rng=0, **self.options | options)

    def live(self, data, **options):
        return smc.ParticleFilter(self.model, rng=0, **self.options | options).update(data.rename_axis("time"))


def assert_same(found, expected):
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-9)


def counting(self, x, step):
    self.k += 1
    return 0.1 * self.k


def drawing(self, x, step):
    return self.rng.normal(0, 0.5, len(x))


def counting_late(self, x, step):
    if step["late"]:
        self.k += 1
    return 0.1 * self.k


HABITS = {
    "a counter": (counting, lambda: {"k": 0}, "attribute 'k'"),
    "a late counter": (counting_late, lambda: {"k": 0}, "attribute 'k'"),
    "a generator": (drawing, lambda: {"rng": np.random.default_rng(1)}, "generator of its own"),
}
REPEATING = {
    "guided": functools.partial(smc.particle_filter, method="guided"),
    "auxiliary": functools.partial(smc.particle_filter, method="auxiliary"),
    "rao_blackwell": functools.partial(smc.particle_filter, method="rao_blackwell"),
    "kalman": smc.kalman_filter,
    "extended": smc.extended_kalman_filter,
    "unscented": smc.unscented_kalman_filter,
    "forecast": lambda model, data: smc.forecast(model, smc.particle_filter(model, data[:3], rng=0), data[3:]),
}
LATE = frame(Y, late=[False] * 4 + [True] * 2)


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("way", ["filter", "live"])
def test_a_counter_runs_when_it_is_called_in_order(role, way):
    first = 0.1 * (role == "sensor")  # no move comes before the first row
    counted, timed = Shifted(role, counting, k=0), Shifted(role, lambda self, x, step: first + 0.1 * step.t)
    assert_same(getattr(counted, way)(LATE), timed.filter(LATE, engine="numpy"))


@pytest.mark.parametrize("role", ROLES[:2])
@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("method", REPEATING)
def test_state_is_refused_where_calls_are_repeated(role, habit, method):
    shift, attributes, message = HABITS[habit]
    model = Shifted(role, shift, **attributes()).model
    with pytest.raises(smc.ModelError, match=f"keeps state between calls.*{message}|{message}.*keeps state"):
        REPEATING[method](model, LATE)


@pytest.mark.parametrize("habit", HABITS)
def test_backward_sampling_refuses_a_transition_that_keeps_state(habit):
    shift, attributes, message = HABITS[habit]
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


@each_engine
@pytest.mark.parametrize("role", ROLES)
def test_a_cache_is_no_state(role, engine):
    def cached(self, x, step):
        return self.cache.setdefault("shift", 0.25)

    options = {"method": "guided", "engine": "auto" if engine == "compiled" else engine}
    result = Shifted(role, cached, cache={}).filter(LATE, **options)
    assert_same(result, Shifted(role, lambda *_: 0.25).filter(LATE, method="guided", engine=result.engine))


@each_engine
@pytest.mark.parametrize("way", ["filter", "live"])
def test_a_shared_draw_on_a_late_row(engine, way):
    def jump(x, step, rng):
        return {"x": x.x + rng.normal(0, 1, len(x)) + (rng.normal(0, 2) if step["late"] else 0)}

    parts = Shifted("transition", None)
    parts.model = custom(transition(sample=jump))
    with pytest.raises(smc.ModelError, match=r"row 4.*size=len\(x\)"):
        getattr(parts, way)(LATE, engine=engine)


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("way", ["filter", "live"])
def test_a_model_that_catches_the_tracers_error(role, way):
    def geared(self, x, step):
        try:
            return {1: 0.25, 2: 0.75}[round(step["gear"])]
        except Exception:
            return 0.0

    data = frame(Y, gear=[0.0, 0, 0, 0, 2, 1], push=[0, 0, 0, 0, 0.75, 0.25])
    result = getattr(Shifted(role, geared), way)(data)
    assert_same(result, Shifted(role, lambda self, x, step: step["push"]).filter(data, engine=result.engine))


@each_engine
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("way", ["filter", "live"])
def test_fractions_written_into_a_copy_of_integers_on_a_late_row(role, way, engine):
    def dosed(self, x, step):
        given = x.given.copy()
        if step["late"]:
            given[:, 0] = given[:, 0] + 0.75
        return given[:, 0]

    start = {"given": np.array([0, 0])}
    expected = Shifted(role, lambda self, x, step: 0.75 * step["late"], start).filter(LATE, engine=engine)
    assert_same(getattr(Shifted(role, dosed, start), way)(LATE, engine=engine), expected)


@each_engine
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("way", ["filter", "live"])
def test_a_column_of_arrays(role, way, engine):
    pushes = [0.0, 0.5, 0.5, -0.25, 0.0, 0.75]
    data = frame(Y, push=pushes, matrix=[np.array([[push]]) for push in pushes])
    expected = Shifted(role, lambda self, x, step: step["push"]).filter(data, engine=engine)
    assert_same(getattr(Shifted(role, lambda self, x, step: step["matrix"][0, 0]), way)(data, engine=engine), expected)


@each_engine
def test_a_whole_number_held_as_a_float_is_a_count(engine):
    def model(alive):
        deaths = transition(sample=lambda x, step, rng: {"x": x.x - rng.binomial(x.x, 0.25)})
        return custom(deaths, initial={"x": alive})

    result = smc.particle_filter(model(1e6), [np.nan] * 2, engine=engine, rng=0)
    assert abs(result.mean.x[1] - 750_000) < 4 * result.mcse.x[1]
    with pytest.raises(smc.ModelError, match="fractional part"):
        smc.particle_filter(model(10.5), [np.nan] * 2, engine=engine, rng=0)


@each_engine
@pytest.mark.parametrize("method", ["bootstrap", "guided", "auxiliary", "rao_blackwell", "extended", "unscented"])
def test_an_accumulator_that_is_read_behind_a_branch(method, engine):
    def flow(x, step):
        return {"x": smc.Normal(x.x, np.sqrt(step.dt)), "total": x.total + x.x * step.dt}

    meter = sensor(lambda x, step: {"amount": smc.Normal(x.total if step.t > 2.5 else x.x, 1)}, ["amount"])
    gauge = sensor(lambda x, step: {"y": smc.Normal(x.x, 1)})
    model = custom(transition(flow, accumulators=["total"]), [meter, gauge], {"x": smc.Normal(1, 1), "total": 0.0})
    frames = [frame(1.0, np.arange(7.0)), pd.DataFrame({"amount": [1.0, 3, 3]}, [0.0, 3, 6])]
    with pytest.raises(smc.ModelError, match="'total' is zeroed on one clock"):
        REPEATING.get(method, smc.particle_filter)(model, frames, engine=engine)


@pytest.mark.parametrize("kind", [smc.KalmanFilter, smc.ParticleFilter])
def test_a_gap_that_is_read_behind_a_branch_live(kind):
    def move(x, step):
        return {"x": smc.Normal(x.x + (0 if step["gear"] == 1 else step.dt), 0.1)}

    live = kind(custom(move)).update({"gear": 2}, time=0).update({"y": 0.0}, time=1)
    with pytest.raises(smc.ModelError, match="only in some rows"):
        live.update({"gear": 2}, time=2)


@pytest.mark.parametrize("kind", [smc.KalmanFilter, smc.ParticleFilter])
def test_live_filters_refuse_what_batch_runs_do(kind):
    exploding = custom(lambda x, step: {"x": x.x, "z": 1e60 * x.z}, initial={("x", "z"): smc.Normal([0, 0], 1)})
    with pytest.raises(smc.ModelError, match="'z'"):
        kind(exploding).update(frame([0.0] * 5).rename_axis("time"))
    with pytest.raises(smc.DataError, match="not a finite number"):
        kind(custom()).update({"y": np.complex128(1 + 1j)})
