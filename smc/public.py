"""The names that `smc` offers."""

from smc import datasets, diagnostics, markov, mcmc, metrics, models, resampling, sampling, weights
from smc.automatic.routines import auto_filter, auto_smoother
from smc.checks import check
from smc.comparison import (
    Comparison,
    FilterStudy,
    Ranking,
    compare,
    compare_filters,
    compare_samplers,
    rank_models,
    report,
)
from smc.distributions import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Censored,
    Distribution,
    Exponential,
    Gamma,
    HalfNormal,
    InverseGamma,
    Laplace,
    LogNormal,
    Mixture,
    MultivariateNormal,
    MultivariateStudentT,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    TruncatedNormal,
    Uniform,
    VonMises,
    WrappedNormal,
)
from smc.errors import ConvergenceWarning, DataError, DegeneracyWarning, ModelError, ZeroLikelihoodError
from smc.forecasting import Forecast, forecast
from smc.gaussian.ensemble import ensemble_kalman_filter
from smc.gaussian.extended import extended_kalman_filter, extended_kalman_smoother
from smc.gaussian.imm import imm_filter
from smc.gaussian.kalman import kalman_filter, kalman_smoother
from smc.gaussian.laplace import laplace_smoother
from smc.gaussian.unscented import unscented_kalman_filter, unscented_kalman_smoother
from smc.hmm.filtering import hmm_filter, hmm_smoother
from smc.inference.kalman_mcmc import kalman_mcmc
from smc.inference.likelihood import Likelihood
from smc.inference.maximum_likelihood import maximum_likelihood
from smc.inference.particle_gibbs import particle_gibbs
from smc.inference.pmmh import pmmh
from smc.inference.predictive import forecast_posterior
from smc.inference.profiling import profile
from smc.inference.smc2 import smc2
from smc.inference.tuning import ParticleCount, choose_n_particles
from smc.io.tables import read_table
from smc.io.writing import write_table
from smc.live import KalmanFilter, ParticleFilter
from smc.multitarget.model import MultiTargetModel
from smc.multitarget.tracker import MultiTargetTracker
from smc.multitarget.tracking import track_targets
from smc.particle.filtering import log_likelihood, particle_filter
from smc.particle.smoothing import particle_smoother
from smc.plotting import plot
from smc.replication import replicate
from smc.results.checks import Checks
from smc.results.choice import Choice
from smc.results.estimate import (
    EnsembleEstimate,
    Estimate,
    GaussianEstimate,
    ParticleEstimate,
    ReplicatedEstimate,
    SmoothedEstimate,
)
from smc.results.expectation import Expectation
from smc.results.finite import FiniteEstimate
from smc.results.fit import Fit, Profile
from smc.results.mixture import MixtureEstimate
from smc.results.parameters import ModelPosterior
from smc.results.posterior import Posterior
from smc.results.provenance import Provenance
from smc.results.targets import TargetTracks
from smc.results.tracks import Tracks
from smc.sampling.sample import Sample
from smc.ssm.components import Diffuse, Observation, Proposal, Transition
from smc.ssm.linear_gaussian import LinearGaussianObservation, LinearGaussianTransition
from smc.ssm.model import StateSpaceModel
from smc.ssm.views import Readings, Returns, States, Step
from smc.tracing.tables import lookup

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Censored",
    "Checks",
    "Choice",
    "Comparison",
    "ConvergenceWarning",
    "DataError",
    "DegeneracyWarning",
    "Diffuse",
    "Distribution",
    "EnsembleEstimate",
    "Estimate",
    "Expectation",
    "Exponential",
    "FilterStudy",
    "FiniteEstimate",
    "Fit",
    "Forecast",
    "Gamma",
    "GaussianEstimate",
    "HalfNormal",
    "InverseGamma",
    "KalmanFilter",
    "Laplace",
    "Likelihood",
    "LinearGaussianObservation",
    "LinearGaussianTransition",
    "LogNormal",
    "Mixture",
    "MixtureEstimate",
    "ModelError",
    "ModelPosterior",
    "MultiTargetModel",
    "MultiTargetTracker",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Observation",
    "ParticleCount",
    "ParticleEstimate",
    "ParticleFilter",
    "Poisson",
    "Posterior",
    "Profile",
    "Proposal",
    "Provenance",
    "Ranking",
    "Readings",
    "ReplicatedEstimate",
    "Returns",
    "Sample",
    "SmoothedEstimate",
    "StateSpaceModel",
    "States",
    "Step",
    "StudentT",
    "TargetTracks",
    "Tracks",
    "Transition",
    "TruncatedNormal",
    "Uniform",
    "VonMises",
    "WrappedNormal",
    "ZeroLikelihoodError",
    "auto_filter",
    "auto_smoother",
    "check",
    "choose_n_particles",
    "compare",
    "compare_filters",
    "compare_samplers",
    "datasets",
    "diagnostics",
    "ensemble_kalman_filter",
    "extended_kalman_filter",
    "extended_kalman_smoother",
    "forecast",
    "forecast_posterior",
    "hmm_filter",
    "hmm_smoother",
    "imm_filter",
    "kalman_filter",
    "kalman_mcmc",
    "kalman_smoother",
    "laplace_smoother",
    "log_likelihood",
    "lookup",
    "markov",
    "maximum_likelihood",
    "mcmc",
    "metrics",
    "models",
    "particle_filter",
    "particle_gibbs",
    "particle_smoother",
    "plot",
    "pmmh",
    "profile",
    "rank_models",
    "read_table",
    "replicate",
    "report",
    "resampling",
    "sampling",
    "smc2",
    "track_targets",
    "unscented_kalman_filter",
    "unscented_kalman_smoother",
    "weights",
    "write_table",
]
