"""Looks over the parts that run on the NumPy engine, for what a trace would have shown."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from smc.errors import InvalidValueError, warn
from smc.ssm import statefulness
from smc.ssm.contents import OWN_GENERATOR, SHARED_GENERATOR, contents, without_identities
from smc.ssm.dry_run import Arrays, DryRun, cast, dry_run
from smc.ssm.outer_state import undoing_writes
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule
from smc.ssm.trial_steps import trial_steps

_FEW_PARTICLES = 17


def review_untraced(parts: Sequence[Part], trial: DryRun) -> None:
    """Note the components that keep state. Warn of one that the seed does not fix, or that mixes the particles."""
    states, message = cast(trial.states, trial.dtypes), None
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
        findings = part.component.findings
        if not part.derived and findings.pristine is not None and findings.state is None:
            first, last = (without_identities(contents(one)) for one in (findings.pristine, part.component.definition))
            if findings.note_change(first, last):
                _review_state(part, {name: array[:_FEW_PARTICLES] for name, array in states.items()})


def require_fresh_noise(schedule: Schedule, shared: bool = False) -> None:
    """Refuse a component that draws from its own generator, for a method that runs many copies of it."""
    parts = [part for part in schedule.parts if statefulness.own_generators(part.components, shared)]
    states = dry_run(schedule).states if parts else {}
    for part in parts:
        _review_state(part, states, is_suspect=True)
        if (how := part.component.findings.state) == OWN_GENERATOR or (shared and how == SHARED_GENERATOR):
            why = "each of this method's runs would repeat the same noise from a copy of it"
            raise statefulness.refusal(part.component, how, why)


def _review_state(part: Part, states: Arrays, is_suspect: bool = False) -> None:
    """Let `evaluate` find out whether a part's changes to itself matter, by calling a copy out of order."""
    if is_suspect or any(component.findings.change is not None for component in part.components):
        twin, members = dataclasses.replace(part.copy(), derived=True), list(trial_steps(part))
        for member in members * 2:
            with contextlib.suppress(InvalidValueError, statefulness.StatefulError), undoing_writes(part.outer_states):
                for component in twin.components:
                    component.findings.n_calls_unchanged = 0
                twin.run(member, states, np.random.default_rng(0))


def _review_repeats(part: Part, member: int, states: Arrays) -> str | None:
    def call(copied: Part) -> Any:
        before = [contents(definition) for definition in copied.definitions]
        with undoing_writes(part.outer_states):
            result = copied.run(member, states, np.random.default_rng(0))
        for component, earlier in zip(copied.components, before, strict=True):
            component.findings.note_change(earlier, contents(component.definition))
        return result

    copied, findings = part.copy(), part.components[0].findings
    first, second = call(copied), call(copied)
    if not _same(first, second) and all(component.findings.change is None for component in part.components):
        findings.is_unrepeatable = True
    if not findings.is_unrepeatable and (_same(first, second) or _same(first, call(part.copy()))):
        return None
    return (
        f"{part.components[0].name} draws random numbers of its own, or remembers earlier calls somewhere outside "
        "itself, so the same seed will not repeat this run. Keep any memory in a state. For noise, return a "
        "distribution, or define sample(x, step, rng) and draw from rng."
    )


def _same(first: Arrays, second: Arrays) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in first)


class _Restarting(np.random.Generator):
    """Each call has a stream of its own, so the first particle's draws do not depend on how many follow it."""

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
    """Look for an output that changes for the first particle when the others are replaced by a few copies of it."""
    results, counts = [], set()
    for given in (states, {name: array[[0] * _FEW_PARTICLES] for name, array in states.items()}):
        rng = _Restarting()
        with undoing_writes(part.outer_states):
            results.append(part.copy().run(member, given, rng))
        counts.add(len(rng.lengths))
        if len(counts) > 1 or set(rng.lengths) - {(len(next(iter(given.values()))),)}:
            return None  # the first particle's draws are not the same in both calls
    among, alone = results
    for name in among:
        values = among[name].astype(float)
        finite = values[np.isfinite(values)]
        # A solver that picks its steps for all the particles at once mixes them too, but only within its tolerance.
        if len(finite) and not np.allclose(values[0], alone[name][0], rtol=1e-6, atol=0.05 * finite.std()):
            return (
                f"{part.components[0].name} mixes the particles: one particle's {name!r} changes with the others. "
                "Look for a sum, mean, norm or max that lacks its axis, or np.max in place of np.maximum."
            )
    return None
