"""Real data with published or independently recomputed answers."""

import numpy as np
import pytest

import smc
from tests.builders import sensor, transition
from tests.oracles import assert_mean, reference_frame


def local_level(start):
    gauge = smc.LinearGaussianObservation(1, 15099, columns=["volume"])
    return smc.StateSpaceModel({"level": start}, smc.LinearGaussianTransition(1, 1469.1), gauge)


@pytest.mark.parametrize(("start", "expected"), [(smc.Normal(0, 1e7**0.5), -641.585578), (smc.Diffuse(), -632.545625)])
def test_nile(start, expected):
    result = smc.kalman_filter(local_level(start), smc.datasets.load("nile"))
    assert result.log_likelihood == pytest.approx(expected, abs=1e-6)


def test_macro_series_against_kfas():
    data, eye = reference_frame("macro_diffs_missing", index_col=0), np.eye(3)
    model = smc.StateSpaceModel(
        {"z": smc.Normal(np.zeros(3), 1000)},
        smc.LinearGaussianTransition(eye, eye),
        smc.LinearGaussianObservation(eye, eye, columns=data.columns),
        time_unit="row",
    )
    result = smc.kalman_smoother(model, data)
    assert result.log_likelihood == pytest.approx(-205310.9767, abs=1e-4)
    np.testing.assert_allclose(result.mean, reference_frame("macro_diffs_smoothed_kfas"), rtol=1e-8)


class Cholera(smc.Transition):
    """The model of King, Ionides, Pascual and Bouma (2008), at their estimate. `failed` marks a negative state."""

    max_dt = 1 / 240
    accumulators = ["deaths", "failed"]

    def sample(self, x, step, rng):
        gamma, k, mortality, turnover, dt = 20.8, 3 * 19.1, 0.06, 0.02, step.dt
        seasons = np.stack([step[f"seas_{j}"] for j in range(1, 7)])
        beta = np.exp(-0.00498 * step["trend"] + seasons @ [0.747, 6.38, -3.44, 4.23, 3.33, 4.55])
        reservoir = np.exp(seasons @ np.log([0.184, 0.0786, 0.0584, 0.00917, 0.000208, 0.0124]))
        noise = 3.13 * rng.standard_normal(len(x)) / np.sqrt(dt)
        new = (reservoir + (beta + noise) * x.I / step["pop"]) * x.S
        rates = {
            "S": step["dpopdt"] + turnover * (step["pop"] - x.S) - new + k * x.R3,
            "I": new - (mortality + turnover + gamma) * x.I,
            "R1": gamma * x.I - (k + turnover) * x.R1,
            "R2": k * x.R1 - (k + turnover) * x.R2,
            "R3": k * x.R2 - (k + turnover) * x.R3,
            "deaths": mortality * x.I,
        }
        moved = {name: x[name] + rate * dt for name, rate in rates.items()}
        failed = x.failed + sum(1.0 * (value < 0) for value in moved.values())
        return {name: np.maximum(value, 0) for name, value in moved.items()} | {"failed": failed}


class DeathRecords(smc.Observation):
    columns = ["deaths"]

    def log_likelihood(self, y, x, step):
        density = smc.Normal(x.deaths, 0.23 * x.deaths + 1e-18).logpdf(y.deaths)
        return np.logaddexp(np.where(x.failed > 0, -np.inf, density), np.log(1e-18))


def dhaka():
    deaths, table = (reference_frame(f"dhaka_{name}", index_col="time") for name in ("deaths", "covariates"))
    shares = np.array([0.621, 0.378, 0.000843, 0.000972, 1.16e-7])
    start = dict(zip(["S", "I", "R1", "R2", "R3"], table["pop"].iloc[0] * shares / shares.sum(), strict=True))
    start |= {"deaths": 0.0, "failed": 0.0}
    rules = dict.fromkeys(table.columns, "linear")
    return smc.StateSpaceModel(start, Cholera(), DeathRecords(), t0=1891, covariates=rules), [deaths, table]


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


def pound_dollar():
    returns = reference_frame("gbpusd_1981_85").return_pct
    phi, sigma, mu = 0.97779, 0.15850, 2 * np.log(0.64733)
    model = smc.StateSpaceModel(
        {"h": smc.Normal(mu, sigma / np.sqrt(1 - phi**2))},
        transition(lambda x, step: {"h": smc.Normal(mu + phi * (x.h - mu), sigma)}),
        sensor(lambda x, step: {"y": smc.Normal(0, np.exp(x.h / 2))}),
    )
    return model, returns - returns.mean()


@pytest.mark.slow
def test_pound_dollar():
    options = {"n_particles": 20_000, "engine": "compiled"}
    estimates = np.array([smc.log_likelihood(*pound_dollar(), rng=seed, **options) for seed in range(20)])
    assert_mean(np.exp(estimates + 918.7325), 1.0)


def test_pound_dollar_by_the_twisted_filter():
    estimate = smc.log_likelihood(*pound_dollar(), method="twisted", n_particles=100_000, rng=0)
    assert estimate == pytest.approx(-918.7325, abs=0.02)


def test_the_van_drivers_by_laplaces_approximation_and_the_twisted_filter():
    vans = reference_frame("van_drivers")
    phase = 2 * np.pi * np.arange(len(vans)) / 12
    vans["effects"] = -0.2992 * vans.law + 0.0545 * np.cos(phase) - 0.1053 * np.sin(phase)
    deaths = sensor(lambda x, step: {"van_killed": smc.Poisson(np.exp(x.level + step["effects"]))}, ["van_killed"])
    move = smc.LinearGaussianTransition(1, 0.0232**2)
    model = smc.StateSpaceModel({"level": smc.Normal(2, 1)}, move, deaths, time_unit="row")
    assert smc.laplace_smoother(model, vans).log_likelihood == pytest.approx(-479.2803, abs=0.02)
    assert smc.log_likelihood(model, vans, method="twisted", rng=0) == pytest.approx(-479.2803, abs=0.02)


class Influenza(smc.Transition):
    max_dt = 1 / 12

    def sample(self, x, step, rng):
        infected = rng.binomial(x.S, 1 - np.exp(-3.3031 * x.I * step.dt / 763))
        to_bed = rng.binomial(x.I, 1 - np.exp(-1.9055 * step.dt))
        out_of_bed = rng.binomial(x.R, 1 - np.exp(-step.dt * 512 / 1540))
        return {"S": x.S - infected, "I": x.I + infected - to_bed, "R": x.R + to_bed - out_of_bed}


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")
@pytest.mark.slow
def test_influenza():
    data = reference_frame("bsflu", index_col="day")
    beds = sensor(lambda x, step: {"in_bed": smc.Poisson(0.8842 * x.R + 1e-6)}, columns=["in_bed"])
    model = smc.StateSpaceModel({"S": 762, "I": 1, "R": 0}, Influenza(), beds, t0=0)
    estimates = [
        smc.log_likelihood(model, data, n_particles=200_000, engine="compiled", rng=seed) for seed in range(10)
    ]
    assert np.mean(estimates) == pytest.approx(-75.84, abs=1)


def test_the_fur_seal_from_ready_made_parts():
    seal = reference_frame("fur_seal_argos", dtype={"argos_class": str}).set_index("hours")
    seal["sd"] = seal.argos_class.map({"3": 250, "2": 500, "1": 1500, "0": np.exp(7.375), "A": np.exp(7.336)})
    start = {
        ("x", "y"): smc.Normal(seal[["x_m", "y_m"]].iloc[0].tolist(), 1e4),
        ("vx", "vy"): smc.Normal(0, [54_000, 5400]),
    }
    motion = smc.models.CorrelatedRandomWalk(np.exp(8.932 - 2.233), np.exp(-2.233))
    model = smc.StateSpaceModel(start, motion, smc.models.Position("sd", columns=["x_m", "y_m"]))
    assert smc.kalman_filter(model, seal).log_likelihood == pytest.approx(-15581.7753, abs=5e-5)
    assert smc.log_likelihood(model, seal, method="twisted", n_particles=2) == pytest.approx(-15581.7753, abs=5e-5)
    model = smc.StateSpaceModel(start, motion, smc.models.Position("sd", columns=["x_m", "y_m"], df=4))
    with pytest.warns(smc.DegeneracyWarning, match="heavier tails"):
        smc.log_likelihood(model, seal, method="twisted", rng=0)


@pytest.mark.filterwarnings("ignore::smc.DegeneracyWarning")  # The ranges outrun the particles for a few rows.
def test_the_plaza_robot_from_its_two_frames():
    beacons, odometry, ranges, truth = (
        reference_frame(f"plaza2_{name}", index_col=0) for name in ("beacons", "odometry", "ranges", "truth")
    )
    model = smc.StateSpaceModel(
        {"x": truth.x_m.iloc[0], "y": truth.y_m.iloc[0], "heading": 1.1205},
        smc.models.Odometry(0.02, 0.01, distance="distance_m", turn="dheading_rad"),
        smc.models.BeaconRange(beacons, 0.6, column="range_m", gain=1.0696),
    )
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
