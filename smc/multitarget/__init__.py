"""Tracking many targets from unlabelled detections, by the Poisson multi-Bernoulli filter."""
