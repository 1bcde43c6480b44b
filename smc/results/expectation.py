"""A Monte Carlo estimate with its error."""

from __future__ import annotations

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smc.diagnostics import pareto_k
from smc.errors import DegeneracyWarning, warn

MOST_PARETO_K = 0.7
_LEAST_FOR_TAILS = 1000
_MOST_VALUES = 1000


class Expectation(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: Any
    se: Any


@dataclass(frozen=True)
class Average:
    """An estimate, its standard error, and the number of draws behind them."""

    value: Any
    se: Any
    n_samples: int


def values_of(f: Callable[[Any], Any], draws: Sized, counted: np.ndarray | bool = True) -> np.ndarray:
    """Return ``f(draws)``, which must be finite for each draw that is `counted`. The others' values are zero."""
    n_draws = len(draws)
    values = np.asarray(f(draws), dtype=float)
    if values.shape[:1] != (n_draws,):
        raise ValueError(f"f must return a value for each draw, shape ({n_draws}, ...); got shape {values.shape}.")
    values = np.where(counted, values.T, 0.0).T
    if n_bad := np.count_nonzero(~np.isfinite(values).reshape(n_draws, -1).all(axis=1)):
        raise ValueError(f"f is NaN or infinite at {n_bad:,} of {n_draws:,} draws.")
    return values


def warn_if_heavy_tailed(terms: np.ndarray) -> None:
    """Warn if the independent terms of a mean, with shape (n, ...), have tails too heavy to trust its error."""
    for column in np.abs(terms).reshape(len(terms), -1).T:
        sizes = column[column > 0]
        if len(sizes) >= _LEAST_FOR_TAILS and (k := pareto_k(np.log(sizes))) > MOST_PARETO_K:
            warn(
                f"The values being averaged have a Pareto k of {k:.2f} (up to {MOST_PARETO_K} is safe), so the "
                "estimate and its error may be far off, if the mean exists. Draw more often where f is large.",
                DegeneracyWarning,
            )
            return


def marginal_table(column: pd.Series, expectation: Callable[[Any], Expectation]) -> pd.DataFrame:
    """Return the probability of each value in a discrete column of draws, with its standard error."""
    values = np.unique(column)
    if len(values) > _MOST_VALUES:
        raise ValueError(f"{column.name!r} takes {len(values):,} values. For a continuous one, use expectation.")
    estimates = [expectation(lambda _, value=value: column == value) for value in values]
    table = pd.DataFrame(estimates, index=pd.Index(values, name=column.name), dtype=float)
    return table.set_axis(["probability", "se"], axis=1)
