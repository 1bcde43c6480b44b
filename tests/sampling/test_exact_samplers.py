import numpy as np
import pytest
from scipy import special, stats

import smc
from smc import sampling
from smc.mcmc.hull import Hull
from tests.builders import custom
from tests.oracles import RARE, assert_mean, assert_within_error, fit_p_value


def test_plain_monte_carlo_reports_root_variance_over_n():
    result = sampling.monte_carlo(lambda x: 1e9 + x, smc.Normal(0, 3), n_samples=200_000, rng=0)
    draws = smc.Normal(0, 3).sample(200_000, 0)
    assert (result.value - 1e9, result.se) == pytest.approx((draws.mean(), stats.sem(draws)), abs=1e-6)


def test_integrals_and_sums():
    assert_within_error(sampling.integral(lambda x: x[:, 0] * np.exp(x[:, 1]), [0, -1], [2, 1], rng=0), 4 * np.sinh(1))
    total = sampling.large_sum(np.sqrt, 10**12, tolerance=1e15, rng=0)
    assert_within_error(total, 2 / 3 * 1e18)
    assert 0.8e15 < total.se <= 1e15


def test_a_tolerance_is_not_met_by_missing_a_rare_event():
    result = sampling.monte_carlo(lambda x: x > 4, smc.Normal(0, 1), n_samples=100, tolerance=3e-6, rng=0)
    assert result.se > 0
    assert_within_error(result, stats.norm.sf(4))
    with pytest.warns(smc.ConvergenceWarning, match="max_samples"):
        sampling.monte_carlo(np.sin, smc.Normal(0, 1), tolerance=1e-9, max_samples=20_000, rng=0)


@pytest.mark.parametrize(
    "distribution", [stats.cauchy(5e6, 1e-3), stats.gamma(0.3), stats.beta(2, 5), stats.weibull_max(2, -9)]
)
def test_inverse_cdf(distribution):
    given = sampling.inverse_cdf(icdf=distribution.ppf, n_samples=2000, rng=0).samples
    found = sampling.inverse_cdf(cdf=distribution.cdf, domain=distribution.support(), n_samples=2000, rng=0).samples
    assert stats.kstest(given, distribution.cdf).pvalue > RARE
    np.testing.assert_allclose(found, given, rtol=1e-9)


def test_box_muller_and_the_gaussian_by_a_factor():
    a, b = sampling.box_muller(*np.random.default_rng(0).random((2, 200_000)))
    assert min(fit_p_value(z, stats.norm()) for z in (a, b, (a + b) / 2**0.5)) > RARE
    factor = np.array([[1.0, 0], [2, 1], [0, -1]])
    sample = sampling.gaussian([1, 2, 3], factor=factor, rng=0)
    centred = sample.samples - [1, 2, 3]
    assert_within_error(sample.expectation(lambda _: centred[:, :, None] * centred[:, None, :]), factor @ factor.T)


def test_a_change_of_variables():
    points = np.array([-1.0, 0.3, 2.0, np.nan])
    root = sampling.Transformed(smc.Exponential(rate=0.5), np.sqrt, np.square, lambda y: np.log(2 * np.abs(y)))
    falling = sampling.Transformed(smc.Gamma(3, rate=1), np.reciprocal, np.reciprocal, lambda y: -2 * np.log(y))
    for distribution, reference in ((root, stats.rayleigh()), (falling, stats.invgamma(3))):
        np.testing.assert_allclose(distribution.logpdf(points), reference.logpdf(points))
        np.testing.assert_allclose(distribution.cdf(points), reference.cdf(points))
        np.testing.assert_allclose(distribution.icdf([0, 0.2, 1]), reference.ppf([0, 0.2, 1]))
        assert fit_p_value(distribution.sample(100_000, 0), reference) > RARE
    A = np.array([[2.0, 1], [0, 3]])
    base = smc.MultivariateNormal([0, 0], np.eye(2))
    joint = sampling.Transformed(base, lambda x: x @ A.T, lambda y: y @ np.linalg.inv(A).T, lambda y: -np.log(6))
    assert joint.logpdf([[0, 2.0]]) == pytest.approx(stats.multivariate_normal(cov=A @ A.T).logpdf([0, 2]))


def test_a_change_of_variables_as_a_sensor(engine):
    def by_hand(x, step):
        return {"y": sampling.Transformed(smc.Normal(x.x, 1), np.exp, np.log, lambda y: -np.log(y))}

    sensors = by_hand, lambda x, step: {"y": smc.LogNormal(x.x, 1)}
    first, second = (smc.log_likelihood(custom(observe=f), [1, 2, 3], engine=engine, rng=0) for f in sensors)
    assert first == pytest.approx(second)


@pytest.mark.parametrize("D", [1, 100, 300])
def test_rejection_from_a_slightly_wider_gaussian(D):
    target, bound = smc.Normal(np.zeros(D), 1), D * np.log(1.01)
    sample = sampling.rejection(
        lambda x: target.logpdf(x).sum(axis=1), smc.Normal(np.zeros(D), 1.01), log_bound=bound, n_samples=3000, rng=0
    )
    assert np.log(sample.acceptance_rate) == pytest.approx(-bound, abs=4 * sample.log_normalizer_se)
    assert sample.samples.shape == (3000, D)
    assert stats.kstest((sample.samples**2).sum(axis=1), stats.chi2(D).cdf).pvalue > RARE


LOG_CONCAVE = [
    (stats.norm(), np.negative),
    (stats.norm(5e6, 1e-4), lambda x: (5e6 - x) * 1e8),
    (stats.norm(-3, 1e8), None),
    (stats.gamma(2.5, scale=1e-7), lambda x: 1.5 / x - 1e7),
    (stats.expon(), lambda x: -np.ones_like(x)),
    (stats.laplace(2), None),
    (stats.uniform(3, 2), np.zeros_like),
    (stats.beta(1, 30), None),
    (stats.truncnorm(-np.inf, -20), np.negative),
    (stats.gumbel_r(), lambda x: np.expm1(-x)),
]


@pytest.mark.parametrize(
    ("distribution", "derivative"),
    [*LOG_CONCAVE, *((distribution, None) for distribution, slope in LOG_CONCAVE if slope)],
)
def test_adaptive_rejection(distribution, derivative):
    def log_target(x):
        return (-np.abs(x - 2) - np.log(2) if distribution.dist.name == "laplace" else distribution.logpdf(x)) + 1000

    sample = sampling.adaptive_rejection(
        log_target, domain=distribution.support(), derivative=derivative, n_samples=200_000, rng=0
    )
    assert fit_p_value(sample.samples, distribution) > RARE
    assert abs(sample.log_normalizer - 1000) <= sample.log_normalizer_se + 1e-9 < 0.01
    assert sample.acceptance_rate > 0.99


def test_adaptive_rejection_finds_the_support_by_itself():
    for distribution in (stats.gamma(3, loc=40), stats.beta(2, 2, loc=-3)):
        sample = sampling.adaptive_rejection(distribution.logpdf, n_samples=100_000, rng=0)
        assert fit_p_value(sample.samples, distribution) > RARE


@pytest.mark.thorough
def test_the_first_draw_of_an_envelope_is_exact_and_cheap():
    rng, evaluations = np.random.default_rng(0), []

    def log_density(x):
        evaluations.append(len(x))
        return 2 * np.log(x) - x

    draws = [Hull(log_density, (0, np.inf), guess=2.5, scale=2).draw(1, rng)[0] for _ in range(4000)]
    assert stats.kstest(draws, stats.gamma(3).cdf).pvalue > RARE
    assert sum(evaluations) / 4000 < 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sampling.rejection(stats.norm.logpdf, smc.Normal(0, 0.9), log_bound=0.3, rng=0), "too low"),
        (lambda: sampling.rejection(stats.norm.logpdf, stats.t(3), log_bound=9, max_proposals=5000), "ran out"),
        (lambda: sampling.adaptive_rejection(stats.t(3).logpdf, rng=0), "not concave"),
        (lambda: sampling.adaptive_rejection(lambda x: np.logaddexp(-((x - 2) ** 2), -((x + 2) ** 2))), "not concave"),
        (lambda: sampling.adaptive_rejection(stats.gamma(0.5).logpdf, domain=(0, np.inf), rng=0), "not concave"),
        (lambda: sampling.adaptive_rejection(stats.norm.logpdf, derivative=lambda x: -x / 9, rng=0), "derivative"),
        (lambda: sampling.adaptive_rejection(lambda x: -x), "no density"),
        (lambda: sampling.adaptive_rejection(lambda x: np.log(x) - x), "NaN"),
        (lambda: sampling.adaptive_rejection(np.negative, domain=(1, 0)), "domain"),
        (lambda: sampling.inverse_cdf(cdf=lambda x: x, domain=(0, 2)), "must be 1"),
        (lambda: sampling.inverse_cdf(), "exactly one"),
        (lambda: sampling.monte_carlo(np.sum, smc.Normal(0, 1)), "for each draw"),
        (lambda: sampling.Transformed(smc.Normal(0, 1), np.exp, np.log, np.log), "log_jacobian"),
        (lambda: sampling.Transformed(smc.Normal(0, 1), np.square, np.sqrt, np.log), "one-to-one"),
        (lambda: sampling.tempered_smc(lambda x: x * np.nan, smc.Normal(0, 1)), "NaN"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.thorough
def test_tempered_smc_gives_the_evidence_and_honest_errors():
    y, d = np.array([1.0, -2, 0.5]), 3
    exact = stats.norm(0, np.hypot(2, 0.1)).logpdf(y).sum()
    prior, options = smc.Normal(np.zeros(d), 2), {"n_samples": 5000, "chain_length": 50}
    runs = [
        sampling.tempered_smc(lambda x: smc.Normal(x, 0.1).logpdf(y).sum(axis=1), prior, rng=s, **options)
        for s in range(60)
    ]
    assert_mean([np.exp(run.log_normalizer - exact) for run in runs], 1.0)
    assert_mean([((run.log_normalizer - exact) / run.log_normalizer_se) ** 2 for run in runs], 1.0)
    values, errors = np.array([run.expectation() for run in runs]).swapaxes(0, 1)
    assert_mean((((values - y * 4 / 4.01) / errors) ** 2).mean(axis=1), 1.0)


def test_tempered_smc_recovers_two_distant_modes():
    def log_likelihood(x):
        return special.logsumexp(
            [np.log(0.3) + stats.norm.logpdf(x, -10), np.log(0.7) + stats.norm.logpdf(x, 10)], axis=0
        )

    sample = sampling.tempered_smc(log_likelihood, smc.Uniform(-50, 50), rng=0)
    mass = sample.expectation(lambda x: x < 0)
    assert_within_error(mass, 0.3)
    assert mass.se < 0.03 and abs(sample.log_normalizer - np.log(0.01)) < 4 * sample.log_normalizer_se


def test_tempered_smc_warns_of_short_chains():
    with pytest.warns(smc.DegeneracyWarning, match="chain_length"):
        sampling.tempered_smc(
            lambda x: -50 * (x**2).sum(axis=1), smc.Normal(np.zeros(20), 1), n_samples=4000, chain_length=4, rng=0
        )


@pytest.mark.parametrize(
    "call",
    [
        lambda: sampling.integral(np.reciprocal, 0, 1, rng=0),
        lambda: sampling.monte_carlo(lambda x: np.exp(5 * x), smc.Normal(0, 1), rng=0),
        lambda: sampling.monte_carlo(lambda x: x > 7, smc.Normal(0, 1), rng=0),
        lambda: sampling.inverse_cdf(icdf=stats.cauchy.ppf, rng=0).expectation(),
    ],
)
def test_an_error_that_cannot_be_trusted_warns(call):
    with pytest.warns(smc.DegeneracyWarning):
        call()


def test_a_term_that_overflows_is_refused():
    with pytest.raises(ValueError, match="overflows"):
        sampling.large_sum(lambda i: i**3, 10**7)
    assert_within_error(sampling.large_sum(lambda i: i * i % 4, 10**9, rng=0), 5e8)
    assert_within_error(sampling.large_sum(np.arange(1000.0).take, 1000, rng=0), 499_500)


def test_a_change_of_variables_that_folds_in_a_tail():
    with pytest.raises(smc.ModelError, match="one-to-one"):
        sampling.Transformed(smc.Normal(3, 1), np.square, np.sqrt, lambda y: -np.log(2 * np.sqrt(y)))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_standard_errors_hold_at_any_scale(scale):
    exact = pytest.approx(scale / np.sqrt(12 * 10_000), rel=0.02, abs=0)
    assert sampling.integral(lambda u: scale * u, 0, 1, rng=0).se == exact
    assert sampling.inverse_cdf(icdf=lambda u: scale * u, rng=0).expectation().se == exact


@pytest.mark.parametrize(
    "run",
    [
        lambda: sampling.integral(lambda u: 1e6 - 1 / u, 0, 1, rng=0),
        lambda: sampling.inverse_cdf(icdf=lambda u: 1e6 - 1 / u, rng=0).expectation(),
        lambda: sampling.integral(lambda u: u**-0.9, 0, 1, n_samples=100, tolerance=0.3, rng=0),
    ],
)
def test_heavy_tails_are_seen_at_any_origin_and_after_a_small_first_batch(run):
    with pytest.warns(smc.DegeneracyWarning, match="Pareto"):
        run()


def test_overflow_is_seen_in_a_count():
    with pytest.raises(ValueError, match="overflows"):
        sampling.large_sum(lambda i: i * i % 5 == 2, 10**12)  # no square is, but a fifth of the wrapped ones are
    assert_within_error(sampling.large_sum(lambda i: np.sqrt(i * i % 4), 10**9, rng=0), 5e8)


def test_the_cdf_of_a_count_gives_whole_numbers():
    inverted = sampling.inverse_cdf(cdf=stats.poisson(3).cdf, n_samples=200, rng=0)
    exact = sampling.inverse_cdf(icdf=stats.poisson(3).ppf, n_samples=200, rng=0)
    np.testing.assert_array_equal(inverted.samples, exact.samples)


def test_an_event_that_never_failed_warns_like_one_that_never_happened():
    with pytest.warns(smc.DegeneracyWarning, match="the same at all"):
        sampling.monte_carlo(lambda x: x < 6, smc.Normal(0, 1), rng=0)
