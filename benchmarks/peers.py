"""Times the smoother beside `particles`, and the unscented filter beside FilterPy. It fails if a target is missed."""

import sys
import warnings

import numpy as np
import pandas as pd
import problems as p
import smc_models
from filterpy.kalman import JulierSigmaPoints, UnscentedKalmanFilter
from timing import Peer, in_turn, once, race, table

import smc
from smc.engine.history import History
from smc.particle.backward_sampling import draw_paths, transition_density_caller
from smc.particle.options import Options
from smc.particle.running import Filter
from smc.ssm.model import specify
from smc.ssm.schedule import Schedule


def backward_pass(model, frame, n):
    """The part of `particle_smoother` that `backward_sampling_mcmc` does: from a history to the paths' states."""
    options = Options(n, "bootstrap", "systematic", 0.5, "compiled", 1)
    forward, history = (
        Filter(Schedule.on_data(specify(model), frame, "filter"), options),
        History.empty(len(frame), 1, n),
    )
    run = forward.start(0, options.settings(None), history)
    run.advance()
    cloud = run.cloud
    weights = history.weights.copy()

    def draw(seed):
        draw_paths(transition_density_caller(forward.prepared), history, cloud.rng.choice(n, n, p=weights[-1]), seed, 1)

    def afresh(seed):
        np.copyto(history.weights, weights)  # each draw overwrites them
        return once(draw, seed)

    afresh.is_timed = True
    return afresh


def smoothing(n):
    model, frame = smc_models.volatility(), pd.DataFrame({"ret": p.volatility()})
    options = {"n_particles": n, "n_paths": n, "n_steps": 1, "quantiles": (), "n_threads": 1}
    with Peer("particles", "particles_smoother.py", n) as peer:
        whole = [lambda seed: smc.particle_smoother(model, frame, rng=seed, **options).mean.h, peer.whole]
        seconds, (*_, ours, theirs) = race([backward_pass(model, frame, n), peer.backward, *whole], 9)
    agree = np.sqrt(np.mean(((theirs[-1] - np.mean(ours, axis=0)) / np.std(ours, axis=0, ddof=1)) ** 2)) < 2
    yield f"Backward sampling, {n:,} particles and paths", "particles", *seconds[:2], 10, agree
    yield "The same, with its filter and summaries", "particles", *seconds[2:], None, agree


def unscented(n_rows):
    readings = p.range_bearing(n_rows)
    frame = pd.DataFrame(readings, columns=["range", "bearing"])

    def filterpy(_):
        def observe(x):
            return np.array([np.hypot(x[0], x[2]), np.arctan2(x[2], x[0])])

        ukf = UnscentedKalmanFilter(4, 2, 1.0, observe, lambda x, dt: p.F @ x, JulierSigmaPoints(4))
        ukf.x, ukf.P, ukf.Q, ukf.R = p.START.copy(), p.START_COV, p.Q, np.diag([p.RANGE_SD, p.BEARING_SD]) ** 2
        return ukf.batch_filter(readings)[0]

    calls = [lambda _: smc.unscented_kalman_filter(smc_models.range_bearing(), frame), filterpy]
    (ours, theirs), (result, means) = in_turn(calls, 5)
    agree = (
        np.abs((result.mean - means) / result.std).iloc[50:].max().max() < 0.1
    )  # FilterPy moves before its first row
    yield f"Unscented filter, range-bearing, {n_rows:,} rows", "FilterPy", ours, theirs, 20, agree


def main():
    warnings.simplefilter("ignore", smc.DegeneracyWarning)
    results = [*smoothing(1000), *smoothing(10_000), *unscented(2000)]
    rows = [
        [work, peer, f"{ours * 1e3:,.1f}", f"{theirs * 1e3:,.0f}", f"{theirs / ours:.1f}", str(target or "")]
        for work, peer, ours, theirs, target, _ in results
    ]
    table(["Work", "Peer", "smc (ms)", "Peer (ms)", "Ratio", "Target"], rows, n_left=2)
    failures = [work for work, _, ours, theirs, target, agree in results if theirs / ours < (target or 0) or not agree]
    sys.exit("\n".join(f"Too slow, or off: {work}" for work in failures) or None)


if __name__ == "__main__":
    main()
