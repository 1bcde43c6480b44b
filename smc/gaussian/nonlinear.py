"""The extended and unscented Kalman filters, and their smoothers."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.distributions import Distribution
from smc.engine import probing
from smc.engine.calling import Caller
from smc.engine.plan import ENGINES, Planner, Recipe
from smc.errors import InvalidValueError, ModelError, check_choice, warn
from smc.gaussian.kalman import exact_recursion
from smc.gaussian.recursion import Recursion, State
from smc.kernels.gaussian import MOVE
from smc.results.estimate import GaussianEstimate
from smc.ssm.bound import Component
from smc.ssm.dry_run import DryRun, dry_run
from smc.ssm.evaluation import evaluate
from smc.ssm.gaussians import GaussianReading, initial_moments, matched
from smc.ssm.inputs import Inputs
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.parts import Part
from smc.ssm.recording import recorded
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.schedule import Schedule
from smc.ssm.views import States, only
from smc.tracing.checks import FINITE, require, unchecked
from smc.tracing.derivatives import FINE, jacobian
from smc.tracing.symbol import spread
from smc.tracing.ufuncs import BOOL, FLOAT
from smc.tracks import per_track

_DIRECTION, _NOISE = "direction of the probe", "noise of the probe"
_ADVICE = "Use smc.particle_filter, with method='rao_blackwell' if some states are linear."


@per_track
@recorded
def extended_kalman_filter(
    model: StateSpaceModel, data: Any, *, engine: str = "auto", by: Hashable = None, n_jobs: int = 1
) -> GaussianEstimate:
    """A Gaussian approximation to the filter, with the model linearised at each step around the current mean.

    Jacobians are exact if the model can be traced, and are taken by finite differences if not. A continuous law
    that is not Gaussian, or a sensor's law of counts, is replaced by the Gaussian with its mean and variance.
    On a linear-Gaussian model the answer is that of `kalman_filter`. On any other, its error is not known: check it
    against `particle_filter`.

    Parameters
    ----------
    model : StateSpaceModel
        With states that are real numbers, and sensors that define `distribution`. A simulator may draw only normals.
    data : DataFrame, Series or array
    engine : {"auto", "compiled", "numpy"}
    by : column or index level, optional
        Tells apart the tracks in one long frame. The result is then a `Tracks`, and `model` may be a function that
        builds each track's model from its rows.
    n_jobs : int
        How many workers share out those tracks; -1 is one for each core.

    Returns
    -------
    GaussianEstimate

    References
    ----------
    Särkkä and Svensson (2023), Bayesian Filtering and Smoothing, chapters 7, 8, 13 and 14.

    Examples
    --------
    >>> class Ruler(smc.Observation):
    ...     columns = ["distance"]
    ...
    ...     def distribution(self, x, step):
    ...         return {"distance": smc.Normal(np.hypot(x.east, 30.0), 0.1)}
    >>> model = smc.StateSpaceModel({"east": smc.Normal(41, 2)}, smc.LinearGaussianTransition(1, 0.01), Ruler())
    >>> smc.extended_kalman_filter(model, [50.0, 50.0]).mean.east.round(1).tolist()
    [40.0, 40.0]
    """
    return _filter(model, data, engine, unscented=False, keep_links=False).estimate("Extended Kalman filter")


@per_track
@recorded
def unscented_kalman_filter(
    model: StateSpaceModel, data: Any, *, engine: str = "auto", by: Hashable = None, n_jobs: int = 1
) -> GaussianEstimate:
    """As `extended_kalman_filter`, with means and covariances taken over sigma points instead of by Jacobians.

    For d states, the 2d + 1 points lie ``sqrt(max(d, 3))`` deviations out, so that no weight is negative.
    """
    return _filter(model, data, engine, unscented=True, keep_links=False).estimate("Unscented Kalman filter")


@per_track
@recorded
def extended_kalman_smoother(
    model: StateSpaceModel,
    data: Any,
    *,
    n_paths: int | None = None,
    engine: str = "auto",
    rng: Any = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> GaussianEstimate:
    """As `kalman_smoother`, on the linearisation that `extended_kalman_filter` makes."""
    run = _filter(model, data, engine, unscented=False, keep_links=True)
    run.smooth(n_paths, rng)
    return run.estimate("Extended Kalman smoother")


@per_track
@recorded
def unscented_kalman_smoother(
    model: StateSpaceModel,
    data: Any,
    *,
    n_paths: int | None = None,
    engine: str = "auto",
    rng: Any = None,
    by: Hashable = None,
    n_jobs: int = 1,
) -> GaussianEstimate:
    """As `kalman_smoother`, on the linearisation that `unscented_kalman_filter` makes."""
    run = _filter(model, data, engine, unscented=True, keep_links=True)
    run.smooth(n_paths, rng)
    return run.estimate("Unscented Kalman smoother")


class _MoreNoiseError(ModelError):
    """A call makes more normal draws than the probes have room for."""

    size = 0


def _filter(model: StateSpaceModel, data: Any, engine: str, unscented: bool, keep_links: bool) -> Recursion:
    check_choice("engine", engine, ENGINES)
    specification = specify(model)
    if specification.diffuse:
        try:
            return exact_recursion(Schedule.on_data(specification, data, "linear"), keep_links)
        except ModelError as error:
            raise ModelError(
                f"A Diffuse() start gives no point to linearise around. Give {specification.diffuse[0]!r} a proper law."
                f" Without one, the model must suit kalman_filter, which says: {error}"
            ) from error
    for sensor in specification.sensors:
        if not sensor.has_distribution:
            raise ModelError(f"{sensor.name} has only log_likelihood, so its mean is not known. {_ADVICE}")
    floats = dict.fromkeys(specification.layout.shapes, FLOAT)
    schedule = Schedule.on_data(specification, data, "linear")
    _refuse_whole_numbers(schedule)
    planner = Planner(schedule, engine, 1000, floats)
    _warn_of_blind_sensors(planner)
    n_noises = 0
    while True:
        try:
            return _run(planner, n_noises, unscented, keep_links)
        except _MoreNoiseError as error:
            n_noises = error.size


def _refuse_whole_numbers(schedule: Schedule) -> None:
    trial = functools.cache(lambda: dry_run(schedule))
    for factor in schedule.model.initial_distribution(1).factors:
        is_drawn = getattr(factor.distribution, "discrete", False)
        is_given = factor.distribution is None and factor.value.dtype.kind != "f"
        for name in factor.names:
            if is_drawn or (is_given and trial().dtypes[name] != FLOAT and _stays_whole(schedule, trial(), name)):
                raise ModelError(f"The state {name!r} is a whole number, which a Gaussian cannot stand for. {_ADVICE}")


def _stays_whole(schedule: Schedule, trial: DryRun, name: str) -> bool:
    """Return whether the transition makes it one, as opposed to passing on a start that was written without a point."""
    given = trial.states | {name: trial.states[name].astype(FLOAT)}
    try:
        moves = (moved for part in schedule.parts if part.role == "move" for moved in trial.results(part, states=given))
        return trial.dtypes[name] == BOOL or any(moved[name].dtype != FLOAT for moved in filter(None, moves))
    except (IndexError, TypeError):
        return True


def _warn_of_blind_sensors(planner: Planner) -> None:
    """A Gaussian filter learns only from a reading's mean, so it ignores a state that sets only its spread."""

    def moments(sensor: Component, x: States, inputs: Inputs, rng: Any) -> Any:
        return [GaussianReading.of(factor, x).law for factor in evaluate(sensor, x, inputs).observed()]

    trial = planner.trial
    others = {name: 1.5 * value + 0.7 for name, value in trial.states.items()}
    for part in (part for part in planner.schedule.parts if not part.moves):
        with unchecked():
            first, second = (trial.results(part, moments, states=states) for states in (trial.states, others))
        if None not in first + second and any(map(_is_blind, zip(*first, strict=False), zip(*second, strict=False))):
            warn(
                f"The states set only the spread of a reading of {part.component.name}, not its mean, so "
                f"this filter learns nothing from it. {_ADVICE}"
            )
            return


def _is_blind(first: Sequence[Distribution], second: Sequence[Distribution]) -> bool:
    """Return whether a reading's distributions at some steps differ, between two sets of states, in spread alone."""
    pairs = list(zip(first, second, strict=False))
    if not all(np.array_equal(one.mean, other.mean) for one, other in pairs):
        return False
    return any(not np.allclose(one.std, other.std, atol=0) for one, other in pairs)


def _run(planner: Planner, n_noises: int, unscented: bool, keep_links: bool) -> Recursion:
    model = planner.schedule.model
    layout, d = model.layout, len(model.layout.labels)
    sizes = [(d, n_noises or d, MOVE) if part.moves else _sensor_sizes(part, model) for part in planner.schedule.parts]
    k, m = (max((size[place] for size in sizes), default=1) for place in (0, 1))
    probed = layout.extended({_DIRECTION: (d,), _NOISE: (max(m, 2 * k),)})
    parts = [
        dataclasses.replace(part, operation=_Probe(part, size[1], unscented), layout=probed, derived=True)
        for part, size in zip(planner.schedule.parts, sizes, strict=True)
    ]
    caller = Caller(planner.plan(Recipe(planner.schedule.revise(parts, probed), model.start)))
    mean, root, gaussian = initial_moments(model.initial_distribution(1).map(matched))
    if not gaussian.all():
        raise ModelError(f"The start of {layout.labels[gaussian.argmin()]!r} draws labels. {_ADVICE}")
    run = Recursion(
        planner.schedule, State.at(np.column_stack([mean, root])), (k, probing.n_new_columns(d, m)), keep_links
    )
    maps = np.array([(0, *size) for size in sizes], np.int64).reshape(-1, 4)[caller.owners]
    inputs = caller.arguments, unscented, maps, caller.first_call, run.readings, run.angular
    state = layout.angular().astype(np.int64), run.W, run.mean, run.peaks, np.zeros(len(model.columns))
    found = np.empty((2 * k, 3 * (d + m) + 1))
    try:
        run.filter(functools.partial(probing.forward, *inputs, *state, found), caller.failure)
    except InvalidValueError as error:
        where = "at sigma points, a few deviations from the mean" if unscented else "at the mean"
        error.add_note(f"This filter calls the model {where}, whatever the range of the states. {_ADVICE}")
        raise
    run.review()
    return run


def _sensor_sizes(part: Part, model: Any) -> tuple[int, int, int]:
    columns = list(part.component.columns)
    return len(columns), len(columns), model.columns.index(columns[0])


@dataclasses.dataclass(frozen=True)
class _Probe:
    """A part as `engine.probing` calls it: its outputs for given noise, or their values and slopes in a direction."""

    part: Part
    n_noises: int
    unscented: bool

    def __call__(self, component: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        layout, n = self.part.layout, len(x)
        own, noise = only(layout.shapes, x), x[_NOISE][:, : self.n_noises]
        steering = Reparameterisation(
            lambda x, rng: self._draw(component, x, inputs, rng), own, rng or np.random.default_rng(0)
        )
        if steering.has_other_draws:
            raise ModelError(
                f"It draws labels, or noise from rng that is not normal or lacks the particles' axis first. {_ADVICE}"
            )
        if steering.size > self.n_noises:
            error = _MoreNoiseError()
            error.size = steering.size
            raise error

        def outputs(drawn: dict[Any, Any]) -> Any:
            parts = [spread(steering.graph, value, value.shape).astype(FLOAT) for value in drawn.values()]
            return np.column_stack(parts)

        if self.unscented:
            return {"values": outputs(steering.finish(noise))}
        values = outputs(steering.centre)
        angular = layout.angular() if self.part.moves else np.array([c in layout.angles for c in component.columns])

        def change(length: Any) -> Any:
            shifts = layout.split(length * x[_DIRECTION], dict.fromkeys(layout.shapes, FLOAT))
            moved = {name: own[name] + shifts[name] for name in own}
            found = outputs(steering.probe(length * noise, States(moved, n)))
            return np.where(angular, values + wrap(found - values), found)

        slopes = jacobian(change, values, (n, 1), steering.graph, FINE)[:, :, 0]
        require(slopes, FINITE, "each slope at the mean (the unscented filter needs none)")
        return {"values": values, "slopes": slopes}

    def _draw(self, component: Component, x: States, inputs: Inputs, rng: Any) -> dict[Any, Any]:
        """Draw from the Gaussians that stand in for a call's distributions."""
        if self.part.role == "reset":
            return self.part.operation(component, x, inputs, rng)
        conditional = evaluate(component, x, inputs, rng)
        for factor in conditional.factors:
            # A distribution on the circle wraps by itself, but the Gaussian that stands in for it does not.
            if getattr(factor.distribution, "_circular", False) and not factor.is_angle.all():
                raise ModelError(f"{factor.key!r} has a law on the circle, so this filter needs it listed in angles=.")
        return conditional.map(matched if self.part.moves else lambda law: law._gaussian()).draw(rng)
