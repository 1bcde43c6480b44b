"""Times the fixed cost of a call, and `check` and `simulate` beside the smoother. It fails if a limit is passed."""

import sys
import warnings

from parameters import build
from timing import in_turn, table

import smc

MOST_MILLISECONDS, MOST_SMOOTHERS, N_ROWS = 2, 5, 20_000


def main():
    warnings.simplefilter("ignore")
    model, short = build(38.0, 123.0), smc.datasets.load("nile")[:3]
    long = model.simulate(N_ROWS, rng=0)[1]
    calls = [
        lambda seed: smc.particle_filter(model, short, n_particles=100, rng=seed),
        lambda _: smc.kalman_filter(model, short),
        lambda _: smc.kalman_smoother(model, long),
        lambda _: smc.check(model, long),
        lambda seed: model.simulate(N_ROWS, rng=seed),
    ]
    (particles, kalman, smoother, check, simulate), _ = in_turn(calls, 9)
    figures = [
        ("particle_filter on three rows (ms)", 1e3 * particles, MOST_MILLISECONDS),
        ("kalman_filter on three rows (ms)", 1e3 * kalman, MOST_MILLISECONDS),
        (f"check on {N_ROWS:,} rows (Kalman smoothers)", check / smoother, MOST_SMOOTHERS),
        (f"simulate on {N_ROWS:,} rows (Kalman smoothers)", simulate / smoother, MOST_SMOOTHERS),
    ]
    table(["Cost", "Measured", "Limit"], ([name, f"{value:.1f}", str(limit)] for name, value, limit in figures))
    sys.exit("\n".join(f"Too slow: {name}" for name, value, limit in figures if value > limit) or None)


if __name__ == "__main__":
    main()
