"""Maximum likelihood, against statsmodels and against the Kalman filter."""

import math

import numpy as np
import pytest
import statsmodels.api as sm

import smc
from tests.builders import custom, opaque, transition, walk
from tests.inference.problems import NILE, Drift, Gauge, level

START = {"drift": 90.0, "noise": 60.0}


def variances(q, r):
    return walk(q, r, smc.Diffuse())


@pytest.mark.parametrize("start", [(1000, 10_000), (1, 1), (1e7, 1e-3)])
def test_the_nile_maximum_from_anywhere(start):
    fit = smc.maximum_likelihood(variances, dict(zip("qr", start, strict=True)), NILE.volume.to_numpy())
    assert fit.parameters.tolist() == pytest.approx([1469.18, 15098.5], rel=1e-4)
    assert fit.log_likelihood == pytest.approx(-632.5456, abs=1e-4) and fit.summary().low.tolist() == [0, 0]


@pytest.mark.parametrize("unit", [1, 1e-6])
@pytest.mark.parametrize("bounds", [None, {"q": (0, 1e5), "r": (-1e6, None)}])
def test_standard_errors(unit, bounds):
    model = sm.tsa.UnobservedComponents(NILE.volume.to_numpy(), "llevel", use_exact_diffuse=True)
    truth = model.smooth([15098.5, 1469.18], cov_type="approx").bse[::-1]
    fit = smc.maximum_likelihood(
        lambda q, r: variances(q * unit**2, np.abs(r) * unit**2),
        {"q": 1500, "r": 15_000},
        NILE.volume.to_numpy() * unit,
        bounds=bounds,
        n_starts=1,
    )
    assert fit.standard_errors.tolist() == pytest.approx(truth, rel=0.01)


def test_a_flat_likelihood_has_no_standard_error():
    alternating = np.tile([1.0, -1.0], 20)
    with pytest.warns(smc.ConvergenceWarning, match=r"no peak in \['q'\]"):
        fit = smc.maximum_likelihood(variances, {"q": 1, "r": 1}, alternating)
    assert fit.parameters.q < 1e-5 and np.isnan(fit.standard_errors.q) and fit.standard_errors.r > 0
    with pytest.warns(smc.ConvergenceWarning, match="cannot tell"):
        fit = smc.maximum_likelihood(lambda a, b: variances(1469, a * b), {"a": 100, "b": 100}, NILE.volume.to_numpy())
    assert fit.standard_errors.isna().all()


def test_vector_parameters_and_found_bounds():
    def build(scales, rho):
        return walk(scales[0] ** 2, scales[1], smc.Normal(0, scales[0] / np.sqrt(1 - rho**2)), F=rho)

    data = build([1, 0.5], 0.8).simulate(500, rng=0)[1]
    fit = smc.maximum_likelihood(build, {"scales": [2, 2], "rho": 0}, data)
    assert fit.summary()[["low", "high"]].to_numpy().tolist() == [[0, np.inf], [0, np.inf], [-1, 1]]
    assert np.all(np.abs(fit.parameters - [1, 0.5, 0.8]) < 4 * fit.standard_errors)
    assert smc.kalman_filter(build(**fit.arguments), data).log_likelihood == pytest.approx(fit.log_likelihood)


def by_matrices(drift, noise):
    gauge = smc.LinearGaussianObservation(1, noise**2, columns=["volume"])
    return smc.StateSpaceModel({"level": smc.Normal(1100, 2 * drift)}, smc.LinearGaussianTransition(1, drift**2), gauge)


def from_a_constant(drift, noise):
    return smc.StateSpaceModel({"level": 9 * noise}, Drift(drift), Gauge(noise), t0=1870)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("method", "build"), [("mcem", level), ("if2", level), ("if2", by_matrices), ("mcem", from_a_constant)]
)
@pytest.mark.slow_where("by_matrices|constant")
def test_the_particle_methods_reach_the_kalman_maximum(method, build):
    top = smc.maximum_likelihood(build, START, NILE).log_likelihood
    fit = smc.maximum_likelihood(build, START, NILE, method=method, rng=0)
    exact = smc.kalman_filter(build(**fit.parameters), NILE).log_likelihood
    assert top - 0.3 < exact <= top and abs(fit.log_likelihood - exact) < 5 * fit.log_likelihood_se


@pytest.mark.thorough
def test_if2_on_the_numpy_engine():
    def build(r):
        return custom(observe=lambda x, step: {"y": smc.Normal(opaque(x.x), r)})

    data = walk(R=9).simulate(30, rng=0)[1]
    fit = smc.maximum_likelihood(build, {"r": 1.0}, data, n_starts=1, n_iterations=30, n_particles=1000, rng=0)
    top = smc.maximum_likelihood(lambda r: walk(R=r**2), {"r": 1.0}, data).log_likelihood
    assert "IF2" in fit.method and smc.kalman_filter(walk(R=fit.parameters.r**2), data).log_likelihood > top - 0.3


def test_a_search_that_is_cut_short_warns():
    with pytest.warns(smc.ConvergenceWarning, match="may not have reached the top"):
        smc.maximum_likelihood(level, {"drift": 900, "noise": 900}, NILE, method="mcem", n_iterations=3, rng=0)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda q: walk(math.sqrt(q)), {"method": "if2"}, "must take arrays"),
        (lambda q: walk(q if q > 0 else 1), {"method": "if2"}, "must take arrays"),
        *(
            (
                lambda q, reduce=reduce: custom(observe=lambda x, step: {"y": smc.Normal(x.x, reduce([q, q / 2]))}),
                {"engine": "numpy", "method": "if2"},
                "runs across the particles",
            )
            for reduce in (np.mean, np.max, np.linalg.norm)
        ),
        (
            lambda q: custom(transition(sample=lambda x, step, rng: {"x": rng.normal(x.x, q)})),
            {"method": "mcem"},
            "defines only sample. Use method='if2'",
        ),
        (lambda q: walk(q), {"bounds": {"Q": (0, 1)}}, "Did you mean 'q'"),
        (lambda q: walk(q), {"bounds": {"q": (1, 2)}}, "q=1, which must lie strictly between 1 and 2"),
        (lambda q: walk(q), {"bounds": {"q": 0}}, r"must be \(low, high\)"),
        (lambda q: walk(R=q - 0.9), {}, "With q=.*pass bounds"),
    ],
)
def test_slips_are_named(build, options, message):
    with pytest.raises(ValueError, match=message):
        smc.maximum_likelihood(build, {"q": 1.0}, [1, 2, 3], rng=0, **options)


def test_an_autoregression_gains_nothing_by_turning_diffuse():
    def build(phi):
        return smc.models.structural([smc.models.Autoregression([phi], 50)], 1.0)

    data, grid = build(0.93).simulate(60, rng=0)[1], np.linspace(0.7, 0.99, 30)
    top = grid[np.argmax([smc.kalman_filter(build(phi), data).log_likelihood for phi in grid])]
    assert smc.maximum_likelihood(build, {"phi": 0.5}, data, n_starts=1).parameters.phi == pytest.approx(top, abs=0.01)
    with pytest.raises(smc.ModelError, match="likelihoods cannot be compared"), pytest.warns(match="not stationary"):
        smc.maximum_likelihood(build, {"phi": 1.0}, data)


def test_a_range_that_hangs_on_another_parameter():
    def build(v, c):
        pair = smc.LinearGaussianObservation([[0], [0]], [[v, c], [c, v]], columns=["y", "z"])
        return custom(observe=pair)

    data = build(8, 2.5).simulate(100, rng=0)[1]
    with pytest.warns(smc.ConvergenceWarning) as caught:
        smc.maximum_likelihood(build, {"v": 1.0, "c": 0.1}, data, method="mcem", n_particles=20, n_iterations=8, rng=0)
    assert any("'c' was kept from passing 1" in str(warning.message) for warning in caught)
    fit = smc.maximum_likelihood(build, {"v": 8.0, "c": 1.5}, data, bounds={"v": (0, None)}, n_starts=1)
    assert fit.parameters.tolist() == pytest.approx([np.mean(data**2), np.mean(data.y * data.z)], rel=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(("origin", "bounds"), [(1000, None), (5e6, None), (1000, {"mu": (0, None)})])
def test_if2_finds_a_parameter_that_is_large_beside_its_error(origin, bounds):
    def build(mu, r):
        return custom(lambda x, step: {"x": smc.Normal(x.x / 2, 0.5)}, lambda x, step: {"y": smc.Normal(mu + x.x, r)})

    data, start = build(origin, 1).simulate(100, rng=1)[1], {"mu": origin - 5.0, "r": 1.5}
    top = smc.maximum_likelihood(build, start, data, n_starts=1).log_likelihood
    fit = smc.maximum_likelihood(build, start, data, method="if2", bounds=bounds, n_starts=1, rng=0)
    assert smc.kalman_filter(build(**fit.parameters), data).log_likelihood > top - 0.3


@pytest.mark.parametrize("excess", [0.5, 0.1, 0.02])
def test_a_standard_error_near_a_bound(excess):
    y = np.array([1.0, -1.0] * 10) * math.sqrt(1 + excess)  # independent, with variance 1 + q
    fit = smc.maximum_likelihood(lambda q: walk(q, start=smc.Normal(0, np.sqrt(q)), F=0.0), {"q": 1.0}, y)
    assert fit.standard_errors.q == pytest.approx((1 + excess) * math.sqrt(2 / 20), rel=0.005)


@pytest.mark.filterwarnings("ignore:The likelihood has no peak")
def test_a_noisy_likelihood_is_measured_with_more_particles():
    options = {"bounds": {"drift": (38, 39), "noise": (120, 121)}, "n_particles": 2, "n_iterations": 1, "n_starts": 1}
    fit = smc.maximum_likelihood(level, {"drift": 38.5, "noise": 120.5}, NILE, method="if2", rng=0, **options)
    exact = smc.kalman_filter(level(**fit.parameters), NILE).log_likelihood
    assert fit.log_likelihood_se < 0.7 and abs(fit.log_likelihood - exact) < 5 * fit.log_likelihood_se


def test_a_search_can_start_from_an_estimate():
    first = smc.maximum_likelihood(level, START, NILE).parameters
    assert smc.maximum_likelihood(level, first, NILE).parameters.tolist() == pytest.approx(first.tolist(), rel=1e-4)


@pytest.mark.parametrize("b", [0.5, 0.05])
@pytest.mark.parametrize("join", [np.add, np.multiply, np.hypot])
def test_a_bent_ridge_has_no_standard_errors(join, b):
    data, bounds = walk(F=0.5).simulate(100, rng=1)[1], dict.fromkeys("ab", (0, None))
    with pytest.warns(smc.ConvergenceWarning, match="no peak"):
        fit = smc.maximum_likelihood(lambda a, b: walk(R=join(a, b), F=0.5), {"a": 1.0, "b": b}, data, bounds=bounds)
    assert fit.standard_errors.isna().any()
