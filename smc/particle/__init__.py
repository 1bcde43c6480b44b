"""Particle filters and smoothers. Each method is a Feynman-Kac model for the one loop in `engine`."""
