"""Exact filtering and smoothing of linear-Gaussian models."""

from smc.kalman.linear import kalman_filter, kalman_smoother

__all__ = ["kalman_filter", "kalman_smoother"]
