"""The classes that users derive their models from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smc.errors import check_count
from smc.ssm.views import Readings, States, Step
from smc.typing import Array


class Transition:
    """How the states move from one row to the next. Define `distribution`, or else `sample`.

    Attributes
    ----------
    max_dt : float, optional
        A longer gap is crossed in equal sub-steps of at most this length.
    accumulators : list of str
        States that are set to zero just before the first move after each row, so that they count what happened
        since that row.
    divisible : bool
        False for a move, such as one by odometry, that belongs to its row and cannot be cut in two.
    angles : list of str
        States that are angles, in addition to those that the model names.

    Examples
    --------
    >>> class RandomWalk(smc.Transition):
    ...     def distribution(self, x, step):
    ...         return {"level": smc.Normal(x.level, np.sqrt(step.dt))}
    """

    # Declared without values, so that a dataclass may make any of them a required field.
    max_dt: float | None
    accumulators: Sequence[str]
    divisible: bool
    angles: Sequence[str]

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        """Return the next states' distribution: a distribution or a plain array for each name or tuple of names."""
        raise NotImplementedError

    def sample(self, x: States, step: Step, rng: np.random.Generator) -> Mapping[Any, Any]:
        """Draw the next states, one for each particle. This serves a simulator that has no density."""
        raise NotImplementedError


class Observation:
    """How readings depend on the states. List `columns`, and define `distribution` or else `log_likelihood`.

    Attributes
    ----------
    columns : list of str
        The columns of the data that this sensor explains.
    handles_missing : bool
        True if `log_likelihood` takes rows in which only some of those columns are NaN.
    grouped : bool
        True if `log_likelihood` takes all the rows of one time at once, as `Returns`, even if they hold no reading.
    angles, degrees : list of str
        Columns that are angles, in addition to those that the model names; and those among them that the data give
        in degrees. The methods see radians.

    Examples
    --------
    >>> class Gauge(smc.Observation):
    ...     columns = ["volume"]
    ...
    ...     def distribution(self, x, step):
    ...         return {"volume": smc.Normal(x.level, 120.0)}
    """

    columns: Sequence[Any]
    handles_missing: bool
    grouped: bool
    angles: Sequence[Any]
    degrees: Sequence[Any]

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        """Return the readings' distribution: a distribution for each column or tuple of columns."""
        raise NotImplementedError

    def log_likelihood(self, y: Any, x: States, step: Step) -> Array:
        """Return the log-density of this row's `Readings` under each particle, with shape (n,)."""
        raise NotImplementedError


class Proposal:
    """Where a guided filter should put the next states, once it has seen the readings. Define `distribution`.

    It must cover every state that the transition can reach and the readings allow. The weights correct for it.

    Attributes
    ----------
    columns : list of str, optional
        The observed columns that it reads; by default all. It is used in the rows where none of them is missing.

    Examples
    --------
    >>> class NearTheGauge(smc.Proposal):
    ...     def distribution(self, y, x, step):
    ...         return {"level": smc.Normal(0.9 * x.level + 0.1 * y["volume"], 40.0)}
    """

    columns: Sequence[Any]

    def distribution(self, y: Readings, x: States, step: Step) -> Mapping[Any, Any]:
        """Return the next states' distribution, given the previous ones, `x`. Any left out move by the transition."""
        raise NotImplementedError


@dataclass(frozen=True)
class Diffuse:
    """A flat initial distribution, for the Kalman routines. `size` makes the state a vector of that length."""

    size: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", check_count("size", self.size))


def defines(component: Transition | Observation | Proposal, method: str) -> bool:
    """Return whether a component has its own version of a method, rather than only that of its base class."""
    bases = (base for base in (Transition, Observation, Proposal) if isinstance(component, base))
    return getattr(getattr(component, method), "__func__", None) is not getattr(next(bases), method)


def defining_method(component: Transition | Observation | Proposal) -> str:
    """Return the name of the method that defines a component.

    That is `distribution` if it has one, unless a subclass has since overridden `sample` or `log_likelihood`.
    """
    if isinstance(component, Proposal):
        return "distribution"
    other = "sample" if isinstance(component, Transition) else "log_likelihood"
    if not defines(component, "distribution"):
        return other
    if not defines(component, other):
        return "distribution"
    namespaces = [getattr(component, "__dict__", {}), *map(vars, type(component).__mro__)]
    return next(name for namespace in namespaces for name in ("distribution", other) if name in namespace)
