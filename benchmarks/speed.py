"""Times smc beside its peers, one after another, and checks that they all give the same answers.

Run it through `make benchmark`, on a quiet machine. It fails if an answer is off or a target is missed.
"""

import argparse
import sys

from contest import Reference, measure
from problems import PROBLEMS
from timing import table

LIBRARIES = ("smc", "particles", "cuthbert", "jax")
TARGET, SCAN_TARGET = 10, 4


def rows(sizes, failures):
    for problem in PROBLEMS:
        for n in sizes:
            reference = Reference(problem, n)
            results = {library: measure(library, problem, n, 3) for library in LIBRARIES}
            cost = {library: result["nanoseconds"] for library, result in results.items()}
            ratios = min(cost["particles"], cost["cuthbert"]) / cost["smc"], cost["jax"] / cost["smc"]
            failures += [f"{name} is off: {problem}, {n:,}" for name in results if not reference.agrees(results[name])]
            failures += [f"A target is missed: {problem}, {n:,}"] * (ratios[0] < TARGET or ratios[1] < SCAN_TARGET)
            yield [problem.replace("_", "-"), f"{n:,}", *(f"{value:.1f}" for value in (*cost.values(), *ratios))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, nargs="+", default=[10**k for k in range(2, 7)])
    sizes, failures = parser.parse_args().particles, []
    print("Nanoseconds per particle and row, then how many times faster smc is.")
    header = [
        "Model",
        "Particles",
        "smc",
        "particles",
        "cuthbert",
        "JAX scan",
        "Than the faster library",
        "Than the scan",
    ]
    table(header, rows(sizes, failures))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
