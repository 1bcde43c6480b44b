"""The options of a particle filter."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from smc.engine.preparation import ENGINES
from smc.engine.sweeper import Monitored, Settings
from smc.errors import check_choice, check_count
from smc.kernels.resampling import SCHEMES
from smc.ssm.bound import Component
from smc.ssm.components import Proposal

MAX_PARTICLES = 1_000_000_000
METHODS = {"bootstrap": "Bootstrap", "guided": "Guided", "auxiliary": "Auxiliary", "rao_blackwell": "Rao-Blackwellised"}
TWISTED = "twisted"  # It estimates the likelihood and draws paths, but it is no method of filtering.
LIKELIHOOD_METHODS = METHODS | {TWISTED: "Twisted"}


def refuse_twisted(method: object, routine: str) -> None:
    """Raise `ValueError` if a routine that goes row by row has been asked for the twisted filter."""
    if isinstance(method, str) and method == TWISTED:
        raise ValueError(
            f"{routine} must not use the readings that are yet to come, and the twisted filter steers its particles by "
            "all of them. Use it in log_likelihood, Likelihood or pmmh, or as "
            "particle_smoother(filter='twisted'). Here, use method='guided' or 'bootstrap'."
        )


@dataclass
class Options:
    """The checked options of a particle filter, which `smc.particle_filter` describes.

    `keeps_paths` says that the particles' genealogy is needed. Empty rows then keep their unguided moves.
    """

    n_particles: int
    method: str = "bootstrap"
    resampling: str = "systematic"
    ess_threshold: float = 0.5
    engine: str = "auto"
    n_threads: int | None = None
    proposal: Proposal | Component | None = None
    linear_states: Sequence[str] | None = None
    regularize: bool = False
    keeps_paths: bool = False

    def __post_init__(self) -> None:
        self.n_particles = check_count("n_particles", self.n_particles, MAX_PARTICLES)
        self.n_threads = None if self.n_threads is None else check_count("n_threads", self.n_threads)
        check_choice("method", self.method, LIKELIHOOD_METHODS)
        check_choice("resampling", self.resampling, SCHEMES)
        check_choice("engine", self.engine, ENGINES)
        if not (isinstance(self.ess_threshold, numbers.Real) and 0 <= self.ess_threshold <= 1):
            raise ValueError(f"ess_threshold is a share of the particles, from 0 to 1; got {self.ess_threshold!r}.")
        if not isinstance(self.regularize, bool | np.bool_):
            raise ValueError(f"regularize must be True or False; got {self.regularize!r}.")
        self.regularize = bool(self.regularize)
        if self.proposal is not None and self.method not in ("guided", "auxiliary"):
            raise ValueError(f"The {self.method} filter takes no proposal. Use the 'guided' or the 'auxiliary' one.")
        if self.linear_states is not None and self.method != "rao_blackwell":
            raise ValueError(f"linear_states is for method='rao_blackwell', not {self.method!r}.")
        if self.method == TWISTED and self.engine == "numpy":
            raise ValueError("The twisted filter takes its slopes from the compiled engine. Leave out engine='numpy'.")
        if self.method == TWISTED and self.regularize:
            raise ValueError("The twisted filter takes no regularize=True, as its particles seldom need resampling.")

    def settings(self, levels: np.ndarray | None, errors: bool = False, monitored: Monitored = "nothing") -> Settings:
        """Return the loop's settings, to keep quantiles at some `levels`, and standard errors if `errors`."""
        scheme = SCHEMES.index(self.resampling)
        return Settings(scheme, float(self.ess_threshold), levels, self.n_threads, errors, monitored)
