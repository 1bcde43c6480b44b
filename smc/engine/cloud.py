"""Everything that one particle filter carries from row to row."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from smc.engine import jobs
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.health import HAS_FAILED
from smc.engine.health import new_record as new_health_record
from smc.kernels.compiler import aligned
from smc.kernels.lineage import new_record
from smc.memory import require_memory
from smc.ssm.operations import DENSITY
from smc.weights import collapse_threshold


def new_key(rng: np.random.Generator) -> int:
    """Draw the one number that a run takes from the user's generator. It seeds all the run's other draws."""
    return int(rng.integers(2**63))


def require_particles(n_particles: int, n_columns: int, n_snapshots: int = 0) -> None:
    """Refuse a cloud that would not fit in memory, together with some snapshots of it."""
    size = 8 * n_particles * (3 * n_columns + 8 + n_snapshots * (n_columns + 2))
    advice = "Use fewer particles, or a shorter lag." if n_snapshots > 2 else "Use fewer particles."
    require_memory(size, f"{n_particles:,} particles of {n_columns:,} columns", advice)


class Snapshot(NamedTuple):
    """A copy of a cloud between two rows. Of its `particles`, it has only the latest half."""

    particles: np.ndarray
    log_weights: np.ndarray
    ancestors: np.ndarray
    carry: np.ndarray
    lineage: np.ndarray
    health: np.ndarray
    n_rows: int

    @property
    def has_failed(self) -> bool:
        return bool(self.health.item(HAS_FAILED))

    def weights(self) -> np.ndarray:
        """Return the normalised weights of the particles."""
        return _normalised(self.log_weights, self.carry)


@dataclass
class Cloud:
    """Weighted particles. Resampling only chooses `ancestors`; they are gathered as the next row loads."""

    key: int  # the key of the counter-based generator, which tapes and resampling use
    rng: np.random.Generator  # for the initial states, and for the moves of the NumPy back end
    particles: np.ndarray  # (2, columns, n): the half in use, and the half that ancestors are gathered into
    log_weights: np.ndarray
    ancestors: np.ndarray
    carry: np.ndarray  # indexed by `jobs.SIDE`, `RESAMPLED`, `TOP` and `LOG_TOTAL`
    lineage: np.ndarray  # a record of `kernels.lineage`
    health: np.ndarray  # a record of `health`
    n_rows: int = 0

    @classmethod
    def start(cls, feynman_kac: FeynmanKac, n_columns: int, n_particles: int, key: int) -> Cloud:
        """Draw the first `n_particles` particles."""
        cloud = cls.empty(len(feynman_kac.summarised_layout.labels), n_columns, n_particles, key)
        cloud._draw(feynman_kac)
        return cloud

    @classmethod
    def empty(cls, n_states: int, n_columns: int, n_particles: int, key: int) -> Cloud:
        """Return a cloud that is yet to be filled, by `restore` or `replace`."""
        require_particles(n_particles, n_columns)
        return cls(
            key,
            rng=np.random.default_rng(key),
            particles=aligned(2, n_columns, n_particles),
            log_weights=aligned(n_particles),
            ancestors=aligned(n_particles).view(np.int64),
            carry=aligned(4),
            lineage=new_record(n_particles, n_states, collapse_threshold(n_particles)),
            health=new_health_record(n_states),
        )

    def restart(self, feynman_kac: FeynmanKac, key: int, needs_generator: bool) -> None:
        """Draw the first particles again, in the same arrays. Standard errors are void, as lineages are not reset.

        Seeding a NumPy generator takes longer than a small run does, so that is done only if something will use it.
        """
        self.key = key
        self.n_rows = 0
        if needs_generator or feynman_kac.start is not None:
            self.rng = np.random.default_rng(key)
        self._draw(feynman_kac)

    def _draw(self, feynman_kac: FeynmanKac) -> None:
        n_particles = len(self.log_weights)
        self.carry.fill(0.0)
        self.carry[jobs.LOG_TOTAL] = math.log(n_particles)
        self.log_weights.fill(0.0)
        self.particles[0] = 0.0
        if feynman_kac.start is not None:
            states = feynman_kac.start(n_particles, self.rng)
            feynman_kac.schedule.layout.pack(states, self.particles[0])
            self.log_weights += states.get(DENSITY, 0.0)

    def snapshot(self) -> Snapshot:
        """Return what `restore` needs to undo whatever happens next, apart from draws from `rng`."""
        arrays = self.latest, self.log_weights, self.ancestors, self.carry, self.lineage, self.health
        return Snapshot(*map(np.ndarray.copy, arrays), self.n_rows)  # type: ignore[call-arg, arg-type]

    def restore(self, snapshot: Snapshot) -> None:
        self.resize(len(snapshot.particles))
        self.particles[:] = snapshot.particles
        self.log_weights[:] = snapshot.log_weights
        self.ancestors[:] = snapshot.ancestors
        self.carry[:] = snapshot.carry
        self.lineage[:] = snapshot.lineage
        self.health[:] = snapshot.health
        self.n_rows = snapshot.n_rows

    def resize(self, n_columns: int) -> None:
        """Give each particle more columns or fewer. Those after its states must hold nothing that is still needed."""
        if n_columns != self.particles.shape[1]:
            kept = self.particles[:, :n_columns]
            self.particles = aligned(2, n_columns, len(self.log_weights))
            self.particles[:, : kept.shape[1]] = kept

    def replace(self, states: np.ndarray, weights: np.ndarray) -> None:
        """Go on from other states, of shape (states, n), whose weights sum to one."""
        self.carry.fill(0.0)
        self.latest[: len(states)] = states
        with np.errstate(divide="ignore"):
            self.log_weights[:] = np.log(weights)

    def descend(self, descendants: np.ndarray) -> None:
        """Go on from these particles, in place of copies of the ancestors that resampling has chosen."""
        self.latest[:] = descendants
        self.ancestors[:] = np.arange(len(self.ancestors))

    @property
    def has_failed(self) -> bool:
        """Whether the monitor has found a failure in any row so far."""
        return bool(self.health.item(HAS_FAILED))

    @property
    def latest(self) -> np.ndarray:
        """The particles that `log_weights` belongs to, before any resampling, with shape (columns, n)."""
        return self.particles[int(self.carry.item(jobs.SIDE)) ^ int(self.carry.item(jobs.RESAMPLED))]

    @property
    def current(self) -> np.ndarray:
        """The particles of a row that has been loaded and not yet settled."""
        return self.particles[int(self.carry[jobs.SIDE])]

    @property
    def is_resampled(self) -> bool:
        """Whether the next row will begin from equally weighted descendants of `latest`."""
        return bool(self.carry[jobs.RESAMPLED])

    def weights(self) -> np.ndarray:
        """Return the normalised weights of `latest`."""
        return _normalised(self.log_weights, self.carry)


def _normalised(log_weights: np.ndarray, carry: np.ndarray) -> np.ndarray:
    relative = np.exp(log_weights - carry[jobs.TOP])
    return relative / relative.sum()
