"""Structural time series against statsmodels, and the classic models against their equations."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate
from statsmodels.tsa.statespace.structural import UnobservedComponents

import smc
from smc import models
from tests.builders import frame
from tests.oracles import assert_filter_matches, assert_mean

RNG = np.random.default_rng(0)
DATA = frame(RNG.normal(size=40).cumsum(), price=RNG.normal(size=40))
DATA.loc[[9, 10, 11, 20], "y"] = np.nan


@pytest.mark.parametrize("period", [7, 12.5])
def test_a_sum_of_terms_matches_statsmodels(period):
    terms = [models.LocalLevel(0.5), models.Seasonal(period, 2, 0.1), models.Autoregression([0.6, -0.3], 0.7)]
    model = models.structural([*terms, models.Regression(["price"])], 0.9)
    seasons = [{"period": period, "harmonics": 2}]
    options = {"freq_seasonal": seasons, "autoregressive": 2, "exog": DATA.price, "mle_regression": False}
    theirs = UnobservedComponents(DATA.y, "llevel", use_exact_diffuse=True, **options).smooth(
        [0.81, 0.25, 0.01, 0.49, 0.6, -0.3]
    )
    for data in (DATA, DATA.dropna()):  # a longer gap is the same as empty rows
        ours = smc.kalman_smoother(model, data)
        assert ours.log_likelihood == pytest.approx(theirs.llf + 6 * np.log(2 * np.pi) / 2)
        np.testing.assert_allclose(ours.mean.level, theirs.level.smoothed[data.index], atol=1e-6)


def test_a_full_set_of_seasons_fits_any_pattern():
    model = models.structural([models.LocalLevel(0), models.Seasonal(4, 2)], 1e-6)
    estimate = smc.kalman_filter(model, [3.0, 1, 4, 9] * 2)
    np.testing.assert_allclose(smc.forecast(model, estimate, [9, 10, 4003]).observations.mean.y, [1, 4, 9])
    with pytest.raises(smc.ModelError, match="whole units of time"):
        smc.forecast(model, estimate, [8.5])


def test_terms_run_under_particles_once_they_have_a_start():
    terms = [models.LocalLinearTrend(0.3, 0.1), models.Seasonal(6, 1, 0.1), models.Autoregression([0.5], 0.5)]
    start = {"level": smc.Normal(0, 1), "slope": 0.0, "season": smc.Normal([0, 0], 1)}
    assert_filter_matches(models.structural(terms, 1.0, initial=start), DATA[:5], "compiled", n_runs=8)
    with pytest.raises(smc.ModelError, match="Did you mean 'level'"):
        models.structural(terms, 1.0, initial={"Level": 0})
    with pytest.raises(smc.ModelError, match="share a state"):
        models.structural([models.Seasonal(7, 1), models.Seasonal(365, 1)], 1.0)


@pytest.mark.parametrize("rho", [0.9, 0.0, -0.5])
def test_volatility_over_a_gap_is_that_of_its_steps(rho):
    model = models.stochastic_volatility(-1, rho, 0.3, time_unit=None)
    model.initial = {"h": 1.0}
    draws = smc.particle_filter(model, frame(np.nan, [0, 3]), n_particles=20_000, engine="compiled", rng=0).particles.h
    mean = -1 + 2 * rho**3
    assert_mean(np.column_stack([draws, (draws - mean) ** 2]), [mean, 0.09 * (1 + rho**2 + rho**4)])


def test_growth():
    states, data = models.growth(0, 1e-9).simulate(3, rng=0)
    x = states.x[1]
    assert states.x[2] == pytest.approx(x / 2 + 25 * x / (1 + x * x) + 8 * np.cos(2.4))
    np.testing.assert_allclose(data.y, states.x**2 / 20, atol=1e-7)
    assert smc.particle_filter(models.growth(), data, rng=0).engine == "compiled"


def test_a_large_epidemic_follows_its_equations():
    model = models.sir(0.6, 0.2, 0.5, population=10**9, infected=10**7, max_dt=0.002, t0=0)
    result = smc.particle_filter(
        model, pd.DataFrame({"cases": np.nan}, [5, 10]), n_particles=20, engine="compiled", rng=0
    )
    rates = lambda t, z: [-0.6 * z[0] * z[1], 0.6 * z[0] * z[1] - 0.2 * z[1]]  # noqa: E731
    S, ill = integrate.solve_ivp(rates, (0, 10), [0.99, 0.01], t_eval=[5, 10], rtol=1e-9, atol=1e-12).y
    np.testing.assert_allclose(result.mean.iloc[1] / 1e9, [S[1], ill[1], 1 - S[1] - ill[1], S[0] - S[1]], rtol=3e-3)


def test_lorenz():
    states, data = models.lorenz96(8, 0, max_dt=0.002).simulate([0, 0.3], rng=0)
    rates = lambda t, z: (np.roll(z, -1) - np.roll(z, 2)) * np.roll(z, 1) - z + 8  # noqa: E731
    exact = integrate.solve_ivp(rates, (0, 0.3), states.iloc[0], rtol=1e-10, atol=1e-10).y[:, -1]
    np.testing.assert_allclose(states.iloc[1], exact, atol=1e-5)
    assert list(data)[:2] == ["y0", "y2"]
    assert smc.particle_filter(models.lorenz96(noise=10.0), data, rng=0).engine == "compiled"


def test_a_wave_is_not_revealed_by_the_rounding_of_a_half_turn():
    y = [1, -1, 1.2, -1.0]
    alternating = smc.StateSpaceModel(
        {"wave": smc.Diffuse()}, smc.LinearGaussianTransition(-1, 0), smc.LinearGaussianObservation(1, 1, columns=["y"])
    )
    seasonal = smc.kalman_filter(smc.models.structural([smc.models.Seasonal(2, 1)], 1.0), y)
    assert seasonal.log_likelihood == pytest.approx(smc.kalman_filter(alternating, y).log_likelihood)
    with pytest.raises(smc.ModelError, match="never determine"):
        smc.kalman_filter(smc.models.structural([smc.models.Seasonal(1, 1)], 1.0), pd.Series(y, [0, 0.5, 1, 1.5]))


@pytest.mark.parametrize("coefficients", [[], [0.5, np.nan]])
def test_an_autoregression_needs_finite_coefficients(coefficients):
    with pytest.raises(smc.ModelError, match="finite coefficient"):
        models.Autoregression(coefficients, 1)
