"""The extended and unscented Kalman filters, and their smoothers."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from smc.distributions.frozen import as_distribution
from smc.distributions.special import wrap
from smc.engine import probing
from smc.engine.calling import Caller
from smc.engine.plan import ENGINES, Planner, Recipe
from smc.errors import InvalidValueError, ModelError, check_choice
from smc.kalman.linear import exact_recursion
from smc.kalman.recursion import Recursion
from smc.kernels.gaussian import MOVE
from smc.results.estimate import GaussianEstimate
from smc.ssm import laws
from smc.ssm.components import Observation, defines
from smc.ssm.gaussians import changed_move, initial_moments, matched, replaced
from smc.ssm.layout import Layout, names_in
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.schedule import Part, Schedule
from smc.ssm.steering import Steering
from smc.ssm.views import States, Step, only
from smc.tracing.checks import FINITE, require
from smc.tracing.derivatives import FINE, jacobian
from smc.tracing.symbol import spread
from smc.tracing.ufuncs import FLOAT

_DIRECTION, _NOISE = "direction of the probe", "noise of the probe"
_ADVICE = "Use smc.particle_filter, with method='rao_blackwell' if some states are linear."
_WHOLE = "The state {!r} is a random whole number, which a Gaussian cannot stand for. " + _ADVICE


def extended_kalman_filter(model: StateSpaceModel, data: Any, *, engine: str = "auto") -> GaussianEstimate:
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


def unscented_kalman_filter(model: StateSpaceModel, data: Any, *, engine: str = "auto") -> GaussianEstimate:
    """As `extended_kalman_filter`, with means and covariances taken over sigma points instead of by Jacobians.

    For d states, the 2d + 1 points lie ``sqrt(max(d, 3))`` deviations out, so that no weight is negative.
    """
    return _filter(model, data, engine, unscented=True, keep_links=False).estimate("Unscented Kalman filter")


def extended_kalman_smoother(
    model: StateSpaceModel, data: Any, *, n_paths: int | None = None, engine: str = "auto", rng: Any = None
) -> GaussianEstimate:
    """As `kalman_smoother`, on the linearisation that `extended_kalman_filter` makes."""
    run = _filter(model, data, engine, unscented=False, keep_links=True)
    run.smooth(n_paths, rng)
    return run.estimate("Extended Kalman smoother")


def unscented_kalman_smoother(
    model: StateSpaceModel, data: Any, *, n_paths: int | None = None, engine: str = "auto", rng: Any = None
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
        if not defines(sensor, "distribution"):
            raise ModelError(f"{type(sensor).__name__} has only log_likelihood, so its mean is not known. {_ADVICE}")
    planner = Planner(Schedule.on_data(specification, data, "linear"), engine, 1000)
    for key, law in specification.initial.items():
        for name in names_in(key):
            if planner.rehearsal.dtypes[name] != FLOAT and as_distribution(law) is not None:
                raise ModelError(_WHOLE.format(name))
    n_noises = 0
    while True:
        try:
            return _run(planner, n_noises, unscented, keep_links)
        except _MoreNoiseError as error:
            n_noises = error.size


def _run(planner: Planner, n_noises: int, unscented: bool, keep_links: bool) -> Recursion:
    model = planner.schedule.model
    layout, d = model.layout, len(model.layout.labels)
    sizes = [(d, n_noises or d, MOVE) if part.moves else _sensor_sizes(part, model) for part in planner.schedule.parts]
    k, m = (max((size[place] for size in sizes), default=1) for place in (0, 1))
    probed = layout.extended({_DIRECTION: (d,), _NOISE: (max(m, 2 * k),)})
    parts = [
        dataclasses.replace(part, law=_Probe(part, size[1], unscented), layout=probed, derived=True)
        for part, size in zip(planner.schedule.parts, sizes, strict=True)
    ]
    caller = Caller(planner.plan(Recipe(planner.schedule.revise(parts, probed), model.start)))
    mean, root, gaussian = initial_moments(layout, replaced(model.initial, matched))
    if not gaussian.all():
        raise ModelError(f"The start of {layout.labels[gaussian.argmin()]!r} draws labels. {_ADVICE}")
    run = Recursion(planner.schedule, np.column_stack([mean, root]), (k, probing.n_new_columns(d, m)), keep_links)
    maps = np.array([(0, *size) for size in sizes], np.int64).reshape(-1, 4)[caller.owners]
    inputs = caller.arguments, unscented, maps, caller.first_call, run.readings, run.angular
    state = layout.angular().astype(np.int64), run.W, run.mean, run.peaks, np.zeros(len(model.columns))
    found = np.empty((2 * k, 2 * (d + m) + 1))
    try:
        run.filter(functools.partial(probing.forward, *inputs, *state, found), caller.failure)
    except InvalidValueError as error:
        where = "at sigma points, a few deviations from the mean" if unscented else "at the mean"
        error.add_note(f"This filter calls the model {where}, whatever the range of the states. {_ADVICE}")
        raise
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

    def __call__(self, _: Layout, component: Any, x: States, step: Step, rng: Any) -> dict[str, Any]:
        layout, n = self.part.layout, len(x)
        own, noise = only(layout.shapes, x), x[_NOISE][:, : self.n_noises]
        steering = Steering(lambda x, rng: self._draw(component, x, step, rng), own, rng or np.random.default_rng(0))
        if steering.has_other_draws:
            raise ModelError(f"It draws labels, or calls rng for noise that is not normal. {_ADVICE}")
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
            moved = {name: own[name] + shifts[name] if own[name].dtype == FLOAT else own[name] for name in own}
            difference = outputs(steering.probe(length * noise, States(moved, n))) - values
            return np.where(angular, wrap(difference), difference)

        slopes = jacobian(change, 0.0, (n, 1), steering.graph, FINE)[:, :, 0]
        require(slopes, FINITE, "each slope at the mean (the unscented filter needs none)")
        return {"values": values, "slopes": slopes}

    def _draw(self, component: Any, x: States, step: Step, rng: Any) -> dict[Any, Any]:
        layout = self.part.layout
        if isinstance(component, Observation):
            gaussians = replaced(component.distribution(x, step), lambda law: law._gaussian())
            return laws.draw(gaussians, dict.fromkeys(component.columns, ()), len(x), rng, "column")
        if self.part.law is laws.reset:
            return laws.reset(layout, component, x, step, rng)
        states = changed_move(matched, layout, component, x, step, rng)
        for name, value in states.items():
            if value.dtype == FLOAT != x[name].dtype:
                raise ModelError(_WHOLE.format(name))
        return states
