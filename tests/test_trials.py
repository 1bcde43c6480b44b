"""Mistakes that newcomers make give the right answer, or a warning that names the cause."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import smc
from tests.builders import custom, frame, walk


@pytest.mark.thorough
def test_a_profile_brings_a_parameter_back_from_a_bound():
    """A log-normal rate and a negative binomial both explain the spread, and the fit leaves it all to the first."""

    def build(sigma, size):
        def observe(x, step):
            return {"y": smc.NegativeBinomial(mean=5 * np.exp(x.x), size=size)}

        return custom(lambda x, step: {"x": smc.Normal(0 * x.x, sigma)}, observe, {"x": smc.Normal(0, sigma)})

    rates = 5 * np.exp(0.5 * stats.norm.ppf((np.arange(60) + 0.5) / 60))
    y = stats.poisson.ppf((np.arange(60) * 0.618 + 0.3) % 1, rates)
    with pytest.warns(smc.ConvergenceWarning, match="may be far too small"):
        fit = smc.maximum_likelihood(build, {"sigma": 0.5, "size": 2.0}, frame(y), rng=0)
    without_sigma = max(stats.nbinom.logpmf(y, size, size / (size + 5)).sum() for size in np.arange(1, 9, 0.1))
    assert without_sigma > fit.log_likelihood - 1.92
    assert smc.profile(build, fit, frame(y), "sigma", rng=0).interval[0] < 0.01


@pytest.mark.thorough
def test_forecast_counts_from_a_posterior_are_whole():
    def build(mu):
        return custom(
            lambda x, step: {"x": smc.Normal(mu + 0 * x.x, 0.1)}, lambda x, step: {"y": smc.Poisson(np.exp(x.x))}
        )

    data = frame([1, 0, 2, 1, 0, 3])
    with pytest.warns(smc.ConvergenceWarning):
        posterior = smc.pmmh(build, {"mu": smc.Normal(0, 0.1)}, data, n_particles=100, n_draws=20, n_warmup=20, rng=0)
    with pytest.warns(smc.ConvergenceWarning, match="The posterior has not converged"):
        counts = smc.forecast_posterior(build, posterior, data, 1, n_draws=10, rng=0).observations
    assert [counts.quantile(q).y.item() for q in (0.05, 0.95)] == stats.poisson(1).ppf([0.05, 0.95]).tolist()


def test_a_forecast_by_rows_warns_of_dates_that_skip_some():
    model, weeks = walk(time_unit="row"), pd.date_range("2024-01-07", periods=12, freq="W", name="week")
    estimate = smc.kalman_filter(model, frame(np.zeros(8), weeks[:8]))
    assert smc.forecast(model, estimate, list(weeks[8:])).states.mean.index.name == "week"
    with pytest.warns(UserWarning, match="looks only 1 ahead"):
        smc.forecast(model, estimate, weeks[-1:])


def test_a_forecast_shows_its_readings(tmp_path):
    ahead = smc.forecast(walk(), smc.kalman_filter(walk(), frame([1.0, 2.0])), 2)
    assert "The readings, with their noise" in smc.report(ahead, tmp_path / "page.html").read_text("utf-8")
    assert np.ravel(smc.plot(ahead, names="y"))[0].get_ylabel() == "y"


def test_a_recorded_call_is_valid_python():
    fit = smc.maximum_likelihood(lambda q: walk(Q=q), {"q": 1.0}, frame([1.0, 5.0, -3.0, 4.0]))
    assert "start={'q': 1.0}, data=data" in fit.provenance.call


def test_a_missing_id_is_no_id():
    live = smc.KalmanFilter(walk())
    assert live.update({"y": 1}, time=0, id=np.nan).update({"y": 2}, time=0, id=np.nan).n_rows == 2


def test_interleaved_series_in_a_frame_are_warned_of():
    data = frame([0.0, 3000] * 20, bus=["A", "B"] * 20)
    with pytest.warns(UserWarning, match="pass by='bus'"):
        smc.kalman_filter(walk(), data)
    smc.kalman_filter(walk(), data.assign(y=np.arange(40.0)))


def test_detections_that_are_not_scans_are_warned_of():
    start = {("x", "y"): smc.Uniform([0, 0], 1000), ("vx", "vy"): smc.Normal([0, 0], 5)}
    target = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.4), smc.models.Position(5.0))
    rates = {"detection": 0.9, "survival": 0.99, "birth_rate": 0.2, "clutter_rate": 10, "initial_count": 8}
    scene = smc.MultiTargetModel(target, {"x": (0, 1000), "y": (0, 1000)}, **rates)
    scans = smc.datasets.load("detections")[:100]
    with pytest.warns(UserWarning, match="give all of one sweep the same time"):
        smc.track_targets(scene, scans.set_axis(scans.index + scans.x / 1001).sort_index())
    with pytest.warns(UserWarning, match="copy the time and the readings"):
        smc.track_targets(scene, pd.concat([scans, scans]).sort_index())


def test_a_gradient_by_differences_is_right_far_below_the_parameters_of_the_first_model():
    def build(size):
        return smc.StateSpaceModel({"h": smc.Normal(0, 1)}, smc.LinearGaussianTransition(0.5, 0.1), Catch(size))

    class Catch(smc.Observation):
        columns = ["count"]

        def __init__(self, size):
            self.size = size

        def distribution(self, x, step):
            return {"count": smc.NegativeBinomial(mean=np.exp(x.h), size=self.size)}

    data = pd.DataFrame({"count": [0, 3, 1, 9, 0, 2]})
    likelihood = smc.Likelihood(build, {"size": 1e25}, data, method="laplace")
    slope = (likelihood([2.001]) - likelihood([1.999])) / 0.002
    assert likelihood.value_and_gradient([2.0])[1]["size"] == pytest.approx(slope, rel=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(("times", "unit"), [(pd.date_range("2024-01-01", periods=12), "1D"), (range(5, 17), None)])
def test_a_forecast_from_a_posterior_warns_if_its_season_would_shift(times, unit):
    class Seasonal(smc.Observation):
        columns = ["y"]

        def distribution(self, x, step):
            return {"y": smc.Normal(x.h + np.sin(step.t), 1.0)}

    def build(variance):
        walk = smc.LinearGaussianTransition(1, variance)
        return smc.StateSpaceModel({"h": smc.Normal(0, 1)}, walk, Seasonal(), time_unit=unit)

    data = pd.DataFrame({"y": np.sin(np.arange(12.0))}, times)
    posterior = smc.kalman_mcmc(build, {"variance": smc.Uniform(0.1, 1)}, data, rng=0)
    smc.forecast_posterior(build, posterior, data, 2, n_draws=2, rng=0)
    with pytest.warns(UserWarning, match="season or trend is shifted"):
        smc.forecast_posterior(build, posterior, data.iloc[3:], 2, n_draws=2, rng=0)
