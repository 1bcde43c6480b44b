"""Times the default call, with its bands and error bars, beside the lean one and one with no monitor.

It fails if either the summaries or the monitor cost too much.
"""

import functools
import sys
import warnings

import pandas as pd
import smc_models
from problems import PROBLEMS
from timing import in_turn, table

import smc
from smc.particle.options import Options

MOST, MOST_FOR_THE_MONITOR = 2.5, 1.15


def unmonitored(call):
    def run(seed):
        settings = Options.settings
        Options.settings = lambda *arguments: settings(*arguments)._replace(monitored="nothing")
        try:
            return call(seed)
        finally:
            Options.settings = settings

    return run


def main():
    warnings.simplefilter("ignore", smc.DegeneracyWarning)
    rows, failures = [], []
    for name, make in PROBLEMS.items():
        model, readings = getattr(smc_models, name)(), make()
        frame = pd.DataFrame(readings.reshape(len(readings), -1), columns=model.observation.columns)
        for n in (100, 1000, 10_000, 100_000):
            run = functools.partial(smc.particle_filter, model, frame, n_particles=n)
            calls = [
                lambda seed, run=run, options=options: run(rng=seed, **options).log_likelihood
                for options in ({}, {"quantiles": (), "standard_errors": False})
            ]
            (default, lean, bare), answers = in_turn([*calls, unmonitored(calls[0])], 5 if n > 10_000 else 40)
            if len(set(answers)) > 1:
                sys.exit("The summaries changed the random stream.")
            if default / lean > MOST or (n >= 1000 and default / bare > MOST_FOR_THE_MONITOR):
                failures.append(f"The default call costs too much: {name}, {n:,} particles.")
            cells = f"{default * 1e3:,.1f}", f"{default / lean:.1f}", f"{default / bare:.2f}"
            rows.append([name.replace("_", "-"), f"{n:,}", *cells])
    table(["Model", "Particles", "Default (ms)", "Ratio to lean", "Ratio to no monitor"], rows)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
