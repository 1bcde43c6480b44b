"""Slice sampling in one dimension (Neal, 2003), by stepping out and shrinking."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_MAX_STEPS = 50


class Slice:
    """A slice sampler whose width follows the size of its own moves during warm-up."""

    def __init__(self, n_warmup: int, width: float = 1.0) -> None:
        if not 0 < width < np.inf:
            raise ValueError(f"width must be positive, got {width!r}.")
        self.left_to_tune = n_warmup
        self.width = width

    def step(self, log_density: Callable[[float], float], x: float, rng: np.random.Generator) -> float:
        level = log_density(x) - rng.standard_exponential()
        low = x - self.width * rng.random()
        high = low + self.width
        steps_down = int(_MAX_STEPS * rng.random())  # Splitting the limit at random keeps the step reversible.
        for _ in range(steps_down):
            if log_density(low) <= level:
                break
            low -= self.width
        for _ in range(_MAX_STEPS - 1 - steps_down):
            if log_density(high) <= level:
                break
            high += self.width
        while True:
            new = low + (high - low) * rng.random()
            if new == x or log_density(new) > level:
                break
            low, high = (new, high) if new < x else (low, new)
        if self.left_to_tune > 0:
            self.left_to_tune -= 1
            self.width = min(0.9 * self.width + 0.3 * abs(new - x), 1e100)
        return new
