"""The generator that a simulator is given on real arrays. It notices a draw that all the particles would share."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

import numpy as np

from smc.errors import ModelError, in_library
from smc.ssm.bound import Component
from smc.tracing.checks import require_whole
from smc.typing import Array

_COPIES = (1, 3, 7, 29)  # a count of rare jumps may be the same for two of these by chance, but not for all
_MOST_PARTICLES = 5_000
_OWN_NAMES = frozenset({"irregular", "bit_generator"})


class CheckedGenerator(np.random.Generator):
    """A wrapper of a generator that counts irregular draws. It is a subclass because SciPy demands one.

    Attributes
    ----------
    irregular : Counter
        The draws that have no axis of length `n_particles`, by their place in the code, their method and their shape.
    """

    def __init__(self, rng: np.random.Generator, n_particles: int) -> None:
        super().__init__(rng.bit_generator)
        self._rng = rng
        self._n_particles = n_particles
        self.irregular: Counter[tuple[Hashable, str, tuple[int, ...]]] = Counter()

    def __getattribute__(self, name: str) -> Any:
        if name[0] == "_" or name in _OWN_NAMES:
            return object.__getattribute__(self, name)
        method = getattr(self._rng, name)
        n_particles = self._n_particles

        def draw(*args: Any, **options: Any) -> Any:
            if name in ("binomial", "multinomial"):
                if args:
                    args = _as_counts(args[0]), *args[1:]
                elif "n" in options:
                    options["n"] = _as_counts(options["n"])
            result = method(*args, **options)
            shape = getattr(result, "shape", ())
            is_irregular = n_particles not in shape and 0 not in shape
            if is_irregular and isinstance(result, np.ndarray | np.generic | int | float):
                self.irregular[_place(sys._getframe(1)), name, shape] += 1
            return result

        return draw


def require_no_shared_draw(
    simulator: Component,
    rng: CheckedGenerator,
    arrays: dict[str, Array],
    call_again: Callable[[dict[str, Array], CheckedGenerator], object],
) -> None:
    """Refuse an irregular draw that stays the same size however many particles there are.

    A draw for a subset of the particles grows with their number, and so does the count of draws in a loop over them.
    """
    places = {place for place, _, _ in rng.irregular}
    if places <= simulator.behaviour.cleared_draws:
        return
    shared = None
    with contextlib.suppress(ValueError, IndexError):  # copies of the particles may not suit it, which shows nothing
        for copies in _COPIES:
            given = {name: np.repeat(array[:_MOST_PARTICLES], copies, axis=0) for name, array in arrays.items()}
            recorder = CheckedGenerator(np.random.default_rng(0), len(next(iter(given.values()))))
            call_again(given, recorder)
            irregular = set(recorder.irregular.items())
            shared = irregular if shared is None else shared & irregular
            if not shared:
                break
        else:
            places = set()
    if shared and not places:
        method, shape = min(draw[1:] for draw, _ in shared)
        raise ModelError(
            f"It calls rng.{method} for a draw of shape {shape}, so all particles would get the same noise. Draw one "
            "for each: pass size=len(x), or (len(x), k) for k values each."
        )
    simulator.behaviour.cleared_draws |= places


def _as_counts(n: Any) -> Any:
    """Return an array of whole floats as integers, since NumPy refuses it as a number of trials."""
    if not isinstance(n, np.ndarray) or n.dtype.kind != "f":
        return n
    require_whole(n, "a binomial n")
    return n.astype(np.int64)


def _place(frame: FrameType | None) -> Hashable:
    """Return the lines through which the user's method reached a draw."""
    lines = []
    while frame is not None and not (in_library(frame) and frame.f_code.co_name == "_call"):
        lines.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(lines)
