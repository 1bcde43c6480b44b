"""Runs the filter or the smoother that a command's options ask for."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import smc
from smc.automatic.routines import TOLERANCE, check_tolerance
from smc.cli.jobs import Job
from smc.cli.messages import say
from smc.comparison.last_row import LOOKING_AHEAD
from smc.errors import check_choice
from smc.gaussian.affine_form import NotLinearGaussianError
from smc.particle.options import LIKELIHOOD_METHODS, METHODS, Options
from smc.results.estimate import EnsembleEstimate, Estimate, ParticleEstimate
from smc.ssm.model import StateSpaceModel

N_PARTICLES = 10_000  # for a particle method that is named
# For each method that has no particles, how the names of its routines begin.
_ROUTINES = {"kalman": "kalman", "extended": "extended_kalman", "unscented": "unscented_kalman", "hmm": "hmm"}
_ONLY_FOR = {"filter": {"imm": "imm", "ensemble": "ensemble_kalman"}, "smoother": {"laplace": "laplace"}}


@dataclass(frozen=True)
class Request:
    """The checked options of a `routine`, which is "filter" or "smoother"."""

    routine: str
    method: str
    n_particles: int | None
    tolerance: float | None

    def __post_init__(self) -> None:
        if self.routine == "filter" and self.method in LOOKING_AHEAD:
            raise ValueError(
                f"--method {self.method} uses all the rows at once, so it cannot filter. Use it with `smc smooth`."
            )
        if self.routine == "smoother" and self.method in _ONLY_FOR["filter"]:
            raise ValueError(f"--method {self.method} has no smoother. Use it with `smc filter`.")
        particle_methods = METHODS if self.routine == "filter" else LIKELIHOOD_METHODS
        check_choice("method", self.method, ["auto", *_ROUTINES, *_ONLY_FOR[self.routine], *particle_methods])
        if self.n_particles is not None:
            Options(self.n_particles)
        if self.tolerance is not None:
            check_tolerance(self.tolerance)
            if self.method != "auto" or self.n_particles is not None:
                raise ValueError(
                    "--tolerance chooses the method and the particles. Leave out --method and --particles."
                )

    def run(self, job: Job) -> tuple[StateSpaceModel, Estimate]:
        """Return the model and its estimate, and say what was run."""
        model, result = self._estimate(job, job.parameters())
        say(result._heading())
        if isinstance(result, ParticleEstimate | EnsembleEstimate) or (
            job.fit is not None and job.fit.log_likelihood_se
        ):
            say(f"To repeat this run, give --seed {job.seed}.")
        return model, result

    def _estimate(self, job: Job, parameters: dict[str, Any]) -> tuple[StateSpaceModel, Estimate]:
        """A ready-made model has a diffuse start for the Kalman routines, and a proper one for the others."""
        method = self.method
        if method == "auto":
            with contextlib.suppress(NotLinearGaussianError):
                model = job.build()(**parameters)
                if self.n_particles is None:
                    return model, self._automatically(job, model)
                return model, getattr(smc, f"kalman_{self.routine}")(model, job.data)
        model = job.build(proper=method not in _ROUTINES)(**parameters)
        if method == "auto" and self.n_particles is None:
            return model, self._automatically(job, model)
        options: dict[str, Any] = {}
        if method == "auto" or method in LIKELIHOOD_METHODS:
            options = {"n_particles": self.n_particles or N_PARTICLES, "rng": job.seed}
            options["method" if self.routine == "filter" else "filter"] = "bootstrap" if method == "auto" else method
        elif method == "ensemble":
            options = {"rng": job.seed} | ({"n_members": self.n_particles} if self.n_particles else {})
        name = (_ROUTINES | _ONLY_FOR[self.routine]).get(method, "particle")
        return model, getattr(smc, f"{name}_{self.routine}")(model, job.data, **options)

    def _automatically(self, job: Job, model: StateSpaceModel) -> Estimate:
        routine = smc.auto_filter if self.routine == "filter" else smc.auto_smoother
        return routine(model, job.data, tolerance=self.tolerance or TOLERANCE, rng=job.seed)
