"""Transitions made of other transitions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smc.distributions import Categorical, Mixture
from smc.distributions.parameters import matrix
from smc.errors import ModelError
from smc.models.arguments import each
from smc.models.differential import series_plan, short_exponential
from smc.models.inheriting import inherit, inherits
from smc.models.regrouping import are_grouped_alike, regroup
from smc.ssm.components import Transition, defining_method
from smc.ssm.layout import names_in
from smc.ssm.views import States, Step, WatchedStep
from smc.tracing.checks import NOT_NEGATIVE, require
from smc.tracing.symbol import Symbol


class Combined(Transition):
    """Independent motions of different states. Each must define `distribution`.

    Examples
    --------
    >>> turning, climbing = smc.models.CoordinatedTurn(1, 0.01), smc.models.ConstantVelocity(0.1, axes="z")
    >>> flying = smc.models.Combined([turning, climbing])
    """

    max_dt: float | None
    angles: list[str]
    accumulators: list[str]
    divisible: bool

    def __init__(self, motions: Sequence[Transition], *, max_dt: float | None = None) -> None:
        self.motions = [] if isinstance(motions, Transition) else list(motions)
        if not self.motions or not all(map(_has_distribution, self.motions)):
            raise ModelError(
                f"{type(self).__name__} needs a list of transitions that define distribution; got {motions!r}."
            )
        self.__max_dt__ = max_dt  # its own limit, under a name that a fingerprint leaves out
        self._inherit()

    def _refresh_declarations(self) -> None:
        """Inherit the motions' declarations again at the start of a run, in case they have changed."""
        if inherits(self):
            self._inherit()

    def _inherit(self) -> None:
        for motion in self.motions:
            if hasattr(motion, "_refresh_declarations"):
                motion._refresh_declarations()
        limits = [self.__max_dt__, *(getattr(motion, "max_dt", None) for motion in self.motions)]
        max_dt = min((limit for limit in limits if limit is not None), default=None)
        indivisible = [motion for motion in self.motions if not getattr(motion, "divisible", True)]
        for motion in indivisible:
            if getattr(motion, "max_dt", None) != max_dt:
                raise ModelError(
                    f"{type(motion).__name__} cannot be cut in two, so the sub-steps of max_dt={max_dt} would "
                    "each apply all of it. Combine it only with motions that need no max_dt."
                )
        inherit(
            self,
            max_dt=max_dt,
            angles=[name for motion in self.motions for name in getattr(motion, "angles", ())],
            accumulators=[name for motion in self.motions for name in getattr(motion, "accumulators", ())],
            divisible=False if indivisible else None,
        )

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        distributions: dict[Any, Any] = {}
        for own in self._distributions(x, step):
            if repeated := [key for key in own if key in distributions]:
                raise ModelError(f"Two of the motions move {repeated[0]!r}.")
            distributions.update(own)
        return distributions

    def _distributions(self, x: States, step: Step) -> list[Mapping[Any, Any]]:
        """Call each motion. Report one that moves without reading the time, since the others may split a move."""
        mappings = []
        for motion in self.motions:
            watched = WatchedStep(step)
            mapping = motion.distribution(x, watched)
            mappings.append(mapping)
            is_declared = any(getattr(motion, name, None) is not None for name in ("divisible", "max_dt"))
            if not (watched.has_read_time or is_declared or _holds_still(mapping, x)):
                watched.report_whole_row_motion(type(motion).__name__)
        return mappings


def _has_distribution(motion: Any) -> bool:
    return isinstance(motion, Transition) and defining_method(motion) == "distribution"


def _holds_still(mapping: Mapping[Any, Any], x: States) -> bool:
    """Return whether a motion only hands back its states, as for a constant that is being estimated."""

    def is_unchanged(name: Any, value: Any) -> bool:
        if name not in x.keys():  # noqa: SIM118 (States has no __contains__)
            return False
        return value is x[name] or (isinstance(value, np.ndarray) and np.array_equal(value, x[name]))

    return isinstance(mapping, Mapping) and all(is_unchanged(*item) for item in mapping.items())


class Switching(Combined):
    """One of several motions, chosen by the whole-number state ``mode``, which is a Markov chain in continuous time.

    A row's mode is the one in force over the next gap; give a `max_dt` to let it change within a long one.

    The motions may have different states. If they group the shared ones alike, as `ConstantVelocity` and
    `CoordinatedTurn` do, then a state that only some have moves by the first of those while the others are in force.
    If they do not, as with `ConstantVelocity` and `ConstantAcceleration`, a state that the active motion lacks holds
    still.

    Parameters
    ----------
    motions : list of transitions
    durations : float, or one for each motion
        The mean stay in a mode. On leaving it, the others are equally likely.
    rates : array of shape (k, k)
        In place of `durations`, the rate of going from each mode to each other. Its diagonal is not read.

    Examples
    --------
    >>> calm, wild = smc.models.ConstantVelocity(0.01), smc.models.ConstantVelocity(1.0)
    >>> manoeuvring = smc.models.Switching([calm, wild], durations=[600, 30])
    """

    def __init__(
        self,
        motions: Sequence[Transition],
        durations: ArrayLike | None = None,
        *,
        rates: ArrayLike | None = None,
        max_dt: float | None = None,
    ) -> None:
        super().__init__(motions, max_dt=max_dt)
        if len(self.motions) < 2 or (durations is None) == (rates is None):
            raise ModelError(
                "Switching needs two motions or more, and either their durations or the rates between them."
            )
        self.rates = self._checked(self._rates_of(durations) if rates is None else rates)

    def __setattr__(self, name: str, value: Any) -> None:
        """Let `durations` be set later. Only the rates that follow from them are read."""
        if name == "durations" and value is not None and "rates" in vars(self):
            self.rates = self._checked(self._rates_of(value))
        super().__setattr__(name, value)

    def _rates_of(self, durations: Any) -> np.ndarray:
        n_modes = len(self.motions)
        with np.errstate(divide="ignore"):
            return 1 / (np.stack(each(durations, n_modes, "durations"))[:, None] * np.full(n_modes, n_modes - 1.0))

    def _checked(self, given: ArrayLike) -> np.ndarray:
        n_modes = len(self.motions)
        rates = matrix(given, "rates of Switching").astype(float)
        is_square = rates.shape == (n_modes, n_modes)
        if is_square:
            rates = np.where(np.eye(n_modes), 0.0, rates)
        if is_square and isinstance(rates, Symbol):  # static parameters, while the model is traced
            require(rates, NOT_NEGATIVE, "each rate of Switching")
        elif not is_square or not np.all((rates >= 0) & (rates < math.inf)):
            raise ModelError(
                f"Switching needs positive durations, or {n_modes} by {n_modes} rates that are not negative."
            )
        return rates

    def distribution(self, x: States, step: Step) -> Mapping[Any, Any]:
        choices = self._distributions(x, step)
        if any("mode" in names_in(key) for choice in choices for key in choice):
            raise ModelError("The state 'mode' is moved by Switching itself, so none of its motions may move it.")
        if not are_grouped_alike(choices):
            choices = list(regroup(choices, x))
        one_hot = np.stack([x.mode == k for k in range(len(choices))], axis=1) * 1.0
        distributions: dict[Any, Any] = {"mode": Categorical(one_hot @ step.evaluate(self._probabilities))}
        for key in dict.fromkeys(key for choice in choices for key in choice):
            default = next(choice[key] for choice in choices if key in choice)
            options = [choice.get(key, default) for choice in choices]
            if all(option is default for option in options):
                distributions[key] = default
            else:
                is_vector = not default.event_ndim and (isinstance(key, tuple) or x[key].ndim > 1)
                distributions[key] = Mixture(options, one_hot[:, None] if is_vector else one_hot)
        return distributions

    def _probabilities(self, step: Step) -> np.ndarray:
        """Return the modes' transition matrix over the gap, by scaling and squaring."""
        generator = self.rates - np.where(np.eye(len(self.rates)), np.sum(self.rates, axis=1), 0.0)
        n_halvings, n_terms = series_plan(generator, step.dt)
        chances = np.clip(short_exponential(generator * (step.dt * 0.5**n_halvings), n_terms), 0, 1)
        for _ in range(n_halvings):
            chances = chances @ chances
            chances = chances / chances.sum(axis=1, keepdims=True)
        return chances
