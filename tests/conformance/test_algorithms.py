"""One model means one thing: under every algorithm, on both engines, in batch and live."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest

import smc
from smc.tracing.derivatives import COARSE_STEP
from tests.conformance.algorithms import ALGORITHMS, ENGINES, Algorithm, Answer, live, reusable
from tests.conformance.problems import Features, Problem
from tests.oracles import assert_mean

pytestmark = pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")  # of smoothers, whose runs here are small
N_RUNS = 12
MESSY = Features(size=2, uneven=True, equal_times=True, missing=True, late_branches=True)
# Between them, these bring each feature to each algorithm however few problems are drawn.
CHOSEN = {
    "density": dataclasses.replace(
        MESSY, t0=True, dated=True, meter_reads_control=True, angle="degrees", unit=1e-9, origin=5e6
    ),
    "frames": dataclasses.replace(MESSY, several_frames=True, total="accumulator", max_dt=0.75, simulator=True),
    "commands": dataclasses.replace(MESSY, several_frames=True, meter_reads_control=True, rule="hold", t0=True),
    "table": dataclasses.replace(MESSY, meter_reads_control=True, rule="linear", own_controls=True, max_dt=0.75),
    "odometry": dataclasses.replace(MESSY, several_frames=True, divisible=False, total="accumulator", t0=True),
    "singular": dataclasses.replace(MESSY, size=3, singular=True, total="integral", angle="radians", unit=1e9),
}
CASES = [(name, engine) for name, algorithm in ALGORITHMS.items() for engine in algorithm.engines or [None]]


@functools.cache
def problem_of(key):
    return Problem(0, CHOSEN[key]) if key in CHOSEN else Problem(key)


def cases(random, thorough, slow):
    chosen = [case for case in CASES if ALGORITHMS[case[0]].random == random]
    marks = dict.fromkeys(thorough, pytest.mark.thorough) | dict.fromkeys(slow, pytest.mark.slow) | {"density": ()}
    return [pytest.param(*case, key, marks=mark) for key, mark in marks.items() for case in chosen]


def check(algorithm, engine, problem, n_runs=N_RUNS):
    options = {"engine": engine} if engine else {}
    if pattern := algorithm.refusal(problem):
        with pytest.raises((smc.ModelError, smc.DataError, UserWarning), match=pattern):
            algorithm.run(problem.model, problem.data, **options)
        return
    if algorithm.random:
        options |= {"n_particles": 1000, "ess_threshold": 0.8}
        runs = [algorithm.run(problem.model, problem.data, rng=seed, **options) for seed in range(n_runs)]
    else:
        runs = [algorithm.run(problem.model, problem.data, **options)]
    by_differences = engine == "numpy" and algorithm.takes_slopes
    rounding = 1e-10 + 1e-14 * problem.features.origin / (COARSE_STEP if by_differences else 1)
    if runs[0].log_likelihood is not None:
        errors = np.array([run.log_likelihood for run in runs]) + problem.log_units() - problem.oracle.log_likelihood()
        agree(np.exp(errors), 1.0, rounding)
    if runs[0].mean is not None:
        n_rows = len(problem.oracle.rows)
        exact = problem.oracle.moments(lambda row: algorithm.last_row_seen(row, n_rows))
        first = 0 if runs[0].log_likelihood is not None else n_rows - 2
        agree([problem.in_plain_units(run.mean, run.std) for run in runs], exact[first:], rounding)


def agree(values, expected, rounding):
    if len(values) > 1:
        assert_mean(values, expected, rounding)
    else:
        np.testing.assert_allclose(values[0], expected, rtol=0, atol=rounding)


@pytest.mark.parametrize(("name", "engine", "key"), cases(False, [*CHOSEN, *range(16)], range(16, 200)))
def test_exact_algorithms(name, engine, key):
    check(ALGORITHMS[name], engine, problem_of(key))


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "engine", "key"), cases(True, list(CHOSEN)[:3], [*list(CHOSEN)[3:], *range(16)]))
def test_monte_carlo_algorithms(name, engine, key):
    check(ALGORITHMS[name], engine, problem_of(key))


@pytest.mark.thorough
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("method", ["bootstrap", "guided", "auxiliary", "rao_blackwell"])
@pytest.mark.parametrize("key", [*CHOSEN, *range(8)])
def test_a_live_filter_gives_the_bits_of_the_batch_run(key, method, engine):
    problem, options = problem_of(key), {"method": method, "engine": engine, "n_particles": 300, "rng": 0}
    if pattern := ALGORITHMS["live bootstrap"].refusal(problem):
        with pytest.raises((smc.DataError, UserWarning), match=pattern):
            live(smc.ParticleFilter, problem.model, problem.data, **options)
        return
    batch = smc.particle_filter(problem.model, problem.data, **options)
    running = live(smc.ParticleFilter, problem.model, problem.data, **options)
    assert running.log_likelihood == batch.log_likelihood
    np.testing.assert_array_equal([running.mean, running.std], [batch.mean, batch.std])


@pytest.mark.thorough
@pytest.mark.parametrize("key", [key for key in [*CHOSEN, *range(8)] if len(problem_of(key).frames) == 1])
def test_simulated_paths_follow_the_prior(key):
    problem = problem_of(key)
    paths = [problem.model.simulate(problem.data, rng=seed)[0] for seed in range(30)]
    means = [np.hsplit(problem.in_plain_units(path, path), 2)[0] for path in paths]
    assert_mean(means, np.hsplit(problem.oracle.moments(lambda row: -1), 2)[0], 1e-7)


@pytest.mark.thorough
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("key", ["density", "frames", "commands", "table"])
def test_finite_states(key, engine):
    """A problem's sensors, clocks and covariates, with states that change sign. The bootstrap filter vouches for it."""
    problem = Problem(0, dataclasses.replace(CHOSEN[key], total=None, angle=None, origin=0.0))
    model = problem.finite_model()
    exact = smc.hmm_filter(model, problem.data, engine=engine)
    runs = [smc.particle_filter(model, problem.data, n_particles=4000, rng=seed) for seed in range(N_RUNS)]
    assert_mean([np.exp(run.log_likelihood - exact.log_likelihood) for run in runs], 1.0)
    assert_mean([run.probabilities("flip") for run in runs], exact.probabilities("flip").to_numpy())
    assert reusable("hmm", model, problem.data, engine=engine).log_likelihood == pytest.approx(exact.log_likelihood)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("key", CHOSEN)
def test_modes(key, engine):
    """A coin that nothing reads leaves the other states as they were, through all the mixing."""
    problem = Problem(0, dataclasses.replace(CHOSEN[key], simulator=False))

    def without_the_coin(routine, model, data, **options):
        result = routine(problem.model_with_a_coin(), data, **options)
        return Answer(result.log_likelihood, result.mean.drop(columns="coin"), result.std.drop(columns="coin"))

    check(Algorithm(functools.partial(without_the_coin, smc.imm_filter), takes_slopes=True), engine, problem)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["kalman", "extended", "unscented", "imm", "particle"])
@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("key", ["density", "singular"])
def test_one_target_among_many(key, smooth, method):
    """Nothing is missed and nothing is false, so there is one certain target. A detection must be whole, and alone."""
    problem = Problem(0, dataclasses.replace(CHOSEN[key], missing=False, equal_times=False, late_branches=False))
    data, sensors = problem.data, problem.model.observation
    angles = {"bearing": (-180, 180) if key == "density" else (-np.pi, np.pi)}
    reach = 1e3 * problem.features.unit
    region = {name: (data[name].min() - reach, data[name].max() + reach) for one in sensors for name in one.columns}
    rates = {"detection": 1, "survival": 1, "birth_rate": 0, "clutter_rate": 0, "initial_count": 1}
    scene = smc.MultiTargetModel(problem.model, region | angles, **rates)
    is_random = method == "particle"
    runs = [
        smc.track_targets(scene, data, smooth=smooth, method=method, rng=seed).tracks
        for seed in range(N_RUNS if is_random else 1)
    ]
    labels = [name for name in runs[0] if f"{name}_std" in runs[0]]
    found = [problem.in_plain_units(run[labels], run.filter(like="_std").set_axis(labels, axis=1)) for run in runs]
    exact = problem.oracle.moments(lambda row: len(data) if smooth else row)
    by_differences = method == "unscented"  # in its search for a new target
    agree(found, exact, 1e-10 + 1e-14 * problem.features.origin / (COARSE_STEP if by_differences else 1))


@pytest.mark.thorough
def test_the_generator_mixes_every_pair_of_features():
    table = pd.DataFrame([dataclasses.asdict(Features.draw(np.random.default_rng(seed))) for seed in range(200)])
    table = table.astype(str).fillna("None")
    for first in table:
        for second in table.columns.drop(first):
            assert pd.crosstab(table[first], table[second]).to_numpy().all(), (first, second)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["Kalman filter", "bootstrap"])
@pytest.mark.parametrize("change", [{"u": 1.0}, {"variance": 1.0}, {"fault": False}, {"bearing": np.nan}])
def test_the_suite_notices_an_ignored_column(name, change):
    right = ALGORITHMS[name]
    wrong = right._replace(run=lambda model, data, **options: right.run(model, data.assign(**change), **options))
    with pytest.raises(AssertionError):
        check(wrong, "compiled" if right.random else None, problem_of("density"))
