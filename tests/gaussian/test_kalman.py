import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

import smc
from tests.builders import CV, constant_velocity, custom, frame, sensor, transition, walk
from tests.oracles import condition_jointly


@pytest.mark.thorough
@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 3), st.booleans(), st.booleans())
def test_random_models_match_direct_conditioning(seed, d, k, diffuse, extreme_units):
    """Time-varying, singular and partly diffuse, with missing cells. Powers of two change units exactly."""
    rng, T = np.random.default_rng(seed), 6

    def cov(size):
        factor = rng.integers(-3, 4, (size, rng.integers(0, size + 1)))
        return factor @ factor.T / 4

    Fs, Qs = rng.normal(size=(T, d, d)), np.array([cov(d) for _ in range(T)])
    m0, P0, H, R = rng.normal(size=d), cov(d), rng.normal(size=(k, d)), cov(k) + np.eye(k) / 4
    y = np.where(rng.random((T, k)) < 0.3, np.nan, rng.normal(size=(T, k)))
    y[-3:, 0] = rng.normal(size=3)
    p = rng.integers(1, d + 1) if diffuse else 0
    P0[:p], P0[:, :p] = 0, 0
    log_likelihood, *moments = condition_jointly(m0, P0 + 1e30 * np.diag(np.arange(d) < p), Fs, Qs, H, R, y)

    u, v = (2.0 ** rng.integers(-40, 40, size) if extreme_units else np.ones(size) for size in (d, k))
    initial = {"flat": smc.Diffuse(p)} if p else {}
    if p < d:
        initial["z"] = smc.MultivariateNormal((m0 * u)[p:], (P0 * np.outer(u, u))[p:, p:])
    model = smc.StateSpaceModel(
        initial,
        smc.LinearGaussianTransition(
            lambda step: Fs[int(step.t)] * np.outer(u, 1 / u), lambda step: Qs[int(step.t)] * np.outer(u, u)
        ),
        smc.LinearGaussianObservation(H * np.outer(v, 1 / u), R * np.outer(v, v), columns=list("abc"[:k])),
    )
    log_likelihood += p / 2 * np.log(2e30 * np.pi) + np.log(u[:p]).sum() - (~np.isnan(y) * np.log(v)).sum()
    for routine, expected in zip((smc.kalman_filter, smc.kalman_smoother), moments, strict=True):
        result = routine(model, y * v)
        assert result.log_likelihood == pytest.approx(log_likelihood, rel=1e-9, abs=1e-8)
        for t, (mean, P) in enumerate(expected):
            known = np.diag(P) < 1e20
            assert np.array_equal(np.isfinite(result.std.iloc[t]), known)
            np.testing.assert_allclose((result.mean.iloc[t] / u)[known], mean[known], rtol=1e-7, atol=1e-8)
            block = np.ix_(known, known)
            np.testing.assert_allclose((result.cov[t] / np.outer(u, u))[block], P[block], rtol=1e-7, atol=1e-8)


def test_a_diffuse_seasonal_model_matches_statsmodels():
    co2 = smc.datasets.load("co2").resample("MS").mean().iloc[:150]
    peer = UnobservedComponents(co2.co2, "local linear trend", seasonal=12, use_exact_diffuse=True)
    expected = peer.smooth([0.02, 0.05, 1e-5, 1e-3])
    F, H, noise = (peer.ssm[name] for name in ("transition", "design", "selection"))
    model = smc.StateSpaceModel(
        {"z": smc.Diffuse(13)},
        smc.LinearGaussianTransition(F, noise @ peer.ssm["state_cov"] @ noise.T),
        smc.LinearGaussianObservation(H, 0.02, columns=["co2"]),
    )
    result = smc.kalman_smoother(model, co2)
    assert result.log_likelihood == pytest.approx(expected.llf_obs.sum() + 13 / 2 * np.log(2 * np.pi))
    np.testing.assert_allclose(result.mean, expected.smoothed_state.T, atol=1e-7)


def test_a_diffuse_state_that_the_data_never_determine():
    gauge = smc.LinearGaussianObservation([1, 0], 1, columns=["y"])
    model = smc.StateSpaceModel({("p", "v"): smc.Diffuse()}, smc.LinearGaussianTransition(CV, np.eye(2)), gauge)
    assert smc.kalman_filter(model, [1, 2]).std.v.tolist() == [np.inf, pytest.approx(2)]
    with pytest.raises(smc.ModelError, match=r"never determine.*'v'"):
        smc.kalman_filter(model, [1])


def test_a_repeated_exact_reading():
    once = smc.kalman_filter(walk(R=0), [0.3]).log_likelihood
    assert smc.kalman_filter(walk(R=0), frame([0.3, 0.3], [0, 0])).log_likelihood == once
    with pytest.raises(smc.ZeroLikelihoodError, match=r"row 0 \(position 1\)"):
        smc.kalman_filter(walk(R=0), frame([0.3, 0.3001], [0, 0]))


@pytest.mark.parametrize("routine", [smc.kalman_filter, smc.kalman_smoother])
def test_an_angle_that_crosses_pi(routine):
    unwrapped = 3 + np.cumsum(np.full(80, 0.1))
    plain = routine(walk(0.02, 0.01, smc.Normal(3, 0.1)), unwrapped)
    turned = routine(walk(0.02, 0.01, smc.Normal(3, 0.1), angles=["x", "y"]), np.angle(np.exp(1j * unwrapped)))
    assert turned.log_likelihood == pytest.approx(plain.log_likelihood)
    np.testing.assert_allclose(turned.mean, np.angle(np.exp(1j * plain.mean)))


def test_a_simulator_that_happens_to_be_linear():
    move = transition(
        sample=lambda x, step, rng: {"x": (x.x + x.x) / 2 + 0.6 * rng.normal(size=len(x)) - rng.normal(0, 0.8, len(x))}
    )
    assert smc.kalman_filter(custom(move), [1, 2, 3]).log_likelihood == pytest.approx(-5.231597971)


def test_states_names_an_order_or_a_subset():
    initial = {"other": 7.0, "v": smc.Normal(0, 1), "p": smc.Normal(0, 1)}
    move = smc.LinearGaussianTransition(CV, [[0.25, 0.5], [0.5, 1]], states=["p", "v"])
    gauge = smc.LinearGaussianObservation(1, 1, lambda step: step["bias"], columns=["y"], states=["p"])
    result = smc.kalman_filter(
        smc.StateSpaceModel(initial, move, gauge), pd.DataFrame({"y": [2, 2, 8], "bias": [1, 0, 5]})
    )
    assert result.mean.iloc[-1].tolist() == pytest.approx([7, 1.207650273, 2.825136612])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (custom(lambda x, step: {"x": smc.Normal(np.sin(x.x), 1)}), "state 'x' .* applies sin"),
        (custom(lambda x, step: {"x": smc.Normal(np.clip(x.x, -1e9, 1e9), 1)}), "state 'x' .* applies minimum"),
        (custom(lambda x, step: {"x": smc.StudentT(4, x.x, 1)}), "state 'x' .* not linear-Gaussian"),
        (custom(observe=lambda x, step: {"y": smc.Normal(0, np.exp(x.x))}), "column 'y' .* multiplies"),
        (custom(observe=lambda x, step: {"y": smc.Poisson(np.exp(x.x))}), "column 'y' .* not Gaussian"),
        (custom(observe=sensor(log_likelihood=lambda y, x, step: -(x.x**2))), "'y'.* only a log_likelihood"),
        (custom(initial={"x": smc.Uniform(0, 1)}), "initial distribution of 'x'"),
        (custom(lambda x, step: {"x": smc.Normal(np.sort(x.x), 1)}), "numpy.sort"),
        (walk(F=1e100), "overflows"),
    ],
)
def test_a_model_that_is_not_linear_gaussian_is_named(model, message):
    with pytest.raises(smc.ModelError, match=message):
        smc.kalman_filter(model, [1, np.nan, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("unit", [1e-9, 1.0])
def test_a_settled_covariance_is_skipped_without_changing_a_bit(unit, forget_steady_states):
    model = constant_velocity(unit**2 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]]), unit**2 * np.eye(2), unit**2)
    y = unit * np.cumsum(np.random.default_rng(0).normal(size=400))
    y[[150, 151, 300]] = np.nan
    result = smc.kalman_filter(model, y)
    assert np.array_equal(result.cov[100], result.cov[149]) and not np.array_equal(result.cov[149], result.cov[152])
    assert result.log_likelihood == pytest.approx(smc.kalman_smoother(model, y).log_likelihood, rel=1e-12)
    forget_steady_states()
    assert smc.kalman_filter(model, y).to_frame().equals(result.to_frame())


def compass(spread):
    return walk(Q=spread**2, R=0.01, start=smc.Normal(0, spread), angles=["x", "y"])


def test_the_warning_of_a_wide_angle_gives_what_the_other_turns_would_add():
    turns = stats.norm.pdf(2 + 2 * np.pi * np.arange(-5, 6), scale=np.hypot(3, 0.1))
    with pytest.warns(UserWarning, match=f"At row 0.*too low by about {np.log(turns.sum() / turns[5]):.2g}"):
        assert smc.kalman_filter(compass(3), [2.0]).log_likelihood == pytest.approx(np.log(turns[5]))


@pytest.mark.parametrize(
    "run",
    [
        lambda spread, y: smc.kalman_smoother(compass(spread), y),
        lambda spread, y: smc.check(compass(spread), y, method="kalman"),
        lambda spread, y: smc.KalmanFilter(compass(spread)).update(y.rename_axis("t")),
        lambda spread, y: smc.maximum_likelihood(compass, {"spread": spread}, y, rng=0),
        lambda spread, y: smc.kalman_mcmc(compass, {"spread": smc.LogNormal(0, 1)}, y, n_draws=1000, rng=0),
    ],
)
@pytest.mark.slow_where("4")
def test_every_exact_routine_warns_of_a_wide_angle_and_of_no_other(run):
    run(0.3, compass(0.3).simulate(40, rng=0)[1])
    with pytest.warns(UserWarning, match="a whole turn away") as caught:
        run(3.0, compass(3.0).simulate(40, rng=0)[1])
    assert len(caught) == 1
