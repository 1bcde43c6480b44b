"""The one runner of all chains: warm-up, thinning, workers, progress, interrupts and the verdict on convergence."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd

from smc.errors import ConvergenceWarning, check_count, suggest, warn
from smc.mcmc.parameters import Space, Values
from smc.parallel import workers
from smc.results.posterior import Posterior

Start = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Options(TypedDict, total=False):
    """See `smc.mcmc`."""

    n_draws: int
    n_warmup: int | None
    thin: int
    n_chains: int | None
    n_jobs: int
    progress: bool | None
    rng: Any


class Chain(ABC):
    """The state of one chain. It may tune itself during its first `n_warmup` steps, and never after."""

    @abstractmethod
    def step(self, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def position(self) -> np.ndarray: ...

    def statistics(self) -> dict[str, float]:
        return {}


Maker = Callable[[Values, int, np.random.Generator], Chain]  # from a start, the length of warm-up and a generator


def space_of(start: Start) -> Space:
    return Space(start[0] if isinstance(start, list | tuple) and start else start)  # type: ignore[arg-type]


@dataclass
class _Progress:
    chain: Chain
    rng: np.random.Generator
    n_warmup: int
    thin: int
    done: int = 0


def run_chains(
    method: str,
    make: Maker,
    space: Space,
    start: Start | None,
    *,
    continuous: bool = False,
    may_rest: Collection[str] = (),
    **options: Unpack[Options],
) -> Posterior:
    """Run chains from a start, from one start each, or from starts that `make` finds itself.

    Chains advance in rounds, between which the bar moves and Ctrl-C is heard. Each has its own generator, so the
    draws depend neither on the rounds nor on the workers. `may_rest` names discrete parameters that may never change.
    """
    for name in options:
        if name not in Options.__annotations__:
            raise TypeError(f"There is no option {name!r}. {suggest(name, Options.__annotations__)}")
    thin = check_count("thin", options.get("thin", 1))
    n_kept = check_count("n_draws", options.get("n_draws", 5000)) * thin
    n_warmup = options.get("n_warmup")
    n_warmup = max(1000, n_kept // 2) if n_warmup is None else 0 if n_warmup == 0 else check_count("n_warmup", n_warmup)
    starts = _starts(space, start, options.get("n_chains"))
    generators = map(np.random.default_rng, np.random.default_rng(options.get("rng")).integers(2**63, size=len(starts)))
    runs = [
        _Progress(make(values, n_warmup, rng), rng, n_warmup, thin)
        for values, rng in zip(starts, generators, strict=True)
    ]
    kept: list[list[np.ndarray]] = [[] for _ in runs]
    interrupted = False
    try:
        _advance_all(runs, kept, n_warmup + n_kept, method, options)
    except KeyboardInterrupt:
        interrupted = True
        if not any(kept):
            raise
    n_draws = min(sum(map(len, blocks)) for blocks in kept)
    table = np.concatenate([np.concatenate(blocks)[:n_draws] for blocks in kept])
    index = pd.MultiIndex.from_product([range(len(runs)), range(n_draws)], names=["chain", "draw"])
    whole = space.whole & np.all(table % 1 == 0, axis=0) & (not continuous)
    draws = pd.DataFrame(table, index, space.labels).astype(
        dict.fromkeys(np.array(space.labels)[whole].tolist(), np.int64)
    )
    statistics = pd.DataFrame([run.chain.statistics() for run in runs], index=pd.RangeIndex(len(runs), name="chain"))
    resting = tuple(label for label in space.labels if label in may_rest or label.partition("[")[0] in may_rest)
    posterior = Posterior(method, interrupted, draws, statistics, resting)
    if interrupted:
        warn(f"Interrupted. The result holds the {n_draws:,} draws that each chain had made.")
    if not posterior.converged:
        advice = "Run more draws and a longer warm-up, and look for several modes or a flat direction."
        warn(f"Not converged: {posterior.problem}. {advice}", ConvergenceWarning)
    return posterior


def _starts(space: Space, start: Any, n_chains: int | None) -> list[Values]:
    listed = isinstance(start, list | tuple)
    n = (len(start) if listed else 4) if n_chains is None else check_count("n_chains", n_chains)
    if listed and len(start) != n:
        raise ValueError(f"{len(start)} starts were given for n_chains={n}.")
    return [{} if values is None else space.complete(values) for values in (start if listed else [start] * n)]


def _advance_all(
    runs: list[_Progress], kept: list[list[np.ndarray]], total: int, method: str, options: Options
) -> None:
    from tqdm import tqdm  # slow to load

    n_jobs, shown, size = options.get("n_jobs", 1), options.get("progress"), 8
    seconds = 0.1 if n_jobs == 1 else 1.0  # of a round: a worker must be sent its chain each time
    bar = tqdm(total=total, desc=method, unit=" steps", leave=False, disable=None if shown is None else not shown)
    with workers(n_jobs) as run, bar:
        while (done := runs[0].done) < total:
            began, stop = time.perf_counter(), min(done + size, total)
            outcomes = run(_advance, [(progress, stop) for progress in runs])
            runs[:] = [progress for progress, _ in outcomes]
            if len(outcomes[0][1]):
                kept[:] = [[*blocks, new] for blocks, (_, new) in zip(kept, outcomes, strict=True)]
            bar.update(stop - done)
            size = max(1, min(4 * size, int(size * seconds / (time.perf_counter() - began))))


def _advance(progress: _Progress, stop: int) -> tuple[_Progress, np.ndarray]:
    chain, rng, draws = progress.chain, progress.rng, []
    with np.errstate(all="ignore"):  # densities and draws are checked
        for after_warmup in range(progress.done + 1 - progress.n_warmup, stop + 1 - progress.n_warmup):
            chain.step(rng)
            if after_warmup > 0 and after_warmup % progress.thin == 0:
                draws.append(chain.position())
    progress.done = stop
    return progress, np.array(draws, dtype=float)
