"""Makes a model ready for a timeline: makes a dry run, derives an algorithm's parts, and compiles them if it can."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from smc.engine.program import Program, link
from smc.errors import ModelError
from smc.ssm.dry_run import DryRun, dry_run
from smc.ssm.layout import Layout
from smc.ssm.schedule import Schedule
from smc.ssm.tracer import trace_parts
from smc.ssm.traces import Trace
from smc.ssm.untraced import review_untraced
from smc.tracing.graph import UntraceableError

ENGINES = ("auto", "compiled", "numpy")
_PARTICLES_PER_TRACE = 50_000  # moving this many on the NumPy engine costs about as much as one trace
T = TypeVar("T")


@dataclass(frozen=True)
class Recipe:
    """An algorithm, as the parts that the loop is to call.

    Attributes
    ----------
    start : function of a count and a generator
        The first particles, with a `DENSITY` if they begin with unequal weights. It is None if a part draws them.
    variances : dict
        For a state's column that holds only a mean, the column that holds its variance.
    simplify : function, optional
        Given the traces, returns others that do the same on fewer columns, and how many those are.
    realise : function, optional
        Given the last particles, of shape (columns, n), and a generator, returns draws of the states from them.
    summarised : Layout, optional
        The columns to summarise, if they are more than the states.
    """

    schedule: Schedule
    start: Callable[[int, np.random.Generator], dict[str, Any]] | None
    variances: dict[int, int] = field(default_factory=dict)
    simplify: Callable[[list[Trace]], tuple[list[Trace], int]] | None = None
    realise: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None
    summarised: Layout | None = None


@dataclass(frozen=True)
class Plan:
    """`reason` says why the parts run on the NumPy engine, if they do."""

    recipe: Recipe
    dtypes: dict[str, np.dtype]
    program: Program
    reason: str | None

    @property
    def schedule(self) -> Schedule:
        return self.recipe.schedule

    @property
    def engine(self) -> str:
        return "compiled" if self.reason is None else "numpy"


class Planner:
    """Tries a model on real arrays and, unless `engine` is "numpy", on symbols.

    A part that needs real values from `step` gets a tape for each distinct one, if "auto" finds that it pays.
    """

    def __init__(
        self, schedule: Schedule, engine: str, n_particles: int, known: dict[str, np.dtype] | None = None
    ) -> None:
        self.schedule, self.engine = schedule, engine
        worthwhile = max(64, n_particles * len(schedule.timeline) // _PARTICLES_PER_TRACE)
        self.most_tapes = math.inf if engine == "compiled" else worthwhile
        self.trial: DryRun = dry_run(schedule, known)
        self.reason = "engine='numpy' was asked for" if engine == "numpy" else None
        self.traces = self._attempt(lambda: trace_parts(schedule.parts, self.trial, self.most_tapes))
        if self.reason is not None:
            review_untraced(schedule.parts, self.trial)

    def plan(self, recipe: Recipe | None = None) -> Plan:
        """With no recipe, the model's own parts are called: that is the bootstrap filter."""
        has_start = any(part.role == "start" for part in self.schedule.parts)
        chosen = recipe or Recipe(self.schedule, None if has_start else self.schedule.model.start)
        schedule, trial = chosen.schedule, self.trial.extended(chosen.schedule.layout)
        n_columns, reason = len(schedule.layout.labels), self.reason

        def compile_parts() -> Program:
            traces = self.traces if recipe is None else trace_parts(schedule.parts, trial, self.most_tapes)
            assert traces is not None
            return link(schedule, *(chosen.simplify(traces) if chosen.simplify else (traces, n_columns)))

        program = self._attempt(compile_parts) or link(schedule, [], n_columns)
        if self.reason is not None:
            review_untraced([part for part in schedule.parts if part.proposal is not None], trial)
        plan, self.reason = Plan(chosen, trial.dtypes, program, self.reason), reason
        return plan

    def _attempt(self, tracing: Callable[[], T]) -> T | None:
        try:
            return tracing() if self.reason is None else None
        except UntraceableError as error:
            self.reason = f"cannot trace {error}"
            if self.engine == "compiled":
                raise ModelError(f"The compiled engine {self.reason}. Rewrite that, or use engine='auto'.") from error
            return None
