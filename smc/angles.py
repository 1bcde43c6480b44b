"""Angles in radians, for real arrays and for symbols."""

from __future__ import annotations

import math

import numpy as np

from smc.typing import Array


def whole_turns(angle: Array) -> Array:
    """Return the multiple of 2 pi that lies nearest to an angle."""
    return math.tau * np.rint(angle / math.tau)


def wrap(angle: Array) -> Array:
    """Return the same direction as an angle in [-pi, pi]."""
    return angle - whole_turns(angle)
