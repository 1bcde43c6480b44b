"""Refuses, before it begins, work that would not fit in memory."""

from __future__ import annotations

_ALWAYS_FITS = 2**26


def require_room(size: float, what: str, advice: str) -> None:
    """`size` is in bytes."""
    if size > _ALWAYS_FITS:
        import psutil  # most runs never need it

        if size > (free := psutil.virtual_memory().available):
            raise ValueError(f"{what} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {advice}")
