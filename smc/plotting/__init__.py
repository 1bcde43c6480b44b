"""Figures of every kind of result. Matplotlib is loaded only when one is drawn."""

from smc.plotting.choosing import plot

__all__ = ["plot"]
