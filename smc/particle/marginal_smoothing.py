"""Backward sampling for the Rao-Blackwellised filter (compare Fong, Godsill, Doucet and West, 2002).

Before a row's readings, the particles' links are a mixture of Gaussians over that row's states and the linear states of
the row before. A path that has reached the row chooses one component, by its weight times the density that it gives the
path's states. It takes the sampled states from that particle's parent, and draws the linear ones from its link.

Whole-number states must match. Any scales, labels and sub-steps within the move are those that the component drew, so
no transition density is needed.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import types

from smc.engine.history import History
from smc.kernels.compiler import entry, floats, integers, routine
from smc.kernels.elementary import wrap
from smc.particle.marginal_links import MEAN_ROUNDING, SPREAD_ROUNDING, LinkedMarginal

_SLACK = 1000.0  # A state that a link fixes exactly may be off by this many times its rounding.
_IMPOSSIBLE = -1  # in place of a rank


class _Mixture(NamedTuple):
    """The links of one row's particles, sorted so that those with the same whole numbers lie together.

    Attributes
    ----------
    links : array of shape (particles, items)
        Each has its mean, and then the lower triangle of its factor.
    is_angle : array
        For each of the floats, in the order of a link.
    below : array
        The total weight, before the row's readings, of the particles before each one and of all. Each span's weights
        sum to one.
    firsts, stops : array
        For each particle, the span of those with the same whole numbers.
    """

    links: np.ndarray
    is_angle: np.ndarray
    below: np.ndarray
    firsts: np.ndarray
    stops: np.ndarray


def draw_marginal_paths(
    marginal: LinkedMarginal,
    has_moved: np.ndarray,
    history: History,
    last: np.ndarray,
    last_states: np.ndarray,
    n_steps: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw paths of shape (rows, states, paths) backwards, from the indices and the states of their final particles.

    `has_moved` marks the rows that have a move. Each component is chosen by `n_steps` Metropolis steps, or exactly if
    that is None. The history's weights become those that the paths give its particles.
    """
    n_rows, _, n_particles = history.particles.shape
    n_states, reals = len(last_states), marginal.sampled + marginal.linear
    whole = [column for column in range(n_states) if column not in reals]
    is_angle = marginal.layout.wrapped()[reals].astype(np.int64)
    paths = np.empty((n_rows, *last_states.shape))
    paths[-1], places = last_states, last
    for t in reversed(range(n_rows)):
        history.weights[t] = np.bincount(places, minlength=n_particles) / len(places)
        if t == 0:
            break
        parents, particles = history.parents[t], history.particles[t]
        if has_moved[t]:
            is_resampled = not np.array_equal(parents, np.arange(n_particles))
            weights = np.ones(n_particles) if is_resampled else history.weights[t - 1]
            order, mixture = _sorted(particles[n_states:], particles[whole], weights, is_angle)
            chosen = np.argsort(order)[places]
            uniforms = rng.random((len(places), 1 if n_steps is None else 2 * n_steps))
            earlier = rng.standard_normal((len(places), len(marginal.linear)))
            _step_back(mixture, np.ascontiguousarray(paths[t, reals].T), n_steps is None, uniforms, chosen, earlier)
            places = order[chosen]
            paths[t - 1] = history.particles[t - 1, :n_states].take(parents[places], axis=1)
            paths[t - 1, marginal.linear] = earlier.T
        else:
            paths[t - 1] = paths[t]
        places = parents[places]
    return paths


def _sorted(
    links: np.ndarray, whole: np.ndarray, weights: np.ndarray, is_angle: np.ndarray
) -> tuple[np.ndarray, _Mixture]:
    """Return the order of some particles by their `whole` numbers, and their mixture in that order."""
    order = np.lexsort(whole) if len(whole) else np.arange(len(weights))
    is_new = np.append(True, np.diff(whole[:, order]).any(axis=0))
    edges, group = np.append(np.flatnonzero(is_new), len(order)), np.cumsum(is_new)
    totals = np.bincount(group, weights[order])  # A light group's weights would be lost beside a heavy one's.
    below = np.append(0.0, np.cumsum(weights[order] / np.where(totals > 0, totals, 1.0)[group]))
    return order, _Mixture(links.T.take(order, axis=0), is_angle, below, edges[group - 1], edges[group])


@routine
def _fit(mixture: _Mixture, component: int, later: np.ndarray, wraps: bool, variables: np.ndarray) -> tuple[float, int]:
    """Find the standard normal variables by which a link gives some `later` floats. Return their density and rank.

    A link may fix some floats exactly, given the others. The log-density is then that of the rest, and can be compared
    only with another of the same rank. An angle is taken on its nearest turn if this `wraps`.
    """
    link, rank, log_density = mixture.links[component], 0, 0.0
    first = len(variables)  # of a row of the factor
    for i in range(len(later)):
        error, variance = later[i] - link[i], 0.0
        if wraps and mixture.is_angle[i]:
            error = wrap(error)
        for j in range(i):
            error -= link[first + j] * variables[j]
            variance += link[first + j] ** 2
        pivot = link[first + i]
        variables[i] = error / pivot if pivot > 0.0 else 0.0
        if pivot > 0.0:
            rank += 1
            log_density -= 0.5 * variables[i] ** 2 + math.log(pivot)
        elif wraps and abs(error) > _SLACK * (MEAN_ROUNDING * abs(link[i]) + SPREAD_ROUNDING * math.sqrt(variance)):
            return -math.inf, _IMPOSSIBLE
        first += i + 1
    return log_density, rank


@routine
def _by_metropolis(mixture: _Mixture, own: int, later: np.ndarray, uniforms: np.ndarray, variables: np.ndarray) -> int:
    """Take Metropolis steps from a path's own particle, with proposals by the weights (Dau and Chopin, 2023)."""
    first, stop, below = mixture.firsts[own], mixture.stops[own], mixture.below
    chosen = own
    log_density, rank = _fit(mixture, own, later, False, variables)
    for step in range(0, len(uniforms), 2):
        point = below[first] + uniforms[step] * (below[stop] - below[first])
        proposed, size = first, stop - first
        while size > 1:
            proposed += size // 2 * (below[proposed + size // 2] <= point)
            size -= size // 2
        other_log_density, other_rank = _fit(mixture, proposed, later, True, variables)
        if other_rank == rank and math.log(uniforms[step + 1]) < other_log_density - log_density:
            chosen, log_density = proposed, other_log_density
    return chosen


@routine
def _exactly(
    mixture: _Mixture, own: int, later: np.ndarray, uniform: float, variables: np.ndarray, sums: np.ndarray
) -> int:
    """Weigh every component that has a path's whole numbers, and draw one."""
    first, stop, below = mixture.firsts[own], mixture.stops[own], mixture.below
    _, rank = _fit(mixture, own, later, False, variables)
    top, total = -math.inf, 0.0
    for k in range(first, stop):
        log_density, other_rank = _fit(mixture, k, later, k != own, variables)
        sums[k] = log_density + np.log(below[k + 1] - below[k]) if other_rank == rank else -math.inf
        top = max(top, sums[k])
    for k in range(first, stop):
        total += math.exp(sums[k] - top)
        sums[k] = total
    for k in range(first, stop):
        if sums[k] > uniform * total:
            return k
    return own


@entry(
    types.NamedTuple([floats(2), integers(), floats(), integers(), integers()], _Mixture),
    *(floats(2), types.boolean, floats(2), integers(), floats(2)),
    allocates=True,
)
def _step_back(
    mixture: _Mixture, later: np.ndarray, is_exact: bool, uniforms: np.ndarray, chosen: np.ndarray, earlier: np.ndarray
) -> None:
    """Choose each path's component, in place of its own particle. Turn its normal draws into the `earlier` states."""
    n_later = later.shape[1]
    variables, sums = np.empty(n_later + earlier.shape[1]), np.empty(len(mixture.links))
    for path in range(len(chosen)):
        own = chosen[path]
        # Other components are tried on an angle's nearest turn, so a path that came from a further one must stay.
        may_jump = True
        for i in range(n_later):
            may_jump &= not (mixture.is_angle[i] and abs(later[path, i] - mixture.links[own, i]) > math.pi)
        if may_jump and is_exact:
            chosen[path] = _exactly(mixture, own, later[path], uniforms[path, 0], variables, sums)
        elif may_jump:
            chosen[path] = _by_metropolis(mixture, own, later[path], uniforms[path], variables)
        link = mixture.links[chosen[path]]
        _fit(mixture, chosen[path], later[path], chosen[path] != own, variables)
        for i in range(n_later, len(variables)):
            variables[i] = earlier[path, i - n_later]
            value = link[i]
            for j in range(i + 1):
                value += link[len(variables) + i * (i + 1) // 2 + j] * variables[j]
            earlier[path, i - n_later] = value
