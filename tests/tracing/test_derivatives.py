"""Jacobians taken from the graph agree with finite differences."""

import numpy as np
import pytest
from scipy import special

import smc
from smc.tracing import derivatives
from smc.tracing.derivatives import ADAPTIVE_STEP, jacobian
from smc.tracing.symbol import graph_of
from tests.oracles import on_tape

POINTS = np.random.default_rng(0).uniform(0.2, 0.8, (50, 2))
UFUNCS = [*derivatives._SLOPES, *derivatives.EXTREMES, *derivatives._STEPWISE, np.multiply, special.j0, special.beta]
OTHERS = {
    "where": lambda a, b: np.where(a > b, np.sqrt(np.abs(a - b) + 0.1), -a * b),
    "interp": lambda a, b: np.interp(a, [0, 0.1, 0.9, 1], [1, 3, -2, 0]) * b,
    "lookup": lambda a, b: smc.lookup([2.0, 5.0], a > 0.5) * b,
    "tails": lambda a, b: special.gammainc(2.5, a) + special.gammaincc(1.5, b) + special.stdtr(4.0, a - b),
    "expit": lambda a, b: special.expit(a - 3 * b),
    "negative side": lambda a, b: np.abs(-a) + np.copysign(b, -1.0) + np.arctan2(-a, -b),
}


def slopes(function, points, scale=1.0):
    def shifted(offset):
        return function(*(points + scale * offset).T)[:, None] * 1.0

    return (
        jacobian(shifted, function(*points.T)[:, None] * 1.0, points.shape, graph_of(points), ADAPTIVE_STEP)[:, 0]
        / scale
    )


@pytest.mark.parametrize("name", [*sorted(UFUNCS, key=str), *OTHERS], ids=str)
def test_exact_slopes_match_differences(name):
    def function(a, b):
        return OTHERS[name](a, b) if name in OTHERS else name(*(a + (name is np.arccosh), b)[: name.nin])

    exact = on_tape(lambda points: slopes(function, points), POINTS)
    np.testing.assert_allclose(exact, slopes(function, POINTS, scale=1e-3), rtol=1e-6, atol=1e-8)


def test_drag_has_a_slope_at_rest():
    for speed in (np.hypot, lambda a, b: np.sqrt(a * a + b * b)):
        found = on_tape(lambda points: slopes(lambda a, b: a - speed(a, b) * a, points), np.zeros((1, 2)))  # noqa: B023
        assert found.tolist() == [[1.0, 0.0]]
