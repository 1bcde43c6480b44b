"""Makes a random move a plain function of its standard normal draws, so that it can be linearised and steered.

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

Move = Callable[[States, Any], dict[Any, Any]]
_NORMAL_FAMILY = {"standard_normal", "normal", "lognormal", "multivariate_normal", "standard_t"}


class Reparameterisation:
    """A move of the particles `x`, whose other draws are made once and then held.

    Attributes
    ----------
    centre : dict
        The move's result with every steered draw at zero.
    size : int
        How many normal draws are steered for each particle: all but those whose ordinals are in `held`.
    has_other_draws : bool
    """

    def __init__(self, move: Move, x: States, rng: Any, held: Container[int] = ()) -> None:
        self.n, self.graph = len(x), graph_in(x)
        self._move, self._x, self._rng, self._held = move, x, rng, held
        self._made: list[tuple[Any, Any, Any]] = []  # each held draw's kind, parameters and values
        self._first, self._zero = True, spread(self.graph, 0.0, (self.n,))
        self.centre = self._run(None, x, final=False)
        self.size, self.has_other_draws, self._first = self._n_steered, bool(self._made), False

    def probe(self, noise: Any, x: States | None = None) -> dict[Any, Any]:
        """The result for steered draws of shape (n, size), and perhaps other states, with the other draws held."""
        return self._run(noise, x or self._x, final=False)

    def finish(self, noise: Any, x: States | None = None) -> dict[Any, Any]:
        """As `probe`, but a draw whose law the steering has changed is made afresh."""
        return self._run(noise, x or self._x, final=True)

    def _run(self, noise: Any, x: States, final: bool) -> dict[Any, Any]:
        self._noise, self._final = noise, final
        self._n_normals = self._n_steered = self._n_held = 0
        return self._move(x, _Intercepted(self) if self.graph is None else TracingGenerator(self._source))

    def _source(self, law: str, shape: tuple[int, ...], dtype: np.dtype, *parameters: Any) -> Any:
        if law != "normal" or shape[:1] != (self.n,) or not math.prod(shape):
            return self._primitive(law, shape, dtype, *parameters)
        draws = [self._normal() for _ in range(math.prod(shape[1:]))]
        return np.stack(draws, axis=-1).reshape(shape) if shape[1:] else _copy(draws[0])

    def _normal(self) -> Any:
        self._n_normals += 1
        spare = self._noise is not None and self._n_steered == self._noise.shape[1]  # as from a loop that ran longer
        if spare or self._n_normals - 1 in self._held:
            return self._primitive("normal", (self.n,), np.dtype(float))
        self._n_steered += 1
        return self._zero if self._noise is None else self._noise[:, self._n_steered - 1]

    def _primitive(self, law: str, shape: tuple[int, ...], dtype: np.dtype, *parameters: Any) -> Any:
        if self.graph is not None:
            return self._hold((law, shape), parameters, lambda: self._rng._source(law, shape, dtype, *parameters))
        return self._hold((law, shape), parameters, lambda: PRIMITIVE_DRAWS[law](self._rng, shape, *parameters))

    def _hold(self, kind: Any, parameters: tuple[Any, ...], draw: Callable[[], Any]) -> Any:
        place, self._n_held = self._n_held, self._n_held + 1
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

    def __init__(self, steering: Reparameterisation) -> None:
        super().__init__(steering._rng.bit_generator)
        self._steering = steering

    def __getattribute__(self, name: str) -> Any:
        member = super().__getattribute__(name)
        if name.startswith("_") or not callable(member) or name in ("shuffle", "spawn"):
            return member

        def draw(*args: Any, **options: Any) -> Any:
            if name in _NORMAL_FAMILY and set(options) <= {"loc", "scale", "size", "mean", "sigma", "cov", "df"}:
                return getattr(TracingGenerator(self._steering._source), name)(*args, **options)
            member = getattr(
                self._steering._rng, name
            )  # Its own further draws, as in `choice`, must not come back here.
            if "out" in options:
                return member(*args, **options)
            parameters = (*args, *options.values())
            kind = name, *options, *(_extent(value) for value in parameters)
            return self._steering._hold(kind, parameters, lambda: member(*args, **options))

        return draw


def _extent(value: Any) -> Any:
    """What of an argument may fix the shape of a draw."""
    return value if isinstance(value, int) or (isinstance(value, tuple) and np.ndim(value) == 1) else np.shape(value)


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray | Symbol) else value


def _same(a: Any, b: Any) -> bool:
    first, second = (value.terms if isinstance(value, Symbol) else value for value in (a, b))
    return np.array_equal(first, second)
