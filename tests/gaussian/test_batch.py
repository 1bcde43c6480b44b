"""The Gaussian step for a batch of filters, against the textbook's formulas in covariance form."""

import numpy as np
import pytest
from scipy import stats

from smc.gaussian.batch import AffineMaps, Gaussians, predict, smooth, update
from smc.particle.square_roots import condition

# The larger sizes take a Cholesky factor, and the largest takes it by LAPACK.
SIZES = pytest.mark.parametrize(
    ("d", "k", "rank"), [(1, 1, 1), (3, 2, 1), (2, 5, 5), (20, 7, 7), (20, 20, 3), (37, 18, 18), (165, 6, 6)]
)
N = 4


def problem(d, k, rank):
    rng = np.random.default_rng(d + k)
    prior = Gaussians(rng.normal(size=(N, d)), rng.normal(size=(N, d, d + 2)))
    maps = AffineMaps(rng.normal(size=(N, k)), rng.normal(size=(N, k, d)), rng.normal(size=(N, k, rank)))
    return prior, maps, rng.normal(size=(N, k))


def predicted(prior, maps, place):
    c, H, G = (array[place] for array in maps)
    return c + H @ prior.means[place], H @ prior.covariances[place] @ H.T + G @ G.T


@SIZES
def test_predict(d, k, rank):
    prior, maps, _ = problem(d, k, rank)
    result = predict(prior, maps)
    assert not np.triu(result.factors, 1).any()
    for place in range(N):
        mean, cov = predicted(prior, maps, place)
        np.testing.assert_allclose(result.means[place], mean, atol=1e-10)
        np.testing.assert_allclose(result.covariances[place], cov, atol=1e-9)


@SIZES
def test_update(d, k, rank):
    prior, maps, readings = problem(d, k, rank)
    readings[1, 0] = np.nan
    posterior, innovations = update(prior, maps, readings)
    for place in range(N):
        seen, P = ~np.isnan(readings[place]), prior.covariances[place]
        mean, cov = predicted(prior, maps, place)
        e, S, H = (readings[place] - mean)[seen], cov[np.ix_(seen, seen)], maps.matrices[place, seen]
        gain = P @ H.T @ np.linalg.inv(S)
        np.testing.assert_allclose(posterior.means[place], prior.means[place] + gain @ e, atol=1e-7)
        np.testing.assert_allclose(posterior.covariances[place], P - gain @ S @ gain.T, atol=1e-7)
        np.testing.assert_allclose(innovations.values[place, seen], e)
        np.testing.assert_allclose(innovations.stds[place, seen], np.sqrt(S.diagonal()))
        np.testing.assert_allclose(innovations.standardised[place, seen], np.linalg.solve(np.linalg.cholesky(S), e))
        assert np.isnan([part[place, ~seen] for part in innovations[:3]]).all()
        expected = stats.multivariate_normal(cov=S).logpdf(e) if seen.any() else 0.0
        assert innovations.log_likelihoods[place] == pytest.approx(expected)


@pytest.mark.parametrize(("d", "rank"), [(1, 1), (3, 1), (20, 20), (85, 85)])
def test_smooth(d, rank):
    filtered, maps, _ = problem(d, d, rank)
    later = Gaussians(filtered.means[::-1], filtered.factors[::-1] / 3)
    result = smooth(filtered, maps, later)
    for place in range(N):
        (mean, cov), P = predicted(filtered, maps, place), filtered.covariances[place]
        gain = P @ maps.matrices[place].T @ np.linalg.inv(cov)
        np.testing.assert_allclose(result.means[place], filtered.means[place] + gain @ (later.means[place] - mean))
        np.testing.assert_allclose(
            result.covariances[place], P + gain @ (later.covariances[place] - cov) @ gain.T, atol=1e-8
        )


def test_smoothing_past_a_state_that_is_reset():
    filtered = Gaussians(np.zeros((1, 2)), np.eye(2)[None])
    reset_the_first = AffineMaps(np.zeros((1, 2)), np.diag([0.0, 1.0])[None], np.array([[[0.0], [1.0]]]))
    result = smooth(filtered, reset_the_first, Gaussians(np.array([[0.0, 2.0]]), np.zeros((1, 2, 1))))
    np.testing.assert_allclose(result.means, [[0, 1]], atol=1e-12)
    np.testing.assert_allclose(result.covariances, [np.diag([1, 0.5])], atol=1e-12)


def test_one_map_for_all_with_an_angle_and_a_contradiction():
    prior = Gaussians(np.array([[3.1], [0.0]]), np.array([[[0.1]], [[0.0]]]))
    exact = AffineMaps(np.zeros((1, 1)), np.ones((1, 1, 1)), np.zeros((1, 1, 0)))
    posterior, innovations = update(prior, exact, np.array([[-3.1], [1.0]]), np.array([True]))
    assert innovations.values[0, 0] == pytest.approx(2 * np.pi - 6.2)
    assert posterior.means[0, 0] == pytest.approx(2 * np.pi - 3.1)
    assert innovations.log_likelihoods[1] == -np.inf


def test_small_pivots_that_compound_do_not_get_a_cholesky_factor():
    """Each reading keeps 4e-4 of its variance given the one before, so each multiplies an error by 2,500."""
    n, d, k = 50, 12, 6
    chain = np.eye(k, k=-1) + np.diag([1.0] + [0.02] * (k - 1))
    noise_factors = np.random.default_rng(0).uniform(1, 2, (n, k, 1)) * chain
    prior = Gaussians(np.zeros((n, d)), np.tile(np.eye(d), (n, 1, 1)))
    _, innovations = update(prior, AffineMaps(np.zeros((n, k)), np.zeros((n, k, d)), noise_factors), np.zeros((n, k)))
    expected = -np.log(noise_factors.diagonal(axis1=1, axis2=2)).sum(axis=1) - k / 2 * np.log(2 * np.pi)
    np.testing.assert_allclose(innovations.log_likelihoods, expected, atol=1e-5)


def test_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match="do not fit together"):
        predict(problem(3, 2, 1)[0], problem(4, 2, 1)[1])


def test_the_traced_update_of_the_rao_blackwellised_filter_is_this_one():
    prior, maps, readings = problem(3, 2, 2)
    maps = maps._replace(noise_factors=np.broadcast_to(np.eye(2), (N, 2, 2)))
    posterior, innovations = update(prior, maps, readings)
    shift, factors, distance, log_det = condition(maps.matrices @ prior.factors, innovations.values, prior.factors)
    np.testing.assert_allclose(prior.means + shift, posterior.means)
    np.testing.assert_allclose(Gaussians(shift, factors).covariances, posterior.covariances)
    np.testing.assert_allclose(-0.5 * (distance + log_det) - np.log(2 * np.pi), innovations.log_likelihoods)
