"""Gradients and fits, beside our own likelihood, statsmodels and pypomp. It fails if a target is missed.

Pass the names of some tables to run only those. ``cholera``, a fit of about ten minutes, runs only if it is named.
"""

import functools
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import signal
from timing import Peer, in_turn, table, timed

import smc
from smc import models

sys.path.append(str(Path(__file__).parents[1]))
from tests import real_models as real
from tests.builders import custom
from tests.oracles import REFERENCE_DATA, reference_frame

RNG = np.random.default_rng(0)
FAILURES = []


def require(is_met, words):
    FAILURES.extend([] if is_met else [words])


def ar2(phi, sigma):
    return models.structural([models.Autoregression(phi, sigma)], 0)


def structural(noise, level, slope, season):
    return models.structural([models.LocalLinearTrend(level, slope), models.Seasonal(13, 6, season)], noise)


def regression(b, phi, sigma, noise, sensor=smc.Normal):
    def observe(x, step):
        return {"y": sensor(x.x + sum(b[k] * step[f"u{k}"] for k in range(len(b))), noise)}

    start = {"x": smc.Normal(0, sigma / np.sqrt(1 - phi**2))}
    return custom(lambda x, step: {"x": smc.Normal(phi * x.x, sigma)}, observe, start)


def counts(b, phi, sigma):
    return regression(b, phi, sigma, None, lambda log_rate, _: smc.Poisson(np.exp(1 + log_rate)))


def regimes(stay, mean):
    def move(x, step):
        return {"x": smc.Bernoulli(np.where(x.x, stay, 1 - stay))}

    return custom(move, lambda x, step: {"y": smc.Normal(mean * x.x, 1)}, {"x": smc.Bernoulli(0.5)})


def with_regressors(build, parameters):
    covariates = pd.DataFrame(RNG.normal(size=(200, len(parameters["b"])))).add_prefix("u")
    return covariates.assign(y=build(**parameters).simulate(covariates, rng=0)[1].y)


AR2 = {"phi": [0.5, -0.3], "sigma": 1.0}
STRUCTURAL = {"noise": 1.0, "level": 0.3, "slope": 0.02, "season": 0.05}
REGRESSION = {"b": RNG.normal(size=17), "phi": 0.8, "sigma": 0.6, "noise": 0.7}
COUNTS = {"b": 0.3 * RNG.normal(size=6), "phi": 0.8, "sigma": 0.3}
AR2_DATA = signal.lfilter([1], [1, -0.5, 0.3], RNG.normal(size=1000))
WAVES = sum(np.cos(2 * np.pi * k * np.arange(500) / 13) * RNG.normal(0, 0.05, 500).cumsum() for k in range(1, 7))
STRUCTURAL_DATA = (RNG.normal(0, 0.02, 500).cumsum() + RNG.normal(0, 0.3, 500)).cumsum() + WAVES + RNG.normal(size=500)
REGRESSION_DATA, COUNTS_DATA = with_regressors(regression, REGRESSION), with_regressors(counts, COUNTS)


def gradients():
    problems = [
        ("AR(2)", ar2, AR2, AR2_DATA, "kalman"),
        ("Structural", structural, STRUCTURAL, STRUCTURAL_DATA, "kalman"),
        ("Regression", regression, REGRESSION, REGRESSION_DATA, "kalman"),
        ("Two regimes", regimes, {"stay": 0.9, "mean": 1.0}, AR2_DATA, "hmm"),
        ("Counts", counts, COUNTS, COUNTS_DATA, "twisted"),
        ("Counts", counts, COUNTS, COUNTS_DATA, "bootstrap"),
    ]

    def row(name, build, parameters, data, method):
        likelihood = smc.Likelihood(build, parameters, data, method, n_threads=1)
        values = np.hstack(list(parameters.values()))
        calls = [
            lambda seed, f=f: [f(values, seed) for _ in range(20)] for f in (likelihood, likelihood.value_and_gradient)
        ]
        (plain, both), _ = in_turn(calls, 5)
        require(both <= 5 * plain, f"{name}, {method}: a gradient costs {both / plain:.1f} likelihoods.")
        return [name, method, f"{len(values)}", f"{plain * 50:.3f}", f"{both * 50:.3f}", f"{both / plain:.1f}"]

    table(
        ["Model", "Method", "Parameters", "Likelihood (ms)", "With gradient (ms)", "Ratio"],
        (row(*p) for p in problems),
        2,
    )


def exact_fits():
    """Both sides begin from the same points, make their model, and give standard errors."""

    def arima(start):
        return sm.tsa.SARIMAX(AR2_DATA, order=(2, 0, 0)).fit([*start["phi"], start["sigma"] ** 2], disp=False).bse

    def components(start):
        model = sm.tsa.UnobservedComponents(STRUCTURAL_DATA, "lltrend", freq_seasonal=[{"period": 13}])
        return model.fit(np.square(list(start.values())), disp=False).bse

    def row(name, build, starts, data, peer):
        ours = functools.partial(smc.maximum_likelihood, build, starts, data, n_starts=len(starts))
        (own, other), _ = in_turn([lambda _: ours(), lambda _: [peer(start) for start in starts]], 3)
        require(other >= 2 * own, f"{name}, {len(starts)} starts: {other / own:.1f} times statsmodels' speed.")
        return [name, f"{len(starts)}", f"{1000 * own:.0f}", f"{1000 * other:.0f}", f"{other / own:.1f}"]

    ar_starts = [{"phi": [0.1 * k, 0.1], "sigma": 0.5 * k} for k in range(1, 5)]
    trend_starts = [dict.fromkeys(STRUCTURAL, 0.25 * k) for k in range(1, 5)]
    problems = (
        ("AR(2)", ar2, ar_starts, AR2_DATA, arima),
        ("Structural", structural, trend_starts, STRUCTURAL_DATA, components),
    )
    rows = (row(name, build, starts[:n], *rest) for name, build, starts, *rest in problems for n in (1, 4))
    table(["Model", "Starts", "smc (ms)", "statsmodels (ms)", "Ratio"], rows)


def many_series():
    data = pd.DataFrame({"y": RNG.normal(size=20_000).cumsum(), "id": np.arange(20_000) // 20})

    def level(drift, noise, **options):
        return models.structural([models.LocalLevel(drift)], noise, **options)

    def row(name, build, method):
        example, makers = {"drift": 1.0, "noise": 1.0}, []
        for by in None, "id":
            makers.append(lambda _, by=by: smc.Likelihood(build, example, data, method, by=by, n_particles=100))
        setups, likelihoods = in_turn(makers, 1)
        (one, many), _ = in_turn([functools.partial(likelihood, example) for likelihood in likelihoods], 5)
        require(many <= 2 * one, f"{name}: 1,000 series cost {many / one:.1f} times one.")
        return [name, *(f"{1000 * seconds:.1f}" for seconds in (one, many, *setups))]

    proper = functools.partial(level, initial={"level": smc.Normal(0, 100)})
    problems = ("Kalman, diffuse", level, "kalman"), ("Kalman", proper, "kalman"), ("Bootstrap", proper, "bootstrap")
    header = ["Method", "One series (ms)", "1,000 series (ms)", "Setting up one (ms)", "Setting up 1,000 (ms)"]
    table(header, (row(*problem) for problem in problems))


def samplers():
    def row(name, sampler, build, data, size, **options):
        prior = {"b": smc.Normal(np.zeros(size), 3), "phi": smc.Uniform(-1, 1), "sigma": smc.HalfNormal(1)}
        prior |= {} if options else {"noise": smc.HalfNormal(1)}
        began, posterior = time.perf_counter(), sampler(build, prior, data, rng=0, **options)
        require(posterior.converged, f"{name}: {posterior.problem}.")
        return [name, f"{posterior.summary().ess_bulk.min():,.0f}", f"{time.perf_counter() - began:.0f}"]

    rows = [row("Regression, 20 parameters", smc.kalman_mcmc, regression, REGRESSION_DATA, 17)]
    rows += [row("Counts, 8 parameters", smc.pmmh, counts, COUNTS_DATA, 6, method="twisted")]
    table(["Model", "Least effective size of 20,000 draws", "Time (s)"], rows)


def real_fits():
    vans, returns = reference_frame("van_drivers"), reference_frame("gbpusd_1981_85").return_pct
    vans["phase"] = 2 * np.pi * np.arange(len(vans)) / 12

    def row(name, build, start, data, profiled):
        def call(seed):
            fit = smc.maximum_likelihood(build, start, data, rng=seed)
            return fit, profiled and smc.profile(build, fit, data, profiled, rng=seed)

        seconds, ((fit, profile),) = timed(call, 1)
        require(seconds < 5, f"{name} takes {seconds:.1f} s.")
        interval = "{:.3f} to {:.3f}".format(*profile.interval) if profile else ""
        return [name, f"{fit.log_likelihood:.3f} ± {fit.log_likelihood_se:.3f}", interval, f"{seconds:.1f}"]

    rows = [row("Van drivers", real.van_drivers_of, {"sigma": 0.5, "b": 1.0, "c": 1.0, "s": 1.0}, vans, "b")]
    rows += [row("GBP/USD", real.volatility_of, {"mu": 1.0, "phi": 0.3, "sigma": 1.0}, returns - returns.mean(), None)]
    table(["Data", "Log-likelihood", "Profile interval", "Time (s)"], rows)


def dhaka(n_particles=2000):
    (build, data), point = real.dhaka_family(), real.PUBLISHED_CHOLERA
    likelihood = smc.Likelihood(build, point, data, "bootstrap", n_particles=n_particles)
    ours = [functools.partial(call, point) for call in (likelihood, likelihood.value_and_gradient)]
    with Peer("jax", "pypomp_dhaka.py", n_particles) as pypomp:
        (*ours, filtered, one, three), _ = in_turn([*ours, pypomp.filter, pypomp.one_step, pypomp.three_steps], 3)
    # The difference between training for three steps and for one leaves out the setting up.
    peer, rows = {"filter": filtered, "gradient": (three - one) / 2}, []
    for name, own in zip(["filter", "gradient"], ours, strict=True):
        require(peer[name] >= 2 * own, f"Dhaka's {name} has {peer[name] / own:.1f} times pypomp's speed.")
        rows.append([name, f"{own:.2f}", f"{peer[name]:.2f}", f"{peer[name] / own:.1f}"])
    table(["Dhaka", "smc (s)", "pypomp (s)", "Ratio"], rows)


def cholera():
    (build, data), began = real.dhaka_family(), time.perf_counter()
    bounds = dict.fromkeys(["gamma", "eps", "m", "sd", "tau", "shares"], (0, None))
    options = {"method": "gradient", "bounds": bounds, "n_particles": 2000, "n_iterations": 180, "rng": 0}
    fit = smc.maximum_likelihood(build, real.PUBLISHED_CHOLERA, data, **options)
    print(fit, f"\n{time.perf_counter() - began:.0f} s")
    require(fit.log_likelihood > -3747, f"The cholera fit reaches {fit.log_likelihood:.1f}.")


def main():
    warnings.simplefilter("ignore")
    usual = [gradients, exact_fits, many_series, samplers, *([real_fits, dhaka] if REFERENCE_DATA.is_dir() else [])]
    for benchmark in [one for one in (*usual, cholera) if one.__name__ in sys.argv] or usual:
        benchmark()
    sys.exit("\n".join(FAILURES) or None)


if __name__ == "__main__":
    main()
