"""The base class of all distributions."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from smc.distributions.parameters import numeric
from smc.distributions.special import invert, log_sum_exp
from smc.errors import ModelError
from smc.tracing.checks import PROBABILITY, require
from smc.tracing.graph import Rule
from smc.tracing.symbol import as_array
from smc.typing import Array, Seed

Shape = tuple[int, ...]
most_shown = ContextVar("most_shown", default=9)  # the most items of an array that a repr or a message shows
# A wrapped density is a sum over these (turn, log-weight) pairs. The seven nearest turns count in full. Heavy tails
# reach further, so the sum over the rest is taken as an integral in u = 3.5 / turn, by Gauss-Legendre quadrature.
_TURNS = [(float(turn), 0.0) for turn in range(-3, 4)] + [
    (side * 7 / (1 + node), math.log(7 * weight / (1 + node) ** 2))
    for node, weight in zip(*np.polynomial.legendre.leggauss(4), strict=True)
    for side in (-1, 1)
]
_NUMERIC = np.ndarray, np.floating


class GeneratorLike(Protocol):
    """An object that draws as a `numpy.random.Generator` does, such as the stand-in for one during a trace."""

    def standard_normal(self) -> Array: ...


class Distribution(ABC):
    """A probability distribution whose parameters broadcast, so that each particle may have its own.

    Attributes
    ----------
    shape : tuple
        The shape of one call of `sample` with no `size`.
    event_ndim : int
        1 if the last axis of a draw holds the components of one joint value, and otherwise 0.
    discrete : bool
        Whether the draws are integers.
    """

    shape: Shape = ()
    event_ndim = 0
    discrete = False
    _circular = False  # whether the density repeats every turn
    _given: tuple[tuple[str, Array], ...] = ()  # the parameters, for the repr

    def sample(self, size: int | Shape | None = None, rng: Seed | GeneratorLike = None) -> Array:
        """Draw values.

        Parameters
        ----------
        size : int or tuple, optional
            The shape of the result, to which the parameters must broadcast, as in NumPy. A joint distribution adds
            an axis for its components.
        rng : seed or numpy.random.Generator, optional
        """
        shape = self.shape
        if size is not None and not (type(size) is tuple and size == shape and not self.event_ndim):
            shape = (*np.broadcast_shapes(size), *self.shape[len(self.shape) - self.event_ndim :])
            pairs = zip(self.shape[::-1], shape[::-1], strict=False)
            if len(self.shape) > len(shape) or any(have not in (1, want) for have, want in pairs):
                raise ModelError(f"{type(self).__name__} of shape {self.shape} cannot give draws of shape {shape}.")
        generator: Any = rng if hasattr(rng, "standard_normal") else np.random.default_rng(rng)
        with np.errstate(all="ignore"):
            return _plain(self._sample(generator, shape))

    def logpdf(self, value: Array) -> Array:
        """Return the log-density, or log-probability, of values. It is ``-inf`` outside the support, and NaN at NaN."""
        with np.errstate(all="ignore"):
            return _plain(self._logpdf(_floats(value)))

    def cdf(self, value: Array) -> Array:
        """Return the probability of a draw no greater than `value`."""
        with np.errstate(all="ignore"):
            return _plain(self._cdf(_floats(value)))

    def icdf(self, q: Array) -> Array:
        """Return the least value at which `cdf` reaches `q`. Levels 0 and 1 give the ends of the support."""
        q = _floats(q)
        require(q, PROBABILITY, "a quantile level")
        low, high = self.support
        with np.errstate(all="ignore"):
            return _plain(np.where(q == 0, low, np.where(q == 1, high, self._icdf(q))))

    @property
    def support(self) -> tuple[Array, Array]:
        """The lowest and highest possible values."""
        return -math.inf, math.inf

    @property
    def mean(self) -> Array:
        """The mean. It is infinite or NaN where it does not exist."""
        return self._broadcast_moment(self._mean)

    @property
    def std(self) -> Array:
        """The standard deviation. It is infinite or NaN where it does not exist."""
        return self._broadcast_moment(self._std)

    def __setattr__(self, name: str, value: Any) -> None:
        """Convert a parameter that is set later to an array of floats, as the constructor does."""
        if name in self.__dict__ and isinstance(self.__dict__[name], _NUMERIC) and name in dict(self._given):
            value = _plain(numeric(value, f"{name} of {type(self).__name__}").astype(float))
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        present = vars(self) | {"shape": getattr(self, "concentration", None)}
        shown = (f"{name}={brief(present.get(name, value))}" for name, value in self._given)
        return f"{type(self).__name__}({', '.join(shown)})"

    @abstractmethod
    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array: ...

    @abstractmethod
    def _logpdf(self, x: Array) -> Array: ...

    @abstractmethod
    def _mean(self) -> Array: ...

    @abstractmethod
    def _std(self) -> Array: ...

    def _cdf(self, x: Array) -> Array:
        raise ModelError(f"{type(self).__name__} has no cdf or icdf; take those of one component.")

    def _icdf(self, q: Array) -> Array:
        return invert(self._cdf, q, self.shape)

    def _centre(self) -> Array:
        """Return the value from which the residual of an angle is measured."""
        return self._mean()

    def _score(self, reading: Array, seen: Array, angular: np.ndarray) -> Array:
        """Return a reading's log-density, with cells not `seen` marginalised out and `angular` residuals wrapped."""
        density = self._logpdf(self._unwrapped(reading, angular))
        return density if seen is None else np.where(seen, density, 0.0)

    def _wrapped_logpdf(self, value: Array, angular: np.ndarray) -> Array:
        """Return the log-density of draws whose `angular` components were wrapped, summing over the turns lost."""
        if not angular.any():
            return self._logpdf(value)
        nearest = self._unwrapped(value, angular)
        if self.event_ndim:
            return log_sum_exp([self._logpdf(nearest + turn) for turn in nearby_turns(angular)])
        wrapped = log_sum_exp([self._logpdf(nearest + math.tau * turn) + log_weight for turn, log_weight in _TURNS])
        return np.where(angular, wrapped, self._logpdf(value))

    def _custom_gaussian(self) -> Distribution | None:
        """Return the Gaussian for `gaussian_approximation` to use, or None to have it match `mean` and `std`."""
        return None

    def _unwrapped(self, reading: Array, angular: np.ndarray) -> Array:
        """Return the reading, with each angle shifted by whole turns to lie nearest the centre."""
        if not any(angular.flat):  # For a few flags, this is far quicker than the method.
            return reading
        turns = np.rint((reading - self._centre()) * (1 / math.tau))
        return np.where(angular, reading - math.tau * turns, reading)

    def _parameter(self, name: str, value: Array, rule: Rule) -> Array:
        """Check a parameter, broadcast `shape` against it, and return it as floats."""
        own = self.__dict__  # `__setattr__` is slow, and an untraced model makes distributions in every row.
        if isinstance(value, float) and rule.low <= value <= rule.high:
            own["_given"] = (*self._given, (name, np.array(value)))
            return np.float64(value)
        subject = f"{name} of {type(self).__name__}"
        array = numeric(value, subject).astype(float)
        require(array, rule, subject)
        self._broadcast_shape(array.shape, subject)
        own["_given"] = (*self._given, (name, array))
        return _plain(array)

    def _broadcast_shape(self, shape: Shape, subject: str) -> None:
        if shape and shape != self.shape:
            try:
                self.shape = np.broadcast_shapes(self.shape, shape) if self.shape else shape
            except ValueError:
                raise ModelError(f"{subject} has shape {shape}, which does not match {self.shape}.") from None

    def _broadcast_moment(self, moment: Callable[[], Array]) -> Array:
        with np.errstate(all="ignore"):
            return _plain(moment() + np.zeros(self.shape))


def nearby_turns(angular: np.ndarray) -> list[np.ndarray]:
    """Return every way to shift the `angular` components of a vector by at most one turn."""
    choices = [(-1, 0, 1) if is_angle else (0,) for is_angle in angular]
    return [math.tau * np.array(turns) for turns in itertools.product(*choices)]


def brief(value: object) -> str:
    """Return a short text for a value, to show in a repr or a message."""
    if isinstance(value, np.ndarray | np.generic):
        return repr(value.tolist()) if value.size <= most_shown.get() else f"<array of shape {value.shape}>"
    text = f"<{value.__name__}>" if hasattr(value, "__name__") else repr(value)
    return text if len(text) <= 9 * most_shown.get() else text[:77] + "..."


def _floats(value: Array) -> Array:
    return numeric(value, "the value").astype(float, copy=False)


def _plain(value: Array) -> Array:
    """Return the value as an array, or as a NumPy scalar if it is a real array without axes."""
    array = as_array(value)
    return array if array.ndim or not isinstance(array, np.ndarray) else array[()]
