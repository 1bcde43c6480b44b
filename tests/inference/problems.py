"""Models with unknown parameters, and their exact posteriors by quadrature over a Kalman filter of the tests' own."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import smc

NILE = smc.datasets.load("nile")
PRIOR = {"drift": smc.HalfNormal(100), "noise": smc.HalfNormal(300)}
unconverged = "ignore::smc.ConvergenceWarning"


@dataclass
class Drift(smc.Transition):
    sigma: float

    def distribution(self, x, step):
        return {"level": smc.Normal(x.level, self.sigma)}


@dataclass
class Gauge(smc.Observation):
    sigma: float
    columns = ["volume"]

    def distribution(self, x, step):
        return {"volume": smc.Normal(x.level, self.sigma)}


def level(drift, noise, t0=None):
    """The start's spread hangs on a parameter, so a sampler that forgot the start's density would be wrong."""
    return smc.StateSpaceModel({"level": smc.Normal(1100, 2 * drift)}, Drift(drift), Gauge(noise), t0=t0)


class Exact(NamedTuple):
    moments: np.ndarray  # of drift, noise and their squares
    log_evidence: float
    last_level: tuple[float, float]


@functools.cache
def exact(n_rows=100, moves_first=False, least_noise=0):
    axes = [(np.arange(400) + 0.5) * top / 400 for top in ((200, 300) if n_rows > 30 else (600, 1500))]
    drift, noise = np.meshgrid(*axes)
    density = stats.halfnorm(0, 100).logpdf(drift) + stats.truncnorm(least_noise / 300, np.inf, 0, 300).logpdf(noise)
    mean, variance = 1100.0, 4 * drift**2
    for row, y in enumerate(NILE.volume[:n_rows]):
        variance = variance + drift**2 * (row > 0 or moves_first)
        density += stats.norm.logpdf(y, mean, np.sqrt(variance + noise**2))
        gain = variance / (variance + noise**2)
        mean, variance = mean + gain * (y - mean), (1 - gain) * variance
    weights = special.softmax(density)
    moments = np.sum(weights * np.array([drift, noise, drift**2, noise**2]), axis=(1, 2))
    centre = np.sum(weights * mean)
    log_evidence = special.logsumexp(density) + np.log(4 * axes[0][0] * axes[1][0])
    return Exact(moments, log_evidence, (centre, np.sqrt(np.sum(weights * (variance + (mean - centre) ** 2)))))


def errors(posterior, truth):
    """Of the first two moments, in Monte Carlo standard errors."""
    found = posterior.expectation(lambda draws: np.column_stack([draws, draws**2]))
    return np.abs(found.value - truth.moments) / found.se
