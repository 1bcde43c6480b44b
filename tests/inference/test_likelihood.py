"""The public `Likelihood`: its arguments, its methods, and its use from other processes and threads."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import smc
from smc.engine.program import Program
from smc.ssm.dry_run import dry_run
from smc.ssm.model import specify
from smc.ssm.schedule import Schedule
from smc.ssm.tracer import trace_parts
from tests.builders import custom, frame, walk

DATA = frame([0.3, -0.5, np.nan, 0.2, 1.4, 0.8], u=np.arange(6.0))
EXAMPLE = {"sigma": 1.0, "b": np.zeros(2)}
POINT = {"b": [0.1, -0.2], "sigma": 0.7}


def linear(sigma, b):
    return custom(
        lambda x, step: {"x": smc.Normal(x.x + b[0] + b[1] * step["u"], sigma)}, initial={"x": smc.Normal(b[0], sigma)}
    )


def bent(sigma, b):
    return custom(lambda x, step: {"x": smc.Normal(np.sin(x.x) + b[1], sigma)}, initial={"x": smc.Normal(b[0], sigma)})


@pytest.mark.parametrize(
    "given",
    [
        POINT,
        [0.7, 0.1, -0.2],
        np.array([0.7, 0.1, -0.2]),
        pd.Series({"b[1]": -0.2, "sigma": 0.7, "b[0]": 0.1}),
        pd.Series(POINT),
    ],
)
def test_each_way_to_give_the_parameters(given):
    likelihood = smc.Likelihood(linear, EXAMPLE, DATA)
    assert (likelihood.method, likelihood.names) == ("kalman", ["sigma", "b[0]", "b[1]"])
    assert likelihood(given) == pytest.approx(smc.kalman_filter(linear(**POINT), DATA).log_likelihood, rel=1e-12)


@pytest.mark.parametrize("method", ["extended", "unscented"])
def test_the_approximate_filters(method, engine):
    likelihood = smc.Likelihood(bent, EXAMPLE, DATA, method=method, engine=engine)
    routine = getattr(smc, f"{method}_kalman_filter")
    assert (likelihood.engine_reason is None) == (engine == "compiled")
    for point in POINT, EXAMPLE:
        assert likelihood(point) == pytest.approx(routine(bent(**point), DATA).log_likelihood, rel=1e-7)


def test_auto_falls_back_on_particles_whose_seed_fixes_the_estimate():
    likelihood = smc.Likelihood(bent, EXAMPLE, DATA, n_particles=50)
    assert likelihood.method == "bootstrap"
    assert likelihood(POINT, rng=1) == likelihood(POINT, rng=np.random.default_rng(1)) != likelihood(POINT, rng=2)
    assert len({one(POINT) for one in (likelihood, likelihood, copy.deepcopy(likelihood))}) == 3


@pytest.mark.parametrize("method", ["guided", "auxiliary", "rao_blackwell"])
def test_a_traced_start_is_guided_by_the_first_reading(method):
    def vague(spread):
        return custom(initial={"x": smc.Normal(0, spread)})

    likelihood = smc.Likelihood(vague, {"spread": 10.0}, DATA[:1], method, n_particles=3)
    assert likelihood.engine_reason is None
    assert likelihood([1000.0]) == pytest.approx(smc.kalman_filter(vague(1000.0), DATA[:1]).log_likelihood)


def test_no_parameters():
    likelihood = smc.Likelihood(walk, {}, DATA)
    assert likelihood({}) == likelihood([]) == pytest.approx(smc.kalman_filter(walk(), DATA).log_likelihood)


@pytest.mark.parametrize("method", ["kalman", "unscented", "bootstrap", "guided", "auxiliary", "rao_blackwell"])
def test_it_builds_nothing_more_and_keeps_its_own_data(method):
    calls, data = [], DATA.copy()
    likelihood = smc.Likelihood(lambda **given: calls.append(1) or linear(**given), EXAMPLE, data, method)
    n_calls, before = len(calls), likelihood(POINT, 0)
    data.iloc[0, 0] = 100.0
    assert (likelihood(POINT, 0), len(calls)) == (before, n_calls)


@pytest.mark.parametrize("method", ["kalman", "extended", "bootstrap"])
def test_pickles_and_threads(method):
    likelihood = smc.Likelihood(lambda sigma, b: linear(sigma, b), EXAMPLE, DATA, method)
    points = [[sigma, 0.0, 0.1] for sigma in np.linspace(0.5, 2, 40)]
    expected = [likelihood(point, 0) for point in points]
    copied = pickle.loads(pickle.dumps(likelihood))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda point: copied(point, 0), points)) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sigma": 1.0}, r"No value was given for \['b'\]"),
        ({"sigm": 1.0, "b": [0, 0]}, "Did you mean 'sigma'"),
        ({"sigma": 1.0, "b": 0.0}, r"'b' has shape \(2,\)"),
        ([1.0, 0.0], r"one number for each of \['sigma', 'b\[0\]', 'b\[1\]'\]"),
        (["1", "0", "0"], "one number for each"),
        ([np.nan, 0, 0], "must be finite"),
        ([-1, 0, 0], "With sigma=-1.0.*not negative"),
    ],
)
def test_bad_parameters_leave_it_usable(given, message):
    likelihood = smc.Likelihood(linear, EXAMPLE, DATA)
    before = likelihood(POINT)
    with pytest.raises(smc.ModelError, match=message):
        likelihood(given)
    assert likelihood(POINT) == before


def test_a_method_that_does_not_apply():
    with pytest.raises(smc.ModelError, match="applies sin"):
        smc.Likelihood(bent, EXAMPLE, DATA, method="kalman")


def test_an_impossible_row_is_minus_infinity():
    likelihood = smc.Likelihood(lambda r: walk(Q=0, R=r), {"r": 1.0}, DATA)
    assert likelihood([0.0]) == -np.inf < likelihood([1.0])


def test_a_wide_angle_is_warned_of_at_whichever_point_it_first_matters():
    likelihood = smc.Likelihood(lambda q: walk(Q=q, R=0.01, angles=["x", "y"]), {"q": 0.1}, [0.0, 0.3, 0.1])
    likelihood([0.1])
    with pytest.warns(UserWarning, match="a whole turn away"):
        likelihood([9.0])


def test_a_program_is_the_same_for_any_data():
    def program(data):
        schedule = Schedule.on_data(specify(linear(**POINT)), data, "filter")
        return Program.of(trace_parts(schedule.parts, dry_run(schedule), 1), 1)

    short, long = program(DATA), program(frame(np.ones(5000), u=np.arange(5000.0) ** 2))
    assert np.array_equal(short.instructions, long.instructions) and np.array_equal(short.constants, long.constants)
    assert len(pickle.dumps(short)) == len(pickle.dumps(long))
