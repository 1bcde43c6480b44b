"""Work stealing: the items of a job are shared out among threads that all stay in compiled code.

The leader posts a job, and gives each member a range of its items. A member works from the front of its own range,
which its cache still holds from the last job, and then from the back of the others'. So the leader never waits for a
member that has not turned up, and a slow core holds up little. Waking a sleeping thread would take longer than many
jobs do, so idle members watch the board, and offer their core to other threads now and then.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from smc.kernels.compiler import Pointer, aligned, routine
from smc.kernels.intrinsics import at, call_address, intrinsic

# A board holds these; then for each member its range, as two halves of a word, and a copy of the job and the stage.
# What one thread writes and another awaits has its own cache lines.
_APART = 16
SIZE, YIELD, DISMISSED = range(3)
_DONE, _RANGES = _APART, 2 * _APART
_PATIENCE = 2000  # looks at the board between offers
_HALF = 2**32


def new_board(size: int, yielder: int) -> np.ndarray:
    """Return the shared memory of a team of `size` threads. `yielder` is the address of the system's yield function."""
    board = aligned(_RANGES + _APART * size).view(np.int64)
    board[SIZE], board[YIELD] = size, yielder
    return board


@intrinsic
def read(_: Any, word: Any) -> Any:
    """Load a word atomically. The thread then sees all that was written before this word was."""
    return types.int64(word), lambda context, builder, signature, args: builder.load_atomic(args[0], "acquire", 8)


@intrinsic
def _write(_: Any, word: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[1], args[0], "release", 8)

    return types.void(word, types.int64), build


@intrinsic
def _add(_: Any, word: Any, value: Any) -> Any:
    signature = types.int64(word, types.int64)
    return signature, lambda context, builder, signature, args: builder.atomic_rmw("add", *args, "acq_rel")


@intrinsic
def _replace(_: Any, word: Any, old: Any, new: Any) -> Any:
    """Compare and swap: replace a word with `new` if it still holds `old`, and return whether it did."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*args, "acq_rel", "acquire"), 1)

    return types.boolean(word, types.int64, types.int64), build


@routine
def post(board: Pointer, job: int, stage: int, first: int, stop: int) -> None:
    """Divide the items from `first` to `stop` evenly among the members."""
    board[_DONE] = 0
    size = board[SIZE]
    for member in range(size):
        word = at(board, _RANGES + _APART * member)
        low, high = (stop - first) * member // size, (stop - first) * (member + 1) // size
        word[1], word[2] = job, stage
        _write(word, (first + low) * _HALF + first + high)


@routine
def claim(board: Pointer, member: int, from_others: bool) -> tuple[int, int, int, int]:
    """Take some items. Return their job, its stage, and their range, which is empty if none is left."""
    for k in range(board[SIZE] if from_others else 1):
        word = at(board, _RANGES + _APART * ((member + k) % board[SIZE]))
        while True:
            left = read(word)
            first, stop = left // _HALF, left % _HALF
            if first == stop:
                break
            n_taken = (stop - first + 3) // 4
            if _replace(word, left, left - n_taken if k else left + n_taken * _HALF):
                return word[1], word[2], stop - n_taken if k else first, stop if k else first + n_taken
    return 0, 0, 0, 0


@routine
def report(board: Pointer, n_items: int) -> None:
    _add(at(board, _DONE), n_items)


@routine
def idle(board: Pointer, n_looks: int) -> int:
    if n_looks % _PATIENCE == _PATIENCE - 1:
        call_address(board[YIELD], ())
    return n_looks + 1


@routine
def await_reports(board: Pointer, n_items: int) -> None:
    n_looks = np.int64(0)
    while read(at(board, _DONE)) < n_items:
        n_looks = idle(board, n_looks)
