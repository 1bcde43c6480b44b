"""Notices a component that keeps state between calls. Only a method that calls it once a step, in order, may run it.

A component may change its attributes harmlessly, as for scratch work or to remember its last matrices. So a change is
state only if it changes what a call returns, or if it is that of a generator.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from smc.errors import ModelError
from smc.ssm.bound import Component
from smc.ssm.contents import (
    OWN_GENERATOR,
    SHARED_GENERATOR,
    Generator,
    change,
    contents,
    generators_in,
    is_shared,
    without_identities,
)
from smc.ssm.copying import private_copy
from smc.ssm.generators import reseed
from smc.ssm.outer_state import undoing_writes

Outcome = Callable[[Component], list[Any]]  # makes the present call again, and returns arrays that stand for its result
_REPEATED = "this method calls it several times for a row, or out of order"


class StatefulError(ModelError):
    """An algorithm cannot follow the state that a component keeps between calls."""


def why_stateless(component: Component, is_repeated: bool) -> str | None:
    """Return why a component may keep no state in this call, or None if it may. Raise if it is known to keep some."""
    why = _REPEATED if is_repeated else component.why_stateless
    state = component.behaviour.state
    harmless = [] if is_repeated else [SHARED_GENERATOR]
    if not is_repeated and component.is_reseeded:
        harmless.append(OWN_GENERATOR)
    if why is not None and state is not None and state not in harmless:
        raise refusal(component, state, why)
    if is_repeated and component.behaviour.is_unrepeatable:
        raise refusal(component, "gives two answers to the same call, as by drawing from another generator", _REPEATED)
    return why


def require_stateless(components: Iterable[Component]) -> None:
    """Refuse at once, for a method that repeats its calls, what earlier calls have shown to keep state."""
    for component in components:
        why_stateless(component, is_repeated=True)


def refusal(component: Component, how: str, why: str | None) -> StatefulError:
    """Return the error that says how a component keeps state, and why it may not."""
    return StatefulError(
        f"{component.name} keeps state between calls: it {how}, and {why}. Take the time from step.t, keep any memory "
        "in a state, and draw only from the rng that sample is given. One bootstrap filter can run it as it is."
    )


def resume_component(component: Component, why: str, seed: list[int]) -> None:
    """Prepare a component to go on from where another copy of it stopped, whose state is lost for some reason.

    Its own generators are seeded anew, so that they do not repeat that copy's noise.
    """
    _reseed(component.definition, seed)
    component.why_stateless = why
    component.is_reseeded = True


def keep_pristine(component: Component) -> None:
    """Keep a copy of a component as it first is, unless it is built anew for each call."""
    if component.behaviour.pristine is None and component.resolve is None:
        component.behaviour.pristine = private_copy(component.definition)


@contextlib.contextmanager
def forbidding_state(component: Component, why: str, is_repeated: bool, outcome: Outcome) -> Iterator[None]:
    """Raise if the call within this context, or an earlier one, leaves a change that affects what calls return.

    A test of that costs three more calls. So it is made ever more seldom after a change, to spare a filled cache.
    """
    behaviour = component.behaviour
    keep_pristine(component)
    n_calls = behaviour.n_calls_unchanged
    behaviour.n_calls_unchanged += 1
    if behaviour.change is not None and n_calls.bit_count() <= 1:
        _require_no_effect(component, why, is_repeated, outcome)
    before = contents(component.definition)
    outer_state = component.outer_state
    yield
    if is_repeated and (names := outer_state.changed_names() or outer_state.grown_names()):
        _require_no_outer_effect(component, names[0], outcome)
    is_first_change = behaviour.change is None
    if behaviour.note_change(before, contents(component.definition)) and is_first_change:
        _require_no_effect(component, why, is_repeated, outcome)


def _require_no_outer_effect(component: Component, variable: str, outcome: Outcome) -> None:
    """Make a call with the outer variables as they are, and as they first were. The two must agree."""
    with undoing_writes([component.outer_state]):
        later = outcome(component.for_extra_call())
        component.outer_state.restore()
        earlier = outcome(component.for_extra_call())
    if not all(map(np.array_equal, earlier, later)):
        component.behaviour.state = f"changes the variable {variable!r}"
        raise refusal(component, component.behaviour.state, _REPEATED)


def _require_no_effect(component: Component, why: str, is_repeated: bool, outcome: Outcome) -> None:
    """Make a call twice, and once more on the component as it first was. All three must agree."""
    behaviour = component.behaviour
    results = []
    seen = []
    may_draw = component.is_reseeded and not is_repeated and bool(generators_in(component.definition))
    used = component.copy() if may_draw else component
    fresh = [] if component.resolve else [replace(component, definition=behaviour.copy_of(behaviour.pristine))]
    with undoing_writes([component.outer_state]):
        for callee in (used, used, *fresh):
            if may_draw:
                _reseed(callee.definition, [0])
            results.append(outcome(callee))
            seen.append(without_identities(contents(callee.definition)) if callee is used else {})
    how = change(seen[0], seen[1])
    if how == SHARED_GENERATOR and not is_repeated:  # it goes on as it would have, and no two calls can be compared
        return
    behaviour.builds_up |= how is not None
    # A count in a component that is built anew for each call would never reach the point where it affects a result.
    is_state = how in (OWN_GENERATOR, SHARED_GENERATOR) or (how is not None and component.resolve is not None)
    if is_state or not all(all(map(np.array_equal, results[0], other)) for other in results[1:]):
        behaviour.state = how or behaviour.change or "changes"
        raise refusal(component, behaviour.state, why)


def own_generators(components: Iterable[Component], shared: bool = False) -> list[Generator]:
    """Return the states of the generators that some components hold; and, if asked, of those that copies share."""
    held = contents([component.definition for component in components])
    return [token for path, token in held.items() if isinstance(token, Generator) and (shared or not is_shared(path))]


def _reseed(definition: Any, seed: list[int]) -> None:
    for place, generator in enumerate(generators_in(definition)):
        reseed(generator, [*seed, place])
