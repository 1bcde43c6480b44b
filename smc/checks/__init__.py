"""Checks of a model against its data, by how well each row was predicted from those before it."""

from smc.checks.checking import check

__all__ = ["check"]
