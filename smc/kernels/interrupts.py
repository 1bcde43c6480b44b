"""Lets a kernel that cannot be run in pieces hear Ctrl-C."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from smc.kernels.compiler import inlined
from smc.kernels.intrinsics import intrinsic

_WORK_BETWEEN = 100_000_000  # operations, since each pause may have to wait for the GIL


@intrinsic
def _run_signal_handlers(_: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        python = context.get_python_api(builder)
        check = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.IntType(32), []), "PyErr_CheckSignals"
        )
        gil = python.gil_ensure()
        status = builder.call(check, [])
        python.gil_release(gil)
        with builder.if_then(cgutils.is_not_null(builder, status), likely=False):
            context.call_conv.return_exc(builder)

    return types.void(), build


@inlined
def rows_between_pauses(work_in_a_row: int) -> int:
    """Return a mask for `hear_interrupts`, given the rough number of operations in one row."""
    mask = 0
    while 2 * (mask + 1) * max(work_in_a_row, 1) < _WORK_BETWEEN:
        mask = 2 * mask + 1
    return mask


@inlined
def hear_interrupts(row: int, mask: int) -> None:
    """At one row in every ``mask + 1``, raise `KeyboardInterrupt` if Ctrl-C has been pressed."""
    if row & mask == mask:
        _run_signal_handlers()
