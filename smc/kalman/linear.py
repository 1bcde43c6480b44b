"""The Kalman filter and smoother."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg

from smc.distributions.special import wrap
from smc.errors import InvalidValueError, ModelError, ZeroLikelihoodError
from smc.kalman.system import linear_system
from smc.kernels import gaussian
from smc.results.estimate import GaussianEstimate
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.schedule import Schedule

_WORK_PER_CHUNK = 20_000_000  # rows times states cubed; compiled code hears Ctrl-C only when it returns


def kalman_filter(model: StateSpaceModel, data: Any) -> GaussianEstimate:
    """The exact law of the states at each row given the readings up to it, and the exact log-likelihood.

    Parameters
    ----------
    model : StateSpaceModel
        Linear-Gaussian, whether by matrices or written by hand. Covariances may be singular, and states may
        start from `Diffuse`.
    data : DataFrame, Series or array
        Indexed by time. Any cell may be missing.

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
    run = _Filtered(model, data, keep_links=False)
    return run.estimate("Kalman filter")


def kalman_smoother(model: StateSpaceModel, data: Any) -> GaussianEstimate:
    """As `kalman_filter`, with the states at each row given all the readings, later ones included."""
    run = _Filtered(model, data, keep_links=True)
    run.smooth()
    return run.estimate("Kalman smoother")


class _Filtered:
    """The forward pass. See `kernels.gaussian` for what the arrays hold."""

    def __init__(self, model: StateSpaceModel, data: Any, keep_links: bool) -> None:
        self.schedule = Schedule.on_data(specify(model), data, "linear")
        timeline, layout = self.schedule.timeline, self.schedule.model.layout
        system = linear_system(self.schedule)
        self.schedule.warn_if_time_was_ignored()
        n_rows, d = len(timeline), len(layout.labels)
        p = system.start.shape[1] - 1 - d
        r = p + d if keep_links else 0
        n_outputs, n_noises = (system.maps[:, k].max(initial=0) for k in (gaussian.OUTPUTS, gaussian.NOISES))
        W = np.zeros((d + r + 2 * p + n_outputs, p + d + r + n_noises))
        mean = np.zeros(len(W))
        mean[:d], W[:d, : p + d] = system.start[:, 0], system.start[:, 1:]
        self.flat = np.full(p, gaussian.OPEN)
        self.equations, self.misfits = W[d + r : d + r + p, :p], mean[d + r : d + r + p]
        self.log_likelihoods, self.means = np.empty(n_rows), np.empty((n_rows, d))
        self.factors, self.links = np.empty((n_rows, d, p + d)), np.empty((n_rows, r, 1 + 2 * r))
        readings = np.column_stack(list(timeline.readings.values()))
        angular = np.array([name in layout.angles for name in timeline.readings], np.int64)
        inputs = system.pool, system.maps, system.first_map, readings, angular, W, mean, np.abs(mean), self.flat
        for rows in self._chunks():
            row = gaussian.forward(*inputs, self.log_likelihoods, self.means, self.factors, self.links, *rows)
            if row >= 0:
                raise ZeroLikelihoodError(
                    f"A reading in {timeline.label(row)} has no noise, and contradicts what is known exactly by then. "
                    "Check that row, or add noise to the sensor or the transition."
                )
            self._check_overflow(mean[:d], *rows)
        if gaussian.OPEN in self.flat:
            raise self._undetermined(W[:d, :p])

    def smooth(self) -> None:
        d, r = self.means.shape[1], self.links.shape[1]
        U = np.zeros((r, 1 + 2 * r))
        U[r - d :, 1 + r - d : 1 + r] = np.eye(d)
        if len(free := np.flatnonzero(self.flat == gaussian.DETERMINED)):
            sides = np.column_stack([-self.misfits[free], np.eye(len(free))])
            U[np.ix_(free, np.append(0, 1 + free))] = linalg.solve_triangular(self.equations[np.ix_(free, free)], sides)
        for rows in reversed(list(self._chunks())):
            gaussian.backward(self.means, self.factors, self.links, U, np.empty((d + r, 1 + r)), *rows)

    def estimate(self, method: str) -> GaussianEstimate:
        layout, unknown = self.schedule.model.layout, np.isnan(self.means)
        cov = self.factors @ self.factors.swapaxes(1, 2)
        cov[unknown[:, :, None] | unknown[:, None, :]] = np.nan
        rows, states = np.nonzero(unknown)
        cov[rows, states, states] = np.inf
        return GaussianEstimate(
            method=method,
            angles=layout.angle_labels(),
            _index=self.schedule.timeline.index.copy(),
            _labels=tuple(layout.labels),
            _mean=np.where(layout.angular(), wrap(self.means), self.means),
            _std=np.sqrt(np.diagonal(cov, axis1=1, axis2=2)),
            _log_likelihoods=self.log_likelihoods,
            _cov=cov,
        )

    def _chunks(self) -> Iterator[tuple[int, int]]:
        n_rows, d = self.means.shape
        size = max(1, _WORK_PER_CHUNK // (d + 4) ** 3)
        return ((first, min(first + size, n_rows)) for first in range(0, n_rows, size))

    def _check_overflow(self, mean: np.ndarray, first: int, stop: int) -> None:
        overflowed = np.isinf(self.means[first:stop]) | ~(np.abs(self.factors[first:stop]) < 1e150).all(axis=2)
        overflowed[-1] |= ~np.isfinite(mean)
        if overflowed.any():
            row, state = np.argwhere(overflowed)[0]
            raise InvalidValueError(
                f"The state {self.schedule.model.layout.labels[state]!r} overflows at "
                f"{self.schedule.timeline.label(first + row)}. Check that the transition is stable, and its time unit."
            )

    def _undetermined(self, A: np.ndarray) -> ModelError:
        model, left = self.schedule.model, self.flat == gaussian.OPEN
        diffuse = [model.layout.labels[column] for name in model.diffuse for column in model.layout.columns[name]]
        names = [label for label, row in zip(model.layout.labels, A, strict=True) if row[left].any()]
        return ModelError(
            f"The data never determine the diffuse start of {names or diffuse}, to working precision. Give it a "
            "proper law instead, add readings, or centre any regressor that lies far from zero."
        )
