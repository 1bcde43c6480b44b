import numpy as np
import pytest

import smc


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: smc.Normal(0, -1), "scale of Normal .* got -1"),
        (lambda: smc.Normal(0, np.array([1, -2, np.nan])), r"got -2 \(2 of 3"),
        (lambda: smc.Normal(np.nan, 1), "loc of Normal"),
        (lambda: smc.Normal(0, np.inf), "finite"),
        (lambda: smc.Normal("0", 1), "must be numbers"),
        (lambda: smc.Normal(np.zeros(2), np.ones(3)), r"\(3,\).*\(2,\)"),
        (lambda: smc.Normal(np.zeros(3), 1).sample(5), r"\(3,\).*\(5,\)"),
        (lambda: smc.Normal(0, 1).icdf(95), "from 0 to 1"),
        (lambda: smc.Uniform(1, 1), "high - low"),
        (lambda: smc.TruncatedNormal(0, 1, 2, 1), "high - low"),
        (lambda: smc.Gamma(1), "exactly one"),
        (lambda: smc.Gamma(1, rate=1, scale=1), "exactly one"),
        (lambda: smc.Binomial(2.5, 0.5), "fractional"),
        (lambda: smc.Bernoulli(1.1), "from 0 to 1"),
        (lambda: smc.Poisson(-1), "rate of Poisson"),
        (lambda: smc.Categorical([0.5, 0.4]), "sum"),
        (lambda: smc.Mixture([smc.Normal(0, 1)], [0.5, 0.5]), "1 components"),
        (lambda: smc.Mixture([smc.Normal(0, 1), 3], [0.5, 0.5]), "must be distributions"),
        (lambda: smc.MultivariateNormal([0, 0], 1), r"\(2,\) and \(\)"),
        (lambda: smc.MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: smc.MultivariateNormal([0, 0], 1e-30 * np.array([[1, 2], [2, 1]])), "semi-definite"),
        (lambda: smc.MultivariateNormal([0, 0], [[0, 1e-20], [1e-20, 1]]), "semi-definite"),
        (lambda: smc.MultivariateNormal([0, 0], np.ones((2, 2))).logpdf([0, 0]), "no density"),
        (lambda: smc.MultivariateNormal([0, 0], np.eye(2)).logpdf([0]), "shape"),
        (lambda: smc.MultivariateStudentT(0, [0, 0], np.eye(2)), "df of MultivariateStudentT"),
        (lambda: smc.MultivariateStudentT(4, [0, 0]), "needs a scale_matrix"),
        (lambda: smc.MultivariateStudentT(4, [0, 0], [[1, 2], [2, 1]]), "scale_matrix of MultivariateStudentT"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(smc.ModelError, match=message):
        make()


def test_shapes_of_draws():
    assert np.shape(smc.Normal(0, 1).sample(rng=0)) == ()
    assert smc.Poisson(np.ones(3)).sample(rng=0).shape == (3,)
    assert smc.Beta(np.ones(3), 2).sample((5, 3), 0).shape == (5, 3)
    assert smc.MultivariateNormal([np.zeros(4), 1.0], np.eye(2)).sample(rng=0).shape == (4, 2)
    joint = smc.Mixture([smc.MultivariateNormal([k, k], np.eye(2) * 1e-6) for k in (0, 9)], [1, 1])
    assert np.ptp(joint.sample(50, 0), axis=1).max() < 0.1
    assert smc.Normal(0, np.ones(3)).mean.shape == (3,)


def test_repr():
    assert repr(smc.Gamma(2, rate=[1, 3])) == "Gamma(shape=2.0, rate=[1.0, 3.0])"


def test_rounding_in_a_covariance_barely_changes_its_draws():
    root = np.random.default_rng(0).normal(size=(3, 3))
    for dt in np.linspace(0.1, 2, 20):
        distributions = [
            smc.MultivariateNormal(np.zeros(3), cov) for cov in (dt * (root @ root.T), (dt * root) @ root.T)
        ]
        np.testing.assert_allclose(distributions[0].sample(rng=0), distributions[1].sample(rng=0), atol=1e-10)
