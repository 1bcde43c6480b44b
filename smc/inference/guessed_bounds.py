"""The bounds of a search: the user's own, and those that are guessed from the values that the model refuses."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from smc.errors import ConvergenceWarning, ModelError, suggest, warn
from smc.inference.likelihood import Likelihood
from smc.inference.priors import Bounds
from smc.mcmc.parameters import Space


def find_bounds(space: Space, given: Mapping[str, tuple[Any, Any]], likelihood: Likelihood) -> Bounds:
    """Return the user's bounds, and guess the others from whether the model refuses values beyond 0, -1 or 1."""
    if not isinstance(given, Mapping):
        raise ValueError(f"bounds must map a parameter's name to (low, high), got {given!r:.80}.")
    for name, pair in given.items():
        if name not in space.shapes:
            raise ModelError(f"bounds names {name!r}, which the start does not. {suggest(name, space.shapes)}")
        ends = pair if isinstance(pair, list | tuple) else ()
        if len(ends) != 2 or not all(end is None or isinstance(end, numbers.Real) for end in ends):
            raise ValueError(f"The bounds of {name!r} must be (low, high), as numbers or None; got {pair!r}.")
    start = likelihood._family.reference
    low, high = np.full(len(start), -math.inf), np.full(len(start), math.inf)
    refuses = functools.partial(_refuses, likelihood, start)
    likelihood._total(start, 50)  # Raise if the start itself is refused, so that later refusals are due to the change.
    for k, (label, value) in enumerate(zip(space.labels, start, strict=True)):
        if (name := label.partition("[")[0]) in given:
            given_low, given_high = given[name]
            low[k] = -math.inf if given_low is None else given_low
            high[k] = math.inf if given_high is None else given_high
            continue
        if value >= 0 and refuses(k, -1e-6 * (value or 1)):
            low[k] = 0
        elif abs(value) <= 1 and refuses(k, -1.000001):
            low[k] = -1
        if abs(value) <= 1 and refuses(k, 1.000001):
            high[k] = 1
    return Bounds(space.labels, low, high)


def _refuses(likelihood: Likelihood, values: np.ndarray, k: int, value: float) -> bool:
    """Return whether the filter raises on the first rows, once parameter `k` is changed to `value`."""
    try:
        likelihood._increments(np.where(np.arange(len(values)) == k, value, values), 50, 0, min(likelihood._n_rows, 50))
    except (ValueError, ArithmeticError):
        return True
    return False


def review_guessed_bounds(limits: Bounds, given: Mapping[str, Any], likelihood: Likelihood, values: np.ndarray) -> None:
    """Warn if the estimate lies near a guessed bound that the model does not impose there.

    A range that depends on other parameters, as a covariance's does, may have widened since the start.
    """
    for k, label in enumerate(limits.labels):
        if label.partition("[")[0] in given:
            continue
        for end, outward in (limits.low[k], -1), (limits.high[k], 1):
            size = abs(end) or likelihood._family.reference[k]
            if abs(values[k] - end) < 0.1 * size and not _refuses(likelihood, values, k, end + outward * 1e-6 * size):
                warn(
                    f"{label!r} was kept from passing {end:g}, which the model refused at the start but allows at the "
                    "estimate. So the top may lie beyond: search again from this estimate, or pass bounds.",
                    ConvergenceWarning,
                )
