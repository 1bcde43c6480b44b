"""Tries a model on real arrays before a run, to check its names and shapes and to learn its states' types."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from smc.errors import InvalidValueError
from smc.ssm.covariates import excuse_unneeded_covariates
from smc.ssm.layout import Layout
from smc.ssm.randomness import check_draws_are_per_particle
from smc.ssm.schedule import Part, Schedule
from smc.ssm.specification import private_copy
from smc.tracing.ufuncs import FLOAT

Arrays = dict[str, np.ndarray]
_PRIMES = (131, 137, 139, 149, 151, 157)


class Rehearsal(NamedTuple):
    """Plausible particles, each state's type, and a second particle count for tracing."""

    states: Arrays
    dtypes: dict[str, np.dtype]
    counts: tuple[int, int]

    def extended(self, layout: Layout) -> Rehearsal:
        """With zeros for the further columns of a layout."""
        zeros = {name: np.zeros((self.counts[0], *shape)) for name, shape in layout.shapes.items()}
        return Rehearsal(zeros | self.states, dict.fromkeys(zeros, FLOAT) | self.dtypes, self.counts)


def rehearse(schedule: Schedule, known: Mapping[str, np.dtype] | None = None) -> Rehearsal:
    """Call each part once, on a copy, at a particle count unlike any dimension, so that nothing broadcasts by luck.

    A value out of range is left for the run to report: it may come only from these made-up particles. `known`
    holds the types that earlier rows have settled.
    """
    model = schedule.model
    sizes = {
        len(model.layout.labels),
        *map(len, model.layout.columns.values()),
        *(len(s.columns) for s in model.sensors),
    }
    n, other = ([prime for prime in _PRIMES if prime not in sizes] + [1009, 1013])[:2]
    rng = np.random.default_rng(0)
    states = model.draw_initial(n, rng)
    parts = [dataclasses.replace(part, component=private_copy(part.component)) for part in schedule.parts]
    dtypes = {name: array.dtype for name, array in states.items()} | dict(known or {})
    for part in parts:
        with contextlib.suppress(InvalidValueError):
            if part.moves:
                _promote(part, states, dtypes)
                check_draws_are_per_particle(part, cast(states, dtypes))
                states = part.run(0, cast(states, dtypes), rng)
                widen(dtypes, states)
            else:
                excuse_unneeded_covariates(part, cast(states, dtypes))
                part.run(0, cast(states, dtypes), rng)
    return Rehearsal(cast(states, dtypes), dtypes, (n, other))


def cast(states: Arrays, dtypes: dict[str, np.dtype]) -> Arrays:
    return {name: array.astype(dtypes[name], copy=False) for name, array in states.items()}


def widen(dtypes: dict[str, np.dtype], states: Arrays) -> bool:
    """Promote each type to hold what a transition returned. Returns whether any changed."""
    others = [name for name, dtype in dtypes.items() if name in states and states[name].dtype != dtype]
    wider = {name: np.promote_types(dtypes[name], states[name].dtype) for name in others}
    changed = bool(wider) and dtypes | wider != dtypes
    dtypes.update(wider)
    return changed


class _Watched(np.ndarray):
    """An array that, like its copies, refuses floats where NumPy would truncate them."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.dtype.kind == "i" and np.asarray(value).dtype.kind == "f":
            raise TypeError("floats were written into an array of integers")
        super().__setitem__(key, value)


def _promote(part: Part, states: Arrays, dtypes: dict[str, np.dtype]) -> None:
    """Settle which states are floats.

    A start such as ``[0, 0]`` may be meant as floats, and then ``out = x.z.copy(); out[:, 0] = ...`` would
    truncate in silence. So a state is also promoted if the transition fails, or answers otherwise, on integers.
    """

    def trial(**changes: np.dtype) -> Arrays | None:
        try:
            watched: Arrays = {name: array.view(_Watched) for name, array in cast(states, dtypes | changes).items()}
            return part.run(0, watched, np.random.default_rng(0))
        except (TypeError, IndexError, InvalidValueError):
            return None

    while whole := [name for name, dtype in dtypes.items() if dtype.kind == "i"]:
        plain = trial()
        if plain is not None and widen(dtypes, plain):
            continue
        for names in [[name] for name in whole] + [whole]:
            other = trial(**dict.fromkeys(names, FLOAT))
            if other is not None and (plain is None or _truncated(plain, other, names)):
                dtypes.update(dict.fromkeys(names, FLOAT))
                break
        else:
            break
    while any(dtype.kind == "b" for dtype in dtypes.values()) and (plain := trial()) and widen(dtypes, plain):
        pass


def _truncated(plain: Arrays, other: Arrays, names: list[str]) -> bool:
    return any(np.any(other[name] % 1 != 0) and np.all(plain[name] % 1 == 0) for name in names)
