"""The state-space model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from smc.errors import ModelError, options_by_name
from smc.ssm.components import Observation, Transition
from smc.ssm.error_context import describe
from smc.ssm.specification import Specification
from smc.ssm.validation import review
from smc.typing import Seed


class StateSpaceModel:
    """Hidden states that move in time, and the sensors that observe them.

    Parameters
    ----------
    initial : mapping
        From each state's name to a distribution or a constant, which holds at the first row, or at `t0`. Its order is
        the order of the states everywhere. A tuple of names takes a joint distribution, and one name with a vector
        distribution is a vector state.
    transition : Transition
    observation : Observation, or a list of them
        Sensors in a list are independent given the states.
    time_unit : str, optional
        The unit of ``step.dt`` for an index of dates or durations, such as ``"1h"``; or ``"row"``, to make each
        row one step.
    t0 : optional
        The time at which `initial` holds, if that is before the first row.
    angles : list of str
        The states and observed columns that are angles, in radians.
    covariates : mapping, optional
        How columns that the model reads vary between their rows. With ``"hold"``, a value holds from its own row until
        the next, as a control does. With ``"linear"``, it is interpolated, and a frame that has only such columns is a
        look-up table, which adds no rows. The value of any other column holds over the gap before its own row.

    Examples
    --------
    >>> model = smc.StateSpaceModel(
    ...     {"level": smc.Normal(1000, 500)},
    ...     smc.LinearGaussianTransition(1, 1469.1),
    ...     smc.LinearGaussianObservation(1, 15099, columns=["volume"]),
    ... )
    >>> states, observations = model.simulate(50, rng=0)
    >>> observations.shape
    (50, 1)
    """

    initial: Mapping[Any, Any]
    transition: Transition
    observation: Observation | Sequence[Observation]
    time_unit: Any
    t0: Any
    angles: Sequence[Any]
    covariates: Mapping[Any, str] | None = None

    @options_by_name
    def __init__(
        self,
        initial: Mapping[Any, Any],
        transition: Transition,
        observation: Observation | Sequence[Observation],
        *,
        time_unit: Any = None,
        t0: Any = None,
        angles: Sequence[Any] = (),
        covariates: Mapping[Any, str] | None = None,
    ) -> None:
        self.initial = initial
        self.transition = transition
        self.observation = observation
        self.time_unit = time_unit
        self.t0 = t0
        self.angles = angles
        self.covariates = covariates
        review(Specification(self))  # Refuse a bad model at once. Each run checks again, as attributes may change.

    @options_by_name
    def simulate(self, times: Any, *, rng: Seed = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Draw one path of states, and readings of it.

        Parameters
        ----------
        times : int, index or DataFrame
            A number of rows, one time unit apart; their times; or a frame of covariates, indexed by time. A list
            holds such a frame and look-up tables of linear covariates.
        rng : seed or numpy.random.Generator, optional

        Returns
        -------
        states, observations : DataFrame
            `observations` keeps the covariates, so it is valid input to every filter.
        """
        from smc.simulation.paths import simulate  # It runs on the engine, which lies above this package.

        return simulate(specify(self), times, rng)

    def __repr__(self) -> str:
        sensors = self.observation if isinstance(self.observation, list | tuple) else [self.observation]
        parts = [repr(self.initial), *map(describe, [self.transition, *sensors])]
        options = {"time_unit": self.time_unit, "t0": self.t0, "angles": self.angles or None}
        options["covariates"] = self.covariates or None
        parts += [f"{name}={value!r}" for name, value in options.items() if value is not None]
        return "StateSpaceModel(\n" + "".join(f"    {part},\n" for part in parts) + ")"


def specify(model: Any) -> Specification:
    """Return a checked copy of a model, for one run."""
    if not isinstance(model, StateSpaceModel):
        hint = " Call it, to build the model." if callable(model) else ""
        if hasattr(type(model), "arguments"):
            hint = " Pass build(**fit.arguments)."
        raise ModelError(f"The first argument must be a StateSpaceModel, got {type(model).__name__}.{hint}")
    return Specification(model).copy()
