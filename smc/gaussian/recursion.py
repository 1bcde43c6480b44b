"""What the exact and the approximate Kalman routines share: the forward pass's arrays, smoothing, and results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from smc.angles import wrap
from smc.errors import ModelError, StateOverflowError, ZeroLikelihoodError, check_count, warn
from smc.kernels import gaussian, passes
from smc.memory import require_room
from smc.results.estimate import GaussianEstimate
from smc.ssm.layout import Layout
from smc.ssm.schedule import Schedule

_WORK_PER_CHUNK = 20_000_000  # rows times states cubed; compiled code hears Ctrl-C only when it returns
_MOST_LEFT_OUT = 0.1


class State(NamedTuple):
    """What passes from row to row: the rows of the states, then of the diffuse equations. Checkpoints store these."""

    W: np.ndarray
    mean: np.ndarray
    peaks: np.ndarray
    flat: np.ndarray

    @classmethod
    def at(cls, start: np.ndarray) -> State:
        """From [mean | diffuse columns | noise factor]."""
        p = start.shape[1] - 1 - len(start)
        rows = np.vstack([start, np.zeros((p, start.shape[1]))])
        return cls(rows[:, 1:], rows[:, 0], np.abs(rows[:, 0]), np.full(p, gaussian.OPEN))


def moments_of(layout: Layout, means: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The means, deviations and covariances of some rows. A NaN mean marks a state that is still diffuse."""
    cov, unknown = np.empty((*means.shape, means.shape[1])), np.isnan(means)
    passes.covariances(np.ascontiguousarray(factors), cov)
    if unknown.any():
        cov[unknown[:, :, None] | unknown[:, None, :]] = np.nan
        rows, states = np.nonzero(unknown)
        cov[rows, states, states] = np.inf
    means = np.where(layout.angular(), wrap(means), means) if layout.angles else means.copy()
    return means, np.sqrt(np.diagonal(cov, axis1=1, axis2=2)), cov


class Recursion:
    """See `kernels.gaussian` for what the arrays hold. `room` is the most outputs and noises of any one map."""

    def __init__(self, schedule: Schedule, state: State, room: tuple[int, int], keep_links: bool) -> None:
        self.schedule, timeline, layout = schedule, schedule.timeline, schedule.model.layout
        n_rows, d, p = len(timeline), len(layout.labels), len(state.flat)
        r = p + d if keep_links else 0
        size = 8 * n_rows * (2 * d * (p + d) + r * (1 + 2 * r))
        require_room(size, f"The covariances of {d:,} states at {n_rows:,} rows", "Use fewer rows at a time.")
        self.W = np.zeros((d + r + 2 * p + room[0], p + d + r + room[1]))
        self.mean, self.peaks, self.flat = np.zeros(len(self.W)), np.zeros(len(self.W)), state.flat.copy()
        self.left_out = np.zeros(n_rows)  # of each row's log-likelihood, by taking its angles on their nearest turn
        self._kept = np.array([*range(d), *range(d + r, d + r + p)])
        self.restart(state)
        self.readings = timeline.rows.readings.T.copy()
        self.angular = np.array([name in layout.angles for name in schedule.model.columns], np.int64)
        self._log_unit_jacobians = timeline.log_unit_jacobians() if schedule.model.degrees else None
        self.log_likelihoods, self.means = np.empty(n_rows), np.empty((n_rows, d))
        self.factors, self.links = np.empty((n_rows, d, p + d)), np.empty((n_rows, r, 1 + 2 * r))
        self.paths: np.ndarray | None = None

    def restart(self, state: State) -> None:
        kept, self.done, self.flat[:] = self._kept, 0, state.flat
        for array in (self.W, self.mean, self.peaks, self.left_out):
            array.fill(0.0)
        self.W[kept, : len(kept)], self.mean[kept], self.peaks[kept] = state.W, state.mean, state.peaks

    def filter(
        self,
        forward: Callable[..., int],
        failure: Callable[[int], BaseException | None] | None = None,
        n_rows: int | None = None,
    ) -> None:
        """`forward` takes the arrays of results and a range of rows, and returns the row that stopped it, or -1."""
        for first, stop in self._chunks(n_rows):
            row = forward(self.log_likelihoods, self.means, self.factors, self.links, first, stop)
            self.done = stop if row < 0 else row
            if self._log_unit_jacobians is not None:
                self.log_likelihoods[first : self.done] += self._log_unit_jacobians[first : self.done]
            self._check_overflow(first, self.done)
            if row >= 0:
                raise (failure and failure(row)) or ZeroLikelihoodError(
                    f"A reading in {self.schedule.timeline.label(row)} has no noise, and contradicts what is known "
                    "exactly by then. Check that row, or add noise to the sensor or the transition."
                )

    @property
    def state(self) -> State:
        return State(self.W[self._kept, : len(self._kept)], self.mean[self._kept], self.peaks[self._kept], self.flat)

    def review(self) -> None:
        """Once all the data have been taken."""
        self.schedule.review_time()
        self.require_determined()
        self.review_angles()

    def review_angles(self) -> bool:
        """Warn if the exact filter was far from exact, and return whether it was."""
        if doubtful := (total := self.left_out.sum()) > _MOST_LEFT_OUT:
            warn(
                f"At {self.schedule.timeline.label(int(self.left_out.argmax()))}, an angle is so uncertain that its "
                "reading may lie a whole turn away. The Kalman filter takes only the nearest turn, so it is not exact: "
                f"its log-likelihood is too low by about {total:.2g}. Use a particle method, with WrappedNormal or "
                "VonMises for a sensor whose own noise is wide."
            )
        return bool(doubtful)

    def require_determined(self) -> None:
        if len(self.flat) and gaussian.OPEN in self.flat:
            raise self._undetermined(self.W[: self.means.shape[1], : len(self.flat)])

    def smooth(self, n_paths: int | None, rng: Any) -> None:
        d, r, p = self.means.shape[1], self.links.shape[1], len(self.flat)
        U = np.zeros((r, 1 + 2 * r))
        U[r - d :, 1 + r - d : 1 + r] = np.eye(d)
        if len(free := np.flatnonzero(self.flat == gaussian.DETERMINED)):
            equations, misfits = self.W[d + r : d + r + p, :p], self.mean[d + r : d + r + p]
            sides = np.column_stack([-misfits[free], np.eye(len(free))])
            U[np.ix_(free, np.append(0, 1 + free))] = linalg.solve_triangular(equations[np.ix_(free, free)], sides)
        if n_paths is not None:
            self.paths = self._draw_paths(U, check_count("n_paths", n_paths), np.random.default_rng(rng))
        for rows in reversed(list(self._chunks())):
            passes.backward(self.means, self.factors, self.links, U, np.empty((d + r, 1 + r)), *rows)

    def estimate(self, method: str) -> GaussianEstimate:
        layout = self.schedule.model.layout
        mean, std, cov = moments_of(layout, self.means, self.factors)
        return GaussianEstimate(
            method=method,
            angles=layout.angle_labels(),
            **self.schedule.placement(),
            _labels=tuple(layout.labels),
            _mean=mean,
            _std=std,
            _log_likelihoods=self.log_likelihoods.copy(),
            _paths=None if self.paths is None else dict(zip(layout.labels, self.paths, strict=True)),
            _cov=cov,
        )

    def _draw_paths(self, U: np.ndarray, n_paths: int, rng: np.random.Generator) -> np.ndarray:
        """With shape (states, paths, rows). The last row's variables are drawn, and the links followed back."""
        (n_rows, d), r = self.means.shape, self.links.shape[1]
        require_room(16 * d * n_paths * n_rows, f"{n_paths:,} paths of {n_rows:,} rows", "Ask for fewer paths.")
        paths, variables = (
            np.empty((d, n_paths, n_rows)),
            U[:, :1] + U[:, 1 : 1 + r] @ rng.standard_normal((r, n_paths)),
        )
        for t in reversed(range(n_rows)):
            paths[:, :, t] = self.means[t, :, None] + self.factors[t] @ variables
            variables = self.links[t] @ np.vstack([np.ones(n_paths), variables, rng.standard_normal((r, n_paths))])
        angular = self.schedule.model.layout.angular()
        paths[angular] = wrap(paths[angular])
        return paths

    def _chunks(self, n_rows: int | None = None) -> Iterator[tuple[int, int]]:
        n_rows, d = n_rows or len(self.means), self.means.shape[1]
        size = max(1, _WORK_PER_CHUNK // (d + 4) ** 3)
        return ((first, min(first + size, n_rows)) for first in range(0, n_rows, size))

    def _check_overflow(self, first: int, stop: int) -> None:
        if first < stop and abs(self.factors[first:stop]).max() < 1e150 and np.isfinite(self.mean).all():
            return  # an infinite mean would have lasted, as an infinity or a NaN
        overflowed = np.isinf(self.means[first:stop]) | ~(np.abs(self.factors[first:stop]) < 1e150).all(axis=2)
        overflowed[-1:] |= ~np.isfinite(self.mean[: self.means.shape[1]])
        if overflowed.any():
            row, state = np.argwhere(overflowed)[0]
            self.done = first + row
            labels, timeline = self.schedule.model.layout.labels, self.schedule.timeline
            raise StateOverflowError.at(labels[state], timeline.label(first + row))

    def _undetermined(self, A: np.ndarray) -> ModelError:
        model, left = self.schedule.model, self.flat == gaussian.OPEN
        diffuse = [model.layout.labels[column] for name in model.diffuse for column in model.layout.columns[name]]
        names = [label for label, row in zip(model.layout.labels, A, strict=True) if row[left].any()]
        return ModelError(
            f"The data never determine the diffuse start of {names or diffuse}, to working precision. Give it a "
            "proper law instead, add readings, or centre any regressor that lies far from zero."
        )
