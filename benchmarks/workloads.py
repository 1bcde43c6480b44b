"""Times other kinds of model beside the best way to run each without smc. It fails if a target is missed."""

import sys
import warnings

import numpy as np
import problems as p
import smc_models
from contest import Reference, peer
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter
from timing import in_turn, race, table

import smc

CONTESTS = [
    ("Influenza, binomial sub-steps", "influenza", 10_000, {"numpy": 4, "pypomp": 1}),
    ("Lorenz 96, 40 states, Runge-Kutta", "lorenz", 10_000, {"numpy": 4}),
    *[("Volatility that cannot be traced", "untraceable", n, {"particles": 2}) for n in (1000, 10_000, 100_000)],
]


def filters():
    for work, problem, n, targets in CONTESTS:
        reference, ours = Reference(problem, n), smc_models.prepare(problem, p.readings_for(problem, n), n)
        for library, target in targets.items():
            with peer(library, problem, n) as theirs:
                seconds, results = race([ours, theirs.filter], 5)
            name = "a NumPy loop" if library == "numpy" else library
            yield f"{work}, {n:,} particles", name, *seconds, target, all(map(reference.agrees, results))


def kalman(n_rows=10_000):
    H, R = np.eye(4)[::2], 25 * np.eye(2)
    start = {("x", "vx", "y", "vy"): smc.MultivariateNormal(p.START, p.START_COV)}
    sensor = smc.LinearGaussianObservation(H, R, columns=["east", "north"])
    model = smc.StateSpaceModel(start, smc.LinearGaussianTransition(p.F, p.Q), sensor)
    frame = model.simulate(n_rows, rng=0)[1]

    def statsmodels(_):
        theirs = KalmanFilter(2, 4, design=H, obs_cov=R, transition=p.F, selection=np.eye(4), state_cov=p.Q)
        theirs.bind(np.ascontiguousarray(frame))
        theirs.initialize_known(p.START, p.START_COV)
        return theirs.loglike()

    (ours, theirs), (mine, other) = in_turn([lambda _: smc.kalman_filter(model, frame).log_likelihood, statsmodels], 25)
    yield f"Kalman log-likelihood, 4 states, {n_rows:,} rows", "statsmodels", ours, theirs, 2, abs(mine - other) < 1e-4


def main():
    warnings.simplefilter("ignore", smc.DegeneracyWarning)
    results = [*filters(), *kalman()]
    rows = [
        [work, library, f"{ours * 1e3:,.1f}", f"{theirs * 1e3:,.1f}", f"{theirs / ours:.1f}", str(target)]
        for work, library, ours, theirs, target, _ in results
    ]
    table(["Work", "Peer", "smc (ms)", "Peer (ms)", "Ratio", "Target"], rows, n_left=2)
    failures = [f"Too slow: {work}" for work, _, ours, theirs, target, _ in results if theirs / ours < target]
    sys.exit(
        "\n".join(failures + [f"Off: {work}, {library}" for work, library, *_, agree in results if not agree]) or None
    )


if __name__ == "__main__":
    main()
