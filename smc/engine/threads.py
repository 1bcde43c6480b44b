"""The threads of a run: how many to use, and when they start and end.

They belong to one run, so it is safe to fork, or to call the library from several threads.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import sys
import threading
from collections.abc import Callable, Iterator

import numba
import numpy as np

from smc.kernels import team
from smc.parallel import in_worker

# In nanoseconds of work. Each further thread makes a row's hand-overs dearer for all.
_ROW_FOR_TWO, _RUN_FOR_TWO = 10_000, 2_000_000
ALONE = team.new_board(1, 0)


@functools.cache
def _n_cores() -> int:
    import joblib  # It is slow to load, but knows a container's quota and its own workers' share of the cores.

    return int(min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS))


def team_size(n_threads: int | None, row_work: float, n_rows: int, n_blocks: int) -> int:
    """Return how many threads would help, up to `n_threads`, which by default is the number of cores."""
    useful = min(n_blocks, int(2 * math.sqrt(min(row_work / _ROW_FOR_TWO, row_work * n_rows / _RUN_FOR_TWO))))
    if useful < 2:
        return 1
    return min(useful, n_threads or (1 if in_worker.get() else _n_cores()))


@functools.cache
def _yielder() -> int:
    if sys.platform == "win32":
        function = ctypes.WinDLL("kernel32").SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@contextlib.contextmanager
def helper_threads(size: int, helper: Callable[[np.ndarray, int], object]) -> Iterator[np.ndarray]:
    """Yield a team's board, while ``helper(board, member)`` runs in a thread for each member but the caller."""
    board = team.new_board(size, _yielder())
    started = []
    try:
        for member in range(1, size):
            thread = threading.Thread(target=helper, args=(board, member), name="smc", daemon=True)
            with contextlib.suppress(RuntimeError):  # If the system has no thread to spare, the others do its share.
                thread.start()
                started.append(thread)
        yield board
    finally:
        board[team.DISMISSED] = 1
        for thread in started:
            thread.join()
