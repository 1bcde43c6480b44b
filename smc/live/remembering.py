"""Lets a live filter go back to an earlier belief, though an untraced component keeps state in its attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from smc.errors import warn
from smc.ssm.bound import Component
from smc.ssm.contents import Contents, Generator, change, contents, without_identities
from smc.ssm.copying import private_copy
from smc.ssm.statefulness import resume_component

Memory = Mapping[tuple[int, str], Any]  # Each value is in a list, which is empty if the attribute is absent.
_NOT_STORED = "a checkpoint does not hold that state"


class ComponentStates:
    """Reads and sets the attributes that some components have been seen to change."""

    def __init__(self, components: list[Component]) -> None:
        self._components = components
        self._first: dict[tuple[int, str], Any] = {}  # each attribute as it was before any row had changed it
        self._first_contents = [_own_contents(component) for component in components]

    def memory(self) -> Memory:
        """Return the present attributes. They are not copied, since `recall` replaces them before the next call."""
        found = {}
        for place, component in enumerate(self._components):
            for name in component.behaviour.changing:
                own = vars(component.definition)
                found[place, name] = [own[name]] if name in own else []
        return found

    def recall(self, memory: Memory) -> None:
        """Give the components copies of the attributes that they once had."""
        for key, present in self.memory().items():
            place, name = key
            definition = self._components[place].definition
            held = memory.get(key, self._first.setdefault(key, present))
            vars(definition).pop(name, None)
            vars(definition).update((name, private_copy(value, {id(definition): definition})) for value in held)

    def warn_of_loss(self) -> None:
        """Warn of any state that a checkpoint will lack."""
        for component, first in zip(self._components, self._first_contents, strict=True):
            if (how := change(first, _own_contents(component))) is not None:
                warn(
                    f"{component.name} {how}, and {_NOT_STORED}. If later rows depend on it, the filter cannot be "
                    "resumed: keep it in a state of the model."
                )

    def resume(self, seed: list[int]) -> None:
        """Prepare the components to go on from a checkpoint."""
        for place, component in enumerate(self._components):
            resume_component(component, _NOT_STORED, [*seed, place])


def _own_contents(component: Component) -> Contents:
    """Return the contents that a resumed filter would lose. Generators are left out, as it seeds them anew."""
    found = without_identities(contents(component.definition))
    return {path: token for path, token in found.items() if type(token) is not Generator}
