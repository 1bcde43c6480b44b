"""The regularised filter."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from smc.angles import wrap
from tests.builders import custom, frame, transition, walk
from tests.particle.test_failures import dead_reckoning, hidden_constant


def constant(start, observe, **options):
    return custom(lambda x, step: {"x": x.x}, lambda x, step: {"y": observe(x.x)}, {"x": start}, **options)


def assert_near(result, mean, std):
    """The last mean is within its own error bar, which is a small one, and the spread is right to a fifth."""
    last = result.mean.iloc[-1], result.mcse.iloc[-1], result.std.iloc[-1]
    assert np.all(np.abs(last[0] - mean) < np.minimum(4 * last[1], 0.5 * std))
    np.testing.assert_allclose(last[2], std, rtol=0.2)


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")  # The vague start leaves few particles in the first rows.
@pytest.mark.parametrize("method", ["bootstrap", "guided", "auxiliary"])
def test_dead_reckoning_is_kept_on_track(method):
    model, data = dead_reckoning(0.001, 100, 400)
    exact = smc.kalman_filter(model, data)
    result = smc.particle_filter(model, data, n_particles=5000, method=method, regularize=True, rng=0)
    assert_near(result, exact.mean.iloc[-1], exact.std.iloc[-1])
    assert result.method.endswith("regularised")


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
def test_error_bars_allow_for_the_drift_of_a_constant():
    model, data = hidden_constant()
    exact = smc.kalman_filter(model, data).mean.iloc[-1]
    runs = [smc.particle_filter(model, data, n_particles=2000, regularize=True, rng=seed) for seed in range(20)]
    assert np.mean([np.abs(run.mean.iloc[-1] - exact) < 2 * run.mcse.iloc[-1] for run in runs]) >= 0.8


@pytest.mark.parametrize("method", ["bootstrap", "rao_blackwell"])
def test_a_rate_stays_positive_and_has_its_conjugate_posterior(method, engine):
    def move(x, step):
        return {"x": x.x, "other": smc.Normal(x.other, 1.0)}

    model = custom(move, lambda x, step: {"y": smc.Poisson(x.x)}, {"x": smc.Gamma(2, rate=1), "other": 0.0})
    counts = np.r_[np.zeros(30), 1, 0, 1]
    options = {"n_particles": 4000, "method": method, "engine": engine}
    result = smc.particle_filter(model, frame(counts), regularize=True, rng=0, **options)
    exact = stats.gamma(2 + counts.sum(), scale=1 / (1 + len(counts)))
    assert result.particles.x.min() > 0 and result.particles.x.nunique() > 3500
    assert abs(result.mean.x.iloc[-1] - exact.mean()) < 0.5 * exact.std()


@pytest.mark.parametrize(
    ("start", "move"),
    [
        (smc.Uniform(2, 5), lambda x: x),
        (stats.uniform(2, 3), lambda x: x),
        (3.0, lambda x: smc.TruncatedNormal(x, 0.2, 2, 5)),
    ],
)
def test_the_bounds_of_the_start_and_of_the_transition_hold(start, move):
    def observe(x, step):
        return {"y": smc.Normal(np.sqrt(5 - x.x) * np.sqrt(x.x - 2) / 10 + x.x, 1.0)}

    model = custom(lambda x, step: {"x": move(x.x)}, observe, {"x": start})
    data = frame(np.full(40, 5.1), np.repeat(np.arange(20), 2))  # A second reading sees the jitter before any move.
    result = smc.particle_filter(model, data, regularize=True, ess_threshold=1, rng=0)
    assert 4.9 < result.particles.x.max() < 5


def test_an_angle_is_jittered_across_the_cut():
    model = constant(smc.Uniform(-np.pi, np.pi), lambda x: smc.Normal(x, 0.5), angles=["x", "y"])
    readings = wrap(np.pi + np.random.default_rng(0).normal(0, 0.5, 200))
    result = smc.particle_filter(model, frame(readings), n_particles=4000, regularize=True, rng=0)
    exact_mean, exact_std = np.pi + wrap(readings - np.pi).mean(), 0.5 / np.sqrt(200)
    assert abs(wrap(result.mean.x.iloc[-1] - exact_mean)) < 0.3 * exact_std
    assert result.std.x.iloc[-1] == pytest.approx(exact_std, rel=0.1) and result.particles.x.abs().max() <= np.pi


def test_discrete_states_and_constraints_are_left_alone():
    def start(x, step, rng):
        gear = np.where(step.t == 1, np.where(x.label == 1, 0.25, 0.75), x.gear)
        return {"x": x.x, "rest": np.where(step.t == 1, 7 - x.x + x.label, x.rest), "label": x.label, "gear": gear}

    initial = {"x": smc.Normal(0, 1), "rest": 0.0, "label": smc.Bernoulli(0.5), "gear": 0.5}
    model = custom(type("Move", (smc.Transition,), {"sample": staticmethod(start)})(), None, initial)
    last = smc.particle_filter(model, frame(np.r_[np.nan, np.zeros(50)]), regularize=True, rng=0).particles
    assert set(last.label) == {0, 1} and set(last.gear) == {0.25, 0.75} and last.x.nunique() == 1000
    np.testing.assert_allclose(last.x + last.rest - last.label, 7, atol=1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["bootstrap", "auxiliary"])
def test_live_equals_batch_across_a_checkpoint(method, engine, tmp_path):
    model, data = dead_reckoning(n_rows=30)
    options = {"n_particles": 3000, "method": method, "engine": engine, "regularize": True, "rng": 0}
    batch, live = smc.particle_filter(model, data, **options), smc.ParticleFilter(model, **options)
    live.update(data[:15].rename_axis("t")).save(tmp_path / "filter.npz")
    live = smc.ParticleFilter.load(tmp_path / "filter.npz", model).update(data[15:].rename_axis("t"))
    assert live.log_likelihood == batch.log_likelihood == smc.log_likelihood(model, data, **options)
    pd.testing.assert_frame_equal(live.particles, batch.particles, check_exact=True)


def test_refusals():
    with pytest.raises(ValueError, match="biases the likelihood"):
        smc.pmmh(lambda q: walk(q), {"q": smc.HalfNormal(1)}, [1.0, 2.0], regularize=True)
    with pytest.raises(ValueError, match="regularize must be True or False"):
        smc.particle_filter(walk(), [1.0], regularize=0.1)


def test_a_rare_switch_between_fractions_is_left_alone():
    def sample(x, step, rng):
        return {"x": np.where(rng.random(len(x)) < 0.002, 2 - x.x, x.x)}

    model = custom(transition(sample=sample), lambda x, step: {"y": smc.Normal(0, x.x)}, {"x": 0.5})
    data = frame(np.random.default_rng(0).normal(0, np.repeat([0.5, 1.5], 40)))
    result = smc.particle_filter(model, data, n_particles=20_000, regularize=True, ess_threshold=1, rng=0)
    assert set(result.particles.x) <= {0.5, 1.5}


def test_a_bound_that_is_a_covariate_leaves_live_equal_to_batch():
    model = custom(lambda x, step: {"x": smc.TruncatedNormal(x.x, 0.5, 0, step["cap"])}, initial={"x": 0.5})
    data, options = (
        frame(np.full(10, 1.9), cap=2.0).rename_axis("t"),
        {"regularize": True, "ess_threshold": 1, "rng": 0},
    )
    live = smc.ParticleFilter(model, **options).update(data)
    assert live.log_likelihood == smc.particle_filter(model, data, **options).log_likelihood


def test_a_bound_that_is_a_covariate_holds(engine):
    model = custom(lambda x, step: {"x": smc.TruncatedNormal(x.x, 0.5, 0, step["cap"])}, initial={"x": 0.5})
    data = frame(np.full(20, 1.9), np.repeat(np.arange(10), 2), cap=2.0)
    result = smc.particle_filter(model, data, regularize=True, ess_threshold=1, engine=engine, rng=0)
    assert 1.9 < result.particles.x.max() <= 2
