"""What a model's parts read. On several clocks, that decides when it moves and when its accumulators are zeroed.

A trial call cannot see behind a branch. Whatever it missed, and would have changed that decision, is refused later.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from smc.data.clock import ROW
from smc.data.timeline import COVARIATE, DT, Key
from smc.errors import ModelError
from smc.ssm import laws
from smc.ssm.components import Observation
from smc.ssm.layout import Layout
from smc.ssm.linear_gaussian import LinearGaussianObservation
from smc.ssm.specification import Specification, private_copy
from smc.ssm.views import States, Step

Example = Callable[[Hashable], Any]  # gives a value of a covariate
_N = 131


class Habits(NamedTuple):
    """Sensors are given by their places in the model.

    Attributes
    ----------
    divisible, covariates
        Whether a move may be cut in two, and the columns that it reads.
    readers : dict
        For each accumulator, the sensors that read it.
    bystanders : dict
        For each accumulator, the matrices that take it in only to multiply it by zero.
    joint : list of lists
        The columns that have one law between them, and must be weighed together.
    """

    divisible: bool
    covariates: list[Hashable]
    readers: dict[str, list[int]]
    bystanders: dict[str, list[int]]
    joint: list[list[Hashable]]


class _Watched(States):
    __slots__ = ("_notify",)

    def __init__(self, arrays: dict[str, Any], n: int, notify: Callable[[str], None]) -> None:
        super().__init__(arrays, n)
        self._notify = notify

    def __getitem__(self, name: str) -> Any:
        self._notify(name)
        return super().__getitem__(name)


class _Trial(NamedTuple):
    """`result` is None if the call failed, which is left for the run to report."""

    read: list[Key]
    fetched: list[str]
    result: Any


def find_habits(model: Specification, example: Example) -> Habits:
    """Call each part once."""
    rng = np.random.default_rng(0)
    start = model.draw_initial(_N, rng)

    def attempt(law: Any, component: Any, **changes: Any) -> _Trial:
        trial = _Trial([], [], None)

        def value(key: Key) -> Any:
            trial.read.append(key)
            return example(key[1]) if key[0] == COVARIATE else np.float64(1.0)

        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            x = _Watched(start | changes, _N, trial.fetched.append)
            return trial._replace(result=law(model.layout, private_copy(component), x, Step(value), rng))
        return trial

    def ignores(sensor: Observation, name: str) -> bool:
        """Only a constant matrix can be asked. Code may depend on a state at some steps or values alone."""
        if type(sensor) is not LinearGaussianObservation or callable(sensor.H):
            return False
        near, far = (attempt(_entries, sensor, **{name: start[name] + more}).result for more in (0.0, 1e150))
        return bool(near and far and np.array_equal(near[0].law.mean, far[0].law.mean))

    read, _, moved = attempt(laws.move, model.transition)
    divisible = getattr(model.transition, "divisible", DT in read or model.max_dt is not None or moved is None)
    covariates = list(dict.fromkeys(key[1] for key in read if key[0] == COVARIATE))
    habits = Habits(bool(divisible) and model.time_unit != ROW, covariates, {}, {}, [])
    fetched = [
        attempt(laws.weigher(sensor, n_returns=1), sensor).fetched for sensor in model.sensors if model.accumulators
    ]
    for name in model.accumulators:
        fetchers = [k for k, names in enumerate(fetched) if name in names]
        habits.readers[name] = [k for k in fetchers if not ignores(model.sensors[k], name)]
        habits.bystanders[name] = [k for k in fetchers if k not in habits.readers[name]]
    for sensor in (sensor for sensor in model.sensors if len(list(sensor.columns)) > 1):
        keys = attempt(_joint_keys, sensor).result
        habits.joint.extend([list(sensor.columns)] if keys is None else keys)
    return habits


def _entries(layout: Layout, sensor: Observation, x: States, step: Step, _: Any) -> list[laws.Entry]:
    return laws.sensor_entries(layout, sensor, x, step, False)


def _joint_keys(layout: Layout, sensor: Observation, x: States, step: Step, _: Any) -> list[list[Hashable]]:
    keys, entries = sensor.distribution(x, step), _entries(layout, sensor, x, step, None)
    return [list(key) for key, entry in zip(keys, entries, strict=True) if entry.law.event_ndim]


def withholding(withheld: Collection[Any], law: Callable[..., Any]) -> Callable[..., Any]:
    """The law of a sensor that may not read some accumulators, which run on other clocks; or `DT`, if it has two."""

    def refuse(name: Any) -> None:
        if name == DT and name in withheld:
            raise ModelError(
                "It reads step.dt, but its columns come on different clocks. Give each its own sensor; or put them in "
                "one frame or row, with NaN for an empty cell."
            )
        if name in withheld:
            raise ModelError(
                f"The accumulator {name!r} is zeroed on one clock, and this sensor's rows are on another. If it is the "
                f"only reader, let it fetch x[{name!r}] first thing in every call. If not, give each an accumulator."
            )

    def guarded(layout: Layout, sensor: Observation, x: States, step: Step, rng: Any) -> Any:
        def read(key: Key) -> Any:
            refuse(key)
            return step._read(key)

        watched = _Watched({name: x[name] for name in x}, len(x), refuse)
        return law(layout, sensor, watched, Step(read, step._apply), rng)

    return guarded if withheld else law
