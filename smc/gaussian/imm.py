"""The interacting multiple model filter: a Gaussian filter for each mode. Its loop is in `imm_pass`."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from smc.engine.preparation import ENGINES, PreparedModel
from smc.errors import StateOverflowError, ZeroLikelihoodError, check_choice
from smc.gaussian.extended import EXTENDED
from smc.gaussian.imm_pass import Bank, Mixtures, extended_imm_pass, unscented_imm_pass
from smc.gaussian.modes import Modes
from smc.gaussian.nonlinear import MoreDrawsError, linearise, require_means
from smc.gaussian.passes import LARGEST_VARIANCE, NOISES, OUTPUTS, Rows
from smc.gaussian.recursion import angular_columns, review_angles
from smc.gaussian.suitability import warn_of_blind_sensors
from smc.gaussian.unscented import UNSCENTED
from smc.gaussian.workspace import new_workspace
from smc.memory import require_memory
from smc.results.mixture import MixtureEstimate
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule, with_start_part
from smc.tracks import per_track
from smc.typing import Data

_LINEARISATIONS = {
    "extended": EXTENDED._replace(kernel=extended_imm_pass),
    "unscented": UNSCENTED._replace(kernel=unscented_imm_pass),
}
_WORK_PER_CHUNK = 50_000_000  # in rows times pairs of modes times states cubed, so that Ctrl-C is heard


@per_track
@recorded
def imm_filter(
    model: StateSpaceModel,
    data: Data,
    *,
    linearisation: str = "extended",
    engine: str = "auto",
    by: Hashable = None,
    n_jobs: int = 1,
) -> MixtureEstimate:
    """Approximate the filter of a model with a few modes, by one Gaussian for each mode.

    The modes are the joint values of the whole-number states. `probabilities` gives theirs. The error of the
    approximation is not known: check it against `auto_filter`.

    Parameters
    ----------
    model : StateSpaceModel
        Its whole-number states are `Bernoulli`, `Categorical` or otherwise finite, as the mode of `Switching` is.
        Within a mode it must suit `extended_kalman_filter`. The sensors may read the mode, and the probabilities of
        switching may depend on any of the states.
    data : DataFrame, Series, array, or a list of frames
    linearisation : {"extended", "unscented"}
        How each mode's filter treats what is not linear.
    engine : {"auto", "compiled", "numpy"}
    by : column or index level, optional
        Tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a function that
        builds each track's model from its rows.
    n_jobs : int
        How many workers share out those tracks; -1 is one for each core.

    Returns
    -------
    MixtureEstimate

    Raises
    ------
    ModelError
        If a whole-number state is not finite, naming it; or if there are over 64 modes.

    References
    ----------
    Blom and Bar-Shalom (1988), The interacting multiple model algorithm for systems with Markovian switching
    coefficients.

    Examples
    --------
    >>> calm, wild = smc.models.RandomWalk(0.1, axes="x"), smc.models.RandomWalk(5, axes="x")
    >>> model = smc.StateSpaceModel(
    ...     {"x": smc.Normal(0, 1), "mode": 0},
    ...     smc.models.Switching([calm, wild], durations=20),
    ...     smc.models.Position(0.2, columns="x"),
    ... )
    >>> smc.imm_filter(model, [0.0, 0.1, 0.0, 6.0, -2.0]).probabilities("mode")[1].round(2).tolist()
    [0.0, 0.05, 0.05, 0.95, 0.95]
    """
    check_choice("linearisation", linearisation, _LINEARISATIONS)
    check_choice("engine", engine, ENGINES)
    run = InteractingFilters(Schedule.on_data(specify(model), data, "linear"), engine, linearisation)
    run.filter()
    run.schedule.review_time()
    run.review_angles()
    return run.estimate()


class InteractingFilters:
    """The IMM filter on one timeline. It can be run again, with new parameters.

    Attributes
    ----------
    kept : Mixtures
        It has each row's log-likelihood, and its mixture if the filter `keeps_mixtures`.
    n_done : int
        How many rows have been filtered. That holds after a failure too.
    """

    def __init__(
        self, schedule: Schedule, engine: str, linearisation: str = "extended", keeps_mixtures: bool = True
    ) -> None:
        require_means(schedule.model)
        self.schedule = schedule
        self._approximation = _LINEARISATIONS[linearisation]
        self._prepared = PreparedModel(with_start_part(schedule), engine, 1000)
        if not len(schedule.timeline.parameters):
            warn_of_blind_sensors(self._prepared)
        self._modes = modes = Modes(self._prepared)
        n_rows, n_modes, d = len(schedule.timeline), len(modes.values), len(schedule.layout.labels)
        n_kept = n_rows if keeps_mixtures else 0
        what = f"The covariances of {n_modes} modes at {n_rows:,} rows"
        require_memory(16 * n_kept * n_modes * d * (d + 1), what, "Use fewer rows at a time.")

        def gaussians(*shape: int) -> tuple[np.ndarray, np.ndarray]:
            return np.zeros((*shape, d)), np.zeros((*shape, d, d))

        branches = n_modes, n_modes if modes.are_read_by_sensors else 1
        self._bank = Bank(
            *(np.array(modes.columns, np.int64), modes.values, np.empty(n_modes), *gaussians(n_modes)),
            *(np.empty((n_modes, n_modes)), *gaussians(*branches), np.empty(branches)),
        )
        self.kept = Mixtures(
            np.empty(n_rows), np.empty(n_rows), np.empty((n_kept, n_modes)), *gaussians(n_kept, n_modes)
        )
        self.n_done = 0
        self._chunk = max(1, _WORK_PER_CHUNK // (n_modes**2 * (d + 8) ** 3))
        self._attach(d)

    def _attach(self, n_draws: int) -> None:
        """Linearise the model, with room for at least so many draws in each move."""
        model, d = self.schedule.model, self._bank.means.shape[1]
        self.linearisation = found = linearise(self._approximation, self._prepared, self._modes, n_draws)
        readings = np.array(self.schedule.timeline.rows.readings.T, order="C")
        is_angle = angular_columns(model.layout, model.columns).astype(np.int64)
        self._rows = Rows(found.calls, found.first_call, readings, is_angle)
        n_outputs, n_noises = (int(found.calls[:, item].max()) for item in (OUTPUTS, NOISES))
        self._workspace = new_workspace(d, n_outputs, n_noises, n_readings=len(is_angle))

    def filter(self, n_rows: int | None = None) -> None:
        """Filter the first `n_rows` rows, or all of them."""
        while True:
            try:
                return self._filter(len(self.kept.log_likelihoods) if n_rows is None else n_rows)
            except MoreDrawsError as error:
                self._attach(error.n_draws)

    def _filter(self, n_rows: int) -> None:
        bank, kept, linearisation = self._bank, self.kept, self.linearisation
        # The first move draws the start, wherever the states were.
        bank.log_weights.fill(-math.inf)
        bank.log_weights[0] = 0.0
        bank.means.fill(0.0)
        bank.factors.fill(0.0)
        row = -1
        for first in range(0, n_rows, self._chunk):
            span = first, min(first + self._chunk, n_rows)
            if (row := linearisation.kernel(linearisation.model, self._rows, self._workspace, bank, kept, *span)) >= 0:
                break
        self.n_done = n_rows if row < 0 else row
        kept.log_likelihoods[self.schedule.unweighed] = 0.0
        if self.schedule.model.degrees:
            kept.log_likelihoods[: self.n_done] += self.schedule.timeline.log_unit_jacobians()[: self.n_done]
        if row >= 0:
            raise linearisation.failure(row) or self._failure(row)

    def review_angles(self) -> bool:
        """Warn if taking each angle on its nearest turn was far from exact, and return whether it was."""
        return review_angles(self.schedule, self.kept.truncation_errors[: self.n_done])

    def estimate(self) -> MixtureEstimate:
        layout, kept = self.schedule.layout, self.kept
        with np.errstate(over="ignore"):
            has_overflowed = ~(np.sum(kept.factors**2, axis=2) < LARGEST_VARIANCE).all(axis=1)
        if has_overflowed.any():
            row, column = np.argwhere(has_overflowed)[0]
            raise StateOverflowError.at(layout.labels[column], self.schedule.timeline.label(row))
        return MixtureEstimate.of(
            "Interacting multiple model filter",
            layout.frame(self._bank.means.T, self._prepared.trial.dtypes).dtypes,
            layout.angle_labels(),
            *(kept.weights, kept.means, kept.factors),
            **self.schedule.placement(),
            _log_likelihoods=kept.log_likelihoods,
        )

    def _failure(self, row: int) -> ValueError:
        """Return the error of a row in which no call failed: a state overflowed, or no mode explains a reading."""
        where = self.schedule.timeline.label(row)
        with np.errstate(over="ignore", invalid="ignore"):
            is_bounded = (np.sum(self._bank.branch_factors**2, axis=2) < LARGEST_VARIANCE).all(axis=(0, 1))
        if not is_bounded.all():
            return StateOverflowError.at(self.schedule.layout.labels[is_bounded.argmin()], where)
        return ZeroLikelihoodError(
            f"No mode explains {where}, which reads {self.schedule.timeline.readings_in(row)}. Check that row, and any "
            "noise or probability that is exactly zero."
        )
