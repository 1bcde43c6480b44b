"""Calls SciPy's BLAS and LAPACK from a kernel.

Matrices are stored by columns, and Fortran takes the address of each argument.
A kernel that held the routines' addresses could not be cached, so they are passed in an array.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator

import numpy as np
import threadpoolctl
from numba import types
from numba.extending import get_cython_function_address

from smc.kernels.compiler import Pointer, inlined
from smc.kernels.intrinsics import at, call_address, on_stack

Matrix = tuple[Pointer, int]  # its first entry, and how far apart its columns lie
_GEMM, _TRMM, _SYRK, _POTRF = range(4)
_LOWER, _PLAIN, _RIGHT = map(ord, "LNR")
_letters, _sizes, _numbers = on_stack(types.uint8, 3), on_stack(types.int32, 6), on_stack(types.float64, 2)


@functools.cache
def addresses() -> np.ndarray:
    found = [get_cython_function_address("scipy.linalg.cython_blas", name) for name in ("dgemm", "dtrmm", "dsyrk")]
    return np.array([*found, get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")], np.int64)


class _ThreadLimit:
    """Holds BLAS to one thread while any caller needs that. The setting belongs to the whole process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_holders = 0
        self._undo = contextlib.ExitStack()

    @functools.cached_property
    def _controller(self) -> threadpoolctl.ThreadpoolController:
        addresses()  # This loads SciPy's BLAS, so that the controller finds it.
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
one_thread = _ThreadLimit()


@inlined
def multiply(routines: np.ndarray, a: Matrix, b: Matrix, out: Matrix, m: int, k: int, n: int) -> None:
    """Write the product of an m by k and a k by n matrix."""
    letters, numbers, sizes = _letters(), _numbers(), _sizes()
    letters[0], numbers[0], numbers[1] = _PLAIN, 1.0, 0.0
    sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5] = m, n, k, a[1], b[1], out[1]
    shape = letters, letters, sizes, at(sizes, 1), at(sizes, 2)
    operands = numbers, a[0], at(sizes, 3), b[0], at(sizes, 4), at(numbers, 1), out[0], at(sizes, 5)
    call_address(routines[_GEMM], shape + operands)


@inlined
def multiply_by_triangle(routines: np.ndarray, a: Matrix, triangle: Matrix, m: int, n: int) -> None:
    """Overwrite an m by n matrix with its product with a lower-triangular one."""
    letters, numbers, sizes = _letters(), _numbers(), _sizes()
    letters[0], letters[1], letters[2], numbers[0] = _RIGHT, _LOWER, _PLAIN, 1.0
    sizes[0], sizes[1], sizes[2], sizes[3] = m, n, triangle[1], a[1]
    shape = letters, at(letters, 1), at(letters, 2), at(letters, 2), sizes, at(sizes, 1)
    call_address(routines[_TRMM], (*shape, numbers, triangle[0], at(sizes, 2), a[0], at(sizes, 3)))


@inlined
def multiply_by_transpose(routines: np.ndarray, a: Matrix, out: Matrix, m: int, n: int) -> None:
    """Write the lower triangle of an m by n matrix times its transpose."""
    letters, numbers, sizes = _letters(), _numbers(), _sizes()
    letters[0], letters[1], numbers[0], numbers[1] = _LOWER, _PLAIN, 1.0, 0.0
    sizes[0], sizes[1], sizes[2], sizes[3] = m, n, a[1], out[1]
    shape = letters, at(letters, 1), sizes, at(sizes, 1)
    call_address(routines[_SYRK], (*shape, numbers, a[0], at(sizes, 2), at(numbers, 1), out[0], at(sizes, 3)))


@inlined
def cholesky(routines: np.ndarray, a: Matrix, n: int) -> bool:
    """Overwrite the lower triangle of a matrix with its Cholesky factor. Returns whether it is positive definite."""
    letters, sizes = _letters(), _sizes()
    letters[0] = _LOWER
    sizes[0], sizes[1] = n, a[1]
    call_address(routines[_POTRF], (letters, sizes, a[0], at(sizes, 1), at(sizes, 2)))
    return sizes[2] == 0
