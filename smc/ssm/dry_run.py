"""Tries a model on real arrays before a run: to learn its states' types, and to find early what the run would.

No result rests on a dry run having seen every branch, since `evaluate` checks each call of the run itself.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from smc.errors import InvalidValueError
from smc.ssm.integers import promotion_candidates
from smc.ssm.layout import Layout
from smc.ssm.outer_state import undoing_writes
from smc.ssm.parts import Operation, Part
from smc.ssm.schedule import Schedule
from smc.ssm.trial_steps import trial_steps
from smc.tracing.ufuncs import FLOAT

Arrays = dict[str, np.ndarray]
_PRIMES = (131, 137, 139, 149, 151, 157)


class DryRun(NamedTuple):
    """Plausible particles, each state's type, and two particle counts that are unlike any dimension of the model."""

    states: Arrays
    dtypes: dict[str, np.dtype]
    counts: tuple[int, int]

    def extended(self, layout: Layout) -> DryRun:
        """Return this dry run with zeros for the further columns of an extended layout."""
        zeros = {name: np.zeros((self.counts[0], *shape)) for name, shape in layout.shapes.items()}
        return DryRun(zeros | self.states, dict.fromkeys(zeros, FLOAT) | self.dtypes, self.counts)

    def call(self, part: Part, member: int, states: Arrays | None = None, seed: int = 0) -> Any:
        """Return the result of a copy of a part, called on the particles at one step.

        The result is None if a value is out of range, since these made-up particles may be the only cause.
        """
        with contextlib.suppress(InvalidValueError), undoing_writes(part.outer_states):
            given = cast(self.states, self.dtypes) if states is None else states
            return part.copy().run(member, given, np.random.default_rng(seed))
        return None

    def results(self, part: Part, operation: Operation | None = None, **options: Any) -> list[Any]:
        """Return what `call` gives at each of a part's trial steps, perhaps with another operation."""
        part = part if operation is None else replace(part, operation=operation)
        return [self.call(part, member, **options) for member in trial_steps(part)]


def dry_run(schedule: Schedule, known: Mapping[str, np.dtype] | None = None) -> DryRun:
    """Call a copy of each part, on a number of particles at which nothing broadcasts by luck.

    `known` holds the types that earlier rows have settled.
    """
    model = schedule.model
    sizes = {
        len(model.layout.labels),
        *map(len, model.layout.columns.values()),
        *(len(sensor.columns) for sensor in model.sensors),
    }
    n_particles, other_count = ([prime for prime in _PRIMES if prime not in sizes] + [1009, 1013])[:2]
    states = model.draw_initial(n_particles, np.random.default_rng(0))
    dtypes = {name: array.dtype for name, array in states.items()} | dict(known or {})
    trial = DryRun(states, dtypes, (n_particles, other_count))
    for seed, part in enumerate(schedule.parts, 1):
        if part.role != "reset" and any(dtype != FLOAT for dtype in dtypes.values()):
            for member in trial_steps(part):
                _settle_types(trial, part, member)
        result = trial.call(part, next(trial_steps(part)), seed=seed)
        if part.moves and result is not None:
            widen(dtypes, result)
            states.update(result)
    return trial._replace(states=cast(states, dtypes))


def cast(states: Arrays, dtypes: dict[str, np.dtype]) -> Arrays:
    return {name: array.astype(dtypes[name], copy=False) for name, array in states.items()}


def widen(dtypes: dict[str, np.dtype], states: Arrays) -> bool:
    """Promote each type, in place, to hold what a transition returned, and return whether any changed."""
    others = [name for name, dtype in dtypes.items() if name in states and states[name].dtype != dtype]
    wider = {name: np.promote_types(dtypes[name], states[name].dtype) for name in others}
    changed = bool(wider) and dtypes | wider != dtypes
    dtypes.update(wider)
    return changed


def _settle_types(trial: DryRun, part: Part, member: int) -> None:
    """Promote the states that a move makes floats at one step, or would if it were given them as floats.

    The second test finds a fraction that is lost in a copy which `integers` cannot watch, such as ``np.array(x.z)``.
    """
    dtypes = trial.dtypes
    while (plain := trial.call(part, member)) is not None and part.moves:
        if widen(dtypes, plain):
            continue
        integers = [name for name, dtype in dtypes.items() if dtype.kind == "i"]
        for names in promotion_candidates(integers):
            with contextlib.suppress(TypeError, IndexError):
                other = trial.call(part, member, cast(trial.states, dtypes | dict.fromkeys(names, FLOAT)))
                if other is not None and any(np.any(other[name] % 1 != 0) for name in names):
                    dtypes.update(dict.fromkeys(names, FLOAT))
                    break
        else:
            return
