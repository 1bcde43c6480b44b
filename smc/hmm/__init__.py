"""Exact methods for hidden Markov models, whose states take finitely many values."""
