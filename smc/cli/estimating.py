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
from smc.results.tracks import Tracks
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

    def run(self, job: Job) -> tuple[StateSpaceModel, Estimate | Tracks]:
        """Return the model and its estimate, and say what was run."""
        model, result = self._estimate(job, job.parameters())
        say(result._headline() if isinstance(result, Tracks) else result._heading())
        estimates = result.values() if isinstance(result, Tracks) else [result]
        is_random = any(isinstance(one, ParticleEstimate | EnsembleEstimate) for one in estimates)
        if is_random or (job.fit is not None and job.fit.log_likelihood_se):
            say(f"To repeat this run, give --seed {job.seed}.")
        return model, result

    def _estimate(self, job: Job, parameters: dict[str, Any]) -> tuple[StateSpaceModel, Estimate | Tracks]:
        """A ready-made model has a diffuse start for the Kalman routines, and a proper one for the others."""

        def run(name: str, proper: bool, **options: Any) -> tuple[StateSpaceModel, Any]:
            model = job.build(proper)(**parameters)
            given = model if job.by is None else lambda track: job.build(proper, track)(**parameters)
            return model, getattr(smc, f"{name}_{self.routine}")(given, job.data, by=job.by, **options)

        method = self.method
        automatic = {"tolerance": self.tolerance or TOLERANCE, "rng": job.seed}
        if method == "auto":
            with contextlib.suppress(NotLinearGaussianError):
                return (
                    run("auto", proper=False, **automatic) if self.n_particles is None else run("kalman", proper=False)
                )
        if method == "auto" and self.n_particles is None:
            return run("auto", proper=True, **automatic)
        options: dict[str, Any] = {}
        if method == "auto" or method in LIKELIHOOD_METHODS:
            options = {"n_particles": self.n_particles or N_PARTICLES, "rng": job.seed}
            options["method" if self.routine == "filter" else "filter"] = "bootstrap" if method == "auto" else method
        elif method == "ensemble":
            options = {"rng": job.seed} | ({"n_members": self.n_particles} if self.n_particles else {})
        return run((_ROUTINES | _ONLY_FOR[self.routine]).get(method, "particle"), method not in _ROUTINES, **options)
