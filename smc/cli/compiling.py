"""The `compile` command, which fills the cache with every kernel."""

from __future__ import annotations

import importlib
import pkgutil
import time
from concurrent.futures import ProcessPoolExecutor

import joblib

import smc
from smc.cli.messages import say
from smc.kernels import compiler


def compile_all() -> None:
    """Compile the kernels of each module in turn, with a process for each core."""
    start = time.perf_counter()
    for module in pkgutil.walk_packages(smc.__path__, "smc."):
        if module.name != "smc.__main__":
            importlib.import_module(module.name)
    if not all(kernel.can_be_cached for kernels in compiler.KERNELS.values() for kernel in kernels):
        raise ValueError("No cache folder is writable. Set NUMBA_CACHE_DIR to one that is.")
    with ProcessPoolExecutor(min(joblib.cpu_count(), len(compiler.KERNELS))) as pool:
        counts = list(pool.map(_compile, compiler.KERNELS))
    say(f"All {sum(counts)} kernels are in the cache, after {time.perf_counter() - start:.0f} s.")


def _compile(module: str) -> int:
    importlib.import_module(module)
    return len([kernel.compiled for kernel in compiler.KERNELS[module]])
