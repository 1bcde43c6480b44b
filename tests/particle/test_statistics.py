"""The bootstrap filter is right as a Monte Carlo method."""

import numpy as np
import pytest
from scipy import stats

import smc
from smc.kernels.resampling import SCHEMES
from smc.particle.options import Options
from smc.particle.running import Filter
from smc.ssm.model import specify
from smc.ssm.schedule import Schedule
from tests.builders import custom, everything, sensor, walk
from tests.oracles import assert_filter_matches, assert_mean, many_log_likelihoods
from tests.test_published import local_level

MODEL, Y = walk(Q=0.3), [0.8, -0.4, np.nan, 1.2, 0.5]


def likelihood_ratios(scheme, threshold, engine, n_runs):
    options = {"resampling": scheme, "ess_threshold": threshold, "engine": engine}
    return np.exp(many_log_likelihoods(MODEL, Y, n_runs, **options) - smc.kalman_filter(MODEL, Y).log_likelihood)


@pytest.mark.thorough
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("threshold", [0.0, 0.5, 0.8, 1.0])
@pytest.mark.parametrize("n_runs", [5000, pytest.param(200_000, marks=pytest.mark.slow)])
@pytest.mark.slow_where("-0.0-[mrs][^y]")
def test_the_likelihood_is_unbiased_with_four_particles(scheme, threshold, n_runs):
    assert_mean(likelihood_ratios(scheme, threshold, "compiled", n_runs), 1.0)


@pytest.mark.thorough
def test_unbiased_on_the_numpy_engine_and_the_check_can_fail():
    ratios = likelihood_ratios("systematic", 0.8, "numpy", 3000)
    assert_mean(ratios, 1.0)
    with pytest.raises(AssertionError):
        assert_mean(np.log(ratios), 0.0)  # the logarithm is biased


def test_the_error_falls_as_the_root_of_n():
    model, nile = local_level(smc.Normal(1100, 200)), smc.datasets.load("nile")
    exact, sizes, errors = smc.kalman_filter(model, nile).mean, [500, 2000, 8000, 32_000], []
    for n in sizes:
        runs = (smc.particle_filter(model, nile, n_particles=n, quantiles=(), rng=[n, seed]) for seed in range(25))
        errors += [(np.log(n), np.log(((run.mean - exact) ** 2).to_numpy().mean()) / 2) for run in runs]
    fit = stats.linregress(*zip(*errors, strict=True))
    assert fit.stderr < 0.02
    assert fit.slope == pytest.approx(-0.5, abs=4 * fit.stderr)


def test_quantiles_match_kalman(engine):
    runs = [
        smc.particle_filter(MODEL, Y, n_particles=4000, quantiles=[0.1, 0.5], engine=engine, rng=s) for s in range(16)
    ]
    for level in (0.1, 0.5):
        assert_mean([run.quantile(level) for run in runs], smc.kalman_filter(MODEL, Y).quantile(level).to_numpy())


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["bootstrap", "guided", "auxiliary"])
def test_everything_at_once(method, engine):
    assert_filter_matches(*everything(), engine, method=method)


def test_a_hidden_markov_model_matches_enumeration(engine):
    switching, rates, counts = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([1.0, 6.0]), [0, 7, 5, 1]
    model = custom(
        lambda x, step: {"x": smc.Categorical(smc.lookup(switching, x.x))},
        lambda x, step: {"y": smc.Poisson(smc.lookup(rates, x.x))},
        {"x": smc.Bernoulli(0.5)},
    )
    joint = np.full(2, 0.5) * stats.poisson.pmf(counts[0], rates)
    for count in counts[1:]:
        joint = joint @ switching * stats.poisson.pmf(count, rates)
    runs = [smc.particle_filter(model, counts, engine=engine, rng=seed) for seed in range(40)]
    assert runs[0].particles.x.dtype == np.int64
    assert_mean([np.exp(run.log_likelihood) for run in runs], joint.sum())
    assert_mean([run.mean.x[3] for run in runs], joint[1] / joint.sum())


def test_a_joint_mixture_with_a_missing_cell_and_an_angle(engine):
    def parts(x, step):
        components = [smc.MultivariateNormal([x.x, 3.0], s * np.array([[1, 0.5], [0.5, 1]])) for s in (0.1, 1)]
        return {("a", "b"): smc.Mixture(components, [0.7, 0.3])}

    model = custom(observe=sensor(parts, ["a", "b"]), initial={"x": 0.0}, angles=["b"])
    expected = np.log(stats.norm.pdf(2 * np.pi - 6, scale=np.sqrt([0.1, 1])) @ [0.7, 0.3])
    assert smc.log_likelihood(model, [[np.nan, -3.0]], engine=engine) == pytest.approx(expected)


@pytest.mark.thorough
@pytest.mark.parametrize("errors", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_offspring_in_the_loop_match_the_weights_across_blocks(scheme, errors):
    """The particles stand in order, so that the blocks' weights differ by orders of size."""
    n, options = 700, Options(700, resampling=scheme, ess_threshold=1)
    run = Filter(Schedule.on_data(specify(walk()), [1.0], "filter"), options).start(
        0, options.settings(np.zeros(0), errors)
    )
    counts = []
    for key in range(3000):
        run.restart(key)
        run.cloud.particles[0, 0] = np.linspace(-6, 3, n)
        run.advance()
        counts.append(np.bincount(run.cloud.ancestors, minlength=n))
    expected = n * run.cloud.weights()
    assert_mean(np.array(counts)[:, expected > 0.1], expected[expected > 0.1], slack=3 / 3000)
    if scheme == "systematic":
        assert np.abs(counts - expected).max() < 1
