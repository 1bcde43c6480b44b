"""Warns where the scheduler's rules, though followed, give a model something that it cannot have meant.

The scheduler takes a covariate for a rate or a level on a line, and an angle for a point on a circle. A model may use
them otherwise. Where the rows would make that matter, an experiment on the model finds out whether it does.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from smc.angles import wrap
from smc.distributions.frozen import as_distribution
from smc.errors import warn
from smc.schedule.cells import Column
from smc.schedule.rules import LINEAR
from smc.schedule.steps import COVARIATE, DT, Key, Steps
from smc.schedule.timeline import Timeline
from smc.ssm.layout import names_in
from smc.ssm.made_up_calls import N_PARTICLES, Experiment
from smc.ssm.specification import Specification

_PERIODS = {math.tau: "2 * np.pi", 360.0: "360"}
_INSTANTS = 1e-7, 1e-9  # Moves of these shares of a real one's length leave only what does not shrink with it.


class MeaningReview:
    """Reviews a batch run's timeline, or a live filter's timelines in turn. Each question is put to the model once.

    Attributes
    ----------
    latest : dict
        Each plain covariate's last tick and value.
    asked : frozenset
        The questions so far. Both are replaced and never changed, so each live filter can keep its own.
    """

    def __init__(self, model: Specification) -> None:
        self._model = model
        self.asked: frozenset[Hashable] = frozenset()
        self.latest: Mapping[Hashable, tuple[Any, Any]] = {}
        self._angles = [name for name in model.layout.shapes if name in model.layout.angles]
        starts = model.initial.items()
        self._circular_starts = [key for key, start in starts if getattr(as_distribution(start), "_circular", False)]
        self._linear = [name for name, rule in model.covariates.items() if rule == LINEAR]

    def review(self, moves: Steps) -> None:
        """Issue any warnings. Call it after the moves have been run or traced, so that their reads are known."""
        timeline = moves.timeline
        names = [key[1] for key in moves.read if key[0] == COVARIATE] or timeline.rules.dependencies.move_covariates
        for name in names and sorted(names, key=str):
            self._review_cut_amount(moves, name)
            self._review_lost_amount(timeline, name)
        for name in self._linear:
            for own in [Steps.of_moves(piece, {}) for piece in timeline.pieces] or [moves]:
                self._review_interpolated_angle(own, name)
        while self._angles and len(moves):
            self._review_pull(Experiment(self._model, timeline, moves.rows[0]), self._angles.pop())
        while self._circular_starts and len(moves):
            self._review_circular_start(self._circular_starts.pop())

    def is_new(self, *question: Hashable) -> bool:
        """Return whether a question has not been asked before, and note that it has now."""
        is_new = question not in self.asked
        self.asked |= {question}
        return is_new

    def _review_cut_amount(self, moves: Steps, name: Hashable) -> None:
        """Warn of an amount, such as a dose, that each piece of a gap applies in full."""
        timeline = moves.timeline
        if DT not in moves.read or self._model.divisible or ("cut", name) in self.asked:
            return
        is_cut = moves.counts > 1
        if name not in timeline.rules.covariates and timeline.rules.dependencies.divisible:
            is_cut |= ~timeline.rows.has(name)[moves.rows]
        if not is_cut.any():
            return
        column = Column(*moves.column((COVARIATE, name)))
        is_cut &= _is_nonzero(column)
        if not is_cut.any() or not self.is_new("cut", name):
            return
        member = int(is_cut.argmax())
        if _is_amount(Experiment(self._model, timeline, moves.rows[member]), name, column.values[member]):
            warn(
                f"The effect of {name!r} in {self._model.transition.name} does not shrink with step.dt, so each piece "
                f"of the gap before {moves.label(member)} applies all of it. Make the column a rate, and multiply it "
                "by step.dt; or say divisible = True if each piece is meant to apply it."
            )

    def _review_lost_amount(self, timeline: Timeline, name: Hashable) -> None:
        """Warn of an amount, such as a distance travelled, in a row that repeats a time and so has no move."""
        if timeline.rules.by_row or name in timeline.rules.covariates or ("lost", name) in self.asked:
            return
        own = np.flatnonzero(timeline.rows.has(name))
        if not len(own):
            return
        ticks = timeline.rows.times.ticks[own]
        cells = timeline.rows.cells(name)
        latest_tick, latest_value = self.latest.get(name, (None, None))
        self.latest = {**self.latest, name: (ticks[-1], cells.values[own[-1]])}
        if ticks[0] != latest_tick and (len(own) == 1 or (ticks[1:] != ticks[:-1]).all()):
            return
        is_lost = np.append(ticks[0] == latest_tick, ticks[1:] == ticks[:-1]) & _is_nonzero(cells)[own]
        is_lost[1:] &= np.diff(timeline.series[own]) == 0
        if is_lost.any() and self._model.divisible is not False:
            # Unless each move belongs to its row, a copy of the value before is taken for one fact, stated twice.
            values = cells.values[own]
            is_lost &= np.append(values[0] != latest_value, values[1:] != values[:-1])
        if not is_lost.any() or not self.is_new("lost", name):
            return
        row = own[is_lost.argmax()]
        if _is_amount(Experiment(self._model, timeline, row), name, cells.values[row]):
            warn(
                f"Column {name!r} holds {cells.values[row]:g} in {timeline.label(row)}, which repeats the time of the "
                f"row before. There is no move between them, so {self._model.transition.name} never applies it. Add "
                "it to the first row of that time, or give it a later time. If it is only a copy, empty the cell."
            )

    def _review_interpolated_angle(self, moves: Steps, name: Hashable) -> None:
        """Warn of a direction that is interpolated the long way round, as from 359 to 1 degrees."""
        timeline = moves.timeline
        curve = timeline.events.curves[name]
        span = np.ptp(curve.values) if len(curve.values) else 0.0
        for period, spelling in _PERIODS.items():
            if not period / 2 < span <= period * (1 + 1e-3) or ("turn", name, period) in self.asked:
                continue
            rows = np.append(np.arange(len(timeline)), moves.rows)
            starts = curve.starts_of_moves(moves.rows, (moves.places - 1) / moves.counts)
            before, after = curve.knots_around(np.append(curve.row_times, starts))
            is_long_way = np.abs(after - before) > period / 2
            if not is_long_way.any() or not self.is_new("turn", name, period):
                continue
            first = is_long_way.argmax()
            if self._is_periodic(Experiment(self._model, timeline, rows[first]), name, before[first], period):
                warn(
                    f"The model uses {name!r} as an angle, but near {timeline.label(rows[first])} it is interpolated "
                    f"from {before[first]:g} to {after[first]:g}, the long way round. Give the column as "
                    f"np.unwrap(column, period={spelling}); or add a value in between, if it does turn that way."
                )

    def _is_periodic(self, experiment: Experiment, name: Hashable, value: float, period: float) -> bool:
        """Return whether a covariate matters to the model, and a whole period of it does not."""

        def outcomes(shift: float) -> Iterator[np.ndarray]:
            for component in self._model.components:
                changes: dict[Key, Any] = {(COVARIATE, name): value + shift}
                yield from (experiment.outcome(component, experiment.start, changes) or {}).values()

        def is_unchanged(shift: float) -> bool:
            shifted = list(outcomes(shift))
            return len(shifted) == len(plain) and all(map(_is_close, plain, shifted))

        plain = list(outcomes(0.0))
        return is_unchanged(period) and is_unchanged(-period) and not is_unchanged(period / 3)

    def _review_circular_start(self, key: Any) -> None:
        """Warn of a state that starts on the circle, and then moves as a plain number."""
        if not all(map(self._model.layout.is_direction, names_in(key))):
            warn(
                f"The state {key!r} starts from a distribution on the circle, but is not listed as an angle, so draws "
                f"near pi and -pi would average to zero. Give the model angles={list(names_in(key))}."
            )

    def _review_pull(self, experiment: Experiment, name: str) -> None:
        """Warn of an angle that a plain difference draws towards a direction near pi, where the angle wraps."""
        shape = experiment.start[name].shape
        sides = []
        for edge in (math.pi - 1e-9, 1e-9 - math.pi):
            moved = experiment.move(experiment.start | {name: np.full(shape, edge)}, {})
            if moved is None:
                return
            sides.append(wrap(moved[name] - edge).reshape(N_PARTICLES, -1))
        below, above = sides
        jump = np.abs(np.median(wrap(below - above), axis=0))
        # A pull towards zero jumps at pi too, and rightly, but it is as strong on either side.
        for steps, outwards in ((below, 1), (above, -1)):
            is_weak_here = np.abs(np.median(steps, axis=0)) < jump / 4
            crosses = (outwards * steps > 0).any(axis=0)
            if ((jump > 1e-6) & is_weak_here & crosses).any():
                warn(
                    f"{self._model.transition.name} moves the angle {name!r} differently from pi and from -pi, which "
                    "are one direction, so a particle that crosses there is pulled the long way round. Pull it by a "
                    f"wrapped difference, such as np.sin(target - x[{name!r}]), or use models.OrnsteinUhlenbeck."
                )
                return


def _is_nonzero(column: Column) -> np.ndarray:
    """Return where a column holds a number other than zero."""
    if column.values.dtype == object:
        return np.zeros(len(column.values), bool)
    return (column.values != 0) & ~column.missing


def _is_amount(experiment: Experiment, name: Hashable, value: Any) -> bool:
    """Return whether a covariate acts again in each move, however short. A rate does not, and nor does a setting."""
    effects = []
    for share in _INSTANTS:
        second_steps = []
        for given in (value, value * 0):
            changes = {DT: experiment.dt * share, (COVARIATE, name): type(value)(given)}
            once = experiment.move(experiment.start, changes)
            twice = experiment.move(once, changes)
            if once is None or twice is None:
                return False
            second_steps.append(np.column_stack([twice[state] * 1.0 - once[state] for state in once]))
        effects.append(second_steps[0] - second_steps[1])
    size = np.abs(effects[0]).max()
    return bool(size > 0 and np.abs(effects[0] - effects[1]).max() < 0.01 * size)


def _is_close(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-9, atol=1e-9)
