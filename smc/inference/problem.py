"""What the samplers of a posterior share: reading their arguments, checkpoints, and the making of their result."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from smc import weights
from smc.errors import check_count
from smc.inference.family import Family
from smc.inference.likelihood import Likelihood
from smc.inference.pilot import PilotRun, run_pilot
from smc.inference.priors import Prior
from smc.io.files import FilePath
from smc.mcmc.runner import Chain, Start, run_chains, starts_of
from smc.mcmc.saving import RunFile
from smc.memory import require_memory
from smc.particle.options import Options
from smc.results.parameters import ModelPosterior, PathEstimate
from smc.results.posterior import Posterior
from smc.ssm.fingerprint import fingerprint
from smc.ssm.model import StateSpaceModel
from smc.typing import Data, Seed

_PILOT_SECTION = "survey"  # Checkpoints hold the pilot run under this name.
_REDRAWN_SECTION = "redrawn"


def count_or_auto(n_particles: int | str) -> int | None:
    """Return a checked count of particles, or None for "auto"."""
    return None if isinstance(n_particles, str) and n_particles == "auto" else check_count("n_particles", n_particles)


class Problem:
    """A model with unknown parameters, its prior and its data. `settings` are what a checkpoint must agree with."""

    def __init__(
        self,
        method: str,
        build: Callable[..., StateSpaceModel],
        prior: Mapping[str, Any],
        data: Data,
        filtering: Options | Sequence[str],
        rng: Seed,
        by: Hashable = None,
        per_series: Sequence[str] = (),
    ) -> None:
        """Use the particle filter that `filtering` describes, or the first of some exact methods that applies."""
        self.method = method
        self.prior = Prior(prior, data, by, per_series)
        self.file: RunFile | None = None
        centre, bounds = self.prior.centre, self.prior.bounds
        room = np.minimum(centre - bounds.low, bounds.high - centre)
        self.family = Family(build, self.prior.space, centre, data, "prior", room)
        if isinstance(filtering, Options):
            self.likelihood = Likelihood._of(self.family, [filtering.method], filtering)
        else:
            self.likelihood = Likelihood._of(self.family, list(filtering), Options(1))
        self.rng = np.random.default_rng(rng)
        self.schedule = self.likelihood._schedule
        self.settings: dict[str, Any] = {"rng": rng if isinstance(rng, numbers.Integral) else None}
        self.settings |= {"by": by, "per_series": list(per_series) or None}
        self._filtering = filtering
        if isinstance(filtering, Options):
            self.settings |= {"filter": filtering.method, "proposal": filtering.proposal}
            self.settings |= {
                name: getattr(filtering, name) for name in ("linear_states", "resampling", "ess_threshold")
            }

    def open(self, path: FilePath | None) -> RunFile | None:
        """Return the checkpoint at a path, if there is a path. It raises if another problem saved that file."""
        if path is None:
            return None
        extras = {"prior": self.prior.given, "data": self.family.frames, "engine": self.likelihood._estimators.engine}
        # A second point shows a change in `build` that leaves the model at the first alone, as s for s**2 may.
        aside = self.prior.bounds.constrain(self.prior.bounds.unconstrain(self.prior.centre) + 0.125)
        with contextlib.suppress(ValueError):
            extras["second model"] = fingerprint(self.family.model(aside))
        return RunFile(path, f"{self.method} run", fingerprint(self.schedule.model, **extras, **self.settings))

    def count_paths(self, n_paths: int | None) -> int:
        if n_paths is None:
            return 0
        n_paths = check_count("n_paths", n_paths)
        if self.schedule.timeline.pieces and self.schedule.model.diffuse:
            raise ValueError("Paths of several series need a proper start. Give one, or leave out n_paths.")
        n_values = self.likelihood._n_rows * len(self.schedule.layout.labels)
        require_memory(24 * n_paths * n_values, f"{n_paths:,} paths", "Ask for fewer.")
        return n_paths

    def run_chains(
        self,
        make: Callable[[PilotRun, np.ndarray | None, int, np.random.Generator], Chain],
        n_particles: int | None,
        start: Start | None,
        checkpoint: FilePath | None,
        options: Any,
        extras: tuple[str, ...] = (),
    ) -> tuple[Posterior, PilotRun, list[Chain]]:
        """Make the pilot run, or read it from the checkpoint, and then run the chains.

        `make` returns a chain, given the pilot run, the user's start z or None, `n_warmup` and a generator.
        """
        space, bounds = self.prior.space, self.prior.bounds

        def point(values: dict[str, Any]) -> np.ndarray:
            return bounds.unconstrain(bounds.require(space.flatten(values), "Outside the prior's support, the start"))

        known = [point(values) for values in starts_of(space, start, options.get("n_chains")) if values]
        self.settings["start"] = [bounds.constrain(z) for z in known] or None
        file = self.file = self.open(checkpoint)
        pilot_seed, chains_seed = self.rng.integers(2**63, size=2)
        if file is not None and file.stored:
            pilot = PilotRun(**file.section(_PILOT_SECTION))
        else:
            rng = np.random.default_rng(pilot_seed)
            tunes = "key" in extras  # Only chains that keep their filters' keys go on to use the count of particles.
            pilot = run_pilot(
                self.prior, self.likelihood, n_particles, known, rng, options.get("progress"), tunes=tunes
            )
        if file is not None:
            file.keep(_PILOT_SECTION, pilot._asdict())
            self._require_genealogy(file)

        def begin(values: dict[str, Any], n_warmup: int, rng: np.random.Generator) -> Chain:
            return make(pilot, point(values) if values else None, n_warmup, rng)

        chains: list[Chain] = []
        more: Any = options | {"continuous": True, "extras": extras, "file": file, "ends": chains, "rng": chains_seed}
        posterior = run_chains(self.method, begin, space, start, **more)
        self.count_overflows(chains)
        self.prior.review(posterior.draws.to_numpy())
        return posterior, pilot, chains

    def _require_genealogy(self, file: RunFile) -> None:
        """Refuse paths from a checkpoint whose filters have drawn the moves of empty rows again, and so have none."""
        options = self._filtering
        if not (isinstance(options, Options) and options.method in ("guided", "auxiliary")):
            return
        has_redrawn = file.section(_REDRAWN_SECTION).get("some", False)
        if has_redrawn and options.keeps_paths:
            raise ValueError("That checkpoint was made without n_paths, so it has no paths to give. Name a new file.")
        if has_redrawn or (not options.keeps_paths and self.schedule.unweighed.size):
            file.keep(_REDRAWN_SECTION, {"some": True})

    def count_overflows(self, runs: Iterable[Any]) -> None:
        """Take in the overflows that workers' own copies of the likelihood have counted."""
        copies = {id(run._likelihood): run._likelihood._n_overflows for run in runs}
        self.likelihood._n_overflows += sum(count - self.likelihood._n_overflows for count in copies.values())

    def result(self, posterior: Posterior, paths: Sequence[np.ndarray] = (), **fields: Any) -> ModelPosterior:
        """Return a posterior with what is known of the model. Each of the `paths` has shape (rows, states)."""
        estimators = self.likelihood._estimators
        self.likelihood._review(np.median(posterior.draws, axis=0))
        kept = {name: getattr(posterior, name) for name in posterior.__dataclass_fields__}
        return ModelPosterior(
            **kept,
            engine=estimators.engine,
            engine_reason=estimators.reason,
            states=self._states(np.array(paths)) if len(paths) else None,
            n_overflows=self.likelihood.n_overflows,
            _per_series=tuple(self.prior.space.per_series),
            _evidence=self.schedule.evidence(),
            **fields,
        )

    def _states(self, paths: np.ndarray) -> PathEstimate:
        layout = self.schedule.layout
        uniform = np.ones(len(paths))
        columns = [weights.moments(paths[..., k], uniform, angular=angle) for k, angle in enumerate(layout.angular())]
        mean, std = np.transpose(columns, (1, 2, 0))
        return PathEstimate(
            method=f"Paths by {self.method}",
            angles=layout.angle_labels(),
            **self.schedule.placement(),
            _labels=tuple(layout.labels),
            _mean=mean,
            _std=std,
            _log_likelihoods=np.full(len(mean), np.nan),
            _paths={label: paths[..., k] for k, label in enumerate(layout.labels)},
        )
