"""How kernels are compiled: on first use, for one signature, and cached on disk.

No fast-math flag that changes a user's arithmetic is ever set. Fused multiply-adds are asked for by name, and sums
are grouped by hand. Routines do not count references, so they may neither allocate nor return an array.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import hashlib
import math
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import event

from smc.garbage import without_collection
from smc.kernels.linking import kernel_compiler, routine_compiler
from smc.kernels.read_only import LOCATORS, reading_any_cache
from smc.kernels.releases import explaining_an_untested_numba

Pointer = Any  # a raw pointer inside a kernel; it indexes like a one-dimensional array

_INTERNAL: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "pipeline_class": routine_compiler,
}
KERNELS: dict[str, list[Kernel]] = {}  # by module, as those are imported
_lock = threading.RLock()
_names: collections.Counter[tuple[str, str]] = collections.Counter()


def _with_unique_name(function: Callable[..., Any]) -> Callable[..., Any]:
    """Number the closures of one function, so that they do not share a name.

    Numba tells them apart only by a count that each process keeps for itself. So two that were cached by different
    processes may have one symbol, and whichever is loaded first would run for both.
    """
    name = function.__module__, function.__qualname__
    _names[name] += 1
    if _names[name] > 1:
        function.__qualname__ += f"_{_names[name]}"
    return function


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a scalar formula that LLVM inlines into the loop that calls it, so that the loop vectorises."""
    return numba.njit(forceinline=True, **_INTERNAL)(_with_unique_name(function))


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return numba.njit(**_INTERNAL)(_with_unique_name(function))


def aligned(*shape: int) -> np.ndarray:
    """Return an array of zeros that shares no cache line with other data."""
    size = math.prod(shape)
    memory = np.zeros(size + 16)
    first = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % 64 // 8
    return memory[first : first + size].reshape(shape)


def floats(ndim: int = 1, *, readonly: bool = False, order: str = "C") -> Any:
    """Return the type of a contiguous float64 array. A read-only parameter takes writable arrays too."""
    return types.Array(types.float64, ndim, order, readonly=readonly)


def integers(ndim: int = 1, *, readonly: bool = False) -> Any:
    """Return the type of a C-ordered int64 array."""
    return types.Array(types.int64, ndim, "C", readonly=readonly)


@functools.cache
def _source_digest(package: str) -> str:
    """Return a digest of all the code that a kernel in some package of the library may contain."""
    root = Path(__file__).parent.parent
    sources = sorted(path for name in {"kernels", "engine", package} for path in root.glob(f"{name}/*.py"))
    settings = str(numba.config.BOUNDSCHECK).encode()
    return hashlib.sha256(b"".join([settings, *map(Path.read_bytes, sources)])).hexdigest()[:12]


@functools.cache
def _tell_once(message: str) -> None:
    print(f"smc: {message}", file=sys.stderr)


class _Notice(event.Listener):
    """A listener that tells the user why the first call is slow. Numba fires its event only on a cache miss."""

    def on_start(self, _: event.Event) -> None:
        _tell_once("compiling numerical kernels; later runs load them from a cache.")

    def on_end(self, _: event.Event) -> None:
        pass


class _NoCacheError(Exception):
    """Numba has found no folder to write to."""


class Kernel:
    """A function that is compiled, or loaded from the cache, when it is first needed."""

    def __init__(self, function: Callable[..., Any], decorator: Callable[..., Any]) -> None:
        self._function = _with_unique_name(function)
        self._decorator = decorator
        self._compiled: Any = None
        self.__doc__ = function.__doc__
        self._name = function.__qualname__
        self.source = function.__module__, function.__name__
        KERNELS.setdefault(function.__module__, []).append(self)

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)

    @property
    def compiled(self) -> Any:
        """Numba's object for the function."""
        if self._compiled is None:
            with _lock, event.install_listener("numba:compile", _Notice()), without_collection():
                if self._compiled is None:
                    with explaining_an_untested_numba():
                        self._compiled = self._build()
        return self._compiled

    @functools.cached_property
    def unchecked(self) -> Any:
        """The compiled function without Numba's check of argument types, which takes longer than a small row does."""
        get_overload = getattr(self.compiled, "get_overload", None)  # It is not documented.
        return self.compiled if get_overload is None else get_overload(self.compiled.signatures[0])

    @property
    def can_be_cached(self) -> bool:
        source = self._function.__code__.co_filename
        return any(kind.from_function(self._function, source) for kind in LOCATORS) or not LOCATORS

    def _build(self) -> Any:
        # Numba's cache watches only the file that defines a function, not those inlined into it.
        # Its entries are named after the function, so a digest in the name retires stale ones.
        package = Path(self._function.__code__.co_filename).parent.name
        self._function.__qualname__ = f"{self._name}_{_source_digest(package)}"
        with contextlib.suppress(OSError, _NoCacheError), reading_any_cache(self._function):
            return self._cached()
        with contextlib.suppress(_NoCacheError):
            return self._cached()
        _tell_once("no cache folder is writable; set NUMBA_CACHE_DIR to keep compiled kernels.")
        return self._decorator(cache=False)(self._function)

    def _cached(self) -> Any:
        try:
            return self._decorator(cache=True)(self._function)
        except RuntimeError as error:
            if "cannot cache" not in str(error):
                raise
            raise _NoCacheError from error


def entry(*parameters: Any, allocates: bool = False) -> Callable[[Callable[..., Any]], Kernel]:
    """Return a decorator for a kernel that Python calls, with parameters of these types. It releases the GIL."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": allocates}
    if not allocates:
        options["pipeline_class"] = kernel_compiler
    decorator = functools.partial(numba.njit, [parameters], **options)
    return lambda function: Kernel(function, decorator)


def callback(signature: Any) -> Callable[[Callable[..., Any]], Kernel]:
    """Return a decorator for a kernel that others call by ``compiled.address``, so that they need not compile it."""
    decorator = functools.partial(
        numba.cfunc, signature, pipeline_class=kernel_compiler, error_model="numpy", _nrt=False
    )
    return lambda function: Kernel(function, decorator)
