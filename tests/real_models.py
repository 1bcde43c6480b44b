"""Models of the real data sets. Each function returns a model and its data."""

import functools

import numpy as np

import smc
from tests.builders import custom, sensor, transition
from tests.oracles import reference_file, reference_frame


def macro():
    data, eye = reference_frame("macro_diffs_missing", index_col=0), np.eye(3)
    model = smc.StateSpaceModel(
        {"z": smc.Normal(np.zeros(3), 1000)},
        smc.LinearGaussianTransition(eye, eye),
        smc.LinearGaussianObservation(eye, eye, columns=data.columns),
        time_unit="row",
    )
    return model, data


PUBLISHED_CHOLERA = {
    "gamma": 20.8,
    "eps": 19.1,
    "m": 0.06,
    "c": -0.00498,
    "sd": 3.13,
    "tau": 0.23,
    "b": np.array([0.747, 6.38, -3.44, 4.23, 3.33, 4.55]),
    "w": np.log([0.184, 0.0786, 0.0584, 0.00917, 0.000208, 0.0124]),
    "shares": np.array([0.621, 0.378, 0.000843, 0.000972, 1.16e-7]),
}


def cholera_of(population, covariates, gamma, eps, m, c, sd, tau, b, w, shares):
    """The model of King, Ionides, Pascual and Bouma (2008). `failed` marks a negative state."""

    def sample(x, step, rng):
        k, turnover, dt = 3 * eps, 0.02, step.dt
        seasons = np.stack([step[f"seas_{j}"] for j in range(1, 7)])
        beta, reservoir = np.exp(c * step["trend"] + seasons @ b), np.exp(seasons @ w)
        noise = sd * rng.standard_normal(len(x)) / np.sqrt(dt)
        new = (reservoir + (beta + noise) * x.I / step["pop"]) * x.S
        rates = {
            "S": step["dpopdt"] + turnover * (step["pop"] - x.S) - new + k * x.R3,
            "I": new - (m + turnover + gamma) * x.I,
            "R1": gamma * x.I - (k + turnover) * x.R1,
            "R2": k * x.R1 - (k + turnover) * x.R2,
            "R3": k * x.R2 - (k + turnover) * x.R3,
            "deaths": m * x.I,
        }
        moved = {name: x[name] + rate * dt for name, rate in rates.items()}
        failed = x.failed + sum(1.0 * (value < 0) for value in moved.values())
        return {name: np.maximum(value, 0) for name, value in moved.items()} | {"failed": failed}

    def log_likelihood(y, x, step):
        density = smc.Normal(x.deaths, tau * x.deaths + 1e-18).logpdf(y.deaths)
        return np.logaddexp(np.where(x.failed > 0, -np.inf, density), np.log(1e-18))

    start = dict(zip(["S", "I", "R1", "R2", "R3"], population * shares / shares.sum(), strict=True))
    return smc.StateSpaceModel(
        start | {"deaths": 0.0, "failed": 0.0},
        transition(sample=sample, max_dt=1 / 240, accumulators=["deaths", "failed"]),
        sensor(log_likelihood=log_likelihood, columns=["deaths"]),
        t0=1891,
        covariates=dict.fromkeys(covariates, "linear"),
    )


def dhaka_family():
    """A function of the parameters that returns the model, and the data."""
    deaths, table = (reference_frame(f"dhaka_{name}", index_col="time") for name in ("deaths", "covariates"))
    return functools.partial(cholera_of, table["pop"].iloc[0], list(table)), [deaths, table]


def dhaka():
    build, data = dhaka_family()
    return build(**PUBLISHED_CHOLERA), data


def pound_dollar():
    returns = reference_frame("gbpusd_1981_85").return_pct
    phi, sigma, mu = 0.97779, 0.15850, 2 * np.log(0.64733)
    model = smc.StateSpaceModel(
        {"h": smc.Normal(mu, sigma / np.sqrt(1 - phi**2))},
        transition(lambda x, step: {"h": smc.Normal(mu + phi * (x.h - mu), sigma)}),
        sensor(lambda x, step: {"y": smc.Normal(0, np.exp(x.h / 2))}),
    )
    return model, returns - returns.mean()


def van_drivers():
    vans = reference_frame("van_drivers")
    phase = 2 * np.pi * np.arange(len(vans)) / 12
    vans["effects"] = -0.2992 * vans.law + 0.0545 * np.cos(phase) - 0.1053 * np.sin(phase)
    deaths = sensor(lambda x, step: {"van_killed": smc.Poisson(np.exp(x.level + step["effects"]))}, ["van_killed"])
    move = smc.LinearGaussianTransition(1, 0.0232**2)
    model = smc.StateSpaceModel({"level": smc.Normal(2, 1)}, move, deaths, time_unit="row")
    return model, vans


class Influenza(smc.Transition):
    max_dt = 1 / 12

    def sample(self, x, step, rng):
        infected = rng.binomial(x.S, 1 - np.exp(-3.3031 * x.I * step.dt / 763))
        to_bed = rng.binomial(x.I, 1 - np.exp(-1.9055 * step.dt))
        out_of_bed = rng.binomial(x.R, 1 - np.exp(-step.dt * 512 / 1540))
        return {"S": x.S - infected, "I": x.I + infected - to_bed, "R": x.R + to_bed - out_of_bed}


def influenza():
    data = reference_frame("bsflu", index_col="day")
    beds = sensor(lambda x, step: {"in_bed": smc.Poisson(0.8842 * x.R + 1e-6)}, columns=["in_bed"])
    model = smc.StateSpaceModel({"S": 762, "I": 1, "R": 0}, Influenza(), beds, t0=0)
    return model, data


def fur_seal(df=None):
    seal = reference_frame("fur_seal_argos", dtype={"argos_class": str}).set_index("hours")
    seal["sd"] = seal.argos_class.map({"3": 250, "2": 500, "1": 1500, "0": np.exp(7.375), "A": np.exp(7.336)})
    start = {
        ("x", "y"): smc.Normal(seal[["x_m", "y_m"]].iloc[0].tolist(), 1e4),
        ("vx", "vy"): smc.Normal(0, [54_000, 5400]),
    }
    motion = smc.models.CorrelatedRandomWalk(np.exp(8.932 - 2.233), np.exp(-2.233))
    model = smc.StateSpaceModel(start, motion, smc.models.Position("sd", columns=["x_m", "y_m"], df=df))
    return model, seal


def plaza():
    beacons, odometry, ranges, truth = (
        reference_frame(f"plaza2_{name}", index_col=0) for name in ("beacons", "odometry", "ranges", "truth")
    )
    model = smc.StateSpaceModel(
        {"x": truth.x_m.iloc[0], "y": truth.y_m.iloc[0], "heading": 1.1205},
        smc.models.Odometry(0.02, 0.01, distance="distance_m", turn="dheading_rad"),
        smc.models.BeaconRange(beacons, 0.6, column="range_m", gain=1.0696),
    )
    return model, [odometry, ranges]


def ferry():
    reports = reference_frame("ferry_ais", index_col="time", parse_dates=True, date_format="ISO8601")
    fixes = smc.models.LocalPlane.around(reports).to_metres(reports)
    start = {("x", "y"): smc.Normal(fixes[["x", "y"]].iloc[0].tolist(), 100), ("vx", "vy"): smc.Normal([0, 0], 10)}
    return smc.StateSpaceModel(start, smc.models.ConstantVelocity(0.3), smc.models.Position(5.0), time_unit="1s"), fixes


def great_tits():
    """A Gompertz model of the logarithm of the population. The parameters are plausible, and not fitted."""
    counts = smc.read_table(reference_file("raw/parus.csv"))
    census = sensor(lambda x, step: {counts.columns[0]: smc.Poisson(np.exp(x.x))}, counts.columns)
    return custom(
        lambda x, step: {"x": smc.Normal(5.2 + 0.3 * (x.x - 5.2), 0.25)}, census, {"x": smc.Normal(5.2, 0.3)}
    ), counts


def pound_dollar_in_1997():
    rates = smc.read_table(reference_file("raw/GBP_vs_USD_9798.txt"))["GBP/USD"].to_numpy()
    return smc.models.stochastic_volatility(-1.02, 0.9702, 0.178), 100 * np.diff(np.log(rates))


def van_drivers_of(sigma, b, c, s):
    def deaths(x, step):
        effects = b * step["law"] + c * np.cos(step["phase"]) + s * np.sin(step["phase"])
        return {"van_killed": smc.Poisson(np.exp(x.level + effects))}

    move = transition(lambda x, step: {"level": smc.Normal(x.level, sigma)})
    return smc.StateSpaceModel({"level": smc.Normal(2, 1)}, move, sensor(deaths, ["van_killed"]), time_unit="row")


def volatility_of(mu, phi, sigma):
    return smc.models.stochastic_volatility(mu, phi, sigma)
