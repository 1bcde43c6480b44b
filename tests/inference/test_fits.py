"""The routes of `maximum_likelihood`, what a fit reports, profiles, and the rule for overflow."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import smc
from smc import models
from smc.inference import iterating
from tests.builders import custom, opaque, transition, walk
from tests.inference.problems import NILE, level, unconverged
from tests.inference.test_gradients import COUNTS, counts, counts_by_quadrature
from tests.oracles import reference_frame
from tests.real_models import van_drivers_of, volatility_of

START = {"drift": 90.0, "noise": 60.0}
QUICK = {"n_starts": 1, "n_particles": 500, "n_iterations": 40, "rng": 0}


@pytest.fixture(scope="module")
def exact():
    return smc.maximum_likelihood(level, START, NILE)


def test_criteria_and_intervals_of_a_normal_sample():
    y = np.array([1.0, 4.0, np.nan, 2.0, 6.0, 3.0])

    def build(mu, sigma):
        return custom(observe=lambda x, step: {"y": smc.Normal(mu, sigma)})

    fit, sigma, z = smc.maximum_likelihood(build, {"mu": 1.0, "sigma": 1.0}, y), np.nanstd(y), stats.norm.ppf(0.95)
    top = np.nansum(stats.norm.logpdf(y, 3.2, sigma))
    assert (fit.aic, fit.bic) == pytest.approx((4 - 2 * top, 2 * np.log(5) - 2 * top))
    ends = [3.2 + z * sigma / 5**0.5 * np.array([-1, 1]), sigma * np.exp(z / 10**0.5 * np.array([-1, 1]))]
    np.testing.assert_allclose(fit.confidence_intervals(0.9), ends, rtol=1e-4)
    assert "97.5%" in repr(fit) and "inf" not in repr(fit) and list(fit.summary()) == ["estimate", "se", "low", "high"]
    reach = sigma * np.sqrt(np.exp(stats.chi2.ppf(0.95, 1) / 5) - 1)
    assert smc.profile(build, fit, y, "mu").interval == pytest.approx((3.2 - reach, 3.2 + reach), abs=0.005)
    assert pickle.loads(pickle.dumps(fit)).aic == fit.aic


@pytest.mark.parametrize("method", ["extended", "unscented", "imm", "laplace", "twisted"])
def test_each_approximation_is_exact_on_a_linear_model(method, exact):
    fit = smc.maximum_likelihood(level, START, NILE, method=method, n_starts=1, rng=0)
    np.testing.assert_allclose(fit.summary(), exact.summary(), rtol=1e-3)


@pytest.mark.parametrize("method", ["gradient", "bootstrap", "if2", "guided", "rao_blackwell"])
@pytest.mark.slow_where("bootstrap|rao")
def test_a_particle_fit_has_standard_errors(method, exact):
    fit = smc.maximum_likelihood(level, START, NILE, method=method, **QUICK)
    assert smc.kalman_filter(level(**fit.arguments), NILE).log_likelihood > exact.log_likelihood - 0.3
    np.testing.assert_allclose(
        fit.standard_errors / fit.parameters, exact.standard_errors / exact.parameters, rtol=0.35
    )


def test_the_standard_errors_of_many_parameters_come_from_gradients():
    def build(means):
        return custom(
            lambda x, step: {"x": smc.Normal(x.x / 2, 0.5)},
            lambda x, step: {"y": smc.Normal(x.x + sum(means[k] * (step["u"] == k) for k in range(8)), 1)},
        )

    data = pd.DataFrame({"y": np.random.default_rng(0).normal(2, 1, 80), "u": np.arange(80) % 8})
    top = smc.maximum_likelihood(build, {"means": [1.0] * 8}, data)
    fit = smc.maximum_likelihood(build, {"means": [1.0] * 8}, data, method="gradient", **QUICK)
    assert np.abs((fit.parameters - top.parameters) / top.standard_errors).max() < 0.3
    np.testing.assert_allclose(fit.standard_errors, top.standard_errors, rtol=0.15)


@pytest.mark.thorough
def test_finite_states_are_fitted_exactly():
    def build(stay, mean):
        def move(x, step):
            return {"x": smc.Bernoulli(np.where(x.x, stay, 1 - stay))}

        return custom(move, lambda x, step: {"y": smc.Normal(mean * x.x, 1)}, {"x": smc.Bernoulli(0.5)})

    data = build(0.9, 2.0).simulate(300, rng=0)[1]
    fit = smc.maximum_likelihood(build, {"stay": 0.6, "mean": 1.0}, data)
    assert "hidden Markov" in fit.method and np.all(np.abs(fit.parameters - [0.9, 2]) < 4 * fit.standard_errors)
    prior = {"stay": smc.Uniform(0, 1), "mean": smc.Uniform(0, 5)}
    posterior = smc.kalman_mcmc(build, prior, data, n_draws=500, n_paths=5, rng=0)
    assert np.all(np.abs(posterior.draws.mean() - fit.parameters) < 0.5 * fit.standard_errors)
    assert set(posterior.states.paths.x) == {0, 1}


def test_the_twisted_filter_corrects_the_laplace_approximation():
    """Binary readings are the approximation's worst case. Each row has its own state, so quadrature is simple."""
    y = 1.0 * (np.arange(600) % 5 > 0)

    def build(mu):
        return custom(
            lambda x, step: {"x": smc.Normal(mu, 2)},
            lambda x, step: {"y": smc.Bernoulli(special.expit(x.x))},
            {"x": smc.Normal(mu, 2)},
        )

    def chance(mu):
        return stats.norm(mu, 2).expect(special.expit)

    top = optimize.brentq(lambda mu: chance(mu) - 0.8, 0, 5)
    error = (0.16 / 600) ** 0.5 * 2e-3 / (chance(top + 1e-3) - chance(top - 1e-3))
    fit, rough = (smc.maximum_likelihood(build, {"mu": 1.0}, y, method=method, rng=0) for method in ("auto", "laplace"))
    assert "twisted" in fit.method and abs(fit.parameters.mu - top) < 0.3 * error < abs(rough.parameters.mu - top)
    assert fit.standard_errors.mu == pytest.approx(error, rel=0.2)


def test_a_profile_by_the_twisted_filter():
    def build(mu):
        return counts(mu, 0.7, 0.4)

    fit = smc.maximum_likelihood(build, {"mu": 1.0}, COUNTS, rng=0)
    cut = -optimize.minimize_scalar(lambda mu: -counts_by_quadrature([mu, 0.7, 0.4]), (0, 1)).fun - 1.9207
    ends = [optimize.brentq(lambda mu: counts_by_quadrature([mu, 0.7, 0.4]) - cut, 0.8, end) for end in (-2, 3)]
    assert smc.profile(build, fit, COUNTS, "mu", rng=0).interval == pytest.approx(ends, abs=0.03)


def test_a_noisy_profile_is_near_the_exact_one_and_allows_for_its_noise(exact):
    fit = smc.maximum_likelihood(level, START, NILE, method="gradient", **QUICK)
    noisy, truth = (
        smc.profile(level, fit, NILE, "noise", rng=0),
        smc.profile(level, exact, NILE, "noise"),
    )
    assert noisy.interval == pytest.approx(truth.interval, abs=0.4 * exact.standard_errors.noise)
    assert noisy.cutoff > truth.cutoff == pytest.approx(1.9207, abs=1e-4) and noisy.table.log_likelihood_se.all()
    assert smc.plot(noisy, Figure().subplots()).get_xlabel() == "noise"


@pytest.mark.parametrize("square", [1.21, 0.8], ids=["inside", "at the bound"])
def test_a_profile_that_reaches_a_bound(square):
    y, best = np.array([1.0, -1.0] * 10) * square**0.5, max(square, 1)

    def build(q):
        return walk(q, start=smc.Normal(0, np.sqrt(q)), F=0.0)

    with warnings.catch_warnings(action="ignore"):
        fit = smc.maximum_likelihood(build, {"q": 1.0}, y)
    high = optimize.brentq(lambda v: 10 * (np.log(v / best) + square / v - square / best) - 1.9207, best, 9) - 1
    assert smc.profile(build, fit, y, "q").interval == pytest.approx((0, high), rel=0.01)
    with pytest.raises(ValueError, match="not those of the fit"):
        smc.profile(build, fit, 2 * y, "q")


@pytest.mark.filterwarnings(unconverged)
@pytest.mark.parametrize(
    ("function", "name"), [(np.abs, "IF2 and gradient steps"), (special.j0, "IF2"), (opaque, "IF2")]
)
def test_the_route_of_a_simulator(function, name):
    def build(rate):
        move = transition(sample=lambda x, step, rng: {"x": rng.poisson(1 + function(rate + 0 * x.x))})
        return custom(move, initial={"x": 1})

    fit = smc.maximum_likelihood(build, {"rate": 1.0}, [1, 2, 1], n_starts=1, n_iterations=2, n_particles=50, rng=0)
    assert fit.method == f"Maximum likelihood by {name}"


@pytest.mark.filterwarnings(unconverged)
def test_a_search_that_wanders_off_returns_its_start(exact):
    options = {"perturbations": 1.0, "cooling": 1, "n_iterations": 2, "n_starts": 1, "n_particles": 200}
    fit = smc.maximum_likelihood(level, exact.arguments, NILE, method="if2", rng=0, **options)
    assert fit.parameters.tolist() == pytest.approx(exact.parameters.tolist()) and fit.starts.log_likelihood[0] < -640


@pytest.mark.filterwarnings(unconverged)
def test_the_controls_of_if2():
    """With no readings, and one particle, a parameter's track is its random walk itself."""

    def build(a, b, c):
        return custom(lambda x, step: {"x": smc.Normal(a + b, 1)}, initial={"x": smc.Normal(c, 1)})

    options = {"perturbations": {"a": 0.1, "b": 0, "c": 0.1}, "cooling": 0.8, "initial_value_parameters": ["c"]}
    options |= {"method": "if2", "n_particles": 1, "n_iterations": 401, "n_starts": 1, "rng": 0}
    fit = smc.maximum_likelihood(build, dict.fromkeys("abc", 1.0), [np.nan] * 16, **options)
    steps = fit.history.diff()[1:401].div(0.8 ** (np.arange(400) / 50), axis=0)
    assert steps.std().tolist() == pytest.approx([0.4, 0, 0.1], rel=4 / 800**0.5)
    assert (fit.parameters.b, fit.n_parameters) == (1, 2)


def test_a_checkpoint_gives_the_unbroken_fit(tmp_path, monkeypatch):
    options = {"method": "bootstrap", **QUICK, "n_starts": 2, "n_iterations": 20, "n_particles": 300}
    whole, advanced, calls = smc.maximum_likelihood(level, START, NILE, **options), iterating._advanced, []

    def interrupted(search, state, stop):
        calls.append((search.name, state.n_done))
        if len(calls) in (3, 9):
            raise KeyboardInterrupt
        return advanced(search, state, stop)

    monkeypatch.setattr(iterating, "_advanced", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            smc.maximum_likelihood(level, START, NILE, checkpoint=tmp_path / "fit.npz", **options)
    resumed = smc.maximum_likelihood(level, START, NILE, checkpoint=tmp_path / "fit.npz", **options)
    pd.testing.assert_frame_equal(resumed.summary(), whole.summary(), check_exact=True)
    assert calls.count(("IF2", 0)) == 2
    with pytest.raises(ValueError, match="saved by another run"):
        smc.maximum_likelihood(level, START, NILE[:50], checkpoint=tmp_path / "fit.npz", **options)


def test_a_parameter_that_is_shared_and_one_for_each_series():
    data = pd.DataFrame({"id": list("aaabbbb"), "y": [1, 2, 3, 10, 12, 11, 13.0]}, [0, 1, 2, 0, 1, 2, 3])

    def build(sigma):
        return models.structural([models.LocalLevel(sigma)], 0)

    assert smc.maximum_likelihood(build, {"sigma": 1.0}, data, by="id").parameters.sigma == pytest.approx(2.2**0.5)
    fit = smc.maximum_likelihood(build, {"sigma": 1.0}, data, by="id", per_series=["sigma"])
    assert fit.arguments["sigma"].to_dict() == pytest.approx({"a": 1, "b": 3**0.5}, rel=1e-5)
    assert smc.profile(build, fit, data, "sigma[b]").estimate == pytest.approx(3**0.5, rel=0.01)


def explosive(spread, scale=1.0, draws=False):
    def sample(x, step, rng):
        rate = np.exp(rng.normal(0, spread, len(x)))
        return {"x": rng.poisson(rate) if draws else rate}

    return custom(transition(sample=sample), lambda x, step: {"y": smc.Normal(np.minimum(x.x, 5), scale)}, {"x": 1.0})


@pytest.mark.parametrize("engine", ["compiled", "numpy"])
@pytest.mark.parametrize(
    ("draws", "spread", "limit"), [(False, 1000, np.log(np.finfo(float).max)), (True, 40, np.log(2.0**52))]
)
def test_a_particle_that_overflows_gets_zero_weight(draws, spread, limit, engine):
    likelihood = smc.Likelihood(lambda s: explosive(s, draws=draws), {"s": 1.0}, [np.nan] * 2, engine=engine)
    alive = stats.norm.cdf(limit / spread)
    data = smc.Likelihood(
        lambda s: explosive(s, 1e6, draws), {"s": 1.0}, [np.nan, 0.0], engine=engine, n_particles=2000
    )
    assert np.exp(data([spread], rng=0) - stats.norm.logpdf(0, 0, 1e6)) == pytest.approx(alive, abs=0.04)
    assert data.n_overflows == 1 and likelihood([1.0], rng=0) == likelihood.n_overflows == 0


def test_a_point_that_overflows_is_rejected_but_a_negative_scale_is_an_error():
    def build(a, b):
        return custom(
            lambda x, step: {"x": smc.Normal(np.exp(x.x + a), 1)}, lambda x, step: {"y": smc.Normal(0, b + 0 * x.x)}
        )

    likelihood = smc.Likelihood(build, {"a": -5.0, "b": 1.0}, [0.0, 0.0])
    assert likelihood([800.0, 1.0], rng=0) == -np.inf and likelihood.n_overflows == 1
    assert np.isfinite(likelihood.value_and_gradient([709.0, 1.0], rng=0)[1]).all()
    with pytest.raises(smc.ModelError, match="scale of Normal"):
        likelihood([709.0, -1.0], rng=0)
    assert smc.Likelihood(lambda s: walk(np.exp(s)), {"s": 1.0}, [0.0, 0.0])([800.0]) == -np.inf


@pytest.mark.thorough
@pytest.mark.parametrize("start", [(0.05, -0.1, 0.1, -0.1), (0.5, 1.0, 1.0, 1.0)])
def test_the_van_drivers(start):
    vans = reference_frame("van_drivers")
    vans["phase"] = 2 * np.pi * np.arange(len(vans)) / 12
    fit = smc.maximum_likelihood(van_drivers_of, dict(zip(["sigma", "b", "c", "s"], start, strict=True)), vans, rng=0)
    assert fit.log_likelihood == pytest.approx(-479.2803, abs=0.02)
    assert fit.parameters.tolist() == pytest.approx([0.0232, -0.2992, 0.0545, -0.1053], abs=5e-4)
    assert fit.standard_errors.tolist() == pytest.approx([0.0078, 0.1476, 0.0343, 0.0345], rel=0.02)
    assert smc.profile(van_drivers_of, fit, vans, "b", rng=0).interval == pytest.approx((-0.586, 0.010), abs=0.003)


@pytest.mark.thorough
@pytest.mark.parametrize("start", [(-1.0, 0.95, 0.2), (1.0, 0.3, 1.0)])
def test_the_pound_and_the_dollar(start):
    returns = reference_frame("gbpusd_1981_85").return_pct
    start = dict(zip(["mu", "phi", "sigma"], start, strict=True))
    fit = smc.maximum_likelihood(volatility_of, start, returns - returns.mean(), rng=0)
    assert fit.log_likelihood == pytest.approx(-918.653, abs=0.06)
    assert np.all(np.abs(fit.parameters - [2 * np.log(0.6315), 0.9741, 0.1715]) < 0.1 * fit.standard_errors)
