"""Named parameters as one flat vector, and the user's functions of them."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from smc.distributions.base import brief
from smc.distributions.parameters import numeric
from smc.errors import InvalidValueError, ModelError, suggest

Values = dict[str, Any]


class Space:
    """The names and shapes of some parameters, and their layout in a flat vector.

    `labels` names each entry of the vector, and `whole` marks the entries whose example is an integer.
    """

    def __init__(self, example: Mapping[str, Any], argument: str = "start", may_be_empty: bool = False) -> None:
        is_valid = isinstance(example, Mapping) and all(isinstance(name, str) for name in example)
        if not is_valid or not (example or may_be_empty):
            raise ModelError(f"{argument} must map each parameter's name to a value, got {example!r:.80}.")
        arrays = {name: numeric(value, f"The start of {name!r}") for name, value in example.items()}
        self.shapes = {name: array.shape for name, array in arrays.items()}
        self.labels = [
            f"{name}[{','.join(map(str, place))}]" if place else name
            for name, shape in self.shapes.items()
            for place in np.ndindex(shape)
        ]
        self.whole = np.array([array.dtype.kind != "f" for array in arrays.values() for _ in array.flat], bool)
        stops = np.cumsum([array.size for array in arrays.values()]).tolist()
        self._spans = list(zip(self.shapes.items(), [0, *stops], stops, strict=False))

    def checked(self, values: Mapping[str, Any]) -> Values:
        """Validate some of the parameters, and return copies as Python numbers and read-only arrays."""
        if not hasattr(values, "items"):
            raise ModelError(f"Expected a mapping from each parameter's name to its value, got {values!r:.80}.")
        result = {}
        for name, value in values.items():
            if name not in self.shapes:
                raise ModelError(f"There is no parameter {name!r}. {suggest(name, self.shapes)}")
            array = np.array(value)
            if array.shape != self.shapes[name]:
                raise ModelError(f"{name!r} has shape {self.shapes[name]}, but got a value of shape {array.shape}.")
            if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
                raise InvalidValueError(f"{name!r} must be finite numbers, got {brief(array)}.")
            array.flags.writeable = False
            result[name] = array if array.ndim else array.item()
        return result

    def complete(self, values: Mapping[str, Any]) -> Values:
        """Validate and copy the parameters as `checked` does, and require that none is missing."""
        result = self.checked(values)
        if missing := [name for name in self.shapes if name not in result]:
            raise ModelError(f"No value was given for {missing}.")
        return {name: result[name] for name in self.shapes}

    def flatten(self, values: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([(), *(values[name] for name in self.shapes)], axis=None, dtype=float)

    def as_list(self, values: Mapping[str, Any]) -> list[float]:
        """Return all the parameters in the order of `labels`. Anything but plain floats is checked."""
        numbers = [values.get(name) for name in self.labels]
        if (
            len(values) == len(self.shapes)
            and all(isinstance(number, float) for number in numbers)
            and not any(self.shapes.values())
        ):
            return numbers  # type: ignore[return-value]
        return self.flatten(self.complete(values)).tolist()

    def unflatten(self, vector: np.ndarray) -> Values:
        return {
            name: vector[start:stop].reshape(shape).copy() if shape else vector.item(start)
            for (name, shape), start, stop in self._spans
        }


class Named:
    """A function that is called with just those of the available names that it asks for."""

    def __init__(self, function: Callable[..., Any], available: Collection[str], subject: str) -> None:
        if not callable(function):
            raise ModelError(f"{subject} must be a function of the parameters, got {function!r:.80}.")
        self.function = function
        self.subject = subject  # what error messages call the function
        asked = inspect.signature(function).parameters.values()
        for parameter in asked:
            required = parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
            if required and parameter.name not in available:
                raise ModelError(
                    f"{subject} takes {parameter.name!r}, which is not known. {suggest(parameter.name, available)}"
                )
        named = {parameter.name for parameter in asked}
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in asked)
        self.names = [name for name in available if name in named or (takes_all and name != "rng")]

    def __call__(self, values: Mapping[str, Any]) -> Any:
        try:
            return self.function(**{name: values[name] for name in self.names})
        except Exception as error:
            error.add_note(f"Raised by {self.subject} at {show({name: values[name] for name in self.names})}.")
            raise


class LogDensity(Named):
    """A log-density of named parameters, whose value is checked to be a float: possibly -inf, but not NaN or +inf."""

    def __call__(self, values: Mapping[str, Any]) -> float:
        result = super().__call__(values)
        if not isinstance(result, float):
            if np.shape(result) != () or np.asarray(result).dtype.kind not in "iuf":
                raise ModelError(f"{self.subject} must return one number (a sum over the data), got {brief(result)}.")
            result = float(result)
        if not result < math.inf:
            raise InvalidValueError(
                f"{self.subject} is {result} at {show(values)}. Return -inf where the density is zero."
            )
        return result

    def at_start(self, values: Mapping[str, Any]) -> float:
        """Return the log-density at a chain's start, and refuse a start outside the support."""
        log_density = self(values)
        if log_density == -math.inf:
            raise ModelError(
                f"{self.subject} is -inf at the start, {show(values)}. Start where the density is positive."
            )
        return log_density

    def require(self, names: Collection[str]) -> LogDensity:
        """Check that the function takes each of `names`, and return it."""
        if ignored := [name for name in names if name not in self.names]:
            raise ModelError(f"{self.subject} does not take {ignored}, so the chain would drift without bound.")
        return self


def show(values: Mapping[str, Any]) -> str:
    """Format parameters as ``name=value`` pairs, for a message."""
    rounded = {name: float(f"{v:.12g}") if isinstance(v, float) else v for name, v in values.items() if name != "rng"}
    return ", ".join(f"{name}={brief(value)}" for name, value in rounded.items())
