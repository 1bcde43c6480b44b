"""The automatic routines beside an independent answer and the best choice by hand. It fails if a target is missed.

Pass ``filter`` or ``smoother``, or names of problems, to run only those. The real data sets are those of the tests.
"""

import functools
import math
import sys
import time
import warnings
from pathlib import Path

import methods
import numpy as np
from scipy import stats
from timing import table

import smc

sys.path.append(str(Path(__file__).parents[1]))
from tests import real_models as real
from tests.oracles import REFERENCE_DATA

TOLERANCE = 0.05
MOST_RATIO, ALLOWANCE = 3, 0.5  # The time may be so many times that by hand, and so many seconds more.


def simulated(name):
    model = methods.PROBLEMS[name][0]
    return model, model.simulate(methods.N_ROWS, rng=0)[1]


def nile():
    gauge = smc.LinearGaussianObservation(1, 15099, columns=["volume"])
    model = smc.StateSpaceModel({"level": smc.Normal(0, 1e7**0.5)}, smc.LinearGaussianTransition(1, 1469.1), gauge)
    return model, smc.datasets.load("nile")


def by_quadrature(low, high, start, move, reading):
    """Return a reference for a scalar model, from a start, a move's mean and spread, and a reading's density."""

    def reference(model, data, routine):
        grid = np.linspace(low, high, 1000)
        rows = (
            [{"y": y} for y in data] if isinstance(data, np.ndarray) else data.to_frame("y") if data.ndim == 1 else data
        )
        likelihoods = [reading(row, grid) for row in (rows if isinstance(rows, list) else rows.to_dict("records"))]
        kernel = functools.lru_cache(4)(lambda centres: stats.norm.pdf(grid, np.array(centres)[:, None], move[1]))
        weights, later = [], np.ones(len(grid))
        for t, likelihood in enumerate(likelihoods):
            joint = (weights[-1] @ kernel(tuple(move[0](grid, t))) if t else stats.norm.pdf(grid, *start)) * likelihood
            weights.append(joint / joint.sum())
        for t in range(len(weights) - 1, 0, -1) if routine == "smoother" else ():
            later = kernel(tuple(move[0](grid, t))) @ (later * likelihoods[t])
            later /= later.max()
            weights[t - 1] = weights[t - 1] * later / (weights[t - 1] @ later)
        means = np.array(weights) @ grid
        return means[:, None], np.sqrt(np.array(weights) @ grid**2 - means**2)[:, None]

    return reference


def volatility(mu, phi, sigma):
    start, move = (mu, sigma / math.sqrt(1 - phi**2)), (lambda h, t: mu + phi * (h - mu), sigma)
    return by_quadrature(-7, 5, start, move, lambda row, h: stats.norm.pdf(*row.values(), 0, np.exp(h / 2)))


def by_other_algebra(model, data, routine):
    """On a linear-Gaussian model these are exact too, and neither takes the Kalman routines' step."""
    if routine == "smoother":
        result = smc.laplace_smoother(model, data)
    else:
        result = smc.particle_filter(model, data, method="rao_blackwell", n_particles=1)
    return result.mean.to_numpy(), result.std.to_numpy()


def by_large_runs(**sizes):
    """Return a reference that pools runs with other seeds: for each routine, a method, its particles and its runs."""

    def reference(model, data, routine):
        method, n_particles, n_runs = sizes[routine]
        options = {"method": method} if routine == "filter" else {"filter": method, "n_paths": n_particles}
        run = getattr(smc, f"particle_{routine}")
        pool = smc.replicate(
            model, data, routine=run, n_runs=n_runs, n_particles=n_particles, quantiles=(), rng=99, **options
        )
        return pool.mean.to_numpy(), pool.std.to_numpy()

    return reference


GROWTH = by_quadrature(
    -35,
    35,
    (0, 2),
    (lambda x, t: x / 2 + 25 * x / (1 + x**2) + 8 * np.cos(1.2 * t), 10**0.5),
    lambda row, x: stats.norm.pdf(row["y"], x**2 / 20),
)
VANS = by_quadrature(
    0.5,
    3.5,
    (2, 1),
    (lambda x, t: x, 0.0232),
    lambda row, x: stats.poisson.pmf(row["van_killed"], np.exp(x + row["effects"])),
)
TITS = by_quadrature(
    4,
    6.5,
    (5.2, 0.3),
    (lambda x, t: 5.2 + 0.3 * (x - 5.2), 0.25),
    lambda row, x: stats.poisson.pmf(*row.values(), np.exp(x)),
)
PLAIN = {"filter": ["bootstrap", "guided"], "smoother": ["bootstrap", "guided", "twisted"]}
MARGINAL = dict.fromkeys(PLAIN, ("rao_blackwell",))
ONLY_BOOTSTRAP = dict.fromkeys(PLAIN, ("bootstrap",))
# Each problem, its reference, and the methods that are tried by hand.
SIMULATED = {
    "Sharp sensor": (by_other_algebra, None),
    "Volatility": (volatility(methods.p.MU, methods.p.RHO, methods.p.SIGMA), PLAIN),
    "Range-bearing": (
        by_large_runs(filter=("bootstrap", 500_000, 4), smoother=("twisted", 4000, 8)),
        {"filter": ["bootstrap", "rao_blackwell"], "smoother": ["twisted"]},
    ),
    "Switching": (by_large_runs(filter=("rao_blackwell", 10_000, 4), smoother=("rao_blackwell", 5000, 6)), MARGINAL),
    "Growth": (GROWTH, {"filter": ["bootstrap", "guided", "auxiliary"], "smoother": ["bootstrap", "guided"]}),
}
REAL = {
    "Nile": (nile, by_other_algebra, None),
    "Macro series": (real.macro, by_other_algebra, None),
    "Ferry": (real.ferry, by_other_algebra, None),
    "Seal": (real.fur_seal, by_other_algebra, None),
    "Seal, Student": (
        functools.partial(real.fur_seal, df=4),
        by_large_runs(filter=("rao_blackwell", 4000, 4), smoother=("rao_blackwell", 4000, 5)),
        MARGINAL,
    ),
    "GBP/USD 1981": (real.pound_dollar, volatility(2 * math.log(0.64733), 0.97779, 0.1585), PLAIN),
    "GBP/USD 1997": (real.pound_dollar_in_1997, volatility(-1.02, 0.9702, 0.178), PLAIN),
    "Van drivers": (real.van_drivers, VANS, PLAIN),
    "Great tits": (real.great_tits, TITS, PLAIN),
    "Plaza": (
        real.plaza,
        by_large_runs(filter=("bootstrap", 30_000, 3), smoother=("twisted", 2000, 6)),
        {"filter": ["bootstrap"], "smoother": ["twisted"]},
    ),
    "Influenza": (
        real.influenza,
        by_large_runs(filter=("bootstrap", 1_000_000, 4), smoother=("bootstrap", 1_000_000, 4)),
        ONLY_BOOTSTRAP,
    ),
    "Dhaka": (
        real.dhaka,
        by_large_runs(filter=("bootstrap", 100_000, 3), smoother=("bootstrap", 100_000, 8)),
        ONLY_BOOTSTRAP,
    ),
}


def largest_rms(errors, means, stds):
    """A state that is known, as at a fixed start, has only rounding for its error and its spread."""
    with np.errstate(all="ignore"):
        return math.sqrt(np.max(np.mean(np.where(stds > 1e-12 * np.abs(means), errors / stds, 0.0) ** 2, axis=0)))


def clocked(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def one_by_hand(model, data, routine, method, n_particles, seed):
    if routine == "filter":
        return smc.particle_filter(model, data, method=method, n_particles=n_particles, rng=seed)
    options = {"filter": method, "n_particles": n_particles, "n_paths": n_particles}
    return smc.replicate(model, data, routine=smc.particle_smoother, n_runs=8, rng=seed, **options)


def best_by_hand(model, data, routine, method, n_particles, most_seconds):
    """The seconds of the quickest run that meets the tolerance. The runs that it takes to find the count are free."""
    best = math.inf
    for seed in range(1, 7):
        seconds, result = clocked(functools.partial(one_by_hand, model, data, routine, method, n_particles, seed))
        error = largest_rms(result.mcse.to_numpy(), result.mean.to_numpy(), result.std.to_numpy())
        best = min(best, seconds) if error <= TOLERANCE else best
        if 0.85 * TOLERANCE < error <= TOLERANCE or (error > TOLERANCE and seconds > min(best, 3 * most_seconds)):
            break
        n_particles = math.ceil(n_particles * min(1.1 * (error / TOLERANCE) ** 2, 2 if error == math.inf else 8))
    return best


def judged(name, routine, problem, reference, by_hand, failures):
    model, data = problem()
    automatic = functools.partial(getattr(smc, f"auto_{routine}"), model, data, tolerance=TOLERANCE, rng=0)
    seconds, result = clocked(automatic)
    if seconds < 25:  # The first call may have loaded kernels.
        seconds, result = clocked(automatic)
    choice = result.choice
    size = f"{choice.n_runs} runs of " * (choice.n_runs > 1) + f"{choice.n_particles:,}" * bool(choice.n_particles)
    row = [name, routine, choice.method, size, f"{choice.error:.3f}"]
    if choice.error > TOLERANCE:
        if not any(note.category is smc.ConvergenceWarning for note in result.provenance.warnings):
            failures.append(f"{name}, {routine}: it misses the tolerance and does not warn.")
        return [*row, "warns", f"{seconds:.2f}", ""]
    means, stds = reference(model, data, routine)
    errors = result.mean.to_numpy() - means
    errors = np.where(np.isin(result.mean.columns, result.angles), np.angle(np.exp(1j * errors)), errors)
    error = largest_rms(errors, means, stds)
    if by_hand is None:
        hand = clocked(lambda: getattr(smc, f"kalman_{routine}")(model, data))[0]
    else:
        count = math.ceil(choice.n_particles * (choice.error / TOLERANCE) ** 2)
        hand = min(best_by_hand(model, data, routine, method, count, seconds) for method in by_hand[routine])
    if error > TOLERANCE:
        failures.append(f"{name}, {routine}: its error is {error:.3f}.")
    if seconds > MOST_RATIO * hand + ALLOWANCE:
        failures.append(f"{name}, {routine}: it takes {seconds:.2f} s, against {hand:.2f} s by hand.")
    return [*row, f"{error:.3f}", f"{seconds:.2f}", f"{hand:.2f}" if hand < math.inf else "none found"]


def main():
    warnings.simplefilter("ignore")
    problems = {name: (functools.partial(simulated, name), *rest) for name, rest in SIMULATED.items()}
    problems |= REAL if REFERENCE_DATA.is_dir() else {}
    names = [name for name in problems if name in sys.argv] or problems
    routines = [routine for routine in PLAIN if routine in sys.argv] or PLAIN
    failures = []
    rows = (judged(name, routine, *problems[name], failures) for routine in routines for name in names)
    table(["Model", "Routine", "Choice", "Particles", "Reported error", "Error", "Time (s)", "By hand (s)"], rows, 3)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
