"""Times the default call, with its bands and error bars, beside the lean one. It fails if they cost too much."""

import functools
import sys
import warnings

import pandas as pd
import smc_models
from problems import PROBLEMS
from timing import in_turn, table

import smc

MOST = 2.5


def main():
    warnings.simplefilter("ignore", smc.DegeneracyWarning)
    rows, ratios = [], []
    for name, make in PROBLEMS.items():
        model, readings = getattr(smc_models, name)(), make()
        frame = pd.DataFrame(readings.reshape(len(readings), -1), columns=model.observation.columns)
        for n in (1000, 10_000, 100_000):
            run = functools.partial(smc.particle_filter, model, frame, n_particles=n)
            calls = [
                lambda seed, run=run, options=options: run(rng=seed, **options).log_likelihood
                for options in ({}, {"quantiles": (), "standard_errors": False})
            ]
            (default, lean), answers = in_turn(calls, 5)
            if answers[0] != answers[1]:
                sys.exit("The summaries changed the random stream.")
            ratios.append(default / lean)
            cells = f"{lean * 1e3:,.1f}", f"{default * 1e3:,.1f}", f"{ratios[-1]:.1f}"
            rows.append([name.replace("_", "-"), f"{n:,}", *cells])
    table(["Model", "Particles", "Lean (ms)", "Default (ms)", "Ratio"], rows)
    sys.exit(f"The default call costs over {MOST} times the lean one." if max(ratios) > MOST else None)


if __name__ == "__main__":
    main()
