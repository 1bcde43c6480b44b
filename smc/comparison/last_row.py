"""Lets the methods that look ahead be judged beside filters: by their likelihood, and by their states at the last row.

Only there have they seen the same readings as a filter has. Their earlier rows are NaN.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from smc.gaussian.laplace import laplace_smoother
from smc.particle.filtering import run_filter
from smc.particle.options import TWISTED, Options
from smc.results.estimate import Estimate, LaplaceEstimate, ParticleEstimate
from smc.ssm.model import StateSpaceModel
from smc.ssm.recording import recorded
from smc.typing import Data, Seed

_LEVELS = np.array([0.05, 0.95])


@recorded
def twisted_filter(model: StateSpaceModel, data: Data, *, n_particles: int, resampling: str, rng: Seed) -> Estimate:
    options = Options(n_particles, TWISTED, resampling)
    chosen, run = run_filter(model, data, options, options.settings(_LEVELS, errors=True, monitored="weights"), rng)
    run.results.summaries[:-1] = run.results.mcse[:-1] = np.nan
    return ParticleEstimate(**chosen.fields(run, run.results.summaries, _LEVELS))


def laplace_approximation(model: StateSpaceModel, data: Data, **options_of_particles: Any) -> LaplaceEstimate:
    estimate = laplace_smoother(model, data)
    mean, std = estimate._mean.copy(), estimate._std.copy()
    mean[:-1] = std[:-1] = np.nan
    return dataclasses.replace(estimate, method="Laplace approximation", _mean=mean, _std=std)


LOOKING_AHEAD: dict[str, Any] = {TWISTED: twisted_filter, "laplace": laplace_approximation}
