"""The private Feynman-Kac loop, and the two ways of running a model inside it."""
