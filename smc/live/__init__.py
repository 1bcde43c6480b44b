"""Filters that take one row at a time."""

from smc.live.kalman import KalmanFilter
from smc.live.particle import ParticleFilter

__all__ = ["KalmanFilter", "ParticleFilter"]
