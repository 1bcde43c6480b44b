"""Tasks on joblib's workers, whose warnings are brought back to the caller."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar, copy_context
from typing import Any

from smc.errors import caught_warnings, warn

Mapper = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], list[Any]]
in_worker = ContextVar("in_worker", default=False)  # In a worker, filters keep to one thread by default.


@contextlib.contextmanager
def workers(n_jobs: int) -> Iterator[Mapper]:
    """Yield a function ``map(function, argument_tuples)``. With one job, joblib is not used."""
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a number of workers, or -1 for one on each core; got {n_jobs!r}.")
    if n_jobs == 1:
        yield lambda function, tasks: [function(*task) for task in tasks]
        return
    import joblib  # slow to load, and not needed by serial runs

    issued: set[tuple[str, type[Warning]]] = set()
    with joblib.Parallel(n_jobs, max_nbytes=None) as pool:

        def run(function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
            outcomes = pool(joblib.delayed(_with_warnings)(function, task) for task in tasks)
            for _, caught in outcomes:
                for warning in caught:
                    if warning not in issued:
                        issued.add(warning)
                        warn(*warning)
            return [result for result, _ in outcomes]

        yield run


def count_workers(n_jobs: int) -> int:
    if n_jobs > 0:
        return n_jobs
    import joblib

    return joblib.effective_n_jobs(n_jobs)


def _with_warnings(function: Callable[..., Any], task: tuple[Any, ...]) -> tuple[Any, list[tuple[str, type[Warning]]]]:
    with caught_warnings() as caught:
        context = copy_context()
        context.run(in_worker.set, True)
        return context.run(function, *task), [(str(note), note.category) for note in caught]
