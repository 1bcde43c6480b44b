"""Finds which features work with which methods, by running each pair. Run this module to rewrite the manual's page."""

import warnings
from pathlib import Path

import numpy as np

import smc
from tests.builders import custom, frame, opaque, sensor, transition
from tests.conformance.algorithms import ALGORITHMS
from tests.conformance.problems import Features, Problem
from tests.conformance.test_algorithms import check
from tests.oracles import assert_mean

PAGE = Path(__file__).parents[2] / "docs/compatibility.md"
YES, ROUGHLY, NO = "yes", "roughly", "no"
N_RUNS = 30
DATA = frame([1.0, 0.0, 1.0, 2.0])

# Each column's algorithm, and whether it is a Gaussian approximation.
METHODS = {
    "Kalman": ("Kalman filter", False),
    "Hidden Markov": ("hidden Markov filter", False),
    "Extended": ("extended filter", True),
    "Unscented": ("unscented filter", True),
    "IMM": ("IMM filter", True),
    "Ensemble": ("ensemble filter", True),
    "Laplace": ("Laplace smoother", True),
    "Bootstrap": ("bootstrap", False),
    "Guided": ("guided", False),
    "Auxiliary": ("auxiliary", False),
    "Rao-Blackwell": ("Rao-Blackwell", False),
    "Twisted": ("twisted log-likelihood", False),
}
COIN = {"k": smc.Bernoulli(0.5)}


def _switch(x, step):
    return {"k": smc.Bernoulli(0.2 + 0.6 * x.k)}


def _observing(distribution):
    return custom(observe=lambda x, step: {"y": distribution(x.x)})


LINEAR = {
    "Linear, with normal noise": custom(),
    "The same, as a `sample` method": custom(transition(sample=lambda x, step, rng: {"x": rng.normal(x.x, 1.0)})),
    "The same, but it cannot be traced": custom(lambda x, step: {"x": smc.Normal(opaque(x.x), 1.0)}),
    "The same, from `Diffuse()`": custom(initial={"x": smc.Diffuse()}),
}
OTHERS = {
    "Nonlinear, with normal noise": _observing(lambda x: smc.Normal(x + 0.3 * np.sin(x), 1.0)),
    "`StudentT` readings": _observing(lambda x: smc.StudentT(5, x, 1.0)),
    "Counts as readings": _observing(lambda x: smc.Poisson(np.exp(x / 2))),
    "Volatility: the state sets a scale": _observing(lambda x: smc.Normal(0.0, np.exp(x / 4))),
    "A sensor with only `log_likelihood`": custom(
        observe=sensor(log_likelihood=lambda y, x, step: -((y.y - x.x) ** 2) / 2)
    ),
    "Finite states": custom(_switch, lambda x, step: {"y": smc.Normal(x.k, 1.0)}, COIN),
    "Linear, with a switching mode": custom(
        lambda x, step: {"x": smc.Normal(x.x, 0.5 + x.k), **_switch(x, step)}, initial={"x": smc.Normal(0, 1), **COIN}
    ),
    "A simulator of counts": custom(
        transition(sample=lambda x, step, rng: {"x": rng.poisson(1 + x.x / 4)}), initial={"x": smc.Poisson(1)}
    ),
}

ROUTINES = {
    "Kalman routines": "Kalman smoother",
    "Particle filters": "bootstrap",
    "Twisted": "twisted log-likelihood",
    "Default smoother": "Metropolis smoother",
    "Exact smoother": "exact smoother",
    "A `Proposal`": "proposal",
    "Live filters": "live Kalman",
}
FEATURES = {
    "Uneven and equal times": Features(uneven=True, equal_times=True),
    "Dates, and `t0`": Features(dated=True, t0=True),
    "Missing cells": Features(missing=True),
    "Angles, in degrees": Features(angle="degrees"),
    "Branches on `step`": Features(late_branches=True),
    "A `sample` method": Features(simulator=True),
    "Singular noise": Features(size=2, singular=True),
    "Sub-steps": Features(max_dt=0.75),
    "Accumulators": Features(total="accumulator"),
    "Several frames, and a covariate with no rule": Features(several_frames=True),
    "Several frames, and a held covariate": Features(several_frames=True, rule="hold"),
    "A look-up table": Features(rule="linear", own_controls=True),
}
TEXT = """# What works with what

<!-- Written by `python -m tests.conformance.compatibility`. A test fails if it is out of date. -->

The conformance suite runs each pair below on a small model.

- **yes**: the answer is exact, or agrees with the exact one within Monte Carlo error.
- **roughly**: it runs, as a Gaussian approximation whose error it cannot measure.
- **no**: it is refused or warned of, with the reason.

## Kinds of model

These are judged by their log-likelihood. Where there is no exact one, a large bootstrap filter stands for it.
`auto_filter` [chooses](choosing-a-method.md) among the methods that say yes.

Without particles:

{gaussian}

With particles:

{particles}

## Features of a model and its data

These are judged by their log-likelihood and their states, against direct conditioning of a joint Gaussian.

{features}

A live filter refuses a row whose move needs a value that only a later row will bring. The default smoother follows the
particles' ancestors where there is [no transition density](filters.md#particle-smoother).
"""


def reference(model):
    """Return the log-likelihood, and its standard error."""
    if model in LINEAR.values():
        return smc.kalman_filter(
            model if isinstance(model.initial["x"], smc.Diffuse) else custom(), DATA
        ).log_likelihood, 0.0
    result = smc.particle_filter(model, DATA, n_particles=400_000, quantiles=(), rng=0)
    return result.log_likelihood, result.log_likelihood_se


def verdict_on_a_kind(name, is_approximate, model, expected):
    algorithm = ALGORITHMS[name]
    options = [{"n_particles": 1000, "rng": seed} for seed in range(N_RUNS)] if algorithm.random else [{}] * 2
    try:
        with warnings.catch_warnings(action="error"):
            found = np.array([algorithm.run(model, DATA, **own).log_likelihood for own in options])
    except (smc.ModelError, UserWarning):
        return NO
    if is_approximate and model not in LINEAR.values():
        assert np.isfinite(found).all()
        return ROUGHLY
    assert_mean(np.exp(found - expected[0]), 1.0, 1e-7 + 4 * expected[1])
    return YES


def kinds():
    for kind, model in (LINEAR | OTHERS).items():
        expected = reference(model)
        yield [kind, *(verdict_on_a_kind(*method, model, expected) for method in METHODS.values())]


def features():
    for feature, chosen in FEATURES.items():
        problem, row = Problem(0, chosen), [feature]
        for algorithm in map(ALGORITHMS.get, ROUTINES.values()):
            with warnings.catch_warnings(action="error"):
                warnings.simplefilter("ignore", smc.DegeneracyWarning)
                check(algorithm, "compiled" if algorithm.engines else None, problem, N_RUNS)
            row.append(NO if algorithm.refusal(problem) else YES)
        yield row


def table(header, rows):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *rows))


def page():
    header, *rows = ["Model", *METHODS], *kinds()
    cut = header.index("Bootstrap")
    return TEXT.format(
        gaussian=table(header[:cut], [row[:cut] for row in rows]),
        particles=table(["Model", *header[cut:]], [[row[0], *row[cut:]] for row in rows]),
        features=table(["Feature", *ROUTINES], features()),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
