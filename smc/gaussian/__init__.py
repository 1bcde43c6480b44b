"""Gaussian filters and smoothers. All of them are built on the one `step`."""
