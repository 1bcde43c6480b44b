"""The live Kalman filter."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from smc.gaussian.linear_system import LinearSystem, linear_start
from smc.gaussian.passes import Moments
from smc.gaussian.recursion import Recursion, summarise
from smc.gaussian.state import State
from smc.io import checkpoints
from smc.live.base import LiveFilter, Progress
from smc.results.estimate import multiply_out
from smc.schedule.cursor import Cursor
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.schedule import Schedule


class KalmanFilter(LiveFilter):
    """A Kalman filter that takes one row at a time, in constant memory. It gives the numbers of `kalman_filter`.

    Until the rows determine a diffuse state, its mean is NaN and its standard deviation infinite.

    Examples
    --------
    >>> live = smc.KalmanFilter(smc.models.structural([smc.models.LocalLevel(1.0)], 1.0))
    >>> print(live.update({"y": 1.0}, time=0).update({"y": 4.0}, time=1).mean["level"].round(6))
    3.0
    """

    _warned = False

    def __init__(self, model: StateSpaceModel) -> None:
        super().__init__(specify(model), "linear")
        self._state = linear_start(self._model)
        moments = self._state.moments()
        self._progress = Progress(Cursor(), (), 0.0, np.concatenate(summarise(self._model.layout, moments)))
        self._cov = multiply_out(moments.means, moments.factors)[0]

    @classmethod
    def load(cls, path: checkpoints.FilePath, model: StateSpaceModel) -> KalmanFilter:
        """Resume from a checkpoint, exactly. A damaged file, a newer format or another model is a `ValueError`."""
        header, arrays = checkpoints.read(path, cls._kind())
        live = cls(model)
        live._resume(path, header, arrays)
        live._state = State(*(arrays[name] for name in State._fields))
        live._cov = arrays["cov"]
        return live

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the states."""
        return pd.DataFrame(self._cov, self._labels.view(), self._labels.view(), copy=True)

    @classmethod
    def _kind(cls) -> str:
        return "KalmanFilter"

    def _make_worker(self, schedule: Schedule) -> _Worker:
        return _Worker(schedule, self._state)

    def _advance(self, worker: _Worker) -> tuple[np.ndarray, np.ndarray]:
        run = worker.run
        run.take_readings()
        run.restart(self._state)
        run.filter()
        moments = Moments(*(array[-1:] for array in run.moments))
        self._warned = self._warned or run.review_angles()
        self._state = run.state
        self._cov = multiply_out(moments.means, moments.factors)[0]
        return run.records.log_likelihoods, np.concatenate(summarise(self._model.layout, moments))

    def _copy_state(self) -> Any:
        return self._state, self._cov

    def _restore_state(self, state: Any) -> None:
        self._state, self._cov = state

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, self._state._asdict() | {"cov": self._cov}


class _Worker:
    """The matrices and the memory for one pattern of events."""

    def __init__(self, schedule: Schedule, state: State) -> None:
        self.schedule = schedule
        self._system = LinearSystem(schedule)
        self.run = Recursion(self._system, state, keeps="filtered")

    def refresh(self) -> bool:
        return self._system.take_rows()
