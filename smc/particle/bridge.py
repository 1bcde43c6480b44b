"""Guides all the moves between two readings, by backward filtering and forward guiding.

In the row of the reading, each particle goes back to where the gap began, and makes three passes.

1. Forward with no noise. This gives the path around which the moves are linearised, and the spread at its end.
   Within that spread, the readings are linearised around their most probable states.
2. Backward. The readings are carried over each move, to become a linear reading of the states before it:
   ``residuals = slopes @ (states - path) + unit noise``.
3. Forward, with each move's normal draws conditioned on that reading. The sensors themselves guide the last.

For a linear-Gaussian model, that is the locally optimal proposal for the whole gap. For any other it may mislead, so a
share of the particles crosses the gap unguided. Each step keeps its part of the path and its reading in a slot.

References
----------
van der Meulen and Schauer (2020), Automatic backward filtering forward guiding for Markov processes and graphical
models.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from smc.angles import wrap
from smc.particle.gaps import MOST_STEPS, GapSteps
from smc.particle.guidance import Aim, Guide, Linearised, defended, reparameterised
from smc.particle.square_roots import solve_lower, times, triangularise
from smc.schedule.steps import Replay, Steps
from smc.ssm.bound import Component
from smc.ssm.factors import wrap_angles
from smc.ssm.gaussians import transported
from smc.ssm.inputs import Inputs
from smc.ssm.layout import Layout
from smc.ssm.operations import DENSITY
from smc.ssm.parts import Operation, Part
from smc.ssm.reparameterisation import Reparameterisation
from smc.ssm.schedule import Schedule
from smc.ssm.views import States, graph_in, only
from smc.tracing.checks import unchecked
from smc.tracing.derivatives import COARSE_STEP, jacobian
from smc.tracing.graph import sparse_algebra
from smc.tracing.symbol import spread
from smc.tracing.ufuncs import FLOAT
from smc.typing import Array

_DEFENSIVE_SHARE = 0.3
_PASSES_OF_THE_END = 3
_NUDGE = 1e-4  # On real arrays, a state's slopes are taken over a part of this share of its size.

# The columns beside the states. A reading holds its residuals and then its slopes.
_ORIGIN = "states where the gap began"
_SPREAD = "square root of the covariance around the path"
_READING = "reading of the present states"
_IS_GUIDED = "whether the gap is guided"
_LOG_RATIO = "log-ratio of the guided density so far"
_PATH = "states of the step's path"
_STEP_READING = "reading of the states after the step"

BySensors = Callable[[Steps], Iterator[tuple[Steps, Guide]]]


class Bridges(NamedTuple):
    """The parts that guide the gaps, their layout and window, and the rows that go back to an earlier one."""

    parts: list[Part]
    layout: Layout
    window: tuple[str, ...] = ()
    redrawing_rows: Sequence[int] = ()

    def origins(self, schedule: Schedule) -> np.ndarray:
        """Return `FeynmanKac.origins`."""
        origins = np.where(schedule.weighed, 0, -1)
        if len(self.redrawing_rows):
            origins[self.redrawing_rows] = self.layout.columns[_ORIGIN].start
        return origins


def bridges(gaps: Sequence[GapSteps], layout: Layout, by_sensors: BySensors, n_passes: int) -> Bridges:
    """Return the bridges over some gaps. `by_sensors` groups steps by the sensors in the rows where they are called."""
    if not gaps:
        return Bridges([], layout)
    moves = next(gap for gap in gaps if gap.part.role == "move")
    groups = list(by_sensors(_replayed(moves, (moves.reading_rows >= 0) & (moves.positions == moves.lengths - 1))))
    any_guide = groups[0][1]
    d = len(any_guide.layout.labels)
    reading = (max(_n_readings(guide) for _, guide in groups) * (1 + d),)
    shapes = {_ORIGIN: (d,), _SPREAD: (d * d,), _READING: reading, _IS_GUIDED: (), _LOG_RATIO: ()}
    layout = layout.extended(shapes | {_PATH: (d,), _STEP_READING: reading})

    def part(operation: Operation, steps: Steps) -> Part:
        return dataclasses.replace(moves.part, operation=operation, steps=steps, layout=layout, derived=True)

    anchors = [anchor for gap in gaps for anchor in _anchoring_parts(gap, layout, any_guide)]
    passes = []
    for last_moves, guide in groups:
        bridge = _Bridge(guide, None)
        passes.append(part(bridge.read_path, _placed(last_moves, 1)))
        passes.append(part(functools.partial(bridge.guide_last_move, n_passes), _placed(last_moves, 3)))
        for gap in gaps:
            bridge = _Bridge(guide, gap.part.operation if gap.part.role == "reset" else None)
            is_in_group = np.isin(gap.reading_rows, last_moves.called_rows)
            steps = _replayed(gap, is_in_group)
            earlier_steps = _replayed(gap, is_in_group & (gap.positions < gap.lengths - 1))
            passes.append(part(bridge.follow_path, _placed(steps, 0)))
            passes.append(part(bridge.carry_back, _placed(steps, 2, is_backward=True)))
            passes.append(part(bridge.guide_step, _placed(earlier_steps, 3)))
    redrawing_rows = [row for part in anchors if part.steps.replay is not None for row in part.steps.called_rows]
    return Bridges([*anchors, *passes], layout, (_PATH, _STEP_READING), redrawing_rows)


def _n_readings(guide: Guide) -> int:
    return sum(len(sensor.columns) for sensor in guide.sensors)


def _replayed(gap: GapSteps, is_chosen: np.ndarray) -> Steps:
    """Return some steps as called in their readings' rows. Each has its position in its gap as its slot."""
    replay = Replay(gap.reading_rows, gap.part.steps.places, gap.positions)
    return dataclasses.replace(gap.part.steps, replay=replay).take(np.flatnonzero(is_chosen))


def _placed(steps: Steps, number: int, is_backward: bool = False) -> Steps:
    """Return replayed steps with their places in the pass of some number. All follow the row's own sub-steps."""
    assert steps.replay is not None
    rows, _, positions = steps.replay
    first_places = steps.timeline.events.n_sub_steps[rows] + 1 + number * MOST_STEPS
    places = first_places + (MOST_STEPS - 1 - positions if is_backward else positions)
    return dataclasses.replace(steps, replay=steps.replay._replace(places=places))


def _anchoring_parts(gap: GapSteps, layout: Layout, guide: Guide) -> Iterator[Part]:
    """Yield parts that note the states where a gap begins in an empty row, and go back to them in the reading's row."""
    bridge = _Bridge(guide, None)
    is_first = (gap.reading_rows >= 0) & (gap.positions == 0) & ~gap.is_replaced
    if not is_first.any():
        return
    part = dataclasses.replace(gap.part, layout=layout, derived=True)
    is_early = (part.steps.to_come > 0) | (part.role == "reset")  # as is the step itself, in an auxiliary filter
    for early in (True, False):
        steps = part.steps.take(np.flatnonzero(is_first & (is_early == early)))
        yield dataclasses.replace(part, operation=bridge.note_origin, steps=steps, early=early)
    rows = gap.reading_rows[is_first]
    replay = Replay(rows, np.zeros_like(rows), np.full_like(rows, -1))
    steps = dataclasses.replace(part.steps.take(np.flatnonzero(is_first)), replay=replay)
    yield dataclasses.replace(part, operation=bridge.go_to_origin, steps=steps)


@dataclass(frozen=True)
class _Bridge:
    """The operations of a bridge. Each returns all the columns. Its steps are moves, unless it has a `reset`."""

    guide: Guide
    reset: Operation | None

    def note_origin(self, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Array]:
        return {**x, _ORIGIN: self._join(x)}

    def go_to_origin(self, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Array]:
        return {**x, **self._split(x[_ORIGIN], x)}

    def follow_path(self, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Array]:
        """Note the states in the step's slot, move them with no noise, and carry their spread forward."""
        before = self._join(x)
        n_particles, d = before.shape
        centre, F, G = self._expand(transition, only(transition.shapes, x), inputs, rng)
        with sparse_algebra(graph_in(x)):
            root = triangularise(np.concatenate([F @ x[_SPREAD].reshape(n_particles, d, d), G], axis=2))
        after = wrap_angles(self.guide.layout.angles, self._split(np.where(np.isfinite(centre), centre, before), x))
        return {**x, **after, _SPREAD: root.reshape(n_particles, -1), _PATH: before}

    def read_path(self, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Array]:
        """Linearise the readings at the end of the path, and choose the particles to guide."""
        states, graph = only(transition.shapes, x), graph_in(x)
        scales = self._scales(states)
        root = x[_SPREAD].reshape(*scales.shape, -1)

        def scattered(states: States, generator: Any) -> dict[str, Array]:
            with sparse_algebra(graph):
                return self._nudged(states, times(root, generator.standard_normal(scales.shape)))

        def nudged(states: States, generator: Any) -> dict[str, Array]:
            return self._nudged(states, scales * generator.standard_normal(scales.shape))

        end = Reparameterisation(scattered, states, rng)
        aim = self.guide.refine(Aim.at(self.guide.linearise(end, inputs, None), end), end, inputs, _PASSES_OF_THE_END)
        offsets = times(root, aim.limited().posterior.shift)
        around = np.where(np.isfinite(offsets), offsets, 0.0) / scales
        linear = self.guide.linearise(Reparameterisation(nudged, states, rng), inputs, around)
        with sparse_algebra(graph):
            reading = self._pack(linear.residuals, linear.slopes / scales[:, None, :], x)
        is_guided = np.where(rng.random(len(x)) < _DEFENSIVE_SHARE, 0.0, 1.0)
        zeros = {name: np.zeros_like(x[name]) for name in (_SPREAD, _LOG_RATIO)}  # The next gap starts with no spread.
        return {**x, **zeros, _READING: reading, _IS_GUIDED: is_guided}

    def carry_back(self, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Array]:
        """Put the reading and the path in the step's slot, and carry both back to before the step.

        With x' = F x + G w, a reading of A x' becomes one of A F x. Its noise has the covariance I + A G (A G)'.
        """
        n_particles, graph = len(x), graph_in(x)
        before = States(self._split(x[_PATH], x), n_particles)
        _, F, G = self._expand(transition, before, inputs, rng)
        residuals, slopes = self._unpack(x[_READING])
        k = residuals.shape[1]
        with sparse_algebra(graph):
            root = triangularise(np.concatenate([spread(graph, np.eye(k), (n_particles, k, k)), slopes @ G], axis=2))
            white = solve_lower(root, np.concatenate([residuals[:, :, None], slopes @ F], axis=2))
        reading = self._pack(white[:, :, 0], white[:, :, 1:], x)
        return {**x, **before, _READING: reading, _PATH: self._join(x), _STEP_READING: x[_READING]}

    def guide_step(self, transition: Component, x: States, inputs: Inputs, rng: Any) -> dict[str, Array]:
        """Make a step, with its draws conditioned on the reading in its slot."""
        move = self._move(transition, x, inputs, rng)
        if not move.size:
            return {**x, **wrap_angles(self.guide.layout.angles, move.centre)}
        centre = self._join(move.centre)

        def nearby(draws: Array) -> Array:
            return self._difference(self._join(move.probe(draws)), centre)

        G = jacobian(nearby, np.zeros_like(centre), (move.n, move.size), move.graph, COARSE_STEP)
        residuals, slopes = self._unpack(x[_STEP_READING])
        with sparse_algebra(move.graph):
            residuals = residuals - times(slopes, self._difference(centre, x[_PATH]))
            linear = Linearised(residuals, slopes @ G, 0.0, gaussian=True)
        return self._draw(Aim.at(linear, move), move, x, rng)

    def guide_last_move(
        self, n_passes: int, transition: Component, x: States, inputs: Inputs, rng: Any
    ) -> dict[str, Array]:
        """Make the last move, guided by the sensors, and weigh the whole gap."""
        move = self._move(transition, x, inputs, rng)
        if move.size:
            aim = Aim.at(self.guide.linearise(move, inputs, None), move)
            columns = self._draw(self.guide.refine(aim, move, inputs, n_passes), move, x, rng)
        else:
            columns = {**x, **wrap_angles(self.guide.layout.angles, move.centre)}
        return columns | {DENSITY: -defended(columns[_LOG_RATIO], _DEFENSIVE_SHARE)}

    def _expand(self, transition: Component, states: States, inputs: Inputs, rng: Any) -> tuple[Array, Array, Array]:
        """Return where a step takes some states with no noise, and its slopes F in them and G in its draws."""
        scales = self._scales(states)
        n_particles, d = scales.shape
        with unchecked():
            move = self._move(transition, states, inputs, rng)
        centre = self._join(move.centre)

        def nearby(offsets: Array) -> Array:
            nudged = States(self._nudged(states, scales * offsets[:, :d]), n_particles)
            return self._difference(self._join(move.probe(offsets[:, d:], nudged)), centre)

        slopes = jacobian(nearby, np.zeros_like(centre), (n_particles, d + move.size), move.graph, COARSE_STEP)
        with sparse_algebra(move.graph):
            return centre, slopes[:, :, :d] / scales[:, None], slopes[:, :, d:]

    def _draw(self, aim: Aim, move: Reparameterisation, x: States, rng: Any) -> dict[str, Array]:
        draws, log_ratio = aim.limited().draw(move, x[_IS_GUIDED] > 0, rng)
        states = wrap_angles(self.guide.layout.angles, move.finish(draws))
        return {**x, **states, _LOG_RATIO: x[_LOG_RATIO] + log_ratio}

    def _move(self, transition: Component, x: States, inputs: Inputs, rng: Any) -> Reparameterisation:
        if (reset := self.reset) is None:
            return reparameterised(transported, transition, x, inputs, rng)
        return Reparameterisation(lambda x, rng: reset(transition, x, inputs, rng), only(transition.shapes, x), rng)

    def _join(self, states: Any) -> Array:
        return self.guide.layout.join(states)

    def _split(self, table: Array, like: States) -> dict[str, Array]:
        layout = self.guide.layout
        return layout.split(table, {name: like[name].dtype for name in layout.shapes})

    def _difference(self, first: Array, second: Array) -> Array:
        is_angle = self.guide.layout.angular()
        return np.where(is_angle, wrap(first - second), first - second) if is_angle.any() else first - second

    def _scales(self, states: States) -> Array:
        """Return the unit in which each state is nudged. On symbols the derivatives are exact, and any will do."""
        table, graph = self._join(states), graph_in(states)
        return _NUDGE * (1 + np.abs(table)) if graph is None else spread(graph, 1.0, table.shape)

    def _nudged(self, states: States, offsets: Array) -> dict[str, Array]:
        """Return the states with some offsets added. Whole numbers stay as they are."""
        moved = self.guide.layout.split(self._join(states) + offsets, dict.fromkeys(states, FLOAT))
        return {name: moved[name] if states[name].dtype == FLOAT else states[name] for name in states}

    def _pack(self, residuals: Array, slopes: Array, x: States) -> Array:
        """Return the columns of a reading. One that is not finite becomes zero, and so guides nothing."""
        table = np.concatenate([residuals[:, :, None], slopes], axis=2).reshape(len(x), -1)
        table = np.where(np.isfinite(table), table, 0.0)
        return np.concatenate([table, np.zeros_like(x[_READING][:, table.shape[1] :])], axis=1)

    def _unpack(self, reading: Array) -> tuple[Array, Array]:
        k, d = _n_readings(self.guide), len(self.guide.layout.labels)
        table = reading[:, : k * (1 + d)].reshape(len(reading), k, 1 + d)
        return table[:, :, 0], table[:, :, 1:]
