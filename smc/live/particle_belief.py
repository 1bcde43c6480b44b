"""What a live particle filter carries from row to row, and how a checkpoint holds it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from smc.engine import health, jobs
from smc.engine.cloud import Snapshot
from smc.io.checkpoints import Section
from smc.kernels import lineage
from smc.live.feed import Feed
from smc.live.messages import Message
from smc.live.method import Stored
from smc.live.storing import (
    NotStorableError,
    read_cursor,
    read_dtypes,
    read_message,
    stored_cursor,
    stored_dtypes,
    stored_message,
)
from smc.schedule.clock import Time
from smc.schedule.cursor import Cursor
from smc.schedule.records import RecordRows

_ARRAYS = Snapshot._fields[:-1]


class Pending(NamedTuple):
    """The empty rows that a guided filter has taken since its last reading, and may yet draw again.

    The cursor, the cloud and the state of its generator are those from before them.
    """

    cursor: Cursor
    cloud: Snapshot
    generator_state: Any
    pieces: tuple[RecordRows, ...] = ()

    @property
    def n_rows(self) -> int:
        return sum(map(len, self.pieces))


class ParticleBelief(NamedTuple):
    """Weighted particles, and all else that the next row needs.

    Attributes
    ----------
    cloud : Snapshot or None
        It is None before the first row, which draws the particles and may guide them.
    reason : str or None
        Why the NumPy engine runs, if it does.
    moments : array of shape (3, states)
        The means, the standard deviations and the Monte Carlo standard errors.
    shared : array or None
        The factor of the linear states' covariance, if the particles share one.
    memory : mapping
        The attributes that untraced components change, by the component's place and the attribute's name.
    """

    cloud: Snapshot | None
    generator_state: Any
    dtypes: dict[str, np.dtype]
    reason: str | None
    moments: np.ndarray
    ess: float
    log_likelihood_se: float = 0.0
    shared: np.ndarray | None = None
    pending: Pending | None = None
    memory: Mapping[tuple[int, str], Any] = {}
    warning: tuple[str, type[Warning]] | None = None

    def with_own_factors(self) -> ParticleBelief:
        """Return the same belief with a copy of any shared factor in each particle."""
        cloud = self.cloud
        if cloud is not None and self.shared is not None:
            factors = np.repeat(self.shared[:, None], len(cloud.log_weights), axis=1)
            cloud = cloud._replace(particles=np.vstack([cloud.particles, factors]))
        return self._replace(cloud=cloud, shared=None)


def stored_belief(belief: ParticleBelief, feed: Feed) -> Stored:
    header: dict[str, Any] = {"ess": belief.ess, "reason": belief.reason, "dtypes": stored_dtypes(belief.dtypes)}
    arrays: dict[str, Any] = {"log_likelihood_se": belief.log_likelihood_se, "moments": belief.moments}
    if belief.shared is not None:
        arrays["shared"] = belief.shared
    if belief.cloud is None:
        return header, arrays
    header["generator"] = belief.generator_state
    arrays |= {name: getattr(belief.cloud, name) for name in _ARRAYS}
    if (pending := belief.pending) is None:
        return header, arrays
    try:
        pieces = [stored_message(_message_of(piece), feed.needed_columns()) for piece in pending.pieces]
    except NotStorableError:  # The moves of those rows then stand as they are.
        return header, arrays
    cursor = stored_cursor(pending.cursor, feed.rules)
    header["pending"] = {"cursor": cursor, "generator": pending.generator_state, "pieces": pieces}
    return header, arrays | {f"pending_{name}": getattr(pending.cloud, name) for name in _ARRAYS}


def read_belief(section: Section, feed: Feed, n_particles: int, n_linear: int) -> ParticleBelief:
    """Return the belief in a checkpoint. `n_linear` counts the states that are integrated out."""
    layout = feed.model.layout
    d = len(layout.labels)
    moments = section.array("moments", (3, d), finite=False)
    section.require(np.isfinite(moments[:2]).all(), "the array 'moments' is not finite")
    shared = section.array("shared", (n_linear**2,)) if "shared" in section else None
    belief = ParticleBelief(
        cloud=None,
        generator_state=None,
        dtypes=read_dtypes(section, layout),
        reason=section.value("reason", str, type(None)),
        moments=moments,
        ess=section.value("ess", float, int),
        log_likelihood_se=float(section.array("log_likelihood_se", (), finite=False)),
        shared=shared,
    )
    if "generator" not in section and "particles" not in section:
        return belief
    n_columns = n_linear and d + n_linear + n_linear**2 * (shared is None)
    cloud = _read_cloud(section, d, n_columns or None, n_particles)
    belief = belief._replace(cloud=cloud, generator_state=_read_generator(section))
    if "pending" not in section:
        return belief
    own = section.part(section.value("pending", dict), "pending_")
    messages = [read_message(own.part(piece)) for piece in own.values("pieces", dict)]
    pieces = tuple(RecordRows(message.records, message.time, message.now, feed.rules) for message in messages)
    cloud = _read_cloud(own, d, None, n_particles)
    return belief._replace(pending=Pending(read_cursor(own, feed.rules), cloud, _read_generator(own), pieces))


def _message_of(piece: RecordRows) -> Message:
    return Message(piece.records, piece.time, Time(piece.times.ticks[0], piece.times.kind))


def _read_cloud(section: Section, n_states: int, n_columns: int | None, n: int) -> Snapshot:
    particles = section.array("particles", (n_columns, n), finite=False)
    log_weights = section.array("log_weights", (n,), finite=False)
    ancestors = section.array("ancestors", (n,), np.int64)
    carry = section.array("carry", (4,))
    record = section.array("lineage", (lineage.WAITS + n_states,), finite=False)
    findings = health.new_record(n_states)
    if section.version > 1:
        findings = section.array("health", findings.shape, finite=False)

    section.require(len(particles) >= n_states, "the particles lack some states")
    section.require(np.isfinite(particles[:n_states, log_weights > -np.inf]).all(), "a particle is not finite")
    section.require(log_weights.max() == carry[jobs.TOP], "the largest log-weight is not the one recorded")
    section.require(0 <= ancestors.min() <= ancestors.max() < n, "an ancestor is out of range")
    section.require({carry[jobs.SIDE], carry[jobs.RESAMPLED]} <= {0, 1}, "the array 'carry' is out of range")
    edges = record[lineage.OLDER : lineage.WAITS].reshape(2, -1)
    are_edges = (edges[:, 0] == 0).all() and (edges[:, -1] == n).all() and (np.diff(edges) >= 0).all()
    section.require(are_edges, "the batches of the array 'lineage' are out of order")
    return Snapshot(particles, log_weights, ancestors, carry, record, findings, n_rows=0)


def _read_generator(section: Section) -> Any:
    state = section.value("generator", dict)
    try:
        np.random.PCG64().state = state
    except (KeyError, OverflowError, TypeError, ValueError):
        section.require(False, "'generator' is no state of a generator")
    return state
