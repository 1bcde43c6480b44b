"""Distributions wrapped around the circle, and mixtures whose components are not plain densities on the line."""

import numpy as np
import pytest
from scipy import stats

import smc
from tests.oracles import on_tape

ANGLES, TURNS = np.linspace(-3, 3, 7), 2 * np.pi * np.arange(-20_000, 20_001)[:, None]


@np.errstate(all="ignore")
def wound(distribution, values, angular, engine):
    def density(values):
        return distribution._wrapped_logpdf(values, np.array(angular))

    return np.exp(density(values) if engine == "numpy" else on_tape(density, values))


@pytest.mark.parametrize(
    ("distribution", "rtol"),
    [(smc.Normal(1, 0.3), 1e-9), (smc.Normal(1, 12), 1e-9), (smc.StudentT(1, 1, 0.5), 3e-3), (smc.Laplace(1, 6), 3e-3)],
)
def test_a_wrapped_state_counts_every_turn(distribution, rtol, engine):
    expected = np.exp(distribution.logpdf(ANGLES + TURNS)).sum(axis=0)
    np.testing.assert_allclose(wound(distribution, ANGLES, True, engine), expected, rtol=rtol)


@pytest.mark.parametrize("scale", [0.3, 9.0])
def test_a_wrapped_component_of_a_joint_distribution_counts_every_turn(scale, engine):
    cov, values = [[scale**2, 0.8 * scale], [0.8 * scale, 1.0]], np.column_stack([ANGLES, ANGLES[::-1]])
    expected = stats.multivariate_normal([3, 0], cov).pdf(values + TURNS[..., None] * [1, 0]).sum(axis=0)
    np.testing.assert_allclose(wound(smc.MultivariateNormal([3, 0], cov), values, [True, False], engine), expected)


def test_a_mixture_of_angles_has_a_mean_direction():
    pair = smc.Mixture([smc.VonMises(3.1, 50), smc.WrappedNormal(-3.0, [0.1, 1.5])], [1, 2])
    distribution, grid = smc.Mixture([pair, smc.VonMises(0, 0)], [9, 1]), np.linspace(-np.pi, np.pi, 20_001)[1:, None]
    mass = np.exp(distribution.logpdf(grid)) * 2 * np.pi / len(grid)
    mean = np.angle(np.sum(mass * np.exp(1j * grid), axis=0))
    np.testing.assert_allclose(distribution.mean, mean)
    np.testing.assert_allclose(
        distribution.std**2, np.sum(mass * np.angle(np.exp(1j * (grid - mean))) ** 2, axis=0), rtol=1e-6
    )


def test_a_value_with_a_probability_gains_no_density(engine):
    def density(distribution, values):
        return np.exp(
            distribution.logpdf(values) if engine == "numpy" else on_tape(distribution.logpdf, np.array(values))
        )

    rain = smc.Mixture([smc.Bernoulli(0), smc.Exponential(rate=5)], [0.3, 0.7])
    np.testing.assert_allclose(density(rain, [0.0, 1.0]), [0.3, 3.5 * np.exp(-5)])
    np.testing.assert_allclose(density(smc.Mixture([rain, smc.Normal(0, 1)], [1, 1]), [0.0]), 0.15)
    share = smc.Mixture([smc.Bernoulli(0.25), smc.Beta(0.5, 1)], [0.4, 0.6])
    np.testing.assert_allclose(density(share, [0.0, 0.25, 1.0]), [0.3, 0.6, 0.1])
    with np.errstate(all="ignore"):
        assert rain._score(np.array(0.0), np.array(False), np.array(False)) == 0


def test_counts_amid_a_continuous_distribution_have_no_density():
    with pytest.raises(smc.ModelError, match="mix counts with counts"):
        smc.Mixture([smc.Poisson(3), smc.Uniform(0, 100)], [9, 1]).logpdf(4)
