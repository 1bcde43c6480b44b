"""Scores of one-step predictions, and tests of whether they behave as the model says that they should."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd
from scipy import special

from smc.angles import wrap
from smc.automatic.routines import choose_filter
from smc.checks.predictions import by_kalman, squared_distance
from smc.checks.sampled import by_distributions, by_particles
from smc.errors import (
    DataError,
    DegeneracyWarning,
    check_choice,
    suggest,
    warn,
)
from smc.gaussian.extended import extended_kalman_filter
from smc.gaussian.imm import imm_filter
from smc.gaussian.unscented import unscented_kalman_filter
from smc.hmm.filtering import hmm_filter
from smc.particle.options import METHODS, Options, refuse_twisted
from smc.results.checks import Checks
from smc.results.estimate import Estimate
from smc.schedule.cells import read_numbers
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule, series_of
from smc.ssm.specification import Specification
from smc.typing import Data, Seed

_LEVEL = 0.01  # the significance level of all the tests together
_LAGS = 5  # in the Ljung-Box test
_MOST_UNTESTED = 0.25  # A filter that is lost for more than this share of the readings has failed the check.
_TINY = 1e-300
_WITHOUT_PARTICLES: dict[str, tuple[Callable[..., Estimate], str]] = {
    "extended": (extended_kalman_filter, "the extended Kalman filter"),
    "unscented": (unscented_kalman_filter, "the unscented Kalman filter"),
    "imm": (imm_filter, "the interacting multiple model filter"),
    "hmm": (hmm_filter, "the hidden Markov filter"),
}


@recorded
def check(
    model: StateSpaceModel,
    data: Data,
    *,
    truth: pd.DataFrame | None = None,
    method: str = "auto",
    n_particles: int = 10_000,
    engine: str = "auto",
    rng: Seed = None,
    by: Hashable = None,
) -> Checks:
    """Judge a model by how well it predicts each row from the rows before it.

    A filter can look healthy on a wrong model, such as one with the wrong time unit. Its predictions cannot: they
    come out biased, too narrow, too wide, or wrong in the same way row after row.

    So do those of a filter that has lost the posterior. They are left out of the tests. If they are over a quarter of
    the rows, and the others do not show that the model is wrong, the verdict is "inconclusive".

    Parameters
    ----------
    truth : DataFrame, optional
        The true values of some or all of the states, at some or all of the times. It adds `rmse` and `nees`.
    method : str
        "kalman", "extended", "unscented", "hmm", "imm", or a method of `particle_filter`. "auto" is the one that
        `auto_filter` chooses.
    n_particles : int
        The size of the filter, and the number of draws from which each row is predicted.
    by : column or index level, optional
        Tells apart independent series in one long frame. Their predictions are tested together, and the result is
        indexed by series and time. `truth` must then name its series in the same way. The method is chosen for the
        longest series.

    References
    ----------
    Czado, Gneiting and Held (2009), Predictive model assessment for count data. Bar-Shalom, Li and Kirubarajan
    (2001), Estimation with Applications to Tracking and Navigation, section 5.4.

    Examples
    --------
    >>> nile = smc.datasets.load("nile")
    >>> for noise in (123, 60):
    ...     print(smc.check(smc.models.structural([smc.models.LocalLevel(38)], noise, column="volume"), nile).passed)
    True
    False
    """
    refuse_twisted(method, "check")
    check_choice("method", method, ["auto", "kalman", *_WITHOUT_PARTICLES, *METHODS])
    options = Options(n_particles, engine=engine)
    specification = specify(model)
    generator = np.random.default_rng(rng)
    if method == "auto":
        method = choose_filter(model, data if by is None else _longest(specification, data, by), engine, generator)
    if by is not None and isinstance(truth, pd.DataFrame):
        truth = truth.set_index(by, append=True) if by in truth.columns else truth
        truth = truth.swaplevel() if truth.index.names[1:] == [by] else truth
    if method == "kalman":
        schedule = Schedule.on_data(specification, data, "linear", by)
        true_states = _aligned(truth, schedule.index, schedule.layout.labels)
        predictions, source = by_kalman(schedule), "the Kalman filter"
    else:
        specification.require_proper_start("predictions by simulation")
        schedule = Schedule.on_data(specification, data, "filter", by)
        true_states = _aligned(truth, schedule.index, schedule.layout.labels)
        if method in _WITHOUT_PARTICLES:
            routine, source = _WITHOUT_PARTICLES[method]
            parts = [data] if by is None else list(series_of(specification, data, by).values())
            estimates = [routine(model, part, engine=engine) for part in parts]
            predictions = by_distributions(schedule, estimates, options, generator)
        else:
            predictions = by_particles(schedule, dataclasses.replace(options, method=method), generator)
            source = f"{options.n_particles:,} particles" + ("" if method == "bootstrap" else f" ({METHODS[method]})")
    n_untested = np.count_nonzero(schedule.weighed & ~predictions.is_trusted)
    failure = predictions.failure if n_untested > _MOST_UNTESTED * np.count_nonzero(schedule.weighed) else None
    if failure is not None:
        warn(failure, DegeneracyWarning)

    index = schedule.index
    columns = specification.columns
    layout = specification.layout
    errors = predictions.means - true_states
    errors[:, layout.angular()] = wrap(errors[:, layout.angular()])
    nees = np.full((len(index), 2), np.nan)
    for row in np.flatnonzero(~np.isnan(errors).all(axis=1)):
        nees[row] = squared_distance(errors[row], predictions.covariances[row])
    scores = {
        "log_likelihood": np.where(schedule.weighed, predictions.log_likelihoods, np.nan),
        "nis": predictions.nis,
        "n_readings": predictions.n_readings,
        "nees": nees[:, 0],
        "n_states": nees[:, 1],
    }
    tests = [_tests(column[~np.isnan(column)]) for column in predictions.residuals[predictions.is_trusted].T]
    table = pd.DataFrame(tests, pd.Index(columns, name="column"))
    return Checks(
        method=f"One-step predictions by {source}",
        problems=_problems(table),
        _pit=pd.DataFrame(predictions.pit, index, columns),
        _residuals=pd.DataFrame(predictions.residuals, index, columns),
        _rows=pd.DataFrame(scores, index),
        _tests=table,
        _errors=None if truth is None else pd.DataFrame(errors, index, layout.labels).dropna(axis=1, how="all"),
        _evidence=schedule.evidence(),
        _n_untested=int(n_untested),
        _failure=failure,
    )


def _longest(model: Specification, data: Data, by: Hashable) -> list[pd.DataFrame]:
    return max(series_of(model, data, by).values(), key=lambda frames: sum(map(len, frames)))


def _aligned(truth: pd.DataFrame | pd.Series | None, index: pd.Index, labels: list[str]) -> np.ndarray:
    """Return the truth as an array of shape (rows, states), with NaN where it is not known."""
    table = np.full((len(index), len(labels)), np.nan)
    if truth is None:
        return table
    truth = truth.to_frame() if isinstance(truth, pd.Series) else truth
    shared = [label for label in labels if label in truth] if isinstance(truth, pd.DataFrame) else []
    if not shared:
        names = list(getattr(truth, "columns", ()))
        raise DataError(f"truth must be a frame with a column for some of {labels}. {suggest(labels[0], names)}")
    if not truth.index.equals(index):
        truth = truth[~truth.index.duplicated(keep="last")].reindex(index)
    for label in shared:
        table[:, labels.index(label)] = read_numbers(truth, label)
    if np.isnan(table).all():
        raise DataError("truth has none of the data's times. Give it the same index, or interpolate it onto that.")
    return table


def _tests(z: np.ndarray) -> dict[str, float]:
    """Test whether a column's residuals `z` are independent and standard normal. Return statistics and p-values."""
    n = len(z)
    if not n:
        return {"n": 0}
    lags = np.arange(1, min(_LAGS, n // 5) + 1)
    bounded = np.clip(z, -4, 4)  # so that one outlier is reported as that, and not as a bias or a spread
    centred = bounded - bounded.mean()
    sum_of_squares = np.sum(bounded**2)
    correlations = np.array([centred[lag:] @ centred[:-lag] for lag in lags]) / max(centred @ centred, _TINY)
    ljung_box = n * (n + 2) * np.sum(correlations**2 / (n - lags))
    return {
        "n": n,
        "mean": z.mean(),
        "rms": math.sqrt(np.mean(z**2)),
        "autocorrelation": correlations[0] if len(lags) else math.nan,
        "largest": np.abs(z).max(),
        "p_bias": 2 * special.ndtr(-abs(bounded.sum()) / math.sqrt(n)),
        "p_spread": 2 * min(special.chdtr(n, sum_of_squares), special.chdtrc(n, sum_of_squares)),
        "p_memory": special.chdtrc(len(lags), ljung_box) if len(lags) else 1.0,
        "p_outlier": -math.expm1(n * math.log1p(-min(2 * special.ndtr(-np.abs(z).max()), 1 - 1e-16))),
    }


def _problems(tests: pd.DataFrame) -> tuple[str, ...]:
    """Describe each failed test. Bonferroni's bound shares `_LEVEL` among them all."""
    tested = tests[tests.n > 0]
    threshold = _LEVEL / max(4 * len(tested), 1)
    found = []
    for column, row in tested.iterrows():
        if row.p_bias < threshold:
            side = "above" if row["mean"] > 0 else "below"
            found.append(
                f"{column!r} lies {abs(row['mean']):.2g} standard deviations {side} its predictions on average"
            )
        if row.p_spread < threshold:
            width = "too narrow" if row.rms > 1 else "too wide"
            found.append(
                f"the predictions of {column!r} are {width}: its errors are {row.rms:.2g} times as large as predicted"
            )
        if row.p_memory < threshold:
            found.append(
                f"the errors of {column!r} persist from row to row (autocorrelation {row.autocorrelation:.2f})"
            )
        if row.p_outlier < threshold and row.p_spread >= threshold:
            found.append(f"{column!r} has an outlier, {row.largest:.2g} standard deviations from its prediction")
    return tuple(found)
