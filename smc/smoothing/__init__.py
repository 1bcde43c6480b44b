"""Particle smoothers."""

from smc.smoothing.smoother import particle_smoother

__all__ = ["particle_smoother"]
