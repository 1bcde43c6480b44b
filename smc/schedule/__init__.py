"""Turns rows of data into events: when a model is reset, moved and observed, and what it reads each time."""
