"""Draws one path from a model."""
