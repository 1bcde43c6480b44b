"""SciPy's distributions, where their conventions differ from ours."""

import numpy as np
import pytest
from scipy import stats

import smc
from smc.distributions.frozen import as_distribution
from tests.builders import custom, frame


def test_a_periodic_density_is_not_wound_again():
    class Blind(smc.Proposal):
        def distribution(self, y, x, step):
            return {"x": smc.VonMises(x.x, 2.0)}

    # The proposal is the transition, and the readings say nothing of the state, so every weight is the same.
    model = custom(
        lambda x, step: {"x": stats.vonmises(2.0, loc=x.x)}, lambda x, step: {"y": smc.Normal(0, 1)}, angles=["x"]
    )
    result = smc.particle_filter(model, frame([0.1, 0.3, 0.2]), method="guided", proposal=Blind(), rng=0)
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf([0.1, 0.3, 0.2]).sum(), abs=1e-10)


def test_components_that_come_apart_stay_in_their_columns():
    distribution = as_distribution(stats.normal_inverse_gamma(-50, 1, 5, 2))
    draws = distribution.sample(1000, rng=0)
    assert np.all(np.abs(draws.mean(axis=0) - [-50, 0.5]) < 4 * np.sqrt(np.array([1 / 2, 1 / 12]) / 1000))
    mean, variance = draws.T
    expected = stats.norm.logpdf(mean, -50, np.sqrt(variance)) + stats.invgamma.logpdf(variance, 5, scale=2)
    np.testing.assert_allclose(distribution.logpdf(draws), expected, atol=1e-10)


def test_random_variables_are_not_taken_for_plain_values():
    with pytest.raises(smc.ModelError, match="SciPy's random variables"):
        smc.particle_filter(custom(observe=lambda x, step: {"y": stats.Normal(mu=x.x, sigma=1)}), frame([1.0]))


@pytest.mark.parametrize(
    "distribution", [stats.gamma(2.5, [1, 2], 3), stats.poisson(3, loc=2), stats.beta(a=2, b=[3, 4], scale=5)]
)
def test_moments_follow_location_and_scale(distribution):
    np.testing.assert_allclose(
        [as_distribution(distribution).mean, as_distribution(distribution).std],
        [distribution.mean(), distribution.std()],
    )


def test_von_mises_is_ours_unless_it_is_scaled():
    distribution, angles = stats.vonmises(2.0, 3.0), np.linspace(-3, 3, 7)
    np.testing.assert_allclose(as_distribution(distribution).logpdf(angles), distribution.logpdf(angles))
    with pytest.raises(smc.ModelError, match="not a distribution on the circle"):
        as_distribution(stats.vonmises(2.0, scale=2))


@pytest.mark.parametrize(
    "distribution", [stats.poisson(2, loc=0.5), stats.rv_discrete(values=([0.5, 1.5], [0.5, 0.5]))()]
)
def test_values_that_scipy_would_truncate_are_refused(distribution):
    with pytest.raises(smc.ModelError, match="not whole"):
        as_distribution(distribution)
