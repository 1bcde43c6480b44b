"""General Monte Carlo samplers. Functions given to them take all the draws at once, with shape (n,) or (n, k)."""

from smc.results.expectation import Average
from smc.sampling.expectation_maximization import EMFit, monte_carlo_em
from smc.sampling.importance_sampling import importance
from smc.sampling.networks import BayesianNetwork, NetworkSample
from smc.sampling.plain import integral, large_sum, monte_carlo
from smc.sampling.rejection_sampling import adaptive_rejection, rejection
from smc.sampling.tempered import tempered_smc
from smc.sampling.transforms import Transformed, box_muller, gaussian, inverse_cdf

__all__ = [
    "Average",
    "BayesianNetwork",
    "EMFit",
    "NetworkSample",
    "Transformed",
    "adaptive_rejection",
    "box_muller",
    "gaussian",
    "importance",
    "integral",
    "inverse_cdf",
    "large_sum",
    "monte_carlo",
    "monte_carlo_em",
    "rejection",
    "tempered_smc",
]
