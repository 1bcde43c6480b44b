"""Static parameters: likelihoods, posteriors and maxima, from one function that builds the model."""
