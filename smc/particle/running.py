"""What every use of a particle filter does first and last: check the options, plan the run, and judge it."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc.engine import jobs
from smc.engine.loop import Run, Settings
from smc.engine.plan import ENGINES, Plan, Planner
from smc.errors import DegeneracyWarning, check_choice, check_count, warn
from smc.kernels.resampling import SCHEMES
from smc.particle.guided import guided_recipe
from smc.particle.rao_blackwell import RaoBlackwell
from smc.ssm.bound import Component
from smc.ssm.components import Proposal
from smc.ssm.schedule import Schedule
from smc.weights import collapse_threshold

MAX_PARTICLES = 1_000_000_000
METHODS = {"bootstrap": "Bootstrap", "guided": "Guided", "auxiliary": "Auxiliary", "rao_blackwell": "Rao-Blackwellised"}


@dataclass
class Options:
    """See `smc.particle_filter`."""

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
        return Settings(SCHEMES.index(self.resampling), float(self.ess_threshold), levels, self.n_threads, errors)


class Filter:
    """A method, planned for a model and its data."""

    def __init__(self, schedule: Schedule, options: Options, dtypes: dict[str, np.dtype] | None = None) -> None:
        schedule.model.require_proper_start("a particle filter")
        self.planner, self.options = Planner(schedule, options.engine, options.n_particles, dtypes), options
        self.name = f"{METHODS[options.method]} particle filter"
        self.linear_states: tuple[str, ...] = ()
        self.plan: Plan
        if options.method == "bootstrap":
            self.plan = self.planner.plan()
        elif options.method == "rao_blackwell":
            marginal = RaoBlackwell(self.planner, options.linear_states)
            self.plan = self.planner.plan(marginal.recipe)
            self.linear_states = tuple(schedule.layout.labels[k] for k in marginal.marginal.linear)
            self.name += "" if marginal.shared is None else " with a shared covariance"
        else:
            self.plan = self.planner.plan(guided_recipe(self.planner, options.proposal, options.method == "auxiliary"))
            looks = any(part.early and part.derived for part in self.plan.schedule.parts)
            self.name += "" if looks or options.method == "guided" else " with no look-ahead"

    def fields(self, run: Run, summaries: np.ndarray, levels: np.ndarray) -> dict[str, Any]:
        """Those of a `ParticleEstimate`, given `summaries` of shape (rows, states, 2 + levels)."""
        cloud, out, plan, layout = run.cloud, run.out, self.plan, self.plan.schedule.model.layout
        realise, rng = plan.recipe.realise, np.random.default_rng([cloud.key, cloud.n_rows])
        return {
            "method": self.name,
            "angles": layout.angle_labels(),
            "engine": plan.engine,
            "engine_reason": plan.reason,
            "linear_states": self.linear_states,
            **plan.schedule.placement(),
            "_labels": tuple(layout.labels),
            "_mean": summaries[..., 0],
            "_std": summaries[..., 1],
            "_log_likelihoods": out[:, jobs.LOG_LIKELIHOOD],
            "_paths": None,
            "_quantiles": {float(level): summaries[..., 2 + k] for k, level in enumerate(levels)},
            "log_likelihood_se": run.log_likelihood_se,
            "_mcse": run.errors[:, 1:] if run.errors.shape[1] > 1 else np.full(summaries.shape[:2], np.nan),
            "_ess": out[:, jobs.ESS],
            "_particles": layout.frame(cloud.latest if realise is None else realise(cloud.latest, rng), plan.dtypes),
            "_weights": cloud.weights(),
        }

    def review(self, out: np.ndarray) -> bool:
        """Give a finished run's warnings. Returns whether it collapsed."""
        self.plan.schedule.review_time()
        return self.warn_of_collapse(out)

    def warn_of_collapse(self, out: np.ndarray) -> bool:
        schedule, n = self.plan.schedule, self.options.n_particles
        (collapsed,) = (schedule.weighed & (out[:, jobs.ESS] < collapse_threshold(n))).nonzero()
        if len(collapsed):
            first = collapsed[0]
            warn(
                f"The filter collapsed at {schedule.timeline.label(first)}, to {out[first, jobs.ESS]:.1f} effective "
                f"particles of {n:,} ({len(collapsed):,} of {len(out):,} rows collapsed), so its states and "
                "log-likelihood may be far off. Look for an outlier there, a start that is too vague or noise that is "
                f"too small; or use more particles{', or the guided filter' * (self.options.method == 'bootstrap')}.",
                DegeneracyWarning,
            )
        return len(collapsed) > 0
