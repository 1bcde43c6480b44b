"""The no-U-turn sampler (Hoffman and Gelman, 2014), with multinomial draws from the trajectory (Betancourt, 2017)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from smc.inference.likelihood import Likelihood
from smc.inference.objective import Objective
from smc.inference.pilot import PilotRun, find_start
from smc.inference.priors import Prior
from smc.mcmc.runner import Chain

_MOST_DOUBLINGS = 10
_TARGET_ACCEPTANCE = 0.8
_DIVERGENCE = 1000.0  # A trajectory whose energy has risen this far has left the true one.
_WINDOW_ENDS = 0.1, 0.2, 0.4, 0.8  # The covariance is learnt again after these shares of the warm-up.


class _Point(NamedTuple):
    """A point z with its log-posterior. The gradient and the momentum are in whitened coordinates."""

    z: np.ndarray
    density: float
    gradient: np.ndarray
    momentum: np.ndarray


class _Tree(NamedTuple):
    """A stretch of a trajectory: its ends, a point that is drawn from it, its log-weight and its summed momentum."""

    near: _Point
    far: _Point
    drawn: _Point
    log_weight: float
    momentum: np.ndarray


class NoUTurn(Chain):
    """A chain on an exact likelihood and its gradient. Warm-up learns its covariance and its step length.

    Attributes
    ----------
    root : array
        A factor of the covariance by which z is whitened.
    tuning : array
        For the dual averaging of the log step length: its centre, its count of steps, its mean error and its average.
    counts : array
        After warm-up: the summed acceptance, the steps of the integrator, and the divergent trajectories.
    """

    stored = ("z", "root", "step_length", "tuning", "path", "counts", "n_steps")

    def __init__(
        self,
        prior: Prior,
        likelihood: Likelihood,
        pilot: PilotRun,
        given: np.ndarray | None,
        n_warmup: int,
        rng: np.random.Generator,
    ) -> None:
        self._prior, self._likelihood, self._pilot, self._n_warmup = prior, likelihood, pilot, n_warmup
        self.z = find_start(prior, likelihood, pilot, given, rng)[0]
        self._posterior = Objective(likelihood, prior.bounds, np.ones(len(self.z)), addend=prior.score)
        self.root = _root(pilot.cov)
        self.step_length = len(self.z) ** -0.25
        self.tuning = np.array([math.log(3 * self.step_length), 0, 0, 0])
        self.path = np.zeros((n_warmup, len(self.z)))
        self.counts = np.zeros(3)
        self.n_steps = 0
        self._point: _Point | None = None

    def step(self, rng: np.random.Generator) -> None:
        """Double a trajectory, forwards or backwards at random, until it turns back on itself."""
        momentum = rng.standard_normal(len(self.z))
        first = (self._point or self._at(self.z, momentum, 0.0))._replace(momentum=momentum)
        self._energy = first.density - momentum @ momentum / 2
        self._seen = np.zeros(3)
        tree, direction = _Tree(first, first, first, 0.0, momentum), 1
        for depth in range(_MOST_DOUBLINGS):
            if rng.random() < 0.5:
                tree, direction = tree._replace(near=tree.far, far=tree.near), -direction
            if (new := self._grow(tree.far, direction * self.step_length, depth, rng)) is None:
                break
            drawn = new.drawn if -rng.standard_exponential() < new.log_weight - tree.log_weight else tree.drawn
            tree, has_turned = _joined(tree, new, drawn)
            if has_turned:
                break
        self._point, self.z = tree.drawn, tree.drawn.z
        self.n_steps += 1
        acceptance = self._seen[0] / self._seen[1]
        if self.n_steps <= self._n_warmup:
            self._adapt(acceptance)
        else:
            self.counts = self.counts + np.array([acceptance, *self._seen[1:]])

    def _at(self, z: np.ndarray, momentum: np.ndarray, kick: float) -> _Point:
        density, gradients = self._posterior.score(z)
        gradient = gradients[0] @ self.root
        return _Point(z, density, gradient, momentum + kick * gradient)

    def _grow(self, end: _Point, length: float, depth: int, rng: np.random.Generator) -> _Tree | None:
        """Return 2 ** depth leapfrog steps on from an end; or None if they diverge, or turn back among themselves."""
        if not depth:
            momentum = end.momentum + length / 2 * end.gradient
            point = self._at(end.z + length * (self.root @ momentum), momentum, length / 2)
            log_weight = point.density - point.momentum @ point.momentum / 2 - self._energy
            self._seen[1] += 1
            if not log_weight > -_DIVERGENCE:
                self._seen[2] += point.density > -math.inf  # A point that explains nothing is merely rejected.
                return None
            self._seen[0] += math.exp(min(log_weight, 0.0))
            return _Tree(point, point, point, log_weight, point.momentum)
        if (inner := self._grow(end, length, depth - 1, rng)) is None:
            return None
        if (outer := self._grow(inner.far, length, depth - 1, rng)) is None:
            return None
        is_outer = rng.logistic() < outer.log_weight - inner.log_weight
        tree, has_turned = _joined(inner, outer, outer.drawn if is_outer else inner.drawn)
        return None if has_turned else tree

    def _adapt(self, acceptance: float) -> None:
        centre, count, error, average = self.tuning
        count += 1
        error += (_TARGET_ACCEPTANCE - acceptance - error) / (count + 10)
        log_length = centre - math.sqrt(count) / 0.05 * error
        average += (log_length - average) * count**-0.75
        self.tuning = np.array([centre, count, error, average])
        self.step_length = math.exp(average if self.n_steps == self._n_warmup else log_length)
        self.path[self.n_steps - 1] = self.z
        if self.n_steps >= 20 and self.n_steps in [int(share * self._n_warmup) for share in _WINDOW_ENDS]:
            recent = self.path[self.n_steps // 3 : self.n_steps]
            trust = len(recent) / (len(recent) + 10 * len(self.z))
            self.root = _root(trust * np.cov(recent.T) + (1 - trust) * self._pilot.cov)
            self.tuning, self._point = np.array([average + math.log(3), 0, 0, 0]), None

    def position(self) -> np.ndarray:
        """Return the parameters, and then their log-likelihood and a key, as `Metropolis` does."""
        point = self._point or self._at(self.z, 0 * self.z, 0.0)
        return np.append(
            self._prior.bounds.values_and_slopes(self.z)[0], [point.density - self._prior.score(self.z)[0], 0]
        )

    def statistics(self) -> dict[str, float]:
        acceptance, n_gradients, divergent = self.counts / max(self.n_steps - self._n_warmup, 1)
        return {"acceptance_rate": acceptance, "gradients_per_draw": n_gradients, "divergence_rate": divergent}


def _joined(inner: _Tree, outer: _Tree, drawn: _Point) -> tuple[_Tree, bool]:
    """Join two stretches. Return whether the whole turns back, or either one with the other's nearest point."""
    momentum = inner.momentum + outer.momentum
    spans = (
        (inner.near, outer.far, momentum),
        (inner.near, outer.near, inner.momentum + outer.near.momentum),
        (inner.far, outer.far, outer.momentum + inner.far.momentum),
    )
    has_turned = any(first.momentum @ total <= 0 or last.momentum @ total <= 0 for first, last, total in spans)
    return _Tree(inner.near, outer.far, drawn, np.logaddexp(inner.log_weight, outer.log_weight), momentum), has_turned


def _root(cov: np.ndarray) -> np.ndarray:
    """A pilot run's covariance may be singular, so its diagonal is raised a little."""
    return np.linalg.cholesky(cov + np.diag(1e-10 * cov.diagonal() + 1e-300))
