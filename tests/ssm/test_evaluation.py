"""One module calls users' methods, and it checks every call: of a transition, a sensor and a proposal alike."""

import ast
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smc
from tests.builders import custom, frame, sensor, transition
from tests.conformance.algorithms import ALGORITHMS, ENGINES
from tests.conformance.problems import Diffusion, Features, Flipping, Gauge, Problem, Simulator, Wider
from tests.ssm.roles import LATE, REPEATING, ROLES, Shifted, Y, assert_same

PACKAGE = Path(smc.__file__).parent
CALLER = PACKAGE / "ssm" / "evaluation.py"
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


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.parametrize("simulator", [False, True])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_no_algorithm_calls_one_from_elsewhere(name, simulator):
    methods = Diffusion.distribution, Simulator.sample, Flipping.distribution, Gauge.distribution, Wider.distribution
    codes, callers = {method.__code__ for method in methods}, set()

    def note(frame, event, _):
        if frame.f_code in codes:
            callers.add(Path(frame.f_back.f_code.co_filename))

    algorithm, problem = ALGORITHMS[name], Problem(0, Features(simulator=simulator))
    if algorithm.refusal(problem):
        problem = Problem(0, Features())
    model = problem.finite_model() if algorithm.refusal(problem) else problem.model
    earlier = sys.gettrace()
    sys.settrace(note)
    try:
        algorithm.run(model, problem.data, **({"rng": 0, "n_particles": 200} if algorithm.random else {}))
    finally:
        sys.settrace(earlier)
    assert callers == {CALLER}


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


def add_a_half(z):
    z = np.array(z)
    z[:, 0] = z[:, 0] + 0.5
    return z


@pytest.mark.parametrize("engine", ["auto", "numpy"])
@pytest.mark.parametrize(("act", "expected"), [(add_a_half, 3_000_000.5), (lambda z: z**3 / 1e18, 27)])
def test_integers_lose_nothing_in_a_branch(act, expected, engine):
    move = transition(lambda x, step: {"x": x.x, "z": act(x.z) if step.t == 3 else x.z})
    model = custom(move, initial={"x": smc.Normal(0, 1), "z": [3_000_000, 4_000_000]})
    assert smc.particle_filter(model, Y, engine=engine, rng=0).mean["z[0]"].iloc[-1] == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda z: z / np.linalg.norm(z), "mixes the particles"),
        (lambda z: z + np.random.normal(), "numbers of its own"),  # noqa: NPY002
    ],
)
def test_a_mistake_in_a_branch_is_warned_of(act, message):
    move = transition(lambda x, step: {"x": act(x.x) if step.t == 3 else x.x})
    with pytest.warns(UserWarning, match=message):
        smc.particle_filter(custom(move), Y, rng=0)
