"""The particles of a new target, given the detection that it is first seen by.

A detection is far narrower than the start, so few draws from that would fit it. Its likelihood is therefore tempered
in, with Metropolis moves between the steps, for all the detections at once (Del Moral, Doucet and Jasra, 2006).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.ssm.specification import Specification

# Such a function takes particles of shape (detections, n, states), and the place of each row's detection.
Weigh = Callable[..., np.ndarray]
_N_DRAWS = 256
_MOST_STEPS = 100
_N_MOVES = 3
_STEP = 1.2  # times the difference of two draws, over the root of the dimension


def resampled(particles: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Resample each row of particles systematically, to so many."""
    return np.take_along_axis(particles, _ancestors(weights, count, rng)[..., None], axis=1)


class ParticleBirths:
    def __init__(self, model: Specification, n_particles: int) -> None:
        self._model = model
        self._layout = model.layout
        self._n_particles = n_particles

    def sample(self, weigh: Weigh, n_detections: int, dtypes: Any, rng: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return each detection's log-density, and a few equally weighted draws of its target."""
        everyone = np.arange(n_detections)
        draws = self._from_the_start((n_detections, _N_DRAWS), rng)
        scores = weigh(draws, everyone, softened=True)
        powers, log_densities = np.zeros(n_detections), np.zeros(n_detections)
        for step in range(_MOST_STEPS):
            own = np.flatnonzero((powers < 1) & (scores.max(axis=1) > -np.inf))
            if not len(own):
                break
            room = 1 - powers[own]
            rises = room if step == _MOST_STEPS - 1 else _rises(scores[own], room)
            powers[own] = np.where(rises == room, 1.0, powers[own] + rises)
            log_means, ancestors = _reweighted(rises[:, None] * scores[own], rng)
            log_densities[own] += log_means
            kept = draws[own[:, None], ancestors], scores[own[:, None], ancestors]
            draws[own], scores[own] = self._moved(
                *kept, lambda x, own=own: weigh(x, own, softened=True), powers[own], dtypes, rng
            )
        is_possible = weigh(draws, everyone) > -np.inf
        log_shares, ancestors = _reweighted(np.where(is_possible, 0.0, -np.inf), rng)
        return log_densities + log_shares, draws[everyone[:, None], ancestors]

    def multiplied(self, draws: np.ndarray, weigh: Weigh, detections: np.ndarray, dtypes: Any, rng: Any) -> np.ndarray:
        """Return a whole filter's particles for some detections, from their few draws."""
        particles = draws[:, np.arange(self._n_particles) % _N_DRAWS]
        if not len(draws):
            return particles
        particles, scores = self._moved(
            particles, weigh(particles, detections), lambda x: weigh(x, detections), np.ones(len(draws)), dtypes, rng
        )
        # A fresh draw of a state that the sensor does not see, such as a velocity, is always accepted.
        fresh = self._from_the_start(scores.shape, rng)
        for factor in self._model.initial_distribution(1).factors:
            columns = [column for name in factor.names for column in self._layout.columns[name]]
            proposed = particles.copy()
            proposed[..., columns] = fresh[..., columns]
            particles, scores = _accepted(particles, scores, proposed, weigh(proposed, detections), 1.0, 0.0, rng)
        return particles

    def _from_the_start(self, shape: tuple[int, ...], rng: Any) -> np.ndarray:
        return self._layout.join(self._model.start(shape[0] * shape[1], rng)).reshape(*shape, -1)

    def _moved(
        self, draws: np.ndarray, scores: np.ndarray, weigh: Weigh, powers: np.ndarray, dtypes: Any, rng: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take Metropolis steps along the differences of other draws (ter Braak, 2006). Whole numbers stay."""
        start = self._model.initial_distribution(1)
        continuous = [own for own in start.factors if own.distribution is not None and not own.distribution.discrete]
        columns = [column for factor in continuous for name in factor.names for column in self._layout.columns[name]]
        lengths = np.isin(np.arange(draws.shape[2]), columns) * _STEP / np.sqrt(max(len(columns), 1))

        def log_priors(table: np.ndarray) -> np.ndarray:
            states = self._layout.split(table.reshape(-1, table.shape[2]), dtypes)
            with np.errstate(all="ignore"):
                return sum((factor.log_density(states) for factor in continuous), np.zeros(scores.size)).reshape(
                    scores.shape
                )

        priors, is_angle = log_priors(draws), self._layout.wrapped()
        for _ in range(_N_MOVES):
            first, second = rng.permutation(draws.shape[1]), rng.permutation(draws.shape[1])
            proposed = draws + lengths * (draws[:, first] - draws[:, second])
            proposed[..., is_angle] = wrap(proposed[..., is_angle])
            new_priors = log_priors(proposed)
            is_possible = new_priors > -np.inf
            proposed = np.where(is_possible[..., None], proposed, draws)  # A sensor could fail on an impossible state.
            changes = np.where(is_possible, new_priors - priors, -np.inf)
            draws, scores = _accepted(draws, scores, proposed, weigh(proposed), powers[:, None], changes, rng)
            priors = np.where(is_possible & (draws == proposed).all(axis=2), new_priors, priors)
        return draws, scores


def _accepted(
    draws: np.ndarray,
    scores: np.ndarray,
    proposed: np.ndarray,
    new_scores: np.ndarray,
    powers: Any,
    changes: Any,
    rng: Any,
) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(invalid="ignore"):
        is_taken = powers * (new_scores - scores) + changes > -rng.standard_exponential(scores.shape)
    return np.where(is_taken[..., None], proposed, draws), np.where(is_taken, new_scores, scores)


def _rises(scores: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Return how far each row's power can rise and leave an effective size of a third, by bisecting its logarithm."""
    relative = scores - scores.max(axis=1, keepdims=True)
    least = np.isfinite(scores).sum(axis=1) / 3

    def is_gentle(rises: np.ndarray) -> np.ndarray:
        weights = np.exp(rises[:, None] * relative)
        return weights.sum(axis=1) ** 2 >= least * np.einsum("ij,ij->i", weights, weights)

    low, high = room * 2.0**-64, room
    for _ in range(9):
        middle = np.sqrt(low * high)
        is_allowed = is_gentle(middle)
        low, high = np.where(is_allowed, middle, low), np.where(is_allowed, high, middle)
    return np.where(is_gentle(room), room, low)


def _reweighted(log_weights: np.ndarray, rng: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the logarithm of each row's mean weight, and its ancestors. A row with no weight keeps its draws."""
    tops = log_weights.max(axis=1)
    is_alive = tops > -np.inf
    weights = np.exp(np.where(is_alive[:, None], log_weights - np.where(is_alive, tops, 0.0)[:, None], 0.0))
    return tops + np.log(weights.mean(axis=1)), _ancestors(weights, weights.shape[1], rng)


def _ancestors(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    (n_rows, n), totals = weights.shape, weights.cumsum(axis=1)
    n_children = np.ceil(totals / totals[:, -1:] * count - rng.random((n_rows, 1))).astype(np.int64)
    return np.tile(np.arange(n), n_rows).repeat(np.diff(n_children, prepend=0).ravel()).reshape(n_rows, count)
