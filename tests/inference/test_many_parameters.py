"""Samplers that start from the mode, the no-U-turn sampler, samplers of several series, and their forecasts."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import smc
from smc.inference import metropolis
from tests.builders import custom
from tests.inference.problems import unconverged

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 5)) + 1
DATA = pd.DataFrame(X).add_prefix("u").assign(y=X @ np.arange(5) + RNG.normal(size=12))
PRIOR = {"b": smc.Normal(np.zeros(5), 1e3), "variance": smc.InverseGamma(3, scale=2)}


def regression(b, variance):
    def observe(x, step):
        return {"y": smc.Normal(sum(b[k] * step[f"u{k}"] for k in range(5)), np.sqrt(variance))}

    return custom(observe=observe)


def assert_means(posterior, values, truth):
    """The standard error comes from the means of 40 batches."""
    batches = np.asarray(values).reshape(40, -1, *np.shape(truth)).mean(axis=1)
    assert posterior.converged and np.all(np.abs(batches.mean(axis=0) - truth) < 4.5 * stats.sem(batches))


@pytest.mark.thorough
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.slow_where("True")
def test_the_no_u_turn_sampler_on_a_conjugate_regression(joint):
    prior = PRIOR | ({"b": smc.MultivariateNormal(np.zeros(5), 1e6 * np.eye(5))} if joint else {})
    posterior = smc.kalman_mcmc(regression, prior, DATA, n_draws=1500, n_warmup=300, rng=0)
    b, (squares,), *_ = np.linalg.lstsq(X, DATA.y, rcond=None)
    variance = stats.invgamma(3 + 3.5, scale=2 + squares / 2)
    spreads = variance.mean() * np.linalg.inv(X.T @ X).diagonal()
    draws = posterior.draws.to_numpy()
    moments = np.column_stack([draws[:, :5], (draws[:, :5] - b) ** 2, np.log(draws[:, 5])])
    assert_means(posterior, moments, [*b, *spreads, variance.expect(np.log)])
    assert posterior.statistics.gradients_per_draw.between(2, 20).all()


@pytest.mark.filterwarnings(unconverged)
@pytest.mark.parametrize("fewest", [6, 99], ids=["nuts", "metropolis"])
def test_a_checkpoint_goes_on_with_the_sampler_that_began_it(fewest, tmp_path, monkeypatch):
    options = {"n_warmup": 30, "n_chains": 2, "rng": 0}
    with monkeypatch.context() as patch:
        patch.setattr(metropolis, "_FEWEST_FOR_GRADIENT", fewest)
        whole = smc.kalman_mcmc(regression, PRIOR, DATA, n_draws=30, **options)
        smc.kalman_mcmc(regression, PRIOR, DATA, n_draws=10, checkpoint=tmp_path / "run.npz", **options)
    resumed = smc.kalman_mcmc(regression, PRIOR, DATA, n_draws=30, checkpoint=tmp_path / "run.npz", **options)
    pd.testing.assert_frame_equal(resumed.draws, whole.draws, check_exact=True)
    assert ("gradients_per_draw" in resumed.statistics) == (fewest == 6)


SERIES = pd.DataFrame({"id": list("aaabbbbcc"), "y": [1, 2, 3, -1, 0, 1, 0, 4, 2.0]}, [0, 1, 2, 0, 1, 2, 3, 0, 1])


def shifted(mu):
    return custom(initial={"x": smc.Normal(mu, 1)})


def conjugate(frames):
    """The mean and the variance of mu, under a standard normal prior."""
    covs = [1 + np.minimum.outer(*[np.arange(len(y))] * 2) + np.eye(len(y)) for y in frames]
    weights = [np.linalg.solve(cov, np.ones(len(cov))) for cov in covs]
    variance = 1 / (1 + sum(map(np.sum, weights)))
    return variance * sum(map(np.dot, weights, frames)), variance


@pytest.mark.thorough
@pytest.mark.parametrize("sampler", [smc.kalman_mcmc, smc.pmmh, smc.particle_gibbs, smc.smc2])
def test_each_sampler_takes_several_series(sampler):
    mean, variance = conjugate([rows.y for _, rows in SERIES.groupby("id")])
    posterior = sampler(shifted, {"mu": smc.Normal(0, 1)}, SERIES, by="id", n_draws=2000, rng=0)
    assert_means(posterior, np.column_stack([posterior.draws, (posterior.draws - mean) ** 2]), [mean, variance])


def test_each_series_has_the_prior_for_its_own_value():
    prior = {"mu": smc.Normal(0, 1)}
    posterior = smc.kalman_mcmc(shifted, prior, SERIES, by="id", per_series=["mu"], n_draws=1000, n_paths=4, rng=0)
    assert list(posterior.draws) == ["mu[a]", "mu[b]", "mu[c]"] and posterior.states.mean.index[3] == ("b", 0)
    with pytest.raises(ValueError, match="its own 'mu'"):
        smc.forecast_posterior(shifted, posterior, SERIES[:3], 1)
    assert_means(posterior, posterior.draws, [conjugate([rows.y])[0] for _, rows in SERIES.groupby("id")])


@pytest.mark.parametrize(("method", "tolerance"), [("auto", 1e-9), ("unscented", 0.03), ("bootstrap", 0.05)])
def test_check_takes_several_series(method, tolerance):
    truth = SERIES.rename(columns={"y": "x"})
    together = smc.check(shifted(1.0), SERIES, by="id", method=method, truth=truth, rng=0)
    apart = [smc.check(shifted(1.0), rows, truth=rows.rename(columns={"y": "x"})) for _, rows in SERIES.groupby("id")]
    np.testing.assert_allclose(together.pit, pd.concat([one.pit for one in apart]), atol=tolerance)
    np.testing.assert_allclose(
        together.nees, pd.concat([one.nees for one in apart]), rtol=5 * tolerance, atol=tolerance
    )
    assert together.pit.index[3] == ("b", 0)


@pytest.mark.thorough
@pytest.mark.parametrize("sensor", [smc.Normal, lambda *arguments: smc.Censored(smc.Normal(*arguments), high=99)])
def test_a_forecast_includes_the_uncertainty_of_the_parameters(sensor):
    def build(mu):
        return custom(lambda x, step: {"x": smc.Normal(0, 1)}, lambda x, step: {"y": sensor(x.x + mu, 0.75)})

    def linear(mu):
        return custom(lambda x, step: {"x": smc.Normal(0, 1)}, lambda x, step: {"y": smc.Normal(x.x + mu, 0.75)})

    posterior = smc.kalman_mcmc(linear, {"mu": smc.Normal(0, 3)}, [1.0, 2.0], n_draws=1000, rng=0)
    ahead = smc.forecast_posterior(build, posterior, [1.0, 2.0], 2, n_draws=40, rng=0).observations
    used = posterior.draws.mu.to_numpy()[np.linspace(0, 3999, 40).round().astype(int)]
    upper = optimize.brentq(lambda y: stats.norm.cdf(y, used, 1.25).mean() - 0.95, 0, 9)
    found = [ahead.mean.y[3], ahead.std.y[3], ahead.quantile(0.95).y[3]]
    assert found == pytest.approx(
        [used.mean(), np.hypot(used.std(), 1.25), upper], abs=1e-6 if sensor is smc.Normal else 0.04
    )


@pytest.mark.filterwarnings(unconverged)
def test_a_guided_checkpoint_without_paths_gives_none_later(tmp_path):
    problem = shifted, {"mu": smc.Normal(0, 1)}, [1.0, np.nan, 2.0]
    options = {"method": "guided", "n_particles": 20, "n_warmup": 10, "checkpoint": tmp_path / "run.npz", "rng": 0}
    smc.pmmh(*problem, n_draws=10, **options)
    assert len(smc.pmmh(*problem, n_draws=20, **options).draws) == 80
    with pytest.raises(ValueError, match="made without n_paths"):
        smc.pmmh(*problem, n_draws=20, n_paths=2, **options)
