"""Angles in radians, for real arrays and for symbols."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def whole_turns(angle: Any) -> Any:
    """The multiple of 2 pi that lies nearest."""
    return math.tau * np.rint(angle / math.tau)


def wrap(angle: Any) -> Any:
    """The same direction in [-pi, pi]."""
    return angle - whole_turns(angle)
