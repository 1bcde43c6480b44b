"""Every sampler against quadrature of the exact posterior."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from tests.builders import custom, frame, walk
from tests.inference.problems import NILE, PRIOR, errors, exact, level, unconverged

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (smc.kalman_mcmc, {"n_draws": 2000}),
        (smc.pmmh, {}),
        (smc.pmmh, {"method": "twisted", "n_draws": 1500}),
        slow(smc.pmmh, {"method": "guided"}),
        slow(smc.pmmh, {"method": "auxiliary"}),
        slow(smc.pmmh, {"method": "rao_blackwell"}),
        slow(smc.particle_gibbs, {"n_particles": 20, "n_draws": 30_000}),
    ],
)
@pytest.mark.slow_where("pmmh")
def test_the_nile(sampler, options):
    posterior = sampler(level, PRIOR, NILE, rng=0, **options)
    assert errors(posterior, exact()).max() < 4 and posterior.summary().r_hat.max() < 1.01
    assert posterior.engine_reason is None


@pytest.mark.parametrize("method", ["kalman", slow("bootstrap")])
@pytest.mark.slow
def test_the_posterior_and_the_evidence_after_each_row(method):
    posterior = smc.smc2(level, PRIOR, NILE, method=method, n_draws=1000, n_chains=8, rng=0)
    assert errors(posterior, exact()).max() < 4 and posterior.summary().r_hat.max() < 1.01
    assert posterior.history.index.equals(NILE.index) and posterior.log_evidence_se < 0.1
    for n_rows in (5, 40, 100):
        row, truth = posterior.history.iloc[n_rows - 1], exact(n_rows)
        assert abs(row.log_evidence - truth.log_evidence) < 5 * row.log_evidence_se  # a t distribution with 7 degrees
        assert abs(row.drift_mean - truth.moments[0]) < 4 * row.drift_std / 400**0.5


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (smc.pmmh, {"n_particles": 2, "n_draws": 6000}),
        (smc.particle_gibbs, {"n_particles": 2, "n_draws": 2500}),
        (smc.smc2, {"n_particles": 2, "n_draws": 3000}),
        slow(smc.particle_gibbs, {"n_particles": 3, "backward_sampling": False, "n_draws": 20_000}),
        slow(smc.particle_gibbs, {"n_particles": 2, "engine": "numpy", "n_draws": 1500, "n_warmup": 200}),
    ],
)
@pytest.mark.filterwarnings(unconverged, "ignore::smc.DegeneracyWarning")
@pytest.mark.slow_where("particle_gibbs")
def test_very_few_particles_are_still_exact(sampler, options):
    """As the noise nears zero, an estimate from two particles grows too heavy-tailed for any standard error to hold."""
    prior = PRIOR | {"noise": smc.TruncatedNormal(0, 300, 75, np.inf)}
    posterior = sampler(level, prior, NILE[:4], rng=0, **options)
    assert errors(posterior, exact(4, least_noise=75)).max() < 4
    assert errors(posterior, exact(5, least_noise=75)).max() > 4  # the check can tell one more row


@pytest.mark.thorough
@pytest.mark.filterwarnings(unconverged)
def test_particle_gibbs_keeps_the_state_at_t0():
    build = functools.partial(level, t0=1870)
    posterior = smc.particle_gibbs(build, PRIOR, NILE[:3], n_particles=3, n_draws=2000, n_warmup=300, rng=0)
    assert errors(posterior, exact(3, moves_first=True)).max() < 4


@pytest.mark.filterwarnings(unconverged)
@pytest.mark.slow
def test_an_update_of_the_users_own():
    y, prior = np.array([0.5, 2.0, 1.0, 3.5]), {"r": smc.InverseGamma(3, scale=2)}

    def update(path, parameters, rng):
        return {"r": smc.InverseGamma(3 + len(y) / 2, scale=2 + np.sum((y - path.x) ** 2) / 2).sample(rng=rng)}

    mine = smc.particle_gibbs(lambda r: walk(R=r), prior, y, update=update, n_particles=3, n_draws=800, rng=0).summary()
    truth = smc.kalman_mcmc(lambda r: walk(R=r), prior, y, n_draws=2000, rng=0).summary()
    assert abs(mine["mean"].r - truth["mean"].r) < 4 * np.hypot(mine.mcse.r, truth.mcse.r)


@pytest.mark.thorough
@pytest.mark.parametrize("sampler", [smc.kalman_mcmc, smc.pmmh, smc.particle_gibbs])
@pytest.mark.filterwarnings(unconverged)
@pytest.mark.slow_where("particle_gibbs")
def test_bands_include_the_uncertainty_of_the_parameters(sampler):
    states = sampler(level, PRIOR, NILE[:5], n_draws=1500, n_warmup=300, n_paths=600, rng=0).states
    (mean, std), last = exact(5).last_level, states.paths.level.unstack()[1875].to_numpy().reshape(4, -1)
    assert last.size == 600 and states.mean.level[1875] == pytest.approx(last.mean())
    assert abs(last.mean() - mean) < 4 * smc.diagnostics.mcse(last)
    assert abs(np.mean((last - mean) ** 2) - std**2) < 4 * smc.diagnostics.mcse((last - mean) ** 2)
    assert states.quantile(0.05).level[1875] == pytest.approx(np.quantile(last, 0.05))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "distribution",
    [
        smc.Normal(2, 3),
        smc.Gamma(2, rate=3),
        smc.Beta(2, 5),
        smc.TruncatedNormal(0, 1, -np.inf, -0.5),
        stats.beta(20, 1.5, -1, 2),
        smc.Uniform([0, 5], [1, 7]),
        smc.MultivariateNormal([1, 2], [[1, 0.8], [0.8, 1]]),
    ],
    ids=lambda distribution: type(distribution).__name__,
)
def test_with_no_readings_the_posterior_is_the_prior(distribution):
    posterior = smc.kalman_mcmc(lambda a: walk(), {"a": distribution}, [np.nan], n_draws=1000, n_warmup=200, rng=0)
    mean, std = (moment() if callable(moment) else moment for moment in (distribution.mean, distribution.std))
    found = posterior.expectation(lambda draws: np.column_stack([draws - mean, ((draws - mean) / std) ** 2 - 1]))
    assert np.all(np.abs(found.value) < 4 * found.se)


@pytest.mark.thorough
@pytest.mark.parametrize("sampler", [smc.kalman_mcmc, smc.pmmh])
def test_a_narrow_prior(sampler):
    posterior = sampler(lambda s: walk(R=s**2), {"s": smc.Uniform(0.4, 0.45)}, [1, 2, 3], n_draws=2000, rng=0)
    summary = posterior.summary().loc["s"]
    assert abs(summary["mean"] - 0.4247619479) < 4 * summary.mcse and posterior.draws.s.between(0.4, 0.45).all()


@pytest.mark.filterwarnings(unconverged)
def test_a_start_is_found_where_most_fit_nothing():
    def build(s):
        return custom(observe=lambda x, step: {"y": smc.Uniform(x.x - s, x.x + s)})

    prior, y = {"s": smc.Uniform(0, 10)}, [0, 8, 0]
    paths, widths = np.random.default_rng(0).normal(size=(400_000, 3)).cumsum(axis=1), np.linspace(0.01, 10, 1000)
    density = np.searchsorted(np.sort(np.abs(paths - y).max(axis=1)), widths) / widths**3
    summary = smc.pmmh(build, prior, y, n_draws=2000, rng=0).summary().loc["s"]
    assert abs(summary["mean"] - np.average(widths, weights=density)) < 4 * summary.mcse
    with pytest.raises(smc.ZeroLikelihoodError, match=r"zero at the start, s=0.5: nothing explains row 1"):
        smc.pmmh(build, prior, y, start={"s": 0.5}, rng=0)
    with pytest.raises(smc.ZeroLikelihoodError, match=r"draws from the prior.*row 1"):
        smc.pmmh(build, {"s": smc.Uniform(0, 0.5)}, y, n_particles=50, rng=0)


@pytest.mark.slow
def test_a_prior_that_is_far_too_vague():
    prior = {"drift": smc.LogNormal(0, 8), "noise": smc.LogNormal(0, 8)}
    particles, truth = (f(level, prior, NILE, rng=0).summary() for f in (smc.pmmh, smc.kalman_mcmc))
    assert np.all(np.abs(particles["mean"] - truth["mean"]) < 4 * np.hypot(particles.mcse, truth.mcse))


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
def test_the_count_of_particles_is_tuned_and_confirmed():
    model = level(40, 120)
    advice = smc.choose_n_particles(model, NILE, rng=0)
    runs = [smc.log_likelihood(model, NILE, n_particles=advice.n_particles, rng=seed) for seed in range(100)]
    assert 1 < advice.log_likelihood_std < 1.4 and 0.75 < np.std(runs) < 1.7  # each is known to 7%
    assert smc.choose_n_particles(model, NILE, method="rao_blackwell", rng=0).n_particles == 10


@pytest.mark.filterwarnings(unconverged)
@pytest.mark.slow
def test_smc2_raises_its_count_of_particles():
    _, data = walk(R=0.002).simulate(25, rng=0)
    prior = {"q": smc.LogNormal(0, 0.5)}
    found, truth = (
        smc.smc2(lambda q: walk(q, 0.002), prior, data, method=method, n_draws=200, n_chains=8, rng=0)
        for method in ("bootstrap", "kalman")
    )
    assert found.statistics.n_particles.min() > 100
    assert abs(found.log_evidence - truth.log_evidence) < 5 * np.hypot(found.log_evidence_se, truth.log_evidence_se)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (smc.kalman_mcmc, {"n_warmup": 100, "thin": 10, "n_draws": 19}),
        (smc.pmmh, {"n_warmup": 100, "thin": 25, "n_draws": 19, "n_particles": 30}),
        (smc.particle_gibbs, {"n_warmup": 100, "thin": 25, "n_draws": 19, "n_particles": 5}),
        (smc.smc2, {"n_draws": 380, "n_particles": 30}),
    ],
)
@pytest.mark.filterwarnings(unconverged, "ignore::smc.DegeneracyWarning")
def test_simulation_based_calibration(sampler, options):
    """The truth's rank among the draws is uniform (Talts et al., 2018). With the draws a fifth too large, it is not."""
    prior, rng, ranks = {"drift": smc.LogNormal(4, 0.4), "noise": smc.LogNormal(4.5, 0.4)}, np.random.default_rng(0), []
    for _ in range(200):
        truth = pd.Series({name: distribution.sample(rng=rng) for name, distribution in prior.items()})
        draws = sampler(level, prior, level(**truth).simulate(10, rng=rng)[1], n_chains=1, rng=rng, **options).draws
        ranks.append([(factor * draws[:: len(draws) // 19] < truth).sum() for factor in (1, 1.2)])
    right, wrong = (
        [stats.chisquare(np.bincount(column // 4, minlength=5)).pvalue for column in table]
        for table in np.transpose(ranks, (1, 2, 0))
    )
    assert min(right) > 0.001 > min(wrong)


def test_a_frame_is_not_changed():
    data = frame([1.0, 2.0, 3.0])
    with pytest.warns(smc.ConvergenceWarning):
        smc.pmmh(lambda r: walk(R=r), {"r": smc.HalfNormal(1)}, data, n_draws=10, n_warmup=0, rng=0)
    assert data.equals(frame([1.0, 2.0, 3.0]))


@pytest.mark.parametrize(
    "distribution",
    [
        smc.WrappedNormal(3, 1),
        stats.vonmises(1, 3),
        smc.Mixture([smc.VonMises(0, 1), smc.VonMises(3, 2)], [0.5, 0.5]),
    ],
)
@pytest.mark.filterwarnings(unconverged)
def test_a_prior_on_a_circle(distribution):
    def build(angle):
        return walk(start=smc.Normal(2 * np.sin(angle), 1))

    turn = np.linspace(-np.pi, np.pi, 200, endpoint=False)
    density = np.exp(distribution.logpdf(turn)) * stats.norm.pdf(-2, 2 * np.sin(turn), 2**0.5)
    posterior = smc.smc2(build, {"angle": distribution}, [-2.0], method="kalman", n_draws=300, n_chains=10, rng=0)
    found = posterior.expectation(lambda draws: np.sin(draws.angle))
    assert abs(found.value - np.average(np.sin(turn), weights=density)) < 4 * found.se
    assert abs(posterior.log_evidence - np.log(2 * np.pi * density.mean())) < 5 * posterior.log_evidence_se


@pytest.mark.filterwarnings(unconverged)
@pytest.mark.slow
def test_a_prior_that_reaches_beyond_floats():
    vague = smc.Gamma(0.001, rate=0.001)  # half of it lies under 1e-300
    with pytest.warns(UserWarning, match=r"About [45]\d% of the posterior of 'q' is left out"):
        smc.smc2(lambda q: walk(q), {"q": vague}, [0.1, 0.3], method="kalman", rng=0)

    def by_precision(tau):
        return smc.models.structural([smc.models.LocalLevel(0.0)], np.sqrt(1 / tau), column="volume")

    found = smc.kalman_mcmc(by_precision, {"tau": vague}, NILE, n_draws=500, rng=0).expectation(lambda draws: draws.tau)
    assert abs(found.value - (0.001 + 99 / 2) / (0.001 + 99 * NILE.volume.var() / 2)) < 4 * found.se
