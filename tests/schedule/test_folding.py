"""The sub-steps of a gap are made by one repeated call, which changes no number."""

import tracemalloc

import numpy as np
import pytest

import smc
from tests.builders import custom, everything, frame, opaque, transition

DATA = frame([0.3, np.nan, 1.0, -0.5, 0.2, 0.4, 0.1], [0, 1, 2, 4, 4.5, 5.5, 6.5], u=[1.0, 2, -1, 0, 3, 1, 1])
MOVES = {
    "autonomous": lambda x, step: x.x * (1 - step.dt),
    "a covariate": lambda x, step: x.x + step["u"] * step.dt,
    "the time": lambda x, step: x.x + np.sin(step.t) * step.dt,
    "the time, in a table": lambda x, step: x.x + step.evaluate(time_of) * step.dt,
}
ROUTINES = {
    "kalman": smc.kalman_filter,
    "smoother": smc.kalman_smoother,
    "particles": lambda model, data: smc.particle_filter(model, data, n_particles=600, rng=0),
}


def time_of(step):
    return step.t / 10


def diffusing(mean, max_dt=0.3, **options):
    move = transition(lambda x, step: {"x": smc.Normal(mean(x, step), np.sqrt(step.dt))}, max_dt=max_dt)
    return custom(move, **options)


def assert_folding_changes_nothing(run, monkeypatch):
    expected = run()
    monkeypatch.setattr("smc.ssm.folding._FEWEST_FOLDED", -100)
    found = run()
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-13)
    np.testing.assert_allclose(found.to_frame(), expected.to_frame(), rtol=1e-12)


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("covariates", [{}, {"u": "hold"}, {"u": "linear"}], ids=str)
def test_folding_changes_nothing(move, routine, covariates, monkeypatch):
    model = diffusing(MOVES[move], covariates=covariates)
    assert_folding_changes_nothing(lambda: ROUTINES[routine](model, DATA), monkeypatch)


def test_folding_with_an_accumulator_and_without_a_trace(monkeypatch):
    untraceable = diffusing(lambda x, step: opaque(x.x))
    assert_folding_changes_nothing(lambda: ROUTINES["particles"](untraceable, DATA), monkeypatch)
    monkeypatch.undo()
    assert_folding_changes_nothing(lambda: smc.kalman_filter(*everything()), monkeypatch)


def test_a_steady_state_is_left_when_a_gap_has_more_sub_steps(monkeypatch):
    move = transition(lambda x, step: {"x": smc.Normal(0.5 * x.x, 1.0)}, max_dt=1)
    data = frame(np.sin(np.arange(61.0)), [*range(0, 120, 2), 121])
    assert_folding_changes_nothing(lambda: smc.kalman_filter(custom(move), data), monkeypatch)


@pytest.mark.parametrize(
    "routine", [smc.kalman_filter, lambda *given: smc.log_likelihood(*given, n_particles=64, rng=0)]
)
def test_memory_does_not_grow_with_the_sub_steps(routine):
    routine(diffusing(MOVES["a covariate"]), DATA)
    tracemalloc.start()
    routine(diffusing(MOVES["a covariate"], max_dt=1e-5), DATA)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 650_000  # less than a byte for each


def test_sub_steps_that_cannot_be_folded_and_do_not_fit_are_refused(monkeypatch):
    monkeypatch.setattr("smc.memory.free_memory", lambda: 10**8)
    with pytest.raises(ValueError, match="6,500,000 sub-steps would take"):
        smc.kalman_filter(diffusing(MOVES["the time"], max_dt=1e-6), DATA)
