"""The Gaussian of a new target, given the detection that it is first seen by.

The target's start is replaced by the Gaussian with its moments, and that is updated. The detection's density is then
corrected by the mean, over that posterior, of the start's own density over the Gaussian's. So a uniform start gives
births that are uniform, and none beyond its ends.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from smc.angles import wrap
from smc.distributions import Uniform
from smc.gaussian.many import ManyFilters
from smc.kernels.compiler import entry, floats
from smc.multitarget.densities import Births, Densities
from smc.multitarget.scans import Scan
from smc.multitarget.scene import Scene
from smc.ssm.gaussians import is_gaussian, matched

_N_POINTS = 16
_UNSEEN = 1e-3  # A detection that takes less than this share from a state's variance does not correct its density.


class GaussianBirths:
    """`start` has one track, with the moments of a new target. The nearest draw in the `pool` begins each search."""

    def __init__(self, scene: Scene, start: Densities, pool: np.ndarray) -> None:
        model, rng = scene.model, np.random.default_rng(0)
        self.start = start
        self._pool = pool
        self._coverages = scene.coverages
        self._is_angle = model.layout.angular()
        others = [
            ([k for name in factor.names for k in model.layout.columns[name]], factor.distribution, factor.shape)
            for factor in model.initial_distribution(1).factors
            if factor.distribution is not None
            and not (is_gaussian(factor.distribution) or factor.distribution.discrete)
        ]
        self._ends = np.zeros((len(self._is_angle), 2))  # of each state that is uniform
        self._others = []
        for columns, own, shape in others:
            if type(own) is Uniform and not self._is_angle[columns].any():
                self._ends[columns, 0], self._ends[columns, 1] = own.low, own.high
            else:
                self._others.append((columns, own, shape))
        self._stand_ins = [matched(distribution) for _, distribution, _ in self._others]
        levels = (np.arange(_N_POINTS) + 0.5) / _N_POINTS
        self._normals = special.ndtri(np.column_stack([rng.permutation(levels) for _ in model.layout.labels]))

    def __call__(self, worker: ManyFilters, scan: Scan, calls: np.ndarray) -> Births:
        (weights,), (means,), (factors,) = self.start
        n, (k, d) = len(scan.readings), means.shape
        starts = None if worker.is_linear else self._nearest(worker, scan, calls[:1]).repeat(k, axis=0)
        chosen, readings = np.arange(n * k) % k, scan.readings.repeat(k, axis=0)
        means, factors, log_densities = worker.condition(means, factors, chosen, calls.repeat(k), readings, starts)
        _correct_uniform(self._ends, means, factors, log_densities)
        if self._others:
            log_densities += self._corrections(means, factors)
        if k == 1:
            born = Densities(np.ones((n, 1)), means[:, None], factors[:, None])
            return Births(log_densities, means, born.take)
        with np.errstate(divide="ignore", invalid="ignore"):
            joint = log_densities.reshape(n, k) + np.log(weights)
            totals = special.logsumexp(joint, axis=1, keepdims=True)
            shares = np.where(totals > -np.inf, np.exp(joint - totals), weights)
        born = Densities(shares, means.reshape(n, k, d), factors.reshape(n, k, d, d))
        return Births(totals[:, 0], born.means[np.arange(n), shares.argmax(axis=1)], born.take)

    def _nearest(self, worker: ManyFilters, scan: Scan, calls: np.ndarray) -> np.ndarray:
        """Return, for each detection, the draw whose reading is nearest to it."""
        coverage, offsets = self._coverages[scan.sensor], scan.readings[:, None] - worker.readings_of(self._pool, calls)
        offsets = np.where(coverage.is_angle, wrap(offsets), offsets) / coverage.half_widths
        return self._pool[np.einsum("jpk,jpk->jp", offsets, offsets).argmin(axis=1)]

    def _corrections(self, means: np.ndarray, factors: np.ndarray) -> np.ndarray:
        points = means[:, None] + self._normals @ factors
        log_ratios = np.zeros(points.shape[:2])
        with np.errstate(all="ignore"):
            for (columns, own, shape), stand_in in zip(self._others, self._stand_ins, strict=True):
                values = points[..., columns if shape else columns[0]]
                for terms in own._logpdf(values), -stand_in._logpdf(values):
                    log_ratios += terms.sum(axis=2) if terms.ndim > 2 else terms
            top = np.maximum(log_ratios.max(axis=1), -1e300)
            return top + np.log(np.exp(log_ratios - top[:, None]).sum(axis=1) / _N_POINTS)


@entry(floats(2), floats(2), floats(3), floats())
def _correct_uniform(ends: np.ndarray, means: np.ndarray, factors: np.ndarray, log_densities: np.ndarray) -> None:
    """Add the correction for each state that is uniform between some `ends`, which has a closed form.

    The posterior N(m, v) over the stand-in N(c, s) is a Gaussian likelihood, with variance v / (1 - v/s). Its integral
    between the ends is a difference of two normal probabilities.
    """
    for k in range(len(ends)):
        width, centre = ends[k, 1] - ends[k, 0], (ends[k, 0] + ends[k, 1]) / 2
        prior = width**2 / 12
        for i in range(len(means) if width > 0 else 0):
            variance = 0.0
            for j in range(factors.shape[1]):
                variance += factors[i, j, k] ** 2
            gain = 1 - variance / prior
            if gain > _UNSEEN:
                distance, scale = abs(means[i, k] - centre) / gain, math.sqrt(2 * variance / gain)
                inside = (math.erfc((distance - width / 2) / scale) - math.erfc((distance + width / 2) / scale)) / 2
                log_densities[i] += math.log(inside * math.sqrt(math.pi / 6 / gain)) + gain * distance**2 / prior / 2
