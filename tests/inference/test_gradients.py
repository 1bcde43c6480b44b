"""Gradients of the likelihood, against differences of likelihoods that share no code with the library."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import smc
from smc import models
from tests.builders import custom, opaque, sensor, transition, walk
from tests.oracles import assert_mean, on_a_grid

RNG = np.random.default_rng(0)
Y = np.cumsum(RNG.normal(size=60)) + np.tile([2.0, -1, 0, -1], 15) + RNG.normal(size=60)
GAPPY = np.where(np.isin(np.arange(60), [0, 7, 8, 30]), np.nan, Y)


def differences(function, values, step=1e-5):
    values = np.asarray(values, float)
    return np.array([function(values + h) - function(values - h) for h in step * np.eye(len(values))]) / (2 * step)


def assert_gradient(likelihood, values, truth, offset=0.0, rel=1e-6):
    likelihood._differences = None  # The pass back must be what is tested, and not the last resort.
    value, gradient = likelihood.value_and_gradient(values)
    assert value == likelihood(values) == pytest.approx(truth(np.array(values)) + offset, abs=1e-7)
    assert gradient.index.tolist() == likelihood.names
    np.testing.assert_allclose(gradient, differences(truth, values), rtol=rel, atol=1e-6)


@pytest.mark.parametrize("y", [Y, GAPPY], ids=["whole", "gappy"])
@pytest.mark.parametrize("unit", [1.0, 1e-7, 1e9])
def test_a_diffuse_structural_model(y, unit):
    def build(noise, level, season):
        terms = [models.LocalLevel(level * unit), models.Seasonal(5, 2, season * unit)]
        return models.structural(terms, noise * unit)

    peer = sm.tsa.UnobservedComponents(y, "llevel", freq_seasonal=[{"period": 5}], use_exact_diffuse=True)
    likelihood = smc.Likelihood(build, {"noise": 1.0, "level": 1.0, "season": 1.0}, y * unit)
    offset = 2.5 * np.log(2 * np.pi) - (np.isfinite(y).sum() - 5) * np.log(unit)
    assert_gradient(likelihood, [0.8, 1.1, 0.2], lambda values: peer.loglike(values**2), offset)


@pytest.mark.parametrize(("p", "q"), [(2, 0), (0, 2), (2, 1), (3, 3)])
@pytest.mark.parametrize("y", [np.tile(Y, 10) / 5, GAPPY / 5], ids=["steady", "gappy"])
def test_an_arma_process_with_no_noise(p, q, y):
    def build(b):
        return models.structural([models.Autoregression(b[:p], b[-1], moving_average=b[p:-1] if q else None)], 0)

    peer = sm.tsa.SARIMAX(y, order=(p, 0, q), tolerance=0)
    values = [*[0.5, -0.2, 0.1][:p], *[0.4, 0.2, -0.1][:q], 0.9]
    likelihood = smc.Likelihood(build, {"b": [0.1] * (p + q + 1)}, y)
    assert likelihood.engine_reason is None
    assert_gradient(likelihood, values, lambda b: peer.loglike([*b[:-1], b[-1] ** 2]))
    assert smc.kalman_filter(build(values), y).log_likelihood == pytest.approx(likelihood(values))


def test_an_exact_reading_of_a_diffuse_state():
    likelihood = smc.Likelihood(lambda s: models.structural([models.LocalLevel(s)], 0), {"s": 1.0}, Y)
    assert_gradient(likelihood, [1.7], lambda s: stats.norm.logpdf(np.diff(Y), 0, s[0]).sum())


@pytest.mark.parametrize("is_diffuse", [False, True])
def test_every_coefficient_with_uneven_times_covariates_and_partly_missing_rows(is_diffuse):
    times, u = np.cumsum(RNG.uniform(0.5, 2, 12)), np.linspace(-1, 2, 12)
    data = pd.DataFrame({"y": Y[:12], "z": Y[12:24], "u": u}, times)
    data.iloc[[2, 5], 0] = data.iloc[[5, 9], 1] = np.nan

    def build(b):
        def move(x, step):
            return {"x": smc.Normal(np.exp(-b[0] * step.dt) * x.x + b[1] * step["u"], b[2] * np.sqrt(step.dt))}

        def observe(x, step):
            return {("y", "z"): smc.MultivariateNormal([x.x, b[3] * x.x + b[4]], [[1, b[5]], [b[5], 2]])}

        start = smc.Diffuse() if is_diffuse else smc.Normal(b[6], b[2])
        return custom(move, sensor(observe, ["y", "z"]), {"x": start})

    def truth(b):
        """The joint normal density of all the readings, with the first state integrated out if it is flat."""
        decay = np.tril(np.exp(-b[0] * (times[:, None] - times)))
        loadings = np.kron(decay, [[1], [b[3]]])
        mean = loadings @ np.append(b[6], b[1] * u[1:]) + np.tile([0, b[4]], 12)
        variances = b[2] ** 2 * np.append(not is_diffuse, np.diff(times))
        cov = loadings * variances @ loadings.T + np.kron(np.eye(12), [[1, b[5]], [b[5], 2]])
        errors = data[["y", "z"]].to_numpy().ravel() - mean
        seen = np.isfinite(errors)
        cov, errors, first = cov[seen][:, seen], errors[seen], loadings[seen, 0]
        information, pull = first @ np.linalg.solve(cov, np.column_stack([first, errors]))
        flat = pull**2 / information / 2 + np.log(2 * np.pi / information) / 2
        return stats.multivariate_normal.logpdf(errors, cov=cov) + is_diffuse * flat

    values = [0.3, 0.5, 0.9, -0.7, 0.2, 0.4, 1.0]
    assert_gradient(smc.Likelihood(build, {"b": [0.5] * 7}, data), values, truth)


def test_a_large_matrix():
    F, H = 0.9 * stats.ortho_group.rvs(30, random_state=0), np.ones((1, 30))

    def build(r):
        parts = smc.LinearGaussianTransition(F, np.eye(30)), smc.LinearGaussianObservation(H, r**2, columns=["y"])
        return smc.StateSpaceModel({"x": smc.Normal(np.zeros(30), r)}, *parts)

    def truth(r):
        mean, cov, total = np.zeros(30), r[0] ** 2 * np.eye(30), 0.0
        for y in Y[:10]:
            variance = cov.sum() + r[0] ** 2
            total += stats.norm.logpdf(y, mean.sum(), variance**0.5)
            gain = cov.sum(axis=1) / variance
            mean, cov = F @ (mean + gain * (y - mean.sum())), F @ (cov - np.outer(gain, gain) * variance) @ F.T
            cov += np.eye(30)
        return total

    assert_gradient(smc.Likelihood(build, {"r": 1.0}, Y[:10]), [2.0], truth)


def regimes(stay, slope, means, sigma):
    def move(x, step):
        return {"s": smc.Bernoulli(np.where(x.s, stay, special.expit(slope * step["u"]))), "t": smc.Bernoulli(stay)}

    def observe(x, step):
        return {"y": smc.Normal(np.where(x.s, means[1], means[0]) + x.t, sigma)}

    return custom(move, observe, {"s": smc.Bernoulli(stay), "t": 0})


REGIMES = {"stay": 0.7, "slope": 0.8, "means": [-1.0, 1.0], "sigma": 1.5}
SIGNAL = pd.DataFrame({"y": GAPPY[:20] / 2, "u": np.sin(np.arange(20))})


def regimes_by_hand(values):
    stay, slope, low, high, sigma = values
    s, t = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    weights, total = np.array([1 - stay, 0, stay, 0]), 0.0
    for row, (y, u) in enumerate(SIGNAL.to_numpy()):
        move = stats.bernoulli.pmf(s, np.where(s, stay, special.expit(slope * u))[:, None]) * stats.bernoulli.pmf(
            t, stay
        )
        weights = weights @ move if row else weights
        weights = weights * np.nan_to_num(stats.norm.pdf(y, np.where(s, high, low) + t, sigma), nan=1.0)
        total, weights = total + np.log(weights.sum()), weights / weights.sum()
    return total


def test_finite_states():
    likelihood = smc.Likelihood(regimes, REGIMES, SIGNAL)
    assert likelihood.method == "hmm"
    assert_gradient(likelihood, [0.8, -0.4, -1.5, 0.5, 1.2], regimes_by_hand)


def assert_consistent(likelihood, values, truth, n_runs=24, precision=0.25):
    gradients = [likelihood.value_and_gradient(values, rng=seed)[1] for seed in range(n_runs)]
    assert_mean(gradients, differences(truth, values))
    assert np.all(stats.sem(gradients) < precision)
    assert likelihood.value_and_gradient(values, rng=0)[0] == likelihood(values, rng=0)


def test_the_score_of_discrete_states():
    likelihood = smc.Likelihood(regimes, REGIMES, SIGNAL, "bootstrap", alpha=1, n_particles=5000)
    assert_consistent(likelihood, [0.8, -0.4, -1.5, 0.5, 1.2], regimes_by_hand)


COUNTS = np.array([2, 0, 5, np.nan, 7, 3, 1, 4, 2, 0, 1, 3])


def counts(mu, phi, sigma):
    start = {"x": smc.Normal(mu, sigma / np.sqrt(1 - phi**2))}
    return custom(
        lambda x, step: {"x": smc.Normal(mu + phi * (x.x - mu), sigma)},
        lambda x, step: {"y": smc.Poisson(np.exp(x.x))},
        start,
    )


def counts_by_quadrature(values):
    (mu, phi, sigma), grid = values, np.linspace(-6, 6, 400)
    start, move = stats.norm.pdf(grid, mu, sigma / np.sqrt(1 - phi**2)), grid[:, None] * phi + mu * (1 - phi)
    likelihoods = np.nan_to_num(stats.poisson.pmf(COUNTS[:, None], np.exp(grid)), nan=1.0)
    return on_a_grid(grid, start, stats.norm.pdf(grid, move, sigma), likelihoods)[0]


@pytest.mark.parametrize("method", ["bootstrap", "twisted"])
@pytest.mark.parametrize("ess_threshold", [0.5, 1.0])
def test_the_score_of_a_smooth_model(method, ess_threshold):
    example = {"mu": 0.0, "phi": 0.5, "sigma": 1.0}
    likelihood = smc.Likelihood(counts, example, COUNTS, method, alpha=1, n_particles=3001, ess_threshold=ess_threshold)
    assert_consistent(likelihood, [0.3, 0.7, 0.4], counts_by_quadrature)


def test_a_discount_trades_noise_for_bias():
    example = {"mu": 0.3, "phi": 0.7, "sigma": 0.4}
    errors = {}
    for alpha in 0.0, 1.0:
        likelihood = smc.Likelihood(counts, example, COUNTS, alpha=alpha, n_particles=2000)
        gradients = np.array([likelihood.value_and_gradient(example, rng=seed)[1] for seed in range(12)])
        errors[alpha] = (gradients.mean(axis=0) - differences(counts_by_quadrature, [0.3, 0.7, 0.4])) / stats.sem(
            gradients
        )
    assert np.abs(errors[1.0]).max() < 5 < np.abs(errors[0.0]).max()


def test_the_score_of_a_simulator_with_sub_steps_and_gamma_poisson_and_binomial_draws():
    def build(survival, rate, shape, seen):
        def sample(x, step, rng):
            intensity = rng.gamma(shape, rate / shape, len(x))
            return {"n": rng.binomial(x.n, survival ** (2 * step.dt)) + rng.poisson(intensity)}

        move = transition(sample=sample, max_dt=0.5)
        return custom(move, lambda x, step: {"y": smc.Poisson(seen * x.n + 0.1)}, {"n": smc.Poisson(rate)})

    def truth(values):
        (survival, rate, shape, seen), n = values, np.arange(70)
        arrivals = stats.nbinom.pmf(n - n[:, None], shape, shape / (shape + rate))
        half = stats.binom.pmf(n, n[:, None], survival) @ arrivals
        likelihoods = np.nan_to_num(stats.poisson.pmf(COUNTS[:, None], seen * n + 0.1), nan=1.0)
        return on_a_grid(n, stats.poisson.pmf(n, rate), half @ half, likelihoods)[0]

    example = {"survival": 0.5, "rate": 2.0, "shape": 1.5, "seen": 0.5}
    likelihood = smc.Likelihood(build, example, COUNTS, alpha=1, n_particles=5000)
    assert_consistent(likelihood, list(example.values()), truth)


def test_the_approximations_have_gradients_too():
    exact = smc.Likelihood(lambda q, r: walk(q, r), {"q": 1.0, "r": 1.0}, Y).value_and_gradient([2.0, 3.0])[1]
    for method in "extended", "unscented", "laplace":
        likelihood = smc.Likelihood(lambda q, r: walk(q, r), {"q": 1.0, "r": 1.0}, Y, method)
        np.testing.assert_allclose(likelihood.value_and_gradient([2.0, 3.0])[1], exact, rtol=1e-5)


def moving_by(function):
    def build(a):
        return custom(lambda x, step: {"x": smc.Normal(function(a * x.x), 1)})

    return smc.Likelihood(build, {"a": 0.5}, Y[:5] / 3, "bootstrap")


@pytest.mark.parametrize(("function", "name"), [(special.j0, "j0"), (opaque, "cannot trace")])
def test_a_missing_rule_is_named(function, name):
    with pytest.raises(smc.ModelError, match=name):
        moving_by(function).value_and_gradient([0.5], rng=0)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (np.rint, "round"),
        (np.floor, "floor"),
        (lambda x: x % 1, "remainder"),
        (lambda x: np.where(x > 0, 1.0, x), "comparison"),
    ],
)
def test_a_jump_warns_once(function, name):
    likelihood = moving_by(function)
    with pytest.warns(UserWarning, match=f"{name}.*jump") as caught:
        for seed in range(2):
            likelihood.value_and_gradient([0.5], rng=seed)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.maximum(x, 0),
        lambda x: np.where(x > 0, np.sqrt(x) * x, 0.0),
        lambda x: np.interp(x, [-1, 0, 1], [0, 1, 3]),
        smc.angles.wrap,
    ],
)
def test_a_kink_is_no_jump(function):
    assert np.isfinite(moving_by(function).value_and_gradient([0.5], rng=0)[1]).all()


def test_nothing_explained_has_no_gradient():
    likelihood = smc.Likelihood(lambda phi: models.structural([models.Autoregression([phi], 1)], 0), {"phi": 0.5}, Y)
    value, gradient = likelihood.value_and_gradient([1.2])
    assert value == likelihood([1.2]) == -np.inf and gradient.isna().all()


def test_differences_in_a_parameter_that_is_large_beside_its_error():
    def build(mu):
        return custom(observe=lambda x, step: {"y": smc.StudentT(4, mu, 1)})

    gradient = smc.Likelihood(build, {"mu": 5e6}, [5e6 + 1], "laplace").value_and_gradient([5e6])[1]
    assert gradient.mu == pytest.approx(1, rel=1e-4)  # (df + 1) z / (df + z²), at z = 1
