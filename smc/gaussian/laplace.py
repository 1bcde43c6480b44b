"""The most probable path of a smooth model, and Laplace's Gaussian approximation around it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable

import numpy as np

from smc.angles import wrap
from smc.engine.calling import Caller
from smc.engine.preparation import PreparedModel
from smc.errors import ConvergenceWarning, ModelError, ZeroLikelihoodError, collected_warnings, warn
from smc.gaussian.expansions import expanded
from smc.gaussian.extended import EXTENDED
from smc.gaussian.nonlinear import ApproximateRecursion, require_means
from smc.gaussian.riccati import Path, Policy, go_back, roll_out, spread_forward
from smc.memory import require_memory
from smc.results.estimate import LaplaceEstimate
from smc.ssm import operations
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.parts import Operation, Part
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule
from smc.ssm.start import drawing_the_start
from smc.tracks import per_track
from smc.typing import Data

_MOST_ITERATIONS = 300
_MOST_HALVINGS = 30
_CONVERGED = 1e-14  # The search ends when a step would gain less than this, in log-density.
_CLOSE = 1e-6  # Rounding may hide a gain that is smaller than this, so such a step is not tested.
_NO_ANCHORS = np.zeros((0, 0))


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
    search = PathSearch(Schedule.on_data(specify(model), data, "filter"), drawing_the_start)
    log_likelihood = search.run()
    search.schedule.review_time()
    search.review()
    means, factors = search.moments()
    layout = search.schedule.layout
    return LaplaceEstimate(
        method="Laplace smoother",
        angles=layout.angle_labels(),
        **search.schedule.placement(),
        _labels=tuple(layout.labels),
        _mean=means,
        _std=np.linalg.norm(factors, axis=1),
        _log_likelihoods=np.full(len(means), np.nan),
        _paths=None,
        _factors=factors,
        converged=search.has_converged,
        _log_likelihood=log_likelihood,
    )


class PathSearch:
    """Newton's method with a line search, over the standard normal draws of the start and of every move.

    `start_part` makes the part that draws the start, from a schedule and an operation.
    """

    def __init__(self, schedule: Schedule, start_part: Callable[[Schedule, Operation], Part]) -> None:
        model = schedule.model
        model.require_proper_start("the Laplace approximation")
        self.schedule = schedule
        self.has_converged = False
        with_start = schedule.revise([start_part(schedule, operations.move), *schedule.parts])
        self._backend, n_draws = expanded(PreparedModel(with_start, "compiled", 1))
        self._caller = Caller(self._backend)
        self._is_move = np.array([part.moves for part in self._backend.schedule.parts], np.int64)[self._caller.owners]
        self._is_angle = schedule.layout.angular().astype(np.int64)
        self._extended = _extended_smoother(Schedule(model, schedule.timeline, "linear"), start_part)

        n_calls, d = len(self._is_move), len(self._is_angle)
        width = 1 + d * (1 + d + n_draws)
        size = 8 * n_calls * (3 * width + n_draws * (d + n_draws))
        require_memory(size, f"The slopes of {n_calls:,} moves and readings", "Use fewer rows at a time.")
        self._path, self._trial = (
            Path(np.zeros((n_calls + 1, d)), np.zeros((n_calls, n_draws)), np.zeros((n_calls, width))) for _ in range(2)
        )
        self._policy = Policy(*(np.zeros((n_calls, n_draws, *shape)) for shape in ((), (d,), (n_draws,))))

    def take_parameters(self) -> None:
        self._backend.take_parameters()

    def run(self) -> float:
        """Search afresh, and return the Laplace approximation to the log-likelihood."""
        value, gain = self._begin(), math.inf
        for n_done in range(_MOST_ITERATIONS + 1):
            earlier_gain = gain
            gain, log_det = self._go_back()
            if gain < _CONVERGED or earlier_gain <= gain < _CLOSE or n_done == _MOST_ITERATIONS:
                break
            if (better := self._step(value - _CLOSE * (gain < _CLOSE))) is None:
                break
            value = better
        self.has_converged = gain < _CLOSE and not self._is_saddle()
        if not math.isfinite(log_det):
            raise ModelError("The model's slopes are not finite along the path. Use a particle method.")
        return value - log_det / 2 + float(np.sum(self.schedule.timeline.log_unit_jacobians()))

    def review(self) -> bool:
        """Warn if the latest search did not converge, and return whether that is so."""
        if not self.has_converged:
            warn(
                "The search for the most probable path did not end at a peak, so the Laplace approximation may be far "
                "off. The model may have a kink, a jump or several peaks there. Use a particle method.",
                ConvergenceWarning,
            )
        return not self.has_converged

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the path at each row, and the transposed square root of its covariance."""
        first_call = self._caller.first_call
        means = self._path.states[first_call[1:]]
        covariances = np.empty((*means.shape, means.shape[1]))
        spread_forward(self._is_move, first_call, self._path, self._policy, covariances)
        return np.where(self._is_angle, wrap(means), means), _positive_roots(covariances)

    def _begin(self) -> float:
        """Take a first path, and return its value. It is a step from the extended smoother's, or has no noise."""
        value = -math.inf
        if (anchors := self._anchors()) is not None and self._roll_out(0.0, anchors) > -math.inf:
            self._accept()
            self._go_back()
            if (first_value := self._step(-math.inf)) is not None:
                value = first_value
        no_jumps = np.full(self._path.states.shape, np.nan)
        if (plain := self._roll_out(0.0, no_jumps, must_succeed=value == -math.inf)) > value:
            self._accept()
            return plain
        if value == -math.inf:
            raise ZeroLikelihoodError("No path was found that can explain the readings. Use a particle method.")
        return value

    def _anchors(self) -> np.ndarray | None:
        """Return the extended smoother's mean at the last move of each row, and NaN elsewhere; or None if it fails."""
        if (run := self._extended) is None:
            return None
        try:
            run.linearisation.take_parameters()
            run.restart(run.start)
            run.filter()
            run.smooth()
        except (ModelError, ZeroLikelihoodError):
            return None
        moves = np.flatnonzero(self._is_move)
        rows = np.searchsorted(self._caller.first_call, moves, side="right") - 1
        is_last = np.diff(rows, append=-1) != 0
        anchors = np.full(self._path.states.shape, np.nan)
        anchors[moves[is_last]] = run.moments.means[rows[is_last]]
        return anchors

    def _step(self, least_value: float) -> float | None:
        """Take the longest step, by halves, that leads to more than some value. Return its value, or None."""
        for n_halvings in range(_MOST_HALVINGS):
            if (value := self._roll_out(0.5**n_halvings, _NO_ANCHORS)) > least_value:
                self._accept()
                return value
        return None

    def _roll_out(self, step_size: float, anchors: np.ndarray, must_succeed: bool = False) -> float:
        """Write a trial path, and return its value. That is -inf if the model is not valid along it."""
        model = self._caller.arguments, self._is_move, self._is_angle
        value, failed_call = roll_out(*model, self._path, self._policy, step_size, anchors, self._trial)
        if failed_call >= 0:
            error = self._caller.failure(int(np.searchsorted(self._caller.first_call, failed_call, side="right")) - 1)
            if must_succeed and error is not None:
                raise error
        return value if value < math.inf else -math.inf

    def _accept(self) -> None:
        self._path, self._trial = self._trial, self._path

    def _go_back(self) -> tuple[float, float]:
        """Find the policy, with each sensor's Hessian clipped to be concave. See `go_back`."""
        d, path = len(self._is_angle), self._path
        places = self._is_move == 0, slice(1 + d, 1 + d + d * d)
        hessians = path.expansions[places]
        roots = _positive_roots(-np.where(np.isfinite(hessians), hessians, 0.0).reshape(-1, d, d))
        clipped = -(roots.swapaxes(1, 2) @ roots).reshape(hessians.shape)
        path.expansions[places] = np.where(np.isfinite(hessians), clipped, np.nan)
        found = go_back(self._is_move, self._is_angle, path, self._policy)
        path.expansions[places] = hessians
        return found

    def _is_saddle(self) -> bool:
        """Return whether the sensors' own Hessians leave some direction of the draws in which the aim curves upward."""
        spare = Policy(*map(np.empty_like, self._policy))
        return math.isnan(go_back(self._is_move, self._is_angle, self._path, spare)[1])


def _extended_smoother(
    schedule: Schedule, start_part: Callable[[Schedule, Operation], Part]
) -> ApproximateRecursion | None:
    """Return the extended smoother that gives the search its start, if it applies to the model."""
    with contextlib.suppress(ModelError), collected_warnings(quiet=True):
        require_means(schedule.model)
        if len(schedule.timeline.parameters):
            schedule = schedule.revise([start_part(schedule, operations.move_unwrapped), *schedule.parts])
        return ApproximateRecursion(EXTENDED, schedule, "compiled", keeps="links")
    return None


def _positive_roots(matrices: np.ndarray) -> np.ndarray:
    """Return for each symmetric matrix an R for which R'R is that matrix without its negative eigenvalues.

    Each is first scaled to a unit diagonal, so that the states' units do not matter.
    """
    scales = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2)))
    units = np.where(scales > 0, scales, 1.0)
    values, vectors = np.linalg.eigh(matrices / units[:, None, :] / units[:, :, None])
    return np.sqrt(np.maximum(values, 0.0))[:, :, None] * vectors.swapaxes(1, 2) * scales[:, None, :]
