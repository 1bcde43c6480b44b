"""The live particle filter."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from smc import weights
from smc.engine import health
from smc.engine.cloud import Cloud, new_key
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.errors import DegeneracyWarning, caught_warnings, options_by_name, warn
from smc.io import checkpoints
from smc.live.base import LiveFilter, Progress
from smc.live.pending import Pending
from smc.particle.failures import failure_message
from smc.particle.gaps import MOST_PENDING_ROWS
from smc.particle.options import Options, refuse_twisted
from smc.particle.proposals import bind_proposal
from smc.particle.regularisation import Jitter
from smc.particle.running import Filter
from smc.schedule.cells import cell_key
from smc.schedule.cursor import Cursor
from smc.schedule.records import RecordRows
from smc.schedule.scheduler import add_table
from smc.schedule.steps import COVARIATE
from smc.ssm.bound import Component
from smc.ssm.components import Proposal
from smc.ssm.contents import Contents, Generator, change, contents, without_identities
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.schedule import Schedule
from smc.ssm.statefulness import resume_component
from smc.ssm.traces import Trace
from smc.ssm.untraced import review_untraced
from smc.typing import Seed

_STORED_OPTIONS = ("n_particles", "method", "resampling", "ess_threshold", "regularize", "engine")
_ARRAYS = ("particles", "log_weights", "ancestors", "carry", "lineage", "health")
_MOST_REVIEWS = 64
_NOT_STORED = "a checkpoint does not hold that state"


class ParticleFilter(LiveFilter):
    """A particle filter that takes one row at a time, in constant memory.

    It takes the options of `particle_filter`, but for the Rao-Blackwellised method, and with the same seed it gives
    the same numbers, bit for bit.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.LocalLevel(38)], 123, column="volume", initial={"level": 1120.0})
    >>> nile, live = smc.datasets.load("nile"), smc.ParticleFilter(model, rng=0)
    >>> for year, row in nile.iterrows():
    ...     _ = live.update(row, time=year)
    >>> live.log_likelihood == smc.particle_filter(model, nile, rng=0).log_likelihood
    True
    """

    @options_by_name
    def __init__(
        self,
        model: StateSpaceModel,
        *,
        n_particles: int = 1000,
        method: str = "bootstrap",
        proposal: Proposal | None = None,
        resampling: str = "systematic",
        ess_threshold: float = 0.5,
        regularize: bool = False,
        engine: str = "auto",
        n_threads: int | None = None,
        rng: Seed = None,
    ) -> None:
        refuse_twisted(method, "A live filter")
        self._options = Options(
            n_particles, method, resampling, ess_threshold, engine, n_threads, proposal, regularize=regularize
        )
        if method == "rao_blackwell":
            raise ValueError(
                "A live filter cannot tell which states will stay linear in rows yet to come. Use method='guided', "
                "'auxiliary' or 'bootstrap'; or particle_filter, on all the rows."
            )
        specification = specify(model)
        specification.require_proper_start("a particle filter")
        # All the workers share one copy of the proposal, which may keep state.
        self._options.proposal = bound = None if proposal is None else bind_proposal(proposal, specification)
        super().__init__(specification, "filter", bound)
        self._key = new_key(np.random.default_rng(rng))
        layout = self._model.layout
        self._cloud: Cloud | None = None
        self._run: Run | None = None
        self._generator_state: Any = None
        self._pending: Pending | None = None
        self._ess = float(self._options.n_particles)
        start = self._start()
        self._dtypes = {name: array.dtype for name, array in start.items()}
        self._reason = None
        # A batch run sees every part before its first row, and chooses the engine and the states' types by them all.
        self._jitter = None
        if (prepared := self._whole_model()) is not None:
            self._dtypes, self._reason = prepared.trial.dtypes, prepared.reason
            self._jitter = Jitter(prepared) if regularize else None
        moments = [
            weights.moments(column, self.weights, angular=is_angle)
            for column, is_angle in zip(layout.join(start).T, layout.angular(), strict=True)
        ]
        mean, std = np.array(moments).T
        self._progress = Progress(Cursor(), (), 0.0, np.array([mean, std, std / self._options.n_particles**0.5]))
        self._log_likelihood_se = 0.0
        self._watch.after_update()
        self._first_contents = [_own_contents(component) for component in self._components]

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
        header, arrays = checkpoints.read(path, cls._kind())
        live = cls(model, proposal=proposal, n_threads=n_threads, rng=0, **header["options"])
        live._resume(path, header, arrays)
        live._key = header["key"]
        live._reason = header["reason"]
        live._ess = header["ess"]
        live._log_likelihood_se = float(arrays["log_likelihood_se"])
        live._dtypes = {name: np.dtype(dtype) for name, dtype in header["dtypes"].items()}
        if live.n_rows:
            for place, component in enumerate(live._components):
                resume_component(component, _NOT_STORED, [live._key, live.n_rows, place])
            # The seed matters to `spawn`, which ignores the state.
            rng = np.random.default_rng([live._key, live.n_rows])
            rng.bit_generator.state = header["generator"]
            arrays["particles"] = np.array([arrays["particles"]] * 2)
            arrays.setdefault("health", health.new_record(len(live._labels)))  # Format 1 has none.
            live._cloud = Cloud(live._key, rng, n_rows=live.n_rows, **{name: arrays[name] for name in _ARRAYS})
            live._pending = Pending.read(header, arrays, live._feed.rules)
        return live

    @property
    def engine(self) -> str:
        """``"compiled"`` or ``"numpy"``."""
        return "compiled" if self._reason is None else "numpy"

    @property
    def engine_reason(self) -> str | None:
        """Why the NumPy engine runs, if it does."""
        return self._reason

    @property
    def ess(self) -> float:
        """The effective sample size after the latest row."""
        return self._ess

    @property
    def reliable(self) -> bool:
        """False once the filter has given a `DegeneracyWarning`. If it recovers, `mcse` becomes finite again."""
        return self._cloud is None or not self._cloud.has_failed

    @property
    def log_likelihood_se(self) -> float:
        """The Monte Carlo standard error of `log_likelihood`, as in a `ParticleEstimate`."""
        return self._log_likelihood_se

    @property
    def mcse(self) -> pd.Series:
        """The Monte Carlo standard error of `mean`. It is infinite while it cannot be trusted."""
        return pd.Series(self._progress.moments[2], self._labels.view(), name="mcse", copy=True)

    @property
    def particles(self) -> pd.DataFrame:
        """The particles, one to a row."""
        layout = self._model.layout
        return layout.frame(layout.join(self._start()).T if self._cloud is None else self._cloud.latest, self._dtypes)

    @property
    def weights(self) -> np.ndarray:
        """The weights of `particles`, which sum to one."""
        n_particles = self._options.n_particles
        return np.full(n_particles, 1 / n_particles) if self._cloud is None else self._cloud.weights()

    @classmethod
    def _kind(cls) -> str:
        return "ParticleFilter"

    def _start(self) -> dict[str, Any]:
        return self._model.start(self._options.n_particles, np.random.default_rng(self._key))

    def _whole_model(self) -> PreparedModel | None:
        """Return the model prepared for a made-up row that has a move and every sensor, if it accepts one."""
        with contextlib.suppress(Exception), caught_warnings():
            return PreparedModel(self._feed.trial(), self._options.engine, self._options.n_particles)
        return None

    def _make_worker(self, schedule: Schedule) -> Any:
        options = self._options if self._reason is None else dataclasses.replace(self._options, engine="numpy")
        return _Worker(Filter(schedule, options, self._dtypes, self._jitter), self)

    def _advance(self, worker: _Worker) -> tuple[np.ndarray, np.ndarray]:
        n_rows = len(worker.schedule.timeline)
        if self._cloud is None:
            backend = worker.filter.backend
            self._cloud = Cloud.start(backend.feynman_kac, backend.n_columns, self._options.n_particles, self._key)
        cloud = self._cloud
        had_failed = cloud.has_failed
        if self._options.method != "bootstrap" and self._options.proposal is None:
            worker = self._follow_gap(worker, cloud)
        backend = worker.filter.backend
        if self._run is None or self._run.backend is not backend or self._run.cloud is not cloud:
            cloud.resize(backend.n_columns)
            self._run = Run(backend, cloud, self._options.settings(np.zeros(0), errors=True, monitored="states"))
        results = self._run.again()
        if self._dtypes != backend.dtypes:
            self._dtypes = {name: backend.dtypes[name] for name in self._dtypes}
        self._reason = self._reason or backend.reason
        self._ess = results.ess.item(-1)
        self._log_likelihood_se = self._run.log_likelihood_se
        if cloud.has_failed and not had_failed:
            warn(failure_message(self._run, self._options, self._whole_model(), is_live=True), DegeneracyWarning)
        return results.log_likelihoods[-n_rows:], np.array([results.means[-1], results.stds[-1], results.mcse[-1]])

    def _follow_gap(self, worker: _Worker, cloud: Cloud) -> _Worker:
        """Note an empty row. At the reading that ends a gap, go back to its start, and return the gap's worker."""
        timeline, pending = worker.schedule.timeline, self._pending
        assert isinstance(timeline.rows, RecordRows)
        if len(worker.schedule.unweighed) == len(timeline):
            if pending is None and timeline.moves_first:
                pending = Pending(self._progress.cursor, cloud.snapshot(), cloud.rng.bit_generator.state)
            if pending is not None:
                pending = pending._replace(pieces=(*pending.pieces, self._feed.kept(timeline.rows)))
                self._pending = pending if pending.n_rows < MOST_PENDING_ROWS else None
            return worker
        if pending is None:
            return worker
        self._pending = self._run = None
        cloud.restore(pending.cloud)
        cloud.rng.bit_generator.state = pending.generator_state
        return self._feed.prepare_again(pending.cursor, [*pending.pieces, timeline.rows])

    def _take_table(self, rows: RecordRows) -> None:
        if (pending := self._pending) is not None:
            self._pending = pending._replace(cursor=add_table(self._feed.rules, pending.cursor, rows))

    def _copy_state(self) -> Any:
        stateful = [
            (component, component.behaviour.copy_of(component.definition))
            for component in self._components
            if component.behaviour.change is not None
        ]
        results = self._dtypes, self._reason, self._ess, self._log_likelihood_se, self._pending
        if self._cloud is not None and (self._generator_state is None or self._reason is not None):
            self._generator_state = self._cloud.rng.bit_generator.state  # Only the NumPy engine advances it.
        return self._cloud and self._cloud.snapshot(), stateful, *results

    def _restore_state(self, state: Any) -> None:
        snapshot, stateful, self._dtypes, self._reason, self._ess, self._log_likelihood_se, self._pending = state
        for component, definition in stateful:
            component.definition = definition
        self._cloud = snapshot and self._cloud
        self._run = None
        if self._cloud is not None:
            self._cloud.restore(snapshot)
            self._cloud.rng.bit_generator.state = self._generator_state

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        for component, first in zip(self._components, self._first_contents, strict=True):
            if self._reason is not None and (how := change(first, _own_contents(component))) is not None:
                warn(
                    f"{component.name} {how}, and {_NOT_STORED}. If later rows depend on it, the filter cannot be "
                    "resumed: keep it in a state of the model."
                )
        options = {name: getattr(self._options, name) for name in _STORED_OPTIONS}
        cloud = self._cloud
        header = {
            "options": options | {"ess_threshold": float(options["ess_threshold"])},
            "key": self._key,
            "ess": self._ess,
        }
        header |= {"reason": self._reason, "dtypes": {name: dtype.name for name, dtype in self._dtypes.items()}}
        arrays: dict[str, Any] = {"log_likelihood_se": self._log_likelihood_se}
        if cloud is None:
            return header, arrays
        arrays |= {name: getattr(cloud, name) for name in _ARRAYS} | {"particles": cloud.latest}
        if self._pending is not None:
            header["pending"], pending_arrays = self._pending.stored(self._feed.rules)
            arrays |= pending_arrays
        return header | {"generator": cloud.rng.bit_generator.state}, arrays


def _own_contents(component: Component) -> Contents:
    """Return the contents that a resumed filter would lose. Generators are left out, as it seeds them anew."""
    found = without_identities(contents(component.definition))
    return {path: token for path, token in found.items() if type(token) is not Generator}


def _order_of_magnitude(cell: Any) -> Hashable:
    return (np.sign(cell), math.frexp(cell)[1]) if isinstance(cell, float | np.integer) else cell_key(cell)


@dataclasses.dataclass
class _Worker:
    """The particle filter for one pattern of events."""

    filter: Filter
    owner: ParticleFilter
    reviewed: set[Hashable] = dataclasses.field(default_factory=set)

    @functools.cached_property
    def schedule(self) -> Schedule:
        return self.filter.backend.schedule

    def refresh(self) -> bool:
        backend = self.filter.backend
        owner = self.owner
        has_same_engine = (backend.reason is None) == (owner._reason is None)
        is_current = has_same_engine and owner._dtypes.items() <= backend.dtypes.items()
        if backend.reason is not None:
            self._review_new_values()
        return is_current and backend.take_rows() and all(map(Trace.reread, self._underlying))

    def _review_new_values(self) -> None:
        """Review untraced code again when a covariate has a new label, sign or magnitude, as it may branch."""
        prepared = self.filter.prepared
        if len(self.reviewed) >= _MOST_REVIEWS:
            return
        for part in prepared.schedule.parts:
            keys = [key for key in part.steps.read if key[0] == COVARIATE]
            kinds = {(key, _order_of_magnitude(part.steps.column(key, 0)[0])) for key in keys}
            if not kinds <= self.reviewed:
                self.reviewed |= kinds
                review_untraced([part], prepared.trial)

    @functools.cached_property
    def _underlying(self) -> list[Trace]:
        """The model's own traces that new rows must be checked against, if the program was derived from them."""
        prepared = self.filter.prepared
        is_derived = self.filter.backend.reason is None and self.schedule is not prepared.schedule
        return [trace for trace in prepared.traces or () if is_derived and trace.recheck is not None]
