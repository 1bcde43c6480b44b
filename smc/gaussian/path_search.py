"""The search for the most probable path: Newton's method with a line search, over the standard normal draws."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from smc.engine.preparation import PreparedModel
from smc.errors import ModelError, ZeroLikelihoodError, collected_warnings
from smc.gaussian.expansions import Expansions
from smc.gaussian.extended import EXTENDED
from smc.gaussian.nonlinear import ApproximateRecursion, require_means
from smc.gaussian.riccati import SENSOR, Path, Policy, go_back, roll_out, spread_forward
from smc.gaussian.small_matrices import clip_to_concave
from smc.memory import require_memory
from smc.ssm import operations
from smc.ssm.schedule import Schedule, with_start_part
from smc.tracing.graph import UntraceableError

_MOST_ITERATIONS = 300
_MOST_HALVINGS = 30
_OVERSHOOT = 1e4  # A step has overshot if its value is this many times worse than that of half of it.
_CLOSE = 1e-6  # Rounding may hide a gain that is smaller than this, so such a step is not tested.
_NO_ANCHORS = np.zeros((0, 0))


class NoPathError(ModelError):
    """The search has found no path along which the model is valid and has finite slopes."""


@contextlib.contextmanager
def needing_traces(method: str) -> Iterator[None]:
    """Turn a failure to trace into an error that says why this method cannot fall back to the NumPy engine."""
    try:
        yield
    except (ModelError, UntraceableError) as error:
        cause = error if isinstance(error, UntraceableError) else error.__cause__
        if not isinstance(cause, UntraceableError):
            raise
        raise ModelError(
            f"{method} needs the model's slopes, and the compiled engine cannot trace {cause}. Rewrite that, or use "
            "the guided or the bootstrap filter."
        ) from cause


def prepare_for_search(schedule: Schedule) -> PreparedModel:
    """Trace a model. A part draws its start, so that those draws are searched as any others are."""
    return PreparedModel(with_start_part(schedule), "compiled", 1)


class PathSearch:
    """A search on a model from `prepare_for_search`. It ends when a step would gain less than `tolerance`.

    The sensors' Hessians are clipped if the policy would give some draw a standard deviation beyond `widest`.
    What it finds depends only on the model and the data, and never on an earlier search.

    Attributes
    ----------
    expansions : Expansions
    path : Path
    policy : Policy
    has_converged : bool
        Whether the latest search ended at a peak.
    """

    def __init__(self, prepared: PreparedModel, tolerance: float, widest: float = math.inf) -> None:
        self.schedule = schedule = prepared.schedule
        self.expansions = Expansions(prepared)
        self.calls = self.expansions.calls
        self.has_converged = self._is_saddle = False
        self._widest = widest
        self.tolerance = tolerance
        self._extended = None if self.expansions.is_log_concave else _extended_smoother(schedule)

        n_calls, n_rows = len(self.calls.kinds), len(schedule.timeline)
        d, q = len(schedule.layout.labels), self.expansions.n_draws
        size = 8 * n_calls * (d + q + 2) ** 2 * 4
        require_memory(size, f"The slopes of {n_calls:,} moves and readings", "Use fewer rows at a time.")
        self.path, self._trial = (Path(np.zeros((n_calls + 1, d + q)), np.zeros(n_calls)) for _ in range(2))
        shapes = (n_calls, q), (n_calls, q, d), (n_calls, q, q), (n_rows, d), (n_rows, d, d)
        self.policy = Policy(*map(np.zeros, shapes))
        self._no_jumps = np.full((n_calls, d), np.nan)
        self.moves = np.flatnonzero(self.calls.kinds != SENSOR)
        self.row_of_call = np.repeat(np.arange(n_rows), np.diff(self.calls.first_call))

    def run(self, guess: np.ndarray | None = None, most_iterations: int = _MOST_ITERATIONS) -> None:
        """Search for a peak. A `guess` at the states of each row need not be a path that the model can take."""
        if (value := self._begin() if guess is None else self._step_from(guess, -math.inf)) is None:
            raise NoPathError("No path was found near the guess.")
        self._climb(value, most_iterations)

    @property
    def states(self) -> np.ndarray:
        """The path at the end of each row."""
        return self.path.points[self.calls.first_call[1:], : self._no_jumps.shape[1]]

    def covariances(self) -> np.ndarray:
        """Return the covariance of the Gaussian around the path, at the end of each row."""
        covariances = np.empty_like(self.policy.curvatures)
        spread_forward(self.calls, self.policy, covariances)
        return covariances

    def log_masses(self) -> np.ndarray:
        """Return each row's term of the Laplace approximation to the log-likelihood."""
        terms = self.path.terms.copy()
        terms[self.moves] += np.log(self.policy.roots.diagonal(axis1=1, axis2=2)[self.moves]).sum(axis=1)
        return np.bincount(self.row_of_call, terms, len(self.schedule.timeline))

    def shifts_raising(self, state: int) -> np.ndarray:
        """Return the shifts that raise a state's sum over the readings by one standard deviation of the Gaussian."""
        places, expansions = (self.calls.sensors, 1 + state), self.calls.expansions
        gradients, policy = expansions[places], Policy(*map(np.zeros_like, self.policy))
        pull = 1 / np.sqrt(self.covariances()[:, state, state].sum())  # Any would do, but this one does not round away.
        expansions[places] = gradients + pull
        go_back.unchecked(self.calls, self.path, policy)
        expansions[places] = gradients
        shifts = policy.shifts - self.policy.shifts
        whitened = np.linalg.solve(self.policy.roots[self.moves].swapaxes(1, 2), shifts[self.moves, :, None])
        return shifts / np.linalg.norm(whitened)

    def fall(self, shifts: np.ndarray, distance: float) -> float:
        """Return how far the objective falls along some shifts. This overwrites the expansions."""
        policy = self.policy._replace(shifts=shifts)
        roll_out.unchecked(self.expansions.steps, self.calls, self.path, policy, distance, _NO_ANCHORS, self._trial)
        return float(np.sum(self.path.terms - self._trial.terms))

    def scale_hessians(self, factor: float) -> None:
        """Make the Gaussian around the same path wider or narrower, by scaling each sensor's curvature."""
        d = self._no_jumps.shape[1]
        self.calls.expansions[self.calls.sensors, 1 + d : 1 + d + d * d] *= factor
        go_back.unchecked(self.calls, self.path, self.policy)

    def _go_back(self) -> float:
        """Find the policy, and return what a whole step should gain.

        One sensor's Hessian need not be concave, as its neighbours' often make up for it. Only if they do not is each
        clipped to be concave, which makes the Gaussian narrower than it should be and the steps shorter.
        """
        gain = go_back.unchecked(self.calls, self.path, self.policy)
        self._is_saddle = math.isnan(gain)
        if self._is_saddle or (not self.expansions.is_log_concave and self.policy.roots.max() > self._widest):
            d = self._no_jumps.shape[1]
            clip_to_concave.unchecked(self.calls.expansions, self.calls.sensors, 1 + d, d)
            gain = go_back.unchecked(self.calls, self.path, self.policy)
        return gain

    def _begin(self) -> float:
        """Take the path that has no noise, or a step off a rough guess if that is better. Return its value."""
        value = self._start_at(self._no_jumps)
        if (guess := self._guess(value)) is not None:
            better = self._step_from(guess, value)
            value = self._start_at(self._no_jumps) if better is None else better
        if value == -math.inf:
            where = self.schedule.timeline.label(int(self.row_of_call[np.argmin(np.isfinite(self.path.terms))]))
            raise NoPathError(f"No path was found along which the model is valid and can explain {where}.")
        return value

    def _climb(self, value: float, most_iterations: int) -> None:
        gain = math.inf
        for n_done in range(most_iterations + 1):
            earlier_gain, gain = gain, self._go_back()
            if not math.isfinite(gain):
                raise NoPathError("The model's slopes are not finite along the path.")
            if gain < self.tolerance or earlier_gain <= gain < _CLOSE or n_done == most_iterations:
                break
            if (better := self._step(value - _CLOSE * (gain < _CLOSE))) is None:
                self._roll_out(0.0, _NO_ANCHORS)  # This brings back the path's own expansions.
                self._go_back()
                break
            value = better
        self.has_converged = gain < max(self.tolerance, _CLOSE) and not self._is_saddle

    def _guess(self, value: float) -> np.ndarray | None:
        """Return the extended smoother's means; or else the first states, if the path with no noise leaves them."""
        if (run := self._extended) is not None:
            with contextlib.suppress(ModelError, ZeroLikelihoodError):
                run.linearisation.take_parameters()
                run.restart(run.start)
                run.filter()
                run.smooth()
                return run.moments.means
        d = self._no_jumps.shape[1]
        first, last = self.path.points[self.calls.first_call[1], :d], self.path.points[-1, :d]
        if value > -math.inf and all(map(math.isclose, first, last)):
            return None
        return np.tile(first, (len(self.schedule.timeline), 1))

    def _step_from(self, guess: np.ndarray, least_value: float) -> float | None:
        """Expand the model around a guess, to which the last move of each row jumps, and take a `_step` from there."""
        rows = self.row_of_call[self.moves]
        is_last = np.diff(rows, append=-1) != 0
        anchors = self._no_jumps.copy()
        anchors[self.moves[is_last]] = guess[rows[is_last]]
        if self._start_at(anchors) == -math.inf or not math.isfinite(self._go_back()):
            return None
        # A guess has no value to improve on. A whole step is best, unless it overshoots on an exponential.
        step_size, value = 1.0, self._roll_out(1.0, _NO_ANCHORS)
        for _ in range(_MOST_HALVINGS):
            if value > -_OVERSHOOT * abs(shorter := self._roll_out(step_size / 2, _NO_ANCHORS)):
                break
            step_size, value = step_size / 2, shorter
        return self._step(least_value, step_size)

    def _start_at(self, anchors: np.ndarray) -> float:
        value = self._roll_out(0.0, anchors)
        self.path, self._trial = self._trial, self.path
        return value

    def _step(self, least_value: float, longest: float = 1.0) -> float | None:
        """Take the longest step, by halves, that leads to more than some value. Return its value, or None."""
        for n_halvings in range(_MOST_HALVINGS):
            if (value := self._roll_out(longest * 0.5**n_halvings, _NO_ANCHORS)) > least_value:
                self.path, self._trial = self._trial, self.path
                return value
        return None

    def _roll_out(self, step_size: float, anchors: np.ndarray) -> float:
        """Write a trial path, and return its value. That is -inf if the model is not valid along it."""
        model = self.expansions.steps, self.calls
        value = roll_out.unchecked(*model, self.path, self.policy, step_size, anchors, self._trial)
        return value if value < math.inf else -math.inf


def _extended_smoother(schedule: Schedule) -> ApproximateRecursion | None:
    """Return the extended smoother that gives the search its first guess, if it applies to the model."""
    with contextlib.suppress(ModelError), collected_warnings(quiet=True):
        require_means(schedule.model)
        linear = Schedule(schedule.model, schedule.timeline, "linear")
        if len(schedule.timeline.parameters) and not linear.has_start_part:
            start = dataclasses.replace(schedule.parts[0], operation=operations.move_unwrapped)
            linear = linear.revise([start, *linear.parts])
        return ApproximateRecursion(EXTENDED, linear, "compiled", keeps="links")
    return None
