"""Markov chains on a finite set of states."""

from smc.markov.chain import MarkovChain

__all__ = ["MarkovChain"]
