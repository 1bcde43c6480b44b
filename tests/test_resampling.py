import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from smc import resampling
from tests.oracles import RARE, assert_mean

SCHEMES = [getattr(resampling, name) for name in resampling.__all__]


class Stuck(np.random.Generator):
    def __init__(self, value):
        super().__init__(np.random.PCG64(0))
        self.value = value

    def random(self, size):
        return np.full(size, self.value)


def copies(scheme, weights, n=None, runs=4000):
    rng = np.random.default_rng(0)
    return np.array([np.bincount(scheme(weights, n, rng), minlength=len(weights)) for _ in range(runs)])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("weights", "n"), [([0.1, 0.2, 0.3, 0.4], 4), ([0, 5, 1, 0, 2.5, 1.5, 0], 3), ([0.35, 0.65], 9)]
)
def test_mean_copies(scheme, weights, n):
    assert_mean(copies(scheme, weights, n), n * np.array(weights) / sum(weights), slack=1e-12)


def test_multinomial_draws_are_independent():
    counts = np.bincount(copies(resampling.multinomial, [0.3, 0.7], 4)[:, 0])
    assert stats.chisquare(counts, 4000 * stats.binom(4, 0.3).pmf(range(5))).pvalue > RARE


def test_stratified_strata_are_independent_and_systematic_ones_are_not():
    assert len(np.unique(copies(resampling.stratified, [1] * 4, 2, 200), axis=0)) == 4
    assert len(np.unique(copies(resampling.systematic, [1] * 4, 2, 200), axis=0)) == 2


@given(st.integers(0, 10**6), st.integers(1, 600), st.integers(1, 600))
def test_counts_stay_near_their_means(seed, m, n):
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=m) ** 4 * (rng.random(m) < 0.6)
    weights[rng.integers(m)] = 1.0
    for scheme in SCHEMES:
        ancestors = scheme(weights, n, rng)
        assert len(ancestors) == n and np.all(np.diff(ancestors) >= 0) and np.all(weights[ancestors] > 0)
        excess = np.bincount(ancestors, minlength=m) - n * weights / weights.sum()
        if scheme in (resampling.systematic, resampling.ssp, resampling.residual):
            assert excess.min() > -1 and (excess.max() < 1 or scheme is resampling.residual)


@pytest.mark.parametrize("weight", [0.1, 1, 1e308, 1e-320])
def test_unnormalised_weights(weight):
    assert resampling.systematic([weight] * 4, rng=0).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("uniform", [0.0, 2**-53, 1 - 2**-53])
def test_extreme_uniforms(scheme, uniform):
    assert set(scheme([0.1] * 10, rng=Stuck(uniform))) <= set(range(10))
    assert set(scheme([0, 0, *[0.1] * 5, 0, *[0.1] * 5, 0, 0], 10, Stuck(uniform))) <= {*range(2, 7), *range(8, 13)}


@pytest.mark.parametrize("scheme", [resampling.residual, resampling.ssp])
def test_equal_weights_keep_each_particle(scheme):
    for n in range(1, 200):
        assert scheme([1 / n] * n, rng=n).tolist() == list(range(n))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("weights", [[0] * 4, [], [1, -1], [1, np.nan], [1, np.inf], [[1, 1]]])
def test_bad_weights(scheme, weights):
    with pytest.raises(ValueError, match="weights"):
        scheme(weights)
