import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smc
from smc import weights


def test_underflow():
    result = weights.normalize([-1000, -1001, -1002])
    np.testing.assert_allclose(result.weights, [0.6652409558, 0.2447284711, 0.0900305732], rtol=1e-9)
    assert weights.ess([-1000, -1001, -1002]) == pytest.approx(1.958698653)
    assert result.log_total == pytest.approx(-1000 - np.log(0.6652409558), abs=1e-9)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_log_weights_are_counted(bad):
    with pytest.raises(ValueError, match="1 of 3"):
        weights.normalize([0, bad, 0])


def test_no_weight_at_all():
    with pytest.raises(smc.ZeroLikelihoodError):
        weights.normalize([-np.inf, -np.inf])


def test_whole_blocks_without_weight():
    log_weights = np.repeat([-np.inf, -5000.0, 3.0, -np.inf], 300)
    assert weights.ess(log_weights) == pytest.approx(300)


def test_moments_far_from_the_origin():
    rng = np.random.default_rng(0)
    offsets, shares = np.rint(rng.normal(size=(1000, 2)) * 1000) / 2**20, rng.random(1000)
    mean, std = weights.moments(2**30 + offsets, shares)
    expected = np.average(offsets, axis=0, weights=shares)
    np.testing.assert_allclose(mean - 2**30, expected, atol=2**-22)
    np.testing.assert_allclose(std**2, np.average((offsets - expected) ** 2, axis=0, weights=shares), rtol=1e-10)
    assert weights.moments(np.full(1000, 0.1), shares) == pytest.approx((0.1, 0), abs=1e-20)


def test_angles():
    values = np.radians([179, -179])
    mean, std = np.degrees(weights.moments(values, [1, 1], angular=True))
    assert (abs(mean), std) == pytest.approx((180, 1))
    np.testing.assert_allclose(np.degrees(weights.quantiles(values, [1, 1], [0.1, 0.9], angular=True)) - mean, [-1, 1])


@given(st.integers(0, 10**6), st.integers(1, 2000), st.sampled_from(["normal", "ties", "heavy", "constant"]))
def test_quantiles_match_sorting(seed, n, kind):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    values = {"normal": z, "ties": np.rint(z), "heavy": z * 10 ** rng.uniform(-300, 300, n), "constant": 0 * z}[kind]
    shares = rng.exponential(size=n) * (rng.random(n) < 0.7)
    shares[0] = 1.0
    levels = np.array([0, *rng.random(4), 1])
    order = np.argsort(values)
    order = order[shares[order] > 0]
    reached = np.cumsum(shares[order])
    assert np.array_equal(
        weights.quantiles(values, shares, levels), values[order][np.searchsorted(reached, levels * reached[-1])]
    )


def test_a_level_that_is_reached_exactly():
    assert weights.quantiles(np.arange(10), [0.1] * 10, [0.3, 0.8]).tolist() == [2, 7]


@pytest.mark.parametrize(
    ("values", "shares", "q"), [([1, 2], [1], 0.5), ([1, np.nan], [1, 1], 0.5), ([1, 2], [1, -1], 0.5), ([1], [1], 95)]
)
def test_bad_input(values, shares, q):
    with pytest.raises(ValueError, match=r"shape|NaN|from 0 to 1"):
        weights.quantiles(values, shares, q)
