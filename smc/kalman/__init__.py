"""Gaussian filters and smoothers: exact for linear-Gaussian models, and approximate for others."""

from smc.kalman.linear import kalman_filter, kalman_smoother
from smc.kalman.nonlinear import (
    extended_kalman_filter,
    extended_kalman_smoother,
    unscented_kalman_filter,
    unscented_kalman_smoother,
)

__all__ = [
    "extended_kalman_filter",
    "extended_kalman_smoother",
    "kalman_filter",
    "kalman_smoother",
    "unscented_kalman_filter",
    "unscented_kalman_smoother",
]
