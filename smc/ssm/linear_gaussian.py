"""Transitions and observations given by matrices."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc.distributions import MultivariateNormal
from smc.distributions.covariance import factorize
from smc.distributions.parameters import matrix
from smc.errors import ModelError
from smc.ssm.components import Observation, Transition
from smc.ssm.views import States, Step
from smc.tracing.checks import FINITE, require
from smc.tracing.matrices import FEWEST_ENTRIES
from smc.tracing.symbol import Symbol


class LinearGaussianTransition(Transition):
    """``x' = F x + offset + noise``, where the noise is normal with covariance Q.

    Parameters
    ----------
    F, Q : arrays of shape (d, d)
    offset : array of shape (d,), optional
        Each of the three may be a function of `step`, and a scalar if d is 1. A function is called once for each
        distinct combination of the values that it reads.
    states : list of str, optional
        The states that the matrices refer to, in order; by default all, in the order of `initial`. States that
        are left out do not move.

    Examples
    --------
    >>> constant_velocity = smc.LinearGaussianTransition(
    ...     F=lambda step: [[1, step.dt], [0, 1]],
    ...     Q=lambda step: [[step.dt**3 / 3, step.dt**2 / 2], [step.dt**2 / 2, step.dt]],
    ... )
    """

    def __init__(self, F: Any, Q: Any, offset: Any = None, *, states: Sequence[str] | None = None) -> None:
        self.F = F
        self.Q = Q
        self.offset = offset
        self.states = _names(states)
        _check_constant_covariance(Q, "Q")

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        names = tuple(self.states or x)
        distribution = _linear_distribution(x, names, None, step, F=self.F, offset=self.offset, Q=self.Q)
        return {names: distribution, **{name: x[name] for name in x if name not in names}}


class LinearGaussianObservation(Observation):
    """``y = H x + offset + noise``, where the noise is normal with covariance R.

    Parameters
    ----------
    H : array of shape (k, d), or (d,) for one column
    R : array of shape (k, k)
    offset : array of shape (k,), optional
        Each of the three may be a function of `step`, and a scalar if it has one entry.
    columns : list of k column names
    states : list of str, optional
        The states that the columns of H refer to; by default all, in the order of `initial`.

    Examples
    --------
    >>> gps = smc.LinearGaussianObservation(np.eye(2), 25 * np.eye(2), columns=["east", "north"], states=["x", "y"])
    """

    def __init__(
        self, H: Any, R: Any, offset: Any = None, *, columns: Sequence[Any], states: Sequence[str] | None = None
    ) -> None:
        self.H = H
        self.R = R
        self.offset = offset
        self.states = _names(states)
        self.columns = _names(columns)
        _check_constant_covariance(R, "R")

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        names = tuple(self.states or x)
        columns = tuple(self.columns)
        return {columns: _linear_distribution(x, names, columns, step, H=self.H, offset=self.offset, R=self.R)}


def is_only_matrices(component: Any) -> bool:
    """Return whether a component is given by constant matrices, so that calling it runs none of the user's code."""
    kinds = LinearGaussianTransition, LinearGaussianObservation
    return type(component) in kinds and not any(map(callable, vars(component).values()))


def has_independent_noise(sensor: Any) -> bool:
    """Return whether a sensor is a `LinearGaussianObservation` whose R is constant and diagonal."""
    if type(sensor) is not LinearGaussianObservation or callable(sensor.R):
        return False
    return not np.triu(np.atleast_2d(matrix(sensor.R, "R")), 1).any()


def _names(names: Any) -> Any:
    if names is None:
        return None
    listed = [names] if isinstance(names, str) else list(names)
    if not listed or len(set(listed)) < len(listed) or isinstance(names, set):
        raise ModelError(f"States and columns are given as an ordered list, with no name twice; got {names!r}.")
    return listed


def _check_constant_covariance(cov: Any, name: str) -> None:
    """Refuse a bad constant covariance at the line that gives it. Its size is checked against the states later."""
    if not callable(cov):
        array = np.atleast_2d(matrix(cov, name)).astype(float)
        if array.shape == (len(array),) * 2:
            factorize(array, name)


@dataclass(frozen=True)
class _Coefficient:
    """A matrix, or a function that returns one, as a function of the step with a checked shape."""

    name: str
    identity: int  # of `given`, which may not be hashable
    shape: tuple[int, ...]
    purpose: str
    given: Any

    def __hash__(self) -> int:
        return hash((self.name, self.identity, self.shape))

    def __call__(self, step: Step) -> np.ndarray:
        array = matrix(self.given(step) if callable(self.given) else self.given, self.name).astype(float)
        if (1,) * (len(self.shape) - array.ndim) + array.shape != self.shape:
            raise ModelError(f"{self.name} has shape {array.shape}, but must have shape {self.shape} {self.purpose}.")
        require(array, FINITE, f"each entry of {self.name}")
        return array.reshape(self.shape)


@dataclass(frozen=True)
class WholeMatrix:
    """A large matrix that changes with the step, or the root of such a covariance. A trace does not unroll it."""

    coefficient: _Coefficient
    is_covariance: bool

    def __call__(self, step: Step) -> np.ndarray:
        array = self.coefficient(step)
        return factorize(array, self.coefficient.name).root if self.is_covariance else array


def _linear_distribution(
    x: States, names: tuple[str, ...], columns: tuple[Any, ...] | None, step: Step, **given: Any
) -> MultivariateNormal:
    """Return the normal distribution with the mean ``matrix @ states + offset`` and a given covariance.

    `given` holds the matrix, the offset and the covariance, in that order, under the names that users know.
    """
    vector = np.column_stack([x[name] for name in names])
    n_states = vector.shape[1]
    n_outputs = n_states if columns is None else len(columns)
    purpose = f"for the states {list(names)}" + ("" if columns is None else f" and the columns {list(columns)}")
    matrix_name, offset_name, cov_name = given
    keeps_matrices = isinstance(vector, Symbol) and vector.graph.keeps_matrices

    def value(name: str, shape: tuple[int, ...]) -> Any:
        coefficient = _Coefficient(name, id(given[name]), shape, purpose, given[name])
        if not callable(given[name]):
            return coefficient(step)
        if keeps_matrices and len(shape) == 2 and math.prod(shape) >= FEWEST_ENTRIES:
            return step.evaluate(WholeMatrix(coefficient, is_covariance=name == cov_name))
        return step.evaluate(coefficient)

    mean = vector @ value(matrix_name, (n_outputs, n_states)).T
    noise = value(cov_name, (n_outputs, n_outputs))
    if given[offset_name] is not None:
        mean = mean + value(offset_name, (n_outputs,))
    if keeps_matrices and callable(given[cov_name]) and n_outputs * n_outputs >= FEWEST_ENTRIES:
        return MultivariateNormal._for_sampling(mean, root=noise)
    factorize(noise, cov_name)  # Any error then names the matrix as the user knows it.
    return MultivariateNormal(mean, noise)
