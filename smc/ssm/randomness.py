"""Catches misuses of random numbers, and of the particle axis, that would otherwise pass in silence."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from smc.errors import InvalidValueError, ModelError, warn
from smc.ssm.blame import describe
from smc.ssm.components import defines
from smc.ssm.schedule import Part, Schedule
from smc.ssm.specification import private_copy


class _Recorder(np.random.Generator):
    """A generator that counts its draws by method and shape."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))
        self.draws: Counter[tuple[str, tuple[int, ...]]] = Counter()

    def __getattribute__(self, name: str) -> Any:
        member = super().__getattribute__(name)
        if name.startswith("_") or not callable(member):
            return member

        def record(*args: Any, **options: Any) -> Any:
            result = member(*args, **options)
            if isinstance(result, np.ndarray | np.generic | int | float) and np.size(result):
                self.draws[name, np.shape(result)] += 1
            return result

        return record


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


def check_draws_are_per_particle(part: Part, states: dict[str, np.ndarray]) -> None:
    """Refuse a draw that stays the same size however many particles there are: they would all share its noise."""
    if defines(part.component, "distribution"):
        return
    n, shared = len(next(iter(states.values()))), None
    for copies in (1, 3, 7):
        rng = _Recorder()
        part.run(0, {name: np.repeat(array, copies, axis=0) for name, array in states.items()}, rng)
        draws = {(draw, count) for draw, count in rng.draws.items() if n * copies not in draw[1]}
        shared = draws if shared is None else shared & draws
        if not shared:
            return
    (method, shape), _ = min(shared or ())
    raise ModelError(
        f"{describe(part.component)} calls rng.{method} for a draw of shape {shape}, so all particles would get the "
        "same noise. Draw one for each: pass size=len(x), or (len(x), k) for k values each."
    )


def warn_if_unrepeatable(schedule: Schedule, states: dict[str, np.ndarray]) -> None:
    """Warn of a part that gives two answers for one seed, or one for a particle that hangs on the others."""
    for part in schedule.parts:
        with contextlib.suppress(InvalidValueError):
            twins = (dataclasses.replace(part, component=private_copy(part.component)) for _ in range(2))
            first, second = (twin.run(0, states, np.random.default_rng(0)) for twin in twins)
            if not all(np.array_equal(first[name], second[name]) for name in first):
                warn(
                    f"{type(part.component).__name__} draws random numbers of its own, so the same seed will not "
                    "repeat this run. Return a distribution, or define sample(x, step, rng) and draw from rng."
                )
                return
            if (name := _mixed(part, states)) is not None:
                warn(
                    f"{type(part.component).__name__} mixes the particles: one particle's {name!r} changes with the "
                    "others. Look for a sum, mean, norm or max that lacks its axis, or np.max in place of np.maximum."
                )
                return


@np.errstate(all="ignore")
def _mixed(part: Part, states: dict[str, np.ndarray]) -> str | None:
    """An output that changes for the first particle when the others are replaced by copies of it, fewer in number."""
    results, counts = [], set()
    for given in (states, {name: array[[0] * 17] for name, array in states.items()}):
        twin, rng = dataclasses.replace(part, component=private_copy(part.component)), _Restarting()
        results.append(twin.run(0, given, rng))
        counts.add(len(rng.lengths))
        if len(counts) > 1 or set(rng.lengths) - {(len(next(iter(given.values()))),)}:
            return None  # the first particle's draws are not the same in both calls
    among, alone = results
    for name in among:
        values = among[name].astype(float)
        finite = values[np.isfinite(values)]
        # A solver that picks its steps for all the particles at once mixes them too, but only within its tolerance.
        if len(finite) and not np.allclose(values[0], alone[name][0], rtol=1e-6, atol=0.05 * finite.std()):
            return str(name)
    return None
