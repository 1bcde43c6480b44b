"""Times one live update of 1,000 range-bearing particles beside Stone Soup. It fails if the target is missed."""

import datetime
import sys

import numpy as np
import problems as p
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
from timing import table, timed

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


def measure(tracker):
    tracker.begin()
    seconds, means = timed(lambda _: tracker.take(range(2, 300)), 5, prepare=tracker.begin)
    return seconds / 298, means[0]


def main():
    (ours, mean), (theirs, other) = measure(Ours()), measure(tracker := Theirs())
    table(
        ["Work", "smc (µs)", "Stone Soup (µs)", "Ratio", "Target"],
        [["Live update", f"{ours * 1e6:,.0f}", f"{theirs * 1e6:,.0f}", f"{theirs / ours:.1f}", str(TARGET)]],
    )
    agree = np.all(np.abs(mean - other) < np.sqrt(np.diag(tracker.state.covar).astype(float)))
    sys.exit(None if agree and theirs / ours >= TARGET else "Too slow, or off.")


if __name__ == "__main__":
    main()
