"""The live Kalman filter."""

from __future__ import annotations

from typing import Any

import pandas as pd

from smc.engine.preparation import ENGINES
from smc.errors import check_choice, options_by_name
from smc.io import checkpoints
from smc.live import saving
from smc.live.base import LiveFilter
from smc.live.gaussian_method import APPROXIMATIONS, GaussianMethod
from smc.live.handling import Handling
from smc.live.imm_method import InteractingMethod
from smc.ssm.model import StateSpaceModel, specify


class KalmanFilter(LiveFilter):
    """A Kalman filter that takes one row at a time, in constant memory. It gives the bits of its batch routine.

    Until the rows determine a diffuse state, its mean is NaN and its standard deviation infinite.

    Parameters
    ----------
    model : StateSpaceModel
    method : {"exact", "extended", "unscented", "imm"}
        That of `kalman_filter`, `extended_kalman_filter`, `unscented_kalman_filter` or `imm_filter`.
    linearization : {"extended", "unscented"}
        For "imm", how each mode's filter treats what is not linear.
    engine : {"auto", "compiled", "numpy"}
        For any method but "exact".
    max_delay : number or duration, optional
        A row that is so late is put in its place, and the later ones are taken again. A number is in the model's unit.
    lag : int, optional
        How many rows before the latest `smoothed` covers.
    gate : float, optional
        A sensor's reading whose `surprise` is under ``1 - gate`` counts as missing.

    Examples
    --------
    >>> live = smc.KalmanFilter(smc.models.structural([smc.models.LocalLevel(1.0)], 1.0), max_delay=5)
    >>> print(live.update({"y": 4.0}, time=1).update({"y": 1.0}, time=0).mean["level"].round(6))
    3.0
    """

    _method: GaussianMethod | InteractingMethod

    @options_by_name
    def __init__(
        self,
        model: StateSpaceModel,
        method: str = "exact",
        *,
        linearization: str = "extended",
        engine: str = "auto",
        max_delay: Any = None,
        lag: int | None = None,
        gate: float | None = None,
    ) -> None:
        method = "exact" if method == "kalman" else method  # as `Likelihood` and `check` call it
        check_choice("method", method, ["exact", *APPROXIMATIONS, "imm"])
        check_choice("linearization", linearization, APPROXIMATIONS)
        check_choice("engine", engine, ENGINES)
        if linearization != "extended" and method != "imm":
            raise ValueError(f"linearization is for method='imm'. For one filter, pass method={linearization!r}.")
        handling = Handling.of(max_delay, lag, gate)
        self._options = {"method": method, "linearization": linearization, "engine": engine}
        if method == "imm":
            super().__init__(InteractingMethod(specify(model), linearization, engine), handling)
        else:
            super().__init__(GaussianMethod(specify(model), method, engine), handling)

    @classmethod
    def load(cls, path: checkpoints.FilePath, model: StateSpaceModel) -> KalmanFilter:
        """Resume from a checkpoint, exactly. A damaged file, a newer format or another model is a `ValueError`."""
        section, options = cls._open(path), {}
        if section.version > 1:
            stored = section.part(section.value("options", dict))
            options = {name: stored.value(name, str) for name in ("method", "linearization", "engine")}
        live = cls(model) if options.get("method", "exact") == "exact" else cls(model, **options)
        base = live._resume(section)
        live._window = saving.replayed(section, live._method, live._handling, base)
        return live

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the states."""
        return pd.DataFrame(self._method.cov(self._belief), self._labels.view(), self._labels.view(), copy=True)

    @classmethod
    def _kind(cls) -> str:
        return "KalmanFilter"

    def _stored_options(self) -> dict[str, Any]:
        return {"options": self._options}
