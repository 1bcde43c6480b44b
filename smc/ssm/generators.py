"""The random generators that a user's code may draw from: the one that it is given, and any others."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from smc.distributions.generator import TracingGenerator

# What a call is given to draw from: a real generator, its stand-in in a trace, or None if nothing is drawn.
Rng = np.random.Generator | TracingGenerator | None
GENERATORS = np.random.Generator | np.random.RandomState | random.Random
GLOBAL_GENERATOR = np.random.mtrand._rand  # behind np.random.normal and the like, and SciPy's rvs


def scipy_generator(value: Any) -> Any:
    """Return the generator from which a SciPy distribution draws by default, or None for any other value."""
    return getattr(value, "random_state", None) if type(value).__module__.startswith("scipy.stats") else None


def state_of(generator: Any) -> Any:
    """Return a value that changes with each draw."""
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    is_modern = isinstance(generator, np.random.Generator)
    state = generator.bit_generator.state if is_modern else generator.get_state(legacy=False)
    inner = {name: np.asarray(value).tolist() for name, value in state.pop("state").items()}
    return inner, repr(state)


def global_generators() -> Any:
    """Return a value that changes with each draw from the global generator of NumPy or of Python."""
    _, words, place, *_ = GLOBAL_GENERATOR.get_state()
    return np.asarray(words).tobytes(), place, random.getstate()


def reseed(generator: Any, seed: list[int]) -> None:
    number = int(np.random.default_rng(seed).integers(2**32))
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(number).state
    else:
        generator.seed(number)
