"""A part is a component, what an algorithm does with it, and the steps at which that is done."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from smc.schedule.steps import Steps
from smc.ssm.bound import Component
from smc.ssm.error_context import ErrorContext
from smc.ssm.generators import Rng
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.outer_state import OuterState
from smc.ssm.views import States
from smc.typing import Array

Operation = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Part:
    """One kind of call in a schedule.

    Attributes
    ----------
    operation : function
        A function of the component, the states, the inputs and a generator, as in `operations`. What it returns
        replaces the first columns, in order, except for a `DENSITY`, which is added to the log-weight.
    layout : Layout
        The columns that the operation is given.
    derived : bool
        Whether the operation calls components again that other parts call, as to take their Jacobians. They may then
        keep no state. Those other parts have been compared with real arrays, so its own trace is not.
    early : bool
        In a schedule of two stages, whether it belongs to the first.
    proposal : Component, optional
        A further component, which is passed to the operation ahead of `component`.
    keeps_matrices : bool
        Whether its trace may hold products with whole matrices. Then it cannot be put on a tape.
    """

    component: Component
    operation: Operation
    steps: Steps
    layout: Layout
    role: Literal["start", "reset", "move", "sensor"]
    derived: bool = False
    early: bool = False
    proposal: Component | None = None
    keeps_matrices: bool = False

    @property
    def moves(self) -> bool:
        return self.role != "sensor"

    @property
    def components(self) -> tuple[Component, ...]:
        return (self.component,) if self.proposal is None else (self.proposal, self.component)

    @property
    def definitions(self) -> tuple[Any, ...]:
        """The user's objects, by which a message names the part."""
        own = self.component.definition
        return (own,) if self.proposal is None else (self.proposal.definition, own)

    @property
    def outer_states(self) -> list[OuterState]:
        return [component.outer_state for component in self.components]

    def copy(self) -> Part:
        """Return a copy whose calls cannot change this part's components."""
        return replace(self, component=self.component.copy(), proposal=self.proposal and self.proposal.copy())

    def call(self, states: dict[str, Array], inputs: Inputs, rng: Rng) -> Any:
        """Apply the operation to some states, real or symbolic."""
        x = States({name: states[name] for name in self.layout.shapes}, len(next(iter(states.values()))))
        return self.operation(*self.components, x, inputs, rng)

    def run(self, member: int, states: dict[str, np.ndarray], rng: Rng) -> Any:
        """Take one step, on real arrays."""
        with ErrorContext(self.definitions, lambda: self.steps.label(member)):
            return self.call(states, Inputs.at(self.steps, member, self.derived), rng)
