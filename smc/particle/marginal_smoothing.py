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

from smc.angles import wrap
from smc.engine.history import History
from smc.particle.marginal_links import LinkedMarginal, rounding
from smc.ssm.schedule import Schedule

_PAIRS_AT_ONCE = 200_000
_SLACK = 100.0  # A state that a link fixes exactly may be off by this many times its rounding.


class _Fit(NamedTuple):
    """How some links fit some paths. The standard normal `variables` would give the paths' states."""

    variables: list[np.ndarray]
    log_density: np.ndarray
    rank: np.ndarray
    is_possible: np.ndarray


def draw_marginal_paths(
    marginal: LinkedMarginal,
    schedule: Schedule,
    history: History,
    last: np.ndarray,
    last_states: np.ndarray,
    n_steps: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw paths of shape (rows, states, paths) backwards, from the indices and the states of their final particles.

    Each component is chosen by `n_steps` Metropolis steps, or exactly if that is None. The history's weights become
    those that the paths give its particles.
    """
    n_rows, _, n_particles = history.particles.shape
    has_moved = np.zeros(n_rows, bool)
    for part in schedule.parts:
        has_moved[part.steps.rows] |= part.moves
    paths = np.empty((n_rows, *last_states.shape))
    paths[-1], places = last_states, last
    for t in reversed(range(n_rows)):
        history.weights[t] = np.bincount(places, minlength=n_particles) / len(places)
        if t == 0:
            break
        parents = history.parents[t]
        if has_moved[t]:
            is_resampled = not np.array_equal(parents, np.arange(n_particles))
            weights = np.ones(n_particles) if is_resampled else history.weights[t - 1]
            mixture = _Mixture(marginal, history.particles[t], weights)
            own, places = places, mixture.choose(places, paths[t], n_steps, rng)
            paths[t - 1] = history.particles[t - 1][: paths.shape[1], parents[places]]
            paths[t - 1, marginal.linear] = mixture.draw_earlier(places, places != own, paths[t], rng)
        else:
            paths[t - 1] = paths[t]
        places = parents[places]
    return paths


class _Mixture:
    """The links of one row's particles, with their weights before the row's readings."""

    def __init__(self, marginal: LinkedMarginal, particles: np.ndarray, weights: np.ndarray) -> None:
        n_states, size = len(marginal.layout.labels), marginal.link_size
        self._floats = marginal.sampled + marginal.linear
        self._is_angle = marginal.layout.wrapped()
        self._whole = particles[[k for k in range(n_states) if k not in self._floats]]
        self._means = particles[n_states : n_states + size]
        self._rows = np.split(particles[n_states + size :], np.cumsum(np.arange(1, size)))
        self._weights = weights

    def choose(self, own: np.ndarray, states: np.ndarray, n_steps: int | None, rng: np.random.Generator) -> np.ndarray:
        """Return a component for each path, given its `states` and the particle through which it has come."""
        if n_steps == 0:
            return own
        current = self._fit(own, states, wraps=False)
        if n_steps is None:
            size = max(_PAIRS_AT_ONCE // len(self._weights), 1)
            spans = (slice(first, first + size) for first in range(0, len(own), size))
            chosen = np.concatenate([self._exactly(own[k], states[:, k], current.rank[k], rng) for k in spans])
        else:
            chosen = self._by_metropolis(own, states, current, n_steps, rng)
        # Other components are tried on an angle's nearest turn, so a path that came from a further one must stay.
        for place, column in enumerate(self._floats):
            if self._is_angle[column]:
                chosen = np.where(np.abs(states[column] - self._means[place, own]) > math.pi, own, chosen)
        return chosen

    def draw_earlier(
        self, chosen: np.ndarray, has_jumped: np.ndarray, states: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the linear states of the row before, given each path's component and its later `states`."""
        n_later = len(self._floats)
        variables = self._fit(chosen, states, wraps=has_jumped).variables
        variables += list(rng.standard_normal((len(self._rows) - n_later, len(chosen))))
        shifts = [
            np.einsum("jp,jp->p", row.take(chosen, axis=1), variables[: len(row)]) for row in self._rows[n_later:]
        ]
        return self._means[n_later:, chosen] + shifts

    def _by_metropolis(
        self, own: np.ndarray, states: np.ndarray, current: _Fit, n_steps: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Take Metropolis steps from the paths' own particles, as in Dau and Chopin (2023)."""
        chosen, log_density = own, current.log_density
        for proposed in self._proposals(own, n_steps, rng):
            fit = self._fit(proposed, states, wraps=True)
            is_likelier = fit.log_density + rng.standard_exponential(len(own)) > log_density
            is_accepted = fit.is_possible & (fit.rank == current.rank) & is_likelier
            chosen = np.where(is_accepted, proposed, chosen)
            log_density = np.where(is_accepted, fit.log_density, log_density)
        return chosen

    def _proposals(self, own: np.ndarray, n_steps: int, rng: np.random.Generator) -> np.ndarray:
        """Draw particles by their weights, from among those that have each path's whole numbers."""
        order = np.lexsort([np.zeros(len(self._weights)), *self._whole])
        starts = np.flatnonzero(np.append(True, np.diff(self._whole[:, order]).any(axis=0)))
        group = starts.searchsorted(np.argsort(order)[own], side="right") - 1
        first, stop = starts[group], np.append(starts, len(order))[group + 1]
        below = np.append(0.0, np.cumsum(self._weights[order]))
        points = below[first] + rng.random((n_steps, len(own))) * (below[stop] - below[first])
        return order[np.clip(below.searchsorted(points, side="right") - 1, first, stop - 1)]

    def _exactly(self, own: np.ndarray, states: np.ndarray, rank: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Weigh every component, and draw one by the Gumbel-max trick."""
        everyone = np.arange(len(self._weights))[:, None]
        fit = self._fit(everyone, states, wraps=True)
        is_alike = (self._whole[:, :, None] == self._whole[:, None, own]).all(axis=0)
        is_candidate = (is_alike & fit.is_possible & (fit.rank == rank)) | (everyone == own)
        with np.errstate(divide="ignore"):
            scores = np.log(self._weights)[:, None] + fit.log_density + rng.gumbel(size=is_candidate.shape)
        return np.argmax(np.where(is_candidate, scores, -np.inf), axis=0)

    def _fit(self, components: np.ndarray, states: np.ndarray, wraps: bool | np.ndarray) -> _Fit:
        """Solve for the variables by forward substitution. An angle is taken on its nearest turn where it `wraps`.

        A link may fix some states exactly, given the others. The density is then that of the rest, and can be compared
        only with another of the same `rank`.
        """
        fit = _Fit([], np.zeros(()), np.zeros((), int), np.ones((), bool))
        for place, column in enumerate(self._floats):
            mean, row = self._means[place].take(components), self._rows[place].take(components, axis=1)
            error = states[column] - mean
            if self._is_angle[column]:
                error = np.where(wraps, wrap(error), error)
            for entry, variable in zip(row, fit.variables, strict=False):
                error = error - entry * variable
            is_free = row[-1] > 0
            is_possible = fit.is_possible
            if not is_free.all():
                tolerance = _SLACK * rounding(mean, np.linalg.norm(row, axis=0))
                is_possible = is_possible & (is_free | (np.abs(error) <= tolerance))
            pivot = np.where(is_free, row[-1], 1.0)
            variable = error / pivot * is_free
            log_density = fit.log_density - 0.5 * variable * variable - np.log(pivot)
            fit = _Fit([*fit.variables, variable], log_density, fit.rank + is_free, is_possible)
        return fit
