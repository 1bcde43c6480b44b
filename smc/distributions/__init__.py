"""Probability distributions that broadcast over particles. Each formula serves both engines."""

from smc.distributions.base import Distribution
from smc.distributions.bounded import Beta, TruncatedNormal, Uniform
from smc.distributions.censored import Censored
from smc.distributions.circular import VonMises, WrappedNormal
from smc.distributions.discrete import Bernoulli, Binomial, Categorical, NegativeBinomial, Poisson
from smc.distributions.mixture import Mixture
from smc.distributions.multivariate import MultivariateNormal
from smc.distributions.multivariate_student import MultivariateStudentT
from smc.distributions.positive import Exponential, Gamma, HalfNormal, InverseGamma, LogNormal
from smc.distributions.symmetric import Laplace, Normal, StudentT

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Censored",
    "Distribution",
    "Exponential",
    "Gamma",
    "HalfNormal",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Mixture",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "TruncatedNormal",
    "Uniform",
    "VonMises",
    "WrappedNormal",
]
