"""Markov chain Monte Carlo.

Every sampler returns a `Posterior`, warns if its chains have not converged, and takes these options.

n_draws : int
    The draws kept from each chain. The default is 5,000.
n_warmup : int
    The iterations discarded first, during which the sampler tunes itself. The default is half of those that
    follow, and at least 1,000.
thin : int
    Keep one iteration in this many.
n_chains : int
    The number of chains. The default is 4, or the number of starts if a list is given.
n_jobs : int
    The number of worker processes; -1 is one for each core. The draws do not depend on it.
progress : bool
    Show a progress bar. By default, it is shown on a terminal.
rng : seed or numpy.random.Generator
"""

from smc.mcmc.boltzmann import RestrictedBoltzmannMachine
from smc.mcmc.fields import MarkovRandomField
from smc.mcmc.gibbs_sampling import AdaptiveRejectionStep, MetropolisStep, SliceStep, gibbs
from smc.mcmc.hastings import metropolis_hastings
from smc.mcmc.random_walk import metropolis
from smc.mcmc.tempering import parallel_tempering

__all__ = [
    "AdaptiveRejectionStep",
    "MarkovRandomField",
    "MetropolisStep",
    "RestrictedBoltzmannMachine",
    "SliceStep",
    "gibbs",
    "metropolis",
    "metropolis_hastings",
    "parallel_tempering",
]
