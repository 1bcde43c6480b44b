"""Independent runs of one particle method, pooled. Their spread gives errors that rest on no theory."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from smc.angles import whole_turns
from smc.errors import check_count, collected_warnings, warn
from smc.memory import require_memory
from smc.parallel import count_workers, workers
from smc.particle.filtering import particle_filter
from smc.results.estimate import ParticleEstimate, ReplicatedEstimate
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.recording import recorded
from smc.ssm.schedule import Schedule
from smc.ssm.statefulness import own_generators
from smc.ssm.untraced import require_fresh_noise
from smc.typing import Data, Seed

_BYTES_FOR_A_RUN = 10_000  # at the least


@recorded
def replicate(
    model: StateSpaceModel,
    data: Data,
    *,
    routine: Callable[..., Any] = particle_filter,
    n_runs: int = 20,
    n_jobs: int = 1,
    rng: Seed = None,
    **options: Any,
) -> ReplicatedEstimate:
    """Return the mean of several independent runs, with `mcse` and `log_likelihood_se` from their spread.

    Use it for smoothers, whose single runs give no `mcse`, and to check the errors of a single run. The bias that
    too few particles cause is the same in every run, and does not show in their spread.

    Parameters
    ----------
    routine : function
        `particle_filter` or `particle_smoother`.
    n_jobs : int
        How many workers share out the runs. The answer does not depend on it.
    **options
        Further arguments of the routine.

    Examples
    --------
    >>> model = smc.models.structural([smc.models.LocalLevel(38)], 123, column="volume", initial={"level": 1120.0})
    >>> pooled = smc.replicate(model, smc.datasets.load("nile")[:20], routine=smc.particle_smoother, rng=0)
    >>> len(pooled.runs), bool(pooled.mcse.level[1880] < 2)
    (20, True)
    """
    if check_count("n_runs", n_runs) < 2 or options.get("by") is not None:
        raise ValueError("replicate takes one track, and needs n_runs of at least 2.")
    if not callable(routine):
        raise ValueError(f"routine must be a function, such as smc.particle_smoother; got {routine!r}.")
    parameters = inspect.signature(routine).parameters
    if "rng" not in parameters and all(one.kind != one.VAR_KEYWORD for one in parameters.values()):
        raise ValueError("routine must be a particle method. This one takes no rng, so all its runs would be the same.")
    runs = run_many(routine, model, data, int(n_runs), n_jobs, np.random.default_rng(rng), options)
    if not isinstance(runs[0], ParticleEstimate):
        raise ValueError(f"routine must be a particle method, but it returned a {type(runs[0]).__name__}.")
    if noted := [run.provenance.warnings for run in runs if run.provenance.warnings]:
        warn(f"{len(noted):,} of {len(runs):,} runs warned. The first: {noted[0][0]}", noted[0][0].category)
    return pooled(runs)


def run_many(
    routine: Callable[..., Any],
    model: StateSpaceModel,
    data: Data,
    n_runs: int,
    n_jobs: int,
    rng: np.random.Generator,
    options: dict[str, Any],
) -> list[Any]:
    """Run a routine with `n_runs` different seeds. Warnings are not issued, but kept in each run's provenance."""
    if isinstance(model, StateSpaceModel):
        require_independent_runs(model, data, is_copied=n_jobs != 1)
    what, advice = f"The results of {n_runs:,} runs", "Use fewer runs or fewer particles."
    require_memory(_BYTES_FOR_A_RUN * n_runs, what, advice)
    tasks = [(routine, model, data, options | {"rng": int(seed)}) for seed in rng.integers(2**63, size=n_runs)]
    with workers(n_jobs) as run:
        n_first = count_workers(n_jobs)
        runs = run(_quietly, tasks[:n_first])
        require_memory(3 * n_runs * _size_of(getattr(runs[0], "__dict__", {})), what, advice)  # Pooling makes copies.
        return runs + run(_quietly, tasks[n_first:])


def _size_of(value: Any) -> int:
    """Return the bytes that the arrays and frames in some nested mappings take."""
    if isinstance(value, dict):
        return sum(map(_size_of, value.values()))
    return 8 * value.size if isinstance(value, np.ndarray | pd.DataFrame) else 0


def require_independent_runs(model: StateSpaceModel, data: Data, is_copied: bool = False) -> None:
    """Refuse a model that would draw the same noise in each run from a generator of its own.

    If it `is_copied` to other processes, then so is any generator outside it.
    """
    specification = specify(model)
    if own_generators(specification.components, is_copied):
        require_fresh_noise(Schedule.on_data(specification, data, "filter"), is_copied)


def _quietly(routine: Callable[..., Any], model: StateSpaceModel, data: Data, options: dict[str, Any]) -> Any:
    with collected_warnings(quiet=True):
        return routine(model, data, **options)


def pooled(runs: list[ParticleEstimate]) -> ReplicatedEstimate:
    """Return the mean of some independent runs."""
    first = runs[0]
    n_runs = len(runs)
    means = np.array([run._mean for run in runs])
    # Angles are averaged on the turn of the first run, and the average is then wrapped.
    is_angle = np.isin(first._labels, first.angles)
    turns = whole_turns(means - first._mean) * is_angle
    centre = (means - turns).mean(axis=0)
    spread = (means - turns).std(axis=0, ddof=1)
    centre_turns = whole_turns(centre) * is_angle
    totals, errors = _log_mean_exp(np.cumsum([run._log_likelihoods for run in runs], axis=1))
    # Lost filters tend to be wrong in the same way, which their spread does not show.
    is_lost = np.mean([np.isinf(run._mcse) & (not run.reliable) for run in runs], axis=0) > 0.5
    paths: Any = [run._paths for run in runs]
    kept = {field.name: getattr(first, field.name) for field in dataclasses.fields(ParticleEstimate)}
    changes = {
        "method": f"{first.method}, mean of {n_runs} runs",
        "log_likelihood_se": max(float(errors[-1]), _error_if_log_normal([run.log_likelihood for run in runs])),
        "_mean": centre - centre_turns,
        "_std": np.sqrt(np.mean([run._std**2 for run in runs], axis=0) + spread**2 * (n_runs - 1) / n_runs),
        "_mcse": np.where(is_lost, np.inf, spread / math.sqrt(n_runs)),
        "_log_likelihoods": np.diff(totals, prepend=0.0),
        "_quantiles": {
            q: np.mean([run._quantiles[q] for run in runs] - turns, axis=0) - centre_turns for q in first._quantiles
        },
        "_frequencies": {
            label: _pooled_frequencies(runs, label)
            for label in first._labels
            if all(run._frequencies_of(label) for run in runs)
        },
        "choice": None,
        "_has_failed": not all(run.reliable for run in runs),
        "_ess": np.sum([run._ess for run in runs], axis=0),
        "_particles": pd.concat([run._particles for run in runs], ignore_index=True),
        "_weights": np.concatenate([run._weights for run in runs]) / n_runs,
        "_paths": first._paths and {label: np.vstack([one[label] for one in paths]) for label in first._labels},
    }
    return ReplicatedEstimate(**kept | changes, runs=tuple(runs))


def _pooled_frequencies(runs: list[ParticleEstimate], label: str) -> tuple[np.ndarray, np.ndarray]:
    tables = [run.probabilities(label) for run in runs]
    values = np.unique(np.concatenate([table.columns for table in tables]))
    return values, np.mean([table.reindex(columns=values, fill_value=0.0) for table in tables], axis=0)


def _log_mean_exp(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the mean likelihood along the first axis, and its jackknife standard error."""
    n = len(logs)
    log_zero = np.full((1, *logs.shape[1:]), -np.inf)
    before, after = (np.logaddexp.accumulate(np.concatenate([log_zero, rows[:-1]])) for rows in (logs, logs[::-1]))
    with np.errstate(invalid="ignore"):
        error = np.logaddexp(before, after[::-1]).std(axis=0) * np.sqrt(n - 1)
    return np.logaddexp.reduce(logs) - np.log(n), np.where(np.isnan(error) & (n > 1), np.inf, error)[()]


def _error_if_log_normal(log_likelihoods: list[float]) -> float:
    """Return the standard error of the log of the mean likelihood, if they and their mean are log-normal (Fenton).

    Where one run outweighs the rest, the spread of the likelihoods themselves hides that error.
    """
    n = len(log_likelihoods)
    variance = np.var(log_likelihoods, ddof=1)
    return math.sqrt(max(variance + math.log1p((n - 1) * math.exp(-variance)) - math.log(n), 0.0))
