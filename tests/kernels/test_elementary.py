import itertools

import numpy as np
import pytest
from scipy import special

from tests.oracles import on_tape

EDGES = [0.0, 5e-324, 1e-310, 2.3e-308, 1e-160, 1e-17, 0.5, 1.0, 2.0, np.pi, 709.7, 709.9, 744.5, 746.0, 1e9, 1e160]
EDGES = np.array([*EDGES, 1.7e308, np.inf, np.nan])
EDGES = np.concatenate([EDGES, -EDGES])
UNARY = [np.exp, np.expm1, np.log, np.log1p, np.sin, np.cos, np.tan, np.sqrt, np.tanh, np.arctan, np.arcsin, np.cbrt]
UNARY += [np.log10, np.exp2, np.floor, np.ceil, np.rint, np.trunc, np.sign, np.abs, np.square, np.radians]
UNARY += [special.expit, special.gammaln, special.ndtr, lambda x: x**3, lambda x: x**4, lambda x: x**2.5, np.negative]
BINARY = [np.hypot, np.arctan2, np.power, np.remainder, np.floor_divide, np.logaddexp, np.divide, np.copysign]


def arguments(seed):
    rng, n = np.random.default_rng(seed), 20_000
    all_magnitudes = rng.choice([-1, 1], n) * 10 ** rng.uniform(-320, 308, n)
    near_zeros = np.pi / 2 * rng.integers(-(10**8), 10**8, n)
    ranges = [rng.uniform(-limit, limit, n) for limit in (1e-3, 1, 10, 750, 2e9)]
    return np.concatenate([all_magnitudes, near_zeros, 1 + rng.normal(0, 1e-6, n), *ranges])


def assert_within_4_ulp(function, *arrays):
    got = on_tape(function, *arrays)
    with np.errstate(all="ignore"):
        want = function(*arrays)
        close = (got == want) | (np.abs(got - want) <= 4 * np.abs(np.spacing(want)))
    bad = ~np.where(np.isnan(want), np.isnan(got), close & (np.signbit(got) == np.signbit(want)))
    assert not bad.any(), ([array[bad][:3] for array in arrays], got[bad][:3], want[bad][:3])


@pytest.mark.parametrize("function", UNARY)
def test_unary_functions_match_numpy(function):
    assert_within_4_ulp(function, np.concatenate([EDGES, arguments(0)]))


@pytest.mark.parametrize("function", BINARY)
def test_binary_functions_match_numpy(function):
    assert_within_4_ulp(function, *np.array(list(itertools.product(EDGES, EDGES))).T)
    assert_within_4_ulp(function, arguments(1), arguments(2))


def test_the_comparison_notices_an_error_of_8_ulp():
    with pytest.raises(AssertionError):
        assert_within_4_ulp(lambda x: x if isinstance(x, np.ndarray) else x * (1 + 2e-15), np.linspace(1, 2, 9))


def test_division_is_not_replaced_by_a_reciprocal():
    multiples = 49.0 * np.arange(1000)
    assert np.array_equal(on_tape(lambda a: np.floor(a / 49), multiples), np.arange(1000))
