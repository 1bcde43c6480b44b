"""The particle filters, one row at a time."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from smc import weights
from smc.engine.cloud import Cloud, Snapshot, new_key
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.history import History
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.engine.reloading import Reloader
from smc.errors import DegeneracyWarning, ModelError, caught_warnings
from smc.io.checkpoints import Section
from smc.kernels import lineage
from smc.live import particle_estimates
from smc.live.feed import Scheduled
from smc.live.method import Method, Stored
from smc.live.particle_belief import ParticleBelief, Pending, read_belief, stored_belief
from smc.live.predicting import FEWEST_DRAWS, MOST_DRAWS, Predictor
from smc.live.remembering import ComponentStates
from smc.particle.failures import failure_message
from smc.particle.gaps import MOST_PENDING_ROWS
from smc.particle.marginal import FACTOR, Marginal
from smc.particle.marginal_links import LinkedMarginal
from smc.particle.options import Options
from smc.particle.proposals import bind_proposal
from smc.particle.regularisation import Jitter
from smc.particle.running import Filter
from smc.results.estimate import Estimate, evenly_spread
from smc.schedule.records import RecordRows
from smc.schedule.rows import Rows
from smc.schedule.scheduler import add_live_table
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification

_MOST_RUNS = 4  # Each holds some arrays as long as the cloud.
_RESET_STREAM, _SURPRISE_STREAM, _SMOOTHING_STREAM = 2, 3, 4  # Jitter has the first.
_NO_LEVELS = np.zeros(0)


class _Worker:
    """The particle filter for one pattern of events."""

    def __init__(self, method: Filter) -> None:
        self.filter = method
        self.schedule = method.backend.schedule
        self._reloader = Reloader(method.prepared, method.backend)

    def take_rows(self) -> bool:
        shared = self.filter.shared
        return (shared is None or shared.take_rows()) and self._reloader.take_rows()


class ParticleMethod(Method):
    """All its random numbers follow from `key`, and from the count of rows before each.

    A batch run sees every part of the model before its first row, and chooses by them all: the engine, the states'
    types, the jitter's bounds and the linear states. Here those are chosen by a made-up row.

    Attributes
    ----------
    marginal : Marginal or None
        That of a Rao-Blackwellised filter.
    """

    def __init__(self, model: Specification, options: Options, key: int) -> None:
        model.require_proper_start("a particle filter")
        # All the workers share one copy of the proposal, which may keep state.
        proposal = None if options.proposal is None else bind_proposal(options.proposal, model)
        super().__init__(model, "filter", [proposal] if proposal else [], proposal=proposal and proposal.definition)
        self.options = dataclasses.replace(options, proposal=proposal)
        self.key = key
        self.marginal: Marginal | None = None
        self._redraws_gaps = options.method in ("guided", "auxiliary") and proposal is None
        self._shares_factor = False
        whole = self._whole_model()
        self._dtypes, self._reason = whole.trial.dtypes, whole.reason
        self._jitter = Jitter(whole) if options.regularize else None
        if options.method == "rao_blackwell":
            with caught_warnings():
                found = Filter(whole.schedule, options)
            self.options.linear_states = list(found.linear_states)
            self.marginal = found.marginal
            self._shares_factor = found.shared is not None
        self.may_be_shared = self._reason is None
        self.watch.after_update()
        self.states = ComponentStates(self.components)

    def _begin(self) -> None:
        super()._begin()
        self._cloud: Cloud | None = None
        self._held: Snapshot | None = None  # what the cloud is known to hold
        self._runs: dict[_Worker, tuple[Run, np.ndarray]] = {}  # each with the particles that it was set up for

    def _portable(self) -> dict[str, Any]:
        return {name: value for name, value in super()._portable().items() if name not in ("_cloud", "_held", "_runs")}

    def start(self) -> ParticleBelief:
        shared = self._start_factor(self.model) if self._shares_factor else None
        belief = ParticleBelief(
            None, None, self._dtypes, self._reason, np.zeros(0), self.options.n_particles, 0.0, shared
        )
        return self._summarised(belief)

    def restart(self, belief: ParticleBelief, model: Specification, n_rows: int) -> ParticleBelief:
        model.require_proper_start("a particle filter")
        n, marginal = self.options.n_particles, self.marginal
        drawn = model.start(2, np.random.default_rng(0))
        dtypes = {name: np.promote_types(dtype, drawn[name].dtype) for name, dtype in belief.dtypes.items()}
        layout = model.layout if marginal is None else marginal.extended()
        n_columns = layout.columns[FACTOR].start if self._shares_factor else len(layout.labels)
        start = model.start if marginal is None else lambda n, rng: marginal.start(model, n, rng)
        key = new_key(np.random.default_rng([self.key, n_rows, _RESET_STREAM]))
        cloud = Cloud.start(FeynmanKac(self.feed.empty(model).revise([], layout), start), n_columns, n, key)
        cloud.lineage[lineage.VARIANCE] = belief.log_likelihood_se**2
        fresh = belief._replace(
            cloud=cloud.snapshot(),
            generator_state=cloud.rng.bit_generator.state,
            dtypes=dtypes,
            ess=float(n),
            shared=self._start_factor(model) if self._shares_factor else None,
            pending=None,
            warning=None,
        )
        return self._summarised(fresh)

    def advance(self, belief: ParticleBelief, scheduled: Scheduled) -> tuple[ParticleBelief, list[float], Schedule]:
        worker = self._worker(belief, scheduled)
        schedule, n_rows = worker.schedule, len(scheduled.rows)
        had_failed = belief.cloud is not None and belief.cloud.has_failed
        if self._redraws_gaps:
            belief, scheduled, worker = self._follow_gap(belief, scheduled, worker)
        run, after = self._filter(belief, scheduled, worker)
        if run.cloud.has_failed and not had_failed:
            message = failure_message(run, self.options, self._whole_model(), is_live=True)
            after = after._replace(warning=(message, DegeneracyWarning))
        return after, run.results.log_likelihoods[-n_rows:].tolist(), schedule

    def with_table(self, belief: ParticleBelief, rows: Rows) -> ParticleBelief:
        if (pending := belief.pending) is None:
            return belief
        return belief._replace(
            pending=pending._replace(cursor=add_live_table(self.feed.rules, pending.cursor, rows)[0])
        )

    def surprise(self, belief: ParticleBelief, scheduled: Scheduled) -> float:
        n_draws = min(max(self.options.n_particles, FEWEST_DRAWS), MOST_DRAWS)
        engine = self._options_for(belief).engine
        task = "surprise", engine, *belief.dtypes.values()
        predictor = self.feed.worker(scheduled, task, lambda own: Predictor(own, engine, n_draws, belief.dtypes))
        rng = np.random.default_rng([self.key, scheduled.before.n_rows, _SURPRISE_STREAM])
        layout = self.model.layout
        if belief.cloud is None:
            states = layout.join(self.model.start(n_draws, rng)).T
        else:
            chosen = belief.cloud.particles[:, evenly_spread(belief.cloud.weights(), n_draws, rng)]
            states = self._realised(chosen, belief, rng)
        self.states.recall(belief.memory)
        return predictor.surprise(states, rng)

    def moments(self, belief: ParticleBelief) -> tuple[np.ndarray, np.ndarray]:
        return belief.moments[0], belief.moments[1]

    def particles(self, belief: ParticleBelief) -> tuple[np.ndarray, np.ndarray]:
        """Return the states, of shape (states, n), and their weights. Any states that are integrated out are drawn."""
        n = self.options.n_particles
        if belief.cloud is None:
            return self.model.layout.join(self.model.start(n, np.random.default_rng(self.key))).T, np.full(n, 1 / n)
        rng = self.marginal and np.random.default_rng([self.key, belief.cloud.n_rows])
        return self._realised(belief.cloud.particles, belief, rng), belief.cloud.weights()

    def estimate(self, belief: ParticleBelief, fields: dict[str, Any]) -> Estimate:
        return particle_estimates.filtered(self._described(belief, fields), belief)

    def quantile(self, belief: ParticleBelief, q: float, fields: dict[str, Any]) -> np.ndarray:
        return particle_estimates.quantile(self._described(belief, fields), belief, q)

    def smooth(
        self,
        first: ParticleBelief,
        path: Iterable[Scheduled],
        n_rows: int,
        last: ParticleBelief,
        fields: dict[str, Any],
    ) -> Estimate:
        """Filter the rows again, now keeping their particles, and go back over those."""
        belief, layout, linked = first, self.model.layout, None
        if self.marginal is not None:
            linked = LinkedMarginal(**vars(self.marginal))
            belief = particle_estimates.with_room_for_links(first.with_own_factors(), linked)
        history = History.empty(n_rows, linked.n_kept if linked else len(layout.labels), self.options.n_particles)
        has_moved: list[bool] = []
        for scheduled in path:
            worker = self._worker(belief, scheduled, keeps_paths=True)
            _, belief = self._filter(belief, scheduled, worker, history)
            has_moved += worker.schedule.moved.tolist()
        n_rows_so_far = scheduled.after.n_rows
        in_order = History(*(np.roll(ring, -n_rows_so_far, axis=0) for ring in history))
        rng = np.random.default_rng([self.key, n_rows_so_far, _SMOOTHING_STREAM])
        described = self._described(last, fields)
        return particle_estimates.smoothed(described, last, in_order, np.array(has_moved), linked, belief, rng)

    def stored(self, belief: ParticleBelief) -> Stored:
        return stored_belief(belief, self.feed)

    def read(self, section: Section) -> ParticleBelief:
        n_linear = 0 if self.marginal is None else len(self.marginal.linear)
        return read_belief(section, self.feed, self.options.n_particles, n_linear)

    def _whole_model(self) -> PreparedModel:
        """Return the model prepared for a made-up row, without any parts that refuse such a row."""
        options, schedule = self.options, self.feed.empty(self.model)
        accepted: list[Part] = []
        with caught_warnings():
            with contextlib.suppress(Exception):
                schedule = self.feed.trial()
                return PreparedModel(schedule, options.engine, options.n_particles)
            for part in schedule.parts:
                with contextlib.suppress(Exception):
                    PreparedModel(schedule.revise([*accepted, part]), options.engine, options.n_particles)
                    accepted.append(part)
            return PreparedModel(schedule.revise(accepted), options.engine, options.n_particles)

    def _options_for(self, belief: ParticleBelief) -> Options:
        return self.options if belief.reason is None else dataclasses.replace(self.options, engine="numpy")

    def _worker(self, belief: ParticleBelief, scheduled: Scheduled, keeps_paths: bool = False) -> _Worker:
        may_share = belief.shared is not None

        def make(schedule: Schedule) -> _Worker:
            options = dataclasses.replace(self._options_for(belief), keeps_paths=keeps_paths)
            try:
                made = Filter(schedule, options, belief.dtypes, self._jitter, may_share)
            except ModelError as error:
                if self.marginal is not None:
                    error.add_note(
                        f"The live filter took {options.linear_states} for linear. Name fewer in linear_states."
                    )
                raise
            self.may_be_shared &= made.backend.reason is None
            return _Worker(made)

        return self.feed.worker(
            scheduled, (keeps_paths, may_share, belief.reason is None, *belief.dtypes.values()), make
        )

    def _follow_gap(
        self, belief: ParticleBelief, scheduled: Scheduled, worker: _Worker
    ) -> tuple[ParticleBelief, Scheduled, _Worker]:
        """Note an empty row. At the reading that ends a gap, go back to its start, and take all its rows as one."""
        pending, rows = belief.pending, scheduled.rows
        assert isinstance(rows, RecordRows)
        if worker.schedule.weighed.any():
            if pending is None:
                return belief, scheduled, worker
            belief = belief._replace(cloud=pending.cloud, generator_state=pending.generator_state, pending=None)
            scheduled = self.feed.read_together(pending.cursor, [*pending.pieces, rows])
            return belief, scheduled, self._worker(belief, scheduled)
        if pending is None and worker.schedule.timeline.moves_first:
            if belief.cloud is None:
                cloud = self._load(belief, worker)
                belief = belief._replace(cloud=cloud.snapshot(), generator_state=cloud.rng.bit_generator.state)
            assert belief.cloud is not None
            pending = Pending(scheduled.before, belief.cloud, belief.generator_state)
        if pending is not None:
            pending = pending._replace(pieces=(*pending.pieces, self.feed.kept(rows)))
            belief = belief._replace(pending=pending if pending.n_rows < MOST_PENDING_ROWS else None)
        return belief, scheduled, worker

    def _filter(
        self, belief: ParticleBelief, scheduled: Scheduled, worker: _Worker, history: History | None = None
    ) -> tuple[Run, ParticleBelief]:
        """Take a belief through a worker's rows."""
        backend, shared = worker.filter.backend, worker.filter.shared
        if shared is not None:
            assert belief.shared is not None
            shared.run(belief.shared)
            backend.call_table.take_inputs()
        elif belief.shared is not None:
            belief = belief.with_own_factors()
        self.states.recall(belief.memory)
        cloud = self._load(belief, worker)
        cloud.n_rows = scheduled.before.n_rows
        run = self._run_of(worker, cloud, history)
        results = run.again()
        self._held = cloud.snapshot()
        is_unadvanced = backend.reason is None and belief.cloud is not None  # Only the NumPy engine draws from it.
        return run, ParticleBelief(
            cloud=self._held,
            generator_state=belief.generator_state if is_unadvanced else cloud.rng.bit_generator.state,
            dtypes={name: backend.dtypes[name] for name in belief.dtypes},
            reason=belief.reason or backend.reason,
            moments=np.array([results.means[-1], results.stds[-1], results.mcse[-1]]),
            ess=results.ess.item(-1),
            log_likelihood_se=run.log_likelihood_se,
            shared=None if shared is None else shared.at_rows[-1],
            pending=belief.pending,
            memory=self.states.memory(),
            warning=belief.warning,
        )

    def _load(self, belief: ParticleBelief, worker: _Worker) -> Cloud:
        """Return the cloud, filled with a belief's particles and with room for a worker's columns."""
        backend, n = worker.filter.backend, self.options.n_particles
        held, self._held = self._held, None
        if belief.cloud is None:
            self._cloud = Cloud.start(backend.feynman_kac, backend.n_columns, n, self.key)
            return self._cloud
        if self._cloud is None:
            self._cloud = Cloud.empty(len(self.model.layout.labels), backend.n_columns, n, self.key)
            # The seed matters to `spawn`, which ignores the state.
            self._cloud.rng = np.random.default_rng([self.key, belief.cloud.n_rows])
        if belief.cloud is not held:
            self._cloud.restore(belief.cloud)
            self._cloud.rng.bit_generator.state = belief.generator_state
        self._cloud.resize(backend.n_columns)
        return self._cloud

    def _run_of(self, worker: _Worker, cloud: Cloud, history: History | None) -> Run:
        run, particles = self._runs.get(worker, (None, None))
        if run is not None and particles is cloud.particles and history is None:
            return run
        settings = self.options.settings(_NO_LEVELS, errors=True, monitored="states")
        run = Run(worker.filter.backend, cloud, settings, history)
        if history is None:
            kept = [item for item in self._runs.items() if item[1][1] is cloud.particles]
            self._runs = dict([*kept[1 - _MOST_RUNS :], (worker, (run, cloud.particles))])
        return run

    def _start_factor(self, model: Specification) -> np.ndarray:
        assert self.marginal is not None
        n_linear = len(self.marginal.linear)
        with np.errstate(all="ignore"):
            return self.marginal.start_factor(model)[-n_linear:, -n_linear:].ravel()

    def _realised(self, table: np.ndarray, belief: ParticleBelief, rng: Any) -> np.ndarray:
        if self.marginal is None:
            return table[: len(self.model.layout.labels)]
        return self.marginal.realise(table, belief.shared, rng)

    def _summarised(self, belief: ParticleBelief) -> ParticleBelief:
        """Return a belief that no row has weighed, with its moments."""
        states, shares = self.particles(belief)
        pairs = zip(states, self.model.layout.angular(), strict=True)
        mean, std = np.array([weights.moments(column, shares, angular=is_angle) for column, is_angle in pairs]).T
        return belief._replace(moments=np.array([mean, std, std / len(shares) ** 0.5]), ess=float(len(shares)))

    def _described(self, belief: ParticleBelief, fields: dict[str, Any]) -> particle_estimates.Description:
        return particle_estimates.Description(
            self.model.layout, self.options.method, self.marginal, *self.particles(belief), fields
        )
