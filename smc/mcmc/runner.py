"""The loop that runs every MCMC sampler: warm-up, thinning, workers, progress, interrupts and convergence warnings."""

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
from smc.typing import Seed

Start = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Options(TypedDict, total=False):
    """The options that every sampler takes. `smc.mcmc` describes them."""

    n_draws: int
    n_warmup: int | None
    thin: int
    n_chains: int | None
    n_jobs: int
    progress: bool | None
    rng: Seed


class Chain(Stored, ABC):
    """The state of one chain. It may tune itself during its first `n_warmup` steps, and never after."""

    @abstractmethod
    def step(self, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def position(self) -> np.ndarray: ...

    def statistics(self) -> dict[str, float]:
        return {}


ChainFactory = Callable[[Values, int, np.random.Generator], Chain]  # takes a start, n_warmup and rng


def space_of(start: Start) -> Space:
    """Return the names and shapes of the parameters in a start, or in the first of several."""
    first: Any = start[0] if isinstance(start, list | tuple) and start else start
    return Space(first.to_dict() if isinstance(first, pd.Series) else first)


class Lengths(NamedTuple):
    n_draws: int
    n_warmup: int
    thin: int


def check_options(options: Options) -> Lengths:
    """Refuse unknown options, and return the run's lengths with their defaults filled in."""
    for name in options:
        if name not in Options.__annotations__:
            raise TypeError(f"There is no option {name!r}. {suggest(name, Options.__annotations__)}")
    thin = check_count("thin", options.get("thin", 1))
    n_draws = check_count("n_draws", options.get("n_draws", 5000))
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
class _ChainRun(Stored):
    """A chain, its generator and the number of steps it has `done`. The fields' names are written to checkpoints."""

    chain: Chain
    rng: np.random.Generator
    n_warmup: int
    thin: int
    done: int = 0


def run_chains(
    method: str,
    make_chain: ChainFactory,
    space: Space,
    start: Start | None,
    *,
    continuous: bool = False,
    may_be_constant: Collection[str] = (),
    extras: Sequence[str] = (),
    file: RunFile | None = None,
    ends: list[Chain] | None = None,
    **options: Unpack[Options],
) -> Posterior:
    """Run chains from one start, from a start each, or from starts that `make_chain` finds itself.

    Chains advance in rounds, between which the progress bar moves and an interrupt keeps the draws. Each has its own
    generator, so the draws depend neither on the rounds nor on the workers.

    Parameters
    ----------
    continuous : bool
        Whether to report parameters as floats even if they start as integers and stay whole.
    may_be_constant : collection of str
        The discrete parameters that may never move without that counting as a failure to converge.
    extras : sequence of str
        The names of further values that follow the parameters in a chain's position.
    ends : list, optional
        A list that is filled with the chains in their final states.
    """
    n_draws, n_warmup, thin = check_options(options)
    starts = starts_of(space, start, options.get("n_chains"))
    if file is not None:
        file.require(n_warmup=n_warmup, thin=thin, n_chains=len(starts))
    seeds = np.random.default_rng(options.get("rng")).integers(2**63, size=len(starts))
    runs = [
        _ChainRun(make_chain(values, n_warmup, rng), rng, n_warmup, thin)
        for values, rng in zip(starts, map(np.random.default_rng, seeds), strict=True)
    ]
    kept: list[np.ndarray] = []  # each round's draws, with shape (chains, draws, values)
    if file is not None and file.stored:
        for index, run in enumerate(runs):
            file.restore(run, f"chain {index}")
        kept += file.section("draws").values()
    interrupted = False
    try:
        _advance_all(runs, kept, n_warmup + n_draws * thin, method, file, options)
    except KeyboardInterrupt:
        interrupted = True
        if not kept:
            raise
    finally:
        if file is not None:
            file.flush()
    if ends is not None:
        ends[:] = [run.chain for run in runs]
    by_chain = np.concatenate(kept, axis=1)[:, :n_draws]
    draws, extra_columns = _tabulate(by_chain, space, continuous)
    statistics = pd.DataFrame([run.chain.statistics() for run in runs], index=pd.RangeIndex(len(runs), name="chain"))
    exempt = tuple(
        label for label in space.labels if label in may_be_constant or label.partition("[")[0] in may_be_constant
    )
    posterior = Posterior(method, interrupted, draws, statistics, exempt, dict(zip(extras, extra_columns, strict=True)))
    if interrupted:
        warn(f"Interrupted. The result holds the {by_chain.shape[1]:,} draws that each chain had made.")
    warn_unless_converged(
        posterior, "Run more draws and a longer warm-up, and look for several modes or a flat direction."
    )
    return posterior


def _tabulate(by_chain: np.ndarray, space: Space, continuous: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Split positions of shape (chains, draws, values) into a frame of the parameters and a row for each extra."""
    n_chains, n_draws, _ = by_chain.shape
    table, extras = np.hsplit(np.vstack(list(by_chain)), [len(space.labels)])
    index = pd.MultiIndex.from_product([range(n_chains), range(n_draws)], names=["chain", "draw"])
    whole = space.whole & np.all(table % 1 == 0, axis=0) & (not continuous)
    dtypes = dict.fromkeys(np.array(space.labels)[whole].tolist(), np.int64)
    return pd.DataFrame(table, index, space.labels).astype(dtypes), extras.T


def starts_of(space: Space, start: Start | None, n_chains: int | None) -> list[Values]:
    """Return a validated start for each chain. A chain that must find its own start gets an empty one."""
    if n_chains is not None:
        n_chains = check_count("n_chains", n_chains)
    starts: Sequence[Any] = start if isinstance(start, list | tuple) else [start] * (n_chains or 4)
    if not starts:
        raise ValueError("start is an empty list. Give one start, or one for each chain.")
    if n_chains is not None and len(starts) != n_chains:
        raise ValueError(f"{len(starts)} starts were given for n_chains={n_chains}.")
    return [{} if values is None else space.complete(values) for values in starts]


def _advance_all(
    runs: list[_ChainRun], kept: list[np.ndarray], total: int, method: str, file: RunFile | None, options: Options
) -> None:
    """Advance every chain to `total` steps in timed rounds, updating `runs` and `kept` in place after each."""
    n_jobs = options.get("n_jobs", 1)
    round_steps = 8
    round_seconds = 0.1 if n_jobs == 1 else 1.0  # A worker is sent its chain in each round, so its rounds are longer.
    progress = options.get("progress")
    with workers(n_jobs) as run_all, progress_bar(total, method, " steps", progress, runs[0].done) as bar:
        while (done := runs[0].done) < total:
            began = time.perf_counter()
            stop = min(done + round_steps, total)
            outcomes = run_all(_advance, [(run, stop) for run in runs])
            runs[:] = [run for run, _ in outcomes]
            new_draws = [draws for _, draws in outcomes]
            if len(new_draws[0]):
                kept.append(np.array(new_draws))
            if file is not None:
                kept[:] = [np.concatenate(kept, axis=1)] if kept else []
                chains = {f"chain {index}": run.state() for index, run in enumerate(runs)}
                file.offer(chains | {"draws": {"table": kept[0]} if kept else {}})
            bar.update(stop - done)
            elapsed = time.perf_counter() - began
            round_steps = max(1, min(4 * round_steps, int(round_steps * round_seconds / elapsed)))


def _advance(run: _ChainRun, stop: int) -> tuple[_ChainRun, np.ndarray]:
    """Advance one chain to step `stop`. Return it, since a worker holds a copy, with the draws that it kept."""
    chain, rng = run.chain, run.rng
    draws = []
    with np.errstate(all="ignore"):  # The densities and draws are checked instead.
        for after_warmup in range(run.done + 1 - run.n_warmup, stop + 1 - run.n_warmup):
            chain.step(rng)
            if after_warmup > 0 and after_warmup % run.thin == 0:
                draws.append(chain.position())
    run.done = stop
    return run, np.array(draws, dtype=float)
