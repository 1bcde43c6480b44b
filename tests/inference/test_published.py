"""Real data with published posteriors and maxima."""

import numpy as np
import pytest
from scipy import stats

import smc
from tests.builders import sensor, transition, walk
from tests.inference.problems import NILE
from tests.oracles import reference_frame

pytestmark = pytest.mark.slow


def returns():
    percent = reference_frame("gbpusd_1981_85").return_pct
    return percent - percent.mean()


@pytest.mark.parametrize(("method", "least_std", "most_std"), [("bootstrap", 1, 1.4), ("twisted", 0, 0.5)])
def test_the_posterior_of_kim_shephard_and_chib(method, least_std, most_std):
    def build(phi, variance, mu):
        return smc.models.stochastic_volatility(mu, phi, np.sqrt(variance))

    prior = {
        "phi": stats.beta(20, 1.5, -1, 2),
        "variance": smc.InverseGamma(2.5, scale=0.025),
        "mu": smc.Normal(0, 10**0.5),
    }
    posterior = smc.pmmh(build, prior, returns(), method=method, rng=0)
    found = posterior.expectation(lambda draws: np.column_stack([draws.phi, np.sqrt(draws.variance)]))
    assert np.all(np.abs(found.value - [0.9780, 0.1580]) < 4 * found.se + 5e-5)  # the figures are rounded
    assert [posterior.draws.phi.std(), np.sqrt(posterior.draws.variance).std()] == pytest.approx(
        [0.011, 0.032], rel=0.15
    )
    assert least_std < posterior.log_likelihood_std < most_std and posterior.engine_reason is None


def test_the_nile_maximum_by_em():
    def build(q, r):
        return walk(q, r, smc.Normal(0, 1e7**0.5))

    y = NILE.volume.to_numpy()
    fit = smc.maximum_likelihood(build, {"q": 10_000, "r": 5000}, y, method="mcem", rng=0)
    assert smc.kalman_filter(build(**fit.parameters), y).log_likelihood > -641.5856 - 0.3


def test_the_pound_dollar_maximum_by_if2():
    build, start = smc.models.stochastic_volatility, {"mu": -0.3, "rho": 0.8, "sigma": 0.5}
    fit = smc.maximum_likelihood(build, start, returns(), method="if2", rng=0)
    assert smc.log_likelihood(build(**fit.parameters), returns(), n_particles=200_000, rng=1) > -918.653 - 0.5


def test_influenza_which_has_no_transition_density():
    def build(beta, mu, rho):
        def spread(x, step, rng):
            infected = rng.binomial(x.S, 1 - np.exp(-beta * x.I * step.dt / 763))
            to_bed = rng.binomial(x.I, 1 - np.exp(-mu * step.dt))
            out_of_bed = rng.binomial(x.R, 1 - np.exp(-step.dt * 512 / 1540))
            return {"S": x.S - infected, "I": x.I + infected - to_bed, "R": x.R + to_bed - out_of_bed}

        beds = sensor(lambda x, step: {"in_bed": smc.Poisson(rho * x.R + 1e-6)}, columns=["in_bed"])
        return smc.StateSpaceModel({"S": 762, "I": 1, "R": 0}, transition(sample=spread, max_dt=1 / 12), beds, t0=0)

    data = reference_frame("bsflu", index_col="day")
    fit = smc.maximum_likelihood(build, {"beta": 2, "mu": 1, "rho": 0.7}, data, bounds={"rho": (0, 1)}, rng=0)
    assert "IF2" in fit.method and fit.log_likelihood > -77
