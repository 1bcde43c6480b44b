"""Transitions given by any stochastic differential equation."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from smc.distributions import MultivariateNormal, Normal
from smc.distributions.parameters import matrix
from smc.errors import ModelError, suggest, warn
from smc.models.arguments import names
from smc.ssm.components import Transition
from smc.ssm.views import RetimedStep, States, Step
from smc.tracing.checks import require
from smc.tracing.graph import Rule, sparse_algebra
from smc.tracing.symbol import Symbol, graph_of
from smc.typing import Array

_TRACED_HALVINGS, _TRACED_TERMS = 30, 8
_TRACED_RANGE = Rule(0.0, 1e8, "at most 1e8, while they are being fitted")


def series_plan(sizes: Array, dt: Array, is_traced: bool = False) -> tuple[int, int | None]:
    """Return how often to halve `dt` for `short_exponential`, and its count of terms, given a matrix's entries' sizes.

    One trace must serve all the values of static parameters, so it halves a fixed number of times.
    """
    if is_traced or isinstance(sizes, Symbol):
        require(np.sum(np.abs(sizes)) * dt, _TRACED_RANGE, "the sum of the rates' sizes, times the gap,")
        return _TRACED_HALVINGS, _TRACED_TERMS
    return max(0, math.frexp(np.abs(sizes).sum(axis=1).max() * dt)[1] + 1), None


def short_exponential(matrix: np.ndarray, n_terms: int | None = None) -> np.ndarray:
    """Return the exponential of a matrix of small norm, by Taylor's series.

    Unlike Padé's method, the series keeps the digits of tiny entries, such as dt ** 7.
    """
    term = total = np.eye(len(matrix))
    for k in range(1, n_terms or 18 + len(matrix)):
        term = term @ matrix / k
        total = total + term
    return total


def _as_matrix(given: Array, name: str) -> Array:
    array = matrix(given, f"{name} of LinearSDE").astype(float)
    return array.reshape(1, -1) if array.ndim < 2 else array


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

    A: Array
    B: Array
    offset: Any = None
    _: KW_ONLY
    states: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.A, self.B = _as_matrix(self.A, "A"), _as_matrix(self.B, "B")
        self.states = None if self.states is None else names(self.states, "states")
        is_finite = all(isinstance(matrix, Symbol) or np.isfinite(matrix.sum()) for matrix in (self.A, self.B))
        if self.A.shape != (len(self.B),) * 2 or self.B.ndim != 2 or not is_finite:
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
        transition, integral, cov = step.evaluate(self._matrices)
        mean = vector @ transition.T
        if self.offset is not None:
            mean = mean + integral @ step.evaluate(self._offset)
        return {states: MultivariateNormal(mean, cov)}

    def _offset(self, step: Step) -> np.ndarray:
        offset = np.atleast_1d(self.offset(step) if callable(self.offset) else self.offset)
        if offset.shape != (len(self.A),):
            raise ModelError(f"offset has shape {offset.shape}, but must have shape {(len(self.A),)}.")
        return offset

    def _matrices(self, step: Step) -> np.ndarray:
        """Return the transition matrix, its integral over the gap, and the covariance of the noise.

        They are found for a short gap and then doubled, since Van Loan's exponential would overflow over a long one.
        """
        with sparse_algebra(graph_of(self.A) or graph_of(self.B)):
            return self._integrate(step.dt)

    def _integrate(self, dt: Array) -> Array:
        A = self.A
        d = len(A)
        n_halvings, n_terms = series_plan(np.abs(A) + np.abs(A.T), dt, isinstance(self.B, Symbol))
        zero = np.zeros((d, d))
        rows = [A, self.B @ self.B.T, np.eye(d)], [zero, -A.T, zero], [zero] * 3
        blocks = np.concatenate([np.concatenate(row, axis=1) for row in rows])
        exponential = short_exponential(dt * 0.5**n_halvings * blocks, n_terms)
        transition = exponential[:d, :d]
        integral = exponential[:d, 2 * d :]
        cov = exponential[:d, d : 2 * d] @ transition.T
        change = A @ integral  # This is transition - I, with the digits that a diagonal entry near 1 rounds away.
        for _ in range(n_halvings):
            integral = integral + transition @ integral
            cov = cov + transition @ cov @ transition.T
            transition = transition @ transition
            change = 2 * change + change @ change
            near_one = np.where(np.eye(d) > 0, np.abs(change) < 0.5, False)
            transition = np.where(near_one, 1 + change, transition)
            change = np.where(near_one, change, transition - np.eye(d))
        return np.stack([transition, integral, (cov + cov.T) / 2])


@dataclass
class NonlinearSDE(Transition):
    """``dx = drift dt + noise dW``, in sub-steps: Runge and Kutta's fourth-order rule, plus Euler's for the noise.

    Parameters
    ----------
    drift : function of (x, step)
        It returns the rate of change of each state that it moves.
    noise : mapping, or a function of (x, step) that returns one
        The standard deviation that the noise adds in one unit of time, for each state that has noise.
    max_dt : float
    stage_times : bool, optional
        If True, the drift's ``step.t`` is the time of each Runge-Kutta stage, as a smooth forcing needs. If False, it
        is the end of the sub-step, which suits a table of one value for each sub-step. If it is left out, it is the
        end too, and a drift that reads it is warned of.

    Examples
    --------
    >>> pendulum = smc.models.NonlinearSDE(
    ...     lambda x, step: {"angle": x.spin, "spin": -9.8 * np.sin(x.angle)}, {"spin": 0.1}, max_dt=0.05
    ... )
    """

    drift: Callable[[States, Step], Mapping[str, Any]]
    noise: Mapping[str, Array] | Callable[[States, Step], Mapping[str, Array]]
    _: KW_ONLY
    max_dt: float
    stage_times: bool | None = None

    def __post_init__(self) -> None:
        if not callable(self.drift):
            raise ModelError(f"drift must be a function of (x, step), got {self.drift!r:.80}.")
        if not callable(self.noise) and not hasattr(self.noise, "items"):
            raise ModelError(
                f"noise must map states to standard deviations, such as {{'x': 0.1}}; got {self.noise!r:.80}."
            )

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        dt = step.dt
        start, middle, end = self._stages(step)
        slopes = [self.drift(x, start)]
        if not isinstance(slopes[0], Mapping):
            raise ModelError(f"drift must return a mapping from states to their rates, got {type(slopes[0]).__name__}.")
        for length, stage in ((dt / 2, middle), (dt / 2, middle), (dt, end)):
            ahead = {name: x[name] + length * slope for name, slope in slopes[-1].items()}
            slopes.append(self.drift(States({**x, **ahead}, len(x)), stage))
        k1, k2, k3, k4 = slopes
        moved = {name: x[name] + dt / 6 * (k1[name] + 2 * (k2[name] + k3[name]) + k4[name]) for name in k1}
        scales = self.noise(x, step) if callable(self.noise) else self.noise
        for name, scale in scales.items():
            if name not in moved:
                raise ModelError(f"noise names {name!r}, which has no drift. {suggest(name, moved)}")
            moved[name] = Normal(moved[name], np.abs(scale) * np.sqrt(dt))
        return moved

    def _stages(self, step: Step) -> list[Step]:
        """Return the steps that the drift is given at the start, the middle and the end of a sub-step."""
        if self.stage_times is None:
            return [RetimedStep(step, _end_with_warning)] * 3
        return [RetimedStep(step, _start), RetimedStep(step, _middle), step] if self.stage_times else [step] * 3


def _start(step: Step) -> Array:
    return step.t - step.dt


def _middle(step: Step) -> Array:
    return step.t - step.dt / 2


def _end_with_warning(step: Step) -> Array:
    warn(
        "The drift of NonlinearSDE reads step.t, which stays at the end of each sub-step, so a smooth forcing is only "
        "accurate to first order. Pass stage_times=True to integrate it to fourth order, or False to keep that time."
    )
    return step.t
