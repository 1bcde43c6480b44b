"""The Kalman filter and smoother, for linear-Gaussian models. Their `predict` and `update` are in `step`."""

from __future__ import annotations

from collections.abc import Hashable

from smc.each_series import per_track
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.recursion import Kept, Recursion
from smc.results.estimate import GaussianEstimate
from smc.ssm.folding import with_folding
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import timeline_of_data
from smc.ssm.specification import Specification
from smc.typing import Data, Seed


@per_track
@recorded
def kalman_filter(model: StateSpaceModel, data: Data, *, by: Hashable = None, n_jobs: int = 1) -> GaussianEstimate:
    """Return the exact distribution of the states at each row given the readings so far, and the log-likelihood.

    Parameters
    ----------
    model : StateSpaceModel
        Linear-Gaussian, whether by matrices or written by hand. Covariances may be singular, and states may
        start from `Diffuse`.
    data : DataFrame, Series or array
        Indexed by time. Any cell may be missing.
    by : column or index level, optional
        Tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a function that
        builds each track's model from its rows.
    n_jobs : int
        How many workers share out those tracks; -1 is one for each core.

    Returns
    -------
    GaussianEstimate

    Raises
    ------
    ModelError
        If the model is not linear-Gaussian, naming the state or column; or if the data never determine a
        diffuse state.
    ZeroLikelihoodError
        If a reading without noise contradicts a state that is known exactly.

    References
    ----------
    Durbin and Koopman (2012), Time Series Analysis by State Space Methods, chapters 4 to 6.

    Examples
    --------
    >>> model = smc.StateSpaceModel(
    ...     {"level": smc.Diffuse()},
    ...     smc.LinearGaussianTransition(1, 1469.1),
    ...     smc.LinearGaussianObservation(1, 15099, columns=["volume"]),
    ... )
    >>> round(smc.kalman_filter(model, smc.datasets.load("nile")).log_likelihood, 4)
    -632.5456
    """
    return exact_recursion(specify(model), data, keeps="filtered").estimate("Kalman filter")


@per_track
@recorded
def kalman_smoother(
    model: StateSpaceModel,
    data: Data,
    *,
    n_paths: int | None = None,
    rng: Seed = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> GaussianEstimate:
    """Return the exact distribution of the states at each row given all the readings. See `kalman_filter`.

    With `n_paths`, the result's `paths` holds that many independent draws of the whole path, made with `rng`.
    """
    run = exact_recursion(specify(model), data, keeps="links")
    run.smooth(n_paths, rng)
    return run.estimate("Kalman smoother")


def exact_recursion(model: Specification, data: Data, keeps: Kept) -> Recursion:
    """Return the finished forward pass of a linear-Gaussian model."""
    timeline = timeline_of_data(model, data)
    start = linear_start(model)
    run = Recursion(with_folding(model, timeline, "linear", LinearSystem), start, keeps)
    run.filter()
    run.review()
    return run
