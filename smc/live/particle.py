"""The live particle filter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from smc.engine.cloud import new_key, require_particles
from smc.errors import options_by_name
from smc.io import checkpoints
from smc.live import saving
from smc.live.base import LiveFilter
from smc.live.handling import Handling
from smc.live.particle_method import ParticleMethod
from smc.particle.options import Options, refuse_twisted
from smc.ssm.components import Proposal
from smc.ssm.model import StateSpaceModel, specify
from smc.typing import Seed

_STORED_OPTIONS = {"n_particles": int, "method": str, "resampling": str, "ess_threshold": float, "engine": str}


class ParticleFilter(LiveFilter):
    """A particle filter that takes one row at a time, in constant memory.

    It takes the options of `particle_filter`, and with the same seed it gives the same numbers, bit for bit.
    `max_delay`, `lag` and `gate` are as in `KalmanFilter`.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.LocalLevel(38)], 123, column="volume", initial={"level": 1120.0})
    >>> nile, live = smc.datasets.load("nile"), smc.ParticleFilter(model, rng=0)
    >>> for year, row in nile.iterrows():
    ...     _ = live.update(row, time=year)
    >>> live.log_likelihood == smc.particle_filter(model, nile, rng=0).log_likelihood
    True
    """

    _method: ParticleMethod

    @options_by_name
    def __init__(
        self,
        model: StateSpaceModel,
        *,
        n_particles: int = 1000,
        method: str = "bootstrap",
        proposal: Proposal | None = None,
        linear_states: Sequence[str] | None = None,
        resampling: str = "systematic",
        ess_threshold: float = 0.5,
        regularize: bool = False,
        engine: str = "auto",
        n_threads: int | None = None,
        rng: Seed = None,
        max_delay: Any = None,
        lag: int | None = None,
        gate: float | None = None,
    ) -> None:
        refuse_twisted(method, "A live filter")
        options = Options(
            n_particles, method, resampling, ess_threshold, engine, n_threads, proposal, linear_states, regularize
        )
        handling = Handling.of(max_delay, lag, gate)
        specification = specify(model)
        require_particles(options.n_particles, len(specification.layout.labels), 2 + 2 * (handling.lag or 0))
        super().__init__(ParticleMethod(specification, options, new_key(np.random.default_rng(rng))), handling)

    @classmethod
    def load(
        cls,
        path: checkpoints.FilePath,
        model: StateSpaceModel,
        *,
        proposal: Proposal | None = None,
        n_threads: int | None = None,
    ) -> ParticleFilter:
        """Resume from a checkpoint, exactly. A damaged file, a newer format or another model is a `ValueError`."""
        section = cls._open(path)
        stored = section.part(section.value("options", dict))
        options = {name: stored.value(name, kind) for name, kind in _STORED_OPTIONS.items()}
        if section.version > 1:
            options["regularize"] = stored.value("regularize", bool)
        if "linear_states" in stored:
            options["linear_states"] = stored.values("linear_states", str)
        if "log_weights" in section:  # A wrong count must be noticed before so many particles are drawn.
            section.array("log_weights", (options["n_particles"],), finite=False)
        live = cls(model, proposal=proposal, n_threads=n_threads, rng=0, **options)
        method, base = live._method, live._resume(section)
        method.key = section.count("key", most=2**63)
        belief, n_rows = base.belief, base.cursor.n_rows
        section.require(belief.cloud is not None or not n_rows, "it lacks the particles")
        if belief.cloud is not None:
            base = base._replace(belief=belief._replace(cloud=belief.cloud._replace(n_rows=n_rows)))
        if n_rows:
            method.states.resume([method.key, n_rows])
        live._window = saving.replayed(section, method, live._handling, base)
        return live

    @property
    def engine(self) -> str:
        """``"compiled"`` or ``"numpy"``."""
        return "compiled" if self._belief.reason is None else "numpy"

    @property
    def engine_reason(self) -> str | None:
        """Why the NumPy engine runs, if it does."""
        return self._belief.reason

    @property
    def linear_states(self) -> tuple[str, ...]:
        """The states that a Rao-Blackwellised filter integrates out."""
        return tuple(self._method.options.linear_states or ())

    @property
    def ess(self) -> float:
        """The effective sample size after the latest row."""
        return self._belief.ess

    @property
    def reliable(self) -> bool:
        """False once it has given a `DegeneracyWarning`, until it is `reset`. If it recovers, `mcse` becomes finite."""
        cloud = self._belief.cloud
        return super().reliable and (cloud is None or not cloud.has_failed)

    @property
    def log_likelihood_se(self) -> float:
        """The Monte Carlo standard error of `log_likelihood`, as in a `ParticleEstimate`."""
        return self._belief.log_likelihood_se

    @property
    def mcse(self) -> pd.Series:
        """The Monte Carlo standard error of `mean`. It is infinite while it cannot be trusted."""
        return self._by_state(self._belief.moments[2], "mcse")

    @property
    def particles(self) -> pd.DataFrame:
        """The particles, one to a row. Any states that are integrated out are drawn."""
        belief = self._belief
        return self._method.model.layout.frame(self._method.particles(belief)[0], belief.dtypes)

    @property
    def weights(self) -> np.ndarray:
        """The weights of `particles`, which sum to one."""
        cloud, n_particles = self._belief.cloud, self._method.options.n_particles
        return np.full(n_particles, 1 / n_particles) if cloud is None else cloud.weights()

    @classmethod
    def _kind(cls) -> str:
        return "ParticleFilter"

    def _stored_options(self) -> dict[str, Any]:
        method, belief = self._method, self._belief
        if belief.reason is not None:
            with self._exclusively():
                method.states.recall(belief.memory)
                method.states.warn_of_loss()
        options = {name: kind(getattr(method.options, name)) for name, kind in _STORED_OPTIONS.items()}
        options |= {"regularize": method.options.regularize, "linear_states": method.options.linear_states}
        return {"options": options, "key": method.key}
