"""Whether the twisted filter is right within its error bar, or warns, on models that no Gaussian fits well.

Each model gets 20 simulated data sets. The reference is the mean of several large bootstrap runs. It fails if the
errors of the runs that gave no DegeneracyWarning are more than twice what they claim.
"""

import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from timing import table

import smc

N_DATA_SETS, N_REFERENCES, MOST_ERROR = 20, 4, 2.0


@dataclass
class Move(smc.Transition):
    of: Any

    def distribution(self, x, step):
        return {"x": self.of(x.x)}


@dataclass
class Reading(smc.Observation):
    of: Any
    columns = ["y"]

    def distribution(self, x, step):
        return {"y": self.of(x.x)}


class Bearing(smc.Observation):
    columns = ["bearing"]

    def distribution(self, x, step):
        return {"bearing": smc.Normal(np.arctan2(x.y, x.x), 0.02)}


def scalar(move, reading, mean=0.0, std=1.0):
    return smc.StateSpaceModel({"x": smc.Normal(mean, std)}, Move(move), Reading(reading))


def bearings_only():
    """The ship of Gordon, Salmond and Smith (1993), which passes close by the observer."""
    F, Q = np.kron(np.eye(2), [[1, 1], [0, 1]]), 1e-6 * np.kron(np.eye(2), [[0.25, 0.5], [0.5, 1]])
    start = {("x", "vx", "y", "vy"): smc.Normal([0, 0, 0.4, -0.05], [0.1, 0.005, 0.1, 0.01])}
    return smc.StateSpaceModel(start, smc.LinearGaussianTransition(F, Q), Bearing(), angles=["bearing"])


def over_a_map(width):
    heights = np.convolve(np.random.default_rng(1).normal(size=200), np.ones(width) / width**0.5, "same")
    places = np.arange(-80.0, 120.0)
    return scalar(lambda x: smc.Normal(x + 1, 0.3), lambda x: smc.Normal(np.interp(x, places, heights), 0.3), std=5)


def double_well(x):
    return smc.Normal(x + 0.2 * x * (1 - x**2) / (1 + 0.1 * x**2), 0.25)


# Each model, its rows, and the particles of a reference run.
PROBLEMS = {
    "Growth": (smc.models.growth(), 3, 40_000),
    "Bearings only": (bearings_only(), 24, 200_000),
    "Rough map": (over_a_map(3), 15, 40_000),
    "Smoother map": (over_a_map(20), 15, 40_000),
    "Mirror image": (scalar(lambda x: smc.Normal(x, 0.1), lambda x: smc.Normal(abs(x), 0.1), 2, 3), 20, 200_000),
    "Double well": (scalar(double_well, lambda x: smc.Normal(x, 2)), 60, 40_000),
    "Ricker": (
        scalar(lambda x: smc.Normal(3.8 + x - np.exp(x), 0.3), lambda x: smc.Poisson(10 * np.exp(x))),
        30,
        40_000,
    ),
    "Student moves": (scalar(lambda x: smc.StudentT(3, x, 0.3), lambda x: smc.Normal(x, 1)), 30, 40_000),
    "Student readings": (scalar(lambda x: smc.Normal(x, 1), lambda x: smc.StudentT(4, x, 1)), 50, 40_000),
    "Sharp Student readings": (scalar(lambda x: smc.Normal(x, 5), lambda x: smc.StudentT(3, x, 1)), 20, 40_000),
    "Sparse counts": (scalar(lambda x: smc.Normal(x / 2, 1.5), lambda x: smc.Poisson(np.exp(x - 1))), 50, 40_000),
}


def trial(model, data, n_reference, seed):
    """Whether the run was untwisted, whether it warned of degeneracy, its error, and that in its own error bars."""
    with warnings.catch_warnings(action="ignore"):
        runs = [smc.log_likelihood(model, data, n_particles=n_reference, rng=k) for k in range(N_REFERENCES)]
        result = smc.particle_smoother(model, data, filter="twisted", rng=seed)
    notes = result.provenance.warnings
    is_untwisted = any(note.category is smc.ConvergenceWarning for note in notes)
    error = result.log_likelihood - special.logsumexp(runs) + np.log(N_REFERENCES)
    error_bar = np.sqrt(result.log_likelihood_se**2 + np.var(runs, ddof=1) / N_REFERENCES)
    # The smoother's own warning, of too few distinct paths, says nothing of the likelihood.
    has_warned = any(note.category is smc.DegeneracyWarning and "smoother" not in str(note) for note in notes)
    return is_untwisted, has_warned, error, error / error_bar


def rows(failures):
    for name, (model, n_rows, n_reference) in PROBLEMS.items():
        seeds = range(N_DATA_SETS)
        found = [trial(model, model.simulate(n_rows, rng=seed)[1], n_reference, seed) for seed in seeds]
        untwisted, warned, *errors = np.transpose(found)
        cells = ["", ""]
        if not warned.all():
            error, in_bars = np.sqrt(np.mean(np.square(errors)[:, warned == 0], axis=1))
            cells = [f"{error:.2f}", f"{in_bars:.1f}"]
            failures += [f"The errors on {name} are too large"] * bool(in_bars > MOST_ERROR)
        yield name, f"{untwisted.sum():.0f}", f"{warned.sum():.0f}", *cells


if __name__ == "__main__":
    failures = []
    table(["Model", "Ran untwisted", "Warned", "RMS error of the rest", "In error bars"], rows(failures))
    sys.exit("\n".join(failures) or None)
