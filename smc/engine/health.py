"""The memory of the monitor: what it carries from row to row, what it reports, and its subsample of the particles."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types

from smc.engine.feynman_kac import FeynmanKac
from smc.kernels.compiler import Pointer, aligned, floats, inlined, integers
from smc.kernels.intrinsics import at
from smc.kernels.subsample import LAGS, MOST_DIRECTIONS, SIZE, WIDTH
from smc.weights import collapse_threshold

# The causes of a failure. An entangled cloud is impoverished only along a combination of its states.
NONE, COLLAPSED, HEAVY_TAILED, ROUNDED, OUTRUN, IMPOVERISHED, ENTANGLED = range(7)
# A row of `Health.findings` has the cause of a failure there, the state at fault, and whether the filter is lost.
CAUSE, STATE, IS_LOST = range(3)

# The items of a record, which checkpoints store. Errors are in standard deviations.
HAS_FAILED = 0
DOUBT = 1  # the error that failures and near failures may have left
DRIFT = 2  # the square of the error that jitter has made common to all the particles
AUTOCORRELATION_RISK = 3  # as of the latest resampling
LONGEST_MEMORY = 4  # likewise: the share of an error that outlasts a stage, along the direction that keeps most
USUAL_LOG_LIKELIHOOD = 5  # of a row; a moving average, which is zero before the first reading
WAS_SURPRISED = 6  # by the latest readings
_FIRST_STATE = 7  # From here on, each state has the three items below.
SUMMED_PULL, LATEST_PULL, HAS_VARIED = range(3)

# The first rows of `Health.sample`. Then come the states before the stage, those after it, and room to whiten both.
PRIOR_WEIGHTS, WEIGHTS, VARIANCES, _FIRST_PREVIOUS = range(4)


class Health(NamedTuple):
    """The monitor's arrays. There are no `findings` if it is off, and no states if it watches only the weights.

    Attributes
    ----------
    least_ess : float
        Under this effective sample size, the weights have collapsed.
    drift : float
        What each resampling adds to DRIFT.
    origins : array
        As in a `FeynmanKac`. Nothing fades in an empty row that is marked there, since its moves may not stand.
    angular, variance_columns : array
        For each state, whether it is an angle; and the column that holds its variance within a particle, or -1.
    places : array of shape (2, size of the subsample)
        Those of the subsample in the cloud, and those of its ancestors.
    variances : array of shape (states, 2)
        Each state's predicted variance between the particles, and that within them.
    """

    record: np.ndarray
    findings: np.ndarray
    least_ess: float
    drift: float
    origins: np.ndarray
    angular: np.ndarray
    variance_columns: np.ndarray
    places: np.ndarray
    sample: np.ndarray
    variances: np.ndarray


HEALTH = types.NamedTuple(
    [floats(), integers(2), types.float64, types.float64, *[integers()] * 3, integers(2), floats(2), floats(2)],
    Health,
)


def new_record(n_states: int) -> np.ndarray:
    return np.zeros(_FIRST_STATE + 3 * n_states)


def new_health(
    feynman_kac: FeynmanKac,
    record: np.ndarray,
    findings: np.ndarray,
    n: int,
    angular: np.ndarray,
    variance_columns: np.ndarray,
) -> Health:
    """Return the arrays for `n` particles. With too few to compare, no states are watched."""
    n_states = len(angular) if n >= 2 * LAGS else 0
    m = min(n, SIZE) if n_states else 0
    return Health(
        record,
        findings,
        least_ess=max(collapse_threshold(n), min(n / 12, 10.0)),
        drift=0.0 if feynman_kac.jitter is None else 1 / n,
        origins=np.zeros(len(findings), np.int64) if feynman_kac.origins is None else feynman_kac.origins,
        angular=angular[:n_states],
        variance_columns=variance_columns[:n_states],
        places=np.array([np.arange(m) * n // max(m, 1)] * 2),
        sample=aligned(_FIRST_PREVIOUS + 2 * n_states + 2 * min(n_states, MOST_DIRECTIONS), WIDTH),
        variances=np.zeros((n_states, 2)),
    )


@inlined
def items_of(health: Health, state: int) -> Pointer:
    """Return a state's own items in the record."""
    return at(health.record, _FIRST_STATE + 3 * state)


@inlined
def sample_row(health: Health, row: int) -> Pointer:
    return at(health.sample, row * WIDTH)


@inlined
def previous_values(health: Health, state: int) -> Pointer:
    return sample_row(health, _FIRST_PREVIOUS + state)


@inlined
def present_values(health: Health, state: int) -> Pointer:
    """Return a state's row after the stage. Those beyond the last state's are free."""
    return sample_row(health, _FIRST_PREVIOUS + len(health.angular) + state)
