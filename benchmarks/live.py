"""Times a live update of a range-bearing tracker: by particles beside Stone Soup, and extended beside FilterPy.

It then feeds a million rows, some of them late, and measures the memory. It fails if a target is missed.
"""

import datetime
import math
import sys
import time

import numpy as np
import problems as p
import psutil
from filterpy.kalman import ExtendedKalmanFilter
from stonesoup.models.measurement.nonlinear import CartesianToBearingRange
from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel, ConstantVelocity
from stonesoup.predictor.particle import ParticlePredictor
from stonesoup.resampler.particle import ESSResampler
from stonesoup.types.angle import Bearing
from stonesoup.types.array import StateVectors
from stonesoup.types.detection import Detection
from stonesoup.types.hypothesis import SingleHypothesis
from stonesoup.types.state import ParticleState
from stonesoup.updater.particle import ParticleUpdater
from timing import in_turn, once, table

import smc

N, TARGET, READINGS = 1000, 10, p.range_bearing(300)
START = datetime.datetime(2024, 1, 1)
# Uneven gaps, so that neither library can use the last row's matrices again.
TIMES = [START + datetime.timedelta(seconds=t) for t in np.arange(300) + np.random.default_rng(0).uniform(0, 0.01, 300)]
MODEL = smc.StateSpaceModel(
    {("x", "vx", "y", "vy"): smc.MultivariateNormal(p.START, p.START_COV)},
    smc.models.ConstantVelocity(0.5**0.5),
    smc.models.RangeBearing(p.RANGE_SD, p.BEARING_SD),
    time_unit="1s",
)


class Ours:
    def begin(self):
        self.live = smc.ParticleFilter(MODEL, n_particles=N, rng=0)
        self.take(range(2))

    def take(self, rows):
        for k in rows:
            self.live.update({"range": READINGS[k, 0], "bearing": READINGS[k, 1]}, time=TIMES[k])
        return self.live.mean.to_numpy()


class Theirs:
    def begin(self):
        motion = CombinedLinearGaussianTransitionModel([ConstantVelocity(0.5)] * 2, seed=0)
        self.radar = CartesianToBearingRange(4, (0, 2), np.diag([p.BEARING_SD, p.RANGE_SD]) ** 2)
        self.predictor, self.updater = ParticlePredictor(motion), ParticleUpdater(self.radar, ESSResampler())
        draws = np.random.default_rng(0).multivariate_normal(p.START, p.START_COV, N)
        self.state = ParticleState(StateVectors(draws.T), log_weight=np.full(N, -np.log(N)), timestamp=TIMES[0])
        self.take(range(1, 2))

    def take(self, rows):
        for k in rows:
            seen = Detection([Bearing(READINGS[k, 1]), READINGS[k, 0]], TIMES[k], measurement_model=self.radar)
            self.state = self.updater.update(SingleHypothesis(self.predictor.predict(self.state, TIMES[k]), seen))
        return np.ravel(self.state.mean).astype(float)


def updates(tracker):
    """A call that starts the tracker afresh, and times its further updates."""

    def call(seed):
        tracker.begin()
        seconds, mean = once(lambda _: tracker.take(range(2, 300)), seed)
        return seconds / 298, mean

    call.is_timed = True
    return call


def extended(seconds, readings, **options):
    """A call that filters the rows by smc, from a filter that has already traced the model."""
    rows = [({"range": r, "bearing": b}, t) for (r, b), t in zip(readings.tolist(), seconds, strict=True)]
    begun = smc.KalmanFilter(MODEL, "extended", **options).update(rows[0][0], time=rows[0][1])

    def call(_):
        live = begun.copy()
        for row, second in rows[1:]:
            live.update(row, time=second)
        return live.mean.to_numpy()

    return call


def filterpy(seconds, readings, is_even):
    """The same by FilterPy. With even gaps, its matrices are set only once."""

    def predicted(x):
        return np.array([math.hypot(x[0], x[2]), math.atan2(x[2], x[0])])

    def jacobian(x):
        square = x[0] ** 2 + x[2] ** 2
        distance = math.sqrt(square)
        return np.array([[x[0] / distance, 0, x[2] / distance, 0], [-x[2] / square, 0, x[0] / square, 0]])

    def residual(a, b):
        difference = a - b
        difference[1] = (difference[1] + math.pi) % math.tau - math.pi
        return difference

    def set_gap(ekf, dt):
        a, b, c = 0.5 * dt**3 / 3, 0.5 * dt**2 / 2, 0.5 * dt
        ekf.F[0, 1] = ekf.F[2, 3] = dt
        ekf.Q = np.array([[a, b, 0, 0], [b, c, 0, 0], [0, 0, a, b], [0, 0, b, c]])

    def call(_):
        ekf = ExtendedKalmanFilter(4, 2)
        ekf.x, ekf.P, ekf.R = np.array(p.START, float), np.array(p.START_COV), np.diag([p.RANGE_SD, p.BEARING_SD]) ** 2
        set_gap(ekf, 1.0)
        ekf.update(readings[0], jacobian, predicted, residual=residual)
        for reading, dt in zip(readings[1:], np.diff(seconds).tolist(), strict=True):
            if not is_even:
                set_gap(ekf, dt)
            ekf.predict()
            ekf.update(reading, jacobian, predicted, residual=residual)
        return ekf.x

    return call


def beside_filterpy(name, is_even, target, **options):
    readings = p.range_bearing(2000)
    seconds = (np.arange(2000) + (not is_even) * np.random.default_rng(0).uniform(0, 0.01, 2000)).tolist()
    times, means = in_turn([extended(seconds, readings, **options), filterpy(seconds, readings, is_even)], 15)
    return name, *(times / 1999), target, "gate" in options or np.allclose(*means, rtol=1e-6)


def a_million_rows():
    """Returns the growth of the process in bytes, from the 10,000th row to the last, and the seconds for a row."""
    rng, live = np.random.default_rng(0), smc.KalmanFilter(MODEL, "extended", max_delay=10)
    order = np.argsort(np.arange(10**6) + np.where(rng.random(10**6) < 0.05, rng.uniform(1, 10, 10**6), 0)).tolist()
    start = time.perf_counter()
    for place, second in enumerate(order):
        live.update({"range": 2000 + 10 * math.sin(second), "bearing": 0.5}, time=second, id=second)
        if place == 10_000:
            before = psutil.Process().memory_info().rss
    return psutil.Process().memory_info().rss - before, (time.perf_counter() - start) / 10**6


def main():
    (ours, theirs), (mean, other) = in_turn([updates(Ours()), updates(tracker := Theirs())], 5)
    agree = np.all(np.abs(mean - other) < np.sqrt(np.diag(tracker.state.covar).astype(float)))
    results = [
        ("1,000 particles, beside Stone Soup", ours, theirs, TARGET, agree),
        beside_filterpy("Extended, even gaps, beside FilterPy", True, 2),
        beside_filterpy("Extended, uneven gaps", False, 2),
        beside_filterpy("The same, with max_delay", False, 0, max_delay=10),
        beside_filterpy("The same, with a gate", False, 0, gate=0.9999),
    ]
    table(
        ["Live update", "smc (µs)", "Peer (µs)", "Ratio", "Target"],
        [
            [name, f"{a * 1e6:,.0f}", f"{b * 1e6:,.0f}", f"{b / a:.1f}", str(goal or "")]
            for name, a, b, goal, _ in results
        ],
    )
    growth, seconds = a_million_rows()
    print(f"\nA million rows, 5% late: {seconds * 1e6:.0f} µs each, and the process grew by {growth / 1e6:.2f} MB.")
    is_met = growth < 1e6 and all(agrees and b / a >= goal for _, a, b, goal, agrees in results)
    sys.exit(None if is_met else "Too slow, too large, or off.")


if __name__ == "__main__":
    main()
