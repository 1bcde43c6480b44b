"""Compiles a kernel in a second process while this one compiles others. Numba cannot do that in two threads."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from numba import config
from numba.core import event

from smc.kernels.compiler import Kernel


class _Helper(event.Listener):
    """Starts the process at the first cache miss. If it fails, the kernel is compiled here as usual."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._has_tried = False
        self.process: subprocess.Popen[bytes] | None = None

    def on_start(self, _: event.Event) -> None:
        if self._has_tried:
            return
        self._has_tried = True
        if (os.cpu_count() or 1) > 1 and self._kernel.can_be_cached and not hasattr(sys, "frozen"):
            module, name = self._kernel.source
            command = [sys.executable, "-c", f"from {module} import {name}; {name}.compiled"]
            with contextlib.suppress(OSError):
                folder, quiet = Path(__file__).parents[2], subprocess.DEVNULL
                environment = os.environ | {"NUMBA_CACHE_DIR": config.CACHE_DIR and os.path.abspath(config.CACHE_DIR)}
                self.process = subprocess.Popen(
                    command, cwd=folder, env=environment, stdin=quiet, stdout=quiet, stderr=quiet
                )

    def on_end(self, _: event.Event) -> None:
        pass


@contextlib.contextmanager
def compiling_meanwhile(kernel: Kernel) -> Iterator[None]:
    """If anything must be compiled in this block, put a further kernel in the cache by the time that the block ends."""
    helper = _Helper(kernel)
    try:
        with event.install_listener("numba:compile", helper):
            yield
        if helper.process is not None:
            helper.process.wait()
    finally:
        if helper.process is not None:
            helper.process.kill()
            helper.process.wait()
