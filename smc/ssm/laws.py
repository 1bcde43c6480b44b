"""What it means to call a model: draw its states, move them, and weigh them.

The same code runs on real arrays and on symbols, so both engines check the same things and follow the same rules.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from smc.angles import wrap
from smc.distributions.base import Distribution
from smc.distributions.frozen import as_distribution
from smc.distributions.parameters import numeric
from smc.distributions.symmetric import EXACT_SENSOR
from smc.errors import ModelError, suggest
from smc.ssm.components import Observation, Transition, defines
from smc.ssm.layout import Layout, Shapes, names_in
from smc.ssm.views import Readings, Returns, States, Step, peer_step
from smc.tracing.checks import FINITE, LOG_DENSITY, require
from smc.tracing.graph import Rule
from smc.tracing.symbol import as_array
from smc.tracing.ufuncs import BOOL, EXACT_INTEGER, FLOAT, INT

DENSITY = "log-density"
_BOOLEAN = Rule(0, 1, "0 or 1, since it starts as a boolean")
_MOST_ANGLES = 3


class NoDensityError(ModelError):
    """A transition has no density, where an algorithm needs one."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class NoLawError(ModelError):
    """A sensor has only a `log_likelihood`, where an algorithm needs to draw its readings."""


class Entry(NamedTuple):
    """One key of a sensor's mapping. `seen` is None in a row that lacks nothing, and unseen readings are zero."""

    law: Distribution
    reading: Any
    seen: Any
    angular: np.ndarray

    def score(self) -> Any:
        density = as_array(self.law._score(self.reading, self.seen, self.angular))
        return np.sum(density, axis=-1) if self.angular.ndim > self.law.event_ndim else density


def draw(laws: Any, shapes: Shapes, n: int, rng: Any, noun: str) -> dict[Any, Any]:
    """`n` values of each name in `shapes`, from a mapping of distributions and plain arrays."""
    drawn = {}
    for key, law, shape in _entries(laws, shapes, noun):
        if (distribution := as_distribution(law)) is not None:
            _check_shape(key, distribution.shape, shape, n, distribution.event_ndim)
            values = distribution.sample((n, *shape)[: 1 + len(shape) - distribution.event_ndim], rng)
        else:
            values = numeric(law, f"The value of {key!r}")
            if values.ndim:
                _check_shape(key, values.shape, shape, n)
            values = values if values.shape == (n, *shape) else np.broadcast_to(values, (n, *shape))
        values = values.astype({"b": BOOL, "f": FLOAT}.get(values.dtype.kind, INT), copy=False)
        for name, part in _split(key, values, shapes):
            require(part, EXACT_INTEGER if part.dtype == INT else FINITE, f"{noun} {name!r}")
            drawn[name] = part
    return {name: drawn[name] for name in shapes}


def wrap_angles(layout: Layout, values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Drawn states or readings with their angles in [-pi, pi]. It stands apart so that a linear law stays linear."""
    return {name: wrap(value) if name in layout.angles else value for name, value in values.items()}


def move(layout: Layout, transition: Transition, x: States, step: Step, rng: Any) -> dict[str, Any]:
    """The next states, before `wrap_angles`."""
    laws = transition.distribution(x, step) if defines(transition, "distribution") else transition.sample(x, step, rng)
    return keep_booleans(x, draw(laws, layout.shapes, len(x), rng, "state"))


def keep_booleans(x: States, states: dict[str, Any]) -> dict[str, Any]:
    """New states in which those that were booleans still are."""
    for name, value in states.items():
        if value.dtype == INT and x[name].dtype == BOOL:  # as after Bernoulli; on integers, `~x.name` is never false
            require(value, _BOOLEAN, f"state {name!r}")
            states[name] = value.astype(BOOL)
    return states


def move_and_wrap(layout: Layout, transition: Transition, x: States, step: Step, rng: Any) -> dict[str, Any]:
    return wrap_angles(layout, move(layout, transition, x, step, rng))


def reset(accumulator: str, layout: Layout, transition: Transition, x: States, step: Step, rng: Any) -> dict[str, Any]:
    """The states with one accumulator at zero."""
    return {name: np.zeros_like(x[name]) if name == accumulator else x[name] for name in x}


def observe(layout: Layout, sensor: Observation, x: States, step: Step, rng: Any) -> dict[Any, Any]:
    """A draw of a sensor's readings, before `wrap_angles`."""
    if not defines(sensor, "distribution"):
        raise NoLawError(
            f"The columns {list(sensor.columns)} have only a log_likelihood method. "
            "Simulation and the Kalman routines need a distribution method."
        )
    return draw(sensor.distribution(x, step), dict.fromkeys(sensor.columns, ()), len(x), rng, "column")


def weigher(sensor: Observation, *, partial: bool = False, n_returns: int = 0) -> Callable[..., dict[str, Any]]:
    """`weigh`, or for a grouped sensor `weigh_returns`, as the law of a part."""
    if getattr(sensor, "grouped", False):
        return functools.partial(weigh_returns, partial=partial, n_returns=n_returns)
    return functools.partial(weigh, partial=partial)


def weigh_returns(
    layout: Layout, sensor: Observation, x: States, step: Step, rng: Any, *, partial: bool, n_returns: int
) -> dict[str, Any]:
    """The log-density of all a grouped sensor's returns at one time. Each is in the row of one of the step's peers."""
    returns = [Readings(peer_step(step, place), sensor.columns) for place in range(n_returns)]

    def logpdf(laws: Any) -> Any:
        each = [total((e.score() for e in _paired(layout, sensor, laws, y, len(x), partial)), len(x)) for y in returns]
        return np.stack(each, axis=1) if each else np.zeros((len(x), 0))

    density = _checked_density(
        sensor.log_likelihood(Returns(returns, sensor.columns, layout.angles, logpdf), x, step), x
    )
    require(density, LOG_DENSITY, "the log-density")
    return {DENSITY: density}


def weigh(layout: Layout, sensor: Observation, x: States, step: Step, rng: Any, *, partial: bool) -> dict[str, Any]:
    """The log-density of a row's readings under each particle. If `partial`, some of them are missing."""
    if defines(sensor, "distribution"):
        density = total((entry.score() for entry in sensor_entries(layout, sensor, x, step, partial)), len(x))
    else:
        density = _own_density(sensor, [column for column in sensor.columns if column in layout.angles], x, step)
    require(density, LOG_DENSITY, "the log-density")
    return {DENSITY: density}


def sensor_entries(layout: Layout, sensor: Observation, x: States, step: Step, partial: bool) -> list[Entry]:
    """Each law of a sensor that defines `distribution`, with this row's readings."""
    return _paired(layout, sensor, sensor.distribution(x, step), Readings(step, sensor.columns), len(x), partial)


def _paired(layout: Layout, sensor: Observation, laws: Any, y: Readings, n: int, partial: bool) -> list[Entry]:
    entries = []
    for key, law, shape in _entries(laws, dict.fromkeys(sensor.columns, ()), "column"):
        distribution = as_distribution(law)
        if distribution is None:
            raise ModelError(f"Column {key!r} is given a plain value, not a distribution. {EXACT_SENSOR}.")
        _check_shape(key, distribution.shape, shape, n, distribution.event_ndim)
        reading = as_array([y[column] for column in key] if shape else y[key])
        seen = ~np.isnan(reading) if partial else None
        angular = np.array([column in layout.angles for column in names_in(key)]).reshape(shape)
        entries.append(Entry(distribution, reading if seen is None else np.where(seen, reading, 0.0), seen, angular))
    return entries


def state_density(layout: Layout, laws: Any, states: Mapping[str, Any], n: int) -> Any:
    """The log-density of some states, whose angles have been wrapped, under a mapping of laws for just those."""
    densities = []
    for key, law, shape in _entries(laws, {name: layout.shapes[name] for name in states}, "state"):
        if (distribution := as_distribution(law)) is None:
            raise NoDensityError(f"the state {key!r} moves without noise")
        _check_shape(key, distribution.shape, shape, n, distribution.event_ndim)
        value = np.column_stack([states[name] for name in key]) if isinstance(key, tuple) else states[key]
        angular = np.reshape([name in layout.angles for name in names_in(key) for _ in layout.columns[name]], shape)
        density = as_array(distribution._wound_logpdf(value.astype(FLOAT), angular))
        densities.append(np.sum(density, axis=-1) if len(shape) > distribution.event_ndim else density)
    density = total(densities, n)
    require(density, LOG_DENSITY, "the log-density of the move")
    return density


def total(densities: Iterable[Any], n: int) -> Any:
    """The sum of some log-densities, with shape (n,) even if no particle enters it."""
    density = as_array(functools.reduce(operator.add, densities))
    return density if density.ndim else np.broadcast_to(density, (n,))


def _own_density(sensor: Observation, angles: list[Any], x: States, step: Step) -> Any:
    """A `log_likelihood` method hides its residuals, so each angle is tried a turn either way, and the best kept."""
    if len(angles) > _MOST_ANGLES:
        raise ModelError(
            f"log_likelihood can take {_MOST_ANGLES} angles at most. Split the sensor, or define distribution."
        )
    densities = []
    for turns in itertools.product((-1, 0, 1), repeat=len(angles)):
        y = Readings(step, sensor.columns, dict(zip(angles, turns, strict=True)))
        densities.append(_checked_density(sensor.log_likelihood(y, x, step), x))
    return functools.reduce(np.maximum, densities)


def _checked_density(value: Any, x: States) -> Any:
    if value is None:
        raise ModelError("log_likelihood must return one number for each particle; got None. Does it lack a return?")
    density = as_array(value)
    if density.shape != (len(x),) or density.dtype.kind not in "iuf":
        raise ModelError(
            f"log_likelihood must return one number for each particle, shape {(len(x),)}; "
            f"got {density.dtype} of shape {density.shape}."
        )
    return density


def _entries(laws: Any, shapes: Shapes, noun: str) -> list[tuple[Any, Any, tuple[int, ...]]]:
    """Each key of a mapping with its law and the shape of one value, once every name is found exactly once."""
    if not isinstance(laws, Mapping):
        example = next(iter(shapes))
        got = "None. Does the method lack a return?" if laws is None else f"{type(laws).__name__}."
        raise ModelError(f"Expected a mapping by {noun}, such as {{{example!r}: ...}}; got {got}")
    named = [name for key in laws for name in names_in(key)]
    for name in named:
        if name not in shapes:
            raise ModelError(f"There is no {noun} {name!r}. {suggest(name, shapes)}")
    for name in shapes if len(named) != len(shapes) or len(set(named)) < len(named) else ():
        if named.count(name) != 1:
            hint = f" To keep it as it is, return x[{name!r}]." if noun == "state" and name not in named else ""
            raise ModelError(f"The {noun} {name!r} must be given exactly once, but the keys are {list(laws)}.{hint}")
    return [
        (key, law, (sum(math.prod(shapes[name]) for name in key),) if isinstance(key, tuple) else shapes[key])
        for key, law in laws.items()
    ]


def _check_shape(key: Any, got: tuple[int, ...], shape: tuple[int, ...], n: int, event_ndim: int = 0) -> None:
    if got not in (shape, (n, *shape)) or event_ndim > len(shape):
        raise ModelError(
            f"{key!r} is given a {'joint law' if event_ndim else 'law or value'} of shape {got}, but needs shape "
            f"{(n, *shape)} for {n} particles, or {shape} if they all share it."
        )


def _split(key: Any, values: Any, shapes: Shapes) -> Iterator[tuple[Any, Any]]:
    if not isinstance(key, tuple):
        yield key, values
        return
    start = 0
    for name in key:
        stop = start + math.prod(shapes[name])
        yield name, values[:, start:stop] if shapes[name] else values[:, start]
        start = stop
