"""Holds BLAS to one thread while a large model's matrices are worked out."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator

import threadpoolctl

_FEWEST_THREADED_ROWS = 32  # BLAS starts no threads for less.


class _ThreadLimit:
    """Holds BLAS to one thread while any caller needs that. The setting belongs to the whole process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_holders = 0
        self._undo = contextlib.ExitStack()

    @functools.cached_property
    def _controller(self) -> threadpoolctl.ThreadpoolController:
        return threadpoolctl.ThreadpoolController()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._n_holders:
                self._undo.enter_context(self._controller.limit(limits=1, user_api="blas"))
            self._n_holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_holders -= 1
                if not self._n_holders:
                    self._undo.close()


# NumPy and SciPy may each have a pool of threads that spin while they wait. On matrices of a few hundred rows, those
# slow each other by more than they gain. With one thread, a result does not depend on the number of cores either.
_limit = _ThreadLimit()


def one_thread(n_states: int) -> contextlib.AbstractContextManager[None]:
    """Return a context in which the products of a model with so many states run on one thread."""
    return _limit() if n_states >= _FEWEST_THREADED_ROWS else contextlib.nullcontext()
