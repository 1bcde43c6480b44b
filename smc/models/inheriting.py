"""Declarations that a ready-made component takes from the components inside it."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

_RECORD = "__inherited__"  # a fingerprint leaves out such a name, even in a user's subclass


def inherit(component: Any, **declarations: Any) -> None:
    """Set some attributes, except those that the user has set since they were last inherited."""
    own = vars(component)
    earlier = own.get(_RECORD, {})
    for name, value in declarations.items():
        if name not in earlier or np.array_equal(own.get(name), earlier[name]):
            own[name] = copy.copy(value)
            if value is None and name == "divisible":  # which counts as undeclared only if it is absent
                del own[name]
    own[_RECORD] = copy.deepcopy(declarations)


def inherits(component: Any) -> bool:
    """Return whether a component has inherited before. A subclass that makes its own declarations has not."""
    return _RECORD in vars(component)
