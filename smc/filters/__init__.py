"""Particle filters."""

from smc.filters.filtering import log_likelihood, particle_filter

__all__ = ["log_likelihood", "particle_filter"]
