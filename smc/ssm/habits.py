"""What a model's parts read. On several clocks, that decides when it moves and when its accumulators are zeroed."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from smc.data.timeline import COVARIATE, DT, Key
from smc.ssm import laws
from smc.ssm.specification import Specification, private_copy
from smc.ssm.views import States, Step


class Habits(NamedTuple):
    """Whether a move may be cut in two, the columns that it reads, and the sensors that read each accumulator."""

    divisible: bool
    covariates: list[Hashable]
    readers: dict[str, list[Any]]


class _Watched(States):
    __slots__ = ("names",)
    names: set[str]

    def __getitem__(self, name: str) -> Any:
        self.names.add(name)
        return super().__getitem__(name)


def find_habits(model: Specification, example: Callable[[Hashable], Any]) -> Habits:
    """Call each part once, with an `example` of each covariate. A part that fails is left for the run to report."""
    rng = np.random.default_rng(0)
    states = model.draw_initial(131, rng)

    def watch(law: Any, component: Any) -> tuple[list[Key], set[str], bool]:
        read: list[Key] = []
        x = _Watched(states, 131)
        x.names = set()

        def value(key: Key) -> Any:
            read.append(key)
            return example(key[1]) if key[0] == COVARIATE else np.float64(1.0)

        try:
            with np.errstate(all="ignore"):
                law(model.layout, private_copy(component), x, Step(value), rng)
        except Exception:
            return read, x.names, False
        return read, x.names, True

    read, _, finished = watch(laws.move, model.transition)
    divisible = getattr(model.transition, "divisible", DT in read or model.max_dt is not None or not finished)
    readers: dict[str, list[Any]] = {name: [] for name in model.accumulators}
    for sensor in model.sensors if readers else ():
        _, names, _ = watch(laws.weigher(sensor, n_returns=1), sensor)
        for name in names.intersection(readers):
            readers[name] += [sensor] if _matters(model, sensor, states, name, example) else []
    return Habits(bool(divisible), list(dict.fromkeys(key[1] for key in read if key[0] == COVARIATE)), readers)


def _matters(model: Specification, sensor: Any, states: dict[str, Any], name: str, example: Any) -> bool:
    """Whether a sensor that fetches a state also depends on it. A matrix with a column of zeros does not."""
    step = Step(lambda key: example(key[1]) if key[0] == COVARIATE else np.float64(1.0))
    law = laws.weigher(sensor, n_returns=1)
    try:
        with np.errstate(all="ignore"):
            first, second = (
                law(model.layout, private_copy(sensor), States(states | {name: states[name] + more}, 131), step, None)
                for more in (2, 5)
            )
    except Exception:
        return True
    density = first[laws.DENSITY]
    return not (np.isfinite(density).all() and np.array_equal(density, second[laws.DENSITY]))
