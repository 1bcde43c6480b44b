"""Copies of a user's components, so that a run neither changes the originals nor sees later changes to them."""

from __future__ import annotations

import copy
import copyreg
import sys
from typing import Any, TypeVar

from smc.ssm.components import Observation, Proposal, Transition
from smc.ssm.generators import GLOBAL_GENERATOR

T = TypeVar("T")


def private_copy(value: T, memo: dict[int, Any] | None = None) -> T:
    """Return a deep copy, except of attributes that cannot be copied, such as a lock or an open file.

    NumPy's global generator, which a SciPy distribution holds, is shared too: each copy would repeat the same noise.
    `memo` maps the ids of objects to their replacements, as in `copy.deepcopy`.
    """
    _mend_copies_of_scipys_normal()
    try:
        return copy.deepcopy(value, {id(GLOBAL_GENERATOR): GLOBAL_GENERATOR} | (memo or {}))
    except TypeError:
        if isinstance(value, list | tuple):
            return type(value)(private_copy(item, memo) for item in value)
        if not isinstance(value, Transition | Observation | Proposal):
            return value
        copied = copy.copy(value)
        vars(copied).update({name: private_copy(item, memo) for name, item in vars(value).items()})
        return copied


def _mend_copies_of_scipys_normal() -> None:
    """SciPy makes a copy or a pickle of ``stats.Normal(mu=, sigma=)`` into a standard normal, without a word."""
    if (normal := getattr(sys.modules.get("scipy.stats"), "Normal", None)) is not None:
        copyreg.pickle(normal, lambda variable: (object.__new__, (normal,), vars(variable)))
