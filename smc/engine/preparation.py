"""Makes a model ready for a timeline, and chooses the back end for an algorithm on it."""

from __future__ import annotations

import math

import numpy as np

from smc.engine.backend import Backend
from smc.engine.compiled_backend import CompiledBackend
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.numpy_backend import NumPyBackend
from smc.errors import ModelError
from smc.ssm.dry_run import DryRun, dry_run
from smc.ssm.schedule import Schedule
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import Trace
from smc.ssm.untraced import review_untraced
from smc.tracing.graph import UntraceableError

ENGINES = ("auto", "compiled", "numpy")
_PARTICLES_PER_TRACE = 50_000  # Moving this many on the NumPy engine costs about as much as one trace.


class PreparedModel:
    """A model that has been tried on real arrays and, unless `engine` is "numpy", on symbols.

    `known_dtypes` holds the states' types that earlier rows have settled.

    Attributes
    ----------
    trial : DryRun
    traces : list of Trace, or None
        Those of the model's own parts, if they can be traced.
    reason : str or None
        Why there are no traces, if there are none.
    most_tapes : number
        A part that needs real values from `step` gets a tape for each distinct one, up to this many.
    """

    def __init__(
        self, schedule: Schedule, engine: str, n_particles: int, known_dtypes: dict[str, np.dtype] | None = None
    ) -> None:
        self.schedule = schedule
        self.engine = engine
        worthwhile = max(64, n_particles * len(schedule.timeline) // _PARTICLES_PER_TRACE)
        self.most_tapes = math.inf if engine == "compiled" else worthwhile
        self.trial: DryRun = dry_run(schedule, known_dtypes)
        self.traces: list[Trace] | None = None
        self.reason: str | None = None
        if engine == "numpy":
            self.reason = "engine='numpy' was asked for"
        else:
            try:
                self.traces = trace_parts(schedule.parts, self.trial, self.most_tapes)
            except UntraceableError as error:
                self.reason = self._reason_to_fall_back(error)
        if self.reason is not None:
            review_untraced(schedule.parts, self.trial)

    def backend(self, feynman_kac: FeynmanKac) -> Backend:
        """Return the compiled back end for an algorithm if its parts can be traced, and otherwise the NumPy one."""
        schedule, reason = feynman_kac.schedule, self.reason
        trial = self.trial.extended(schedule.layout)
        if reason is None:
            try:
                return self._compile(feynman_kac, trial)
            except UntraceableError as error:
                reason = self._reason_to_fall_back(error)
        review_untraced([part for part in schedule.parts if part.proposal is not None], trial)
        return NumPyBackend.of(feynman_kac, trial.dtypes, reason)

    def _compile(self, feynman_kac: FeynmanKac, trial: DryRun) -> Backend:
        schedule, traces = feynman_kac.schedule, self.traces
        if traces is None or schedule is not self.schedule:
            traces = trace_parts(schedule.parts, trial, self.most_tapes)
        n_columns = len(schedule.layout.labels)
        if feynman_kac.simplify is not None:
            traces, n_columns = feynman_kac.simplify(traces)
        return CompiledBackend.of(feynman_kac, trial.dtypes, traces, n_columns)

    def _reason_to_fall_back(self, error: UntraceableError) -> str:
        reason = f"cannot trace {error}"
        if self.engine == "compiled":
            raise ModelError(f"The compiled engine {reason}. Rewrite that, or use engine='auto'.") from error
        return reason
