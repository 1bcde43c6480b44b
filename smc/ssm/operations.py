"""What the bootstrap filter and a simulation do with a component. Other algorithms put their own in a part's place."""

from __future__ import annotations

from typing import Any

import numpy as np

from smc.errors import ModelError
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Conditional
from smc.ssm.generators import Rng
from smc.ssm.inputs import Inputs
from smc.ssm.views import States
from smc.tracing.checks import LOG_DENSITY, require
from smc.typing import Array

DENSITY = "log-density"  # the key of an operation's result that is added to the log-weights


class NoDistributionError(ModelError):
    """A sensor has only a `log_likelihood`, where an algorithm needs to draw its readings."""


def move(transition: Component, x: States, inputs: Inputs, rng: Rng) -> dict[str, Array]:
    """Draw the next states."""
    return evaluate(transition, x, inputs, rng).sample(rng)


def move_unwrapped(transition: Component, x: States, inputs: Inputs, rng: Rng) -> dict[str, Array]:
    """Draw the next states, and leave their angles unwrapped."""
    return evaluate(transition, x, inputs, rng).draw(rng)


def reset(accumulator: str, transition: Component, x: States, inputs: Inputs, rng: Rng) -> dict[str, Array]:
    """Return the states with one accumulator at zero."""
    return {name: np.zeros_like(x[name]) if name == accumulator else x[name] for name in transition.shapes}


def weigh(sensor: Component, x: States, inputs: Inputs, rng: Rng) -> dict[str, Array]:
    """Return the log-density of a row's readings under each particle."""
    density = evaluate(sensor, x, inputs).log_likelihood()
    require(density, LOG_DENSITY, "the log-density")
    return {DENSITY: density}


def observe(sensor: Component, x: States, inputs: Inputs, rng: Rng) -> dict[Any, Array]:
    """Draw a sensor's readings."""
    return _predictive(sensor, x, inputs).sample(rng)


def observe_unwrapped(sensor: Component, x: States, inputs: Inputs, rng: Rng) -> dict[Any, Array]:
    """Draw a sensor's readings, and leave their angles unwrapped."""
    return _predictive(sensor, x, inputs).draw(rng)


def _predictive(sensor: Component, x: States, inputs: Inputs) -> Conditional:
    """Return the distribution of a sensor's readings."""
    if not sensor.has_distribution:
        raise NoDistributionError(
            f"The columns {list(sensor.columns)} have only a log_likelihood method. "
            "Simulation and the Kalman routines need a distribution method."
        )
    return evaluate(sensor, x, inputs)
