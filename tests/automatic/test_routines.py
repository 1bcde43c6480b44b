"""The automatic routines: what they choose, that they meet their tolerance, and that they say when they cannot."""

import time
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from tests.builders import custom, opaque, transition, walk
from tests.oracles import on_a_grid
from tests.switching import JUMPY, enumerated, switching

ROUTINES = [smc.auto_filter, smc.auto_smoother]
GRID = np.linspace(-12, 12, 2401)


def counts(route=lambda values: values):
    return custom(
        lambda x, step: {"x": smc.Normal(0.8 * route(x.x), 0.5)}, lambda x, step: {"y": smc.Poisson(np.exp(x.x))}
    )


def sharp():
    """A sensor that is slightly curved, and has a hundredth of the move's noise."""
    return custom(observe=lambda x, step: {"y": smc.Normal(x.x + 0.01 * np.sin(x.x), 0.01)})


def heavy_tailed():
    return custom(observe=lambda x, step: {"y": smc.StudentT(4, x.x, 0.01)})


def simulated(model, n_rows=100):
    return model, model.simulate(n_rows, rng=0)[1]


def reported_error(result):
    return np.sqrt(((result.mcse / result.std) ** 2).mean()).max()


@pytest.mark.thorough
@pytest.mark.parametrize(("routine", "exact"), zip(ROUTINES, [smc.kalman_filter, smc.kalman_smoother], strict=True))
def test_a_linear_model_gets_the_kalman_answer(routine, exact):
    model = walk(start=smc.Diffuse())
    result = routine(model, JUMPY)
    pd.testing.assert_frame_equal(result.to_frame(), exact(model, JUMPY).to_frame())
    assert (result.choice.method, result.choice.error) == ("kalman", 0) and result.choice.trials.empty
    assert "linear-Gaussian" in repr(result) and exact(model, JUMPY).choice is None


@pytest.mark.thorough
@pytest.mark.parametrize(("routine", "exact"), zip(ROUTINES, [smc.hmm_filter, smc.hmm_smoother], strict=True))
def test_finite_states_get_the_exact_sums(routine, exact):
    model = custom(lambda x, step: {"x": smc.Bernoulli(0.2 + 0.6 * x.x)}, initial={"x": smc.Bernoulli(0.5)})
    result = routine(model, JUMPY)
    pd.testing.assert_frame_equal(result.to_frame(), exact(model, JUMPY).to_frame())
    assert result.choice.method == "hmm" and result.provenance.call.startswith(f"smc.{routine.__name__}")
    assert "hidden Markov" in smc.check(model, JUMPY, rng=0).method


def test_an_uncertain_angle_is_not_left_to_the_kalman_filter():
    model = walk(Q=4.0, R=0.1, angles=["x", "y"])
    with pytest.warns(UserWarning, match="whole turn away"):
        smc.kalman_filter(model, [0.0, 3.0, 0.0])
    assert smc.auto_filter(model, [0.0, 3.0, 0.0], rng=0).choice.n_particles


@pytest.mark.thorough
@pytest.mark.parametrize("tolerance", [0.05, 0.015])
@pytest.mark.parametrize("routine", ROUTINES)
def test_the_tolerance_is_met_against_quadrature(routine, tolerance):
    model, data = simulated(counts())
    likelihoods = stats.poisson.pmf(data.y.to_numpy()[:, None], np.exp(GRID))
    _, *answers = on_a_grid(GRID, stats.norm.pdf(GRID), stats.norm.pdf(GRID, 0.8 * GRID[:, None], 0.5), likelihoods)
    weights = answers[ROUTINES.index(routine)]
    means = weights @ GRID
    result = routine(model, data, tolerance=tolerance, rng=0)
    assert result.choice.error == pytest.approx(reported_error(result))
    assert tolerance / 3 < result.choice.error <= tolerance
    assert np.sqrt(np.mean((result.mean.x - means) ** 2 / (weights @ GRID**2 - means**2))) < tolerance
    assert result.reliable and "is within the tolerance" in result.choice.trials.outcome.tolist()


@pytest.mark.thorough
def test_a_run_that_has_missed_a_rare_start_is_not_confirmed():
    start, y = smc.Mixture([smc.Normal(-3, 0.3), smc.Normal(3, 0.3)], [1, 1e-4]), np.full(30, 3.0)
    model = custom(
        lambda x, step: {"x": smc.Normal(x.x, 0.05)}, lambda x, step: {"y": smc.Normal(x.x, 5)}, {"x": start}
    )
    move, likelihoods = stats.norm.pdf(GRID, GRID[:, None], 0.05), stats.norm.pdf(y[:, None], GRID, 5)
    _, weights, _ = on_a_grid(GRID, np.exp(start.logpdf(GRID)), move, likelihoods)
    for seed in range(3):
        with warnings.catch_warnings(action="ignore"):
            result = smc.auto_filter(model, y, max_particles=200_000, rng=seed)
        assert result.mean.x.iloc[-1] == pytest.approx(weights[-1] @ GRID, abs=0.2)


def step_under_a_student_sensor(height):
    model = custom(lambda x, step: {"x": smc.Normal(x.x, 0.2)}, lambda x, step: {"y": smc.StudentT(4, x.x, 0.3)})
    y = np.repeat([0.0, height], 15)
    return model, y, stats.norm.pdf(GRID, GRID[:, None], 0.2), stats.t.pdf(y[:, None], 4, GRID, 0.3)


def outlier_under_student_moves(height):
    model = custom(lambda x, step: {"x": smc.StudentT(3, x.x, 0.1)}, lambda x, step: {"y": smc.StudentT(5, x.x, 0.3)})
    y = np.where(np.arange(20) == 10, height, 0.0)
    return model, y, stats.t.pdf(GRID, 3, GRID[:, None], 0.1), stats.t.pdf(y[:, None], 5, GRID, 0.3)


@pytest.mark.thorough
@pytest.mark.slow_where("-[1-7]$")
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("problem", "height"),
    [(step_under_a_student_sensor, 3), (step_under_a_student_sensor, 4), (outlier_under_student_moves, 6)],
)
def test_a_reading_that_may_be_an_outlier_or_a_jump(problem, height, seed):
    model, y, move, likelihoods = problem(height)
    _, weights, _ = on_a_grid(GRID, stats.norm.pdf(GRID), move, likelihoods)
    means = weights @ GRID
    with warnings.catch_warnings(action="ignore"):
        result = smc.auto_filter(model, y, rng=seed)
    error = np.sqrt(np.mean((result.mean.x - means) ** 2 / (weights @ GRID**2 - means**2)))
    assert error < 0.05 or any("cannot be told" in note for note in result.provenance.warnings)
    assert ("defensive" in result.method) == ("finds a missed peak" in result.choice.trials.outcome.tolist())


def test_a_wide_draw_that_the_model_refuses_ends_only_the_search():
    model = custom(lambda x, step: {"x": smc.Normal(7, 1)}, lambda x, step: {"y": smc.Poisson(x.x)}, {"x": 7.0})
    result = smc.auto_filter(model, [7, 6, 8, 7], rng=0)
    assert result.choice.error <= 0.05 and result.choice.trials.outcome.iloc[-1].startswith("does not apply")


def test_a_rare_switch_that_a_small_run_never_makes_is_found():
    def move(x, step):
        return {"fault": smc.Bernoulli(np.where(x.fault, 1.0, 1e-5)), "x": smc.Normal(0.5 * x.x, 0.1)}

    model = custom(move, lambda x, step: {"y": smc.Normal(x.x + x.fault, 1)}, {"fault": 0, "x": 0.0})
    assert smc.particle_filter(model, np.ones(40), rng=0).mean.fault.iloc[-1] < 0.5
    for seed in range(3):
        with warnings.catch_warnings(action="ignore"):
            result = smc.auto_filter(model, np.ones(40), max_particles=10_000, rng=seed)
        assert result.mean.fault.iloc[-1] > 0.9


def test_an_exact_answer_shows_the_quantiles_that_were_asked_for():
    assert "x_q25" in smc.auto_filter(walk(), JUMPY, quantiles=[0.25]).to_frame()


@pytest.mark.thorough
def test_a_smoothers_errors_come_from_its_runs():
    joint, _, means, _ = enumerated()
    result = smc.auto_smoother(switching(), JUMPY, tolerance=0.02, rng=0)
    assert len(result.runs) == result.choice.n_runs == 8
    np.testing.assert_allclose(result.mcse, stats.sem([run.mean for run in result.runs]))
    assert np.abs((result.mean.x - joint @ means / joint.sum()) / result.std.x).max() < 4 * 0.02
    assert result.paths.index.levshape[0] >= 1000


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("routine", "model", "methods"),
    [
        (smc.auto_filter, counts, ["bootstrap"]),
        (smc.auto_filter, sharp, ["guided", "auxiliary"]),
        (smc.auto_filter, heavy_tailed, ["rao_blackwell"]),
        (smc.auto_smoother, sharp, ["twisted", "guided"]),
        (smc.auto_smoother, heavy_tailed, ["rao_blackwell"]),
    ],
)
def test_it_finds_the_method_that_suits_the_model(routine, model, methods):
    result = routine(*simulated(model()), rng=0)
    assert result.choice.method in methods and result.choice.n_particles < 10_000
    assert result.choice.reason in repr(result)
    assert methods == ["bootstrap"] or "Lost the posterior in a pilot run: bootstrap" in result.choice.reason


@pytest.mark.thorough
@pytest.mark.parametrize("model", [counts, sharp, heavy_tailed])
def test_check_makes_the_same_choice(model):
    model, data = simulated(model(), 40)
    method = smc.auto_filter(model, data, rng=5).choice.method
    assert (
        smc.check(model, data, n_particles=500, rng=5).method
        == smc.check(model, data, method=method, n_particles=500).method
    )


@pytest.mark.parametrize("routine", ROUTINES)
def test_one_seed_gives_one_answer_whatever_the_clock_or_the_threads(routine, monkeypatch):
    model, data = simulated(sharp(), 30)
    first = routine(model, data, rng=1)
    ticks = iter(np.cumsum(np.random.default_rng(0).exponential(100, 10_000)))
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))
    second = routine(model, data, n_threads=1, rng=1)
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame(), check_exact=True)
    pd.testing.assert_frame_equal(first.choice.trials, second.choice.trials)


@pytest.mark.parametrize("routine", ROUTINES)
def test_too_few_particles_warn_and_give_the_accuracy(routine):
    with pytest.warns(smc.ConvergenceWarning, match="0.001 was not met with max_particles=1,500") as caught:
        result = routine(*simulated(counts(), 30), tolerance=0.001, max_particles=1500, rng=0)
    assert result.choice.n_particles == 1500 and result.choice.error == pytest.approx(reported_error(result))
    assert f"reached is {result.choice.error:.2g}" in str(caught[0].message)


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_lost_posterior_is_never_returned_in_silence(routine):
    model = custom(lambda x, step: {"x": smc.Poisson(x.x + 1.0)}, initial={"x": 0})
    with pytest.warns(smc.ConvergenceWarning, match="cannot be told"), pytest.warns(smc.DegeneracyWarning):
        result = routine(model, [0.0, 0.0, 60.0, 60.0], max_particles=5000, rng=0)
    assert not result.reliable and result.choice.error == np.inf


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_reading_that_a_pilot_run_cannot_explain(routine):
    model = custom(observe=lambda x, step: {"y": smc.Uniform(x.x - 2e-4, x.x + 2e-4)})
    result = routine(model, [0.0], tolerance=0.5, rng=0)
    assert abs(result.mean.x[0]) < 1e-4 and "lost the posterior" in result.choice.trials.outcome.tolist()
    with pytest.raises(smc.ZeroLikelihoodError):
        routine(counts(), [-1], max_particles=2000, rng=0)


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_model_that_cannot_be_traced(routine):
    result = routine(counts(opaque), [1, 0, 3, 2], rng=0)
    assert result.engine == "numpy" and result.choice.error <= 0.05


class Ageing(smc.Transition):
    def __init__(self):
        self.age = 0

    def sample(self, x, step, rng):
        self.age += 1
        return {"x": self.age + rng.gamma(2.0, size=len(x))}


def test_each_attempt_begins_with_a_component_as_it_was():
    result = smc.auto_filter(custom(Ageing()), [np.nan] * 3, tolerance=0.01, rng=0)
    assert len(result.choice.trials) > 1
    np.testing.assert_allclose(result.mean.x, [0, 3, 4], atol=0.06)


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_warning_about_the_model_is_given_once(routine):
    with pytest.warns(UserWarning, match="never reads step.dt") as caught:
        routine(counts(), pd.Series([1, 0, 3, 2], [0, 1, 2, 9]), tolerance=0.02, rng=0)
    assert len(caught) == 1


def test_each_track_gets_its_own_choice():
    data = pd.DataFrame({"y": [1, 2, 0, 1], "track": ["a", "a", "b", "b"]}, [0, 1, 0, 1])
    tracks = smc.auto_filter(counts(), data, by="track", rng=0)
    assert tracks["a"].choice.error != tracks["b"].choice.error


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (walk(), {"tolerance": 0}, "tolerance is a positive"),
        (walk(), {"tolerance": "5%"}, "tolerance is a positive"),
        (walk(), {"max_particles": 0}, "max_particles must be"),
        (custom(lambda x, step: {"x": smc.Normal(np.sin(x.x), 1)}, initial={"x": smc.Diffuse()}), {}, "'x'"),
        (custom(transition(lambda x, step: {"X": x.x})), {}, "Did you mean 'x'"),
        (custom(lambda x, step: {"x": smc.Normal(x.x, -1.0)}), {}, "scale of Normal"),
    ],
)
def test_refusals(routine, model, options, message):
    with pytest.raises(ValueError, match=message):
        routine(model, JUMPY, **options)
