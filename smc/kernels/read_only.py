"""Lets kernels be loaded from a cache that cannot be written to, as in a container, which Numba would pass over."""

from __future__ import annotations

import contextlib
import glob
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba import config
from numba.core import caching

# This list is private to Numba. Without it, a read-only cache is passed over, and the kernels are compiled again.
LOCATORS = getattr(getattr(caching, "CacheImpl", None), "_locator_classes", [])


class _ReadOnlyLocator:
    """Numba asks each of its locators in turn where a function's cache is. This one answers only for one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def from_function(self, function: Callable[..., Any], source: str) -> Any:
        """Return a read-only place that has the kernel, unless the first writable one comes before it or has it too."""
        if function is not self._function:
            return None
        name = f"{Path(source).stem}.{function.__qualname__}".replace("<", "").replace(">", "")
        found = None
        in_given_folder, beside_the_source, in_users_folder = LOCATORS[1:4]
        for kind in [in_given_folder] * bool(config.CACHE_DIR) + [beside_the_source, in_users_folder]:
            place = kind(function, source)
            has_kernel = bool(glob.glob(f"{name}-*.nbi", root_dir=place.get_cache_path()))
            if kind.from_function(function, source) is not None:
                return None if has_kernel else found
            found = found or (place if has_kernel else None)
        return found


@contextlib.contextmanager
def reading_any_cache(function: Callable[..., Any]) -> Iterator[None]:
    """Compiling within this raises `OSError` if a read-only cache has the function only for another processor."""
    LOCATORS.insert(0, locator := _ReadOnlyLocator(function))
    try:
        yield
    finally:
        LOCATORS.remove(locator)
