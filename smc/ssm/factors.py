"""What a call of a model's method stands for: a product of distributions, each over some of the states or columns.

Algorithms ask it for a draw or a density. Angles and missing cells are handled here, on real arrays and on symbols
alike, so both engines follow the same rules.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.distributions.base import Distribution
from smc.distributions.frozen import as_distribution
from smc.distributions.mixture import Mixture
from smc.distributions.parameters import numeric
from smc.distributions.symmetric import EXACT_SENSOR
from smc.errors import ModelError, suggest, warn
from smc.ssm.generators import Rng
from smc.ssm.layout import Shapes, names_in
from smc.ssm.views import Readings
from smc.tracing.checks import FINITE, LOG_DENSITY, require
from smc.tracing.graph import Rule
from smc.tracing.symbol import as_array
from smc.tracing.ufuncs import BOOL, EXACT_INTEGER, FLOAT, INT
from smc.typing import Array

_BOOLEAN = Rule(0, 1, "0 or 1, since it starts as a boolean")
_DTYPES = {"b": BOOL, "f": FLOAT}


class NoDensityError(ModelError):
    """A transition has no density, where an algorithm needs one."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(slots=True)
class Factor:
    """One entry of the mapping that a method returns.

    Attributes
    ----------
    key : name or tuple of names
    shape : tuple
        The shape of one particle's value.
    distribution : Distribution or None
        None if the entry is a plain `value`, as all of a simulator's are.
    is_angle : array of that shape
    reading, observed_cells : arrays of that shape
        `Conditional.observed` sets both. `observed_cells` is None in a row that lacks nothing, and a missing cell's
        reading is zero.
    """

    key: Any
    shape: tuple[int, ...]
    distribution: Any
    value: Any
    is_angle: np.ndarray
    reading: Any = None
    observed_cells: Any = None

    @property
    def names(self) -> tuple[Any, ...]:
        return names_in(self.key)

    def draw(self, n: int, rng: Rng) -> Array:
        """Return a value for each of `n` particles."""
        shape = (n, *self.shape)
        if self.distribution is not None:
            values = self.distribution.sample(shape[: len(shape) - self.distribution.event_ndim], rng)
        else:
            values = self.value if self.value.shape == shape else np.broadcast_to(self.value, shape)
        return values.astype(_DTYPES.get(values.dtype.kind, INT), copy=False)

    def log_likelihood(self) -> Array:
        """Return the log-density of the reading. Missing cells are marginalised out, and residuals of angles wrap."""
        return self._summed(self.distribution._score(self.reading, self.observed_cells, self.is_angle))

    def log_density(self, states: Mapping[str, Array]) -> Array:
        """Return the log-density of some states, whose angles may have lost whole turns."""
        if self.distribution is None:
            raise NoDensityError(f"the state {self.key!r} moves without noise")
        if isinstance(self.key, tuple):
            value = np.column_stack([states[name] for name in self.key])
        else:
            value = states[self.key]
        return self._summed(self.distribution._wrapped_logpdf(value.astype(FLOAT), self.is_angle))

    def _summed(self, density: Any) -> Any:
        density = as_array(density)
        return np.sum(density, axis=-1) if len(self.shape) > self.distribution.event_ndim else density


@dataclass(slots=True)
class Conditional:
    """The distribution of the next states, or of a sensor's readings, given each of `n` particles.

    Attributes
    ----------
    factors : list of Factor
    shapes : mapping
        The shape of one particle's value, for each name.
    noun : {"state", "column"}
    booleans : container
        The states that are booleans, and must stay so.
    readings : Readings or None
        The row's readings, for a sensor. They are read only if a likelihood is asked for.
    is_partial : bool
        Whether some of those are missing.
    own_log_likelihood : array or None
        What a sensor's `log_likelihood` method returned. Such a sensor has no factors.
    """

    factors: list[Factor]
    shapes: Shapes
    n: int
    angles: Container[Any]
    noun: str
    booleans: Container[str] = ()
    readings: Any = None
    is_partial: bool = False
    own_log_likelihood: Any = None

    @classmethod
    def of(cls, mapping: Any, shapes: Shapes, n: int, angles: Container[Any], noun: str = "state") -> Conditional:
        """Read a mapping that must give every name in `shapes` exactly once, in the right shape."""
        if type(mapping) is not dict or mapping.keys() != shapes.keys():
            _check_names(mapping, shapes, noun)
        factors = []
        for key, value in mapping.items():
            if isinstance(key, tuple):
                is_angle = _joint_flags(tuple([(shapes[name], name in angles) for name in key]))
            else:
                is_angle = _flags(shapes[key], key in angles)
            if (distribution := as_distribution(value)) is not None:
                _check_shape(key, distribution.shape, is_angle.shape, n, distribution.event_ndim)
                if is_angle.size > 1 and type(distribution) is Mixture:
                    _review_mixture(key, distribution)
            else:
                value = numeric(value, f"The value of {key!r}")
                if value.ndim:
                    _check_shape(key, value.shape, is_angle.shape, n)
            factors.append(Factor(key, is_angle.shape, distribution, value, is_angle))
        return cls(factors, shapes, n, angles, noun)

    def draw(self, rng: Rng) -> dict[Any, Array]:
        """Return a draw for each particle. Angles are left unwrapped, so that a linear model stays linear."""
        drawn = {}
        for factor in self.factors:
            for name, values in _split(factor.key, factor.draw(self.n, rng), self.shapes):
                require(values, EXACT_INTEGER if values.dtype == INT else FINITE, f"{self.noun} {name!r}")
                drawn[name] = values
        return self.keep_booleans({name: drawn[name] for name in self.shapes} if len(drawn) > 1 else drawn)

    def sample(self, rng: Rng) -> dict[Any, Array]:
        """Return a draw for each particle, with angles in [-pi, pi]."""
        return wrap_angles(self.angles, self.draw(rng)) if self.angles else self.draw(rng)

    def circular_names(self) -> list[Any]:
        """Return the names whose distribution is on the circle, whether or not they are listed as angles."""
        circular = (factor for factor in self.factors if getattr(factor.distribution, "_circular", False))
        return [name for factor in circular for name in factor.names]

    def keep_booleans(self, states: dict[Any, Any]) -> dict[Any, Any]:
        """Turn boolean states that came out as integers, as after Bernoulli, back into booleans, so ``~`` works."""
        if not self.booleans:
            return states
        for name, values in states.items():
            if name in self.booleans and values.dtype == INT:
                require(values, _BOOLEAN, f"state {name!r}")
                states[name] = values.astype(BOOL)
        return states

    def log_density(self, states: Mapping[str, Array]) -> Array:
        """Return the log-density of some states, whose angles have been wrapped."""
        density = total([factor.log_density(states) for factor in self.factors], self.n)
        require(density, LOG_DENSITY, "the log-density of the move")
        return density

    def observed(self) -> list[Factor]:
        """Return a sensor's factors, each with its readings."""
        for factor in self.factors:
            if factor.distribution is None:
                raise ModelError(f"Column {factor.key!r} is given a plain value, not a distribution. {EXACT_SENSOR}.")
        return [_with_reading(factor, self.readings, self.is_partial) for factor in self.factors]

    def log_likelihood(self) -> Array:
        """Return the log-density of the row's readings under each particle."""
        if self.own_log_likelihood is not None:
            return self.own_log_likelihood
        return total([factor.log_likelihood() for factor in self.observed()], self.n)

    def map(self, change: Callable[[Distribution], Distribution]) -> Conditional:
        """Return a copy in which `change` has been applied to each distribution."""
        factors = [
            factor
            if factor.distribution is None
            else Factor(factor.key, factor.shape, change(factor.distribution), factor.value, factor.is_angle)
            for factor in self.factors
        ]
        rest = self.booleans, self.readings, self.is_partial, self.own_log_likelihood
        return Conditional(factors, self.shapes, self.n, self.angles, self.noun, *rest)

    def select(self, factors: list[Factor]) -> Conditional:
        """Return the marginal distribution of some of its factors."""
        shapes = {name: self.shapes[name] for factor in factors for name in factor.names}
        return replace(self, factors=factors, shapes=shapes)


def wrap_angles(angles: Container[Any], values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return states or readings with their angles in [-pi, pi]."""
    return {name: wrap(value) if name in angles else value for name, value in values.items()}


def total(densities: Iterable[Array], n: int) -> Array:
    """Return the sum of some log-densities, with shape (n,) even if no particle enters it."""
    density = as_array(functools.reduce(operator.add, densities))
    return density if density.ndim else np.broadcast_to(density, (n,))


@functools.lru_cache(maxsize=256)
def _flags(shape: tuple[int, ...], value: bool) -> np.ndarray:
    return np.broadcast_to(value, shape)


@functools.lru_cache(maxsize=256)
def _joint_flags(members: tuple[tuple[tuple[int, ...], bool], ...]) -> np.ndarray:
    flags = np.concatenate([_flags(shape, value).ravel() for shape, value in members])
    flags.setflags(write=False)
    return flags


def _with_reading(factor: Factor, y: Readings, is_partial: bool) -> Factor:
    reading = as_array([y[column] for column in factor.key] if factor.shape else y[factor.key])
    observed_cells = ~np.isnan(reading) if is_partial else None
    if observed_cells is not None:
        reading = np.where(observed_cells, reading, 0.0)
    return Factor(factor.key, factor.shape, factor.distribution, factor.value, factor.is_angle, reading, observed_cells)


def _check_names(mapping: Any, shapes: Shapes, noun: str) -> None:
    if not isinstance(mapping, Mapping):
        example = next(iter(shapes))
        got = "None. Does the method lack a return?" if mapping is None else f"{type(mapping).__name__}."
        raise ModelError(f"Expected a mapping by {noun}, such as {{{example!r}: ...}}; got {got}")
    named = [name for key in mapping for name in names_in(key)]
    for name in named:
        if name not in shapes:
            raise ModelError(f"There is no {noun} {name!r}. {suggest(name, shapes)}")
    if len(named) == len(shapes) == len(set(named)):
        return
    name = next(name for name in shapes if named.count(name) != 1)
    hint = f" To keep it as it is, return x[{name!r}]." if noun == "state" and name not in named else ""
    raise ModelError(f"The {noun} {name!r} must be given exactly once, but the keys are {list(mapping)}.{hint}")


def _review_mixture(key: Any, mixture: Mixture) -> None:
    """Warn where nothing says whether a vector is to come from one component, or each of its items from its own."""
    if not mixture.event_ndim and mixture.weights.ndim == 1:
        warn(
            f"The Mixture for {key!r} chooses a component separately for each item of the vector, as its components "
            "are not joint. To choose one for the whole vector, mix MultivariateNormal distributions. If separate "
            "choices are meant, give the weights an axis for the items, as in [[0.9, 0.1]]."
        )


def _check_shape(key: Any, got: tuple[int, ...], shape: tuple[int, ...], n: int, event_ndim: int = 0) -> None:
    if got not in (shape, (n, *shape)) or event_ndim > len(shape):
        what = "joint distribution" if event_ndim else "distribution or value"
        raise ModelError(
            f"{key!r} is given a {what} of shape {got}, but needs shape "
            f"{(n, *shape)} for {n} particles, or {shape} if they all share it."
        )


def _split(key: Any, values: Any, shapes: Shapes) -> Iterator[tuple[Any, Any]]:
    if not isinstance(key, tuple):
        yield key, values
        return
    start = 0
    for name in key:
        stop = start + math.prod(shapes[name])
        yield name, values[:, start:stop] if shapes[name] else values[:, start]
        start = stop
