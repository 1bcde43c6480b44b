"""Real data with published or independently recomputed answers."""

import numpy as np
import pytest

import smc
from tests.builders import sensor
from tests.oracles import assert_mean, reference_frame
from tests.real_models import dhaka, fur_seal, influenza, macro, plaza, pound_dollar, van_drivers


def local_level(start):
    gauge = smc.LinearGaussianObservation(1, 15099, columns=["volume"])
    return smc.StateSpaceModel({"level": start}, smc.LinearGaussianTransition(1, 1469.1), gauge)


@pytest.mark.parametrize(("start", "expected"), [(smc.Normal(0, 1e7**0.5), -641.585578), (smc.Diffuse(), -632.545625)])
def test_nile(start, expected):
    result = smc.kalman_filter(local_level(start), smc.datasets.load("nile"))
    assert result.log_likelihood == pytest.approx(expected, abs=1e-6)


def test_macro_series_against_kfas():
    model, data = macro()
    result = smc.kalman_smoother(model, data)
    assert result.log_likelihood == pytest.approx(-205310.9767, abs=1e-4)
    np.testing.assert_allclose(result.mean, reference_frame("macro_diffs_smoothed_kfas"), rtol=1e-8)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")  # a few epidemics surprise the model
def test_dhaka_cholera():
    model, data = dhaka()
    runs = [smc.particle_filter(model, data, n_particles=5000, quantiles=(), rng=seed) for seed in range(8)]
    assert (runs[0].engine, len(runs[0].mean)) == ("compiled", 600)
    assert_mean([np.exp(run.log_likelihood + 3748.6) for run in runs], 1.0, 0.05)  # the figure has one decimal


class CorrelatedWalk(smc.Transition):
    def distribution(self, x, step):
        s, b, d = np.exp(8.932), np.exp(-2.233), step.dt
        once, twice = -np.expm1(-b * d), -np.expm1(-2 * b * d)
        cov = s**2 * np.array([[d - 2 * once / b + twice / (2 * b), once**2 / 2], [once**2 / 2, b * twice / 2]])
        pairs = [("x", "vx"), ("y", "vy")]
        return {(p, v): smc.MultivariateNormal([x[p] + x[v] * once / b, x[v] * (1 - once)], cov) for p, v in pairs}


def test_fur_seal():
    data = reference_frame("fur_seal_argos", index_col="hours", dtype={"argos_class": str})
    noise = {"3": 250, "2": 500, "1": 1500, "0": np.exp(7.375), "A": np.exp(7.336)}
    argos = sensor(
        lambda x, step: {("x_m", "y_m"): smc.Normal([x.x, x.y], noise[step["argos_class"]])}, columns=["x_m", "y_m"]
    )
    start = smc.Normal([data.x_m.iloc[0], 0, data.y_m.iloc[0], 0], [10_000, 54_000, 10_000, 5_400])
    model = smc.StateSpaceModel({("x", "vx", "y", "vy"): start}, CorrelatedWalk(), argos)
    assert smc.kalman_filter(model, data).log_likelihood == pytest.approx(-15581.7753, abs=1e-4)


@pytest.mark.slow
def test_pound_dollar():
    options = {"n_particles": 20_000, "engine": "compiled"}
    estimates = np.array([smc.log_likelihood(*pound_dollar(), rng=seed, **options) for seed in range(20)])
    assert_mean(np.exp(estimates + 918.7325), 1.0)


def test_pound_dollar_by_the_twisted_filter():
    estimate = smc.log_likelihood(*pound_dollar(), method="twisted", n_particles=100_000, rng=0)
    assert estimate == pytest.approx(-918.7325, abs=0.02)


def test_the_van_drivers_by_laplaces_approximation_and_the_twisted_filter():
    model, vans = van_drivers()
    assert smc.laplace_smoother(model, vans).log_likelihood == pytest.approx(-479.2803, abs=0.02)
    assert smc.log_likelihood(model, vans, method="twisted", rng=0) == pytest.approx(-479.2803, abs=0.02)


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.slow
def test_influenza():
    model, data = influenza()
    estimates = [
        smc.log_likelihood(model, data, n_particles=200_000, engine="compiled", rng=seed) for seed in range(10)
    ]
    assert np.mean(estimates) == pytest.approx(-75.84, abs=1)


def test_the_fur_seal_from_ready_made_parts():
    model, seal = fur_seal()
    assert smc.kalman_filter(model, seal).log_likelihood == pytest.approx(-15581.7753, abs=5e-5)
    assert smc.log_likelihood(model, seal, method="twisted", n_particles=2) == pytest.approx(-15581.7753, abs=5e-5)
    with pytest.warns(smc.DegeneracyWarning, match="heavier tails"):
        smc.log_likelihood(*fur_seal(df=4), method="twisted", rng=0)


@pytest.mark.thorough
def test_the_fur_seal_with_student_noise():
    model, seal = fur_seal(df=4)
    runs = [smc.log_likelihood(model, seal, method="rao_blackwell", n_particles=2000, rng=seed) for seed in range(10)]
    assert np.std(runs, ddof=1) < 1
    assert_mean(np.exp(np.add(runs, 15610.7)), 1.0, slack=0.1)  # the known value's own error


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")  # The ranges outrun the particles for a few rows.
def test_the_plaza_robot_from_its_two_frames():
    model, (odometry, ranges) = plaza()
    truth = reference_frame("plaza2_truth", index_col=0)
    result = smc.particle_filter(model, [odometry, ranges], n_particles=2000, engine="compiled", rng=0)

    def error(estimate):
        track = estimate.mean.groupby(level=0).last().loc[odometry.index, ["x", "y"]].to_numpy()
        return np.sqrt(np.mean(np.sum((track - truth[["x_m", "y_m"]].to_numpy()[1:]) ** 2, axis=1)))

    assert error(smc.laplace_smoother(model, [odometry, ranges])) < error(result) < 0.5
    twisted = smc.particle_smoother(model, [odometry, ranges], filter="twisted", n_particles=300, rng=0)
    assert error(twisted) < error(result) and twisted.log_likelihood_se < 0.1


def test_the_ferrys_speed_from_latitude_and_longitude():
    ferry = reference_frame("ferry_ais", index_col="time", parse_dates=True, date_format="ISO8601")
    fixes = smc.models.LocalPlane.around(ferry).to_metres(ferry)
    start = dict.fromkeys(["x", "y", "vx", "vy"], smc.Diffuse())
    model = smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.3), smc.models.Position(5.0), time_unit="1s")
    for routine in (smc.kalman_filter, smc.kalman_smoother):
        mean = routine(model, fixes).mean
        knots = np.hypot(mean.vx, mean.vy) * 3600 / 1852
        error = np.sqrt(np.nanmean((knots.to_numpy() - ferry.sog_knots.to_numpy()) ** 2))
        assert error < ferry.sog_knots.std() / 10
