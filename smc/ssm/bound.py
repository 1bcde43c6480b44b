"""A user's transition, sensor or proposal, as the rest of the library holds it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from smc.ssm.components import Observation, Transition, defining_method
from smc.ssm.contents import Contents, change, changed_attributes
from smc.ssm.copying import private_copy
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout, Shapes
from smc.ssm.linear_gaussian import is_only_matrices
from smc.ssm.outer_state import OuterState

Kind = Literal["transition", "sensor", "proposal"]


@dataclass
class ObservedBehaviour:
    """What calls have shown about a component. All the copies of the component share one such record.

    Attributes
    ----------
    floats : set
        The integer states that it must be given as floats, since it writes fractions into copies of them.
    change, state : str or None
        A phrase for how it changes itself when called, if it does. `state` is set only if that affects its results.
    changing : set
        The attributes within which it has been seen to change.
    builds_up : bool
        Whether it changes further in each call, as a count does.
    pristine : object or None
        A copy of the user's object from before any change, once one has been needed.
    n_calls_unchanged : int
        How many watched calls have come since the last that changed it.
    is_unrepeatable : bool
        Whether it has given two answers to one question, as by drawing from a generator outside itself.
    cleared_draws : set
        The places in its code whose draws are not one for each particle, and yet are not shared by them.
    whole_row_motion : str or None
        The name of a motion within it that ignores the length of a move, while others there do not.
    outer_state : OuterState or None
        What its code keeps outside it, as that was before its first call.
    """

    floats: set[str] = field(default_factory=set)
    change: str | None = None
    state: str | None = None
    changing: set[Any] = field(default_factory=set)
    builds_up: bool = False
    pristine: Any = None
    n_calls_unchanged: int = 0
    is_unrepeatable: bool = False
    cleared_draws: set[Hashable] = field(default_factory=set)
    whole_row_motion: str | None = None
    outer_state: OuterState | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave the outer state out of a pickle, since another process has variables of its own."""
        return vars(self) | {"outer_state": None}

    def note_change(self, before: Contents, after: Contents) -> bool:
        """Record any change between the component's contents at two times, and return whether there is one."""
        if (how := change(before, after)) is None:
            return False
        self.change = self.change or how
        self.changing |= changed_attributes(before, after)
        self.n_calls_unchanged = 0
        return True

    def copy_of(self, definition: Any) -> Any:
        """Return a copy of the user's object that shares the data which it has not been seen to change."""
        own = vars(definition).items()
        data = (item for name, item in own if name not in self.changing and not callable(item))
        return private_copy(definition, {id(item): item for item in data})


@dataclass(eq=False)
class Component:
    """The declarations of a user's object. Only `evaluation` calls the object's methods.

    Attributes
    ----------
    definition
        The user's object, or a copy of it.
    method : str
        The name of the method that defines it.
    layout : Layout
        The model's states.
    columns : tuple
        The columns that a sensor observes, or that a proposal reads.
    shapes : mapping
        The shape of each state, or of each column, to which its method gives a distribution.
    resolve : function, optional
        For a model that is built from parameters. Given the inputs of a call, which hold those parameters, it returns
        the object to call.
    why_stateless : str, optional
        Why this run cannot follow a state that the component keeps between calls, if it cannot.
    is_reseeded : bool
        Whether its own generators have been seeded for this run, so that their past does not matter.
    """

    definition: Any
    kind: Kind
    method: str
    layout: Layout
    columns: tuple[Hashable, ...]
    shapes: Shapes
    is_grouped: bool
    behaviour: ObservedBehaviour = field(default_factory=ObservedBehaviour)
    resolve: Callable[[Inputs], Any] | None = None
    why_stateless: str | None = None
    is_reseeded: bool = False

    @classmethod
    def of(cls, definition: Any, layout: Layout, columns: Iterable[Hashable] = ()) -> Component:
        method = defining_method(definition)
        if isinstance(definition, Observation):
            columns = tuple(definition.columns)
            is_grouped = bool(getattr(definition, "grouped", False))
            return cls(definition, "sensor", method, layout, columns, dict.fromkeys(columns, ()), is_grouped)
        kind: Kind = "transition" if isinstance(definition, Transition) else "proposal"
        return cls(definition, kind, method, layout, tuple(columns), layout.shapes, False)

    @property
    def name(self) -> str:
        return type(self.definition).__name__

    @property
    def has_distribution(self) -> bool:
        return self.method == "distribution"

    @property
    def outer_state(self) -> OuterState:
        """What the component keeps outside itself, as that was when this was first asked for."""
        if self.behaviour.outer_state is None:
            self.behaviour.outer_state = OuterState.of(self.definition)
        return self.behaviour.outer_state

    def copy(self) -> Component:
        """Return a copy whose calls cannot change this component's `definition`."""
        cannot_change = is_only_matrices(self.definition)
        return replace(self, definition=self.definition if cannot_change else private_copy(self.definition))

    def for_extra_call(self) -> Component:
        """Return a component for an extra call: a copy if calls change its state, and otherwise itself."""
        return self if self.behaviour.change is None else self.copy()
