"""Symbolic arrays, which turn plain NumPy code into a graph of scalar operations."""

from smc.tracing import functions as functions  # registers the NumPy functions that symbols support
