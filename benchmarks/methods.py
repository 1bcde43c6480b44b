"""The error of each method against its time, for docs/choosing-a-method.md. It fails if a target is missed."""

import functools
import sys
import warnings

import numpy as np
import problems as p
import smc_models
from timing import table, timed

import smc

N_RUNS, N_ROWS = 40, 200
SWITCHING, ACCELERATIONS = np.array([[0.95, 0.05], [0.2, 0.8]]), np.array([0.2, 3.0])
NOISE = np.kron(np.eye(2), [[1 / 3, 1 / 2], [1 / 2, 1.0]])


class Manoeuvres(smc.Transition):
    def distribution(self, x, step):
        cov = smc.lookup(ACCELERATIONS, x.mode)[:, None, None] ** 2 * NOISE
        return {"mode": smc.Categorical(smc.lookup(SWITCHING, x.mode)), "z": smc.MultivariateNormal(x.z @ p.F.T, cov)}


class Growth(smc.Transition):
    def distribution(self, x, step):
        return {"x": smc.Normal(x.x / 2 + 25 * x.x / (1 + x.x**2) + 8 * np.cos(1.2 * step.t), 10**0.5)}


class Square(smc.Observation):
    columns = ["y"]

    def distribution(self, x, step):
        return {"y": smc.Normal(x.x**2 / 20, 1.0)}


def walk(R):
    gauge = smc.LinearGaussianObservation(1, R, columns=["y"])
    return smc.StateSpaceModel({"x": smc.Normal(0, 1)}, smc.LinearGaussianTransition(1, 1), gauge)


FIXES = smc.LinearGaussianObservation([[1, 0, 0, 0], [0, 0, 1, 0]], 25 * np.eye(2), columns=["e", "n"], states=["z"])
MANOEUVRING = smc.StateSpaceModel({"mode": 0, "z": smc.Normal([0, 5, 0, 5], [5, 1, 5, 1])}, Manoeuvres(), FIXES)
GAUSSIAN = {"extended": smc.extended_kalman_filter, "unscented": smc.unscented_kalman_filter}
WITHOUT_PARTICLES = GAUSSIAN | {"imm": smc.imm_filter}
PARTICLES = ["bootstrap", "guided", "auxiliary"]
# Each model, the method of its reference run, and the methods to compare.
PROBLEMS = {
    "Sharp sensor": (walk(1e-4), None, PARTICLES),
    "Volatility": (smc_models.volatility(), "bootstrap", PARTICLES),
    "Range-bearing": (smc_models.range_bearing(), "bootstrap", [*PARTICLES, "rao_blackwell", *GAUSSIAN]),
    "Switching": (MANOEUVRING, "rao_blackwell", [*PARTICLES, "rao_blackwell", "imm"]),
    "Growth": (smc.StateSpaceModel({"x": smc.Normal(0, 2)}, Growth(), Square()), "bootstrap", [*PARTICLES, *GAUSSIAN]),
}


def error_of(results, reference):
    """The RMS error of the means, in units of the reference's deviations."""
    scale = reference.std.where(reference.std > 0)
    return np.sqrt(np.nanmean([((result.mean - reference.mean) / scale) ** 2 for result in results]))


def filters(costs):
    for name, (model, best, methods) in PROBLEMS.items():
        _, data = model.simulate(N_ROWS, rng=0)
        run = functools.partial(smc.particle_filter, model, data, quantiles=(), standard_errors=False, n_threads=1)
        reference = run(method=best, n_particles=500_000, rng=[1, 0]) if best else smc.kalman_filter(model, data)
        for method in methods:
            if method in WITHOUT_PARTICLES:
                seconds, results = timed(lambda _: WITHOUT_PARTICLES[method](model, data), 5)  # noqa: B023
            else:
                seconds, results = timed(lambda seed: run(method=method, n_particles=5000, rng=seed), N_RUNS)  # noqa: B023
            misses = np.array([result.log_likelihood for result in results]) - reference.log_likelihood
            error = error_of(results, reference)
            costs[name, method] = np.array([misses.var(ddof=1), error**2]) * seconds
            yield name, method, f"{seconds * 1e3:.0f}", f"{error:.3f}", f"{np.sqrt(np.mean(misses**2)):.3f}"


def smoothers():
    model = walk(1.0)
    _, data = model.simulate(N_ROWS, rng=0)
    reference = smc.kalman_smoother(model, data)
    variants = {
        "metropolis, 1 step": {"n_steps": 1},
        "metropolis, 4 steps": {},
        "exact": {"method": "exact"},
        "genealogy": {"method": "genealogy"},
        "fixed_lag of 5": {"method": "fixed_lag", "lag": 5},
    }
    for name, options in variants.items():
        run = functools.partial(smc.particle_smoother, model, data, quantiles=(), n_threads=1, **options)
        seconds, results = timed(lambda seed: run(rng=seed), 10)  # noqa: B023
        distinct = np.median([result.n_distinct.min() for result in results])
        yield name, f"{seconds * 1e3:.0f}", f"{error_of(results, reference):.3f}", f"{distinct:.0f}"


def main():
    warnings.simplefilter("ignore", smc.DegeneracyWarning)
    costs = {}
    table(["Model", "Method", "Time (ms)", "Error of the means", "Error of the log-likelihood"], filters(costs), 2)
    table(["Smoother", "Time (ms)", "Error of the means", "Fewest distinct paths"], smoothers())
    gains = costs["Switching", "bootstrap"] / costs["Switching", "rao_blackwell"]
    print(
        "\nRao-Blackwellisation lowers variance times time {:.0f}-fold (log-likelihood), {:.0f}-fold (means).".format(
            *gains
        )
    )
    sys.exit("That is under 5-fold." if gains.min() < 5 else None)


if __name__ == "__main__":
    main()
