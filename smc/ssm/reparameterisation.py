"""Makes a random move a plain function of its standard normal draws, so that it can be linearised and guided.

Working with the draws rather than the states needs no density, so it serves simulators and singular noise too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from smc.distributions.generator import PRIMITIVE_DRAWS, TracingGenerator
from smc.ssm.views import States, graph_in
from smc.tracing.symbol import Symbol, spread
from smc.typing import Array

Move = Callable[[States, Any], dict[Any, Any]]
_NORMAL_FAMILY = {"standard_normal", "normal", "lognormal", "multivariate_normal", "standard_t", "laplace"}


class Reparameterisation:
    """A move of the particles `x`, as a function of its normal draws. Its other draws are made once and then held.

    Attributes
    ----------
    centre : dict
        The move's result with every reparameterised draw at zero.
    size : int
        How many normal draws are reparameterised for each particle: all but those whose ordinals are in `held`.
    has_other_draws : bool
    """

    def __init__(self, move: Move, x: States, rng: Any, held: Container[int] = ()) -> None:
        self.n = len(x)
        self.graph = graph_in(x)
        self._move = move
        self._x = x
        self._rng = rng
        self._held = held
        self._made: list[tuple[Any, Any, Any]] = []  # each held draw's kind, parameters and values
        self._first = True
        self._zero = spread(self.graph, 0.0, (self.n,))
        self.centre = self._run(None, x, final=False)
        self.size = self._n_reparameterised
        self.has_other_draws = bool(self._made)
        self._first = False

    def probe(self, noise: Array, x: States | None = None) -> dict[Any, Any]:
        """Return the result for normal draws of shape (n, size), and perhaps other states. Other draws are held."""
        return self._run(noise, x or self._x, final=False)

    def finish(self, noise: Array, x: States | None = None) -> dict[Any, Any]:
        """Return the result as `probe` does, but make afresh any held draw whose parameters have changed."""
        return self._run(noise, x or self._x, final=True)

    def _run(self, noise: Array, x: States, final: bool) -> dict[Any, Any]:
        self._noise = noise
        self._final = final
        self._n_normals = self._n_reparameterised = self._n_held = 0
        return self._move(x, _Intercepted(self) if self.graph is None else TracingGenerator(self._source))

    def _source(self, family: str, shape: tuple[int, ...], dtype: np.dtype, *parameters: Any) -> Any:
        if family != "normal" or shape[:1] != (self.n,) or not math.prod(shape):
            return self._primitive(family, shape, dtype, *parameters)
        draws = [self._normal() for _ in range(math.prod(shape[1:]))]
        return np.stack(draws, axis=-1).reshape(shape) if shape[1:] else _copy(draws[0])

    def _normal(self) -> Any:
        self._n_normals += 1
        # The noise may run out, as when a loop runs longer than it did at first.
        is_extra = self._noise is not None and self._n_reparameterised == self._noise.shape[1]
        if is_extra or self._n_normals - 1 in self._held:
            return self._primitive("normal", (self.n,), np.dtype(float))
        self._n_reparameterised += 1
        return self._zero if self._noise is None else self._noise[:, self._n_reparameterised - 1]

    def _primitive(self, family: str, shape: tuple[int, ...], dtype: np.dtype, *parameters: Any) -> Any:
        if self.graph is not None:
            return self._hold((family, shape), parameters, lambda: self._rng._source(family, shape, dtype, *parameters))
        return self._hold((family, shape), parameters, lambda: PRIMITIVE_DRAWS[family](self._rng, shape, *parameters))

    def _hold(self, kind: Any, parameters: tuple[Any, ...], draw: Callable[[], Any]) -> Any:
        """Return the draw that the first run made at this point, or a fresh one if that does not fit."""
        place = self._n_held
        self._n_held += 1
        if self._first:
            self._made.append((kind, [_copy(value) for value in parameters], draw()))
        elif not self._repeats(place, kind, parameters):
            return draw()
        return _copy(self._made[place][2])

    def _repeats(self, place: int, kind: Any, parameters: tuple[Any, ...]) -> bool:
        if place >= len(self._made) or self._made[place][0] != kind:
            return False
        return not self._final or all(map(_same, self._made[place][1], parameters))


class _Intercepted(np.random.Generator):
    """A real generator, as SciPy demands, whose draws pass through a `Reparameterisation`."""

    def __init__(self, owner: Reparameterisation) -> None:
        super().__init__(owner._rng.bit_generator)
        self._owner = owner

    def __getattribute__(self, name: str) -> Any:
        member = super().__getattribute__(name)
        if name.startswith("_") or not callable(member) or name in ("shuffle", "spawn"):
            return member

        def draw(*args: Any, **options: Any) -> Any:
            if name in _NORMAL_FAMILY and set(options) <= {"loc", "scale", "size", "mean", "sigma", "cov", "df"}:
                return getattr(TracingGenerator(self._owner._source), name)(*args, **options)
            # Take the method from the plain generator, so that its inner draws, as in `choice`, do not come back here.
            member = getattr(self._owner._rng, name)
            if "out" in options:
                return member(*args, **options)
            parameters = (*args, *options.values())
            kind = name, *options, *(_extent(value) for value in parameters)
            return self._owner._hold(kind, parameters, lambda: member(*args, **options))

        return draw


def _extent(value: Any) -> Any:
    """Return the part of an argument that may fix the shape of a draw."""
    return value if isinstance(value, int) or (isinstance(value, tuple) and np.ndim(value) == 1) else np.shape(value)


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray | Symbol) else value


def _same(a: Any, b: Any) -> bool:
    first, second = (value.terms if isinstance(value, Symbol) else value for value in (a, b))
    return np.array_equal(first, second)
