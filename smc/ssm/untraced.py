"""Checks the parts that run on the NumPy engine, for the faults that a trace would have shown."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from smc.errors import InvalidValueError, warn
from smc.schedule.steps import DT
from smc.ssm import statefulness
from smc.ssm.contents import OWN_GENERATOR, SHARED_GENERATOR, contents, without_identities
from smc.ssm.dry_run import Arrays, DryRun, cast, dry_run
from smc.ssm.outer_state import undoing_writes
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule
from smc.ssm.trial_steps import trial_steps
from smc.ssm.variables import maker_of_unseeded_generator

_FEW_PARTICLES = 17


def review_untraced(parts: Sequence[Part], trial: DryRun) -> None:
    """Note the components that keep state. Warn of one that the seed does not fix, or that mixes the particles."""
    states = cast(trial.states, trial.dtypes)
    message = None
    for part in parts:
        for component in part.components:
            statefulness.keep_pristine(component)
        for member in trial_steps(part):
            with contextlib.suppress(InvalidValueError):
                problem = _review_repeats(part, member, states)
                message = message or problem or _review_mixing(part, member, states)
        _review_state(part, states)
    if message is not None:
        warn(message)


def review_after_run(parts: Sequence[Part], states: Arrays) -> None:
    """Note any state that the components have gained in a run, for a smoother or a forecast that follows it."""
    for part in parts:
        behaviour = part.component.behaviour
        if not part.derived and behaviour.pristine is not None and behaviour.state is None:
            first, last = (without_identities(contents(one)) for one in (behaviour.pristine, part.component.definition))
            if behaviour.note_change(first, last):
                _review_state(part, {name: array[:_FEW_PARTICLES] for name, array in states.items()})


def require_fresh_noise(schedule: Schedule, shared: bool = False) -> None:
    """Refuse a component that draws from its own generator, for a method that runs many copies of it."""
    parts = [part for part in schedule.parts if statefulness.own_generators(part.components, shared)]
    states = dry_run(schedule).states if parts else {}
    for part in parts:
        _review_state(part, states, is_suspect=True)
        if (how := part.component.behaviour.state) == OWN_GENERATOR or (shared and how == SHARED_GENERATOR):
            why = "each of this method's runs would repeat the same noise from a copy of it"
            raise statefulness.refusal(part.component, how, why)


def _review_state(part: Part, states: Arrays, is_suspect: bool = False) -> None:
    """Let `evaluate` find out whether a part's changes to itself matter, by calling a copy out of order."""
    if is_suspect or any(component.behaviour.change is not None for component in part.components):
        copied = dataclasses.replace(part.copy(), derived=True)
        members = list(trial_steps(part))
        for member in members * 2:
            with contextlib.suppress(InvalidValueError, statefulness.StatefulError), undoing_writes(part.outer_states):
                for component in copied.components:
                    component.behaviour.n_calls_unchanged = 0
                copied.run(member, states, np.random.default_rng(0))


def _review_repeats(part: Part, member: int, states: Arrays) -> str | None:
    """Return a warning if two calls with the same seed differ, and a fresh copy of the part would not mend that."""

    def call(copied: Part) -> Any:
        before = [contents(definition) for definition in copied.definitions]
        with undoing_writes(part.outer_states):
            result = copied.run(member, states, np.random.default_rng(0))
        for component, earlier in zip(copied.components, before, strict=True):
            component.behaviour.note_change(earlier, contents(component.definition))
        return result

    copied = part.copy()
    behaviour = part.components[0].behaviour
    first, second = call(copied), call(copied)
    if not _same(first, second) and all(component.behaviour.change is None for component in part.components):
        behaviour.is_unrepeatable = True
    if not behaviour.is_unrepeatable and (_same(first, second) or _same(first, call(part.copy()))):
        return None
    return (
        f"{part.components[0].name} draws random numbers of its own, or remembers earlier calls somewhere outside "
        "itself, so the same seed will not repeat this run. Keep any memory in a state. For noise, return a "
        "distribution, or define sample(x, step, rng) and draw from rng."
    )


def _same(first: Arrays, second: Arrays) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in first)


class _Restarting(np.random.Generator):
    """A generator with a new stream for each draw, so the first particle's values do not depend on the others."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))
        self.lengths: list[tuple[int, ...]] = []

    def __getattribute__(self, name: str) -> Any:
        member = super().__getattribute__(name)
        if name.startswith("_") or not callable(member):
            return member

        def draw(*args: Any, **options: Any) -> Any:
            result = getattr(np.random.default_rng(len(self.lengths)), name)(*args, **options)
            self.lengths.append(np.shape(result)[:1])
            return result

        return draw


@np.errstate(all="ignore")
def _review_mixing(part: Part, member: int, states: Arrays) -> str | None:
    """Look for an output that changes for the first particle when the others become copies of it, or are gone."""
    if maker_of_unseeded_generator(part.definitions):
        return None  # Its results may differ by chance, which would be taken for mixing.
    name = part.components[0].name
    among, n_draws = _first_draws_fixed(part, member, states)
    if n_draws is None:
        return None
    for n_copies in (_FEW_PARTICLES, 1):
        copies = {state: array[[0] * n_copies] for state, array in states.items()}
        try:
            alone, n_own_draws = _first_draws_fixed(part, member, copies)
        except Exception:  # Code may lose the axis of a single particle, as by `squeeze`, and that shows nothing.
            if n_copies > 1:
                raise
            return None
        if n_own_draws != n_draws:
            return None
        for output, values in among.items():
            finite = values[np.isfinite(values)].astype(float)
            # A solver that picks its steps for all the particles at once mixes them too, but only within its tolerance.
            if len(finite) and not np.allclose(values[0], alone[output][0], rtol=1e-6, atol=0.05 * finite.std()):
                return (
                    f"{name} mixes the particles: one particle's {output!r} changes with the others. "
                    "Look for a sum, mean, norm or max that lacks its axis, or np.max in place of np.maximum."
                )
        if not n_draws and _repeats_its_noise(part, alone):
            return (
                f"{name} gives equal particles different results without drawing from rng, and the same ones in every "
                "call. So each step repeats the same noise. Do not seed a generator in it: draw from rng."
            )
    return None


def _first_draws_fixed(part: Part, member: int, states: Arrays) -> tuple[Arrays, int | None]:
    """Return a call's result, and its number of draws; or None for that, if some draw is not per-particle."""
    rng = _Restarting()
    with undoing_writes(part.outer_states):
        result = part.copy().run(member, states, rng)
    is_regular = set(rng.lengths) <= {(len(next(iter(states.values()))),)}
    return result, len(rng.lengths) if is_regular else None


def _repeats_its_noise(part: Part, result: Arrays) -> bool:
    """Return whether copies of one particle came apart, by noise that nothing could vary from one step to the next."""
    behaviour = part.component.behaviour
    may_vary = part.steps.read - {DT} or behaviour.change is not None or behaviour.is_unrepeatable
    return part.moves and not may_vary and not all(np.allclose(values, values[:1]) for values in result.values())
