"""The start as a move, for the algorithms that treat its draws as they treat any others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from smc.ssm.components import Diffuse, Transition
from smc.ssm.layout import names_in
from smc.ssm.views import States, Step


class Start(Transition):
    """A move that draws the states from `initial`, wherever they were. Diffuse states are left as they are."""

    def __init__(self, initial: Mapping[Any, Any]) -> None:
        self._initial = initial

    def distribution(self, x: States, step: Step) -> dict[Any, Any]:
        proper = {key: start for key, start in self._initial.items() if not isinstance(start, Diffuse)}
        return proper | {name: x[name] for key in self._initial if key not in proper for name in names_in(key)}
