"""Times smc and its peers in alternation, and checks that they all give the same answers.

Run it through `make benchmark`, on a quiet machine. It fails if an answer is off or a target is missed.
"""

import argparse
import sys
import warnings

import smc_models
from contest import Reference, peer
from problems import PROBLEMS, readings_for
from timing import race, table

LEAST_FOR_A_CALL, LEAST_BESIDE_THE_SCAN = 10, 4
LEAST_FOR_A_LIKELIHOOD, LEAST_FOR_A_LARGE_ONE, LARGE = 15, 20, 10_000


def measure(problem, n, failures):
    """The nanoseconds that each way of filtering takes for a particle and a row."""
    readings, reference = readings_for(problem, n), Reference(problem, n)
    with (
        peer("particles", problem, n) as particles,
        peer("cuthbert", problem, n) as cuthbert,
        peer("jax", problem, n) as scan,
    ):
        calls = {
            "smc": smc_models.prepare(problem, readings, n),
            "particles": particles.filter,
            "Likelihood": smc_models.prepare_likelihood(problem, readings, n),
            "particles' likelihood": particles.likelihood,
            "cuthbert": cuthbert.filter,
            "scan": scan.filter,
        }
        seconds, results = race(list(calls.values()), 3 if n > LARGE else 5)
    for name, own in zip(calls, results, strict=True):
        failures += [f"{name} is off: {problem}, {n:,}"] * (not reference.agrees(own))
    return dict(zip(calls, seconds / n / len(readings) * 1e9, strict=True))


def whole_call(problem, n, cost, failures):
    ratios = min(cost["particles"], cost["cuthbert"]) / cost["smc"], cost["scan"] / cost["smc"]
    if ratios[0] < LEAST_FOR_A_CALL or ratios[1] < LEAST_BESIDE_THE_SCAN:
        failures.append(f"A whole call is too slow: {problem}, {n:,}")
    return [cost[name] for name in ("smc", "particles", "cuthbert", "scan")] + list(ratios)


def likelihood(problem, n, cost, failures):
    ratio = min(cost["particles' likelihood"], cost["cuthbert"]) / cost["Likelihood"]
    if ratio < (LEAST_FOR_A_LIKELIHOOD if n < LARGE else LEAST_FOR_A_LARGE_ONE):
        failures.append(f"A Likelihood is too slow: {problem}, {n:,}")
    return [cost[name] for name in ("Likelihood", "particles' likelihood", "cuthbert")] + [ratio]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, nargs="+", default=[10**k for k in range(2, 7)])
    sizes, failures = parser.parse_args().particles, []
    warnings.simplefilter("ignore")  # of the collapses that a hundred particles suffer
    costs = {(problem, n): measure(problem, n, failures) for problem in PROBLEMS for n in sizes}
    print("Nanoseconds per particle and row, then how many times faster smc is.")
    for row, header in (
        (whole_call, ["smc", "particles", "cuthbert", "JAX scan", "Than the faster library", "Than the scan"]),
        (likelihood, ["Likelihood", "particles", "cuthbert", "Than the faster library"]),
    ):
        rows = [
            [problem.replace("_", "-"), f"{n:,}", *(f"{value:.1f}" for value in row(problem, n, cost, failures))]
            for (problem, n), cost in costs.items()
        ]
        table(["Model", "Particles", *header], rows)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
