"""Finds the longest time for which each routine, on a large problem, would not hear Ctrl-C. It needs Linux or macOS."""

import contextlib
import signal
import sys
import time
import warnings

import numpy as np
import pandas as pd
import smc_models
from hmm import VALUES
from hmm import build as regimes
from kalman import dense_problem
from target_scenes import draw, scene_of
from timing import table

import smc

LIMIT, WATCHED = 1.0, 4.0  # seconds
N_STATES = 200
JUMPS = np.random.default_rng(0).dirichlet(np.ones(N_STATES), N_STATES)


def longest_deafness(call):
    """Python runs a timer's handler just when it would raise KeyboardInterrupt."""
    heard = [time.perf_counter()]

    def handler(*_):
        heard.append(time.perf_counter())
        if heard[-1] > heard[0] + WATCHED:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    with contextlib.suppress(KeyboardInterrupt):
        call()
        signal.setitimer(signal.ITIMER_REAL, 0)
    return np.diff([*heard, time.perf_counter()]).max()


def noise(n_rows, *columns):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, len(columns))), columns=list(columns))


class Diffusion(smc.Transition):
    max_dt = 1e-6

    def distribution(self, x, step):
        return {"h": smc.Normal(x.h, np.sqrt(step.dt))}


class Jump(smc.Transition):
    def distribution(self, x, step):
        return {"h": smc.Categorical(smc.lookup(JUMPS, x.h))}


def routines():
    """Yield names, and calls that take a size from 0 to 1. A small size compiles whatever is needed."""
    volatility, (dense, _, dense_data) = smc_models.volatility(), dense_problem(100, 20, 5000, 0.1)
    fine = smc.StateSpaceModel(volatility.initial, Diffusion(), smc.LinearGaussianObservation(1, 1, columns=["ret"]))

    def rows(size, most):
        return noise(10 + int(size * most), "ret", "y", "u")

    def of_dense(routine, **options):
        return lambda size: routine(dense, dense_data[: 3 + int(size * len(dense_data))], **options)

    def of_particles(routine, **options):
        return lambda size: routine(volatility, rows(size, 200), n_particles=100 + int(size * 200_000), **options)

    def seasonal(noise):
        return smc.models.structural([smc.models.LocalLevel(1.0), smc.models.Seasonal(48, 24, 0.1)], noise)

    def gradient(size):
        data = noise(200 + int(size * 30_000), "y").mask(lambda frame: frame > 1.5)
        smc.Likelihood(seasonal, {"noise": 1.0}, data).value_and_gradient([1.0])

    def many_states(size):
        start = {"h": smc.Categorical(np.full(N_STATES, 1 / N_STATES))}
        smc.hmm_smoother(smc.StateSpaceModel(start, Jump(), fine.observation), rows(size, 50_000))

    for method in "bootstrap", "guided", "auxiliary":
        yield f"particle_filter, {method}", of_particles(smc.particle_filter, method=method)
    yield "particle_smoother", of_particles(smc.particle_smoother)
    yield "The twisted filter", lambda size: smc.log_likelihood(volatility, rows(size, 500_000), method="twisted")
    for name in "kalman_filter", "kalman_smoother", "laplace_smoother", "check":
        yield name, of_dense(getattr(smc, name))
    yield "ensemble_kalman_filter", of_dense(smc.ensemble_kalman_filter, n_members=2000)
    for name in "extended_kalman_filter", "unscented_kalman_filter":
        yield (
            name,
            lambda size, name=name: getattr(smc, name)(
                smc_models.ring(), noise(3 + int(size * 500_000), *smc_models.Counts.columns).abs().round()
            ),
        )
    yield "hmm_smoother, 200 states", many_states
    yield "A Kalman gradient", gradient
    for name in "hmm_smoother", "imm_filter":
        yield name, lambda size, name=name: getattr(smc, name)(regimes(**VALUES), rows(size, 3_000_000))
    yield (
        "A million sub-steps to a row, Kalman",
        lambda size: smc.kalman_filter(fine, rows(size, 50)[: 2 + int(size * 50)]),
    )
    yield (
        "The same, particles",
        lambda size: smc.particle_filter(fine, rows(size, 50)[:2], n_particles=10 + int(size * 1000)),
    )
    yield "simulate", lambda size: volatility.simulate(3000 + int(size * 3_000_000))
    yield (
        "track_targets",
        lambda size: smc.track_targets(scene_of(20 + int(size * 10_000)), draw(0, 20 + int(size * 10_000), 20)[1]),
    )


def main():
    warnings.simplefilter("ignore")
    found = {}
    for name, call in routines():
        call(0)
        found[name] = longest_deafness(lambda call=call: call(1))
    table(["Routine", "Longest wait (s)"], ([name, f"{seconds:.2f}"] for name, seconds in found.items()))
    sys.exit("\n".join(f"Ctrl-C is slow: {name}" for name, seconds in found.items() if seconds > LIMIT) or None)


if __name__ == "__main__":
    main()
