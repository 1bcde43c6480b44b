"""Looks over the parts that run on the NumPy engine, for what a trace would have shown."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from smc.errors import InvalidValueError, warn
from smc.ssm import statefulness
from smc.ssm.dry_run import Arrays, DryRun, cast, dry_run, telling_steps
from smc.ssm.parts import Part
from smc.ssm.schedule import Schedule

_FEW_PARTICLES = 17


def review_untraced(parts: Sequence[Part], trial: DryRun) -> None:
    """Note the components that keep state. Warn of one that the seed does not fix, or that mixes the particles."""
    states, message = cast(trial.states, trial.dtypes), None
    for part in parts:
        for member in telling_steps(part.steps):
            with contextlib.suppress(InvalidValueError):
                problem = _review_repeats(part, member, states)
                message = message or problem or _review_mixing(part, member, states)
    if message is not None:
        warn(message)


def require_fresh_noise(schedule: Schedule) -> None:
    """Refuse a component that draws from its own generator, for a method that runs many copies of it."""
    parts = [part for part in schedule.parts if statefulness.own_generators(part.components)]
    states = dry_run(schedule).states if parts else {}
    for part in parts:
        for member in telling_steps(part.steps):
            with contextlib.suppress(InvalidValueError):
                _review_repeats(part, member, states)
        if part.component.findings.state == statefulness.OWN_GENERATOR:
            why = "each of this method's runs would repeat the same noise from a copy of it"
            raise statefulness.refusal(part.component, statefulness.OWN_GENERATOR, why)


def _review_repeats(part: Part, member: int, states: Arrays) -> str | None:
    def call(twin: Part) -> Any:
        before = [statefulness.contents(definition) for definition in twin.definitions]
        result = twin.run(member, states, np.random.default_rng(0))
        for component, earlier in zip(twin.components, before, strict=True):
            how = statefulness.change(earlier, statefulness.contents(component.definition))
            component.findings.state = component.findings.state or how
        return result

    twin = part.copy()
    first = call(twin)
    if _same(first, call(twin)):
        return None
    if all(component.findings.state is None for component in part.components):
        part.components[0].findings.is_unrepeatable = True
    if _same(first, call(part.copy())):
        return None
    return (
        f"{part.components[0].name} draws random numbers of its own, so the same seed will not repeat this run. "
        "Return a distribution, or define sample(x, step, rng) and draw from rng."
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
