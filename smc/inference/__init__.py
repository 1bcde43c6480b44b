"""Static parameters: posteriors and maxima, from one function that builds the model."""

from smc.inference.fitting import maximum_likelihood
from smc.inference.gibbs import particle_gibbs
from smc.inference.metropolis import kalman_mcmc, pmmh
from smc.inference.sequential import smc2
from smc.inference.tuning import ParticleCount, choose_n_particles

__all__ = ["ParticleCount", "choose_n_particles", "kalman_mcmc", "maximum_likelihood", "particle_gibbs", "pmmh", "smc2"]
