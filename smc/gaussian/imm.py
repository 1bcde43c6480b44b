"""The interacting multiple model filter: a Gaussian filter for each mode. Its loop is in `imm_pass`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from smc.each_series import per_track
from smc.engine.preparation import ENGINES, PreparedModel
from smc.errors import StateOverflowError, ZeroLikelihoodError, check_choice
from smc.gaussian.extended import EXTENDED
from smc.gaussian.imm_pass import Bank, Mixtures, extended_imm_pass, unscented_imm_pass
from smc.gaussian.modes import Modes
from smc.gaussian.nonlinear import ByPoints, MoreDrawsError, linearise, require_means
from smc.gaussian.passes import LARGEST_VARIANCE, NOISES, OUTPUTS, Rows
from smc.gaussian.recursion import angular_columns, review_angles
from smc.gaussian.suitability import warn_of_blind_sensors
from smc.gaussian.unscented import UNSCENTED
from smc.gaussian.workspace import new_workspace
from smc.memory import require_memory
from smc.results.mixture import MixtureEstimate
from smc.ssm.layout import Layout
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule, with_start_part
from smc.typing import Data

APPROXIMATIONS = {
    "extended": EXTENDED._replace(kernel=extended_imm_pass),
    "unscented": UNSCENTED._replace(kernel=unscented_imm_pass),
}
NAME = "Interacting multiple model filter"
_WORK_PER_CHUNK = 50_000_000  # in rows times pairs of modes times states cubed, so that Ctrl-C is heard


@per_track
@recorded
def imm_filter(
    model: StateSpaceModel,
    data: Data,
    *,
    linearization: str = "extended",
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
    linearization : {"extended", "unscented"}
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
    check_choice("linearization", linearization, APPROXIMATIONS)
    check_choice("engine", engine, ENGINES)
    run = InteractingFilters(with_start_part(Schedule.on_data(specify(model), data, "linear")), engine, linearization)
    run.filter()
    run.schedule.review_time()
    run.review_angles()
    return run.estimate()


def mixture_estimate(
    method: str, layout: Layout, dtypes: dict[str, np.dtype], *mixtures: np.ndarray, **fields: Any
) -> MixtureEstimate:
    """Return the result for a user, given the weights, the means and the factors of each row's mixture."""
    by_label = pd.Series(layout.column_dtypes(dtypes), layout.labels, object)
    return MixtureEstimate._of(method, by_label, layout.angle_labels(), *mixtures, **fields)


class ModeFilters(NamedTuple):
    """What the IMM filter carries from one row to the next. The fields are as in a `Bank`."""

    values: np.ndarray
    log_weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray

    def among(self, values: np.ndarray) -> ModeFilters:
        """Return the same filters among the modes of a longer list. The other modes are impossible."""
        places = (self.values[:, None] == values).all(axis=2).argmax(axis=1)
        n_modes, n_kept = len(values), self.means.shape[1]
        log_weights = np.full(n_modes, -math.inf)
        means, factors = np.zeros((n_modes, n_kept)), np.zeros((n_modes, n_kept, n_kept))
        log_weights[places], means[places], factors[places] = self[1:]
        return ModeFilters(values, log_weights, means, factors)


class InteractingFilters:
    """The IMM filter on one timeline. It can be run again, with new parameters or new rows.

    A live filter passes the `dtypes` and the `known_modes` that its earlier rows have settled. To smooth, it has each
    filter carry further rows, and says which of those `carried_are_angles`.

    Attributes
    ----------
    kept : Mixtures
        It has each row's log-likelihood, and its mixture if the filter `keeps_mixtures`.
    start : ModeFilters
        The filters before the first row. If a part of the schedule draws the start, any one will do.
    n_done : int
        How many rows have been filtered. That holds after a failure too.
    """

    def __init__(
        self,
        schedule: Schedule,
        engine: str,
        linearization: str = "extended",
        keeps_mixtures: bool = True,
        *,
        dtypes: dict[str, np.dtype] | None = None,
        known_modes: np.ndarray | None = None,
        carried_are_angles: Sequence[bool] = (),
    ) -> None:
        require_means(schedule.model)
        self.schedule = schedule
        prepared = PreparedModel(schedule, engine, 1000, dtypes)
        self.dtypes = prepared.trial.dtypes
        if not len(schedule.timeline.parameters):
            warn_of_blind_sensors(prepared)
        modes = Modes(prepared, known_modes)
        is_angle = np.append(schedule.layout.angular(), carried_are_angles).astype(np.int64)
        n_rows, n_modes, n_states, d = (
            len(schedule.timeline),
            len(modes.values),
            len(schedule.layout.labels),
            len(is_angle),
        )
        n_kept = n_rows if keeps_mixtures else 0
        what = f"The covariances of {n_modes} modes at {n_rows:,} rows"
        require_memory(16 * (n_kept + n_modes) * n_modes * d * (d + 1), what, "Use fewer rows at a time.")

        def gaussians(*shape: int) -> tuple[np.ndarray, np.ndarray]:
            return np.zeros((*shape, d)), np.zeros((*shape, d, d))

        branches = n_modes, n_modes if modes.are_read_by_sensors else 1
        self._bank = Bank(
            *(n_states, is_angle, np.array(modes.columns, np.int64), modes.values),
            *(np.empty(n_modes), *gaussians(n_modes), np.empty((n_modes, n_modes))),
            *(*gaussians(*branches), np.empty(branches), np.zeros((*branches, 3))),
        )
        self.start = ModeFilters(modes.values[:1], np.zeros(1), *gaussians(1)).among(modes.values)
        self.kept = Mixtures(
            np.empty(n_rows), np.empty(n_rows), np.empty((n_kept, n_modes)), *gaussians(n_kept, n_modes)
        )
        self.n_done = 0
        self._chunk = max(1, _WORK_PER_CHUNK // (n_modes**2 * (d + 8) ** 3))
        self._attach(linearise(APPROXIMATIONS[linearization], prepared, modes, n_states))

    def _attach(self, linearisation: ByPoints) -> None:
        """Make a workspace with room for a linearisation's calls."""
        model, calls = self.schedule.model, linearisation.calls
        self.linearisation = linearisation
        is_angle = angular_columns(model.layout, model.columns).astype(np.int64)
        self._rows = Rows(
            calls, linearisation.first_call, np.empty((len(self.schedule.timeline), len(is_angle))), is_angle
        )
        n_outputs, n_noises = (int(calls[:, item].max(initial=0)) for item in (OUTPUTS, NOISES))
        self._workspace = new_workspace(len(self._bank.is_angle), n_outputs, n_noises, n_readings=len(is_angle))
        self._kernel = linearisation.kernel.compiled
        self.take_readings()

    def take_rows(self) -> bool:
        """Take in the new rows of a reusable timeline, and return whether the traces still hold for them."""
        self.take_readings()
        return self.linearisation.take_rows()

    def take_readings(self) -> None:
        """Take in the timeline's present readings."""
        self._rows.readings[:] = self.schedule.timeline.rows.readings.T

    @property
    def state(self) -> ModeFilters:
        """The filters after the rows that have been filtered."""
        bank = self._bank
        return ModeFilters(bank.values, bank.log_weights.copy(), bank.means.copy(), bank.factors.copy())

    def surprise(self) -> float:
        """Return the probability of readings as far out as the latest sensor's, averaged over the predicted modes."""
        log_densities, distances, counts = np.moveaxis(self._bank.fits, 2, 0)
        tails = np.where(counts > 0, special.chdtrc(counts, distances), 1.0)
        with np.errstate(all="ignore"):
            terms = np.exp(self._bank.log_joint - log_densities) * tails
        return min(float(np.sum(terms, where=np.isfinite(terms))), 1.0)

    def filter(self, n_rows: int | None = None) -> None:
        """Filter the first `n_rows` rows, or all of them."""
        while True:
            try:
                return self._filter(len(self.kept.log_likelihoods) if n_rows is None else n_rows)
            except MoreDrawsError as error:
                self._attach(self.linearisation.with_room(error.n_draws))

    def _filter(self, n_rows: int) -> None:
        bank, kept, linearisation = self._bank, self.kept, self.linearisation
        _, bank.log_weights[:], bank.means[:], bank.factors[:] = self.start
        row = -1
        for first in range(0, n_rows, self._chunk):
            span = first, min(first + self._chunk, n_rows)
            row = self._kernel(linearisation.model, self._rows, self._workspace, bank, kept, *span)
            self._kernel = linearisation.kernel.unchecked  # The types of the arguments cannot change.
            if row >= 0:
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

    def require_bounded(self) -> None:
        """Raise `StateOverflowError` if the variance of a mixture that was kept has overflowed."""
        if np.abs(self.kept.factors).max() < math.sqrt(LARGEST_VARIANCE):
            return
        row, column = np.argwhere(~(np.abs(self.kept.factors) < math.sqrt(LARGEST_VARIANCE)).all(axis=(1, 2)))[0]
        raise StateOverflowError.at(self.schedule.layout.labels[column], self.schedule.timeline.label(row))

    def estimate(self) -> MixtureEstimate:
        self.require_bounded()
        fields = self.schedule.placement() | {"_log_likelihoods": self.kept.log_likelihoods, "_paths": None}
        return mixture_estimate(NAME, self.schedule.layout, self.dtypes, *self.kept[2:], **fields)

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
