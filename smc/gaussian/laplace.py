"""The most probable path of a smooth model, and Laplace's Gaussian approximation around it."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from smc.angles import wrap
from smc.each_series import per_track
from smc.errors import ConvergenceWarning, ModelError, warn
from smc.gaussian.path_search import NoPathError, PathSearch, needing_traces, prepare_for_search
from smc.gaussian.turns import other_turns
from smc.results.estimate import LaplaceEstimate
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule
from smc.typing import Data

_TOLERANCE = 1e-14
_HARMLESS = 0.02
_ADVICE = "Use smc.particle_smoother, or a particle method."


@per_track
@recorded
def laplace_smoother(model: StateSpaceModel, data: Data, *, by: Hashable = None, n_jobs: int = 1) -> LaplaceEstimate:
    """Find the most probable path of the states, and approximate their distribution by a Gaussian around it.

    It works with the sensors' own densities. So it suits counts and volatility, and with `StudentT` noise it passes
    over outliers. On a linear-Gaussian model the answer is that of `kalman_smoother`. On any other, its error is not
    known, and it sees only one peak of a posterior that has several: check it against `particle_smoother`.

    Parameters
    ----------
    model : StateSpaceModel
        It must be traceable, with real states whose noise is a smooth function of normal draws.
    data : DataFrame, Series, array, or a list of frames
    by : column or index level, optional
        Tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a function that
        builds each track's model from its rows.
    n_jobs : int
        How many workers share out those tracks; -1 is one for each core.

    Returns
    -------
    LaplaceEstimate
        Its `mean` is the most probable path.

    Warns
    -----
    ConvergenceWarning
        If the search does not end at a peak.

    References
    ----------
    Durbin and Koopman (2012), Time Series Analysis by State Space Methods, section 10.6.

    Examples
    --------
    >>> class Gauge(smc.Observation):
    ...     columns = ["depth"]
    ...
    ...     def distribution(self, x, step):
    ...         return {"depth": smc.StudentT(4, x.level, 0.1)}
    >>> model = smc.StateSpaceModel({"level": smc.Normal(5, 1)}, smc.LinearGaussianTransition(1, 0.01), Gauge())
    >>> smc.laplace_smoother(model, [5.0, 5.0, 90.0, 5.0, 5.0]).mean.level.round(1).tolist()
    [5.0, 5.0, 5.0, 5.0, 5.0]
    """
    schedule = Schedule.on_data(specify(model), data, "filter")
    approximation = LaplaceApproximation(schedule)
    log_likelihoods = approximation.run()
    schedule.review_time()
    approximation.review()
    search, layout = approximation.search, schedule.layout
    factors = _positive_roots(search.covariances())
    return LaplaceEstimate(
        method="Laplace smoother",
        angles=layout.angle_labels(),
        **schedule.placement(),
        _labels=tuple(layout.labels),
        _mean=np.where(layout.angular(), wrap(search.states), search.states),
        _std=np.linalg.norm(factors, axis=1),
        _log_likelihoods=log_likelihoods,
        _looks_ahead=True,
        _paths=None,
        _factors=factors,
        converged=search.has_converged,
    )


class LaplaceApproximation:
    """The search for the most probable path, on a model that must be smooth throughout."""

    def __init__(self, schedule: Schedule) -> None:
        schedule.model.require_proper_start("the Laplace approximation")
        with needing_traces("The Laplace approximation"):
            self.search = PathSearch(prepare_for_search(schedule), _TOLERANCE)
        if omissions := self.search.expansions.omissions:
            raise ModelError(f"{omissions[0]} {_ADVICE}")

    def run(self) -> np.ndarray:
        """Search afresh, and return a term for each row. Only their sum, the log-likelihood, has a meaning."""
        search, timeline = self.search, self.search.schedule.timeline
        try:
            search.run()
        except NoPathError as error:
            raise ModelError(f"{error} {_ADVICE}") from None
        return search.log_masses() + timeline.log_unit_jacobians()

    def review(self) -> bool:
        """Warn if the latest search did not converge or has left out a turn of an angle. Return whether it has."""
        search = self.search
        if not search.has_converged:
            warn(
                "The search for the most probable path did not end at a peak, so the Laplace approximation may be far "
                "off. The model may have a kink, a jump or several peaks there. Use a particle method.",
                ConvergenceWarning,
            )
            return True
        if (missed := other_turns(search)).sum() > _HARMLESS:
            where = search.schedule.timeline.label(int(missed.argmax()))
            warn(
                f"An angle may have gone round the other way at {where}. The Laplace approximation leaves that out, so "
                f"its log-likelihood is about {missed.sum():.2g} too low. Start an unknown heading from a Uniform "
                "over one turn, whose ends are far from it; or use a particle method."
            )
        return bool(missed.sum() > _HARMLESS)


def _positive_roots(matrices: np.ndarray) -> np.ndarray:
    """Return for each symmetric matrix an R for which R'R is that matrix without its negative eigenvalues.

    Each is first scaled to a unit diagonal, so that the states' units do not matter.
    """
    scales = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2)))
    units = np.where(scales > 0, scales, 1.0)
    values, vectors = np.linalg.eigh(matrices / units[:, None, :] / units[:, :, None])
    return np.sqrt(np.maximum(values, 0.0))[:, :, None] * vectors.swapaxes(1, 2) * scales[:, None, :]
