"""A defensive particle filter, which spends part of its particles on paths that seem very unlikely so far.

An ordinary filter never draws a move of probability far under 1 / N, and drops every path whose weight falls that low.
If later readings favour such a path, it misses a peak, and nothing in its own run shows that.

This filter takes some of its draws from wider distributions, as a defensive mixture (Hesterberg, 1995). It also shares
half of its particles equally among bands of distance from the mean, as a weighted ensemble (Huber and Kim, 1996). The
weights correct for both, so its likelihood is unbiased.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from scipy import special

from smc.distributions.generator import PRIMITIVE_DRAWS, TracingGenerator
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.jobs import LOG_TOTAL, TOP
from smc.engine.loop import Run
from smc.kernels.compiler import entry, floats, integers
from smc.ssm.operations import DENSITY
from smc.typing import Array

_WIDE_SHARE = 0.3  # About this share of the particles makes a wide move in each row.
_NORMAL_WIDTH, _LOGIT_WIDTH, _GAMMA_WIDTH = 3.0, 6.0, 8.0
_LARGEST_LOGIT, _LEAST_GAMMA = 30.0, 1e-100
_BANDS = 12  # Near the mean, a band is 3 / _BANDS standard deviations wide. Far out, it is 1 / _BANDS of its distance.
_FURTHEST = 1e4
_N_BANDS = 1 + int(_BANDS * math.asinh(_FURTHEST / 3))
_LEAST_MASS = 1e-30  # A band of less weight gets no particles of its own.
_PLAIN_OPTIONS = {"size", "low", "high", "loc", "scale", "df", "shape"}
_WIDENED = {"random", "uniform", "standard_normal", "normal", "standard_t", "laplace", "standard_gamma", "gamma"}


def defensive(feynman_kac: FeynmanKac) -> FeynmanKac:
    """Return the same Feynman-Kac model, with its draws made from defensive mixtures. It must replay no draws."""
    schedule, start = feynman_kac.schedule, feynman_kac.start
    share = _WIDE_SHARE * len(schedule.timeline) / max(sum(len(part.steps) for part in schedule.parts), 1)

    def widened(operation: Callable[..., Any], *arguments: Any) -> Any:
        *components, x, inputs, rng = arguments
        return _DefensiveDraws(rng, len(x), share).apply(functools.partial(operation, *components, x, inputs))

    def widened_start(n: int, rng: np.random.Generator) -> Any:
        assert start is not None
        return _DefensiveDraws(rng, n, _WIDE_SHARE).apply(functools.partial(start, n))

    parts = [dataclasses.replace(part, operation=functools.partial(widened, part.operation)) for part in schedule.parts]
    revised = schedule.revise(parts, n_stages=schedule.n_stages)
    return dataclasses.replace(feynman_kac, schedule=revised, start=start and widened_start)


def advance_defensively(run: Run, rng: np.random.Generator) -> None:
    """Take a run that never resamples by itself through its rows, and resample it by bands between them."""
    cloud, results = run.cloud, run.results
    is_angle = run.backend.feynman_kac.summarised_layout.angular().astype(np.int64)
    run.advance(1)
    for row, point in enumerate(rng.random(len(results) - 1)):
        moments = results.means[row].copy(), results.stds[row].copy()
        _resample_by_bands(cloud.latest, cloud.log_weights, *moments, is_angle, point)
        cloud.carry[TOP] = cloud.carry[LOG_TOTAL] = 0.0
        run.advance(1)


@entry(floats(2), floats(), floats(), floats(), integers(), types.float64, allocates=True)
def _resample_by_bands(
    particles: np.ndarray,
    log_weights: np.ndarray,
    means: np.ndarray,
    stds: np.ndarray,
    is_angle: np.ndarray,
    point: float,
) -> None:
    """Resample systematically, in place. The new weights sum to one on average.

    A particle's band is set by the state in which it lies furthest out, by its side, and by its distance.
    """
    n_columns, n = particles.shape
    top = log_weights.max()
    weights, bands = np.empty(n), np.empty(n, np.int64)
    masses = np.zeros(2 * _N_BANDS * len(means))
    for i in range(n):
        furthest, state = 0.0, 0
        for k in range(len(means)):
            offset = particles[k, i] - means[k]
            offset -= math.tau * np.rint(offset / math.tau) if is_angle[k] else 0.0
            z = offset / max(stds[k], 1e-300)
            if abs(z) > abs(furthest):
                furthest, state = z, k
        distance = min(abs(furthest), _FURTHEST) / 3
        band = int(_BANDS * math.log(distance + math.sqrt(1 + distance * distance)))
        bands[i] = (2 * state + (furthest > 0)) * _N_BANDS + band
        weights[i] = math.exp(log_weights[i] - top)
        masses[bands[i]] += weights[i]

    total, n_kept = masses.sum(), 0
    for mass in masses:
        n_kept += mass > _LEAST_MASS * total
    copies, new_log_weights = np.empty(len(masses)), np.empty(len(masses))  # for each unit of weight in a band
    for band, mass in enumerate(masses):
        copies[band] = n / 2 * (1 / total + (1 / (n_kept * mass) if mass > _LEAST_MASS * total else 0.0))
        new_log_weights[band] = -math.log(copies[band] * total) if mass > 0 else -math.inf

    before = particles.copy()
    parent, reach = 0, weights[0] * copies[bands[0]]
    for i in range(n):
        while reach <= i + point and parent < n - 1:
            parent += 1
            reach += weights[parent] * copies[bands[parent]]
        log_weights[i] = new_log_weights[bands[parent]] if weights[parent] > 0 else -math.inf
        for k in range(n_columns):
            particles[k, i] = before[k, parent]


class _DefensiveDraws:
    """The draws of one call. In a `share` of the particles, each draw is wide with probability one half."""

    def __init__(self, rng: Any, n_particles: int, share: float) -> None:
        self._rng = rng
        self._n_particles = n_particles
        self._share = share
        self._is_bold: Array = None
        self._log_ratio: Array = 0.0  # of the draws' density in those particles to their ordinary density

    def apply(self, operation: Callable[[Any], dict[Any, Array]]) -> dict[Any, Array]:
        """Call a function of a generator, and add the importance weight to its result."""
        is_traced = isinstance(self._rng, TracingGenerator)
        result = operation(TracingGenerator(self._source) if is_traced else _RealGenerator(self._rng, self._source))
        if self._is_bold is None:
            return result
        log_mixture = _log_add(math.log1p(-self._share), math.log(self._share) + self._log_ratio)
        return {**result, DENSITY: result.get(DENSITY, 0.0) - log_mixture}

    def _source(self, family: str, shape: tuple[int, ...], dtype: np.dtype, *parameters: Array) -> Array:
        def draw(*parameters: Array) -> Array:
            if isinstance(self._rng, TracingGenerator):
                return self._rng._source(family, shape, dtype, *parameters)
            return PRIMITIVE_DRAWS[family](self._rng, shape, *parameters)

        if family not in _WIDENINGS or shape[:1] != (self._n_particles,) or not math.prod(shape):
            return draw(*parameters)
        if self._is_bold is None:
            self._is_bold = self._rng.random(self._n_particles) < self._share
        is_wide = self._is_bold.reshape(-1, *[1] * len(shape[1:])) & (self._rng.random(shape) < 0.5)
        values, log_ratios = _WIDENINGS[family](draw, is_wide, *parameters)
        log_mixtures = _log_add(0.0, log_ratios) - math.log(2)
        self._log_ratio = self._log_ratio + np.sum(log_mixtures.reshape(self._n_particles, -1), axis=1)
        return values


class _RealGenerator(np.random.Generator):
    """A real generator, as SciPy demands, whose commonest draws come from another source."""

    def __init__(self, rng: np.random.Generator, source: Callable[..., Array]) -> None:
        super().__init__(rng.bit_generator)
        self._rng = rng
        self._through_source = TracingGenerator(source)

    def __getattribute__(self, name: str) -> Any:
        if name not in _WIDENED:
            return super().__getattribute__(name) if name.startswith("_") else getattr(self._rng, name)

        def draw(*args: Any, **options: Any) -> Any:
            return getattr(self._through_source if set(options) <= _PLAIN_OPTIONS else self._rng, name)(
                *args, **options
            )

        return draw


def _log_add(a: float, b: Array) -> Array:
    return np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b)))


# Each of these returns draws, and the log of their wide density over their ordinary one.


def _normal(draw: Callable[..., Array], is_wide: Array) -> tuple[Array, Array]:
    values = draw() * np.where(is_wide, _NORMAL_WIDTH, 1.0)
    return values, values * values * (1 - _NORMAL_WIDTH**-2) / 2 - math.log(_NORMAL_WIDTH)


def _uniform(draw: Callable[..., Array], is_wide: Array) -> tuple[Array, Array]:
    """Stretch the logit, so that the draws come very near to zero and to one."""

    def log_logistic_density(logit: Array) -> Array:
        return -np.abs(logit) - 2 * np.log1p(np.exp(-np.abs(logit)))

    plain = draw()
    logit = np.log(plain / (1 - plain)) * np.where(is_wide, _LOGIT_WIDTH, 1.0)
    log_ratio = log_logistic_density(logit / _LOGIT_WIDTH) - math.log(_LOGIT_WIDTH) - log_logistic_density(logit)
    return 1 / (1 + np.exp(-np.clip(logit, -_LARGEST_LOGIT, _LARGEST_LOGIT))), log_ratio


def _gamma(draw: Callable[..., Array], is_wide: Array, shape: Array) -> tuple[Array, Array]:
    """Keep the mean, and multiply the variance. A shape of zero gives only zeros, so it is left as it is."""
    width = np.where(is_wide, _GAMMA_WIDTH, 1.0)
    values = draw(shape / width) * width
    positive, wide = np.maximum(shape, _LEAST_GAMMA), np.maximum(shape, _LEAST_GAMMA) / _GAMMA_WIDTH
    log_constant = special.gammaln(positive) - special.gammaln(wide) - wide * math.log(_GAMMA_WIDTH)
    log_ratio = (wide - positive) * np.log(np.maximum(values, 1e-300)) + values * (1 - 1 / _GAMMA_WIDTH)
    return np.where(shape > 0, np.maximum(values, _LEAST_GAMMA), 0.0), np.where(
        shape > 0, log_constant + log_ratio, 0.0
    )


_WIDENINGS: dict[str, Callable[..., tuple[Array, Array]]] = {"normal": _normal, "uniform": _uniform, "gamma": _gamma}
