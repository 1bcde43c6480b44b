"""General Monte Carlo samplers."""

from smc.sampling.importance_sampling import importance

__all__ = ["importance"]
