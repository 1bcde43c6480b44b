"""A check, before some work begins, that it will fit in memory."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

_ALWAYS_FITS = 2**26
_BYTES_FOR_A_ROW = 300  # its time, its events and its calls, without any results
_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For each version of Linux's control groups: its folder, its files of the limit and the usage, and its idle file cache.
_VERSIONS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_memory() -> int:
    """Return how many more bytes this process may take, within the limits of the machine, its container and ulimit."""
    import psutil  # most runs never need it

    room = [psutil.virtual_memory().available, *_room_in_groups()]
    if sys.platform == "linux":  # No other system enforces these.
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - size)
    return max(min(room), 0)


def _room_in_groups() -> Iterator[int]:
    """Yield what is left under each limit on this process's control groups, and on those that hold them."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, version, path = line.split(":", 2)
        for group in (Path(path), *Path(path).parents) if version in _VERSIONS else ():
            folder, (limit, usage, cache) = _GROUPS / version / group.relative_to("/"), _VERSIONS[version]
            with contextlib.suppress(OSError, ValueError):  # A container hides the outer groups, and "max" is no limit.
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                used = int((folder / usage).read_text()) - int(counts.get(cache, 0))
                yield int((folder / limit).read_text()) - used


def require_memory(size: float, what: str, advice: str) -> None:
    """Raise an error that names `what` and gives `advice`, unless `size` bytes are free."""
    if size > _ALWAYS_FITS and size > (free := free_memory()):
        raise ValueError(f"{what} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {advice}")


def require_rows(n_rows: int, n_values: int = 0) -> int:
    """Return a count of rows, if they can be scheduled with so many floats in each."""
    require_memory(n_rows * (_BYTES_FOR_A_ROW + 8 * n_values), f"{n_rows:,} rows", "Use fewer rows at a time.")
    return n_rows
