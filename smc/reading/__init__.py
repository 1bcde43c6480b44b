"""Reads tables from files as people really save them."""

from smc.reading.tables import read_table

__all__ = ["read_table"]
