"""Everything that one particle filter carries from row to row."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc.engine import jobs
from smc.engine.plan import Plan
from smc.kernels.compiler import aligned
from smc.kernels.lineage import new_record
from smc.memory import require_room
from smc.ssm.operations import DENSITY
from smc.weights import collapse_threshold


def new_key(rng: np.random.Generator) -> int:
    """The one number that a run takes from the user's generator. It seeds all the rest."""
    return int(rng.integers(2**63))


@dataclass
class Cloud:
    """Weighted particles. Resampling only chooses `ancestors`; they are gathered as the next row loads."""

    key: int  # of the counter-based generator: tapes and resampling
    rng: np.random.Generator  # the start, and the NumPy engine's moves
    particles: np.ndarray  # (2, columns, n): the half in use, and the half that ancestors are gathered into
    log_weights: np.ndarray
    ancestors: np.ndarray
    carry: np.ndarray
    lineage: np.ndarray  # a record of `kernels.lineage`
    n_rows: int = 0

    @classmethod
    def start(cls, plan: Plan, n: int, key: int) -> Cloud:
        """The first particles."""
        n_columns, own = plan.program.n_columns, np.random.default_rng(key)
        size, what = 8 * n * (3 * n_columns + 8), f"{n:,} particles of {n_columns:,} columns"
        require_room(size, what, "Use fewer particles.")
        record = new_record(
            n, len((plan.recipe.summarised or plan.schedule.model.layout).labels), collapse_threshold(n)
        )
        cloud = cls(key, own, aligned(2, n_columns, n), aligned(n), aligned(n).view(np.int64), aligned(4), record)
        cloud._draw(plan)
        return cloud

    def restart(self, plan: Plan, key: int) -> None:
        """As `start`, in the same arrays. It is for runs that take no errors."""
        self.key, self.n_rows = key, 0
        if plan.recipe.start is not None or plan.reason is not None:
            self.rng = np.random.default_rng(key)
        self._draw(plan)

    def _draw(self, plan: Plan) -> None:
        n = len(self.log_weights)
        self.carry.fill(0.0)
        self.carry[jobs.LOG_TOTAL] = math.log(n)
        self.log_weights.fill(0.0)
        if plan.recipe.start is not None:
            states = plan.recipe.start(n, self.rng)
            plan.schedule.layout.pack(states, self.particles[0])
            self.log_weights += states.get(DENSITY, 0.0)

    def snapshot(self) -> tuple[Any, ...]:
        """Return what `restore` needs to undo whatever happens next, apart from draws from `rng`."""
        arrays = self.latest.copy(), self.log_weights.copy(), self.ancestors.copy(), self.carry.copy()
        return *arrays, self.lineage.copy(), self.n_rows

    def restore(self, snapshot: tuple[Any, ...]) -> None:
        self.particles[:], self.log_weights[:], self.ancestors[:], self.carry[:], self.lineage[:] = snapshot[:5]
        self.n_rows = snapshot[5]

    @property
    def latest(self) -> np.ndarray:
        """The particles that `log_weights` belongs to, before any resampling, with shape (columns, n)."""
        return self.particles[int(self.carry.item(jobs.SIDE)) ^ int(self.carry.item(jobs.RESAMPLED))]

    @property
    def current(self) -> np.ndarray:
        """The particles of a row that has been loaded and not yet settled."""
        return self.particles[int(self.carry[jobs.SIDE])]

    def weights(self) -> np.ndarray:
        """The weights of `latest`, which sum to one."""
        relative = np.exp(self.log_weights - self.carry[jobs.TOP])
        return relative / relative.sum()
