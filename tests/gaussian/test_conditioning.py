"""Problems that are well posed, but on which a careless order of operations loses every digit."""

import numpy as np
import pytest
from scipy import linalg

import smc
from tests.builders import CV, frame, walk
from tests.oracles import condition_jointly

ROUTINES = pytest.mark.parametrize("routine", [smc.kalman_filter, smc.kalman_smoother])


def linear(start, F, Q, H, R, **options):
    gauge = smc.LinearGaussianObservation(H, R, columns=list("yz"[: np.size(R, 0) if np.ndim(R) else 1]))
    return smc.StateSpaceModel({"s": start}, smc.LinearGaussianTransition(F, Q), gauge, **options)


@ROUTINES
@pytest.mark.parametrize(("period", "harmonics"), [(365.25, 5), (365.25, 10), (168, 8)])
def test_long_seasons_from_a_diffuse_start(routine, period, harmonics):
    angles = 2 * np.pi * np.arange(1, harmonics + 1) / period
    F = linalg.block_diag(CV, *([[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in angles))
    d, y = len(F), np.random.default_rng(0).normal(size=400)
    parts = F, 1e-4 * np.eye(d), [1, 0] * (1 + harmonics), 1
    exact, vague = routine(linear(smc.Diffuse(d), *parts), y), routine(linear(smc.Normal(np.zeros(d), 1e6), *parts), y)
    assert exact.log_likelihood == pytest.approx(vague.log_likelihood + d / 2 * np.log(2e12 * np.pi), abs=1e-6)
    np.testing.assert_allclose(exact.mean[-20:], vague.mean[-20:], atol=1e-6)
    np.testing.assert_allclose(exact.std[-20:], vague.std[-20:], rtol=1e-6)


@pytest.mark.thorough
@ROUTINES
def test_a_diffuse_start_long_before_the_first_reading(routine):
    F, Q, y = np.array([[1, -0.16], [1, 0]]), np.diag([1.0, 0.0]), np.array([np.nan] * 22 + [1, 2, 3, 2])
    expected, _, smoothed = condition_jointly([0, 0], 1e52 * np.eye(2), [F] * 26, [Q] * 26, [[1, 0]], [[1]], y[:, None])
    result = routine(linear(smc.Diffuse(2), F, Q, [1, 0], 1), y)
    assert result.log_likelihood == pytest.approx(expected + np.log(2e52 * np.pi))
    np.testing.assert_allclose(result.mean.iloc[-1], smoothed[-1][0], rtol=1e-7)


@ROUTINES
def test_a_regressor_far_from_zero_is_right_or_refused(routine):
    def fit(origin):
        model = linear(smc.Diffuse(2), np.eye(2), np.zeros((2, 2)), lambda step: [1, origin + step.t], 1)
        return routine(model, np.arange(20.0)).log_likelihood

    assert fit(1.7e9) == pytest.approx(fit(0), abs=1e-5)
    with pytest.raises(smc.ModelError, match="centre any regressor"):
        fit(1.7e12)


@ROUTINES
def test_two_levels_that_only_appear_as_a_sum(routine):
    with pytest.raises(smc.ModelError, match="never determine"):
        routine(linear(smc.Diffuse(2), np.eye(2), np.diag([1, 0.3]), [0.7, 0.1], 1), np.sin(np.arange(500)))


@ROUTINES
def test_exact_readings_that_agree_to_rounding(routine):
    twice = linear(smc.Normal(0, 1), 1, 1, [[1], [1]], np.zeros((2, 2)))
    assert routine(twice, [[1e3, 1e3], [1e-3, 1e-3]]).log_likelihood == pytest.approx(-1000000.837878, abs=1e-5)
    line = linear(smc.Diffuse(2), CV, np.zeros((2, 2)), [1, 0], 0)
    assert routine(line, [-0.3, -0.2, -0.1, 0]).log_likelihood == pytest.approx(0, abs=1e-12)


@ROUTINES
def test_an_exact_reading_after_noisy_ones_of_a_diffuse_start(routine):
    y, H, R = np.array([[1, np.nan], [2.5, np.nan], [2, 7], [4, np.nan]]), [[1, 0], [1, 2]], np.diag([1.0, 0.0])
    Q = np.zeros((2, 2))
    expected, *moments = condition_jointly([0, 0], 1e30 * np.eye(2), [CV] * 4, [Q] * 4, H, R, y)
    result = routine(linear(smc.Diffuse(2), CV, Q, H, R), y)
    assert result.log_likelihood == pytest.approx(expected + np.log(2e30 * np.pi))
    for t, (mean, cov) in list(enumerate(moments[routine is smc.kalman_smoother]))[1:]:
        np.testing.assert_allclose(result.mean.iloc[t], mean, rtol=1e-10)
        np.testing.assert_allclose(result.cov[t], cov, rtol=1e-10)


@ROUTINES
@pytest.mark.parametrize("d", [3, 4, 6])
def test_a_conserved_total_read_exactly_says_nothing_twice(routine, d):
    rng = np.random.default_rng(0)
    for _ in range(20):
        flows = rng.integers(-8, 9, (d, d - 1))
        flows[-1] = -flows[:-1].sum(axis=0)
        model = linear(smc.Normal(np.zeros(d), 1), np.eye(d), flows @ flows.T, np.ones(d), 0)
        assert routine(model, np.ones(5)).log_likelihoods[1:].tolist() == [0] * 4


@ROUTINES
def test_an_exact_reading_of_a_state_that_is_a_difference(routine):
    F = [[1, 0, 0], [0, 1, 0], [1, -1, 0]]
    assert routine(linear([0.1 + 0.2, 0.3, 0.0], F, np.zeros((3, 3)), [0, 0, 1], 0), [0.0] * 3).log_likelihood == 0


@ROUTINES
def test_a_diffuse_angle(routine):
    readings = np.radians([179, -179, 178])
    result = routine(walk(Q=0, R=0.01, start=smc.Diffuse(), angles=["x", "y"]), readings)
    assert np.degrees(result.mean.x[2]) == pytest.approx((179 + 181 + 178) / 3)


@pytest.mark.parametrize("model", [walk(F=0.9, angles=["x", "y"]), walk(angles=["x"])])
def test_an_angle_that_breaks_linearity_when_it_wraps(model):
    with pytest.raises(smc.ModelError, match="jumps when the angle 'x' wraps"):
        smc.kalman_filter(model, frame([3.0, -3.1]))
