"""What the extended and unscented filters share: each finds its affine maps by calling the model at some points.

A call is a function of the states x, and of standard normal noise u. A point holds x, then a direction in x, then u.
The points lie along the columns of the states' factor. So the slopes that come back are already rows of a factor, and
no covariance is ever inverted.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from smc.distributions.symmetric import gaussian_approximation
from smc.engine.calling import CALLER, Arguments, Caller
from smc.engine.feynman_kac import FeynmanKac
from smc.engine.preparation import ENGINES, PreparedModel
from smc.engine.reloading import Reloader
from smc.errors import InvalidValueError, ModelError, check_choice
from smc.gaussian.kalman import exact_recursion
from smc.gaussian.passes import COLUMN, MOVE, NOISES, OUTPUTS
from smc.gaussian.recursion import Kept, Recursion, angular_columns
from smc.gaussian.state import State
from smc.gaussian.step import compress
from smc.gaussian.suitability import ADVICE, refuse_whole_numbers, require_distributions, warn_of_blind_sensors
from smc.gaussian.workspace import N_KEPT, N_STATES, Workspace
from smc.kernels.compiler import Kernel, floats, inlined, integers
from smc.kernels.elementary import wrap
from smc.kernels.intrinsics import at
from smc.ssm.bound import Component
from smc.ssm.evaluation import evaluate
from smc.ssm.factors import Conditional
from smc.ssm.gaussians import initial_moments, matched
from smc.ssm.inputs import Inputs
from smc.ssm.model import StateSpaceModel, specify
from smc.ssm.parts import Part
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.schedule import Schedule
from smc.ssm.specification import Specification
from smc.ssm.views import States, only
from smc.tracing.symbol import spread
from smc.tracing.ufuncs import FLOAT
from smc.typing import Data

DIRECTION, NOISE = "direction of the point", "noise of the point"


class Evaluations(NamedTuple):
    """The `model` that a nonlinear filter's kernel is given.

    Attributes
    ----------
    n_draws : array
        For each call, how many normal draws it makes.
    points, outputs : array
        Room for the points of one call, and for what it returns at each.
    spreads : array
        For each observed column, the largest slope that its prediction last had.
    """

    caller: Arguments
    n_draws: np.ndarray
    is_angle_state: np.ndarray
    is_angle_column: np.ndarray
    points: np.ndarray
    outputs: np.ndarray
    spreads: np.ndarray


EVALUATIONS = types.NamedTuple(
    [CALLER, integers(), integers(), integers(), floats(2), floats(2), floats()], Evaluations
)


class Approximation(NamedTuple):
    """What sets one nonlinear filter apart.

    Attributes
    ----------
    kernel : Kernel
        Its forward pass.
    at_points : function
        Given a part, its draws and some points, it returns the arrays that the kernel is to get for them.
    n_new_columns : function
        Given the numbers of states and of draws, it returns how many columns a call adds to the factor.
    where : str
        Words for the points at which it calls the model.
    """

    kernel: Kernel
    at_points: Callable[[Part, Reparameterisation, States], dict[str, Any]]
    n_new_columns: Callable[[int, int], int]
    where: str


def approximate(
    approximation: Approximation, model: StateSpaceModel, data: Data, engine: str, keeps: Kept
) -> Recursion:
    """Return the finished forward pass of a nonlinear filter."""
    check_choice("engine", engine, ENGINES)
    specification = specify(model)
    if specification.diffuse:
        with only_if_linear(specification):
            return exact_recursion(specification, data, keeps)
    require_means(specification)
    run = ApproximateRecursion(approximation, Schedule.on_data(specification, data, "linear"), engine, keeps)
    run.filter()
    run.review()
    return run


@contextlib.contextmanager
def only_if_linear(model: Specification) -> Iterator[None]:
    """Explain the errors of the exact filter, which stands in for a nonlinear one when the start is diffuse."""
    try:
        yield
    except ModelError as error:
        raise ModelError(
            f"{_no_point(model)} Without one, the model must suit kalman_filter, which says: {error}"
        ) from error


def require_means(model: Specification) -> None:
    """Raise `ModelError` unless the start and each sensor have a mean."""
    if model.diffuse:
        raise ModelError(_no_point(model))
    require_distributions(model)


def _no_point(model: Specification) -> str:
    return f"A Diffuse() start gives no point to linearise around. Give {model.diffuse[0]!r} a proper one."


class MoreDrawsError(ModelError):
    """A move makes more normal draws than the points have room for."""

    n_draws = 0


class ApproximateRecursion(Recursion):
    """A nonlinear filter. How many draws a move makes is known only once it is called, so it may have to begin again.

    Attributes
    ----------
    start : State
        It is zero if a part of the schedule draws the start.
    """

    def __init__(
        self, approximation: Approximation, schedule: Schedule, engine: str, keeps: Kept, start: State | None = None
    ) -> None:
        model = schedule.model
        if not len(schedule.timeline.parameters):
            refuse_whole_numbers(schedule)
        prepared = PreparedModel(schedule, engine, 1000, dict.fromkeys(model.layout.shapes, FLOAT))
        if not len(schedule.timeline.parameters):
            warn_of_blind_sensors(prepared)
        start = start or matched_start(model)
        self.start = start.only_diffuse() if schedule.has_start_part else start
        self.by_points = linearise(approximation, prepared, StandIns(), len(start.mean))
        super().__init__(self.by_points, self.start, keeps)

    def restart(self, state: State) -> None:
        self.start = state
        super().restart(state)

    def filter(self, n_rows: int | None = None) -> None:
        while True:
            try:
                return super().filter(n_rows)
            except MoreDrawsError as error:
                self.by_points = self.by_points.with_room(error.n_draws)
                self._attach(self.by_points, self.start)


def matched_start(model: Specification) -> State:
    """Return the Gaussian with the moments of a model's start."""
    mean, factor, is_gaussian = initial_moments(model.initial_distribution(1).map(matched))
    if not is_gaussian.all():
        raise ModelError(f"The start of {model.layout.labels[is_gaussian.argmin()]!r} draws labels. {ADVICE}")
    return State.of(mean, factor)


class StandIns:
    """The Gaussians that stand in for a model's distributions. A move may give `n_extras` outputs after the states."""

    n_extras = 0

    def draw(self, part: Part, component: Component, x: States, inputs: Inputs, rng: Any) -> dict[Any, Any]:
        """Draw a call's outputs from its Gaussians."""
        if part.role == "reset":
            return part.operation(component, x, inputs, rng)
        return self.gaussians(part, evaluate(component, x, inputs, rng)).draw(rng)

    def gaussians(self, part: Part, conditional: Conditional) -> Conditional:
        for factor in conditional.factors:
            # A distribution on the circle wraps by itself, but the Gaussian that stands in for it does not.
            is_circular = getattr(factor.distribution, "_circular", False)
            if is_circular and part.role != "start" and not factor.is_angle.all():
                raise ModelError(
                    f"{factor.key!r} has a distribution on the circle, so this filter needs it listed in angles=."
                )
        return conditional.map(matched if part.moves else gaussian_approximation)


def linearise(approximation: Approximation, prepared: PreparedModel, stand_ins: StandIns, n_draws: int) -> ByPoints:
    """Return a linearisation with room for at least so many draws in each move."""
    while True:
        try:
            return ByPoints(approximation, prepared, stand_ins, n_draws)
        except MoreDrawsError as error:
            n_draws = error.n_draws


class ByPoints:
    """The `Linearisation` of a nonlinear filter, with room for so many draws in each move."""

    def __init__(
        self, approximation: Approximation, prepared: PreparedModel, stand_ins: StandIns, n_move_draws: int
    ) -> None:
        self.schedule = schedule = prepared.schedule
        self.kernel = approximation.kernel
        self._where = approximation.where
        self._made_from = approximation, prepared, stand_ins
        model, d = schedule.model, len(schedule.layout.labels)
        calls = np.zeros((len(schedule.parts), 5), np.int64)
        n_draws = np.zeros(len(calls), np.int64)
        for place, part in enumerate(schedule.parts):
            columns = part.component.columns
            n_draws[place] = n_move_draws if part.moves else len(columns)
            calls[place, OUTPUTS] = d + stand_ins.n_extras if part.moves else len(columns)
            calls[place, NOISES] = approximation.n_new_columns(d, n_draws[place])
            calls[place, COLUMN] = MOVE if part.moves else model.columns.index(columns[0])

        most_outputs, most_draws = int(calls[:, OUTPUTS].max(initial=1)), int(n_draws.max(initial=1))
        layout = model.layout.extended({DIRECTION: (d,), NOISE: (max(most_draws, 2 * most_outputs),)})
        parts = []
        for part, n in zip(schedule.parts, n_draws.tolist(), strict=True):
            operation = _AtPoints(approximation, stand_ins, part, n)
            parts.append(dataclasses.replace(part, operation=operation, layout=layout, derived=True))
        self._caller = caller = Caller(prepared.backend(FeynmanKac(schedule.revise(parts, layout))))
        self.reason = caller.backend.reason
        reloader = Reloader(prepared, caller.backend)
        self.take_rows = reloader.take_rows
        self.time_reloader = reloader.time_reloader
        self._first_spreads = np.zeros(len(model.columns))
        self.calls = calls[caller.owners]
        self.first_call = caller.first_call
        n_points = 3 * (d + most_draws) + 1
        self.model = Evaluations(
            caller.arguments,
            n_draws[caller.owners],
            is_angle_state=np.pad(model.layout.angular(), (0, stand_ins.n_extras)).astype(np.int64),
            is_angle_column=angular_columns(model.layout, model.columns).astype(np.int64),
            points=np.zeros((2 * d + most_draws, n_points)),
            outputs=np.zeros((2 * most_outputs, n_points)),
            spreads=np.zeros(len(model.columns)),
        )

    def failure(self, row: int) -> BaseException | None:
        error = self._caller.failure(row)
        if isinstance(error, InvalidValueError):
            error.add_note(f"This filter calls the model {self._where}, whatever the range of the states. {ADVICE}")
        return error

    def take_parameters(self) -> None:
        self._caller.backend.take_parameters()
        self.model.spreads.fill(0.0)

    def resume(self, spreads: np.ndarray) -> None:
        """Go on from the `Evaluations.spreads` that earlier rows have left."""
        self._first_spreads = self.model.spreads[:] = spreads

    def with_room(self, n_draws: int) -> ByPoints:
        """Return a linearisation that begins as this one did, and has room for more draws."""
        larger = linearise(*self._made_from, n_draws)
        larger.resume(self._first_spreads)
        return larger


@dataclasses.dataclass(frozen=True)
class _AtPoints:
    """The operation by which a kernel calls a part at its points."""

    approximation: Approximation
    stand_ins: StandIns
    part: Part
    n_draws: int

    def __call__(self, component: Component, points: States, inputs: Inputs, rng: Any) -> dict[str, Any]:
        draws = Reparameterisation(
            lambda x, generator: self.stand_ins.draw(self.part, component, x, inputs, generator),
            only(self.part.layout.shapes, points),
            rng or np.random.default_rng(0),
        )
        if draws.has_other_draws:
            raise ModelError(
                f"It draws labels, or noise from rng that is not normal or lacks the particles' axis first. {ADVICE}"
            )
        if draws.size > self.n_draws:
            error = MoreDrawsError()
            error.n_draws = draws.size
            raise error
        return self.approximation.at_points(
            self.part, draws, States({**points, NOISE: points[NOISE][:, : self.n_draws]}, len(points))
        )


def side_by_side(draws: Reparameterisation, drawn: dict[Any, Any]) -> Any:
    """Return some drawn states or readings as one array of floats, with shape (points, outputs)."""
    return np.column_stack([spread(draws.graph, value, value.shape).astype(FLOAT) for value in drawn.values()])


@inlined
def centre_points(evaluations: Evaluations, g: Workspace, n_points: int) -> None:
    """Make the states' factor triangular, and put some points at the mean, with no direction and no noise."""
    compress(g)
    d = g.sizes[N_STATES]
    for i in range(len(evaluations.points)):
        if i < d and evaluations.is_angle_state[i]:
            g.mean[i] = wrap(g.mean[i])
        row, centre = at(evaluations.points[i], 0), g.mean[i] if i < d else 0.0
        for point in range(n_points):
            row[point] = centre


@inlined
def note_scales(evaluations: Evaluations, g: Workspace, n_outputs: int, first_column: int) -> None:
    """Tell `update` how large the rounding in a sensor's outputs may be, from their sizes now and last time."""
    if first_column == MOVE:
        return
    for output in range(n_outputs):
        row, column = g.sizes[N_KEPT] + output, first_column + output
        g.peaks[row] = 0.0
        g.output_scales[output] = evaluations.spreads[column] + 0.01 * abs(g.mean[row])
        evaluations.spreads[column] = 0.0
        for j in range(g.sizes[N_STATES]):
            evaluations.spreads[column] = max(evaluations.spreads[column], abs(g.factor[row, j]))
