"""The live Kalman filter."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from smc.gaussian.kalman import run_system
from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.recursion import Recursion, State, moments_of
from smc.io import checkpoints
from smc.live.base import LiveFilter, Progress
from smc.schedule.cursor import Cursor
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.schedule import Schedule


class KalmanFilter(LiveFilter):
    """A Kalman filter that takes one row at a time, in constant memory. It gives the numbers of `kalman_filter`.

    Until the rows determine a diffuse state, its mean is NaN and its deviation infinite.

    Examples
    --------
    >>> live = smc.KalmanFilter(smc.models.structural([smc.models.LocalLevel(1.0)], 1.0))
    >>> print(live.update({"y": 1.0}, time=0).update({"y": 4.0}, time=1).mean["level"].round(6))
    3.0
    """

    _warned = False

    def __init__(self, model: StateSpaceModel) -> None:
        super().__init__(specify(model), "linear")
        start, d = linear_start(self._model), len(self._labels)
        self._state, means = State.at(start), np.where(start[:, 1:-d].any(axis=1), np.nan, start[:, 0])
        mean, std, cov = moments_of(self._model.layout, means[None], start[None, :, 1:])
        self._progress, self._cov = Progress(Cursor(), (), 0.0, np.concatenate([mean, std])), cov[0]

    @classmethod
    def load(cls, path: checkpoints.FilePath, model: StateSpaceModel) -> KalmanFilter:
        """Resume from a checkpoint, exactly. A damaged file, a newer format or another model is a `ValueError`."""
        header, arrays = checkpoints.read(path, cls._kind())
        live = cls(model)
        live._resume(path, header, arrays)
        live._state, live._cov = State(*(arrays[name] for name in State._fields)), arrays["cov"]
        return live

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the states."""
        return pd.DataFrame(self._cov, self._labels.view(), self._labels.view(), copy=True)

    @classmethod
    def _kind(cls) -> str:
        return "KalmanFilter"

    def _make_worker(self, schedule: Schedule) -> LinearSystem:
        return LinearSystem(schedule)

    def _advance(self, worker: LinearSystem) -> tuple[np.ndarray, np.ndarray]:
        run: Recursion = run_system(worker, self._state, keep_links=False)
        mean, std, cov = moments_of(self._model.layout, run.means[-1:], run.factors[-1:])
        self._warned = self._warned or run.review_angles()
        self._state, self._cov = run.state, cov[0]
        return run.log_likelihoods, np.concatenate([mean, std])

    def _copy_state(self) -> Any:
        return self._state, self._cov

    def _restore_state(self, state: Any) -> None:
        self._state, self._cov = state

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, self._state._asdict() | {"cov": self._cov}
