"""Times a regression with two regimes beside statsmodels' MarkovRegression. It fails if a target is missed."""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
from timing import in_turn, table

import smc

N_ROWS, TARGET = 10_000, 5
VALUES = {
    "stay": 0.9,
    "back": 0.2,
    "level": np.array([0, 1.0]),
    "slope": np.array([0.5, -1]),
    "var": np.array([1, 4.0]),
}


@dataclass
class Regime(smc.Transition):
    stay: float
    back: float

    def distribution(self, x, step):
        return {"k": smc.Bernoulli(1 - np.where(x.k, self.back, self.stay))}


@dataclass
class Line(smc.Observation):
    level: np.ndarray
    slope: np.ndarray
    var: np.ndarray
    columns = ["y"]

    def distribution(self, x, step):
        level, slope, var = (np.where(x.k, pair[1], pair[0]) for pair in (self.level, self.slope, self.var))
        return {"y": smc.Normal(level + slope * step["u"], np.sqrt(var))}


def build(stay, back, level, slope, var):
    start = {"k": smc.Bernoulli((1 - stay) / (1 - stay + back))}
    return smc.StateSpaceModel(start, Regime(stay, back), Line(level, slope, var))


def main():
    model, flat = build(**VALUES), np.hstack(list(VALUES.values()))
    data = model.simulate(pd.DataFrame({"u": np.sin(np.arange(N_ROWS))}), rng=0)[1]
    likelihood = smc.Likelihood(build, VALUES, data, "hmm")

    def theirs():
        return MarkovRegression(data.y, 2, exog=data.u, switching_variance=True)

    ready = theirs()
    pairs = {
        "Log-likelihood": (lambda _: likelihood(flat), lambda _: ready.loglike(flat)),
        "Filter": (lambda _: smc.hmm_filter(model, data).log_likelihood, lambda _: theirs().filter(flat).llf),
        "Smoother": (lambda _: smc.hmm_smoother(model, data).log_likelihood, lambda _: theirs().smooth(flat).llf),
    }
    pairs['Filter, against cov_type="none"'] = pairs["Filter"][0], lambda _: theirs().filter(flat, cov_type="none").llf
    pairs['Smoother, against cov_type="none"'] = (
        pairs["Smoother"][0],
        lambda _: theirs().smooth(flat, cov_type="none").llf,
    )
    rows, failures = [], []
    for work, calls in pairs.items():
        (ours, peer), (found, expected) = in_turn(calls, 15)
        rows.append([work, f"{ours * 1e3:.2f}", f"{peer * 1e3:.1f}", f"{peer / ours:.1f}"])
        failures += [f"Too slow, or off: {work}"] * bool(peer / ours < TARGET or abs(found - expected) > 1e-8)
    table(["Work", "smc (ms)", "statsmodels (ms)", "Ratio"], rows)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
