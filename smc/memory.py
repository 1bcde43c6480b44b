"""A check, before some work begins, that it will fit in memory."""

from __future__ import annotations

_ALWAYS_FITS = 2**26


def free_memory() -> int:
    """Return how many bytes are free."""
    import psutil  # most runs never need it

    return psutil.virtual_memory().available


def require_memory(size: float, what: str, advice: str) -> None:
    """Raise an error that names `what` and gives `advice`, unless `size` bytes are free."""
    if size > _ALWAYS_FITS and size > (free := free_memory()):
        raise ValueError(f"{what} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {advice}")
