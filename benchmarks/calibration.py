"""Sets the bootstrap filter's warnings and error bars beside exact answers. It fails if a target is missed.

Pass ``design`` to run the models on which the monitor's constants were chosen. The default is the held-out ones.
"""

import sys
import warnings

import exact_models
import numpy as np
import pandas as pd
from timing import table

import smc

SIZES = 100, 300, 1000, 3000, 10_000
N_DATA_SETS = 40
ACCURATE = 0.25  # A run is accurate if no mean is further out than this, in posterior standard deviations.
LEAST_COVERAGE, MOST_MISSED, MOST_FALSE_ALARMS = 0.9, 0.01, 0.05


def judged_run(case, n_particles, seed, **options):
    result = smc.particle_filter(case.model, case.data, n_particles=n_particles, quantiles=(), rng=seed, **options)
    errors, mcse = np.abs(result.mean.to_numpy() - case.mean), result.mcse.to_numpy()
    is_finite = np.isfinite(mcse)
    return {
        "warned": not result.reliable,
        "largest_error": (errors / case.std).max(),
        "finite": is_finite.mean(),
        "coverage": (errors <= 2 * mcse)[is_finite].mean() if is_finite.any() else np.nan,
    }


def all_runs(families, **options):
    runs = []
    for name, family in families.items():
        for seed in range(N_DATA_SETS):
            case = family.make(np.random.default_rng(seed))
            runs += [{"model": name} | judged_run(case, n, 1000 * seed + n, **options) for n in SIZES]
    return pd.DataFrame(runs)


def main():
    warnings.simplefilter("ignore", smc.DegeneracyWarning)
    families = exact_models.DESIGN if "design" in sys.argv else exact_models.HELD_OUT
    runs = all_runs(families, regularize="regularize" in sys.argv)
    runs["missed"] = ~runs.warned & (runs.largest_error > 1)
    rows, failures = [], []
    for name, own in runs.groupby("model", sort=False):
        quiet, accurate = own[~own.warned], own[own.largest_error < ACCURATE]
        shares = [f"{quiet.coverage.mean():.0%}", f"{quiet.finite.mean():.0%}"]
        counts = [str(own.missed.sum()), f"{accurate.warned.sum()} of {len(accurate)}"]
        rows.append([name + " (hard)" * families[name].is_hard, f"{len(quiet)} of {len(own)}", *shares, *counts])
        if quiet.coverage.mean() < LEAST_COVERAGE:
            failures.append(f"Error bars too narrow: {name}")
    table(["Model", "Quiet runs", "Coverage", "Finite `mcse`", "Quiet and wrong", "Accurate runs that warn"], rows)
    false_alarms = [runs.warned[runs.largest_error < limit].mean() for limit in (ACCURATE, 2 * ACCURATE)]
    print(f"\nQuiet and wrong: {runs.missed.mean():.2%} of {len(runs):,} runs.")
    print(f"Accurate runs that warn: {false_alarms[0]:.1%}; within twice that error, {false_alarms[1]:.1%}.")
    if runs.missed.mean() > MOST_MISSED:
        failures.append("Too many runs are quiet and wrong.")
    if false_alarms[0] > MOST_FALSE_ALARMS:
        failures.append("Too many accurate runs warn.")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
