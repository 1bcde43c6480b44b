"""The one runner of all chains: warm-up, thinning, workers, progress, interrupts and the verdict on convergence."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
import pandas as pd

from smc.errors import ConvergenceWarning, check_count, suggest, warn
from smc.mcmc.parameters import Space, Values
from smc.mcmc.saving import RunFile, Stored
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


class Chain(Stored, ABC):
    """The state of one chain. It may tune itself during its first `n_warmup` steps, and never after."""

    @abstractmethod
    def step(self, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def position(self) -> np.ndarray: ...

    def statistics(self) -> dict[str, float]:
        return {}


Maker = Callable[[Values, int, np.random.Generator], Chain]  # from a start, the length of warm-up and a generator


def space_of(start: Start) -> Space:
    first: Any = start[0] if isinstance(start, list | tuple) and start else start
    return Space(first.to_dict() if isinstance(first, pd.Series) else first)


class Lengths(NamedTuple):
    n_draws: int
    n_warmup: int
    thin: int


def check_options(options: Options) -> Lengths:
    for name in options:
        if name not in Options.__annotations__:
            raise TypeError(f"There is no option {name!r}. {suggest(name, Options.__annotations__)}")
    thin, n_draws = check_count("thin", options.get("thin", 1)), check_count("n_draws", options.get("n_draws", 5000))
    if (n_warmup := options.get("n_warmup")) is None:
        n_warmup = max(1000, n_draws * thin // 2)
    return Lengths(n_draws, 0 if n_warmup == 0 else check_count("n_warmup", n_warmup), thin)


def progress_bar(total: int | None, name: str, unit: str, shown: bool | None, done: int = 0) -> Any:
    from tqdm import tqdm  # slow to load

    return tqdm(
        total=total, desc=name, unit=unit, initial=done, leave=False, disable=None if shown is None else not shown
    )


def warn_unless_converged(posterior: Posterior, advice: str) -> None:
    if not posterior.converged:
        warn(f"Not converged: {posterior.problem}. {advice}", ConvergenceWarning)


@dataclass
class _Progress(Stored):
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
    extras: Sequence[str] = (),
    file: RunFile | None = None,
    ends: list[Chain] | None = None,
    **options: Unpack[Options],
) -> Posterior:
    """Run chains from a start, from one start each, or from starts that `make` finds itself.

    Chains advance in rounds, between which the bar moves and Ctrl-C is heard. Each has its own generator, so the
    draws depend neither on the rounds nor on the workers. `may_rest` names discrete parameters that may never change.
    `extras` names further values that follow the parameters in a position, and `ends` is given the chains as they end.
    """
    n_wanted, n_warmup, thin = check_options(options)
    starts = starts_of(space, start, options.get("n_chains"))
    if file is not None:
        file.require(n_warmup=n_warmup, thin=thin, n_chains=len(starts))
    generators = map(np.random.default_rng, np.random.default_rng(options.get("rng")).integers(2**63, size=len(starts)))
    runs = [
        _Progress(make(values, n_warmup, rng), rng, n_warmup, thin)
        for values, rng in zip(starts, generators, strict=True)
    ]
    kept: list[np.ndarray] = []  # each round's draws, with shape (chains, draws, values)
    if file is not None and file.stored:
        for place, run in enumerate(runs):
            run.restore(file.section(f"chain {place}"))
        kept += file.section("draws").values()
    interrupted = False
    try:
        _advance_all(runs, kept, n_warmup + n_wanted * thin, method, file, options)
    except KeyboardInterrupt:
        interrupted = True
        if not kept:
            raise
    finally:
        if file is not None:
            file.flush()
    if ends is not None:
        ends[:] = [run.chain for run in runs]
    by_chain = np.concatenate(kept, axis=1)[:, :n_wanted]
    n_draws, (table, noted) = by_chain.shape[1], np.hsplit(np.vstack(list(by_chain)), [len(space.labels)])
    index = pd.MultiIndex.from_product([range(len(runs)), range(n_draws)], names=["chain", "draw"])
    whole = space.whole & np.all(table % 1 == 0, axis=0) & (not continuous)
    draws = pd.DataFrame(table, index, space.labels).astype(
        dict.fromkeys(np.array(space.labels)[whole].tolist(), np.int64)
    )
    statistics = pd.DataFrame([run.chain.statistics() for run in runs], index=pd.RangeIndex(len(runs), name="chain"))
    resting = tuple(label for label in space.labels if label in may_rest or label.partition("[")[0] in may_rest)
    posterior = Posterior(method, interrupted, draws, statistics, resting, dict(zip(extras, noted.T, strict=True)))
    if interrupted:
        warn(f"Interrupted. The result holds the {n_draws:,} draws that each chain had made.")
    warn_unless_converged(
        posterior, "Run more draws and a longer warm-up, and look for several modes or a flat direction."
    )
    return posterior


def starts_of(space: Space, start: Any, n_chains: int | None) -> list[Values]:
    listed = isinstance(start, list | tuple)
    n = (len(start) if listed else 4) if n_chains is None else check_count("n_chains", n_chains)
    if listed and len(start) != n:
        raise ValueError(f"{len(start)} starts were given for n_chains={n}.")
    return [{} if values is None else space.complete(values) for values in (start if listed else [start] * n)]


def _advance_all(
    runs: list[_Progress], kept: list[np.ndarray], total: int, method: str, file: RunFile | None, options: Options
) -> None:
    n_jobs, size = options.get("n_jobs", 1), 8
    seconds = 0.1 if n_jobs == 1 else 1.0  # of a round: a worker must be sent its chain each time
    with workers(n_jobs) as run, progress_bar(total, method, " steps", options.get("progress"), runs[0].done) as bar:
        while (done := runs[0].done) < total:
            began, stop = time.perf_counter(), min(done + size, total)
            outcomes = run(_advance, [(progress, stop) for progress in runs])
            runs[:] = [progress for progress, _ in outcomes]
            if len(outcomes[0][1]):
                kept.append(np.array([new for _, new in outcomes]))
            if file is not None:
                kept[:] = [np.concatenate(kept, axis=1)] if kept else []
                chains = {f"chain {place}": progress.state() for place, progress in enumerate(runs)}
                file.offer(chains | {"draws": {"table": kept[0]} if kept else {}})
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
