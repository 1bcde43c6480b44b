"""A `MultiTargetModel`'s declarations, checked and put in one form."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from smc.errors import ModelError, suggest
from smc.schedule.clock import ROW
from smc.schedule.rules import FIRST_SENSOR
from smc.schedule.steps import COVARIATE, Steps
from smc.schedule.timeline import Timeline
from smc.ssm.bound import Component
from smc.ssm.components import Observation
from smc.ssm.error_context import ErrorContext
from smc.ssm.evaluation import evaluate
from smc.ssm.inputs import Inputs
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.specification import Specification
from smc.ssm.views import Readings, States, Step
from smc.tracing.checks import PROBABILITY, require


class Rates(NamedTuple):
    """The five rates of a `MultiTargetModel`, with an item for each sensor in two of them. None is not yet known."""

    detection: tuple[Any, ...]
    survival: Any
    birth_rate: Any
    clutter_rate: tuple[Any, ...]
    initial_count: Any

    @property
    def are_known(self) -> bool:
        return not self.left_out()

    def left_out(self) -> tuple[str, ...]:
        listed = {name: rate if isinstance(rate, tuple) else (rate,) for name, rate in self._asdict().items()}
        return tuple(name for name, rates in listed.items() if None in rates)

    def as_options(self) -> dict[str, Any]:
        """Return them as a user would give them."""
        per_sensor = {"detection": self.detection, "clutter_rate": self.clutter_rate}
        return self._asdict() | {name: own[0] if len(own) == 1 else list(own) for name, own in per_sensor.items()}


class Coverage(NamedTuple):
    """One sensor's region. Its angles are in radians.

    Attributes
    ----------
    centres, half_widths : array of shape (columns,)
    units : array of shape (columns,)
        What turns each column's cells into those units.
    """

    centres: np.ndarray
    half_widths: np.ndarray
    is_angle: np.ndarray
    units: np.ndarray
    volume: float


class Scene:
    """What the algorithms need to know of a `MultiTargetModel`."""

    def __init__(self, given: Any) -> None:
        if not hasattr(given, "region"):
            hint = " Wrap it: smc.MultiTargetModel(model, region=...)." * isinstance(given, StateSpaceModel)
            raise ModelError(f"The first argument must be a MultiTargetModel, got {type(given).__name__}.{hint}")
        self.model = model = specify(given.target)
        _require_single_targets(model)
        _require_columns(given.region, model.columns)
        self.coverages = [_coverage(sensor, given.region, model) for sensor in model.sensors]
        self.rates = Rates(
            detection=_per_sensor("detection", given.detection, len(model.sensors)),
            survival=_checked("survival", given.survival),
            birth_rate=_checked("birth_rate", given.birth_rate),
            clutter_rate=_per_sensor("clutter_rate", given.clutter_rate, len(model.sensors)),
            initial_count=_checked("initial_count", given.initial_count),
        )
        if self.rates.birth_rate == self.rates.initial_count == 0:
            raise ModelError("With a birth_rate and an initial_count of zero, there could never be a target.")
        self.region = {name: [float(end) for end in given.region[name]] for name in model.columns}
        self._detections = [
            Component.of(DetectionProbability(own, sensor.columns), model.layout) if callable(own) else None
            for own, sensor in zip(self.rates.detection, model.sensors, strict=True)
        ]

    @property
    def functions(self) -> list[Component]:
        """The detection probabilities that are functions."""
        return [component for component in self._detections if component is not None]

    def detection_of(
        self, place: int, states: dict[str, np.ndarray], timeline: Timeline, row: int = 0
    ) -> tuple[np.ndarray, list[Hashable]]:
        """Return the probability that a sensor, whose own is a function, detects each of some states in some row.

        The covariates that the function read come with it.
        """
        component = self._detections[place]
        assert component is not None
        steps = Steps.at_rows(timeline, np.arange(len(timeline)) == row, 0, FIRST_SENSOR + place)
        with ErrorContext("`detection`", lambda: timeline.label(row)):
            x = States(states, len(next(iter(states.values()))))
            found = evaluate(component, x, Inputs.at(steps, 0)).log_likelihood().astype(float)
        return found, [key[1] for key in steps.read if key[0] == COVARIATE]


class DetectionProbability(Observation):
    """Lets the evaluator call a user's function. What passes for its log-likelihood is the probability itself."""

    def __init__(self, function: Callable[[States, Step], Any], columns: tuple[Hashable, ...]) -> None:
        self.function = function
        self.columns = [("detection of", *columns)]

    def log_likelihood(self, y: Readings, x: States, step: Step) -> Any:
        probability = np.asarray(self.function(x, step), float)
        require(probability, PROBABILITY, "the probability of detection")
        return probability if probability.ndim else np.full(len(x), probability)


def _require_single_targets(model: Specification) -> None:
    model.require_proper_start("a new target")
    if model.time_unit == ROW:
        raise ModelError(
            "With time_unit='row', each detection would be a step of its own. Number the scans in the index, and leave "
            "time_unit out."
        )
    for sensor in model.sensors:
        if sensor.is_grouped:
            raise ModelError(
                f"{sensor.name} weighs a whole scan, but the target's sensor must describe one true detection. Misses "
                "and false detections belong to the MultiTargetModel, so give the target the plain sensor."
            )
    for name in {"track", "existence", "target"}.intersection(model.layout.labels):
        raise ModelError(f"A state cannot be named {name!r}, which is a column of the tracks. Rename it.")


def _require_columns(region: Any, columns: list[Any]) -> None:
    if not isinstance(region, Mapping):
        raise ModelError(f"region must map each of {columns} to its low and high end; got {region!r:.80}.")
    for name in region:
        if name not in columns:
            raise ModelError(f"region names {name!r}, but it bounds the observed columns. {suggest(name, columns)}")
    if lacking := [name for name in columns if name not in region]:
        raise ModelError(f"region must bound every observed column, and lacks {lacking}.")


def _coverage(sensor: Component, region: Mapping[Any, Any], model: Specification) -> Coverage:
    units = np.array([math.pi / 180 if name in model.degrees else 1.0 for name in sensor.columns])
    is_angle = np.array([model.layout.is_direction(name) for name in sensor.columns], np.int64)
    for name, unit, wraps in zip(sensor.columns, units, is_angle, strict=True):
        ends = region[name]
        is_pair = np.shape(ends) == (2,) and all(isinstance(end, numbers.Real) for end in ends)
        if not (is_pair and -math.inf < ends[0] < ends[1] < math.inf):
            across = " For a sector across the cut, go past it, as in (350, 370)." * bool(wraps)
            raise ModelError(f"The region of {name!r} must be a finite pair (low, high); got {ends!r:.80}.{across}")
        if wraps and (ends[1] - ends[0]) * unit > math.tau * 1.01:
            raise ModelError(
                f"The region of {name!r} is over a whole turn. If it is in degrees, tell {sensor.name} so."
            )
    low, high = np.array([region[name] for name in sensor.columns], float).T * units
    return Coverage((low + high) / 2, (high - low) / 2, is_angle, units, float(np.prod(high - low)))


def _per_sensor(name: str, given: Any, n_sensors: int) -> tuple[Any, ...]:
    listed = list(given) if isinstance(given, list | tuple | np.ndarray) else [given] * n_sensors
    if len(listed) != n_sensors:
        raise ModelError(
            f"{name} must be one value, or a list with one for each of {n_sensors} sensors; got {given!r}."
        )
    return tuple(own if name == "detection" and callable(own) else _checked(name, own) for own in listed)


def _checked(name: str, rate: Any) -> float | None:
    is_probability = name in ("detection", "survival")
    if rate is None:
        return None
    if isinstance(rate, numbers.Real) and (0 < float(rate) <= 1 if is_probability else 0 <= float(rate) < math.inf):
        return float(rate)
    words = "a probability above 0, and at most 1" if is_probability else "a finite number, zero or more"
    raise ModelError(f"{name} must be {words}; got {rate!r:.80}. Leave it out to have it estimated.")
