"""Runs the searches that take a fixed number of noisy steps, with workers, progress and a checkpoint."""

from __future__ import annotations

import copy
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from smc.inference.objective import Objective
from smc.mcmc.runner import progress_bar
from smc.mcmc.saving import RunFile, Stored
from smc.parallel import workers

_ROUND_SECONDS = 3.0


@dataclass
class SearchState(Stored):
    """One search after `n_done` iterations. The fields' names are written to checkpoints.

    Attributes
    ----------
    track : array of shape (1 + iterations, parameters)
        The start, and then the point z of each iteration.
    memory, scales : array
        What the kind of search carries from one iteration to the next.
    """

    track: np.ndarray
    memory: np.ndarray
    scales: np.ndarray
    rng: np.random.Generator
    n_done: int = 0
    n_overflows: int = 0


class IterativeSearch(ABC):
    """A search whose estimate is the mean of a last `share` of its points, which averages out their noise."""

    name: ClassVar[str]
    share: ClassVar[float]
    n_iterations: int

    def __init__(self, objective: Objective, n_iterations: int | None) -> None:
        self.objective = objective
        self.n_iterations = n_iterations or self.n_iterations

    def memory(self, z: np.ndarray) -> np.ndarray:
        return np.zeros(0)

    @abstractmethod
    def step(self, state: SearchState) -> np.ndarray:
        """Return the point of the next iteration."""


class Running(NamedTuple):
    """How searches are run. None of it changes their answers."""

    n_jobs: int = 1
    progress: bool | None = False
    file: RunFile | None = None


def iterate(
    search: IterativeSearch, starts: np.ndarray, rng: np.random.Generator, running: Running
) -> list[np.ndarray]:
    """Search from each start. Return the points that each went through, with its estimate in place of the last."""
    total, file, likelihood = search.n_iterations, running.file, search.objective.likelihood
    states = [
        SearchState(np.tile(z, (1 + total, 1)), search.memory(z), search.objective.scales, np.random.default_rng(seed))
        for z, seed in zip(starts, rng.integers(2**63, size=len(starts)), strict=True)
    ]
    for place, state in enumerate(states if file is not None else ()):
        if file is not None and (section := file.section(f"{search.name} {place}")):
            file.restore(state, f"{search.name} {place}")
            file.keep(f"{search.name} {place}", section)
    n_overflows, size = likelihood._n_overflows, 1
    try:
        with workers(running.n_jobs) as run, progress_bar(total, search.name, " iterations", running.progress) as bar:
            while (done := states[0].n_done) < total:
                began, stop = time.perf_counter(), min(done + size, total)
                states = run(_advanced, [(search, state, stop) for state in states])
                if file is not None:
                    file.offer({f"{search.name} {place}": state.state() for place, state in enumerate(states)})
                bar.update(stop - bar.n)
                size = max(1, min(8 * size, int(size * _ROUND_SECONDS / (time.perf_counter() - began))))
    finally:
        if file is not None:
            file.flush()
    likelihood._n_overflows = n_overflows + sum(state.n_overflows for state in states)
    n_averaged = 1 + int(total * search.share)
    means = [
        np.where(search.objective.scales, state.track[-n_averaged:].mean(axis=0), state.track[0]) for state in states
    ]
    return [np.vstack([state.track[:-1], mean]) for state, mean in zip(states, means, strict=True)]


def _advanced(search: IterativeSearch, state: SearchState, stop: int) -> SearchState:
    state, likelihood = copy.deepcopy(state), search.objective.likelihood
    n_before = likelihood._n_overflows
    with np.errstate(all="ignore"):
        while state.n_done < stop:
            state.track[state.n_done + 1] = search.step(state)
            state.n_done += 1
    state.n_overflows += likelihood._n_overflows - n_before
    return state
