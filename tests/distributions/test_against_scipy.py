import itertools

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import smc
from tests.oracles import RARE, fit_p_value, on_tape

SCALES, SHAPES, CHANCES = (1e-8, 1.0, 3e7), (0.05, 1.0, 2.5, 4e3), (0.0, 1e-9, 0.3, 1.0)
BOUNDS = [(-1, 2), (0, np.inf), (-np.inf, -30), (8, 9), (-np.inf, np.inf)]


def truncated(loc, scale, a, b):
    return smc.TruncatedNormal(loc, scale, loc + a * scale, loc + b * scale)


def truncnorm(a, b, loc, scale):
    """SciPy's, but for its cdf, which keeps only seven digits just past a bound."""

    @mpmath.workdps(400)
    def cdf(x):
        z = np.clip((x - loc) / scale, a, b)
        return z if np.isnan(z) else float((mpmath.ncdf(z) - mpmath.ncdf(a)) / (mpmath.ncdf(b) - mpmath.ncdf(a)))

    distribution = stats.truncnorm(a, b, loc, scale)
    distribution.cdf = lambda points: [cdf(x) for x in points]
    return distribution


# Ours, SciPy's, and the values of each parameter. All combinations are tried.
FAMILIES = {
    "Normal": (smc.Normal, stats.norm, [(0, -3.5), SCALES]),
    "StudentT": (smc.StudentT, stats.t, [(0.5, 1.5, 4, 300, 3e4), (0,), SCALES]),
    # SciPy's plain laplace takes the log of a density that has underflowed.
    "Laplace": (smc.Laplace, lambda loc, s: stats.laplace_asymmetric(1, loc, s), [(0, 2), SCALES]),
    "Uniform": (smc.Uniform, lambda a, b: stats.uniform(a, b - a), [(-4, 0), (0.5, 2**30)]),
    "LogNormal": (smc.LogNormal, lambda m, s: stats.lognorm(s, scale=np.exp(m)), [(-20, 0, 7), (0.01, 1, 4)]),
    "HalfNormal": (smc.HalfNormal, lambda s: stats.halfnorm(scale=s), [SCALES]),
    "Exponential": (lambda r: smc.Exponential(rate=r), lambda r: stats.expon(scale=1 / r), [SCALES]),
    "Gamma": (lambda a, r: smc.Gamma(a, rate=r), lambda a, r: stats.gamma(a, scale=1 / r), [SHAPES, SCALES]),
    "GammaScale": (lambda a, s: smc.Gamma(a, scale=s), lambda a, s: stats.gamma(a, scale=s), [SHAPES, (3.0,)]),
    "InverseGamma": (
        lambda a, s: smc.InverseGamma(a, scale=s),
        lambda a, s: stats.invgamma(a, scale=s),
        [SHAPES, SCALES],
    ),
    "Beta": (smc.Beta, stats.beta, [SHAPES, (0.5, 1.0, 7.0, 2e4)]),
    "Bernoulli": (smc.Bernoulli, stats.bernoulli, [CHANCES]),
    "Binomial": (smc.Binomial, stats.binom, [(0, 1, 40, 10**5), CHANCES]),
    "Poisson": (smc.Poisson, stats.poisson, [(0.0, 1e-6, 3.5, 1e5)]),
    "NegativeBinomial": (
        lambda m, k: smc.NegativeBinomial(mean=m, size=k),
        lambda m, k: stats.nbinom(k, k / (k + m)),
        [(0.0, 0.2, 500.0), (0.1, 3.0, 2e4)],
    ),
    **{
        f"TruncatedNormal{a, b}": (
            lambda loc, s, a=a, b=b: truncated(loc, s, a, b),
            lambda loc, s, a=a, b=b: truncnorm(a, b, loc, s),
            [(0.0, 3.0), (0.25, 1024.0)],
        )
        for a, b in BOUNDS
    },
}
CASES = [
    pytest.param(ours, theirs, values, id=f"{name}{values}")
    for name, (ours, theirs, grid) in FAMILIES.items()
    for values in itertools.product(*grid)
]
LEVELS = np.array([1e-9, 1e-3, 0.123, 0.5001, 0.9, 1 - 1e-6])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy", "ignore::RuntimeWarning:numpy")


@pytest.mark.thorough
@pytest.mark.parametrize(("ours", "theirs", "values"), CASES)
def test_functions_and_moments(ours, theirs, values):
    distribution, reference = ours(*values), theirs(*values)
    low, high = reference.support()
    points = np.array([*reference.ppf(LEVELS), low, high, low - 1, high + 1, 0.5, np.nan], dtype=float)
    points = points[~np.isinf(points)]
    expected = reference.logpmf(points) if distribution.discrete else reference.logpdf(points)
    np.testing.assert_allclose(distribution.logpdf(points), expected, rtol=1e-9, atol=1e-9)
    assert distribution.logpdf([-np.inf, np.inf]).tolist() == [-np.inf, -np.inf]
    np.testing.assert_allclose(distribution.cdf(points), reference.cdf(points), rtol=1e-8, atol=1e-300)
    assert distribution.cdf([-np.inf, np.inf]).tolist() == [0, 1]
    levels = LEVELS[1:] if distribution.discrete else LEVELS
    np.testing.assert_allclose(
        distribution.icdf(levels), reference.ppf(levels), rtol=1e-7, atol=1e-15 * abs(reference.median()) + 1e-300
    )
    assert distribution.icdf([0, 1]).tolist() == [low, high]
    if np.isfinite(reference.std()):
        np.testing.assert_allclose(
            [distribution.mean, distribution.std],
            [reference.mean(), reference.std()],
            rtol=1e-7,
            atol=1e-14 * reference.std(),
        )
    else:
        assert not np.isfinite(distribution.std)

    each = [np.full(len(points), float(value)) for value in values]  # a parameter for each particle, on a tape
    traced = on_tape(lambda x, *parameters: ours(*parameters).logpdf(x), points, *each)
    np.testing.assert_allclose(traced, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("name", FAMILIES)
def test_draws(name, engine):
    ours, theirs, grid = FAMILIES[name]
    values = [options[len(options) // 2] for options in grid]
    distribution, n = ours(*values), 300_000
    draws = distribution.sample(n, 0) if engine == "numpy" else on_tape(distribution.sample, n=n)
    assert draws.dtype.kind == ("i" if distribution.discrete else "f")
    assert fit_p_value(draws, theirs(*values)) > RARE


def test_huge_shapes_do_not_cancel():
    assert smc.StudentT(1e14, 0, 1).logpdf(1.5) == pytest.approx(stats.norm.logpdf(1.5), abs=1e-11)
    assert smc.NegativeBinomial(mean=4, size=1e14).logpdf(3) == pytest.approx(stats.poisson.logpmf(3, 4), abs=1e-11)
    assert smc.Binomial(10**14, 4e-14).logpdf(3) == pytest.approx(stats.poisson.logpmf(3, 4), abs=1e-11)


def test_truncated_moments_on_a_narrow_interval_and_in_a_far_tail():
    assert smc.TruncatedNormal(0, 1, 1, 1 + 1e-6).std == pytest.approx(1e-6 / 12**0.5, rel=1e-8)
    assert smc.TruncatedNormal(0, 1, 1e4, np.inf).std == pytest.approx(1e-4, rel=1e-6)


class Turn:
    """A reference distribution on the turn around zero, by quadrature of a density."""

    def __init__(self, density):
        self.density = density

    def cdf(self, values):
        return np.array([integrate.quad(self.density, -np.pi, v, points=[min(v, 0)], epsabs=1e-13)[0] for v in values])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("family", "spread", "density"),
    [
        *[(smc.VonMises, k, stats.vonmises(k).pdf) for k in (1e-6, 2.0, 500.0)],
        *[
            (smc.WrappedNormal, s, lambda d, s=s: stats.norm(0, s).pdf(d + 2 * np.pi * np.arange(-30, 31)).sum())
            for s in (0.1, 1.0, 1.99, 2.01, 9.0)
        ],
    ],
)
@pytest.mark.slow_where("numpy")
def test_circular_distributions(family, spread, density, engine):
    distribution, reference = family(3.0, spread), Turn(density)
    deviations = np.array([-3.14, -1.0, -0.02, 0.0, 0.1, 3.0])
    expected = np.log([density(d) for d in deviations]) if spread != 500 else stats.vonmises(500).logpdf(deviations)
    turned = 3.0 + deviations - 4 * np.pi
    got = distribution.logpdf(turned) if engine == "numpy" else on_tape(distribution.logpdf, turned)
    np.testing.assert_allclose(got, expected, rtol=1e-10)
    np.testing.assert_allclose(distribution.cdf(turned), reference.cdf(deviations), atol=1e-9)
    np.testing.assert_allclose(reference.cdf(distribution.icdf(LEVELS) - 3.0), LEVELS, atol=1e-9)
    assert distribution.std**2 == pytest.approx(2 * integrate.quad(lambda d: d * d * density(d), 0, np.pi)[0])
    draws = distribution.sample(20_000, 0) if engine == "numpy" else on_tape(distribution.sample, n=20_000)
    assert np.abs(draws).max() <= np.pi
    assert stats.kstest(distribution.cdf(draws), "uniform").pvalue > RARE


def test_multivariate_normal_in_mixed_units():
    units = np.array([1e-9, 1.0, 1e9])
    correlation = np.array([[1, 0.5, -0.3], [0.5, 1, 0.4], [-0.3, 0.4, 1]])
    distribution = smc.MultivariateNormal(units, correlation * np.outer(units, units))
    points = np.random.default_rng(0).normal(size=(9, 3))
    expected = stats.multivariate_normal(np.ones(3), correlation).logpdf(points)
    np.testing.assert_allclose(distribution.logpdf(points * units), expected, rtol=1e-12)
    np.testing.assert_allclose(on_tape(distribution.logpdf, points * units), expected, rtol=1e-12)
    for draws in (distribution.sample(100_000, 0), on_tape(distribution.sample, n=100_000)):
        np.testing.assert_allclose(np.cov((draws / units).T), correlation, atol=4.5 * (2 / 100_000) ** 0.5)


def test_a_covariance_for_each_particle():
    def density(s, r):
        return smc.MultivariateNormal([s, 0], [[s * s, r * s], [r * s, 1]]).logpdf([1.0, 2.0])

    s, r = np.array([0.1, 1.0, 30.0]), np.array([0.0, -0.9, 0.5])
    expected = [
        stats.multivariate_normal([a, 0], [[a * a, b * a], [b * a, 1]]).logpdf([1, 2])
        for a, b in zip(s, r, strict=True)
    ]
    np.testing.assert_allclose([density(s, r), on_tape(density, s, r)], [expected] * 2, rtol=1e-12)


def test_singular_covariances_are_sampled_exactly():
    rng = np.random.default_rng(0)
    for _ in range(50):
        factor = rng.normal(size=(6, 3)) * 10 ** rng.uniform(-6, 6, (6, 1))
        sizes = np.linalg.norm(factor, axis=1, keepdims=True)
        draws = smc.MultivariateNormal(np.zeros(6), factor @ factor.T).sample(20, rng).T / sizes
        assert np.linalg.svd(np.hstack([factor / sizes, draws]), compute_uv=False)[3] < 1e-6


def test_categorical_and_mixture(engine):
    categorical = smc.Categorical([0.2, 0.0, 0.5, 0.3])
    reference = stats.rv_discrete(values=([0, 2, 3], [0.2, 0.5, 0.3]))
    mixture = smc.Mixture([smc.Normal(-1, 0.5), smc.Gamma(3, rate=1)], [1, 3])
    points = np.array([-1, 0, 1, 1.5, 2, 3, 4, 900.0])

    def run(distribution):
        if engine == "numpy":
            return distribution.logpdf(points), distribution.sample(100_000, 0)
        return on_tape(distribution.logpdf, points), on_tape(distribution.sample, n=100_000)

    densities, draws = run(categorical)
    np.testing.assert_allclose(densities, reference.logpmf(points))
    np.testing.assert_allclose(categorical.cdf(points), reference.cdf(points))
    assert (categorical.mean, categorical.std) == pytest.approx((reference.mean(), reference.std()))
    assert categorical.icdf([0.1, 0.21, 0.99]).tolist() == [0, 2, 3]
    assert fit_p_value(draws, reference) > RARE

    densities, draws = run(mixture)
    exact = [
        mpmath.log(mpmath.npdf(v, -1, 0.5) / 4 + (v > 0) * 0.375 * v * v * mpmath.exp(-v)) for v in points.tolist()
    ]
    np.testing.assert_allclose(densities, np.array(exact, dtype=float))
    assert stats.kstest(draws, lambda v: stats.norm.cdf(v, -1, 0.5) / 4 + 0.75 * stats.gamma.cdf(v, 3)).pvalue > RARE
    np.testing.assert_allclose(mixture.cdf(mixture.icdf(LEVELS)), LEVELS, rtol=1e-9)
    assert (mixture.mean, mixture.std**2) == pytest.approx((2.0, 1.25 / 4 + 9 - 4))


def test_a_mixture_of_angles_takes_each_on_its_own_turn():
    distribution = smc.Mixture([smc.VonMises(0, 40), smc.WrappedNormal(3, 0.1)], [0.5, 0.5])
    levels = np.array([0.1, 0.25, 0.9])
    expected = [*stats.vonmises.ppf(2 * levels[:2], 40), stats.norm.ppf(0.8, 3, 0.1)]
    np.testing.assert_allclose(distribution.icdf(levels), expected, atol=1e-9)


SCALE_MATRIX = np.array([[2.0, 0.6, 0.0], [0.6, 1.0, -0.3], [0.0, -0.3, 0.5]])


@pytest.mark.parametrize("given", [{"scale_matrix": SCALE_MATRIX}, {"factor": np.linalg.cholesky(SCALE_MATRIX)}])
def test_multivariate_student(given):
    loc, points = np.array([1.0, -2, 0]), 3 * np.random.default_rng(0).normal(size=(6, 3))
    distribution = smc.MultivariateStudentT(5, loc, **given)
    np.testing.assert_allclose(distribution.logpdf(points), stats.multivariate_t(loc, SCALE_MATRIX, 5).logpdf(points))
    np.testing.assert_allclose([distribution.mean, distribution.std], [loc, np.sqrt(np.diag(SCALE_MATRIX) * 5 / 3)])
    offsets = distribution.sample(20_000, rng=0) - loc
    distances = np.sum(offsets * np.linalg.solve(SCALE_MATRIX, offsets.T).T, axis=1)
    assert stats.kstest(distances / 3, stats.f(3, 5).cdf).pvalue > 1e-4
    assert distribution.logpdf([np.inf, 0, 0]) == -np.inf


def test_each_particle_has_its_own_multivariate_student():
    dfs, point = np.array([1.0, 4.0, 1e12]), [0.5, 1.0, -1.0]
    distribution = smc.MultivariateStudentT(dfs, [dfs * 0, 1.0, 0.0], SCALE_MATRIX)
    expected = [stats.multivariate_t([0, 1, 0], SCALE_MATRIX, df).logpdf(point) for df in (1, 4, np.inf)]
    np.testing.assert_allclose(distribution.logpdf(point), expected)
    assert distribution.sample(rng=0).shape == (3, 3) and np.isnan(distribution.mean[0]).all()
