"""Finds a ufunc's own C loop, so that a tape can run any NumPy or SciPy ufunc exactly as NumPy would."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from smc.tracing.graph import UntraceableError
from smc.tracing.ufuncs import float_signature


class _Fields(ctypes.Structure):
    """The first members of ``PyUFuncObject``, a public structure of NumPy's C API, after the object header."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.POINTER(ctypes.c_int64)),
        ("ntypes", ctypes.c_int),
    )


@functools.cache
def find_loop(ufunc: np.ufunc) -> tuple[int, int]:
    """Return the address of a ufunc's float64 loop, and the address of the data that the loop takes."""
    fields = _Fields.from_address(id(ufunc) + object.__basicsize__)
    place = ufunc.types.index(float_signature(ufunc))
    as_expected = (fields.nin, fields.nout, fields.ntypes) == (ufunc.nin, ufunc.nout, ufunc.ntypes)
    if not (as_expected and fields.functions and fields.functions[place]):
        raise UntraceableError(f"the ufunc {ufunc.__name__}, whose inner loop is not exposed")
    return fields.functions[place], fields.data[place] if fields.data else 0
