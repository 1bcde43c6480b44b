"""Runs a Gaussian filter and its smoother over a timeline, and makes their results."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, Protocol

import numpy as np
from scipy import linalg

from smc.angles import wrap
from smc.errors import ModelError, StateOverflowError, ZeroLikelihoodError, check_count, warn
from smc.gaussian import passes
from smc.gaussian.passes import LARGEST_VARIANCE, NOISES, OUTPUTS, Links, Moments, Records, Rows
from smc.gaussian.series_pass import NO_TRAIL, Trail, pass_over_series
from smc.gaussian.state import State
from smc.gaussian.workspace import DETERMINED, FIXED, N_COLUMNS, N_DIFFUSE, N_KEPT, N_STATES, OPEN, new_workspace
from smc.kernels.compiler import Kernel
from smc.kernels.lanes import LANES
from smc.memory import require_memory
from smc.results.estimate import GaussianEstimate
from smc.ssm.layout import Layout
from smc.ssm.schedule import Schedule
from smc.typing import Seed

Kept = Literal["likelihood", "filtered", "predicted", "links"]
_WORK_PER_CHUNK = 200_000_000  # in rows times states cubed, since compiled code hears Ctrl-C only when it returns
_LARGEST_TRUNCATION_ERROR = 0.1
_INVOLVED = 1e-6  # A smaller share in a direction that the data leave open is taken for rounding.
_RESTARTED = "sizes", "status", "mean", "peaks", "factor", "diffuse"


class Linearisation(Protocol):
    """A way to find a model's affine maps: exactly, by derivatives, or by sigma points.

    Attributes
    ----------
    kernel : Kernel
        A forward pass, whose first argument is `model`.
    calls, first_call : array
        They are as in `passes.Rows`.
    reason : str or None
        Why the model runs on the NumPy engine, if it does.
    """

    schedule: Schedule
    kernel: Kernel
    model: Any
    calls: np.ndarray
    first_call: np.ndarray
    reason: str | None

    def failure(self, row: int) -> BaseException | None:
        """Return the error of a call that stopped the kernel at a row, if any did."""

    def take_parameters(self) -> None:
        """Take in the timeline's new parameters."""

    def take_rows(self) -> bool:
        """Take in the new rows of a reusable timeline, and return whether the traces still hold for them."""

    def time_reloader(self) -> Callable[[], None] | None:
        """Return a quicker `take_rows`, for when new times have been written over the old, if the traces allow one."""


def angular_columns(layout: Layout, columns: Iterable[Hashable]) -> np.ndarray:
    """Return whether each of some observed columns is an angle."""
    return np.array([layout.is_direction(name) for name in columns], bool)


def summarise(layout: Layout, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Return the means, with angles wrapped, and the standard deviations. That of a diffuse state is infinite."""
    means, stds = moments.means, np.sqrt(moments.variances)
    stds[np.isnan(means)] = np.inf
    return np.where(layout.angular(), wrap(means), means) if layout.angles else means.copy(), stds


def doubt_about_angles(schedule: Schedule, errors: np.ndarray) -> str | None:
    """Return a warning if the rows' truncation `errors` show that an angle's nearest turn was not enough."""
    if not (total := errors.sum()) > _LARGEST_TRUNCATION_ERROR:
        return None
    return (
        f"At {schedule.timeline.label(int(errors.argmax()))}, an angle is so uncertain that its "
        "reading may lie a whole turn away. The Kalman filter takes only the nearest turn, so it is not exact: "
        f"its log-likelihood is too low by about {total:.2g}. Use a particle method, with WrappedNormal or "
        "VonMises for a sensor whose own noise is wide."
    )


def review_angles(schedule: Schedule, errors: np.ndarray) -> bool:
    """Give any such warning, and return whether there was one."""
    if (doubt := doubt_about_angles(schedule, errors)) is not None:
        warn(doubt)
    return doubt is not None


def smooth_back(pieces: Sequence[tuple[Links, Moments]], mean: np.ndarray, factor: np.ndarray, chunk: int = 1) -> None:
    """Fill the moments of some consecutive runs with the smoothed ones, given those of the last run's variables."""
    n, (_, most, d) = len(mean), pieces[-1][1].factors.shape
    g = new_workspace(most, d + most, most)
    g.sizes[[N_STATES, N_KEPT, N_COLUMNS]] = n
    g.mean[:n] = mean
    g.factor[:n, :n] = factor
    for links, moments in reversed(pieces):
        for stop in range(len(moments.means), 0, -chunk):
            passes.backward_pass(links, g, moments, max(stop - chunk, 0), stop)


def gaussian_estimate(method: str, layout: Layout, moments: Moments, **fields: Any) -> GaussianEstimate:
    """Return the result for a user, given the `fields` that place it in time and score it."""
    mean, std = summarise(layout, moments)
    labels = tuple(layout.labels)
    return GaussianEstimate(
        method, layout.angle_labels(), _labels=labels, _mean=mean, _std=std, _factors=moments.factors, **fields
    )


class Recursion:
    """A Gaussian filter on one timeline. It can be restarted, and run again.

    Beside each row's log-likelihood, it `keeps` nothing; or the filtered moments; or those and the predicted ones; or
    the links that a smoother needs. An exact filter may also fill a `trail`.

    Attributes
    ----------
    records : Records
    moments : Moments
        The filtered moments, or after `smooth` the smoothed ones.
    n_done : int
        How many rows have been filtered. That holds after a failure too.
    paths : array of shape (states, paths, rows), or None
    """

    def __init__(self, linearisation: Linearisation, start: State, keeps: Kept, trail: Trail = NO_TRAIL) -> None:
        self.schedule = schedule = linearisation.schedule
        n_rows, d, p = len(schedule.timeline), len(schedule.model.layout.labels), len(start.flat)
        n_kept = 2 * d + p if keeps == "links" else d
        link_size = n_kept * (1 + d + p) + (d + p) ** 2 if keeps == "links" else 0
        size = 0 if keeps == "likelihood" else 8 * n_rows * (d * (p + 2 * d) + link_size)
        require_memory(size, f"The covariances of {d:,} states at {n_rows:,} rows", "Use fewer rows at a time.")

        def moments(n_rows: int, allocate: Callable[..., np.ndarray] = np.zeros) -> Moments:
            return Moments(np.zeros((n_rows, d)), allocate((n_rows, d + p, d)), np.zeros((n_rows, d)))

        # The columns of diffuse variables are written only while there are some, so they must begin as zeros.
        self.moments = moments(0 if keeps == "likelihood" else n_rows, np.zeros if p else np.empty)
        self.records = Records(
            log_likelihoods=np.empty(n_rows),
            truncation_errors=np.zeros(n_rows),
            predicted=moments(n_rows if keeps == "predicted" else 0),
            filtered=moments(0) if keeps == "links" else self.moments,
            links=Links(np.zeros((n_rows + 1 if link_size else 0, 5), np.int64), np.empty(n_rows * link_size + LANES)),
        )
        self.paths: np.ndarray | None = None
        self.n_done = 0
        self._n_states = d
        self._n_kept = n_kept
        most_sub_steps = max(1, int(schedule.timeline.events.n_sub_steps.max(initial=0)))
        self._chunk = max(1, _WORK_PER_CHUNK // ((n_kept + 8) ** 3 * most_sub_steps))
        self._trail = trail
        # A part draws the proper start of each series, but a diffuse one must be put back between them.
        self._restarts = trail is not NO_TRAIL or bool(p and schedule.timeline.pieces)
        self._attach(linearisation, start)

    def _attach(self, linearisation: Linearisation, start: State) -> None:
        """Make a workspace with room for a linearisation's calls, and go back to before the first row."""
        model, calls = self.schedule.model, linearisation.calls
        is_angle = angular_columns(model.layout, model.columns).astype(np.int64)
        readings = np.empty((len(self.schedule.timeline), len(is_angle)))
        n_outputs, n_noises = (int(calls[:, item].max(initial=0)) for item in (OUTPUTS, NOISES))
        self.linearisation = linearisation
        self.rows = Rows(calls, linearisation.first_call, readings, is_angle)
        self._workspace = new_workspace(self._n_kept, n_outputs, n_noises, len(start.flat), len(is_angle))
        self._kernel = (pass_over_series if self._restarts else linearisation.kernel).compiled
        self._start: State | None = None
        self._held: State | None = None  # what the workspace is known to hold
        d = self._n_states
        self._carried = self._workspace.factor[:d, :d], self._workspace.mean[:d], self._workspace.peaks[:d]
        self.take_readings()
        self.restart(start)
        if self._restarts:
            self._fresh = self._workspace._replace(
                **{name: getattr(self._workspace, name).copy("K") for name in _RESTARTED}
            )
            self._series = self.schedule.timeline.series

    def set_start_stds(self, states: np.ndarray, stds: np.ndarray) -> None:
        """Give some states these standard deviations at the start, in a filter that fills a trail."""
        self._fresh.factor[states, states] = stds

    @property
    def innovation_stds(self) -> np.ndarray:
        """Those of the latest reading in each column."""
        return self._workspace.innovation_stds

    def squared_distance(self) -> tuple[float, int]:
        """Return the normalised innovation squared of the latest row, and its degrees of freedom."""
        g = self._workspace
        cells = zip(self.rows.readings[-1].tolist(), g.innovations.tolist(), g.innovation_stds.tolist(), strict=True)
        scores = [innovation / std for reading, innovation, std in cells if reading == reading and std > 0]
        return sum(score * score for score in scores), len(scores)

    def take_rows(self) -> bool:
        """Take in the new rows of a reusable timeline, and return whether the traces still hold for them."""
        self.take_readings()
        return self.linearisation.take_rows()

    def take_readings(self) -> None:
        """Take in the timeline's present readings."""
        timeline = self.schedule.timeline
        self.rows.readings[:] = timeline.rows.readings.T
        self._log_unit_jacobians = timeline.log_unit_jacobians() if self.schedule.model.degrees else None

    def holds(self, state: State) -> bool:
        """Return whether a state is the one that the latest rows ended in, so that it need not be loaded."""
        return state is self._held

    def try_one_row(self) -> float | None:
        """Filter the new readings of a timeline of one row, and return their log-density.

        Return None if anything calls for an error or a warning, which `filter` would then give.
        """
        self._held = None
        self.rows.readings[0] = self.schedule.timeline.rows.readings[:, 0]
        records = self.records
        has_failed = self._kernel(self.linearisation.model, self.rows, self._workspace, records, 0, 1) >= 0
        if has_failed or records.truncation_errors.item() > _LARGEST_TRUNCATION_ERROR:
            return None
        jacobians = self._log_unit_jacobians
        return records.log_likelihoods.item() + (0.0 if jacobians is None else jacobians.item())

    def restart(self, state: State) -> None:
        """Go back to before the first row, with some state."""
        if self.holds(state):
            self.n_done = 0
            return
        g, d, p = self._workspace, self._n_states, len(state.flat)
        self._held = None
        if state is not self._start:
            self._start = state
            sizes = np.array([d, d, d, 0, False, False, False])
            self._copies = (
                (g.sizes, sizes),
                (g.mean[:d], state.mean[:d]),
                (g.peaks[:d], state.peaks[:d]),
                (g.factor[:d, :d], state.W[:d, p:]),
            )
        for target, source in self._copies:
            target[...] = source
        g.truncation_error[0] = 0.0
        if p and self.n_done:
            self.moments.factors[:, d:] = 0.0
        self.n_done = 0
        if p:
            equations = slice(g.first_equation, g.first_equation + p)
            g.diffuse[:d, :p] = state.W[:d, :p]
            g.diffuse[equations, :p] = state.W[d:, :p]
            g.mean[equations] = state.mean[d:]
            g.status[:] = state.flat
            g.sizes[N_DIFFUSE] = 0 if set(state.flat.tolist()) == {FIXED} else p

    @property
    def state(self) -> State:
        """The state after the rows that have been filtered."""
        g, d, p = self._workspace, self._n_states, len(self._workspace.status)
        if not p:
            factor, mean, peaks = self._carried
            self._held = State(factor.copy(), mean.copy(), peaks.copy(), g.status)
            return self._held
        rows = [*range(d), *range(g.first_equation, g.first_equation + p)]
        W = np.zeros((d + p, p + d))
        W[:, :p] = g.diffuse[rows, :p]
        W[:d, p:] = g.factor[:d, :d]
        return State(W, g.mean[rows], g.peaks[rows], g.status.copy())

    def filter(self, n_rows: int | None = None) -> None:
        """Filter the first `n_rows` rows, or all of them."""
        n_rows = len(self.records.log_likelihoods) if n_rows is None else n_rows
        self._held = None
        for first in range(0, n_rows, self._chunk):
            self._filter_rows(first, min(first + self._chunk, n_rows))

    def _filter_rows(self, first: int, stop: int) -> None:
        model = [self.linearisation.model]
        if self._restarts:
            model = [(*model, self._trail), self._fresh, self._series]
        row = self._kernel(*model, self.rows, self._workspace, self.records, first, stop)
        # The types of the arguments cannot change.
        self._kernel = (pass_over_series if self._restarts else self.linearisation.kernel).unchecked
        self.n_done = stop if row < 0 else row
        if self._log_unit_jacobians is not None:
            self.records.log_likelihoods[first : self.n_done] += self._log_unit_jacobians[first : self.n_done]
        if row >= 0:
            if self._restarts and np.isfinite(self._workspace.mean).all() and row + 1 in self._series_stops():
                self.require_determined(f" By {self.schedule.timeline.label(row)}, its series has ended.")
            raise self.linearisation.failure(row) or self._failure(row)

    def _series_stops(self) -> np.ndarray:
        return np.append(self.schedule.timeline.first_rows[1:], len(self._series))

    def review(self) -> None:
        """Give the errors and the warnings that depend on all the rows."""
        self.schedule.review_time()
        self.require_determined()
        self.review_angles()

    def review_angles(self) -> bool:
        """Warn if taking each angle on its nearest turn was far from exact, and return whether it was."""
        return review_angles(self.schedule, self.records.truncation_errors)

    def require_determined(self, where: str = "") -> None:
        """Raise `ModelError` if the readings have left some diffuse variable open."""
        g, model = self._workspace, self.schedule.model
        if not g.sizes[N_DIFFUSE] or OPEN not in g.status:
            return
        labels = model.layout.labels
        # The open directions are the null space of the equations, which may mix in variables that seem determined.
        free = np.flatnonzero(g.status != FIXED)
        equations, loadings = g.diffuse[g.first_equation + free][:, free], g.diffuse[: len(labels), free]
        sizes = np.abs(equations).max(axis=0)
        sizes[sizes == 0] = 1.0
        directions = np.linalg.svd(equations / sizes)[2][-np.count_nonzero(g.status == OPEN) :]
        directions = (np.where(np.abs(directions) > _INVOLVED, directions, 0.0) / sizes).T
        is_open = np.abs(loadings @ directions) > _INVOLVED * np.abs(loadings) @ np.abs(directions)
        still_open = [label for label, row in zip(labels, is_open, strict=True) if row.any()]
        diffuse = [labels[column] for name in model.diffuse for column in model.layout.columns[name]]
        raise ModelError(
            f"The data never determine the diffuse start of {still_open or diffuse}, to working precision. Give it a "
            f"proper distribution instead, add readings, or centre any regressor that lies far from zero.{where}"
        )

    def smooth(self, n_paths: int | None = None, rng: Seed = None) -> None:
        """Fill `moments` with the smoothed ones, once all the rows are filtered. If asked, draw some paths too."""
        mean, factor = self.last_variables()
        if n_paths is not None:
            self.paths = self._draw_paths(mean, factor, check_count("n_paths", n_paths), np.random.default_rng(rng))
        smooth_back(
            [(self.records.links, Moments(*(array[: self.n_done] for array in self.moments)))],
            mean,
            factor,
            self._chunk,
        )

    def estimate(self, method: str) -> GaussianEstimate:
        """Return the result for a user, under the name of a method."""
        layout = self.schedule.model.layout
        paths = None if self.paths is None else dict(zip(layout.labels, self.paths, strict=True))
        scores = self.records.log_likelihoods.copy()
        return gaussian_estimate(
            method, layout, self.moments, _log_likelihoods=scores, _paths=paths, **self.schedule.placement()
        )

    def last_variables(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the factor, given all the data, of the variables behind the last row's states."""
        g, d = self._workspace, self._n_states
        n = d + g.sizes[N_DIFFUSE]
        mean, factor = np.zeros(n), np.zeros((n, n))
        factor[:d, :d] = np.eye(d)
        if len(free := np.flatnonzero(g.status == DETERMINED)):
            equations = g.first_equation + free
            sides = np.column_stack([-g.mean[equations], np.eye(len(free))])
            solution = linalg.solve_triangular(g.diffuse[np.ix_(equations, free)], sides)
            mean[d + free] = solution[:, 0]
            factor[np.ix_(d + free, d + free)] = solution[:, 1:]
        return mean, factor

    def _draw_paths(self, mean: np.ndarray, factor: np.ndarray, n_paths: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the last row's variables, and follow the links back."""
        (n_rows, d), links = self.moments.means.shape, self.records.links
        require_memory(16 * d * n_paths * n_rows, f"{n_paths:,} paths of {n_rows:,} rows", "Ask for fewer paths.")
        paths = np.empty((d, n_paths, n_rows))
        variables = mean[:, None] + factor @ rng.standard_normal((len(mean), n_paths))
        for t in reversed(range(n_rows)):
            offset, matrix, n_outputs, n_noises, _ = links.calls[t]
            noise = matrix + len(variables) * n_outputs
            transposed = links.pool[matrix:noise].reshape(-1, n_outputs)
            noise_factor = links.pool[noise : noise + n_noises * (n_outputs - d)].reshape(n_noises, n_outputs - d).T
            outputs = links.pool[offset : offset + n_outputs, None] + transposed.T @ variables
            paths[:, :, t] = outputs[:d]
            variables = outputs[d:] + noise_factor @ rng.standard_normal((n_noises, n_paths))
        is_angle = self.schedule.model.layout.angular()
        paths[is_angle] = wrap(paths[is_angle])
        return paths

    def _failure(self, row: int) -> ValueError:
        """Return the error of a row in which no call failed: a state overflowed, or a reading was impossible."""
        g, d, where = self._workspace, self._n_states, self.schedule.timeline.label(row)
        is_finite = np.isfinite(g.mean[:d]) & np.isfinite(g.diffuse[:d]).all(axis=1)
        has_overflowed = ~(is_finite & (g.variances[:d] < LARGEST_VARIANCE))
        if has_overflowed.any():
            return StateOverflowError.at(self.schedule.model.layout.labels[has_overflowed.argmax()], where)
        return ZeroLikelihoodError(
            f"A reading in {where} has no noise, and contradicts what is known exactly by then. Check that row, or add "
            "noise to the sensor or the transition."
        )
