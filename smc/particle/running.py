"""What every use of a particle filter does first and last: choose the method, and judge its run."""

from __future__ import annotations

import copy
import dataclasses
import math
from typing import Any

import numpy as np

from smc.engine.backend import Backend
from smc.engine.cloud import Cloud
from smc.engine.history import History
from smc.engine.loop import Run
from smc.engine.preparation import PreparedModel
from smc.engine.row_results import quantiles_by_level
from smc.engine.sweeper import Settings
from smc.errors import ConvergenceWarning, DegeneracyWarning, warn
from smc.gaussian.path_search import needing_traces, prepare_for_search
from smc.particle.auxiliary import auxiliary, has_look_ahead
from smc.particle.bootstrap import bootstrap
from smc.particle.defensive import defensive
from smc.particle.failures import failure_message
from smc.particle.guided import guided
from smc.particle.marginal import Marginal
from smc.particle.options import LIKELIHOOD_METHODS, TWISTED, Options
from smc.particle.rao_blackwell import RaoBlackwell
from smc.particle.regularisation import Jitter
from smc.particle.shared_covariance import SharedColumns
from smc.particle.twist_fit import Twist
from smc.particle.twist_review import review_twist
from smc.ssm.schedule import Schedule


class Filter:
    """A particle method, made ready for a model and its data.

    A live filter sees few rows at a time, so it passes the `dtypes` and the `jitter` that hold for all of them. It also
    says whether the particles `may_share` one covariance.

    Attributes
    ----------
    prepared : PreparedModel
    backend : Backend
    twist : Twist or None
    marginal : Marginal or None
    shared : SharedColumns or None
    name : str
        The method, as a result reports it.
    linear_states : tuple of str
        The states that a Rao-Blackwellised filter integrates out.
    """

    def __init__(
        self,
        schedule: Schedule,
        options: Options,
        dtypes: dict[str, np.dtype] | None = None,
        jitter: Jitter | None = None,
        may_share: bool = True,
    ) -> None:
        schedule.model.require_proper_start("a particle filter")
        self.options = options
        self.name = f"{LIKELIHOOD_METHODS[options.method]} particle filter"
        self.linear_states: tuple[str, ...] = ()
        self.twist: Twist | None = None
        self.marginal: Marginal | None = None
        self.shared: SharedColumns | None = None
        self.backend: Backend
        self._shortfall = 0.0  # of the log-likelihood, by the latest review of a twist
        if options.method == TWISTED:
            with needing_traces("The twisted filter"):
                self.prepared = prepare_for_search(schedule)
                self.twist = Twist(self.prepared)
            self.backend = self.twist.backend
        else:
            self.prepared = PreparedModel(schedule, options.engine, options.n_particles, dtypes)
            self.backend = self._filtering_backend(jitter, may_share)

    def _filtering_backend(self, jitter: Jitter | None, may_share: bool) -> Backend:
        options, schedule = self.options, self.prepared.schedule
        rao_blackwell = None
        if options.method == "bootstrap":
            feynman_kac = bootstrap(schedule)
        elif options.method == "guided":
            feynman_kac = guided(self.prepared, options.proposal, may_redraw=not options.keeps_paths)
        elif options.method == "auxiliary":
            feynman_kac = auxiliary(self.prepared, options.proposal, may_redraw=not options.keeps_paths)
            if not has_look_ahead(feynman_kac):
                self.name += " with no look-ahead"
        else:
            rao_blackwell = RaoBlackwell(self.prepared, options.linear_states, options.keeps_paths, may_share)
            self.marginal = rao_blackwell.marginal
            feynman_kac = rao_blackwell.feynman_kac
            self.linear_states = tuple(schedule.layout.labels[k] for k in rao_blackwell.marginal.linear)
        if options.regularize:
            feynman_kac = dataclasses.replace(feynman_kac, jitter=jitter or Jitter(self.prepared))
        backend = self.prepared.backend(feynman_kac)
        if rao_blackwell is not None and rao_blackwell.shared is not None and backend.reason is None:
            self.shared = rao_blackwell.shared
            self.name += " with a shared covariance"
        if options.regularize:
            self.name += ", regularised"
        return backend

    def with_count(self, n_particles: int) -> Filter:
        """Return the same method with another number of particles, without tracing the model again."""
        resized = copy.copy(self)
        resized.options = dataclasses.replace(self.options, n_particles=n_particles)
        return resized

    def made_defensive(self) -> Filter:
        """Return its defensive form, which `advance_defensively` must run. A gap's guided moves become plain ones."""
        result = copy.copy(self)
        result.options = dataclasses.replace(self.options, ess_threshold=0.0)
        feynman_kac, name = self.backend.feynman_kac, self.name
        if feynman_kac.schedule.window:
            feynman_kac, name = bootstrap(self.prepared.schedule), "Bootstrap particle filter"
        result.backend = self.prepared.backend(defensive(feynman_kac))
        result.name = f"{name}, defensive"
        return result

    def take_parameters(self) -> None:
        """Take in the timeline's new parameters."""
        (self.twist or self.backend).take_parameters()

    def start(self, key: int, settings: Settings, history: History | None = None) -> Run:
        """Return a run of new particles."""
        return Run.start(self.backend, self.options.n_particles, key, settings, history)

    def states(self, cloud: Cloud) -> np.ndarray:
        """Return the latest particles' states, with shape (states, n). Any that are integrated out are drawn."""
        if (realise := self.backend.feynman_kac.realise) is not None:
            return realise(cloud.latest, cloud.n_rows - 1, np.random.default_rng([cloud.key, cloud.n_rows]))
        return cloud.latest[: len(self.backend.schedule.model.layout.labels)]

    def fields(self, run: Run, summaries: np.ndarray, levels: np.ndarray) -> dict[str, Any]:
        """Return the fields of a `ParticleEstimate`, given `summaries` of shape (rows, states, 2 + levels)."""
        cloud, results, backend = run.cloud, run.results, self.backend
        layout = backend.schedule.model.layout
        return {
            "method": self.name,
            "angles": layout.angle_labels(),
            "engine": backend.name,
            "engine_reason": backend.reason,
            "linear_states": self.linear_states,
            **backend.schedule.placement(),
            "_labels": tuple(layout.labels),
            "_mean": summaries[..., 0],
            "_std": summaries[..., 1],
            "_log_likelihoods": results.log_likelihoods,
            "_looks_ahead": self.twist is not None,
            "_paths": None,
            "_frequencies": run.frequencies(),
            "_quantiles": quantiles_by_level(summaries, levels),
            "log_likelihood_se": math.hypot(run.log_likelihood_se, self._shortfall),
            "_mcse": results.mcse if results.mcse.size else np.full(summaries.shape[:2], np.nan),
            "_ess": results.ess,
            "_particles": layout.frame(self.states(cloud), backend.dtypes),
            "_weights": cloud.weights(),
            "_has_failed": cloud.has_failed,
        }

    def review(self, run: Run) -> bool:
        """Give a finished run's warnings, and return whether it failed."""
        self.backend.schedule.review_time()
        return self.review_fit(self.options.n_particles) or self.review_cloud(run)

    def review_cloud(self, run: Run) -> bool:
        """Warn if a run has lost the posterior, and return whether it has."""
        if run.cloud.has_failed:
            warn(failure_message(run, self.options, self.prepared, is_live=False), DegeneracyWarning)
        return run.cloud.has_failed

    def review_fit(self, n_particles: int) -> bool:
        """Warn if a twisted filter of so many particles would miss part of the posterior. Return whether it would."""
        if self.twist is None:
            return False
        if self.twist.obstacle is not None:
            warn(f"{self.twist.obstacle} So the twisted filter ran as the bootstrap filter.", ConvergenceWarning)
            return False
        self._shortfall, cause = review_twist(self.twist, n_particles)
        if cause is not None:
            warn(
                f"{cause}. The twisted filter keeps to that fit, so its log-likelihood may be far too low, "
                "however little it varies. Use the guided or the bootstrap filter.",
                DegeneracyWarning,
            )
        return cause is not None
