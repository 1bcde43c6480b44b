"""Routines that choose the method and the number of particles, given the accuracy that is wanted."""
