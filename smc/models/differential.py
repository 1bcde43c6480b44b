"""Transitions given by any stochastic differential equation."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from smc.distributions import MultivariateNormal, Normal
from smc.errors import ModelError, suggest
from smc.models.arguments import names
from smc.ssm.components import Transition
from smc.ssm.views import States, Step


def halvings(matrix: np.ndarray, dt: float) -> int:
    """How often a gap must be halved before `short_exponential` can take it."""
    return max(0, math.frexp(np.abs(matrix).sum(axis=1).max() * dt)[1] + 1)


def short_exponential(matrix: np.ndarray) -> np.ndarray:
    """By Taylor's series. Unlike Padé's method, it keeps the digits of tiny entries, such as dt ** 7."""
    term = total = np.eye(len(matrix))
    for k in range(1, 18 + len(matrix)):
        term = term @ matrix / k
        total = total + term
    return total


@dataclass
class LinearSDE(Transition):
    """``dx = (A x + offset) dt + B dW``, integrated exactly by Van Loan's method.

    Parameters
    ----------
    A : array of shape (d, d)
    B : array of shape (d, m)
    offset : array of shape (d,), or a function of `step` that returns one, optional
    states : list of str, optional
        The states that it moves; by default all, in the order of `initial`.

    Examples
    --------
    >>> damped_spring = smc.models.LinearSDE([[0, 1], [-4, -0.2]], [[0], [0.5]], states=["x", "vx"])
    """

    A: Any
    B: Any
    offset: Any = None
    _: KW_ONLY
    states: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.A, self.B = np.atleast_2d(np.array(self.A, float)), np.atleast_2d(np.array(self.B, float))
        self.states = None if self.states is None else names(self.states, "states")
        if self.A.shape != (len(self.B),) * 2 or self.B.ndim != 2 or not np.isfinite(self.A.sum() + self.B.sum()):
            raise ModelError(
                f"LinearSDE needs a finite A of shape (d, d) and B of (d, m); got {self.A.shape} and {self.B.shape}."
            )

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        states = tuple(self.states or x)
        vector = np.column_stack([x[name] for name in states])
        if vector.shape[1] != len(self.A):
            raise ModelError(
                f"A has shape {self.A.shape}, but the states {list(states)} have {vector.shape[1]} components."
            )
        gain, integral, cov = step.evaluate(self._matrices)
        mean = vector @ gain.T
        return {
            states: MultivariateNormal(
                mean if self.offset is None else mean + integral @ step.evaluate(self._offset), cov
            )
        }

    def _offset(self, step: Step) -> np.ndarray:
        offset = np.atleast_1d(self.offset(step) if callable(self.offset) else self.offset)
        if offset.shape != (len(self.A),):
            raise ModelError(f"offset has shape {offset.shape}, but must have shape {(len(self.A),)}.")
        return offset

    def _matrices(self, step: Step) -> np.ndarray:
        """Found for a short gap, then doubled: over a long one, Van Loan's exponential would overflow."""
        A, d, n_halvings = self.A, len(self.A), halvings(np.abs(self.A) + np.abs(self.A.T), step.dt)
        zero, length = np.zeros((d, d)), math.ldexp(step.dt, -n_halvings)
        whole = short_exponential(
            length * np.block([[A, self.B @ self.B.T, np.eye(d)], [zero, -A.T, zero], [zero] * 3])
        )
        gain, integral = whole[:d, :d], whole[:d, 2 * d :]
        cov = whole[:d, d : 2 * d] @ gain.T
        change = A @ integral  # gain - I, which holds the digits that a diagonal entry near 1 rounds away
        for _ in range(n_halvings):
            gain, integral, cov = gain @ gain, integral + gain @ integral, cov + gain @ cov @ gain.T
            change = 2 * change + change @ change
            near = np.diag(np.abs(np.diag(change)) < 0.5)
            gain, change = np.where(near, 1 + change, gain), np.where(near, change, gain - np.eye(d))
        return np.array([gain, integral, (cov + cov.T) / 2])


@dataclass
class NonlinearSDE(Transition):
    """``dx = drift dt + noise dW``, in sub-steps: Runge and Kutta's fourth-order rule, plus Euler's for the noise.

    Parameters
    ----------
    drift : function of (x, step)
        Returns the rate of change of each state that it moves. Within a sub-step, ``step.t`` is that of its end.
    noise : mapping, or a function of (x, step) that returns one
        For each state that has noise, the deviation that it adds in one unit of time.
    max_dt : float

    Examples
    --------
    >>> pendulum = smc.models.NonlinearSDE(
    ...     lambda x, step: {"angle": x.spin, "spin": -9.8 * np.sin(x.angle)}, {"spin": 0.1}, max_dt=0.05
    ... )
    """

    drift: Callable[[States, Step], Mapping[str, Any]]
    noise: Any
    _: KW_ONLY
    max_dt: float

    def __post_init__(self) -> None:
        if not callable(self.drift):
            raise ModelError(f"drift must be a function of (x, step), got {self.drift!r:.80}.")
        if not callable(self.noise) and not hasattr(self.noise, "items"):
            raise ModelError(f"noise must map states to deviations, such as {{'x': 0.1}}; got {self.noise!r:.80}.")

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        dt, slopes = step.dt, [self.drift(x, step)]
        if not isinstance(slopes[0], Mapping):
            raise ModelError(f"drift must return a mapping from states to their rates, got {type(slopes[0]).__name__}.")
        for length in (dt / 2, dt / 2, dt):
            ahead = {name: x[name] + length * slope for name, slope in slopes[-1].items()}
            slopes.append(self.drift(States({**x, **ahead}, len(x)), step))
        a, b, c, d = slopes
        laws = {name: x[name] + dt / 6 * (a[name] + 2 * (b[name] + c[name]) + d[name]) for name in a}
        for name, scale in (self.noise(x, step) if callable(self.noise) else self.noise).items():
            if name not in laws:
                raise ModelError(f"noise names {name!r}, which has no drift. {suggest(name, laws)}")
            laws[name] = Normal(laws[name], np.abs(scale) * np.sqrt(dt))
        return laws
