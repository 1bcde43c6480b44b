"""What every use of a particle filter does first and last: check the options, choose the method, and judge it."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc.engine.history import History
from smc.engine.loop import Run
from smc.engine.preparation import ENGINES, PreparedModel
from smc.engine.row_results import RowResults, quantiles_by_level
from smc.engine.sweeper import Settings
from smc.errors import DegeneracyWarning, check_choice, check_count, warn
from smc.kernels.resampling import SCHEMES
from smc.particle.auxiliary import auxiliary
from smc.particle.bootstrap import bootstrap
from smc.particle.guided import guided
from smc.particle.rao_blackwell import RaoBlackwell
from smc.ssm.bound import Component
from smc.ssm.components import Proposal
from smc.ssm.schedule import Schedule
from smc.weights import collapse_threshold

MAX_PARTICLES = 1_000_000_000
METHODS = {"bootstrap": "Bootstrap", "guided": "Guided", "auxiliary": "Auxiliary", "rao_blackwell": "Rao-Blackwellised"}


@dataclass
class Options:
    """The checked options of a particle filter, which `smc.particle_filter` describes."""

    n_particles: int
    method: str = "bootstrap"
    resampling: str = "systematic"
    ess_threshold: float = 0.5
    engine: str = "auto"
    n_threads: int | None = None
    proposal: Proposal | Component | None = None
    linear_states: Sequence[str] | None = None

    def __post_init__(self) -> None:
        self.n_particles = check_count("n_particles", self.n_particles, MAX_PARTICLES)
        self.n_threads = None if self.n_threads is None else check_count("n_threads", self.n_threads)
        check_choice("method", self.method, METHODS)
        check_choice("resampling", self.resampling, SCHEMES)
        check_choice("engine", self.engine, ENGINES)
        if not (isinstance(self.ess_threshold, numbers.Real) and 0 <= self.ess_threshold <= 1):
            raise ValueError(f"ess_threshold is a share of the particles, from 0 to 1; got {self.ess_threshold!r}.")
        if self.proposal is not None and self.method not in ("guided", "auxiliary"):
            raise ValueError(f"The {self.method} filter takes no proposal. Use the 'guided' or the 'auxiliary' one.")
        if self.linear_states is not None and self.method != "rao_blackwell":
            raise ValueError(f"linear_states is for method='rao_blackwell', not {self.method!r}.")

    def settings(self, levels: np.ndarray | None, errors: bool = False) -> Settings:
        """Return the loop's settings, to keep quantiles at some `levels`, and standard errors if `errors`."""
        return Settings(SCHEMES.index(self.resampling), float(self.ess_threshold), levels, self.n_threads, errors)


class Filter:
    """A particle method, made ready for a model and its data.

    Attributes
    ----------
    prepared : PreparedModel
    backend : Backend
    name : str
        The method, as a result reports it.
    linear_states : tuple of str
        The states that a Rao-Blackwellised filter integrates out.
    """

    def __init__(self, schedule: Schedule, options: Options, dtypes: dict[str, np.dtype] | None = None) -> None:
        schedule.model.require_proper_start("a particle filter")
        self.options = options
        self.prepared = PreparedModel(schedule, options.engine, options.n_particles, dtypes)
        self.name = f"{METHODS[options.method]} particle filter"
        self.linear_states: tuple[str, ...] = ()
        if options.method == "bootstrap":
            self.backend = self.prepared.backend(bootstrap(schedule))
        elif options.method == "guided":
            self.backend = self.prepared.backend(guided(self.prepared, options.proposal))
        elif options.method == "auxiliary":
            self.backend = self.prepared.backend(auxiliary(self.prepared, options.proposal))
            if not any(part.early and part.derived for part in self.backend.schedule.parts):
                self.name += " with no look-ahead"
        else:
            rao_blackwell = RaoBlackwell(self.prepared, options.linear_states)
            self.backend = self.prepared.backend(rao_blackwell.feynman_kac)
            self.linear_states = tuple(schedule.layout.labels[k] for k in rao_blackwell.marginal.linear)
            if rao_blackwell.shared is not None:
                self.name += " with a shared covariance"

    def start(self, key: int, settings: Settings, history: History | None = None) -> Run:
        """Return a run of new particles."""
        return Run.start(self.backend, self.options.n_particles, key, settings, history)

    def fields(self, run: Run, summaries: np.ndarray, levels: np.ndarray) -> dict[str, Any]:
        """Return the fields of a `ParticleEstimate`, given `summaries` of shape (rows, states, 2 + levels)."""
        cloud, results, backend = run.cloud, run.results, self.backend
        layout = backend.schedule.model.layout
        particles = cloud.latest
        if (realise := backend.feynman_kac.realise) is not None:
            particles = realise(particles, np.random.default_rng([cloud.key, cloud.n_rows]))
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
            "_paths": None,
            "_quantiles": quantiles_by_level(summaries, levels),
            "log_likelihood_se": run.log_likelihood_se,
            "_mcse": results.mcse if results.mcse.size else np.full(summaries.shape[:2], np.nan),
            "_ess": results.ess,
            "_particles": layout.frame(particles, backend.dtypes),
            "_weights": cloud.weights(),
        }

    def review(self, results: RowResults) -> bool:
        """Give a finished run's warnings, and return whether it collapsed."""
        self.backend.schedule.review_time()
        return self.warn_of_collapse(results)

    def warn_of_collapse(self, results: RowResults) -> bool:
        """Warn if the weight of any row fell on only a few particles, and return whether it did."""
        schedule = self.backend.schedule
        n_particles = self.options.n_particles
        (collapsed,) = (schedule.weighed & (results.ess < collapse_threshold(n_particles))).nonzero()
        if len(collapsed):
            first = collapsed[0]
            alternative = ", or the guided filter" if self.options.method == "bootstrap" else ""
            warn(
                f"The filter collapsed at {schedule.timeline.label(first)}, to {results.ess[first]:.1f} effective "
                f"particles of {n_particles:,} ({len(collapsed):,} of {len(results):,} rows collapsed), so its states "
                "and log-likelihood may be far off. Look for an outlier there, a start that is too vague or noise that "
                f"is too small; or use more particles{alternative}.",
                DegeneracyWarning,
            )
        return len(collapsed) > 0
