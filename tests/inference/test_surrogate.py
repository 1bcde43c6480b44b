"""The proposal that is fitted to a log-posterior."""

import numpy as np
import pytest
from scipy import stats

from smc.inference.surrogate import SurrogateProposal
from tests.oracles import assert_mean


def banana(z):
    return stats.norm.logpdf(z[..., 0]) + stats.norm.logpdf(z[..., 1], 0.4 * z[..., 0] ** 2, 0.5)


def run_chain(fitted_to, n_points, rng):
    points = rng.standard_t(4, (n_points, 2))
    proposal = SurrogateProposal(np.zeros(2), np.eye(2), 0.7, points, fitted_to(points))
    draws, z = [], np.zeros(2)
    for _ in range(4000):
        new, log_ratio, _ = proposal(z, rng)
        if -rng.standard_exponential() < banana(new) - banana(z) + log_ratio:
            z = new
        draws.append(z)
    return np.array(draws)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("fitted_to", "n_points", "least_rate"), [(banana, 1000, 0.7), (lambda z: banana(z - 0.7), 1000, 0), (banana, 0, 0)]
)
def test_the_chain_is_exact_whatever_the_fit(fitted_to, n_points, least_rate):
    draws = run_chain(fitted_to, n_points, np.random.default_rng(0))
    assert_mean(np.column_stack([draws, draws[:, 0] ** 2]).reshape(20, -1, 3).mean(axis=1), [0, 0.4, 1])
    assert np.mean(np.diff(draws[:, 0]) != 0) > least_rate
